#!/usr/bin/env python3
"""Hold the source to the table of folders in docs/contributing/architecture.md.

A folder may include the headers, and call the public functions, only of itself and those above it.
Those above the server are the library, which must not print, exit or abort.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

TABLE = "docs/contributing/architecture.md"
FIRST_OF_THE_PROGRAM = "src/server/"
SEARCH_PATH = "include", "src"
SUFFIXES = {".c", ".h", ".cu", ".cuh"}

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.M)
NOT_CODE = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\\n])+'""", re.S)
DEFINITION = re.compile(r"^\w[^;(){}]*?\b(quern_\w+)\([^;{}]*\) \{", re.M)
CALL = re.compile(r"\b(quern_\w+)\(")
NOISE = re.compile(
    r"\bstd(?:out|err)\b|\bSTD(?:OUT|ERR)_FILENO\b"
    r"|(?<![.>\w])(?:v?printf|puts|putchar|perror|_?exit|_Exit|quick_exit|abort|assert)(?=\()"
)


@dataclass(frozen=True)
class Source:
    name: str
    text: str
    code: str  # the text, with its comments and literals blanked
    place: int  # of its folder in the table

    def at(self, match: re.Match[str]) -> str:
        line = self.text.count("\n", 0, match.start()) + 1
        return f"{self.name}:{line}"


def read_folders(root: Path) -> list[str]:
    section = (root / TABLE).read_text().partition("\n## Folders\n")[2].partition("\n## ")[0]
    folders = re.findall(r"^\| `(\S+/)` \|", section, re.M)
    if FIRST_OF_THE_PROGRAM not in folders:
        sys.exit(f"{TABLE} has no table of folders with a row for {FIRST_OF_THE_PROGRAM}")
    return folders


def read_source(root: Path, path: Path, folders: list[str]) -> Source:
    name, text = str(path.relative_to(root)), path.read_text()
    places = [place for place, folder in enumerate(folders) if name.startswith(folder)]
    if not places:
        sys.exit(f"{name} is in none of the folders that {TABLE} lists")
    return Source(name, text, NOT_CODE.sub(lambda found: " " * len(found[0]), text), places[0])


def faults(root: Path) -> Iterator[str]:
    folders = read_folders(root)
    paths = sorted(path for top in SEARCH_PATH for path in (root / top).rglob("*"))
    sources = {path: read_source(root, path, folders) for path in paths if path.suffix in SUFFIXES}
    homes: dict[str, int] = {}
    for source in sorted(sources.values(), key=lambda source: source.place):
        for function in DEFINITION.findall(source.code):
            homes.setdefault(function, source.place)

    for path, source in sources.items():
        for match in INCLUDE.finditer(source.text):
            starts = path.parent, *(root / top for top in SEARCH_PATH)
            found = (sources.get((start / match[1]).resolve()) for start in starts)
            header = next(filter(None, found), None)
            if header and header.place > source.place:
                yield f"{source.at(match)}: includes {header.name}, from a later folder"
        for match in CALL.finditer(source.code) if source.name.startswith("src/") else ():
            home = homes.get(match[1], 0)
            if home > source.place:
                yield f"{source.at(match)}: calls {match[1]}, from the later {folders[home]}"
        if source.place < folders.index(FIRST_OF_THE_PROGRAM):
            for match in NOISE.finditer(source.code):
                yield f"{source.at(match)}: uses {match[0]}, in the library"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).parent.parent)
    sys.exit("\n".join(faults(parser.parse_args().root.resolve())) or None)


if __name__ == "__main__":
    main()
