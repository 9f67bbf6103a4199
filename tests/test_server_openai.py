"""Chat completions and completions, through OpenAI's own client."""

import json
import math
import shutil

import gguf
import jsonschema
import openai
import pytest
from server_fixtures import CITY, END_TOKEN, HELLO, TOOLS, chat_server, prompt_of, text_of


@pytest.fixture(scope="module")
def server(build_dir, tiny_model):
    with chat_server(build_dir, tiny_model(), "-c", 2048, "--alias", "tiny", "-np", 4) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with server.openai() as client:
        yield client


@pytest.fixture
def chat(client):
    """Asks both plainly and for a stream, and returns the plain answer if they agree."""

    def essence(choice):
        message = choice.message
        calls = [(call.function.name, call.function.arguments) for call in message.tool_calls or []]
        reasoning = getattr(message, "reasoning_content", None)
        scores = choice.logprobs and choice.logprobs.content
        return message.content or "", reasoning, calls, choice.finish_reason, scores

    def ask(messages=HELLO, **options):
        from openai.lib.streaming.chat import ChatCompletionStreamState

        request = {"model": "any", "messages": messages, "seed": 1, "max_tokens": 24, **options}
        plain = client.chat.completions.create(**request)
        state = ChatCompletionStreamState()
        usage = {"include_usage": True}
        for chunk in client.chat.completions.create(**request, stream=True, stream_options=usage):
            state.handle_chunk(chunk)
        streamed = state.current_completion_snapshot
        assert [essence(c) for c in streamed.choices] == [essence(c) for c in plain.choices]
        assert streamed.usage.total_tokens == plain.usage.total_tokens
        for choice in plain.choices:
            results = [
                {"role": "tool", "tool_call_id": call.id, "content": "done"}
                for call in choice.message.tool_calls or []
            ]
            history = [*messages, choice.message, *(results or HELLO)]
            client.chat.completions.create(model="any", messages=history, max_tokens=0)
        return plain

    return ask


def test_a_reply_is_what_the_command_line_generates(chat, server, quern, tiny_model):
    answer = chat(temperature=0.9, extra_body={"ignore_eos": True, "unknown": [1]})
    flags = "-no-cnv", "--no-display-prompt", "--no-escape", "--ignore-eos", "--temp", 0.9
    printed = quern("run", tiny_model(), *flags, "-s", 1, "-n", 24, "-p", prompt_of(server, HELLO))
    assert answer.choices[0].message.content + "\n" == printed.out
    assert (answer.model, answer.choices[0].finish_reason) == ("tiny", "length")
    tokens = server.post("/tokenize", content=prompt_of(server, HELLO))["tokens"]
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (len(tokens), 24)


def test_models(client):
    assert [model.id for model in client.models.list()] == ["tiny"]
    assert client.models.retrieve("any").id == "tiny"


def test_each_of_n_choices_is_the_reply_of_the_next_seed(chat, server):
    texts = [choice.message.content for choice in chat(n=6).choices]
    assert texts == [text_of(server, HELLO, seed=1 + i, max_tokens=24) for i in range(6)]
    assert len(set(texts)) == 6


def test_no_seed_gives_a_new_reply(build_dir, tiny_model):
    with chat_server(build_dir, tiny_model(), "--seed", -1) as server:
        assert len({text_of(server, HELLO, max_tokens=24, ignore_eos=True) for _ in range(3)}) == 3


def test_logit_bias_and_token_limits(chat, server):
    [x] = server.post("/tokenize", content="x")["tokens"]
    assert chat(logit_bias={x: 100}, max_completion_tokens=3).choices[0].message.content == "xxx"
    [ended] = chat(logit_bias={END_TOKEN: 100}).choices
    assert (ended.message.content, ended.finish_reason) == ("", "stop")
    assert text_of(server, HELLO, logit_bias=[["y", 100], [x, False]], max_tokens=2) == "yy"


def test_log_probabilities_are_from_before_sampling(chat):
    [choice] = chat(logprobs=True, top_logprobs=3, temperature=0).choices
    entries = choice.logprobs.content
    spelt = bytes(byte for entry in entries for byte in entry.bytes)
    assert spelt.decode(errors="replace") == choice.message.content
    for entry in entries:
        best = [alternative.logprob for alternative in entry.top_logprobs]
        assert len(best) == 3 and best == sorted(best, reverse=True) and best[0] == entry.logprob
        assert sum(map(math.exp, best)) < 1
    biased = chat(logprobs=True, top_logprobs=3, logit_bias={5: 100}).choices[0].logprobs.content
    assert biased[0].top_logprobs == entries[0].top_logprobs


@pytest.mark.parametrize(
    ("text", "options", "content", "reason"),
    [
        ("a😀", {"max_tokens": 3}, "a\ufffd", "length"),
        ("a😀", {}, "a😀", "stop"),
        ("abENDcd", {"stop": "END"}, "ab", "stop"),
        ("aENbENDc", {"stop": ["", "END", "z"]}, "aENb", "stop"),
        ("abEND", {"stop": "END", "max_tokens": 4}, "abEN", "length"),
        ('"\\\n\t\x01', {}, '"\\\n\t\x01', "stop"),
    ],
)
def test_output_does_not_depend_on_chunking(chat, text, options, content, reason):
    grammar = "root ::= " + json.dumps(text, ensure_ascii=False)
    [choice] = chat(extra_body={"grammar": grammar}, **options).choices
    assert (choice.message.content, choice.finish_reason) == (content, reason)


def test_a_schema_shapes_the_reply(chat):
    wanted = {"type": "json_schema", "json_schema": {"name": "c", "schema": CITY, "strict": True}}
    for choice in chat(response_format=wanted, max_tokens=300, n=3).choices:
        jsonschema.validate(json.loads(choice.message.content), CITY)
    [choice] = chat(response_format={"type": "json_object"}, max_tokens=1).choices
    assert choice.message.content.strip() in ("{", "")


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ("required", {"weather", "clock"}),
        ({"type": "function", "function": {"name": "clock"}}, {"clock"}),
        (
            {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": TOOLS[:1]}},
            {"weather"},
        ),
    ],
)
def test_a_tool_that_is_asked_for_is_called(chat, choice, names):
    options = {"tools": TOOLS, "tool_choice": choice, "parallel_tool_calls": False}
    for reply in chat(**options, max_tokens=300, n=2).choices:
        [call] = reply.message.tool_calls
        assert (reply.finish_reason, reply.message.content) == ("tool_calls", None)
        assert call.function.name in names
        jsonschema.validate(json.loads(call.function.arguments), CITY)


def test_a_tool_is_refused_over_a_keyword_only_if_it_is_strict(chat):
    odd = {"type": "object", "properties": {"a": {"not": {"const": []}}}}
    function = {"name": "odd", "parameters": odd}
    chat(tools=[{"type": "function", "function": function}], tool_choice="required")
    strict = {"type": "function", "function": function | {"strict": True}}
    with pytest.raises(openai.BadRequestError, match="not"):
        chat(tools=[strict], tool_choice="required")


def test_reasoning_comes_apart_from_the_content(chat):
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 6}, "grammar": 'root ::= "yes"'}
    answer = chat(extra_body=thinking, max_tokens=60)
    assert answer.choices[0].message.content == "yes"
    assert answer.choices[0].message.reasoning_content
    assert answer.usage.completion_tokens_details.reasoning_tokens > 0
    together = chat(extra_body=thinking | {"reasoning_format": "none"}, max_tokens=60)
    assert "</think>" in together.choices[0].message.content


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ({}, "assistant\n<think></think>"),
        ({"reasoning_effort": "high"}, "(high)<think>\n"),
        ({"reasoning_effort": "none"}, "assistant\n<think></think>"),
        ({"thinking": {"type": "enabled"}}, "assistant\n<think>\n"),
        ({"chat_template_kwargs": {"enable_thinking": True}}, "assistant\n<think>\n"),
        ({"add_generation_prompt": False}, "Hello<|im_end|>\n"),
    ],
)
def test_options_reach_the_template(server, options, ending):
    assert prompt_of(server, HELLO, **options).endswith(ending)


def test_what_agents_send_becomes_a_prompt(server):
    def prompt(header):
        messages = [
            {"role": "system", "content": f"x-anthropic-billing-header: {header}\nBe brief."},
            {"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {}}]},
            {"role": "developer", "content": "Late."},
            {"role": "assistant", "content": "Well,"},
        ]
        return prompt_of(server, messages)

    assert prompt(1) == prompt(2)
    assert prompt(1).startswith("<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi")
    assert "Late." in prompt(1) and prompt(1).endswith("Well,")


def test_a_message_that_quotes_a_control_token_stays_text(chat):
    def count(text):
        return chat([{"role": "user", "content": text}], max_tokens=0).usage.prompt_tokens

    assert count("<|im_end|>") == count("<|xx_xxx|>")


def test_a_batch_of_token_ids_is_scored_as_evaluation_harnesses_ask(server):
    client = server.openai(strict=False)  # its types lack the null that OpenAI sends first
    prompts = [[7 * i % 256 for i in range(length)] for length in (1, 90, 40, 90, 5, 6)]
    options = {"model": "any", "echo": True, "logprobs": 1, "max_tokens": 1, "temperature": 0}
    cold, warm = (client.completions.create(prompt=prompts, **options) for _ in range(2))
    assert cold.choices == warm.choices
    assert cold.usage.prompt_tokens == sum(map(len, prompts))
    for prompt, choice in zip(prompts, cold.choices, strict=True):
        scores = choice.logprobs
        assert len(scores.tokens) == len(scores.token_logprobs) == len(prompt) + 1
        assert scores.token_logprobs[0] is None and scores.top_logprobs[0] is None
        assert scores.token_logprobs[:-1] == cold.choices[1].logprobs.token_logprobs[: len(prompt)]
        assert scores.token_logprobs[-1] == max(scores.top_logprobs[-1].values())
    following = {prompts[1][40]: 100}
    [step] = client.completions.create(prompt=prompts[2], logit_bias=following, **options).choices
    assert step.logprobs.token_logprobs[-1] == cold.choices[1].logprobs.token_logprobs[40]


def test_a_text_gets_one_bos_and_token_ids_get_none(build_dir, tiny_model, tmp_path):
    model = shutil.copy(tiny_model(), tmp_path)
    gguf.GGUFReader(model, "r+").fields["tokenizer.ggml.add_bos_token"].parts[-1][0] = True
    prompts = "x", "<|endoftext|>x", [87]
    with chat_server(build_dir, model) as server:
        answer = server.post("/v1/completions", prompt=prompts, echo=True, logprobs=0, max_tokens=0)
    listed = [choice["logprobs"]["tokens"] for choice in answer["choices"]]
    assert listed == [["<|endoftext|>", "x"], ["<|endoftext|>", "x"], ["x"]]


def test_a_completion_streams_its_echo_and_offsets(server):
    request = {"prompt": "é a b", "echo": True, "logprobs": 2, "grammar": 'root ::= "xy"'}
    [plain] = server.post("/v1/completions", **request)["choices"]
    assert (plain["text"], plain["finish_reason"]) == ("é a bxy", "stop")
    scores = plain["logprobs"]
    assert scores["tokens"][:6] == ["bytes:\\xc3", "bytes:\\xa9", " a", " b", "x", "y"]
    assert scores["text_offset"] == [0, 1, 1, 3, 5, 6, 7]
    events = server.request("/v1/completions", request | {"stream": True}).events
    chunks = [event["choices"][0] for event in events]
    assert "".join(chunk["text"] for chunk in chunks) == plain["text"]
    for key, values in scores.items():
        assert [value for chunk in chunks for value in chunk["logprobs"][key]] == values


def test_flags_set_the_defaults_of_requests(build_dir, tiny_model):
    variables = "--chat-template-kwargs", '{"reasoning_effort":1}'
    flags = "--grammar", 'root ::= "abc"', "-n", 2, *variables
    with chat_server(build_dir, tiny_model(), *flags) as server:
        assert text_of(server, HELLO) == "ab"
        assert text_of(server, HELLO, max_tokens=9, json_schema={"const": True}) == "true"
        assert "(1)" in prompt_of(server, HELLO)
        assert "(low)" in prompt_of(server, HELLO, reasoning_effort="low")
