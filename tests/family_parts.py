"""The parts from which small random Hugging Face folders are made."""

import json
import zlib
from dataclasses import dataclass, field, replace

import numpy as np
from model_files import ABSENT, write_tokenizer
from safetensors.numpy import save_file
from tokenizer_files import wordpiece

WIDTH, HEADS, KV_HEADS, HEAD, FFN, VOCABULARY = 128, 4, 2, 32, 96, 288
EXPERTS, EXPERT_FFN = 6, 64
TOKENS = np.random.default_rng(1).integers(VOCABULARY, size=300).tolist()
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": FFN,
    "num_hidden_layers": 2,
    "num_attention_heads": HEADS,
    "max_position_embeddings": 512,
}
DECODER = SIZES | {"num_key_value_heads": KV_HEADS, "head_dim": HEAD, "tie_word_embeddings": False}
DECODER |= {"bos_token_id": 258, "eos_token_id": 258, "pad_token_id": None}
ROUTING = {"num_experts": EXPERTS, "num_experts_per_tok": 2, "moe_intermediate_size": EXPERT_FFN}
USUAL_NORMS = "input_layernorm", "post_attention_layernorm"
GEMMA_NORMS = "pre_feedforward_layernorm", "post_feedforward_layernorm"


@dataclass
class Model:
    """`tensors` gives each one's shape, and the mean and spread of its values."""

    config: dict
    tensors: dict
    arrays: dict = field(default_factory=dict)

    def weights(self):
        def draw(name, shape, mean, spread):
            random = np.random.default_rng(zlib.crc32(name.encode()))
            return random.normal(mean, spread, shape).astype(np.float32)

        return {name: draw(name, *form) for name, form in self.tensors.items()} | self.arrays

    def without(self, *parts):
        kept = {
            name: form for name, form in self.tensors.items() if not any(x in name for x in parts)
        }
        return replace(self, tensors=kept)

    def write(self, folder, weights=None, **changes):
        folder.mkdir(exist_ok=True)
        config = {k: value for k, value in (self.config | changes).items() if value is not ABSENT}
        (folder / "config.json").write_text(json.dumps(config))
        save_file(weights or self.weights(), folder / "model.safetensors", {"format": "pt"})
        if "type_vocab_size" in config:
            wordpiece().save(str(folder / "tokenizer.json"))
        else:
            write_tokenizer(folder)
        return folder


def matrix(*shape, inputs=-1, gain=1):
    return shape, 0, gain * shape[inputs] ** -0.5


def vector(*shape, mean=0):
    return shape, mean, 0.3


def linear(name, outputs, inputs=WIDTH, bias=False):
    tensors = {f"{name}.weight": matrix(outputs, inputs)}
    return tensors | ({f"{name}.bias": vector(outputs)} if bias else {})


def norms(*names, size=WIDTH, mean=1, bias=False):
    tensors = {f"{name}.weight": vector(size, mean=mean) for name in names}
    return tensors | {f"{name}.bias": vector(size) for name in names if bias}


def under(prefix, tensors):
    return {prefix + name: form for name, form in tensors.items()}


def each(pattern, count, tensors):
    """`tensors` may be a function of the index."""
    groups = (tensors(i) if callable(tensors) else tensors for i in range(count))
    return {pattern % i + name: form for i, own in enumerate(groups) for name, form in own.items()}


def attention(biases="", head=HEAD, kv_heads=KV_HEADS, parts="qkvo", norm_mean=None, gates=1):
    rows = {"q": gates * HEADS * head, "k": kv_heads * head, "v": kv_heads * head, "o": WIDTH}
    tensors = {}
    for part in parts:
        inputs = HEADS * head if part == "o" else WIDTH
        tensors |= linear(f"{part}_proj", rows[part], inputs, part in biases)
        if part in "qk" and norm_mean is not None:
            tensors |= norms(f"{part}_norm", size=head, mean=norm_mean)
    return under("self_attn.", tensors)


def feed_forward(prefix="mlp.", size=FFN, names=("gate_proj", "up_proj", "down_proj")):
    gate, up, down = names
    return under(prefix, linear(gate, size) | linear(up, size) | linear(down, WIDTH, size))


def experts(prefix="mlp.", **names):
    routed = each("experts.%d.", EXPERTS, feed_forward("", EXPERT_FFN, **names))
    return under(prefix, routed | linear("gate", EXPERTS))


def fused_experts(prefix):
    return {
        f"{prefix}gate_up_proj": matrix(EXPERTS, 2 * EXPERT_FFN, WIDTH),
        f"{prefix}down_proj": matrix(EXPERTS, WIDTH, EXPERT_FFN),
    }


SHARED_EXPERT = feed_forward("mlp.shared_expert.") | linear("mlp.shared_expert_gate", 1)
SHARED_SIZE = {"shared_expert_intermediate_size": FFN}


def decoder(kind, layer, norm_mean=1, root="model.", **settings):
    config = DECODER | {"model_type": kind} | settings
    layers = config["num_hidden_layers"]
    usual = norms(*USUAL_NORMS, mean=norm_mean)
    tensors = each("layers.%d.", layers, usual) | each("layers.%d.", layers, layer)
    tensors |= linear("embed_tokens", VOCABULARY) | norms("norm", mean=norm_mean)
    head = {} if config["tie_word_embeddings"] else linear("lm_head", VOCABULARY)
    return Model(config, under(root, tensors) | head)


def multimodal(kind, model, root="model.language_model.", head="", **vision):
    """The text model as a part of a larger one, whose tower is tiny and has no weights."""
    tensors = {
        name.replace("model.", root, 1) if name.startswith("model.") else head + name: form
        for name, form in model.tensors.items()
    }
    tower = {"depth": 1, "num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 32}
    tower |= {"num_heads": 2, "num_attention_heads": 2, "out_hidden_size": WIDTH} | vision
    text = {key: value for key, value in model.config.items() if value is not ABSENT}
    config = {"model_type": kind, "text_config": text, "vision_config": tower}
    return Model(config | {"tie_word_embeddings": text["tie_word_embeddings"]}, tensors)
