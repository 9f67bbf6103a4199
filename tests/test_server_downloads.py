"""Downloading and deleting through the server, against a mock hub; presets; and `quern ps`."""

import contextlib
import fcntl
import json
import re
import signal
import socket

# It reads HF_ENDPOINT once, which must be before a test points that at its mock.
import huggingface_hub.constants
import pytest
from mock_hub import REPO, MockHub, blob_name
from ollama_files import add_model
from server_process import receive, serving, wait_until

FILE, NAME = "m-Q8_0.gguf", f"{REPO}:Q8_0"
ALLOW = "--allow-downloads"


@pytest.fixture
def hub(tiny_model, tmp_path, monkeypatch):
    hub = MockHub()
    hub.files = {FILE: tiny_model().read_bytes()}
    hub.cache = tmp_path / "home/hub"
    for name, value in hub.environment(hub.cache.parent).items():
        monkeypatch.setenv(name, str(value))
        if value is None:
            monkeypatch.delenv(name)
    yield hub
    hub.close()


@pytest.fixture
def router(build_dir, hub):
    return lambda *flags: serving(build_dir, "--no-webui", *flags)


@pytest.fixture
def server(router):
    with router(ALLOW) as server:
        yield server


@contextlib.contextmanager
def events_of(server):
    """Gives a function that reads on to the next event of a kind."""
    with contextlib.closing(server.send("/models/sse")) as connection:
        lines = (line for line in connection.getresponse() if line.startswith(b"data: "))
        events = (json.loads(line.removeprefix(b"data: ")) for line in lines)
        yield lambda kind: next(event for event in events if event["event"] == kind)


def models(server):
    return {model["id"]: model for model in server.request("/models").json["data"]}


def status(server, name=NAME):
    return models(server)[name]["status"]


def delete(server, query=NAME):
    return server.request(f"/models?model={query}", method="DELETE")


def refusal(answer, code):
    assert answer.status == code, answer.text
    error = answer.json["error"]
    return error if isinstance(error, str) else error["message"]


def stall(server, hub):
    """Starts a download that stops halfway."""
    hub.flowing.clear()
    server.post("/models", model=NAME)
    half = len(hub.files[FILE]) // 2
    wait_until(lambda: status(server)["progress"][FILE]["done"] == half, "half of the file")
    return half


def generate(server, name=NAME, **fields):
    return server.post("/completion", model=name, prompt="a", n_predict=4, **fields)


# llama.cpp's routes


def test_a_model_is_downloaded_used_and_deleted(server, hub):
    with events_of(server) as next_event:
        assert server.post("/models", model=NAME) == {"success": True}
        assert FILE in next_event("download_progress")["data"]["progress"]
        assert next_event("download_finished")["model"] == NAME
        assert status(server)["value"] == "unloaded"
        generate(server)
        assert next_event("status_change")["data"]["status"] == "loaded"
        assert "unload it first" in refusal(server.request("/models", {"model": NAME}), 400)
        assert "is not found" in refusal(delete(server, REPO), 400)
        assert delete(server).json == {"success": True}
        assert next_event("model_remove")["model"] == NAME
    assert models(server) == {}
    assert "is not found" in refusal(delete(server), 404)
    found = huggingface_hub.scan_cache_dir(hub.cache)
    assert (found.repos, found.warnings) == (set(), [])


def test_without_the_flag_no_request_reaches_the_hub_or_deletes(router, hub, quern, tmp_path):
    quern("pull", NAME)
    hub.tokens.clear()
    (tmp_path / "p.ini").write_text(f"[absent]\nhf = {REPO}:F16\n[d]\nhf = {NAME}\nhfd = a/b")
    with router("--models-preset", tmp_path / "p.ini") as server:
        for path in "/models", "/api/pull":
            assert ALLOW in refusal(server.request(path, {"model": f"{REPO}:F16"}), 403)
        assert ALLOW in refusal(delete(server), 403)
        for name in "absent", "d":
            assert ALLOW in server.request("/completion", {"model": name, "prompt": "a"}).text
        assert server.post("/api/pull", model=f"hf.co/{NAME}") == {"status": "success"}
        generate(server)
    assert hub.tokens == []


def test_the_flag_warns_that_it_overrides_offline(router, server):
    assert "--offline" not in server.log
    with router(ALLOW, "--offline") as offline:
        assert "even with --offline" in offline.log
        assert offline.post("/api/pull", model=NAME, stream=False) == {"status": "success"}


def test_a_request_names_no_path_and_no_other_host(server, hub, tiny_model):
    for name in str(tiny_model()), "../a/b", "a/../b", "a/b.gguf", f"{hub.storage_url}/{REPO}":
        assert "owner/repo" in refusal(server.request("/models", {"model": name}), 400)
        assert "owner/repo" in refusal(server.request("/api/pull", {"model": name}), 404)
        assert "not found" in refusal(delete(server, name), 404)
    assert hub.tokens == hub.storage_tokens == []


def test_a_name_with_no_file_is_refused_at_once(server):
    for name, cause in (f"{REPO}:Q2_K", FILE), ("no/such", "no such model"):
        assert cause in refusal(server.request("/models", {"model": name}), 400)
    assert "sidecar" in refusal(server.request("/models", {"model": NAME, "sidecars": [1]}), 400)
    assert models(server) == {}


def test_a_download_is_paused_and_resumed(server, hub):
    with events_of(server) as next_event:
        half = stall(server, hub)
        assert status(server)["value"] == "downloading"
        assert "already downloading" in refusal(server.request("/models", {"model": NAME}), 400)
        server.post("/models/unload", model=NAME)
        assert next_event("download_failed")["data"]["stopped"]
        assert status(server)["value"] == "incomplete"
        hub.flowing.set()
        server.post("/models", model=NAME)
        next_event("download_finished")
    assert hub.downloads == [(FILE, 0), (FILE, half)]
    assert list(models(server)) == [NAME]


def test_deleting_a_download_leaves_nothing(server, hub):
    stall(server, hub)
    assert delete(server).status == 200
    assert models(server) == {}
    assert not list(hub.cache.glob("models--*"))


def test_a_damaged_download_fails_with_its_cause(server, hub):
    hub.tamper = lambda body: bytes(len(body))
    with events_of(server) as next_event:
        server.post("/models", model=NAME)
        failure = next_event("download_failed")["data"]
    assert not failure["stopped"]
    assert "checksum" in failure["message"]


def test_a_download_brings_the_models_head(server, hub):
    hub.files["mtp-m.gguf"] = b"mtp"
    with events_of(server) as next_event:
        server.post("/models", model=NAME)
        next_event("download_finished")
    assert models(server)[NAME]["sidecars"] == ["mtp"]


def test_sidecars_come_and_go_only_when_they_are_named(server, hub):
    hub.files |= {"mmproj-F16.gguf": b"f16", "mmproj-Q8_0.gguf": b"q8_0", "mtp-m.gguf": b"mtp"}
    with events_of(server) as next_event:
        server.post("/models", model=NAME, sidecars=["mmproj"])
        next_event("download_finished")
    assert {name for name, _ in hub.downloads} == {FILE, "mmproj-Q8_0.gguf"}
    assert models(server)[NAME]["sidecars"] == ["mmproj"]
    assert delete(server, f"{NAME}&sidecar=mmproj").status == 200
    assert models(server)[NAME]["sidecars"] == []


@pytest.mark.threads
def test_stalled_downloads_hold_up_neither_generation_nor_the_stop(router, hub, tiny_model):
    hub.files["m-F16.gguf"] = other = hub.files[FILE] + b"\0"
    lock = hub.cache / f".locks/models--owner--model/{blob_name(FILE, other)}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held, router(ALLOW, "--models-dir", tiny_model().parent) as server:
        fcntl.flock(held, fcntl.LOCK_EX)
        stall(server, hub)
        pull = server.send("/api/pull", {"model": f"{REPO}:F16", "stream": False})
        wait_until(lambda: f"{REPO}:F16" in models(server), "the second download")
        generate(server, tiny_model().stem)
        with events_of(server):
            server.process.send_signal(signal.SIGTERM)
            assert "stopped" in refusal(receive(pull), 503)
            server.process.wait(30)


# Ollama's route


@pytest.mark.full
def test_ollamas_client_pulls(server, hub):
    import ollama

    client = ollama.Client(server.url, trust_env=False)
    data = hub.files[FILE]
    hub.flowing.clear()
    steps = []
    for step in client.pull(f"hf.co/{NAME}", stream=True):
        steps.append(step)
        if step.completed == len(data) // 2:
            hub.flowing.set()
    assert (steps[0].status, steps[-1].status) == ("pulling manifest", "success")
    assert steps[-2].digest == f"sha256:{blob_name(FILE, data)}"
    assert steps[-2].completed == steps[-2].total == len(data)
    assert client.pull(NAME).status == "success"
    assert len(hub.downloads) == 1
    generate(server, f"hf.co/{NAME}")
    for name in "llama3.2:1b", "library/llama3.2", "someone/model:7b":
        with pytest.raises(ollama.ResponseError, match="run `ollama pull`"):
            client.pull(name)
    hub.files["m-F16.gguf"], hub.tamper = data + b"\0", lambda body: bytes(len(body))
    with pytest.raises(ollama.ResponseError, match="checksum"):
        list(client.pull(f"{REPO}:F16", stream=True))


def test_a_model_of_ollamas_is_pulled_already_and_never_deleted(server, hub):
    manifest = add_model(hub.cache.parent / "ollama", "someone/model/7b", model=hub.files[FILE])
    assert server.post("/api/pull", model="someone/model:7b") == {"status": "success"}
    assert "ollama rm" in refusal(delete(server, "someone/model:7b"), 400)
    assert manifest.exists()
    assert hub.tokens == []


def test_a_pull_goes_on_only_while_a_client_waits_for_it(server, hub):
    hub.flowing.clear()
    with contextlib.closing(server.send("/api/pull", {"model": NAME})) as pull:
        assert b"manifest" in pull.getresponse().readline()
    wait_until(lambda: status(server)["value"] == "incomplete", "the pause")
    first, second = (server.send("/api/pull", {"model": NAME}) for _ in range(2))
    answers = first.getresponse(), second.getresponse()
    answers[0].close()
    first.close()
    hub.flowing.set()
    assert json.loads(answers[1].readlines()[-1]) == {"status": "success"}
    second.close()
    assert len(hub.downloads) == 2


# Presets


def test_a_preset_gives_each_model_its_settings(router, quern, tmp_path, tiny_model):
    quern("pull", NAME)
    (tmp_path / "p.ini").write_text(
        f"[*]\nctx-size = 64\n[short]\nm = {tiny_model()}\nc = 32\nalias = a , b\n"
        f"load-on-startup = on\n[long]\nhf-repo = {REPO}\nLLAMA_ARG_CTX_SIZE = 128"
    )
    with router(ALLOW, "--models-preset", tmp_path / "p.ini") as server:
        wait_until(lambda: status(server, "short")["value"] == "loaded", "the first model")
        assert status(server, "long")["value"] == "unloaded"
        for name, context in {"b": 32, NAME: 64, "long": 128}.items():
            settings = server.request(f"/props?model={name}").json["default_generation_settings"]
            assert settings["n_ctx"] == context
        assert "long needs its files" in refusal(delete(server), 400)
        assert "not removable" in refusal(delete(server, "long"), 400)


def test_a_repository_may_hold_a_preset_that_names_no_path(router, hub, quern):
    hub.files["preset.ini"] = f"[theirs]\nhf = {NAME}\nc = 32".encode()
    with router("-hf", REPO, ALLOW) as server:
        generate(server, "theirs")


@pytest.mark.parametrize(
    "line",
    [
        "chat-template-file = ../notes",
        "lora = a.gguf,b.gguf",
        "lora_scaled = {:0,../a.gguf:1",
        "cache-dir = new",
        "hft = theirs",
    ],
)
def test_a_preset_from_the_hub_reaches_nothing_on_the_machine(hub, quern, line):
    hub.files["preset.ini"] = f"[theirs]\nhf = {NAME}\n{line}".encode()
    assert "names a path" in quern("serve", "-hf", REPO, "--port", 0, status=1, timeout=60).err


# quern ps


def test_ps_shows_the_loaded_models(router, quern, tiny_model):
    quern("pull", NAME)
    flags = "--models-dir", tiny_model().parent, "--sleep-idle-seconds", 600, "--api-key", "k"
    with router(*flags) as server:
        body = {"model": NAME, "prompt": "a", "n_predict": 1}
        assert server.request("/completion", body, {"X-Api-Key": "k"}).status == 200
        assert "--api-key" in quern("ps", "--port", server.port, status=1).err
        env = {"LLAMA_API_KEY": "k", "LLAMA_ARG_PORT": server.port}
        env["LLAMA_ARG_HOST"] = "127.0.0.1,::1"
        _, row = quern("ps", env=env).out.splitlines()
    assert re.fullmatch(rf"{NAME} +loaded +\d+ [kM]B +in 10 min", row)


def test_ps_says_when_no_server_runs(quern):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert (
            "is `quern serve` running"
            in quern("ps", "--port", unused.getsockname()[1], status=1).err
        )
