"""Each request's choice of LoRA adapters, and /lora-adapters."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from adapter_files import projections, write_adapter
from model_files import random_weights, write_folder
from server_process import serving, wait_until

PROMPT = "The quick brown fox jumps over the lazy dog. " * 4


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapters")
    adapters = (
        write_adapter(folder / f"a{seed}", projections(random_weights(), seed, 4 + 16 * seed))
        for seed in range(2)
    )
    return write_folder(folder / "base"), *adapters


@pytest.fixture
def server(build_dir, files, tmp_path):
    flags = "--lora-scaled", f"{files[1]}:0.5", "--lora", files[2], "--slot-save-path", tmp_path
    with serving(build_dir, files[0], *flags, "--pooling", "mean", "-c", 4096) as running:
        yield running


def scales(*values):
    return [{"id": number, "scale": scale} for number, scale in enumerate(values)]


def complete(server, **more):
    """What was generated, with the bits of its probabilities, and the tokens that were reused."""
    body = {"prompt": PROMPT, "n_predict": 8, "n_probs": 2, "temperature": 0, "ignore_eos": True}
    answer = server.post("/completion", **body, **more)
    return answer["completion_probabilities"], answer["timings"]["cache_n"]


def change(server, items):
    return server.request("/lora-adapters", json.dumps(items))


def listed(server):
    return [each["scale"] for each in server.request("/lora-adapters").json]


def test_requests_with_different_adapters_share_steps_and_no_prefix(server, build_dir, files):
    choices = [scales(0, 0), scales(1), scales(0, 1), scales(0.5, 1), scales(1, 0.5)]
    alone = [complete(server, lora=each) for each in choices]
    assert [reused for _, reused in alone] == [0] * len(choices)
    assert len({json.dumps(reply) for reply, _ in alone}) == len(choices)
    assert complete(server)[0] == complete(server, lora=[])[0] == alone[3][0]
    for cache in False, True:
        with ThreadPoolExecutor(8) as pool:
            asked = [pool.submit(complete, server, lora=x, cache_prompt=cache) for x in choices * 2]
        assert [each.result()[0] for each in asked] == [reply for reply, _ in alone] * 2
        assert [each.result()[1] > 100 for each in asked] == [cache] * len(asked)
    with serving(build_dir, files[0]) as plain:
        assert complete(plain)[0] == alone[0][0]
        assert plain.request("/lora-adapters").json == []


def test_the_servers_scales_are_listed_and_changed(server, files):
    assert server.request("/lora-adapters").json == [
        {"id": i, "path": str(files[1 + i]), "scale": scale, "task_name": "", "prompt_prefix": ""}
        for i, scale in enumerate([0.5, 1])
    ]
    expected, _ = complete(server, lora=scales(0, -0.25))
    assert change(server, [{"id": 1, "scale": -0.25}]).json == {"success": True}
    assert listed(server) == [0, -0.25]
    assert complete(server)[0] == expected
    for wrong in {"id": 0}, [{"id": 2, "scale": 1}], [{"id": 0}], [3], scales("1"), scales(1e39):
        assert change(server, wrong).status == 400
        assert server.request("/completion", {"prompt": "a", "lora": wrong}).status == 400
    assert listed(server) == [0, -0.25]
    assert server.request("/completion", "[]").status == 400


def test_embeddings_and_chats_take_them_too(server):
    def embed(**more):
        return server.post("/v1/embeddings", input=PROMPT, **more)["data"]

    def chat(**more):
        body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 3, "logprobs": True}
        return server.post("/v1/chat/completions", **body, **more)["choices"]

    for ask in embed, chat:
        assert ask(lora=scales(0.5, 1)) == ask() != ask(lora=scales(0))


def test_a_slot_is_restored_only_with_its_adapters(server):
    expected, _ = complete(server, lora=scales(2), id_slot=0)
    server.post("/slots/0?action=save", filename="slot")
    server.post("/slots/0?action=erase")
    refusal = server.request("/slots/0?action=restore", {"filename": "slot"})
    assert refusal.status == 400
    assert "other adapters" in refusal.text
    server.post("/slots/0?action=restore", filename="slot", lora=scales(2))
    reply, reused = complete(server, lora=scales(2))
    assert reply == expected
    assert reused > 100


def test_the_cache_folder_knows_adapters_by_their_contents(build_dir, files, tmp_path):
    base, first, second = files
    flags = "--cache-dir", tmp_path, "--lora-init-without-apply"
    with serving(build_dir, base, *flags, "--lora", f"{first},{second}") as server:
        assert listed(server) == [0, 0]
        expected, _ = complete(server, lora=scales(1, 0))
    with serving(build_dir, base, *flags, "--lora", f"{second},{first}") as server:
        assert complete(server)[1] == complete(server, lora=scales(1, 0))[1] == 0
        reply, reused = complete(server, lora=scales(0, 1))
    assert reply == expected
    assert reused > 100


def test_scales_outlast_sleep(build_dir, files):
    with serving(build_dir, files[0], "--lora", files[1], "--sleep-idle-seconds", 1) as server:
        change(server, scales(3))
        expected, _ = complete(server)
        wait_until(lambda: server.request("/props").json["is_sleeping"], "the model to sleep")
        assert listed(server) == [3]
        assert complete(server) == (expected, 0)


def test_adapters_count_in_the_memory_budget(quern, files, tmp_path):
    large = write_adapter(tmp_path, projections(random_weights(), rank=4096))
    flags = "--port", 0, "-t", 1, "--memory", 200, "--lora", ",".join([str(large)] * 8)
    assert "memory" in quern("serve", files[0], *flags, status=1, timeout=60).err


def test_a_preset_gives_each_model_its_own(build_dir, files, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "none"))
    preset = tmp_path / "models.ini"
    preset.write_text(
        f"[tuned]\nmodel = {files[0]}\nlora = {files[1]}\n[plain]\nmodel = {files[0]}\n"
    )
    with serving(build_dir, f"--models-preset={preset}", "--models-max", 1) as server:
        tuned, plain = (complete(server, model=name)[0] for name in ("tuned", "plain"))
        assert tuned != plain
        assert server.request("/lora-adapters?model=plain").json == []
        assert server.request("/lora-adapters?model=tuned", "[]").status == 200
        complete(server, model="plain")  # which unloads the other
        assert complete(server, model="tuned")[0] == plain
