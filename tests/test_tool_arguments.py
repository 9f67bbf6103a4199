"""Arguments that are written one by one: Qwen3.5's tags, and Gemma 4's bare JSON."""

import itertools

import jsonschema
import pytest
from reply_formats import END, FORMATS, REQUIRED, Reply, tagged

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def branch(kind, **properties):
    return record(["kind", *properties], kind={"const": kind}, **properties)


def orders(**values):
    return [dict(order) for order in itertools.permutations(values.items())]


OPEN, WAIT = branch("open", id=STRING), branch("wait", ms=INTEGER)
BOTH = [*orders(kind="open", id="123"), *orders(kind="wait", ms=5)]
NEITHER = [{}, {"kind": "open"}, {"kind": "wait", "ms": "soon"}, {"kind": "stop", "ms": 5}]
ROW = record(["name"], name=STRING, tags={"type": "array", "items": {"enum": ["a b", 2]}})

# A tool's parameters, arguments that pass them, and arguments that do not.
CASES = {
    "order": (
        record(["path"], path=STRING, offset=INTEGER, limit=INTEGER),
        [*orders(path="1", offset=90, limit=5), {"path": ""}],
        [{"limit": 5}, {"path": "a", "other": 1}],
    ),
    "anyOf": ({"anyOf": [OPEN, WAIT]}, BOTH, NEITHER),
    "oneOf": (
        {"oneOf": [{"$ref": "#/$defs/open"}, WAIT], "$defs": {"open": OPEN}},
        BOTH,
        NEITHER,
    ),
    "one key of two types": (
        {"anyOf": [OPEN, branch("wait", id=INTEGER, mode={"enum": ["1", 2]})]},
        [*orders(kind="open", id="123"), *orders(kind="wait", id=123, mode="1")],
        NEITHER,
    ),
    "allOf": (
        {"allOf": [{"$ref": "#/$defs/a"}, record(["b"], b=INTEGER)], "$defs": {"a": OPEN}},
        orders(kind="open", id="true", b=1),
        [{"b": 1}],
    ),
    "if": (
        record(a=STRING) | {"if": record(["a"]), "then": record(["b"], b=STRING)},
        [{}, *orders(a="1", b="2")],
        [{"a": "1"}],
    ),
    "not": (
        record(a=STRING, b=INTEGER) | {"not": record(["a"], a={"const": "x"})},
        [{"a": "1", "b": 1}],
        [{"a": "x"}],
    ),
    "map": ({"additionalProperties": STRING}, [{}, {"a": "1", "b c": "null", "é/{d}": ""}], []),
    "map beside properties": (
        record(a=STRING) | {"additionalProperties": INTEGER},
        orders(a="1", ab=2),
        [{"b": "x"}],
    ),
    "patterns": (
        {"patternProperties": {"^n": INTEGER, "^s": STRING}, "additionalProperties": False},
        orders(n1=1, s1="1"),
        [{"n": "x"}, {"x": 1}],
    ),
    "nested": (
        record(rows={"type": "array", "items": ROW}, index={"additionalProperties": STRING}),
        [
            {"rows": [{"tags": ["a b", 2], "name": 'say "x"\n'}, {"name": ""}]},
            {"index": {"12:30": "a", "https://a.example/b": "c, d"}},
        ],
        [{"rows": [{"tags": []}]}, {"rows": [{"name": "", "tags": ["a"]}]}],
    ),
    "limited strings": (
        record(
            id=STRING | {"pattern": "^[0-9]+$"},
            text=STRING | {"minLength": 2, "maxLength": 5},
            day=STRING | {"format": "date"},
        ),
        [{"id": "12", "text": '"\\\n<', "day": "2024-02-29"}],
        [{"id": "x"}, {"text": "a"}, {"text": "abcdef"}, {"day": "2023-02-29"}],
    ),
}


def declared(parameters, strict):
    function = {"name": "act", "strict": strict, "parameters": parameters}
    return {"tools": [{"type": "function", "function": function}]}


@pytest.fixture(params=["control", "text"])
def replies(request, reply_models):
    return reply_models(request.param)


@pytest.mark.parametrize("name", ["qwen3.5", "gemma4"])
@pytest.mark.parametrize("case", CASES)
def test_valid_arguments_can_be_written_and_are_read_back(replies, name, case):
    parameters, valid, invalid = CASES[case]
    validator, form = jsonschema.Draft202012Validator(parameters), FORMATS[name]
    assert all(map(validator.is_valid, valid))
    options = [
        declared(parameters, False),
        declared(parameters, False) | {"tool_choice": REQUIRED},
        declared(parameters, True) | {"tool_choice": REQUIRED},
    ]

    def ask(arguments, options):
        tokens = [replies.tokens(form.write([("act", x)]) + END) for x in arguments]
        return replies.ask([{**options, "template": form.template, "tokens": x} for x in tokens])

    for own in options:
        answers = [(reply, reply.allows) for reply in ask(valid, own)]
        assert answers == [(Reply(calls=[("act", x)]), True) for x in valid]
    assert not any(reply.calls and reply.allows for reply in ask(invalid, options[-1]))


@pytest.mark.parametrize("name", ["qwen3.5", "gemma4"])
@pytest.mark.parametrize("case", ["anyOf", "oneOf", "limited strings"])
def test_sampled_arguments_are_valid(reply_models, name, case):
    parameters = CASES[case][0]
    options = declared(parameters, True) | {"tool_name": "act", "prompt": "<think></think>"}
    requests = [{**options, "template": FORMATS[name].template, "seed": n} for n in range(8)]
    for reply in reply_models("control").ask(requests):
        [(_, arguments)] = reply.calls
        jsonschema.validate(arguments, parameters)


def test_an_argument_comes_only_once(replies):
    text = FORMATS["gemma4"].write([("act", {"a": 1, "b": 2})]).replace("b:", "a:")
    options = declared(record(a=INTEGER, b=INTEGER), False)
    assert not replies.read(text, "gemma4", tool_choice=REQUIRED, **options).allows


def test_a_tag_may_hold_one_of_python_s_literals(replies):
    parameters = record(a={"type": "boolean"}, b={"enum": [None, False]}, c=STRING)
    text = tagged("act", {"a": "True", "b": "None", "c": "False"})
    reply = replies.read(text, "qwen3.5", tool_choice=REQUIRED, **declared(parameters, True))
    assert (reply.calls, reply.allows) == ([("act", {"a": True, "b": None, "c": "False"})], True)


@pytest.mark.parametrize("name", ["qwen3", "qwen3.5", "gemma4"])
def test_a_tool_with_no_properties_takes_no_arguments(replies, name):
    for arguments in {}, {"a": 1}:
        text = FORMATS[name].write([("act", arguments)])
        reply = replies.read(text, name, tool_choice=REQUIRED, **declared(record(), False))
        assert reply.allows == (not arguments)
