"""Every kind of text that users bring, saved in each way that editors do."""

import functools
import json
import shutil

import pytest
from mock_hub import REPO, MockHub
from server_process import serving
from small_inputs import GRAMMAR, SCHEMA, Inputs

FORMS = {
    "byte order mark": lambda text: ("\ufeff" + text).encode(),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "no final newline": lambda text: text.removesuffix("\n").encode(),
    "Notepad": lambda text: ("\ufeff" + text.removesuffix("\n").replace("\n", "\r\n")).encode(),
}
LINES = "The café\n\nis open, and the cat is in.\n"
TEMPLATE = "{% for m in messages %}\n{{ m.content }}é\n{% endfor %}\nA:\n"
CHAT = "-t", 1, "-n", 30, "--seed", 1, "-st", "--verbose-prompt", "--no-perf"
# A flag that takes a file, its text, and the command that it goes with.
FLAGS = {
    "prompt": ("-f", LINES, ["run", "-no-cnv", *CHAT]),
    "message": ("-f", LINES, ["run", *CHAT]),
    "system prompt": ("-sysf", LINES, ["run", "-p", "a", *CHAT]),
    "template": ("--chat-template-file", TEMPLATE, ["run", "-p", "a", *CHAT]),
    "grammar": ("--grammar-file", GRAMMAR, ["run", "-p", "a", *CHAT]),
    "schema": ("-jf", json.dumps(SCHEMA, indent=1) + "\n", ["run", "-p", "a", *CHAT]),
    "trace": ("-f", LINES, ["trace", "-t", 1]),
    "embed": ("-f", "a\nb\n", ["embed", "-t", 1, "--no-perf", "--embd-output-format", "raw"]),
}
FOLDER_FILES = {
    "llama_folder": [
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "model.safetensors.index.json",
        "chat_template.jinja",
    ],
    "pytorch": ["chat_template.json"],
    "older_bpe": ["vocab.json", "merges.txt", "added_tokens.json"],
    "embedder": ["vocab.txt", "modules.json", "1_Pooling/config.json", "sentence_bert_config.json"],
}


@pytest.fixture(scope="module")
def inputs(quern, tmp_path_factory):
    return Inputs(quern, tmp_path_factory.mktemp("inputs"))


def check_forms(path, text, result_of, refusal_of):
    path.write_bytes(text.encode())
    clean = result_of()
    for name, save in FORMS.items():
        path.write_bytes(save(text))
        assert result_of() == clean, name
    path.write_bytes(text.encode("utf-16"))
    message = refusal_of()
    assert "UTF-16" in message and path.name in message


def check_command(path, text, command):
    check_forms(path, text, command, lambda: command(status=1).err)


@pytest.mark.parametrize("kind", FLAGS)
def test_a_file_given_by_a_flag(quern, inputs, tmp_path, kind):
    flag, text, command = FLAGS[kind]
    path = tmp_path / "saved"
    check_command(path, text, functools.partial(quern, *command, "-m", inputs.llama, flag, path))


@pytest.mark.parametrize(
    ("source", "name"), [(source, name) for source, names in FOLDER_FILES.items() for name in names]
)
def test_a_file_of_a_model(quern, inputs, tmp_path, source, name):
    folder = shutil.copytree(getattr(inputs, source), tmp_path / "model")
    path, output = folder / name, tmp_path / "out.gguf"
    text = path.read_text().removesuffix("\n") + "\n"
    if name == "special_tokens_map.json":  # which a newer tokenizer_config.json supersedes
        (folder / "tokenizer_config.json").write_text("{}")
    if path.suffix == ".jinja":  # it is stored with its final newline, which only Jinja drops
        check_command(path, text, functools.partial(quern, "run", folder, "-p", "a", *CHAT))
        return
    convert = functools.partial(quern, "convert", folder, "-o", output, "-t", 1)
    check_forms(path, text, lambda: (convert(), output.read_bytes()), lambda: convert(status=1).err)


def test_a_file_of_api_keys(quern, build_dir, inputs, tmp_path):
    flags = "--api-key-file", tmp_path / "keys"

    def statuses():
        with serving(build_dir, inputs.llama, *flags) as server:
            keys = ({"X-Api-Key": key} for key in ("one", "two", "o"))
            found = [server.request("/models", headers=key).status for key in keys]
        assert found == [200, 200, 401]

    refusal = functools.partial(quern, "serve", inputs.llama, "--port", 0, *flags, status=1)
    check_forms(flags[1], "one\n# a note\ntwo\n", statuses, lambda: refusal(timeout=60).err)


def test_the_hubs_token(quern, tmp_path):
    hub = MockHub()
    hub.files = {"m.gguf": b"GGUF"}
    pull = functools.partial(quern, "pull", REPO, env=hub.environment(tmp_path))
    check_forms(tmp_path / "token", "secret\n", pull, lambda: pull().err)  # the cache then serves
    hub.close()
    assert set(hub.tokens) == {"Bearer secret"}


def test_the_body_of_a_request(build_dir, inputs):
    body = json.dumps({"content": "café"}, indent=1, ensure_ascii=False) + "\n"
    with serving(build_dir, inputs.llama) as server:
        clean = server.post("/tokenize", content="café")
        for save in FORMS.values():
            assert server.request("/tokenize", save(body)).json == clean
        refusal = server.request("/tokenize", body.encode("utf-16"))
        assert refusal.status == 400 and "UTF-16" in refusal.text


@pytest.mark.parametrize("command", [["perplexity"], ["imatrix", "-o", "matrix"]])
def test_a_corpus_loses_only_a_final_newline(quern, inputs, tmp_path, command):
    def figures(flag, data, **options):
        (tmp_path / "text").write_bytes(data)
        flags = "-m", inputs.llama, "-t", 1, "-c", 8, flag, "text"
        return quern(*command, *flags, cwd=tmp_path, **options)

    for save in FORMS.values():
        assert figures("-f", save(LINES)).out == figures("-bf", save(LINES).removesuffix(b"\n")).out
    assert figures("-f", FORMS["CRLF"](LINES)).out != figures("-f", LINES.encode()).out
    assert "UTF-16" in figures("-f", LINES.encode("utf-16"), status=1).err


@pytest.mark.full
def test_a_corpus_has_the_tokens_that_llama_cpp_finds(quern, run, llama_cpp, tiny_model, tmp_path):
    """A base file starts with them. With its last newline, the text would fill one more chunk."""
    text, chunk, chunks = tmp_path / "text", 32, 2
    text.write_bytes("\ufeffA\r\n".encode().ljust(chunk * (chunks + 1) - 2, b"B") + b"\r\n")
    flags = "-m", tiny_model(), "-f", text, "-c", chunk, "-b", chunk, "-t", 1, "--save-all-logits"
    run(llama_cpp("perplexity"), *flags, tmp_path / "theirs")
    quern("perplexity", *flags, tmp_path / "ours")
    size = 20 + 4 * chunk * chunks
    assert (tmp_path / "ours").read_bytes()[:size] == (tmp_path / "theirs").read_bytes()[:size]
