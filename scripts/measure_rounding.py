#!/usr/bin/env python3
"""Measure what each kind of rounding costs a model, as the mean KL divergence from F32.

The reference has F32 weights and an F32 KV cache. `quern perplexity` stores its base in 16 bits,
which is too coarse for divergences under 1e-5, so this compares whole logits.
"""

import argparse
import json
import subprocess
import tempfile
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np

REFERENCE = "quant=f32,cache=f32"


def logits_of(build: Path, model: Path, tokens: list[int], options: str) -> np.ndarray:
    # The driver takes the first of two equal options.
    words = [*options.split(","), "cache=f32"]
    with tempfile.NamedTemporaryFile() as out:
        command = [str(build / "tests/logits"), str(model), out.name, *words]
        subprocess.run(command, input=" ".join(map(str, tokens)), text=True, check=True)
        return np.fromfile(out.name, np.float32).reshape(len(tokens), -1)


def log_softmax(row: np.ndarray) -> np.ndarray:
    shifted = row.astype(np.float64) - row.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))


def divergence(reference: np.ndarray, logits: np.ndarray) -> float:
    rows = zip(map(log_softmax, reference), map(log_softmax, logits), strict=True)
    return float(np.mean([np.exp(exact) @ (exact - found) for exact, found in rows]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path)
    add("text", type=Path)
    add("runs", nargs="+", help="options of tests/logits, such as quant=f32,cache=q8_0")
    add("--tokens", type=int, default=1024, help="in a chunk")
    add("--chunks", type=int, default=1, help="from the start of the text, each in a new context")
    add("--reference", default=REFERENCE, help="the reference's options")
    add("--build", type=Path, action="append", help="a build folder; may be repeated")
    args = parser.parse_args()
    builds = args.build or [Path(__file__).parent.parent / "build"]
    command = [builds[0] / "quern", "tokenize", args.model, "-f", args.text, "--ids"]
    tokens = json.loads(subprocess.check_output(command))[: args.tokens * args.chunks]
    figures = defaultdict(list)
    for first in range(0, len(tokens), args.tokens):
        chunk = tokens[first : first + args.tokens]
        reference = logits_of(builds[0], args.model, chunk, args.reference)
        for options, build in product(args.runs, builds):
            logits = logits_of(build, args.model, chunk, options)
            figures[f"{options}, in {build}"].append(divergence(reference, logits))
    for name, each in figures.items():
        print(f"{name}: {np.mean(each):.2e}")


if __name__ == "__main__":
    main()
