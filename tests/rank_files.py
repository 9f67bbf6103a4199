"""Small vocabularies of ranks, in tiktoken's files and in Mistral's."""

import base64
import json
import random

from tokenizer_files import TEKKEN_PATTERN, random_texts

BYTES = [bytes([byte]) for byte in range(256)]


def random_ranks(seed, texts=None, count=900):
    """Pieces of the texts in any order, so some have many ways to merge, and some have none."""
    generator = random.Random(seed)
    data = "".join(texts or random_texts(seed)).encode()
    starts = (generator.randrange(len(data)) for _ in range(count))
    pieces = (data[start : start + generator.choice([2, 2, 2, 3, 3, 4, 5, 7])] for start in starts)
    return list(dict.fromkeys([*BYTES, *pieces]))


def tiktoken_file(ranks):
    return b"".join(b"%s %d\n" % (base64.b64encode(token), i) for i, token in enumerate(ranks))


def tekken_file(ranks, specials=30, pattern=TEKKEN_PATTERN, unused=0, **more):
    config = {
        "pattern": pattern,
        "default_vocab_size": specials + len(ranks) - unused,
        "default_num_special_tokens": specials,
        "version": "v3",
    }
    encoded = (base64.b64encode(token).decode() for token in ranks)
    vocab = [{"rank": i, "token_bytes": token} for i, token in enumerate(encoded)]
    return json.dumps({"config": config, "vocab": vocab} | more)
