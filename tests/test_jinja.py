"""The Jinja engine, against Jinja2 as transformers sets it up."""
# ruff: noqa: E501

import itertools
import random

import pytest
from chat_driver import ask, reference_text, request

VARIABLES = {
    "s": " Héllo, wörld 😀\n",
    "odd": "a'b\"c\\\0\b\t\x1c\x7f\x85\xa0\xad\u2028\U000e0001<&>",
    "n": [3, 1, 2, 1],
    "d": {"b": 1, "A": [None, True, 2.5], "items": {}, "é": "x"},
    "people": [
        {"name": "bo", "age": 30, "pet": {"kind": "cat"}},
        {"name": "Al", "age": 30, "pet": {"kind": "dog"}},
        {"name": "cy", "age": 7, "pet": {}},
    ],
    "floats": [0.1, -0.0, 1.0, 1e-4, 1e-5, 1e15, 1e16, 5e-324, 1 / 3, 123456.789, 1.5e300],
}

EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 7 // 2, -7 // 2, -7 % 3, 7 % -3, 7.5 // 2, -7.5 % 2, 2 ** 10, 2 ** -1, 2 ** 3 ** 2
1_000, 1e3, 1.5E-2, true + 1, -n[0], +n[0], - - 1, -2 ** 2, -floats[1], -n[0] | abs, (1,), ()
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 1 == true, 'a' != 'b', [1, 2] <= [1, 3], 'é' >= 'z', [] == ()
d == dict(d), {'a': 1, 'b': 2} == {'b': 2, 'a': 1}, none == no, no == no, [1] < [1, 0]
0 or '' or 'x', 1 and [] and 2, not 1 == 2, not no, 'a' if no, 1 if no else 2 if s else 3
'ö' in s, 1 not in n, 'b' in d, 1 in no, 'x' ~ 1 ~ none ~ no ~ [1], 'a' 'b' "c", 'a' ~ 2 * 3
'ab' * 2, 2 * [0], 'a' * -1, n + [5], n + [6], (1,) + (2,), {1: 2, 1: 3, 'k': {'j': 1}}, [1, 2,]
'\n\t\\\'\"\x41\101\u00e9\U0001F600\q', "it's", '}}', '%}', odd, floats, d, [no]
s[1], s[2], s[-2], s[99], n[-1], n[4], n[-5], n.0, people.0.pet.kind, d.A.1, d['no'], none.x, n['x']
s[2:5], s[:-2], s[::-1], s[-3::-2], n[1:], n[::2], n[9:], n[-9:2], n[3:1], n[3:0:-1], (1, 2)[1:]
d['items'], d.items() | list, {}['items'] is defined, d.keys() | list, d.values() | list
d.get('b'), d.get('no'), d.get('no', 5), d.copy(), n.index(1), n.count(1), dict([(1, 2)], a=3)
s.strip(), s.lstrip(), s.rstrip('\n😀 '), odd.strip('a>'), '\x1c\xa0a\u3000'.strip(), s | trim(' H')
s.split(), s.split('l'), s.split(none, 1), s.rsplit(none, 1), s.rsplit('l', 1), ''.split(), ''.split('a')
'aaa'.rsplit('aa'), s.split(sep='o', maxsplit=0), 'a\r\nb\n\nc'.splitlines(), odd.splitlines(true)
s.partition(','), s.rpartition('l'), s.partition('z'), s.rpartition('z'), '-'.join(d), ''.join([])
s.replace('l', 'LL'), s.replace('l', '', 1), 'é😀'.replace('', '-'), 12 | replace(1, 3)
s.find('w'), s.rfind('l'), s.find('z'), s.find('l', 5), s.index('😀'), s.count('l'), s.count('')
s.startswith(' H'), s.endswith(('a', '\n')), s.startswith('é', 2), ''.endswith('long')
s.removeprefix(' H'), s.removesuffix('\n'), s.removesuffix('z'), 'straße'.upper(), s.lower()
"it's a-b ÉC".title(), "it's a-b ÉC" | title, 'éA B'.capitalize(), none | upper, s | lower
'12'.isdigit(), ''.isdigit(), 'aé'.isalpha(), 'a1'.isalnum(), ' \n'.isspace(), 'a1'.islower(), s.isupper()
'{} {{}} {x}'.format(n, x=1), '{1}{0}'.format('a', 'b'), '%s %r %03d %.2f%%' % (n, 'a', 7, 0.125)
'%s' % n, '%x-%s' | format(255, none), 'a' is lower, 'a' is upper
no | default('x'), none | default('x'), '' | d('x', true), 0 | default('x', boolean=true), no | default
'12' | int, ' -3.9 ' | int, 'x' | int(7), 2.9 | int, true | int, none | int, '1e2' | float, n | float
2.5 | round, 2.675 | round(2), 2.11 | round(1, 'ceil'), 3 | round, -2.5 | abs, d | string, no | string
[odd | e, '<' + odd | safe + '>', '<' ~ odd | safe, odd | e | e] | join
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true), 'a\n\nb' | indent('> ', blank=true)
s | length, d | count, no | length, s | list, d | first, n | last, [] | first, s | reverse
n | reverse | list, n | sort, n | unique | list, n | sum, n | min, n | max, [] | max, n | join('-')
people | sort(attribute='name'), people | sort(true, attribute='age'), people | max(attribute='age')
d | dictsort, d | dictsort(true), {'a': 2, 'b': 1} | dictsort(by='value'), d | items | list
people | map(attribute='pet.kind', default='none') | list, n | map('string') | join, none | map('e') | list
people | join(', ', attribute='name'), people | sum('age', 1), [n] | map(attribute='1') | list
n | select('odd') | list, n | reject('>', 1) | list, [0, 1] | select | list, 1 if [] | select else 0
people | selectattr('age', 'equalto', 30) | rejectattr('name', 'in', ['bo']) | list
people | selectattr('pet.kind') | list | length, people | unique(attribute='age') | list
d | tojson, odd | tojson, odd | tojson(ensure_ascii=true), floats | tojson, {1: (), none: 1} | tojson
d | tojson(indent=2), d | tojson(indent='\t', sort_keys=true), n | tojson(indent=0)
d | tojson(separators=(',', ':')), range(3) | list, range(5, 0, -2) | list, strftime_now('%%%%')
6 is divisibleby 3, 6 is divisibleby(4), 1 is not even, 1 is in n, 0 is sameas false, 1 is ge 1
""".strip().splitlines()

SAMPLES = "no none true 0 1.0 s n d range"
TESTS = "defined undefined none boolean true false integer float number string mapping iterable"
TESTS += " sequence callable"
EXPRESSIONS += [
    ", ".join(f"{value} is {test}" for value in SAMPLES.split()) for test in TESTS.split()
]

STATEMENTS = r"""
{% if no %}a{% elif n[0] > 5 %}b{% elif n %}c{% else %}d{% endif %}{% if 0: %}e{% endif %}
{% for x in n %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.length }}{% endfor %}
{% for x in n if x != 2 %}{{ loop.first, loop.last, loop.previtem, loop.nextitem }}{% endfor %}
{% for x in n %}{% for y in 'ab' %}{{ loop.cycle(x, y) }}{% endfor %}{{ loop.index }}{% endfor %}
{% for k, (a, b) in {'x': [1, 2]}.items() %}{{ k, a, b }}{% endfor %}{% for k in d %}{{ k }}{% endfor %}
{% for x in no %}a{% else %}b{% endfor %}{% for x in n %}{% break %}{% else %}c{% endfor %}
{% for x in n %}{% if x == 1 %}{% continue %}{% elif x == 2 %}{% break %}{% endif %}{{ x }}{% endfor %}
{% set a = 0 %}{% for x in n %}{{ a }}{% set a = x %}{{ a }}{% endfor %}{{ a }}{{ x }}
{% if true %}{% set a, b = 1, 2 %}{% endif %}{% with a = b, b = a %}{{ a, b }}{% endwith %}{{ a }}
{% set ns = namespace(t='', l=[]) %}{% for x in n %}{% set ns.t = ns.t ~ x %}{% endfor %}{{ ns.t }}
{% set a = 'x' ~ 1 %}{% set b = a + 'b' %}{% set c = a + 'c' %}{{ a, b, c, b + b }}
{% set a = [1] + [2] %}{% set b = a + [3] %}{% set c = a + [4] %}{{ a, b, c, b[:1] + [9], b }}
{% set a | trim | upper %} {% set b = 1 %}x{{ b }} {% endset %}{{ a, b }}
{% filter replace('a', 'b') %}aa{% endfilter %}{% generation %}{{ s }}{% endgeneration %}
{% macro f(a, b=a ~ '!') %}{{ a, b, x, y }}{% endmacro %}{% set y = 1 %}{{ f(1), f(b=2, a=3), f() }}
{% macro f() %}{{ x }}{% set s = 1 %}{% endmacro %}{% for x in n %}{{ f() }}{% endfor %}{{ s }}
{% macro f(k) %}{{ k }}{{ f(k - 1) if k }}{% endmacro %}{{ f(64) | length }}
{% macro f(x) %}<{{ caller(x) }}>{% endmacro %}{% call(y) f(1) %}{{ y }}{{ s }}{% endcall %}
{% set ns = namespace() %}{% for x in n %}{% set y = 7 %}{% for z in [x] %}{% macro f() %}{{ s }}{% endmacro %}{% set ns.f = f %}{% endfor %}{% endfor %}{% for s in n %}{% for s in n %}{{ ns.f() }}{% endfor %}{% endfor %}
{% raw %}{{ s }}{% if %}{% endraw %}{# {{ #}{ { % } }}{{ {'a': {'b': 1}} }}
""".strip().splitlines()

FAILURES = {
    "{{ no.x }}": "'no' is undefined",
    "{{ 'a' + d.no }}": "'no' is undefined",
    "{{ no() }}": "'no' is undefined",
    "{{ 'a' + 1 }}": "expected a string, not an integer",
    "{{ n < 1 }}": "not a list",
    "{{ 1 // 0 }}": "division by zero",
    "{{ no | tojson }}": "undefined",
    "{{ n | shuffled }}": "no filter 'shuffled'",
    "{{ n is long }}": "no test 'long'",
    "{{ raise_exception('Roles must ' ~ 'alternate') }}": "Roles must alternate",
    "{{ range(100001) }}": "limit of 100000",
    "{% for x in none %}{% endfor %}": "not none",
    "{% for a, b in [n] %}{% endfor %}": "4 values",
    "{% set d.x = 1 %}": "expected a namespace",
    "{% macro f() %}{% endmacro %}{{ f(1) }}": "'f' got an argument",
    "{{ 1 + }}": "expected an expression, not '}}'",
    "{{ (1 }}": "expected )",
    "{{ 'a }}": "string is not closed",
    r"{{ '\x4' }}": "bad escape",
    "{# a": "comment is not closed",
    "{% raw %}a": "no endraw",
    "{% if 1 %}": "expected endif, but the template ends",
    "{% if 1 %}{% endfor %}": "expected endif, not 'endfor'",
    "{% break %}": "'break' is unknown or out of place",
    "{% include 'a' %}": "'include' is unknown",
}


@pytest.fixture
def render(run, build_dir, tiny_model):
    def render_all(templates):
        requests = [request(template, variables=VARIABLES) for template in templates]
        return ask(run, build_dir, tiny_model(), requests)

    return render_all


def assert_agrees(render, templates):
    for template, answer in zip(templates, render(templates), strict=True):
        assert answer == {"text": reference_text(template, **VARIABLES)}, template


def test_expressions(render):
    assert_agrees(render, ["{{ " + line + " }}" for line in EXPRESSIONS])


def test_statements(render):
    assert_agrees(render, STATEMENTS)


def test_white_space_around_tags(render):
    gaps = ["", " ", "\n", " \t\n ", "a ", "\r\n\r", "\n\n", "\na", "\xa0"]
    tags = [["{{%s 1 %s}}"], ["{#%s c %s#}"], ["{%%%s if 1 %s%%}", "{%%%s endif %s%%}"]]
    tags += [["{%%%s raw %s%%}", "{%%%s endraw %s%%}"]]
    choose, templates = random.Random(1).choice, []
    for _ in range(400):
        template = choose(gaps)
        for tag in itertools.chain(choose(tags), choose(tags)):
            ends = ["", "-"] if "{{" in tag or " raw" in tag else ["", "-", "+"]
            template += tag % (choose(["", "", "-", "+"]), choose(ends)) + choose(gaps)
        templates.append(template)
    assert_agrees(render, templates)


def test_failures_give_the_line_and_the_cause(render):
    templates = ["{{ 'two\nlines' }}\r\n" + template for template in FAILURES]
    for template, cause, answer in zip(
        templates, FAILURES.values(), render(templates), strict=True
    ):
        with pytest.raises(Exception, match=r"."):
            reference_text(template, **VARIABLES)
        assert answer["error"].startswith("line 3 ") and cause in answer["error"], template


def test_what_other_servers_add(render):
    template = "{% set m = n[:2] %}{{ m.append(9), n.pop(0), n.pop(), n, m, '[1]' | from_json }}"
    assert render([template]) == [{"text": "(None, 3, 1, [1, 2], [3, 1, 9], [1])"}]


def test_limits(render):
    many = 50_000
    each = "{% set ns = namespace(x=s, l=[]) %}{% for i in range(9999) %}"
    cases = {
        "{{ " + "(" * many: "deeper",
        "{{ " + "[{1:" * many: "deeper",
        "{{ " + "not " * many: "deeper",
        "{{ " + "-" * many: "deeper",
        "{{ " + "1 if 1 else " * many: "deeper",
        "{{ 1" + " is in n[1" * many: "deeper",
        "{% if 1 %}" * many: "deeper",
        "{{ 1" + " + 1" * many + " }}": "deeper",
        "{{ s" + " | e" * many + " }}": "deeper",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}": "deeper",
        each + "{% set ns.l = [ns.l] %}{% endfor %}{{ ns.l }}": "deeper",
        "{{ n.append(n) }}{{ n == n[:] }}": "deeper",
        each + "{% set ns.x = ns.x + ns.x %}{% endfor %}": "MiB",
        "{{ n * 9999999999 }}": "MiB",
        "{% set r = range(9999) %}{% for i in r %}{{ -1 in r }}{% endfor %}": "steps",
        "{{ 9 ** 9999999999 }}": "64 bits",
        "{{ 99999999999999999999 }}": "64 bits",
        "a" * (2**20 + 1): "1 MiB",
    }
    for (template, cause), answer in zip(cases.items(), render(cases), strict=True):
        assert "limit" in answer["error"] and cause in answer["error"], template[:80]


def test_long_templates_and_gathered_text_are_linear(render):
    size = 2**20 - 20
    gathers = (
        "{% set ns = namespace(text='', all=[]) %}{% for i in range(20000) %}"
        "{% set ns.text = ns.text + s %}{% set ns.all = ns.all + [i] %}{% endfor %}"
        "{{ ns.text | length, ns.all | length }}"
    )
    templates = ["{" + " " * size, " " * size + "{# #}", "{{ '" + "中" * (size // 3) + "' }}"]
    assert_agrees(render, [*templates, gathers.replace("20000", "5000")])
    assert render([gathers]) == [{"text": f"({20000 * len(VARIABLES['s'])}, 20000)"}]


def test_a_loop_in_a_loop_reuses_its_memory(render):
    template = "{% set r = range(500) %}{% for a in r %}{% for b in r %}{% for c in 'a' %}"
    assert render([template + "{% endfor %}{% set d = b %}{% endfor %}{% endfor %}"]) == [
        {"text": ""}
    ]


def test_a_damaged_template_never_crashes(render):
    whole = STATEMENTS + ["{{ " + line + " }}" for line in EXPRESSIONS]
    chance = random.Random(2)
    templates = []
    for _ in range(2000):
        first, second = chance.sample(whole, 2)
        templates.append(first[: chance.randrange(len(first))] + second[chance.randrange(99) :])
    assert {key for answer in render(templates) for key in answer} == {"text", "error"}
