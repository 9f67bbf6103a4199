"""The program on a terminal: line editing, Ctrl-C and progress bars."""

import os
import pty
import re
import select
import signal
import subprocess
import termios
import time

import pytest

ONLY_A = "-l", "64+100"
LISTING = *ONLY_A, "-n", 1, "-c", 8192, "--verbose-prompt"
LEFT, UP, CTRL_C, CTRL_D = "\033[D", "\033[A", "\x03", "\x04"


class Terminal:
    def __init__(self, command):
        self.keyboard, self.device = pty.openpty()
        self.unread = b""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", "env", "--default-signal=INT", *map(str, command)],
            stdin=self.device,
            stdout=self.device,
            stderr=self.device,
            env=os.environ | {"TERM": "xterm", "LC_ALL": "C", "NO_COLOR": "1"},
        )

    def expect(self, pattern):
        """Returns what was shown, up to the end of the first match."""
        while not (found := re.search(pattern.encode(), self.unread)):
            assert select.select([self.keyboard], [], [], 60)[0], self.unread[-2000:]
            self.unread += os.read(self.keyboard, 65536)
        shown, self.unread = self.unread[: found.end()], self.unread[found.end() :]
        return shown.decode(errors="replace")

    def is_editing(self):
        return not termios.tcgetattr(self.device)[3] & termios.ICANON

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def answer(self, keys):
        """Types at the next >, once the line editor has taken the terminal."""
        self.expect(r"\n(\x1b\S*)?> ")
        for _ in range(6000):
            if self.is_editing():
                break
            select.select([], [], [], 0.01)
        self.type(keys)

    def status(self):
        return self.process.wait(60)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)
        os.close(self.device)


@pytest.fixture
def start(build_dir, tiny_model):
    terminals = []

    def start_command(command, *flags, shape="tiny-llama"):
        terminals.append(Terminal([build_dir / "quern", command, tiny_model(shape), *flags]))
        return terminals[-1]

    yield start_command
    for terminal in terminals:
        terminal.close()


def listed_ids(text):
    return re.findall(r"(\d+) -> ", text)


@pytest.fixture
def assert_sent(quern, tiny_model):
    """Checks that a chat's first prompt is that of one message with this text."""

    def check(terminal, message):
        expected = quern("run", tiny_model(), *LISTING, "-st", stdin=message).err
        assert listed_ids(terminal.expect("seed")) == listed_ids(expected) != []

    return check


def test_editing_and_history_in_any_locale(start, quern, tiny_model):
    flags = *ONLY_A, "-n", 2, "--verbose-prompt"
    terminal = start("run", *flags)
    terminal.answer(f"é日{LEFT}X\r")
    shown = terminal.expect("seed")
    terminal.answer(f"{UP}!\r")
    shown += terminal.expect("seed")
    terminal.answer(CTRL_D)
    assert terminal.status() == 0
    expected = quern("run", tiny_model(), *flags, stdin="éX日\néX日!\n").err
    assert listed_ids(shown) == listed_ids(expected) != []


PASTED = "#define A \\\n\té\n\n/exit\n" + "a long line\n" * 400 + "last"


@pytest.mark.parametrize("line_end", ["\r", "\n", "\r\n"])
@pytest.mark.parametrize("keys", ["Fix: {}\r", "Fix: \033[200~{}\n\033[201~\r"])
def test_a_paste_is_one_message(start, assert_sent, keys, line_end):
    terminal = start("run", *LISTING)
    terminal.answer(keys.format(PASTED).replace("\n", line_end))
    assert_sent(terminal, f"Fix: {PASTED}")


@pytest.mark.parametrize("flags", [(), ("--simple-io",)])
def test_ctrl_d_typed_ahead_ends_the_chat(start, flags):
    terminal = start("run", *flags, *LISTING)
    terminal.type(CTRL_D)
    assert terminal.status() == 0


@pytest.mark.parametrize("flags", [(), ("--simple-io",)])
def test_a_paste_waits_for_the_end_of_its_last_line(start, assert_sent, flags):
    terminal = start("run", *flags, *LISTING)
    terminal.expect("> ")
    terminal.type("one\rtwo\rthr")
    terminal.expect("thr")
    time.sleep(0.2)
    terminal.type("ee\r")
    assert_sent(terminal, "one\ntwo\nthree")
    terminal.type(CTRL_D)
    assert terminal.status() == 0


def test_brackets_hold_a_slow_paste_together_and_are_turned_off(start, assert_sent):
    terminal = start("run", *LISTING)
    terminal.answer("\033[200~one\r")
    time.sleep(0.2)
    terminal.type("\033[31mtwo\033[201~\x01>\r")
    assert_sent(terminal, ">one\n\033[31mtwo")
    terminal.answer(CTRL_C)
    terminal.expect(r"\x1b\[\?2004l")
    assert terminal.status() == -signal.SIGINT


def test_ctrl_c_stops_a_reply_and_then_the_chat(start):
    terminal = start("run", *ONLY_A)
    for _ in range(2):
        terminal.answer("Hi\r")
        terminal.expect("aaa")
        terminal.type(CTRL_C)
        assert "is full" not in terminal.expect("seed")
    terminal.answer(CTRL_C)
    assert terminal.status() == -signal.SIGINT
    assert not terminal.is_editing()


def test_ctrl_c_ends_a_completion_and_keeps_its_state(start, tmp_path):
    cache = "--prompt-cache", tmp_path / "state", "--prompt-cache-all"
    terminal = start("run", "-no-cnv", "-p", "X", *ONLY_A, *cache)
    terminal.expect("aaaaa")
    terminal.type(CTRL_C)
    terminal.expect("seed")
    assert terminal.status() == -signal.SIGINT
    start("run", "-no-cnv", "-p", "XaaaaZ", "-n", 0, *cache).expect("5 tokens reused")


@pytest.mark.parametrize("shape", ["tiny-llama", "tiny-qwen35"])
def test_ctrl_c_stops_a_long_prompt_and_keeps_what_was_read(start, tmp_path, shape):
    flags = "-no-cnv", "--no-display-prompt", "--isa", "scalar", "-t", 1
    flags += "-c", 60001, "-ub", 8, "-n", 1, "--prompt-cache", tmp_path / "state"
    terminal = start("run", *flags, "-p", "X" * 60000, shape=shape)
    terminal.expect(r"reading the prompt \[")
    terminal.type(CTRL_C)
    read = int(re.search(r"(\d+) read at .* reply: 0 tokens", terminal.expect("seed"))[1])
    assert terminal.status() == -signal.SIGINT
    assert 0 < read < 60000
    again = start("run", *flags, "-p", "X" * read + "Z", shape=shape)
    again.expect(f" {read} tokens reused, 1 read")


def test_a_full_chat_can_be_cleared(start):
    terminal = start("run", *ONLY_A, "-c", 30)
    terminal.answer("Hi\r")
    terminal.expect("is full")
    terminal.answer("More\r")
    terminal.expect("exceeds the available context size")
    terminal.answer("/clear\r")
    terminal.answer("Hi\r")
    terminal.expect("aaa")
    terminal.answer("/exit\r")
    assert terminal.status() == 0


@pytest.mark.parametrize("line", ["bench -p 8 -n 0 -r 1000000", "perplexity -c 32 -f {}"])
def test_long_work_shows_a_bar(start, prose, line):
    terminal = start(*line.format(prose).split(), "--isa", "scalar")
    terminal.expect(r"\r\w+ \[[# ]{24}\] \d+%, \d+:\d\d left")
