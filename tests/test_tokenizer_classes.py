"""What a tokenizer's class supplies, against transformers' AutoTokenizer."""

import json

import pytest
from sentencepiece_files import unigram
from tokenizer_files import byte_level_bpe, model_folder, random_texts, sentencepiece_bpe, wordpiece
from tokenizers import AddedToken, processors

MARKERS = ["<s>", "</s>", "<unk>", "<pad>", "<mask>", "<bos>", "<eos>", "<|endoftext|>"]
TEXTS = random_texts(1, 60, [*MARKERS, "[MASK]", "<tool>", "<more>", "<new>"])


def byte_level():
    tokenizer = byte_level_bpe()
    tokenizer.add_special_tokens(MARKERS)
    return tokenizer


def space_marked():
    tokenizer = sentencepiece_bpe()
    tokenizer.add_special_tokens(MARKERS)
    return tokenizer


def framed():
    tokenizer = space_marked()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return tokenizer


def bare_wordpiece():
    tokenizer = wordpiece(lowercase=False)
    tokenizer.post_processor = processors.ByteLevel()
    return tokenizer


def bare_unigram():
    tokenizer = unigram()
    tokenizer.add_special_tokens(MARKERS)
    tokenizer.post_processor = processors.ByteLevel()
    return tokenizer


def folder_of(path, tokenizer, model_type="llama", **config):
    folder = model_folder(path, tokenizer, **config)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    return folder


def assert_agrees(text, folder, texts=TEXTS):
    from transformers import AutoTokenizer

    reference = AutoTokenizer.from_pretrained(folder)
    for sample, tokens in zip(texts, text.encode(folder, texts), strict=True):
        assert tokens == reference.encode(sample), ascii(sample)
    if reference.eos_token_id is not None:
        assert reference.eos_token_id in text.ask(folder, [["ends"]])[0]


LLAMA = {"tokenizer_class": "LlamaTokenizerFast"}
CASES = {
    "llama": (framed, "llama", LLAMA),
    "llama-legacy": (framed, "llama", LLAMA | {"legacy": True}),
    "llama-no-prefix": (framed, "llama", LLAMA | {"add_prefix_space": False}),
    "llama-flags-unheard": (space_marked, "llama", LLAMA | {"add_bos_token": True}),
    "llama-byte-level": (byte_level, "llama", LLAMA),
    "code-llama": (
        space_marked,
        "llama",
        {"tokenizer_class": "CodeLlamaTokenizer", "legacy": True},
    ),
    "no-class": (framed, "llama", {"add_eos_token": True, "eos_token": "</s>"}),
    "mistral-overrules": (framed, "mistral", LLAMA),
    "phi3-overrules": (framed, "phi3", LLAMA),
    "gemma": (space_marked, "gemma3_text", {}),
    "gpt2": (byte_level, "gpt2", {"add_prefix_space": True}),
    "qwen2-overrules": (byte_level, "qwen2", {"tokenizer_class": "PreTrainedTokenizerFast"}),
    "qwen3": (byte_level, "qwen3", {}),
    "qwen3-named": (byte_level, "qwen3", {"tokenizer_class": "PreTrainedTokenizerFast"}),
    "qwen3.5": (byte_level, "qwen3_5", {"tokenizer_class": "Qwen2Tokenizer"}),
    "roberta": (byte_level, "roberta", {}),
    "bert": (bare_wordpiece, "bert", {}),
    "bert-cased": (wordpiece, "bert", {"do_lower_case": False, "tokenize_chinese_chars": False}),
    "camembert": (bare_unigram, "camembert", {}),
}


@pytest.mark.parametrize("name", CASES)
def test_a_folder_with_tokenizer_json(text, tmp_path, name):
    make, model_type, config = CASES[name]
    assert_agrees(text, folder_of(tmp_path, make(), model_type, **config))


TYPES = """
    deepseek_v3 exaone4 gemma2 glm glm4_moe glm4_moe_lite glm_moe_dsa gpt_neox granite granitemoe
    granitemoehybrid lfm2 llama4 mimo_v2_flash minicpm3 minimax_m2 ministral3 mistral3 nemotron
    nemotron_h phi qwen2_5_vl qwen2_vl qwen3_5_text qwen3_next qwen3_vl qwen3_vl_moe qwen4_exp
    qwen4_moe smollm3 stablelm
"""


@pytest.mark.parametrize("model_type", TYPES.split())
def test_a_model_type_chooses_its_class(text, tmp_path, model_type):
    """With each class, or none, the same files give other ids."""
    make, other = (space_marked, "Llama") if model_type == "gemma2" else (byte_level, "GPT2")
    for named in {}, {"tokenizer_class": f"{other}Tokenizer"}:
        folder = folder_of(tmp_path, make(), model_type, add_prefix_space=True, **named)
        assert_agrees(text, folder, TEXTS[:12])


@pytest.mark.parametrize(
    ("model_type", "config"),
    [("qwen2", {}), ("gpt2", {"add_bos_token": True}), ("roberta", {})],
)
def test_a_folder_with_vocab_json(text, tmp_path, model_type, config):
    tokenizer = byte_level()
    folder = folder_of(tmp_path, None, model_type, **config)
    tokenizer.model.save(str(folder))
    (folder / "vocab.json").write_text(json.dumps(tokenizer.get_vocab()))
    assert_agrees(text, folder)


def test_named_tokens_are_added_in_order(text, tmp_path):
    names = {"extra_special_tokens": ["<more>"], "tool_token": "<tool>", "eos_token": "<new>"}
    assert_agrees(text, folder_of(tmp_path, byte_level(), pad_token="!", **names))


def test_the_map_counts_only_without_a_list_in_the_configuration(text, tmp_path):
    for config in {}, {"added_tokens_decoder": {}}:
        folder = folder_of(tmp_path, byte_level(), eos_token="<new>", **config)
        (folder / "special_tokens_map.json").write_text(json.dumps({"eos_token": "<more>"}))
        assert_agrees(text, folder)


def test_the_configurations_flags_replace_those_of_tokenizer_json(text, tmp_path):
    tokenizer = byte_level()
    token = AddedToken("<mask>", rstrip=True, special=True).__getstate__()
    decoder = {tokenizer.token_to_id("<mask>"): token}
    assert_agrees(text, folder_of(tmp_path, tokenizer, added_tokens_decoder=decoder), ["<mask> a"])


def test_a_class_does_not_drop_the_splits_that_tokenizer_json_states(text, tmp_path):
    reference = byte_level_bpe("smollm")
    text.assert_agrees(
        folder_of(tmp_path, reference, tokenizer_class="GPT2Tokenizer"), reference, TEXTS
    )
