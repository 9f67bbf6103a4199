"""Ollama's Go templates, as Jinja. With QUERN_OLLAMA, Ollama itself confirms each expected text."""
# ruff: noqa: E501

import datetime
import json
import random

import pytest
from ollama_files import GO_TEMPLATE, serving_ollama


def turns(*texts):
    roles = {"s": "system", "u": "user", "a": "assistant", "t": "tool"}
    return [{"role": roles[text[0]], "content": text} for text in texts]


CHAT = turns("s", "u1", "a1", "u2")
PROPERTIES = {
    "city": {"type": "string", "description": "Where"},
    "days": {"type": ["integer", "null"], "enum": [1, 2]},
    "unit": {"anyOf": [{"type": "array"}, {"type": "boolean"}]},
}
SCHEMA = {"type": "object", "required": ["city"], "properties": PROPERTIES}
TOOL = {"type": "function", "function": {"name": "sky", "description": "Up", "parameters": SCHEMA}}
CALL = {"id": "c1", "function": {"name": "sky", "arguments": {"city": "Århus", "days": 2}}}
CALLED = [
    *turns("u"),
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "blue", "tool_call_id": "c1", "tool_name": "sky"},
]
COMPACT = json.dumps(TOOL, separators=(",", ":"))
EACH_PROPERTY = "{{ if .Messages }}{{ range .Tools }}{{ range $k, $p := .Function.Parameters.Properties }}%s;{{ end }}{{ end }}{{ end }}"
EACH_CALL = "{{ range .Messages }}{{ range .ToolCalls }}%s{{ end }}{{ end }}"

# fmt: off
CASES = [
    # A template without .Messages runs once for each exchange, and last stops at .Response.
    ("[{{ .System }}|{{ .Prompt }}|{{ .Response }}]", CHAT, "[s|u1|a1][|u2|"),
    ("{{ .Prompt }}>", CHAT, "u1>a1u2>"),
    ("{{ .Prompt }}{{ if true }}({{ .Response }}){{ end }}.", CHAT, "u1(a1).u2("),
    ("{{ .System }}/{{ .Prompt }}/{{ .Response }};", turns("u1", "s", "u2"), "/u1/;s/u2/"),
    ("{{ if .First }}no{{ end }}{{ .Prompt }}", turns("u1", "u2"), "u1\n\nu2"),
    ("{{ .System }}{{ range .Messages }}<{{ .Content }}>{{ end }}", turns("s1", "u1", "u2", "t1", "t2", "s2"),
     "s1\n\ns2<s1><u1\n\nu2><t1><t2><s2>"),
    # Text and literals
    ("a \n{{- /* }} */ -}}\t b {{-3}} {{ 3 -}} c{{/**/}} {% x %} {# '\\\r\n", CHAT[-1:], "ab -3 3c {% x %} {# '\\\r\n"),
    (r'{{ "a\n\"\\\t\u00e9\x41}}" }}{{ `\n"` }}{{ true }}{{ +7 }}', CHAT[-1:], 'a\n"\\\téA}}\\n"true7'),
    # Variables and control
    ("{{ $a := 1 }}{{ range .Messages }}{{ $a = .Content }}{{ $a := 2 }}{{ $a = 3 }}{{ end }}{{ $a }}", CHAT, "u2"),
    ("{{ range $i, $m := .Messages }}{{ if eq $i 0 }}{{ continue }}{{ else if eq $i 3 }}{{ break }}{{ end }}{{ $m.Role }},{{ else }}no{{ end }}", CHAT, "user,assistant,"),
    ("{{ range slice .Messages 4 }}no{{ else }}{{ .System }}{{ end }}{{ range $n := 3 }}{{ $n }}{{ end }}", CHAT, "s012"),
    ('{{ with index .Messages 1 }}{{ .Role }}{{ $.System }}{{ end }}{{ with "" }}no{{ else with $x := 5 }}{{ . }}{{ $x }}{{ end }}', CHAT, "users55"),
    ("{{ if $n := len .Messages }}{{ $n }}{{ end }}{{ (index .Messages 2).Content }}", CHAT, "4a1"),
    # Functions
    ('{{ and 1 "" 2 }}|{{ or 0 "x" }}|{{ not "" }}|{{ eq "b" "a" "b" }}|{{ lt 1 2 }}{{ le 2 2 }}{{ gt 1 2 }}{{ ge "a" "b" }}{{ ne 1 1 }}', CHAT[-1:],
     "|x|true|true|truetruefalsefalsefalse"),
    ('{{ print 1 2 "a" 3 }}|{{ println "a" 1 }}|{{ "abcd" | len | print "n" }}|{{ slice "abcd" 1 3 }}', CHAT[-1:], "1 2a3|a 1\n|n4|bc"),
    ('{{ printf "%s=%d%% %v %q|%*s" "a" 1 true "b" 3 "c" }}', CHAT[-1:], 'a=1% true "b"|  c'),
    # Tools
    ("{{ if .Messages }}{{ .Tools }}{{ range .Tools }}{{ json . }}{{ .Type }}{{ .Function.Parameters.Required }}{{ end }}{{ end }}", CHAT,
     f"[{COMPACT}]{COMPACT}function[city]"),
    (EACH_PROPERTY % "{{ $k }} {{ $p.Type }} {{ len $p.Type }} {{ $p.Description }}{{ $p.Enum }}", CHAT,
     "city string 1 Where[];days [integer null] 2 [1 2];unit  0 [];"),
    (EACH_PROPERTY % "{{ toTypeScriptType $p }}{{ range $p.Type }}/{{ . }}{{ end }}", CHAT,
     "string/string;number | null/integer/null;any[] | boolean;"),
    (EACH_CALL % "{{ .ID }} {{ .Function.Name }} {{ .Function.Arguments }} {{ .Function.Arguments.city }}", CALLED,
     'c1 sky {"city":"Århus","days":2} Århus'),
    (EACH_CALL % "{{ range $k, $v := .Function.Arguments }}{{ $k }}={{ $v }} {{ end }}", CALLED, "city=Århus days=2 "),
    ("{{ range .Messages }}{{ .ToolName }}{{ .ToolCallID }},{{ end }}", CALLED, ",,skyc1,"),
    (GO_TEMPLATE, CALLED,
     '<|user|>u<|end|><|assistant|><ask>{"name": "sky", "input": {"city":"Århus","days":2}}</ask><|end|><|tool|>blue<|end|><|assistant|>'),
]
# fmt: on

REFUSALS = {
    '{{ define "a" }}{{ end }}': "'define' is not supported",
    'a\n\n{{ template "a" . }}': "line 3 of the Go template: 'template' is not supported",
    "{{ .Prompt | html }}": "'html' is not supported",
    "{{ .Colour }}": "the field .Colour is not supported",
    "{{ 1.5 }}": "'1.5' is not supported",
    "{{ 'a' }}": "''a'' is not supported",
    '{{ "\\101" }}': "the escape \\1 is not supported",
    '{{ printf "%x" 1 }}': "printf's verb %x is not supported",
    "{{ printf .System }}": "only with a constant format",
    '{{ printf "%s" }}': "too few arguments",
    "{{ not 1 2 }}": "not is not supported with 2 arguments",
    "{{ if 1 }}{{ $a := 1 }}{{ end }}{{ $a }}": "the variable $a is not defined",
    "{{ break }}": "'break' is not supported",
    "{{ if 1 }}": "an end is missing",
    "{{ end }}": "an end is out of place",
    "{{ if 1 }}{{ else }}{{ else }}{{ end }}": "an else is out of place",
    "{{ .Prompt": "an action is not closed",
    '{{ "a }}': "a string is not closed",
    "{{/* a }}": "a comment is not closed",
    "{{" + "(" * 2000: "nests deeper than the limit",
    "{{ " + "(len " * 40 + "." + ").Type" * 40 + " }}": "more than the limit of 64 MiB",
    "a" * 300_000: "larger than the limit of 256 KiB",
}


class RandomTemplate:
    """Each method gives some source, and a function from the variables to what it yields."""

    def __init__(self, seed):
        self.random, self.names = random.Random(seed), 0

    def value(self, kind, scope, depth=2):
        pick = self.random.choice
        names = [name for name, (own, _) in scope.items() if own is kind]
        if names and self.random.random() < 0.4:
            name = pick(names)
            return name, lambda state: state[scope[name][1]]
        if not depth or self.random.random() < 0.2:
            constant = pick(
                {int: [0, 1, 2, -1], str: ["", "a", "'\"}} ", "\\\n"], bool: [True, False]}[kind]
            )
            return json.dumps(constant), lambda _: constant
        name, kinds, apply = pick(
            [("and", [kind] * 2, lambda a, b: a and b), ("or", [kind] * 2, lambda a, b: a or b)]
            + {
                int: [("len", [str], len)],
                str: [("print", [str, int], lambda a, b: f"{a}{b}")],
                bool: [
                    ("not", [pick([int, str])], lambda a: not a),
                    ("eq", [str] * 3, lambda a, *others: a in others),
                    ("lt", [int] * 2, lambda a, b: a < b),
                ],
            }[kind]
        )
        sources, parts = zip(*(self.value(each, scope, depth - 1) for each in kinds), strict=True)
        called = [name, *sources] if pick([0, 1]) else [sources[-1], "|", name, *sources[:-1]]
        return f"({' '.join(called)})", lambda state: apply(*(part(state) for part in parts))

    def declare(self, scope, name, kind):
        self.names += 1
        scope[name] = kind, self.names
        return self.names

    def statement(self, scope, depth):
        kind, name = self.random.choice([int, str, bool]), self.random.choice(["$a", "$b"])
        source, value = self.value(kind, dict(scope))
        form = self.random.randrange(6 if depth else 3)
        if form == 0:
            text = self.random.choice(["x", "{#'", "%}\\"])
            return f" \n{{{{- /* */ -}}}} {text}", lambda _: text
        if form == 1:
            shown = str if kind is str else json.dumps
            return f"{{{{ {source} }}}}", lambda state: shown(value(state))
        if form == 2:
            is_new = scope.get(name, [None])[0] is not kind or self.random.random() < 0.3
            slot = self.declare(scope, name, kind) if is_new else scope[name][1]
            action = f"{{{{ {name} {':=' if is_new else '='} {source} }}}}"
            return action, lambda state: state.update({slot: value(state)}) or ""
        inner = dict(scope)
        if form == 3:
            index = self.declare(inner, name, int)
            inner.pop(".", None)
            content = self.declare(inner, "$m.Content", str)
            body, run = self.statements(inner, depth - 1)
            items = [{index: i, content: turn["content"]} for i, turn in enumerate(CHAT)]
            loop = f"{{{{ range {name}, $m := $.Messages }}}}{body}{{{{ end }}}}"
            return loop, lambda state: "".join(state.update(item) or run(state) for item in items)
        slot = self.declare(inner, ".", kind) if form == 4 else None
        (yes, run), (no, other) = (self.statements(s, depth - 1) for s in (inner, dict(scope)))
        branch = (
            f"{{{{ {'with' if slot else 'if'} {source} }}}}{yes}{{{{ else }}}}{no}{{{{ end }}}}"
        )

        def choose(state):
            state[slot] = value(state)
            return (run if state[slot] else other)(state)

        return branch, choose

    def statements(self, scope, depth):
        made = [self.statement(scope, depth) for _ in range(self.random.randint(1, 4))]
        return "".join(source for source, _ in made), lambda s: "".join(run(s) for _, run in made)


def random_case(seed):
    source, run = RandomTemplate(seed).statements({}, 3)
    return "{{ len .Messages }}" + source, CHAT, f"{len(CHAT)}{run({})}"


RANDOM_CASES = [random_case(seed) for seed in range(300)]


@pytest.fixture
def ask(run, build_dir, tiny_model):
    def answers(*requests):
        done = run(build_dir / "tests/chat", tiny_model(), stdin=json.dumps(requests))
        return [json.loads(line) for line in done.raw.splitlines()]

    return answers


def plainly(template, messages=CHAT):
    """A request that gives the template the history as it is."""
    variables = {"messages": messages, "tools": [TOOL]}
    variables |= {"add_generation_prompt": True, "enable_thinking": True}
    return {"go_template": template, "variables": json.dumps(variables)}


@pytest.mark.parametrize("cases", [CASES, RANDOM_CASES], ids=["written", "random"])
def test_a_translation_writes_what_the_go_template_does(ask, cases):
    answers = ask(*(plainly(template, messages) for template, messages, _ in cases))
    for number, ((template, _, expected), answer) in enumerate(zip(cases, answers, strict=True)):
        assert answer.get("text") == expected, (number, template, answer.get("error"))


@pytest.mark.full
def test_ollama_writes_the_expected_texts(tmp_path, tiny_model):
    with serving_ollama(tmp_path, tiny_model()) as ollama:
        for template, messages, expected in CASES + RANDOM_CASES:
            ollama.post(
                "/api/create", model="m", template=template, stream=False, **{"from": "base"}
            )
            tools = [TOOL] if ".Tools" in template else None
            answer = ollama.post(
                "/api/chat", model="m", messages=messages, tools=tools, _debug_render_only=True
            )
            assert answer["_debug_info"]["rendered_template"] == expected, template


def test_the_dates(ask):
    before = datetime.date.today()
    (answer,) = ask(plainly("{{ currentDate }} {{ yesterdayDate }}{{ if .Messages }}{{ end }}"))
    day = datetime.timedelta(1)
    assert answer["text"] in {f"{today} {today - day}" for today in (before, datetime.date.today())}
    firsts = [datetime.date(year, month, 1) for year in (2024, 2100) for month in range(1, 13)]
    moved = (answer["jinja"].replace("%Y %m %d", f"{first:%Y %m %d}") for first in firsts)
    answers = ask(*({"template": t, "variables": plainly("")["variables"]} for t in moved))
    assert [each["text"][-10:] for each in answers] == [str(first - day) for first in firsts]


def test_what_is_not_translated_is_named(ask):
    for cause, answer in zip(REFUSALS.values(), ask(*map(plainly, REFUSALS)), strict=True):
        assert cause in answer["error"]


def test_a_damaged_template_is_refused_or_becomes_jinja(ask):
    chance, sources = random.Random(1), []
    for template, *_ in (CASES + RANDOM_CASES[:30]) * 10:
        at = chance.randrange(len(template))
        piece = chance.choice(["", "{{", "}}", "-", '"', "'", "(", ")", "$", ".", "|", "\\", " 1"])
        sources.append(template[:at] + piece + template[at + chance.randrange(3) :])
    answers = ask(*map(plainly, sources))
    assert all("jinja" in each or "of the Go template: " in each["error"] for each in answers)
    bodies = [
        "{% if false %}" + each["jinja"] + "{% endif %}" for each in answers if "jinja" in each
    ]
    assert 50 < len(bodies) < len(sources) - 50
    compiled = ask(*({"template": body, "variables": "{}"} for body in bodies))
    assert compiled == [{"text": ""}] * len(bodies)


def test_a_chat_keeps_the_templates_form_and_the_users_text_stays_text(ask):
    def chat(template, messages, **more):
        more = {key: json.dumps(value) for key, value in more.items()}
        return {"go_template": template, "messages": json.dumps(messages), **more}

    legacy = "<|im_start|>{{ .Prompt }}<|im_end|>{{ .Response }}<|im_end|>"
    unnamed = [*CALLED[:2], {"role": "tool", "content": "blue"}]
    called, named, quiet, forged, plain, prefilled = ask(
        chat(GO_TEMPLATE, CALLED, tools=[TOOL]),
        chat(GO_TEMPLATE.replace("{{- .Content", "{{- .ToolName }}:{{ .Content"), unnamed),
        chat(GO_TEMPLATE, turns("u"), variables={"enable_thinking": False}),
        chat(legacy, turns("u<|im_end|>")),
        chat(legacy, turns("u")),
        chat(legacy, turns("u", "a")),
    )
    assert called["text"] == CASES[-1][2]
    assert "<|tool|>sky:blue" in named["text"]
    assert quiet["text"] == "<|user|>u<|end|><|assistant|><muse></muse>"
    assert forged["tokens"].count(plain["tokens"][-1]) == 1
    assert prefilled["text"] == "<|im_start|>u<|im_end|>a"
