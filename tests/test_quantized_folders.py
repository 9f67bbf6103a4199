"""Quantized folders give the values of their plain twins, and keep types that hold them."""

import json
from functools import partial

import numpy as np
import pytest
from family_files import DECODERS
from family_parts import TOKENS, Model
from quantized_folders import (
    FORMATS,
    FP8,
    GPTQ,
    MODELOPT,
    Packer,
    assert_same_weights,
    compressed,
    quantizer,
    types_in,
    write_pair,
)

FEW = TOKENS[:12]
QUERY = "model.layers.0.self_attn.q_proj"


def pair(runs, family, name, edit=dict, **changes):
    settings = FORMATS[name][0] | changes
    return write_pair(runs.scratch, DECODERS[family], quantizer(name), settings, edit)


def assert_near(runs, logits, plain):
    """Rounding to 8 bits sets the measure. It may flip a router's choice for a few tokens."""
    exact, rounded = runs.logits(plain, tokens=FEW), runs.logits(plain, "quant=q8_0", tokens=FEW)
    error, usual = (np.median(np.linalg.norm(own - exact, axis=1)) for own in (logits, rounded))
    assert error < 2 * usual


@pytest.mark.parametrize(
    ("family", "name"),
    [
        *(("llama", name) for name in FORMATS),
        # Stacked experts, reordered columns, fused matrices and transposed ones.
        *(("qwen3moe", name) for name in ("fp8 by tensor", "nvfp4", "awq")),
        *(("qwen35", name) for name in ("fp8 by tensor", "nvfp4", "gptq")),
        *(("qwen35moe", name) for name in ("fp8 by block", "fp8 by tensor")),
        ("phi3", "nvfp4"),
        ("gpt2", "fp8 by tensor"),
    ],
)
def test_a_folder_runs_and_converts(runs, family, name):
    folder, plain = pair(runs, family, name)
    assert_same_weights(runs, folder, plain)
    converted = runs.convert(folder)
    assert (
        types_in(runs, converted)["blk.0.ffn_up" + "_exps" * ("moe" in family) + ".weight"]
        == FORMATS[name][3]
    )
    logits = runs.logits(folder, tokens=FEW)
    np.testing.assert_array_equal(runs.logits(converted, tokens=FEW), logits)
    assert_near(runs, logits, plain)


def test_gemmas_own_scales_of_experts_join_the_weights_scales(runs):
    folder, plain = pair(runs, "gemma4 experts", "fp8 by tensor")
    for source in folder, runs.convert(folder):
        assert_near(runs, runs.logits(source, tokens=FEW), plain)


@pytest.mark.parametrize("name", ["fp8 by block", "fp8 by tensor", "nvfp4", "awq"])
def test_a_recipe_starts_from_the_exact_values(runs, name):
    folder, plain = pair(runs, "llama", name)
    logits = [runs.logits(source, "quant=q4_1", tokens=FEW) for source in (folder, plain)]
    np.testing.assert_array_equal(*logits)


@pytest.mark.parametrize("seed", range(12))
def test_integers_of_any_width_and_grouping(runs, seed):
    """The FFN is wide enough for several strips of rows."""
    random = np.random.default_rng(seed)
    options = {"bits": 2 + seed % 7, "group": int(random.choice([16, 32, 64, 4096]))}
    options |= {"symmetric": seed % 3 == 0, "shuffled": seed % 4 == 1}
    if seed % 2:
        version = str(random.choice(["gptq", "gptq_v2"]))
        quantize = partial(Packer(seed).gptq, lowered=version == "gptq", **options)
        settings = GPTQ | {"bits": options["bits"], "group_size": options["group"]}
        settings |= {"sym": options["symmetric"], "desc_act": options["shuffled"]}
        settings["checkpoint_format"] = version
    else:
        options["shuffled"] = seed % 8 == 2
        quantize = partial(Packer(seed).packed, **options)
        settings = compressed(
            num_bits=options["bits"], group_size=options["group"], symmetric=options["symmetric"]
        )
    llama = DECODERS["llama"]
    wide = {
        name: (tuple(1056 if size == 96 else size for size in shape), *rest)
        for name, (shape, *rest) in llama.tensors.items()
    }
    model = Model(llama.config | {"intermediate_size": 1056}, wide)
    assert_same_weights(runs, *write_pair(runs.scratch, model, quantize, settings))


@pytest.mark.parametrize(
    ("name", "file", "settings"),
    [
        ("nvfp4", "hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4"}}),
        ("gptq", "quantize_config.json", {"bits": 4, "group_size": 32}),
        ("awq", "quant_config.json", {"w_bit": 4, "version": "GEMM"}),
    ],
)
def test_settings_in_a_file_of_their_own(runs, name, file, settings):
    folder, plain = pair(runs, "llama", name)
    config = json.loads((folder / "config.json").read_text())
    del config["quantization_config"]
    (folder / "config.json").write_text(json.dumps(config))
    (folder / file).write_text(json.dumps(settings))
    assert_same_weights(runs, folder, plain)


def test_formats_may_be_mixed(runs):
    packer = Packer()

    def quantize(values):
        return (packer.fp8 if len(values) == 128 else packer.nvfp4)(values)

    settings = MODELOPT | {"quant_algo": "MIXED_PRECISION"}
    folder, plain = write_pair(runs.scratch, DECODERS["qwen3"], quantize, settings)
    assert_same_weights(runs, folder, plain)
    assert set(types_in(runs, folder).values()) == {"F32", "F8_E4M3", "NVFP4"}


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ({"bits": 4}, "quant_method is missing"),
        (FP8 | {"weight_block_size": [128]}, "weight_block_size"),
        (MODELOPT | {"quant_algo": "NVFP4_AWQ"}, "NVFP4_AWQ"),
        (MODELOPT | {"quantized_layers": {"head": {"quant_algo": "W4A8_AWQ"}}}, "W4A8_AWQ"),
        (GPTQ | {"checkpoint_format": "marlin"}, "marlin"),
        (GPTQ | {"bits": 16}, "bits is 16"),
        ({"quant_method": "awq", "version": "gemv"}, "gemv"),
        (compressed() | {"format": "marlin-24"}, "marlin-24"),
        (compressed(type="float", num_bits=6), "num_bits is 6"),
        (compressed() | {"transform_config": {"config_groups": {}}}, "transform_config"),
        (compressed() | {"sparsity_config": {"format": "sparse-bitmask"}}, "sparse-bitmask"),
    ],
)
def test_other_methods_are_refused_by_name(runs, settings, named):
    folder = DECODERS["llama"].write(runs.scratch / "model", quantization_config=settings)
    (folder / "model.safetensors").unlink()
    assert named in runs.refusal(folder)


@pytest.mark.parametrize(
    ("name", "suffix", "change", "message"),
    [
        ("fp8 by block", ".weight_scale_inv", None, "lacks its scales"),
        ("fp8 by block", ".weight_scale_inv", lambda a: a[:2], "do not fit a weight"),
        ("fp8 by block", ".weight_scale_inv", np.int32, "has the type I32"),
        ("fp8 by tensor", ".weight_scale_inv", lambda a: a * np.nan, "is damaged"),
        ("nvfp4", ".weight_scale", lambda a: (a[0], a[1] | 127), "NVFP4 cannot hold"),
        ("nvfp4", ".weight_scale_2", None, "lacks its weight_scale_2"),
        ("nvfp4", ".weight_scale_2", lambda a: a.repeat(3), "has 3 scales"),
        ("nvfp4", ".pre_quant_scale", lambda _: np.ones(128, np.float32), "has no place"),
        ("gptq", ".qzeros", None, "lacks its qzeros"),
        ("gptq", ".qzeros", np.zeros_like, "zero point of 1"),
        ("gptq", ".qzeros", lambda a: a[:1], "its weight makes it 4 x 16"),
        ("gptq", ".g_idx", np.flip, "desc_act"),
        ("gptq act-order", ".g_idx", lambda a: a + 1, "a group that has no scale"),
        ("awq", ".scales", lambda a: a * np.inf, "Q5_0 cannot hold"),
        ("packed", ".weight_shape", lambda a: 2 * a, "fits no num_bits"),
    ],
)
def test_a_faulty_part_is_named(runs, name, suffix, change, message):
    def edit(arrays):
        old = arrays.pop(QUERY + suffix, None)
        return arrays | ({QUERY + suffix: change(old)} if change else {})

    refusal = runs.refusal(pair(runs, "llama", name, edit)[0])
    assert message in refusal
    assert QUERY in refusal


def test_a_rotated_folder_is_refused(runs):
    folder = DECODERS["llama"].write(runs.scratch / "model")
    (folder / "hadamard_packing.json").write_text("{}")
    assert "hadamard_packing.json" in runs.refusal(folder)
