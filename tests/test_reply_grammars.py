"""The grammars that hold a reply to its tools, its schema and its reasoning budget."""

import json

import jsonschema
import pytest
from reply_formats import FORMATS, REQUIRED, Reply, hermes, tagged, tool

STRING = {"type": "string"}
POINT = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}
ODD_NAME = 'say "@\\" é'


def tools(strict):
    return [
        tool(
            "draw",
            strict,
            ["label", "at", "code"],
            {"$defs": {"point": POINT}},
            size={"type": "integer", "minimum": 1, "maximum": 9},
            label=STRING,
            at={"$ref": "#/$defs/point"},
            note={"anyOf": [STRING, {"type": "null"}]},
            colour={"enum": ["red", 'gr"ün', 3]},
            code={"type": "string", **({"pattern": "^[A-C]{2}$"} if strict else {})},
        ),
        tool(ODD_NAME, strict, **{'a" | @b': {"type": "boolean"}}),
        {"type": "function", "function": {"name": "now", "strict": strict}},
    ]


@pytest.fixture(params=["control", "added"])
def replies(request, reply_models):
    return reply_models(request.param)


def sample(model, name, count=8, **options):
    template = FORMATS[name].template
    answers = model.ask([{**options, "template": template, "seed": n} for n in range(count)])
    assert all(isinstance(reply, Reply) and reply.allows for reply in answers), answers
    return answers


def check_calls(answers, declared):
    schemas = {x["function"]["name"]: x["function"].get("parameters", {}) for x in declared}
    for reply in answers:
        for name, arguments in reply.calls:
            jsonschema.validate(arguments, schemas[name])


@pytest.mark.parametrize("name", FORMATS)
def test_a_required_call_passes_its_schema(replies, name):
    for strict in True, False:
        answers = sample(replies, name, tools=tools(strict), tool_choice=REQUIRED)
        assert all(reply.calls and not reply.content for reply in answers), answers
        check_calls(answers, tools(strict))
    for wanted in "draw", ODD_NAME:
        answers = sample(replies, name, tools=tools(True), tool_name=wanted)
        assert [[name for name, _ in reply.calls] for reply in answers] == [[wanted]] * 8
        check_calls(answers, tools(True))


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("kind", ["control", "added", "text"])
def test_a_strict_tool_is_enforced_even_if_it_is_optional(reply_models, kind, name):
    form, declared = FORMATS[name], [tool("f", True, n={"type": "integer"}, s=STRING)]
    think, good = form.think.format("a <<b"), ("f", {"n": 1, "s": "<< <\nb"})

    def allows(text, **options):
        return reply_models(kind).read(think + text, name, tools=declared, **options).allows

    assert allows(form.say.format("1 << 2 [[a]] {b}"))
    assert allows(form.write([good]))
    assert not allows(form.write([("f", {"n": "one", "s": ""})]))
    assert allows(form.write([("g", good[1])])) == (name == "llama3")  # where that is plain JSON
    assert not allows(form.say.format("No"), tool_choice=REQUIRED)
    if form.calls[1] is not None:
        assert allows(form.write([good]) + "\n" * (not form.calls[2]), tool_choice=REQUIRED)
        assert allows(form.write([good, good]))
        assert not allows(form.write([good, good]), one_tool_call=1)
        assert not allows(form.write([good]) + "\n\nand then", one_tool_call=1)


@pytest.mark.parametrize("name", FORMATS)
def test_a_schema_holds_the_content_after_the_reasoning(replies, name):
    schema = {"properties": {"a": {"type": "string", "minLength": 3}}, "required": ["a"]}
    answers = sample(replies, name, 16, schema=schema, tools=tools(True))
    check_calls(answers, tools(True))
    for reply in answers:
        if not reply.calls:
            jsonschema.validate(json.loads(reply.content), schema)
    assert not all(reply.calls for reply in answers)


def test_a_grammar_holds_the_content_after_the_reasoning(replies):
    grammar = '# root\nroot ::= "\\n root\\"" [root] roots root?\nroots ::= "<think>"'
    content = '\n root"o'
    grammar = grammar if replies.kind == "added" else grammar.replace('"<think>"', '""')
    content += "<think>" * (replies.kind == "added")
    reply = replies.read("a</think>\n\n" + content * 2, "qwen3", prompt="<think>", grammar=grammar)
    assert reply == Reply(content * 2, "a")
    assert reply.allows
    assert not replies.read("a</think>\n\nb", "qwen3", prompt="<think>", grammar=grammar).allows


def test_closed_reasoning_cannot_start_again(replies):
    options = {"tools": tools(False), "tool_choice": REQUIRED}
    text = "<think>a</think>\n\n" + hermes("now", {})
    assert replies.read(text, "qwen3", **options).allows
    assert not replies.read(text, "qwen3", prompt="<think>\n\n</think>\n\n", **options).allows


@pytest.mark.parametrize("name", [name for name, form in FORMATS.items() if form.think])
def test_a_budget_ends_the_reasoning(replies, name):
    form = FORMATS[name]
    for size, fits in (3, True), (6, False):
        text = form.think.format("a" * size) + form.say.format("b") + "<|other|>"
        reply = replies.read(text, name, reasoning_budget=5)
        assert (reply, reply.allows) == (Reply("b", "a" * size), fits)


@pytest.mark.parametrize("name", ["qwen3", "gemma4", "mistral-args"])
@pytest.mark.parametrize("options", [{}, {"tools": [tool("f", True)]}])
def test_a_budget_does_not_force_reasoning_nor_miss_it(replies, name, options):
    def allows(text):
        return replies.read(text, name, reasoning_budget=2, **options).allows

    assert allows("<b>[1] is the answer") and allows("abab" + "<|other|>" * (not options))
    assert allows(FORMATS[name].write([("f", {})]))
    assert not allows("\n " + FORMATS[name].think.format("a long thought") + "b")


def test_a_budget_counts_characters_if_the_marker_is_no_token(reply_models):
    for size, fits in (20, True), (21, False):
        text = "a" * size + "</think>\n\nb"
        reply = reply_models("text").read(text, "qwen3", prompt="<think>", reasoning_budget=5)
        assert reply.allows == fits


@pytest.mark.parametrize(("name", "write"), [("qwen3", hermes), ("qwen3.5", tagged)])
def test_only_a_strict_tool_is_refused_over_a_keyword(replies, name, write):
    distinct = {"type": "array", "uniqueItems": True}
    text, options = write("f", {"n": [4]}), {"tool_choice": REQUIRED}
    assert replies.read(text, name, tools=[tool("f", n=distinct)], **options).allows
    error = replies.read(text, name, tools=[tool("f", True, n=distinct)], **options)
    assert "the tool 'f'" in error
    assert "uniqueItems cannot be enforced" in error


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tool_choice": REQUIRED}, "there are no tools"),
        ({"tools": tools(False), "tool_name": "other"}, "'other' is not among the tools"),
        ({"tools": {}}, "not a list"),
        ({"tools": [{"function": {}}]}, "a tool has no name"),
        ({"schema": {}, "grammar": "root ::= []"}, "cannot both be given"),
        ({"grammar": 'a ::= "a"'}, "no rule named root"),
        ({"grammar": '\nroot ::= ("a"'}, "line 2 of the grammar"),
    ],
)
def test_bad_options_are_named(reply_models, options, cause):
    assert cause in reply_models("added").read("", "qwen3", **options)
