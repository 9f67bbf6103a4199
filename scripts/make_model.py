#!/usr/bin/env python3
"""Write an F16 GGUF with a real model's shapes and seeded random weights.

The full-size shapes are for timing, which depends on shapes and types and not on what a
model has learned. The tiny ones are for comparing two engines' arithmetic. Neither says
anything about the quality of text or of a quantizer. With --mmproj, the model can be
shown images, and a second file gets a Qwen vision tower for it. Needs `pip install gguf numpy`.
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
    "qwen3vl-2b": Shape("qwen3vl", 28, 2048, 6144, 16, 8, 128, 151936),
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


@dataclass(frozen=True)
class Tower:
    layers: int
    width: int
    ffn: int
    heads: int
    deepstack: tuple[int, ...] = ()


TOWERS = {
    "qwen35-0.8b": Tower(12, 768, 3072, 12),
    "qwen3vl-2b": Tower(24, 1024, 4096, 16, (5, 11, 17)),
    "qwen35-35b": Tower(27, 1152, 4304, 16),
    "tiny-qwen35": Tower(2, 96, 112, 4),
}
PATCH, POSITIONS = 16, 48  # pixels, and learned positions along a side
VISION_TOKENS = ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>"]
DELTA_HEAD_SIZE = 128
CONV_TAPS = 4
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m['role'] }}\n{{ m['content'] }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CHATML_WITH_IMAGES = CHATML.replace(
    "{{ m['content'] }}",
    "{% if m['content'] is string %}{{ m['content'] }}{% else %}{% for part in m['content'] %}"
    "{% if part['type'] == 'image' %}" + "".join(VISION_TOKENS) + "{% else %}{{ part['text'] }}"
    "{% endif %}{% endfor %}{% endif %}",
)


def add_hyperparameters(out: gguf.GGUFWriter, s: Shape, mtp: bool = False) -> None:
    counts = {
        "context_length": 32768,
        "block_count": s.layers + mtp,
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
    if mtp:
        counts["nextn_predict_layers"] = 1
    if s.arch == "qwen3vl":
        counts["n_deepstack_layers"] = 3
        out.add_array(f"{s.arch}.rope.dimension_sections", [24, 20, 20, 0])
    for key, value in counts.items():
        out.add_uint32(f"{s.arch}.{key}", value)
    out.add_rope_freq_base(1e6)
    out.add_layer_norm_rms_eps(1e-6)
    out.add_file_type(gguf.LlamaFileType.MOSTLY_F16)


def add_vocabulary(out: gguf.GGUFWriter, size: int, sees: bool = False) -> None:
    """Byte-level BPE: 256 bytes, space+letter merges, the control tokens, then filler."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    shifted = [256 + i for i in range(256 - len(printable))]
    letters = "abcdefghijklmnopqrstuvwxyz"
    text = [chr(c) for c in printable + shifted] + ["Ġ" + c for c in letters]
    control = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *(VISION_TOKENS if sees else [])]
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
    out.add_chat_template(CHATML_WITH_IMAGES if sees else CHATML)


def tensors(s: Shape, seed: int, mtp: bool = False) -> Iterator[tuple[str, np.ndarray]]:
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
    if mtp:
        for name, values in layer(3):  # one with attention
            yield f"blk.{s.layers}.{name}", values
        yield f"blk.{s.layers}.nextn.eh_proj.weight", matrix(s.width, 2 * s.width)
        for name in "enorm", "hnorm", "shared_head_norm":
            yield f"blk.{s.layers}.nextn.{name}.weight", norm(s.width)


def add_tower_keys(out: gguf.GGUFWriter, t: Tower, text_width: int) -> None:
    counts = {
        "projection_dim": text_width,
        "image_size": PATCH * POSITIONS,
        "patch_size": PATCH,
        "embedding_length": t.width,
        "feed_forward_length": t.ffn,
        "block_count": t.layers,
        "attention.head_count": t.heads,
        "spatial_merge_size": 2,
    }
    for key, value in counts.items():
        out.add_uint32(f"clip.vision.{key}", value)
    out.add_type("mmproj")
    out.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    out.add_string("clip.projector_type", "qwen3vl_merger")
    out.add_bool("clip.has_vision_encoder", True)
    out.add_bool("clip.use_gelu", True)
    out.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    out.add_array("clip.vision.image_mean", [0.5] * 3)
    out.add_array("clip.vision.image_std", [0.5] * 3)
    out.add_array("clip.vision.is_deepstack_layers", [i in t.deepstack for i in range(t.layers)])


def tower_tensors(t: Tower, text_width: int, seed: int) -> Iterator[tuple[str, np.ndarray]]:
    rng = np.random.default_rng(seed)

    def noise(*dims: int, spread: float) -> np.ndarray:
        return rng.standard_normal(dims, dtype=np.float32) * np.float32(spread)

    def linear(name: str, rows: int, columns: int) -> Iterator[tuple[str, np.ndarray]]:
        yield f"{name}.weight", noise(rows, columns, spread=columns**-0.5).astype(np.float16)
        yield f"{name}.bias", noise(rows, spread=0.1)

    def norm(name: str, size: int) -> Iterator[tuple[str, np.ndarray]]:
        yield f"{name}.weight", 1 + noise(size, spread=0.1)
        yield f"{name}.bias", noise(size, spread=0.1)

    for name in "v.patch_embd.weight", "v.patch_embd.weight.1":
        yield name, noise(t.width, 3, PATCH, PATCH, spread=0.03).astype(np.float16)
    yield "v.patch_embd.bias", noise(t.width, spread=0.1)
    yield "v.position_embd.weight", noise(POSITIONS**2, t.width, spread=0.1)
    merged = 4 * t.width
    for i in range(t.layers):
        yield from norm(f"v.blk.{i}.ln1", t.width)
        yield from linear(f"v.blk.{i}.attn_qkv", 3 * t.width, t.width)
        yield from linear(f"v.blk.{i}.attn_out", t.width, t.width)
        yield from norm(f"v.blk.{i}.ln2", t.width)
        yield from linear(f"v.blk.{i}.ffn_up", t.ffn, t.width)
        yield from linear(f"v.blk.{i}.ffn_down", t.width, t.ffn)
    for i in t.deepstack:
        yield from norm(f"v.deepstack.{i}.norm", merged)
        yield from linear(f"v.deepstack.{i}.fc1", merged, merged)
        yield from linear(f"v.deepstack.{i}.fc2", text_width, merged)
    yield from norm("v.post_ln", t.width)
    yield from linear("mm.0", merged, merged)
    yield from linear("mm.2", text_width, merged)


def write(out: gguf.GGUFWriter, named: Iterator[tuple[str, np.ndarray]]) -> None:
    for name, values in named:
        out.add_tensor(name, values)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("path")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--big-endian", action="store_true")
    parser.add_argument("--mmproj", metavar="PATH", help="where to write the vision tower")
    parser.add_argument("--tower", choices=TOWERS, help="its shape; by default the model's own")
    parser.add_argument("--mtp", action="store_true", help="add a next-token head")
    args = parser.parse_args()
    shape, tower = SHAPES[args.shape], TOWERS.get(args.tower or args.shape)
    if args.mmproj and not (tower and args.shape in TOWERS):
        parser.error(f"{args.shape} cannot be shown images")
    if args.mtp and shape.arch != "qwen35":
        parser.error(f"{args.shape} has no next-token head")
    order = gguf.GGUFEndian.BIG if args.big_endian else gguf.GGUFEndian.LITTLE

    def start(path: str, arch: str) -> gguf.GGUFWriter:
        # A spill file keeps memory flat for the large shapes; it has only the host's byte order.
        out = gguf.GGUFWriter(path, arch, endianess=order, use_temp_file=not args.big_endian)
        out.add_name(f"{args.shape} (random weights)")
        return out

    out = start(args.path, shape.arch)
    add_hyperparameters(out, shape, args.mtp)
    add_vocabulary(out, shape.vocab, sees=bool(args.mmproj))
    write(out, tensors(shape, args.seed, args.mtp))
    if args.mmproj and tower:
        out = start(args.mmproj, "clip")
        add_tower_keys(out, tower, shape.width)
        write(out, tower_tensors(tower, shape.width, args.seed))


if __name__ == "__main__":
    main()
