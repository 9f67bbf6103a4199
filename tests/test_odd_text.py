"""Long and broken text, which every tokenizer must take in near-linear time."""

import random

import pytest
from named_pretokenizers import sample_keys
from sentencepiece_files import unigram
from tokenizer_files import (
    PRE_TOKENIZERS,
    byte_level_bpe,
    model_folder,
    sentencepiece_bpe,
    without_rules,
    wordpiece,
    write_vocabulary,
)
from tokenizers import normalizers

# Quadratic work on 1 MiB takes many minutes, and linear work well under a second.
SECONDS = 60
RUNS = ["a", "A", " ", "7", "中", "\n", " \n", ".", "\u0323\u0301", "\0", "\udce4\udcb8"]
OTHERS = {"sentencepiece": sentencepiece_bpe, "wordpiece": wordpiece, "unigram": unigram}
QUICK = "qwen2", "gpt-4o", "deepseek-llm", *OTHERS


def make(name):
    return OTHERS[name]() if name in OTHERS else byte_level_bpe(name)


def bytes_of(string):
    return string.encode(errors="surrogateescape")


@pytest.mark.full
@pytest.mark.parametrize("name", [*PRE_TOKENIZERS, *OTHERS])
def test_a_mebibyte_of_one_character(quern, text, tmp_path, name):
    source = model_folder(tmp_path, make(name))
    if name == "unigram":  # for SentencePiece's own rules, which make one word of it all
        source = without_rules(text.convert(source))
    flags = "--stdin", "--ids", "--no-bos"
    for run in map(bytes_of, RUNS):
        data = run * (2**20 // len(run)) + b" x"
        result = quern("tokenize", source, *flags, stdin=data, timeout=SECONDS)
        if name in ("wordpiece", "unigram"):  # which drop or fuse some runs
            assert result.out.endswith(f"{text.encode(source, ['x'], flags=0)[0][-1]}]\n")
        else:
            assert result.out.count(",") > 2**20 // 64


@pytest.mark.full
@pytest.mark.parametrize("name", ["jais-2", "afmoe", "superbpe", "exaone-moe", "deepseek-llm"])
def test_a_mebibyte_under_the_named_rules_that_look_ahead(quern, tmp_path, name):
    keys = sample_keys(name)
    path = write_vocabulary(tmp_path / "v.gguf", **keys)
    for run in b"7", b" ", b"a ":
        data = run * (2**20 // len(run)) + b"\0"
        result = quern("tokenize", path, "--stdin", "--ids", stdin=data, timeout=SECONDS)
        assert result.out.endswith(f" {keys['tokens'].index('Ā')}]\n")


@pytest.mark.parametrize("name", QUICK)
def test_long_runs_agree_with_the_reference(text, tmp_path, name):
    reference = make(name)
    texts = [run * 2000 + "x" for run in RUNS[:-1]]
    text.assert_agrees(model_folder(tmp_path, reference), reference, texts)


@pytest.mark.parametrize("name", ["gpt-2", "tekken", "falcon", "sentencepiece"])
def test_any_bytes_come_back(text, tmp_path, name):
    folder = model_folder(tmp_path, make(name))
    generator = random.Random(1)
    samples = [b"a\0b", b"\xe4\xb8", b"a\xf0\x9f\x98 b", b"\xed\xa0\x80", b"\xc0\x80", b"\xff" * 9]
    samples += [generator.randbytes(200) for _ in range(50)]
    tokens = text.encode(folder, [each.decode(errors="surrogateescape") for each in samples])
    decoded = text.ask(folder, [["decode", *each] for each in tokens])
    prefix = b" " if name == "sentencepiece" else b""
    assert list(map(bytes, decoded)) == [prefix + each for each in samples]


@pytest.mark.parametrize(("name", "unknown"), [("wordpiece", 1), ("unigram", 0)])
def test_broken_characters_are_unknown_without_byte_tokens(text, tmp_path, name, unknown):
    folder = model_folder(tmp_path, make(name))
    [broken, alone] = text.encode(folder, ["\udce4\udcb8 the", "the"], flags=0)
    assert broken[-len(alone) - 1 :] == [unknown, *alone]


def test_rules_that_multiply_the_text_are_refused(text, tmp_path):
    reference = byte_level_bpe()
    tenfold = normalizers.Replace("q", "q" * 10)
    reference.normalizer = normalizers.Sequence([tenfold] * 2)
    text.assert_agrees(model_folder(tmp_path, reference), reference, ["q" * 500])
    reference.normalizer = normalizers.Sequence([tenfold] * 12)
    refusal = text.refusal(model_folder(tmp_path, reference), ("encode", 0, "q"))
    assert "more than 256 times as long" in refusal


def test_an_id_outside_the_vocabulary_has_no_text(text, tiny_model):
    assert text.ask(tiny_model(), [["decode", -1, 512, 2**31 - 1]]) == [[]]
