"""Small random folders of the families that have a latent KV cache."""

import numpy as np
from family_parts import (
    DECODER,
    EXPERT_FFN,
    EXPERTS,
    HEADS,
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
from model_files import ABSENT

RANK, QUERY_RANK, STILL, TURNING, VALUE = 160, 96, 64, 32, 96
# With few heads, many entries would score exactly 0, and references break such ties as they like.
INDEX_HEADS, INDEX_HEAD, TOP = 24, 64, 72
INDEXER = {"index_n_heads": INDEX_HEADS, "index_head_dim": INDEX_HEAD, "index_topk": TOP}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
SHARED_ROUTING = {"n_routed_experts": EXPERTS, "n_shared_experts": 1, "num_experts_per_tok": 2}
SHARED_ROUTING |= {"moe_intermediate_size": EXPERT_FFN, "first_k_dense_replace": 1}
SHARED_ROUTING |= {"n_group": 1, "topk_group": 1, "routed_scaling_factor": 1.5}
SELECTION_BIAS = {"mlp.gate.e_score_correction_bias": vector(EXPERTS)}
SHARED_EXPERTS = experts() | feed_forward("mlp.shared_experts.", EXPERT_FFN)


def latent_attention(query_rank=QUERY_RANK, turning=TURNING):
    queries = HEADS * (STILL + turning)
    tensors = linear("kv_a_proj_with_mqa", RANK + turning) | norms("kv_a_layernorm", size=RANK)
    tensors |= linear("kv_b_proj", HEADS * (STILL + VALUE), RANK) | linear(
        "o_proj", WIDTH, HEADS * VALUE
    )
    if not query_rank:
        return under("self_attn.", tensors | linear("q_proj", queries))
    tensors |= linear("q_a_proj", query_rank) | norms("q_a_layernorm", size=query_rank)
    return under("self_attn.", tensors | linear("q_b_proj", queries, query_rank))


def indexer():
    tensors = linear("wq_b", INDEX_HEADS * INDEX_HEAD, QUERY_RANK) | linear("wk", INDEX_HEAD)
    tensors |= linear("weights_proj", INDEX_HEADS) | norms("k_norm", size=INDEX_HEAD, bias=True)
    return under("self_attn.indexer.", tensors)


def latent_sizes(query_rank=QUERY_RANK, turning=TURNING):
    sizes = {"kv_lora_rank": RANK, "q_lora_rank": query_rank, "qk_nope_head_dim": STILL}
    sizes |= {"qk_rope_head_dim": turning, "v_head_dim": VALUE}
    return sizes | {"num_key_value_heads": HEADS, "head_dim": ABSENT}


def deepseek(kind, query_rank=QUERY_RANK, indexers=(), **settings):
    sparse = SHARED_EXPERTS | ({} if kind == "deepseek_v2" else SELECTION_BIAS)

    def layer(i):
        own = latent_attention(query_rank) | (indexer() if i in indexers else {})
        return own | (sparse if i else feed_forward())

    return decoder(kind, layer, **(latent_sizes(query_rank) | SHARED_ROUTING | settings))


def hyper_connections(streams=4):
    def one(name, outputs=streams * (2 + streams), scales=3):
        tensors = {"fn": matrix(outputs, streams * WIDTH), "base": vector(outputs)}
        return under(f"hc_{name}_", tensors | {"scale": vector(scales, mean=1)})

    return one("attn") | one("ffn"), one("head", streams, 1)


def glm5_next(**settings):
    kinds = ["linear_attention", "full_attention", "full_attention", "linear_attention"]
    head = 16
    channels = HEADS * head
    kda = attention(head=head, kv_heads=HEADS) | under(
        "self_attn.", linear("b_proj", HEADS) | norms("o_norm", size=head)
    )
    for part in "fg":
        kda |= linear(f"self_attn.{part}_a_proj", head) | linear(
            f"self_attn.{part}_b_proj", channels, head
        )
    kda |= {f"self_attn.{part}_conv1d.weight": matrix(channels, 1, 4) for part in "qkv"}
    kda |= {"self_attn.A_log": vector(HEADS), "self_attn.dt_bias": vector(channels, mean=-3)}
    pooled = {
        "index_kpool_compress_gate": matrix(INDEX_HEAD, WIDTH),
        "index_kpool_compress_ape": vector(4, INDEX_HEAD),
    }
    sparse = latent_attention(turning=0)
    mixers = [kda, sparse | indexer() | under("self_attn.indexer.", pooled), sparse, kda]
    linear_sizes = {"num_heads": HEADS, "head_dim": head, "short_conv_kernel_size": 4}
    usual = (
        latent_sizes(turning=0) | SHARED_ROUTING | INDEXER | {"index_kpool": 4, "swiglu_limit": 1.5}
    )
    usual |= {
        "num_hidden_layers": 4,
        "layer_types": kinds,
        "mlp_layer_types": ["dense"] + ["sparse"] * 3,
    }
    usual |= {"indexer_types": ["full", "full", "shared", "full"]}
    usual["linear_attn_config"] = linear_sizes | {"gate_lower_bound": -4.0}

    def layer(i):
        network = SHARED_EXPERTS | SELECTION_BIAS if i else feed_forward()
        return mixers[i] | network | hyper_connections()[0]

    return multimodal("glm5_next", decoder("glm5_next_text", layer, **(usual | settings)))


# llama.cpp fails on a latent that has the size of an indexer's head.
LATENT, GROUPS, GROUP_RANK = 96, 2, 32


def compressor(size, ratio=0, gated=True):
    """With a ratio it has a bias for each place, and with a ratio of 4 its groups overlap."""
    width = 2 * size if ratio == 4 else size
    tensors = (
        linear("wkv", width) | norms("norm", size=size) | (linear("wgate", width) if gated else {})
    )
    return under("compressor.", tensors | ({"ape": vector(ratio, width)} if ratio else {}))


def compressed_model(kind, ratios, mixer, extra, **settings):
    """DeepSeek's own names."""
    shared = (
        linear("wq_a", QUERY_RANK)
        | norms("q_norm", size=QUERY_RANK)
        | linear("wq_b", HEADS * LATENT, QUERY_RANK)
    )
    shared |= (
        linear("wkv", LATENT) | norms("kv_norm", size=LATENT) | {"attn_sink": vector(HEADS, mean=1)}
    )
    shared |= linear("wo_a", GROUPS * GROUP_RANK, HEADS * LATENT // GROUPS) | linear(
        "wo_b", WIDTH, GROUPS * GROUP_RANK
    )
    names = "w1", "w3", "w2"
    network = experts("ffn.", names=names) | feed_forward("ffn.shared_experts.", EXPERT_FFN, names)

    def layer(i):
        own = under("attn.", shared | mixer(i)) | network | extra(i)
        return own | norms("attn_norm", "ffn_norm") | hyper_connections()[0]

    tensors = each("layers.%d.", len(ratios), layer) | norms("norm") | linear("head", VOCABULARY)
    config = (
        DECODER | SHARED_ROUTING | INDEXER | {"model_type": kind, "num_hidden_layers": len(ratios)}
    )
    config |= {"compress_ratios": ratios, "head_dim": LATENT, "num_key_value_heads": 1}
    config |= {
        "q_lora_rank": QUERY_RANK,
        "qk_rope_head_dim": TURNING,
        "o_groups": GROUPS,
        "o_lora_rank": GROUP_RANK,
    }
    config |= {"sliding_window": 37, "swiglu_limit": 1.5, "rope_scaling": YARN, "rope_theta": 1e4}
    config |= {"compress_rope_theta": 4e4, "scoring_func": "sqrtsoftplus", "norm_topk_prob": True}
    config |= dict.fromkeys(
        ["intermediate_size", "first_k_dense_replace", "n_group", "topk_group"], ABSENT
    )
    return Model(config | settings, tensors | linear("embed", VOCABULARY))


INDEX_QUERIES = linear("wq_b", INDEX_HEADS * INDEX_HEAD, QUERY_RANK) | linear(
    "weights_proj", INDEX_HEADS
)
GATE_BIAS = {"ffn.gate.bias": vector(EXPERTS)}


def deepseek4():
    ratios = [0, 4, 128, 4]

    def mixer(i):
        own = compressor(LATENT, ratios[i]) if ratios[i] else {}
        return own | (
            under("indexer.", INDEX_QUERIES | compressor(INDEX_HEAD, 4)) if ratios[i] == 4 else {}
        )

    model = compressed_model(
        "deepseek_v4",
        ratios,
        mixer,
        lambda i: GATE_BIAS if i else {},
        num_hash_layers=1,
        index_topk=11,
    )
    model.tensors |= hyper_connections()[1]
    orders = np.random.default_rng(1).permuted(np.tile(np.arange(EXPERTS), (VOCABULARY, 1)), axis=1)
    model.arrays["layers.0.ffn.gate.tid2eid"] = np.ascontiguousarray(orders[:, :2])
    return model


def deepseek41(tokens):
    """`tokens` is how many the tokenizer has that read differently."""
    ratios, stores, chooses = [0, 2, 2, 1, 1, 1], [1, 3], [1, 3, 5]
    # The sums of the primes from 101 on, six for each layer.
    rows = {0: 660, 2: 864}

    def mixer(i):
        own = under("indexer.", INDEX_QUERIES) if i in chooses else {}
        if i in stores:
            own |= compressor(LATENT, gated=ratios[i] > 1)
            own |= under(
                "indexer.", linear("wk", INDEX_HEAD, LATENT) | norms("k_norm", size=INDEX_HEAD)
            )
        return own

    def extra(i):
        if i not in rows:
            return GATE_BIAS
        engram = linear("wkv", 5 * WIDTH, 6 * 32) | {"embed.weight": ((rows[i], 32), 0, 1)}
        return GATE_BIAS | under(
            "engram.", engram | {f"{x}_weight": vector(4, WIDTH, mean=1) for x in "qk"}
        )

    settings = {"kv_source_layer_ids": stores, "index_source_layer_ids": chooses, "index_topk": 20}
    settings |= {
        "candidate_source_layer_id": 3,
        "candidate_topk_blocks": 6,
        "candidate_block_size": 8,
    }
    settings |= {"engram_layer_ids": list(rows), "engram_num_embeddings": list(rows.values())}
    settings |= {"engram_max_ngram_size": 4, "engram_n_heads": 2, "engram_vocab_size": 100}
    settings |= {
        "engram_head_dim": 32,
        "engram_pad_token_id": 2,
        "engram_compressed_vocab_size": tokens,
    }
    return compressed_model("deepseek_v41", ratios, mixer, extra, **settings)


def minicpm(kind, mixer, **settings):
    """llama.cpp takes these multipliers for granted in MiniCPM3. The last doubles the logits."""
    settings |= {"scale_emb": 12, "scale_depth": 1.4, "dim_model_base": 256}
    model = decoder(kind, mixer | feed_forward(), **settings)
    model.tensors["lm_head.weight"] = matrix(VOCABULARY, WIDTH, gain=0.5)
    return model


SHARPENED = {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}}
LATENT_MODELS = {
    "deepseek2": deepseek("deepseek_v3", **SHARPENED, n_group=3, topk_group=2),
    "deepseek32": deepseek("deepseek_v32", indexers=(0, 1), **SHARPENED, **INDEXER),
    "glm-dsa": deepseek(
        "glm_moe_dsa",
        indexers=(0, 2),
        **INDEXER,
        num_hidden_layers=3,
        indexer_types=["full", "shared", "full"],
    ),
    "glm5-next": glm5_next(),
    "deepseek4": deepseek4(),
    "deepseek41": deepseek41(tokens=230),
    "minicpm3": minicpm("minicpm3", latent_attention(), **latent_sizes()),
}
