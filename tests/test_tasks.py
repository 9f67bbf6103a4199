"""perplexity's HellaSwag, Winogrande and multiple choice, against NumPy and against llama.cpp."""

import csv
import io
import itertools
import random
import re
import string
import struct

import numpy as np
import pytest
from adapter_files import projections, write_adapter
from family_files import DECODERS


def hellaswag(tasks):
    return "".join(f"{line}\n" for q, a, right in tasks for line in (q, right, *a)).encode()


def winogrande(tasks, **dialect):
    rows = [(i, q, *a, right + 1) for i, (q, a, right) in enumerate(tasks)]
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue().encode()


def multiple_choice(tasks):
    def numbers(*values):
        return struct.pack(f"<{len(values)}I", *values)

    def text(words):
        return numbers(len(words.encode())) + words.encode()

    def answers(texts, right):
        labels = [int(i == right) for i in range(len(texts))]
        return numbers(len(texts)) + b"".join(map(text, texts)) + numbers(*labels)

    bodies = [text(q) + answers(a, right) + answers(a[1:], 0) for q, a, right in tasks]
    offsets = itertools.accumulate(map(len, bodies), initial=4 + 4 * len(tasks))
    return numbers(len(tasks), *list(offsets)[:-1]) + b"".join(bodies)


WRITERS = {"hellaswag": hellaswag, "winogrande": winogrande, "multiple-choice": multiple_choice}
ONE = [("Q", ["A", "B", "C", "D"], 1)]
BAD = [
    ("hellaswag", b"", "there are no tasks"),
    ("hellaswag", hellaswag(ONE) + b"Q\n1\nA\n", "line 7: this HellaSwag task has only 3 of its 6"),
    ("hellaswag", hellaswag([*ONE, ("Q", "ABCD", 4)]), "line 8: '4' is not the right ending's"),
    ("hellaswag", b"Q\n1\nA\0\nB\nC\nD\n", "NUL"),
    ("winogrande", b"index,sentence,option1,option2,answer\n", "there are no tasks"),
    ("winogrande", b"0,A _ B,C,D,1\n\n1,A _,B,1\n", "line 3: a Winogrande task has 5 fields, and"),
    ("winogrande", b'0,"A _ B,C,D,1\n', "line 1: a quote is not closed"),
    ("winogrande", b"0,A B,C,D,1\n", "line 1: the sentence has no _"),
    ("winogrande", b"0,A _ B,C,D,\n", "line 1: the answer is '', and must be 1 or 2"),
    ("multiple-choice", hellaswag(ONE), "is not llama.cpp's multiple-choice format"),
    ("multiple-choice", multiple_choice([]), "there are no tasks"),
    ("multiple-choice", multiple_choice(ONE * 2)[:-1], "task 2: the file is cut short"),
    ("multiple-choice", multiple_choice([("Q", ["A", ""], 0)]), "task 1: answer 2 is empty"),
    ("multiple-choice", multiple_choice([("Q", [], 0)]), "task 1: it has no answers"),
    ("multiple-choice", multiple_choice([("Q", "A" * 101, 0)]), "task 1: it has 101 answers"),
]


def random_tasks(kind, count, seed=1, letters=string.ascii_uppercase, longest=40):
    chance = random.Random(seed)

    def word(most):
        return "".join(chance.choices(letters, k=chance.randint(1, most)))

    def task():
        size = {"hellaswag": 4, "winogrande": 2}.get(kind) or chance.choice([1, 2, 5, 19])
        start = word(3)
        answers = [start + word(12) for _ in range(size)]
        question = word(longest) + (f"_{word(6)}" if kind == "winogrande" else "")
        return question, answers, chance.randrange(size)

    return [task() for _ in range(count)]


def rows_of(result):
    lines = [line for line in result.out.splitlines() if re.match(r"\d+\t", line)]
    return np.array([re.findall(r"-?[\d.]+", line) for line in lines], float)


@pytest.fixture
def score(quern, tiny_model, tmp_path):
    def run_tasks(kind, contents, *flags, model=None, **options):
        (tmp_path / "tasks").write_bytes(contents)
        flags = f"--{kind}", "-f", tmp_path / "tasks", "-t", 1, *flags
        return quern("perplexity", model or tiny_model(), *flags, **options)

    return run_tasks


def log_probabilities(runs, model, text):
    """In the tiny models' vocabularies, a capital letter is one token, and so is a space."""
    tokens = [220 if letter == " " else ord(letter) - 33 for letter in text]
    logits = np.float64(runs.logits(model, tokens=tokens))
    logits -= np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return np.array([np.nan, *logits[range(len(tokens) - 1), tokens[1:]]])


@pytest.mark.parametrize("family", ["llama", "qwen35", "gemma3"])
def test_winogrande_scores_the_rest_of_the_sentence(runs, score, tmp_path, family):
    model = runs.convert(DECODERS[family].write(tmp_path / "model"))
    # A task, and the part of each text that counts.
    cases = [
        (("AB_CDEF", ["GH", "GIJ"], 0), [(4, 7), (5, 8)]),
        (("AB" * 50 + "_C", ["DEF", "GHI"], 1), [(103, 104), (103, 104)]),
        (("AB_C", ["DE", "FG"], 1), [(2, 4), (2, 4)]),  # too short an ending
        (("AB_", ["CDEFG", "HIJKL"], 0), [(2, 6), (2, 6)]),
        (("_ABCD", ["E", "FG"], 0), [(1, 4), (2, 5)]),
        (("AB_CCCCC", ["D", "DC"], 0), [(7, 8), (7, 8)]),  # one text starts the other
        (("AB_CD", ["E", "E"], 1), [(4, 5), (4, 5)]),
    ]
    file = winogrande([task for task, _ in cases])
    result = score("winogrande", file, "-ctk", "f32", "-ctv", "f32", model=model)
    rows = rows_of(result)
    for row, ((sentence, answers, right), spans) in zip(rows, cases, strict=True):
        texts = [sentence.replace("_", answer) for answer in answers]
        pairs = zip(texts, spans, strict=True)
        means = [log_probabilities(runs, model, text)[a:b].mean() for text, (a, b) in pairs]
        np.testing.assert_allclose(row[2:], [*means, 2 - (means[0] > means[1]), right + 1], 0, 1e-5)
    share = np.mean(rows[:, 4] == rows[:, 5])
    figures = f"{100 * share:.4f} +/- {100 * np.sqrt(share * (1 - share) / 6):.4f}"
    assert f"Final Winogrande score(7 tasks): {figures}\n" in result.err


@pytest.mark.parametrize("kind", ["hellaswag", "multiple-choice"])
def test_the_likeliest_answer_by_token_is_chosen(runs, score, tiny_model, kind):
    def best(question, answers):
        texts = [f"{question} {answer}" for answer in answers]
        last = min(map(len, texts)) - 1
        first = next((i for i in range(last) if len({text[i] for text in texts}) > 1), last)
        return np.argmax([log_probabilities(runs, tiny_model(), t)[first:].mean() for t in texts])

    tasks = [(q, a, best(q, a)) for q, a, _ in random_tasks(kind, 6)]
    assert list(rows_of(score(kind, WRITERS[kind](tasks)))[:, 1]) == [100] * 6
    wrong = [(q, a, (right + 1) % len(a)) for q, a, right in tasks if len(a) > 1]
    assert not rows_of(score(kind, WRITERS[kind](wrong)))[:, 1].any()


def test_scores_do_not_depend_on_the_batch(score):
    tasks = random_tasks("winogrande", 20, longest=150)
    tasks += [("A_" + "BC" * 300, ["D", "E"], 0)]
    rows = rows_of(score("winogrande", winogrande(tasks)))[:, 2:]
    other = score("winogrande", winogrande(tasks[::-1]), "-ub", 7, "-t", 2, "-c", 160)
    np.testing.assert_array_equal(rows_of(other)[::-1, 2:], rows)


def test_an_adapter_applies_to_every_answer(score, tmp_path):
    model = DECODERS["llama"].write(tmp_path / "model")
    adapter = write_adapter(tmp_path / "adapter", projections(DECODERS["llama"].weights()))
    file = b"0,ABC_DEFG,H,I,1\n1,ABC_DEFG,I,H,1\n"
    adapted = rows_of(score("winogrande", file, "--lora", adapter, model=model))[:, 2:4]
    np.testing.assert_array_equal(adapted[0], adapted[1, ::-1])
    assert (adapted != rows_of(score("winogrande", file, model=model))[:, 2:4]).all()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["hellaswag", "winogrande"])
def test_a_file_is_read_however_it_was_saved(score, kind, seed):
    tasks = random_tasks(kind, 9, seed, letters='AB ,"é')
    plain = WRITERS[kind](tasks)
    expected = score(kind, plain).out
    variants = [b"\xef\xbb\xbf" + plain.replace(b"\n", b"\r\n"), plain[:-1], plain + b"\n\n"]
    if kind == "winogrande":
        variants.append(b",sentence,a,b,answer\n" + winogrande(tasks, quoting=csv.QUOTE_ALL))
    for variant in variants:
        assert score(kind, variant).out == expected


def test_quotes_reach_the_model_as_they_were_meant(score):
    quoted = score("winogrande", b'0,"A ""B"" _ C ""D"" E",F,"G",1').out
    assert quoted == score("winogrande", b'0,A "B" _ C "D" E,F,G,1').out


@pytest.mark.parametrize(("kind", "contents", "cause"), BAD, ids=range(len(BAD)))
def test_a_bad_file_is_refused_with_its_place(score, kind, contents, cause):
    result = score(kind, contents, status=1)
    assert "tasks: " in result.err and cause in result.err and not result.out


def test_other_mistakes_are_named(quern, score):
    long = hellaswag([*ONE, ("Q" * 70, "ABCD", 0)])
    result = score("hellaswag", long, "-c", 16, status=1)
    assert "line 7: the task has 72 tokens, and the context (-c) only 64" in result.err
    assert not result.out
    assert "line 1: the task is too short" in score("winogrande", b"0,_,A,B,1", status=1).err
    assert "no answer is marked" in score("multiple-choice", multiple_choice([("Q", "AB", 2)])).err
    for flags in ["--winogrande"], ["--kl-divergence-base", "base"]:
        assert "only one" in score("hellaswag", long, *flags, status=2).err
    assert "-f FILE" in quern("perplexity", "model", "--hellaswag", status=2).err


@pytest.mark.full
@pytest.mark.parametrize("count", [30, 50], ids=["some", "all"])
@pytest.mark.parametrize("kind", WRITERS)
def test_llama_cpp_draws_and_scores_alike(runs, llama_cpp, score, tiny_model, kind, count):
    # In F32, no rounding tips a choice.
    model = runs.convert(tiny_model(), "--outtype", "f32")
    flags = f"--{kind}-tasks", count, "-ctk", "f32", "-ctv", "f32", "-fa", "off", "-np", 20, "-t", 1
    # llama.cpp goes wrong if one text starts another, or ends just after the answer.
    tasks = [
        (question + "XYZ", [f"{chr(65 + i)}{answer}" for i, answer in enumerate(answers)], right)
        for question, answers, right in random_tasks(kind, 80)
        if len(answers) > 1
    ]
    ours = score(kind, WRITERS[kind](tasks[:50]), *flags, model=model)
    command = llama_cpp("perplexity"), "-m", model, f"--{kind}", "-f", runs.scratch / "tasks"
    # It overlooks Winogrande's last row, and can exit before its log's last lines are printed.
    rows = min(count, 49) if kind == "winogrande" else count
    finals = [line for line in ours.err.splitlines() if line.startswith(("Final result", "Random"))]
    attempts = (runs.run(*command, *flags) for _ in range(20))
    theirs = next(
        x for x in attempts if len(rows_of(x)) == rows and (not finals or "chance" in x.err)
    )
    assert len(rows_of(ours)) == count
    np.testing.assert_allclose(rows_of(ours)[:rows], rows_of(theirs), rtol=0, atol=1e-3)
    assert 0 < rows_of(ours)[-1, 1] < 100, "or the order of the tasks would not show"
    if kind != "winogrande":
        assert ours.out.strip() in theirs.out.replace("-0.0000%", "0.0000%")
    assert len(finals) == 2 * (kind == "multiple-choice")
    assert all(line[:-1] in theirs.err for line in finals), "but for the last digit of its floats"
