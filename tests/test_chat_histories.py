"""Odd histories, and the turns that a template sees for them."""

import json

import pytest
from chat_driver import ask, request

TOOLS = [{"type": "function", "function": {"name": "f", "description": "A tool"}}]
MISSING = "[No result.]"
# One line for each turn, with its role, content and calls' arguments.
LINES = (
    "{{ tools | tojson }}\n{% for m in messages %}RULES{{ ([m.role, m.content or '']"
    " + m.tool_calls | map(attribute='function.arguments') | list) | tojson }}\n{% endfor %}"
)
MISTRAL = (
    "{% if m.role in ('user', 'assistant') and not m.tool_calls %}"
    "{% set turns = messages[: loop.index0] | selectattr('role', 'in', ('user', 'assistant'))"
    " | rejectattr('tool_calls') | list %}"
    "{% if (m.role == 'user') != (turns | length is even) or (m.role != 'user' and not m.content)"
    " %}{{ raise_exception('No') }}{% endif %}{% endif %}"
)


def refusing(condition):
    return "{% if " + condition + " %}{{ raise_exception('No') }}{% endif %}"


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(*ids, content=None):
    calls = [
        {"id": each, "function": {"name": "f", "arguments": json.dumps({"n": number})}}
        for number, each in enumerate(ids)
    ]
    return said("assistant", content, tool_calls=calls)


def result(call, content):
    return said("tool", content, tool_call_id=call)


@pytest.fixture
def render(run, build_dir, tiny_model):
    def render_one(source, messages, **members):
        [answer] = ask(
            run, build_dir, tiny_model(), [request(source, messages=messages, **members)]
        )
        return answer.get("text", answer.get("error"))

    return render_one


ASK, Q = said("user", "Q"), ["user", "Q"]
ONE, TWO = ["assistant", "", {"n": 0}], ["assistant", "", {"n": 0}, {"n": 1}]
X, Y = ["tool", "X"], ["tool", "Y"]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
UNSEEN = "[There is an image here, which you cannot see: you read only text.]"

# The template's rules, the messages, and the turns that it must see.
HISTORIES = {
    "results out of order": (
        "",
        [ASK, calling("a", "b"), result("b", "Y"), ASK, result("a", "X")],
        [Q, TWO, X, Y, Q],
    ),
    "a missing result": (
        "",
        [ASK, calling("a", "b"), result("b", "Y")],
        [Q, TWO, ["tool", MISSING], Y],
    ),
    "one id twice": (
        "",
        [ASK, calling("a", "a"), result("a", "X"), result("a", "Y")],
        [Q, TWO, X, Y],
    ),
    "one id in two turns": (
        "",
        [ASK, calling("a"), ASK, calling("a"), result("a", "X")],
        [Q, ONE, ["tool", MISSING], Q, ONE, X],
    ),
    "two results of one call": (
        "",
        [ASK, calling("a", "b"), result("a", "X"), result("a", "Z"), result("b", "Y")],
        [Q, TWO, ["tool", "X\n\nZ"], Y],
    ),
    "no ids": (
        "",
        [ASK, calling(None, "b"), result("b", "Y"), said("tool", "X")],
        [Q, TWO, X, Y],
    ),
    "a result of no call": (
        "",
        [ASK, calling("a"), result("z", "Z"), result("a", "X")],
        [Q, ONE, X, ["user", "[The result of an earlier call: z]\nZ"]],
    ),
    "a result that a template wants a call for": (
        refusing("m.role == 'tool' and not loop.previtem.tool_calls"),
        [ASK, result("z", "Z")],
        [Q, ["user", "[The result of an earlier call: z]\nZ"]],
    ),
    "a late result": (
        "",
        [ASK, calling("a"), ASK, calling("b"), result("b", "Y"), result("a", "X")],
        [Q, ONE, X, Q, ONE, Y],
    ),
    "text after calls": (
        "",
        [ASK, calling("a"), said("assistant", "A"), result("a", "X")],
        [Q, ["assistant", "A", {"n": 0}], X],
    ),
    "legacy calls": (
        "",
        [
            said("assistant", None, function_call={"name": "f", "arguments": '{"n": 0}'}),
            said("function", "X", name="f"),
        ],
        [ONE, X],
    ),
    "a custom call": (
        "",
        [said("assistant", None, tool_calls=[{"custom": {"name": "f", "input": "a\nb"}}])],
        [["assistant", "", {"input": "a\nb"}]],
    ),
    "names, refusals and empty lists": (
        "",
        [said("user", "Q", name="Ann"), said("assistant", None, refusal="No."), said("user", [])],
        [["user", "Q"], ["assistant", "No."], ["user", ""]],
    ),
    "names that tell nothing apart": (
        "",
        [said("user", "Q", name="user"), *[said("assistant", "A", name="geo"), ASK] * 2],
        [Q, *[["assistant", "A"], Q] * 2],
    ),
    "several users": (
        "",
        [said("user", text, name=name) for name, text in [("Ann", "Q"), ("Bo", "R"), ("Cy", "")]],
        [["user", "Ann: Q"], ["user", "Bo: R"], ["user", ""]],
    ),
    "several assistants": (
        "",
        [ASK, *(said("assistant", "A", name=name) for name in ("geo", "geo", "sum")), ASK],
        [
            ["user", "Q\n\n[The next reply is by geo.]"],
            *[["assistant", "A"]] * 2,
            ["user", "[The next reply is by sum.]"],
            ["assistant", "A"],
            Q,
        ],
    ),
    "an earlier image": ("", [said("user", [IMAGE]), ASK], [["user", UNSEEN], Q]),
    "an agent's image": (
        "",
        [calling("a"), result("a", [IMAGE]), said("user", [IMAGE])],
        [ONE, ["tool", UNSEEN], ["user", UNSEEN]],
    ),
    "a greeting and two answers": (
        MISTRAL,
        [said("assistant", "A"), said("assistant", "B"), ASK],
        [["user", ""], ["assistant", "A\n\nB"], Q],
    ),
    "an interrupted call": (
        MISTRAL,
        [ASK, calling("a"), ASK],
        [Q, ONE, ["tool", MISSING], ["assistant", "..."], Q],
    ),
    "only a system turn": (
        refusing("'user' not in messages | map(attribute='role') | list"),
        [said("system", "S")],
        [["system", "S"], ["user", ""]],
    ),
    "text that a template takes for its own": (
        refusing("'<|x|>' in m.content | default('')"),
        [said("assistant", "<|x|>"), ASK],
        [["assistant", "<|x|>"], Q],
    ),
    "a system turn that is shown only before a question": (
        "{% if m.role == 'system' and messages[-1].role != 'user' %}{% continue %}{% endif %}",
        [said("system", "S"), ASK, calling("a"), result("a", "X")],
        [["user", "S\n\nQ"], ONE, X],
    ),
    "text beside a call, where turns alternate": (
        MISTRAL + refusing("m.content and m.tool_calls"),
        [ASK, calling("a", content="A"), result("a", "X")],
        [["user", "Q\n\n[The assistant then says:]\nA"], ONE, X],
    ),
}


@pytest.mark.parametrize(("rules", "sent", "seen"), HISTORIES.values(), ids=HISTORIES)
def test_the_turns_that_a_template_sees(render, rules, sent, seen):
    text = render(LINES.replace("RULES", rules), sent, tools=TOOLS)
    assert [json.loads(line) for line in text.splitlines()] == [TOOLS, *seen]


def test_a_result_that_comes_after_a_later_answer_names_its_call(render):
    sent = [ASK, calling("a"), ASK, said("assistant", "Wait."), result("a", "X")]
    *_, last = json.loads(render("{{ messages | tojson }}", sent))
    assert last["role"] == "user" and last["content"].endswith("]\nX")
    assert json.dumps(json.dumps({"n": 0})) in last["content"]


def test_each_call_gets_an_id_of_its_own(render):
    sent = [calling("a", "a"), result("a", "X"), result("a", "Y"), calling(None), said("tool", "Z")]
    seen = json.loads(render("{{ messages | tojson }}", sent))
    ids = [call["id"] for turn in seen for call in turn.get("tool_calls", [])]
    assert len(set(ids)) == 3
    assert ids == [turn["tool_call_id"] for turn in seen if turn["role"] == "tool"]


@pytest.mark.parametrize(
    "arguments",
    [
        '{"z": 1.0, "a": 1e-7, "m": [2.50, -0, 7E+2], "": "", "n": null}',
        '{"a": 12345678901234567890, "b": {"c": -123456789012345678901234567890}, "d": "1"}',
    ],
)
def test_values_keep_their_spelling(render, arguments):
    source = "{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}"
    source += "{{ c.function.arguments | tojson }}{% endfor %}{% endfor %}"
    for written in json.dumps(arguments), arguments:
        sent = '[{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": '
        assert render(source, sent + written + "}}]}]") == arguments


def test_a_role_that_the_template_drops_is_refused_by_name(render):
    source = "{% for m in messages if m.role != 'critic' %}{{ m.role, m.content }}{% endfor %}"
    assert render(source, [said("judge", "J")]) == "('judge', 'J')"
    assert "no place for the role 'critic'" in render(source, [ASK, said("critic", "C")])


def test_a_prefill_has_no_label(render):
    messages = [ASK, said("assistant", "A", name="geo"), ASK, said("assistant", "It", name="sum")]
    assert render("{% for m in messages %}{{ m.content }}|{% endfor %}", messages) == "Q|A|Q|It"


@pytest.mark.parametrize(
    ("content", "seen"),
    [
        ("End with </think>.", None),
        ("Like `</think>`, or </think>\nso", None),
        ("As in\n<think>\nSo\n</think>\nA", None),
        ("So\n</think>A", "A"),
        ("So.</think>A", "A"),
        ("<think>So </think>End with </think>.", "End with </think>."),
    ],
)
def test_a_reply_that_mentions_the_end_of_reasoning_stays_whole(render, content, seen):
    source = "{% for m in messages %}{{ m.content.split('</think>')[-1] }}{% endfor %}"
    assert render(source, [said("assistant", content), ASK]) == f"{seen or content}Q"
    assert render(source, [ASK, said("assistant", content)]) == f"Q{seen or content}"


def turns_with(turn, opening):
    return "{% for m in messages %}" + turn + "|{% endfor %}" + opening


THINKING = "{{ '<think>\n' ~ m.thinking ~ '\n</think>' if m.role == 'assistant' }}{{ m.content }}"
BEFORE_CALLS = "{{ '[T]' ~ m.thinking ~ '[/T]' if m.tool_calls }}{{ m.content, m.tool_calls }}"
OPENS = "{{ '<think>\n' if add_generation_prompt }}"


@pytest.mark.parametrize(
    ("source", "last", "end"),
    [
        (turns_with(THINKING, ""), {"reasoning_content": "So"}, "Q|<think>\nSo"),
        (turns_with(THINKING, OPENS), {"content": "<think>\nSo"}, "Q|<think>\nSo"),
        (turns_with(THINKING, ""), {"thinking": "So", "content": "A"}, "<think>\nSo\n</think>A"),
        (turns_with("{{ m.content }}", OPENS), {"reasoning_content": "So"}, "Q|<think>\nSo"),
        (turns_with(BEFORE_CALLS, ""), {"reasoning_content": "So"}, "|[T]So"),
        (turns_with("{{ m.content }}", ""), {"reasoning_content": "So"}, "Q|"),
    ],
)
def test_reasoning_is_continued(render, source, last, end):
    assert render(source, [ASK, said("assistant", "") | last]).endswith(end)


def test_a_long_history_of_calls_is_paired_in_linear_time(render):
    ids = [f"c{number}" for number in range(20000)]
    sent = [calling(*ids), *(result(each, each + ",") for each in reversed(ids))]
    source = "{% for m in messages %}{{ m.content }}{{ m.tool_calls | tojson if m.tool_calls }}"
    assert render(source + "{% endfor %}", sent).endswith(",".join(ids) + ",")
