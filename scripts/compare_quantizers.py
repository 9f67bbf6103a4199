#!/usr/bin/env python3
"""Compare `quern quantize` with `llama-quantize` by each file's KL divergence from an F16 model.

Prints a Markdown table and draws size against divergence. Both get the same flags and importance
matrix, and `quern perplexity` measures both. Scores stay in WORK for the next run: delete
`quern-*` there after changing an encoder, and use a new folder for any other change.
"""

import argparse
import json
import re
import subprocess
from dataclasses import asdict, dataclass
from pathlib import Path

import gguf
import matplotlib.pyplot as plt

MIXES = "Q2_K Q3_K_M IQ4_XS MXFP4 Q4_0 IQ4_NL Q4_K_M Q4_1 Q5_0 Q5_K_M Q5_1 Q6_K Q8_0"


@dataclass
class Score:
    tensor_bytes: int
    divergence: float
    error: float


@dataclass
class Pair:
    ours: Score
    theirs: Score


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr.decode(errors="replace")[-2000:])
    return done.stdout.decode(errors="replace")


def quantize(program: list[str], model: Path, out: Path, mix: str, imatrix: Path | None) -> None:
    flags = ["--imatrix", str(imatrix)] if imatrix else []
    if mix == "MXFP4":  # llama.cpp's only mix of this type is for experts
        mix = "MXFP4_MOE"
        flags += ["--pure", "--token-embedding-type", "q6_k", "--output-tensor-type", "q6_k"]
    run(*program, *flags, model, out, mix)


def score(quern: str, model: Path, base: Path) -> Score:
    report = run(quern, "perplexity", "-m", model, "--kl-divergence-base", base, "--kl-divergence")
    divergence, error = re.findall(r"Mean +KLD: +(\S+) ± +(\S+)", report)[0]
    size = sum(int(tensor.n_bytes) for tensor in gguf.GGUFReader(model).tensors)
    return Score(size, float(divergence), float(error))


def compare(args: argparse.Namespace, base: Path, mix: str, imatrix: Path | None) -> Pair:
    def measure(name: str, program: list[str]) -> Score:
        saved = args.work / f"{name}-{mix}{'-imatrix' if imatrix else ''}.json"
        if not saved.exists():
            model = saved.with_suffix(".gguf")
            quantize(program, args.model, model, mix, imatrix)
            saved.write_text(json.dumps(asdict(score(args.quern, model, base))))
            model.unlink()
        return Score(**json.loads(saved.read_text()))

    ours = measure("quern", [args.quern, "quantize"])
    pair = Pair(ours, measure("llama", [args.llama_quantize]))
    if pair.ours.tensor_bytes != pair.theirs.tensor_bytes:
        raise SystemExit(f"the two {mix} files differ in size: {pair}")
    return pair


def cells(pair: Pair) -> str:
    ours, theirs = pair.ours, pair.theirs
    error = ours.error / ours.divergence
    return (
        f"{ours.tensor_bytes / 1e6:.1f} | {ours.divergence:#.3g} ± {error:.0%} | "
        f"{theirs.divergence:#.3g} | {ours.divergence / theirs.divergence:.2f}"
    )


def set_plot_style() -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "quern", "font.size": 9})


def plot(rows: dict[str, list[Pair]], path: Path) -> None:
    set_plot_style()
    figure, panels = plt.subplots(2, figsize=(9, 9), sharey=True, layout="constrained")
    for column, title in enumerate(["without an importance matrix", "with an importance matrix"]):
        panel, pairs = panels[column], [row[column] for row in rows.values()]
        sizes = [pair.ours.tensor_bytes / 1e6 for pair in pairs]
        ours = [pair.ours.divergence for pair in pairs]
        theirs = [pair.theirs.divergence for pair in pairs]
        panel.vlines(sizes, ours, theirs, color="0.7", linewidth=1, zorder=1)
        panel.scatter(sizes, theirs, marker="x", color="tab:orange", label="llama-quantize")
        panel.scatter(sizes, ours, s=16, color="tab:blue", label="quern quantize")
        for index, mix in enumerate(rows):
            # These lie on the lower edge of the cloud, and so have room below them.
            below = mix.startswith("IQ") or "_K" in mix
            offset, side = ((-1, -11), "right") if below else ((5, -3), "left")
            side = "center" if mix == "IQ4_NL" else side
            point = sizes[index], ours[index]
            panel.annotate(mix, point, offset, textcoords="offset points", ha=side, size=8)
        panel.set(title=title, xlabel="MB of tensors", ylabel="KL divergence from F16")
        panel.set_yscale("log")
        panel.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an F16 GGUF")
    parser.add_argument("text", type=Path, help="not the text of the importance matrix")
    parser.add_argument("imatrix", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--quern", default="build/quern")
    parser.add_argument("--llama-quantize", default="llama-quantize")
    parser.add_argument("--mixes", nargs="+", default=MIXES.split())
    parser.add_argument("--context", type=int, default=256)
    parser.add_argument("--chunks", type=int, default=12)
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()

    args.work.mkdir(exist_ok=True)
    base = args.work / "base.kl"
    text = ["-f", args.text, "-c", args.context, "--chunks", args.chunks]
    if not base.exists():
        run(args.quern, "perplexity", "-m", args.model, *text, "--kl-divergence-base", base)
    print("| mix | MB | Quern | llama.cpp | ratio | MB, imatrix | Quern | llama.cpp | ratio |")
    print("| --- |" + " ---: |" * 8)
    rows = {}
    for mix in args.mixes:
        rows[mix] = [compare(args, base, mix, imatrix) for imatrix in (None, args.imatrix)]
        print(f"| {mix} | {' | '.join(map(cells, rows[mix]))} |", flush=True)
    if args.plot:
        plot(rows, args.plot)


if __name__ == "__main__":
    main()
