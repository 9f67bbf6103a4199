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


def exact_if_whole(text):
    """A float would round 6e30 to what is no multiple of 60."""
    number = decimal.Decimal(text)
    return int(number) if number == number.to_integral_value() else float(text)


def record(required=None, **properties):
    required = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": required}


def string(**keywords):
    return {"type": "string", **keywords}


def array(items, **keywords):
    return {"type": "array", "items": items, **keywords}


INTEGER, NULL = {"type": "integer"}, {"type": "null"}
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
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
    paints: dict[Colour, Annotated[int, pydantic.Field(ge=-(2**31), lt=2**31)]] = {}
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
    "pattern and a large length": (
        string(pattern="^[a-z]+(-[a-z]+)*$", minLength=3, maxLength=5000),
        *("ab", "a-b", "a--b", "ab-" * 1666 + "ab", "ab-" * 1666 + "abc"),
    ),
    "lookahead": (
        string(pattern=r"^(?=.*\d)(?!.*__)[a-z0-9_]{3,}$", maxLength=6),
        *("ab1", "abc", "a__1", "a_b_1", "1", "abcdef1"),
    ),
    "inner anchors": (string(pattern="(^|b)a+(c|$)"), "a", "dbaacd", "ca", "bab"),
    "untyped": ({"properties": {"a": NULL}, "minimum": 3}, {"a": None}, {"a": 1}, 4, 2, "x", []),
    "beside a reference": (
        DRAFT_7 | array({"$ref": "#/definitions/a", "maximum": 0}, definitions={"a": INTEGER}),
        *([1], ["a"]),
    ),
    "multiples": (INTEGER | {"multipleOf": 60, "maximum": 600}, 0, -120, 600, 660, 90),
    "unique": (
        array({"enum": ["a", "b", 1, 1.0]}, uniqueItems=True, minItems=2),
        *(["b", "a"], ["a"], ["a", 1, "b"], ["a", "b", "a"], [1, 1]),
    ),
    "email": (string(format="email", pattern=ZOD_EMAIL), "a.b+c@mail.example.org", "a..b@c.de"),
    "date": (string(format="date"), "2024-02-29", "2100-02-29", "2023-04-31", "1999-12-31"),
    "ipv4": (string(format="ipv4"), "10.0.255.199", "256.1.1.1", "01.1.1.1"),
    "ipv6": (string(format="ipv6"), "::", "fe80::1:2", "1:2:3:4:5:6:7:8", "1::2::3"),
    "uri": (string(format="uri", maxLength=2083), "https://a.example:80/b%20c?d=e#f"),
    "duration": (string(format="duration"), "P1Y2M3DT4H5M6S", "PT5M", "P2W"),
    "fraction": ({"exclusiveMinimum": 0, "exclusiveMaximum": 1}, 0, 0.001, 1 - 2**-53, 1, 1.0),
    "old bounds": (
        DRAFT_4 | INTEGER | {"minimum": -2, "exclusiveMinimum": True, "maximum": 2},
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
        validator.validate(json.loads(reply, parse_float=exact_if_whole))
        if name == "pydantic":
            Owner.model_validate_json(reply)


def test_escapes_count_as_characters_and_spell_no_declared_name(grammars):
    length, names = grammars(
        {"schema": string(maxLength=1), "texts": [r'"\ud83d\ude00"', r'"\u00e9"', r'"\ud83d"']},
        {"schema": CASES["extras"][0], "texts": [r'{"\u0061":1}', r'{"c\u0061":1}']},
    )
    assert length["matches"] == [True, True, False]
    assert names["matches"] == [False, True]


def test_white_space_is_bounded_but_may_come_between_any_two_tokens(grammars):
    fitting = ['{ "a" : [ 1 , 2 ] ,\r\n\t"b":\n\n3\n}', "[\n" + " " * 80 + "1]"]
    others = ["[\n" + " " * 81 + "1]", "[\n\n\n1]", "[1] "]
    [answer] = grammars({"schema": {}, "texts": fitting + others})
    assert answer["matches"] == [True] * 2 + [False] * 3


def test_properties_come_in_any_order_but_only_once(grammars):
    names = [f"p{i}" for i in range(300)]
    schema = record(names[::3], **dict.fromkeys(names, INTEGER))
    random.Random(1).shuffle(names)
    orders = [names, [*names, names[7]], [name for name in names if name != "p3"], [*names, "q"]]
    texts = ["{" + ",".join(f'"{name}":1' for name in order) + "}" for order in orders]
    [answer] = grammars({"schema": schema, "texts": texts})
    assert answer["matches"] == [True, False, False, False]


def test_only_an_object_that_lists_properties_is_closed(grammars):
    listing = record([], a=NULL)
    schemas = [
        (listing, False),
        (listing | {"additionalProperties": True}, True),
        (listing | {"unevaluatedProperties": INTEGER}, True),
        ({"allOf": [listing, {"$ref": "other.json"}]}, True),
        (record(), True),
        ({"not": {"required": ["a"]}}, True),
        ({"if": record(a=NULL), "then": record(c=NULL)}, True),
    ]
    requests = [{"schema": schema, "loose": True, "texts": ['{"b":1}']} for schema, _ in schemas]
    assert [x["matches"] for x in grammars(*requests)] == [[is_open] for _, is_open in schemas]


@pytest.mark.parametrize(
    ("schema", "texts"),
    [
        (INTEGER, ["1.0", "1e3", "-1.5E+03", "1" * 40, "1.5", "1e-1", "1.25e1"]),
        (INTEGER | {"maximum": 1500}, ["1500.0", "1.5e3", "15e2", "2e3", "1.501e3", "-1e+22"]),
        (DRAFT_4 | INTEGER, ["1", "1.0", "1e3"]),
        ({"type": "number"}, ["1e308", "5e-324", "0." + "3" * 40, "-0.0", "1" * 40]),
        ({"exclusiveMinimum": 0}, ["5e-324", "1e-400", "0e5", "0." + "0" * 30 + "1", "1E300"]),
        ({"enum": [0, 1500, -0.025]}, ["0.0", "1500.00", "1.5e+03", "-2.5e-2", "-0.0250", "15"]),
        ({"multipleOf": 0.25}, ["1.75", "1.7500", "2.5e-1", "1e2", "0.3", "1e-1"]),
        ({"const": "é/😀<"}, ['"é/😀<"', r'"\u00E9\/\ud83d\ude00\u003c"', r'"\u00e8/😀<"']),
        ({"const": {"a": [1], "b": 2}}, ['{"b": 2.0, "a": [ 1 ]}', '{"b": 2}']),
        (string(pattern="^[^a]$"), [r'"\u0001"', r'"\u003c"', r'"\u0061"', r'"\udbff\udfff"']),
    ],
)
def test_each_spelling_of_a_value_matches(grammars, schema, texts):
    [answer] = grammars({"schema": schema, "texts": texts})
    assert answer["matches"] == [validator_of(schema).is_valid(json.loads(x)) for x in texts]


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
        texts += [f"{decimal.Decimal(text).normalize():e}" for text in texts]
        texts += [decimal.Decimal(text).to_eng_string() for text in texts if "e-" in text]
        texts = [text for text in texts if "e" not in text or abs(float(text)) < 2**52]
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
            value = json.loads(reply)
            validator.validate(value if abs(value) < 2**52 else int(decimal.Decimal(reply)))


def test_a_model_writes_valid_replies(quern, tiny_model):
    schema = record(pet=Dog.model_json_schema(), tags=array(string(maxLength=5), maxItems=3))
    out = quern("run", tiny_model(), "-t", 1, "-j", json.dumps(schema), "-st", "-p", "a").out
    jsonschema.validate(json.loads(out), schema)


# Each has a valid value, which a loose conversion must allow.
UNENFORCED = [
    ("uniqueItems", array(INTEGER, uniqueItems=True), [1, 2]),
    ("multipleOf", record(a=INTEGER | {"multipleOf": 999983}), {"a": 999983}),
    ("not", {"not": {"const": [1]}}, [2]),
    ("additionalProperties", {"not": {"additionalProperties": NULL}}, {"a": 1}),
    ("contains", {"contains": NULL, "minContains": 2}, [None, 1, None]),
    ("unevaluatedItems", {"prefixItems": [NULL], "unevaluatedItems": False}, [None]),
    ("dependentRequired", {"dependentRequired": {str(i): ["a"] for i in range(99)}}, {"b": 1}),
    ("format", string(format="regex"), "(a)+"),
    ("$ref", {"$ref": "other.json"}, 1),
    ("$ref", {"$ref": "#/$defs/missing"}, 1),
    ("$ref", {"$ref": "#"}, 1),
    ("$ref", array({"$id": "item.json", "type": "array", "items": {"$ref": "#"}}), [[]]),
    ("type", {"type": "str"}, "a"),
    ("required", record(a=string(required=True)), {"a": ""}),
    ("maxLength", string(maxLength="9"), "a"),
    ("minProperties", {"minProperties": 2}, {"a": 1, "b": 1}),
    ("pattern", string(pattern="a.{20}$", maxLength=99), "a" * 30),
    (
        "patternProperties",
        {"patternProperties": {r"(a)\1": NULL}, "additionalProperties": False},
        {"aa": None},
    ),
    *(
        ("pattern", string(pattern=pattern), "aa")
        for pattern in ["(?<=a)", r"(a)\1", "[a", "a)", "\\", "(" * 99999, "a?" * 99999]
    ),
]


def test_only_a_strict_conversion_refuses_a_keyword(grammars):
    strict = grammars(*({"schema": schema} for _, schema, _ in UNENFORCED))
    loose = grammars(
        *(
            {"schema": schema, "loose": True, "replies": 1, "texts": [json.dumps(value)]}
            for _, schema, value in UNENFORCED
        )
    )
    for (keyword, schema, _), refusal, answer in zip(UNENFORCED, strict, loose, strict=True):
        assert f"the JSON schema: {keyword} cannot be enforced" in refusal.get("error", ""), schema
        assert answer["matches"] == [True], schema
        json.loads(answer["replies"][0])


def test_a_loose_conversion_takes_what_authors_mean(grammars):
    overlapping, nullable = grammars(
        {"schema": {"oneOf": [INTEGER, {"type": "number"}]}, "loose": True, "texts": ["1", '""']},
        {"schema": string(nullable=True), "loose": True, "texts": ["null", "1"]},
    )
    assert overlapping["matches"] == nullable["matches"] == [True, False]


def chain(count, link):
    parts = {str(i): link({"$ref": f"#/$defs/{i + 1}"}) for i in range(count)}
    return {"$ref": "#/$defs/0", "$defs": parts | {str(count): NULL}}


def test_faults_and_limits_are_named(grammars):
    faults = [
        ('{"type": ', "cut short"),
        ("[]", "not an object"),
        ('{"items":' * 100000, "nesting too deep"),
        (string(description="a" * (4 << 20)), "larger than 4 MiB"),
        ({"enum": [i + 0.5 for i in range(200000)]}, "its grammar would be larger than 4 MiB"),
        (record(a={"$ref": "#"}), "no text of finite length"),
        (INTEGER | {"minimum": 0.2, "maximum": 0.8}, "no text of finite length"),
        (chain(40, lambda ref: {"allOf": [ref, ref]}), "cannot be enforced"),
        (chain(30, lambda ref: {"allOf": [ref, ref]}), "steps to convert"),
        (chain(50, lambda ref: {"anyOf": [ref, NULL]}), "parts apply to one value"),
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
