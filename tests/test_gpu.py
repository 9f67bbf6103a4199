"""The GPU's kernels on the simulated device, against the CPU."""

import json
import re

import numpy as np
import pytest
from family_files import DECODERS, ENCODERS, RERANKERS
from family_parts import TOKENS
from latent_families import LATENT_MODELS

GENERATE = "-no-cnv", "-p", "Once", "--temp", 0, "--ignore-eos", "-t", 1, "--no-perf"
ON_GPU = "gpu_layers=99"
OPERATIONS = 7


@pytest.fixture(autouse=True)
def simulate(monkeypatch, build_dir):
    """Sets the simulator's variables, for every program that the test runs."""
    monkeypatch.setenv("QUERN_GPU_PLUGIN", str(build_dir / "tests/libquern-host.so"))

    def choose(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"QUERN_SIM_{name.upper()}", str(value))

    return choose


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def small(folder):
    """A model that the simulator runs quickly, though it says nothing."""
    llama = DECODERS["llama"]
    weights = {name: values for name, values in llama.weights().items() if "layers.1" not in name}
    return llama.write(folder, weights, num_hidden_layers=1), "--quant", "q8_0"


@pytest.fixture
def on_gpu(runs, simulate):
    """Gives logits, having made sure that the device was not passed over for the CPU."""

    def logits(source, *options, tokens, least_launches=12):
        simulate(log=1)
        out = runs.scratch / "logits.f32"
        command = runs.build_dir / "tests/logits", source, out, *options, ON_GPU
        usual = "cache=f32", "context=320", "threads=1"
        done = runs.run(*command, *usual, stdin=" ".join(map(str, tokens)))
        assert streams(done)[-1][0] > least_launches
        return np.fromfile(out, np.float32).reshape(len(tokens), -1)

    return logits


def streams(result):
    """Each one's launches, graphs, replays and replayed launches. The self-test's come first."""
    lines = re.findall("stream: .*", result.err)
    return [tuple(map(int, re.findall(r"\d+", line))) for line in lines]


def log_probabilities(logits):
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def perplexity(logits, reference):
    """Over every token that could come next, as likely as the reference finds it. A random model
    has much the same perplexity on any given text, whatever is wrong with it."""
    expected = np.exp(log_probabilities(reference))
    return np.exp(-(expected * log_probabilities(logits)).sum(axis=1).mean())


@pytest.mark.parametrize(
    "device", ["sm_80", "sm_75", "warp64", pytest.param("warp32", marks=pytest.mark.full)]
)
def test_every_operation_agrees_with_the_cpu(quern, simulate, device):
    simulate(device=device)
    report = quern("check", "--device", "-t", 1).out
    assert report.startswith(f"SIM0: simulated {device}\n")
    assert report.count("cases agree") == OPERATIONS


def test_attention_equals_plain_arithmetic(run, build_dir):
    assert "on SIM0" in run(build_dir / "tests/test_attention").out


@pytest.mark.parametrize(
    ("name", "quant", "device"),
    [("llama", "Q4_0", "sm_80"), ("qwen3moe", "Q5_1", "warp64"), ("qwen35", "Q8_0", "sm_75")],
)
def test_perplexity_is_the_cpus_at_any_batch_size(
    runs, on_gpu, simulate, folder, name, quant, device
):
    simulate(device=device)
    model, tokens = (DECODERS[name].write(folder), f"quant={quant}", "cache=f16"), TOKENS[:34]
    cpu = runs.logits(*model, tokens=tokens)
    whole = on_gpu(*model, tokens=tokens)
    assert perplexity(whole, cpu) == pytest.approx(perplexity(cpu, cpu), rel=0.01)
    assert perplexity(np.roll(whole, 1, axis=0), cpu) > 1.1 * perplexity(cpu, cpu)
    # One batch of 34 takes the tile kernels; these take the one for a few tokens, and for one.
    for size, count in (11, 34), (1, 6):
        cut = on_gpu(*model, f"micro_batch={size}", tokens=tokens[:count])
        expected = perplexity(whole[:count], cpu[:count])
        assert perplexity(cut, cpu[:count]) == pytest.approx(expected, rel=0.001)


def test_a_layer_that_needs_what_gpus_lack_stays_on_the_cpu(runs, folder):
    warning = runs.quern(
        "run", DECODERS["nemotron_h"].write(folder), *GENERATE, "-n", 1, "-ngl", 99
    ).err
    assert "lacks Mamba-2, so 2 of the 5 layers run on the CPU" in warning


@pytest.mark.full
@pytest.mark.parametrize("name", [name for name in DECODERS if "baichuan" not in name])
def test_each_family_gives_the_cpus_logits(runs, on_gpu, folder, name):
    model, tokens = DECODERS[name].write(folder), TOKENS[:71]
    # Of these, the device has only the embedding and the output.
    is_left = name in (*LATENT_MODELS, "qwen4exp", "gemma2", "llama4", "stablelm 12b")
    found = on_gpu(model, "micro_batch=35", tokens=tokens, least_launches=3 if is_left else 12)
    # Only MXFP4's products round their inputs.
    tolerance = 0.1 if "mxfp4" in name else 1e-3
    np.testing.assert_allclose(found, runs.logits(model, tokens=tokens), atol=tolerance)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name == "bert" else pytest.mark.full) for name in ENCODERS],
)
def test_embeddings_are_the_cpus(runs, folder, name):
    model = ENCODERS[name].write(folder), "--quant", "q8_0"
    cpu, gpu = runs.states(*model), runs.states(*model, "-ngl", 99)
    cosines = (cpu * gpu).sum(axis=1) / np.linalg.norm(cpu, axis=1) / np.linalg.norm(gpu, axis=1)
    assert cosines.min() > 0.999
    assert not np.array_equal(cpu, gpu)


@pytest.mark.full
def test_a_reranker_scores_as_on_the_cpu(runs, folder):
    model = RERANKERS["bert"].write(folder)
    np.testing.assert_allclose(runs.scores(model, "-ngl", 99), runs.scores(model), atol=1e-3)


def test_generation_replays_one_graph(quern, simulate, small):
    simulate(log=1)
    replayed = quern("run", *small, *GENERATE, "-n", 8, "-ngl", 99)
    _, graphs, replays, launches = streams(replayed)[-1]
    # The embedding, six for the layer, and the output.
    assert (graphs, replays, launches) == (1, 6, 6 * 8)
    simulate(fault="graphs")
    launched = quern("run", *small, *GENERATE, "-n", 8, "-ngl", 99)
    assert streams(launched)[-1][2] == 0
    assert launched.raw == replayed.raw


def test_a_device_that_computes_wrongly_is_not_used(quern, simulate, small):
    simulate(fault="dp4a")
    result = quern("run", *small, *GENERATE, "-n", 4, "-ngl", 99)
    assert re.search("warning: .*CPU.*SIM0 fails its self-test: .*Q8_0", result.err)
    assert result.raw == quern("run", *small, *GENERATE, "-n", 4).raw


@pytest.mark.full
def test_check_names_what_differs(quern, simulate):
    simulate(fault="dp4a")
    result = quern("check", "--device", "-t", 1, status=1)
    assert "weight types  DIFFERS for Q8_0" in result.out
    assert "3 operations differ" in result.err


def test_a_device_that_is_lost_is_an_error(quern, simulate, small):
    simulate(fault="lost")
    result = quern("run", *small, *GENERATE, "-n", 40, "-ngl", 99, status=1)
    assert "SIM0 failed: unspecified launch failure" in result.err


@pytest.mark.full
def test_running_out_of_memory_at_any_point_is_an_error(quern, simulate, small):
    causes = set()
    for memory in range(500_000, 2_000_000, 30_000):
        simulate(memory=memory)
        flags = "-p", 65, "-n", 0, "-r", 1, "--no-warmup", "-t", 1, "-ngl", 99
        result = quern("bench", small[0], "-ctk", "f32", "-ctv", "f32", *flags, status=None)
        assert "self-test" not in result.err
        if result.status == 0:
            break
        causes.add(re.search("SIM0 is out of memory for (.*?):", result.err)[1])
    assert result.status == 0
    assert causes == {"the weights", "activations", "the context", "working memory"}


def test_with_no_device_check_says_why(quern, run, simulate, tmp_path):
    def refusal(*flags, status=1, **options):
        return quern("check", "--device", *flags, status=status, **options).err

    assert "there is no device 'SIM1'" in refusal("-dev", "SIM1")
    assert "-dev NAME" in refusal("SIM0", status=2)
    simulate(device="absent")
    assert "SIM finds no device: none is detected" in refusal()
    plugin = tmp_path / "plugin.so"
    for symbol, cause in ("other", "not a GPU plug-in"), ("quern_gpu_driver", "another version"):
        run("cc", "-shared", "-xc", "-", "-o", plugin, stdin=f"int {symbol} = -1;")
        assert cause in refusal(env={"QUERN_GPU_PLUGIN": plugin})


@pytest.mark.parametrize("place", ["bin", "lib"])
def test_a_plugin_is_found_beside_the_program(run, build_dir, tmp_path, place):
    for name in "bin", "lib":
        (tmp_path / name).mkdir()
    run("cp", build_dir / "quern", tmp_path / "bin")
    command, env = (tmp_path / "bin/quern", "run", "--list-devices"), {"QUERN_GPU_PLUGIN": None}
    assert "there is no GPU plug-in" in run(*command, env=env).out
    (tmp_path / place / "libquern-hip.so").symlink_to(build_dir / "tests/libquern-host.so")
    assert "SIM0" in run(*command, env=env).out


def test_bench_times_each_count_of_layers(quern, small):
    flags = "-p", 2, "-n", 0, "-r", 1, "-t", 1, "-o", "json", "-ngl", "0,1", "-ngl", "all"
    records = json.loads(quern("bench", small[0] / "config.json", *flags).out)
    assert [(one["n_gpu_layers"], one["backends"], one["gpu_info"]) for one in records] == [
        (0, "CPU", ""),
        (1, "SIM", "simulated sm_80"),
        (2, "SIM", "simulated sm_80"),
    ]
