"""Weights that are read from their files on demand give the bits of resident ones."""

import json

import pytest
from family_files import DECODERS, ENCODERS
from quantized_folders import FORMATS, quantizer, write_pair
from rotated_files import rotated, scaled
from test_adapter_families import adapt

MODELS = DECODERS | ENCODERS


@pytest.fixture
def sweep(run, build_dir):
    """Runs a model within several limits, and checks that the last is the least and is paged."""

    def compare(source, *options, build=build_dir):
        lines = run(build / "tests/paged", source, *options).out.splitlines()
        whole, *limited = map(json.loads, lines)
        assert whole["read"] == 0
        for one in limited:
            assert (one["results"], one["weights"]) == (whole["results"], whole["weights"]), one
            assert one["bytes"] <= one["limit"], one
            assert (one["misses"] > 0) == (one["experts"] > 0), one
        assert 0 < limited[-1]["streamed"] < limited[-1]["read"]
        return [whole, *limited]

    return compare


@pytest.mark.parametrize("name", MODELS)
def test_every_family_keeps_its_bits(sweep, runs, tmp_path, name):
    folder = MODELS[name].write(tmp_path / "model")
    sweep(folder)
    sweep(runs.convert(folder), *([] if "mxfp4" in name else ["quant=Q8_0"]))


@pytest.mark.parametrize(
    "kind",
    ["Q4_K_M", "MXFP4_MOE", "IQ4_XS", "Q2_K", pytest.param("BF16", marks=pytest.mark.threads)],
)
def test_types_keep_their_bits_in_shards(sweep, quern, tiny_model, tmp_path, kind):
    """These reads are large enough to bypass the page cache."""
    quern("quantize", tiny_model("tiny-qwen3moe"), tmp_path / "whole.gguf", kind, 1)
    quern("split", "--split-max-tensors", 5, tmp_path / "whole.gguf", tmp_path / "shard")
    assert sweep(min(tmp_path.glob("shard-*")))[-1]["experts"]


@pytest.mark.parametrize("name", ["fp8 by tensor", "nvfp4", "awq"])
def test_a_quantized_folder_keeps_its_scales(sweep, tmp_path, name):
    folder, _ = write_pair(tmp_path, DECODERS["qwen3moe"], quantizer(name), FORMATS[name][0], dict)
    assert sweep(folder)[-1]["experts"]


@pytest.mark.parametrize("name", ["qwen3moe", "gemma4"])
def test_an_adapter_applies_to_paged_weights(sweep, tmp_path, name):
    base, adapter, _ = adapt(DECODERS[name], tmp_path)
    assert sweep(base, f"lora={adapter}")[0]["results"] != sweep(base)[0]["results"]


@pytest.mark.parametrize("change", [rotated, scaled])
def test_rotations_and_scales_apply_to_paged_weights(sweep, runs, tmp_path, change):
    assert sweep(change(runs.convert(DECODERS["qwen3moe"].write(tmp_path / "model"))))[-1][
        "experts"
    ]


@pytest.mark.parametrize(
    "host", ["native", pytest.param("s390x", marks=[pytest.mark.full, pytest.mark.emulated])]
)
def test_either_byte_order_keeps_its_bits(sweep, quern, emulated, tmp_path, host):
    little, big = tmp_path / "little.gguf", tmp_path / "big.gguf"
    quern(
        "convert", DECODERS["qwen3moe"].write(tmp_path / "model"), "-o", little, "--outtype", "f16"
    )
    quern("convert", little, "-o", big, "--bigendian")
    build = {} if host == "native" else {"build": emulated(host)}
    for source, options in (big, []), (little, ["quant=Q8_0"]):
        expected = sweep(little, *options)[0]
        assert sweep(source, *options, **build)[0] == expected
