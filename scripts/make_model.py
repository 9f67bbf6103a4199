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


SHAPES = {
    "qwen3-0.6b": Shape("qwen3", 28, 1024, 3072, 16, 8, 128, 151936),
    "qwen2.5-3b": Shape("qwen2", 36, 2048, 11008, 16, 2, 128, 151936),
    "llama3-8b": Shape("llama", 32, 4096, 14336, 32, 8, 128, 128256, tied=False),
    "tiny-llama": Shape("llama", 3, 256, 512, 4, 2, 64, 512, tied=False),
    "tiny-qwen2": Shape("qwen2", 3, 256, 512, 4, 1, 64, 512),
    "tiny-qwen3": Shape("qwen3", 3, 256, 512, 4, 2, 128, 512),
}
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
        "rope.dimension_count": s.head_size,
    }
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
        for name, rows in ("q", q), ("k", kv), ("v", kv):
            yield f"attn_{name}.weight", matrix(rows, s.width)
            if s.arch == "qwen2":
                yield f"attn_{name}.bias", noise(rows, spread=0.3)
        yield "attn_output.weight", matrix(s.width, q)
        if s.arch == "qwen3":
            yield "attn_q_norm.weight", norm(s.head_size)
            yield "attn_k_norm.weight", norm(s.head_size)

    def layer() -> Iterator[tuple[str, np.ndarray]]:
        yield "attn_norm.weight", norm(s.width)
        yield from attention()
        yield "ffn_norm.weight", norm(s.width)
        yield "ffn_gate.weight", matrix(s.ffn, s.width)
        yield "ffn_up.weight", matrix(s.ffn, s.width)
        yield "ffn_down.weight", matrix(s.width, s.ffn)

    yield "token_embd.weight", matrix(s.vocab, s.width, gain=2)
    for i in range(s.layers):
        for name, values in layer():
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
