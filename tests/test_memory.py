"""Peak memory, and what fit says of it."""

import os
import re
import sys
from dataclasses import replace

import gguf
import numpy as np
import pytest
from conftest import ROOT
from model_files import rewrite
from test_trained_embedders import MINILM, download

sys.path.append(str(ROOT / "scripts"))
import make_model

GENERATE = "--temp", 0, "-no-cnv", "--ignore-eos", "-t", 2


def layer_shapes(s, index):
    queries, keys = s.heads * s.head_size, s.kv_heads * s.head_size
    stack, suffix = ((s.experts,), "_exps") if s.experts else ((), "")
    shapes = {
        "attn_norm": (s.width,),
        "post_attention_norm" if s.delta_heads else "ffn_norm": (s.width,),
        **dict.fromkeys([f"ffn_gate{suffix}", f"ffn_up{suffix}"], (*stack, s.ffn, s.width)),
        f"ffn_down{suffix}": (*stack, s.width, s.ffn),
    }
    if s.experts:
        shapes["ffn_gate_inp"] = s.experts, s.width
    if s.delta_heads and index % 4 != 3:
        inner = s.delta_heads * make_model.DELTA_HEAD_SIZE
        return shapes | {
            **dict.fromkeys(["ssm_alpha", "ssm_beta"], (s.delta_heads, s.width)),
            **dict.fromkeys(["ssm_a", "ssm_dt.bias"], (s.delta_heads,)),
            "attn_qkv": (3 * inner, s.width),
            "attn_gate": (inner, s.width),
            "ssm_conv1d": (3 * inner, make_model.CONV_TAPS),
            "ssm_norm": (make_model.DELTA_HEAD_SIZE,),
            "ssm_out": (s.width, inner),
        }
    if s.arch != "llama":
        shapes |= dict.fromkeys(["attn_q_norm", "attn_k_norm"], (s.head_size,))
    return shapes | {
        **dict.fromkeys(["attn_k", "attn_v"], (keys, s.width)),
        "attn_q": (2 * queries if s.delta_heads else queries, s.width),
        "attn_output": (s.width, queries),
    }


def hollow_model(path, s, kind, keys=()):
    """A model whose weights are a hole in the file. Zeros take as much memory as any."""
    shapes = {"token_embd": (s.vocab, s.width), "output_norm": (s.width,)}
    if not s.tied:
        shapes["output"] = s.vocab, s.width
    for i in range(s.layers):
        shapes |= {f"blk.{i}.{name}": shape for name, shape in layer_shapes(s, i).items()}
    writer = gguf.GGUFWriter(path, s.arch)
    make_model.add_hyperparameters(writer, s)
    for key, value in keys:
        writer.add_uint32(f"{s.arch}.{key}", value)
    make_model.add_vocabulary(writer, s.vocab)
    total = writer.data_alignment
    for name, shape in shapes.items():
        stored = gguf.GGMLQuantizationType[kind if len(shape) > 1 and shape[-1] >= 32 else "F32"]
        values, size = gguf.GGML_QUANT_SIZES[stored]
        size *= int(np.prod(shape)) // values
        suffix = "" if name.endswith(("ssm_a", ".bias")) else ".weight"
        writer.add_tensor_info(name + suffix, shape, np.dtype(np.float32), size, stored)
        total += size
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, path.stat().st_size + total)
    return path


@pytest.fixture
def peak(run, build_dir):
    def measure(*arguments, status=0):
        result = run(
            build_dir / "tests/peak_memory", build_dir / "quern", *arguments, status=status
        )
        return int(result.out.split()[-1]), result.err

    return measure


def needs(result):
    """The bytes that fit says each context needs."""
    found = re.findall(r"-c (\d+) needs ([\d.]+) MB", result.err)
    return {int(context): float(size) * 1e6 for context, size in found}


@pytest.fixture
def assert_fit_is_close(quern, peak):
    def check(model, context, *flags, reply=4):
        flags = "-c", context, *flags
        estimate = needs(quern("fit", model, "-t", 2, *flags))[context]
        # Each digit is a token.
        prompt = "7" * (context - reply - 4)
        measured, _ = peak("run", model, *flags, *GENERATE, "-p", prompt, "-n", reply)
        print(f"fit {estimate / 1e6:.1f} MB, measured {measured / 1e6:.1f} MB")
        assert estimate == pytest.approx(measured, rel=0.05)

    return check


@pytest.mark.full
@pytest.mark.parametrize("kind", ["Q4_0", "Q8_0"])
def test_a_short_run_takes_little_more_than_the_file(peak, tmp_path, kind):
    model = hollow_model(tmp_path / "m.gguf", make_model.SHAPES["qwen3-0.6b"], kind)
    measured, _ = peak("run", model, *GENERATE, "-p", "Once upon a time", "-n", 8)
    print(f"file {model.stat().st_size / 1e6:.1f} MB, peak {measured / 1e6:.1f} MB")
    assert 0.9 * model.stat().st_size < measured <= 1.1 * model.stat().st_size + 60e6


@pytest.mark.full
@pytest.mark.parametrize(("kind", "context"), [("Q4_K", 600), ("F16", 64)])
def test_fit_on_a_large_vocabulary(assert_fit_is_close, tmp_path, kind, context):
    model = hollow_model(tmp_path / "m.gguf", make_model.SHAPES["qwen3-0.6b"], kind)
    assert_fit_is_close(model, context)


@pytest.mark.full
@pytest.mark.parametrize(
    ("context", "flags"),
    [
        (1500, ["--quant", "Q4_0", "-ub", 1024]),
        (300, ["--quant", "Q8_0", "-ctk", "f32", "-ctv", "f32"]),
        (64, []),
    ],
)
def test_fit_on_a_folder(assert_fit_is_close, trained_folder, context, flags):
    assert_fit_is_close(trained_folder, context, *flags)


WIDE_CACHE = make_model.Shape("llama", 12, 64, 64, 8, 8, 128, 512)
WINDOWS = ("attention.sliding_window", 128), ("attention.sliding_window_pattern", 6)
# In each, the part that gives it its name takes far more than 5% of the memory.
PARTS = {
    "experts": (make_model.Shape("qwen3moe", 2, 256, 1024, 2, 1, 64, 512, True, 16, 8), (), [600]),
    "recurrent state": (
        make_model.Shape("qwen35", 16, 64, 64, 1, 1, 256, 512, delta_heads=32),
        (),
        [200, "-ub", 64],
    ),
    "windows": (WIDE_CACHE, WINDOWS, [2000]),
    "q8_0 cache": (WIDE_CACHE, (), [1000, "-ctk", "q8_0", "-ctv", "q8_0"]),
}


@pytest.mark.full
@pytest.mark.parametrize("part", PARTS)
def test_fit_counts(assert_fit_is_close, tmp_path, part):
    shape, keys, arguments = PARTS[part]
    assert_fit_is_close(hollow_model(tmp_path / "m.gguf", shape, "Q8_0", keys), *arguments)


@pytest.mark.full
def test_fit_counts_the_window_that_a_long_reply_leaves_behind(assert_fit_is_close, tmp_path):
    model = hollow_model(tmp_path / "m.gguf", WIDE_CACHE, "Q8_0", WINDOWS)
    assert_fit_is_close(model, 600, "-ub", 64, reply=300)


@pytest.mark.full
def test_fit_counts_the_spans_that_many_threads_share_out(quern, peak, tmp_path):
    """The prompt ends in a micro-batch that is just too small to give each thread a tile."""
    shape = make_model.Shape("llama", 2, 64, 64, 2, 1, 128, 512)
    flags = hollow_model(tmp_path / "m.gguf", shape, "Q8_0"), "-c", 8448, "-t", 16
    prompt = "--temp", 0, "-no-cnv", "-n", 2, "-p", "7" * (8192 + 175)
    measured, _ = peak("run", *flags, *prompt)
    assert needs(quern("fit", *flags))[8448] == pytest.approx(measured, rel=0.05)


@pytest.mark.full
def test_fit_on_an_encoder(quern, peak):
    model = download(MINILM), "-t", 2
    measured, _ = peak("embed", *model, "-p", "\n".join(["word " * 254] * 3))
    assert needs(quern("fit", *model))[256] == pytest.approx(measured, rel=0.05)


def test_fit_gives_the_longest_context_that_fits(quern, tmp_path):
    shape = replace(make_model.SHAPES["qwen3-0.6b"], vocab=512)
    model = hollow_model(tmp_path / "m.gguf", shape, "Q8_0")
    page = 64 * shape.layers * shape.kv_heads * shape.head_size * 2 * 2
    assert quern("fit-params", "-m", model, "--memory", 5000).out == "-c 32768 -ngl 0\n"
    result = quern("fit", model, "--memory", 1000)
    context = int(re.fullmatch(r"-c (\d+) -ngl 0\n", result.out)[1])
    assert 1e9 - page - 1e5 < needs(result)[context] <= 1e9
    assert needs(result)[32768] - needs(result)[context] == pytest.approx(
        (32768 - context) / 64 * page, abs=2e5
    )
    assert quern("fit", model, "--memory", 1000, "-c", 100).out == "-c 100 -ngl 0\n"
    too_long = quern("fit", model, "--memory", 1000, "-c", 9000, status=1)
    assert "-c 9000 does not fit in 1000 MB" in too_long.err
    assert "with layers streamed" in quern("fit", model, "--memory", 400).err
    assert "no context fits" in quern("fit", model, "--memory", 200, status=1).err


def test_what_is_too_large_for_the_machine_is_paged_or_refused_unread(quern, peak, tmp_path):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    shape = make_model.Shape("qwen3", memory // 2**31 + 2, 4096, 2**17, 32, 8, 128, 512)
    model = hollow_model(tmp_path / "m.gguf", shape, "F16")
    assert "with layers streamed" in quern("fit", model).err
    measured, error = peak("run", model, *GENERATE, "-c", 2**30, "-p", "a", status=1)
    assert "the model needs at least" in error
    assert measured < 200e6
    measured, error = peak("run", model, *GENERATE, "--memory", 2**30, "-p", "a", status=1)
    assert "give a lower --memory" in error
    assert measured < 200e6


def test_fit_refuses_what_could_not_load(quern, tiny_model, tmp_path):
    name = "blk.1.ffn_up.weight"
    lacking = rewrite(
        tiny_model(), tmp_path / "m.gguf", lambda t: {n: t[n] for n in t if n != name}
    )
    assert name in quern("fit", lacking, status=1).err
    assert "'mmx'" in quern("fit", tiny_model(), "--isa", "mmx", status=1).err
    assert "nobody" in quern("fit", tiny_model(), "--pretokenizer", "nobody", status=1).err
