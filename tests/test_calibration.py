"""quantize --calibrate, --size and --bpw."""

import re
import signal
import subprocess
import time

import numpy as np
import pytest
from adapter_files import projections, write_adapter
from family_files import DECODERS, ENCODERS
from family_runs import TEXT as WORDS
from model_files import assert_same_tensors, edited, keys_of, tensors_of
from mtp_families import HEADED
from quantized_files import types_of
from rotated_files import rotated, scaled

# In the tiny models' vocabularies a capital letter is one token.
LETTERS = "".join(map(chr, np.random.default_rng(3).integers(65, 91, 2000)))
BRIEF = "-c", 32, "--chunks", 4
TYPES = ["Q8_0", "F8Q8", "Q6_K", "Q5_K", "Q5_1", "Q5_0", "Q4_K", "Q4_1", "Q4_0", "IQ4_NL", "IQ4_XS"]
TYPES += ["MXFP4", "NVFP4", "Q3_K", "IQ3_S", "IQ3_XXS", "Q2_K", "IQ2_S", "IQ2_XS", "IQ2_XXS"]
TYPES += ["IQ1_M", "IQ1_S", "Q2_0", "Q1_0", "TQ2_0", "TQ1_0"]


@pytest.fixture
def letters(tmp_path):
    (tmp_path / "letters.txt").write_text(LETTERS)
    return tmp_path / "letters.txt"


@pytest.fixture
def small(runs):
    """A llama with rows of 128 and 96."""
    return runs.convert(DECODERS["llama"].write(runs.scratch / "llama"), "--outtype", "f16")


@pytest.fixture
def divergences(run, quern, build_dir, tmp_path):
    """Gives each token's KL divergence, from running both whole models."""

    def measure(original, model, text):
        tokens = re.findall(r"\d+", quern("tokenize", original, "-p", text, "--ids").out)
        del tokens[1 : 1 + len(tokens) - len(text)]  # BOS takes the place of a chunk's first token
        logs = []
        for source in original, model:
            options = "threads=1", f"context={len(tokens)}"
            logits = tmp_path / "logits"
            run(build_dir / "tests/logits", source, logits, *options, stdin=" ".join(tokens))
            values = np.fromfile(logits, np.float32).astype(float).reshape(len(tokens), -1)
            logs.append(values - np.logaddexp.reduce(values, 1, keepdims=True))
        return (np.exp(logs[0]) * (logs[0] - logs[1])).sum(1)

    return measure


def held_out(result):
    return float(re.search(r"KL divergence (\S+) ± \S+, same top token [\d.]+%", result.out)[1])


@pytest.mark.parametrize("name", DECODERS)
def test_every_family_keeps_its_function_and_reports_its_divergence(runs, divergences, name):
    """Rescaling a channel that something else reads too would cost far more than 8 bits do."""
    weights = DECODERS[name].weights()
    for key, values in weights.items():
        if "layernorm.weight" in key:  # uneven channels get factors far from 1
            weights[key] = values * np.resize(np.float32([1.3, 0.1]), values.shape)
    folder, text = DECODERS[name].write(runs.scratch / "folder", weights), runs.scratch / "text.txt"
    text.write_text(2 * LETTERS[:48])
    plain, calibrated = runs.scratch / "plain.gguf", runs.scratch / "calibrated.gguf"
    runs.quern("quantize", "--allow-requantize", folder, plain, "Q8_0", 1)
    flags = "--allow-requantize", "--calibrate", text, "-c", 48, "--chunks", 1
    result = runs.quern("quantize", *flags, folder, calibrated, "Q8_0", 1)
    assert types_of(calibrated) == types_of(plain)
    expected = divergences(folder, calibrated, LETTERS[:48])[24:].mean()
    assert held_out(result) == pytest.approx(expected, rel=0.002)

    # Medians of many short texts, since a changed choice of experts spoils the rest of a text.
    base = "--kl-divergence-base", runs.scratch / "base", "-t", 1
    runs.quern("perplexity", folder, "-p", LETTERS[:240], "-c", 6, *base)
    reports = (runs.quern("perplexity", m, *base, "--kl-divergence") for m in (calibrated, plain))
    ours, theirs = (float(re.search(r"Median +KLD: +(\S+)", r.out)[1]) for r in reports)
    assert ours < 2 * theirs


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_s_states_come_nearer(runs, name):
    folder, text = ENCODERS[name].write(runs.scratch / "folder"), runs.scratch / "text.txt"
    text.write_text(" ".join(40 * [WORDS]))
    plain, calibrated = runs.scratch / "plain.gguf", runs.scratch / "calibrated.gguf"
    runs.quern("quantize", folder, plain, "Q4_0", 1)
    runs.quern("quantize", "--calibrate", text, "-c", 64, folder, calibrated, "Q4_0", 1)
    exact = runs.states(folder)
    errors = [np.square(runs.states(model) - exact).sum() for model in (calibrated, plain)]
    assert errors[0] < errors[1]
    refusal = runs.quern("quantize", "--calibrate", text, "--bpw", 9, folder, plain, status=1)
    assert "an encoder has no predictions" in refusal.err


@pytest.mark.parametrize("kind", TYPES)
def test_error_feedback_beats_plain_rounding_in_every_type(quern, tiny_model, letters, out, kind):
    """The first layer's inputs are those of 26 tokens, so most of an error can be hidden."""
    name, plain = "blk.0.attn_v.weight", out.with_name("plain.gguf")
    choice = "--tensor-type", f"{name}={kind}", tiny_model()
    quern("quantize", *choice, plain, "F16", 1)
    flags = "--calibrate", letters, "--no-rescale", "-c", 128, "--chunks", 8
    quern("quantize", *flags, *choice, out, "F16", 1)
    weights = tensors_of(tiny_model())
    inputs = weights["token_embd.weight"][32:58].astype(float)
    inputs *= weights["blk.0.attn_norm.weight"] / np.sqrt(np.square(inputs).mean(1, keepdims=True))

    def error(path):
        quern("quantize", path, path.with_suffix(".f32"), "F32", 1)
        decoded = tensors_of(path.with_suffix(".f32"))
        values = decoded[name] * decoded.get(name.replace("weight", "scale"), 1)
        return np.square((values - weights[name]) @ inputs.T).sum()

    assert error(out) < 0.8 * error(plain)


@pytest.mark.threads
def test_threads_change_no_byte(quern, letters, tmp_path):
    model = DECODERS["mixtral"].write(tmp_path / "folder")
    for threads in 1, 3:
        flags = "--calibrate", letters, *BRIEF, "--bpw", 6, "-t", threads
        quern("quantize", *flags, model, tmp_path / str(threads))
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()


def test_an_expert_that_no_token_reaches_is_quantized_as_without(quern, tiny_model, tmp_path, out):
    (tmp_path / "text").write_text(32 * "A")
    model, plain = tiny_model("tiny-qwen3moe"), tmp_path / "plain.gguf"
    quern("quantize", model, plain, "Q4_0", 1)
    flags = "--calibrate", tmp_path / "text", "--no-rescale", "-c", 8, "--chunks", 1
    quern("quantize", *flags, model, out, "Q4_0", 1)
    ours, theirs = (tensors_of(path)["blk.0.ffn_up_exps.weight"] for path in (out, plain))
    unchanged = [np.array_equal(*pair) for pair in zip(ours, theirs, strict=True)]
    assert 0 < sum(unchanged) <= len(unchanged) - 2


def test_it_goes_on_after_being_killed(quern, build_dir, tiny_model, tmp_path, out):
    flags = "quantize", "--calibrate", "-c", "64", "--chunks", "16", "-t", "1", tiny_model()
    quern(*flags, tmp_path / "whole.gguf", "Q4_K_M")
    folder = tmp_path / "out.gguf.calibration"
    with subprocess.Popen([build_dir / "quern", *flags, out, "Q4_K_M"]) as process:
        while process.poll() is None and len(list(folder.glob("*.record"))) < 5:
            time.sleep(0.001)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not out.exists()

    record = max(folder.glob("*.record"), key=lambda path: path.stat().st_size)
    whole = record.read_bytes()
    record.write_bytes(bytes([whole[0] ^ 1]) + whole[1:])
    assert f"{record} is damaged" in quern(*flags, out, "Q4_K_M", status=1).err
    record.write_bytes(whole)
    (folder / "mine.txt").write_text("kept")
    quern(*flags, out, "Q4_K_M")
    assert out.read_bytes() == (tmp_path / "whole.gguf").read_bytes()
    assert [path.name for path in folder.iterdir()] == ["mine.txt"]
    assert not (tmp_path / "whole.gguf.calibration").exists()


def test_its_own_text_can_be_saved_and_used_again(quern, small, tmp_path, out):
    saved, again = tmp_path / "saved.txt", tmp_path / "again.gguf"
    quern("quantize", *BRIEF, "--save-text", saved, "--calibrate", small, out, "Q4_0", 1)
    quern("quantize", *BRIEF, "--calibrate", saved, small, again, "Q4_0", 1)
    assert_same_tensors(tensors_of(again), tensors_of(out))
    assert keys_of(again)["quantize.calibration.dataset"] == "saved.txt"


def test_a_text_may_be_piped_or_saved_on_windows(quern, small, tmp_path, out):
    lines, saved = re.findall(".{40}", LETTERS), tmp_path / "saved.json"
    saved.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    quern("quantize", *BRIEF, "--calibrate", saved, small, out, "Q4_0", 1)
    flags = "--calibrate", "/dev/stdin", small, "Q4_0", 1
    quern("quantize", *BRIEF, *flags, stdin="\n".join(lines))
    assert_same_tensors(tensors_of(tmp_path / "ggml-model-Q4_0.gguf"), tensors_of(out))


def test_a_size_is_filled_where_it_matters(quern, tiny_model, letters, out):
    """The middle layer's FFN adds next to nothing to the residual stream."""
    faint = "blk.1.ffn_down.weight"
    model = edited(tiny_model(), change=lambda t: t | {faint: t[faint] / np.float16(256)})
    flags = "--calibrate", letters, *BRIEF, "--tensor-type", "blk.2.attn_k=F16", "-t", 1
    quern("quantize", *flags, "--size", "1.3M", model, out)
    types = types_of(out)
    assert 1_300_000 - 256 * 256 // 8 < out.stat().st_size <= 1_300_000
    assert types["blk.2.attn_k.weight"] == "F16"
    assert {types[f"blk.1.ffn_{part}.weight"] for part in ("up", "gate", "down")} == {"IQ1_S"}
    assert not types["blk.0.ffn_down.weight"].startswith(("IQ1", "IQ2"))


def test_the_least_size_that_an_error_names_is_enough(quern, small, letters, out):
    flags = "quantize", "--calibrate", letters, *BRIEF, "-t", 1, small, out
    refusal = quern(*flags, "--size", "1K", status=1).err
    size, bits = re.search(r"smaller than ([\d.]+) MB, or ([\d.]+) bits", refusal).groups()
    quern(*flags, "--bpw", bits)
    quern(*flags, "--size", f"{size}M")
    assert 0 <= float(size) * 1e6 - out.stat().st_size < 2000


@pytest.mark.parametrize("choice", [["NVFP4"], ["--bpw", 6], ["--tensor-type", "v=F32", "Q8_0"]])
def test_a_file_s_own_scales_are_kept(quern, divergences, small, tmp_path, out, choice):
    model, text, plain = scaled(small), tmp_path / "text.txt", tmp_path / "plain.gguf"
    text.write_text(2 * LETTERS[:48])
    result = quern("quantize", "--calibrate", text, "-c", 48, "-t", 1, model, out, *choice)
    quern("quantize", model, plain, "NVFP4", 1)
    ours, theirs = (divergences(model, path, LETTERS[:48]) for path in (out, plain))
    assert ours.mean() < 2 * theirs.mean()
    assert held_out(result) == pytest.approx(ours[24:].mean(), rel=0.002)


def test_a_size_counts_shards_and_scales(quern, small, letters, tmp_path):
    quern("split", small, tmp_path / "in", "--split-max-tensors", 3)
    flags = "--calibrate", letters, *BRIEF, "--keep-split", "--tensor-type", "attn=NVFP4", "-t", 1
    quern("quantize", *flags, "--size", "170K", min(tmp_path.glob("in-*")), tmp_path / "out")
    assert 160_000 < sum(path.stat().st_size for path in tmp_path.glob("out-*")) <= 170_000


@pytest.mark.parametrize("name", ["gemma4", "deepseek41", "deepseek2", "qwen3next"])
def test_a_size_reaches_every_matrix(runs, letters, out, name):
    """These have layers that share a cache, or fused tensors, or some that no site shows."""
    folder = DECODERS[name].write(runs.scratch / "folder")
    runs.quern("quantize", "--calibrate", letters, *BRIEF, "--bpw", 32, "-t", 1, folder, out)
    assert set(types_of(out).values()) - {"F32", "F16", "I32"} == {"Q8_0"}


def test_a_next_token_head_still_predicts_as_before(runs, letters, out):
    folder, plain = HEADED["qwen35"].model.write(runs.scratch / "folder"), runs.scratch / "plain"
    runs.quern("quantize", folder, plain, "Q8_0", 1)
    runs.quern("quantize", "--calibrate", letters, *BRIEF, "--bpw", 32, folder, out, "-t", 1)
    exact = runs.head_logits(folder)
    ours, theirs = (np.abs(runs.head_logits(model) - exact).mean() for model in (out, plain))
    assert ours < 2 * theirs


def test_an_adapter_needs_a_file_that_was_not_rescaled(quern, small, letters, tmp_path, out):
    adapter = write_adapter(tmp_path / "lora", projections(DECODERS["llama"].weights()))
    flags = "quantize", "--calibrate", letters, *BRIEF, small, out, "Q4_0", 1
    asking = "run", out, "--lora", adapter, "-no-cnv", "-p", "A", "-n", 1, "-t", 1
    quern(*flags)
    assert "--no-rescale" in quern(*asking, status=1).err
    quern(*flags, "--no-rescale")
    quern(*asking)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--calibrate OUT COPY", "nothing to calibrate"),
        ("--calibrate --imatrix x OUT Q4_0", "give no --imatrix"),
        ("--size 1M OUT Q4_0", "give no TYPE"),
        ("--size 1M Q4_0", "give no TYPE"),
        ("--size 1M", "OUT is missing"),
        ("--size 1M --dry-run", "no --dry-run"),
        ("--size 1M --bpw 4 OUT", "not both"),
        ("--size big OUT", "not a size"),
        ("--chunks 4 OUT Q4_0", "need --calibrate"),
        ("--calibrate a.txt --save-text b.txt OUT Q4_0", "give --calibrate no file"),
    ],
)
def test_wrong_usage(quern, tiny_model, tmp_path, words, message):
    assert message in quern("quantize", tiny_model(), *words.split(), cwd=tmp_path, status=2).err
    assert not list(tmp_path.iterdir())


def test_bad_input_is_named_and_nothing_is_lost(quern, small, letters, tmp_path, out):
    def refusal(text=letters, model=small, output=out, kind="Q4_0", flags=()):
        words = "--calibrate", text, *flags, *BRIEF, model, output, kind, 1
        return quern("quantize", *words, status=1).err

    (tmp_path / "short").write_text("ABC")
    (tmp_path / "wide").write_text(LETTERS, "utf-16")
    assert "has 3 tokens, and needs at least 32" in refusal(tmp_path / "short")
    assert "save it as UTF-8" in refusal(tmp_path / "wide")
    assert "missing.txt" in refusal(tmp_path / "missing.txt")
    assert "nothing to calibrate" in refusal(kind="BF16")
    assert "letters.txt" in refusal(output=letters) and letters.read_text() == LETTERS
    assert "model.gguf" in refusal(output=small)
    assert "no/out" in refusal(output=tmp_path / "no/out")
    both = "--save-text", f"{tmp_path}/./both"
    assert "both the text" in refusal("--no-rescale", output=tmp_path / "both", flags=both)
    assert "corpus" in quern("quantize", small, "--calibrate", "corpus", "Q4_0", status=1).err

    name = "blk.1.attn_v.weight"
    damaged = edited(small, change=lambda t: t | {name: t[name] * np.float16("nan")})
    assert re.search(r"blk\.1\.attn_\w+\.weight.* not finite", refusal(model=damaged))
    assert not list(tmp_path.glob("out*"))


def test_a_rotated_model_is_refused(quern, small, letters, out):
    flags = "--calibrate", letters, rotated(small), out, "Q4_0"
    assert "stored rotated" in quern("quantize", *flags, status=1).err


@pytest.mark.full
def test_a_trained_model_loses_less_than_with_llama_cpp(
    quern, run, llama_cpp, trained_gguf, prose, tmp_path, out
):
    """It learns from a few thousand tokens of its own, and llama.cpp scores it on a manual."""
    text, imatrix, rival, base = (tmp_path / name for name in ("text", "imatrix", "rival", "base"))
    flags = "-c", 256, "--chunks", 12, "-t", 1
    quern("quantize", "--calibrate", "--save-text", text, *flags, trained_gguf, out, "Q4_0")
    quern("imatrix", trained_gguf, "-f", text, *flags, "--parse-special", "--no-ppl", "-o", imatrix)
    run(llama_cpp("quantize"), "--imatrix", imatrix, trained_gguf, rival, "Q4_0", 1)
    scoring = "-c", 256, "-b", 256, "--chunks", 4, "-t", 1, "--kl-divergence-base", base
    quern("perplexity", trained_gguf, "-f", prose, *scoring)

    def divergence(model):
        result = run(llama_cpp("perplexity"), "-m", model, *scoring, "--kl-divergence")
        rows = re.findall(r"^ +4 +(?:\S+ ± +\S+ +){2}(\S+) ±", result.out + result.err, re.M)
        return float(rows[0])

    assert types_of(out) == types_of(rival)
    assert divergence(out) < 0.7 * divergence(rival)
