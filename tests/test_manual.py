"""The manual holds together."""

import re
import shlex

import pytest
from conftest import ROOT
from manual_links import broken_links, links_of, pages_of


def test_every_link_leads_to_a_file_and_a_heading():
    assert broken_links(ROOT) == []


def test_the_readme_leads_to_every_page():
    readme, *pages = pages_of(ROOT)
    assert set(pages) - {target for target, _ in links_of(readme)} == set()


def test_a_broken_link_is_found(tmp_path):
    text = "# A `b`, c\n[1](#a-b-c) [2](#d) [3](absent.md) `[4](code.md)`\n```\n# d\n```\n"
    (tmp_path / "README.md").write_text(text)
    assert broken_links(tmp_path) == ["README.md: README.md#d", "README.md: absent.md#"]


def test_pages_in_a_folder_of_docs_are_checked(tmp_path):
    (tmp_path / "docs/contributing").mkdir(parents=True)
    (tmp_path / "README.md").write_text("# A\n")
    (tmp_path / "docs/contributing/b.md").write_text("[1](../../README.md#a) [2](../README.md)\n")
    assert broken_links(tmp_path) == ["b.md: README.md#"]


def commands_of(page):
    """The arguments of each quern in the page's shell blocks, outside comments and $(...)."""
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
    script = re.sub(r"\\\n|\$\(.*?\)|# .*", "", "".join(blocks))
    pattern = r"(?<![\w:-])quern ([a-z](?:'[^']*'|(?! : )[^'\n)])*)"
    return [shlex.split(arguments) for arguments in re.findall(pattern, script)]


def test_the_program_takes_every_command_s_flags(quern):
    lines = [line for page in pages_of(ROOT) for line in commands_of(page)]
    assert len(lines) > 50
    for line in lines:
        # The flags before --help are read, and nothing is run.
        assert quern(*line, "--help").out.startswith(f"usage: quern {line[0]} "), line
    assert "-ngll" in quern("run", "-ngll", 1, "--help", status=2).err


@pytest.mark.parametrize("option", ["--man", "--completion-bash", "--completion-zsh"])
def test_printed_files_name_every_command(quern, option):
    names = re.findall(r"^  (\w+) ", quern("--help").out, re.M)
    assert "run" in names and set(names) <= set(re.findall(r"\w+", quern(option).out))
