"""JSON Schema, against the jsonschema library."""

import datetime
import decimal
import enum
import json
import math
import random
import uuid
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest


def record(required=None, **properties):
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required}


def string(**keywords):
    return {"type": "string", **keywords}


def array(items, **keywords):
    return {"type": "array", "items": items, **keywords}


INTEGER, NULL = {"type": "integer"}, {"type": "null"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
ZOD_EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@"
    r"([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: Annotated[int, pydantic.Field(gt=0, le=9)]


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    weight: Annotated[float, pydantic.Field(gt=0, lt=99.5)]


class Owner(pydantic.BaseModel):
    id: uuid.UUID
    name: Annotated[str, pydantic.Field(pattern=r"^[A-Z][a-z]*$", min_length=2, max_length=9)]
    born: datetime.date | None
    seen: datetime.datetime
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    place: tuple[float, bool]
    paints: dict[Colour, int] = {}
    friends: list["Owner"] = []


OWNER = Owner(
    id=uuid.UUID(int=77),
    name="Ada",
    born=datetime.date(2000, 2, 29),
    seen=datetime.datetime(2024, 12, 31, 23, 59, 1, 500, datetime.UTC),
    pet=Dog(kind="dog", weight=0.25),
    place=(-1.5e-7, True),
    paints={Colour.GREEN: -3},
)

# A schema, then values. Each must match its grammar if and only if the library finds it valid.
CASES = {
    "anything": ({}, None, [1, {"a": [[], {}]}, 'é\n"😀'], -0.5),
    "pydantic": (
        Owner.model_json_schema(),
        OWNER.model_copy(update={"friends": [OWNER]}).model_dump(mode="json"),
        OWNER.model_copy(update={"name": "A"}).model_dump(mode="json"),
    ),
    "types": ({"type": ["integer", "null", "boolean"]}, 0, -12, None, False, 1.5, "1"),
    "enum": ({"enum": ['a"\\', None, 1.5, "@ws%s", "\n"]}, 'a"\\', None, 1.5, "@ws%s", "\n", "b"),
    "const": (record(a={"const": None}, b={"const": {"c": [1, "/"]}}), {"a": 1}),
    "filtered enum": (
        {"enum": ["a", "abc", 1, 7, None], "type": ["string", "number"], "maxLength": 2}
        | {"allOf": [{"maximum": 5}, {"enum": ["a", "abc", 1.0, 7]}]},
        *("a", "abc", 1, 7, None),
    ),
    "lengths": (string(minLength=2, maxLength=3), "a", "é😀", "\n\\\x01", "abcd"),
    "optional": (
        record([], a=INTEGER, b=NULL, c=INTEGER, never=False, neither={"not": {}}),
        *({}, {"c": 1}, {"a": 1, "c": 2}, {"b": 1}, {"never": 1}),
    ),
    "required": (record(["b", "z"], a=NULL, b=NULL), {"b": None, "z": [1]}, {"b": None}, {}),
    "extras": (
        record([], **{"": NULL, "a": NULL, "ab": NULL, 'é"': NULL, "b": NULL})
        | {"additionalProperties": INTEGER},
        *({"": 1}, {"a": 1}, {"ab": 1}, {'é"': 1}, {"é": 1, "abc": 2}, {"a": None, "c": 1}),
    ),
    "map": (
        {"additionalProperties": NULL, "propertyNames": {"pattern": "^[a-c]$"}}
        | {"minProperties": 1, "maxProperties": 2},
        *(dict.fromkeys(keys) for keys in ("", "a", "cb", "abc", "d")),
    ),
    "counts": (array(INTEGER, minItems=2, maxItems=3), [], [1], [1, 2], [1, 2, 3], [1] * 4),
    "no items": (array(False), [], [1]),
    "tuple": (
        array(NULL, prefixItems=[INTEGER, string()], minItems=1),
        *([], [1], [1, "a"], [1, "a", None, None], [1, None]),
    ),
    "old tuple": (DRAFT_7 | array([INTEGER, NULL], additionalItems=False), [], [1], [1, None, 1]),
    "allOf": (
        {"allOf": [record(a={"minimum": 3}), record(a=INTEGER | {"maximum": 5}, b=NULL)]},
        *({"a": a, "b": None} for a in (2, 3, 4.5, 5, 6)),
    ),
    "closed allOf": (
        {"allOf": [record(a=NULL) | {"additionalProperties": False}, record([], b=NULL)]},
        *({"a": None}, {"a": None, "b": None}),
    ),
    "anyOf beside properties": (
        record([], a=NULL, b=NULL) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        *(dict.fromkeys(keys) for keys in ("", "a", "b", "ab")),
    ),
    "oneOf": ({"oneOf": [INTEGER, string(), record(a=NULL), record(b=NULL)]}, 1, {"b": None}, {}),
    "recursion": (
        {"anyOf": [NULL, *(record(left={"$ref": "#"}, op={"const": op}) for op in "+-")]},
        json.loads('{"left":' * 18 + "null" + ',"op":"+"},"op":"-"}' * 9),
    ),
    "pointer": ({"$ref": "#/$defs/a~1b%20c", "$defs": {"a/b c": INTEGER}, "minimum": 0}, 1, -1),
    "pattern": (
        string(pattern=r'^(?:\d{2,3}|[^\sa-y"]\.)-?\w+?["\\\n]\u00e9$|^$'),
        *('12-a"é', "z._\\é", "日.a\né", "", "a.a\né", '1a"é'),
    ),
    "unanchored": (string(pattern="[a-c].[c-z]|^x"), "abc", "1a😀c2", "a\nc", "xy", "yx"),
    "pattern and lengths": (
        string(pattern="^x(ab)+$", minLength=4, maxLength=8),
        *("x" + "ab" * count for count in range(6)),
    ),
    "email": (string(format="email", pattern=ZOD_EMAIL), "a.b+c@mail.example.org", "a..b@c.de"),
    "date": (string(format="date"), "2024-02-29", "2100-02-29", "2023-04-31", "1999-12-31"),
    "ipv4": (string(format="ipv4"), "10.0.255.199", "256.1.1.1", "01.1.1.1"),
    "ipv6": (string(format="ipv6"), "::", "fe80::1:2", "1:2:3:4:5:6:7:8", "1::2::3"),
    "uri": (string(format="uri", maxLength=2083), "https://a.example:80/b%20c?d=e#f"),
    "duration": (string(format="duration"), "P1Y2M3DT4H5M6S", "PT5M", "P2W"),
    "fraction": ({"exclusiveMinimum": 0, "exclusiveMaximum": 1}, 0, 0.001, 1 - 2**-53, 1, 1.0),
    "old bounds": (
        {"$schema": "http://json-schema.org/draft-04/schema#", "type": "integer"}
        | {"minimum": -2, "exclusiveMinimum": True, "maximum": 2},
        *range(-3, 4),
    ),
}


def validator_of(schema):
    kind = jsonschema.validators.validator_for(schema)
    return kind(schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)


def spellings(value):
    plain = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return [plain, *(json.dumps(value, ensure_ascii=False, indent=indent) for indent in (None, 2))]


@pytest.mark.parametrize("name", CASES)
def test_replies_are_valid_and_valid_values_match(grammars, name):
    schema, *values = CASES[name]
    validator = validator_of(schema)
    texts = [text for value in values for text in spellings(value)]
    [answer] = grammars({"schema": schema, "texts": texts, "replies": 20})
    assert "error" not in answer
    assert answer["matches"] == [validator.is_valid(json.loads(text)) for text in texts]
    assert len(answer["replies"]) == 20
    for reply in answer["replies"]:
        validator.validate(json.loads(reply))
        if name == "pydantic":
            Owner.model_validate_json(reply)


def test_escapes_count_as_characters_and_spell_no_declared_name(grammars):
    length, names = grammars(
        {"schema": string(maxLength=1), "texts": [r'"\ud83d\ude00"', r'"\u00e9"', r'"\ud83d"']},
        {"schema": CASES["extras"][0], "texts": [r'{"\u0061":1}', r'{"c\u0061":1}']},
    )
    assert length["matches"] == [True, True, False]
    assert names["matches"] == [False, True]


def test_whitespace_and_digits_are_bounded(grammars):
    texts = ["[\n" + " " * 40 + "1]", "[\n" + " " * 41 + "1]", "[\n\n1]", "[1] ", f"[{'1' * 20}]"]
    [answer] = grammars({"schema": {}, "texts": [*texts, f"[0.{'1' * 21}]", "[1e100]"]})
    assert answer["matches"] == [True] + [False] * 6


def test_bounds_are_exact(grammars):
    rng = random.Random(2)
    bounds = [0, -0.0, 1, 9, 10, 99, 100, 0.1, 0.3, 1e-5, 1.999, 10.01, 120, 2**53 + 1, 2**63 - 1]
    bounds += [rng.randrange(10**size) / 10 ** rng.randrange(4) for size in range(1, 9)]
    bounds += [-bound for bound in bounds]
    requests, schemas = [], []
    for _ in range(300):
        low, high = sorted(rng.sample(bounds, 2))
        schema = {"type": rng.choice(["integer", "number"])}
        schema[rng.choice(["minimum", "exclusiveMinimum", "title"])] = low
        schema[rng.choice(["maximum", "exclusiveMaximum", "default"])] = high
        values = {math.floor(bound) + step for bound in (low, high, 0) for step in (-1, 0, 1)}
        if schema["type"] == "number":
            values |= {bound + step for bound in (low, high) for step in (-0.01, 0, 0.01)}
            values = {value for value in values if abs(value) < 2**52}
        texts = [f"{decimal.Decimal(str(value or 0)):f}" for value in values]
        texts = [text for text in texts if schema["type"] == "number" or "." not in text]
        requests.append({"schema": schema, "texts": texts, "replies": 4})
        schemas.append(schema)
    for schema, request, answer in zip(schemas, requests, grammars(*requests), strict=True):
        validator = jsonschema.Draft202012Validator(schema)
        valid = [validator.is_valid(json.loads(text)) for text in request["texts"]]
        if "error" in answer:
            assert "no text" in answer["error"] and not any(valid), schema
            continue
        assert answer["matches"] == valid, (schema, request["texts"])
        for reply in answer["replies"]:
            validator.validate(json.loads(reply))


def random_schema(rng, depth):
    """Keywords mixed with no regard for sense, so many of these are refused or allow nothing."""

    def part():
        return random_schema(rng, depth - 1) if depth else rng.choice([True, False, NULL, INTEGER])

    makers = {
        "type": lambda: rng.sample(["null", "integer", "number", "string", "array", "object"], 2),
        "enum": lambda: rng.sample([1, 2.5, "a", "bcd", None, [], {"a": 1}], 3),
        "pattern": lambda: rng.choice(["^a*$", "[b-z]", r"^\S{2}"]),
        "required": lambda: rng.sample("abc", rng.randrange(3)),
        "properties": lambda: {name: part() for name in rng.sample("abc", 2)},
        "$ref": lambda: "#/$defs/shared",
    }
    for name in "imum", "Length", "Items", "Properties":
        makers |= dict.fromkeys(["min" + name, "max" + name], lambda: rng.randrange(4))
    makers |= dict.fromkeys(["items", "additionalProperties", "propertyNames"], part)
    makers |= dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], lambda: [part(), part()])
    return {name: makers[name]() for name in rng.sample(list(makers), rng.randint(1, 4))}


def test_whatever_a_strict_conversion_takes_it_enforces(grammars):
    rng = random.Random(3)
    shared = {"$defs": {"shared": {"properties": {"a": {"$ref": "#"}}, "maxLength": 2}}}
    schemas = [random_schema(rng, 2) | shared for _ in range(600)]
    answers = grammars(*({"schema": schema, "replies": 4} for schema in schemas))
    assert sum("error" not in answer for answer in answers) > 300
    for schema, answer in zip(schemas, answers, strict=True):
        error = answer.get("error", "no text")
        assert "no text" in error or "cannot be enforced" in error, schema
        for reply in answer["replies"]:
            assert validator_of(schema).is_valid(json.loads(reply)), (schema, reply)


def test_a_model_writes_valid_replies(quern, tiny_model):
    schema = record(pet=Dog.model_json_schema(), tags=array(string(maxLength=5), maxItems=3))
    out = quern("run", tiny_model(), "-t", 1, "-j", json.dumps(schema), "-st", "-p", "a").out
    jsonschema.validate(json.loads(out), schema)


UNENFORCED = [
    ("uniqueItems", array(INTEGER, uniqueItems=True)),
    ("multipleOf", record(a=INTEGER | {"multipleOf": 3})),
    ("not", {"not": INTEGER}),
    ("if", {"if": INTEGER, "then": NULL}),
    ("patternProperties", {"patternProperties": {"^a": NULL}, "additionalProperties": False}),
    ("oneOf", {"oneOf": [INTEGER, {"type": "number"}]}),
    ("$ref", {"$ref": "other.json"}),
    ("$ref", {"$ref": "#/$defs/missing"}),
    ("$ref", {"$ref": "#"}),
    ("$ref", array({"$id": "item.json", "type": "array", "items": {"$ref": "#"}})),
    ("type", {"type": "str"}),
    ("required", record(a=string(required=True))),
    ("maxLength", string(maxLength="9")),
    ("minProperties", {"minProperties": 2}),
    ("pattern", string(pattern="^a+b+$", maxLength=9)),
    *(("pattern", string(pattern=p)) for p in ["(?=a)", r"(a)\1", "[a", "a)", "\\", "(" * 99999]),
]


def test_only_a_strict_conversion_refuses_a_keyword(grammars):
    strict = grammars(*({"schema": schema} for _, schema in UNENFORCED))
    loose = grammars(*({"schema": schema, "loose": True, "replies": 1} for _, schema in UNENFORCED))
    for (keyword, _), refusal, answer in zip(UNENFORCED, strict, loose, strict=True):
        assert f"the JSON schema: {keyword} cannot be enforced" in refusal["error"]
        json.loads(answer["replies"][0])


def chain(count, link):
    parts = {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(count)}
    return {"$ref": "#/$defs/0", "$defs": parts | {str(count): NULL}}


def test_faults_and_limits_are_named(grammars):
    faults = [
        ('{"type": ', "cut short"),
        ("[]", "not an object"),
        ('{"items":' * 100000, "nesting too deep"),
        (string(description="a" * (4 << 20)), "larger than 4 MiB"),
        (string(pattern="." * 100000), "larger than 4 MiB"),
        (record(a={"$ref": "#"}), "no text of finite length"),
        (INTEGER | {"minimum": 0.2, "maximum": 0.8}, "no text of finite length"),
        (chain(40, lambda ref: {"allOf": [ref, ref]}), "cannot be enforced"),
        (chain(30, lambda ref: {"allOf": [ref, ref]}), "steps to convert"),
        (chain(40, lambda ref: {"anyOf": [ref, NULL]}), "parts apply to one value"),
    ]
    answers = grammars(*({"schema": schema} for schema, _ in faults))
    for (_, message), answer in zip(faults, answers, strict=True):
        assert message in answer["error"]


def test_large_schemas(grammars):
    arguments = record(["p9"], **{f"p{i}": string(maxLength=100000) for i in range(20)})
    tools = {"anyOf": [record(name={"const": f"t{i}"}, arguments=arguments) for i in range(60)]}
    calls = [{"name": "t59", "arguments": {"p9": "a" * size}} for size in (100000, 100001)]
    many, deep, wide = grammars(
        {"schema": tools, "texts": [json.dumps(call) for call in calls]},
        {"schema": chain(5000, array), "texts": ["[" * 5000 + "null" + "]" * 5000]},
        {"schema": {"enum": [f"v{i}" for i in range(20000)]}, "texts": ['"v19999"', '"v20000"']},
    )
    assert many["matches"] == wide["matches"] == [True, False]
    assert deep["matches"] == [True]
