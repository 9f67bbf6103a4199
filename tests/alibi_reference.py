"""The two ALiBi models that transformers lacks, in NumPy and F64, from their published formulas.

The slopes and the attention bias are those of Press et al., "Train Short, Test Long".
"""

import math

import numpy as np
from family_parts import HEADS


def attend(queries, keys, values, causal):
    count = len(queries)
    queries, keys, values = (
        x.reshape(count, HEADS, -1).swapaxes(0, 1) for x in (queries, keys, values)
    )
    distances = np.arange(count)[:, None] - np.arange(count)
    slopes = 2.0 ** (-8 * np.arange(1, HEADS + 1) / HEADS)
    scores = queries @ keys.swapaxes(1, 2) / math.sqrt(keys.shape[-1])
    scores -= slopes[:, None, None] * abs(distances)
    shares = np.exp(scores - scores.max(-1, keepdims=True)) * (distances >= 0 if causal else 1)
    return (shares / shares.sum(-1, keepdims=True) @ values).swapaxes(0, 1).reshape(count, -1)


class Weights:
    def __init__(self, model):
        stored = model.weights().items()
        self.all = {name.removeprefix("bert."): x.astype(np.float64) for name, x in stored}

    def linear(self, name, x):
        return x @ self.all[f"{name}.weight"].T + self.all.get(f"{name}.bias", 0)

    def rms_norm(self, name, x, epsilon=1e-6):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * self.all[f"{name}.weight"]

    def layer_norm(self, name, x):
        centred = x - x.mean(-1, keepdims=True)
        return self.rms_norm(name, centred, 1e-12) + self.all[f"{name}.bias"]


def baichuan_logits(model, tokens):
    w = Weights(model)
    x = w.all["model.embed_tokens.weight"][tokens]
    for i in range(model.config["num_hidden_layers"]):
        at = f"model.layers.{i}."
        packed = w.linear(at + "self_attn.W_pack", w.rms_norm(at + "input_layernorm", x))
        x = x + w.linear(at + "self_attn.o_proj", attend(*np.split(packed, 3, -1), causal=True))
        normed = w.rms_norm(at + "post_attention_layernorm", x)
        gate, up = (w.linear(f"{at}mlp.{part}_proj", normed) for part in ("gate", "up"))
        x = x + w.linear(at + "mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
    return w.linear("lm_head", w.rms_norm("model.norm", x))


def jina_states(model, encoding):
    w = Weights(model)
    x = w.all["embeddings.word_embeddings.weight"][encoding.ids]
    x = x + w.all["embeddings.token_type_embeddings.weight"][encoding.type_ids]
    x = w.layer_norm("embeddings.LayerNorm", x)
    for i in range(model.config["num_hidden_layers"]):
        at = f"encoder.layer.{i}."
        parts = (w.linear(f"{at}attention.self.{part}", x) for part in ("query", "key", "value"))
        x = x + w.linear(at + "attention.output.dense", attend(*parts, causal=False))
        x = w.layer_norm(at + "attention.output.LayerNorm", x)
        gate, up = np.split(w.linear(at + "mlp.gated_layers", x), 2, -1)
        gelu = gate * (1 + np.vectorize(math.erf)(gate / math.sqrt(2))) / 2
        x = w.layer_norm(at + "mlp.layernorm", x + w.linear(at + "mlp.wo", gelu * up))
    return x


def jina_scores(model, encoding):
    w = Weights(model)
    pooled = np.tanh(w.linear("pooler.dense", jina_states(model, encoding)[:1]))
    return w.linear("classifier", pooled)
