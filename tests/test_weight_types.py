"""Every type decodes to the gguf package's values, from files of either byte order."""

import gguf
import numpy as np
import pytest
from model_files import assert_same_tensors, finish, tensors_of
from quantized_folders import e4m3

F8Q8_ID = 0x5100
# Where each type's block holds numbers of several bytes: (offset, bytes) of each.
SCALE, SCALE_AND_MIN = [(0, 2)], [(0, 2), (2, 2)]
NUMBERS = {
    "F32": [(0, 4)],
    **dict.fromkeys(["F16", "BF16", "Q8_0", "Q4_0", "IQ4_NL", "IQ3_S", "IQ2_S"], SCALE),
    **dict.fromkeys(["Q4_1", "Q4_K", "Q5_K", "IQ4_XS"], SCALE_AND_MIN),
    "Q5_0": [*SCALE, (2, 4)],
    "Q5_1": [*SCALE_AND_MIN, (4, 4)],
    "Q2_K": [(80, 2), (82, 2)],
    "Q3_K": [(108, 2)],
    "Q6_K": [(208, 2)],
    "IQ3_XXS": SCALE + [(offset, 4) for offset in range(66, 98, 4)],
    "IQ2_XS": [(offset, 2) for offset in range(0, 66, 2)],
    "IQ2_XXS": SCALE + [(offset, 4) for offset in range(6, 66, 8)],
    "IQ1_S": SCALE + [(offset, 2) for offset in range(34, 50, 2)],
    "IQ1_M": [(offset, 2) for offset in range(48, 56, 2)],
    "MXFP4": [],
    "NVFP4": [],
    "TQ1_0": [(52, 2)],
    "TQ2_0": [(64, 2)],
}

either_order = pytest.mark.parametrize("order", gguf.GGUFEndian, ids=lambda order: order.name)


@pytest.fixture
def decode(quern, tmp_path):
    def through_quern(blocks, type_id, block_values, order):
        path = tmp_path / "in.gguf"
        writer = gguf.GGUFWriter(path, "llama", endianess=order)
        writer.add_tensor("a.weight", blocks.view(np.int8), (len(blocks), block_values), type_id)
        finish(writer)
        quern("quantize", path, tmp_path / "out.gguf", "F32")
        return tensors_of(tmp_path / "out.gguf")["a.weight"]

    return through_quern


@either_order
@pytest.mark.parametrize("name", NUMBERS)
def test_random_blocks_decode_as_in_the_gguf_package(decode, name, order):
    """There are enough blocks to reach every point of every codebook."""
    kind = gguf.GGMLQuantizationType[name]
    block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(1).integers(256, size=(2000, block_bytes), dtype=np.uint8)
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, kind)
    finite = np.isfinite(expected).all(axis=1)
    assert finite.mean() > 0.9
    blocks, expected = blocks[finite], expected[finite]
    if order == gguf.GGUFEndian.BIG:
        for offset, size in NUMBERS[name]:
            blocks[:, offset : offset + size] = blocks[:, offset : offset + size][:, ::-1]
    np.testing.assert_array_equal(decode(blocks, kind, block_values, order), expected)


def as_defined(blocks, name, expected):
    """Older releases of the gguf package lack these types. A newer one must agree too."""
    if hasattr(gguf.quants, name):
        np.testing.assert_array_equal(
            gguf.dequantize(blocks, gguf.GGMLQuantizationType[name]), expected
        )
    return expected


@either_order
@pytest.mark.parametrize(("name", "type_id", "bits"), [("Q1_0", 41, 1), ("Q2_0", 42, 2)])
def test_few_bits_decode_to_their_formula(decode, name, type_id, bits, order):
    random = np.random.default_rng(1)
    scales = random.normal(size=(200, 1)).astype("<f2")
    stream = random.integers(256, size=(200, 16), dtype=np.uint8)
    numbers = (
        np.unpackbits(stream, bitorder="little").reshape(200, -1, bits) @ [2 // bits, 2][:bits]
    )
    blocks = np.hstack([scales.view(np.uint8), stream])
    expected = as_defined(blocks, name, np.float32(numbers - 1) * scales)
    if order == gguf.GGUFEndian.BIG:
        blocks[:, :2] = blocks[:, 1::-1]
    np.testing.assert_array_equal(decode(blocks, type_id, 128 // bits, order), expected)


@either_order
def test_f8_decodes_to_its_formula(decode, order):
    blocks = np.uint8([byte for byte in range(256) if byte & 127 != 127]).reshape(2, -1)
    expected = as_defined(blocks, "F8_E4M3", e4m3(blocks))
    np.testing.assert_array_equal(decode(blocks, 43, 127, order), expected)


@pytest.mark.parametrize("name", ["F16", "BF16"])
def test_floats_round_as_in_the_gguf_package(quern, tmp_path, name):
    random = np.random.default_rng(1)
    values = np.float32(random.uniform(-1, 1, (64, 256)) * 2.0 ** random.integers(-30, 15, 256))
    writer = gguf.GGUFWriter(tmp_path / "in.gguf", "llama")
    writer.add_tensor("a.weight", values)
    finish(writer)
    quern("quantize", tmp_path / "in.gguf", tmp_path / "out.gguf", name)
    expected = gguf.quantize(values, gguf.GGMLQuantizationType[name])
    assert_same_tensors(tensors_of(tmp_path / "out.gguf"), {"a.weight": expected})


@either_order
def test_f8q8_decodes_to_its_formula(decode, order):
    """Every byte of a weight meets every scale but the two that are NaN."""
    scales = np.repeat([byte for byte in range(256) if byte & 127 != 127], 8)
    levels = np.resize(np.arange(-128, 128), (len(scales), 32))
    steps = e4m3(scales) / np.float32(416)
    blocks = np.column_stack([scales, levels]).astype(np.uint8)
    np.testing.assert_array_equal(
        decode(blocks, F8Q8_ID, 32, order), np.float32(levels) * steps[:, None]
    )
