#!/usr/bin/env python3
"""Copy a mixture of experts that make_model.py wrote, and give the copy a known routing.

With plain random weights, attention's average over the context outweighs a token's embedding, so
a sequence asks for the same few experts again and again. The copy has weaker layers, so that
each token has experts of its own. With --skew, some experts are also chosen more often than
others. Only F32 tensors change, so the model may be quantized. Needs `pip install gguf numpy`.
"""

import argparse
import shutil
from statistics import NormalDist

import gguf
import numpy as np

# Attention then adds almost nothing. An FFN adds about a quarter of the embedding's size, so a
# layer's routing still cannot be told exactly from the one before. The router gets its size back.
SCALES = {"attn_norm": 1 / 256, "ffn_norm": 1 / 4, "ffn_gate_inp": 4}
# A router's logits have a mean of 0, so no gain gets an expert chosen half of the time.
MAX_SHARE = 0.4


def token_shares(experts: int, used: int, skew: float) -> np.ndarray:
    """The share of tokens that choose each expert, by Zipf's law."""
    shares = np.arange(1.0, experts + 1) ** -skew
    for _ in range(100):
        shares = np.minimum(shares * used / shares.sum(), MAX_SHARE)
    return shares


def router_gains(experts: int, used: int, skew: float) -> np.ndarray:
    """Each expert's logit is normal, and with its gain passes a common threshold that often."""
    gains = np.array([1 / NormalDist().inv_cdf(1 - p) for p in token_shares(experts, used, skew)])
    return np.asarray(gains / np.sqrt(np.mean(gains**2)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("copy")
    parser.add_argument("--skew", type=float, default=0, help="Zipf's exponent; 0 routes evenly")
    args = parser.parse_args()
    fields = gguf.GGUFReader(args.model).fields
    used = fields.get(f"{fields['general.architecture'].contents()}.expert_used_count")
    if not used:
        parser.error(f"{args.model} has no experts")
    shutil.copyfile(args.model, args.copy)
    reader = gguf.GGUFReader(args.copy, "r+")
    rng = np.random.default_rng(1)
    for tensor in reader.tensors:
        role = tensor.name.split(".")[-2]
        if role in SCALES:
            tensor.data[...] *= SCALES[role]
        if role == "ffn_gate_inp":
            gains = router_gains(len(tensor.data), used.contents(), args.skew)
            tensor.data[...] *= rng.permutation(gains)[:, None]
    reader.data.flush()


if __name__ == "__main__":
    main()
