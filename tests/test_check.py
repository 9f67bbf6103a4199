"""The check command."""

import json
import platform
import re

import pytest


@pytest.fixture(scope="module")
def vector_isas(quern):
    return json.loads(quern("info", "--json").out)["kernels"][1:]


def test_every_kernel_equals_the_reference(quern, vector_isas):
    verdicts = re.findall(r"^(\w+): (\d+) of (\d+) kernels equal", quern("check").out, re.M)
    assert [isa for isa, _, _ in verdicts] == vector_isas
    assert all(int(equal) == int(total) > 50 for _, equal, total in verdicts)


@pytest.mark.full
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86's instructions")
def test_the_program_holds_the_instructions_that_only_models_test(run, build_dir):
    if "QUERN_KERNELS:STRING=native" in (build_dir / "CMakeCache.txt").read_text():
        pytest.skip("this build has only the kernels that this processor runs")
    listing = run("objdump", "--disassemble", "--insn-width=15", build_dir / "quern").out
    for mnemonic in "ldtilecfg", "tileloadd", "tdpbssd", "tdpbsud", "tilestored":
        assert f"\t{mnemonic} " in listing
    # An instruction that starts with 62 is AVX-512's, which would end a client processor's run.
    functions = [code for code in listing.split("\n\n") if "{vex} vpdpbusd %ymm" in code]
    assert len(functions) > 20
    assert not any(":\t62 " in code for code in functions)


@pytest.mark.threads
def test_a_model_s_state_continues_and_no_file_stays(quern, tiny_model, tmp_path):
    command = "save-load-state", "-m", tiny_model(), "--isa", "scalar", "-t", 2, "-c", 20
    assert "10 tokens restored, and 10 more" in quern(*command, env={"TMPDIR": tmp_path}).out
    assert not list(tmp_path.iterdir())
    assert "cannot create" in quern(*command, env={"TMPDIR": tmp_path / "absent"}, status=1).err


def test_wrong_requests(quern, tmp_path):
    assert "choose from: scalar" in quern("check", "--isa", "mmx", status=1).err
    assert "absent.gguf" in quern("check", tmp_path / "absent.gguf", status=1).err
    assert "portable" in quern("check", "--limits", "--isa", "scalar", status=1).err
    quern("check", "--limits", "--bench", status=2)


@pytest.mark.full
def test_timings(quern, vector_isas):
    if not vector_isas:
        pytest.skip("this machine has no vector kernels to time")
    limits = quern("check", "--limits", "-t", 1, "--isa", vector_isas[0]).out
    match = re.fullmatch(r"read bandwidth: ([\d.]+) GB/s\ninteger peak: ([\d.]+) GMAC/s\n", limits)
    assert 0.5 < float(match[1]) < 500
    timings = quern("check", "--bench", "--isa", vector_isas[0]).out
    speed, gain = re.search(r"multiply_tile +Q4_0 +([\d.]+) GMAC/s +([\d.]+)x", timings).groups()
    assert float(gain) > 2
    assert float(match[2]) / 50 < float(speed) < float(match[2]) * 2
