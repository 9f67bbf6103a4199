"""Long and broken text, which every tokenizer must take in near-linear time."""

import random

import pytest
from tokenizer_files import PRE_TOKENIZERS, byte_level_bpe, model_folder, sentencepiece_bpe

# Quadratic work on 1 MiB takes many minutes, and linear work well under a second.
SECONDS = 60
RUNS = ["a", "A", " ", "7", "中", "\n", " \n", ".", "\u0323\u0301", "\0", "\udce4\udcb8"]
QUICK = "qwen2", "gpt-4o", "deepseek-llm", "sentencepiece"


def make(name):
    return sentencepiece_bpe() if name == "sentencepiece" else byte_level_bpe(name)


def bytes_of(string):
    return string.encode(errors="surrogateescape")


@pytest.mark.full
@pytest.mark.parametrize("name", [*PRE_TOKENIZERS, "sentencepiece"])
def test_a_mebibyte_of_one_character(quern, tmp_path, name):
    folder = model_folder(tmp_path, make(name))
    for run in map(bytes_of, RUNS):
        data = run * (2**20 // len(run)) + b"x"
        result = quern("tokenize", folder, "--stdin", "--ids", stdin=data, timeout=SECONDS)
        assert result.out.count(",") > 2**20 // 64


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


def test_an_id_outside_the_vocabulary_has_no_text(text, tiny_model):
    assert text.ask(tiny_model(), [["decode", -1, 512, 2**31 - 1]]) == [[]]
