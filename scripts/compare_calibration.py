#!/usr/bin/env python3
"""Compare `quern quantize --calibrate` with `llama-quantize` and an importance matrix.

Both learn from the same text, and `quern perplexity` measures each file's KL divergence from the
F16 model on other texts. Results stay in WORK, so a run can be split or resumed: delete `quern-*`
there after changing the calibration, and use a new folder for any other change.
"""

import argparse
import json
import os
import subprocess
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import matplotlib.pyplot as plt
from compare_quantizers import run, score, set_plot_style

RECIPES = ["Q4_0", "Q4_K_M", "IQ4_XS", "Q3_K_M", "IQ2_XS"]
CONTEXT = 512
KEY_BYTES = 512  # the two programs describe their work in different keys
SERIES = {
    "llama-": ("llama-quantize --imatrix", "x", "tab:orange"),
    "quern-": ("quern quantize --calibrate", "o", "tab:blue"),
    "quern-size-": ("with --size", "*", "tab:green"),
}


@dataclass
class Result:
    file_bytes: int
    seconds: float
    cpu_seconds: float
    peak_bytes: int
    # By the name of the text. The errors are standard errors.
    divergences: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)


def load(path: Path) -> Result:
    return Result(**json.loads(path.read_text()))


def save(result: Result, path: Path) -> None:
    part = path.with_suffix(".part")
    part.write_text(json.dumps(asdict(result), indent=1))
    part.replace(path)


def load_all(work: Path, prefix: str) -> dict[str, Result]:
    """By the name of the recipe."""
    paths = {path.stem.removeprefix(prefix): path for path in sorted(work.glob(f"{prefix}*.json"))}
    return {recipe: load(path) for recipe, path in paths.items() if "-" not in recipe}


def write_model(command: list[object], out: Path) -> Result:
    log, start = out.with_suffix(".log"), time.monotonic()
    with log.open("wb") as file:
        process = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        tail = log.read_text(errors="replace")[-2000:]
        raise SystemExit(f"{tail}{command[0]} ended with status {process.returncode}")
    return Result(
        file_bytes=out.stat().st_size,
        seconds=time.monotonic() - start,
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        peak_bytes=usage.ru_maxrss * 1024,
    )


def base_file(args: argparse.Namespace, text: Path) -> Path:
    base: Path = args.work / f"{text.name}.kl"
    if not base.exists():
        chunks = "-f", text, "-c", CONTEXT, "--chunks", args.chunks
        run(args.quern, "perplexity", "-m", args.model, *chunks, "--kl-divergence-base", base)
    return base


def measure(args: argparse.Namespace, name: str, program: list[object], *recipe: str) -> Result:
    saved, out = args.work / f"{name}.json", args.work / f"{name}.gguf"
    result = load(saved) if saved.exists() else None
    texts = [text for text in args.texts if not result or text.name not in result.divergences]
    if not result or (not out.exists() and (texts or args.keep)):
        result, texts = write_model([*program, args.model, out, *recipe], out), args.texts
        save(result, saved)
    for text in texts:
        found = score(args.quern, out, base_file(args, text))
        result.divergences[text.name], result.errors[text.name] = found.divergence, found.error
        save(result, saved)
    if texts and not args.keep:
        out.unlink()
    return result


def measure_theirs(args: argparse.Namespace, recipe: str) -> Result:
    imatrix = args.work / "imatrix.gguf"
    if not imatrix.exists():
        text = "-f", args.calibration, "-c", CONTEXT, "--parse-special", "--no-ppl"
        run(args.quern, "imatrix", "-m", args.model, *text, "-o", imatrix)
    return measure(args, f"llama-{recipe}", [args.llama_quantize, "--imatrix", imatrix], recipe)


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row("---", *["---:"] * (len(titles) - 1))


def divergence(result: Result, text: str) -> str:
    value = result.divergences[text]
    return f"{value:#.3g} ± {result.errors[text] / value:.0%}"


def print_theirs(args: argparse.Namespace, recipes: list[str]) -> None:
    print_header("recipe", "MB", *(text.name for text in args.texts))
    for recipe in recipes:
        result = measure_theirs(args, recipe)
        cells = (divergence(result, text.name) for text in args.texts)
        print_row(recipe, f"{result.file_bytes / 1e6:.1f}", *cells)


def print_pair(args: argparse.Namespace, row: str, ours: Result, rivals: dict[str, Result]) -> None:
    """On each text, ours meets the best of the rivals."""
    limit = max(rival.file_bytes for rival in rivals.values())
    if ours.file_bytes > limit + KEY_BYTES:
        raise SystemExit(f"{row}: our file has {ours.file_bytes} bytes, and llama.cpp's {limit}")
    cells = []
    for text in (text.name for text in args.texts):
        best, recipe = min((rival.divergences[text], name) for name, rival in rivals.items())
        theirs = f"{best:#.3g}" + ("" if recipe == row else f" ({recipe})")
        cells += [divergence(ours, text), theirs, f"{ours.divergences[text] / best:.2f}"]
    cost = f"{ours.seconds:.0f}", f"{ours.peak_bytes / 1e6:.0f}"
    print_row(row, f"{ours.file_bytes / 1e6:.1f}", *cells, *cost)


def compare(args: argparse.Namespace) -> None:
    if len({text.name for text in args.texts}) < len(args.texts):
        raise SystemExit("the texts must have different file names")
    args.work.mkdir(exist_ok=True)
    # A size must beat every recipe that has been measured, in this run or an earlier one.
    earlier = load_all(args.work, "llama-") if args.sizes else {}
    recipes = list(dict.fromkeys([*args.recipes, *args.sizes, *args.rivals, *earlier]))
    if args.llama_only:
        print_theirs(args, recipes)
        return
    theirs = {recipe: measure_theirs(args, recipe) for recipe in recipes}
    program = [args.quern, "quantize", "--calibrate", args.calibration]
    titles = [
        title for text in args.texts for title in (f"Quern, {text.name}", "llama.cpp", "ratio")
    ]
    print_header("recipe", "MB", *titles, "seconds", "peak MB")
    for recipe in args.recipes:
        ours = measure(args, f"quern-{recipe}", program, recipe)
        print_pair(args, recipe, ours, {recipe: theirs[recipe]})
    for recipe in args.sizes:
        size = theirs[recipe].file_bytes
        ours = measure(args, f"quern-size-{recipe}", [*program, "--size", f"{size / 1000}K"])
        rivals = {name: rival for name, rival in theirs.items() if rival.file_bytes <= size}
        print_pair(args, f"`--size` of {recipe}", ours, rivals)


def plot(args: argparse.Namespace) -> None:
    set_plot_style()
    size = 4.5 * len(args.works), 4.5
    figure, panels = plt.subplots(
        1, len(args.works), figsize=size, squeeze=False, layout="constrained"
    )
    for panel, work in zip(panels[0], args.works, strict=True):
        for prefix, (label, marker, color) in SERIES.items():
            points = {
                recipe: (result.file_bytes / 1e6, result.divergences[args.text])
                for recipe, result in load_all(work, prefix).items()
                if args.text in result.divergences
            }
            if points:
                sizes, divergences = zip(*points.values(), strict=True)
                panel.scatter(sizes, divergences, s=24, marker=marker, color=color, label=label)
            for recipe, point in points.items() if prefix == "llama-" else ():
                panel.annotate(recipe, point, (5, 2), textcoords="offset points", size=8)
        if not panel.has_data():
            raise SystemExit(f"{work} has no results for {args.text}")
        panel.set(title=work.resolve().name, xlabel="MB", yscale="log")
        panel.set_ylabel(f"KL divergence from F16, on {args.text}")
        panel.margins(x=0.2)
        panel.legend()
    figure.savefig(args.svg, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    modes = parser.add_subparsers(required=True)

    mode = modes.add_parser("table", help="measure one model, and print a Markdown table")
    mode.set_defaults(action=compare)
    mode.add_argument("model", type=Path, help="an F16 GGUF")
    mode.add_argument("calibration", type=Path, help="the text that both programs learn from")
    mode.add_argument("work", type=Path)
    mode.add_argument("texts", type=Path, nargs="+", help="those to measure on")
    mode.add_argument("--quern", default="build/quern")
    mode.add_argument("--llama-quantize", default="llama-quantize")
    mode.add_argument("--recipes", nargs="*", default=RECIPES)
    mode.add_argument("--sizes", nargs="+", default=[], help="recipes whose size --size must fill")
    mode.add_argument("--rivals", nargs="+", default=[], help="more recipes, for llama.cpp alone")
    mode.add_argument("--chunks", type=int, default=8)
    mode.add_argument("--llama-only", action="store_true", help="run only llama.cpp's side")
    mode.add_argument("--keep", action="store_true", help="keep the quantized files in WORK")

    mode = modes.add_parser("plot", help="draw size against divergence")
    mode.set_defaults(action=plot)
    mode.add_argument("svg", type=Path)
    mode.add_argument("works", type=Path, nargs="+", help="each is a panel, with its name as title")
    mode.add_argument("--text", default="wiki.test.raw", help="the file name of a measured text")

    args = parser.parse_args()
    args.action(args)


if __name__ == "__main__":
    main()
