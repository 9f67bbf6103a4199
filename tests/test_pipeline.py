"""scripts/pipeline, on a trained model and on damaged copies of it."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, TRAINED_MODEL

TYPES = "f16 bf16 q8_0 q4_0 q4_1 q5_0 q5_1 q2_k q3_k q4_k q5_k q6_k q4_k-imatrix"
ENCODER_FILES = ["embedder-f16", "embedder-q8_0", "reranker-f16", "reranker-q8_0"]
NO_ENCODERS = {"PIPELINE_EMBEDDER": "", "PIPELINE_RERANKER": ""}


@pytest.fixture
def pipeline(run, build_dir, prose, tmp_path):
    def run_pipeline(model, status, **env):
        out = tmp_path / "the results"
        env |= {"QUERN": build_dir / "quern", "PIPELINE_CONTEXT": 128, "PIPELINE_CHUNKS": 2}
        run(ROOT / "scripts/pipeline", model, prose, out, env=env, status=status)
        return (out / "report.md").read_text()

    return run_pipeline


def failed_steps(report):
    return re.findall(r"^\| (\S+) \| FAILED \|$", report, re.M)


@pytest.mark.full
def test_passes_on_a_trained_model(pipeline, trained_folder):
    report = pipeline(trained_folder, status=0)
    rows = re.findall(r"^\| (\S+) \| \d+ \| ([\d.]+) \| (\S+) \|$", report, re.M)
    assert [name for name, _, _ in rows] == TYPES.split()
    limits = {name: limit for name, _, limit in rows}
    assert limits["q2_k"] == "exempt"
    assert float(limits["q4_0"]) == pytest.approx(1.5 * float(rows[0][1]), abs=1e-3)
    for step in "fit-q6_k", "check-state", "state-is-reused", "merged-is-original":
        assert f"| {step} | ok |" in report
    margins = re.findall(r"^\| (\w+) \| `.*` \| (\w+) \| ([\d.]+) \|$", report, re.M)
    assert [f"{job}-{kind}" for job, kind, _ in margins] == ENCODER_FILES
    for (_, _, f16), (_, _, q8_0) in margins[:2], margins[2:]:
        assert float(q8_0) == pytest.approx(float(f16), rel=0.1)


@pytest.mark.full
def test_fails_on_shuffled_weights(quern, pipeline, tmp_path):
    """The files stay valid and every weight finite, so only a measurement can tell."""

    def damaged(source):
        original = Path(quern("pull", source).out.strip())
        folder = shutil.copytree(original, tmp_path / source.replace("/", "-"))
        data = np.asarray(np.memmap(folder / "model.safetensors", np.uint8))
        start = 8 + int(data[:8].view("<u8")[0])
        for name, tensor in json.loads(data[8:start].tobytes()).items():
            if name.endswith(("down_proj.weight", "output.dense.weight")):
                rows = data[start:][slice(*tensor["data_offsets"])].reshape(tensor["shape"][0], -1)
                rows[:] = np.random.default_rng(1).permutation(rows)
        return folder

    report = pipeline(
        damaged(TRAINED_MODEL),
        status=1,
        PIPELINE_EMBEDDER=damaged("sentence-transformers/all-MiniLM-L6-v2"),
        PIPELINE_RERANKER=damaged("cross-encoder/ms-marco-MiniLM-L6-v2"),
    )
    assert failed_steps(report) == ["limit-f16", *(f"match-{name}" for name in ENCODER_FILES)]


def test_fails_on_a_file_cut_short(pipeline, tiny_model, tmp_path):
    damaged = tmp_path / "short.gguf"
    damaged.write_bytes(tiny_model("tiny-llama").read_bytes()[:-1000])
    report = pipeline(damaged, status=1, **NO_ENCODERS)
    assert report.startswith("# Pipeline: FAILED")
    assert failed_steps(report) == ["convert-f16"]
    assert "| embedder | skipped |" in report


def test_fails_on_models_that_neither_embed_nor_rank(pipeline, tiny_model, tmp_path):
    encoders = dict.fromkeys(NO_ENCODERS, tiny_model())
    report = pipeline(tmp_path / "absent.gguf", status=1, **encoders)
    assert failed_steps(report) == ["convert-f16", *(f"score-{name}" for name in ENCODER_FILES)]


def test_fails_when_a_quantized_type_passes_its_limit(run, tmp_path, prose):
    """With a stand-in for the program, whose Q2_K and Q3_K are twice as bad as its F16."""
    stand_in = tmp_path / "quern"
    stand_in.write_text("""#!/bin/sh
echo "7 tokens reused" >&2
case "$*" in
  perplexity*q[23]_k.gguf*) echo "Final estimate: PPL = 20.0000 +/- 0.1" ;;
  perplexity*) echo "Final estimate: PPL = 10.0000 +/- 0.1" ;;
  *) for word; do case $word in *.gguf | *.state) echo bytes >"$word" ;; esac; done ;;
esac""")
    stand_in.chmod(0o755)
    env = {"QUERN": stand_in, **NO_ENCODERS}
    run(ROOT / "scripts/pipeline", "model", prose, tmp_path, env=env, status=1)
    assert failed_steps((tmp_path / "report.md").read_text()) == ["limit-q3_k"]
