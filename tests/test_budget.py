"""--memory bounds the whole process, and a model that does not fit is paged."""

import json
import random
import re
import shutil
import sys
from dataclasses import replace

import gguf
import numpy as np
import pytest
from conftest import ROOT
from family_files import DECODERS
from family_parts import EXPERTS as FEW_EXPERTS
from family_parts import FFN
from server_process import serving
from test_memory import hollow_model
from test_server_memory import peak_megabytes

sys.path.append(str(ROOT / "scripts"))
import benchmark_memory
import make_model

# 610 MB as F16, of which 604 are experts.
EXPERTS = make_model.Shape("qwen3moe", 3, 512, 512, 8, 4, 64, 512, False, 128, 4)
BUDGET = 240
GENERATE = "-no-cnv", "--ignore-eos", "--no-display-prompt", "-s", 1, "-t", 2


def quick_model(path, shape):
    """Its weights repeat a short stock, since drawing them all would take a while."""
    rng = np.random.default_rng(1)
    stock = rng.standard_normal(1_000_003) * shape.width**-0.5
    # With these, each token has experts of its own, which still have a large part in its logits.
    gains = {"token_embd": 20, "attn_output": 0.05}
    for tensor in gguf.GGUFReader(hollow_model(path, shape, "F16"), "r+").tensors:
        values = gains.get(tensor.name.split(".")[-2], 1) * np.roll(stock, rng.integers(len(stock)))
        size = tensor.data.shape
        tensor.data[...] = np.resize(values.astype(np.float16), size) if len(size) > 1 else 1
    return path


@pytest.fixture(scope="module")
def large(is_sanitized, tmp_path_factory):
    if is_sanitized:
        pytest.skip("a sanitizer has memory of its own")
    path = quick_model(tmp_path_factory.mktemp("budget") / "large.gguf", EXPERTS)
    yield path
    path.unlink()


def text(tokens):
    """Each character is a token."""
    return "".join(random.Random(1).choices("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ", k=tokens))


def least(message):
    return int(re.search(r"(?:needs at least|the least that works is --memory) (\d+)", message)[1])


@pytest.fixture
def generate(run, build_dir):
    """Gives the text, the peak in megabytes and the messages."""

    def measure(model, tokens, *flags):
        command = build_dir / "tests/peak_memory", build_dir / "quern", "run", model
        result = run(*command, *GENERATE, "-p", text(tokens), "-n", 24, *flags)
        reply, size = result.out.rstrip().rsplit("\n", 1)
        return reply, int(size) / 1e6, result.err

    return measure


@pytest.mark.parametrize(("tokens", "context"), [(8, 0), (3050, 3072)])
def test_a_paged_run_writes_the_same_text_and_fills_its_budget(generate, large, tokens, context):
    expected, whole, messages = generate(large, tokens, "-c", context)
    assert whole > 2.5 * BUDGET and "paged" not in messages
    reply, size, messages = generate(large, tokens, "-c", context, "--memory", BUDGET)
    assert reply == expected and len(set(reply)) > 4
    assert 0.95 * BUDGET <= size <= BUDGET
    assert "so it is paged" in messages


@pytest.mark.threads
def test_the_cache_of_experts_shrinks_and_grows_with_no_change_in_the_text(quern, tmp_path):
    """A prompt's batch takes from the cache, and gives that back once the reply starts."""
    shape = make_model.Shape("qwen3moe", 2, 256, 256, 4, 2, 64, 512, False, 96, 4)
    flags = quick_model(tmp_path / "m.gguf", shape), "-c", 512, "-t", 2
    floor = re.search(
        r"stay in memory from --memory (\d+)|is --memory (\d+)", quern("fit", *flags).err
    )
    command = "run", *flags, *GENERATE, "-p", text(300), "-n", 24
    paged = quern(*command, "--memory", int(floor[1] or floor[2]) + 35)
    assert "so it is paged" in paged.err and paged.out == quern(*command).out


def test_the_least_budget_works_and_a_smaller_one_is_refused(quern, generate, large):
    flags = "-c", 256, "-t", 2
    budget = least(quern("fit", large, *flags).err)
    refusal = quern("run", large, *flags, "-p", "a", "--memory", budget - 4, status=1).err
    assert abs(least(refusal) - budget) <= 1 and "a context of 256 tokens" in refusal
    reply, size, _ = generate(large, 200, *flags, "--memory", budget)
    assert size <= budget and reply == generate(large, 200, *flags)[0]


def test_a_model_that_fits_is_paged_only_for_a_context_that_is_asked_for(quern, generate, large):
    flags = "--memory", 660, "-t", 2
    context = int(re.fullmatch(r"-c (\d+) -ngl 0\n", quern("fit", large, *flags).out)[1])
    assert 2048 <= context < 32768
    assert "paged" not in generate(large, 8, *flags)[2]
    assert "so it is paged" in generate(large, 8, *flags, "-c", 32768)[2]
    refusal = quern("run", large, *flags, "-p", "a", "-c", 300_000, status=1).err
    assert least(refusal) > 660 and re.search(r"but has 660 MB; \d+ tokens fit", refusal)


def test_a_shorter_context_is_named_if_it_would_help(quern, wide_cache):
    def start(*flags, status=0):
        return quern("run", wide_cache, *GENERATE, "-p", "a", "-n", 1, *flags, status=status).err

    context = int(re.search(r"(\d+) tokens fit \(-c\)", start("--memory", 50, status=1))[1])
    assert "from the file" in start("--memory", 51, "-c", context)
    start("--memory", 50, "-c", context + 128, status=1)
    context = int(re.search(r"with -c (\d+), none would be", start("--memory", 100))[1])
    assert "warning" not in start("--memory", 101, "-c", context)
    assert "from the file" in start("--memory", 100, "-c", context + 128)


def test_a_draft_model_counts(generate, large, tmp_path):
    shape = make_model.Shape("qwen3", 8, 512, 2048, 8, 4, 64, 512)
    draft = hollow_model(tmp_path / "draft.gguf", shape, "F16")
    assert draft.stat().st_size > 0.2e6 * BUDGET
    _, size, _ = generate(large, 480, "-md", draft, "-c", 576, "--memory", BUDGET)
    assert 0.85 * BUDGET <= size <= BUDGET


def test_transposed_experts_keep_to_a_budget(generate, is_sanitized, tmp_path):
    """Reading any row of one reads all of it: both gate and up, which are cached apart."""
    if is_sanitized:
        pytest.skip("a sanitizer has memory of its own")
    small = DECODERS["gpt-oss"]
    sizes = {FEW_EXPERTS: 32, FFN: 4096, 2 * FFN: 8192}
    tensors = {
        name: (tuple(sizes.get(size, size) for size in shape) if ".mlp." in name else shape, *rest)
        for name, (shape, *rest) in small.tensors.items()
    }
    folder = replace(small, tensors=tensors).write(
        tmp_path / "model", num_local_experts=32, intermediate_size=4096
    )
    expected, whole, _ = generate(folder, 30, "-c", 64)
    reply, size, _ = generate(folder, 30, "-c", 64, "--memory", 50)
    assert reply == expected and size <= 50 < whole / 3


def test_fit_tells_what_bench_reads(quern, large):
    flags = large, "--memory", BUDGET, "-t", 2
    said = quern("fit", *flags, "--disk-speed", 500).err
    reads, speed = re.search(r"routing: a token reads (\S+) MB.* (\S+) tokens", said).groups()
    assert 0.5 < float(speed) / (500 / float(reads)) < 1.01  # the memory takes some time too
    lines = quern("bench", *flags, "-p", 1500, "-n", 100, "-r", 1, "--no-warmup", "-o", "jsonl").out
    prompt, generation = map(json.loads, lines.splitlines())
    # The whole prompt is one micro-batch, which reads each expert at most once.
    assert prompt["n_ubatch"] >= 1500
    assert 0 < prompt["read_bytes_per_token"] * 1500 <= large.stat().st_size
    assert generation["read_bytes_per_token"] / 1e6 == pytest.approx(float(reads), rel=0.25)
    assert "MB read/t" in quern("bench", *flags, "-p", 0, "-n", 1, "-r", 1).out


@pytest.mark.parametrize(
    "command",
    [("perplexity", "-c", 256), ("trace",), ("embed", "--pooling", "last"), ("imatrix", "-c", 256)],
    ids=lambda command: command[0],
)
def test_other_commands_keep_to_a_budget(run, build_dir, large, tmp_path, command):
    def measure(*flags):
        program = build_dir / "tests/peak_memory", build_dir / "quern"
        output = ("-o", tmp_path / "imatrix.gguf") if command[0] == "imatrix" else ()
        result = run(*program, *command, large, "-p", text(512), "-t", 2, *output, *flags)
        return result.out.rstrip().rsplit("\n", 1)

    results, size = measure("--memory", BUDGET)
    assert int(size) <= BUDGET * 1e6 and results == measure()[0]


@pytest.fixture(scope="module")
def wide_cache(is_sanitized, tmp_path_factory):
    """Its weights take 46 MB, and each 64 tokens 2 MB."""
    if is_sanitized:
        pytest.skip("a sanitizer has memory of its own")
    shape = make_model.Shape("qwen3", 8, 512, 512, 8, 8, 128, 512)
    return quick_model(tmp_path_factory.mktemp("budget") / "wide.gguf", shape)


@pytest.mark.parametrize(("pooling", "length"), [("last", 1), ("none", 32)])
def test_many_short_texts_keep_to_a_budget(run, build_dir, wide_cache, pooling, length):
    def embed(*flags):
        program = build_dir / "tests/peak_memory", build_dir / "quern", "embed", wide_cache
        texts = "-p", "\n".join([text(length)] * 80), "--pooling", pooling, "-c", 64, "-t", 2
        return run(*program, *texts, *flags).out.rstrip().rsplit("\n", 1)

    results, size = embed("--memory", 75)
    assert int(size) <= 75e6 and results == embed()[0]


def test_chunks_count_whatever_sets_their_size(quern, wide_cache, tmp_path):
    command = "perplexity", wide_cache, "-p", text(2048), "--chunks", 1, "-t", 2
    refusal = quern(*command, "-c", 0, "--memory", 200, status=1).err
    assert "with a context of 32768 tokens" in refusal
    base = "--kl-divergence-base", tmp_path / "base.kld"
    quern(*command, *base, "-c", 1024)
    refusal = quern(*command, *base, "--kl-divergence", "--memory", 10, status=1).err
    assert "with a context of 1024 tokens" in refusal


def test_a_server_pages_only_a_model_that_cannot_fit_alone(build_dir, large, tmp_path):
    def paged(name):
        return server.request(f"/props?model={name}").json["memory"]["paged"]

    shape = make_model.Shape("qwen3", 20, 512, 2048, 4, 1, 64, 512)
    shutil.copy(hollow_model(tmp_path / "a.gguf", shape, "F16"), tmp_path / "b.gguf")
    (tmp_path / "large.gguf").symlink_to(large)
    body = {"prompt": text(1000), "max_tokens": 16, "ignore_eos": True}
    with serving(build_dir, large) as server:
        expected = server.post("/v1/completions", **body)["choices"]
        assert server.metric("read_bytes_total") == server.metric("paged_bytes") == 0
    with serving(build_dir, f"--models-dir={tmp_path}", "--memory", BUDGET) as server:
        for name in "ab":
            server.post("/tokenize", model=name, content="a")
            assert paged(name) == 0
        assert "a: unloaded" in server.log
        assert server.post("/v1/completions", model="large", **body)["choices"] == expected
        assert "b: unloaded" in server.log and paged("large") > 600e6
        props = server.request("/props?model=large").json
        assert props["default_generation_settings"]["n_ctx"] >= 2048
        assert 200e6 < props["memory"]["read"] < 1000e6
        metrics = server.request("/metrics?model=large").text
        each = float(re.search(r"^quern:read_bytes_per_token (\S+)", metrics, re.MULTILINE)[1])
        assert each == pytest.approx(props["memory"]["read"] / 1016, rel=0.1)
        assert peak_megabytes(server) <= BUDGET


def test_a_server_gives_no_token_from_a_changed_file(build_dir, large, tmp_path):
    model = shutil.copy(large, tmp_path / "m.gguf")
    body = {"prompt": text(70), "max_tokens": 2, "ignore_eos": True}
    with serving(build_dir, model, "--memory", BUDGET) as server:
        assert server.metric("paged_bytes") and server.post("/v1/completions", **body)["choices"]
        with model.open("r+b") as file:
            file.seek(model.stat().st_size // 2)
            file.write(bytes(1 << 20))
        for _ in range(2):
            answer = server.request("/v1/completions", body | {"prompt": text(140)})
            assert answer.status == 500 and "has changed since it was opened" in answer.text


def test_a_server_names_a_budget_that_works(quern, build_dir, large):
    budget = least(quern("serve", large, "--port", 0, "-t", 1, "--memory", 30, status=1).err)
    with serving(build_dir, large, "--memory", budget) as server:
        assert server.post("/v1/completions", prompt=text(100), max_tokens=2)["choices"]
        assert peak_megabytes(server) <= budget


def test_a_head_is_loaded_only_where_it_costs_little(quern, tiny_model, is_sanitized):
    def fit(model, *flags):
        return quern("fit", model, "-t", 1, "-c", 8192, *flags).err

    def needs(said):
        return float(re.search(r"needs ([\d.]+) MB", said)[1])

    def drafts(budget):
        flags = "-c", 8192, "--spec-type", "mtp", "--draft-min", 1, "--memory", budget
        said = quern("run", model, *GENERATE, "-t", 1, "-p", "abc", "-n", 8, *flags).err
        assert "paged" not in said
        return "draft:" in said

    if is_sanitized:
        pytest.skip("a sanitizer has memory of its own")
    model = tiny_model("tiny-qwen35 --mtp")
    head = float(re.search(r"an MTP head takes (\S+) MB", fit(model))[1])
    bare = needs(fit(tiny_model("tiny-qwen35")))
    assert needs(fit(model)) == pytest.approx(bare + head, abs=1)
    tight = round(bare + head / 2)
    assert "MTP" not in fit(model, "--memory", tight)
    assert not drafts(tight) and drafts(round(bare + head) + 2)


def test_a_program_sets_a_budget_through_the_library(run, build_dir, large):
    def describe(megabytes):
        program = build_dir / "tests/peak_memory", build_dir / "tests/budget"
        return [int(word) for word in run(*program, large, megabytes).out.split()]

    context, paged, read, token, _ = describe(0)
    assert (context, paged, read) == (32768, 0, 0)
    context, paged, read, same, size = describe(BUDGET)
    assert 2048 <= context < 32768 and paged > 600e6 and read > 0
    assert same == token and size <= BUDGET * 1e6


def test_the_routing_tool_sets_the_skew(run, build_dir, tmp_path):
    def busiest_quarter(skew):
        copy = tmp_path / f"{skew}.gguf"
        run(sys.executable, ROOT / "scripts/set_routing.py", path, copy, "--skew", skew)
        said = run(build_dir / "tests/routing", copy, 500, "random").out
        return float(re.search(r"([\d.]+)%", said)[1])

    shape, path = (
        make_model.Shape("qwen3moe", 2, 256, 32, 4, 2, 64, 512, False, 64, 4),
        tmp_path / "m",
    )
    writer = gguf.GGUFWriter(path, shape.arch)
    make_model.add_hyperparameters(writer, shape)
    make_model.add_vocabulary(writer, shape.vocab)
    make_model.write(writer, make_model.tensors(shape, 1))
    # Zipf's law gives the first 16 of 64 experts 66%, once none has more than 40% of the tokens.
    assert busiest_quarter(0) < 40
    assert busiest_quarter(1) == pytest.approx(66, abs=8)


def test_the_benchmark_counts_the_reads_of_its_timed_tests(build_dir, large, tmp_path, monkeypatch):
    """A plain folder stands for the control group, which few machines let a test make."""
    command = [build_dir / "quern", "bench", large, "--memory", BUDGET, "-t", 2, "-r", 1]
    command += ["--no-warmup", "-o", "jsonl", "-p", "64,64", "-n", "50,50"]
    benchmark_memory.evict(large)
    samples = benchmark_memory.measure([str(word) for word in command], tmp_path)
    assert (tmp_path / "cgroup.procs").read_text().strip().isdigit()
    if not samples["prompt"].read:
        pytest.skip("the temporary folder is on no disk")
    # A token has 19 MB of experts, and the cache holds about a third of them all.
    assert 6e6 < samples["generation"].read < 19e6 and samples["generation"].speed > 0
    monkeypatch.setattr(benchmark_memory, "own_group", lambda: (tmp_path, "memory.max"))
    with pytest.raises(SystemExit, match="memory controller"), benchmark_memory.limited_group(1):
        pass
    assert not list(tmp_path.glob("quern-*"))
