"""The server keeps to --memory, as the system measures it."""

import contextlib
import json
import random
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import ROOT
from server_process import receive, serving, wait_until
from test_router import occupy

PLENTY = 150
REPLY = {"prompt": "a", "max_tokens": 200, "ignore_eos": True}


@pytest.fixture(autouse=True)
def plain_build(is_sanitized):
    if is_sanitized:
        pytest.skip("a sanitizer has memory of its own")


def peak_megabytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def memory(server):
    return server.request("/props").json["memory"]


def idle_megabytes(build_dir, model, *flags):
    """What the budget counts with the model loaded, and no request."""
    with serving(build_dir, model, *flags) as server:
        figures = memory(server)
    # The margin, the stored responses and the ended streams get shares of the first 4 GiB.
    shares = min(figures["limit"], 2**32) * (1 / 32 + 1 / 64 + 1 / 256)
    return round((figures["used"] - shares) / 1e6)


def test_kept_recurrent_states_stay_within_the_limit(build_dir, tiny_model):
    """Each request leaves two sequences, of a state and a page, and 64 slots keep 200 of them."""

    def peak(*flags):
        with serving(build_dir, model, "-np", 64, *flags) as server, ThreadPoolExecutor(16) as pool:
            bodies = ({"prompt": [i] * 20, "max_tokens": 2} for i in range(128))
            list(pool.map(lambda body: server.post("/v1/completions", **body), bodies))
            return peak_megabytes(server)

    model = tiny_model("tiny-qwen35")
    limit = idle_megabytes(build_dir, model) + 20
    assert peak("--memory", limit) <= limit < peak() / 1.5


def test_large_bodies_wait_for_memory_and_one_too_large_is_refused(build_dir, tiny_model):
    limit = idle_megabytes(build_dir, tiny_model()) + 100
    with serving(build_dir, tiny_model(), "--memory", limit) as server:
        refused = server.request("/tokenize", {"content": "a" * 8_000_000})
        assert refused.status == 413 and "budget" in refused.text
        with ThreadPoolExecutor(32) as pool:
            bodies = [{"content": "many words " * 30_000}] * 32
            assert all(pool.map(lambda body: server.post("/tokenize", **body)["tokens"], bodies))
        assert peak_megabytes(server) <= limit


def test_answers_that_do_not_fit_together_are_made_in_turn(build_dir, tiny_model):
    """Each is counted as 3 MB by its end."""
    limit = idle_megabytes(build_dir, tiny_model()) + 24
    body = {"prompt": "a", "max_tokens": 480, "ignore_eos": True, "logprobs": 20}
    with serving(build_dir, tiny_model(), "--memory", limit, "-np", 16) as server:
        with ThreadPoolExecutor(16) as pool:
            answers = pool.map(lambda _: server.post("/v1/completions", **body), range(16))
            assert {answer["usage"]["completion_tokens"] for answer in answers} == {480}
        assert peak_megabytes(server) <= limit


def test_the_grammars_of_queued_requests_leave_half_the_memory_to_jobs(build_dir, tiny_model):
    """They may have 3/8 of it, and one of them more. All together would take most of it."""
    limit = idle_megabytes(build_dir, tiny_model()) + 80
    fields = {f"key{i}": {"type": "integer", "minimum": i, "maximum": 12345} for i in range(80)}
    body = {"prompt": "a", "max_tokens": 1, "json_schema": {"type": "object", "properties": fields}}
    with serving(build_dir, tiny_model(), "--memory", limit, "-np", 1) as server:
        first = {"prompt": "a", "max_tokens": 8000, "ignore_eos": True, "stream": True}
        with contextlib.closing(server.send("/v1/completions", first)) as connection:
            stream = connection.getresponse()
            with ThreadPoolExecutor(32) as pool:
                answers = pool.map(lambda _: server.post("/v1/completions", **body), range(32))
                assert b'"finish_reason":"length"' in stream.read()
                assert all(answers)
        figures = memory(server)
        assert figures["peak"] - figures["used"] < 40e6


def test_many_descriptions_of_a_file_stay_within_the_limit(build_dir, trained_gguf):
    flags = f"--models-dir={trained_gguf.parent}", "--memory", 80
    with serving(build_dir, *flags) as server, ThreadPoolExecutor(32) as pool:
        bodies = [{"model": trained_gguf.stem, "verbose": True}] * 64
        assert all(pool.map(lambda body: server.post("/api/show", **body)["model_info"], bodies))
        assert peak_megabytes(server) <= 80


def test_the_context_is_cut_to_what_fits_and_can_be_filled(build_dir, tiny_model):
    limit = idle_megabytes(build_dir, tiny_model()) + 14
    with serving(build_dir, tiny_model(), "--memory", limit) as server:
        context = server.request("/props").json["default_generation_settings"]["n_ctx"]
        assert f"from 32768 tokens to the {context} that fit" in server.log
        with ThreadPoolExecutor(3) as pool:
            bodies = ({"prompt": [i] * (context - 8), "ignore_eos": True} for i in range(3))
            answers = list(pool.map(lambda body: server.post("/v1/completions", **body), bodies))
        assert [answer["usage"]["completion_tokens"] for answer in answers] == [8] * 3
        assert server.request("/v1/completions", {"prompt": [1] * context}).status == 400
        assert peak_megabytes(server) <= limit


def test_queued_requests_leave_the_oldest_its_memory(build_dir, tiny_model):
    limit = idle_megabytes(build_dir, tiny_model()) + 14
    with serving(build_dir, tiny_model(), "--memory", limit) as server:
        context = server.request("/props").json["default_generation_settings"]["n_ctx"]
        with ThreadPoolExecutor(24) as pool:
            bodies = ({"prompt": [100] * (context - 8) + [i], "max_tokens": 4} for i in range(24))
            assert all(pool.map(lambda body: server.post("/v1/completions", **body), bodies))
        assert peak_megabytes(server) <= limit


@contextlib.contextmanager
def steady_clients(server, count, path, **body):
    """Yields the list of their answers. If it reaches PLENTY, something waited for them to stop."""

    def keep_busy(_):
        while not has_ended and len(answers) < PLENTY:
            answers.append(server.post(path, **body))

    answers, has_ended = [], False
    with ThreadPoolExecutor(count) as pool:
        clients = pool.map(keep_busy, range(count))
        try:
            wait_until(lambda: len(answers) >= count, "the first answers")
            yield answers
        finally:
            has_ended = True
        list(clients)


def body_of(megabytes, **fields):
    """Counts as that much, since a body counts as 16 times its size."""
    return json.dumps(fields).ljust(int(megabytes * 1e6 / 16))


def test_steady_small_requests_do_not_keep_a_large_one_waiting(build_dir, tiny_model):
    """It fits in the requests' share only when it has all of it."""
    limit = idle_megabytes(build_dir, tiny_model()) + 20
    with serving(build_dir, tiny_model(), "--memory", limit, "-np", 1) as server:
        figures = memory(server)
        share = (figures["limit"] - figures["used"]) / 4e6
        with steady_clients(server, 3, "/v1/completions", **REPLY) as answers:
            assert server.request("/tokenize", body_of(share - 0.3, content="a")).status == 200
            assert len(answers) < PLENTY


@pytest.fixture
def two_models(build_dir, tiny_model, tmp_path):
    for name, shape in ("a", "tiny-llama"), ("b", "tiny-qwen35"):
        (tmp_path / f"{name}.gguf").symlink_to(tiny_model(shape))
    return lambda *flags: serving(build_dir, f"--models-dir={tmp_path}", *flags)


def test_a_load_that_waits_leaves_a_busy_model_the_memory_to_end(two_models, build_dir, tiny_model):
    """Opening b takes as much as its file, which is more than a full context leaves."""
    limit = idle_megabytes(build_dir, tiny_model()) + 12
    with two_models("--memory", limit) as server:
        body = {"model": "a", "prompt": "a", "ignore_eos": True, "stream": True}
        with contextlib.closing(server.send("/v1/completions", body)) as connection:
            stream = connection.getresponse()
            server.post("/models/load", model="b")
            assert b'"finish_reason":"length"' in stream.read()


def test_a_busy_model_makes_way_however_long_its_steps_are(two_models, build_dir, tiny_model):
    def keep_busy(client):
        body = {"model": "a", "prompt": [client] * 5000, "max_tokens": 1, "cache_salt": "private"}
        while "b: loaded" not in server.log and len(answers) < 12:
            answers.append(server.post("/v1/completions", **body))

    answers = []
    limit = idle_megabytes(build_dir, tiny_model("tiny-qwen35"), "-ub", 5000) + 30
    with two_models("--memory", limit, "-ub", 5000) as server, ThreadPoolExecutor(3) as pool:
        clients = pool.map(keep_busy, range(3))
        wait_until(lambda: answers, "the first answer")
        server.post("/models/load", model="b")
        before = len(answers)
        wait_until(lambda: "b: loaded" in server.log, "b to be loaded")
        # Each client has one request under way, and may start another before the claim.
        assert len(answers) - before <= 6
        list(clients)


def test_two_stalled_models_get_memory_from_a_third(two_models, build_dir, tiny_model, tmp_path):
    """Neither of the two can end, so it is no use for them to wait for each other."""

    def is_queued(model):
        return "requests_deferred 0" not in server.request(f"/metrics?model={model}").text

    (tmp_path / "c.gguf").symlink_to(tiny_model())
    limit = idle_megabytes(build_dir, tiny_model()) + 40
    with (
        two_models("--memory", limit, "-np", 1) as server,
        steady_clients(server, 3, "/v1/completions", model="b", **REPLY) as answers,
    ):
        with occupy(server, "a"), occupy(server, "c"):
            context = server.request("/props?model=a").json["default_generation_settings"]["n_ctx"]
            # While the first prompts are answered, b becomes the most recently used.
            body = REPLY | {"prompt": [[5], [5] * (context * 2 // 3)], "max_tokens": 500}
            waiting = [server.send("/v1/completions", body | {"model": name}) for name in "ac"]
            wait_until(lambda: is_queued("a") and is_queued("c"), "both to have their model")
            assert "unloaded" not in server.log
        wait_until(lambda: "b: unloaded" in server.log, "b to make way")
        assert len(answers) < PLENTY
        assert [receive(connection).status for connection in waiting] == [200, 200]


def test_a_busy_model_makes_way_for_a_large_body(two_models, build_dir, tiny_model, tmp_path):
    """Each of the three takes 20 MB. They leave 9, and one alone would allow a request 12."""
    for name in "cd":
        (tmp_path / f"{name}.gguf").symlink_to(tiny_model())
    flags = "-np", 1, "-ub", 8192
    limit = round((idle_megabytes(build_dir, tiny_model(), *flags) + 50) / 0.95)
    with two_models("--memory", limit, *flags) as server, contextlib.ExitStack() as stack:
        for name in "acd":
            server.post("/tokenize", model=name, content="a")
        answers = [
            stack.enter_context(steady_clients(server, 3, "/v1/completions", model=name, **REPLY))
            for name in "acd"
        ]
        assert "unloaded" not in server.log
        assert server.request("/tokenize", body_of(11, model="a", content="a")).status == 200
        assert "unloaded" in server.log and max(map(len, answers)) < PLENTY


def test_a_body_that_cannot_fit_beside_its_model_is_refused(two_models, build_dir, tiny_model):
    """b takes 33 MB and leaves 8, so the body is within a quarter of the memory without it."""
    limit = round((idle_megabytes(build_dir, tiny_model("tiny-qwen35"), "-ub", 8192) + 8) / 0.95)
    with two_models("--memory", limit, "-ub", 8192) as server:
        for _ in range(2):
            refused = server.request("/tokenize", body_of(9.3, model="b", content="a"))
            assert refused.status == 413 and "budget" in refused.text
            assert server.log.count("b: loaded") == 1  # and then its size is known
            server.post("/models/unload", model="b")
        assert server.post("/tokenize", model="b", content="a")["tokens"]


def test_each_choice_s_draft_pages_are_counted(quern, build_dir, tiny_model, tmp_path):
    """The choices share the prompt's pages in the main model, and not in the draft model."""
    quern("quantize", tiny_model(), tmp_path / "draft.gguf", "Q2_K")
    flags = tiny_model("tiny-qwen3"), "-md", tmp_path / "draft.gguf", "--spec-draft-n-min", 2
    limit = idle_megabytes(build_dir, *flags) + 40
    with serving(build_dir, *flags, "--memory", limit) as server:
        prompt = random.Random(1).choices(range(3, 250), k=4300)
        server.post("/v1/completions", prompt=prompt, n=3, max_tokens=700, ignore_eos=True)
        figures = memory(server)
        assert figures["peak"] <= figures["limit"]


def test_a_model_that_does_not_fit_is_refused(quern, build_dir, tiny_model):
    limit = idle_megabytes(build_dir, tiny_model()) - 5
    assert "MB" in quern("serve", tiny_model(), "--port", 0, "--memory", limit, status=1).err


def test_three_models_under_a_limit_that_fits_two(run, build_dir, tiny_model):
    def load(*flags, **options):
        script = ROOT / "scripts/load_models.py"
        program = "--quern", build_dir / "quern", "--flags=-t 1", "--prompt", 200
        return run(sys.executable, script, *models, *program, "--memory", limit, *flags, **options)

    models = [tiny_model(shape) for shape in ("tiny-llama", "tiny-qwen35", "tiny-qwen3")]
    limit = idle_megabytes(build_dir, models[1]) + 26
    seen = re.search(r"(\d+) loads, and up to (\d) models", load("--seconds", 5).out)
    assert int(seen[1]) > 3 and int(seen[2]) >= 2
    assert "passed its limit" in load("--seconds", 0, "--resident", 1, status=1).err
