"""Drafts change nothing that `run` or `serve` gives, but for the timings."""

import re
import sys

import gguf
import numpy as np
import pytest
from conftest import ROOT
from server_process import serving

OFF = "--spec-type", "none"
# Mostly "a", and now and then "b" or "c": so n-grams are often right, and sometimes wrong.
BIASES = {64: 1048, 65: 1000, 66: 1000}
REPETITIVE = "--temp", 16, "--min-p", 0, "--top-p", 1
REPETITIVE += tuple(word for token, bias in BIASES.items() for word in ("-l", f"{token}+{bias}"))
SHAPES = "tiny-llama", "tiny-qwen35"
WITH_HEAD = "tiny-qwen35 --mtp"
HEAD = "--spec-type", "draft-mtp"
# A tiny model's steps are all overhead, so what it drafts by the clock is a matter of chance.
STEADY = "--draft-assume-costs"


def counts(result):
    """Accepted and drafted tokens, over all replies."""
    pairs = re.findall(r"draft: (\d+) accepted of (\d+)", result.err)
    return tuple(sum(int(pair[i]) for pair in pairs) for i in (0, 1))


def reuse(result):
    return re.findall(r"(\d+) tokens reused.*reply: (\d+) tokens", result.err)


@pytest.fixture
def complete(quern, tiny_model):
    def continue_text(*flags, shape="tiny-llama", model=None, **options):
        basics = "-no-cnv", "-p", "Once", "-n", 90, "-s", 1, "-t", 1, STEADY
        return quern("run", model or tiny_model(shape), *basics, *flags, **options)

    return continue_text


@pytest.mark.parametrize(
    ("shape", "flags"),
    [
        ("tiny-llama", ("--frequency-penalty", 0.1, "--repeat-last-n", 20)),
        ("tiny-llama", ("-r", "a" * 40, "-n", 400)),
        ("tiny-qwen35", ("-r", "a" * 40, "-n", 400)),
        ("tiny-qwen35", ("--grammar", 'root ::= ("a"{1,24} [bc])+')),
        ("tiny-qwen35", ("-c", 77, "-n", -1, "-ub", 5)),
        (WITH_HEAD, ("--frequency-penalty", 0.1, "-r", "a" * 40, "-n", 400, *HEAD)),
        (WITH_HEAD, ("--grammar", 'root ::= ("a"{1,24} [bc])+', *HEAD)),
        (WITH_HEAD, ("-c", 77, "-n", -1, "-ub", 5, *HEAD)),
    ],
    ids=[
        "penalty",
        "stop",
        "recurrent stop",
        "grammar",
        "full context",
        "head and stop",
        "head and grammar",
        "head and full context",
    ],
)
def test_drafts_change_no_text_and_no_saved_state(complete, tmp_path, shape, flags):
    def saving(name, *more):
        cache = "--prompt-cache", tmp_path / name, "--prompt-cache-all"
        return complete(*REPETITIVE, *flags, *cache, *more, shape=shape)

    plain, drafted = saving("plain", "--draft-max", 0), saving("drafted")
    assert drafted.raw == plain.raw and reuse(drafted) == reuse(plain)
    assert (tmp_path / "drafted").read_bytes() == (tmp_path / "plain").read_bytes()
    assert counts(plain) == (0, 0)
    assert 0 < counts(drafted)[0] < counts(drafted)[1]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_draft_model_changes_no_chat(quern, tiny_model, shape):
    def chat(*flags):
        basics = "-n", 24, "--temp", 0, "--ignore-eos", "-t", 1, STEADY
        return quern("run", tiny_model(shape), *basics, *flags, stdin="One\nTwo\n")

    plain = chat(*OFF)
    drafted = chat("-md", tiny_model(shape), "--quant-draft", "Q4_0", "--spec-type", "draft-simple")
    assert drafted.raw == plain.raw and reuse(drafted) == reuse(plain)
    assert 0 < counts(drafted)[0] < counts(drafted)[1]


def test_the_flags_bound_a_draft(complete, tiny_model):
    only_a = "-l", "64+100"
    assert counts(complete(*only_a))[0] > 60
    assert 30 < counts(complete(*only_a, "--draft-max", 1))[0] < 45
    assert counts(complete(*only_a, "--draft-min", 12, "-n", 13)) == (0, 0)
    assert counts(complete(*only_a, env={"LLAMA_ARG_SPEC_DRAFT_N_MAX": 0})) == (0, 0)
    twin = "-md", tiny_model(), "--spec-type", "draft", "-n", 20
    assert counts(complete(*twin))[0] > 0
    assert counts(complete(*twin, "--draft-p-min", 0.9)) == (0, 0)


def test_a_delta_net_drafts_as_readily_as_attention(complete):
    only_a = "-l", "64+100"
    assert counts(complete(*only_a, "-n", 8, shape="tiny-qwen35"))[0] > 0
    assert counts(complete(*only_a, shape="tiny-qwen35"))[0] > 60


def test_measured_costs_change_no_text(quern, tiny_model):
    command = "run", tiny_model(WITH_HEAD), "-no-cnv", "-p", "Once", "-n", 300, "-s", 1, *REPETITIVE
    drafted = quern(*command)
    assert drafted.raw == quern(*command, *OFF).raw
    assert counts(drafted)[0] > 0


def test_a_head_is_used_by_default_and_a_useless_one_is_given_up(complete):
    # A penalty leaves n-grams nothing to find, and the random head is never right.
    unrepeated = "--temp", 0, "--presence-penalty", 100, "--repeat-last-n", 200, "-n", 200
    accepted, drafted = counts(complete(*unrepeated, "--ignore-eos", shape=WITH_HEAD))
    assert accepted <= 2 and 0 < drafted <= 10
    ngrams = complete(*unrepeated, "--ignore-eos", "--spec-type", "ngram", shape=WITH_HEAD)
    assert counts(ngrams) == (0, 0)


def test_ngrams_stand_in_for_a_head_that_is_not_there(complete):
    result = complete("-l", "64+100", *HEAD)
    assert "no MTP head in use" in result.err and counts(result)[0] > 60


def test_a_head_drafts_after_a_restored_state(complete, tmp_path):
    flags = *REPETITIVE, *HEAD, "--prompt-cache", tmp_path / "state", "-p", "Once upon a time" * 9
    first, second = (complete(*flags, shape=WITH_HEAD) for _ in range(2))
    assert second.raw == first.raw and reuse(second) != reuse(first)
    assert counts(second)[0] > 0


def test_a_reply_outlives_a_damaged_head(complete, tiny_model, tmp_path):
    whole = tiny_model(WITH_HEAD)
    plain = complete(*OFF, shape=WITH_HEAD)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(whole).tensors}
    data = bytearray(whole.read_bytes())
    start = tensors["blk.4.nextn.eh_proj.weight"].data_offset
    data[start : start + 2] = np.float16(np.inf).tobytes()
    renamed = whole.read_bytes().replace(b"nextn.enorm", b"nextn.xnorm")
    for name, damaged, warning in (
        ("infinite.gguf", data, "goes on without the MTP head"),
        ("renamed.gguf", renamed, "the MTP head is not used: the model lacks the tensor blk.4."),
    ):
        (tmp_path / name).write_bytes(damaged)
        result = complete(*HEAD, model=tmp_path / name)
        assert result.raw == plain.raw and result.err.count(warning) == 1


def test_llama_cpps_tuning_of_drafts_is_accepted(complete):
    tuning = "-ngld", 99, "-cmoed", "-otd", "exps=CPU", "--prio-draft", 2, "-lcs", "absent.bin"
    result = complete(*tuning, "-n", 4)
    assert result.raw == complete("-n", 4).raw
    assert "n-grams come from the reply" in result.err


def test_the_pretokenizer_serves_the_draft_model_too(complete, tiny_model, tmp_path):
    novel = tmp_path / "novel.gguf"
    novel.write_bytes(tiny_model().read_bytes().replace(b"qwen2", b"novel"))
    flags = "-md", novel, "--spec-type", "draft", "-n", 8
    assert "--pretokenizer" in complete(*flags, status=1).err
    assert counts(complete(*flags, "--pretokenizer", "qwen2"))[0] > 0


def test_what_cannot_draft_is_named(complete, tiny_model, tmp_path):
    other = tmp_path / "other.gguf"
    other.write_bytes(tiny_model().read_bytes().replace(b"w115", b"x115"))
    result = complete("-md", other, status=1)
    assert "another vocabulary: the token 400 is ' x115' to it, and ' w115'" in result.err
    assert result.out == ""
    absent = tmp_path / "absent.gguf"
    assert re.search("the draft model: .*absent.gguf", complete("-md", absent, status=1).err)
    assert "give -md" in complete("--spec-type", "ngram-mod,draft-simple", status=1).err
    assert "'fast' is not none" in complete("--spec-type", "fast", status=2).err
    assert "-md is ignored" in complete("--spec-type", "draft-eagle3", "-md", absent, "-n", 1).err


@pytest.mark.parametrize("shape", [*SHAPES, WITH_HEAD])
def test_a_server_gives_the_same_answers_and_counts_its_drafts(build_dir, tiny_model, shape):
    def answers(server):
        options = {"temperature": 16, "min_p": 0, "top_p": 1, "logit_bias": BIASES, "logprobs": 2}
        first = server.post("/v1/completions", prompt="X" * 40, max_tokens=70, **options)
        longer = "X" * 40 + first["choices"][0]["text"] + "X"
        shape = {"grammar": 'root ::= ("a"{1,24} [bc])+', "max_tokens": 70}
        return first, server.post("/v1/completions", prompt=longer, **shape, **options)

    with serving(build_dir, tiny_model(shape), *OFF) as server:
        plain = answers(server)
        assert "draft_n" not in plain[0]["timings"]
    for flags in HEAD if shape == WITH_HEAD else (), ("-md", tiny_model("tiny-qwen2")):
        with serving(build_dir, tiny_model(shape), STEADY, *flags) as server:
            drafted = answers(server)
            assert [one["choices"] for one in drafted] == [one["choices"] for one in plain]
            assert drafted[1]["timings"]["cache_n"] >= 40
            made = sum(one["timings"]["draft_n"] for one in drafted)
            accepted = sum(one["timings"]["draft_n_accepted"] for one in drafted)
            assert 0 < accepted < made == server.metric("spec_decode_num_draft_tokens_total")
            assert accepted == server.metric("spec_decode_num_accepted_tokens_total")


def test_a_head_serves_several_replies_at_once(build_dir, tiny_model):
    def choices(*flags):
        with serving(build_dir, tiny_model(WITH_HEAD), *flags) as server:
            options = {"temperature": 16, "min_p": 0, "top_p": 1, "logit_bias": BIASES, "seed": 1}
            answer = server.post(
                "/v1/completions", prompt="X" * 150, max_tokens=60, n=3, logprobs=2, **options
            )
            return answer["choices"], server.metric("spec_decode_num_accepted_tokens_total")

    drafted, accepted = choices(*HEAD, STEADY)
    assert drafted == choices(*OFF)[0] and accepted > 0


@pytest.mark.full
def test_a_trained_model_rewrites_in_a_third_of_the_steps(run, build_dir, trained_gguf):
    script = sys.executable, ROOT / "scripts/benchmark_drafting.py", trained_gguf
    options = "--quern", build_dir / "quern", "--rounds", 1, "--tasks", "letter", "story"
    table = run(*script, *options, f"--flags=-n 64 {STEADY}").out
    rows = {row[0]: row for row in (line.strip("| ").split(" | ") for line in table.splitlines())}
    assert float(rows["letter"][2]) >= 3
    assert float(rows["story"][3]) <= 0.2
