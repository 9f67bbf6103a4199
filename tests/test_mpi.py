"""A model split over the ranks of the real Open MPI, which talk by TCP on loopback alone."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest
from model_files import rewrite
from server_process import PATIENCE, Server, serving, wait_until
from test_drafting import OFF, REPETITIVE, STEADY, counts
from test_memory import hollow_model, make_model
from test_server_sharing import ENDLESS, reply

pytestmark = pytest.mark.full

SHORT = "-no-cnv", "-p", "Once", "-n", 20, "-s", 1, "--ignore-eos", "-t", 1, "--no-perf"


@pytest.fixture(scope="module")
def ranks(run, launcher, build_dir):
    def run_ranks(count, *arguments, **options):
        command = "-np", count, build_dir / "quern", *arguments, "--mpi"
        return run(*launcher, *command, timeout=PATIENCE, **options)

    return run_ranks


def stat_of(process):
    """The fields that follow its name, or None once it has ended."""
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
        return None if fields[0] == "Z" else fields


@pytest.fixture
def cluster(launcher, build_dir, tmp_path):
    """Starts a server, and gives it with the process ids of its ranks."""
    jobs = []

    def start(count, model, *flags):
        note_id = "sh", "-c", 'echo $$ > "$0/$OMPI_COMM_WORLD_RANK"; exec "$@"', tmp_path
        serve = build_dir / "quern", "serve", model, "--mpi", "--port", 0, "-t", 1, *flags
        command = map(str, [*launcher, "-np", count, *note_id, *serve])
        with open(tmp_path / "log", "wb") as log:
            jobs.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log))
        server = Server(jobs[-1], tmp_path / "log")
        server.wait_until_ready()
        return server, [int((tmp_path / str(rank)).read_text()) for rank in range(count)]

    yield start
    for job in jobs:
        job.terminate()
        job.wait(PATIENCE)


@pytest.mark.parametrize("shape", ["tiny-llama", "tiny-qwen3moe", "tiny-qwen35"])
def test_logits_are_those_of_one_process(run, launcher, build_dir, tiny_model, tmp_path, shape):
    tokens = " ".join(map(str, np.random.default_rng(1).integers(0, 512, 300)))
    driver = build_dir / "tests/logits", tiny_model(shape), tmp_path / "out", "threads=1"
    run(*driver, stdin=tokens)
    expected = (tmp_path / "out").read_bytes()
    assert len(expected) == 300 * 512 * 4
    for count in 2, 3:
        (tmp_path / "out").unlink()
        command = *launcher, "-np", count, *driver, "mpi=1"
        run(*command, stdin=tokens, env={"LD_LIBRARY_PATH": build_dir}, timeout=PATIENCE)
        assert (tmp_path / "out").read_bytes() == expected


def test_each_rank_may_have_a_gpu(run, launcher, build_dir, tiny_model, tmp_path):
    env = {"LD_LIBRARY_PATH": build_dir, "QUERN_GPU_PLUGIN": build_dir / "tests/libquern-host.so"}

    def logits(*start, more):
        driver = build_dir / "tests/logits", tiny_model("tiny-qwen35"), tmp_path / "out"
        run(*start, *driver, "threads=1", *more.split(), stdin="1 2 3", env=env, timeout=PATIENCE)
        return (tmp_path / "out").read_bytes()

    split = logits(*launcher, "-np", 2, more="mpi=1 gpu_layers=99")
    assert split == logits(more="gpu_layers=99") != logits(more="gpu_layers=0")


def test_rank_0_alone_prints(quern, ranks, tiny_model, prose):
    generate = "run", tiny_model(), *SHORT, "--mmproj-url", "absent"
    alone, split = quern(*generate), ranks(3, *generate, "-ts", "2,0,1")
    assert (split.raw, split.err) == (alone.raw, alone.err)
    measure = "perplexity", tiny_model(), "-f", prose, "-c", 128, "--chunks", 2, "-t", 1
    measure += "--override-kv", "llama.attention.layer_norm_rms_epsilon=float:0.5"
    assert ranks(2, *measure).out == quern(*measure).out


def test_bench_loads_each_model_on_every_rank(ranks, tiny_model):
    models = f"{tiny_model()},{tiny_model('tiny-qwen35')}"
    result = ranks(2, "bench", "-m", models, "-t", "1,2", "-p", 40, "-n", 2, "-r", 1, "-o", "json")
    assert [row["n_threads"] for row in json.loads(result.out)] == [1, 1, 2, 2] * 2


def test_more_ranks_than_layers(quern, ranks, tiny_model):
    result = ranks(5, "run", tiny_model(), *SHORT)
    assert result.raw == quern("run", tiny_model(), *SHORT).raw
    assert result.err == "quern: warning: no layer is left for 2 of the 5 ranks: the model has 3\n"


def test_ranks_with_different_files(quern, ranks, build_dir, tiny_model, tmp_path):
    name = "blk.2.ffn_up.weight"
    tuned = rewrite(tiny_model(), tmp_path / "tuned.gguf", lambda t: t | {name: -t[name]})
    copy = rewrite(tiny_model(), tmp_path / "copy.gguf")

    def with_second(model, **options):
        second = ":", "-np", 1, build_dir / "quern", "run", model, *SHORT
        return ranks(1, "run", tiny_model(), *SHORT, "--mpi", *second, **options)

    assert f"rank 1: {tuned} is not the model that rank 0 has" in with_second(tuned, status=1).err
    assert with_second(copy).raw == quern("run", tiny_model(), *SHORT).raw


def test_a_rank_whose_file_has_a_hole(ranks, build_dir, tmp_path):
    """As a download in several pieces leaves it."""
    shape = replace(make_model.SHAPES["qwen3-0.6b"], vocab=32768, layers=2)
    whole, holed = (hollow_model(tmp_path / name, shape, "Q8_0") for name in ("a.gguf", "b.gguf"))
    largest = max(gguf.GGUFReader(whole).tensors, key=lambda tensor: tensor.n_bytes)
    with open(whole, "r+b") as file:
        file.seek(largest.data_offset + 1_000_000)
        file.write(b"\1" * 8_000_000)
    second = ":", "-np", 1, build_dir / "quern", "run", holed, *SHORT
    assert "is not the model" in ranks(1, "run", whole, *SHORT, "--mpi", *second, status=1).err


def test_a_rank_that_runs_out_of_memory_ends_the_job(ranks, build_dir, tiny_model):
    """Rank 1's layer fits its GPU, and a micro-batch beside it does not."""
    env = {"QUERN_GPU_PLUGIN": build_dir / "tests/libquern-host.so", "QUERN_SIM_MEMORY": 2_000_000}
    command = "run", tiny_model(), *SHORT, "-p", "a" * 2000, "-ub", 2048
    second = ":", "-np", 1, build_dir / "quern", *command, "-ngl", 1
    result = ranks(1, *command, "--mpi", *second, env=env, status=1)
    assert re.search(r"quern: rank 1: .*memory", result.err), result.err


@pytest.mark.parametrize("command", ["trace", "fit"])
def test_what_needs_one_process(ranks, tiny_model, command):
    assert "run this without --mpi" in ranks(2, command, tiny_model(), status=1).err


def test_an_adapter_is_refused(ranks, tiny_model):
    assert "takes no adapter" in ranks(2, "run", tiny_model(), "--lora", "a.gguf", status=1).err


def test_a_chat_says_when_it_is_ready(quern, ranks, tiny_model):
    chat = "run", tiny_model(), "-n", 4, "-s", 1, "-t", 1
    split = ranks(2, *chat, stdin="One\nTwo\n")
    assert split.err.startswith("The model is ready")
    assert split.raw == quern(*chat, stdin="One\nTwo\n").raw


@pytest.mark.parametrize("shape", ["tiny-llama", "tiny-qwen35"])
@pytest.mark.parametrize("source", ["ngrams", "model"])
def test_drafts_change_no_text_and_no_saved_state(
    quern, ranks, tiny_model, tmp_path, shape, source
):
    # Each source must sometimes be wrong, which an exact copy of the model never is.
    sampling, draft = {
        "ngrams": (REPETITIVE, ()),
        "model": (("--temp", 0), ("-md", tiny_model(shape), "--quant-draft", "Q5_1")),
    }[source]
    command = "run", tiny_model(shape), *SHORT[:-1], "-n", 90, *sampling, "--prompt-cache-all"
    plain = quern(*command, "--prompt-cache", tmp_path / "plain", *OFF)
    drafted = ranks(3, *command, "--prompt-cache", tmp_path / "drafted", *draft, STEADY)
    assert 0 < counts(drafted)[0] < counts(drafted)[1]
    assert drafted.raw == plain.raw
    assert (tmp_path / "drafted").read_bytes() == (tmp_path / "plain").read_bytes()


def test_a_cache_folder_serves_any_split(cluster, build_dir, tiny_model, tmp_path):
    start = tiny_model("tiny-qwen35"), "--cache-dir", tmp_path / "prefixes"
    server, processes = cluster(3, *start)
    expected, _ = reply(server, 1)
    os.kill(processes[0], signal.SIGTERM)
    assert server.process.wait(PATIENCE) == 0, server.log
    with serving(build_dir, *start) as alone:
        for server in alone, cluster(2, *start)[0]:
            restored, cached = reply(server, 1)
            assert restored == expected and cached > 100


def test_without_the_plug_in(run, build_dir, tiny_model, tmp_path):
    program = shutil.copy(build_dir / "quern", tmp_path)
    assert "MPI plug-in" in run(program, "run", tiny_model(), "--mpi", status=1).err
    assert run(program, "run", tiny_model(), *SHORT, "-p", "--mpi").out.startswith("--mpi")


def ticks_used(process):
    return sum(map(int, stat_of(process)[11:13]))


@pytest.mark.parametrize(("shape", "count"), [("tiny-llama", 2), ("tiny-qwen35", 3)])
def test_serve_reuses_prefixes_and_cancels(cluster, build_dir, tiny_model, shape, count):
    with serving(build_dir, tiny_model(shape)) as alone:
        expected = [reply(alone, number) for number in (1, 1, 2)]
    assert expected[1][1] > 100
    server, processes = cluster(count, tiny_model(shape))
    others = [server.send("/completion", ENDLESS | {"seed": seed}) for seed in range(3)]
    others.append(server.send("/completion", {"prompt": [2] * 30000}))
    server.wait_for_jobs(4)
    others.pop().close()
    server.wait_for_jobs(3)
    assert [reply(server, number) for number in (1, 1, 2)] == expected
    for other in others:
        other.close()
    server.wait_for_jobs(0)
    assert server.metric("prompt_tokens_total") < 15000

    time.sleep(0.5)
    before = [ticks_used(process) for process in processes]
    time.sleep(1)
    for process, ticks in zip(processes, before, strict=True):
        assert ticks_used(process) - ticks < os.sysconf("SC_CLK_TCK") / 10

    os.kill(processes[0], signal.SIGTERM)
    assert server.process.wait(PATIENCE) == 0, server.log


@pytest.mark.parametrize(
    ("rank", "number", "words"),
    [
        (1, signal.SIGKILL, r"rank 1 .* exited on signal 9"),
        (0, signal.SIGKILL, r"rank 0 .* exited on signal 9"),
        (1, signal.SIGSTOP, r"quern: rank 1 is lost: nothing has come from it for 3 seconds"),
    ],
)
def test_a_lost_rank_ends_the_job(cluster, tiny_model, rank, number, words):
    patience = 3 if number == signal.SIGSTOP else 60
    server, processes = cluster(3, tiny_model(), "--mpi-timeout", patience)
    with contextlib.closing(server.send("/completion", ENDLESS)):
        server.wait_for_jobs(1)
        os.kill(processes[rank], number)
        assert server.process.wait(PATIENCE) != 0
    assert re.search(words, server.log), server.log
    wait_until(lambda: not any(map(stat_of, processes)), "every rank to end")


def test_each_of_two_ranks_holds_about_half(run, launcher, build_dir, tmp_path):
    shape = replace(make_model.SHAPES["qwen3-0.6b"], vocab=8192)
    model = hollow_model(tmp_path / "m.gguf", shape, "Q8_0")
    command = build_dir / "tests/peak_memory", build_dir / "quern", "bench", model
    command += "-t", 1, "-p", 2, "-n", 0, "-r", 1, "--no-warmup"

    def peaks(*command):
        return [int(line) for line in run(*command).out.splitlines() if line.isdigit()]

    (whole,) = peaks(*command)
    smaller, larger = sorted(peaks(*launcher, "-np", 2, *command, "--mpi"))
    assert 0.35 * whole < smaller and larger < 0.65 * whole
