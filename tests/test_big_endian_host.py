"""Every command on s390x prints what it does on the host, and writes the same files."""

import contextlib
import functools
from pathlib import Path

import numpy as np
import pytest
from family_files import DECODERS, ENCODERS, RERANKERS, baichuan
from family_runs import QUERY
from mock_hub import REPO, MockHub
from model_files import random_weights, read_tree, write_folder
from pytorch_files import pickled_tensors, write_archive
from sentencepiece_files import trained_sentencepiece, unigram
from server_fixtures import HELLO, TEMPLATE, chat_server
from server_process import serving
from test_run import reused
from test_sentencepiece import BAICHUAN
from tokenizer_files import model_folder, random_texts, wordpiece

pytestmark = [pytest.mark.full, pytest.mark.emulated]

GENERATE = "-no-cnv", "--ignore-eos", "-t", 1, "-c", 64


@pytest.fixture(scope="module")
def mainframe(run, emulated):
    return functools.partial(run, emulated("s390x") / "quern")


@pytest.fixture
def here(tmp_path):
    (tmp_path / "here").mkdir()
    return tmp_path / "here"


@pytest.fixture
def alike(quern, mainframe, here, tmp_path):
    """Runs a command on both, each in a folder of its own, and gives what both printed."""
    (there := tmp_path / "there").mkdir()

    def compare(*command, **options):
        expected = quern(*command, cwd=here, **options)
        assert mainframe(*command, cwd=there, **options).raw == expected.raw
        written, expected_files = read_tree(there), read_tree(here)
        assert written.keys() == expected_files.keys()
        assert [name for name in written if written[name] != expected_files[name]] == []
        assert expected.raw or written
        return expected.out

    return compare


@pytest.fixture
def both_orders(quern, tmp_path):
    def convert(source, *flags):
        little, big = tmp_path / "little.gguf", tmp_path / "big.gguf"
        quern("convert", source, "--outfile", little, *flags)
        quern("convert", little, "--outfile", big, "--bigendian")
        assert (little.read_bytes()[4:8], big.read_bytes()[4:8]) == (b"\3\0\0\0", b"\0\0\0\3")
        return little, big

    return convert


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("small"))


def test_a_trained_model_gives_the_host_s_text(quern, mainframe, both_orders, trained_folder):
    little, big = both_orders(trained_folder, "--outtype", "q8_0")
    flags = "-p", "The capital of France is", "-n", 3, "--temp", 0, *GENERATE
    expected = quern("run", little, *flags).out
    assert "Paris" in expected
    assert mainframe("run", little, *flags).out == mainframe("run", big, *flags).out == expected


@pytest.mark.parametrize("layers", [32, 40], ids=["7B's RoPE", "13B's ALiBi"])
def test_baichuan_gives_the_host_s_text(quern, mainframe, both_orders, tmp_path, layers):
    model, folder = baichuan(layers), tmp_path / "folder"
    weights = model.weights()
    for name in "model.embed_tokens.weight", "lm_head.weight":
        weights[name] = np.random.default_rng(1).normal(0, 0.1, (700, 128)).astype(np.float32)
    model.write(folder, weights, vocab_size=700, bos_token_id=1, eos_token_id=2)
    for path in folder.glob("tokenizer*"):
        path.unlink()
    (folder / "tokenizer.model").write_bytes(trained_sentencepiece(**BAICHUAN))
    little, big = both_orders(folder, "--outtype", "q4_0")
    flags = "-p", "中文字 the", "-n", 8, "-s", 1, "--no-display-prompt", *GENERATE
    expected = quern("run", little, *flags).raw
    assert len(set(expected)) > 4
    assert mainframe("run", little, *flags).raw == mainframe("run", big, *flags).raw == expected


@pytest.mark.parametrize("shape", ["tiny-llama", "tiny-qwen35"])
def test_traces_are_identical(quern, mainframe, both_orders, tiny_model, shape):
    little, big = both_orders(tiny_model(shape), "--outtype", "q4_k_m")
    expected = quern("trace", little, "-p", "Once upon").out
    assert "layer 2" in expected
    for model in little, big:
        assert mainframe("trace", model, "-p", "Once upon", "-t", 2).out == expected


@pytest.mark.parametrize(("shape", "cache"), [("tiny-llama", "q8_0"), ("tiny-qwen35", "f16")])
def test_a_state_continues_on_the_other_machine(
    quern, mainframe, both_orders, tiny_model, tmp_path, shape, cache
):
    little, big = both_orders(tiny_model(shape), "--outtype", "q4_0")
    flags = "-n", 4, "-s", 1, "-ctk", cache, "-ctv", cache, *GENERATE
    start, longer = ("-p", "ABCDEFGHIJ"), ("-p", "ABCDEFGHIJKL")
    ours, theirs = (("--prompt-cache", tmp_path / name) for name in ("ours", "theirs"))
    quern("run", little, *start, *flags, *ours)
    mainframe("run", big, *start, *flags, *theirs)
    assert ours[1].read_bytes() == theirs[1].read_bytes()
    expected = quern("run", little, *longer, *flags).raw
    for machine, model, state in (mainframe, big, ours), (quern, little, theirs):
        result = machine("run", model, *longer, *flags, *state)
        assert reused(result)[0] >= 9
        assert result.raw == expected


@pytest.mark.parametrize("name", [*DECODERS, *ENCODERS])
def test_each_family_converts_alike(alike, tmp_path, name):
    folder = (DECODERS | ENCODERS)[name].write(tmp_path / "folder")
    alike("convert", folder, "--outfile", "model.gguf", "-t", 1)


@pytest.mark.parametrize("order", ["little", "big"])
def test_pytorch_archives(alike, tmp_path, order):
    folder = write_archive(tmp_path / "folder", pickled_tensors(random_weights()), order)
    alike("convert", folder, "--outfile", "model.gguf")


@pytest.mark.parametrize("flags", [[], ["--bigendian"]], ids=["little", "big"])
def test_files_are_little_endian_unless_asked(alike, here, small, flags):
    alike("convert", small, "--outfile", "model.gguf", *flags)
    assert (here / "model.gguf").read_bytes()[4:8] == (b"\0\0\0\3" if flags else b"\3\0\0\0")
    assert "llama.block_count" in alike("info", "model.gguf")
    alike("info", "model.gguf", "--json")
    alike("quantize", "model.gguf", "q5.gguf", "Q5_1")
    assert (here / "q5.gguf").read_bytes()[4:8] == b"\3\0\0\0"
    alike("split", "--split-max-tensors", 12, "model.gguf", "part", *flags)
    alike("split", "--merge", "part-00001-of-00002.gguf", "merged.gguf")


def test_perplexity_divergence_and_importance(alike, here, small, prose):
    chunks = "-m", small, "-f", prose, "-c", 32, "--chunks", 2, "-t", 1
    base = "--kl-divergence-base", "base.kld"
    assert "Final estimate" in alike("perplexity", *chunks, *base)
    assert "KLD" in alike("perplexity", *chunks, *base, "--kl-divergence", "--quant", "q4_0")
    alike("imatrix", *chunks)
    alike("convert", small, "--outfile", "model.gguf")
    alike("quantize", "--imatrix", "imatrix.gguf", "model.gguf", "guided.gguf", "Q4_0")
    assert {"base.kld", "imatrix.gguf"} < {path.name for path in here.iterdir()}


@pytest.mark.parametrize("kind", ["byte-level", "sentencepiece", "unigram", "wordpiece"])
def test_tokenizers(alike, both_orders, small, tmp_path, kind):
    tokenizers = {"unigram": unigram, "wordpiece": wordpiece, "sentencepiece": lambda: None}
    folder = small if kind == "byte-level" else model_folder(tmp_path / "f", tokenizers[kind]())
    if kind == "sentencepiece":
        (folder / "tokenizer.model").write_bytes(trained_sentencepiece(**BAICHUAN))
    text = " ".join(random_texts(1, 40))
    sources = folder, *both_orders(folder)
    assert (
        len({alike("tokenize", source, "--stdin", "--ids", stdin=text) for source in sources}) == 1
    )


def test_embeddings_and_scores(alike, tmp_path):
    embedder = ENCODERS["bert"].write(tmp_path / "embedder")
    alike("embed", embedder, "-p", QUERY, "--pooling", "mean", "--embd-output-format", "array")
    reranker = RERANKERS["xlm-roberta"].write(tmp_path / "reranker")
    assert "rerank score" in alike("embed", reranker, "-p", f"{QUERY}\t{QUERY}")


def test_chat_under_a_schema(alike, small):
    schema = '{"type": "array", "items": {"enum": ["Århus", 1.5]}, "minItems": 2, "maxItems": 2}'
    flags = "--chat-template", TEMPLATE, "-rea", "off", "-s", 1, "-n", 30, "--json-schema", schema
    assert "]" in alike("run", small, *flags, stdin="é\n")


def test_commands_that_report_on_the_machine(mainframe, small):
    assert "-c " in mainframe("fit", small).out
    assert "tg2" in mainframe("bench", small, "-p", 4, "-n", 2, "-r", 1).out
    assert "same bits" in mainframe("check", small, "-c", 20, "--isa", "scalar").out


def test_a_download_passes_its_hashes(mainframe, tmp_path):
    hub = MockHub()
    hub.files = {"model.safetensors": bytes(range(256)) * 99, "config.json": b"{}"}
    with contextlib.closing(hub):
        folder = Path(mainframe("pull", REPO, env=hub.environment(tmp_path)).out.strip())
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == hub.files


def test_the_server(build_dir, emulated, small):
    def answers(build):
        with chat_server(build, small, "--quant", "q4_0") as server:
            request = {"messages": HELLO, "max_tokens": 4, "logprobs": True, "top_logprobs": 3}
            choices = server.post("/v1/chat/completions", **request)["choices"]
        with serving(build, small, "--embeddings", "--pooling", "mean") as server:
            data = server.post("/v1/embeddings", input="é a", encoding_format="base64")["data"]
        return choices, data

    assert answers(emulated("s390x")) == answers(build_dir)
