"""The report of the kernels' inner loops finds each one, and none spills a vector register."""

import platform
import shutil
import sys

import pytest
from conftest import ROOT

sys.path.append(str(ROOT / "scripts"))
import estimate_loops
import machine_code

needs_tools = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which(estimate_loops.MCA),
    reason="needs an x86 host with LLVM 19, which make cross installs",
)


@pytest.mark.full
@pytest.mark.emulated
@needs_tools
def test_each_loop_is_found_and_does_not_spill(run):
    rows = run(sys.executable, ROOT / "scripts/estimate_loops.py").out.splitlines()[2:]
    assert len(rows) == sum(len(isa.loops) for isa in estimate_loops.INSTRUCTION_SETS.values())


@pytest.mark.full
@pytest.mark.emulated
@needs_tools
def test_a_spill_fails_and_a_slow_instruction_shows(run, tmp_path, capsys):
    loop = estimate_loops.Loop("made", "made.c", "made", {"^sdot": 8})
    path = estimate_loops.object_of(estimate_loops.INSTRUCTION_SETS["dotprod"], loop, tmp_path)
    path.parent.mkdir(parents=True)
    dots = [f"sdot v{i}.4s, v30.16b, v31.16b" for i in range(8)]

    def report(extra):
        source = "\n".join(["made:", "nop", "1:", *dots, extra, "cbnz x0, 1b", "ret", ""])
        run("aarch64-linux-gnu-as", "-march=armv8.2-a+dotprod", "-o", path, stdin=source)
        passes = estimate_loops.report("dotprod", loop, tmp_path, None)
        return passes, float(capsys.readouterr().out.split("|")[4])

    # This core starts two of them in a cycle.
    assert report("") == (True, 4)
    assert report("fdiv v9.4s, v9.4s, v9.4s")[1] > 4
    assert not report("str q9, [sp]")[0]


def test_an_inner_loop_is_repeated_in_the_outer():
    texts = ["enter", "outer", "inner", "b.ne .", "scale", "b.ne .", "ret"]
    targets = {3: 2, 5: 1}
    code = [machine_code.Instruction(i, text, targets.get(i)) for i, text in enumerate(texts)]
    bodies = list(machine_code.loops(code, 3))
    assert ["outer", *["inner", "b.ne ."] * 3, "scale", "b.ne ."] in bodies
    assert ["inner", "b.ne ."] in bodies
