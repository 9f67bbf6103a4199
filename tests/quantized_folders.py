"""Folders of quantized weights, each beside a plain folder that has the same values."""

import json
import re

import numpy as np
from model_files import assert_same_tensors, tensors_of

QUANTIZED = re.compile(r"_proj(_qkv|_z)?(\.weight)?$|c_(attn|fc)\.weight$")
ELEMENTS = {"float32": "F32", "float16": "F16", "int64": "I64", "int32": "I32"}
ELEMENTS |= {"int8": "I8", "uint8": "U8"}


def safetensors_parts(arrays):
    """A header and its data. An array may be a pair: the name of its element, and its bits."""
    header, data = {}, bytearray()
    for name, array in arrays.items():
        element, values = array if isinstance(array, tuple) else (ELEMENTS[array.dtype.name], array)
        offsets = [len(data), len(data) + values.nbytes]
        header[name] = {"dtype": element, "shape": values.shape, "data_offsets": offsets}
        data += values.tobytes()
    return json.dumps(header).encode(), bytes(data)


def write_arrays(folder, arrays):
    header, data = safetensors_parts(arrays)
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)


def named(weight, parts):
    """A part's suffix follows the weight's name, or takes the place of its ".weight"."""
    stem = weight.removesuffix(".weight")
    return {(stem if suffix[:1] == "." else weight) + suffix: a for suffix, a in parts.items()}


def write_pair(scratch, model, quantize, settings, edit=dict):
    """`quantize` turns a matrix into its parts and the values that they stand for."""
    plain, stored = model.weights(), {}
    for name, values in plain.items():
        parts = {"": values}
        if QUANTIZED.search(name):
            parts, decoded = quantize(values)
            plain[name] = np.ascontiguousarray(decoded, np.float32)
        stored |= named(name, parts)
    folder = model.write(scratch / "quantized", quantization_config=settings)
    write_arrays(folder, edit(stored))
    return folder, model.write(scratch / "plain", plain)


def as_f32(runs, source):
    path = runs.scratch / "f32.gguf"
    runs.quern("convert", source, "--outfile", path, "--outtype", "f32", "-t", 2)
    return tensors_of(path)


def assert_same_weights(runs, folder, plain):
    assert_same_tensors(as_f32(runs, folder), as_f32(runs, plain))


def types_in(runs, source):
    listed = json.loads(runs.quern("info", source, "--json").out)["tensors"]
    return {tensor["name"]: tensor["type"] for tensor in listed}


# Random weights in each format, packed here by its description.

E2M1 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def e4m3(codes):
    exponent, fraction = (codes >> 3 & 15).astype(int), (codes & 7) / 8
    magnitude = np.where(exponent, (1 + fraction) * 2.0 ** (exponent - 7), fraction / 64)
    return np.float32(np.where(codes & 128, -magnitude, magnitude))


def pack(numbers, bits):
    """Along the last axis, into I32s, from the lowest bit."""
    planes = np.unpackbits(np.uint8(numbers)[..., None], axis=-1, count=bits, bitorder="little")
    stream = planes.reshape(*numbers.shape[:-1], -1)
    stream = np.pad(stream, [(0, 0)] * (stream.ndim - 1) + [(0, -stream.shape[-1] % 32)])
    return np.ascontiguousarray(np.packbits(stream, axis=-1, bitorder="little")).view("<i4")


def grid(shape, block):
    return *shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1])


def spread(scales, shape, block):
    wide = np.float32(scales).repeat(block[0], -2).repeat(block[1], -1)
    return wide[..., : shape[-2], : shape[-1]]


class Packer:
    def __init__(self, seed=1):
        self.random = np.random.default_rng(seed)

    def scales(self, shape, size, kind=np.float32):
        return np.asarray(self.random.uniform(0.5, 1.5, shape) * size, kind)

    def fp8(self, values, block=None, suffix="_scale_inv", exponents=None):
        shape = values.shape
        codes = self.random.integers(127, size=shape, dtype=np.uint8) | np.uint8(128) * (values < 0)
        sides = [
            min(side, size) for side, size in zip(block or shape[-2:], shape[-2:], strict=True)
        ]
        stored = scales = self.scales(grid(shape, sides), 1e-3)
        if exponents:
            stored = exponents, self.random.integers(116, 119, scales.shape, dtype=np.uint8)
            scales = 2.0 ** (stored[1] - 127.0)
        parts = {"": ("F8_E4M3", codes), suffix: stored, ".input_scale": np.float32([3])}
        return parts, e4m3(codes) * spread(scales, shape, sides)

    def fp4(self, values):
        codes = self.random.integers(16, size=values.shape, dtype=np.uint8)
        return codes[..., ::2] | codes[..., 1::2] << 4, E2M1[codes]

    def nvfp4(self, values):
        (packed, numbers), block = self.fp4(values), (1, 16)
        scales = self.random.integers(127, size=grid(values.shape, block), dtype=np.uint8)
        outer = self.scales((), 3e-4)
        parts = {"": packed, "_scale": ("F8_E4M3", scales), "_scale_2": outer}
        return parts, numbers * spread(e4m3(scales), values.shape, block) * outer

    def deepseek_fp4(self, values):
        (packed, numbers), block = self.fp4(values), (1, 32)
        scales = self.random.integers(120, 123, grid(values.shape, block), dtype=np.uint8)
        parts = {"": packed.view(np.int8), ".scale": ("F8_E8M0", scales)}
        return parts, numbers * spread(2.0 ** (scales - 127.0), values.shape, block)

    def integers(self, shape, bits, group, symmetric, shuffled=False):
        numbers = self.random.integers(2**bits, size=shape)
        groups = np.arange(shape[1], dtype=np.int32) // group
        groups = self.random.permutation(groups) if shuffled else groups
        scales = self.scales(grid(shape, (1, group)), 0.2 / 2**bits, np.float16)
        zeros = self.random.integers(2**bits, size=scales.shape)
        zeros = np.full_like(zeros, 2 ** (bits - 1)) if symmetric else zeros
        decoded = np.float32(scales)[:, groups] * np.float32(numbers - zeros[:, groups])
        return numbers, scales, zeros, groups, decoded

    def gptq(self, values, bits=4, group=32, symmetric=True, shuffled=False, lowered=True):
        numbers, scales, zeros, groups, decoded = self.integers(
            values.shape, bits, group, symmetric, shuffled
        )
        words = pack(zeros.T, bits)
        if lowered and 32 % bits:
            words = pack(zeros.T - 1, bits)
        elif lowered:  # as GPTQModel does, so that a 0 borrows from its neighbour
            words = words - pack(np.ones_like(zeros.T), bits)
        parts = {".qweight": pack(numbers, bits).T, ".qzeros": words, ".scales": scales.T}
        return parts | {".g_idx": groups}, decoded

    def awq(self, values, group=32):
        numbers, scales, zeros, _, decoded = self.integers(values.shape, 4, group, False)

        def interleaved(array):
            return pack(array.T.reshape(-1, 8)[:, AWQ_ORDER].reshape(array.T.shape), 4)

        parts = {".qweight": interleaved(numbers), ".qzeros": interleaved(zeros)}
        return parts | {".scales": scales.T}, decoded

    def packed(self, values, bits=4, group=32, symmetric=True, shuffled=False):
        numbers, scales, zeros, groups, decoded = self.integers(
            values.shape, bits, group, symmetric, shuffled
        )
        parts = {"_packed": pack(numbers, bits), "_scale": scales, "_shape": np.int64(values.shape)}
        parts |= {} if symmetric else {"_zero_point": pack(zeros.T, bits).T}
        return parts | ({"_g_idx": groups} if shuffled else {}), decoded


def compressed(**weights):
    return {"quant_method": "compressed-tensors", "config_groups": {"all": {"weights": weights}}}


FP8 = {"quant_method": "fp8", "weight_block_size": [48, 48]}
MODELOPT = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": True}
# Each one's settings, its Packer method with that one's options, and the type that holds it.
FORMATS = {
    "fp8 by block": (FP8, "fp8", {"block": (48, 48)}, "Q8_0"),
    "fp8 by channel": (FP8, "fp8", {"block": (1, 4096), "suffix": "_scale"}, "Q8_0"),
    "fp8 by tensor": (FP8, "fp8", {}, "F8_E4M3"),
    "fp8 with exponents": (
        FP8,
        "fp8",
        {"block": (48, 48), "suffix": ".scale", "exponents": "F8_E8M0"},
        "Q8_0",
    ),
    "mxfp8": (FP8, "fp8", {"block": (1, 32), "exponents": "U8"}, "Q8_0"),
    "nvfp4": (MODELOPT, "nvfp4", {}, "NVFP4"),
    "deepseek fp4": (FP8, "deepseek_fp4", {}, "MXFP4"),
    "gptq": (GPTQ, "gptq", {}, "Q4_0"),
    "gptq with zeros": (GPTQ | {"sym": False}, "gptq", {"symmetric": False}, "Q5_0"),
    "gptq act-order": (GPTQ | {"desc_act": True}, "gptq", {"shuffled": True}, "Q8_0"),
    "awq": ({"quant_method": "awq", "group_size": 32}, "awq", {}, "Q5_0"),
    "packed": (compressed(num_bits=4, group_size=32), "packed", {}, "Q4_0"),
}


def quantizer(name):
    _, method, options, _ = FORMATS[name]
    packer = Packer()
    return lambda values: getattr(packer, method)(values, **options)
