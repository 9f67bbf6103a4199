"""Perplexity and KL divergence, against NumPy on the model's logits and against llama.cpp."""

import re
import shutil

import numpy as np
import pytest
from model_files import random_weights, write_folder

CHUNK, CHUNKS = 33, 3
# In the tiny models' vocabulary a capital letter is one token.
TOKENS = np.random.default_rng(1).integers(32, 58, CHUNK * CHUNKS + 10)
TEXT = "".join(chr(token + 33) for token in TOKENS)
ON_TEXT = "-p", TEXT, "-c", CHUNK
# One thread, since those of llama.cpp spin for long on a busy machine.
ON_PROSE = "-c", 256, "-b", 256, "--no-warmup", "-t", 1
SCORED = np.concatenate([TOKENS[i * CHUNK :][CHUNK // 2 + 1 : CHUNK] for i in range(CHUNKS)])


def final(result):
    found = re.search(r"Final estimate: PPL = (\S+) \+/- (\S+)", result.out)
    return float(found[1]), float(found[2])


def figure(result, label):
    return float(re.search(rf"{re.escape(label)} *: *([-\d.]+)", result.out)[1])


@pytest.fixture
def log_probabilities(run, build_dir, tiny_model, tmp_path):
    """A row for each scored position."""

    def compute(*options):
        rows = []
        for chunk in TOKENS[: CHUNK * CHUNKS].reshape(CHUNKS, CHUNK):
            out, ids = tmp_path / "logits", " ".join(map(str, chunk))
            run(build_dir / "tests/logits", tiny_model(), out, *options, stdin=ids)
            rows.extend(np.fromfile(out, np.float32).reshape(CHUNK, -1)[CHUNK // 2 : -1])
        logits = np.array(rows, np.float64)
        return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)

    return compute


@pytest.fixture
def base(quern, tiny_model, tmp_path):
    quern("perplexity", tiny_model(), *ON_TEXT, "--kl-divergence-base", tmp_path / "base")
    return tmp_path / "base"


def test_the_second_half_of_each_chunk_is_scored(quern, tiny_model, log_probabilities):
    losses = -log_probabilities()[np.arange(len(SCORED)), SCORED]
    result = quern("perplexity", tiny_model(), *ON_TEXT)
    assert re.fullmatch(r"(\[\d\]\d+\.\d{4},){3}\nFinal .*\.\d{4} \+/- \d+\.\d{5}\n", result.out)
    so_far = [np.exp(losses[: len(losses) // CHUNKS * (i + 1)].mean()) for i in range(CHUNKS)]
    assert list(map(float, re.findall(r"\](.*?),", result.out))) == pytest.approx(so_far, 1e-5)
    error = so_far[-1] * losses.std(ddof=1) / len(losses) ** 0.5
    assert final(result) == pytest.approx((so_far[-1], error), 1e-5)
    two_chunks = quern("perplexity", tiny_model(), *ON_TEXT, "--chunks", 2)
    assert final(two_chunks)[0] == pytest.approx(so_far[1], 1e-5)


def test_divergence_of_a_quantized_model(quern, tiny_model, base, log_probabilities):
    p, q = log_probabilities(), log_probabilities("quant=Q4_0")
    divergences = (np.exp(p) * (p - q)).sum(axis=1)
    changes = 100 * (np.exp(q) - np.exp(p))[np.arange(len(SCORED)), SCORED]
    flags = "--quant", "Q4_0", "--kl-divergence-base", base, "--kl-divergence"
    result = quern("perplexity", tiny_model(), *flags)
    assert divergences.mean() > 1e-3
    for label, value, tolerance in [
        ("Mean    KLD", divergences.mean(), 2e-5),
        ("Maximum KLD", divergences.max(), 1e-4),
        ("90.0%   KLD", np.quantile(divergences, 0.9), 1e-4),
        ("Minimum Δp", changes.min(), 1e-3),
        ("RMS Δp", np.sqrt((changes**2).mean()), 1e-3),
        ("Mean ln(PPL(Q)/PPL(base))", (p - q)[np.arange(len(SCORED)), SCORED].mean(), 1e-4),
    ]:
        assert figure(result, label) == pytest.approx(value, abs=tolerance), label
    # The base file cannot tell apart two tokens that lie within one step of its codes.
    gaps = p.max(axis=1) - p[np.arange(len(p)), q.argmax(axis=1)]
    same = figure(result, "Same top p") / 100
    assert (gaps == 0).mean() - 1e-5 <= same <= (gaps < 64 / 65535).mean() + 1e-5


@pytest.fixture
def surprised(quern, tmp_path):
    """A model so sure of itself that the text's tokens lie far below its favourites."""
    weights = random_weights()
    weights["lm_head.weight"] *= 25
    folder = write_folder(tmp_path / "model", weights)
    base = "--kl-divergence-base", tmp_path / "base"
    perplexity, _ = final(quern("perplexity", folder, *ON_TEXT, *base))
    assert np.log(perplexity) > 20
    return perplexity, lambda: quern("perplexity", folder, *base, "--kl-divergence")


def assert_equals_itself(result, perplexity):
    # A loss is rounded by up to half a step of the codes, which is under 64 / 65535.
    assert figure(result, "Mean PPL(base)") == pytest.approx(perplexity, rel=5e-4)
    assert figure(result, "Mean PPL(Q)/PPL(base)") == pytest.approx(1, abs=5e-4)
    assert figure(result, "Mean    KLD") == pytest.approx(0, abs=5e-4)
    assert figure(result, "Same top p") == 100


def test_a_surprised_model_does_not_differ_from_itself(surprised):
    perplexity, compare = surprised
    result = compare()
    assert_equals_itself(result, perplexity)
    assert "estimates" not in result.err


def test_a_base_file_that_cuts_losses_off_gives_estimates(surprised, tmp_path):
    """llama.cpp and Quern 0.1.0 code only the 16 nats below the likeliest token."""
    perplexity, compare = surprised
    record = [("scale", "<f4"), ("floor", "<f4"), ("codes", "<u2", 288)]
    records = np.memmap(tmp_path / "base", record, "r+", offset=20 + 4 * CHUNK * CHUNKS)
    logs = records["scale"][:, None] * records["codes"] + records["floor"][:, None]
    records["scale"], records["floor"] = 16 / 65535, logs.max(axis=1) - 16
    records["codes"] = np.rint(np.maximum(logs - records["floor"][:, None], 0) * 65535 / 16)
    records.flush()
    clipped = (records["codes"][np.arange(len(SCORED)), SCORED] == 0).sum()
    result = compare()
    assert_equals_itself(result, perplexity)
    assert f"at {clipped} of {len(SCORED)} tokens" in result.err


@pytest.mark.threads
def test_the_base_file_has_the_same_bits_under_every_setting(quern, tiny_model, base, tmp_path):
    flags = "-t", 3, "-ub", 5, "--isa", "scalar", "--save-all-logits", tmp_path / "again"
    quern("perplexity", tiny_model(), *ON_TEXT, *flags)
    assert (tmp_path / "again").read_bytes() == base.read_bytes()


def test_too_little_text_is_refused(quern, tiny_model):
    result = quern("perplexity", tiny_model(), "-p", TEXT, status=1)
    assert "the text has 109 tokens, and a context of 512 needs 1024" in result.err
    assert "no token" in quern("perplexity", tiny_model(), "-p", TEXT, "-c", 2, status=1).err


def test_a_wrong_base_file_is_refused(quern, tiny_model, base, tmp_path):
    good = base.read_bytes()
    for contents, model, cause in [
        (b"", tiny_model(), "not a KL base file"),
        (good[:12], tiny_model(), "cut short"),
        (good[:-1], tiny_model(), "cut short"),
        (good[:20] + b"\xff" * 4 + good[24:], tiny_model(), "outside the vocabulary"),
        (good[:-5000] + bytes(5000), tiny_model(), "holds no probabilities"),
        (good, write_folder(tmp_path / "other"), "a vocabulary of 512 tokens"),
    ]:
        base.write_bytes(contents)
        flags = "--kl-divergence-base", base, "--kl-divergence"
        assert cause in quern("perplexity", model, *flags, status=1).err


def test_a_base_file_replaces_nothing_else(quern, tiny_model, tmp_path):
    model = shutil.copy(tiny_model(), tmp_path)
    other_model = shutil.copy(tiny_model(), tmp_path / "other.gguf")
    (tmp_path / "text").write_text(TEXT)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    reasons = {
        model: "is an input",
        other_model: "is not a KL base file",
        tmp_path / "text": "is an input",
    }
    for target, reason in reasons.items():
        flags = "-f", tmp_path / "text", "-c", CHUNK, "--kl-divergence-base", target
        assert reason in quern("perplexity", model, *flags, status=1).err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


# llama.cpp can exit before the last lines of its log are printed. It therefore gets one chunk more
# than is compared, and its running figure is read.


def running(result, chunk):
    return float(re.search(rf"\[{chunk}\]([\d.]+),", result.out)[1])


@pytest.mark.full
@pytest.mark.parametrize("mix", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_quantized_files_agree(quern, run, llama_cpp, trained_gguf, prose, tmp_path, mix):
    """Rounding activations to int8 moves a token's loss by about 0.09 either way, so it takes
    1000 tokens to tell 1% from chance."""
    if mix == "Q4_K_M" and "BLAS" in run(llama_cpp("perplexity"), "--list-devices").out:
        pytest.skip(
            "needs a llama.cpp without BLAS, which rounds activations as Quern does: "
            "on this mix that rounding alone moves perplexity by about 1%"
        )
    flags = "-m", tmp_path / "model.gguf", "-f", prose, *ON_PROSE, "--chunks"
    run(llama_cpp("quantize"), trained_gguf, tmp_path / "model.gguf", mix)
    theirs = running(run(llama_cpp("perplexity"), *flags, 9), 8)
    assert final(quern("perplexity", *flags, 8))[0] == pytest.approx(theirs, rel=0.01)


@pytest.mark.full
def test_f16_agrees_and_base_files_cross(quern, run, llama_cpp, trained_gguf, prose, tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    flags = "-m", trained_gguf, "-f", prose, *ON_PROSE, "--chunks", 2, "--kl-divergence-base"
    expected = running(run(llama_cpp("perplexity"), *flags, theirs), 1)
    assert running(quern("perplexity", *flags, ours), 1) == pytest.approx(expected, rel=0.003)
    assert ours.stat().st_size == theirs.stat().st_size
    for result in (
        quern("perplexity", *flags, theirs, "--kl-divergence"),
        run(llama_cpp("perplexity"), *flags, ours, "--kl-divergence"),
    ):
        row = re.search(r"^ *1 +(.*%)$", result.out, re.M)[1]
        perplexity, log_ratio, divergence, _, same_top = map(float, re.findall(r"(\S+) +±", row))
        assert perplexity == pytest.approx(expected, rel=0.003)
        assert abs(log_ratio) < 0.003
        assert abs(divergence) < 1e-4
        assert same_top > 98
