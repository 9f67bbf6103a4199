"""Fixtures that all tests share.

QUERN_BUILD_DIR names the build under test, or QUERN_EMULATE an architecture of `make cross`.
"""

import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

import pytest
import seeded_sample

ROOT = Path(__file__).resolve().parent.parent
TRAINED_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# By default a sanitizer exits with 1, which a test of a bad file would take for success.
SANITIZER_STATUS = 86
for sanitizer in "ASAN", "LSAN", "UBSAN", "TSAN":
    os.environ[f"{sanitizer}_OPTIONS"] = f"exitcode={SANITIZER_STATUS}:allocator_may_return_null=1"
# Tests run side by side, so a reference's idle threads must not spin.
os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_NUM_THREADS="1")
for name in [name for name in os.environ if name.startswith("LLAMA_ARG_")]:
    del os.environ[name]
# A developer's own models must not answer to the tests' names.
os.environ["OLLAMA_MODELS"] = os.devnull


def pytest_report_header():
    return f"a sample: QUERN_SEED={seeded_sample.seed()} repeats it" if seeded_sample.seed() else []


# Last, so that a group's one test is never among those that -m or -k leaves out.
@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    kept = seeded_sample.sample(items, lambda item: item.nodeid, seeded_sample.matrix_of)
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept


@dataclass
class Result:
    raw: bytes
    out: str
    err: str
    status: int


@pytest.fixture(scope="session")
def emulated(tmp_path_factory):
    """Gives a folder like a build's, whose programs run on that processor under qemu."""

    @functools.cache
    def wrap(architecture, processor=""):
        if not shutil.which(f"qemu-{architecture}"):
            pytest.skip("needs qemu-user, which make cross installs")
        build = ROOT / ("build" if architecture == "x86_64" else f"build-{architecture}")
        if not (build / "tests/logits").exists():
            pytest.skip(f"needs {build.name}, which make test-portability builds")
        folder = tmp_path_factory.mktemp(architecture)
        (folder / "tests").mkdir()
        for program in build / "quern", *build.glob("tests/*"):
            name = program.relative_to(build)
            settings = f"QEMU_CPU={processor}", f"QUERN_PROGRAM={name}"
            command = shlex.join(["env", *settings, str(ROOT / "scripts/emulate"), architecture])
            (folder / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (folder / name).chmod(0o755)
        return folder

    return wrap


@pytest.fixture(scope="session")
def build_dir(emulated):
    if "QUERN_EMULATE" in os.environ:
        return emulated(os.environ["QUERN_EMULATE"])
    return ROOT / os.environ.get("QUERN_BUILD_DIR", "build")


@pytest.fixture(scope="session")
def run():
    """Runs a program and asserts its exit status, unless that is None.

    `env` adds to the environment, and a value of None removes a variable.
    """

    def run_program(*command, stdin=b"", env=None, status=0, timeout=600, **options):
        merged = {**os.environ, **(env or {})}
        done = subprocess.run(
            [part if isinstance(part, bytes) else str(part) for part in command],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            env={key: str(value) for key, value in merged.items() if value is not None},
            capture_output=True,
            timeout=timeout,
            check=False,
            **options,
        )
        out, err = (text.decode(errors="replace") for text in (done.stdout, done.stderr))
        assert done.returncode != SANITIZER_STATUS, err
        assert status in (None, done.returncode), f"status {done.returncode}\n{out[-2000:]}\n{err}"
        return Result(done.stdout, out, err, done.returncode)

    return run_program


@pytest.fixture(scope="session")
def quern(run, build_dir):
    return functools.partial(run, build_dir / "quern")


@pytest.fixture(scope="session")
def is_sanitized(run, build_dir):
    return "san.so" in run("ldd", build_dir / "quern").out


@pytest.fixture(scope="session")
def tiny_model(run, tmp_path_factory):
    """Gives the path of a seeded F16 GGUF of that shape. Tests share it: copy it to change it."""

    @functools.cache
    def make(shape="tiny-llama"):
        path = tmp_path_factory.mktemp("model") / f"{shape.split()[0]}.gguf"
        run(sys.executable, ROOT / "scripts/make_model.py", *shape.split(), path)
        return path

    return make


@pytest.fixture(scope="session")
def trained_folder():
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "merges.txt", "model.safetensors"]
    return Path(snapshot_download(TRAINED_MODEL, allow_patterns=wanted))


@pytest.fixture(scope="session")
def trained_gguf(quern, trained_folder, tmp_path_factory):
    """The trained model as an F16 GGUF. Tests share it: copy it to change it."""
    path = tmp_path_factory.mktemp("trained") / "f16.gguf"
    quern("convert", trained_folder, "--outfile", path, "--outtype", "f16")
    return path


@pytest.fixture(scope="session")
def launcher(build_dir):
    """mpirun and its options, by which ranks talk over TCP on loopback alone."""
    if not shutil.which("mpirun"):
        pytest.skip("needs Open MPI: run scripts/deps cluster")
    assert (build_dir / "libquern-mpi.so").exists(), (
        "configure the build again, now that MPI is here"
    )
    options = "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl tcp,self"
    loopback = "--mca btl_tcp_if_include lo --mca oob_tcp_if_include lo"
    return "mpirun", *options.split(), *loopback.split()


@pytest.fixture(scope="session")
def llama_cpp():
    """Gives the path of a llama.cpp program, such as "llama-quantize" or just "quantize"."""
    folder = os.environ.get("QUERN_LLAMA_CPP")
    if not folder:
        pytest.skip("needs llama.cpp: install micromamba, or name its programs in QUERN_LLAMA_CPP")

    def find(tool):
        program = shutil.which("llama-" + tool.removeprefix("llama-"), path=folder)
        assert program, f"{folder} has no {tool}"
        return Path(program)

    return find


@pytest.fixture(scope="session")
def llama_cpp_is_old(run, llama_cpp):
    """Until 1.0, its version was the number of its build."""
    return not re.search(r"version: \d+\.\d", run(llama_cpp("perplexity"), "--version").err)


@pytest.fixture(scope="session")
def prose(tmp_path_factory):
    """Some tens of kB of English, from the language reference that comes with Python."""
    chapters = "execmodel", "objects", "naming", "exceptions", "import", "types"
    path = tmp_path_factory.mktemp("text") / "prose.txt"
    paragraphs = "\n\n".join(topics[chapter] for chapter in chapters).split("\n\n")
    lines = (" ".join(paragraph.split()) for paragraph in paragraphs)
    unique = dict.fromkeys(line for line in lines if len(line) > 100 and "***" not in line)
    path.write_text("\n".join(unique) + "\n", encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def text(run, build_dir):
    from tokenizer_files import Text

    return Text(run, build_dir)


@pytest.fixture(scope="session")
def grammars(run, build_dir, tiny_model):
    """Gives the grammar driver's answers to requests, whose schemas may be values or texts."""

    def ask(*requests, timeout=120):
        for request in requests:
            if not isinstance(request.get("schema", ""), str):
                request["schema"] = json.dumps(request["schema"])
        stdin = json.dumps(requests)
        done = run(build_dir / "tests/grammar", tiny_model(), stdin=stdin, timeout=timeout)
        return json.loads(done.raw.decode())  # which also checks that replies are UTF-8

    return ask


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.gguf"


@pytest.fixture
def runs(run, build_dir, tmp_path):
    from family_runs import Runs

    return Runs(run, build_dir, tmp_path)


@pytest.fixture
def towers(run, build_dir, tmp_path):
    from tower_runs import Towers

    return Towers(run, build_dir, tmp_path)


@pytest.fixture(scope="session")
def embeddings_from_llama_cpp(run, llama_cpp):
    """llama-embedding prints through its log, which can repeat a number or be cut short at exit.
    So an output counts once two runs have printed it whole."""

    def embed(*flags):
        command = llama_cpp("embedding"), *flags, "--embd-output-format", "array"
        seen = set()
        for _ in range(60):
            out = run(*command).out.rstrip()
            if out.endswith("]]") and out in seen:
                return json.loads(out)
            seen.add(out)
        pytest.fail("llama-embedding never printed the same embeddings twice")

    return embed


@pytest.fixture
def divergence_from_llama_cpp(run, quern, llama_cpp, prose, tmp_path):
    """The mean KL divergence of Quern on one model from llama.cpp on another.

    It passes through a file, since llama.cpp can exit before its log's last lines are printed.
    """

    def measure(theirs, ours, *flags):
        base = "--kl-divergence-base", tmp_path / "base.kld", "-c", 256, "--chunks", 1, "-t", 1
        run(llama_cpp("perplexity"), "-m", theirs, "-f", prose, *base, *flags)
        report = quern("perplexity", "-m", ours, *base, *flags, "--kl-divergence").out
        return abs(float(report.split("Mean    KLD:")[1].split()[0]))

    return measure


@pytest.fixture(scope="session")
def reply_models(run, build_dir, tmp_path_factory):
    """Gives the reply driver for a model whose markers are tokens of that kind."""
    from reply_formats import Replies

    return functools.cache(
        lambda kind: Replies(run, build_dir, tmp_path_factory.mktemp("replies"), kind)
    )


@pytest.fixture(params=["control", "added", "text"])
def replies(request, reply_models):
    return reply_models(request.param)


@pytest.fixture
def plain(reply_models):
    return reply_models("control")
