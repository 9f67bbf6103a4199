"""Responses, Anthropic's messages and llama.cpp's routes, each against chat completions."""

import json

import anthropic
import jsonschema
import openai
import pytest
from server_fixtures import CITY, END_TOKEN, FUNCTIONS, HELLO, TOOLS, chat_server, text_of
from server_process import serving

ARGUMENTS = {"city": "Oslo", "metric": True}
CALL = {"id": "c1", "type": "function", "function": {"name": "clock", "arguments": ARGUMENTS}}
HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "When?"},
    {"role": "assistant", "reasoning_content": "Hm.", "content": "Wait.", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Noon"},
    {"role": "user", "content": "Thanks"},
    {"role": "system", "content": "Late."},
]
SEEDED = {"seed": 1, "ignore_eos": True}


@pytest.fixture(scope="module")
def server(build_dir, tiny_model):
    with chat_server(build_dir, tiny_model(), "-c", 2048) as server:
        yield server


@pytest.fixture(scope="module")
def continuation(server):
    """Equal only if the prompts are."""
    return text_of(server, HISTORY, tools=TOOLS, max_tokens=40, **SEEDED)


def without(keys, items):
    return [item.model_dump(exclude=keys, exclude_none=True, warnings=False) for item in items]


@pytest.fixture
def respond(server):
    """Asks plainly and for a stream, and returns the plain response if they agree."""

    def ask(**options):
        request = {"model": "any", "input": HELLO, "max_output_tokens": 300, **options}
        plain = client.responses.create(**request)
        with client.responses.stream(**request) as stream:
            events = list(stream)
        assert [event.sequence_number for event in events] == list(range(len(events)))
        assert events[-1].type == f"response.{plain.status}"
        done = [event.item for event in events if event.type == "response.output_item.done"]
        assert without({"id", "call_id"}, done) == without({"id", "call_id"}, plain.output)
        for index, item in enumerate(done):
            deltas = [e.delta for e in events if "delta" in e.type and e.output_index == index]
            whole = getattr(item, "arguments", None) or getattr(item, "input", None)
            assert "".join(deltas) == (whole if "call" in item.type else item.content[0].text)
        client.responses.create(model="any", input=[*HELLO, *done, *HELLO], max_output_tokens=1)
        return plain

    with server.openai() as client:
        yield ask


def test_the_items_of_a_response_make_the_same_prompt(respond, continuation):
    items = [
        {"role": "user", "content": [{"type": "input_text", "text": "When?"}]},
        {
            "type": "reasoning",
            "summary": [],
            "content": [{"type": "reasoning_text", "text": "Hm."}],
        },
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "Wait."}],
        },
        {
            "type": "function_call",
            "call_id": "c1",
            "name": "clock",
            "arguments": json.dumps(ARGUMENTS),
        },
        {"type": "function_call_output", "call_id": "c1", "output": "Noon"},
        {"role": "user", "content": "Thanks"},
        {"role": "developer", "content": "Late."},
    ]
    tools = [*({"type": "function", **function} for function in FUNCTIONS), {"type": "web_search"}]
    response = respond(
        instructions="Be brief.",
        input=items,
        tools=tools,
        max_output_tokens=40,
        include=["reasoning.encrypted_content"],
        extra_body=SEEDED,
    )
    assert (response.output_text, response.status) == (continuation, "incomplete")
    assert response.incomplete_details.reason == "max_output_tokens"


def test_a_response_has_reasoning_and_then_text_in_a_format(respond):
    response = respond(
        input="Hello",
        reasoning={"effort": "low"},
        text={"format": {"type": "json_schema", "name": "city", "schema": CITY}},
        extra_body={"thinking": {"budget_tokens": 5}},
    )
    assert [item.type for item in response.output] == ["reasoning", "message"]
    jsonschema.validate(json.loads(response.output_text), CITY)


def test_a_tool_in_a_namespace_is_called_by_its_own_name(respond):
    inner = [{"type": "function", **function} for function in FUNCTIONS]
    tools = [{"type": "namespace", "name": "town", "description": "", "tools": inner}]
    named = {"type": "function", "name": "clock"}
    [call] = respond(tools=tools, tool_choice=named, parallel_tool_calls=False).output
    assert (call.type, call.namespace, call.name) == ("function_call", "town", "clock")
    jsonschema.validate(json.loads(call.arguments), CITY)


def test_a_custom_tool_gets_free_text(respond):
    # The penalty makes it write a few x, and then prefer to close the string.
    steering = {"logit_bias": [["x", 100], ['"', 90], ["}", 50]], "frequency_penalty": 1}
    [call] = respond(
        tools=[{"type": "custom", "name": "patch"}],
        tool_choice="required",
        parallel_tool_calls=False,
        extra_body=steering,
    ).output
    assert (call.type, call.name, set(call.input)) == ("custom_tool_call", "patch", {"x"})


def test_a_stored_response_is_refused_by_name(respond):
    with pytest.raises(openai.BadRequestError, match="previous_response_id"):
        respond(previous_response_id="resp_1")


@pytest.fixture(scope="module")
def claude(server):
    with server.anthropic() as client:
        yield client


@pytest.fixture
def message(claude):
    """Asks plainly and for a stream, and returns the plain message if they agree."""

    def ask(**options):
        request = {"model": "any", "messages": HELLO, "max_tokens": 300, **options}
        plain = claude.messages.create(**request)
        with claude.messages.stream(**request) as stream:
            streamed = stream.get_final_message()
        assert without({"id"}, streamed.content) == without({"id"}, plain.content)
        assert streamed.stop_reason == plain.stop_reason
        assert streamed.stop_sequence == plain.stop_sequence
        assert streamed.usage.output_tokens == plain.usage.output_tokens
        history = [*HELLO, {"role": "assistant", "content": streamed.content}, *HELLO]
        claude.messages.create(model="any", messages=history, max_tokens=1)
        return plain

    return ask


ANTHROPIC_TOOLS = [
    {"name": f["name"], "description": f["description"], "input_schema": CITY} for f in FUNCTIONS
]


def test_the_blocks_of_a_message_make_the_same_prompt(message, claude, continuation):
    said = [
        {"type": "thinking", "thinking": "Hm.", "signature": ""},
        {"type": "text", "text": "Wait."},
        {"type": "tool_use", "id": "c1", "name": "clock", "input": ARGUMENTS},
    ]
    result = {
        "type": "tool_result",
        "tool_use_id": "c1",
        "content": [{"type": "text", "text": "Noon"}],
    }
    request = {
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: cc_version=2; cch=1a2b3;"},
            {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}},
        ],
        "messages": [
            {"role": "user", "content": "When?"},
            {"role": "assistant", "content": said},
            {"role": "user", "content": [result, {"type": "text", "text": "Thanks"}]},
            {"role": "system", "content": "Late."},
        ],
        "tools": [*ANTHROPIC_TOOLS, {"type": "web_search_20250305", "name": "web_search"}],
    }
    answer = message(**request, max_tokens=40, metadata={"user_id": "u"}, extra_body=SEEDED)
    assert (answer.content[0].text, answer.stop_reason) == (continuation, "max_tokens")
    counted = claude.beta.messages.count_tokens(model="any", **request).input_tokens
    assert counted == answer.usage.input_tokens + answer.usage.cache_read_input_tokens
    for _ in range(2):
        usage = claude.messages.create(model="any", max_tokens=1, **request).usage
    assert usage.cache_read_input_tokens > counted / 2


def test_the_model_is_told_of_a_tool_that_failed(message):
    def reply(**result):
        content = [{"type": "tool_result", "tool_use_id": "c1", **result}]
        said = [
            *HELLO,
            {"role": "assistant", "content": "Wait."},
            {"role": "user", "content": content},
        ]
        return message(messages=said, max_tokens=20, extra_body=SEEDED).content

    failed = reply(content="No clock", is_error=True)
    assert failed == reply(content="Error:\nNo clock") != reply(content="No clock", is_error=False)


def test_a_message_thinks_and_then_uses_a_tool(message):
    answer = message(
        thinking={"type": "enabled", "budget_tokens": 5},
        tools=ANTHROPIC_TOOLS,
        tool_choice={"type": "tool", "name": "clock", "disable_parallel_tool_use": True},
    )
    thought, use = answer.content
    assert (thought.type, use.name, answer.stop_reason) == ("thinking", "clock", "tool_use")
    jsonschema.validate(use.input, CITY)


def test_a_use_arrives_whole_or_not_at_all(server):
    choice = {"type": "tool", "name": "clock", "disable_parallel_tool_use": True}
    request = {"messages": HELLO, "tools": ANTHROPIC_TOOLS, "tool_choice": choice, "seed": 1}
    whole = server.post("/v1/messages", **request, max_tokens=300)
    limits = range(1, whole["usage"]["output_tokens"])
    cuts = [server.post("/v1/messages", **request, max_tokens=limit) for limit in limits]
    inputs = [block["input"] for cut in cuts for block in cut["content"] if "input" in block]
    assert len(cuts) - len(inputs) > 20
    assert all(value == whole["content"][0]["input"] for value in inputs)


def test_how_a_message_ends(message):
    stopped = message(stop_sequences=["END"], extra_body={"grammar": 'root ::= "abENDc"'})
    assert (stopped.content[0].text, stopped.stop_sequence) == ("ab", "END")
    assert stopped.stop_reason == "stop_sequence"
    shaped = message(output_config={"format": {"type": "json_schema", "schema": CITY}})
    jsonschema.validate(json.loads(shaped.content[0].text), CITY)
    empty = message(extra_body={"logit_bias": {END_TOKEN: 100}})
    assert (shaped.stop_reason, empty.stop_reason, empty.content) == ("end_turn", "end_turn", [])


def test_anthropics_client_reads_errors_and_models(message, claude, tiny_model):
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > 2047"):
        message(messages=[{"role": "user", "content": "x" * 2048}])
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
    with pytest.raises(anthropic.BadRequestError, match="image"):
        message(messages=[{"role": "user", "content": [image]}])
    assert [model.id for model in claude.models.list()] == [tiny_model().name]


def test_llama_cpps_completion(server):
    prompt = server.post("/apply-template", messages=HELLO)["prompt"]
    request = {"prompt": prompt, "n_predict": 20, "n_probs": 2, **SEEDED}
    plain = server.post("/completion", **request, return_tokens=True)
    assert plain["content"] == text_of(server, HELLO, max_tokens=20, **SEEDED)
    assert (plain["stop"], plain["stop_type"], plain["tokens_predicted"]) == (True, "limit", 20)
    assert server.post("/detokenize", tokens=plain["tokens"])["content"] == plain["content"]
    events = server.request("/completion", request | {"stream": True}).events
    assert "".join(event["content"] for event in events) == plain["content"]
    for key in "tokens", "completion_probabilities":
        assert [value for event in events for value in event[key]] == plain[key]
    assert [event["stop"] for event in events] == [False] * (len(events) - 1) + [True]
    both = server.post("/completion", prompt=["a", [1, "b"]], json_schema={"const": 12}, stop="2")
    assert [(each["content"], each["stopping_word"]) for each in both] == [("1", "2")] * 2


def test_tokenize(server, quern, tiny_model):
    text = "é a<|im_end|>"
    tokens = server.post("/tokenize", content=text)["tokens"]
    assert tokens == json.loads(quern("tokenize", tiny_model(), "-p", text, "--ids").out)
    assert server.post("/detokenize", tokens=tokens)["content"] == text
    assert END_TOKEN not in server.post("/tokenize", content=text, parse_special=False)["tokens"]
    pieces = server.post("/tokenize", content=text, with_pieces=True)["tokens"]
    assert [piece["piece"] for piece in pieces] == [[0xC3], [0xA9], " a", "<|im_end|>"]


def test_the_server_describes_itself(server):
    props = server.request("/props").json
    assert (props["default_generation_settings"]["n_ctx"], props["total_slots"]) == (2048, 8)
    assert "<tool_call>" in props["chat_template"] and props["eos_token"] == "<|im_end|>"
    assert len(server.request("/slots").json) == 8
    assert server.request("/health").json == server.request("/v1/health").json == {"status": "ok"}
    server.wait_for_jobs(0)
    before = server.metric("tokens_predicted_total")
    text_of(server, HELLO, max_tokens=7, **SEEDED)
    server.wait_for_jobs(0)
    assert server.metric("tokens_predicted_total") == before + 7


@pytest.mark.full
def test_a_trained_model_answers_in_each_dialect(build_dir, trained_gguf):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    with (
        serving(build_dir, trained_gguf, "--temp", 0) as server,
        server.openai() as client,
        server.anthropic() as claude,
    ):
        [choice] = client.chat.completions.create(model="", messages=question).choices
        assert "Paris" in choice.message.content and choice.finish_reason == "stop"
        response = client.responses.create(model="", input=question)
        message = claude.messages.create(model="", messages=question, max_tokens=1000)
        assert response.output_text == message.content[0].text == choice.message.content
