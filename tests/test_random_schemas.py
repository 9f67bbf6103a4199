"""Random schemas and patterns, in both directions: valid values match, and replies are valid."""

import decimal
import fractions
import itertools
import json
import random
import re

from jsonschema import Draft202012Validator

TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
SCALARS = [None, True, False, 0, 1, 2, 3, -4, 2.5, 3e-05, 1e3, "", "a", "ab", "bcd", "é"]
PATTERNS = ["^a", "[b-z]", "^(?!b)[ab]{2}"]
SHARED = {"properties": {"a": {"$ref": "#"}}, "additionalProperties": True, "maxLength": 2}


def random_value(rng, depth=2):
    kind = rng.randrange(4) if depth else 0
    if kind < 2:
        return rng.choice(SCALARS)
    if kind == 2:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    names = rng.sample(["a", "b", "c", "ab"], rng.randrange(4))
    return {name: random_value(rng, depth - 1) for name in names}


def random_schema(rng, depth, is_open):
    """Keywords mixed with no regard for sense, so many of these are refused or allow nothing."""

    def part():
        leaves = [True, False, {"type": "null"}, {"type": "integer"}, {"required": ["a"]}]
        return random_schema(rng, depth - 1, is_open) if depth else rng.choice(leaves)

    def names():
        return rng.sample("abc", rng.randrange(3))

    makers = {
        "type": lambda: rng.sample(TYPES, rng.randint(1, 3)),
        "enum": lambda: rng.sample([*SCALARS, [], [2], {"a": 2, "b": None}], 4),
        "const": lambda: rng.choice(SCALARS),
        "pattern": lambda: rng.choice(PATTERNS),
        "multipleOf": lambda: rng.choice([2, 0.5]),
        "required": names,
        "properties": lambda: {name: part() for name in names()},
        "patternProperties": lambda: {pattern: part() for pattern in rng.sample(PATTERNS, 2)},
        "dependentRequired": lambda: {name: names() for name in names()},
        "dependentSchemas": lambda: {name: part() for name in names()},
        "$ref": lambda: "#/$defs/shared",
    }
    counts = ["min" + kind for kind in ("imum", "Length", "Items", "Properties")]
    counts += [name.replace("min", "max") for name in counts]
    makers |= dict.fromkeys([*counts, "exclusiveMinimum"], lambda: rng.randrange(4))
    makers |= dict.fromkeys(["items", "contains", "additionalProperties", "propertyNames"], part)
    makers |= dict.fromkeys(["not", "if"], part)
    makers |= dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], lambda: [part(), part()])
    chosen = rng.sample([*makers, "not", "oneOf", "properties", "required"], rng.randint(1, 4))
    schema = {name: makers[name]() for name in chosen}
    if "if" in schema:
        schema |= {name: part() for name in rng.sample(["then", "else"], rng.randint(1, 2))}
    if is_open and "properties" in schema:
        schema.setdefault("additionalProperties", True)
    return schema


def random_schemas(rng, count, is_open):
    return [random_schema(rng, 2, is_open) | {"$defs": {"shared": SHARED}} for _ in range(count)]


def test_whatever_a_strict_conversion_takes_it_enforces(grammars):
    schemas = random_schemas(random.Random(3), 400, is_open=False)
    answers = grammars(*({"schema": schema, "replies": 4} for schema in schemas))
    assert sum("error" not in answer for answer in answers) > 250
    for schema, answer in zip(schemas, answers, strict=True):
        error = answer.get("error", "no text")
        # Chance may never write a required name among all the others that an object allows.
        assert re.search("no text|cannot be enforced|never ends", error), schema
        # Python rounds a number that has more digits than a double, or is too large for one.
        for reply in (
            x for x in answer["replies"] if not re.search("[0-9.]{16}|[eE][-+]?[0-9]{2}", x)
        ):
            assert Draft202012Validator(schema).is_valid(json.loads(reply)), (schema, reply)


def test_every_valid_value_matches_and_if_strict_no_other(grammars):
    rng = random.Random(4)
    schemas = random_schemas(rng, 250, is_open=True)
    values = [random_value(rng) for _ in range(40)] + SCALARS
    texts = [json.dumps(value, indent=rng.choice([None, 1])) for value in values]
    strict = grammars(*({"schema": schema, "texts": texts} for schema in schemas))
    loose = grammars(*({"schema": schema, "texts": texts, "loose": True} for schema in schemas))
    for schema, *answers in zip(schemas, strict, loose, strict=True):
        valid = set(itertools.compress(texts, map(Draft202012Validator(schema).is_valid, values)))
        exact, wide = (set(itertools.compress(texts, answer["matches"])) for answer in answers)
        assert exact == valid or "cannot be enforced" in answers[0].get("error", ""), schema
        assert wide >= valid, schema


def random_pattern(rng, depth):
    def atom():
        kind = rng.randrange(8) if depth else rng.randrange(5)
        if kind == 0:
            return rng.choice("^$")
        if kind == 5:
            return f"(?{rng.choice('=!')}{random_pattern(rng, depth - 1)})"
        part = f"({random_pattern(rng, depth - 1)})" if kind > 5 else rng.choice(["a", "b", "."])
        return part + rng.choice(["", "", "*", "+", "?", "{2}", "{1,2}"])

    branches = range(rng.choice([1, 1, 2]))
    return "|".join("".join(atom() for _ in range(rng.randint(1, 3))) for _ in branches)


def test_patterns_with_anchors_lookaheads_and_lengths(grammars):
    rng = random.Random(5)
    words = ["".join(word) for size in range(6) for word in itertools.product("ab", repeat=size)]
    texts = [json.dumps(word) for word in words]
    schemas = [
        {"type": "string", "pattern": rng.choice(["{}", "^({})$"]).format(random_pattern(rng, 2))}
        | rng.choice([{}, {"minLength": rng.randrange(4), "maxLength": rng.randint(3, 5)}])
        for _ in range(400)
    ]
    answers = grammars(*({"schema": schema, "texts": texts} for schema in schemas))
    refused = ["cannot be enforced" in answer.get("error", "") for answer in answers]
    assert sum(refused) < len(schemas) / 4
    for schema, answer, is_refused in zip(schemas, answers, refused, strict=True):
        lengths = range(schema.get("minLength", 0), schema.get("maxLength", 5) + 1)
        valid = [x for x in words if len(x) in lengths and re.search(schema["pattern"], x)]
        assert is_refused or list(itertools.compress(words, answer["matches"])) == valid, schema


def numerals(value):
    """Plain and scientific spellings, with and without zeros that pad them."""
    plain = f"{value:f}"
    scientific = f"{value.normalize():e}"
    padded = re.sub(r"e([-+])(\d)$", r"E\g<1>0\2", scientific)
    return [plain, plain + ("0" if "." in plain else ".0"), scientific, padded]


def test_bounds_and_steps_in_exact_decimals(grammars):
    rng = random.Random(6)

    def number():
        digits = rng.choice([1, 1, 2, 3, 5, 6, 15, 25, 36, 99, 125])
        return decimal.Decimal(rng.choice([0, 1, 1, 1, -1]) * digits).scaleb(rng.randint(-4, 4))

    cases, requests = [], []
    for _ in range(200):
        low, high = sorted([number(), number()])
        keywords = {"minimum": low, "maximum": high, "multipleOf": abs(number()) or 1}
        keywords = dict(rng.sample(list(keywords.items()), rng.randint(1, 3)))
        kind = rng.choice(["integer", "number"])
        members = "".join(f',"{name}":{value}' for name, value in keywords.items())
        texts = [x for value in (low, high, *(number() for _ in range(9))) for x in numerals(value)]
        requests.append({"schema": f'{{"type":"{kind}"{members}}}', "texts": texts, "replies": 3})
        cases.append((kind, keywords))
    for (kind, keywords), request, answer in zip(cases, requests, grammars(*requests), strict=True):

        def is_valid(text, kind=kind, keywords=keywords):
            value = fractions.Fraction(text)
            exact = {name: fractions.Fraction(bound) for name, bound in keywords.items()}
            is_of_kind = kind == "number" or value.denominator == 1
            return is_of_kind and Draft202012Validator(exact).is_valid(value)

        valid = list(filter(is_valid, request["texts"]))
        assert list(itertools.compress(request["texts"], answer["matches"])) == valid, keywords
        assert re.search("no text|never ends", answer.get("error", "no text")), keywords
        assert all(map(is_valid, answer["replies"])), (keywords, answer["replies"])
