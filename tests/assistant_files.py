"""Small random Gemma 4 assistants, each with the model that it drafts for."""

import numpy as np
from family_files import DECODERS
from family_parts import (
    FFN,
    GEMMA_NORMS,
    HEAD,
    USUAL_NORMS,
    VOCABULARY,
    WIDTH,
    Model,
    each,
    linear,
    norms,
    under,
)

OWN_WIDTH, CENTROIDS = 64, 12


def assistant_for(target, heads, has_centroids=False):
    slides = [True, True, False]

    def layer(i):
        head = HEAD if slides[i] else target.config["global_head_dim"]
        attention = linear("q_proj", heads * head, OWN_WIDTH)
        attention |= linear("o_proj", OWN_WIDTH, heads * head)
        tensors = under("self_attn.", attention | norms("q_norm", size=head, mean=0.3))
        tensors |= linear("mlp.gate_proj", FFN, OWN_WIDTH) | linear("mlp.up_proj", FFN, OWN_WIDTH)
        tensors |= linear("mlp.down_proj", OWN_WIDTH, FFN) | {"layer_scalar": ((1,), 0.8, 0.1)}
        return tensors | norms(*USUAL_NORMS, *GEMMA_NORMS, size=OWN_WIDTH)

    text = target.config | {
        "hidden_size": OWN_WIDTH,
        "num_attention_heads": heads,
        "num_hidden_layers": len(slides),
        "num_kv_shared_layers": len(slides),
        "layer_types": ["sliding_attention" if s else "full_attention" for s in slides],
        "hidden_size_per_layer_input": 0,
        "vocab_size_per_layer_input": 0,
        "enable_moe_block": False,
        "use_double_wide_mlp": False,
    }
    is_unified = "unified" in text["model_type"]
    config = {
        "architectures": [f"Gemma4{'Unified' * is_unified}AssistantForCausalLM"],
        "model_type": text["model_type"].replace("text", "assistant"),
        "text_config": text,
        "backbone_hidden_size": WIDTH,
        "use_ordered_embeddings": has_centroids,
        "num_centroids": CENTROIDS,
        "centroid_intermediate_top_k": 5,
    }
    tensors = each("layers.%d.", len(slides), layer) | norms("norm", size=OWN_WIDTH)
    tensors = under("model.", tensors | linear("embed_tokens", VOCABULARY, OWN_WIDTH))
    tensors |= linear("pre_projection", OWN_WIDTH, 2 * WIDTH)
    tensors |= linear("post_projection", WIDTH, OWN_WIDTH)
    if not has_centroids:
        return Model(config, tensors)
    tensors |= linear("masked_embedding.centroids", CENTROIDS, OWN_WIDTH)
    order = np.random.default_rng(1).permutation(VOCABULARY)
    return Model(config, tensors, {"masked_embedding.token_ordering": order})


def unified():
    model = DECODERS["gemma4"].without("per_layer")
    config = {key: value for key, value in model.config.items() if "per_layer" not in key}
    return Model(config | {"model_type": "gemma4_unified_text"}, model.tensors)


# The models have four query heads. As in the published pairs, an assistant may have other numbers.
PAIRS = {
    "small": (DECODERS["gemma4"], assistant_for(DECODERS["gemma4"], 2, has_centroids=True)),
    "experts": (DECODERS["gemma4 experts"], assistant_for(DECODERS["gemma4 experts"], 6)),
    "unified": (unified(), assistant_for(unified(), 4)),
}
