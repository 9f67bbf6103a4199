"""quern tokenize."""

import json

import pytest
from tokenizer_files import model_folder, random_texts, sentencepiece_bpe
from tokenizers import processors


@pytest.fixture(scope="module")
def reference():
    tokenizer = sentencepiece_bpe()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return tokenizer


@pytest.fixture(scope="module")
def model(text, reference, tmp_path_factory):
    return text.convert(model_folder(tmp_path_factory.mktemp("model"), reference))


@pytest.fixture
def ids(quern, model):
    return lambda *flags, **options: json.loads(
        quern("tokenize", "-m", model, "--ids", *flags, **options).out
    )


def test_output_formats(quern, model, reference):
    tokens = reference.encode("the").ids
    assert quern("tokenize", model, "-p", "the", "--ids").out == f"{tokens}\n"
    rows = [f"{id:6} -> '{reference.id_to_token(id).replace('▁', ' ')}'" for id in tokens]
    lines = quern("tokenize", model, "-p", "the", "--show-count").out.splitlines()
    assert lines == [*rows, f"Total number of tokens: {len(tokens)}"]


def test_special_tokens(ids):
    assert ids("-p", "</s>") == [1, 2]
    assert ids("-p", "</s>", "--no-bos") == [2]
    assert 2 not in ids("-p", "</s>", "--no-parse-special")
    assert ids("-p", "", "--no-bos") == []


@pytest.mark.parametrize(("flags", "meant"), [([], "a\tb\r\n"), (["--no-escape"], "a\\tb\r\n")])
def test_every_source_keeps_its_line_ends_and_expands_escapes(
    ids, reference, tmp_path, flags, meant
):
    typed, path = "a\\tb\r\n", tmp_path / "text"
    path.write_bytes(typed.encode())
    assert ids("-p", typed, *flags) == reference.encode(meant).ids
    assert ids("-f", path, *flags) == reference.encode(meant).ids
    assert ids("--stdin", *flags, stdin=typed) == reference.encode(meant).ids
    assert ids("-bf", path, *flags) == reference.encode(typed).ids


def test_mistakes(quern, model, tmp_path):
    assert "--stdin" in quern("tokenize", model, status=2).err
    assert "absent" in quern("tokenize", model, "-f", tmp_path / "absent", status=1).err
    assert "tokenizer.json" in quern("tokenize", tmp_path, "-p", "a", status=1).err


@pytest.mark.full
def test_llama_cpp_prints_the_same_from_our_file(quern, run, llama_cpp, model):
    sample = "".join(random_texts(1, extra=["</s>", "\\n"])).replace("\0", "")
    flags = "-m", model, "--stdin", "--ids", "--show-count"
    theirs = run(llama_cpp("tokenize"), *flags, "--log-disable", stdin=sample)
    assert quern("tokenize", *flags, stdin=sample).out == theirs.out
