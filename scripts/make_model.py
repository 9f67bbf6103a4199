#!/usr/bin/env python3
"""Write an F16 GGUF with a real model's shapes and seeded random weights.

The full-size shapes are for timing, which depends on shapes and types and not on what a
model has learned. The tiny ones are for comparing two engines' arithmetic. Neither says
anything about the quality of text or of a quantizer. Needs `pip install gguf numpy`.
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import dataclass

import gguf
import numpy as np


@dataclass(frozen=True)
class Shape:
    arch: str
    layers: int
    width: int
    ffn: int
    heads: int
    kv_heads: int
    head_size: int
    vocab: int
    tied: bool = True
    experts: int = 0
    experts_used: int = 0
    delta_heads: int = 0  # gated delta net heads of size 128, in three layers of four


SHAPES = {
    "qwen3-0.6b": Shape("qwen3", 28, 1024, 3072, 16, 8, 128, 151936),
    "qwen35-0.8b": Shape("qwen35", 24, 1024, 3584, 8, 2, 256, 248320, delta_heads=16),
    "qwen2.5-3b": Shape("qwen2", 36, 2048, 11008, 16, 2, 128, 151936),
    "llama3-8b": Shape("llama", 32, 4096, 14336, 32, 8, 128, 128256, tied=False),
    # Six of Qwen3-30B-A3B's 48 layers.
    "qwen3moe-6l": Shape("qwen3moe", 6, 2048, 768, 32, 4, 128, 151936, False, 128, 8),
    "tiny-llama": Shape("llama", 3, 256, 512, 4, 2, 64, 512, tied=False),
    "tiny-qwen2": Shape("qwen2", 3, 256, 512, 4, 1, 64, 512),
    "tiny-qwen3": Shape("qwen3", 3, 256, 512, 4, 2, 128, 512),
    "tiny-qwen35": Shape("qwen35", 4, 256, 512, 2, 1, 256, 512, delta_heads=2),
    "tiny-mixtral": Shape("llama", 2, 256, 256, 4, 2, 64, 512, False, 4, 2),
    "tiny-qwen3moe": Shape("qwen3moe", 2, 256, 256, 4, 2, 64, 512, False, 8, 2),
}
DELTA_HEAD_SIZE = 128
CONV_TAPS = 4
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m['role'] }}\n{{ m['content'] }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def add_hyperparameters(out: gguf.GGUFWriter, s: Shape) -> None:
    counts = {
        "context_length": 32768,
        "block_count": s.layers,
        "embedding_length": s.width,
        "feed_forward_length": s.ffn,
        "attention.head_count": s.heads,
        "attention.head_count_kv": s.kv_heads,
        "attention.key_length": s.head_size,
        "attention.value_length": s.head_size,
        "rope.dimension_count": s.head_size // 4 if s.delta_heads else s.head_size,
    }
    if s.experts:
        counts |= {
            "expert_count": s.experts,
            "expert_used_count": s.experts_used,
            "expert_feed_forward_length": s.ffn,
        }
    if s.delta_heads:
        counts |= {
            "full_attention_interval": 4,
            "ssm.conv_kernel": CONV_TAPS,
            "ssm.state_size": DELTA_HEAD_SIZE,
            "ssm.group_count": s.delta_heads,
            "ssm.time_step_rank": s.delta_heads,
            "ssm.inner_size": s.delta_heads * DELTA_HEAD_SIZE,
        }
        out.add_array(f"{s.arch}.rope.dimension_sections", [11, 11, 10, 0])
    for key, value in counts.items():
        out.add_uint32(f"{s.arch}.{key}", value)
    out.add_rope_freq_base(1e6)
    out.add_layer_norm_rms_eps(1e-6)
    out.add_file_type(gguf.LlamaFileType.MOSTLY_F16)


def add_vocabulary(out: gguf.GGUFWriter, size: int) -> None:
    """Byte-level BPE: 256 bytes, space+letter merges, three control tokens, then filler."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    shifted = [256 + i for i in range(256 - len(printable))]
    letters = "abcdefghijklmnopqrstuvwxyz"
    text = [chr(c) for c in printable + shifted] + ["Ġ" + c for c in letters]
    control = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    filler = [f"Ġw{i}" for i in range(size - len(text) - len(control))]
    kind = gguf.TokenType
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("qwen2")
    out.add_token_list(text + control + filler)
    out.add_token_types(
        [kind.NORMAL] * len(text) + [kind.CONTROL] * len(control) + [kind.NORMAL] * len(filler)
    )
    out.add_token_merges(["Ġ " + c for c in letters])
    out.add_bos_token_id(len(text))
    out.add_eos_token_id(len(text) + 2)
    out.add_add_bos_token(False)
    out.add_chat_template(CHATML)


def tensors(s: Shape, seed: int) -> Iterator[tuple[str, np.ndarray]]:
    rng = np.random.default_rng(seed)

    def noise(*dims: int, spread: float) -> np.ndarray:
        return rng.standard_normal(dims, dtype=np.float32) * np.float32(spread)

    def matrix(*dims: int, gain: float = 1.0) -> np.ndarray:
        return noise(*dims, spread=gain * dims[-1] ** -0.5).astype(np.float16)

    def norm(size: int) -> np.ndarray:
        return np.asarray(1 + noise(size, spread=0.1))

    def attention() -> Iterator[tuple[str, np.ndarray]]:
        q, kv = s.heads * s.head_size, s.kv_heads * s.head_size
        for name, rows in ("q", 2 * q if s.delta_heads else q), ("k", kv), ("v", kv):
            yield f"attn_{name}.weight", matrix(rows, s.width)
            if s.arch == "qwen2":
                yield f"attn_{name}.bias", noise(rows, spread=0.3)
        yield "attn_output.weight", matrix(s.width, q)
        if s.arch.startswith("qwen3"):
            yield "attn_q_norm.weight", norm(s.head_size)
            yield "attn_k_norm.weight", norm(s.head_size)

    def delta_net() -> Iterator[tuple[str, np.ndarray]]:
        inner = s.delta_heads * DELTA_HEAD_SIZE
        yield "attn_qkv.weight", matrix(3 * inner, s.width)
        yield "attn_gate.weight", matrix(inner, s.width)
        yield "ssm_conv1d.weight", noise(3 * inner, CONV_TAPS, spread=0.5)
        yield "ssm_dt.bias", noise(s.delta_heads, spread=0.3)
        yield "ssm_a", -0.1 * norm(s.delta_heads)
        yield "ssm_alpha.weight", matrix(s.delta_heads, s.width)
        yield "ssm_beta.weight", matrix(s.delta_heads, s.width)
        yield "ssm_norm.weight", norm(DELTA_HEAD_SIZE)
        yield "ssm_out.weight", matrix(s.width, inner)

    def layer(index: int) -> Iterator[tuple[str, np.ndarray]]:
        yield "attn_norm.weight", norm(s.width)
        yield from delta_net() if s.delta_heads and index % 4 != 3 else attention()
        yield "post_attention_norm.weight" if s.delta_heads else "ffn_norm.weight", norm(s.width)
        stack, suffix = ((s.experts,), "_exps") if s.experts else ((), "")
        if s.experts:
            yield "ffn_gate_inp.weight", noise(s.experts, s.width, spread=2 * s.width**-0.5)
        yield f"ffn_gate{suffix}.weight", matrix(*stack, s.ffn, s.width)
        yield f"ffn_up{suffix}.weight", matrix(*stack, s.ffn, s.width)
        yield f"ffn_down{suffix}.weight", matrix(*stack, s.width, s.ffn)

    yield "token_embd.weight", matrix(s.vocab, s.width, gain=2)
    for i in range(s.layers):
        for name, values in layer(i):
            yield f"blk.{i}.{name}", values
    yield "output_norm.weight", norm(s.width)
    if not s.tied:
        yield "output.weight", matrix(s.vocab, s.width, gain=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("path")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--big-endian", action="store_true")
    args = parser.parse_args()
    shape = SHAPES[args.shape]
    order = gguf.GGUFEndian.BIG if args.big_endian else gguf.GGUFEndian.LITTLE
    # A spill file keeps memory flat for the large shapes; it only handles the host's byte order.
    out = gguf.GGUFWriter(args.path, shape.arch, endianess=order, use_temp_file=not args.big_endian)
    out.add_name(f"{args.shape} (random weights)")
    add_hyperparameters(out, shape)
    add_vocabulary(out, shape.vocab)
    for name, values in tensors(shape, args.seed):
        out.add_tensor(name, values)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    main()
