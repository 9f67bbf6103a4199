#!/usr/bin/env python3
"""Compare Quern with llama.cpp on models that are larger than the memory they may use.

Each run has a new memory control group, below this script's own, which limits the page cache too.
It starts with the model out of the page cache, and does each test once to warm up. Runs alternate
between the engines, and the table gives medians, with the faster of two thread counts for
llama.cpp. It needs the right to make such a group.
"""

import argparse
import contextlib
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tool_arguments import QUERN

GROUPS = Path("/sys/fs/cgroup")
PEER_FLAGS = "-lm mmap --repack 0 -fa on --poll 0"  # a copy of the weights would pass the limit


@dataclass(frozen=True)
class Sample:
    speed: float  # tokens a second
    read: float  # bytes from the disk for each token


def own_group() -> tuple[Path, str]:
    """Its folder, and the name of the file with a group's limit, in version 1 or else 2."""
    lines = Path("/proc/self/cgroup").read_text()
    if found := re.search(r"^\d+:memory:/(.*)", lines, re.MULTILINE):
        return GROUPS / "memory" / found[1], "memory.limit_in_bytes"
    if found := re.search(r"^0::/(.*)", lines, re.MULTILINE):
        return GROUPS / found[1], "memory.max"
    sys.exit("this system has no memory control groups")


@contextlib.contextmanager
def limited_group(limit: int) -> Iterator[Path]:
    parent, limit_name = own_group()
    group = parent / f"quern-benchmark-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        sys.exit(f"cannot make the control group {group}: {error.strerror}")
    try:
        if not (group / limit_name).exists():
            sys.exit(f"{parent} does not give the groups below it the memory controller")
        (group / limit_name).write_text(str(limit))
        # Version 1 limits memory and swap together.
        for name, value in ("memory.memsw.limit_in_bytes", limit), ("memory.swap.max", 0):
            if (group / name).exists():
                (group / name).write_text(str(value))
        yield group
    finally:
        group.rmdir()


def evict(model: Path) -> None:
    with model.open("rb") as file:
        os.fsync(file.fileno())  # dirty pages would stay
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_read(pid: int) -> int:
    lines = Path(f"/proc/{pid}/io").read_text().splitlines()
    return int(dict(line.split(": ") for line in lines)["read_bytes"])


def measure(command: list[str], group: Path) -> dict[str, Sample]:
    """Each test prints a line as it ends. Its second line replaces that of its warm-up."""
    samples, before = {}, 0
    joining = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(joining + command, stdout=subprocess.PIPE, stderr=log) as process,
    ):
        for line in process.stdout or ():
            read, row = bytes_read(process.pid), json.loads(line)
            tokens = row["n_prompt"] + row["n_gen"]
            test = "generation" if row["n_gen"] else "prompt"
            samples[test] = Sample(row["avg_ts"], (read - before) / tokens)
            before = read
        if process.wait():
            log.seek(0)
            sys.exit(f"{log.read()[-2000:]}{shlex.join(command)} ended with {process.returncode}")
    return samples


def median(samples: list[Sample]) -> Sample:
    return Sample(
        statistics.median(one.speed for one in samples),
        statistics.median(one.read for one in samples),
    )


def compare(model: Path, ratio: float, args: argparse.Namespace) -> None:
    limit = int(model.stat().st_size / ratio)
    common = ["-m", str(model), "-r", "1", "--no-warmup", "-o", "jsonl"]
    common += ["-p", f"{args.prompt},{args.prompt}", "-n", f"{args.warm_up},{args.generate}"]
    engines = {"Quern": [args.quern, "bench", "-t", str(args.threads)]}
    # More threads than cores keep more page faults under way, which speeds llama.cpp's generation.
    for threads in args.threads, 4 * args.threads:
        engines[f"peer {threads}"] = [args.llama_bench, "-t", str(threads), *args.peer_flags]
    order = list(engines)
    samples: dict[str, dict[str, list[Sample]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(args.rounds):
        for engine in order:
            evict(model)
            with limited_group(limit) as group:
                for test, sample in measure(engines[engine] + common, group).items():
                    samples[test][engine].append(sample)
        order.reverse()
    for test, sides in samples.items():
        ours, *peers = (median(sides[name]) for name in engines)
        peer = max(peers, key=lambda one: one.speed)
        print(
            f"| {model.stem} | {limit / 1e6:.0f} | {test} | {ours.speed:.1f} | {peer.speed:.1f} "
            f"| {ours.speed / peer.speed:.1f} | {ours.read / 1e6:.1f} | {peer.read / 1e6:.1f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("models", nargs="+", type=Path, help="GGUF files")
    add("--llama-bench", required=True, help="llama.cpp's program")
    add("--quern", default=QUERN, help="our program")
    add("--peer-flags", type=shlex.split, default=PEER_FLAGS, help="for llama-bench")
    add("--ratios", nargs="+", type=float, default=[2, 3], help="of a file's size to the limit")
    add("-p", "--prompt", type=int, default=512, help="tokens of a prompt; 0 for no such test")
    add("-n", "--generate", type=int, default=32, help="tokens to generate")
    add("--warm-up", type=int, default=16, help="tokens to generate before those")
    add("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)), help="for each engine")
    add("--rounds", type=int, default=3, help="of a run with each engine")
    args = parser.parse_args()
    if min(args.rounds, args.generate, args.warm_up, *args.ratios) <= 0:
        parser.error("--rounds, --generate, --warm-up and --ratios must be positive")
    print("| model | limit, MB | test | Quern | llama.cpp | ratio | Quern's MB a token | its MB |")
    print("| --- | ---: | --- |" + " ---: |" * 5)
    for model in args.models:
        for ratio in args.ratios:
            compare(model, ratio, args)


if __name__ == "__main__":
    main()
