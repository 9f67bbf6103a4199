"""scripts/benchmark: its arithmetic on engines with known speeds, and a run on the real ones."""

import sys

import pytest
from conftest import ROOT

ENGINE = """#!{python}
import json, pathlib, sys
if "--help" in sys.argv:
    print({help!r})
elif "--limits" in sys.argv:
    print("read bandwidth: 1.0 GB/s\\ninteger peak: 2.0 GMAC/s")
else:
    name = {name!r} + ("+rtr" if "-rtr" in sys.argv else "")
    log = pathlib.Path(__file__).with_name("log")
    speed = {speeds}[name][log.read_text().split().count(name)]
    log.write_text(log.read_text() + " " + name)
    tests = (512, 0, speed), (0, 128, speed / 4)
    records = [dict(n_prompt=p, n_gen=n, avg_ts=ts) for p, n, ts in tests]
    print("a note\\n" + json.dumps(records, indent=2))
"""
SPEEDS = {"quern": [900, 10, 600], "ll": [200] * 3, "ik": [300] * 3, "ik+rtr": [1, 400, 5000]}


def table(run, *args):
    lines = run(sys.executable, ROOT / "scripts/benchmark", *args).out.splitlines()
    return [line.strip("| ").split(" | ")[1:] for line in lines if line.startswith("| tiny")]


@pytest.fixture
def engines(tmp_path):
    (tmp_path / "log").touch()
    for name in "quern", "ll", "ik":
        usage = "--run-time-repack" if name == "ik" else ""
        program = tmp_path / name
        program.write_text(
            ENGINE.format(python=sys.executable, name=name, help=usage, speeds=SPEEDS)
        )
        program.chmod(0o755)
    return "--quern", tmp_path / "quern", "--peer", tmp_path / "ll", "--peer", tmp_path / "ik"


def test_medians_ratios_and_limits(run, tiny_model, engines, tmp_path):
    # tiny-llama's layers have 1.77 million weights. With its head and cache a token reads 3.9 MB.
    assert table(run, tiny_model("tiny-llama"), *engines) == [
        ["pp512", "600.0", "200.0", "300.0", "400.0", "1.50", "53%"],
        ["tg128", "150.0", "50.0", "75.0", "100.0", "1.50", "59%"],
    ]
    assert (tmp_path / "log").read_text().split()[::4] == ["quern", "ll", "ik"]


def test_a_token_costs_only_the_experts_that_it_uses(run, tiny_model, engines):
    # With two of eight experts, the layers have 1.18 million weights, and a token reads 2.7 MB.
    rows = table(run, tiny_model("tiny-qwen3moe"), *engines)
    assert [row[-1] for row in rows] == ["36%", "41%"]


@pytest.mark.full
def test_runs_beside_llama_cpp(run, build_dir, tiny_model, llama_cpp):
    engines = "--quern", build_dir / "quern", "--peer", llama_cpp("bench")
    tests = "-p", 16, "-n", 4, "-d", "0,8", "-t", 1, "--rounds", 1
    rows = table(run, tiny_model(), *engines, *tests)
    assert [row[0] for row in rows] == ["pp16", "tg4", "pp16 @ d8", "tg4 @ d8"]
    assert all(float(cell) > 0 for row in rows for cell in row[1:3])
