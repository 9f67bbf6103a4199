#!/usr/bin/env python3
"""Time the way from an image file to the first token, in `quern run` and in llama-mtmd-cli.

Runs alternate, and the row gives medians. Quern's time is its whole process, with the loading of
the model and the tower. The peer's is given both whole and from the moment it starts to encode,
and the ratio takes the shorter.
"""

import argparse
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path

from tool_arguments import model_parser

PEER_ENCODES = "encoding mtmd batch"


def time_process(command: list[str], cue: str = "") -> tuple[float, float]:
    """The seconds in all, and those from the first line of standard error that has the cue."""
    started, cued, said = time.perf_counter(), 0.0, ""
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=subprocess.PIPE) as process:
        for line in process.stderr or []:
            said += line.decode(errors="replace")
            if not cued and cue in said:
                cued = time.perf_counter()
    ended = time.perf_counter()
    if process.returncode or not cued:
        sys.exit(f"{said}{command[0]} ended with {process.returncode}, or never said {cue!r}")
    return ended - started, ended - cued


def measure(args: argparse.Namespace) -> str:
    """Returns the table's row."""
    shared = ["-m", args.model, "--mmproj", args.mmproj, "--image", args.image, "-c", "8192"]
    shared += ["-p", "Describe this picture.", "-n", "1", "--temp", "0", "-t", str(args.threads)]
    ours: list[tuple[float, float]] = []
    peers: list[tuple[float, float]] = []
    sides = [
        (ours, [args.quern, "run", *shared, "-st"], "with 1 image"),
        (peers, [args.peer, *shared, "--no-warmup", *args.peer_flags], PEER_ENCODES),
    ]
    for _ in range(args.rounds):
        for times, command, cue in sides:
            times.append(time_process(command, cue))
        sides.reverse()
    own = statistics.median(whole for whole, _ in ours)
    whole, loaded = (statistics.median(column) for column in zip(*peers, strict=True))
    name = Path(args.mmproj).name
    return f"| {name} | {own:.2f} | {whole:.2f} | {loaded:.2f} | {loaded / own:.2f} |"


def main() -> None:
    parser = model_parser(__doc__, "the text model's GGUF file")
    add = parser.add_argument
    add("mmproj", help="its projector")
    add("image", help="a picture that both engines give the same number of tokens")
    add("--peer", required=True, help="llama-mtmd-cli")
    add("--peer-flags", type=shlex.split, default="", help="more for it, as --peer-flags='-fa off'")
    add("-t", "--threads", type=int, default=2, help="for each engine")
    add("--rounds", type=int, default=3, help="of a run of each engine")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("it takes a round")
    print("| projector | Quern | peer | peer, once loaded | ratio |")
    print("| --- |" + " ---: |" * 4)
    print(measure(args))


if __name__ == "__main__":
    main()
