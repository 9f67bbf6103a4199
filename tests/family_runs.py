"""What Quern makes of the models in family_files.py, with an F32 cache."""

import json

import numpy as np
from family_parts import TOKENS
from tokenizer_files import wordpiece, wordpiece_tokens

WORDS = [word for word in wordpiece_tokens() if word.isascii() and word.isalpha()]
TEXT = " ".join(np.random.default_rng(1).choice(WORDS, 70))
QUERY = " ".join(WORDS[:9])
F32_CACHE = "-ctk", "f32", "-ctv", "f32"


def encode(*texts):
    return wordpiece().encode(*texts)


class Runs:
    def __init__(self, run, build_dir, scratch):
        self.run, self.build_dir, self.scratch = run, build_dir, scratch

    def quern(self, *arguments, **options):
        return self.run(self.build_dir / "quern", *arguments, **options)

    def convert(self, source, *flags, name="model.gguf"):
        self.quern("convert", source, "--outfile", self.scratch / name, "-t", 1, *flags)
        return self.scratch / name

    def logits(self, source, *options, tokens=TOKENS):
        out, ids = self.scratch / "logits.f32", " ".join(map(str, tokens))
        usual = "cache=f32", "context=320", "threads=1"
        self.run(self.build_dir / "tests/logits", source, out, *options, *usual, stdin=ids)
        return np.fromfile(out, np.float32).reshape(len(tokens), -1)

    def head_logits(self, source, *head, tokens=TOKENS, chained=3):
        """The last `chained` tokens are drafts. `head` is the head's file, if it has one."""
        out, ids = self.scratch / "logits.f32", " ".join(map(str, tokens))
        self.run(self.build_dir / "tests/mtp_logits", source, out, chained, *head, stdin=ids)
        return np.fromfile(out, np.float32).reshape(len(tokens) - 1, -1)

    def embed(self, source, *flags):
        plain = "--embd-normalize", -1, "--embd-output-format", "array", "-t", 1, *F32_CACHE
        return np.array(json.loads(self.quern("embed", source, *plain, *flags).out))

    def states(self, source, *flags):
        return self.embed(source, "-p", TEXT, "--pooling", "none", *flags)

    def scores(self, source, *flags):
        return self.embed(source, "-p", f"{QUERY}\t{TEXT}", *flags)

    def refusal(self, source):
        return self.quern("embed", source, "-p", "a", "--pooling", "mean", status=1).err
