"""A trained model, quantized by Quern and by llama.cpp. Each engine runs the other's files."""

import re
import sys

import gguf
import numpy as np
import pytest
from conftest import ROOT
from model_files import tensors_of
from quantized_files import GRID_TYPES, types_of

pytestmark = pytest.mark.full

WRITTEN = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
WRITTEN += ["IQ4_NL", "IQ4_XS", "MXFP4", "BF16"]
WRITTEN += GRID_TYPES


def perplexity(result):
    """The last running figure, since llama.cpp can exit before its log's last lines are printed."""
    return float(re.findall(r"\[3\]([\d.]+),", result.out + result.err)[-1])


def weighted_errors(model, kinds, original, imatrix):
    stored, weights, sums = map(tensors_of, (model, original, imatrix))
    errors = []
    for name, kind in kinds.items():
        values = gguf.dequantize(stored[name], gguf.GGMLQuantizationType[kind])
        errors.append(np.sum(np.square(values - weights[name]) * sums[f"{name}.in_sum2"]))
    return np.array(errors)


@pytest.fixture
def on_prose(prose):
    return "-f", prose, "-c", 256, "-b", 256, "--chunks", 3, "--no-warmup", "-t", 1


@pytest.mark.parametrize("writer", ["quern", "llama.cpp"])
def test_both_engines_agree_on_every_type(
    quern, run, build_dir, llama_cpp, trained_gguf, on_prose, tmp_path, writer
):
    """Each type gets one layer's ffn_down, the only matrix whose rows are a multiple of 256."""
    ours = writer == "quern"
    kinds = WRITTEN + ["TQ2_0", "TQ1_0", "Q1_0", "NVFP4"] * ours
    wanted = {f"blk.{layer}.ffn_down.weight": kind for layer, kind in enumerate(kinds, 3)}
    overrides = [word for name in wanted for word in ("--tensor-type", f"{name}={wanted[name]}")]
    imatrix, model = tmp_path / "imatrix.gguf", tmp_path / "model.gguf"
    quern("imatrix", trained_gguf, *on_prose, "--chunks", 1, "-o", imatrix)
    program = [build_dir / "quern", "quantize"] if ours else [llama_cpp("quantize")]
    run(*program, "--imatrix", imatrix, *overrides, trained_gguf, model, "Q8_0")
    assert wanted.items() <= types_of(model).items()
    expected = perplexity(run(llama_cpp("perplexity"), "-m", model, *on_prose))
    assert perplexity(quern("perplexity", model, *on_prose)) == pytest.approx(expected, rel=0.01)
    if not ours:
        rival = tmp_path / "rival.gguf"
        quern("quantize", "--imatrix", imatrix, *overrides, trained_gguf, rival, "Q8_0")
        grids = {name: kind for name, kind in wanted.items() if kind in GRID_TYPES}
        errors = [weighted_errors(path, grids, trained_gguf, imatrix) for path in (rival, model)]
        assert (errors[0] < errors[1]).all()


def test_ours_is_closer_to_f16(
    quern, run, build_dir, llama_cpp, trained_gguf, prose, on_prose, tmp_path
):
    """One row of the manual's table, made as that is."""
    wide, imatrix, plot = tmp_path / "wide.gguf", tmp_path / "imatrix.gguf", tmp_path / "plot.svg"
    run(sys.executable, ROOT / "scripts/widen_model.py", trained_gguf, wide)
    widened = perplexity(quern("imatrix", wide, *on_prose, "-o", imatrix))
    original = perplexity(quern("perplexity", trained_gguf, *on_prose))
    assert widened == pytest.approx(original, rel=1e-3)
    table = run(
        *(sys.executable, ROOT / "scripts/compare_quantizers.py", wide, prose, imatrix),
        *(tmp_path / "work", "--mixes", "Q4_1", "--plot", plot),
        *("--quern", build_dir / "quern", "--llama-quantize", llama_cpp("quantize")),
    )
    cells = table.out.splitlines()[-1].strip("| ").split(" | ")
    assert float(cells[4]) < 1 and float(cells[8]) < 1
    assert "Q4_1" in plot.read_text()
