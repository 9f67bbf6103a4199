"""A small random Hugging Face folder for each family, laid out as its publisher's are."""

import numpy as np
from attention_families import ATTENTION_MODELS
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
    SHARED_EXPERT,
    SHARED_SIZE,
    SIZES,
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
from hybrid_families import HYBRIDS
from latent_families import LATENT_MODELS
from model_files import ABSENT
from tokenizer_files import wordpiece_tokens

GEMMA = {"sliding_window": 37, "tie_word_embeddings": True, "final_logit_softcapping": 4.0}


def gemma3(**settings):
    layer = attention(norm_mean=0) | feed_forward() | norms(*GEMMA_NORMS, mean=0)
    settings |= {"rope_local_base_freq": 3000, "rope_scaling": {"rope_type": "linear", "factor": 8}}
    return decoder("gemma3_text", layer, 0, **(GEMMA | settings))


def gemma4(small):
    """The small sizes have layer inputs and shared caches, and a large one has experts."""
    layers, own_input = (5, 32) if small else (2, 0)
    slides = [True, True, False, True, False][-layers:]

    def layer(i):
        borrows = small and i >= 3
        parts = "qo" if borrows else "qkvo" if small or slides[i] else "qko"
        sizes = {} if slides[i] else {"head": 64, "kv_heads": KV_HEADS if small else 1}
        # Scores are not scaled, so the norms must keep them moderate.
        tensors = attention(parts=parts, norm_mean=0.3, **sizes) | norms(*GEMMA_NORMS)
        tensors |= feed_forward(size=2 * FFN if borrows else FFN)
        tensors["layer_scalar"] = (1,), 0.8, 0.1
        if small:
            tensors |= linear("per_layer_input_gate", own_input)
            tensors |= linear("per_layer_projection", WIDTH, own_input)
            return tensors | norms("post_per_layer_input_norm")
        tensors |= fused_experts("experts.") | linear("router.proj", EXPERTS)
        tensors["router.scale"] = vector(WIDTH, mean=11)
        tensors["router.per_expert_scale"] = vector(EXPERTS, mean=1)
        return tensors | norms(*(f"{name}_2" for name in GEMMA_NORMS), f"{GEMMA_NORMS[1]}_1")

    settings = GEMMA | {
        "num_hidden_layers": layers,
        "layer_types": ["sliding_attention" if s else "full_attention" for s in slides],
        "global_head_dim": 64,
        "hidden_size_per_layer_input": own_input,
        "vocab_size_per_layer_input": VOCABULARY,
    }
    if small:
        settings |= {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
    else:
        settings |= {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
        settings |= {"enable_moe_block": True, "num_experts": EXPERTS, "top_k_experts": 2}
        settings |= {"moe_intermediate_size": EXPERT_FFN}
    model = decoder("gemma4_text", layer, **settings)
    if small:
        inputs = linear("embed_tokens_per_layer", VOCABULARY, layers * own_input)
        inputs |= linear("per_layer_model_projection", layers * own_input)
        model.tensors |= under("model.", inputs | norms("per_layer_projection_norm", size=32))
    return model


def gpt_oss(packed=False, **settings):
    shapes = {"gate_up_proj": (WIDTH, 2 * FFN), "down_proj": (FFN, WIDTH)}
    layer = attention("qkvo") | linear("mlp.router", EXPERTS, bias=True)
    layer["self_attn.sinks"] = vector(HEADS, mean=2)
    arrays, random = {}, np.random.default_rng(1)
    for part, (inputs, outputs) in shapes.items():
        name = f"mlp.experts.{part}"
        layer[f"{name}_bias"] = vector(EXPERTS, outputs)
        if packed:
            blocks = EXPERTS, outputs, inputs // 32
            arrays[f"{name}_blocks"] = random.integers(256, size=(*blocks, 16), dtype=np.uint8)
            arrays[f"{name}_scales"] = random.integers(120, 124, size=blocks, dtype=np.uint8)
        else:
            layer[name] = matrix(EXPERTS, inputs, outputs, inputs=1)
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
    settings = {"num_local_experts": EXPERTS, "num_experts_per_tok": 2} | settings
    settings["sliding_window"] = 37
    settings["rope_scaling"] = yarn | {"truncate": settings.pop("truncate", False)}
    if packed:
        settings["quantization_config"] = {"quant_method": "mxfp4"}
    model = decoder("gpt_oss", layer, **settings)
    model.arrays = each("model.layers.%d.", 2, arrays)
    return model


def phi3(**settings):
    layer = linear("self_attn.qkv_proj", (HEADS + 2 * KV_HEADS) * HEAD) | attention(parts="o")
    layer |= linear("mlp.gate_up_proj", 2 * FFN) | linear("mlp.down_proj", WIDTH, FFN)
    return decoder("phi3", layer, **settings)


def baichuan(layers):
    """Only the number of layers tells the 7B, with 32, from the 13B, with 40."""
    layer = linear("self_attn.W_pack", 3 * WIDTH) | attention(parts="o") | feed_forward(size=32)
    sizes = {"num_hidden_layers": layers, "num_key_value_heads": HEADS, "intermediate_size": 32}
    return decoder("baichuan", layer, **sizes)


def gpt2():
    layer = norms("ln_1", "ln_2", bias=True)
    for name, inputs, outputs in [
        ("attn.c_attn", WIDTH, 3 * WIDTH),
        ("attn.c_proj", WIDTH, WIDTH),
        ("mlp.c_fc", WIDTH, 4 * WIDTH),
        ("mlp.c_proj", 4 * WIDTH, WIDTH),
    ]:
        layer[f"{name}.weight"] = matrix(inputs, outputs, inputs=0)
        layer[f"{name}.bias"] = vector(outputs)
    tensors = linear("wte", VOCABULARY) | linear("wpe", 320) | norms("ln_f", bias=True)
    config = {"model_type": "gpt2", "vocab_size": VOCABULARY, "n_embd": WIDTH, "n_head": HEADS}
    config |= {"n_layer": 2, "n_positions": 320, "bos_token_id": 258, "eos_token_id": 258}
    return Model(config, under("transformer.", tensors | each("h.%d.", 2, layer)))


def phi2(kv_heads=KV_HEADS, **settings):
    settings["num_key_value_heads"] = kv_heads
    layer = attention("qkv", kv_heads=kv_heads, parts="qkv")
    layer |= linear("self_attn.dense", WIDTH, bias=True)
    layer |= linear("mlp.fc1", FFN, bias=True) | linear("mlp.fc2", WIDTH, FFN, bias=True)
    tensors = each("layers.%d.", 2, layer | norms("input_layernorm", bias=True))
    tensors |= linear("embed_tokens", VOCABULARY) | norms("final_layernorm", bias=True)
    config = DECODER | {"model_type": "phi", "head_dim": ABSENT} | settings
    return Model(config, under("model.", tensors) | linear("lm_head", VOCABULARY, bias=True))


def glm4moe(dense=1, shared=2, **settings):
    sparse = experts() | feed_forward("mlp.shared_experts.", shared * EXPERT_FFN)
    sparse["mlp.gate.e_score_correction_bias"] = vector(EXPERTS)
    mixer = attention("qkv", norm_mean=1 if settings.get("use_qk_norm") else None)
    settings |= {"n_routed_experts": EXPERTS, "n_shared_experts": shared, "num_experts_per_tok": 2}
    settings |= {"moe_intermediate_size": EXPERT_FFN, "first_k_dense_replace": dense}
    settings |= {"num_hidden_layers": 3, "attention_bias": True}
    return decoder(
        "glm4_moe", lambda i: mixer | (sparse if i >= dense else feed_forward()), **settings
    )


def deci(*blocks):
    """A block is its KV heads, "linear" or None, and its FFN's width in 256s or None."""
    tensors, configs = linear("embed_tokens", VOCABULARY) | norms("norm"), []
    for i, (kv_heads, ffn) in enumerate(blocks):
        is_linear, layer = kv_heads == "linear", {}
        if kv_heads:
            layer = (
                linear("self_attn.linear_attn", WIDTH)
                if is_linear
                else attention(kv_heads=kv_heads)
            )
            layer |= norms("input_layernorm")
        if ffn:
            layer |= feed_forward(size=256 * ffn) | norms("post_attention_layernorm")
        tensors |= under(f"layers.{i}.", layer)
        group = HEADS // kv_heads if kv_heads and not is_linear else None
        mixer = {"n_heads_in_group": group, "no_op": not kv_heads, "replace_with_linear": is_linear}
        # The width is two thirds of this times the model's, rounded up to 256.
        network = {
            "ffn_mult": ffn and 3 * ffn - 0.5,
            "no_op": not ffn,
            "replace_with_linear": False,
        }
        configs.append({"attention": mixer | {"window_length": None}, "ffn": network})
    rope = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    config = DECODER | {"model_type": "nemotron-nas", "block_configs": configs}
    config |= {"intermediate_size": None, "num_key_value_heads": None}
    config |= {"num_hidden_layers": len(blocks)}
    config["rope_scaling"] = rope | {"original_max_position_embeddings": 128}
    return Model(config, under("model.", tensors) | linear("lm_head", VOCABULARY))


LONGROPE = {
    "type": "longrope",
    "short_factor": np.linspace(1, 2, 12).tolist(),
    "long_factor": np.linspace(1.5, 9, 12).tolist(),
}
DECODERS = {
    "llama": decoder("llama", attention() | feed_forward()),
    "smollm3": decoder("smollm3", attention() | feed_forward(), num_hidden_layers=5),
    "mixtral": decoder(
        "mixtral",
        attention() | experts("block_sparse_moe.", names=("w1", "w3", "w2")),
        num_local_experts=EXPERTS,
        num_experts_per_tok=2,
        intermediate_size=EXPERT_FFN,
    ),
    "qwen2": decoder("qwen2", attention("qkv") | feed_forward()),
    "qwen2moe": decoder(
        "qwen2_moe", attention("qkv") | experts() | SHARED_EXPERT, **ROUTING, **SHARED_SIZE
    ),
    "qwen3": decoder("qwen3", attention(norm_mean=1) | feed_forward()),
    "qwen3moe": decoder(
        "qwen3_moe", attention(norm_mean=1) | experts(), **ROUTING, norm_topk_prob=True
    ),
    "gemma3": gemma3(num_hidden_layers=3, sliding_window_pattern=3, query_pre_attn_scalar=HEAD),
    "gemma4": gemma4(small=True),
    "gemma4 experts": gemma4(small=False),
    "gpt-oss": gpt_oss(truncate=True),
    # With every expert in use, the rounding of activations cannot change which are chosen.
    "gpt-oss mxfp4": gpt_oss(packed=True, truncate=True, num_experts_per_tok=EXPERTS),
    "phi3": phi3(
        rope_scaling=LONGROPE, original_max_position_embeddings=128, partial_rotary_factor=0.75
    ),
    "baichuan 7b": baichuan(32),
    "baichuan 13b": baichuan(40),
    "gpt2": gpt2(),
    "phi2": phi2(kv_heads=HEADS, partial_rotary_factor=0.25),
    "glm4moe": glm4moe(use_qk_norm=True, n_group=3, topk_group=2, routed_scaling_factor=2.5),
    "deci": deci((2, 1), (None, 2), ("linear", 1), (None, None), (1, 1), (4, 2), (2, 1)),
}
DECODERS |= ATTENTION_MODELS | HYBRIDS | LATENT_MODELS


def encoder(kind, layer, root="", head=(), embeddings=None, prefix="layer", **settings):
    config = SIZES | {"model_type": kind, "vocab_size": len(wordpiece_tokens())}
    config |= {"type_vocab_size": 2} | settings
    tables = {"word": config["vocab_size"], "token_type": config["type_vocab_size"]}
    if embeddings is None:
        embeddings = norms("embeddings.LayerNorm", bias=True)
        tables["position"] = 512
    tensors = {
        f"embeddings.{name}_embeddings.weight": vector(n, WIDTH) for name, n in tables.items()
    }
    tensors |= embeddings | each(f"encoder.{prefix}.%d.", 2, layer)
    return Model(config, under(root, tensors) | dict(head))


BERT_ATTENTION = norms("attention.output.LayerNorm", bias=True)
for part in "self.query", "self.key", "self.value", "output.dense":
    BERT_ATTENTION |= linear(f"attention.{part}", WIDTH, bias=True)
BERT = BERT_ATTENTION | norms("output.LayerNorm", bias=True)
BERT |= linear("intermediate.dense", FFN, bias=True) | linear("output.dense", WIDTH, FFN, True)
NOMIC = linear("attn.Wqkv", 3 * WIDTH) | linear("attn.out_proj", WIDTH)
NOMIC |= feed_forward(names=("fc12", "fc11", "fc2")) | norms("norm1", "norm2", bias=True)
JINA = BERT_ATTENTION | linear("mlp.gated_layers", 2 * FFN) | linear("mlp.wo", WIDTH, FFN, True)
JINA |= norms("mlp.layernorm", bias=True)
JINA_PARTS = {"position_embedding_type": "alibi", "feed_forward_type": "geglu"}
JINA_PARTS["embeddings"] = norms("embeddings.LayerNorm", bias=True)
BERT_HEAD = linear("bert.pooler.dense", WIDTH, bias=True) | linear("classifier", 1, bias=True)
ROBERTA = {"type_vocab_size": 1, "pad_token_id": 4, "layer_norm_eps": 1e-5}

ENCODERS = {
    "bert": encoder("bert", BERT, head=linear("pooler.dense", WIDTH, bias=True)),
    "roberta": encoder("roberta", BERT, "roberta.", **ROBERTA),
    "nomic-bert": encoder(
        "nomic_bert", NOMIC, embeddings=norms("emb_ln", bias=True), prefix="layers"
    ),
    "jina-bert-v2": encoder("bert", JINA, **JINA_PARTS),
}
RERANKERS = {
    "bert": encoder(
        "bert",
        BERT,
        "bert.",
        BERT_HEAD,
        architectures=["BertForSequenceClassification"],
        id2label={"0": "relevant"},
    ),
    "xlm-roberta": encoder(
        "xlm-roberta",
        BERT,
        "roberta.",
        linear("classifier.dense", WIDTH, bias=True) | linear("classifier.out_proj", 2, bias=True),
        architectures=["XLMRobertaForSequenceClassification"],
        **ROBERTA,
    ),
    "jina-bert-v2": encoder("bert", JINA, "bert.", BERT_HEAD, **JINA_PARTS),
}
