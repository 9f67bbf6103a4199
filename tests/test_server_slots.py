"""Slots, the progress of a prompt, and what the server measures."""

import contextlib
import math

import pytest
from server_fixtures import HELLO, prompt_of
from server_process import receive, serving, wait_until

PROMPT = list(range(1, 101))
REQUEST = {"prompt": PROMPT, "n_predict": 8, "ignore_eos": True, "return_tokens": True}
FILE = {"filename": "a é.bin"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outer") / "slots"
    folder.mkdir()
    return folder


@pytest.fixture(scope="module")
def server(build_dir, tiny_model, folder):
    flags = "--slot-save-path", folder, "-np", 2, "-b", 32, "-ub", 32, "-sys", "Be brief."
    with serving(build_dir, tiny_model(), *flags) as server:
        yield server


@pytest.mark.parametrize("shape", ["tiny-llama", "tiny-qwen35"])
def test_a_saved_slot_spares_another_server_the_prompt(build_dir, tiny_model, tmp_path, shape):
    with serving(build_dir, tiny_model(shape), "--slot-save-path", tmp_path) as server:
        first = server.post("/completion", **REQUEST, id_slot=1)
        saved = server.post("/slots/1?action=save", **FILE)
    count, size = len(PROMPT) + 7, (tmp_path / FILE["filename"]).stat().st_size
    assert (first["id_slot"], saved["n_saved"], saved["n_written"]) == (1, count, size)
    following = REQUEST | {"prompt": PROMPT + first["tokens"] + [5], "id_slot": 0}
    with serving(build_dir, tiny_model(shape), "--slot-save-path", tmp_path) as server:
        restored = server.post("/slots/0?action=restore", **FILE)
        assert (restored["n_restored"], restored["n_read"]) == (count, size)
        resumed = server.post("/completion", **following)
        assert server.request("/slots/0?action=erase", b"").json["n_erased"] == count + 9
        fresh = server.post("/completion", **following)
    assert (resumed["timings"]["cache_n"], fresh["timings"]["cache_n"]) == (count, 0)
    assert resumed["tokens"] == fresh["tokens"]


def test_a_named_slot_takes_nothing_from_another(server):
    def cached(token, **slot):
        answer = server.post("/completion", prompt=[token] * 100, n_predict=1, **slot)
        return answer["timings"]["cache_n"]

    assert [cached(7, id_slot=0), cached(7, id_slot=1), cached(7, id_slot=1)] == [0, 0, 99]
    assert [cached(8, id_slot=0), cached(8)] == [0, 99]
    assert [cached(9, id_slot=0), cached(9, id_slot=1), cached(7, id_slot=1)] == [0, 0, 99]


def test_older_prefixes_keep_within_cache_ram(build_dir, tiny_model):
    def survivors(*flags):
        with serving(build_dir, tiny_model(), "-np", 1, *flags) as server:
            server.post("/completion", prompt=[3] * 400, n_predict=1)
            # The answer may come before the sequence is in the cache.
            per_sequence = wait_until(
                lambda: server.request("/props").json["memory"]["cache"], "it"
            )
            for first in 2, 1:
                server.post("/completion", prompt=[first] * 400, n_predict=1)
            again = [
                server.post("/completion", prompt=[first] * 400, n_predict=1) for first in (1, 2, 3)
            ]
        return [answer["timings"]["cache_n"] > 0 for answer in again], per_sequence

    kept, size = survivors()
    assert kept == [True] * 3 and 2**19 < size < 2**20
    assert survivors("--cache-ram", 1)[0] == [True, True, False]
    assert survivors("--cache-ram", 0)[0] == [True, False, False]


@pytest.mark.parametrize(("flags", "cached"), [([], 399), (["--cache-ram", 0], 0)])
def test_prompts_that_each_fill_the_context_can_take_turns(build_dir, tiny_model, flags, cached):
    with serving(build_dir, tiny_model(), "-c", 448, *flags) as server:
        answers = [server.post("/completion", prompt=[i] * 400, n_predict=1) for i in (1, 2, 1)]
    assert answers[-1]["timings"]["cache_n"] == cached


def test_a_name_cannot_leave_the_folder(server, folder):
    outside = folder.parent / "outside"
    outside.write_text("mine")
    (folder / "link").symlink_to(outside)
    (folder / "inner").mkdir()
    server.post("/completion", **REQUEST, id_slot=0)
    names = "", "..", "../outside", str(outside), "inner/a", "a\\b", "c:d", "a\n", "a\0", ".a"
    for name in *names, "a" * 256, "link", "inner", None, 1:
        for action in "save", "restore":
            assert server.request(f"/slots/0?action={action}", {"filename": name}).status == 400
    assert outside.read_text() == "mine"
    assert {path.name for path in folder.parent.rglob("*")} == {"slots", "outside", "link", "inner"}


def test_a_save_replaces_only_a_saved_state(server, folder):
    (folder / "notes").write_text("These are mine.")
    server.post("/completion", **REQUEST, id_slot=0)
    answer = server.request("/slots/0?action=save", {"filename": "notes"})
    assert answer.status == 400 and "not replaced" in answer.text
    assert (folder / "notes").read_text() == "These are mine."
    (folder / "notes").unlink()
    for _ in range(2):
        assert server.post("/slots/0?action=save", filename="notes")["n_saved"] >= len(PROMPT)
    (folder / "notes").unlink()


def test_a_bad_action_or_file_is_refused(build_dir, tiny_model, server, folder):
    for path in "/slots/2", "/slots/-1", "/slots/x", "/slots/", f"/slots/{10**30}":
        assert "from 0 to 1" in server.request(path + "?action=erase", {}).text
    assert server.request("/api/chat?action=erase", method="POST").status == 400
    assert "'action'" in server.request("/slots/0?action=drop", {}).text
    assert "at most 1" in server.request("/completion", REQUEST | {"id_slot": 2}).text
    (folder / "noise").write_text("noise" * 99)
    for name in "absent", "noise":
        answer = server.request("/slots/0?action=restore", {"filename": name})
        assert answer.status == 400 and name in answer.text
    (folder / "noise").unlink()
    with serving(build_dir, tiny_model()) as other:
        assert "--slot-save-path" in other.request("/slots/0?action=erase", {}).text


def test_an_action_waits_for_its_slot(server):
    generated = server.metric("tokens_predicted_total")
    with contextlib.closing(server.send("/completion", REQUEST | {"n_predict": -1, "id_slot": 1})):
        wait_until(lambda: server.metric("tokens_predicted_total") > generated, "a token")
        server.wait_for_jobs(1)
        assert [slot["is_processing"] for slot in server.request("/slots").json] == [False, True]
        erasing = server.send("/slots/1?action=erase", {})
        with contextlib.closing(server.send("/completion", REQUEST | {"n_predict": -1})):
            server.wait_for_jobs(2)
            assert server.request("/slots?fail_on_no_slot=1").status == 503
    assert receive(erasing).json["n_erased"] >= len(PROMPT)
    server.wait_for_jobs(0)


def test_the_progress_of_a_prompt(server):
    request = REQUEST | {"stream": True, "return_progress": True, "cache_prompt": False}
    events = server.request("/completion", request).events
    done = [event["prompt_progress"]["processed"] for event in events if "prompt_progress" in event]
    assert done == [0, 32, 64, 96, 100]
    chat = server.request("/v1/chat/completions", request | {"messages": HELLO}).events
    last = [event["prompt_progress"] for event in chat if "prompt_progress" in event][-1]
    assert last["processed"] == last["total"] > 0


def test_probabilities_after_sampling(server):
    request = REQUEST | {"n_predict": 1, "n_probs": 5, "temperature": 1, "top_k": 3, "min_p": 0}
    [before] = server.post("/completion", **request)["completion_probabilities"]
    answer = server.post("/completion", **request, top_p=1, post_sampling_probs=True)
    kept = [math.exp(each["logprob"]) for each in before["top_logprobs"][:3]]
    after = [each["prob"] for each in answer["completion_probabilities"][0]["top_probs"]]
    assert after == pytest.approx([each / sum(kept) for each in kept], rel=1e-5)


def test_rates_are_over_the_time_since_the_last_scrape(server):
    def scrape():
        lines = server.request("/metrics").text.splitlines()
        pairs = (line.removeprefix("llamacpp:").split() for line in lines if line[0] != "#")
        return {name: float(value) for name, value in pairs}

    before = scrape()
    server.post("/completion", **REQUEST)
    after = scrape()
    seconds = after["tokens_predicted_seconds_total"] - before["tokens_predicted_seconds_total"]
    assert after["predicted_tokens_seconds"] == pytest.approx(8 / seconds)
    assert after["n_tokens_max"] >= len(PROMPT)
    assert scrape()["predicted_tokens_seconds"] == 0


def test_the_servers_system_message_yields_to_a_requests(server):
    assert "system\nBe brief." in prompt_of(server, HELLO)
    assert "brief" not in prompt_of(server, [{"role": "developer", "content": "Hi"}, *HELLO])
