"""Reading tool calls: those that are whole, cut, broken, written with a slip or only quoted."""

import json
import random

import pytest
from reply_formats import (
    END,
    FORMATS,
    MARKERS,
    NONE,
    REQUIRED,
    Reply,
    envelope,
    hermes,
    tagged,
    tool,
)

STRING = {"type": "string"}
NUMBER = {"type": "integer"}
TOOLS = [
    tool("write", False, ["text"], path=STRING, text=STRING, mode=NUMBER, tags={"type": "array"}),
    tool("now", False, [], a=NUMBER),
]
WRITE = {
    "path": "12",
    "text": ' é\n<b> "q" \\n {😀}\t</tool_call>\n',
    "mode": -7,
    "tags": [{"a": [1.5e-9, None, True]}, "x", [], {}],
}
CALLS = [("write", WRITE), ("now", {})]
NOW = [("now", {"a": 1})]
JSON = envelope(*NOW[0])
GRAMMARS = [{}, {"one_tool_call": 1}, {"tools": [*TOOLS, tool("other", True)]}]


def calls_for(form):
    return CALLS[: 1 if form.calls[1] is None else 2]


@pytest.mark.parametrize("name", FORMATS)
def test_reasoning_content_and_calls(replies, name):
    form = FORMATS[name]
    thought = "Is 1 < 2?\n\nYes" if form.think else ""
    think, calls = form.think.format(thought), calls_for(form)
    text = ' A <tool> {"name": 1} [TOOL\n'
    assert replies.read(think + form.say.format(text), name, tools=TOOLS) == Reply(text, thought)
    for end in END, "":
        reply = replies.read(think + form.write(calls), name, end, tools=TOOLS)
        assert reply == Reply("", thought, calls)
    if name not in ("llama3", "gpt-oss"):
        for said, gap in ("On it.", "\n\n"), ("So:\n```\na\n```", ""), ("Type ``` or `", "\n"):
            reply = replies.read(think + said + gap + form.write(calls), name, tools=TOOLS)
            assert reply == Reply(said, thought, calls)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("cut", [0, 1])
def test_a_cut_call_is_left_out(replies, name, cut):
    form = FORMATS[name]
    calls = calls_for(form)
    tokens = replies.tokens(form.write(calls))
    options = {"template": form.template, "tools": TOOLS, "cut": cut}
    answers = replies.ask([{**options, "tokens": tokens[:n]} for n in range(len(tokens))])
    assert all(reply.calls == calls[: len(reply.calls)] for reply in answers)
    # A character that is cut in two becomes U+FFFD, which starts no marker.
    assert not any("path" in x.content and not x.content.endswith("\ufffd") for x in answers)
    assert len(answers[-1].calls) >= len(calls) - 1, "an earlier call is kept"


@pytest.mark.parametrize("name", FORMATS)
def test_a_call_that_the_model_leaves_unfinished_is_text(replies, name):
    written = FORMATS[name].write(CALLS[:1])
    text = written[: written.index("<b>")]
    reply = replies.read(text, name, tools=TOOLS)
    assert reply == Reply(text.split("<|message|>")[-1])


@pytest.mark.parametrize("name", FORMATS)
def test_damaged_replies_do_not_depend_on_their_tokens(replies, name):
    form, generator = FORMATS[name], random.Random(0)
    scraps = [*MARKERS, *'{}[]",:\\ \n`', "\\ud83d", "\\u12", "</parameter>", "tru", "1e", "\0"]
    texts = []
    for _ in range(100):
        text = form.think.format("Hm") + form.write(CALLS)
        for _ in range(generator.randint(1, 4)):
            at = generator.randrange(len(text))
            text = text[:at] + generator.choice(scraps) + text[at + generator.randrange(4) :]
        texts.append(text + END)
    options = {"template": form.template, "tools": TOOLS}
    first, second = (
        replies.ask([{**options, "tokens": cut(text)} for text in texts])
        for cut in (replies.tokens, replies.merged)
    )
    assert first == second
    json.dumps([reply.calls for reply in first], ensure_ascii=False).encode()  # no lone surrogate


def in_tag(text):
    return f"<tool_call>\n{text}\n</tool_call>"


def arguments(text):
    return in_tag('{"name": "write", "arguments": ' + text + "}")


TAGGED = tagged(*NOW[0])
HEADER = "<|channel|>commentary to=functions.now"


@pytest.mark.parametrize(
    ("name", "text", "content"),
    [
        ("qwen3", in_tag('{"arguments": {"a": 1}, "name": "now"}'), ""),
        ("qwen3", in_tag('{"name": "now", "arguments": "{\\"a\\": 1}"}'), ""),
        ("qwen3", in_tag("{'name': 'now', arguments: {a: 1,}}") + "\nDone", "Done"),
        ("qwen3", in_tag(f'{{"id": "x", "type": "function", "function": {JSON}}}'), ""),
        ("qwen3", in_tag(JSON[:-1]), ""),
        ("qwen3", in_tag(JSON + "}") + "</tool_call>", ""),
        ("qwen3", in_tag(f"[{JSON}]"), ""),
        ("qwen3", in_tag(f"```json\n{JSON}\n```"), ""),
        ("qwen3", "<tool_call>\n" + JSON, ""),
        ("qwen3", "<tool_call>" + in_tag(JSON), ""),
        ("qwen3", f"Wait.\n{JSON}\n</tool_call>", "Wait."),
        ("qwen3", "Wait. " + in_tag(JSON), "Wait."),
        ("qwen3", f" {JSON}\n", ""),
        ("qwen3", f"```json\n[{JSON}]\n```", ""),
        ("qwen3.5", "<tool_call><function=now><parameter=a>1</parameter></function>", ""),
        ("qwen3.5", TAGGED.replace("</parameter>\n", ""), ""),
        ("qwen3.5", TAGGED.replace("</function>\n", ""), ""),
        ("qwen3.5", TAGGED.replace("\n</", "\n  </"), ""),
        ("qwen3.5", TAGGED.replace("<tool_call>", "Wait.\n"), "Wait."),
        ("qwen3.5", TAGGED.replace("\n", "\r\n"), ""),
        ("qwen3.5", TAGGED.replace("=a>", '= "a"> '), ""),
        ("qwen3.5", in_tag(JSON), ""),
        ("qwen3", f"Wait. {in_tag(JSON)}\nDone.", "Wait.\nDone."),
        ("gemma4", "<|tool_call>call:now{a :1}<tool_call|>", ""),
        ("llama3", '<|python_tag|>{"type": "function", "name": "now", "parameters": {"a": 1}}', ""),
        ("mistral-list", f'[TOOL_CALLS] [{JSON[:-1]}, "id": "x"}}]', ""),
        ("mistral-args", '[TOOL_CALLS]now[CALL_ID]abc123def[ARGS]{"a": 1}', ""),
        ("mistral-args", '[TOOL_CALLS]now[ARGS]{"a": 1}Done', "Done"),
        ("gemma4", '<|tool_call>call:now{"a": 1}<tool_call|>', ""),
        ("gemma4", '<|tool_call>call:now{ <|"|>a<|"|>: 1 }<|other|>', ""),
        ("gemma4", "call:now{a:1}<tool_call|>", ""),
        ("deepseek-r1", in_tag(JSON), ""),
        ("gpt-oss", ' to=functions.now<|channel|>commentary json<|message|>{"a": 1}<|call|>', ""),
        ("gpt-oss", '<|channel|>commentary to=now <|constrain|>json<|message|>{"a": 1}', ""),
        ("gpt-oss", HEADER + '<|channel|>commentary<|message|>{"a": 1}', ""),
        ("gpt-oss", HEADER + ' <|constrain|>json{"a": 1}', ""),
        (
            "gpt-oss",
            "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant"
            '<|channel|>analysis to=functions.now code<|message|>{"a": 1}',
            "Wait.",
        ),
    ],
)
def test_slips_that_lose_nothing_are_accepted(replies, name, text, content):
    assert replies.read(text, name, tools=TOOLS) == Reply(content, calls=NOW)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qwen3.5", TAGGED.removesuffix("</tool_call>") + TAGGED.removeprefix("<tool_call>\n")),
        ("qwen3", in_tag(JSON + "\n" + JSON)),
        ("qwen3", in_tag(f"[{JSON}, {JSON}]")),
        ("qwen3", in_tag(JSON).removesuffix("</tool_call>") + in_tag(JSON)),
        ("llama3", f"{JSON}; {JSON}"),
    ],
)
def test_calls_may_share_their_markers(replies, name, text):
    assert replies.read(text, name, tools=TOOLS) == Reply(calls=NOW * 2)
    if text.count("<tool_call>") == 1:
        assert replies.read(text, name, tools=TOOLS, tool_choice=REQUIRED).allows


@pytest.mark.parametrize("options", [*GRAMMARS, {"tool_choice": REQUIRED}])
def test_a_forgotten_closing_tag_does_not_join_two_values(replies, options):
    call = "write", {"path": "a", "text": "b"}
    for slip in "\n", "</parameter>\n":
        text = tagged(*call).replace("\n</parameter>\n", slip, 1)
        reply = replies.read(text, "qwen3.5", **{"tools": TOOLS, **options})
        assert (reply, reply.allows) == (Reply(calls=[call]), True)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qwen3", arguments('{"text": "x = 1; print("hi"); y = 2"}')),
        ("qwen3", arguments('{"text": "print("}}"); y = 2"}')),
        ("qwen3", arguments('{"text": "a", "mode": x}')),
        ("qwen3", arguments('{"text": "a", "text": "b"}')),
        ("qwen3", arguments('{"text": "a"}, "path": "b"')),
        ("qwen3", arguments('{"text": "C:\\docs\\new"}')),
        ("qwen3", arguments('{"text": "\\ud83d"}')),
        ("qwen3", arguments('"a"')),
        ("qwen3", arguments('{"tags": ' + "[" * 48 + "]" * 48 + "}")),
        ("qwen3", arguments('{"text": "So:\n' + "\n".join([in_tag(JSON)] * 3) + '\n"}')),
        ("qwen3", in_tag('{"name": "write", "text": "a"}')),
        ("qwen3", in_tag('{"name": "write"}')),
        ("qwen3", in_tag('{"name": "now"}\n{"arguments": {"a": 1}}')),
        ("qwen3", arguments('{"path": "a"}}, {"text": "b"')),
        ("qwen3", arguments('{"text": "\\\\host\\share"}')),
        ("qwen3.5", TAGGED + "\n" + TAGGED.replace("=now", ' name="now"')),
        ("gemma4", '<|tool_call>call:write{path:<|"|>a<|"|> text:<|"|>b<|"|>}<tool_call|>'),
        ("gemma4", '<|tool_call>call:write{path:<|"|>a, text=<|"|>b<|"|>}<tool_call|>'),
        ("qwen3", "Use <tool_call> for that.</tool_call>"),
        ("qwen3", 'So:\n<tool_call>\n{"tool": "now"} and on'),
        ("qwen3.5", tagged("write", {"text": "a", "path": "b"}).replace("=path", "=text")),
        ("qwen3.5", "<tool_call>\n<function=write>\n<parameter=text>\na\n" + TAGGED),
        ("qwen3.5", "<tool_call>\n<function=now"),
        ("qwen3.5", "<function=other>\n</function>"),
        ("llama3", '{"name": "Ann", "parameters": {"a": 1}}'),
        ("llama3", '{"name": "now", "age": 3}'),
        ("llama3", '{"name": "now", "description": "A tool", "parameters": {}}'),
        ("llama3", "{ a b }"),
        ("mistral-args", "[TOOL_CALLS]now{}"),
        ("mistral-args", '[TOOL_CALLS]write[ARGS]{"text": "a = {"}\nB"}'),
        ("gemma4", '<|tool_call>call:write{path:<|"|>a,text:<|"|>b<|"|>}<tool_call|>'),
    ],
)
def test_a_broken_call_is_text_as_it_was_written(replies, name, text):
    assert replies.read(text, name, tools=TOOLS) == Reply(text)


@pytest.mark.parametrize("slip", ["\n</parameter>\n\n", "</parameter>\n", "\n  </parameter>\n  "])
def test_an_undeclared_argument_does_not_join_the_value_before_it(replies, slip):
    call = "write", {"text": "a", "force": True}
    text = tagged(*call).replace("\n</parameter>\n", slip, 1)
    assert replies.read(text, "qwen3.5", tools=TOOLS) == Reply(calls=[call])


@pytest.mark.parametrize("more", ["", "\n<tool_call>"])
def test_a_value_that_holds_the_end_of_a_call_is_not_cut_there(plain, more):
    text = tagged("write", {"text": f"a\n</parameter>\n</function>\n</tool_call>{more}\nSTOP b"})
    options = {"template": FORMATS["qwen3.5"].template, "tools": TOOLS, "stops": ["STOP"], "cut": 1}
    tokens = plain.tokens(text)
    answers = plain.ask([{**options, "tokens": tokens[:n]} for n in range(len(tokens))])
    assert not any(reply.calls for reply in answers)


def test_a_call_in_open_reasoning_may_hold_its_closing_marker(replies):
    call = "write", {"text": "strip </think> tags"}
    for name in "qwen3", "qwen3.5":
        reply = replies.read("<think>Hm\n" + FORMATS[name].write([call]), name, tools=TOOLS)
        assert reply == Reply("", "Hm", [call])


def test_gpt_oss_may_quote_a_call_or_name_a_marker_in_any_message(replies):
    form = FORMATS["gpt-oss"]
    thought = f"The form is `{form.write(NOW)}<|end|>` but no."
    said = "Use the <|channel|> token."
    reply = replies.read(form.think.format(thought) + form.say.format(said), "gpt-oss", tools=TOOLS)
    assert reply == Reply(said, thought)


def test_whole_calls_beside_a_broken_one_are_made(replies):
    broken = arguments('{"text": "say "hi""}')
    reply = replies.read("\n".join([in_tag(JSON), broken, in_tag(JSON)]), "qwen3", tools=TOOLS)
    assert reply == Reply(broken, calls=NOW * 2)


QUOTES = [
    "I would write this, but have not:\n```xml\n{}\n```\nShall I?",
    "Like so:\n~~~\n{}\n~~~",
    "1. Write:\n   ````\n```\n{}\n```\n   ````",
    "Like so: ```xml\n{}",
    "Write `{}`",
    "So:\n\n    {}",
    "You said:\n> {}",
    "You said:\n> I will run {}",
    "So:\n```\n# wrap it in ```\n{}\n```",
    'The page says "{}".',
    "If I wrote {}\nit would run.",
    "{} is how I would do it.",
]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("options", GRAMMARS)
def test_a_call_that_is_only_quoted_is_not_made(replies, name, options):
    form = FORMATS[name]
    texts = [quote.format(form.write(NOW)) for quote in QUOTES]
    if name in (
        "gpt-oss",
        "llama3",
    ):  # where a call that starts the reply can have nothing after it
        texts = texts[:-1]
    requests = [
        {"template": form.template, "tools": TOOLS, **options, "tokens": replies.tokens(text + END)}
        for text in map(form.say.format, texts)
    ]
    answers = replies.ask(requests)
    assert answers == [Reply(text) for text in texts]
    assert name == "gpt-oss" or all(reply.allows for reply in answers)


@pytest.mark.parametrize("options", GRAMMARS)
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("qwen3", "Calls start with <tool_call> in this format."),
        ("qwen3", 'Write <tool_call>{"name": NAME, ...}</tool_call> for that.'),
        ("qwen3", "The tag is:\n<tool_call>\nThat is all."),
        ("qwen3", f"{JSON}\n\nThat is a call."),
        ("qwen3", f"Send this:\n{JSON}"),
        ("qwen3.5", "```\n" + tagged("NAME", {"KEY": "VALUE"}) + "\n```"),
        ("mistral-args", "Calls start with [TOOL_CALLS] in this format."),
        ("llama3", '{"name": "nowhere", "age": 3}'),
    ],
)
def test_a_grammar_does_not_force_a_mention_into_a_call(replies, name, text, options):
    reply = replies.read(text, name, **{"tools": TOOLS, **options})
    assert (reply, reply.allows) == (Reply(text), True)


@pytest.mark.parametrize("options", [*GRAMMARS, {"tool_choice": REQUIRED}])
@pytest.mark.parametrize("name", ["qwen3", "qwen3.5", "gemma4"])
def test_a_call_in_reasoning_is_made_only_if_it_ends_the_turn(replies, name, options):
    form = FORMATS[name]
    opening, closing = form.think.split("{}")
    call, other = form.write(NOW), form.write([("write", {"text": "draft"})])

    def read(text, **more):
        return replies.read(opening + text, name, **{"tools": TOOLS, **options, **more})

    reply = read("Look.\n\n" + call)
    assert (reply, reply.allows) == (Reply("", "Look.", NOW), True)
    assert read("Look.\n\n" + call + closing) == Reply("", "Look.", NOW)
    assert not read("Look.\n\n" + call, end="", cut=1).calls
    for draft in other, other + "\nNo.", other[: other.index("aft")]:
        reply = read(draft + closing + call)
        assert (reply, reply.allows) == (Reply("", draft, NOW), True)


def test_a_slip_that_escapes_the_grammar_must_still_pass_a_strict_schema(replies):
    tools = [tool("now", True, a=NUMBER)]
    assert replies.read(JSON, "qwen3", tools=tools) == Reply(calls=NOW)
    for text in envelope("now", {"a": "one"}), "So: " + hermes("other", {}):
        assert replies.read(text, "qwen3", tools=tools) == Reply(text)


def test_calls_are_text_if_there_are_no_tools(reply_models):
    model, text = reply_models("added"), hermes("now", {})
    assert model.read(text, "qwen3") == Reply(text)
    assert model.read(text, "qwen3", tools=TOOLS, tool_choice=NONE) == Reply(text)


def test_the_text_of_a_control_token_is_no_marker(plain):
    text = "<think>a</think>" + hermes("now", {})
    request = {"template": FORMATS["qwen3"].template, "tools": TOOLS}
    assert plain.ask([{**request, "tokens": plain.spelled(text.encode())}]) == [Reply(text)]


def test_strings_are_read_as_they_were_meant(plain):
    text = arguments('{"path": "\n\\d\\ud83d\\ude00\\u0000", "text": "it\\\'s<|other|>\\n"}')
    values = {"path": "\n\\d😀\0", "text": "it's<|other|>\n"}
    assert plain.read(text, "qwen3", tools=TOOLS).calls == [("write", values)]


def test_numbers_keep_their_spelling(plain):
    numbers = "[1.0,3e-05,123456789012345678901234567890,-0]"
    reply = plain.read(arguments('{"tags": ' + numbers + "}"), "qwen3", tools=TOOLS)
    assert reply.parts[-1][1] == '{"tags":' + numbers + "}"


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
