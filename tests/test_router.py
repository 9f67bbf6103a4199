"""`quern serve` with several models: which it offers, and when it loads and unloads them."""

import contextlib
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from server_fixtures import HELLO
from server_process import receive, serving, wait_until

pytestmark = pytest.mark.threads

SHAPES = {"a": "tiny-llama", "b": "tiny-qwen35", "c": "tiny-qwen3"}
SEEDED = {"prompt": "Once", "seed": 5, "max_tokens": 12, "ignore_eos": True, "logprobs": 1}


@pytest.fixture
def folder(tiny_model, tmp_path):
    (tmp_path / "models").mkdir()
    for name, shape in SHAPES.items():
        (tmp_path / f"models/{name}.gguf").symlink_to(tiny_model(shape))
    return tmp_path / "models"


@pytest.fixture
def router(build_dir, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("LLAMA_CACHE", raising=False)
    return lambda *flags: serving(build_dir, f"--models-dir={folder}", *flags)


def states(server):
    return {m["id"]: m["status"]["value"] for m in server.request("/v1/models").json["data"]}


def loaded(server):
    return "".join(name for name, state in states(server).items() if state == "loaded")


def reply(server, model, **more):
    return server.post("/v1/completions", model=model, **SEEDED | more)["choices"]


def occupy(server, model):
    """A stream that keeps the model busy until it is closed."""
    body = {"model": model, "prompt": "a", "ignore_eos": True, "stream": True}
    connection = server.send("/v1/completions", body)
    response = connection.getresponse()
    assert response.readline().startswith(b"data: {")
    stack = contextlib.ExitStack()
    stack.callback(connection.close)
    stack.callback(response.close)
    return stack


def test_a_request_loads_its_model_and_gets_that_model_s_reply(router, build_dir, tiny_model):
    with router() as server:
        assert states(server) == dict.fromkeys(SHAPES, "unloaded")
        with ThreadPoolExecutor(3) as pool:
            together = list(pool.map(lambda name: reply(server, name), SHAPES))
        assert loaded(server) == "abc"
        client = server.openai()
        assert [model.id for model in client.models.list()] == [*SHAPES]
        assert client.chat.completions.create(model="b", messages=HELLO, max_tokens=1).model == "b"
        assert server.request("/props").json["role"] == "router"
        assert server.request("/props?model=c").json["model_alias"] == "c"
    for shape, expected in zip(SHAPES.values(), together, strict=True):
        with serving(build_dir, tiny_model(shape)) as alone:
            assert reply(alone, "any name") == expected


@pytest.mark.parametrize("model", ["a", "b"])
def test_a_model_that_is_loaded_again_gives_the_same_reply(router, model):
    with router("-t", 2) as server:
        first = reply(server, model)
        server.post("/models/unload", model=model)
        wait_until(lambda: not loaded(server), "the model to be unloaded")
        assert reply(server, model) == first
        assert server.log.count(f"{model}: loaded") == 2


def test_models_share_one_pool_of_threads(router):
    def threads(server):
        with open(f"/proc/{server.process.pid}/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("Threads"))

    with router("-t", 6) as server:
        reply(server, "a")
        with_one = threads(server)
        reply(server, "b")
        reply(server, "c")
        wait_until(lambda: threads(server) <= with_one, "the loading threads to end")


def test_a_name_is_never_a_path_or_a_download(router, folder, tiny_model):
    with router() as server:
        for name in str(tiny_model()), str(folder / "a.gguf"), "../models/a", "owner/repo", "x":
            for path in "/v1/completions", "/models/load", "/api/generate":
                answer = server.request(path, {"model": name, "prompt": "a"})
                assert answer.status == 404, answer.text
        assert "'model' is missing" in server.request("/v1/completions", {"prompt": "a"}).text
        assert not loaded(server)


def test_the_least_recently_used_idle_model_makes_way(router):
    with router("--models-max", 2) as server:
        for name in "aba":
            reply(server, name)
        wait_until(lambda: server.request("/props?model=a").status == 200, "the last to end")
        reply(server, "c")
        assert loaded(server) == "ac"
        with occupy(server, "a"):
            reply(server, "c")
            reply(server, "b")
            assert loaded(server) == "ab"


def test_a_busy_model_is_waited_for_and_cannot_keep_its_place(router):
    with router("--models-max", 1) as server:
        with occupy(server, "a"):
            waiting = server.send("/v1/completions", SEEDED | {"model": "b"})
            wait_until(lambda: states(server)["b"] == "loading", "b to be asked for")
            time.sleep(0.1)
            later = server.send("/v1/completions", SEEDED | {"model": "a"})
            time.sleep(0.1)
            assert loaded(server) == "a"
        assert receive(waiting).status == receive(later).status == 200
        changes = [line for line in server.log.splitlines() if line.endswith(": loaded")]
        assert changes == ["a: loaded", "b: loaded", "a: loaded"]


def test_a_client_that_gives_up_costs_no_model_its_place(router):
    with router("--models-max", 1) as server:
        with occupy(server, "a"):
            waiting = server.send("/v1/completions", SEEDED | {"model": "b"})
            wait_until(lambda: states(server)["b"] == "loading", "b to be asked for")
            waiting.close()
            wait_until(lambda: states(server)["b"] == "unloaded", "b to be given up")
        reply(server, "a")
        assert "unloaded" not in server.log


def test_without_autoload_a_model_must_be_loaded_first(router):
    with router("--no-models-autoload") as server:
        refused = server.request("/v1/completions", SEEDED | {"model": "a"})
        assert refused.status == 400 and "/models/load" in refused.text
        server.post("/models/load", model="a")
        assert reply(server, "a")


def test_an_idle_model_sleeps_and_a_request_wakes_it(build_dir, tiny_model):
    with serving(build_dir, tiny_model(), "--sleep-idle-seconds", 1) as server:
        first = reply(server, "any")
        wait_until(lambda: server.request("/props").json["is_sleeping"], "the model to sleep")
        assert server.metric("tokens_predicted_total") == SEEDED["max_tokens"]
        assert [*states(server).values()] == ["sleeping"]
        assert reply(server, "any") == first
        assert server.metric("tokens_predicted_total") == 2 * SEEDED["max_tokens"]


def test_a_damaged_model_fails_alone_and_is_read_again_when_it_changes(router, folder, tiny_model):
    (folder / "d.gguf").write_bytes(tiny_model().read_bytes()[:-100])
    with router() as server:
        failed = server.request("/v1/completions", SEEDED | {"model": "d"})
        assert failed.status == 500 and "d.gguf" in failed.text
        assert "d.gguf" in server.request("/v1/models/d").json["status"]["error"]
        expected = reply(server, "a")
        shutil.copy(tiny_model(), folder / "d.gguf")
        shutil.copy(tiny_model(), folder / "e.gguf")
        wait_until(lambda: "e" in states(server), "the new file to be listed")
        assert reply(server, "d") == reply(server, "e") == expected


def test_a_loaded_model_whose_file_changes_is_read_again(router, folder, tiny_model):
    with router() as server:
        expected = reply(server, "c")
        assert reply(server, "a") != expected
        (folder / "a.gguf").unlink()
        (folder / "a.gguf").symlink_to(tiny_model(SHAPES["c"]))
        wait_until(lambda: reply(server, "a") == expected, "the new file to answer")


def test_a_preset_sets_a_model_s_options_and_the_command_line_wins(router, folder, tmp_path):
    (tmp_path / "models.ini").write_text(
        "[*]\nc = 300\ntop-k = 3\n"
        f"[own]\nmodel = {folder}/a.gguf\nLLAMA_ARG_CTX_SIZE = 200\nno-escape = true\n"
        "system-prompt = Be brief\ntop-p = 0.5\nload-on-startup = true\nalias = mine\nport = 1\n"
        "[b]\nno-such-flag = 1\n"
    )
    with router("--models-preset", tmp_path / "models.ini", "--top-p", 0.25) as server:
        assert loaded(server) == "own"
        for name, context in ("mine", 200), ("a", 300):
            settings = server.request(f"/props?model={name}").json["default_generation_settings"]
            params = settings["params"]
            assert (settings["n_ctx"], params["top_k"], params["top_p"]) == (context, 3, 0.25)
        assert "Be brief" in server.post("/apply-template", model="own", messages=HELLO)["prompt"]
        assert "no-such-flag" in server.request("/tokenize", {"model": "b", "content": "a"}).text
        assert "port in the settings of own is ignored" in server.log


def test_each_model_keeps_its_own_prefixes_on_disk(router, tmp_path):
    def cached(server, model):
        answer = server.post("/v1/completions", model=model, prompt=[5] * 99, max_tokens=1)
        return answer["usage"]["prompt_tokens_details"]["cached_tokens"]

    with router("--cache-dir", tmp_path / "kept", "--models-max", 1) as server:
        assert [cached(server, model) for model in "acac"] == [0, 0, 98, 98]
