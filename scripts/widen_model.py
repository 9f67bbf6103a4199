#!/usr/bin/env python3
"""Widen a llama GGUF to the next multiple of 256, without changing what it computes.

The K types need rows that are multiples of 256. The first channels of the residual stream, and
the first attention heads, are repeated at the end, with both copies divided by the square root of
2. Every dot product stays the same, and the weights keep their trained outliers.
"""

import argparse
import math
from pathlib import Path

import gguf
import numpy as np
from llama_files import copy_of


def repeat_start(values: np.ndarray, axis: int, extra: int, gain: float = 0.5**0.5) -> np.ndarray:
    start, rest = np.split(values, [extra], axis)
    return np.concatenate([start * gain, rest, start * gain], axis)


def widen_tensor(name: str, values: np.ndarray, width: int, extra: int, sharing: int) -> np.ndarray:
    role = name.split(".")[-2]
    if role.endswith("norm"):
        return repeat_start(values * math.sqrt(width / (width + extra)), 0, extra, 1)
    if role != "ffn_down":
        values = repeat_start(values, 1, extra)
    if role in ("attn_q", "attn_k"):
        return repeat_start(values, 0, extra if role == "attn_q" else extra // sharing, 1)
    if role in ("attn_v", "attn_output", "ffn_down"):
        return repeat_start(values, 0, extra // sharing if role == "attn_v" else extra)
    return values


def widen(source: Path, target: Path) -> None:
    reader = gguf.GGUFReader(source)
    keys = {key: field.contents() for key, field in reader.fields.items()}
    width, heads = keys["llama.embedding_length"], keys["llama.attention.head_count"]
    sharing = heads // keys["llama.attention.head_count_kv"]
    extra = -width % 256
    if extra > width or extra % (width // heads * sharing):
        raise SystemExit(f"{extra} more channels are no whole number of key-value heads")
    for key in "embedding_length", "attention.head_count", "attention.head_count_kv":
        keys[f"llama.{key}"] = keys[f"llama.{key}"] * (width + extra) // width
    keys["llama.attention.layer_norm_rms_epsilon"] *= width / (width + extra)

    with copy_of(reader, keys, target) as writer:
        for tensor in reader.tensors:
            values = gguf.dequantize(tensor.data, tensor.tensor_type)
            wide = widen_tensor(tensor.name, values, width, extra, sharing)
            writer.add_tensor(tensor.name, wide.astype(np.float16 if wide.ndim > 1 else np.float32))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    arguments = parser.parse_args()
    widen(arguments.source, arguments.target)
