#!/usr/bin/env python3
"""Holds src/ and include/ to the structure that docs/contributing/architecture.md describes.

Calls are read from a build's objects, so build the program first.
"""

import argparse
import os
import re
import subprocess
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mixed_initialisers import mixed_initialisers
from source_tree import Source, list_symbols, read_sources, read_symbols

TABLE = "docs/contributing/architecture.md"
FIRST_OF_THE_PROGRAM = "src/server/"
MAX_FILES_IN_FOLDER = 25

NOISE = re.compile(
    r"\bstd(?:out|err)\b|\bSTD(?:OUT|ERR)_FILENO\b"
    r"|(?<![.>\w])(?:v?printf|puts|putchar|perror|_?exit|_Exit|quick_exit|abort|assert)(?=\()"
)
STRUCT = re.compile(r"\bstruct\s+(?:__attribute__\s*\(\(.*?\)\)\s*)?(\w+)\s*\{")

SYSTEM_LAYER = "src/os/"
ONE_SYSTEM = re.compile(r"src/os/\w+/")
# Each is a library of its own, for one vendor's toolkit, and cannot link the system layer.
PLUG_INS = "src/backend/gpu/kernels/", "src/backend/mpi/"
ISO_HEADERS = re.compile(r"\w+\.h").findall(
    """assert.h complex.h ctype.h errno.h fenv.h float.h inttypes.h iso646.h limits.h locale.h
    math.h setjmp.h signal.h stdalign.h stdarg.h stdatomic.h stdbool.h stddef.h stdint.h stdio.h
    stdlib.h stdnoreturn.h string.h tgmath.h time.h uchar.h wchar.h wctype.h"""
)
# Those of the libraries that we link, the compiler's for each instruction set, and generated ones.
OTHER_HEADERS = re.compile(
    r"(curl|editline|json-c|libexif|openssl|webp)/.*"
    r"|(gif_lib|jerror|jpeglib|microhttpd|pcre2|png|utf8proc|xxhash|zip)\.h"
    r"|(\w+intrin|arm_\w+|cpuid)\.h|\w+\.inc"
)
# These are not in C11, but every system has them.
PORTABLE_HEADERS = {"strings.h"}
PORTABLE_FUNCTIONS = {"strdup", "strnlen", "strcasecmp", "strncasecmp"}
# A compiler writes calls to these in place of standard ones.
SUBSTITUTES = re.compile(r"__\w+|bcmp|stpcpy|sincosf?")
# glibc's headers rename some functions.
RENAMED = re.compile(r"(?:__(?:isoc\d+_|xpg_)?)?(\w+?)(?:64)?(?:_chk|_2)?")


@dataclass
class Tree:
    sources: dict[str, Source]
    folders: list[str]  # as the table orders them

    def folder(self, name: str) -> str:
        for folder in self.folders:
            if name.startswith(folder):
                return folder
        sys.exit(f"{name} is in none of the folders that {TABLE} lists")

    def place(self, name: str) -> int:
        return self.folders.index(self.folder(name))

    def calls(self) -> Iterator[tuple[Source, str, Source]]:
        """Each use of another file's function or variable: the user, the symbol and its home."""
        homes = {symbol: source for source in self.sources.values() for symbol in source.defined}
        for source in self.sources.values():
            for symbol in sorted(source.used & homes.keys()):
                yield source, symbol, homes[symbol]


def read_folders(root: Path) -> list[str]:
    section = (root / TABLE).read_text().partition("\n## Folders\n")[2].partition("\n## ")[0]
    folders = re.findall(r"^\| `(\S+/)` \|", section, re.M)
    if FIRST_OF_THE_PROGRAM not in folders:
        sys.exit(f"{TABLE} has no table of folders with a row for {FIRST_OF_THE_PROGRAM}")
    return folders


def check_order(tree: Tree) -> Iterator[str]:
    """A folder uses only itself and those above it in the table."""
    for source in tree.sources.values():
        place = tree.place(source.name)
        for include in source.includes:
            if include.name and tree.place(include.name) > place:
                yield f"{source.at(include.offset)}: includes {include.name}, from a later folder"
    for source, symbol, home in tree.calls():
        if tree.place(home.name) > tree.place(source.name):
            yield f"{source.at_use(symbol)}: uses {symbol}, from the later {tree.folder(home.name)}"


def check_silence(tree: Tree) -> Iterator[str]:
    """The folders above the server are the library, which never prints, exits or aborts."""
    for source in tree.sources.values():
        if tree.place(source.name) < tree.folders.index(FIRST_OF_THE_PROGRAM):
            for match in NOISE.finditer(source.code):
                yield f"{source.at(match.start())}: uses {match[0]}, in the library"


# For each module, the modules that it needs, and why.
Graph = dict[str, dict[str, list[str]]]


def is_header_of(tree: Tree, source: Source, header: Source) -> bool:
    """A file with no header of its own name has the one that declares what it defines."""
    has_own = f"{os.path.splitext(source.name)[0]}.h" in tree.sources
    return not has_own and not source.defined.isdisjoint(re.findall(r"\w+", header.code))


def module_graph(tree: Tree) -> Graph:
    graph: Graph = {os.path.splitext(name)[0]: {} for name in tree.sources}

    def add(user: str, used: str, reason: str) -> None:
        start, end = (os.path.splitext(name)[0] for name in (user, used))
        if start != end:
            graph[start].setdefault(end, []).append(reason)

    for source, symbol, home in tree.calls():
        add(source.name, home.name, f"uses {symbol}")
    for source in tree.sources.values():
        for name in filter(None, (include.name for include in source.includes)):
            if not is_header_of(tree, source, tree.sources[name]):
                add(source.name, name, f"{Path(source.name).name} includes {Path(name).name}")
    return graph


def shortest_circle(graph: Graph, start: str) -> list[str]:
    """From a module back to it. Empty if it is in no circle."""
    paths, seen = deque([[start]]), set()
    while paths:
        path = paths.popleft()
        for module in graph[path[-1]]:
            if module == start:
                return path
            if module not in seen:
                seen.add(module)
                paths.append([*path, module])
    return []


def check_circles(tree: Tree) -> Iterator[str]:
    """No module (a source file with its header) needs itself, through calls or includes."""
    graph, shown = module_graph(tree), set()
    for circle in sorted((shortest_circle(graph, module) for module in graph), key=len):
        if circle and circle[0] not in shown:
            shown.update(circle)
            steps = zip(circle, circle[1:] + circle[:1], strict=True)
            lines = (f"\n  {a} -> {b}: {', '.join(graph[a][b])}" for a, b in steps)
            yield "a circle of modules:" + "".join(lines)


def check_tags(tree: Tree) -> Iterator[str]:
    """A struct tag is defined once, so that a search or a debugger finds the right one."""
    firsts: dict[str, str] = {}
    for source in tree.sources.values():
        for match in STRUCT.finditer(source.code):
            here = source.at(match.start())
            if match[1] in firsts:
                yield f"{here}: struct {match[1]} is also defined at {firsts[match[1]]}"
            firsts.setdefault(match[1], here)


def check_sizes(tree: Tree) -> Iterator[str]:
    """A folder is small enough to take in at a glance."""
    for folder, count in Counter(Path(name).parent for name in tree.sources).items():
        if count > MAX_FILES_IN_FOLDER:
            yield f"{folder}/ has {count} source files, and the limit is {MAX_FILES_IN_FOLDER}"


def ask_compiler(*options: str, source: str = "") -> str:
    return subprocess.check_output(["cc", *options], input=source, text=True).strip()


def libc_extensions() -> set[str]:
    """What the C library exports, less what its headers declare to a strict C11 program."""
    includes = "".join(f"#include <{header}>\n" for header in ISO_HEADERS)
    standard = ask_compiler("-std=c11", "-E", "-P", "-", source=includes)
    names = "libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2", "librt.so.1"
    files = [Path(ask_compiler(f"-print-file-name={name}")) for name in names]
    exported = {symbol for _, symbol, is_defined in list_symbols(files, "--dynamic") if is_defined}
    return exported - set(re.findall(r"\w+(?= *\()|\bstd(?:in|out|err)\b", standard))


def check_system(tree: Tree) -> Iterator[str]:
    """Only src/os/ goes beyond ISO C, so that it is all that a port must write."""
    extensions = libc_extensions()
    for source in tree.sources.values():
        if source.name.startswith((SYSTEM_LAYER, *PLUG_INS)):
            continue
        for include in source.includes:
            known = include.name or include.written in (*ISO_HEADERS, *PORTABLE_HEADERS)
            if not known and not OTHER_HEADERS.fullmatch(include.written):
                yield f"{source.at(include.offset)}: includes {include.written}, outside src/os/"
            if include.name and ONE_SYSTEM.match(include.name):
                yield f"{source.at(include.offset)}: includes {include.name}, outside src/os/"
        for symbol in sorted(source.used & extensions):
            plain = found[1] if (found := RENAMED.fullmatch(symbol)) else symbol
            if plain not in extensions or plain in PORTABLE_FUNCTIONS:
                continue
            if plain != symbol or not SUBSTITUTES.fullmatch(symbol):
                yield f"{source.at_use(plain)}: uses {plain}, which is not ISO C, outside src/os/"


def check_initialisers(tree: Tree) -> Iterator[str]:
    """An initialiser names all of its members, or none."""
    return mixed_initialisers(list(tree.sources.values()))


RULES: dict[str, Callable[[Tree], Iterator[str]]] = {
    "order": check_order,
    "silence": check_silence,
    "circles": check_circles,
    "tags": check_tags,
    "sizes": check_sizes,
    "system": check_system,
    "initialisers": check_initialisers,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="rules:\n" + "\n".join(f"  {name}: {rule.__doc__}" for name, rule in RULES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rules", nargs="*", metavar="RULE", help="by default, all")
    parser.add_argument("--root", type=Path, default=Path(__file__).parent.parent)
    parser.add_argument("--build", default="build", help="the build's folder, from the root")
    arguments = parser.parse_args()
    if unknown := set(arguments.rules) - RULES.keys():
        parser.error(f"unknown rule: {', '.join(sorted(unknown))}")
    root = arguments.root.resolve()
    tree = Tree(read_sources(root), read_folders(root))
    read_symbols(root, root / arguments.build, tree.sources)
    faults = [fault for name in arguments.rules or RULES for fault in RULES[name](tree)]
    print(*faults, sep="\n", end="\n" if faults else "")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
