"""Small random folders of more families whose layers all have plain attention."""

from family_parts import (
    DECODER,
    EXPERT_FFN,
    EXPERTS,
    FFN,
    GEMMA_NORMS,
    HEAD,
    HEADS,
    KV_HEADS,
    ROUTING,
    USUAL_NORMS,
    VOCABULARY,
    WIDTH,
    Model,
    attention,
    decoder,
    each,
    experts,
    feed_forward,
    linear,
    matrix,
    multimodal,
    norms,
    under,
    vector,
)
from latent_families import SELECTION_BIAS, SHARED_EXPERTS, minicpm
from model_files import ABSENT

PLAIN = attention() | feed_forward()
QKV_ROWS = (HEADS + 2 * KV_HEADS) * HEAD


def layer_types(*slides):
    kinds = ["sliding_attention" if own else "full_attention" for own in slides]
    return {"num_hidden_layers": len(kinds), "layer_types": kinds, "sliding_window": 37}


def gptneox(**settings):
    layer = linear("attention.query_key_value", 3 * WIDTH, bias=True)
    layer |= linear("attention.dense", WIDTH, bias=True) | norms(*USUAL_NORMS, bias=True)
    layer |= linear("mlp.dense_h_to_4h", FFN, bias=True)
    layer |= linear("mlp.dense_4h_to_h", WIDTH, FFN, bias=True)
    tensors = each("layers.%d.", 2, layer) | linear("embed_in", VOCABULARY)
    tensors = under("gpt_neox.", tensors | norms("final_layer_norm", bias=True))
    config = DECODER | {"model_type": "gpt_neox", "num_key_value_heads": ABSENT, "head_dim": ABSENT}
    config |= {"rotary_pct": 0.5, "rotary_emb_base": 5000}
    return Model(config | settings, tensors | linear("embed_out", VOCABULARY))


def with_layer_norms(kind, layer, mean=1, **settings):
    model = decoder(kind, layer | norms(*USUAL_NORMS, mean=mean, bias=True), mean, **settings)
    model.tensors |= norms("model.norm", mean=mean, bias=True)
    return model


def stablelm_12b():
    layer = PLAIN | each("self_attn.q_layernorm.norms.%d.", HEADS, {"weight": vector(HEAD, mean=1)})
    layer |= each("self_attn.k_layernorm.norms.%d.", KV_HEADS, {"weight": vector(HEAD, mean=1)})
    model = with_layer_norms("stablelm", layer, qk_layernorm=True, use_parallel_residual=True)
    return model.without("post_attention_layernorm")


def exaone():
    mixer = {
        name.replace("self_attn", "attn.attention"): form
        for name, form in attention(parts="qkv").items()
    }
    layer = mixer | linear("attn.attention.out_proj", WIDTH) | norms("ln_1", "ln_2")
    layer |= feed_forward(names=("c_fc_0", "c_fc_1", "c_proj"))
    tensors = each("h.%d.", 2, layer) | linear("wte", VOCABULARY) | norms("ln_f")
    config = DECODER | {"model_type": "exaone", "num_hidden_layers": ABSENT, "num_layers": 2}
    config |= {"layer_norm_epsilon": 1e-5, "activation_function": "silu", "rope_theta": 1e6}
    return Model(config, under("transformer.", tensors) | linear("lm_head", VOCABULARY))


def exaone4(**settings):
    layer = attention(norm_mean=1) | feed_forward() | norms("post_feedforward_layernorm")
    return decoder("exaone4", layer, **settings).without("input_layernorm")


def glm():
    network = linear("mlp.gate_up_proj", 2 * FFN) | linear("mlp.down_proj", WIDTH, FFN)
    return decoder("glm", attention("qkv") | network)


def chatglm():
    layer = linear("self_attention.query_key_value", QKV_ROWS, bias=True) | norms(*USUAL_NORMS)
    layer |= linear("self_attention.dense", WIDTH) | linear("mlp.dense_h_to_4h", 2 * FFN)
    layer |= linear("mlp.dense_4h_to_h", WIDTH, FFN)
    tensors = each("encoder.layers.%d.", 2, layer) | norms("encoder.final_layernorm")
    tensors |= linear("embedding.word_embeddings", VOCABULARY) | linear("output_layer", VOCABULARY)
    config = {"model_type": "chatglm", "padded_vocab_size": VOCABULARY, "hidden_size": WIDTH}
    config |= {"ffn_hidden_size": FFN, "num_layers": 2, "num_attention_heads": HEADS}
    config |= {
        "kv_channels": HEAD,
        "multi_query_attention": True,
        "multi_query_group_num": KV_HEADS,
    }
    config |= {"seq_length": 512, "add_qkv_bias": True, "layernorm_epsilon": 1e-5, "rope_ratio": 50}
    return Model(config | {"eos_token_id": 258}, under("transformer.", tensors))


def mistral3(**rope):
    rope = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128} | rope
    rope = {
        "rope_theta": 1e6,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
        "llama_4_scaling_beta": 0.4,
    } | rope
    return decoder("ministral3", PLAIN, rope_parameters=rope)


def gemma2(**settings):
    caps = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 4.0}
    usual = caps | {
        "sliding_window": 37,
        "tie_word_embeddings": True,
        "query_pre_attn_scalar": HEAD,
    }
    return decoder("gemma2", PLAIN | norms(*GEMMA_NORMS, mean=0), 0, **(usual | settings))


def qwen_vl(kind, layer, root="model.language_model.", **settings):
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [6, 5, 5]}
    text = decoder(f"{kind}_text", layer, rope_parameters=rope, **settings)
    return multimodal(kind, text, root, deepstack_visual_indexes=[0])


def transposed_experts(prefix, width):
    return {
        f"{prefix}gate_up_proj": matrix(EXPERTS, WIDTH, 2 * width, inputs=1),
        f"{prefix}down_proj": matrix(EXPERTS, width, WIDTH, inputs=1),
    }


def qwen3vlmoe():
    layer = attention(norm_mean=1) | linear("mlp.gate", EXPERTS)
    layer |= transposed_experts("mlp.experts.", FFN)
    return qwen_vl("qwen3_vl_moe", layer, **(ROUTING | {"moe_intermediate_size": FFN}))


def minimax_m2():
    layer = (
        attention() | norms("self_attn.q_norm") | norms("self_attn.k_norm", size=KV_HEADS * HEAD)
    )
    layer |= experts("block_sparse_moe.", names=("w1", "w3", "w2"))
    layer["block_sparse_moe.e_score_correction_bias"] = vector(EXPERTS)
    routing = {"num_local_experts": EXPERTS, "num_experts_per_tok": 2, "scoring_func": "sigmoid"}
    return decoder("minimax_m2", layer, **routing, intermediate_size=EXPERT_FFN, rotary_dim=16)


def bailingmoe2():
    mixer = linear("query_key_value", QKV_ROWS) | linear("dense", WIDTH)
    mixer = under("attention.", mixer | norms("query_layernorm", "key_layernorm", size=HEAD))
    sparse = SHARED_EXPERTS | {"mlp.gate.expert_bias": vector(EXPERTS)}
    settings = ROUTING | {"first_k_dense_replace": 1, "n_group": 3, "topk_group": 2}
    settings |= {"routed_scaling_factor": 2.5, "score_function": "sigmoid", "norm_topk_prob": True}
    model = decoder("bailing_moe", lambda i: mixer | (sparse if i else feed_forward()), **settings)
    model.tensors["model.word_embeddings.weight"] = model.tensors.pop("model.embed_tokens.weight")
    return model


def llama4(step=1, **settings):
    sparse = transposed_experts("experts.", FFN) | linear("router", EXPERTS)
    sparse = under("feed_forward.", sparse | feed_forward("shared_expert."))

    def layer(i):
        return attention() | (feed_forward("feed_forward.", 160) if (i + 1) % step else sparse)

    settings |= {"num_hidden_layers": 4, "intermediate_size_mlp": 160, "num_experts_per_tok": 1}
    settings |= {"num_local_experts": EXPERTS, "interleave_moe_layer_step": step}
    return decoder("llama4_text", layer, **settings)


def mimo2(**settings):
    def layer(i):
        kv_heads = 2 if i == 1 else 1
        own = attention(head=96, kv_heads=kv_heads, parts="qk") | attention(
            kv_heads=kv_heads, parts="vo"
        )
        own |= {"self_attn.attention_sink_bias": vector(HEADS, mean=2)} if i == 1 else {}
        return own | (experts() | SELECTION_BIAS if i else feed_forward())

    ropes = {"full_attention": 5e6, "sliding_attention": 1e4}
    rope = {"rope_type": "default", "partial_rotary_factor": 0.334}
    usual = layer_types(0, 1, 0) | {"head_dim": 96, "v_head_dim": HEAD, "num_key_value_heads": 1}
    usual |= {
        "n_routed_experts": EXPERTS,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": EXPERT_FFN,
    }
    usual["rope_parameters"] = {kind: rope | {"rope_theta": theta} for kind, theta in ropes.items()}
    return decoder("mimo_v2_flash", layer, **(usual | settings))


def step35():
    def layer(i):
        heads = 6 if i == 1 else HEADS
        own = (
            linear("q_proj", heads * HEAD)
            | linear("o_proj", WIDTH, heads * HEAD)
            | linear("g_proj", heads)
        )
        own = attention(norm_mean=0) | under("self_attn.", own)
        sparse = linear("gate", EXPERTS) | {"router_bias": vector(EXPERTS)}
        sparse |= {f"{x}_proj.weight": matrix(EXPERTS, EXPERT_FFN, WIDTH) for x in ("gate", "up")}
        sparse["down_proj.weight"] = matrix(EXPERTS, WIDTH, EXPERT_FFN)
        return own | (
            under("moe.", sparse) | feed_forward("share_expert.") if i else feed_forward()
        )

    settings = layer_types(0, 1, 0) | {"moe_layers_enum": "1,2", "moe_num_experts": EXPERTS}
    settings |= {"moe_top_k": 2, "moe_intermediate_size": EXPERT_FFN, "share_expert_dim": FFN}
    settings |= {
        "pad_token_id": 1,
        "moe_router_scaling_factor": 3.0,
        "num_key_value_heads": ABSENT,
        "num_attention_groups": KV_HEADS,
    }
    settings["attention_other_setting"] = {
        "num_attention_heads": 6,
        "num_attention_groups": KV_HEADS,
    }
    settings |= {"rope_theta": [5e6, 1e4, 5e6], "partial_rotary_factors": [0.5, 1.0, 0.5]}
    settings |= {"swiglu_limits": [0, 0, 0.7], "swiglu_limits_shared": [0, 0.9, 0]}
    settings["rope_scaling"] = {"rope_type": "llama3", "factor": 2.0, "low_freq_factor": 1.0}
    settings["rope_scaling"] |= {"high_freq_factor": 32.0, "original_max_position_embeddings": 256}
    return multimodal("step3p7", decoder("step3p5", layer, 0, **settings), "model.")


def muse_glimmer():
    layer = PLAIN | linear("self_attn.gate_proj", WIDTH) | norms(*GEMMA_NORMS, mean=0)
    settings = {"num_hidden_layers": 4, "sliding_window": 37, "final_logit_softcapping": 4.0}
    settings |= {"qk_scale_factor": 1.3, "output_multiplier": 0.9}
    model = decoder("muse_glimmer_text", layer, 0, **settings)
    model.tensors |= norms("model.norm")
    return multimodal("muse_glimmer", model)


ATTENTION_MODELS = {
    "gptneox": gptneox(),
    "stablelm": with_layer_norms("stablelm", attention("qkv") | feed_forward(), use_qkv_bias=True),
    "stablelm 12b": stablelm_12b(),
    "nemotron": with_layer_norms("nemotron", PLAIN, 0).without("gate_proj"),
    "minicpm": minicpm("minicpm", attention()),
    "exaone": exaone(),
    "exaone4": exaone4(sliding_window=None, layer_types=["full_attention"] * 2),
    "chatglm": chatglm(),
    "chatglm glm-4": glm(),
    "mistral3": mistral3(),
    "gemma2": gemma2(),
    "qwen2vl": qwen_vl("qwen2_5_vl", attention("qkv") | feed_forward(), "model."),
    "qwen3vl": qwen_vl("qwen3_vl", attention(norm_mean=1) | feed_forward()),
    "qwen3vlmoe": qwen3vlmoe(),
    "minimax-m2": minimax_m2(),
    "bailingmoe2": bailingmoe2(),
    "llama4": llama4(step=2),
    "mimo2": mimo2(),
    "step35": step35(),
    "muse-glimmer": muse_glimmer(),
}
