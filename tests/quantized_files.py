"""Files of a few named matrices, and importance matrices, for the tests of quantize."""

import gguf
import numpy as np
from model_files import finish, rewrite


def noise(*shape, seed=1):
    return np.random.default_rng(seed).normal(0, 0.05, shape).astype(np.float32)


def rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=np.float64)))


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


GRID_TYPES = ["IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_S", "IQ1_M"]
BLOCK_TYPES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS IQ3_S IQ3_XXS IQ2_S"
BLOCK_TYPES += " IQ2_XS IQ2_XXS IQ1_S IQ1_M MXFP4 BF16"


def random_blocks(kind, shape, random):
    """Blocks of random bytes, of those that decode to a weight's usual size."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    stock = random.integers(256, size=(4000, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        largest = np.abs(gguf.dequantize(stock, kind)).max(axis=1)
    stock = stock[(largest > 0.01) & (largest < 0.15)]
    return random.choice(stock, (shape[0], shape[1] // values)).reshape(shape[0], -1)


def write_every_type(tiny_llama, path):
    """Gives each of the layers' matrices another type, and returns their decoded values."""
    random = np.random.default_rng(1)
    matrices = [t for t in gguf.GGUFReader(tiny_llama).tensors if t.data.ndim == 2][1:-1]
    kinds, blocks = {}, {}
    for tensor, name in zip(matrices, BLOCK_TYPES.split(), strict=True):
        kinds[tensor.name] = gguf.GGMLQuantizationType[name]
        blocks[tensor.name] = random_blocks(kinds[tensor.name], tensor.data.shape, random)
    rewrite(tiny_llama, path, lambda tensors: tensors | blocks, kinds=kinds)
    return {name: gguf.dequantize(blocks[name], kinds[name]) for name in blocks}
