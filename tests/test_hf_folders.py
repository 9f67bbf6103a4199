"""Hugging Face folders: their settings, their layouts and their faults."""

import json
import math
import pickle
import random
import re
import struct
import zipfile

import numpy as np
import pytest
from model_files import (
    ABSENT,
    CONFIG,
    assert_same_tensors,
    keys_of,
    random_weights,
    tensors_of,
    write_folder,
)
from pytorch_files import pickled_tensors, write_archive
from safetensors.numpy import save_file


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "a [model]"


@pytest.fixture
def converted(quern, tmp_path):
    def convert(source):
        quern("convert", source, "--outfile", tmp_path / "out.gguf")
        return tmp_path / "out.gguf"

    return convert


@pytest.fixture
def refusal(quern):
    return lambda source: quern("run", source, "-p", "a", "-n", 1, "-no-cnv", status=1).err


@pytest.fixture(scope="module")
def plain_tensors(quern, tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("plain"))
    quern("convert", folder, "--outfile", folder / "out.gguf")
    return tensors_of(folder / "out.gguf")


def test_tensors_take_gguf_names_and_order(plain_tensors):
    weights = random_weights()
    assert len(plain_tensors) == len(weights)
    assert plain_tensors["output_norm.weight"].dtype == np.float32
    assert plain_tensors["output.weight"].dtype == np.float16
    keys = weights["model.layers.1.self_attn.k_proj.weight"]
    expected = {
        "output_norm.weight": weights["model.norm.weight"],
        "blk.1.ffn_down.weight": weights["model.layers.1.mlp.down_proj.weight"],
        "blk.1.attn_k.weight": keys.reshape(2, 2, 8, 64).swapaxes(1, 2).reshape(32, 64),
    }
    assert_same_tensors({name: plain_tensors[name] for name in expected}, expected)


YARN = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 128}
YARN_KEYS = {
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 4,
    "rope.scaling.original_context_length": 128,
}
THETA = {"rope.freq_base": 5e5}
HALF = {"rope.dimension_count": 8}
WINDOW = "attention.sliding_window"
SETTINGS = [
    ({}, {"rope.freq_base": 1e4, "rope.dimension_count": 16, "rope.scaling.type": None}),
    ({"rope_theta": 500000}, THETA),
    ({"rotary_emb_base": 5e5}, THETA),
    ({"rope_theta": 1, "rope_parameters": {"rope_theta": 5e5}}, THETA),
    ({"rope_parameters": {"full_attention": {"rope_theta": 5e5}, "sliding_attention": {}}}, THETA),
    ({"partial_rotary_factor": 0.5}, HALF),
    ({"rope_pct": 0.5}, HALF),
    ({"rope_parameters": {"partial_rotary_factor": 0.5}}, HALF),
    ({"rope_scaling": {"type": "linear", "factor": 2}}, {"rope.scaling.factor": 2}),
    ({"rope_scaling": YARN}, YARN_KEYS),
    ({"rope_scaling": YARN, "rope_parameters": None}, YARN_KEYS),
    ({"rope_scaling": None, "rope_parameters": YARN}, YARN_KEYS),
    ({"rope_scaling": YARN, "rope_parameters": YARN | {"factor": 4.0}}, YARN_KEYS),
    (
        {"rope_scaling": YARN, "rope_parameters": {"rope_type": "default", "rope_theta": 5e5}},
        YARN_KEYS | THETA,
    ),
    ({"rope_scaling": {"type": "yarn"}, "original_max_position_embeddings": 128}, YARN_KEYS),
    ({"rope_scaling": YARN | {"attn_factor": 0.875}}, {"rope.scaling.attn_factor": 0.875}),
    (
        {"rope_scaling": {"type": "su", "short_factor": [1] * 8, "long_factor": [2] * 8}}
        | {"original_max_position_embeddings": 128},
        {"rope.scaling.type": "longrope", "rope.scaling.attn_factor": math.sqrt(1 + 2 / 7)},
    ),
    (
        {"model_type": "llava", "hidden_size": 7, "rope_theta": 5e5, "text_config": CONFIG},
        THETA | {"embedding_length": 64},
    ),
    ({"rms_norm_eps": 1e-3}, {"attention.layer_norm_rms_epsilon": 1e-3}),
    ({"model_type": "mistral", "sliding_window": 32}, {WINDOW: 32}),
    ({"model_type": "mistral", "sliding_window": None}, {WINDOW: None}),
    ({"model_type": "qwen2", "sliding_window": 32, "use_sliding_window": False}, {WINDOW: None}),
    (
        {"model_type": "qwen2", "sliding_window": 32, "use_sliding_window": True}
        | {"max_window_layers": 2},
        {WINDOW: None},
    ),
    ({"rope_interleaved": False, "logit_scale": 1.0, "clip_qkv": None}, {"block_count": 2}),
]


@pytest.mark.parametrize(("config", "expected"), SETTINGS)
def test_a_setting_reaches_the_file(converted, folder, config, expected):
    keys = keys_of(converted(write_folder(folder, **config)))
    architecture = keys["general.architecture"]
    assert {key: keys.get(f"{architecture}.{key}") for key in expected} == pytest.approx(expected)


REFUSED_SETTINGS = [
    ("hidden_act", {"hidden_act": "gelu"}),
    ("quantization_config", {"quantization_config": {"quant_method": "bitsandbytes"}}),
    ("'gemma9'", {"model_type": "gemma9"}),
    ("model_type is missing", {"model_type": ABSENT}),
    ("hidden_size is missing", {"hidden_size": ABSENT}),
    ("num_attention_heads is 0", {"num_attention_heads": 0}),
    ('rope_theta is "big"', {"rope_theta": "big"}),
    ("rms_norm_eps is NaN", {"rms_norm_eps": math.nan}),
    ("expert_weights_scale", {"expert_weights_scale": 2.5}),
    ("final_logit_softcapping", {"text_config": {"final_logit_softcapping": 30}}),
    ("rope_interleaved", {"rope_interleaved": True}),
    ("is_causal", {"is_causal": False}),
    ("SequenceClassification", {"architectures": ["LlamaForSequenceClassification"]}),
    (
        "use_sliding_window",
        {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 9},
    ),
    ("layer_types", {"sliding_window": 9, "layer_types": ["full_attention", "sliding_attention"]}),
    ("linear_attention", {"layer_types": ["full_attention", "linear_attention"]}),
    ("'dynamic'", {"rope_scaling": {"type": "dynamic", "factor": 2}}),
    ("no rope_type", {"rope_scaling": {"factor": 2}}),
    ("no factor", {"rope_scaling": {"type": "linear"}}),
    ("long_mscale", {"rope_scaling": {"type": "longrope", "long_mscale": 1.2}}),
    ("mscale", {"rope_scaling": YARN | {"mscale": 0.7}}),
    ("extrapolation_factor", {"rope_scaling": YARN | {"extrapolation_factor": 0.5}}),
    ("short_factor should list 8", {"rope_scaling": {"type": "longrope", "short_factor": [1]}}),
    ("disagree about factor", {"rope_scaling": YARN, "rope_parameters": YARN | {"factor": 2}}),
    ("disagree about rope_type", {"rope_scaling": YARN, "rope_parameters": {"type": "llama3"}}),
    ("partial_rotary_factor", {"partial_rotary_factor": 0.2}),
    ("does not fit the weights", {"intermediate_size": 128}),
    ("model.layers.2.input_layernorm.weight is missing", {"num_hidden_layers": 3}),
    ("over the limit of 512", {"num_hidden_layers": 2**31 - 1}),
]


@pytest.mark.parametrize(
    ("cause", "config"), REFUSED_SETTINGS, ids=[c for c, _ in REFUSED_SETTINGS]
)
def test_a_setting_is_refused_by_name(refusal, folder, cause, config):
    assert cause in refusal(write_folder(folder, **config))


def with_generation(folder, **settings):
    (write_folder(folder) / "generation_config.json").write_text(json.dumps(settings))
    return folder


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"do_sample": True, "top_p": None}, {}),
        (
            {"temperature": 0.25, "top_k": 20, "top_p": 0.5, "min_p": 0, "repetition_penalty": 1.5},
            {"temp": 0.25, "top_k": 20, "top_p": 0.5, "min_p": 0, "penalty_repeat": 1.5},
        ),
        ({"do_sample": False, "temperature": 0.75, "top_k": -1}, {"temp": 0, "top_k": -1}),
        ({"presence_penalty": 1.5, "mirostat": 2}, {"penalty_present": 1.5, "mirostat": 2}),
    ],
)
def test_sampling_settings_survive_quantizing(quern, converted, folder, settings, expected):
    quantized = folder.with_name("q8_0.gguf")
    quern("quantize", converted(with_generation(folder, **settings)), quantized, "Q8_0", 1)
    keys = {key: value for key, value in keys_of(quantized).items() if ".sampling." in key}
    assert keys == {f"general.sampling.{key}": value for key, value in expected.items()}


def test_a_sampling_setting_that_cannot_be_kept_is_named(quern, folder):
    for name, value in ("top_k", 0.5), ("top_k", False), ("temperature", "0.7"):
        assert f"{name} is ignored" in quern("info", with_generation(folder, **{name: value})).err
    said = quern("info", with_generation(folder, num_beams=1, no_repeat_ngram_size=3)).err
    assert "no_repeat_ngram_size" in said
    assert "num_beams" not in said


def without(name):
    return {other: values for other, values in random_weights().items() if other != name}


def test_tied_embeddings(converted, refusal, folder, plain_tensors):
    def has_output(weights, tie):
        tensors = tensors_of(converted(write_folder(folder, weights, tie_word_embeddings=tie)))
        np.testing.assert_array_equal(tensors["token_embd.weight"], embedding)
        return "output.weight" in tensors

    embedding = plain_tensors["token_embd.weight"]
    copied = {"lm_head.weight": embedding.copy()}
    assert not has_output(without("lm_head.weight"), True)
    assert not has_output(without("lm_head.weight"), ABSENT)
    assert not has_output(without("model.embed_tokens.weight") | copied, True)
    assert not has_output(random_weights() | copied, True)
    copied["lm_head.weight"][-1, -1] += 1
    assert has_output(random_weights() | copied, True)
    error = refusal(write_folder(folder, without("lm_head.weight"), tie_word_embeddings=False))
    assert "tie_word_embeddings is false, but the tensor lm_head.weight is missing" in error


@pytest.mark.parametrize(
    ("decoder", "head"),
    [("", ""), ("language_model.model.", "language_model."), ("model.language_model.", "")],
)
def test_other_roots_and_extra_tensors(converted, folder, plain_tensors, decoder, head):
    weights = {
        name.replace("model.", decoder) if name.startswith("model.") else head + name: values
        for name, values in random_weights().items()
    }
    weights |= {
        "vision_tower.patches.weight": np.ones((2, 3, 2, 2, 2), np.float32),
        "vision_tower.position_ids": np.arange(9),
        "vision_tower.empty": np.ones((0, 3), np.float32),
        f"{decoder}layers.0.self_attn.rotary_emb.inv_freq": np.ones(8, np.float32),
        f"{decoder}layers.2.eh_proj.weight": np.ones((4, 4), np.float32),
    }
    assert_same_tensors(tensors_of(converted(write_folder(folder, weights))), plain_tensors)


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("model.layers.1.self_attn.q_norm.weight", np.ones(16, np.float32), "has no place"),
        ("lm_head.bias", np.ones(288, np.float32), "has no place"),
        ("linear.weight", np.ones((8, 64), np.float32), "has no place"),
        ("model.embed_norm.weight", np.ones(64, np.float32), "has no place"),
        ("model.layers.0.mlp.up_proj.lora_A.default.weight", np.ones((2, 64)), "belongs to a LoRA"),
        ("model.layers.0.mlp.up_proj.weight", np.ones((96, 64), np.int8), "has the type I8"),
    ],
)
def test_a_tensor_that_cannot_be_used(refusal, folder, name, values, cause):
    assert f"{name} {cause}" in refusal(write_folder(folder, random_weights() | {name: values}))


def test_a_multimodal_models_tower_may_have_any_name(converted, folder, plain_tensors):
    weights = random_weights() | {"model.connector.proj.weight": np.ones((2, 2), np.float32)}
    assert_same_tensors(
        tensors_of(converted(write_folder(folder, weights, vision_config={}))), plain_tensors
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("^", "_orig_mod."),
        ("^", "module._orig_mod."),
        ("^", "base_model.model."),
        ("_proj", "_proj.base_layer"),
        ("mlp", "_checkpoint_wrapped_module.mlp"),
    ],
)
def test_a_training_wrappers_names(converted, folder, plain_tensors, old, new):
    weights = {re.sub(old, new, name): values for name, values in random_weights().items()}
    assert_same_tensors(tensors_of(converted(write_folder(folder, weights))), plain_tensors)


def test_an_unknown_wrapper_is_named(refusal, folder):
    weights = {f"student.{name}": values for name, values in random_weights().items()}
    assert "has student.model.embed_tokens.weight" in refusal(write_folder(folder, weights))


def write_shards(folder, names, index="model.safetensors.index.json"):
    write_folder(folder, {})
    weights = random_weights()
    places = {tensor: names[i % len(names)] for i, tensor in enumerate(weights)}
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        save_file({t: weights[t] for t in weights if places[t] == name}, folder / name)
    (folder / index).write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return folder


def test_an_index_with_odd_names(converted, folder, plain_tensors):
    names = ["model.safetensors-00001-of-00009.safetensors", "größe 2.st", "more/%s.safetensors"]
    write_shards(folder, names, "odd.safetensors.index.json")
    (folder / "consolidated.safetensors").write_text("never read")
    assert_same_tensors(tensors_of(converted(folder)), plain_tensors)


def test_old_weights_beside_new(converted, refusal, folder, plain_tensors):
    shard = "model-00001-of-00001.safetensors"
    older = {name: values * 2 for name, values in random_weights().items()}
    write_folder(write_shards(folder, [shard]), older)
    assert "in model.safetensors and in model.safetensors.index.json" in refusal(folder)
    assert_same_tensors(tensors_of(converted(write_folder(folder))), plain_tensors)
    (folder / shard).unlink()
    write_archive(folder, pickled_tensors(random_weights()))
    assert "in model.safetensors and in pytorch_model.bin" in refusal(write_folder(folder, older))
    wider = {name: x.astype(np.float32) * 1.0002 for name, x in random_weights().items()}
    assert tensors_of(converted(write_folder(folder, wider)))["output.weight"].dtype == np.float32


def test_missing_parts_are_named(refusal, folder):
    names = [f"model-0000{i}-of-00002.safetensors" for i in (1, 2)]
    (write_shards(folder, names) / names[1]).unlink()
    assert f"shard is missing: download {folder / names[1]}" in refusal(folder)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"x": "../outside.safetensors"}}))
    assert "not a file inside the folder" in refusal(folder)
    index.unlink()
    assert "no index" in refusal(folder)
    (folder / names[0]).unlink()
    assert "has no weights" in refusal(folder)
    (folder / "config.json").write_text('{"model_type": "lla')
    assert "config.json" in refusal(folder)


def test_damaged_safetensors(refusal, folder):
    path = write_folder(folder) / "model.safetensors"
    whole = path.read_bytes()
    for cause, contents in [
        ("empty", b""),
        ("Git LFS pointer", b"version https://git-lfs.github.com/spec/v1\n"),
        ("before the end of its header", whole[:100]),
        ("before the end of the tensor", whole[:-1]),
        ("not valid JSON", whole.replace(b'":{"', b'";{"', 1)),
        ("do not fit its shape", whole.replace(b"[288,64]", b"[288,32]", 1)),
        ("lacks a sound dtype, shape", whole.replace(b"[288,64]", b"[-28,64]", 1)),
    ]:
        path.write_bytes(contents)
        error = refusal(folder)
        assert cause in error
        assert "model.safetensors" in error


@pytest.mark.parametrize("order", ["little", "big"])
def test_pytorch_views_of_one_storage(converted, folder, plain_tensors, order):
    write_archive(folder, pickled_tensors(random_weights()), order)
    assert_same_tensors(tensors_of(converted(folder)), plain_tensors)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickle_is_never_run(refusal, folder, tmp_path, protocol):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    error = refusal(write_archive(folder, pickle.dumps({"weight": Trap()}, protocol)))
    assert "io.open" in error
    assert not (tmp_path / "sprung").exists()


def test_damaged_pytorch_files(refusal, folder):
    good = pickled_tensors(random_weights())
    transposed = pickled_tensors(random_weights(), lambda values: [1, 288][: values.ndim])
    assert "not contiguous" in refusal(write_archive(folder, transposed))
    assert "larger than its storage" in refusal(write_archive(folder, good, cut=-1))
    assert "compressed" in refusal(write_archive(folder, good, compression=zipfile.ZIP_DEFLATED))
    assert "no tensors" in refusal(write_archive(folder, pickle.dumps([1, 2.5, None], 2)))
    for code in good[:-9], b"\x80\2R.", b"\x80\2h\5.", b"\x80\2Nr\xff\xff\xff\xff.", b"(N\x86.":
        assert "pickle is malformed" in refusal(write_archive(folder, code))
    path = write_archive(folder, good) / "pytorch_model.bin"
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b"lm_head", b"lm_hexd"))
    assert "data.pkl cannot be read" in refusal(folder)
    sizes = whole.rindex(b"PK\1\2") + 20  # the storage's, as stored and as unpacked
    stored = struct.unpack_from("<I", whole, sizes)[0]
    for claimed in (stored, stored + 2), (2**30, 2**30):
        path.write_bytes(whole[:sizes] + struct.pack("<II", *claimed) + whole[sizes + 8 :])
        assert "data/0 has the wrong size" in refusal(folder)
    path.write_bytes(whole[:-200])
    assert "cut short" in refusal(folder)
    path.write_bytes(pickle.dumps(0x1950A86A20F9469CFC6C, 2))
    assert "before version 1.6" in refusal(folder)


def test_changed_bytes_never_crash_the_pickle_reader(quern, folder):
    good, chance = pickled_tensors(random_weights()), random.Random(1)
    for _ in range(60):
        code = bytearray(good)
        code[chance.randrange(300)] = chance.choice(b"().NQR]abehqstu}\x85\x87\x8a\x93\x94\xff")
        assert quern("info", write_archive(folder, code), status=None).status in (0, 1)
