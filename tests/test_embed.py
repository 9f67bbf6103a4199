"""quern embed on a decoder: pooling, norms, formats and the reading of texts."""

import functools
import json
import re

import numpy as np
import pytest

TEXTS = ["a cat", "the dog barks at noon", "é€ naïve", "x" * 150]
PROMPT = "-p", "\n".join(TEXTS)


@pytest.fixture(scope="module")
def embed(quern, tiny_model):
    return functools.partial(quern, "embed", tiny_model(), "-t", 1, "--pooling", "mean")


@pytest.fixture(scope="module")
def rows(embed):
    def read(*flags):
        return np.array(json.loads(embed(*flags, "--embd-output-format", "array").out))

    return read


def test_each_pooling_of_the_tokens_states(rows):
    plain = "--embd-normalize", -1
    states = [rows("-p", text, *plain, "--pooling", "none") for text in TEXTS]
    assert [len(own) for own in states] == [4, 17, 11, 150]
    together = rows(*PROMPT, *plain, "--pooling", "none")
    np.testing.assert_array_equal(together, np.concatenate(states))
    for pooling, pool in ("cls", lambda s: s[0]), ("last", lambda s: s[-1]):
        expected = [pool(own) for own in states]
        np.testing.assert_array_equal(rows(*PROMPT, *plain, "--pooling", pooling), expected)
    np.testing.assert_allclose(rows(*PROMPT, *plain), [s.mean(0) for s in states], atol=1e-5)


def test_norms(rows):
    plain = rows(*PROMPT, "--embd-normalize", -1)
    for power, flags in (2, []), *((p, ["--embd-normalize", p]) for p in (1, 3)):
        expected = plain / np.linalg.norm(plain, power, axis=1, keepdims=True)
        np.testing.assert_allclose(rows(*PROMPT, *flags), expected, atol=2e-7)
    by_largest = plain / abs(plain).max(1, keepdims=True)
    np.testing.assert_allclose(rows(*PROMPT, "--embd-normalize", 10**9), by_largest, atol=2e-7)
    integers = rows(*PROMPT, "--embd-normalize", 0)
    assert integers.dtype == int
    np.testing.assert_allclose(integers, 32760 * by_largest, atol=0.51)


def test_formats_hold_the_same_values(embed, rows):
    expected = rows(*PROMPT)
    cosines = expected @ expected.T
    outputs = {f: embed(*PROMPT, "--embd-output-format", f).out for f in ("raw", "json", "json+")}
    np.testing.assert_array_equal(np.loadtxt(outputs["raw"].splitlines()), expected)
    data = [
        {"object": "embedding", "index": i, "embedding": row}
        for i, row in enumerate(expected.tolist())
    ]
    assert json.loads(outputs["json"]) == {"object": "list", "data": data}
    extended = json.loads(outputs["json+"])
    assert extended["data"] == data
    np.testing.assert_allclose(extended["cosineSimilarity"], cosines, atol=0.0051)

    summary, table = embed(*PROMPT).raw.decode().split("\n\ncosine similarity matrix:\n\n")
    shown = np.loadtxt(re.findall(r"^embedding \d: (.*)", summary, re.M))
    np.testing.assert_allclose(shown, expected[:, :16], atol=6e-7)
    heading, *lines = table.splitlines()
    assert heading == " a cat the do é€ naï xxxxxx "
    assert [line[28:] for line in lines] == [text[:10] for text in TEXTS]
    np.testing.assert_allclose(np.loadtxt(line[:28] for line in lines), cosines, atol=0.0051)
    assert len(embed("-p", "alone").out.split()) == 2 + expected.shape[1]


@pytest.mark.threads
def test_results_come_in_order_whatever_the_batches(embed):
    texts = "-p", "\n".join(f"{n} {'ab ' * (n % 7)}" for n in range(40)), "--embd-output-format"
    assert embed(*texts, "json+", "-ub", 3, "-t", 3).out == embed(*texts, "json+").out


def test_a_model_without_pooling_embeds_each_token(quern, tiny_model):
    result = quern("embedding", "-m", tiny_model(), "-p", "abc", "--verbose-prompt")
    assert re.fullmatch(
        r"(embedding \d: ( *-?0\.\d{6} ){3} \.\.\. ( *-?0\.\d{6} ){3}\n){3}", result.out
    )
    assert "names no pooling" in result.err
    assert "66 -> 'c'" in result.err


def test_files_as_people_save_them(rows, embed, tmp_path):
    expected, path = rows(*PROMPT), tmp_path / "texts.txt"
    forms = ("", "\n", ""), ("\ufeff", "\r\n", "\r\n"), ("", "\r", "\r"), ("", "\n", "\n \n\n")
    for start, newline, end in forms:
        path.write_bytes((start + newline.join(TEXTS) + end).encode())
        np.testing.assert_array_equal(rows("-f", path), expected)
    path.write_text("a\n\nb\n")
    assert "texts.txt: line 2: it is empty" in embed("-f", path, status=1).err
    path.write_text("\n\n")
    assert "no text to embed" in embed("-f", path, status=1).err


def test_separators(rows):
    parted = rows("-p", "<#sep#>".join(TEXTS), "--embd-separator", "<#sep#>")
    np.testing.assert_array_equal(parted, rows(*PROMPT))
    paragraphs = rows("-p", r"a\nb\n\nc", "--embd-separator", r"\n\n")
    assert len(paragraphs) == 2
    np.testing.assert_array_equal(paragraphs[:1], rows("-p", r"a\nb", "--embd-separator", ""))


def test_control_tokens_are_read_unless_refused(rows):
    text = "-p", "<|im_end|>", "--pooling", "none"
    assert len(rows(*text)) == 1
    assert len(rows(*text, "--no-parse-special")) == 10


def test_a_long_text_is_refused_or_cut(embed, rows):
    refusal = embed(*PROMPT, "-c", 100, status=1)
    assert "line 4: its 150 tokens exceed the available context size of 100" in refusal.err
    assert refusal.out == ""
    cut = rows(*PROMPT, "-c", 100, "--truncate")
    np.testing.assert_array_equal(cut, rows("-p", PROMPT[1][:-50]))


def test_refusals(embed):
    assert "llama model has no classifier head" in embed(*PROMPT, "--pooling", "rank", status=1).err
    assert "always causal" in embed(*PROMPT, "--attention", "non-causal", status=1).err
    assert "-p or -f" in embed(status=2).err
    assert "none|mean|cls|last|rank" in embed(*PROMPT, "--pooling", "max", status=2).err
    assert "array|json" in embed(*PROMPT, "--embd-output-format", "csv", status=2).err
