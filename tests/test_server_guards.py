"""Who may call the server, what it refuses, and that a bad request fails alone."""

import contextlib
import json
import socket
import subprocess

import anthropic
import openai
import pytest
from server_fixtures import HELLO, TOOLS, VOCABULARY, chat_server, text_of
from server_process import Server, serving, wait_until

CHAT = "/v1/chat/completions"
CONTEXT = 256
MIB = 1 << 20

STRICT = {"type": "json_schema", "strict": True}


@pytest.fixture(scope="module")
def server(build_dir, tiny_model):
    with chat_server(build_dir, tiny_model(), "-c", CONTEXT, "--verbose") as server:
        yield server


def refusal(answer, status=400):
    assert answer.status == status, answer.text
    return answer.json["error"]["message"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"messages": None}, "'messages' is missing"),
        ({"messages": []}, "at least one"),
        ({"messages": "Hello"}, "'messages' must be an array"),
        ({"messages": [5]}, "message 1 is not an object"),
        ({"messages": [{"role": "user", "text": "Hello"}]}, "message 1 has no content"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "image_url"),
        ({"temperature": "hot"}, "'temperature' must be a number"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_p": -1}, "top-p"),
        ({"max_tokens": 1.5}, "'max_tokens' must be a whole number"),
        ({"max_tokens": -5}, "'max_tokens' must be at least -1"),
        ({"n": 0}, "'n' must be at least 1"),
        ({"n": 129}, "'n' must be at most 128"),
        ({"top_logprobs": 21}, "'top_logprobs' must be at most 20"),
        ({"stop": [1]}, "'stop' must be a string"),
        ({"stop": ["a"] * 257}, "limit of 256"),
        ({"logit_bias": {VOCABULARY: 1}}, f"token id below {VOCABULARY}"),
        ({"logit_bias": {1: "up"}}, "'logit_bias' must be a number"),
        ({"grammar": "root ::= absent"}, "absent"),
        ({"grammar": 'root ::= "a"', "json_schema": {}}, "not both"),
        ({"response_format": STRICT | {"schema": {"$ref": "#/absent"}}}, "$ref"),
        ({"response_format": {"type": "yaml"}}, "json_object or json_schema"),
        ({"response_format": {"json_schema": {"schema": {}}}}, "a format's 'type'"),
        ({"response_format": {"type": "json_schema"}}, "'schema' is missing"),
        ({"tools": [{"type": "function"}]}, "with a 'name'"),
        ({"tool_choice": "required"}, "there are none"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "absent"}}}, "names 'absent'"),
        ({"tools": TOOLS, "tool_choice": "maybe"}, "'tool_choice' must be"),
        ({"functions": []}, "give them as 'tools'"),
    ],
)
def test_a_bad_request_is_refused_before_any_stream_starts(server, change, cause):
    for stream in False, True:
        assert cause in refusal(
            server.request(CHAT, {"messages": HELLO, "stream": stream} | change)
        )


@pytest.mark.parametrize(
    ("path", "change", "cause"),
    [
        ("/v1/responses", {"input": [{"role": "user", "text": "Hello"}]}, "'content' is missing"),
        ("/v1/responses", {"text": {"format": {"schema": {}}}}, "a format's 'type'"),
        ("/v1/responses", {"text": {"format": "json"}}, "a format's 'type'"),
        ("/v1/messages", {"output_config": {"format": {"schema": {}}}}, "a format's 'type'"),
        ("/v1/messages", {"output_format": "json"}, "a format's 'type'"),
    ],
)
def test_a_misspelt_message_or_format_is_not_dropped(server, path, change, cause):
    body = {"messages": HELLO, "input": HELLO, "max_tokens": 1, "response_format": {}}
    assert server.request(path, body).status == 200
    assert cause in refusal(server.request(path, body | change))


def test_any_member_may_have_any_value(server):
    """Each member of a good request, at each depth, is replaced by values of other types."""
    call = {"id": "c", "name": "f", "type": "tool_use", "input": {}}
    requests = {
        CHAT: {"messages": [{"role": "system", "content": [{"text": "a"}]}, *HELLO], "stop": ["a"]},
        "/v1/messages": {
            "messages": [{"role": "assistant", "content": [call]}, *HELLO],
            "tools": [{"name": "f", "input_schema": {}}],
            "tool_choice": {"type": "tool", "name": "f"},
        },
        "/v1/responses": {
            "input": [{"type": "custom_tool_call", "name": "f", "input": ""}, *HELLO],
            "tools": [
                {"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "f"}]}
            ],
        },
        "/v1/completions": {"prompt": [[1, "a"]], "logit_bias": [[1, 1]], "logprobs": 1},
        "/detokenize": {"tokens": [1]},
        "/tokenize": {"content": "a"},
    }

    def changed(value):
        yield from (None, -1, "", "\0", [], [[None]], {})
        if isinstance(value, dict):
            yield from (value | {key: new} for key in value for new in changed(value[key]))
        elif isinstance(value, list):
            yield from ([new, *value[1:]] for new in changed(value[0]))

    for path, request in requests.items():
        for body in changed(request):
            answer = server.request(path, json.dumps(body).replace("{", '{"max_tokens":0,', 1))
            assert answer.status in (200, 400) and answer.json, (path, body)


def test_extreme_settings_are_honoured(server):
    def text(**options):
        return text_of(server, HELLO, max_tokens=20, **options)

    assert text(temperature=0) == text(temperature=1e-6) == text(top_p=0) == text(top_k=1)
    assert text(seed=2**64 - 2, top_k=10**12) == text(seed=2**64 - 2, top_k=0)


def test_the_context_is_used_to_its_last_token(server):
    def complete(length, most):
        request = {"prompt": [1] * length, "max_tokens": most, "ignore_eos": True}
        return server.request("/v1/completions", request)

    for most in 2, 1e30, -1:
        answer = complete(CONTEXT - 1, most).json
        assert answer["usage"]["total_tokens"] == CONTEXT
        assert answer["choices"][0]["finish_reason"] == "length"
    assert complete(CONTEXT, 0).status == 200
    for length, most in (CONTEXT, 1), (CONTEXT + 1, 0):
        assert "exceeds the available context size" in refusal(complete(length, most))
    assert complete(CONTEXT, 1).json["error"]["code"] == "context_length_exceeded"


def test_a_failure_in_a_stream_reaches_each_client(server):
    dead_end = {"grammar": 'root ::= "ab"', "logit_bias": [["b", False]]}
    request = {"model": "any", "extra_body": dead_end, "stream": True}
    assert refusal(server.request(CHAT, {"messages": HELLO} | dead_end), 500)
    with server.openai() as client, server.anthropic() as claude:
        with pytest.raises(openai.APIError, match="grammar"):
            list(client.chat.completions.create(messages=HELLO, **request))
        last = list(client.responses.create(input="a", **request))[-1]
        assert last.type == "response.failed" and "grammar" in last.response.error.message
        with pytest.raises(anthropic.APIStatusError, match="grammar"):
            list(claude.messages.create(messages=HELLO, max_tokens=9, **request))


BODIES = {
    "empty": (b"", 400, "empty"),
    "cut": (b'{"content": "a', 400, "cut short"),
    "array": (b"[]", 400, "must be a JSON object"),
    "deep": (b'{"a":' + b"[" * 100000, 400, "nesting too deep"),
    "objects": (b'{"a":[' + b"{}," * 100000 + b"0]}", 413, "100000 objects"),
    "values": (b'{"a":[' + b"0," * 1000000 + b"0]}", 413, "1000000 values"),
    "quoted": (b"{'\"':[" + b"{}," * 100000 + b"0]}", 400, "not valid JSON"),
    "large": (b" " * (16 * MIB + 1), 413, "limit of 16 MiB"),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_bad_body(server, name):
    body, status, cause = BODIES[name]
    assert cause in refusal(server.request("/tokenize", body), status)


def test_the_limit_on_a_body_holds_however_it_is_sent(server):
    assert "16 MiB" in refusal(server.request("/tokenize", (b" " * MIB for _ in range(17))), 413)
    assert "16 MiB" in refusal(server.request(CHAT, b"", {"Content-Length": 10**12}), 413)
    body = b'\xef\xbb\xbf{"content": "a\xf0\x9f\xff\\u0000"}'.ljust(16 * MIB)
    tokens = server.request("/tokenize", body).json["tokens"]
    assert server.post("/detokenize", tokens=tokens)["content"] == "a\ufffd\ufffd\0"


def test_paths_and_methods(server):
    assert "/absent" in refusal(server.request("/absent%1b"), 404)
    assert "takes POST" in refusal(server.request(CHAT), 405)
    assert server.request("/models").json == server.request("/v1/v1/models?beta=true").json
    assert server.request("/health", method="HEAD").status == 200
    assert "--pooling" in refusal(server.request("/v1/embeddings", {"input": "a"}), 501)
    assert "not a reranker" in refusal(server.request("/v1/rerank", {"query": "a"}), 501)
    assert "404 there is nothing at '/absent?'\n" in server.log


def test_words_about_memory_do_not_make_a_fault_the_servers(build_dir, tiny_model):
    template = "{{ raise_exception(messages[0].content) }}"
    with serving(build_dir, tiny_model(), "--chat-template", template) as server:
        for words in "out of memory", "out of memory: could not get 1.0 MB":
            body = {"messages": [{"role": "user", "content": words}]}
            assert words in refusal(server.request(CHAT, body))
            assert words in refusal(server.request("/" + words.replace(" ", "%20")), 404)


def test_pages_of_other_sites_cannot_call(server):
    assert "listening on http://127.0.0.1:" in server.log
    assert server.request("/").headers["Content-Security-Policy"] == "frame-ancestors 'none'"
    for origin in "https://other.example", "http://127.0.0.1:1", "null":
        for method, status in ("POST", 403), ("OPTIONS", 200):
            headers = {"Origin": origin, "Content-Type": "text/plain"}
            answer = server.request("/tokenize", {"content": "a"}, headers, method)
            assert answer.status == status
            assert method == "OPTIONS" or "--cors-origins" in answer.text
            assert "Access-Control-Allow-Origin" not in answer.headers
    for host in "rebound.example", "127.0.0.1.example:80", "localhost.example":
        assert "--allowed-hosts" in refusal(server.request("/props", None, {"Host": host}), 403)
    for host in "localhost:8080", "[::1]:8080", "127.0.0.1":
        own = {"Host": host, "Origin": f"http://{host}"}
        assert server.request("/tokenize", {"content": "a"}, own).status == 200


def test_other_sites_and_names_can_be_let_in(build_dir, tiny_model):
    flags = (
        "--cors-origins",
        "https://a.example,https://b.example",
        "--allowed-hosts",
        "llm.example",
    )
    with serving(build_dir, tiny_model(), *flags) as server:
        asking = {"Origin": "https://b.example", "Access-Control-Request-Headers": "x-api-key"}
        headers = server.request(CHAT, None, asking, "OPTIONS").headers
        assert headers["Access-Control-Allow-Origin"] == "https://b.example"
        assert headers["Access-Control-Allow-Headers"] == "x-api-key"
        assert server.request("/props", None, {"Origin": "https://b.example.org"}).status == 403
        assert server.request("/props", None, {"Host": "llm.example:80"}).status == 200


def test_api_keys(build_dir, tiny_model, tmp_path, monkeypatch):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbfthree\r\n\r\n# note\r\nfour \r\n")
    monkeypatch.setenv("LLAMA_API_KEY", "five")
    flags = "--api-key", "one,two", "--api-key-file", tmp_path / "keys"
    with serving(build_dir, tiny_model(), *flags) as server:
        for key in "one", "two", "three", "four", "five":
            assert server.request("/props", None, {"Authorization": f"Bearer {key}"}).status == 200
        for key in "", "on", "one,two", "fives", "#", "note", "# note":
            assert server.request("/props", None, {"X-Api-Key": key}).status == 401
        assert server.request("/health").status == 200
        assert server.request("/metrics").status == 401
        with server.anthropic("two") as claude, server.openai("six") as client:
            assert claude.messages.count_tokens(model="any", messages=HELLO).input_tokens
            with pytest.raises(openai.AuthenticationError):
                client.chat.completions.create(model="any", messages=HELLO)


def test_a_part_of_a_key_is_no_key(build_dir, tiny_model, tmp_path):
    (tmp_path / "keys").write_text("\t# a note\nred horse\nleft,right\n tabbed\t\nold # retired\n")
    flags = "--api-key", "blue moon, spaced", "--api-key-file", tmp_path / "keys"
    with serving(build_dir, tiny_model(), *flags) as server:
        for key in "red horse", "left,right", "tabbed", "blue moon", "spaced":
            assert server.request("/props", None, {"X-Api-Key": key}).status == 200
        for key in "note", "# a note", "horse", "left", "retired", "#", "moon":
            assert server.request("/props", None, {"X-Api-Key": key}).status == 401


def test_a_server_that_cannot_start_says_why(quern, server, tiny_model):
    def failure(*flags):
        return quern("serve", tiny_model(), "--port", 0, *flags, status=1, timeout=60).err

    assert "already in use" in failure("--port", server.port)
    assert "the API key is empty" in failure("--api-key", "")
    assert "no classifier head" in failure("--reranking")
    assert "absent" in failure("--grammar", "root ::= absent")
    assert "outside the vocabulary" in failure("--logit-bias", "9999+1")


def test_the_commands_of_model_cards_start_it(build_dir, tiny_model):
    chat = "--jinja --reasoning-format deepseek -ngl 99 -fa -sm row --temp 0.6 --top-k 20 "
    chat += "--top-p 0.95 --min-p 0 -c 40960 -n 32768 --no-context-shift --presence-penalty 1.5"
    embedding = "--embedding --pooling last -ub 8192 --verbose-prompt"
    others = "--metrics --kv-unified --cache-reuse 256 --no-mmap --color -ctk q4_0 -sys Hi -s 5"
    with serving(build_dir, tiny_model(), *f"{chat} {embedding} {others}".split()) as server:
        defaults = server.request("/props").json["default_generation_settings"]
        assert (defaults["n_ctx"], defaults["params"]["top_k"]) == (40960, 20)
        assert text_of(server, HELLO, max_tokens=9) == text_of(server, HELLO, max_tokens=9, seed=5)


def test_only_the_page_is_served_while_the_model_loads(build_dir, tmp_path):
    """The model is to come from a hub that never answers."""

    def page():
        with contextlib.suppress(ConnectionRefusedError):
            return server.request("/")

    with socket.create_server(("127.0.0.1", 0)) as hub:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = build_dir / "quern", "serve", "owner/repo", "--port", str(port)
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}", "HF_HOME": tmp_path}
        server = Server(subprocess.Popen(command, env=env), None)
        server.port = port
        try:
            answer = wait_until(page, "the server to listen")
            assert answer.status == 200 and "<textarea" in answer.text
            assert refusal(server.request("/health"), 503) == "the model is loading"
            assert refusal(server.request(CHAT, {"messages": HELLO}), 503) == "the model is loading"
        finally:
            server.kill()
