"""Ollama's API. The `full` tests use Ollama's own client and LangChain's."""

import json
import math

import pytest
from family_files import ENCODERS
from puppet import END, saying, serving_puppet
from server_fixtures import CITY, HELLO, TEMPLATE, TOOLS, chat_server
from server_process import serving
from small_inputs import Inputs

ARGUMENTS = {"city": "Århus", "metric": True}
CALL = '<tool_call>\n{"name": "weather", "arguments": %s}\n</tool_call>'
SCRIPT = f"Hm\n</think>\n\nA\u2028B\x85C{CALL % json.dumps(ARGUMENTS, indent=1)}{CALL % '{}'}"
OPTIONS = {"num_predict": 12, "seed": 5}


@pytest.fixture(scope="module")
def server(build_dir, tiny_model):
    with chat_server(build_dir, tiny_model(), "-c", 2048, "--alias", "tiny") as running:
        yield running


@pytest.fixture(scope="module")
def caller(build_dir):
    with saying(build_dir, TEMPLATE, SCRIPT, {"messages": HELLO, "tools": TOOLS}) as running:
        yield running


@pytest.fixture(scope="module")
def embedder(build_dir, quern, tmp_path_factory):
    model = Inputs(quern, tmp_path_factory.mktemp("inputs"), None).embedder
    with serving(build_dir, model) as running:
        yield running


def lines_of(server, path, **body):
    answer = server.request(path, body)
    assert answer.status == 200, answer.text
    assert answer.headers["Content-Type"] == "application/x-ndjson"
    return [json.loads(line) for line in answer.text.splitlines()]


def chat(server, messages=HELLO, options=None, **more):
    options = OPTIONS | (options or {})
    return server.post("/api/chat", messages=messages, stream=False, options=options, **more)


def generate(server, prompt="Hello", **more):
    return server.post("/api/generate", prompt=prompt, stream=False, options=OPTIONS, **more)


def text_of(server, tokens):
    return server.post("/detokenize", tokens=tokens)["content"]


@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 2, "top_k": 3}, {"top_p": 0.1, "min_p": 0.5}, {"typical_p": 0.2}],
    ids=str,
)
def test_a_reply_is_the_same_as_openais_streamed_or_not(server, options):
    theirs = server.post("/v1/chat/completions", messages=HELLO, max_tokens=12, seed=5, **options)
    text = theirs["choices"][0]["message"]["content"]
    whole = chat(server, options=options, model="any:name")
    assert whole["message"] == {"role": "assistant", "content": text}
    assert (whole["model"], whole["done"], whole["done_reason"]) == ("any:name", True, "length")
    assert (whole["prompt_eval_count"], whole["eval_count"]) == (
        theirs["usage"]["prompt_tokens"],
        12,
    )
    assert whole["total_duration"] > whole["prompt_eval_duration"] + whole["eval_duration"] > 0
    lines = lines_of(server, "/api/chat", messages=HELLO, options=OPTIONS | options)
    assert "".join(line["message"]["content"] for line in lines) == text
    assert [line["done"] for line in lines] == [False] * (len(lines) - 1) + [True]
    lines = lines_of(server, "/api/generate", prompt="Hello", options=OPTIONS | options)
    assert "".join(line["response"] for line in lines) == text


def test_thinking_and_calls_arrive_apart_and_each_line_is_whole(caller):
    whole = caller.post("/api/chat", messages=HELLO, tools=TOOLS, stream=False)
    parts = [line["message"] for line in lines_of(caller, "/api/chat", messages=HELLO, tools=TOOLS)]
    for messages in [whole["message"]], parts:
        assert "".join(each.get("thinking", "") for each in messages).strip() == "Hm"
        assert "".join(each["content"] for each in messages) == "A\u2028B\x85C"
        assert [call["function"] for each in messages for call in each.get("tool_calls", [])] == [
            {"index": 0, "name": "weather", "arguments": ARGUMENTS},
            {"index": 1, "name": "weather", "arguments": {}},
        ]
    assert whole["done_reason"] == "stop"


def test_a_history_becomes_the_same_prompt_as_openais(server):
    calls = [{"function": {"name": name, "arguments": ARGUMENTS}} for name in ("weather", "clock")]
    sent = [
        {"role": "System", "content": "Be brief."},
        {"role": "user", "images": [], "content": "Hi\0"},
        {"role": "assistant", "thinking": "Hm", "tool_calls": calls},
        {"role": "tool", "tool_name": "clock", "content": "noon"},
        {"role": "tool", "tool_name": "weather", "content": "rain"},
    ]
    same = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi\0"},
        {"role": "assistant", "reasoning_content": "Hm", "tool_calls": calls},
        {"role": "tool", "content": "rain"},
        {"role": "tool", "content": "noon"},
    ]
    theirs = server.post("/v1/chat/completions", messages=same, max_tokens=1, seed=5, logprobs=True)
    ours = chat(server, sent, logprobs=True)
    assert ours["logprobs"][0] == theirs["choices"][0]["logprobs"]["content"][0]


@pytest.mark.parametrize(
    ("think", "ending"),
    [(True, "assistant\n<think>\n"), (False, "<think></think>"), ("low", "(low)<think>\n")],
)
def test_think_reaches_the_template(server, think, ending):
    answer = generate(server, think=think, system="Be brief.")
    prompt = text_of(server, answer["context"][: answer["prompt_eval_count"]])
    assert prompt.startswith("<|im_start|>system\nBe brief.")
    assert prompt.endswith(ending)


def test_format_and_stop(server):
    answer = chat(server, format=CITY, options={"num_predict": -2})
    assert set(json.loads(answer["message"]["content"])) == {"city", "metric"}
    assert generate(server, format="json")["response"].lstrip().startswith("{")
    stopped = chat(server, format=CITY, options={"num_predict": -1, "stop": ["metric"]})
    assert stopped["message"]["content"] == answer["message"]["content"].split("metric")[0]
    assert stopped["done_reason"] == "stop"


def test_raw_and_context(server):
    raw = generate(server, "<|im_start|>Hello", raw=True)
    theirs = server.post("/v1/completions", prompt="<|im_start|>Hello", max_tokens=12, seed=5)
    assert raw["response"] == theirs["choices"][0]["text"]
    assert "context" not in raw
    first, alone = generate(server), generate(server, "More")
    both = first["context"] + alone["context"][: alone["prompt_eval_count"]]
    second = generate(server, "More", context=first["context"])
    assert second["context"][:-12] == both
    theirs = server.post("/v1/completions", prompt=both, max_tokens=12, seed=5)
    assert second["response"] == theirs["choices"][0]["text"]


def test_suffix_uses_the_vocabularys_markers(build_dir):
    markers = "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"
    with serving_puppet(build_dir, TEMPLATE, control=markers, says="gap", start=5) as server:
        answer = generate(server, "a", suffix="z")
        assert "insert" in server.post("/api/show", model="m")["capabilities"]
    assert answer["context"][:5] == [END + 1, ord("a"), END + 2, ord("z"), END + 3]
    assert answer["response"] == "gap"


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("chat", "{", 400, "the JSON is cut short"),
        ("chat", {"messages": "Hi"}, 400, "'messages' must be an array"),
        ("chat", {"messages": [{"content": "Hi"}]}, 400, "message 1 has no role"),
        ("chat", {"messages": [HELLO[0] | {"images": ["AA=="]}]}, 400, "only text"),
        ("chat", {"messages": HELLO, "format": "yaml"}, 400, "'format' must be"),
        ("chat", {"messages": HELLO, "think": "hard"}, 400, "'think' must be"),
        ("chat", {"messages": HELLO, "options": {"top_k": "1"}}, 400, "'top_k' must be"),
        ("chat", {"options": {"num_predict": -3}}, 400, "'num_predict' must be at least -2"),
        *(("chat", {"keep_alive": t}, 400, "'keep_alive'") for t in ("", "5x", "1m5", "1e3", [])),
        ("generate", {"prompt": "a b " * 2000}, 400, "prompt is too long"),
        ("generate", {"prompt": "a", "template": "{{ .Prompt }}"}, 400, "'template' is not"),
        ("generate", {"prompt": "a", "suffix": "z"}, 400, "before a 'suffix'"),
        ("generate", {"prompt": "a", "raw": True, "system": "s"}, 400, "'raw' cannot go with"),
        ("generate", {"prompt": "a", "context": [9999]}, 400, "9999 is neither"),
        ("embed", {"input": "a"}, 501, "not an embedding model"),
        *((path, {}, 501, f"/api/{path} is not") for path in ("create", "copy", "push")),
        ("blobs/sha256:0", {}, 501, "/api/blobs/ is not"),
    ],
)
def test_refusals_have_ollamas_form(server, path, body, status, cause):
    answer = server.request(f"/api/{path}", body)
    assert (answer.status, list(answer.json)) == (status, ["error"])
    assert cause in answer.json["error"]


def test_what_is_not_honoured_is_named(server):
    def ignored(**more):
        more["options"] = more.get("options", {}) | {"num_predict": 1}
        answer = server.request("/api/generate", {"prompt": "a", "logprobs": True, **more})
        assert answer.status == 200
        return answer.headers["Quern-Ignored"]

    assert ignored(options={"num_ctx": 2048, "num_gpu": 9, "num_keep": 4}, think=True) is None
    assert ignored(options={"num_ctx": 4096}) == "num_ctx"
    assert ignored(options={"tfs_z": 0.5}) == "tfs_z"
    assert ignored(truncate=True, shift=True) == "truncate, shift"


def test_the_one_model_is_described(server):
    (tag,), (process,) = (server.request(f"/api/{p}").json["models"] for p in ("tags", "ps"))
    shown = server.post("/api/show", model="tiny")
    assert tag["name"] == process["model"] == "tiny"
    assert process["context_length"] == 2048
    assert tag["details"] == shown["details"]
    assert (shown["details"]["family"], shown["details"]["quantization_level"]) == ("llama", "F16")
    assert shown["capabilities"] == ["completion", "tools", "thinking"]
    assert shown["template"] == TEMPLATE
    assert shown["model_info"]["llama.block_count"] == 3
    assert shown["model_info"]["tokenizer.ggml.tokens"] is None
    verbose = server.post("/api/show", name="tiny", verbose=True)
    assert len(verbose["model_info"]["tokenizer.ggml.tokens"]) == 512


def test_embeddings(embedder):
    theirs = embedder.post("/v1/embeddings", input=["a", "b c"])
    ours = embedder.post("/api/embed", input=["a", "b c"])
    assert ours["embeddings"] == [each["embedding"] for each in theirs["data"]]
    assert ours["prompt_eval_count"] == theirs["usage"]["prompt_tokens"]
    (short,) = embedder.post("/api/embed", input="a", dimensions=4)["embeddings"]
    assert (len(short), math.hypot(*short)) == (4, pytest.approx(1))
    older = embedder.post("/api/embeddings", prompt="a")["embedding"]
    assert older == pytest.approx(ours["embeddings"][0])
    assert embedder.post("/api/embed", input=[])["embeddings"] == []
    assert embedder.request("/api/embed", {"input": "a " * 600}).status == 400
    assert len(embedder.post("/api/embed", input="a " * 600, truncate=True)["embeddings"]) == 1
    assert embedder.post("/api/show", model="m")["capabilities"] == ["embedding"]
    assert embedder.request("/api/chat", {"messages": HELLO}).status == 400


def test_the_older_route_leaves_nomics_vectors_unscaled(build_dir, tmp_path):
    with serving(build_dir, ENCODERS["nomic-bert"].write(tmp_path / "nomic")) as server:
        older = server.post("/api/embeddings", prompt="a")["embedding"]
        (scaled,) = server.post("/api/embed", input="a")["embeddings"]
    assert math.hypot(*older) != pytest.approx(1)
    assert [x / math.hypot(*older) for x in older] == pytest.approx(scaled, abs=1e-6)


@pytest.mark.full
def test_ollamas_client(caller, embedder):
    import ollama

    client = ollama.Client(caller.url, trust_env=False)
    (model,), (process,) = client.list().models, client.ps().models
    assert model.model == process.model
    assert "tools" in client.show(model.model).capabilities
    assert client.generate(model.model, keep_alive="1h30m").done_reason == "load"
    with pytest.raises(ollama.ResponseError, match="/api/delete is not supported"):
        client.delete(model.model)
    vectors = ollama.Client(embedder.url, trust_env=False).embed("m", ["a", "b"]).embeddings
    assert vectors == embedder.post("/api/embed", input=["a", "b"])["embeddings"]


@pytest.mark.full
def test_the_clients_read_thinking_and_calls(build_dir):
    import ollama
    from langchain_ollama import ChatOllama

    # The template shows no tools' schemas, since each client rewrites them in its own way.
    template = TEMPLATE.replace("tool | tojson", "tool.function.description")
    with saying(build_dir, template, SCRIPT, {"messages": HELLO, "tools": TOOLS}) as server:
        client = ollama.Client(server.url, trust_env=False)
        parts = [p.message for p in client.chat("m", HELLO, tools=TOOLS, think=True, stream=True)]
        options = {"base_url": server.url, "client_kwargs": {"trust_env": False}}
        message = ChatOllama(model="m", reasoning=True, **options).bind_tools(TOOLS).invoke("Hello")
    calls = [call.function for part in parts for call in part.tool_calls or []]
    assert [call.arguments for call in calls] == [call["args"] for call in message.tool_calls]
    assert (calls[0].name, calls[0].arguments) == ("weather", ARGUMENTS)
    assert "".join(part.content for part in parts) == message.content == "A\u2028B\x85C"
    assert message.additional_kwargs["reasoning_content"].strip() == "Hm"


@pytest.mark.full
def test_the_clients_chat_with_a_trained_model(build_dir, trained_gguf):
    import ollama
    import pydantic
    from langchain_ollama import ChatOllama, OllamaLLM

    class Capital(pydantic.BaseModel):
        capital_city: str

    question = "What is the capital of France?"
    with serving(build_dir, trained_gguf, "--alias", "smol") as server:
        client = ollama.Client(server.url, trust_env=False)
        greedy = {"temperature": 0, "num_predict": 20}
        answer = client.chat("smol", [{"role": "user", "content": question}], options=greedy)
        assert "Paris" in answer.message.content
        options = {"model": "smol", "base_url": server.url, "client_kwargs": {"trust_env": False}}
        model = ChatOllama(validate_model_on_init=True, **options, **greedy)
        message = model.invoke(question)
        assert message.content == OllamaLLM(**options, **greedy).invoke(question)
        assert message.content == answer.message.content
        assert message.usage_metadata["output_tokens"] == answer.eval_count
        assert "Paris" in model.with_structured_output(Capital).invoke(question).capital_city
