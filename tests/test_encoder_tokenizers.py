"""WordPiece, Unigram and pairs of texts, against the tokenizers library and llama.cpp."""

import base64
import json
import random
import shutil
from pathlib import Path

import pytest
from sentencepiece_files import unigram
from tokenizer_files import (
    ADDED,
    bpe_keys,
    byte_level_bpe,
    model_folder,
    random_texts,
    without_rules,
    wordpiece,
    wordpiece_tokens,
    write_vocabulary,
)
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, processors
from tokenizers import pre_tokenizers as pre

TEXTS = random_texts(5, extra=["[MASK]", "</s>"])
PLAIN_TEXTS = random_texts(6, 20)
SENTENCES = [
    "How many people live in Berlin?",
    "  Crème  brûlée, s'il vous plaît!\n(3.50 €) ",
    "Привет, мир. 北京很大。 ｆｕｌｌ ﬁ 😀",
]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"lowercase": False},
        {"strip_accents": False},
        {"lowercase": False, "strip_accents": True},
    ],
    ids=str,
)
def test_wordpiece(text, tmp_path, settings):
    reference = wordpiece(**settings)
    texts = [*TEXTS, "a" * 100, "a" * 101, "a▁the ▁the"]
    converted = text.assert_agrees_after_convert(
        model_folder(tmp_path, reference), reference, texts
    )
    # Unlike BERT, llama.cpp takes a word of any length, and takes these characters for spaces.
    texts.remove("a" * 101)
    texts = [each.translate(dict.fromkeys(b"\x0b\x0c\x85")) for each in texts]
    text.assert_agrees(without_rules(converted), reference, texts)


def test_wordpiece_with_other_rules(text, tmp_path):
    reference = wordpiece(longest_word=9, clean_text=False, handle_chinese_chars=False)
    reference.add_tokens(["Quern", AddedToken("the", single_word=True)])
    texts = random_texts(7, extra=["QUERN"])
    text.assert_agrees_after_convert(model_folder(tmp_path, reference), reference, texts)


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unigram(text, tmp_path, byte_fallback):
    reference = unigram(byte_fallback)
    converted = text.assert_agrees_after_convert(
        model_folder(tmp_path, reference), reference, TEXTS
    )
    text.assert_agrees(without_rules(converted), reference, SENTENCES)


def test_unigram_with_other_rules(text, tmp_path):
    reference = unigram()
    strip, spaces = normalizers.Strip(left=False), normalizers.Replace(Regex(" {2,}"), "▁")
    reference.normalizer = normalizers.Sequence([reference.normalizer, strip, spaces])
    reference.pre_tokenizer = pre.Metaspace()
    text.assert_agrees_after_convert(model_folder(tmp_path, reference), reference, TEXTS)


@pytest.mark.parametrize("make", [wordpiece, unigram])
def test_added_tokens_keep_their_flags(text, tmp_path, make):
    reference = make()
    reference.add_tokens(ADDED)
    texts = random_texts(3, extra=[*(token.content for token in ADDED), "É!"] * 3)
    text.assert_agrees_after_convert(model_folder(tmp_path, reference), reference, texts)


@pytest.mark.parametrize(
    ("make", "part", "change", "named"),
    [
        (wordpiece, "model", {"unk_token": "absent"}, "needs an unknown token"),
        (wordpiece, "model", {"continuing_subword_prefix": ""}, "continuing_subword_prefix"),
        (wordpiece, "pre_tokenizer", {"type": "ByteLevel"}, "only with BPE"),
        (unigram, "model", {"vocab": [["a"]]}, "token 0 is not a string and a score"),
        (unigram, "pre_tokenizer", {"type": "WhitespaceSplit"}, "turns spaces into"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(text, tmp_path, make, part, change, named):
    contents = json.loads(make().to_str())
    contents[part] |= change
    (tmp_path / "tokenizer.json").write_text(json.dumps(contents))
    assert named in text.refusal(tmp_path)


def test_unigram_keys_without_scores_are_refused(text, tmp_path):
    path = write_vocabulary(tmp_path / "v.gguf", model="t5", tokens=["<pad>", "</s>", "<unk>", "a"])
    assert "tokenizer.ggml.scores is missing" in text.refusal(path)


@pytest.mark.parametrize("name", ["Lowercase", "Strip", "StripAccents"])
def test_small_normalizers(text, tmp_path, name):
    reference = byte_level_bpe()
    reference.normalizer = getattr(normalizers, name)()
    text.assert_agrees(model_folder(tmp_path, reference), reference, TEXTS)


def test_the_whitespace_pre_tokenizer(text, tmp_path):
    reference = wordpiece(clean_text=False)
    reference.pre_tokenizer = pre.Whitespace()
    texts = [each.replace("#", "") for each in TEXTS]
    text.assert_agrees(model_folder(tmp_path, reference), reference, texts)


def test_a_damaged_table_of_replacements_is_refused_or_harmless(text, tmp_path):
    contents = json.loads(unigram().to_str())
    table = base64.b64decode(contents["normalizer"]["precompiled_charsmap"])

    def folder_with(encoded):
        contents["normalizer"]["precompiled_charsmap"] = encoded
        (tmp_path / "tokenizer.json").write_text(json.dumps(contents))
        return tmp_path

    assert "not base64" in text.refusal(folder_with("?!"))
    assert "damaged" in text.refusal(folder_with(base64.b64encode(table[:1000]).decode()))
    noise = bytearray(table)
    generator = random.Random(1)
    for place in generator.sample(range(4, len(table)), len(table) // 8):
        noise[place] = generator.randrange(256)
    answers = text.encode(folder_with(base64.b64encode(noise).decode()), TEXTS)
    assert all(tokens[0] == 1 and tokens[-1] == 2 for tokens in answers)


def with_template(single, pair):
    tokenizer = byte_level_bpe()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    markers = [(name, tokenizer.token_to_id(name)) for name in ("<s>", "</s>")]
    tokenizer.post_processor = processors.TemplateProcessing(single, pair, markers)
    return tokenizer


FRAMED = {
    "bert": wordpiece,
    "roberta": unigram,
    "two-separators": lambda: with_template("<s> $A </s>", "<s> $A </s> </s> $B </s>"),
    "t5": lambda: with_template("$A </s>", "$A </s> $B </s>"),
    "llama": lambda: with_template("<s> $A", "<s> $A <s> $B"),
    "typed": lambda: with_template("<s> $A </s>", "<s> $A </s> </s>:1 $B:1 </s>:1"),
}


@pytest.mark.parametrize("name", FRAMED)
def test_pairs(text, tmp_path, name):
    reference = FRAMED[name]()
    converted = text.convert(model_folder(tmp_path, reference))
    reference.encode_special_tokens = True  # which leaves their names as text
    text.assert_pairs_agree(converted, reference, [*PLAIN_TEXTS, "a [SEP] b"])
    if name != "typed":  # llama.cpp's keys can describe the others
        text.assert_pairs_agree(without_rules(converted), reference, SENTENCES)


def test_a_rerank_template_frames_the_pair(text, tmp_path):
    reference = byte_level_bpe()
    reference.add_special_tokens(["<t>"])
    keys = bpe_keys(reference)
    keys["token_type"] = [3 if token == "<t>" else 1 for token in keys["tokens"]]
    keys["tokenizer.chat_template.rerank"] = "<t>Q: {query}\nD: {document}<t>"
    path = write_vocabulary(tmp_path / "v.gguf", model="gpt2", pre="gpt-2", **keys)
    [[second_start, *tokens]] = text.ask(path, [["pair", "{document}", "the <t>"]])
    [middle] = text.encode(path, ["Q: {document}\nD: the <t>"], flags=0)
    assert tokens == [reference.token_to_id("<t>"), *middle, reference.token_to_id("<t>")]
    assert second_start == len(tokens)


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n"), ("", " \n")])
def test_a_folder_with_only_vocab_txt(text, tmp_path, start, line_end):
    reference = wordpiece(lowercase=False)
    reference.add_tokens(["Quern"])
    folder = model_folder(tmp_path, tokenizer_class="BertTokenizer", do_lower_case=False)
    (folder / "vocab.txt").write_bytes((start + line_end.join(wordpiece_tokens())).encode())
    (folder / "added_tokens.json").write_text(json.dumps({"Quern": len(wordpiece_tokens())}))
    text.assert_agrees_after_convert(folder, reference, [*TEXTS, "aQuern"])


def test_an_older_folder_of_an_unknown_class_is_not_guessed(text, tmp_path):
    folder = model_folder(tmp_path, tokenizer_class="BertJapaneseTokenizer")
    (folder / "vocab.txt").write_text("[UNK]\n")
    message = text.refusal(folder)
    assert "BertJapaneseTokenizer" in message and "save_pretrained" in message


PUBLISHED = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "FacebookAI/roberta-base",
    "openai-community/gpt2",
]


def published(name):
    from huggingface_hub import snapshot_download

    wanted = ["config.json", "tokenizer*.json", "special*.json", "vocab.*", "merges.txt"]
    folder = Path(snapshot_download(name, allow_patterns=wanted))
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    reference.no_padding()
    reference.no_truncation()
    return folder, reference


@pytest.mark.full
@pytest.mark.parametrize("name", PUBLISHED)
def test_published_tokenizers(text, tmp_path, prose, name):
    folder, reference = published(name)
    texts = [*random_texts(8, 1000, ["[MASK]", "<mask>"]), prose.read_text(encoding="utf-8")]
    text.assert_agrees(folder, reference, texts)
    converted = text.convert(model_folder(tmp_path, reference, reference.get_vocab_size()))
    text.assert_agrees(converted, reference, texts)
    text.assert_agrees(without_rules(converted), reference, [*SENTENCES, texts[-1]])
    if reference.num_special_tokens_to_add(is_pair=True):  # GPT-2 has no frame for a pair
        text.assert_pairs_agree(converted, reference, PLAIN_TEXTS)
        text.assert_pairs_agree(without_rules(converted), reference, SENTENCES)


@pytest.mark.full
@pytest.mark.parametrize("make", [wordpiece, unigram, FRAMED["two-separators"]])
def test_llama_cpp_reads_our_keys(text, run, llama_cpp, tmp_path, make):
    reference, sample = make(), " ".join(SENTENCES)
    converted = text.convert(model_folder(tmp_path, reference))
    theirs = run(llama_cpp("tokenize"), "-m", converted, "--stdin", "--ids", stdin=sample)
    assert json.loads(theirs.out) == reference.encode(sample).ids


@pytest.mark.full
@pytest.mark.parametrize("name", [PUBLISHED[0], *PUBLISHED[3:]])
def test_published_folders_without_tokenizer_json(text, tmp_path, name):
    folder, reference = published(name)
    for path in [*folder.glob("*.txt"), *folder.glob("*.json")]:
        if path.name != "tokenizer.json":
            shutil.copy(path, tmp_path)
    # Only tokenizer.json says that RoBERTa's <mask> swallows the space before it.
    texts = random_texts(9, extra=["[MASK]", "</s>", "a<mask>", "<|endoftext|>"])
    text.assert_agrees(tmp_path, reference, texts)
