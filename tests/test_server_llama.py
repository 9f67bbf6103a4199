"""llama.cpp's own forms of request and answer."""

import datetime
import json

import pytest
from server_fixtures import END_TOKEN, FUNCTIONS, HELLO, chat_server, prompt_of
from server_process import serving

GREEDY = {"temperature": 0, "ignore_eos": True, "return_tokens": True}
CONTEXT = 64


@pytest.fixture(scope="module")
def server(build_dir, tiny_model):
    with chat_server(build_dir, tiny_model(), "-c", 256, "-b", 32, "-ub", 32) as server:
        yield server


def test_the_version_in_the_path_chooses_the_form(server):
    own = server.post("/completions", prompt="a", n_predict=4)
    assert own["tokens"] == [] and own["stop_type"] == "limit"
    other = server.post("/v1/completions", prompt="a", max_tokens=4)
    assert other["choices"][0]["text"] == own["content"]
    assert other["system_fingerprint"] == server.request("/props").json["build_info"]


def test_a_prompt_may_come_as_an_object(server):
    parts = [{"type": "text", "text": text} for text in ("a", " b")]
    prompts = ["a b", {"prompt_string": "a b"}, {"content": parts}]
    answers = server.post("/completion", prompt=prompts, n_predict=1)
    assert [answer["prompt"] for answer in answers] == ["a b"] * 3
    for bad in {}, {"content": [{"type": "image_url"}]}, prompts[1] | {"multimodal_data": ["a"]}:
        assert server.request("/completion", {"prompt": bad}).status == 400


def test_an_answer_shows_its_settings_or_only_some_fields(server):
    request = {"prompt": "a", "n_predict": 2, "top_k": 7, "stop": "zz", "logit_bias": [[5, 1.5]]}
    settings = server.post("/completion", **request, ignore_eos=True)["generation_settings"]
    assert (settings["n_predict"], settings["top_k"], settings["stop"]) == (2, 7, ["zz"])
    assert settings["logit_bias"][0] == {"token": 5, "bias": 1.5}
    assert {"token": END_TOKEN, "bias": None} in settings["logit_bias"]
    fields = ["stop", "generation_settings/top_k", "stop", "absent", "prompt/absent"]
    answer = server.request("/completion", request | {"response_fields": fields})
    assert answer.text == '{"stop":true,"generation_settings/top_k":7}'
    assert server.request("/completion", request | {"response_fields": [1]}).status == 400


def test_a_schema_of_no_known_type_is_refused(server):
    answer = server.request("/completion", {"prompt": "a", "json_schema": {"type": "dict"}})
    assert "no type of JSON" in answer.text


def test_timings_for_each_token(server):
    request = {"prompt": "abc", "n_predict": 6, "stream": True, "timings_per_token": True}
    for path in "/completion", "/v1/completions":
        timings = [event["timings"] for event in server.request(path, request | GREEDY).events]
        counts = [each["predicted_n"] for each in timings]
        assert counts == sorted(counts) and counts[0] < counts[-1] == 6
        last = timings[-1]
        assert last["predicted_per_token_ms"] == pytest.approx(last["predicted_ms"] / 5)


def test_a_chat_stream_starts_with_a_text_that_clients_can_append(server):
    request = {"messages": HELLO, "max_tokens": 1, "stream": True}
    first = server.request("/v1/chat/completions", request).events[0]
    assert first["choices"][0]["delta"] == {"role": "assistant", "content": ""}


def test_a_prompt_is_counted_and_shown(server):
    answer = server.post("/v1/chat/completions", messages=HELLO, max_tokens=1, verbose=True)
    assert answer["__verbose"]["prompt"] == prompt_of(server, HELLO)
    counted = server.post("/v1/chat/completions/input_tokens", messages=HELLO)
    assert counted["input_tokens"] == answer["usage"]["prompt_tokens"]


def test_a_long_prompts_error_has_the_figures(server):
    error = server.request("/completion", {"prompt": [1] * 300}).json["error"]
    assert error["type"] == "exceed_context_size_error"
    assert (error["n_prompt_tokens"], error["n_ctx"]) == (300, 256)
    request = {"messages": [{"role": "user", "content": "1" * 300}]}
    assert server.request("/v1/messages", request).json["error"]["type"] == "invalid_request_error"


@pytest.mark.parametrize("shape", ["tiny-llama", "tiny-qwen35"])
def test_a_shifted_context_goes_on_from_what_it_kept(build_dir, tiny_model, shape):
    prompt, room = list(range(1, 41)), CONTEXT - 40

    def generate(prompt, count, **more):
        return server.post("/completion", prompt=prompt, n_predict=count, **GREEDY, **more)

    with serving(build_dir, tiny_model(shape), "-c", CONTEXT, "--context-shift") as server:
        first = generate(prompt, room)
        full = prompt + first["tokens"]
        assert not first["truncated"]
        for fields, kept in (
            ({}, full[32:]),
            ({"n_keep": 10, "n_discard": 12}, full[:10] + full[22:]),
            ({"n_keep": -1}, prompt + full[52:]),
        ):
            answer = generate(prompt, room + 10, **fields)
            assert answer["tokens"] == first["tokens"] + generate(kept, 10)["tokens"]
            assert answer["truncated"]
        assert generate(prompt, 3 * CONTEXT)["tokens_predicted"] == 3 * CONTEXT
        assert generate(prompt, 99, n_keep=CONTEXT)["tokens_predicted"] == room
        held = server.post("/completion", prompt=prompt, grammar='root ::= "1"{99}')
        assert held["content"] == "1" * room and held["truncated"]
        assert server.request("/completion", {"prompt": [1] * CONTEXT}).status == 400


def test_templates_get_the_date_and_deferred_tools(build_dir, tiny_model):
    template = """{{ date_string }}|
    {%- for tool in tools or [] if not tool.function.defer_loading %}{{ tool | tojson }}{% endfor %}
    {%- for m in messages %}{{ m.role + ':' + (m.content or '') }}
    {%- for call in m.tool_calls or [] %}{{ call | tojson }}{% endfor %}{% endfor %}"""
    search, hidden = FUNCTIONS[0], FUNCTIONS[1] | {"description": 'It is, "a:b" \\'}
    tools = [{"function": search}, {"function": hidden | {"defer_loading": True}}]
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    found = [{"type": "tool_reference", "name": "clock"}]
    history = [
        *HELLO,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": found},
    ]
    with serving(build_dir, tiny_model(), "--chat-template", template) as server:
        days = {datetime.date.today()}
        prompt = prompt_of(server, HELLO, tools=tools)
        days.add(datetime.date.today())
        assert datetime.datetime.strptime(prompt.split("|")[0], "%d %b %Y").date() in days
        assert prompt_of(server, HELLO, chat_template_kwargs={"date_string": "X"})[:2] == "X|"
        assert "clock" not in prompt
        assert json.dumps(hidden, ensure_ascii=False) in prompt_of(server, history, tools=tools)
