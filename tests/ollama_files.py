"""Stores as Ollama writes them, a Go template for them, and Ollama itself where it is installed."""

import contextlib
import hashlib
import json
import os
import socket
import subprocess

import pytest
from server_process import Server, wait_until

# It offers tools only until one has answered, as Ollama's templates for Llama 3 and Mistral do.
GO_TEMPLATE = """
{{- range $i, $m := .Messages }}
{{- $last := eq (len (slice $.Messages $i)) 1 }}<|{{ .Role }}|>
{{- if and $.Tools $last (eq .Role "user") }}{{ $.Tools }}{{ end }}
{{- if .Thinking }}<muse>{{ .Thinking }}</muse>{{ end }}
{{- .Content }}
{{- range .ToolCalls }}<ask>{"name": "{{ .Function.Name }}", "input": {{ .Function.Arguments }}}</ask>
{{- end }}
{{- if not $last }}<|end|>
{{- else if ne .Role "assistant" }}<|end|><|assistant|>{{ if not $.Think }}<muse></muse>{{ end }}
{{- end }}
{{- end }}"""  # noqa: E501
CONTROL = "<|system|>", "<|user|>", "<|assistant|>", "<|tool|>", "<|end|>"
CONFIG = {"model_format": "gguf", "model_family": "gpt2", "model_type": "1M", "file_type": "F32"}


def as_bytes(contents):
    if isinstance(contents, os.PathLike):
        return contents.read_bytes()
    if isinstance(contents, bytes):
        return contents
    return (contents if isinstance(contents, str) else json.dumps(contents)).encode()


def layer(kind, digest):
    return {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"}


def add_blob(store, kind, contents):
    data = as_bytes(contents)
    digest = hashlib.sha256(data).hexdigest()
    (store / "blobs").mkdir(parents=True, exist_ok=True)
    (store / f"blobs/sha256-{digest}").write_bytes(data)
    return layer(kind, digest) | {"size": len(data)}


def add_model(store, name, config=None, **layers):
    """`name` is the end of the manifest's path, such as "a/latest". Returns that path."""
    parts = name.split("/")
    path = store.joinpath("manifests", *["registry.ollama.ai", "library"][: 4 - len(parts)], *parts)
    path.parent.mkdir(parents=True, exist_ok=True)
    manifest = {
        "schemaVersion": 2,
        "config": add_blob(store, "config", CONFIG | (config or {})),
        "layers": [add_blob(store, kind, contents) for kind, contents in layers.items()],
    }
    path.write_text(json.dumps(manifest))
    return path


@contextlib.contextmanager
def serving_ollama(folder, model):
    """Yields the Server of the program that QUERN_OLLAMA names. It has `model` as "base"."""
    if "QUERN_OLLAMA" not in os.environ:
        pytest.skip("QUERN_OLLAMA does not name Ollama's program")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    add_model(folder / "store", "base/latest", model=model)
    env = {"HOME": folder, "OLLAMA_MODELS": folder / "store", "OLLAMA_NO_CLOUD": "1"}
    env["OLLAMA_HOST"] = f"127.0.0.1:{port}"
    with (folder / "log").open("w") as log:
        command = [os.environ["QUERN_OLLAMA"], "serve"]
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
    try:
        server = Server(process, folder / "log")
        server.port = port
        wait_until(lambda: "Listening on" in server.log, "Ollama to listen")
        yield server
    finally:
        process.terminate()
        process.wait()
