"""The plug-in under each vendor's compiler."""

import os
import re
import shutil
import sysconfig
from pathlib import Path

import pytest
from conftest import ROOT

pytestmark = pytest.mark.full

SOURCE = ROOT / "src/backend/gpu/kernels/plugin.cu"
INCLUDES = "-std=c++17", "-I", ROOT / "include", "-I", ROOT / "src"
CUDA_TARGETS = 75, 80, 86, 89, 90
# The second folder is where NVIDIA's Python packages put their programs.
TOOLS = f"{os.environ['PATH']}:{Path(sysconfig.get_path('purelib')) / 'nvidia/cu13/bin'}"


def need(*programs):
    for program in programs:
        if not shutil.which(program, path=TOOLS):
            pytest.skip(f"needs {program}")


@pytest.fixture
def build_plugin(run, tmp_path):
    def build(vendor, *settings, env=None):
        folder = tmp_path / "build"
        run("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", f"-DQUERN_GPU={vendor}", *settings)
        run("cmake", "--build", folder, "--target", f"quern-{vendor}", env=env)
        return folder / f"libquern-{vendor}.so"

    return build


def assert_loads(quern, plugin, vendor):
    listed = quern("run", "--list-devices", env={"QUERN_GPU_PLUGIN": plugin}).out
    assert re.search(f"{vendor}0: |{vendor} finds no device", listed)


def test_cuda_uses_dp4a_and_tensor_cores_and_spills_nothing(run, quern, build_plugin):
    need("nvcc", "cuobjdump", "nvdisasm")
    plugin = build_plugin("cuda", env={"GPU_FLAGS": "-Werror all-warnings"})
    assert_loads(quern, plugin, "CUDA")

    # A spill is a store to the stack, so a kernel with no stack has none.
    usage = run("cuobjdump", "-res-usage", plugin, env={"PATH": TOOLS}).out
    kernels = re.findall(r"Function (\S+):\s+REG:\d+ STACK:(\d+) SHARED:(\d+)", usage)
    main = [(name, int(stack)) for name, stack, _ in kernels if re.search("multiply|attend", name)]
    assert len(main) == 7 * len(CUDA_TARGETS)
    assert [name for name, stack in main if stack] == []

    assert max(int(shared) for _, _, shared in kernels) <= 28 << 10

    for target in CUDA_TARGETS:
        shapes = ["8816"] if target < 80 else ["16816", "16832"]
        for part, wanted in {
            "multiply_one": ["IDP.4A.S8.S8"],
            "multiply_tileILb0": [f"IMMA.{shape}.S8.S8" for shape in shapes],
        }.items():
            name = next(name for name, _ in main if part in name)
            command = "cuobjdump", "-sass", "-arch", f"sm_{target}", "-fun", name, plugin
            code = run(*command, env={"PATH": TOOLS}).out
            assert all(instruction in code for instruction in wanted), (target, part)


def test_the_host_code_compiles_for_aarch64(run, tmp_path):
    need("nvcc", "aarch64-linux-gnu-g++")
    headers = Path(shutil.which("nvcc")).resolve().parent.parent / "include"
    flags = "-ccbin", "aarch64-linux-gnu-g++", "-fdevice-syntax-only", "-I", headers, *INCLUDES
    run("nvcc", *flags, "-c", SOURCE, "-o", tmp_path / "plugin.o")
    machine = (tmp_path / "plugin.o").read_bytes()[18:20]
    assert int.from_bytes(machine, "little") == 183  # ELF's EM_AARCH64


def test_hip_compiles(quern, build_plugin):
    need("hipcc")
    plugin = build_plugin("hip", "-DQUERN_HIP_TARGETS=gfx90a", env={"GPU_FLAGS": "-Werror"})
    assert_loads(quern, plugin, "HIP")
    assert b"amdgcn-amd-amdhsa--gfx90a" in plugin.read_bytes()


@pytest.fixture
def stand_ins(tmp_path):
    """Puts shell scripts first on the path, in place of a toolkit's programs."""

    def write(**scripts):
        for name, text in scripts.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / name).chmod(0o755)
        return {"PATH": f"{tmp_path}:{os.environ['PATH']}"}

    return write


def test_a_broken_toolkit_stops_only_a_build_that_names_it(run, stand_ins, tmp_path):
    env, folder = stand_ins(nvcc="exit 1", hipcc="exit 1"), tmp_path / "build"
    folder.mkdir()
    (folder / "libquern-hip.so").touch()

    def build(vendors, status):
        run("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", f"-DQUERN_GPU={vendors}", env=env)
        return run("ninja", "-C", folder, "quern-cuda", "quern-hip", env=env, status=status).out

    said = build("auto", status=0)
    assert sorted(re.findall(r"warning: the (\w+) plug-in failed", said)) == ["cuda", "hip"]
    assert "older than CUDA 11.2" in said
    assert not (folder / "libquern-hip.so").exists()
    build("cuda;hip", status=1)


def test_targets_suit_the_toolkit_and_the_cards(run, stand_ins, tmp_path):
    env = stand_ins(
        nvcc='[ "$1" = --list-gpu-code ] && printf "sm_%s\\n" 61 75 80 86 87 || echo "$@"',
        hipcc='echo "$@"',
        rocm_agent_enumerator='printf "gfx%s\\n" 000 1100 906',
    )

    def targets(pattern, vendor, *named):
        command = ROOT / "scripts/build-plugin", vendor, tmp_path, *named
        return re.findall(pattern, run(*command, env=env).out)

    pairs = r"compute_(\d+),code=sm_(\d+)"
    assert targets(pairs, "cuda") == [("75", "75"), ("80", "80"), ("80", "86")]
    assert targets(pairs, "cuda", 61, 120) == [("61", "61"), ("80", "120")]
    assert sorted(targets(r"arch=gfx(\w+)", "hip")) == ["1030", "1100", "906", "908", "90a"]


def test_musa_gets_its_compiler_and_targets(run, build_plugin, tmp_path):
    """With no SDK: a script takes the compiler's place, and the simulator's headers, renamed, those
    of the runtime."""
    sdk = tmp_path / "musa"
    (sdk / "bin").mkdir(parents=True)
    (sdk / "bin/clang++").write_text(f'#!/bin/sh\necho "$@" >{tmp_path}/arguments\n')
    (sdk / "bin/clang++").chmod(0o755)
    assert "musa" in run(ROOT / "scripts/build-plugin", "find", env={"MUSA_PATH": sdk}).out
    build_plugin("musa", env={"MUSA_PATH": sdk})
    arguments = (tmp_path / "arguments").read_text()
    assert re.findall(r"--cuda-gpu-arch=mp_(\d+)", arguments) == ["21", "22", "31"]
    assert all(part in arguments for part in ("-DQUERN_MUSA", "-mtgpu", "-x musa", "-lmusart"))

    for header in (ROOT / "tests/gpu").glob("*.h"):
        text = header.read_text().replace("cuda", "musa").replace('"SIM"', '"MUSA"')
        (sdk / header.name.replace("cuda", "musa")).write_text(text)
    run("c++", "-fsyntax-only", "-DQUERN_MUSA", *INCLUDES, "-I", sdk, "-xc++", SOURCE)
