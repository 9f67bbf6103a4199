"""Vocabularies in which each word that a pre-tokenizer cuts from the samples is one token.

named_pretokenizers.json has the tokens that llama.cpp 1.0 makes of the samples, for all of its
values of tokenizer.ggml.pre. Names with one result share an entry, and ¦ parts the tokens.
"""

import functools
import json
from pathlib import Path

from tokenizer_files import spelled
from tokenizers.pre_tokenizers import ByteLevel

RECORDED = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
NOT_BYTE_LEVEL = [
    "gemma4",
    "granite-embed-multi-311m",
    "mmbert",
    "sarvam-moe",
    "domyn-small",
    "soprano",
    "whitespace",
]
UNMERGED = "zq"  # a token that no merge makes
SAMPLES = [
    "I'LL it's a'ſt",
    "camelCase aÉ'sa",
    "a  1234567 ٣123",
    "x.y (z)!/\n/$`^",
    "a \n\n\tb       c",
    "中a文かな한ㄅ。",
    "e\u0301 हि\u200cन [\u200cb",
    "1\u3000,\u3000é€\r\n",
    "IMGIMGABZa",
    UNMERGED,
]


@functools.cache
def vocabulary(byte_level):
    if byte_level:
        words = [spelled().pre_tokenize_str(sample)[0][0] for sample in SAMPLES]
        letters = ByteLevel.alphabet()
    else:
        forms = [form for sample in SAMPLES for form in (sample, sample.lower())]
        words = [f"▁{form}".replace(" ", "▁").replace("\n", "\n▁") for form in forms]
        words += [word for form in forms for word in form.replace(" ", "▁").split()]
        letters = [" ", "\n\n", *(f"<0x{byte:02X}>" for byte in range(256))]
    parts = {word[i:j] for word in words for j in range(len(word) + 1) for i in range(j)}
    merged = sorted(part for part in parts if not part.endswith(UNMERGED))
    merges = [f"{part[:i]} {part[i:]}" for part in merged for i in range(1, len(part))]
    return ["<unk>", "<s>", *sorted(parts.union(letters))], merges


def sample_keys(name):
    tokens, merges = vocabulary(name not in NOT_BYTE_LEVEL)
    model = name if name == "whitespace" else "gpt2"
    ids = {"unknown_token_id": 0, "bos_token_id": 1}
    return {"model": model, "pre": name, "tokens": tokens, "merges": merges} | ids
