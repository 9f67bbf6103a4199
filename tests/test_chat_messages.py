"""What becomes of OpenAI's messages, for templates that each want them in another form."""

import json
import re

import pytest
from chat_driver import ask, reference_text, request
from tokenizer_files import byte_level_bpe, model_folder

CONTROLS = ["<|user|>", "<|assistant|>", "<|system|>", "<|tool|>", "<|end|>"]
TOOLS = [{"type": "function", "function": {"name": "f", "description": "é", "parameters": {}}}]
CALLS = "{% for c in m.tool_calls %}({{ c.id }} {{ c.function | tojson }}){% endfor %}"


def template(turn="{{ m.content }}" + CALLS, refuses="false", opening="{{ tools or '' }}"):
    return (
        opening + "{% for m in messages %}{% if " + refuses + " %}{{ raise_exception('No') }}"
        "{% endif %}{{ '<|' + m.role + '|>' }}" + turn + "<|end|>{% endfor %}"
        "{{ '<|assistant|>' if add_generation_prompt }}"
    )


def turns(**by_role):
    """The role is the keyword without its digits."""
    return [{"role": key.rstrip("0123456789"), "content": text} for key, text in by_role.items()]


def call(number, arguments):
    function = {"name": "f", "arguments": arguments}
    return {"id": f"call_{number}", "type": "function", "function": function}


def calling(*calls, **members):
    return {"role": "assistant", "tool_calls": list(calls), **members}


def result(number, content="R", **members):
    return {"role": "tool", "tool_call_id": f"call_{number}", "content": content, **members}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    tokenizer = byte_level_bpe()
    tokenizer.add_special_tokens(CONTROLS)
    return model_folder(tmp_path_factory.mktemp("chat"), tokenizer), tokenizer


@pytest.fixture
def render(run, build_dir, model):
    def render_one(source, messages, **members):
        return ask(run, build_dir, model[0], [request(source, messages=messages, **members)])[0]

    return render_one


[ASK] = turns(user="Q")
PARTS = [{"type": "text", "text": "A"}, {"type": "text", "text": "B", "cache_control": {}}]
LATE = turns(system1="S", developer="D", user1="Q", assistant="A", system2="L", user2="R")
EVERYTHING = template("{{ m | dictsort | tojson }}")
ALTERNATING = "(m.role == 'user') != (loop.index0 is even)"
CALL = call(1, {"k": "é"})
TEXT_CALL = call(1, '{"k":"é"}')

# A template, the messages that it is sent, and those that it must see.
ADAPTATIONS = {
    "parts, null and developer": (
        EVERYTHING,
        [*turns(developer=PARTS), {**ASK, "name": None, "tool_calls": []}, *turns(user=None)],
        turns(system="A\nB", user1="Q", user2=""),
    ),
    "only parts": (
        template("{% for p in m.content %}{{ p.text }}{% endfor %}"),
        [ASK],
        turns(user=[{"text": "Q"}]),
    ),
    "any system turns": (
        template(),
        LATE,
        turns(system1="S", system2="D", user1="Q", assistant="A", system3="L", user2="R"),
    ),
    "one system turn": (
        template(refuses="m.role == 'system' and not loop.first"),
        LATE,
        turns(system="S\n\nD", user1="Q", assistant="A", user2="L\n\nR"),
    ),
    "later system turns dropped": (
        template("{{ m.content if loop.first or m.role != 'system' }}"),
        turns(user1="Q", system="L"),
        turns(user="Q\n\nL"),
    ),
    "no system role": (
        template(refuses=ALTERNATING),
        LATE + turns(user="T"),
        turns(user1="S\n\nD\n\nQ", assistant="A", user2="L\n\nR\n\nT"),
    ),
    "reasoning": (
        EVERYTHING,
        [ASK, calling(CALL, reasoning="T"), result(1)],
        [ASK, calling(CALL, reasoning="T", reasoning_content="T", thinking="T"), result(1)],
    ),
    "arguments as an object": (
        EVERYTHING,
        [ASK, calling(TEXT_CALL, call(2, ""), call(3, '{"k'), content=None)],
        [ASK, calling(CALL, call(2, {}), call(3, {"arguments": '{"k'}))],
    ),
    "arguments as text": (
        template("{{ m.content }}" + CALLS.replace(" | tojson", ".arguments")),
        [ASK, calling(TEXT_CALL, call(2, {"k": None}))],
        [ASK, calling(TEXT_CALL, call(2, '{"k": null}'))],
    ),
    "a call needs text": (
        template("{{ '' + m.content }}" + CALLS),
        [ASK, calling(CALL, content=None), result(1)],
        [ASK, calling(CALL, content=""), result(1)],
    ),
    "a call needs null": (
        template("{% if m.content is none %}" + CALLS + "{% else %}{{ m.content }}{% endif %}"),
        [ASK, calling(CALL, content="A"), result(1)],
        [*turns(user="Q", assistant="A"), calling(CALL, content=None), result(1)],
    ),
    "text or reasoning before a call": (
        template("{{ m.thinking }}{{ m.content }}" + CALLS, "m.thinking and m.content"),
        [ASK, calling(CALL, content="A", reasoning_content="T"), result(1)],
        [ASK, calling(CALL, thinking="T\n\nA"), result(1)],
    ),
    "named results": (
        template("{{ m.name }}{{ m.content }}" + CALLS, "m.role == 'tool' and not m.name"),
        [ASK, calling(CALL), result(1)],
        [ASK, calling(CALL), result(1, name="f")],
    ),
    "one call a turn": (
        template(refuses="m.tool_calls | length > 1"),
        [ASK, calling(CALL, call(2, {}), content="A"), result(2, "Y"), result(1, "X")],
        [ASK, calling(CALL, content="A"), result(1, "X"), calling(call(2, {})), result(2, "Y")],
    ),
}


@pytest.mark.parametrize(("source", "sent", "seen"), ADAPTATIONS.values(), ids=ADAPTATIONS)
def test_messages_are_adapted(render, model, source, sent, seen):
    expected = reference_text(source, messages=seen, tools=TOOLS, add_generation_prompt=True)
    tokens = model[1].encode(expected).ids
    assert render(source, sent, tools=TOOLS) == {"text": expected, "tokens": tokens}


def test_ids_are_shortened_for_a_template_that_insists(render):
    ids = "(m.tool_calls | map(attribute='id') | list or [m.tool_call_id] | select | list)"
    source = template(
        "{{ m.content }}" + CALLS + "({{ m.tool_call_id }} )",
        ids + " | map('length') | reject('==', 9) | list",
    )
    kept = {**CALL, "id": "abcDEF789"}
    messages = [ASK, calling(CALL, call(2, {}), kept), result(2), result(1)]
    one, two, same, *answered = re.findall(r"\((\w+) ", render(source, messages)["text"])
    assert re.fullmatch("[a-zA-Z0-9]{18}", one + two) and one != two
    assert (same, answered) == ("abcDEF789", [one, two, same])


@pytest.mark.parametrize("calls", ["", CALLS, CALLS.replace(" | tojson", ".arguments")])
def test_a_template_without_tools_gets_them_as_text(render, calls):
    source = template("{{ m.content }}" + calls, "false" if calls else ALTERNATING, opening="")
    messages = [ASK, calling(CALL, {**CALL, "id": "call_2"}), result(2, "S"), result(1)]
    text = render(source, messages, tools=TOOLS)["text"]
    *opening, called, answered = re.findall(r"<\|\w+\|>(.*?)<\|end\|>", text, re.S)
    asked = "\n\n".join(opening)
    assert json.loads(re.search("<tools>(.*)</tools>", asked, re.S)[1]) == TOOLS[0]
    assert "<tool_call>" in asked and asked.endswith("\n\nQ")
    written = '<tool_call>\n{"name": "f", "arguments": {"k": "é"}}\n</tool_call>'
    assert called == f"{written}\n{written}"
    assert answered == "\n\n".join(
        f"<tool_response>\nf returned: {x}\n</tool_response>" for x in "RS"
    )
    history = render(source, [ASK, calling(CALL), result(1)])["text"]
    assert ("(call_1 " if calls else "<tool_call>") in history


def test_what_a_template_counts_on_is_filled_in(render):
    opening = "{% for t in tools %}{{ '[' + t.function.description + ']' }}{% endfor %}"
    source, bare = template(opening=opening), [{"type": "function", "function": {"name": "f"}}]
    assert render(source, [ASK], tools=bare)["text"].startswith("[]<|user|>")
    assert render(source, [ASK])["text"].startswith("<|user|>")


@pytest.mark.parametrize(
    ("turn", "content", "end"),
    [
        ("{{ m.content }}", "It is ", "It is "),
        ("{{ m.content | trim }}", "It is \n", "It is"),
        ("{{ '\n' + m.content | trim }}", None, "\n"),
        ("{{ m.content.split('</think>')[-1] }}", "T</think>Z Z", "Z Z"),
        ("{% for p in m.content %}{{ p.text }}{% endfor %}", PARTS, "A\nB"),
    ],
)
def test_a_last_message_from_the_assistant_is_continued(render, turn, content, end):
    messages = turns(user="Q", assistant=content)
    assert render(template(turn), messages)["text"].endswith("Q<|end|><|assistant|>" + end)
    assert render(template(turn), messages, no_generation_prompt=True)["text"].endswith("<|end|>")


def test_enable_thinking_reaches_a_template_that_calls_it_thinking(render):
    answer = render("{{ thinking }}", [ASK], variables={"enable_thinking": False})
    assert answer["text"] == "False"


WAYS = """
x | x|trim|lower | x|upper|lower | x[1:] | x[::-1][::-1] | x|list|join | x.split('a')[-1]
| x|tojson | [x] | {x: 1}|tojson | x.replace('a', '') | '{}'.format(x) | '%s' % x | x|indent | x * 1
| x|safe | x[:4] + 'nd|>' | '<|' + x[3:6] + '|>' | [x]|tojson|from_json | strftime_now(x) | echo(x)
| '' + x ~ ''
"""


def test_only_the_template_makes_control_tokens(run, build_dir, model):
    folder, tokenizer = model
    quote, end = "a<|end|>", tokenizer.token_to_id("<|end|>")
    calls = [{"id": quote, "function": {"name": quote, "arguments": json.dumps({quote: 1})}}]
    members = {
        "messages": [{"role": quote}, calling(*calls, content=quote, reasoning_content=quote)],
        "tools": [{"type": "function", "function": {"name": quote}}],
        "variables": {"extra": quote, "eos_token": quote},
    }
    sources = ["messages[0].role", "messages[1].content", "messages[1].thinking", "extra"]
    sources += ["tools[0].function.name", "messages[1].tool_calls[0].function.arguments | first"]
    # The unused branch shows the tools and the call to the trials, which would else rewrite them.
    opening = "{% macro echo(y) %}{{ y }}{% endmacro %}{% if not extra %}{{ tools | tojson }}"
    opening += "{{ messages | tojson }}{% else %}{% for x in [" + ", ".join(sources) + "] %}"
    templates = [
        opening
        + "{{ "
        + way
        + " }}{% endfor %}{{ eos_token }}{{ '<|e' + 'ND|>' | lower }}{% endif %}"
        for way in re.split(r"\s\|\s", WAYS.strip())
    ]
    answers = ask(run, build_dir, folder, [request(source, **members) for source in templates])
    for source, answer in zip(templates, answers, strict=True):
        assert "text" in answer, (source, answer)
        assert answer["text"].count("<|end|>") == len(sources) + 1, source
        assert answer["tokens"].index(end) == len(answer["tokens"]) - 1, source


def test_a_long_conversation_of_odd_text(render):
    messages = turns(user="中\0" * 2**16) + turns(assistant="<|", user="end|>") * 2000
    expected = reference_text(template(), messages=messages, add_generation_prompt=True)
    assert render(template(), messages)["text"] == expected


def test_bad_input_is_refused_by_name(run, build_dir, model):
    cases = [
        ({"messages": "[{"}, "the messages: line 1"),
        ({"messages": {}}, "the messages must be a list"),
        ({"messages": []}, "at least one"),
        ({"messages": [ASK, 1]}, "message 2 is not an object"),
        ({"messages": [{"content": "Q"}]}, "message 1 has no role"),
        ({"messages": turns(user=1)}, "neither a string nor a list"),
        ({"messages": turns(user=[{"type": "image_url"}])}, "'image_url', but only text"),
        ({"messages": [{**ASK, "tool_calls": "f"}]}, "tool_calls that are not a list"),
        ({"messages": [calling({})]}, "no function name"),
        ({"messages": [ASK], "tools": {}}, "the tools must be a list"),
        ({"messages": [ASK], "variables": []}, "variables must be an object"),
        ({"messages": turns(critic="Q")}, "line 1 of the chat template: 'No'"),
    ]
    source = template(refuses="m.role == 'critic'")
    answers = ask(run, build_dir, model[0], [request(source, **members) for members, _ in cases])
    for (_, cause), answer in zip(cases, answers, strict=True):
        assert cause in answer["error"]
