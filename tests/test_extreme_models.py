"""Models whose numbers overflow narrow types, and models of every block type."""

import numpy as np
import pytest
from model_files import rewrite
from quantized_files import write_every_type

TOKENS = np.random.default_rng(1).integers(512, size=12).tolist()


@pytest.fixture
def logits(run, build_dir, tmp_path):
    def compute(model, *options, status=0):
        out, ids = tmp_path / "logits.f32", " ".join(map(str, TOKENS))
        result = run(build_dir / "tests/logits", model, out, *options, stdin=ids, status=status)
        return result.err if status else np.fromfile(out, np.float32).reshape(len(TOKENS), -1)

    return compute


@pytest.fixture
def edited(tiny_model, tmp_path):
    """An F32 model, in which `edit` has changed the tensors in place."""

    def write(edit):
        def change(tensors):
            wide = {name: values.astype(np.float32) for name, values in tensors.items()}
            edit(wide)
            return wide

        return rewrite(tiny_model(), tmp_path / "edited.gguf", change)

    return write


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


QUANTS = ["F16", "Q8_0", "Q4_1", "Q4_K_M"]


@pytest.mark.parametrize("quant", QUANTS)
def test_huge_activations_lose_nothing(logits, edited, quant):
    """A power of two is exact, so the last norm's must pass through to the logits."""

    def scaled(factor):
        def grow(tensors):
            tensors["output_norm.weight"] *= factor

        return logits(edited(grow), f"quant={quant}") / factor

    np.testing.assert_array_equal(scaled(2.0**24), scaled(1))


@pytest.mark.parametrize("quant", QUANTS)
def test_activations_of_3000_and_one_of_ten_million(logits, edited, quant):
    def spike(tensors):
        tensors["blk.1.ffn_norm.weight"][:] = 3000
        tensors["blk.1.ffn_norm.weight"][5] = 1e7

    def rounding_error(model):
        return relative_error(logits(model, f"quant={quant}"), logits(model))

    assert rounding_error(edited(spike)) <= 2 * rounding_error(edited(lambda tensors: None))


@pytest.mark.parametrize("matrix", ["attn_k", "attn_v"])
def test_keys_and_values_past_the_f16_range_saturate_only_in_f16(logits, edited, matrix):
    def grow(tensors):
        tensors[f"blk.1.{matrix}.weight"] *= 1e6

    model = edited(grow)
    exact, saturated = logits(model, "cache=f32"), logits(model, "cache=f16")
    assert np.isfinite(saturated).all()
    assert relative_error(logits(model), exact) < 0.01 < relative_error(saturated, exact)
    np.testing.assert_array_equal(logits(model, "cache=f16", "isa=scalar"), saturated)


@pytest.mark.parametrize(
    "name",
    ["output", "blk.0.attn_norm"]
    + [f"blk.1.{part}" for part in ("attn_q", "attn_k", "attn_v", "attn_output")]
    + [f"blk.2.{part}" for part in ("ffn_gate", "ffn_up", "ffn_down")],
)
def test_one_weight_that_is_not_finite_is_an_error(logits, edited, name):
    for value, cache in (np.inf, "f16"), (-np.inf, "f32"), (np.nan, "i16"), (np.inf, "q8_0"):
        model = edited(lambda tensors, value=value: tensors[f"{name}.weight"].put(7, value))
        assert "damaged" in logits(model, f"cache={cache}", status=1)


def test_every_type_runs_alike_in_both_byte_orders(quern, logits, tiny_model, tmp_path):
    little = tmp_path / "little.gguf"
    decoded = write_every_type(tiny_model(), little)
    quern("convert", little, "--outfile", tmp_path / "big.gguf", "--bigendian")
    ours = logits(little)
    np.testing.assert_array_equal(logits(tmp_path / "big.gguf"), ours)

    # What remains against the gguf package's decoding is the rounding of activations to 8 bits.
    reference = logits(rewrite(tiny_model(), tmp_path / "f32.gguf", lambda t: t | decoded))
    assert relative_error(ours, reference) < 0.03


@pytest.mark.parametrize("cache", ["i16", "q8_0"])
def test_outlier_channels_of_keys_cost_an_integer_cache_little(logits, edited, cache):
    """Both models compute the same function."""

    def add_outliers(tensors):
        for name, values in tensors.items():
            factor = {"attn_k": 512, "attn_q": 1 / 512}.get(name.split(".")[-2])
            if factor:
                values.reshape(-1, 64, values.shape[-1])[:, 50:52] *= factor

    def rounding_error(model):
        return relative_error(logits(model, f"cache={cache}"), logits(model, "cache=f32"))

    assert rounding_error(edited(add_outliers)) < 2 * rounding_error(edited(lambda tensors: None))


def test_a_q8_0_cache_spreads_an_outlier_channel_of_the_values(logits, edited):
    """The outlier makes a head 4 times as long, but its largest value 13 times as large."""

    def add_outliers(tensors):
        for name, values in tensors.items():
            if name.endswith("attn_v.weight"):
                values[5::64] *= 32
            elif name.endswith("attn_output.weight"):
                values[:, 5::64] /= 32

    def rounding_error(model):
        return relative_error(logits(model, "cache=q8_0"), logits(model, "cache=f32"))

    assert rounding_error(edited(add_outliers)) < 4 * rounding_error(edited(lambda tensors: None))


def test_keys_that_are_mostly_zeros_lose_nothing_to_a_biased_channel(logits, edited):
    def prune(tensors):
        for name, values in list(tensors.items()):
            if name.endswith("attn_k.weight"):
                values.reshape(-1, 64, values.shape[-1])[:, 28:] = 0
                is_biased = np.arange(len(values)) % 64 >= 62
                tensors[name.replace("weight", "bias")] = is_biased.astype(np.float32)

    model = edited(prune)
    exact = logits(model, "cache=f32")
    errors = [relative_error(logits(model, f"cache={cache}"), exact) for cache in ("i16", "f16")]
    assert errors[0] < 2 * errors[1]
