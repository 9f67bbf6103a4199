"""Reading replies: characters, stop strings, reasoning and tool calls."""

import json
import random

import pytest
from reply_formats import ARGUMENTS, FORMATS, MARKERS, NONE, Reply, hermes, tagged, tool

STRING = {"type": "string"}
TOOLS = [
    tool("write", path=STRING, text=STRING, mode={"type": "integer"}, tags={"type": "array"}),
    tool("now"),
]
WRITE = {
    "path": "12",
    "text": ' é\n<b> "q" \\n {😀}\t</tool_call>\n',
    "mode": -7,
    "tags": [{"a": [1.5e-9, None, True]}, "x", [], {}],
}
CALLS = [("write", WRITE), ("now", {})]


@pytest.fixture(params=["control", "added", "text"])
def replies(request, reply_models):
    return reply_models(request.param)


@pytest.fixture
def plain(reply_models):
    return reply_models("control")


def byte_tokens(model, data):
    spelling = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in spelling]
    letters = (chr(byte if byte in spelling else 256 + others.index(byte)) for byte in data)
    return list(map(model.tokenizer.token_to_id, letters))


def test_invalid_bytes_are_replaced_as_python_does(plain):
    generator = random.Random(0)
    edges = b"a\0\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
    texts = [bytes(generator.choices(edges, k=12)) for _ in range(500)]
    texts += ["a😀".encode()[:size] for size in range(6)]
    answers = plain.ask([{"tokens": byte_tokens(plain, text)} for text in texts])
    assert answers == [Reply(text.decode(errors="replace")) for text in texts]


def test_the_stop_string_that_ends_first_wins(plain):
    generator = random.Random(0)

    def word(size):
        return "".join(generator.choices(["a", "b", "ab", "é"], k=size))

    cases = [(word(20), [word(generator.randint(2, 5)) for _ in range(3)]) for _ in range(300)]
    expected = []
    for text, stops in cases:
        found = [(text.find(s) + len(s), text.find(s), s) for s in stops if s in text]
        _, start, stop = min(found, default=(0, len(text), None))
        expected.append(Reply(text[:start], stop=stop))
    assert {reply.stop is None for reply in expected} == {True, False}
    for cut in plain.tokens, plain.merged:
        assert plain.ask([{"tokens": cut(t), "stops": stops} for t, stops in cases]) == expected


def test_a_false_start_is_held_no_longer_than_it_must_be(plain):
    reply = plain.read("a STx S", stops=["STOP", ""])
    assert [part[1:] for part in reply.parts] == [
        *(["a", 1], [" ", 2], ["STx", 5], [" ", 6], ["S", 8])
    ]


def test_control_tokens_are_hidden_unless_asked_for(plain):
    assert plain.read("a<|other|>b<|return|>") == Reply("ab")
    assert plain.read("a<|other|>b", show_control_tokens=1) == Reply("a<|other|>b")
    assert plain.read("a<|other|>b", stops=["<|other|>"]) == Reply("a", stop="<|other|>")
    assert plain.read("a<|other|>bc", stops=["ab"]) == Reply(stop="ab")


def test_long_near_misses_take_linear_time(reply_models):
    model, size = reply_models("text"), 200_000
    texts = "a" * size, " " * size + "a", "<tool_call>" * (size // 11), "<tool_call>{" * 10_000
    options = {"template": FORMATS["qwen3"].template, "stops": ["a" * (size // 2) + "b"]}
    answers = model.ask([{**options, "tools": TOOLS, "tokens": model.tokens(t)} for t in texts])
    assert [reply.content for reply in answers] == list(texts)


@pytest.mark.parametrize("name", FORMATS)
def test_reasoning_content_and_calls(replies, name):
    form = FORMATS[name]
    thought = "Is 1 < 2?\n\nYes" if form.think else ""
    think, calls = form.think.format(thought), CALLS[: 1 if form.calls[1] is None else 2]
    text = ' A <tool> {"name": 1} [TOOL\n'
    assert replies.read(think + form.say.format(text), name, tools=TOOLS) == Reply(text, thought)
    reply = replies.read(think + form.write(calls), name, tools=TOOLS)
    assert reply == Reply("", thought, calls)
    assert sum(kind == ARGUMENTS for kind, _, _ in reply.parts) > 20, "arguments stream"
    if name not in ("llama3", "gpt-oss"):
        reply = replies.read(think + "On it.\n\n" + form.write(calls), name, tools=TOOLS)
        assert reply == Reply("On it.", thought, calls)


@pytest.mark.parametrize("name", FORMATS)
def test_a_reply_that_is_cut_anywhere_is_valid(replies, name):
    form = FORMATS[name]
    tokens = replies.tokens(form.think.format("Hm") + form.write(CALLS[:1]))
    options = {"template": form.template, "tools": TOOLS}
    answers = replies.ask([{**options, "tokens": tokens[:n]} for n in range(len(tokens) + 1)])
    texts = [arguments.get("text", "") for reply in answers for _, arguments in reply.calls]
    assert all(WRITE["text"].startswith(text.split("\ufffd")[0].split("<")[0]) for text in texts)
    assert len(set(texts)) > 20
    assert answers[-1].calls == CALLS[:1]


@pytest.mark.parametrize("name", FORMATS)
def test_damaged_replies_give_valid_calls_however_they_are_cut(replies, name):
    form, generator = FORMATS[name], random.Random(0)
    scraps = [*MARKERS, *'{}[]",:\\ \n', "\\ud83d", "\\u12", "</parameter>", "tru", "1e", "\0"]
    texts = []
    for _ in range(60):
        text = form.think.format("Hm") + form.write(CALLS)
        for _ in range(generator.randint(1, 4)):
            at = generator.randrange(len(text))
            text = text[:at] + generator.choice(scraps) + text[at + generator.randrange(4) :]
        texts.append(text)
    options = {"template": form.template, "tools": TOOLS}
    first, second = (
        replies.ask([{**options, "tokens": cut(text)} for text in texts])
        for cut in (replies.tokens, replies.merged)
    )
    assert first == second
    json.dumps([reply.calls for reply in first], ensure_ascii=False).encode()  # no lone surrogate


@pytest.mark.parametrize(
    ("name", "text", "content"),
    [
        ("qwen3", '<tool_call>{"arguments": {"a": 1}, "name": "now"}</tool_call>', ""),
        ("qwen3", '<tool_call>\n{"name": "now", "arguments": "{\\"a\\": 1}"}\n</tool_call>', ""),
        ("qwen3", '<tool_call>{"name": "now", "arguments": {"a": 1,}}</tool_call>\nDone', "Done"),
        ("qwen3", '<tool_call>{"name": "now", "arguments": {"a": 1, "b": x}}', ', "b": x}}'),
        ("qwen3.5", "<tool_call><function=now><parameter=a>\n1\n</function>\n</tool_call>", ""),
        ("llama3", '<|python_tag|>{"type": "function", "name": "now", "parameters": {"a": 1}}', ""),
        ("mistral-list", '[TOOL_CALLS][{"name": "now", "arguments": {"a": 1}, "id": "x"}]', ""),
        ("mistral-args", '[TOOL_CALLS]now[CALL_ID]abc123def[ARGS]{"a": 1}', ""),
        ("gemma4", '<|tool_call>call:now{"a": 1}<tool_call|>', ""),
        ("deepseek-r1", hermes("now", {"a": 1}), ""),
        ("gpt-oss", ' to=functions.now<|channel|>commentary json<|message|>{"a": 1}', ""),
        (
            "gpt-oss",
            "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
            '<|channel|>analysis to=functions.now code<|message|>{"a": 1}',
            "Wait.",
        ),
    ],
)
def test_other_ways_that_models_write_a_call(replies, name, text, content):
    assert replies.read(text, name, tools=TOOLS) == Reply(content, calls=[("now", {"a": 1})])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qwen3", "Use <tool_call> for that.</tool_call>"),
        ("qwen3", 'So:\n<tool_call>\n{"tool": "now"} and on'),
        ("qwen3", '<tool_call>\n{"name": "no'),
        ("qwen3", "a <think>b</think>"),
        ("qwen3.5", "<tool_call>\n<function=now"),
        ("llama3", '{"name": "Ann", "parameters": {"a": 1}}'),
        ("llama3", '{"name": "now", "age": 3}'),
        ("llama3", "{ a b }"),
        ("mistral-args", "[TOOL_CALLS]now{}"),
    ],
)
def test_what_is_no_call_stays_text(reply_models, name, text):
    for kind in "added", "text":
        assert reply_models(kind).read(text, name, tools=TOOLS) == Reply(text)


def test_calls_are_text_if_there_are_no_tools(reply_models):
    model, text = reply_models("added"), hermes("now", {})
    assert model.read(text, "qwen3") == Reply(text)
    assert model.read(text, "qwen3", tools=TOOLS, tool_choice=NONE) == Reply(text)


def test_the_text_of_a_control_token_is_no_marker(plain, reply_models):
    text = "<think>a</think>" + hermes("now", {})
    request = {"template": FORMATS["qwen3"].template, "tools": TOOLS}
    assert plain.ask([{**request, "tokens": byte_tokens(plain, text.encode())}]) == [Reply(text)]


def test_strings_are_repaired(plain):
    text = '<tool_call>{"name": "now", "arguments": {"a": "\n\\d\\ud83d\\ude00\\ud83d\\n\\udc00"}}'
    assert plain.read(text, "qwen3", tools=TOOLS).calls == [("now", {"a": "\n\\d😀\ufffd\n\ufffd"})]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (STRING, "null", "null"),
        (STRING, '"a"', '"a"'),
        (STRING, "\n\n", "\n\n"),
        ({"type": "boolean"}, "True", True),
        ({"type": "integer"}, "many", "many"),
        ({"type": ["string", "null"]}, "12", "12"),
        ({"anyOf": [STRING, {"type": "null"}]}, "None", None),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"$ref": "#/$defs/list"}, "[1,\n2]", [1, 2]),
        ({}, "1.5", 1.5),
    ],
)
def test_tagged_arguments_take_their_types_from_the_schema(plain, schema, text, value):
    tools = [tool("f", defs={"$defs": {"list": {"type": "array"}}}, x=schema)]
    reply = plain.read(tagged("f", {"x": text}), "qwen3.5", tools=tools)
    assert reply == Reply(calls=[("f", {"x": value})])


def test_the_prompt_may_open_or_close_the_reasoning(replies):
    text = "a\n</think>\n\nb"
    assert replies.read(text, "qwen3", prompt="assistant\n<think>\n") == Reply("b", "a")
    assert replies.read("a", "qwen3", prompt="<think>") == Reply("", "a")
    assert replies.read("a", "qwen3", prompt="Say <think>. assistant\n") == Reply("a")
    assert replies.read("a", "gemma4", prompt="<|channel>thought\n<channel|>") == Reply("a")


def test_reasoning_may_be_left_in_the_content(reply_models):
    replies = reply_models("added")
    text = "<think>\n" + hermes("now", {}) + "\n</think>\n\nb"
    assert replies.read(text, "qwen3", tools=TOOLS, reasoning_is_content=1) == Reply(text)
