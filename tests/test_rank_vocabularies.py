"""tekken.json and tiktoken's files, against their makers' tokenizers and transformers."""

import json
import random
import shutil

import pytest
from mock_hub import REPO, MockHub
from model_files import keys_of
from published_vocabularies import FILES, installed, reference_ids
from rank_files import BYTES, random_ranks, tekken_file, tiktoken_file
from sentencepiece import SentencePieceProcessor
from sentencepiece_files import trained_sentencepiece
from tokenizer_files import (
    KIMI_PATTERN,
    PRE_TOKENIZERS,
    THOUSANDS_PATTERN,
    byte_level_bpe,
    model_folder,
    random_texts,
    without_rules,
)
from tokenizers import normalizers, processors

TEXTS = random_texts(3, 100)
RANKS = random_ranks(3)


def converted(ranks, name, first_id=0):
    """As transformers converts it, with the pre-tokenizer that `name` has in GGUF."""
    from transformers.convert_slow_tokenizer import TikTokenConverter

    converter = TikTokenConverter()
    converter.load_tiktoken_bpe = lambda _: {token: first_id + i for i, token in enumerate(ranks)}
    tokenizer = converter.tokenizer()
    tokenizer.pre_tokenizer = PRE_TOKENIZERS[name]
    return tokenizer


def starting_with(tokenizer, *ids):
    names = [(f"t{id}", id) for id in ids]
    single = " ".join([*dict(names), "$A"])
    tokenizer.post_processor = processors.TemplateProcessing(single, None, names)
    return tokenizer


def ids_of(text, source, sample):
    return text.encode(source, [sample], flags=2)[0]


@pytest.mark.parametrize("seed", range(8))
def test_any_ranks_merge_as_they_would_with_every_pair_listed(text, tmp_path, seed):
    generator = random.Random(seed)
    words = ["".join(generator.choices("aabc"[: 3 + seed % 2], k=n % 30)) for n in range(300)]
    ranks = random_ranks(seed, words, 40 << seed // 2)
    (tmp_path / "tiktoken.model").write_bytes(tiktoken_file(ranks))
    (tmp_path / "config.json").write_text('{"model_type": "kimi_k2"}')
    text.assert_agrees(tmp_path, converted(ranks, "kimi-k2"), words)


# The class, its file, its name in GGUF, the tokens that start a text, and a special token. Special
# ids count from the end of the ranks.
CLASSES = {
    "PreTrainedTokenizerFast": ("tokenizer.model", "llama-bpe", [0], ("<|eot_id|>", 9)),
    "TikTokenTokenizer": ("tiktoken.model", "kimi-k2", [], None),
    "ChatGLM4Tokenizer": ("tokenizer.model", "llama-bpe", [2, 4], ("<|user|>", 7)),
    "QWenTokenizer": ("qwen.tiktoken", "qwen2", [], ("<|extra_204|>", 207)),
    "Arcade100kTokenizer": ("arcade100k.tiktoken", "qwen2", [], ("<|im_end|>", 22)),
}


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_supplies_the_pattern_and_the_special_tokens(text, tmp_path, name):
    file, pre, start, special = CLASSES[name]
    added = {len(RANKS) + 300: {"content": "<new>", "special": True}}
    folder = model_folder(tmp_path, tokenizer_class=name, added_tokens_decoder=added)
    (folder / file).write_bytes(tiktoken_file(RANKS).replace(b"\n", b"\r\n", 5))
    reference = starting_with(converted(RANKS, pre), *(len(RANKS) + id for id in start))
    if pre == "qwen2":
        reference.normalizer = normalizers.NFC()
    model = text.assert_agrees_after_convert(folder, reference, TEXTS)
    assert keys_of(model)["tokenizer.ggml.pre"] == pre
    for token, id in filter(None, [special, ("<new>", 300)]):
        assert ids_of(text, model, token) == [len(RANKS) + id]


def test_the_configuration_renames_a_reserved_token(text, tmp_path):
    added = {len(RANKS) + 5: {"content": "<mine>", "special": True}}
    folder = model_folder(tmp_path, added_tokens_decoder=added)
    (folder / "tokenizer.model").write_bytes(tiktoken_file(RANKS))
    assert ids_of(text, folder, "<mine>") == [len(RANKS) + 5]
    assert len(ids_of(text, folder, "<|step_id|>")) > 1


@pytest.mark.parametrize("name", ["tekken", "tekken-num3"])
def test_tekken(text, tmp_path, name):
    folder = model_folder(tmp_path)
    pattern = {"pattern": THOUSANDS_PATTERN} if name == "tekken-num3" else {}
    (folder / "tekken.json").write_text(tekken_file(RANKS, unused=100, **pattern))
    reference = starting_with(converted(RANKS[:-100], name, 30), 1)
    model = text.assert_agrees_after_convert(folder, reference, TEXTS)
    assert keys_of(model)["tokenizer.ggml.pre"] == name
    assert ids_of(text, model, "[INST][TOOL_CONTENT]<SPECIAL_29>") == [3, 19, 29]
    assert text.ask(model, [["ends"]]) == [[2]]
    assert text.encode(model, ["7" * 300_000], timeout=20)[0]


def test_tekken_s_own_special_tokens(text, tmp_path):
    listed = [{"rank": i, "token_str": name} for i, name in enumerate(["[THINK]", "</s>", "<s>"])]
    (tmp_path / "tekken.json").write_text(tekken_file(RANKS, 4, special_tokens=listed))
    assert text.encode(tmp_path, ["[THINK]<SPECIAL_3>"]) == [[2, 0, 3]]


def test_tekken_s_pattern_corrects_that_of_tokenizer_json(text, tmp_path):
    mistaken, reference = byte_level_bpe("llama-bpe"), byte_level_bpe("tekken")
    (model_folder(tmp_path, mistaken) / "tekken.json").write_text(tekken_file(BYTES))
    text.assert_agrees(tmp_path, reference, TEXTS)


def test_chatglm_3_s_tokens_follow_its_sentencepiece_model(text, tmp_path):
    model = trained_sentencepiece(model_type="bpe", byte_fallback=True)
    pieces = SentencePieceProcessor(model_proto=model)
    folder = model_folder(tmp_path, tokenizer_class="ChatGLMTokenizer")
    (folder / "tokenizer.model").write_bytes(model)
    start = [len(pieces) + id for id in (1, 3, 6)]
    assert text.encode(folder, ["<|user|>the people"]) == [start + pieces.encode("the people")]


GOOD, TEKKEN = tiktoken_file(RANKS), tekken_file(BYTES).encode()
FAULTS = {
    "line 66: it should be a token, a space and the rank 65": GOOD.replace(b"QQ== 65\n", b""),
    "line 66: the token is not base64": GOOD.replace(b"QQ== 65", b"Q?== 65"),
    f"the rank {len(RANKS) - 1}": GOOD[:-2],
    "tokens 65 and 256 are the same": tiktoken_file([*BYTES, b"A"]),
    "the byte 0xff has no token": tiktoken_file(BYTES[:-1]),
    "there are no tokens": b"",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "config.pattern is missing": TEKKEN.replace(b'"pattern"', b'"patter"'),
    "version v13 needs it": TEKKEN.replace(b'"v3"', b'"v13"'),
    "vocab: it must list at least 257 tokens": TEKKEN.replace(b": 286,", b": 287,", 1),
    "vocab: entry 7 must have that rank": TEKKEN.replace(b'"rank": 7,', b'"rank": 8,'),
    "more than default_num_special_tokens": tekken_file(BYTES, 5).encode(),
    "default_num_special_tokens must be": tekken_file(BYTES, 10**6).encode(),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_faulty_file_is_refused(text, tmp_path, cause):
    name = "tekken.json" if FAULTS[cause].startswith(b"{") else "a.tiktoken"
    (model_folder(tmp_path) / name).write_bytes(FAULTS[cause])
    message = text.refusal(tmp_path)
    assert cause in message and name in message


def test_unknown_code_is_not_guessed_at(text, tmp_path):
    code = {"AutoTokenizer": ["tokenization_hy.HYTokenizer", None]}
    folder = model_folder(tmp_path, tokenizer_class="HYTokenizer", auto_map=code)
    (folder / "hy.tiktoken").write_bytes(GOOD)
    assert "the rules of HYTokenizer are unknown" in text.refusal(folder)


@pytest.mark.parametrize("name", ["tekken.json", "tiktoken.model", "qwen.tiktoken"])
def test_the_file_is_downloaded(quern, tmp_path, name):
    folder, hub = model_folder(tmp_path / "model"), MockHub()
    (folder / name).write_bytes(TEKKEN if name == "tekken.json" else GOOD)
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    fetched = quern("tokenize", REPO, "-p", "ab", env=hub.environment(tmp_path / "home"))
    hub.close()
    assert fetched.out == quern("tokenize", folder, "-p", "ab").out


SPECIALS = {
    "llama 3": "<|end_of_text|> <|start_header_id|> <|eom_id|> <|eot_id|> <|python_tag|>",
    "llama 4": "<|header_start|> <|eot|> <|python_start|> <|reasoning_thinking_end|>",
    "qwen": "<|endoftext|> <|im_end|> <|extra_0|> <|extra_204|>",
    "tekken": "",  # Mistral's tokenizer finds none in a text
}


@pytest.mark.full
@pytest.mark.parametrize("name", FILES)
def test_a_published_vocabulary(text, run, llama_cpp, prose, tmp_path, name):
    file, folder = installed() / FILES[name], model_folder(tmp_path, rows=202_048)
    shutil.copy(file, folder / ("tekken.json" if name == "tekken" else file.name))
    english = prose.read_text(encoding="utf-8")
    texts = [*random_texts(4, 300, SPECIALS[name].split()), english]
    expected = reference_ids(name, texts)
    if name == "qwen":
        (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "QWenTokenizer"}')
    model = text.convert(folder)
    assert text.encode(model, texts) == expected
    assert text.encode(without_rules(model), [english]) == expected[-1:]
    theirs = run(llama_cpp("tokenize"), "-m", model, "-f", prose, "--ids", "--no-escape")
    assert json.loads(theirs.out) == expected[-1]


@pytest.mark.full
def test_kimi_s_pattern_cuts_as_in_tiktoken(text, tmp_path):
    """With Qwen's ranks, which also have many Chinese words."""
    shutil.copy(installed() / FILES["qwen"], tmp_path / "tiktoken.model")
    (tmp_path / "config.json").write_text('{"model_type": "kimi_k2"}')
    texts = random_texts(5, 300, ["我们", "的问题", "々", "〇"])
    assert text.encode(tmp_path, texts) == reference_ids("qwen", texts, KIMI_PATTERN)
