"""GGUF files as llama.cpp's converter and Ollama write them: each part is used, or refused by name.

Each variant is held to the file that test_family_references.py compares with transformers.
"""

import math

import numpy as np
import pytest
from family_files import DECODERS, ENCODERS, RERANKERS, gemma3, gpt_oss
from family_files import feed_forward as dense_network
from family_parts import TOKENS
from family_runs import QUERY, TEXT
from hybrid_families import qwen35
from model_files import edited, renamed, tensors_of

MODELS = DECODERS | ENCODERS
EPSILON = "attention.layer_norm_rms_epsilon"
NO_SCALING = {"rope.scaling.type": None, "rope.scaling.factor": None}
VECTOR = np.ones(128, np.float32)


@pytest.fixture
def convert(runs, tmp_path):
    return lambda model, **config: runs.convert(model.write(tmp_path / "model", **config))


@pytest.fixture
def assert_alike(runs, convert):
    """Edits a model's file, and expects the same bits from it."""

    def check(model, *edits, **config):
        def results(path):
            is_encoder = "type_vocab_size" in model.config
            return runs.states(path) if is_encoder else runs.logits(path, tokens=TOKENS[:45])

        plain = convert(model, **config)
        np.testing.assert_array_equal(results(edited(plain, *edits)), results(plain))

    return check


def merging(whole, *parts, join=np.concatenate):
    def merge(tensors):
        for name in [name for name in tensors if f".{parts[0]}." in name]:
            pieces = [tensors.pop(name.replace(parts[0], part)) for part in parts]
            tensors[name.replace(parts[0], whole)] = join(pieces)
        return tensors

    return merge


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe"])
def test_merged_delta_net_tensors(assert_alike, name):
    first = merging("attn_qkv_gate", "attn_qkv", "attn_gate")
    second = merging("ssm_beta_alpha", "ssm_beta", "ssm_alpha")
    assert_alike(DECODERS[name], {}, lambda tensors: first(second(tensors)))


@pytest.mark.parametrize("truncate", [True, False])
def test_llama_cpps_key_for_yarns_ramp(assert_alike, truncate):
    keys = {"rope.scaling.yarn_exact_ramp": None, "rope.scaling.yarn_truncate": truncate}
    assert_alike(gpt_oss(truncate=truncate), keys)
    yarn = {"type": "yarn", "factor": 4, "original_max_position_embeddings": 128}
    assert_alike(DECODERS["qwen3"], keys, rope_scaling=yarn | {"truncate": truncate})


def test_an_attn_factor_that_cancels_yarns_own(runs, convert):
    factor = 1 / (1 + 0.1 * math.log(4))
    plain = convert(
        DECODERS["qwen3"], rope_scaling={"type": "yarn", "factor": 4, "attn_factor": factor}
    )
    keys = dict.fromkeys(["rope.scaling.attn_factor", "rope.scaling.yarn_exact_ramp"])
    theirs = edited(plain, keys | {"rope.scaling.yarn_attn_factor": factor})
    np.testing.assert_allclose(runs.logits(theirs), runs.logits(plain), atol=1e-4)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"llama", "roberta", "gpt-oss mxfp4"}))
def test_a_missing_key_takes_the_default_of_the_familys_config(assert_alike, name):
    """The folders leave these settings out too, but for those that are named here."""
    keys = dict.fromkeys([EPSILON, "attention.layer_norm_epsilon", "expert_feed_forward_length"])
    if name == "chatglm":
        del keys[EPSILON]
    elif name.startswith(("qwen35", "qwen3next", "qwen4exp")):
        keys["rope.dimension_count"] = None
    elif name not in ("mixtral", "exaone", "gptneox", "qwen3vl", "qwen3vlmoe", "step35"):
        keys["rope.freq_base"] = None
    assert_alike(MODELS[name], keys)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("granite 4", {"ssm.conv_kernel": 4, "ssm.state_size": 256}),
        ("mistral3", {"image_token_index": 10, "spatial_merge_size": 2}),
        ("mistral3", {"rope.scaling_beta": 0.4, "attention.temperature_scale": None}),
        (
            "mistral3",
            dict.fromkeys(["rope.scaling.yarn_log_multiplier", "rope.scaling.yarn_attn_factor"])
            | {"rope.scaling.mscale": 2.0, "rope.scaling.mscale_all_dim": 2.0},
        ),
        ("llama", {"rope.scaling.type": ""}),
        (
            "llama4",
            {
                "attention.chunk_size": 8192,
                "attention.sliding_window": None,
                "use_qk_norm": True,
                "attention.qk_norm": None,
            },
        ),
        ("nemotron_h_moe", {"expert_used_count": [0, 2, 0, 0, 2]}),
    ],
)
def test_other_converters_keys(assert_alike, name, keys):
    assert_alike(DECODERS[name], keys)


def test_ollamas_lfm2(assert_alike):
    assert_alike(DECODERS["lfm2"], {}, lambda t: renamed(t, ("token_embd_norm", "output_norm")))


@pytest.mark.parametrize("keeps_parts", [False, True])
def test_an_up_projection_of_latents_that_is_whole(assert_alike, keeps_parts):
    """llama.cpp's early files have only that, and ik_llama.cpp's have its parts too."""

    def join(tensors):
        for keys in [name for name in tensors if "attn_k_b" in name]:
            values = keys.replace("k_b", "v_b")
            whole = np.concatenate([tensors[keys].transpose(0, 2, 1), tensors[values]], axis=1)
            tensors[keys.replace("k_b", "kv_b")] = whole.reshape(-1, whole.shape[-1])
            if not keeps_parts:
                del tensors[keys], tensors[values]
        return tensors

    keys = dict.fromkeys(["attention.key_length_mla", "attention.value_length_mla"])
    keys |= {"attention.key_length": 96, "attention.value_length": 96, "attention.head_count_kv": 4}
    assert_alike(DECODERS["deepseek2"], keys, join)


def test_ollamas_gemma3(assert_alike):
    bases = {"rope.global.freq_base": 5e5, "rope.local.freq_base": 3000.0}
    keys = bases | dict.fromkeys(["rope.freq_base", "rope.freq_base_swa", EPSILON])
    keys |= {"mm.tokens_per_image": 256, "vision.block_count": 1}
    tower = {"v.blk.0.attn_q.weight": VECTOR, "mm.mm_soft_emb_norm.weight": VECTOR}
    assert_alike(DECODERS["gemma3"], keys, lambda tensors: tensors | tower, rope_theta=5e5)


@pytest.mark.parametrize(
    ("layers", "context", "scaling", "keys"),
    [
        (6, 131072, {"rope_type": "linear", "factor": 8}, NO_SCALING),
        (34, 8192, {"rope_type": "linear", "factor": 8}, NO_SCALING),
        (26, 32768, None, {"final_logit_softcapping": 30.0}),
    ],
)
def test_ollamas_gemma3_is_corrected(assert_alike, layers, context, scaling, keys):
    model = gemma3(num_hidden_layers=layers, final_logit_softcapping=None)
    keys = keys | {"rope.local.freq_base": 3000.0}
    assert_alike(model, keys, max_position_embeddings=context, rope_scaling=scaling)


def test_another_converters_gemma3_is_not_corrected(runs, convert):
    short = runs.logits(convert(DECODERS["gemma3"], rope_scaling=None))
    long = convert(DECODERS["gemma3"], rope_scaling=None, max_position_embeddings=131072)
    np.testing.assert_array_equal(runs.logits(long), short)


def test_ollamas_gemma4(assert_alike):
    names = [
        ("post_attention_norm", "attn_post_norm"),
        ("ffn_norm", "ffn_pre_norm"),
        ("post_ffw_norm", "ffn_post_norm"),
        ("pre_ffw_norm", "ffn_pre_norm"),
        ("layer_output_scale.weight", "layer_scalar"),
        ("ffn_down_exps.scale", "ffn_gate_inp.per_expert_scale"),
    ]
    keys = {"attention.head_count_kv": 2, "attention.global_head_count_kv": 1}
    keys |= {"audio.block_count": 1}
    towers = {"a.conv1d.0.weight": VECTOR, "model.vision_tower.std_bias": VECTOR}
    assert_alike(DECODERS["gemma4 experts"], keys, lambda t: renamed(t, *names) | towers)


def test_ollamas_gpt_oss(assert_alike):
    def alternate(parts):
        both = np.stack(parts, axis=2)
        return both.reshape(len(both), -1, *both.shape[3:])

    names = [
        ("attn_output", "attn_out"),
        ("attn_sinks.weight", "attn_sinks"),
        ("post_attention_norm", "ffn_norm"),
    ]
    fuse = merging("ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps", join=alternate)
    lacking = ["rope.scaling.type", "rope.scaling.yarn_exact_ramp", "feed_forward_length"]
    keys = dict.fromkeys([*lacking, "expert_feed_forward_length"])
    assert_alike(gpt_oss(), keys, lambda tensors: fuse(renamed(tensors, *names)), "gptoss")


def test_ollamas_qwen35(assert_alike):
    keys = {"attention.head_count_kv": [0, 0, 0, 2], "full_attention_interval": None}
    keys |= {"ssm.v_head_reordered": True, "mrope_sections": [3, 3, 2], "image_token_id": 7}
    keys |= {"rope.mrope_interleaved": True, "vision_start_token_id": 8}
    extra = {"mtp.fc.weight": VECTOR, "v.pos_embed.weight": VECTOR}
    model = qwen35("qwen3_5_text", dense_network())
    assert_alike(model, keys, lambda t: renamed(t, ("ssm_dt.bias", "ssm_dt")) | extra)
    assert_alike(model, keys | {"full_attention_interval": 3})


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("llama", {"attention.head_dim": 32, "rope.dimension_count": 16, "vocab_size": 288}),
        ("llama", {"quantize.imatrix.file": "x", "attention.clamp_kqv": 0.0, "logit_scale": 1.0}),
        ("llama", {"hidden_activation": "silu", "attention.rope_pattern": [True, True]}),
        ("qwen2", {"use_parallel_residual": True, "rope.freq_base_swa": 5.0}),
        ("qwen3", {"expert_used_count": 2, "/some.tool.version": 3}),
        ("baichuan 7b", {"tensor_data_layout": "Meta AI original pth"}),
        ("bert", {"normalize_embeddings": True, EPSILON: 0.5}),
    ],
)
def test_a_harmless_key_is_accepted(assert_alike, name, keys):
    assert_alike(MODELS[name], keys)


def test_ollamas_key_for_unnormalized_experts(assert_alike):
    keys = {"expert_weights_norm": None, "norm_top_k_prob": False}
    assert_alike(DECODERS["qwen3moe"], keys, norm_topk_prob=False)


def test_a_layer_that_predicts_further_tokens_is_left_out(assert_alike):
    keys, layer = {"block_count": 3, "nextn_predict_layers": 1}, {"blk.2.attn_norm.weight": VECTOR}
    assert_alike(DECODERS["qwen3"], keys, lambda tensors: tensors | layer)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("qwen35", "/prism.hadamard.version", 1),
        ("llama", "attention.rope_pattern", [False, False]),
        ("llama", "attention.temperature_scale", 0.1),
        ("llama", "hidden_activation", "relu"),
        ("llama", "embedding_scale", 12.0),
        ("llama", "logit_scale", 8.0),
        ("llama", "residual_scale", 0.25),
        ("llama", "rope.freq_scale", 0.5),
        ("llama", "rope.scaling.yarn_log_multiplier", 0.1),
        ("llama", "use_parallel_residual", True),
        ("llama", "not.invented.yet", "on"),
        ("qwen2", "attention.sliding_window", 64),
        ("qwen3", "classifier_free_guidance", True),
        ("qwen35", "ssm.v_head_reordered", False),
        ("gemma4", "attention.sliding_window", None),
        ("gpt-oss", "rope.scaling.yarn_ext_factor", 0.0),
        ("gpt-oss", "rope.freq_base_swa", 100.0),
        ("gpt-oss", "swiglu_clamp_exp", [0.0, 3.0]),
        ("bert", "classifier.pooling_type", 1),
        ("bert", "classifier.activation", "relu"),
    ],
)
def test_a_key_is_refused_by_name(runs, convert, name, key, value):
    assert key.lstrip("/") in runs.refusal(edited(convert(MODELS[name]), {key: value}))


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("qwen3", "dense_2.weight"),
        ("gemma3", "dense.0.weight"),
        ("qwen35", "cls.output.weight"),
        ("llama", "token_embd.scale"),
        ("llama", "token_embd_norm.weight"),
        ("llama", "token_embd.bias"),
        ("llama", "blk.2.attn_norm.weight"),
        ("gpt2", "output.bias"),
        ("bert", "cls.norm.weight"),
    ],
)
def test_a_tensor_outside_the_layers_is_refused_by_name(runs, convert, name, tensor):
    path = edited(
        convert(MODELS[name]), {"embedding_length_out": 8}, lambda t: t | {tensor: VECTOR}
    )
    assert f"{tensor} has no place" in runs.refusal(path)


def test_a_reranker_that_lost_its_pooler_does_not_rank(runs, convert):
    def without_pooler(tensors):
        return {k: x for k, x in tensors.items() if k not in ("cls.weight", "cls.bias")}

    path = edited(convert(RERANKERS["bert"]), change=without_pooler)
    assert "pooler is missing" in runs.quern("embed", path, "-p", "a\tb", status=1).err


def test_a_classifiers_activation(runs, convert):
    plain = convert(RERANKERS["bert"])
    head = tensors_of(plain)
    identity = {"cls.output.weight": np.eye(128, dtype=np.float32), "cls.output.bias": 0 * VECTOR}
    pair = "-p", f"{QUERY}\t{TEXT}"
    pooled = np.arctanh(runs.embed(edited(plain, change=lambda t: t | identity), *pair))
    expected = (pooled / (1 + np.exp(-pooled))) @ head["cls.output.weight"].T
    actual = runs.embed(edited(plain, {"classifier.activation": "silu"}), *pair)
    np.testing.assert_allclose(actual, expected + head["cls.output.bias"], atol=1e-4)
