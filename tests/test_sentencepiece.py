"""Folders with only a tokenizer.model, against the sentencepiece package."""

import functools
import json
import random
import resource

import pytest
from sentencepiece import SentencePieceProcessor
from sentencepiece_files import trained_sentencepiece
from tokenizer_files import model_folder, random_texts, without_rules

TEXTS = random_texts(10, 300, extra=["<reserved>", "<s>"])
BAICHUAN = {
    "model_type": "bpe",
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "add_dummy_prefix": False,
    "user_defined_symbols": "<reserved>",
}
MODELS = {
    "baichuan": BAICHUAN,
    "llama": BAICHUAN | {"add_dummy_prefix": True},
    "spaces-inside-tokens": BAICHUAN | {"split_by_whitespace": False},
    "bpe": {"model_type": "bpe"},
    "unigram": {"byte_fallback": False},
    "unigram-with-bytes": {"byte_fallback": True},
}


def folder_of(path, model, **config):
    (model_folder(path, **config) / "tokenizer.model").write_bytes(model)
    return path


def assert_agrees(text, source, reference, texts):
    for sample, tokens in zip(texts, text.encode(source, texts, flags=0), strict=True):
        assert tokens == reference.encode(sample), ascii(sample[:200])


@pytest.mark.parametrize("name", MODELS)
def test_random_text(text, tmp_path, name):
    model = trained_sentencepiece(**MODELS[name])
    reference, folder = SentencePieceProcessor(model_proto=model), folder_of(tmp_path, model)
    converted = text.convert(folder)
    assert_agrees(text, folder, reference, TEXTS)
    assert_agrees(text, converted, reference, TEXTS)
    # In llama.cpp's keys a user's symbol parts the text, and each part gets a space in front.
    plain_texts = [each for each in TEXTS if "<reserved>" not in each]
    assert_agrees(text, without_rules(converted), reference, plain_texts)


def test_spaces_beside_a_broken_character_stay(text, tmp_path):
    model = trained_sentencepiece(**MODELS["unigram"])
    expected = SentencePieceProcessor(model_proto=model).encode(b" a  \xff  the ")
    assert text.encode(folder_of(tmp_path, model), [" a  \udcff  the "], flags=0) == [expected]


def test_the_configuration_frames_the_text_and_adds_tokens(text, tmp_path):
    model = trained_sentencepiece(**BAICHUAN)
    reference = SentencePieceProcessor(model_proto=model)
    plain, added = reference.encode("the"), len(reference)
    assert text.encode(folder_of(tmp_path, model, add_bos_token=True), ["the</s>"]) == [
        [1, *plain, 2]
    ]
    folder = folder_of(tmp_path, model, add_bos_token=False, additional_special_tokens=["<user>"])
    (folder / "added_tokens.json").write_text(json.dumps({"<user>": added}))
    converted = text.convert(folder)
    assert text.encode(converted, ["<user>the"]) == [[added, *plain]]
    assert text.encode(converted, ["<user>"], flags=0) == [reference.encode("<user>")]


@pytest.mark.parametrize("name", ["baichuan", "unigram"])
@pytest.mark.parametrize(
    ("named", "before", "after"),
    [
        (None, [], []),
        ("BaichuanTokenizer", [1], []),
        ("CodeLlamaTokenizer", [1], []),
        ("T5Tokenizer", [], [2]),
    ],
)
def test_the_class_frames_the_text_whatever_the_algorithm(
    text, tmp_path, name, named, before, after
):
    folder = folder_of(tmp_path, trained_sentencepiece(**MODELS[name]), tokenizer_class=named)
    assert text.encode(folder, [""]) == [before + after]


@pytest.mark.parametrize(
    ("config", "first", "later"),
    [
        ({}, " the", "the"),
        ({"legacy": True}, " the", " the"),
        ({"add_prefix_space": False}, "the", "the"),
    ],
)
def test_llamas_class_places_the_space_before_a_text(text, tmp_path, config, first, later):
    model = trained_sentencepiece(**BAICHUAN)
    encode = SentencePieceProcessor(model_proto=model).encode
    converted = text.convert(folder_of(tmp_path, model, tokenizer_class="LlamaTokenizer", **config))
    assert text.encode(converted, ["the</s>the"]) == [[*encode(first), 2, *encode(later)]]


def test_xlm_r_moves_every_id_up_by_one(text, tmp_path):
    model = trained_sentencepiece(**MODELS["unigram"])
    reference = SentencePieceProcessor(model_proto=model)
    folder = model_folder(tmp_path, tokenizer_class="XLMRobertaTokenizer")
    (folder / "sentencepiece.bpe.model").write_bytes(model)
    moved = [id + 1 for id in reference.encode("the quick")]
    assert text.encode(folder, ["the quick<mask>"]) == [[0, *moved, len(reference) + 1, 2]]


def test_many_added_tokens_take_linear_time(text, tmp_path):
    model, last = trained_sentencepiece(**BAICHUAN), 100_000
    first = len(SentencePieceProcessor(model_proto=model))
    folder = folder_of(tmp_path, model, rows=last + 1)
    added = {f"<{id}>": id for id in range(first, last + 1)}
    (folder / "added_tokens.json").write_text(json.dumps(added))
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_CPU, (30, 30))
    assert text.encode(folder, [f"<{last}>"], flags=0, preexec_fn=limit) == [[last]]


@pytest.mark.parametrize(
    ("settings", "named"),
    [({"model_type": "char"}, "unigram and bpe"), ({"treat_whitespace_as_suffix": True}, "suffix")],
)
def test_other_kinds_are_refused_by_name(text, tmp_path, settings, named):
    assert named in text.refusal(folder_of(tmp_path, trained_sentencepiece(**settings)))


def test_damaged_files(text, tmp_path):
    model, path = trained_sentencepiece(**BAICHUAN), tmp_path / "tokenizer.model"
    pointer = b"version https://git-lfs.github.com/spec/v1\n"
    for contents in b"", model[:16], model[:-1], pointer:
        path.write_bytes(contents)
        assert "tokenizer.model: this is not a SentencePiece model" in text.refusal(tmp_path)
    generator = random.Random(1)
    for _ in range(30):
        place = generator.randrange(len(model))
        path.write_bytes(model[:place] + generator.randbytes(2) + model[place + 2 :])
        assert text.send(tmp_path, [["encode", 3, TEXTS[1]]], status=None).status in (0, 1)


@pytest.mark.full
def test_a_published_model(text, tmp_path, prose):
    from huggingface_hub import hf_hub_download

    model = hf_hub_download("FacebookAI/xlm-roberta-base", "sentencepiece.bpe.model")
    (tmp_path / "tokenizer.model").symlink_to(model)
    generator = random.Random(1)
    # A rule of dashes has many cuts with one score, and only rounding chooses among them.
    rules = " ".join("-" * generator.randrange(1, 40) for _ in range(30000))
    texts = [*TEXTS, *prose.read_text(encoding="utf-8").splitlines(), rules]
    assert_agrees(text, tmp_path, SentencePieceProcessor(model_file=model), texts)


@pytest.mark.full
@pytest.mark.parametrize("name", ["baichuan", "llama", "unigram"])
def test_llama_cpp_reads_our_keys(text, run, llama_cpp, tmp_path, name):
    model, sample = trained_sentencepiece(**MODELS[name]), "The  naïve ﬁ 中文字,\n3.14 привет "
    converted = text.convert(folder_of(tmp_path, model, add_eos_token=False))
    flags = "--stdin", "--ids", "--no-bos"
    theirs = run(llama_cpp("tokenize"), "-m", converted, *flags, stdin=sample)
    assert json.loads(theirs.out) == SentencePieceProcessor(model_proto=model).encode(sample)
