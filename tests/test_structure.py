"""Each rule of the structure lint passes what is sound, and names what is not."""

import json
import sys

import pytest
from conftest import ROOT

FOLDERS = "include/", "src/os/", "src/base/", "src/backend/", "src/model/", "src/server/"
SOUND = {
    "include/quern.h": "int quern_count(void);\n",
    "src/os/process.c": "#include <unistd.h>\nint os_process(void) { return getpid(); }\n",
    "src/os/linux/calls.h": "",
    "src/base/bytes.h": '#include "quern.h"\n#include <stdio.h>\nstruct bytes { int size; };\n',
    "src/model/model.h": '#include "base/bytes.h"\n',
    "src/model/model.c": '#include "model.h"\nint quern_count(void) { return 1; }\n',
    "src/server/http.c": '#include "model/model.h"\nvoid f() { printf("%d", quern_count()); }\n',
}


@pytest.fixture
def lint(run, tmp_path):
    def complaints(*rules):
        script = ROOT / "scripts/check_structure.py"
        done = run(sys.executable, script, "--root", tmp_path, *rules, status=None)
        assert done.status == bool(done.out + done.err)
        return (done.out + done.err).splitlines()

    return complaints


@pytest.fixture
def check(run, lint, tmp_path):
    """Builds the sound tree with more files, and gives the lint's complaints."""

    def complaints(files, *rules, folders=FOLDERS, flags=""):
        rows = "".join(f"| `{folder}` | its job |\n" for folder in folders)
        page = f"# Architecture\n\n## Folders\n\n{rows}\n## More\n"
        files = SOUND | {"docs/contributing/architecture.md": page} | files
        compiler = f"cc -w -std=c11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -Iinclude -Isrc {flags}"
        database = [
            {"directory": str(tmp_path), "file": str(tmp_path / name)}
            | {"command": f"{compiler} -o build/{number}.o -c {name}"}
            for number, name in enumerate(files)
            if name.endswith(".c")
        ]
        for name, text in (files | {"build/compile_commands.json": json.dumps(database)}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        run("sh", "-ec", "\n".join(entry["command"] for entry in database), cwd=tmp_path)
        return lint(*rules)

    return complaints


def test_what_only_looks_wrong_passes(check):
    code = r"""#include <ctype.h>
        #include <errno.h>
        #include <math.h>
        #include <stdio.h>
        #include <json-c/json.h>
        #define BOTH .a = 1, .b = 2
        #define PAIR(...) {.a = 1, __VA_ARGS__}
        struct pair { float a, b, c; void (*abort)(void); }; /* never exit(1); struct bytes { */
        struct pair named = {BOTH, .c = 3,}, placed = {1, .5f}, both[] = {{.a = 1}, {1, 2}};
        static int read(struct pair *job) { job->abort(); return '"'; }
        int g(char *a, struct bytes *b) {
            char line[9];
            snprintf(line, read(&named), "puts(\"stderr, %d", isalpha(*a) + errno);
            return sscanf(line, "%s", a) + !fopen(a, "r") + sin(*a) * cos(*a) + !json_tokener_new();
        }"""
    hardened = "-O2 -D_FORTIFY_SOURCE=2 -fstack-protector-all"
    assert check({"src/base/a.c": code}, flags=hardened) == []


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('#include "model/model.h"', "includes src/model/model.h, from a later folder"),
        ("#include <model/model.h>", "includes src/model/model.h, from a later folder"),
        ('#include "../model/model.h"', "includes src/model/model.h, from a later folder"),
        ("int g() { return quern_count(); }", "uses quern_count, from the later src/model/"),
        ('void g() { printf("here"); }', "uses printf, in the library"),
        ('void g() { fputs("here", stderr); }', "uses stderr, in the library"),
        ("void g() { exit(1); }", "uses exit, in the library"),
        ("void g() { assert(g); }", "uses assert, in the library"),
        ("#include <unistd.h>", "includes unistd.h, outside src/os/"),
        ('#include "sys/mman.h"', "includes sys/mman.h, outside src/os/"),
        ('#include "os/linux/calls.h"', "includes src/os/linux/calls.h, outside src/os/"),
        ("int g() { return getpid(); }", "uses getpid, which is not ISO C, outside src/os/"),
        ("int g() { return fileno(stdin); }", "uses fileno, which is not ISO C, outside src/os/"),
        ("int g() { return ftello(stdin); }", "uses ftello, which is not ISO C, outside src/os/"),
    ],
)
def test_a_breach_is_named_with_its_line(check, line, complaint):
    code = f"#include <stdio.h> /* two\nlines */\n{line}\n"
    assert check({"src/base/a.c": code}) == [f"src/base/a.c:3: {complaint}"]


def test_a_plug_in_may_call_the_system(check):
    code = "#include <unistd.h>\nint g() { return getpid(); }"
    assert check({"src/backend/mpi/ring.c": code}) == []


def test_the_order_is_the_table_s(check):
    folders = "include/", "src/os/", "src/model/", "src/base/", "src/server/"
    assert check({}, folders=folders) == [
        "src/model/model.h:1: includes src/base/bytes.h, from a later folder"
    ]
    assert "no table of folders" in check({}, folders=[])[0]
    assert "src/new/a.c is in none of the folders" in check({"src/new/a.c": ""})[0]


def test_a_circle_is_shown_with_what_makes_it(check):
    files = {
        "src/base/a.h": "",
        "src/base/a.c": '#include "a.h"\nint a() { return b(); }',
        "src/base/b.c": "extern int table[];\nint b() { return table[0]; }",
        "src/base/c.c": "int table[1];",
    }
    assert check(files) == []
    assert check(files | {"src/base/c.h": '#include "a.h"'}) == [
        "a circle of modules:",
        "  src/base/a -> src/base/b: uses b",
        "  src/base/b -> src/base/c: uses table",
        "  src/base/c -> src/base/a: c.h includes a.h",
    ]


def test_files_may_share_a_header_but_not_call_each_other(check):
    files = {
        "src/base/a.h": "int a(void);\nint b(void);",
        "src/base/a.c": '#include "a.h"\nint a(void) { return b(); }',
        "src/base/b.c": '#include "a.h"\nint b(void) { return 1; }',
    }
    assert check(files) == []
    assert check(files | {"src/base/b.c": '#include "a.h"\nint b(void) { return a(); }'})[1:] == [
        "  src/base/a -> src/base/b: uses b",
        "  src/base/b -> src/base/a: uses a",
    ]


def test_a_tag_is_defined_once(check):
    assert check({"src/model/a.c": "\nstruct bytes { char c; };"}) == [
        "src/model/a.c:2: struct bytes is also defined at src/base/bytes.h:3"
    ]


def test_a_folder_has_at_most_25_sources(check):
    files = {f"src/backend/{number}.h": "" for number in range(24)}
    assert check(files | {"src/backend/a.cu": "", "src/backend/more/a.h": ""}) == []
    assert check({"src/backend/a.cuh": ""}) == [
        "src/backend/ has 26 source files, and the limit is 25"
    ]


@pytest.mark.parametrize(
    "value", ['{"a", .b = 1}', "{.a = f(1, 2), 3}", "{[0] = {1, .b = {0}}}", "{ONE, NAMED(2)}"]
)
def test_an_initialiser_names_all_members_or_none(check, value):
    code = f"#define ONE 1\n#define NAMED(x) \\\n .b = x\nstruct s s = {value};"
    assert check({"src/base/a.h": code}) == [
        "src/base/a.h:4: an initialiser mixes positional and named members"
    ]


def test_an_unfinished_build_is_refused(check, lint, tmp_path):
    assert check({}) == []
    min((tmp_path / "build").glob("*.o")).unlink()
    assert "has no object for src/os/process.c" in lint()[0]
