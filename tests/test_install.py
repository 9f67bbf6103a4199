"""What `make install` and `make package` give works away from the checkout."""

import os
import re
import shutil

import pytest
from conftest import ROOT
from manual_links import broken_links

pytestmark = pytest.mark.full

SHORT = "-no-cnv", "-p", "abc", "-n", 8, "--temp", 0, "-t", 1


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name}, which make deps installs")


@pytest.fixture(scope="module")
def prefix(run, build_dir, tmp_path_factory):
    """Staged and then moved, so that nothing can depend on where it was installed."""
    stage = tmp_path_factory.mktemp("stage")
    options = "--component", "quern", "--prefix", "/opt/q"
    run("cmake", "--install", build_dir, *options, env={"DESTDIR": stage})
    return (stage / "opt/q").rename(stage / "moved")


@pytest.fixture(scope="module")
def expected(quern, tiny_model):
    return quern("run", tiny_model(), *SHORT).raw


@pytest.fixture(scope="module")
def helps(quern):
    """The flags that each command's help lists."""
    lines = {
        name: re.findall(r"^  (\S.*?)(?:  |$)", quern(name, "--help").out, re.M)
        for name in re.findall(r"^  (\w+) ", quern("--help").out, re.M)
    }
    flags = {name: set(re.findall(r"(?<!\S)-[\w-]+", " ".join(lines[name]))) for name in lines}
    assert {"-ngl", "--no-conversation", "--hf-repo"} <= flags["run"]
    return flags


def test_the_program_runs(run, prefix, tiny_model, expected):
    assert run(prefix / "bin/quern", "run", tiny_model(), *SHORT, cwd="/").raw == expected


def test_no_file_names_the_checkout(run, prefix):
    assert run("grep", "-rlF", f"{ROOT}/build", prefix, status=1).out == ""


def test_links_answer_to_llama_cpp_s_names_off_the_path(run, prefix, tiny_model, expected):
    assert os.listdir(prefix / "bin") == ["quern"]
    links = prefix / "libexec/quern"
    assert run(links / "llama-cli", "-m", tiny_model(), *SHORT).raw == expected
    for link in links.iterdir():
        assert run(link, "--help").out.startswith("usage: quern ")


def test_the_mpi_plug_in_is_found(run, launcher, prefix, tiny_model, expected):
    command = prefix / "bin/quern", "run", tiny_model(), "--mpi", *SHORT
    assert run(*launcher, "-np", 2, *command, cwd="/").raw == expected


@pytest.fixture
def assert_generates(run, build_dir, tiny_model):
    def check(program, **options):
        arguments = tiny_model(), "abc"
        expected = run(build_dir / "tests/generate", *arguments).raw
        assert expected and run(program, *arguments, **options).raw == expected

    return check


def test_a_program_builds_through_pkg_config(run, prefix, assert_generates, tmp_path):
    env = {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig", "LD_LIBRARY_PATH": prefix / "lib"}
    flags = run("pkg-config", "--cflags", "--libs", "quern", env=env).out.split()
    run("cc", prefix / "share/doc/quern/examples/generate.c", *flags, cwd=tmp_path)
    assert_generates(tmp_path / "a.out", env=env)
    version = run("pkg-config", "--modversion", "quern", env=env).out
    assert run(prefix / "bin/quern", "--version").out == f"quern {version}"


def test_a_program_builds_through_cmake(run, prefix, assert_generates, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        f"""cmake_minimum_required(VERSION 3.20)
        project(client C)
        find_package(quern 0.1 REQUIRED)
        add_executable(program {prefix}/share/doc/quern/examples/generate.c)
        target_link_libraries(program PRIVATE quern::quern)"""
    )
    run("cmake", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", ".", cwd=tmp_path)
    run("ninja", cwd=tmp_path)
    assert_generates(tmp_path / "program")


def test_the_manual_has_all_that_it_links_to(prefix):
    assert broken_links(prefix / "share/doc/quern") == []


def test_the_man_page_has_each_command_s_flags(run, prefix, helps):
    page = prefix / "share/man/man1/quern.1"
    result = run(tool("groff"), "-man", "-ww", "-Tutf8", "-P-cbou", page)
    assert result.err == ""
    sections = dict(re.findall(r"^   quern (\w+) (.*?)(?=^ {0,3}\S)", result.out, re.M | re.S))
    assert sections.keys() == helps.keys()
    for name, flags in helps.items():
        assert flags <= set(re.split(r"[\s,]+", sections[name])), name
    assert r"""\n, \r, \t, \', \", \\""" in " ".join(sections["run"].split())


@pytest.fixture(params=["bash", "zsh"])
def complete(request, run, prefix):
    """Gives what the shell is offered for the last word of a line."""
    scripts = {
        "bash": """source $0/share/bash-completion/completions/quern
            [[ $(complete -p quern) == 'complete -o default -F _quern quern' ]] || exit
            COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            _quern quern "${@: -1}" "${@: -2:1}"
            echo "${COMPREPLY[@]}" """,
        "zsh": """compadd() { shift; print -r -- ${(M)@:#$PREFIX*} }
            fpath=($0/share/zsh/site-functions) words=("$@") CURRENT=$# PREFIX=${@[-1]}
            autoload _quern && _quern""",
    }
    shell = tool(request.param), "-c", scripts[request.param], prefix
    return lambda line: set(run(*shell, *line.split(" ")).out.split())


def test_completion(complete, helps):
    assert complete("quern ") == {"help", *helps}
    assert complete("quern help q") == {"quantize"}
    for name, flags in helps.items():
        assert complete(f"quern {name} -") == {"--help", *flags}
    assert complete("quern server model --api") == {"--api-key", "--api-key-file", "--api-prefix"}
    assert complete("quern bench -o js") == {"json", "jsonl"}
    assert complete("quern run --color ") == {"on", "off", "auto"}
    assert complete("quern run --color --top-") == {
        "--top-k",
        "--top-p",
        "--top-n-sigma",
        "--top-nsigma",
    }
    assert complete("quern run -m ") == set()


def test_systemd_accepts_the_unit(run, prefix, tmp_path):
    unit = (prefix / "lib/systemd/system/quern.service").read_text()
    # systemd looks for a bare name only in the system's own folders.
    (tmp_path / "quern.service").write_text(unit.replace("=quern ", f"={prefix}/bin/quern "))
    result = run(tool("systemd-analyze"), "verify", "--man=no", tmp_path / "quern.service")
    assert "quern.service" not in result.err


def test_the_debian_package(run, build_dir, tiny_model, expected, tmp_path):
    tool("dpkg-shlibdeps")
    package = run(ROOT / "scripts/package", build_dir, tmp_path).out.strip()
    run("dpkg-deb", "--extract", package, tmp_path)
    assert run(tmp_path / "usr/bin/quern", "run", tiny_model(), *SHORT, cwd="/").raw == expected
    assert broken_links(tmp_path / "usr/share/doc/quern") == []
    needs = run("dpkg-deb", "--field", package, "Depends").out
    for name in "libc6", "libcurl4", "libedit2", "libmicrohttpd", "ca-certificates":
        assert name in needs
    assert "mpi" not in needs
