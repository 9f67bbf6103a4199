"""The tools that load the server and that time it, each in a short run."""

import sys

import pytest
from conftest import ROOT


@pytest.fixture
def tool(run, build_dir, tiny_model):
    def run_tool(name, *flags, **options):
        script = ROOT / "scripts" / name
        program = "--quern", build_dir / "quern"
        return run(sys.executable, script, tiny_model(), *program, *flags, **options)

    return run_tool


@pytest.mark.threads
def test_a_short_load(tool):
    """A sanitizer is slow and holds on to freed memory. It reports leaks when the server exits."""
    limits = "--health-ms", 5000, "--growth-mib", "inf"
    done = tool("load_server.py", "--requests", 200, "--rounds", 2, "--flags=-t 2", *limits)
    assert "200 requests from 32 clients" in done.out


def test_a_load_reports_each_fault(tool):
    limits = "--health-ms", 0, "--growth-mib=-inf", "--flags=-t 1 -c 8"
    faults = tool("load_server.py", "--requests", 6, "--rounds", 2, *limits, status=1).err
    for fault in "/health was late", "memory grew", "gave 400":
        assert fault in faults
    assert "did not start" in tool("load_server.py", "--flags=--absent", status=1).err


def timings(tool, *peers):
    sizes = "-p", 16, "-n", 8, "--prefix", 64, "--clients", 2, "-t", 1, "--rounds", 1
    lines = tool("benchmark_server.py", *sizes, *peers).out.splitlines()[2:]
    rows = (line.strip("| ").split(" | ") for line in lines)
    return {name: [float(cell) for cell in cells] for name, *cells in rows}


def test_the_server_is_timed(tool):
    figures = timings(tool)
    assert figures["2 clients, tokens/s"][0] > 0
    [cold], [cached] = figures["first token, cold, ms"], figures["first token, 64 cached, ms"]
    assert figures["cold / cached"] == [pytest.approx(cold / cached, rel=0.2, abs=0.06)]


@pytest.mark.full
def test_it_is_timed_beside_llama_server(tool, llama_cpp):
    figures = timings(tool, "--peer", llama_cpp("server"))
    assert [speed > 0 for speed in figures["schema, tokens/s"]] == [True, True]
