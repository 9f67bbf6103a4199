"""The formats of strings, against the examples in their RFCs and against Python's parsers."""

import datetime
import ipaddress
import json
import random

import pytest

# Each format has valid values, and then invalid ones.
EXAMPLES = {
    "date-time": (
        "1985-04-12T23:20:50.52Z 1996-12-19T16:39:57-08:00 1990-12-31T23:59:60Z "
        "1990-12-31T15:59:60-08:00 1937-01-01T12:00:27.87+00:20 0800-02-29t00:00:00.123456789012z",
        "1990-12-31T22:59:60Z 1990-12-31T15:59:60+08:00 1985-04-12T23:20:50 1985-04-12",
    ),
    "time": ("05:44:60+05:45 23:59:60-00:00 00:00:00Z", "24:00:00Z 12:00:00 12:00:00+24:00"),
    "duration": ("P3Y6M4DT12H30M5S PT36H P12345678901234D P2W", "P PT P1Y2W P2D1Y"),
    "uri": (
        "ftp://ftp.is.co.za/rfc/rfc1808.txt ldap://[2001:db8::7]/c=GB?objectClass?one "
        "mailto:John.Doe@example.com news:comp.infosystems.www.servers.unix tel:+1-816-555-1212 "
        "telnet://192.0.2.16:80/ urn:oasis:names:specification:docbook:dtd:xml:4.1.2 "
        f"file:///tmp/a%20b HTTP://u:p@under_score:65535?#f data:,{'a' * 3000}",
        "//a/b a/b http://a/%zz http://a/é http://[::1 http://a:b/ 1a:b http://a/#b#c",
    ),
    "uri-reference": ("g:h ./g //g ?y #s ;x ../../g g;x?y#s", "a\\b #a#b 1:b"),
    "iri": ("http://résumé.example.org/𐌀?\ue000", "/é http://a/\ue000"),
    "iri-reference": ("/é#é", "\\é"),
    "uri-template": ("http://example.com/~{username}/{term:1}{?q,lang*}", "{a {} {a:0} a}"),
    "email": (
        "a@localhost o'hara!#$%&*/=?^`{|}~@a.b.c.d.e.f.museum a.b.c.d.e@1.example "
        '"a@b..c"@example.com a@[127.0.0.1] a@[IPv6:::1]',
        "a a@ .a@b a..b@c a@-b a@b. é@b",
    ),
    "idn-email": ("실례@실례.테스트", "실례"),
    "hostname": (
        f"a 1a a.b.c.d.e.f.g.h {'a' * 63}.com {'a.' * 126}a",
        f"-a a- a_b a..b {'a' * 64}.com {'a.' * 126}ab",
    ),
    "uuid": ("F81D4FAE-7dec-11d0-a765-00a0c91e6bf6", "f81d4fae7dec11d0a76500a0c91e6bf6"),
    "json-pointer": ("/ /foo/0 /a~1b /m~0n /c%d //", "a /~ /~2"),
    "relative-json-pointer": ("0 1/0 0-1 2/highly/nested 1#", "/a 01 -1 0##"),
    "one that no draft defines": ("anything", ""),
}


def matching(grammars, texts, **keywords):
    request = {"schema": {"type": "string", **keywords}, "texts": list(map(json.dumps, texts))}
    [answer] = grammars(request)
    return [text for text, matches in zip(texts, answer["matches"], strict=True) if matches]


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_form_of_a_format_matches(grammars, name):
    valid, invalid = (texts.split() for texts in EXAMPLES[name])
    assert matching(grammars, valid + invalid, format=name) == valid


def test_a_format_holds_beside_lengths_and_a_pattern(grammars):
    texts = ["https://a", "https://" + "a" * 2075, "https://" + "a" * 2076, "https:// ", "http://a"]
    assert matching(grammars, texts, format="uri", pattern="^https", maxLength=2083) == texts[:2]


def parses(parse, text):
    try:
        parse(text)
    except ValueError:
        return False
    return True


def test_dates_and_addresses_are_those_that_python_parses(grammars):
    rng = random.Random(1)
    years = 1, 400, 999, 1900, 2000, 2023, 2024
    dates = [f"{y:04}-{m:02}-{d:02}" for y in years for m in range(14) for d in (0, *range(28, 33))]
    octets, groups = ["0", "9", "01", "99", "199", "255", "256"], ["", "1", "aB", "ffff", "0"] * 4
    fours = [".".join(rng.choices(octets, k=rng.choice([3, 4, 4, 4]))) for _ in range(300)]
    sixes = [
        ":".join(rng.choices([*groups, "12345"], k=rng.randint(2, 8)))
        + rng.choice([":", ":1", ":1.2.3.4"])
        for _ in range(1000)
    ]
    for name, parse, texts in [
        ("date", datetime.date.fromisoformat, dates),
        ("ipv4", ipaddress.IPv4Address, fours),
        ("ipv6", ipaddress.IPv6Address, sixes),
    ]:
        valid = [text for text in texts if parses(parse, text)]
        assert 30 < len(valid) < len(texts)
        assert matching(grammars, texts, format=name) == valid
