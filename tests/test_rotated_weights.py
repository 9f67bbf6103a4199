"""Files with rotated weights, or with scales beside their weights, give their sources' logits."""

import numpy as np
import pytest
from family_files import DECODERS
from family_parts import TOKENS
from rotated_files import rotated, scaled

FEW = TOKENS[:12]


@pytest.fixture
def source(runs):
    return lambda family: runs.convert(DECODERS[family].write(runs.scratch / "model"))


def assert_alike(runs, changed, plain, *options, tokens=FEW):
    actual = runs.logits(changed, *options, tokens=tokens)
    np.testing.assert_allclose(actual, runs.logits(plain, tokens=tokens), atol=1e-4)


@pytest.mark.parametrize("change", [rotated, scaled])
@pytest.mark.parametrize("family", ["llama", "qwen3moe", "qwen35", "qwen35moe"])
def test_logits_are_unchanged(runs, source, family, change):
    plain = source(family)
    assert_alike(runs, change(plain), plain)


@pytest.mark.parametrize("block", [1, 2, 4, 8])
def test_small_blocks_without_signs(runs, source, block):
    plain = source("llama")
    assert_alike(runs, rotated(plain, block, signed=False), plain)


@pytest.mark.parametrize("change", [rotated, scaled])
def test_on_a_gpu(runs, source, change, monkeypatch, build_dir):
    monkeypatch.setenv("QUERN_GPU_PLUGIN", str(build_dir / "tests/libquern-host.so"))
    plain, tokens = source("qwen3moe"), FEW[:3]
    changed = change(plain)
    assert_alike(runs, changed, plain, "gpu_layers=99", tokens=tokens)
    # A GPU sums in another order, so equal bits would mean that it was not used.
    on_cpu = runs.logits(changed, tokens=tokens)
    assert (runs.logits(changed, "gpu_layers=99", tokens=tokens) != on_cpu).any()


@pytest.mark.parametrize("change", [rotated, scaled])
def test_quantizing_keeps_the_change(runs, source, change):
    plain, quantized = source("llama"), runs.scratch / "q8_0.gguf"
    changed, expected = change(plain), runs.logits(plain, tokens=FEW)
    runs.quern("quantize", changed, quantized, "Q8_0", 1)
    for logits in (
        runs.logits(quantized, tokens=FEW),
        runs.logits(changed, "quant=q8_0", tokens=FEW),
    ):
        assert np.linalg.norm(logits - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3}, "version must be 1"),
        ({"version": None}, "prism.hadamard."),
        ({"version": 2, "tied_output": True}, "tied_output"),
        ({"block_size": 48}, "power of two"),
        ({"block_size": 64}, "does not divide the 96 columns"),
        ({"transform": "dct"}, "transform is dct"),
        ({"axis": None}, "axis is missing"),
        ({"sign_widths": [96]}, "sign_values must have"),
        ({"sign_widths": [224]}, "sign_widths lacks 128"),
        ({"weight_names": ["output.weight"] * 2}, "twice"),
        ({"weight_names": ["blk.7.attn_q.weight"]}, "which the model lacks"),
        ({"weight_names": ["blk.0.attn_norm.weight"]}, "lists blk.0.attn_norm.weight"),
        ({"inverse_weight_names": ["output.weight"]}, "lists output.weight"),
        ({"seed": 5}, "prism.hadamard.seed"),
    ],
)
def test_a_rotation_that_is_not_understood_is_refused(runs, source, changes, message):
    assert message in runs.refusal(rotated(source("llama"), **changes))


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("blk.0.attn_q.scale", [1, 2], "has 2 scales"),
        ("blk.0.attn_q.scale", [np.inf], "is damaged"),
        ("blk.0.attn_norm.scale", [2], "has no place"),
    ],
)
def test_a_faulty_scale_is_refused(runs, source, name, values, message):
    refusal = runs.refusal(scaled(source("llama"), {name: np.float32(values)}))
    assert name in refusal
    assert message in refusal
