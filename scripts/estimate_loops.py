#!/usr/bin/env python3
"""Reports llvm-mca's estimate of the inner loops of kernels that may not run on this machine.

It reads the objects that `make` and `make cross` leave, and prints a table. Cycles are only for
comparing one version of a loop with another. The exit status is 1 if a loop spills a vector
register, since each tile's shape is chosen to fit the registers.
"""

import argparse
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import machine_code
from machine_code import AARCH64, S390X, X86_64

MCA = "llvm-mca-19"
PANEL_ROWS = 16


@dataclass(frozen=True)
class WeightType:
    name: str
    values: int  # in a block
    tile_kernel: str


WEIGHT_TYPES = [
    WeightType("Q4_0", 32, "block_4_bits_tile"),
    WeightType("Q8_0", 32, "block_8_bits_tile"),
    WeightType("Q4_K", 256, "super_32_4_bits_mins_tile"),
    WeightType("Q6_K", 256, "super_16_6_bits_tile"),
]


@dataclass(frozen=True)
class Multiply:
    """An instruction that multiplies integers."""

    pattern: str
    per_32_values: int  # how many of it one token and one vector of rows take


NEON = Multiply(r"^sm(ull|lal)2? v\d+\.8h", 16)
SDOT = Multiply("^sdot", 8)
SMMLA = Multiply("^smmla", 4)
VXE = Multiply("^vma?[eo]b", 16)
VNNI = Multiply("vpdpbusd", 8)


@dataclass(frozen=True)
class Loop:
    name: str
    source: str  # under src/backend/cpu
    function: str
    marks: dict[str, int]  # it is the function's shortest loop with this many of each pattern
    inner_rounds: int = 1  # of a loop inside it


def block_loop(
    source: str, weights: WeightType, multiply: Multiply, tile: tuple[int, int] | None
) -> Loop:
    """A round is one block of a tile. For one token it is a panel's, or if large one vector's."""
    lanes = 8 if source.startswith("x86") else 4
    vectors, tokens = tile or (1 if weights.values == 256 else PANEL_ROWS // lanes, 1)
    return Loop(
        f"{weights.name} {'tile' if tile else 'one token'}",
        source,
        weights.tile_kernel if tile else f"unpack_{weights.name.lower()}_one",
        {multiply.pattern: vectors * tokens * weights.values // 32 * multiply.per_32_values},
        weights.values // 32 if tile else 1,
    )


def block_loops(
    source: str, tile: tuple[int, int], in_tiles: Multiply, for_one: Multiply
) -> list[Loop]:
    """A tile is so many vectors of rows, by so many tokens."""
    tiles = [block_loop(source, weights, in_tiles, tile) for weights in WEIGHT_TYPES]
    return tiles + [block_loop(source, weights, for_one, None) for weights in WEIGHT_TYPES]


def float_loops(source: str, multiply_add: str, widen_f16: str) -> list[Loop]:
    """A round is one column of six tokens, by a panel's four vectors."""
    tokens, vectors = 6, 4
    return [
        Loop(name, source, "multiply_floats", {multiply_add: tokens * vectors, widen_f16: widened})
        for name, widened in [("F32 tile", 0), ("F16 tile", vectors)]
    ]


def amx_loop(name: str, scalings: int, shifts: int, minimums: int) -> Loop:
    """A round scales one token's totals for a band, over two blocks of 32 or one of 256."""
    marks = {"^vfmadd": scalings, "^vcvtdq2ps": scalings, "^vpslld": shifts, "^tdp": 0}
    marks["^vpmaddwd|^vpdpwssd"] = minimums
    return Loop(f"{name} scaling", "x86/amx.c", "amx_multiply_tile", marks)


@dataclass(frozen=True)
class InstructionSet:
    architecture: machine_code.Architecture
    core: str  # as LLVM names it
    loops: list[Loop]


def arm(
    name: str, core: str, tile: tuple[int, int], in_tiles: Multiply, for_one: Multiply
) -> InstructionSet:
    loops = block_loops(f"arm/{name}.c", tile, in_tiles, for_one)
    return InstructionSet(AARCH64, core, loops + float_loops("arm/neon.c", "^fmla", "^fcvtl"))


INSTRUCTION_SETS = {
    "neon": arm("neon", "cortex-a72", (4, 2), NEON, NEON),
    "dotprod": arm("dotprod", "neoverse-n1", (2, 4), SDOT, SDOT),
    "i8mm": arm("i8mm", "neoverse-v2", (4, 4), SMMLA, SDOT),
    "vxe": InstructionSet(
        S390X,
        "z14",
        block_loops("s390x/vxe.c", (2, 4), VXE, VXE)
        + float_loops("s390x/vxe.c", "^vfmasb", "^vftcisb"),
    ),
    "avxvnni": InstructionSet(
        X86_64, "alderlake", block_loops("x86/avxvnni.c", (2, 6), VNNI, VNNI)
    ),
    "amx": InstructionSet(
        X86_64,
        "sapphirerapids",
        [
            amx_loop("Q4_0", scalings=4, shifts=0, minimums=0),
            amx_loop("Q4_K", scalings=4, shifts=2, minimums=8),
            amx_loop("Q6_K", scalings=2, shifts=2, minimums=0),
        ],
    ),
}


def find_body(isa: InstructionSet, path: Path, loop: Loop) -> list[str]:
    code = machine_code.disassemble(path, loop.function, isa.core)
    bodies = [
        body
        for body in machine_code.loops(code, loop.inner_rounds)
        if all(machine_code.count(mark, body) == count for mark, count in loop.marks.items())
    ]
    if not bodies:
        sys.exit(f"{loop.function} in {path} has no loop with {loop.marks}. Has its tile changed?")
    return min(bodies, key=len)


def estimate_cycles(isa: InstructionSet, body: list[str]) -> float:
    """Of one round, once the pipeline is full: the difference between a long run and a short."""

    def total(rounds: int) -> int:
        options = f"-mtriple={isa.architecture.triple} -mcpu={isa.core} -iterations={rounds}"
        report = subprocess.run(
            [MCA, *options.split(), "-all-views=false", "-summary-view"],
            input="\n".join(body),
            check=True,
            capture_output=True,
            text=True,
        ).stdout
        return int(re.findall(r"Total Cycles: +(\d+)", report)[0])

    rounds = max(8, 4000 // len(body))
    return (total(2 * rounds) - total(rounds)) / rounds


def object_of(isa: InstructionSet, loop: Loop, root: Path) -> Path:
    build = "build" if isa.architecture == X86_64 else f"build-{isa.architecture.triple}"
    return root / build / f"CMakeFiles/libquern.dir/src/backend/cpu/{loop.source}.o"


def report(name: str, loop: Loop, root: Path, save: Path | None) -> bool:
    """Prints the loop's row, and says whether it is free of spills."""
    isa = INSTRUCTION_SETS[name]
    path = object_of(isa, loop, root)
    if not path.exists():
        sys.exit(f"There is no {path}. Build it with: make all cross")
    body = find_body(isa, path, loop)
    if save:
        save.mkdir(parents=True, exist_ok=True)
        (save / f"{name} {loop.name}.s".replace(" ", "_")).write_text("\n".join(body) + "\n")
    spills, scalars = machine_code.stack_uses(isa.architecture, body)
    figures = f"{estimate_cycles(isa, body):.1f} | {len(body)} | {spills} | {scalars}"
    print(f"| `{name}` | {isa.core} | {loop.name} | {figures} |", flush=True)
    return not spills


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", metavar="SET", help=", ".join(INSTRUCTION_SETS))
    parser.add_argument(
        "--root", type=Path, default=Path(__file__).parents[1], help="where the builds are"
    )
    parser.add_argument("--save", type=Path, help="a folder to write each loop's assembly to")
    arguments = parser.parse_args()
    if unknown := set(arguments.sets) - set(INSTRUCTION_SETS):
        parser.error(f"unknown instruction set: {', '.join(sorted(unknown))}")
    if not shutil.which(MCA):
        sys.exit(f"There is no {MCA}. Install it with: scripts/deps cross")

    print("| set | core | loop | cycles | instructions | spills | scalars on the stack |")
    print("| --- | --- | --- | ---: | ---: | ---: | ---: |")
    passes = [
        report(name, loop, arguments.root, arguments.save)
        for name in arguments.sets or INSTRUCTION_SETS
        for loop in INSTRUCTION_SETS[name].loops
    ]
    return 0 if all(passes) else 1


if __name__ == "__main__":
    sys.exit(main())
