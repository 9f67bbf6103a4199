"""Vision towers, without a reference: the same bits however they run, and odd or damaged files."""

import functools

import numpy as np
import pytest
from model_files import edited, keys_of, renamed
from tower_runs import Towers, crop_for, picture
from vision_families import VISION_MODELS

# One for each kind of tower.
NAMES = "idefics3", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "gemma3", "gemma4", "gemma4 experts"
NAMES += "gemma4_unified", "mistral3"


@pytest.fixture(scope="module")
def mmproj(run, build_dir, tmp_path_factory):
    @functools.cache
    def convert(name, kind="f32"):
        scratch = tmp_path_factory.mktemp("mmproj")
        folder = VISION_MODELS[name].write(scratch / "model")
        return Towers(run, build_dir, scratch).convert(folder, kind)

    return convert


@pytest.fixture(scope="module")
def instruction_sets(quern):
    """The error for an unknown one lists them."""
    error = quern("check", "--isa", "none", status=1).err
    return error.split("choose from:")[1].split("(")[0].split()


def distance(rows, expected):
    return np.linalg.norm(rows - expected) / np.linalg.norm(expected)


# Each bound is some steps of the type: 2^-11 for F16, and 2^-7 of a block's largest for Q8_0.
@pytest.mark.parametrize(("kind", "bound"), [("f32", 0), ("f16", 2**-8), ("q8_0", 2**-4)])
@pytest.mark.parametrize("name", NAMES)
def test_rows_keep_their_bits(towers, mmproj, instruction_sets, name, kind, bound):
    pixels = picture(240, 144) if name.startswith("gemma4") else crop_for(name)
    rows = functools.partial(towers.rows, mmproj(name, kind), pixels, f"exact={int(not bound)}")
    usual = rows()
    assert distance(usual, towers.rows(mmproj(name), pixels, "exact=1")) <= bound
    np.testing.assert_array_equal(rows("work=1", "passes=2"), np.tile(usual, 2))
    np.testing.assert_array_equal(rows("work=7000000", "threads=3"), usual)
    for isa in instruction_sets:
        np.testing.assert_array_equal(rows(f"isa={isa}"), usual, isa)


@pytest.mark.parametrize("name", ["qwen2_5_vl", "qwen3_vl"])
def test_a_large_image_is_cut_into_short_pieces(towers, mmproj, name):
    side = 28 if name == "qwen2_5_vl" else 32
    path, pixels, work = mmproj(name, "f16"), picture(23 * side, 18 * side), 30_000_000
    whole = towers.rows(path, pixels)
    np.testing.assert_array_equal(towers.rows(path, pixels, f"work={work}"), whole)
    assert work / 2 < towers.report["longest"] <= work < towers.report["work"] / 50


def swap_ffn(tensors):
    return renamed(tensors, ("ffn_up", "ffn_?"), ("ffn_down", "ffn_up"), ("ffn_?", "ffn_down"))


def add_audio(tensors):
    return tensors | {name: np.ones((2, 32), np.float32) for name in ("a.conv1d", "mm.a.fc.weight")}


def split_qkv(tensors):
    for name in [name for name in tensors if "attn_qkv" in name]:
        for part, values in zip("qkv", np.split(tensors.pop(name), 3), strict=True):
            tensors[name.replace("qkv", part)] = values
    return tensors


@pytest.mark.parametrize(
    ("name", "keys", "change"),
    [
        ("idefics3", {}, swap_ffn),
        ("gemma3", {"use_gelu": None}, swap_ffn),
        ("qwen2_vl", {"vision.feed_forward_length": 0, "vision.projection_dim": 0}, swap_ffn),
        ("qwen2_5_vl", {"projector_type": "qwen2.5o", "has_audio_encoder": True}, add_audio),
        ("qwen3_vl", {"vision.is_deepstack_layers": None}, split_qkv),
        ("gemma4", {"audio.projector_type": "gemma4a", "use_gelu": None}, add_audio),
        ("mistral3", {"use_silu": None}, dict),
    ],
)
def test_other_converters_spellings(towers, mmproj, name, keys, change):
    expected = towers.rows(mmproj(name), crop_for(name))
    other = edited(mmproj(name), keys, change)
    np.testing.assert_array_equal(towers.rows(other, crop_for(name)), expected)


@pytest.mark.parametrize(
    ("name", "key", "value", "cause"),
    [
        ("idefics3", "projector_type", "resampler", "type 'resampler' are not supported"),
        ("idefics3", "projector_type", None, "lacks the key clip.projector_type"),
        ("idefics3", "projector_type", 3, "clip.projector_type"),
        ("idefics3", "has_vision_encoder", False, "not for images"),
        ("idefics3", "use_silu", True, "both set"),
        ("idefics3", "vision.patch_size", 0, "patch_size is 0"),
        ("idefics3", "vision.patch_size", 8, "v.patch_embd.weight is 16 x 16 x 3 x 96"),
        ("idefics3", "vision.image_size", 8, "whole number of tokens"),
        ("idefics3", "vision.image_size", 256, "v.position_embd.weight is 96 x 64"),
        ("idefics3", "vision.projector.scale_factor", 4, "mm.model.fc.weight is 384 x 128"),
        ("idefics3", "vision.embedding_length", None, "lacks the key clip.vision.embedding_length"),
        ("idefics3", "vision.block_count", 1, "v.blk.1."),
        ("idefics3", "vision.block_count", 3, "lacks the tensor v.blk.2."),
        ("idefics3", "vision.block_count", 2**31 - 1, "block_count is 2147483647"),
        ("idefics3", "vision.attention.head_count", 0, "head_count is 0"),
        ("idefics3", "vision.attention.head_count", 7, "heads of 13 channels"),
        ("idefics3", "vision.attention.head_count_kv", 3, "must divide"),
        ("idefics3", "vision.attention.layer_norm_epsilon", -1.0, "must be positive"),
        ("idefics3", "vision.image_std", [0.5, 0.0, 0.5], "image_std holds an impossible"),
        ("idefics3", "vision.image_mean", [0.5], "three colours"),
        ("idefics3", "vision.image_mean", ["r", "g", "b"], "image_mean holds an impossible"),
        ("idefics3", "vision.feature_layer", [0], "feature_layer is not supported"),
        ("qwen2_vl", "vision.n_wa_pattern", 2, "n_wa_pattern is 2"),
        ("qwen2_vl", "vision.attention.head_count", 16, "heads of 6 channels"),
        ("qwen2_5_vl", "vision.n_wa_pattern", None, "lacks the key clip.vision.n_wa_pattern"),
        ("qwen2_5_vl", "vision.window_size", 20, "smaller than a token"),
        ("qwen3_vl", "vision.is_deepstack_layers", [True, False, False], "does not agree"),
        ("qwen3_vl", "vision.is_deepstack_layers", [True], "for every layer"),
        ("gemma4_unified", "vision.block_count", 1, "block_count is 1"),
    ],
)
def test_a_damaged_key_is_refused(towers, mmproj, name, key, value, cause):
    assert cause in towers.refusal(edited(mmproj(name), {key: value}), crop_for(name))


@pytest.mark.parametrize("name", NAMES)
def test_a_missing_or_misshapen_tensor_is_refused(towers, mmproj, name):
    path, random = mmproj(name), np.random.default_rng(1)

    def damage(tensors, removes):
        victim = random.choice(sorted(tensors))
        values = tensors.pop(victim)
        return tensors if removes else tensors | {victim: np.concatenate([values] * 2, axis=-1)}

    for removes in [True, False] * 3:
        damaged = edited(path, change=functools.partial(damage, removes=removes))
        assert "tensor" in towers.refusal(damaged, crop_for(name))


@pytest.mark.parametrize(
    ("name", "tensor", "change", "cause"),
    [
        ("idefics3", "v.blk.0.ls1.weight", lambda _: np.ones(96, np.float32), "v.blk.0.ls1.weight"),
        ("idefics3", "v.blk.0.ffn_up.weight", lambda x: x.astype(np.int32), "holds integers"),
        ("idefics3", "v.patch_embd.weight", lambda x: x * np.inf, "not finite"),
        ("idefics3", "v.blk.0.attn_k.weight", lambda x: x * np.nan, "not finite"),
        ("qwen3_vl", "v.deepstack.1.fc2.bias", lambda x: x * np.nan, "not finite"),
        ("gemma4", "v.blk.0.ffn_gate.weight", lambda x: x * np.nan, "not finite"),
        ("gemma4", "v.blk.0.ffn_gate.input_max", lambda x: x * np.nan, "bounds"),
        ("gemma4", "v.blk.0.ffn_gate.output_max", lambda x: x - 9, "bounds"),
        ("gemma4", "v.position_embd.weight", lambda x: x[:, :29].copy(), "30 patches along a side"),
        ("mistral3", "v.token_embd.img_break", lambda x: x * np.inf, "not finite"),
    ],
)
def test_a_damaged_tensor_is_refused(towers, mmproj, name, tensor, change, cause):
    damaged = edited(mmproj(name), change=lambda old: old | {tensor: change(old.get(tensor))})
    assert cause in towers.refusal(damaged, crop_for(name))


def test_a_tower_of_one_size_refuses_another(towers, mmproj):
    assert keys_of(mmproj("idefics3"))["clip.vision.image_size"] == 128
    assert "of 128 x 96 pixels" in towers.refusal(mmproj("idefics3"), picture(128, 96))
