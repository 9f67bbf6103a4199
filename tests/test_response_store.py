"""Stored responses. A chain must give the prompt that its whole history gives when it is sent."""

import asyncio
import random

import openai
import pytest
from server_fixtures import CITY, chat_server

RESPONSES = "/v1/responses"
WEATHER = {"type": "function", "name": "weather", "parameters": CITY, "strict": True}
MIB = 1 << 20


@pytest.fixture(scope="module")
def server(build_dir, tiny_model):
    with chat_server(build_dir, tiny_model(), "-c", 4096, "--api-key", "ann,bob") as server:
        yield server


@pytest.fixture
def api(server):
    return server.openai("ann").responses


def respond(api, input="Hello", says=None, stream=False, extra_body=None, **more):
    more = {"model": "m", "input": input, "max_output_tokens": 200 if says else 12, **more}
    more["extra_body"] = ({"grammar": f'root ::= "{says}"'} if says else {}) | (extra_body or {})
    if not stream:
        return api.create(**more)
    return list(api.create(stream=True, **more))[-1].response


def user(text):
    return {"role": "user", "content": text}


def output_of(response):
    return [item.to_dict() for item in response.output]


def assert_same_reply(one, other):
    assert one.usage.input_tokens == other.usage.input_tokens
    assert one.output_text == other.output_text != ""


def refusal(call, *arguments, **more):
    with pytest.raises(openai.APIStatusError) as caught:
        call(*arguments, **more)
    return caught.value


def ballast(mebibytes):
    """An input of that size and of few tokens, since the model is not shown an item's status."""
    return [user("Hello") | {"status": "x" * int(mebibytes * MIB)}]


@pytest.mark.parametrize("stream", [False, True])
def test_a_chain_gives_the_reply_of_its_whole_history(api, stream):
    thinks = {"extra_body": {"thinking": {"type": "enabled", "budget_tokens": 8}}}
    first = respond(api, 'A "line"\nof 東京', "Yes.", stream, instructions="Be long.", **thinks)
    assert [item.type for item in first.output] == ["reasoning", "message"]
    calls = {"tools": [WEATHER], "tool_choice": "required", "parallel_tool_calls": False}
    second = respond(
        api,
        [user("Oslo?")],
        None,
        stream,
        previous_response_id=first.id,
        max_output_tokens=200,
        **calls,
    )
    result = {"type": "function_call_output", "call_id": second.output[-1].call_id, "output": "Sun"}
    history = [user('A "line"\nof 東京'), *output_of(first), user("Oslo?"), *output_of(second)]
    for more in {}, {"instructions": "Be brief."}:
        chained = respond(api, [result], None, stream, previous_response_id=second.id, **more)
        assert chained.previous_response_id == second.id
        assert_same_reply(chained, respond(api, [*history, result], **more))


def test_a_response_can_be_continued_in_several_ways(api):
    dice, long = random.Random(1), {"extra_body": {"min_tokens": 12}}
    histories = {None: []}
    for turn in range(20):
        previous = dice.choice(list(histories))
        response = respond(api, f"Turn {turn}", previous_response_id=previous, **long)
        history = [*histories[previous], user(f"Turn {turn}")]
        assert_same_reply(response, respond(api, history, store=False, **long))
        histories[response.id] = history + output_of(response)


def test_tools_that_the_history_added_stay_on_offer(api):
    added = {"type": "additional_tools", "role": "developer", "tools": [WEATHER]}
    first = respond(api, [added, user("Hello")], "Yes.", tool_choice="none")
    history = [added, user("Hello"), *output_of(first), user("Oslo?")]
    chained = respond(api, "Oslo?", previous_response_id=first.id, tool_choice="required")
    assert chained.usage.input_tokens == respond(api, history).usage.input_tokens


def test_a_reference_stands_for_its_item(api):
    first = respond(api, "Hello", "Yes.")
    (question,) = api.input_items.list(first.id)
    references = [{"id": question.id}, {"type": "item_reference", "id": first.output[0].id}]
    second = respond(api, [*references, user("Again")])
    history = [user("Hello"), *output_of(first), user("Again")]
    assert_same_reply(second, respond(api, history))
    api.delete(first.id)
    assert "'item_reference'" in refusal(respond, api, references).message
    assert_same_reply(
        respond(api, "More", previous_response_id=second.id),
        respond(api, [*history, *output_of(second), user("More")]),
    )


def test_tokens_are_counted_with_the_history(api):
    first = respond(api, "Hello", "Yes.")
    request = {"input": "Again", "previous_response_id": first.id, "instructions": "Be brief."}
    count = api.input_tokens.count(model="m", **request)
    assert count.input_tokens == respond(api, **request).usage.input_tokens


@pytest.mark.parametrize("stream", [False, True])
def test_a_response_is_retrieved_as_it_was_given(api, stream):
    response = respond(api, stream=stream, metadata={"topic": "grain"})
    assert response.store and response.metadata == {"topic": "grain"}
    assert api.retrieve(response.id).to_dict() == response.to_dict()
    assert "'stream'" in refusal(api.retrieve, response.id, stream=True).message


def test_input_items_are_listed_in_pages(api):
    last, texts = None, []
    for turn in range(4):
        last = respond(api, f"Q{turn}", f"A{turn}", previous_response_id=last and last.id)
        texts += [f"Q{turn}", f"A{turn}"]
    for limit in 1, 3, 7, 100:
        for order, expected in ("asc", texts[:-1]), ("desc", texts[-2::-1]):
            items = api.input_items.list(last.id, limit=limit, order=order)
            assert len(items.data) == min(limit, 7) and items.has_more == (limit < 7)
            assert [item.content[0].text for item in items] == expected
    for name, value in ("limit", 0), ("limit", 101), ("order", "up"), ("after", last.output[0].id):
        assert f"'{name}'" in refusal(api.input_items.list, last.id, **{name: value}).message


def uses_of(api, response_id, item_id):
    """What each way to use a response is refused with, less the ids."""
    errors = [
        refusal(respond, api, previous_response_id=response_id),
        refusal(respond, api, [{"id": item_id}]),
        refusal(api.retrieve, response_id),
        refusal(api.input_items.list, response_id),
        refusal(api.delete, response_id),
    ]
    letters = response_id.removeprefix("resp_")
    return [(error.status_code, error.response.text.replace(letters, "")) for error in errors]


def test_a_response_that_is_not_ones_own_looks_like_an_unknown_one(server, api):
    unknown = uses_of(api, "resp_" + "a" * 24, "msg_" + "a" * 24 + "0")
    assert [status for status, _ in unknown] == [400, 400, 404, 404, 404]
    assert "previous_response_not_found" in unknown[0][1]
    kept, deleted = respond(api, says="Yes."), respond(api, says="Yes.")
    unstored = [respond(api, says="Yes.", store=False, stream=stream) for stream in (False, True)]
    assert not any(response.store for response in unstored)
    api.delete(deleted.id)
    assert uses_of(server.openai("bob").responses, kept.id, kept.output[0].id) == unknown
    for response in deleted, *unstored:
        assert uses_of(api, response.id, response.output[0].id) == unknown
    assert server.request(f"{RESPONSES}/{kept.id}", headers={"X-Api-Key": "ann"}).status == 200


def test_a_history_with_a_gap_is_refused(api):
    first = respond(api)
    second = respond(api, previous_response_id=first.id)
    third = respond(api, previous_response_id=second.id)
    api.delete(second.id)
    assert second.id in refusal(respond, api, previous_response_id=third.id).message
    assert second.id in refusal(api.input_items.list, third.id).message
    assert api.retrieve(third.id).id == third.id
    assert respond(api, previous_response_id=first.id).store


@pytest.mark.parametrize("telemetry", [False, True])
def test_a_cut_stream_ends_as_incomplete(api, telemetry):
    more = {"timings_per_token": telemetry, "min_tokens": 3}
    *events, last = api.create(
        model="m", input="Hi", max_output_tokens=3, stream=True, extra_body=more
    )
    assert last.type == "response.incomplete"
    assert last.response.status == "incomplete" and last.timings["predicted_n"] == 3
    deltas = [event for event in events if event.type.endswith(".delta")]
    assert {hasattr(event, "timings") for event in deltas} == {telemetry}


def test_a_failed_stream_is_not_stored(api):
    failed = respond(api, says="ab~", stream=True, extra_body={"logit_bias": {"~": False}})
    assert (failed.status, failed.store) == ("failed", False)
    assert refusal(api.retrieve, failed.id).status_code == 404


@pytest.mark.parametrize("salt", ["", "pepper"])
def test_a_salted_history_stays_out_of_the_prefix_cache(api, salt):
    secret = f"{len(salt)} " + "secret " * 30
    first = respond(api, secret, "Yes.", extra_body={"cache_salt": salt})
    second = respond(api, previous_response_id=first.id)
    respond(api, previous_response_id=second.id)
    respond(api, [{"id": api.input_items.list(first.id).data[0].id}])
    cached = respond(api, secret).usage.input_tokens_details.cached_tokens
    assert (cached < 20) if salt else (cached > first.usage.input_tokens - 20)


@pytest.fixture(scope="module")
def small(build_dir, tiny_model):
    """A client of a server whose store gets a 64th of 512 MB."""
    with chat_server(build_dir, tiny_model(), "-c", 4096, "--memory", 512) as server:
        yield server.openai().responses


def test_a_chain_is_stored_once_and_the_least_recently_used_go_first(small):
    idle, named = respond(small, says="Yes."), respond(small, says="Yes.")
    last = first = respond(small, ballast(1), "Yes.")
    for _ in range(10):
        last = respond(small, "", "Y", previous_response_id=last.id)
    assert small.retrieve(idle.id).id == idle.id
    for _ in range(9):
        respond(small, ballast(1))
        small.retrieve(last.id)
        respond(small, [{"id": named.output[0].id}, user("Hello")], store=False)
    assert refusal(small.retrieve, idle.id).status_code == 404
    assert (
        respond(small, previous_response_id=last.id).usage.input_tokens > first.usage.input_tokens
    )


def test_a_response_that_does_not_fit_says_so_and_evicts_nothing(small):
    large = {"metadata": dict.fromkeys("abcdef", "x" * (MIB // 2))}
    first, other = respond(small, **large), respond(small)
    second = respond(small, previous_response_id=first.id, **large)
    third = respond(small, previous_response_id=second.id, **large)
    assert second.store and not third.store
    assert refusal(respond, small, previous_response_id=third.id).status_code == 400
    for response in first, second, other:
        assert small.retrieve(response.id).id == response.id


def test_references_cannot_make_a_request_larger_than_a_body(api):
    large = respond(api, ballast(1))
    reference = {"id": f"item_{large.id.removeprefix('resp_')}{len(large.output)}"}
    error = refusal(respond, api, [reference] * 10_000)
    assert error.status_code == 413 and "16 MiB" in error.message


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"previous_response_id": 1}, "'previous_response_id' must be a string"),
        ({"previous_response_id": "resp_" + "a" * 999}, "is not stored"),
        ({"store": "perhaps"}, "'store' must be"),
        ({"conversation": "conv_1"}, "'conversation'"),
        ({"input": 1}, "'input' must be"),
        ({"input": [None]}, "must be an object"),
        ({"input": [{"id": 1}]}, "'id' must be a string"),
        ({"input": [{"type": "item_reference"}]}, "'item_reference'"),
    ],
)
def test_bad_fields_are_named(server, body, named):
    answer = server.request(RESPONSES, {"input": "Hello", **body}, {"X-Api-Key": "ann"})
    assert answer.status == 400 and named in answer.json["error"]["message"]


@pytest.mark.full
def test_an_agent_sends_only_what_is_new(server, api):
    import agents

    agents.set_tracing_disabled(True)
    sent = []

    @agents.function_tool
    def clock() -> str:
        """The time"""
        agent.tools = []
        agent.model_settings = agents.ModelSettings(extra_body={"grammar": 'root ::= "Noon."'})
        return "12:00"

    settings = agents.ModelSettings(tool_choice="required", parallel_tool_calls=False)
    agent = agents.Agent("timekeeper", model_settings=settings, tools=[clock])

    async def note(request):
        sent.append(request.content.decode())

    async def work():
        http = openai.DefaultAsyncHttpxClient(trust_env=False, event_hooks={"request": [note]})
        options = {"base_url": server.url + "/v1", "api_key": "ann", "http_client": http}
        async with openai.AsyncOpenAI(**options) as client:
            agent.model = agents.OpenAIResponsesModel("m", client)
            first = await agents.Runner.run(agent, "When?", auto_previous_response_id=True)
            run = agents.Runner.run_streamed
            second = run(agent, "Sure?", previous_response_id=first.last_response_id)
            async for _ in second.stream_events():
                pass
            return second

    result = asyncio.run(work())
    assert result.final_output == "Noon."
    assert ["When?" in body for body in sent] == [True, False, False]
    items = api.input_items.list(result.last_response_id, order="asc")
    kinds = ["message", "function_call", "function_call_output", "message", "message"]
    assert [item.type for item in items] == kinds
