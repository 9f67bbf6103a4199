"""Reading replies: characters, stop strings, ends of turns and reasoning."""

import random

import pytest
from reply_formats import END, FORMATS, Reply, hermes, tagged, tool

STRING = {"type": "string"}
TOOLS = [tool("write", text=STRING), tool("now")]


def test_invalid_bytes_are_replaced_as_python_does(plain):
    generator = random.Random(0)
    edges = b"a\0\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
    texts = [bytes(generator.choices(edges, k=12)) for _ in range(500)]
    texts += ["a😀".encode()[:size] for size in range(6)]
    answers = plain.ask([{"tokens": plain.spelled(text)} for text in texts])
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
    reply = plain.read("a STx S", end="", stops=["STOP", ""])
    assert [part[1:] for part in reply.parts] == [
        *(["a", 1], [" ", 2], ["STx", 5], [" ", 6], ["S", 8])
    ]


def test_control_tokens_are_hidden_unless_asked_for(plain):
    assert plain.read("a<|other|>b") == Reply("ab")
    assert plain.read("a<|other|>b", end="", show_control_tokens=1) == Reply("a<|other|>b")
    assert plain.read("a<|other|>b", stops=["<|other|>"]) == Reply("a", stop="<|other|>")
    assert plain.read("a<|other|>bc", stops=["ab"]) == Reply(stop="ab")


def test_long_near_misses_take_linear_time(reply_models):
    model, size = reply_models("text"), 200_000
    texts = "a" * size, " " * size + "a", "<tool_call>" * (size // 11), "<tool_call>{" * 10_000
    texts += (
        "<function=write><parameter=text>" * 5000,
        '{"name": "now", "arguments": {}}\n' * 5000,
    )
    options = {"template": FORMATS["qwen3.5"].template, "stops": ["a" * (size // 2) + "b"]}
    requests = [{**options, "tools": TOOLS, "tokens": model.tokens(f"{t}.{END}")} for t in texts]
    assert [reply.content for reply in model.ask(requests)] == [f"{text}." for text in texts]


@pytest.mark.parametrize("name", [name for name, form in FORMATS.items() if form.think])
@pytest.mark.parametrize("stop", ["Question:", "\n", "<"])
def test_a_stop_string_ends_only_the_content(replies, name, stop):
    form, thought = FORMATS[name], "The Question: is\n1 < 2"
    text = form.think.format(thought) + form.say.format(f"42{stop} next")
    assert replies.read(text, name, stops=[stop]) == Reply("42", thought, stop=stop)
    shown = replies.read(text, name, stops=[stop], reasoning_is_content=1)
    assert shown == Reply(form.think.format(thought) + form.say.format("42"), stop=stop)


@pytest.mark.parametrize("name", FORMATS)
def test_a_stop_string_does_not_cut_a_call(replies, name):
    calls = [("write", {"text": "one Note: two"})]
    reply = replies.read(FORMATS[name].write(calls), name, tools=TOOLS, stops=["Note:", "\n"])
    assert reply == Reply(calls=calls)


@pytest.mark.parametrize(("name", "write"), [("qwen3", hermes), ("qwen3.5", tagged)])
def test_a_stop_string_may_follow_a_call(replies, name, write):
    text, stop = write("write", {"text": "a"}) + "\nResult: and on", "\nResult:"
    reply = replies.read(text, name, tools=TOOLS, stops=[stop])
    assert reply == Reply(calls=[("write", {"text": "a"})], stop=stop)


@pytest.mark.parametrize("marker", ["<|other|>", "<|done|>", "[CALL_ID]"])
def test_the_template_tells_how_a_turn_ends(replies, marker):
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }}" + marker + "{% endfor %}"
    text = f"1 <|2{marker}user: more"
    assert replies.read(text, template=template) == Reply("1 <|2", stop="")
    held = replies.read(f"{{}}{marker}", end="", template=template, schema={"type": "object"})
    assert (held, held.allows) == (Reply("{}", stop=""), True)


def test_a_stop_token_ends_the_turn(plain):
    [token] = plain.tokens("b")
    assert plain.read("abc", stop_token=token) == Reply("a", stop="")
    assert plain.read("ab", end="", stop_token=token, grammar='root ::= "a"').allows
    assert "stop token 9999 is not in the vocabulary" in plain.read("a", stop_token=9999)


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


def test_a_continued_message_may_leave_its_reasoning_open(replies):
    template = (
        "{# <think> #}{% for m in messages %}{{ m.role }}: {{ m.content }}<|done|>{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )

    def read(prompt):
        return replies.read(" see.\n</think>\n\n42", template=template, prompt=prompt)

    assert read("user: Go<|done|>assistant: <think>\nLet me") == Reply("42", " see.")
    assert not read("user: <think><|done|>assistant: Let me").reasoning
    assert not read("user: <think><|done|>assistant: ").reasoning


@pytest.mark.parametrize(
    ("name", "prompt", "text", "thought"),
    [
        ("qwen3", "<think>\n", "<think>\na\n</think>\n\nb", "a"),
        ("qwen3", "<think>\n\n</think>\n\n", "</think>\n\nb", ""),
        ("qwen3", "<think>\n\n</think>\n\n", "<think>a</think>b", "a"),
        ("gemma4", "", "<|channel>\na<channel|>b", "a"),
        ("gemma4", "", "<channel|>b", ""),
    ],
)
def test_a_marker_that_is_repeated_or_cut_short_is_dropped(replies, name, prompt, text, thought):
    assert replies.read(text, name, prompt=prompt) == Reply("b", thought)


PLAN = "<|channel|>analysis<|message|>my plan<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>Hi"


@pytest.mark.parametrize(
    "text",
    [
        "<|channel|>commentary to=assistant" + PLAN + FINAL,
        "<|channel|>commentary?<|end|><|start|>assistant" + PLAN + FINAL,
        "<|start|>assistant" + PLAN + "<|start|>assistant" + FINAL + "<|end|>",
        PLAN + "<|channel|>final <|constrain|>markdown<|message|>Hi",
        PLAN + "<|channel|>final to=user with many more words <|message|>Hi",
        PLAN + "<|channel|> ??? <|message|>Hi",
        PLAN + "<|channel|>final Hi",
        PLAN + "<|channel|>finalHi",
        PLAN + "<|constrain|>final<|message|>Hi",
        PLAN.replace("<|start|>", "") + FINAL,
        PLAN.replace("<|end|>", "") + FINAL,
        PLAN.replace("<|end|><|start|>assistant", "") + FINAL,
    ],
)
def test_no_part_of_a_header_is_content(replies, text):
    assert replies.read(text, "gpt-oss", tools=TOOLS) == Reply("Hi", "my plan")
    assert replies.read(text, "gpt-oss") == Reply("Hi", "my plan")


@pytest.mark.parametrize("end", ["<|end|>", "<|call|>"])
def test_the_last_marker_is_no_part_of_open_code(replies, end):
    assert replies.read(FINAL + " `" + end, "gpt-oss") == Reply("Hi `")
