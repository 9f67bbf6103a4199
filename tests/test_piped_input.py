"""`quern run -p` with a standard input that is slow, idle, late or no pipe."""

import socket
import subprocess

import pytest

PATIENCE = 60


@pytest.fixture
def command(build_dir, tiny_model):
    """With no reply, the output is the text as it was read."""
    flags = "-no-cnv", "-t", "1", "-n", "0", "--no-perf", "-p", "Sum:"
    return [str(build_dir / "quern"), "run", str(tiny_model()), *flags]


def start(command, stdin):
    return subprocess.Popen(
        command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def test_only_a_caller_s_silent_input_is_given_up(command, tmp_path):
    """The three wait side by side, to save time."""
    slow = 'until [ -e "$0" ]; do sleep 0.05; done; echo slow'
    script = f'({slow}) | bash -c \'"$@"; exit\' wrapper "$@"'
    pipeline = start(["bash", "-c", script, tmp_path / "go", *command], subprocess.DEVNULL)
    idle = start(command, subprocess.PIPE)
    # It cannot end before its output is read, since that is more than a pipe holds.
    late = start([*command, "--verbose-prompt", "-c", "8000", "-p", "X" * 7000], subprocess.PIPE)
    with pipeline, idle, late:
        note = pipeline.stderr.readline()
        (tmp_path / "go").touch()
        assert "waiting for standard input" in note
        assert pipeline.communicate(timeout=PATIENCE)[0] == "Sum:\nslow\n"

        assert idle.wait(PATIENCE) == 0
        assert idle.stdout.read() == "Sum:\n"
        assert "nothing came on standard input" in idle.stderr.read()

        assert "nothing came on standard input" in late.stderr.readline()
        late.stdin.write("late")
        late.stdin.flush()
        assert "the model did not see it" in late.communicate(timeout=PATIENCE)[1]
        assert late.returncode == 1


@pytest.mark.parametrize("flags", [[], ["-f", "/dev/stdin"]])
def test_a_file_or_a_socket_is_read_once(command, tmp_path, flags):
    (tmp_path / "text").write_text("a\nb\n")
    ours, theirs = socket.socketpair()
    with ours, theirs, open(tmp_path / "text") as file:
        ours.sendall(b"a\nb\n")
        ours.shutdown(socket.SHUT_WR)
        for stdin in file, theirs:
            assert start(command + flags, stdin).communicate(timeout=PATIENCE)[0] == "Sum:\na\nb\n"


@pytest.mark.parametrize("redirection", ["<&-", "0>/dev/null"])
def test_a_closed_input_adds_nothing(run, command, redirection):
    assert run("bash", "-c", f'"$@" {redirection}', "script", *command).out == "Sum:\n"


def test_utf16_is_named(run, command):
    assert "standard input is UTF-16" in run(*command, stdin="a".encode("utf-16"), status=1).err


@pytest.mark.parametrize("words", [["tokenize"], ["embed", "--pooling", "mean"], ["trace"]])
def test_other_commands_say_that_they_do_not_read_it(build_dir, tiny_model, words):
    line = [str(build_dir / "quern"), *words, str(tiny_model()), "-p", "hello"]
    for flags, warns in ([], True), (["-f", "/dev/stdin"], False):
        piped = ["bash", "-c", 'echo text | "$@"', "bash", *line, *flags]
        result = subprocess.run(piped, capture_output=True, text=True, errors="replace", check=True)
        assert ("standard input is not read" in result.stderr) == warns
    with start(line, subprocess.PIPE) as idle:
        assert idle.wait(PATIENCE) == 0
        assert "standard input" not in idle.stderr.read()
