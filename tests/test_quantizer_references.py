"""Quantized folders against the libraries that write and read them."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
from family_files import DECODERS
from quantized_folders import (
    FP8,
    GPTQ,
    Packer,
    as_f32,
    assert_same_weights,
    compressed,
    types_in,
    write_pair,
)
from tools_cache import cached

pytestmark = pytest.mark.full
LLAMA = DECODERS["llama"]
# Their own requirements are large, and are not needed for packing and unpacking.
LIBRARIES = "compressed-tensors==0.21.0", "loguru==0.8.0", "psutil==7.2.2", "autoawq==0.2.7.post3"
# It has wheels for few platforms, but only a file of plain Python is used.
AUTO_GPTQ = "--platform=manylinux2014_x86_64", "--python-version=3.11", "auto-gptq==0.7.1"


def install(folder):
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"
    for wanted in LIBRARIES, AUTO_GPTQ:
        subprocess.run([*pip, "--upgrade", "--target", folder, *wanted], check=True)


@pytest.fixture(scope="module")
def libraries():
    folder = cached("quantizers-1", install)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("TORCHDYNAMO_DISABLE", "1")
        yield folder


@pytest.fixture(scope="module")
def torch(libraries):
    import torch

    return torch


def stored(torch, tensor):
    names = {torch.float8_e4m3fn: "F8_E4M3", torch.float8_e8m0fnu: "F8_E8M0"}
    names |= {torch.float8_e5m2: "F8_E5M2", torch.bfloat16: "BF16"}
    if tensor.dtype not in names:
        return tensor.detach().numpy()
    bits = torch.uint8 if tensor.element_size() == 1 else torch.int16
    return names[tensor.dtype], tensor.view(bits).numpy()


@pytest.mark.parametrize(
    ("element", "block", "scale_type"),
    [
        ("float8_e4m3fn", (32, 32), "float32"),
        ("float8_e4m3fn", (32, 32), "bfloat16"),
        ("float8_e4m3fn", (32, 32), "float8_e8m0fnu"),
        ("float8_e4m3fn", None, "float32"),
        ("float8_e5m2", (32, 32), "float32"),
        ("int8", (1, 32), "float8_e8m0fnu"),
    ],
)
def test_fp8_and_fp4_as_transformers_reads_them(runs, torch, element, block, scale_type):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    packer = Packer()

    def quantize(values):
        rows, columns = np.array(values.shape) // (block or values.shape)
        scales = torch.tensor(packer.scales((rows, columns), 1e-3)).to(getattr(torch, scale_type))
        if element == "int8":
            numbers = torch.tensor(packer.fp4(values)[0].view(np.int8))
        else:
            numbers = torch.tensor(values**3 * 1e4).clamp(-448, 448).to(getattr(torch, element))
        decoded = Fp8Dequantize(None)._dequantize_one(numbers, scales, torch.float32)
        return {"": stored(torch, numbers), "_scale_inv": stored(torch, scales)}, decoded.numpy()

    settings = FP8 | {"weight_block_size": [32, 32]}
    assert_same_weights(runs, *write_pair(runs.scratch, LLAMA, quantize, settings))


GROUPS = {"strategy": "group", "group_size": 32}
FLOAT8, FLOAT4 = {"type": "float", "num_bits": 8}, {"type": "float", "num_bits": 4}


@pytest.mark.parametrize(
    ("layout", "weights", "kept_as"),
    [
        ("pack-quantized", GROUPS | {"num_bits": 4}, "Q4_0"),
        ("pack-quantized", GROUPS | {"num_bits": 4, "symmetric": False}, "Q5_0"),
        ("pack-quantized", GROUPS | {"num_bits": 3, "symmetric": False}, "Q4_0"),
        ("pack-quantized", {"strategy": "channel", "num_bits": 8}, "Q8_0"),
        ("int-quantized", {"strategy": "channel", "num_bits": 8}, "Q8_0"),
        ("int-quantized", {"strategy": "tensor", "num_bits": 8, "symmetric": False}, "Q8_0"),
        ("float-quantized", FLOAT8 | {"strategy": "tensor"}, "F8_E4M3"),
        ("float-quantized", FLOAT8 | {"strategy": "channel"}, "Q8_0"),
        ("float-quantized", FLOAT8 | {"strategy": "block", "block_structure": [32, 32]}, "Q8_0"),
        ("nvfp4-pack-quantized", "NVFP4A16", "NVFP4"),
        ("mxfp4-pack-quantized", "MXFP4A16", "MXFP4"),
        ("mxfp8-quantized", "MXFP8A16", "Q8_0"),
    ],
)
def test_as_compressed_tensors_writes_and_reads(runs, torch, layout, weights, kept_as):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationScheme, preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    if isinstance(weights, str):
        scheme = preset_name_to_scheme(weights, ["Linear"])
    else:
        scheme = QuantizationScheme(targets=["Linear"], weights=weights)
    codec, arguments = BaseCompressor.get_value_from_registry(layout), scheme.weights

    def quantize(values):
        weight, (rows, columns) = torch.tensor(values), values.shape
        sides = {"tensor": (rows, columns), "channel": (1, columns), "block": (32, 32)}
        height, width = sides.get(arguments.strategy, (1, arguments.group_size))
        blocks = weight.reshape(rows // height, height, -1, width)
        state, outer = {"weight": weight}, None
        if arguments.strategy == "tensor_group":
            state["weight_global_scale"] = outer = generate_gparam(weight.min(), weight.max())
        scale, zero = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), arguments, outer)
        if arguments.type == "int":  # as it is in a model of 16 bits
            scale = scale.half().float()
        state = codec.compress(state | {"weight_scale": scale, "weight_zero_point": zero}, scheme)
        parts = {key.removeprefix("weight"): stored(torch, part) for key, part in state.items()}
        return parts, codec.decompress(state, scheme)["weight"].float().numpy()

    settings = compressed(**arguments.model_dump(mode="json")) | {"format": layout}
    folder, plain = write_pair(runs.scratch, LLAMA, quantize, settings)
    assert types_in(runs, folder)["blk.0.attn_q.weight"] == kept_as
    if kept_as != "NVFP4":
        assert_same_weights(runs, folder, plain)
        return
    # The library rounds its results to BF16.
    expected = as_f32(runs, plain)
    for name, values in as_f32(runs, folder).items():
        np.testing.assert_allclose(values, expected[name], rtol=2**-8, err_msg=name)


@pytest.mark.parametrize(
    ("bits", "symmetric", "shuffled", "version"),
    [
        (4, True, False, "gptq"),
        (4, False, False, "gptq"),
        (4, False, True, "gptq"),
        (4, False, False, "gptq_v2"),
        (2, False, False, "gptq"),
        (3, False, True, "gptq"),
        (8, True, False, "gptq"),
    ],
)
def test_as_auto_gptq_writes_and_reads(runs, torch, libraries, bits, symmetric, shuffled, version):
    layer = runpy.run_path(libraries / "auto_gptq/nn_modules/qlinear/qlinear_cuda.py")[
        "QuantLinear"
    ]
    random = np.random.default_rng(1)

    def packed(numbers, scales, zeros, groups):
        linear = torch.nn.Linear(*numbers.shape[::-1], bias=False)
        linear.weight.data = torch.tensor(
            scales[:, groups] * np.float32(numbers - zeros[:, groups])
        )
        module = layer(bits, 32, *numbers.shape[::-1], False, weight_dtype=torch.float32)
        module.pack(linear, torch.tensor(scales), torch.tensor(zeros).float(), torch.tensor(groups))
        return module

    def quantize(values):
        numbers, scales, zeros, groups, _ = Packer(random).integers(
            values.shape, bits, 32, symmetric, shuffled
        )
        zeros = np.maximum(zeros, 1)  # it cannot store a 0
        module = packed(numbers, np.float32(scales), zeros, groups)
        parts = {f".{key}": part.numpy() for key, part in module.state_dict().items()}
        if version == "gptq_v2":
            parts[".qzeros"] = packed(numbers, np.float32(scales), zeros + 1, groups).qzeros.numpy()
        return parts, module(torch.eye(values.shape[1])).T.numpy()

    settings = GPTQ | {"bits": bits, "sym": symmetric, "desc_act": shuffled}
    settings["checkpoint_format"] = version
    assert_same_weights(runs, *write_pair(runs.scratch, LLAMA, quantize, settings))


def test_as_auto_awq_reads(runs, torch, libraries):
    dequantize = runpy.run_path(libraries / "awq/utils/packing_utils.py")["dequantize_gemm"]
    packer = Packer()

    def quantize(values):
        parts, _ = packer.awq(values)
        words, zeros, scales = (torch.tensor(part.copy()) for part in parts.values())
        return parts, dequantize(words, zeros, scales.float(), 4, 32).T.numpy()

    settings = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm"}
    assert_same_weights(runs, *write_pair(runs.scratch, LLAMA, quantize, settings))
