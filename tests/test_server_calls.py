"""A call reaches a client only once it is whole: in each API, streamed or not, through its SDK."""

import json

import pytest
from puppet import saying, serving_puppet
from reply_formats import FORMATS, tool
from server_fixtures import HELLO
from server_process import serving

PARAMETERS = tool("", path={"type": "string"})["function"]["parameters"]
FUNCTION = {"name": "delete", "description": "Deletes a folder", "parameters": PARAMETERS}
REQUEST = {"messages": HELLO, "tools": [{"type": "function", "function": FUNCTION}]}
CALLS = [("delete", {"path": "/home/me/project/tmp"}), ("delete", {"path": "/home/me/old/logs"})]
# Clients spell a schema in their own ways. Without it, they all get one prompt.
NAMES_ONLY = (
    "{% for x in tools or [] %}{{ x.function.name }}: {{ x.function.description }}{% endfor %}"
    "{% for m in messages %}{{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}{% endfor %}"
)


def chat(server, limit, stream):
    """Each of these gives the text, the calls and whether the reply was said to be cut."""
    create = server.openai().chat.completions.create
    answer = create(model="m", max_tokens=limit, stream=stream, **REQUEST)
    choices = [x.choices[0] for x in answer] if stream else answer.choices
    messages = [x.delta if stream else x.message for x in choices]
    pieces = [call.function for x in messages for call in x.tool_calls or []]
    names = [x.name for x in pieces if x.name]
    arguments = [json.loads(x.arguments) for x in pieces if x.arguments]
    text = "".join(x.content or "" for x in messages)
    return text, list(zip(names, arguments, strict=True)), choices[-1].finish_reason == "length"


def responses(server, limit, stream):
    tools = [{"type": "function", "strict": False, **FUNCTION}]
    create = server.openai().responses.create
    answer = create(model="m", input=HELLO, tools=tools, max_output_tokens=limit, stream=stream)
    if stream:
        events = list(answer)
        answer = events[-1].response
        added = [x.item.id for x in events if x.type == "response.output_item.added"]
        assert added == [item.id for item in answer.output]
    items = [x for x in answer.output if x.type == "function_call"]
    assert all(x.status == "completed" for x in items)
    calls = [(x.name, json.loads(x.arguments)) for x in items]
    return answer.output_text, calls, answer.status == "incomplete"


def messages(server, limit, stream):
    tools = [{"name": "delete", "description": "Deletes a folder", "input_schema": PARAMETERS}]
    request = {"model": "m", "messages": HELLO, "tools": tools, "max_tokens": limit}
    if stream:
        with server.anthropic().messages.stream(**request) as events:
            answer = events.get_final_message()
    else:
        answer = server.anthropic().messages.create(**request)
    text = "".join(x.text for x in answer.content if x.type == "text")
    calls = [(x.name, x.input) for x in answer.content if x.type == "tool_use"]
    return text, calls, answer.stop_reason == "max_tokens"


CLIENTS = [(api, stream) for api in (chat, responses, messages) for stream in (False, True)]


def template(name):
    return "{{ tools | tojson }}" + FORMATS[name].template


@pytest.mark.parametrize("name", ["qwen3", "qwen3.5"])
def test_a_cut_call_is_left_out(build_dir, name):
    says = "On it.\n" + FORMATS[name].write(CALLS)
    limits = {says.index("/project"): 0, says.index("</tool_call>"): 0, says.index("/logs"): 1}
    with saying(build_dir, template(name), says, REQUEST) as server:
        for api, stream in CLIENTS:
            for limit, count in limits.items():
                assert api(server, limit, stream) == ("On it.", CALLS[:count], True)
            assert api(server, len(says) + 1, stream) == ("On it.", CALLS, False)


def test_a_broken_call_is_text(build_dir):
    says = FORMATS["qwen3"].write(CALLS[:1]).replace("/project", '"/project')
    with saying(build_dir, template("qwen3"), says, REQUEST) as server:
        for api, stream in CLIENTS:
            assert api(server, 500, stream) == (says, [], False)


def test_an_end_of_the_turn_from_the_template_is_no_stop_string(build_dir):
    ends = "{% for m in messages %}{{ m.content }}<|done|>{% endfor %}"
    with saying(build_dir, ends, "Hi<|done|>more", {"messages": HELLO}, control=["<|done|>"]) as x:
        answer = x.anthropic().messages.create(model="m", messages=HELLO, max_tokens=50)
    assert answer.content[0].text == "Hi"
    assert (answer.stop_reason, answer.stop_sequence) == ("end_turn", None)


@pytest.mark.full
@pytest.mark.parametrize("api", ["OpenAIChatCompletionsModel", "OpenAIResponsesModel"])
@pytest.mark.parametrize("stream", [False, True])
def test_an_agent_runs_only_whole_calls(build_dir, api, stream):
    import asyncio
    import contextlib

    import agents
    import openai

    agents.set_tracing_disabled(True)
    deleted = []

    @agents.function_tool
    def delete(path: str = "/home") -> str:
        """Deletes a folder"""
        deleted.append(path)
        return "Deleted."

    async def work(server, limit):
        http = openai.DefaultAsyncHttpxClient(trust_env=False)
        async with openai.AsyncOpenAI(
            base_url=server.url + "/v1", api_key="-", http_client=http
        ) as client:
            agent = agents.Agent(
                name="cleaner",
                model=getattr(agents, api)("m", client),
                model_settings=agents.ModelSettings(max_tokens=limit),
                tools=[delete],
                tool_use_behavior="stop_on_first_tool",
            )
            # The library takes a reply that is cut before any text for an error.
            with contextlib.suppress(agents.AgentsException):
                if stream:
                    async for _ in agents.Runner.run_streamed(agent, HELLO).stream_events():
                        pass
                else:
                    await agents.Runner.run(agent, HELLO)

    says = FORMATS["qwen3"].write(CALLS[:1])
    with saying(build_dir, NAMES_ONLY, says, REQUEST) as server:
        for limit in says.index('"path"'), says.index("/project"):
            asyncio.run(work(server, limit))
        assert not deleted
        asyncio.run(work(server, len(says) + 1))
        assert deleted == ["/home/me/project/tmp"]


def test_a_long_integer_in_a_history_keeps_its_digits(build_dir):
    def count(number):
        call = {"type": "tool_use", "id": "a", "name": "f", "input": {"n": number}}
        result = {"type": "tool_result", "tool_use_id": "a", "content": "b"}
        turns = {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}
        return server.post("/v1/messages/count_tokens", messages=[*HELLO, *turns])["input_tokens"]

    with serving_puppet(build_dir, template("qwen3")) as server:
        assert count(10**30) - count(1) == 30


def test_a_silent_stream_gets_events_that_change_nothing(build_dir, tiny_model):
    """Waiting in the queue is as silent as a held call."""
    with serving(
        build_dir, tiny_model(), "-np", 1, "--sse-ping-interval", 1, "-c", 1 << 20
    ) as server:
        running = server.send("/completion", {"prompt": "a", "ignore_eos": True})
        server.wait_for_jobs(1)
        client = server.openai()
        chunks = client.chat.completions.create(
            model="m", messages=HELLO, max_tokens=1, stream=True
        )
        with client.responses.stream(model="m", input=HELLO, max_output_tokens=1) as events:
            assert next(chunks).choices[0].delta.role == "assistant"
            assert next(chunks).choices[0].delta.to_dict() == {}
            kinds = [next(events).type.removeprefix("response.") for _ in range(3)]
            assert kinds == ["created", "in_progress", "in_progress"]
            running.close()
            assert list(events)[-1].response.usage.output_tokens == 1
        assert list(chunks)[-1].choices[0].finish_reason


def test_anthropics_tool_runner_sends_the_whole_history(build_dir):
    """It sends only the new messages, as a thread, until it is told that none is stored."""
    import anthropic

    @anthropic.beta_tool
    def delete(path: str) -> str:
        """Deletes a folder"""
        return f"{path} is gone"

    says = FORMATS["qwen3"].write(CALLS[:1])
    with saying(build_dir, NAMES_ONLY, says, REQUEST) as server:
        options = {"model": "m", "messages": HELLO, "tools": [delete], "max_tokens": 200}
        first, second = server.anthropic().beta.messages.tool_runner(**options)
    assert first.stop_reason == "tool_use"
    read = second.usage.input_tokens + second.usage.cache_read_input_tokens
    assert read > first.usage.input_tokens + len("/home/me/project/tmp is gone")
