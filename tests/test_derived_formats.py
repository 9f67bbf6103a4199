"""Formats that Quern knows only from what their templates write, and the slips made in them."""

import random

import pytest
from reply_formats import DERIVED, END, FORMATS, MARKERS, REQUIRED, Format, Reply, tool

STRING, NUMBER = {"type": "string"}, {"type": "integer"}
POINTS = {"type": "array", "items": {"properties": {"x": NUMBER, "label": STRING}}}
TOOLS = [
    tool("write", False, ["text"], path=STRING, text=STRING, mode=NUMBER, at=POINTS, any={}),
    tool("now", False, [], a=NUMBER),
]
WRITE = {"path": "12", "text": '\n<b> "q" \\n {😀}\n', "mode": -7, "at": [{"x": 1, "label": "2"}]}
CALLS = [("write", WRITE), ("now", {})]
NOW = [("now", {"a": 1})]
LFM = Format("tools List of tools: ", None).template


@pytest.mark.parametrize("name", DERIVED)
def test_reasoning_content_and_calls(replies, name):
    form = DERIVED[name]
    think = form.think.format("Is 1 < 2?")
    reply = replies.read(think + form.say.format("Yes"), name, tools=TOOLS)
    assert reply == Reply("Yes", "Is 1 < 2?")
    assert replies.read(think + form.write(CALLS), name, tools=TOOLS) == Reply(
        "", "Is 1 < 2?", CALLS
    )
    reply = replies.read(think + form.write(NOW * 2), name, tools=TOOLS, tool_choice=REQUIRED)
    assert (reply.calls, reply.allows) == (NOW * 2, True)
    wrong = form.write([("now", {"a": "one"})])
    assert not replies.read(think + wrong, name, tools=TOOLS, tool_choice=REQUIRED).allows


@pytest.mark.parametrize("name", DERIVED)
def test_a_cut_or_unfinished_call_is_not_made(plain, name):
    form = DERIVED[name]
    text = form.write(CALLS[:1])
    tokens = plain.tokens(text[: text.rindex("2") + 1])
    options = {"template": form.template, "tools": TOOLS}
    requests = [{**options, "tokens": tokens[:n], "cut": 1} for n in range(len(tokens) + 1)]
    assert not any(reply.calls or "path" in reply.content for reply in plain.ask(requests))
    reply = plain.read(text[: text.index("<b>")], name, tools=TOOLS)
    assert not reply.calls and "path" in reply.content


@pytest.mark.parametrize("name", DERIVED)
def test_damaged_replies_do_not_depend_on_their_tokens(replies, name):
    form, generator = DERIVED[name], random.Random(0)
    whole = form.think.format("Hm") + form.write(CALLS)
    texts = []
    for _ in range(60):
        text = whole
        for _ in range(generator.randint(1, 3)):
            at, start = generator.randrange(len(text)), generator.randrange(len(whole))
            scrap = generator.choice([*MARKERS, *[whole[start : start + 9]] * 30])
            text = text[:at] + scrap + text[at + generator.randrange(4) :]
        texts.append(text + END)
    options = {"template": form.template, "tools": TOOLS}
    first, second = (
        replies.ask([{**options, "tokens": cut(text)} for text in texts])
        for cut in (replies.tokens, replies.merged)
    )
    assert first == second


@pytest.mark.parametrize(
    ("name", "text", "content"),
    [
        ("tags", "Wait.\n<run>now\n<key>a</key>\n<is>1</is>\n</run>\nDone.", "Wait.\nDone."),
        ("tags", "<run>now<key>a</key><is>1</run>", ""),
        ("tags", FORMATS["qwen3"].write(NOW), ""),
        ("typed-tags", '<use tool="now"><arg key="a" raw="True">1</arg></use>', ""),
        ("elements", '<calls>\n^<use "now">\n^<a>1^</a>\n^</use>', ""),
        ("keywords", "<|python_tag|>[now(\n  a = 1,\n)]", ""),
        ("messages", ' to=now<|message|>{"tool": "now", "input": {"a": 1}}<|end|>', ""),
        (
            "messages",
            " to=all<|message|>wait<|end|><|start|>"
            ' to=now<|message|>{"tool": "now", "input": {"a": 1}}<|end|>'
            "<|start|> to=user<|message|>done",
            "wait\ndone",
        ),
    ],
)
def test_slips_that_lose_nothing_are_accepted(replies, name, text, content):
    assert replies.read(text, name, tools=TOOLS) == Reply(content, calls=NOW)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tags", "<run>write<key>text</key><is>a</is><key>text</key><is>b</is></run>"),
        ("tags", "Use <run>now</run> for that."),
        ("tags", "So:\n```\n<run>now</run>\n```"),
        ("elements", '<calls>^<use "write">^<path>a^<text>b^</text>^</use></calls>'),
        ("elements", '<calls>^<use "write">^<at>^<li>1^</li>^<text>b^</text>^</use></calls>'),
        ("keywords", "<|python_tag|>[write('a')]<|constrain|>"),
        ("keywords", "<|python_tag|>[write(text=a)]<|constrain|>"),
        ("keywords", "<|python_tag|>[write(text='a', text='b')]<|constrain|>"),
        ("keywords", "[now(a=1)] is a list."),
    ],
)
def test_a_broken_or_quoted_call_is_text(plain, name, text):
    assert plain.read(text, name, tools=TOOLS) == Reply(text)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        (r'"a\n\"b\", end=\"\x41\""', 'a\n"b", end="A"'),
        ("'print('a', end='')'", "print('a', end='')"),
        ("'a\n\\n'", "a\n\\n"),
        (r"'C:\docs\new'", r"C:\docs\new"),
    ],
)
def test_a_keyword_string_is_a_literal_if_it_can_be(plain, written, value):
    text = f"<|tool_call_start|>[write(text={written}, mode=1)]<|tool_call_end|>"
    reply = plain.read(text, template=LFM, tools=TOOLS)
    assert reply == Reply(calls=[("write", {"text": value, "mode": 1})])


def test_a_forgotten_closing_tag_does_not_join_two_values(replies):
    text = "<run>write<key>path</key><is>a<key>text</key><is>b</is></run>"
    assert replies.read(text, "tags", tools=TOOLS).calls == [("write", {"path": "a", "text": "b"})]


def test_a_tag_tells_a_string_where_the_schema_does_not(plain):
    for value in "12", 12:
        calls = [("write", {"any": value})]
        assert (
            plain.read(DERIVED["typed-tags"].write(calls), "typed-tags", tools=TOOLS).calls == calls
        )


def test_the_prompt_may_open_a_variant_of_the_reasoning_tag(replies):
    reply = replies.read("Hm</muse_fast>Yes", "tags", prompt="<bot><muse_fast>\n")
    assert reply == Reply("Yes", "Hm")


def test_a_header_that_the_prompt_wrote_is_not_shown(replies):
    text = DERIVED["messages"].think.format("Hm") + " to=user<|message|>Yes"
    reply = replies.read(text, "messages", prompt="<bot><|start|>", reasoning_is_content=1)
    assert reply == Reply(" to=self<|message|>Hm<|end|>Yes")


def test_a_header_that_is_cut_is_not_shown(replies):
    assert replies.read(" to=wri", "messages", end="", tools=TOOLS, cut=1) == Reply()


def test_a_message_that_is_continued_needs_no_header(replies):
    options = {"prompt": "<bot><|start|> to=user<|message|>So", "grammar": 'root ::= " yes"'}
    reply = replies.read(" yes", "messages", **options)
    assert (reply, reply.allows) == (Reply(" yes"), True)
