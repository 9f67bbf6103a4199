"""Tokenizers made by the tokenizers library, random text for them, and Quern's answers."""

import functools
import json
import random
import unicodedata

import gguf
import numpy as np
from model_files import finish, random_weights, write_folder
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

ADD_SPECIAL, PARSE_SPECIAL = 1, 2
ROWS = 2048

WORDS = """
    the The THE quick camelCase HTTPServer a I x é É e\u0301 naïve İ ß ǅ ſ ΣΟΦΟΣ привет
    's 'S 't 're 'RE 've 'm 'll 'Ll 'd ' ’s 1 23 456 7890 ٣٤ ² ½ Ⅳ １２ 3.14
    . , !? ... / // ( ) - _ $ + < = > ^ ` | ~ # ## @ \\ « — 。 ！ € © ▁
    中 文字 かな ｶﾞ 한글 \u1112\u1161\u11ab हिन्दी ไทย עברית ﬁ \u212b \U00020000
    😀 👩\u200d🚀 \ufeff \ufffd
"""
FRAGMENTS = [
    *WORDS.split(),
    *[" "] * 24,
    *["  ", "    ", "\n", "\n\n", "\r\n", "\r", "\t", " \n", "\x0b", "\x0c", "\x1c", "\x7f", "\0"],
    *"\x85\xa0\xad\u180e\u2003\u200b\u2028\u3000\u0301\u0323",
]


@functools.cache
def settled_characters():
    """Those that all libraries' Unicode tables agree on, since they have not changed since 3.2."""
    old = unicodedata.ucd_3_2_0
    return [
        character
        for character in map(chr, [*range(0x3500), *range(0xF900, 0x10500), 0xE000, 0xE0041])
        if old.category(character) == unicodedata.category(character) != "Cn"
    ]


def random_texts(seed, count=150, extra=()):
    generator = random.Random(seed)
    fragments = [*FRAGMENTS, *extra]

    def fragment():
        return generator.choice(fragments if generator.random() < 0.85 else settled_characters())

    return [
        "",
        *("".join(fragment() for _ in range(generator.randrange(40))) for _ in range(count)),
    ]


def split(pattern):
    return pre.Split(Regex(pattern), "isolated")


def spelled(*steps):
    return pre.Sequence([*steps, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


GPT2 = pre.ByteLevel(add_prefix_space=False)
DIGITS = pre.Digits(individual_digits=True)
ENDING = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SIGNS = r" ?[^\s\p{L}\p{N}]+"
CJK = "[一-龥ࠀ-一가-퟿]+"
CASED_LETTERS = (
    "A-Za-zµÀ-ÖØ-öø-ƺƼ-ƿǄ-ʓʕ-ʯͰ-ͳͶͷͻ-ͽͿΆΈ-ΊΌΎ-ΡΣ-ϵϷ-ҁҊ-ԯԱ-ՖႠ-ჅᎠ-Ᏽᏸ-ᏽᲐ-ᲺᲽ-Ჿᴀ-ᴫᵫ-ᵷᵹ-ᶚḀ-"
    "ἕἘ-Ἕἠ-ὅὈ-Ὅὐ-ὗὙὛὝὟ-ώᾀ-ᾴᾶ-ᾼιῂ-ῄῆ-ῌῐ-ΐῖ-Ίῠ-Ῥῲ-ῴῶ-ῼℂℇℊ-ℓℕℙ-ℝℤΩℨK-ℭℯ-ℴℹℼ-ℿⅅ-ⅉⅎↃↄⰀ-ⱻⱾ-"
    "ⳤⳫ-ⳮⳲⳳꙀ-ꙭꚀ-ꚛꜢ-ꝯꝱ-ꞇꞋ-ꞎꭰ-ꮿﬀ-ﬆﬓ-ﬗＡ-Ｚａ-ｚ𐐀-𐑏𐒰-𐓓𐓘-𐓻𐲀-𐲲𐳀-𐳲𑢠-𑣟𞤀-𞥃"
)


def either(*patterns):
    return spelled(split("|".join([*patterns, SPACES])))


def cased_pattern(ending, digits, upper=UPPER, lower=LOWER, after_signs=r"[\r\n/]*"):
    words = f"{LEAD}{upper}*{lower}+{ending}", f"{LEAD}{upper}+{lower}*{ending}"
    return "|".join([*words, digits, SIGNS + after_signs, SPACES])


TEKKEN_PATTERN = cased_pattern("", r"\p{N}")
THOUSANDS_PATTERN = cased_pattern("", r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}")
KIMI_LETTERS = [letters[:-1] + r"&&[^\p{Han}]]" for letters in (UPPER, LOWER)]
KIMI_PATTERN = r"[\p{Han}]+|" + cased_pattern(
    ENDING + "?", r"\p{N}{1,3}", *KIMI_LETTERS, r"[\r\n]*"
)
DEEPSEEK_WORDS = (
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+"
)

# The pre-tokenizers that these models publish, by their names in GGUF.
PRE_TOKENIZERS = {
    "gpt-2": GPT2,
    "mpt": GPT2,
    "smollm": pre.Sequence([DIGITS, GPT2]),
    "llama-bpe": either(ENDING, LEAD + r"\p{L}+", r"\p{N}{1,3}", SIGNS + r"[\r\n]*"),
    "qwen2": either(ENDING, LEAD + r"\p{L}+", r"\p{N}", SIGNS + r"[\r\n]*"),
    "qwen35": either(ENDING, LEAD + r"[\p{L}\p{M}]+", r"\p{N}", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"),
    "gpt-4o": spelled(split(cased_pattern(ENDING + "?", r"\p{N}{1,3}"))),
    "tekken": spelled(split(TEKKEN_PATTERN)),
    "tekken-num3": spelled(split(THOUSANDS_PATTERN)),
    "kimi-k2": spelled(split(KIMI_PATTERN)),
    "exaone-moe": either(
        ENDING, LEAD + r"(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+", r"\p{N}", SIGNS + r"[\r\n/]?"
    ),
    "minicpm5": pre.Sequence(
        [split(r"\p{N}{1,3}"), either(ENDING, LEAD + r"\p{L}+", r"\p{N}+", SIGNS + r"[\r\n]*")]
    ),
    "deepseek-v3": spelled(*map(split, [r"\p{N}{1,3}", "[一-龥\u3040-ゟ゠-ヿ]+", DEEPSEEK_WORDS])),
    "deepseek-coder": spelled(*map(split, ["[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", CJK]), DIGITS),
    "deepseek-llm": spelled(
        split("[\r\n]"),
        split(rf"\s?[{CASED_LETTERS}]+"),
        split("\\s?[!-/:-~！-／：-～‘-‟\u3000-。]+"),
        split(r"\s+$"),
        split(CJK),
        DIGITS,
    ),
    "falcon": pre.Sequence(
        [pre.Punctuation("contiguous"), GPT2, pre.Digits(), split("[0-9][0-9][0-9]")]
    ),
}


@functools.cache
def trained_bpe(byte_level):
    """It learns from whole texts, so that a cut in the wrong place changes the tokens."""
    tokenizer = Tokenizer(models.BPE())
    if byte_level:
        tokenizer.pre_tokenizer = spelled()
        settings = {"initial_alphabet": pre.ByteLevel.alphabet()}
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        first = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
        settings = {"special_tokens": first}
    trainer = trainers.BpeTrainer(vocab_size=1900, show_progress=False, **settings)
    generator = random.Random(0)
    # No NUL, which Quern refuses in a key of a JSON file.
    fragments = [text for text in FRAGMENTS if byte_level or text != "\0"]
    texts = ("".join(generator.choices(fragments, k=20)) for _ in range(1500))
    tokenizer.train_from_iterator(texts, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(pair) for pair in model["merges"]]


def byte_level_bpe(name="gpt-2"):
    vocabulary, merges = trained_bpe(byte_level=True)
    # Without their merges, the last tokens can only be found whole.
    model = models.BPE(vocabulary, merges[:-300], ignore_merges=name in ("llama-bpe", "tekken"))
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = PRE_TOKENIZERS[name]
    if name in ("mpt", "qwen2", "qwen35"):
        tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def sentencepiece_bpe(byte_fallback=True):
    """As Llama 2 has it."""
    settings = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": byte_fallback}
    tokenizer = Tokenizer(models.BPE(*trained_bpe(byte_level=False), **settings))
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    return tokenizer


ADDED = [
    AddedToken("<l>", lstrip=True, special=True),
    AddedToken("<r>", rstrip=True, special=True),
    AddedToken("<r>>", lstrip=True, rstrip=True, normalized=False),
    AddedToken("word", single_word=True, normalized=False),
    AddedToken("e\u0301!", normalized=True),
]
BERT_SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def wordpiece_tokens():
    forms = (unicodedata.normalize(form, WORDS) for form in ("NFC", "NFD"))
    words = [word for form in forms for word in (form + form.lower()).split()]
    parts = {part for word in words for part in (word, word[:2], word[-3:], *word)}
    starts = {part for part in parts if not part.startswith("##")}
    rests = {"##" + part for part in parts if part != "ſ"}  # so that some words are unknown
    return [*BERT_SPECIALS, *sorted(starts), *sorted(rests)]


def wordpiece(longest_word=100, **normalizer):
    vocabulary = {token: id for id, token in enumerate(wordpiece_tokens())}
    model = models.WordPiece(vocabulary, unk_token="[UNK]", max_input_chars_per_word=longest_word)
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.BertNormalizer(**normalizer)
    tokenizer.pre_tokenizer = pre.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.add_special_tokens(BERT_SPECIALS)
    return tokenizer


def model_folder(folder, tokenizer=None, rows=ROWS, **config):
    """A tiny model with that tokenizer, or none, and `config` as its tokenizer_config.json."""
    weights = random_weights()
    del weights["lm_head.weight"]
    weights["model.embed_tokens.weight"] = np.zeros((rows, 64), np.float16)
    write_folder(folder, weights, vocab_size=rows, tie_word_embeddings=True)
    (folder / "tokenizer.json").unlink()
    if tokenizer:
        tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def write_vocabulary(path, architecture="llama", **keys):
    """A GGUF file that holds only these tokenizer.ggml keys."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        name = key if "." in key else f"tokenizer.ggml.{key}"
        is_id = key.endswith("_id") and value >= 0  # which llama.cpp wants unsigned
        kind = gguf.GGUFValueType.UINT32 if is_id else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(name, value, kind)
    finish(writer)
    return path


def bpe_keys(tokenizer):
    vocabulary = tokenizer.get_vocab()
    merges = json.loads(tokenizer.to_str())["model"]["merges"]
    return {"tokens": sorted(vocabulary, key=vocabulary.get), "merges": [*map(" ".join, merges)]}


def without_rules(path):
    """A copy of a converted file in which only llama.cpp's keys are left to read."""
    copy = path.with_name("plain.gguf")
    copy.write_bytes(path.read_bytes().replace(b"tokenizer.quern.", b"tokenizer.other."))
    return copy


class Text:
    """Asks tests/drivers/text.c. In a string, a surrogate escape stands for a raw byte."""

    def __init__(self, run, build_dir):
        self.driver = functools.partial(run, build_dir / "tests/text")
        self.quern = functools.partial(run, build_dir / "quern")

    def send(self, source, requests, *arguments, **options):
        data = json.dumps(requests, ensure_ascii=False).encode(errors="surrogateescape")
        return self.driver(source, *arguments, stdin=data, **options)

    def ask(self, source, requests, *arguments, **options):
        lines = self.send(source, requests, *arguments, **options).out.splitlines()
        assert len(lines) == len(requests)
        return [list(map(int, line.split())) for line in lines]

    def encode(self, source, texts, *arguments, flags=ADD_SPECIAL | PARSE_SPECIAL, **options):
        return self.ask(source, [["encode", flags, text] for text in texts], *arguments, **options)

    def refusal(self, source, request=("encode", 0, "a")):
        return self.send(source, [request], status=1).err

    def convert(self, folder):
        self.quern("convert", folder, "--outfile", folder / "model.gguf")
        return folder / "model.gguf"

    def assert_agrees(self, source, reference, texts):
        for text, actual in zip(texts, self.encode(source, texts), strict=True):
            assert actual == reference.encode(text).ids, ascii(text)

    def assert_pairs_agree(self, source, reference, texts):
        pairs = list(zip(texts, reversed(texts), strict=True))
        answers = self.ask(source, [["pair", *pair] for pair in pairs])
        for pair, (second_start, *tokens) in zip(pairs, answers, strict=True):
            expected = reference.encode(*pair)
            assert tokens == expected.ids, ascii(pair)
            assert [int(i >= second_start) for i in range(len(tokens))] == expected.type_ids

    def assert_agrees_after_convert(self, folder, reference, texts):
        """Checks the folder and its converted file, which it returns."""
        self.assert_agrees(folder, reference, texts)
        converted = self.convert(folder)
        self.assert_agrees(converted, reference, texts)
        return converted
