"""The check that `make lint` makes of the order of folders."""

import sys

import pytest
from conftest import ROOT

FOLDERS = "include/", "src/base/", "src/model/", "src/server/"
SOUND = {
    "include/quern.h": "int quern_count(void);\n",
    "src/base/bytes.h": '#include "quern.h"\n#include <stdio.h>\n',
    "src/model/model.h": '#include "base/bytes.h"\n',
    "src/model/model.c": '#include "model.h"\n\nconst int *\nquern_count(int a,\n    int b) {\n}\n',
    "src/server/http.c": '#include "model/model.h"\nvoid f() { printf("%d", quern_count()); }\n',
}


@pytest.fixture
def check(run, tmp_path):
    def complaints(files, folders=FOLDERS):
        rows = "".join(f"| `{folder}` | its job |\n" for folder in folders)
        table = {"docs/contributing/architecture.md": f"# Architecture\n\n## Folders\n\n{rows}\n## More\n"}
        for name, text in (SOUND | table | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        done = run(sys.executable, ROOT / "scripts/check_folders.py", tmp_path, status=None)
        assert done.status == bool(done.err)
        return done.err.splitlines()

    return complaints


def test_what_only_looks_wrong_passes(check):
    code = '/* never exit(1) */ char c = \'"\'; snprintf(a, 9, "puts(\\"stderr"); job->abort();'
    assert check({"src/base/a.c": code}) == []


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('#include "model/model.h"', "includes src/model/model.h, from a later folder"),
        ("#include <model/model.h>", "includes src/model/model.h, from a later folder"),
        ('#include "../model/model.h"', "includes src/model/model.h, from a later folder"),
        ("    return quern_count();", "calls quern_count, from the later src/model/"),
        ('    printf("here");', "uses printf, in the library"),
        ('    fputs("here", stderr);', "uses stderr, in the library"),
        ("    exit(1);", "uses exit, in the library"),
        ("    assert(size);", "uses assert, in the library"),
    ],
)
def test_a_breach_is_named_with_its_line(check, line, complaint):
    assert check({"src/base/a.c": f"/* two\nlines */\n{line}\n"}) == [
        f"src/base/a.c:3: {complaint}"
    ]


def test_the_order_is_the_table_s(check):
    assert check({}, ["include/", "src/model/", "src/base/", "src/server/"]) == [
        "src/model/model.h:1: includes src/base/bytes.h, from a later folder"
    ]
    assert "no table of folders" in check({}, [])[0]
    assert "src/new/a.c is in none of the folders" in check({"src/new/a.c": ""})[0]
