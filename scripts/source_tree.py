"""Reads the C sources: their text, the headers that they include, and their objects' symbols."""

import json
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

SEARCH_PATH = "include", "src"
SUFFIXES = {".c", ".h", ".cu", ".cuh"}

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.M)
NOT_CODE = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\\n])+'""", re.S)


@dataclass(frozen=True)
class Include:
    written: str
    name: str | None  # from the root, if the header is ours
    offset: int


@dataclass
class Source:
    name: str  # from the root
    text: str
    code: str  # the text, with its comments blanked and each literal a blank pair of quotes
    includes: list[Include]
    defined: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)

    def at(self, offset: int) -> str:
        line = self.text.count("\n", 0, offset) + 1
        return f"{self.name}:{line}"

    def at_use(self, symbol: str) -> str:
        """With no line, if the use is in a header's macro or inline function."""
        found = re.search(rf"(?<![.<>/\w]){re.escape(symbol)}\b", self.code)
        return self.at(found.start()) if found else self.name


def blank(found: re.Match[str]) -> str:
    size = len(found[0])
    return " " * size if found[0].startswith("/") else '"' + " " * (size - 2) + '"'


def read_sources(root: Path) -> dict[str, Source]:
    paths = sorted(path for top in SEARCH_PATH for path in (root / top).rglob("*"))
    names = {path: str(path.relative_to(root)) for path in paths if path.suffix in SUFFIXES}

    def resolve(includer: Path, match: re.Match[str]) -> Include:
        starts = includer.parent, *(root / top for top in SEARCH_PATH)
        found = (names.get((start / match[1]).resolve()) for start in starts)
        return Include(match[1], next(filter(None, found), None), match.start())

    sources = {}
    for path, name in names.items():
        text = path.read_text()
        includes = [resolve(path, match) for match in INCLUDE.finditer(text)]
        sources[name] = Source(name, text, NOT_CODE.sub(blank, text), includes)
    return sources


def list_symbols(files: Iterable[Path], *options: str) -> Iterable[tuple[Path, str, bool]]:
    """Each external symbol's file and name, and whether that file defines it."""
    command = ["nm", "--portability", "--print-file-name", "--extern-only", *options, *files]
    listing = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True)
    for file, symbol, kind in re.findall(r"^(.*): ([^\s@]+)\S* (\w)", listing.stdout, re.M):
        yield Path(file), symbol, kind not in "Uwv"


def read_symbols(root: Path, build: Path, sources: dict[str, Source]) -> None:
    """Fills in what each source defines and uses, if that build compiles it."""
    database = build / "compile_commands.json"
    if not database.exists():
        sys.exit(f"There is no {database}. Build the program first.")
    by_path = {root / name: source for name, source in sources.items()}
    objects = {}
    for entry in json.loads(database.read_text()):
        if source := by_path.get(Path(entry["file"]).resolve()):
            words = shlex.split(entry["command"])
            objects[Path(entry["directory"], words[words.index("-o") + 1])] = source
    built = {path: source for path, source in objects.items() if path.exists()}
    missing = {source.name for source in objects.values()} - {s.name for s in built.values()}
    if missing or not built:
        sys.exit(f"{build} has no object for {min(missing, default=root)}. Build it first.")
    for path, symbol, is_defined in list_symbols(built):
        (built[path].defined if is_defined else built[path].used).add(symbol)
