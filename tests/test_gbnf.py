"""GBNF: what it matches, against Python's re, and what it refuses."""

import itertools
import json
import random
import re

import pytest

START, END = "<|im_start|>", "<|im_end|>"  # control tokens; the second ends a reply
NESTED = 'root ::= term "+" root | term "-" root | term\nterm ::= "(" root ")" | "(" root "]" | "x"'

# A grammar, texts that match it, and texts that do not.
CASES = {
    "layout": (
        '# a list\r\nroot ::= (\n  item # one\n)+ |\n  "-"\n  | ""\n\nitem_1 ::= "#"\n'
        'item ::=\n  item_1 [a-c]{ 1 , 2 } "\\n"',
        ["", "-", "#a\n#bc\n"],
        ["#\n", "#abc\n", "--"],
    ),
    "escapes": (
        r'root ::= "\x41\u00e9\U0001F600\t\"\\" [\]\[\-] [a-] [^\x00-\uffff]',
        ['Aé😀\t"\\]-😀', 'Aé😀\t"\\-a𐀀'],
        ['Aé😀\t"\\]-é', 'Aé😀\t"\\\\-😀'],
    ),
    "any character": ("root ::= .{2}", ["é😀", "\n\0", "日本"], ["é", "abc"]),
    "tokens": (
        f'root ::= {START} !{START}{{0,3}} <[283]> "a"',
        [START + START + "a", START + " a b c" + START + "a"],
        [START + "abcd" + START + "a", START + END + START + "a", START * 3 + "a"],
    ),
    "control tokens are no text": ("root ::= .*", ["<|im_start"], [START]),
    "any other token": ("root ::= !<[0]>", [START, " a"], ["!", END]),
    "a token or its text": ('root ::= <[0]> "a" | "!b"', ["!a", "!b"], ["!", "!c"]),
    "an ending token by name": (f'root ::= "a" {END} | "b" {END} "c"', ["a"], ["b", ""]),
    "a way that never ends": ('root ::= "a" | "b" loop\nloop ::= "b" loop', ["a"], ["b", "bb"]),
    "large counts": ('root ::= "a"{3000,100000}', ["a" * 3000, "a" * 100000], ["a" * 100001]),
    "counts of nothing": ('root ::= ("a"? ""){5,1000000000} "b"', ["b", "a" * 99 + "b"], ["a"]),
    "ambiguous counts": (
        'root ::= ([a-z]+ " "?){0,5000}',
        ["a" * 20000, "ab " * 5000],
        ["ab " * 5001],
    ),
    "right recursion": ('root ::= "a" root | ""', ["a" * 100000], ["ab"]),
    "deep and ambiguous": (
        NESTED,
        ["(" * 10000 + "x" + ")]" * 5000 + "+x"],
        ["(" * 10000 + "x" + ")" * 9999],
    ),
    "a long chain of rules": (
        "root ::= r0\n"
        + "".join(f'r{i} ::= r{i + 1} "b"?\n' for i in range(50000))
        + 'r50000 ::= "a"',
        ["a"],
        ["b"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_matches(grammars, name):
    grammar, good, bad = CASES[name]
    [answer] = grammars({"grammar": grammar, "texts": good + bad})
    assert answer == {"matches": [True] * len(good) + [False] * len(bad), "replies": []}


def random_expression(rng, rules, depth):
    """The same language as GBNF and as a regular expression."""
    kind = rng.randrange(5) if depth else 0
    if kind == 0:
        return rng.choice(
            [('"a"', "a"), ('"é"', "é"), ('""', ""), ("[^a]", "[^a]"), ('"ab"', "ab")]
        )
    gbnf, pattern = random_expression(rng, rules, depth - 1)
    if kind == 1:
        times = rng.choice(["*", "+", "?", "{2}", "{0}", "{0,2}", "{2,3}", "{2,}"])
        return f"({gbnf}){times}", f"(?:{pattern}){times}"
    if kind == 2:
        rules.append(f"r{len(rules)} ::= {gbnf}")
        return f"r{len(rules) - 1}", pattern
    other_gbnf, other_pattern = random_expression(rng, rules, depth - 1)
    bar = "|" * (kind == 3)
    return f"({gbnf} {bar} {other_gbnf})", f"(?:{pattern}{bar}{other_pattern})"


def test_random_grammars_match_what_re_matches(grammars):
    rng = random.Random(1)
    texts = ["".join(text) for size in range(5) for text in itertools.product("abé", repeat=size)]
    requests, patterns = [], []
    for _ in range(300):
        rules = []
        gbnf, pattern = random_expression(rng, rules, 5)
        requests.append({"grammar": "\n".join([f"root ::= {gbnf}", *rules]), "texts": texts})
        patterns.append(pattern)
    for pattern, answer in zip(patterns, grammars(*requests), strict=True):
        assert answer["matches"] == [bool(re.fullmatch(pattern, text)) for text in texts], pattern


def test_classes_hold_exactly_their_characters(grammars):
    edges = [0x41, 0x7F, 0xBF, 0x7FF, 0xFFF, 0x1040, 0xD7FE, 0xE001, 0xFFFF, 0x3FFFF, 0x10FFFE]
    codes = sorted(edge + step for edge in edges for step in (-1, 0, 1))
    ranges = list(itertools.combinations(codes[::2], 2))
    texts = [chr(code) for code in codes]
    requests = [{"grammar": f"root ::= [{chr(a)}-{chr(b)}]", "texts": texts} for a, b in ranges]
    for (low, high), answer in zip(ranges, grammars(*requests), strict=True):
        assert answer["matches"] == [low <= code <= high for code in codes]


def test_characters_made_of_byte_tokens_are_whole(grammars):
    [answer] = grammars({"grammar": r"root ::= [^\x00-\x7f]{20} [ぁ-ゟ]", "replies": 50})
    assert len(set(answer["replies"])) == 50
    assert all(re.fullmatch("[^\0-\x7f]{20}[ぁ-ゟ]", reply) for reply in answer["replies"])


def test_a_permutation_takes_each_member_as_often_as_it_may(grammars):
    rng = random.Random(5)
    words = [word for size in range(6) for word in itertools.product("abc", repeat=size)]
    for separator in "", ",":
        cases = []
        for _ in range(30):
            signs = dict(zip("abc", rng.choices(["", "?", "*"], k=3), strict=True))
            cases.append((signs, rng.randrange(4), rng.choice([3, 4, ""])))
        requests = [
            {
                "grammar": f'root ::= &{{{low},{high}}}("a"{signs["a"]} "b"{signs["b"]} []?'
                f' "c"{signs["c"]}; "{separator}") "."',
                "texts": [separator.join(word) + "." for word in words],
                "replies": 3,
            }
            for signs, low, high in cases
        ]
        for (signs, low, high), answer in zip(cases, grammars(*requests), strict=True):
            counts = {"": {1}, "?": {0, 1}, "*": range(9)}
            assert answer["matches"] == [
                low <= len(word) <= (high or 9)
                and all(word.count(letter) in counts[sign] for letter, sign in signs.items())
                for word in words
            ]
            assert len(answer["replies"]) == 3  # none has met a dead end


def test_a_long_permutation_keeps_count_while_its_states_are_tidied(grammars):
    words = [f"w{i}." for i in range(1500)]
    grammar = "root ::= &(" + " ".join(f'"{word}"' for word in words) + ")"
    random.Random(6).shuffle(words)
    texts = ["".join(some) for some in (words, words[1:], [*words, words[0]])]
    [answer] = grammars({"grammar": grammar, "texts": texts})
    assert answer["matches"] == [True, False, False]


def test_a_budget_bounds_what_a_rule_spends(grammars):
    grammar = 'root ::= pairs ~{5} "."\npairs ::= | ~2 "a" ~1 "b" pairs | ~1 "c" pairs'
    texts = ["".join(word) for size in range(8) for word in itertools.product("abc", repeat=size)]
    [answer] = grammars({"grammar": grammar, "texts": [f"{x}." for x in texts], "replies": 20})
    assert answer["matches"] == [bool(re.fullmatch("(?=.{0,5}$)(ab|c)*", x)) for x in texts]
    assert len(answer["replies"]) == 20


FAULTS = {
    "": "no rule named root",
    'root = "a"': "line 1 of the grammar: expected ::= at '= \"a\"'",
    "root ::= a\n\na ::= b": "line 3 of the grammar: the rule b is not defined",
    'root ::= "a': 'expected ", but the grammar ends',
    "root ::= [a-": "expected ], but the grammar ends",
    'root ::= ("a"': "expected )",
    'root ::= "a")': "expected a rule at ')'",
    "root ::= *": "expected a name, a text or a class at '*'",
    r"root ::= [\d]": r"expected an escape such as \n, \x41 or \u00e9 at '\d]'",
    r'root ::= "\U00110000"': "expected an escape",
    r'root ::= "\ud83d\ude00"': "is a surrogate",
    'root ::= "a"{3,2}': "{3,2} runs backward",
    'root ::= "a"{99999999999999999999}': "a number is over 1000000000",
    "root ::= <[512]>": "the token 512 is outside the vocabulary of 512",
    "root ::= <think>": "expected the name of a token of this model at '<think>'",
    "root ::= !": "expected a token",
    'root ::= sum\nsum ::= "x" | sum "+x"': "the rule sum is left-recursive",
    'root ::= "x" a\na ::= "y"* ("" | a "z")+': "the rule a is left-recursive",
    'root ::= &("a" ("b"?))': "a member of &( ) can be empty",
    'root ::= &{0,1}("a" "b")': "2 members are required, but only 1 may come",
    'root ::= &{2,}("a"? []*)': "no text of finite length",
    'root ::= &("a"? root)': "the rule root is left-recursive",
    "root ::= " + "&(" * 100000: "parentheses nest more than 256 deep",
    'root ::= "a" root': "no text of finite length",
    "root ::= []": "no text of finite length",
    "root ::= " + "(" * 100000: "parentheses nest more than 256 deep",
    "root ::= " + "." * (1 << 20): "more than 4194304 parts",
    "root ::= " + " " * (4 << 20): "larger than 4 MiB",
}


def test_faults_are_named(grammars):
    answers = grammars(*({"grammar": grammar} for grammar in FAULTS))
    for message, answer in zip(FAULTS.values(), answers, strict=True):
        assert message in answer["error"]


def test_a_grammar_too_ambiguous_to_follow_fails_alone(grammars):
    grammar = 'root ::= ("a" | "aa" | "aaa" ){1000000} | "a" root root root'
    hard, easy = grammars({"grammar": grammar, "texts": ["a" * 100000]}, {"grammar": "root ::= ."})
    assert "too ambiguous" in hard["error"]
    assert "error" not in easy


@pytest.fixture
def reply(quern, tiny_model):
    def run(*flags, **options):
        fixed = "-t", 1, "-s", 1, "-n", 200, "-no-cnv", "-p", "a", "--no-display-prompt"
        return quern("run", tiny_model(), *fixed, *flags, **options)

    return run


@pytest.mark.parametrize("flags", ["", "--temp 0", "--temp 1e-6", "--top-k 99999", "--top-k 0"])
def test_run_follows_a_grammar(reply, flags):
    out = reply("--grammar", r'root ::= "\\n" [а-я]{5} ("yes" | "no")', *flags.split()).out
    assert re.fullmatch(r"\\n[а-я]{5}(yes|no)\n", out)


def test_each_reply_of_a_chat_starts_the_grammar_again(quern, tiny_model):
    out = quern("run", tiny_model(), "-t", 1, "--grammar", "root ::= [0-9]{3}", stdin="a\nb\n").out
    assert len(re.findall(r"\b\d{3}\n", out)) == 2


def test_files_as_windows_saves_them(reply, tmp_path):
    path = tmp_path / "file"
    path.write_text('\ufeff# é\nroot ::= "é" |\n  "é"\n', "utf-8", newline="\r\n")
    assert reply("--grammar-file", path).out == "é\n"
    path.write_text('\ufeff{\n"const": "é"}\n', "utf-8", newline="\r\n")
    assert reply("--json-schema-file", path).out == '"é"\n'
    for data, message in [
        ('root ::= "é"'.encode("utf-16"), "is UTF-16"),
        ('root ::= "é"'.encode("cp1252"), "not UTF-8"),
        (b'root ::= "a"\0 "b"', "holds a NUL byte"),
        (b"", "is empty"),
        (b"root ::= absent", "absent"),
    ]:
        path.write_bytes(data)
        said = reply("--grammar-file", path, status=1).err
        assert message in said and str(path) in said


def test_run_warns_of_a_keyword_that_it_leaves_out(reply):
    result = reply("-j", '{"type": "boolean", "$ref": "other.json"}')
    assert isinstance(json.loads(result.out), bool)
    assert "$ref cannot be enforced" in result.err
    assert reply("-j", "{}").out.startswith("{")


def test_run_refuses_what_it_cannot_honour(reply):
    assert "cut short" in reply("-j", '{"type":', status=1).err
    assert "not both" in reply("-j", "{}", "--grammar", "root ::= .", status=1).err
    assert "banned" in reply("--grammar", 'root ::= "!"', "-l", "0-inf", status=1).err
