"""libquern.so and its headers, as other programs meet them."""

import functools
import re
import shutil
import sys

import pytest
from conftest import ROOT

HEADERS = sorted(ROOT.glob("include/*.h"))
MODEL = ROOT / "tests/releases/0.1.0/llama.gguf"


@pytest.fixture(scope="module")
def python(run, build_dir):
    """Runs Python where it finds the library and the example."""
    # A sanitizer must be loaded first, and would take the interpreter's memory for leaks.
    sanitizer = re.findall(r"/\S+/libasan\S+", run("ldd", build_dir / "libquern.so").out)
    env = {"LD_LIBRARY_PATH": build_dir, "PYTHONPATH": ROOT / "examples"}
    env |= {"LD_PRELOAD": "".join(sanitizer) or None, "ASAN_OPTIONS": "detect_leaks=0"}

    return functools.partial(run, sys.executable, "-BS", env=env)


def test_the_exports_are_the_declared_functions(run, build_dir):
    code = run("cc", "-E", "-P", *HEADERS).out
    declared = set(re.findall(r"^(?!typedef).*?\b(quern_\w+)\(", code, re.M))
    listed = run("nm", "--dynamic", "--defined-only", "-j", build_dir / "libquern.so").out
    assert "quern_model_open" in declared
    assert set(listed.split()) == declared


def test_the_soname_is_kept_and_the_program_s_libraries_are_not_needed(run, build_dir):
    dynamic = run("readelf", "--dynamic", build_dir / "libquern.so").out
    assert "soname: [libquern.so.0]" in dynamic
    assert not re.search(r"\[lib(microhttpd|edit|mpi)", dynamic)


@pytest.mark.parametrize("language", ["cc -xc -std=c11", "c++ -xc++ -std=c++11"])
def test_each_header_compiles_alone(run, language):
    run(*language.split(), "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", *HEADERS)


def test_cpp_calls_each_function_by_its_c_name(run, build_dir, tmp_path):
    names = run("nm", "--dynamic", "--defined-only", "-j", build_dir / "libquern.so").out.split()
    source = "".join(f'#include "{path}"\n' for path in HEADERS)
    source += "".join(f"auto *use_{name} = {name};\n" for name in names)
    run("c++", "-c", "-xc++", "-", "-o", tmp_path / "uses.o", stdin=source)
    assert run("nm", "--undefined-only", "-j", tmp_path / "uses.o").out.split() == names


def test_the_library_tells_its_version(python, quern):
    script = "import generate as g; f = g.lib.quern_version; f.restype = g.c_char_p; print(f())"
    assert python("-c", script).out == f"{quern('--version').raw.split()[1]}\n"


@pytest.fixture(params=["c", "python"])
def example(request, run, build_dir, python):
    if request.param == "c":
        return functools.partial(run, build_dir / "tests/generate")
    return functools.partial(python, ROOT / "examples/generate.py")


def test_an_example_writes_what_the_program_does(example, quern, tiny_model):
    flags = "-no-cnv", "--no-display-prompt", "-n", 64, "-t", 1
    expected = quern("run", tiny_model(), "-p", "Grüß dich", "-s", 1, *flags).out
    assert len(expected) > 64
    assert example(tiny_model(), "Grüß dich").out.strip() == expected.strip()


def test_an_example_tells_of_a_failure(example, tiny_model, tmp_path):
    assert "absent.gguf" in example(tmp_path / "absent.gguf", "Once", status=1).err
    assert "error: " in example(tiny_model(), "", status=1).err


@pytest.mark.threads
def test_threads_may_do_what_the_headers_allow(run, build_dir):
    alone, *others = run(build_dir / "tests/threads", MODEL).out.splitlines()
    assert len(set(alone.split())) > 4
    assert others == [alone] * 6


@pytest.fixture
def moved(run, build_dir, tmp_path):
    """Runs tests/clients/host.c with a copy of the library, named by a relative path."""
    shutil.copy(build_dir / "libquern.so.0", tmp_path)
    env = {"LD_LIBRARY_PATH": ".", "QUERN_GPU_PLUGIN": None}
    return lambda task: run(build_dir / "tests/host", task, MODEL, env=env, cwd=tmp_path).out


def test_the_mpi_plug_in_is_found_beside_the_library(run, moved, tmp_path):
    symbol = re.search(r"quern_ring_join_\d+", (ROOT / "src/backend/ring.h").read_text())[0]
    source = f'const char *{symbol}(void) {{ return "the stand-in"; }}'
    run("cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libquern-mpi.so", stdin=source)
    assert moved("ranks") == "the stand-in\n"


def test_a_gpu_plug_in_is_found_beside_the_library(moved, build_dir, tmp_path):
    assert f"there is no GPU plug-in in {tmp_path}" in moved("device")
    (tmp_path / "libquern-hip.so").symlink_to(build_dir / "tests/libquern-host.so")
    assert moved("device") == "SIM\n"


# Turkish's dotless i and dotted I, in its 8-bit code, and Pashto's decimal point, in UTF-8.
CHARACTERS = {0x131: b"\xfd", 0x130: b"\xdd", 0x66B: b"\xd9\xab"}
ODD_LOCALE = """LC_CTYPE
upper <U0041>..<U005A>;<U0130>
lower <U0061>..<U007A>;<U0131>
toupper (<U0069>,<U0130>);(<U0131>,<U0049>)
tolower (<U0049>,<U0131>);(<U0130>,<U0069>)
END LC_CTYPE
LC_NUMERIC
decimal_point "<U066B>"
thousands_sep ""
grouping -1
END LC_NUMERIC
"""


def test_results_do_not_follow_the_locale(run, build_dir, tmp_path):
    symbols = "".join(
        f"<U{code:04X}> " + "".join(f"\\x{byte:02x}" for byte in spelling) + "\n"
        for code, spelling in ({code: [code] for code in range(128)} | CHARACTERS).items()
    )
    header = "<code_set_name> ODD\n<mb_cur_min> 1\n<mb_cur_max> 2\n"
    (tmp_path / "map").write_text(f"{header}CHARMAP\n{symbols}END CHARMAP\n")
    # It warns of the categories that are left out.
    run("localedef", "-c", "-f", tmp_path / "map", tmp_path / "odd", stdin=ODD_LOCALE, status=1)

    def lines(locale):
        env = {"LOCPATH": tmp_path, "LC_ALL": None, "LC_CTYPE": locale, "LC_NUMERIC": locale}
        # glibc leaks a copy of LOCPATH in each newlocale, which libraries call even before main.
        env |= {"ASAN_OPTIONS": "detect_leaks=0"}
        return run(build_dir / "tests/host", "locale", MODEL, env=env).out.splitlines()

    (*usual, plain), (*local, own) = lines("C"), lines("odd")
    assert (plain, own) == ("0.5 49", "0\u066b5 dd")
    assert local == usual and {"IQ4_NL", "1.75 2.5 0.25", "refused"} <= set(usual)


def test_the_library_asks_no_locale_for_a_letter_s_case_or_order(run, build_dir):
    listed = run("nm", "--dynamic", "--undefined-only", "-j", build_dir / "libquern.so").out
    assert "uselocale@" in listed
    local = r"strn?casecmp|strcasestr|strcoll|alphasort\d*|(?:__ctype_)?to(?:low|upp)er(?:_loc)?"
    assert re.findall(f"^(?:{local})(?:@|$)", listed, re.M) == []
