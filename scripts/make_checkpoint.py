#!/usr/bin/env python3
"""Write a Hugging Face folder with a real model's layer shapes and seeded random weights.

These are for timing the mixers that make_model.py lacks. Each keeps the default sizes of its class
in transformers, but has few layers. The vocabulary is cut too, since the output matrix would
otherwise take most of a token's time. Run it with `scripts/with full`.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.initialization import no_init_weights

VOCABULARY = 16384
SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
COMPRESSED = ["compressed_sparse_attention", "heavily_compressed_attention"]
SHAPES: dict[str, dict[str, Any]] = {
    "glm4_moe_lite": {"num_hidden_layers": 3},
    "glm_moe_dsa": {"num_hidden_layers": 2},
    "nemotron_h": {"hybrid_override_pattern": "M-M*-", "max_position_embeddings": 8192},
    "lfm2": {"num_hidden_layers": 4, "layer_types": ["conv", "conv", FULL, "conv"]},
    "glm5_next": {"num_hidden_layers": 4, "n_routed_experts": 16},
    "deepseek_v4": {
        "num_hidden_layers": 3,
        "layer_types": [SLIDING, *COMPRESSED],
        "mlp_layer_types": ["hash_moe", "moe", "moe"],
        "n_routed_experts": 16,
    },
    "qwen4_moe_text": {
        "num_hidden_layers": 4,
        "num_experts": 64,
        "ple_layer_ids": [2],
        "ngram_vocab_size_base": 20000,
    },
}


def fill(name: str, values: torch.Tensor, experts: int) -> None:
    """Keeps activations near 1, since infinities and denormals would change the time."""
    if name.endswith("tid2eid"):
        values.copy_(torch.rand(len(values), experts).argsort()[:, : values.shape[1]])
    elif not values.is_floating_point():
        return
    elif values.dim() == 1:
        values.normal_(1 if "norm" in name else 0, 0.1)
    else:
        values.uniform_(-1, 1).mul_((3 / values.shape[-1]) ** 0.5)


def write_tokenizer(folder: Path) -> None:
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "he"]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, [("h", "e")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    usual = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    settings = usual | SHAPES[args.shape]
    kind: Any = transformers.AutoModelForCausalLM
    if args.shape == "glm5_next":  # it has no class without a vision tower
        kind = transformers.AutoModelForImageTextToText
        settings = {"text_config": settings, "vision_config": {"depth": 1}}
    config = transformers.AutoConfig.for_model(args.shape, **settings)
    with no_init_weights():
        model = kind.from_config(config, dtype=torch.bfloat16)
    model.tie_weights()
    torch.manual_seed(1)
    for name, values in model.state_dict().items():
        fill(name, values, getattr(config, "n_routed_experts", 0))
    model.save_pretrained(args.folder)
    write_tokenizer(args.folder)


if __name__ == "__main__":
    main()
