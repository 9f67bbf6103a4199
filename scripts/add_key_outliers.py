#!/usr/bin/env python3
"""Give a llama GGUF's keys large outlier channels, and leave what it computes all but unchanged.

`scale` multiplies two of each head's RoPE pairs by 32 in the keys, and divides them by 32 in the
queries. Qwen3's norms of keys make such channels. `bias` adds 100 to the pair that turns slowest,
which moves all of a query's scores by nearly the same amount. Qwen2's biases do that.
"""

import argparse
from pathlib import Path

import gguf
import numpy as np
from llama_files import copy_of

SCALE = 32
BIAS = 100


def add_outliers(source: Path, target: Path, kind: str) -> None:
    reader = gguf.GGUFReader(source)
    keys = {key: field.contents() for key, field in reader.fields.items()}
    size = keys["llama.embedding_length"] // keys["llama.attention.head_count"]
    gains, biases = np.ones(size, np.float32), np.zeros(size, np.float32)
    gains[-12:-10] = gains[-6:-4] = SCALE
    biases[-2:] = BIAS

    with copy_of(reader, keys, target) as writer:
        for tensor in reader.tensors:
            role, heads = tensor.name.split(".")[-2], len(tensor.data) // size
            if kind == "scale" and role in ("attn_q", "attn_k"):
                factors = np.tile(gains if role == "attn_k" else 1 / gains, heads)[:, None]
                writer.add_tensor(
                    tensor.name, gguf.dequantize(tensor.data, tensor.tensor_type) * factors
                )
                continue
            writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
            if kind == "bias" and role == "attn_k":
                writer.add_tensor(tensor.name.replace("weight", "bias"), np.tile(biases, heads))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("kind", choices=["scale", "bias"])
    arguments = parser.parse_args()
    add_outliers(arguments.source, arguments.target, arguments.kind)
