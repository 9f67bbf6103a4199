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

sys.path.append(str(ROOT / "scripts"))
import make_model

GENERATE = "--temp", 0, "-no-cnv", "--ignore-eos", "-t", 2


def hollow_model(path, s, kind):
    """A qwen3 model whose weights are a hole in the file. Zeros take as much memory as any."""
    queries, keys = s.heads * s.head_size, s.kv_heads * s.head_size
    layer = {
        **dict.fromkeys(["attn_norm", "ffn_norm"], (s.width,)),
        **dict.fromkeys(["attn_q_norm", "attn_k_norm"], (s.head_size,)),
        **dict.fromkeys(["attn_k", "attn_v"], (keys, s.width)),
        **dict.fromkeys(["ffn_gate", "ffn_up"], (s.ffn, s.width)),
        "attn_q": (queries, s.width),
        "attn_output": (s.width, queries),
        "ffn_down": (s.width, s.ffn),
    }
    shapes = {"token_embd": (s.vocab, s.width), "output_norm": (s.width,)}
    shapes |= {f"blk.{i}.{name}": layer[name] for i in range(s.layers) for name in layer}
    writer = gguf.GGUFWriter(path, "qwen3")
    make_model.add_hyperparameters(writer, s)
    make_model.add_vocabulary(writer, s.vocab)
    total = writer.data_alignment
    for name, shape in shapes.items():
        stored = gguf.GGMLQuantizationType[kind if len(shape) == 2 else "F32"]
        values, size = gguf.GGML_QUANT_SIZES[stored]
        size *= int(np.prod(shape)) // values
        writer.add_tensor_info(f"{name}.weight", shape, np.dtype(np.float32), size, stored)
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
    def check(model, context, *flags):
        flags = "-c", context, *flags
        estimate = needs(quern("fit", model, "-t", 2, *flags))[context]
        # Each digit is a token.
        measured, _ = peak("run", model, *flags, *GENERATE, "-p", "7" * (context - 8), "-n", 4)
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
    assert "no context fits" in quern("fit", model, "--memory", 400, status=1).err


def test_a_model_too_large_for_the_machine_is_refused_unread(quern, peak, tmp_path):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    shape = make_model.Shape("qwen3", memory // 2**31 + 2, 4096, 2**17, 32, 8, 128, 512)
    model = hollow_model(tmp_path / "m.gguf", shape, "F16")
    assert "no context fits" in quern("fit", model, status=1).err
    measured, error = peak("run", model, *GENERATE, "-p", "a", status=1)
    assert "the weights need" in error
    assert measured < 200e6


def test_fit_refuses_what_could_not_load(quern, tiny_model, tmp_path):
    name = "blk.1.ffn_up.weight"
    lacking = rewrite(
        tiny_model(), tmp_path / "m.gguf", lambda t: {n: t[n] for n in t if n != name}
    )
    assert name in quern("fit", lacking, status=1).err
    assert "'mmx'" in quern("fit", tiny_model(), "--isa", "mmx", status=1).err
    assert "nobody" in quern("fit", tiny_model(), "--pretokenizer", "nobody", status=1).err
