"""The flags that put layers on a GPU, with the simulated one. unit/test_offload.c has the bits."""

import functools
import json
import re

import gguf
import numpy as np
import pytest
from test_drafting import OFF, STEADY, counts

GENERATE = "-no-cnv", "-p", "Once", "-n", 2, "--temp", 0, "--ignore-eos", "-t", 1, "--no-perf"


@pytest.fixture(scope="module")
def with_gpu(quern, build_dir):
    plugin = build_dir / "tests/libquern-host.so"

    def run_with(*arguments, memory=8 << 30, **options):
        env = {"QUERN_GPU_PLUGIN": plugin, "QUERN_SIM_MEMORY": memory}
        return quern(*arguments, env=env, **options)

    return run_with


def test_devices_are_listed(quern, with_gpu, tmp_path):
    listed = with_gpu("run", "--list-devices", memory=64 << 20).out
    assert re.fullmatch(r"Available devices:\n  SIM0: .* \(64 MiB, 64 MiB free\)\n", listed)
    assert json.loads(with_gpu("info", "--json").out)["devices"] == ["CPU", "SIM0"]
    assert "devices: CPU, SIM0 (" in with_gpu("info").out
    absent = {"QUERN_GPU_PLUGIN": tmp_path / "absent.so"}
    assert "absent.so" in quern("serve", "--list-devices", env=absent).out


def test_with_no_gpu_the_model_runs_on_the_cpu(quern, tiny_model, tmp_path):
    command, env = ("run", tiny_model(), *GENERATE), {"QUERN_GPU_PLUGIN": tmp_path / "absent.so"}
    expected = quern(*command).raw
    asked, automatic = (quern(*command, "-ngl", layers, env=env) for layers in (99, "auto"))
    assert asked.raw == automatic.raw == expected
    assert re.fullmatch(r"quern: warning: the model runs on the CPU: .*absent\.so.*\n", asked.err)
    assert automatic.err == ""


@pytest.mark.parametrize("flags", ["-dev SIM1", "-mg 1"])
def test_an_unknown_device_is_an_error(with_gpu, tiny_model, flags):
    result = with_gpu("run", tiny_model(), *GENERATE, "-ngl", 1, *flags.split(), status=1)
    assert re.search("there is no (device 'SIM1'|GPU 1)", result.err)


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("-dev auto", ""),
        ("-sm none -mg -1", "the model runs on the CPU: the device is 'none'"),
        ("-ts 1,1", "the tensor split is ignored, and only SIM0 is used: .*"),
    ],
)
def test_llama_cpps_ways_to_choose_devices(with_gpu, tiny_model, flags, warning):
    result = with_gpu("run", tiny_model(), *GENERATE, "-ngl", 1, *flags.split())
    assert re.fullmatch(warning and f"quern: warning: {warning}\n", result.err)


def test_bench_takes_a_list_of_expert_layers(with_gpu, tiny_model):
    """With none of its experts on the CPU, the model is too large for this GPU."""
    flags = "-ngl", "all", "-ncmoe", "2,0", "-p", 1, "-n", 0, "-r", 1, "-t", 1, "-o", "json"
    result = with_gpu("bench", tiny_model("tiny-qwen3moe"), *flags, memory=6_000_000, status=1)
    assert [row["n_cpu_moe"] for row in json.loads(result.out)] == [2]
    assert "cannot put 3 layers" in result.err


@pytest.mark.full
def test_wrong_guesses_are_taken_back_on_both_sides(with_gpu, tiny_model):
    model = tiny_model("tiny-qwen35")
    command = "run", model, *GENERATE[:-1], "-n", 48, "-ngl", 3
    drafted = with_gpu(*command, "-md", model, "--quant-draft", "Q5_1", STEADY)
    assert 0 < counts(drafted)[0] < counts(drafted)[1]
    assert drafted.raw == with_gpu(*command, *OFF).raw


def test_fit_shortens_the_context_and_then_takes_layers_off(with_gpu, tiny_model):
    def fitted(*flags, memory):
        out = with_gpu("fit", tiny_model(), "-ub", 16, *flags, memory=memory).out
        return tuple(map(int, re.fullmatch(r"-c (\d+) -ngl (\d+)\n", out).groups()))

    # A layer is 1.2 MB, and its cache 512 bytes a token.
    assert fitted(memory=100_000_000) == (32768, 4)
    context, layers = fitted(memory=30_000_000)
    assert 4096 < context < 32768 and layers == 4
    assert fitted("-c", 32768, memory=30_000_000) == (32768, 2)
    assert fitted(memory=9_000_000)[1] == 3
    assert fitted(memory=1000) == (32768, 0)
    assert fitted("-ngl", 2, memory=100_000_000) == (32768, 2)
    too_many = with_gpu("fit", tiny_model(), "-ngl", "all", memory=3_000_000, status=1)
    assert "and the GPU's 3 MB" in too_many.err


def test_fit_leaves_the_experts_out_with_cpu_moe(with_gpu, tiny_model):
    command = "fit", tiny_model("tiny-qwen3moe"), "-c", 64, "-ub", 16
    assert with_gpu(*command, memory=4_000_000).out == "-c 64 -ngl 1\n"
    assert with_gpu(*command, "--cpu-moe", memory=4_000_000).out == "-c 64 -ngl 3\n"


@pytest.mark.full
def test_what_fit_chooses_runs_and_more_does_not(with_gpu, tiny_model):
    model, memory = (tiny_model("tiny-qwen3moe"), "-ub", 16), 6_000_000
    flags = with_gpu("fit", *model, "-c", 64, memory=memory).out.split()
    assert flags[-1] == "2"
    assert with_gpu("run", *model, *GENERATE, *flags, memory=memory).err == ""
    assert with_gpu("run", *model, *GENERATE, "-ngl", "all", "-cmoe", memory=memory).err == ""
    refused = with_gpu("run", *model, *GENERATE, "-ngl", "all", memory=memory, status=1)
    assert re.search(r"cannot put 3 layers, of 8 MB, on SIM .*memory", refused.err)


@pytest.mark.full
def test_a_saved_state_moves_between_the_gpu_and_the_cpu(quern, with_gpu, tiny_model, tmp_path):
    command = "run", tiny_model("tiny-qwen35"), *GENERATE[:-1], "-p", "Once upon a time"
    expected = quern(*command).raw
    on_both = functools.partial(with_gpu, *command, "-ngl", 3)
    on_cpu = functools.partial(quern, *command)
    for name, first, second in ("a", on_both, on_cpu), ("b", on_cpu, on_both):
        assert " 0 tokens reused" in first("--prompt-cache", tmp_path / name).err
        restored = second("--prompt-cache", tmp_path / name)
        assert restored.raw == expected
        assert re.search(r" 1\d tokens reused", restored.err) and "warning" not in restored.err


@pytest.mark.full
def test_imatrix_sees_both_sides(quern, with_gpu, tiny_model, tmp_path):
    def measure(program, *flags):
        path = tmp_path / f"{len(flags)}.gguf"
        text = "-p", "A quern grinds grain.", "-c", 8, "-t", 1
        program("imatrix", tiny_model("tiny-qwen3moe"), *text, "-o", path, *flags)
        return {tensor.name: tensor.data for tensor in gguf.GGUFReader(path).tensors}

    expected, found = measure(quern), measure(with_gpu, "-ngl", "all", "-ncmoe", 1)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert np.linalg.norm(found[name] - values) <= 0.01 * np.linalg.norm(values), name
