"""Small random folders of the families that have recurrent layers."""

from family_parts import (
    DECODER,
    EXPERT_FFN,
    EXPERTS,
    FFN,
    HEAD,
    HEADS,
    ROUTING,
    SHARED_EXPERT,
    SHARED_SIZE,
    USUAL_NORMS,
    VOCABULARY,
    WIDTH,
    Model,
    attention,
    decoder,
    each,
    experts,
    feed_forward,
    fused_experts,
    linear,
    matrix,
    norms,
    under,
    vector,
)
from model_files import ABSENT

KEY_HEADS, VALUE_HEADS, DELTA_HEAD = 2, 6, 32
DELTA_CHANNELS = (2 * KEY_HEADS + VALUE_HEADS) * DELTA_HEAD
DELTA_INPUTS = (
    linear("in_proj_qkv", DELTA_CHANNELS)
    | linear("in_proj_z", VALUE_HEADS * DELTA_HEAD)
    | linear("in_proj_a", VALUE_HEADS)
    | linear("in_proj_b", VALUE_HEADS)
)
QWEN_EXPERTS = fused_experts("mlp.experts.") | linear("mlp.gate", EXPERTS) | SHARED_EXPERT


def qwen35(kind, network, root="model.", inputs=DELTA_INPUTS, **settings):
    delta = (
        inputs
        | linear("out_proj", WIDTH, VALUE_HEADS * DELTA_HEAD)
        | norms("norm", size=DELTA_HEAD)
        | {"conv1d.weight": matrix(DELTA_CHANNELS, 1, 4)}
        | {"A_log": vector(VALUE_HEADS, mean=-2), "dt_bias": vector(VALUE_HEADS)}
    )
    mixers = [under("linear_attn.", delta)] * 3 + [attention(head=64, norm_mean=0, gates=2)]
    rope = {"rope_type": "default", "rope_theta": 1e5, "partial_rotary_factor": 0.25}
    usual = {
        "num_hidden_layers": 4,
        "head_dim": 64,
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": DELTA_HEAD,
        "linear_value_head_dim": DELTA_HEAD,
        "linear_num_key_heads": KEY_HEADS,
        "linear_num_value_heads": VALUE_HEADS,
        "rope_parameters": rope | {"mrope_section": [3, 3, 2], "mrope_interleaved": True},
    }
    return decoder(kind, lambda i: mixers[i % 4] | network, 0, root, **(usual | settings))


def qwen3next():
    inputs = linear("in_proj_qkvz", DELTA_CHANNELS + VALUE_HEADS * DELTA_HEAD)
    inputs |= linear("in_proj_ba", 2 * VALUE_HEADS)
    settings = ROUTING | SHARED_SIZE | {"rope_parameters": ABSENT, "rope_theta": 1e5}
    return qwen35("qwen3_next", experts() | SHARED_EXPERT, inputs=inputs, **settings)


STREAMS = 4
ALL_STREAMS = STREAMS * WIDTH


def gated_streams(name, injects=True):
    tensors = norms("hc_norm", size=ALL_STREAMS, mean=1)
    tensors |= linear("input_mix_weight_down", 32, ALL_STREAMS)
    tensors["input_mix_weight_up.weight"] = matrix(ALL_STREAMS, 32, gain=3)
    if injects:
        tensors |= linear("block_inject_weight", STREAMS, ALL_STREAMS)
    return under(f"{name}.", tensors)


def qwen4(kind="qwen4_exp_text", network=QWEN_EXPERTS, **settings):
    """The hash's constants are left to the reader, so that transformers derives its own."""
    sizes = ROUTING | SHARED_SIZE | {"hc_count": STREAMS, "hc_lowrank": 32}
    sizes |= {"indexer_n_heads": 24, "indexer_kv_heads": 1, "indexer_head_dim": 32}
    sizes |= {"indexer_budget": 72, "indexer_compress_ratio": 4, "output_gate_type": "sigmoid"}
    sizes |= {"ple_layer_ids": [2], "heads_per_ngram": 2, "ngram_vocab_size_base": 100}
    sizes |= {"split_ngram_parts": 2, "layer_types": ["linear_attention"] * 3 + ["full_attention"]}
    network = (
        network | gated_streams("attn_hyper_connection") | gated_streams("mlp_hyper_connection")
    )
    model = qwen35(kind, network, **(sizes | settings))
    model = model.without(*USUAL_NORMS, "model.norm")
    indexer = linear("index_qk_proj", 25 * 32) | norms(
        "q_layernorm", "k_layernorm", size=32, mean=0
    )
    model.tensors |= under("model.layers.3.self_attn.indexer.", indexer)
    model.tensors |= under("model.", gated_streams("hyper_connection_mixer", injects=False))
    ngrams = linear("key_proj", ALL_STREAMS) | linear("value_proj", WIDTH)
    ngrams |= norms("norm_key", "norm_query", "norm_conv", size=ALL_STREAMS, mean=0)
    ngrams["conv1d.weight"] = matrix(ALL_STREAMS, 1, 4)
    ngrams |= each("ple_embedding.ngram_embedding.shard_%d.", 2, {"weight": ((256, 32), 0, 1)})
    for layer in model.config["ple_layer_ids"]:
        model.tensors |= under(f"model.layers.{layer - 1}.ple.", ngrams)
    return model


def lfm(kind, kinds, network, mixer, taps=3, bias=False, **settings):
    conv = linear("in_proj", 3 * WIDTH, bias=bias) | linear("out_proj", WIDTH, bias=bias)
    conv["conv.weight"] = matrix(WIDTH, 1, taps)
    if bias:
        conv["conv.bias"] = vector(WIDTH)

    def layer(i):
        own = under("conv.", conv) if kinds[i] == "conv" else mixer
        return own | network(i) | norms("operator_norm", "ffn_norm")

    settings |= {"num_hidden_layers": len(kinds), "layer_types": kinds, "conv_L_cache": taps}
    model = decoder(kind, layer, conv_bias=bias, tie_word_embeddings=True, **settings)
    model.tensors |= norms("model.embedding_norm")
    return model.without(*USUAL_NORMS, "model.norm")


LFM_NAMES = "w1", "w3", "w2"
LFM_FFN = feed_forward("feed_forward.", names=LFM_NAMES)
LFM2_KINDS = ["conv", "full_attention", "conv"]
LFM2_ATTENTION = attention(parts="qkv") | linear("self_attn.out_proj", WIDTH)
LFM2_ATTENTION |= under("self_attn.", norms("q_layernorm", "k_layernorm", size=HEAD))


def lfm2(**settings):
    """The FFN's width is two thirds of block_ff_dim, rounded up."""
    sizes = {"block_ff_dim": 130, "block_multiple_of": 32, "intermediate_size": ABSENT}
    return lfm("lfm2", LFM2_KINDS, lambda _: LFM_FFN, LFM2_ATTENTION, **sizes, **settings)


def lfm2moe():
    sparse = experts("feed_forward.", names=LFM_NAMES) | {
        "feed_forward.expert_bias": vector(EXPERTS)
    }
    settings = ROUTING | {"num_dense_layers": 1, "rope_theta": 1e6}
    return lfm(
        "lfm2_moe", LFM2_KINDS, lambda i: sparse if i else LFM_FFN, LFM2_ATTENTION, **settings
    )


def lfm3():
    kinds = ["conv", "sliding_attention", "full_attention", "conv"]
    mixer = attention(norm_mean=1) | linear("self_attn.g_proj", HEADS)
    network = LFM_FFN | norms("post_operator_norm", "post_ffn_norm")
    return lfm("lfm3", kinds, lambda _: network, mixer, taps=7, sliding_window=37)


SSM_HEADS, SSM_HEAD, SSM_STATE = 8, 32, 16


def mamba2(prefix, groups):
    inner = SSM_HEADS * SSM_HEAD
    channels = inner + 2 * groups * SSM_STATE
    tensors = linear("in_proj", inner + channels + SSM_HEADS) | linear("out_proj", WIDTH, inner)
    tensors |= {"conv1d.weight": matrix(channels, 1, 4), "conv1d.bias": vector(channels)}
    tensors |= {"A_log": vector(SSM_HEADS, mean=-2), "dt_bias": vector(SSM_HEADS)}
    return under(prefix, tensors | {"D": vector(SSM_HEADS, mean=1)} | norms("norm", size=inner))


GRANITE = {"embedding_multiplier": 3.0, "attention_multiplier": 0.11}
GRANITE |= {"residual_multiplier": 0.7, "logits_scaling": 1.3}
GRANITE_ROUTING = {"num_local_experts": EXPERTS, "num_experts_per_tok": 2}
GRANITE_ROUTING["intermediate_size"] = EXPERT_FFN
GRANITE_SHARED = linear("shared_mlp.input_linear", 2 * FFN)
GRANITE_SHARED |= linear("shared_mlp.output_linear", WIDTH, FFN)
GRANITE_EXPERTS = linear("block_sparse_moe.router.layer", EXPERTS) | {
    "block_sparse_moe.input_linear.weight": matrix(EXPERTS, 2 * EXPERT_FFN, WIDTH),
    "block_sparse_moe.output_linear.weight": matrix(EXPERTS, WIDTH, EXPERT_FFN),
}


def granite4(kinds, network, **settings):
    mixers = {"mamba": mamba2("mamba.", 2), "attention": attention()}
    settings |= GRANITE | {"num_hidden_layers": len(kinds), "layer_types": kinds}
    settings |= {"mamba_n_heads": SSM_HEADS, "mamba_d_state": SSM_STATE, "mamba_n_groups": 2}
    settings["shared_intermediate_size"] = FFN
    return decoder("granitemoehybrid", lambda i: mixers[kinds[i]] | network, **settings)


def nemotron_h(pattern, latent=None):
    def ungated(prefix, size, width=WIDTH):
        return under(prefix, linear("up_proj", size, width) | linear("down_proj", width, size))

    sparse = each("experts.%d.", EXPERTS, ungated("", EXPERT_FFN, latent or WIDTH))
    sparse |= linear("gate", EXPERTS) | {"gate.e_score_correction_bias": vector(EXPERTS)}
    sparse |= ungated("shared_experts.", FFN)
    if latent:
        sparse |= linear("fc1_latent_proj", latent) | linear("fc2_latent_proj", WIDTH, latent)
    attending = {name.replace("self_attn.", ""): form for name, form in attention().items()}
    mixers = {"M": mamba2("", 2), "*": attending, "-": ungated("", FFN), "E": sparse}
    tensors = each(
        "layers.%d.", len(pattern), lambda i: under("mixer.", mixers[pattern[i]]) | norms("norm")
    )
    tensors |= linear("embeddings", VOCABULARY) | norms("norm_f")
    config = DECODER | {"model_type": "nemotron_h", "hybrid_override_pattern": pattern}
    config |= {"num_hidden_layers": len(pattern), "mamba_num_heads": SSM_HEADS, "n_groups": 2}
    config |= {"mamba_head_dim": SSM_HEAD, "ssm_state_size": SSM_STATE, "conv_kernel": 4}
    if "E" in pattern:
        config |= {"n_routed_experts": EXPERTS, "num_experts_per_tok": 2, "moe_latent_size": latent}
        config |= {"moe_intermediate_size": EXPERT_FFN, "moe_shared_expert_intermediate_size": FFN}
        config |= {"routed_scaling_factor": 2.5}
    return Model(config, under("backbone.", tensors) | linear("lm_head", VOCABULARY))


HYBRIDS = {
    "qwen35": qwen35("qwen3_5_text", feed_forward(), tie_word_embeddings=True),
    "qwen35moe": qwen35(
        "qwen3_5_moe_text", QWEN_EXPERTS, **ROUTING, **SHARED_SIZE, intermediate_size=ABSENT
    ),
    "qwen3next": qwen3next(),
    "qwen4exp": qwen4(),
    "lfm2": lfm2(),
    "lfm2moe": lfm2moe(),
    "lfm3": lfm3(),
    "granite": decoder("granite", attention() | feed_forward(), **GRANITE),
    "granite 4": granite4(
        ["attention"] * 2, GRANITE_SHARED, num_local_experts=0, position_embedding_type="rope"
    ),
    "granitemoe": decoder(
        "granitemoe", attention() | GRANITE_EXPERTS, **GRANITE, **GRANITE_ROUTING
    ),
    "granitehybrid": granite4(
        ["mamba", "attention", "mamba"], GRANITE_SHARED | GRANITE_EXPERTS, **GRANITE_ROUTING
    ),
    "nemotron_h": nemotron_h("M-M*-"),
    "nemotron_h_moe": nemotron_h("MEM*E", latent=64),
}
