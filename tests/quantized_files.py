"""Files of a few named matrices, and importance matrices, for the tests of quantize."""

import gguf
import numpy as np
from model_files import finish


def noise(*shape, seed=1):
    return np.random.default_rng(seed).normal(0, 0.05, shape).astype(np.float32)


def write_tensors(path, tensors, architecture="llama", keys=None):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in (keys or {}).items():
        add = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
        add[type(value)](f"{architecture}.{key}", value)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    finish(writer)
    return path


def write_imatrix(path, statistics):
    """`statistics` gives each name its [experts][columns] sums. Sums of 0 were never counted."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("imatrix")
    writer.add_array("imatrix.datasets", ["/home/someone/text.txt"])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_uint32("imatrix.chunk_size", 512)
    for name, sums in statistics.items():
        rows = np.atleast_2d(np.float32(sums))
        writer.add_tensor(f"{name}.in_sum2", rows)
        writer.add_tensor(f"{name}.counts", np.float32(rows.any(axis=1, keepdims=True)))
    finish(writer)
    return path


def types_of(path):
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}
