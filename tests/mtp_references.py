"""What a next-token head computes, by transformers' code.

Each reference is a function from the hidden rows and the tokens that follow them to the head's
logits and its own hidden rows.
"""

import torch
from family_parts import WIDTH
from mtp_families import text_config
from transformers.modeling_layers import MtpModel

# Their heads read the residual streams as the last layer leaves them, and not the final norm's
# result. transformers gives Step's head the latter, unlike llama.cpp.
BEFORE_NORM = "qwen4exp", "deepseek4", "mimo2", "step35"


def result_of(module, run):
    """What `module` gives while `run` runs, beside the result of that."""
    seen = []
    hook = module.register_forward_hook(lambda _, inputs, result: seen.append(result))
    whole = run()
    hook.remove()
    return seen[0][0] if isinstance(seen[0], tuple) else seen[0], whole


def hidden_rows(name, model, tokens):
    decoder = model.get_decoder()
    module = decoder.layers[-1] if name in BEFORE_NORM else decoder.norm
    return result_of(module, lambda: model(torch.tensor([tokens])))[0]


def mtp_model(name, headed, model):
    """transformers' own MtpModel. Most families' classes do not yet declare what it needs."""
    config = model.config.get_text_config()
    config.num_mtp_layers = 1
    config.mtp_layer_types = getattr(config, "layer_types", [None])[-1:]
    config.mtp_mlp_layer_types = ["sparse"]
    model._keys_to_ignore_on_load_unexpected = [r"^mtp\.", rf"layers\.{headed.layers}\."]
    head = MtpModel.from_pretrained(model).requires_grad_(False)
    layer = head.layers[0]

    def run(hidden, tokens):
        ids, positions = torch.tensor([tokens]), torch.arange(1, len(tokens) + 1)[None]
        own, normed = result_of(
            layer.mtp_block, lambda: head.forward_layer(0, hidden, positions, None, input_ids=ids)
        )
        return head.shared_head(normed)[0], own if name in BEFORE_NORM else normed

    return run


class OneStream(torch.nn.Module):
    """In place of a hyper-connection, makes the usual residual connection."""

    def forward(self, streams):
        ones = torch.ones_like(streams[..., 0])
        return ones, torch.diag_embed(ones), streams[..., 0, :]


# The settings of a model whose one layer is like the head's.
ALONE = {
    "glm-dsa": {"indexer_types": ["full"], "first_k_dense_replace": 0},
    "glm5-next": {"layer_types": ["full_attention"], "mlp_layer_types": ["sparse"]}
    | {"indexer_types": ["full"], "first_k_dense_replace": 0},
    "deepseek4": {"compress_ratios": [0], "num_hash_layers": 0},
    "mimo2": {"layer_types": ["sliding_attention"], "mlp_layer_types": ["dense"]},
    "step35": {"layer_types": ["sliding_attention"], "mlp_layer_types": ["dense"]}
    | {"rope_theta": [1e4], "partial_rotary_factors": [1.0], "rope_scaling": None}
    | {"swiglu_limits": [0], "swiglu_limits_shared": [0]},
}
OUTPUT_NORMS = "shared_head.norm", "transformer.shared_head.norm", "final_layernorm", "norm"


def as_model(name, headed, load, folder):
    """For heads that MtpModel cannot load: a model of the family whose one layer is the head's."""
    weights, prefix = headed.model.weights(), headed.spell(headed.prefix)
    own = {key.removeprefix(prefix): x for key, x in weights.items() if key.startswith(prefix)}
    root = prefix.split("layers.")[0].split("mtp.")[0]
    kept = {key: x for key, x in weights.items() if "layers." not in key and "mtp." not in key}
    kept |= {
        f"{root}layers.0.{key.replace('pre_mlp', 'post_attention')}": own[key]
        for key in headed.layer
    }
    kept |= {key: x for key, x in own.items() if key.startswith("hc_head")}
    kept[f"{root}norm.weight"] = next(
        own[f"{key}.weight"] for key in OUTPUT_NORMS if f"{key}.weight" in own
    )
    if "transformer.shared_head.output.weight" in own:
        kept["lm_head.weight"] = own["transformer.shared_head.output.weight"]
    if name == "glm5-next":
        kept |= {key: x for key, x in weights.items() if "layers.0.hc_" in key}
    config = headed.base.config
    text = text_config(config) | {"num_hidden_layers": 1} | ALONE[name]
    changes = {"text_config": text} if "text_config" in config else text
    model = load(headed.base.write(folder, kept, **changes))
    decoder = model.get_decoder()
    layer = decoder.layers[0]
    if name == "glm5-next":
        layer.attn_hc = layer.ffn_hc = OneStream()

    def normed(rows, key):
        norm = type(decoder.norm)(WIDTH, eps=model.config.get_text_config().rms_norm_eps)
        norm.weight = torch.nn.Parameter(torch.tensor(own[f"{key}.weight"]), requires_grad=False)
        return norm(rows)

    def times(rows, key):
        return rows @ torch.tensor(own[f"{key}.weight"]).T

    def run(hidden, tokens):
        ids = torch.tensor([tokens])
        embedded, hidden = normed(decoder.embed_tokens(ids), "enorm"), normed(hidden, "hnorm")
        if name == "deepseek4":
            first = times(embedded, "e_proj")[:, :, None] + times(hidden, "h_proj")
        else:
            first = times(torch.cat([embedded, hidden], -1), "eh_proj")
        first = first[:, :, None] if name == "glm5-next" else first
        hook = layer.register_forward_pre_hook(lambda _, inputs: (first, *inputs[1:]))
        rows, result = result_of(layer if name in BEFORE_NORM else decoder.norm, lambda: model(ids))
        hook.remove()
        return result.logits[0], rows

    return run


def head_logits(name, headed, load, folder, tokens, chained):
    """A row for each token but the first. The last `chained` take the head's own hidden rows."""
    model = load(folder)
    if name in ALONE:
        run = as_model(name, headed, load, folder.with_name("alone"))
    else:
        run = mtp_model(name, headed, model)
    known = len(tokens) - chained
    hidden = hidden_rows(name, model, tokens[: known - 1])
    for end in range(known, len(tokens) + 1):
        logits, own = run(hidden, tokens[1:end])
        hidden = torch.cat([hidden, own[:, -1:]], 1)
    return logits.numpy()
