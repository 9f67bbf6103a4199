"""BPE and its rules, against the tokenizers library on seeded random text."""

import json

import pytest
from model_files import keys_of
from tokenizer_files import (
    ADDED,
    PRE_TOKENIZERS,
    bpe_keys,
    byte_level_bpe,
    model_folder,
    random_texts,
    sentencepiece_bpe,
    spelled,
    split,
    without_rules,
    write_vocabulary,
)
from tokenizers import Regex, Tokenizer, normalizers, processors
from tokenizers import pre_tokenizers as pre

TEXTS = random_texts(1)


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_a_new_vocabulary_with_a_known_pattern_gets_its_name(text, tmp_path, name):
    reference = byte_level_bpe(name)
    converted = text.assert_agrees_after_convert(
        model_folder(tmp_path, reference), reference, TEXTS
    )
    assert keys_of(converted)["tokenizer.ggml.pre"] == name


@pytest.mark.parametrize("name", ["gpt-2", "smollm", "llama-bpe", "qwen2", "gpt-4o", "tekken"])
def test_the_name_alone_gives_the_published_ids_for_english(text, tmp_path, prose, name):
    reference = byte_level_bpe(name)
    path = write_vocabulary(tmp_path / "v.gguf", model="gpt2", pre=name, **bpe_keys(reference))
    text.assert_agrees(path, reference, prose.read_text(encoding="utf-8").splitlines()[:50])


@pytest.mark.parametrize(
    ("name", "words", "spaces"),
    [
        ("qwen2", r"?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++", r"\s+"),  # as Ling has it
        ("llama-bpe", r"?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+", r"\s"),
    ],
)
def test_another_spelling_of_a_pattern_gets_its_name(text, tmp_path, name, words, spaces):
    tokenizer = byte_level_bpe(name)
    pattern = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]%s[\r\n]*|\s*[\r\n]|\s+(?!\S)|%s"
    tokenizer.pre_tokenizer = spelled(split(pattern % (words, spaces)))
    folder = model_folder(tmp_path, tokenizer)
    converted = text.assert_agrees_after_convert(folder, byte_level_bpe(name), TEXTS)
    assert keys_of(converted)["tokenizer.ggml.pre"] == name


def test_glm_s_two_starting_tokens_and_three_ends(text, tmp_path):
    reference = byte_level_bpe("llama-bpe")
    names = ["[gMASK]", "<sop>", "<|endoftext|>", "<|user|>", "<|observation|>"]
    reference.add_special_tokens(names)
    ids = [reference.token_to_id(name) for name in names]
    start = list(zip(names[:2], ids[:2], strict=True))
    reference.post_processor = processors.TemplateProcessing("[gMASK] <sop> $A", None, start)
    folder = model_folder(tmp_path, reference, eos_token="<|endoftext|>")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": ids[2:]}))
    converted = text.assert_agrees_after_convert(folder, reference, TEXTS[:5])
    assert sorted(text.ask(without_rules(converted), [["ends"]])[0]) == ids[2:]
    assert keys_of(converted)["tokenizer.ggml.eot_token_id"] == ids[3]


def test_the_texts_tell_all_names_apart():
    references = map(byte_level_bpe, PRE_TOKENIZERS)
    results = {
        str([each.ids for each in tokenizer.encode_batch(TEXTS)]) for tokenizer in references
    }
    assert len(results) == len(PRE_TOKENIZERS)


def test_an_unknown_name_is_refused_and_can_be_overridden(text, quern, tmp_path):
    reference = byte_level_bpe("qwen2")
    path = write_vocabulary(tmp_path / "v.gguf", model="gpt2", pre="novel", **bpe_keys(reference))
    message = text.refusal(path)
    assert '"novel"' in message and "--pretokenizer" in message
    result = quern("tokenize", path, "--pretokenizer", "qwen2", "--ids", "-p", "I'LL 456")
    assert json.loads(result.out) == reference.encode("I'LL 456").ids


def test_a_missing_name_gives_a_warning(quern, tmp_path):
    path = write_vocabulary(tmp_path / "v.gguf", model="gpt2", **bpe_keys(byte_level_bpe()))
    assert "names no pre-tokenizer" in quern("tokenize", path, "-p", "a").err


BEHAVIORS = "isolated", "removed", "merged_with_previous", "merged_with_next", "contiguous"
NEW_RULES = {
    **{
        f"{behavior}-{invert}": spelled(pre.Split(Regex(r"[\s.]"), behavior, invert))
        for behavior in BEHAVIORS
        for invert in (False, True)
    },
    "literal": spelled(pre.Split("...", "isolated")),
    "prefix-space": pre.ByteLevel(add_prefix_space=True),
    "words": spelled(split(r"\w+|[^\w\s]+")),
    "boundaries": spelled(split(r"\b\d{,2}|\h\B")),
    "han": spelled(split(r"[\p{Han}]+|[\p{Lu}\p{Lo}&&[^\p{Han}]]+")),
    "empty-matches": spelled(split(r"(?=(\d{3})+(?!\d))")),
}


@pytest.mark.parametrize("name", NEW_RULES)
def test_rules_without_a_name_travel_in_the_file(text, tmp_path, name):
    reference = byte_level_bpe()
    reference.pre_tokenizer = NEW_RULES[name]
    text.assert_agrees_after_convert(model_folder(tmp_path, reference), reference, TEXTS)


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_normal_forms(text, tmp_path, form):
    reference = byte_level_bpe()
    reference.normalizer = getattr(normalizers, form)()
    text.assert_agrees(model_folder(tmp_path, reference), reference, TEXTS)


def test_merges_may_be_strings(text, tmp_path):
    reference = byte_level_bpe()
    contents = json.loads(reference.to_str())
    contents["model"]["merges"] = bpe_keys(reference)["merges"]
    (tmp_path / "tokenizer.json").write_text(json.dumps(contents))
    text.assert_agrees(tmp_path, reference, TEXTS)


def metaspace(scheme, is_split):
    tokenizer = sentencepiece_bpe()
    tokenizer.normalizer = None
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme=scheme, split=is_split)
    return tokenizer


def gemma():
    tokenizer = sentencepiece_bpe()
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return tokenizer


SENTENCEPIECE = {
    "gemma": gemma,
    "llama-2": sentencepiece_bpe,
    "no-byte-fallback": lambda: sentencepiece_bpe(byte_fallback=False),
    "mistral": lambda: metaspace("first", False),
    "always": lambda: metaspace("always", True),
    "never": lambda: metaspace("never", False),
}


@pytest.mark.parametrize("name", SENTENCEPIECE)
def test_sentencepiece_bpe(text, tmp_path, name):
    reference = SENTENCEPIECE[name]()
    reference.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    texts = random_texts(2, extra=["<s>", "</s>"])
    converted = text.assert_agrees_after_convert(
        model_folder(tmp_path, reference), reference, texts
    )
    if name in ("llama-2", "gemma", "never"):  # llama.cpp's keys can describe these
        text.assert_agrees(without_rules(converted), reference, texts)


def test_gemma_4_in_llama_cpps_form(text, tmp_path):
    reference = gemma()
    keys = {"bos_token_id": 1, "add_bos_token": False, "add_space_prefix": False}
    path = write_vocabulary(tmp_path / "v.gguf", model="gemma4", **keys, **bpe_keys(reference))
    # Unlike Gemma's, this vocabulary joins line ends to their neighbours.
    text.assert_agrees(path, reference, [each.replace("\n", "") for each in TEXTS])
    lines = reference.token_to_id("\n\n")
    [a, b] = map(reference.token_to_id, "ax")
    assert text.encode(path, ["a\n\nx"]) == [[1, a, lines, b]]


@pytest.mark.full
def test_gemma_4_agrees_with_llama_cpp(text, run, llama_cpp, tmp_path):
    keys = {"add_space_prefix": False} | bpe_keys(gemma())
    path = write_vocabulary(tmp_path / "v.gguf", model="gemma4", **keys)
    sample = "".join(TEXTS).replace("\0", "")
    flags = "--stdin", "--ids", "--no-escape", "--no-bos"
    theirs = run(llama_cpp("tokenize"), "-m", path, *flags, stdin=sample)
    assert text.encode(path, [sample], flags=0) == [json.loads(theirs.out)]


def test_an_added_token_with_no_row_in_the_model_stays_text(text, quern, tmp_path):
    reference, extended = gemma(), gemma()
    extended.add_special_tokens(["<image_soft_token>"])
    folder = model_folder(tmp_path, extended, rows=reference.get_vocab_size())
    converted = text.assert_agrees_after_convert(folder, reference, ["a <image_soft_token>"])
    assert '"<image_soft_token>"' in quern("convert", folder, "--outfile", converted).err
    (folder / "model.safetensors").unlink()  # as when only the tokenizer is downloaded
    text.assert_agrees(folder, reference, ["a <image_soft_token>"])
    assert '"<image_soft_token>"' in quern("tokenize", folder, "-p", "a").err


def test_an_added_html_tag_does_not_end_a_reply(text, tmp_path):
    reference = byte_level_bpe()
    reference.add_tokens(["</s>"])
    reference.add_special_tokens(["<end_of_turn>"])
    ends = text.ask(model_folder(tmp_path, reference), [["ends"]])
    assert ends == [[reference.token_to_id("<end_of_turn>")]]


@pytest.mark.parametrize("make", [lambda: byte_level_bpe("qwen2"), sentencepiece_bpe])
def test_added_tokens_keep_their_flags(text, tmp_path, make):
    reference = make()
    reference.add_tokens(ADDED)
    texts = random_texts(3, extra=[*(token.content for token in ADDED), "é!"] * 3)
    converted = text.assert_agrees_after_convert(
        model_folder(tmp_path, reference), reference, texts
    )
    reference.encode_special_tokens = True
    texts = ["a <l> b <r> word", "<s>é!</s>"]
    assert text.encode(converted, texts, flags=0) == [reference.encode(each).ids for each in texts]


@pytest.mark.parametrize(
    ("part", "value", "named"),
    [
        ("normalizer", {"type": "Nmt"}, "normalizer Nmt"),
        ("pre_tokenizer", {"type": "UnicodeScripts"}, "pre_tokenizer UnicodeScripts"),
        ("pre_tokenizer", {"type": "Split", "pattern": {}}, "pre_tokenizer Split"),
        ("post_processor", {"type": "Novel"}, "post_processor Novel"),
        ("post_processor", {"type": "BertProcessing", "cls": ["a", 10**6]}, "BertProcessing"),
        ("post_processor", {"type": "TemplateProcessing"}, "TemplateProcessing"),
        ("model", {"type": "WordLevel"}, "WordLevel"),
        ("model", {"type": "BPE", "dropout": 0.1}, "dropout"),
        ("model", {"vocab": {"a": 0}, "merges": [["a", "b"]]}, '"ab"'),
        ("model", {"vocab": {"a": 0, "b": 0}, "merges": []}, "same id"),
        ("model", {"vocab": {"a": -1}, "merges": []}, "-1"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(text, tmp_path, part, value, named):
    contents = json.loads(byte_level_bpe().to_str()) | {part: value}
    (tmp_path / "tokenizer.json").write_text(json.dumps(contents))
    message = text.refusal(tmp_path)
    assert named in message and "tokenizer.json" in message


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"model": "rwkv"}, '"rwkv"'),
        ({"bos_token_id": 10**6}, "bos_token_id"),
        ({"token_type": [1, 1]}, "token_type has 2 values"),
        ({"merges": ["nopair"]}, "nopair"),
    ],
)
def test_bad_keys_are_named(text, tmp_path, keys, named):
    keys = {"model": "gpt2", "pre": "gpt-2"} | bpe_keys(byte_level_bpe()) | keys
    assert named in text.refusal(write_vocabulary(tmp_path / "v.gguf", **keys))


@pytest.mark.full
def test_a_trained_model(text, trained_folder, prose):
    reference = Tokenizer.from_file(str(trained_folder / "tokenizer.json"))
    texts = [*random_texts(4, 2000, ["<|im_end|>"]), prose.read_text(encoding="utf-8")]
    text.assert_agrees(trained_folder, reference, texts)
