"""The families' small folders with next-token (MTP) heads, under the publishers' names."""

import re
from dataclasses import dataclass, field, replace

from family_files import DECODERS
from family_parts import VOCABULARY, WIDTH, Model, feed_forward, linear, norms, under
from hybrid_families import ALL_STREAMS, gated_streams
from latent_families import GATE_BIAS, deepseek, hyper_connections


@dataclass
class Headed:
    """`layer` has the tensors of a head's layer, and `rest` its others, with %d for its number."""

    base: Model
    prefix: str
    layer: dict
    rest: dict
    settings: dict = field(default_factory=dict)
    heads: int = 1

    @property
    def layers(self):
        return text_config(self.base.config)["num_hidden_layers"]

    def spell(self, pattern, head=0):
        """Heads that follow the model's layers go on counting those."""
        return pattern.replace("%d", str(head + (0 if "mtp" in pattern else self.layers)))

    @property
    def model(self):
        own = under(self.prefix, self.layer) | self.rest
        tensors = {self.spell(name, i): own[name] for i in range(self.heads) for name in own}
        config = self.base.config
        text = text_config(config) | self.settings
        config = config | {"text_config": text} if "text_config" in config else text
        return replace(self.base, config=config, tensors=self.base.tensors | tensors)


def text_config(config):
    return config.get("text_config", config)


def layer_of(model, index, without="$^"):
    found = {re.search(rf"layers\.{index}\.(.*)", name): x for name, x in model.tensors.items()}
    return {own[1]: x for own, x in found.items() if own and not re.search(without, own[1])}


def projection(mean=1):
    return linear("eh_proj", WIDTH, 2 * WIDTH) | norms("enorm", "hnorm", mean=mean)


def qwen(name, **settings):
    rest = linear("fc", WIDTH, 2 * WIDTH)
    rest |= norms("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm", mean=0)
    base = DECODERS[name]
    return Headed(base, "mtp.layers.%d.", layer_of(base, 3), under("mtp.", rest), settings)


def qwen4():
    rest = linear("fc_embedding", WIDTH) | linear("fc_hidden", WIDTH)
    rest |= norms("pre_fc_norm_embedding", mean=0)
    rest |= norms("pre_fc_norm_hidden", size=ALL_STREAMS, mean=0)
    rest |= gated_streams("hyper_connection_mixer", injects=False)
    return replace(qwen("qwen4exp", mtp_num_hidden_layers=1), rest=under("mtp.", rest))


def appended(base, like, root="model.", without="$^"):
    """DeepSeek V3's layout, which GLM has too."""
    prefix = root + "layers.%d."
    rest = under(prefix, projection() | norms("shared_head.norm"))
    layer = layer_of(base, like, without)
    return Headed(base, prefix, layer, rest, {"num_nextn_predict_layers": 1})


def deepseek4():
    base = DECODERS["deepseek4"]
    rest = linear("e_proj", WIDTH) | linear("h_proj", WIDTH) | norms("enorm", "hnorm", "norm")
    rest = under("mtp.%d.", rest | hyper_connections()[1])
    ratios = [*base.config["compress_ratios"], 0]
    settings = {"num_nextn_predict_layers": 1, "compress_ratios": ratios}
    return Headed(base, "mtp.%d.", layer_of(base, 0) | GATE_BIAS, rest, settings)


def mimo2():
    base, prefix = DECODERS["mimo2"], "model.mtp.layers.%d."
    layer = layer_of(base, 1, "mlp|post_attention") | feed_forward() | norms("pre_mlp_layernorm")
    rest = under(prefix, projection() | norms("final_layernorm"))
    return Headed(base, prefix, layer, rest, heads=3)


def step35():
    base, prefix = DECODERS["step35"], "model.layers.%d."
    own = norms("norm", mean=0) | linear("output", VOCABULARY)
    rest = under(prefix, projection(mean=0) | under("transformer.shared_head.", own))
    text = text_config(base.config)
    more = {"layer_types": "sliding_attention", "rope_theta": 1e4, "partial_rotary_factors": 1.0}
    more |= {"swiglu_limits": 0, "swiglu_limits_shared": 0}
    settings = {key: text[key] + [value] * 3 for key, value in more.items()}
    layer = layer_of(base, 1, "moe|share_expert") | feed_forward()
    return Headed(base, prefix, layer, rest, settings | {"num_nextn_predict_layers": 3}, heads=3)


HEADED = {
    "qwen35": qwen("qwen35", mtp_num_hidden_layers=1),
    "qwen35moe": qwen("qwen35moe", mtp_num_hidden_layers=1),
    "qwen3next": qwen("qwen3next"),
    "qwen4exp": qwen4(),
    "glm4moe": appended(DECODERS["glm4moe"], 2),
    "glm-4.7-flash": appended(deepseek("glm4_moe_lite"), 1),
    "glm-dsa": appended(DECODERS["glm-dsa"], 2),
    "glm5-next": appended(DECODERS["glm5-next"], 1, "model.language_model.", without="hc_"),
    "deepseek2": appended(DECODERS["deepseek2"], 1),
    "deepseek32": appended(DECODERS["deepseek32"], 1),
    "deepseek4": deepseek4(),
    "mimo2": mimo2(),
    "step35": step35(),
}
