"""Filling in the middle, and prompts that must equal llama-server's."""

import contextlib
import socket
import subprocess

import pytest
from puppet import END, serving_puppet, write_puppet
from server_process import Server, serving, wait_until

MARKERS = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
REPOSITORY = [*MARKERS, "<|repo_name|>", "<|file_sep|>"]
EDIT = {"input_prefix": "a\n", "prompt": "b", "input_suffix": "c"}
FILES = [{"filename": "x.c", "text": "one"}, {"text": "two"}]


@pytest.fixture(scope="module")
def editor(build_dir):
    says = {7: "x\n  y\n\tz\nw"}
    with serving_puppet(build_dir, None, "-c", 128, control=MARKERS, says=says) as server:
        yield server


def test_the_reply_comes_between_the_texts(editor):
    answer = editor.post("/infill", **EDIT)
    assert answer["prompt"] == "<|fim_prefix|>a\nb<|fim_suffix|>c<|fim_middle|>"
    assert answer["content"] == "x\n  y\n\tz\nw" and answer["has_new_line"]
    other = editor.post("/v1/completions", prompt="a\nb", suffix="c")
    assert other["choices"][0]["text"] == answer["content"]


def test_a_marker_in_the_code_is_only_text(editor):
    quoted = dict.fromkeys(EDIT, MARKERS[2])
    assert editor.post("/infill", **quoted)["tokens_evaluated"] == 3 + 3 * len(MARKERS[2])


@pytest.mark.parametrize(
    ("limit", "text"),
    [
        ({"n_indent": 1}, "x\n  y\n\tz\n"),
        ({"n_indent": 2}, "x\n  y\n\t"),
        ({"t_max_predict_ms": 1e-9}, "x\n"),
    ],
)
def test_the_limits_on_lines(editor, limit, text):
    answer = editor.request("/infill", EDIT | limit | {"stream": True})
    assert "".join(event["content"] for event in answer.events) == text
    last = answer.events[-1]
    assert (last["stop_type"], last["truncated"]) == ("limit", False)
    assert "Quern-Ignored" not in answer.headers


def test_only_other_files_make_way_and_the_answer_says_so(editor):
    files = [{"text": "1" * 50}, {"text": "2" * 50}]
    answer = editor.request("/infill", EDIT | {"input_extra": files})
    assert "1" not in answer.json["prompt"] and "2" * 50 in answer.json["prompt"]
    assert answer.json["truncated"] and answer.headers["Quern-Ignored"] == "input_extra"
    assert "too long" in editor.request("/infill", EDIT | {"input_prefix": "a" * 128}).text


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"input_suffix": None}, "'input_suffix' is missing"),
        ({"input_prefix": 1}, "'input_prefix' must be a string"),
        ({"input_extra": [{}]}, "'text' is missing"),
        ({"input_extra": [{"text": "a", "filename": 1}]}, "'filename' must be a string"),
    ],
)
def test_a_bad_request(editor, change, cause):
    answer = editor.request("/infill", EDIT | change)
    assert answer.status == 400 and cause in answer.text


def test_a_files_keys_name_its_markers(build_dir):
    ids = {"fim_pre": END + 3, "suffix": END + 2, "fim_mid": END + 1}
    keys = {f"tokenizer.ggml.{name}_token_id": value for name, value in ids.items()}
    with serving_puppet(build_dir, None, control=["<a>", "<b>", "<c>"], keys=keys) as server:
        assert server.post("/infill", **EDIT)["prompt"] == "<c>a\nb<b>c<a>"


def test_a_model_without_markers_says_so(build_dir):
    with serving_puppet(build_dir, None, control=MARKERS[:2]) as server:
        assert "no FIM tokens" in server.request("/infill", EDIT).text


@contextlib.contextmanager
def llama_server(llama_cpp, model, *flags):
    def is_ready():
        assert server.process.poll() is None
        with contextlib.suppress(ConnectionError):
            return server.request("/health").status == 200

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = llama_cpp("server"), "-m", model, "--port", port, "-t", 1, "-np", 1, *flags
    server = Server(subprocess.Popen(map(str, command), stderr=subprocess.DEVNULL), None)
    server.port = port
    try:
        wait_until(is_ready, "llama-server to listen")
        yield server
    finally:
        server.kill()


@pytest.mark.full
@pytest.mark.parametrize(
    ("markers", "keys", "flags"),
    [
        (REPOSITORY, {}, ["--chat-template", "llama3"]),
        (MARKERS, {"tokenizer.ggml.add_bos_token": True}, ["--chat-template", "command-r"]),
        (["<PRE>", "<SUF>", "<MID>"], {}, ["--chat-template", "gemma", "--spm-infill"]),
    ],
)
def test_prompts_equal_llama_servers(build_dir, llama_cpp, tmp_path, markers, keys, flags):
    model = write_puppet(tmp_path / "model.gguf", None, control=markers, keys=keys)
    chat = [{"role": role, "content": role} for role in ("user", "assistant", "user")]
    requests = {"/infill": EDIT | {"input_extra": FILES}, "/apply-template": {"messages": chat}}
    theirs = llama_server(llama_cpp, model, "-b", 512, "--no-jinja", *flags)
    with serving(build_dir, model, *flags) as server, theirs as reference:
        for path, body in requests.items():
            assert server.post(path, **body)["prompt"] == reference.post(path, **body)["prompt"]
