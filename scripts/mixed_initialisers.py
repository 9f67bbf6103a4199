"""Finds initialisers that name some members and give others by position.

A member added to the struct would silently shift the positional ones. No compiler warns of this
in C, so the check reads tokens, and looks into a macro only where it stands for whole elements.
"""

import re
from collections.abc import Iterable, Iterator

from source_tree import Source

DEFINE = re.compile(r"#[ \t]*define[ \t]+(\w+)(?:\([^)]*\))?((?:\\\n|.)*)")
CONDITIONAL = re.compile(r"#[ \t]*(?:if|el|endif)(?:\\\n|.)*|\\\n")
PUNCTUATION = re.compile(r"[][(){},]")
START = re.compile(r"\s*(\.[A-Za-z_]|\w+|\S)?")

Macros = dict[str, list[str]]


def lists_in(code: str) -> Iterator[tuple[int, list[str]]]:
    """The offset of each pair of braces, and the first token of each element between them."""
    code = CONDITIONAL.sub(lambda found: " " * len(found[0]), code)
    open_lists: list[tuple[int, list[str]]] = []
    for mark in PUNCTUATION.finditer(code):
        if mark[0] in "([{":
            open_lists.append((mark.start(), []))
        if mark[0] in "{," and open_lists:
            start = START.match(code, mark.end())
            open_lists[-1][1].extend([start[1]] if start and start[1] not in (None, "}") else [])
        if mark[0] in ")]}" and open_lists:
            closed = open_lists.pop()
            if mark[0] == "}":
                yield closed


def macros_of(sources: Iterable[Source]) -> Macros:
    bodies = (found for source in sources for found in DEFINE.findall(source.code))
    return {name: [[], *(s for _, s in lists_in(f"{{{body}}}"))][-1] for name, body in bodies}


def namings(starts: list[str], macros: Macros, within: tuple[str, ...] = ()) -> set[bool]:
    """Holds True if one of those elements is named, and False if one is positional."""
    found = set()
    for start in starts:
        if start in macros and start not in within:
            found |= namings(macros[start], macros, (*within, start))
        elif start != "__VA_ARGS__":
            found.add(start.startswith(".") and start != ".")  # a lone dot starts a number
    return found


def mixed_initialisers(sources: list[Source]) -> Iterator[str]:
    shared = macros_of(source for source in sources if source.name.endswith("h"))
    for source in sources:
        macros = shared | macros_of([source])
        for offset, starts in lists_in(source.code):
            if len(namings(starts, macros)) == 2:
                yield f"{source.at(offset)}: an initialiser mixes positional and named members"
