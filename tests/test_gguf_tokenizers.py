"""The tokenizers of GGUF files that llama.cpp and Ollama write."""

import base64
import json
import unicodedata

import pytest
from model_files import keys_of
from named_pretokenizers import NOT_BYTE_LEVEL, RECORDED, SAMPLES, sample_keys
from sentencepiece_files import unigram
from tokenizer_files import (
    bpe_keys,
    byte_level_bpe,
    model_folder,
    random_texts,
    sentencepiece_bpe,
    write_vocabulary,
)
from tokenizers import normalizers

NORMAL, CONTROL, USER_DEFINED = 1, 3, 4


def cuts(text, path, *name):
    tokens = [token for sample in text.encode(path, SAMPLES, *name) for token in sample]
    pieces = text.ask(path, [["decode", token] for token in tokens], *name)
    return "¦".join(bytes(piece).decode(errors="replace") for piece in pieces)


def recorded(name):
    return next(result for names, result in RECORDED.items() if name in names.split())


def test_every_pre_tokenizer_cuts_as_llama_cpp_does(text, tmp_path):
    names = " ".join(RECORDED).split()
    assert len(set(names)) == 101
    shared = write_vocabulary(tmp_path / "shared.gguf", **sample_keys("default"))
    for name in names:
        if name in NOT_BYTE_LEVEL:
            result = cuts(text, write_vocabulary(tmp_path / "v.gguf", **sample_keys(name)))
        else:
            result = cuts(text, shared, name)
        assert result == recorded(name), name


@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    [
        "qwen2",
        "falcon",
        "gpt-4o",
        "tekken",
        "deepseek-llm",
        "deepseek-v3",
        "kimi-k2",
        "afmoe",
        "viking",
    ],
)
def test_random_text_gives_llama_cpps_ids(text, run, llama_cpp, tmp_path, name):
    path = write_vocabulary(
        tmp_path / "v.gguf", model="gpt2", pre=name, **bpe_keys(byte_level_bpe())
    )
    # The pinned llama.cpp, unlike 1.0, takes no mark for a letter and no tilde for a symbol.
    sample = "".join(random_texts(1))
    sample = "".join(c for c in sample if c not in "\0~" and unicodedata.category(c)[0] != "M")
    flags = "--stdin", "--ids", "--no-escape", "--no-bos"
    theirs = run(llama_cpp("tokenize"), "-m", path, *flags, stdin=sample)
    assert text.encode(path, [sample], flags=0) == [json.loads(theirs.out)]


def marked_keys(*markers, kind=CONTROL):
    """Llama 2's kind of vocabulary, with more tokens at its end."""
    tokens = bpe_keys(sentencepiece_bpe())["tokens"]
    types = [CONTROL] * 3 + [NORMAL] * (len(tokens) - 3) + [kind] * len(markers)
    tokens += markers
    scores = [-id for id in range(len(tokens))]
    return {"model": "llama", "tokens": tokens, "token_type": types, "scores": scores}


def phi_3(path, name):
    keys = marked_keys("<|user|>", "<|end|>", "<|assistant|>", "<|endoftext|>")
    return write_vocabulary(path, **keys, **{"general.name": name})


PHI_3_PROMPT = "<|user|>\n the<|end|>\n<|assistant|>\n\xa0a<|endoftext|>\nx"


def test_phi_3_swallows_white_space_after_its_turn_markers(text, tmp_path):
    stripping, plain = phi_3(tmp_path / "a.gguf", "Phi3"), phi_3(tmp_path / "b.gguf", "Phi 4")
    stripped = "<|user|>the<|end|><|assistant|>\xa0a<|endoftext|>\nx"
    assert text.encode(stripping, [PHI_3_PROMPT]) == text.encode(plain, [stripped])
    assert text.encode(plain, [PHI_3_PROMPT]) != text.encode(plain, [stripped])
    template = (
        "{% for m in messages %}<|user|>\n{{ m.content }}<|end|>\n{% endfor %}<|assistant|>\n"
    )
    expected = text.encode(plain, ["<|user|>the<|end|><|assistant|>"])
    assert text.ask(stripping, [["chat", template, "user", " the"]]) == expected


@pytest.mark.full
def test_phi_3_agrees_with_llama_cpp(text, run, llama_cpp, tmp_path):
    path = phi_3(tmp_path / "v.gguf", "phi-3-mini")
    theirs = run(llama_cpp("tokenize"), "-m", path, "--stdin", "--ids", stdin=PHI_3_PROMPT)
    assert text.encode(path, [PHI_3_PROMPT]) == [json.loads(theirs.out)]


def test_jinas_mask_swallows_the_space_before_it(text, tmp_path):
    tokens, merges = bpe_keys(byte_level_bpe()).values()
    keys = {"tokens": [*tokens, "<mask>"], "token_type": [NORMAL] * len(tokens) + [CONTROL]}
    path = write_vocabulary(
        tmp_path / "v.gguf", model="gpt2", pre="jina-v2-de", merges=merges, **keys
    )
    assert text.encode(path, ["a  <mask>"]) == [[tokens.index("a"), len(tokens)]]


def test_a_space_goes_before_the_first_text_if_the_scheme_says_so(text, tmp_path):
    keys = sample_keys("domyn-small")
    plain = write_vocabulary(tmp_path / "plain.gguf", **keys)
    scheme = "tokenizer.ggml.metaspace.prepend_scheme"
    first = write_vocabulary(tmp_path / "first.gguf", **keys, **{scheme: "first"})
    assert text.encode(first, ["a", " a"]) == text.encode(plain, [" a", " a"])
    assert scheme in text.refusal(write_vocabulary(first, **keys, **{scheme: "often"}))


def test_unigram_composes_characters_if_the_key_says_so(text, tmp_path):
    keys = {"model": "t5", "tokens": ["é", "</s>", "<unk>", "e"], "scores": [-1.0] * 4}
    for nfc, expected in (True, [0, 1]), (False, [3, 2, 1]):
        path = write_vocabulary(
            tmp_path / "v.gguf", **keys, **{"tokenizer.ggml.normalizer.nfc": nfc}
        )
        assert text.encode(path, ["e\u0301"]) == [expected]


# Ollama


@pytest.mark.parametrize(("architecture", "meant"), [("gptoss", "gpt-4o"), ("mistral3", "tekken")])
def test_the_family_tells_ollamas_default_pre_tokenizer(text, tmp_path, architecture, meant):
    path = write_vocabulary(tmp_path / "v.gguf", architecture, **sample_keys("default"))
    assert cuts(text, path) == recorded(meant)


def test_llama_3_is_known_by_its_vocabulary(text, tmp_path):
    keys = sample_keys("default")
    filler = [f"[{id}]" for id in range(len(keys["tokens"]), 128009)]
    keys["tokens"] = [*keys["tokens"], *filler, "<|eot_id|>"]
    assert cuts(text, write_vocabulary(tmp_path / "v.gguf", **keys)) == recorded("llama-bpe")


@pytest.mark.parametrize(
    ("architecture", "model", "pre"),
    [("gemma4", "llama", "gemma4"), ("gemma3", "gpt2", "default"), ("gemma3", "llama", "default")],
)
def test_ollamas_gemma(text, tmp_path, architecture, model, pre):
    """From a tokenizer.json, its byte tokens are normal ones, and its scores are only the ids."""
    reference = sentencepiece_bpe()
    reference.normalizer = normalizers.Replace(" ", "▁")
    keys = marked_keys() | bpe_keys(reference) | {"model": model, "pre": pre}
    if (architecture, model) != ("gemma3", "llama"):
        keys["scores"] = [float(id) for id in range(len(keys["tokens"]))]
    path = write_vocabulary(tmp_path / "v.gguf", architecture, **keys)
    texts = [each.replace("\n", "").replace("▁", "") for each in random_texts(1, 30)]
    tokens = text.encode(path, texts, flags=0)
    assert tokens == [reference.encode(each).ids for each in texts]
    decoded = text.ask(path, [["decode", *each] for each in tokens])
    assert [bytes(each).decode() for each in decoded] == texts


@pytest.mark.full
def test_a_table_of_replacements_may_be_letters_of_base64(text, tmp_path):
    reference = unigram()
    converted = keys_of(text.convert(model_folder(tmp_path, reference)))
    keys = {key: value for key, value in converted.items() if key.startswith("tokenizer.ggml.")}
    table = "tokenizer.ggml.precompiled_charsmap"
    keys[table] = list(base64.b64encode(bytes(keys[table])).decode())
    text.assert_agrees(write_vocabulary(tmp_path / "v.gguf", **keys), reference, ["ﬁ １２"])
