"""Quantizing to the types of three bits or fewer, and to NVFP4."""

import gguf
import numpy as np
import pytest
from model_files import tensors_of
from quantized_files import GRID_TYPES, noise, rms, types_of, write_imatrix, write_tensors

BITS = {"IQ3_S": 3.4375, "IQ3_XXS": 3.0625, "IQ2_S": 2.5625, "IQ2_XS": 2.3125, "IQ2_XXS": 2.0625}
BITS |= {"IQ1_M": 1.75, "IQ1_S": 1.5625, "TQ2_0": 2.0625, "TQ1_0": 1.6875}
BITS |= {"Q2_0": 2.25, "Q1_0": 1.125, "NVFP4": 4.5}
UP, SCALE = "blk.0.ffn_up.weight", "blk.0.ffn_up.scale"


@pytest.fixture
def round_trip(quern, tmp_path, out):
    def quantize(weights, name, *flags):
        source = write_tensors(tmp_path / "in.gguf", {UP: weights})
        quern("quantize", "--tensor-type", f"ffn_up={name}", *flags, source, out, "Q8_0")
        quern("quantize", out, tmp_path / "back.gguf", "F32")
        back = tensors_of(tmp_path / "back.gguf")
        return back[UP] * back.get(SCALE, 1)

    return quantize


@pytest.mark.parametrize("name", BITS)
def test_error_is_within_a_bit_of_shannon_s_bound(round_trip, out, name):
    weights = noise(19, 512)
    weights[0] = 0
    values = round_trip(weights, name)
    assert rms(values - weights) < 2 ** (1 - BITS[name]) * rms(weights)
    assert not values[0].any()
    if name not in ("Q2_0", "Q1_0"):  # which the gguf package cannot decode
        stored = tensors_of(out)
        theirs = gguf.dequantize(stored[UP], gguf.GGMLQuantizationType[name])
        np.testing.assert_array_equal(theirs * stored.get(SCALE, 1), values)


@pytest.mark.parametrize("name", BITS)
def test_important_columns_are_favoured(round_trip, tmp_path, name):
    weights, sums = noise(16, 256), np.ones(256)
    sums[3::32] = 1000
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", {UP: sums})
    plain, guided = round_trip(weights, name), round_trip(weights, name, "--imatrix", imatrix)
    assert rms((guided - weights)[:, 3::32]) < rms((plain - weights)[:, 3::32])


@pytest.mark.parametrize("name", ["TQ1_0", "TQ2_0", "Q2_0", "Q1_0"])
def test_ternary_or_binary_weights_are_stored_exactly(round_trip, name):
    random = np.random.default_rng(1)
    levels = random.choice([-1, 1] if name == "Q1_0" else [-1, 0, 1], (64, 256))
    levels[0], levels[1] = 1, -1
    if name != "Q1_0":
        levels[2, 1:] = 0
        levels[3] = abs(levels[3])
    weights = np.float32(levels) * np.float16(np.exp(random.uniform(-15, 10, (64, 1))))
    np.testing.assert_array_equal(round_trip(weights, name), weights)


@pytest.mark.parametrize("size", [2.0**-16, 2.0**-5, 2.0**10])
def test_nvfp4_is_as_accurate_for_weights_of_any_size(round_trip, size):
    weights = noise(19, 128)
    expected = round_trip(weights, "NVFP4") * np.float32(size)
    np.testing.assert_array_equal(round_trip(weights * np.float32(size), "NVFP4"), expected)


def test_nvfp4_is_not_given_to_a_tensor_that_can_have_no_scale(quern, tiny_model, out):
    assert "token_embd.weight" in quern("quantize", tiny_model(), out, "NVFP4").err
    types = types_of(out)
    assert (types["token_embd.weight"], types[UP], types[SCALE]) == ("IQ4_NL", "NVFP4", "F32")


@pytest.mark.parametrize("name", ["IQ2_M", "TQ1_0", "NVFP4"])
def test_quantizing_while_loading_equals_the_file(quern, tiny_model, out, name):
    def trace(*model):
        return quern("trace", "-m", *model, "-p", "a b").out

    quern("quantize", tiny_model(), out, name)
    assert trace(tiny_model(), "--quant", name) == trace(out)


@pytest.mark.parametrize("name", ["IQ2_XS", "IQ1_M", "TQ1_0", "Q2_0", "Q1_0", "NVFP4"])
def test_odd_rows_get_a_type_that_fits(round_trip, out, name):
    round_trip(noise(3, 96), name)
    assert types_of(out) == {UP: "IQ4_NL" if name in (*GRID_TYPES, "NVFP4") else "Q4_0"}


@pytest.mark.parametrize("name", ["IQ3_S", "IQ3_XXS", "IQ2_XS", "IQ1_S", "TQ2_0"])
def test_a_type_that_needs_measurements_says_so(quern, tmp_path, out, name):
    source = write_tensors(tmp_path / "in.gguf", {UP: noise(2, 256)})
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", {UP: np.ones(256)})
    warns = "--calibrate or --imatrix" in quern("quantize", source, out, name).err
    assert warns == (name not in ("IQ3_S", "TQ2_0"))
    assert "--calibrate" not in quern("quantize", "--imatrix", imatrix, source, out, name).err
