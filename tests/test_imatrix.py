"""quern imatrix: its sums, its files, and their exchange with llama.cpp."""

import re
import shutil
import struct

import numpy as np
import pytest
from model_files import assert_same_tensors, keys_of, tensors_of

# In the tiny models' vocabulary a capital letter is one token.
TOKENS = np.random.default_rng(2).integers(32, 58, 100)
ON_TEXT = "-p", "".join(chr(token + 33) for token in TOKENS), "-c", 32


@pytest.fixture
def measure(quern, tiny_model, tmp_path):
    def measure_to(name, *flags):
        quern("imatrix", tiny_model(), *ON_TEXT, "-o", tmp_path / name, *flags)
        return tmp_path / name

    return measure_to


def test_sums_are_of_the_squared_inputs(measure, tiny_model):
    weights, path = tensors_of(tiny_model()), measure("all")
    rows = weights["token_embd.weight"][TOKENS[:96]].astype(np.float64)
    rows *= weights["blk.0.attn_norm.weight"] / np.sqrt((rows**2).mean(1, keepdims=True) + 1e-6)
    sums = tensors_of(path)
    np.testing.assert_allclose(sums["blk.0.attn_v.weight.in_sum2"], (rows**2).sum(0), rtol=1e-5)
    matrices = [name for name, values in weights.items() if "blk." in name and values.ndim == 2]
    assert set(sums) == {f"{name}.{part}" for name in matrices for part in ("in_sum2", "counts")}
    assert {sums[f"{name}.counts"].item() for name in matrices} == {96}
    assert keys_of(path)["imatrix.chunk_count"] == 3
    assert tensors_of(measure("head", "--process-output"))["output.weight.counts"] == 96


def test_prints_the_perplexity(quern, tiny_model, tmp_path):
    expected = quern("perplexity", tiny_model(), *ON_TEXT).out
    assert quern("imatrix", tiny_model(), *ON_TEXT, cwd=tmp_path).out == expected
    assert quern("imatrix", tiny_model(), *ON_TEXT, "--no-ppl", "-o", tmp_path / "x").out == ""


@pytest.mark.threads
def test_the_same_bits_under_every_setting(measure):
    other = measure("other", "-t", 3, "-ub", 7, "--isa", "scalar")
    assert other.read_bytes() == measure("usual").read_bytes()


def test_parts_add_up_to_the_whole(quern, measure, tmp_path):
    start, rest = measure("start", "--chunks", 1), measure("rest", "--chunk", 1)
    quern("imatrix", "--in-file", f"{start},{rest}", "-o", tmp_path / "merged")
    merged = tensors_of(tmp_path / "merged")
    assert_same_tensors(tensors_of(measure("resumed", "--chunk", 1, "--in-file", start)), merged)
    for name, values in tensors_of(measure("whole")).items():
        np.testing.assert_allclose(merged[name], values, rtol=1e-6)


def dat_file(values, calls):
    name = b"blk.0.ffn_up.weight"
    head = struct.pack("<ii", 1, len(name)) + name + struct.pack("<ii", calls, len(values))
    return head + (calls * np.array(values, "<f4")).tobytes()


def importances(path):
    tensors = tensors_of(path)
    names = [name.removesuffix(".counts") for name in tensors if name.endswith(".counts")]
    return {
        name: np.ravel(tensors[f"{name}.in_sum2"] / tensors[f"{name}.counts"]) for name in names
    }


@pytest.mark.parametrize("tail", [b"", struct.pack("<ii", 4, 5) + b"a.txt"])
def test_reads_the_old_format(quern, tmp_path, tail):
    (tmp_path / "old.dat").write_bytes(dat_file([1, 0.5, 3], 4) + tail)
    quern("imatrix", "--in-file", tmp_path / "old.dat", cwd=tmp_path)
    assert list(importances(tmp_path / "imatrix.gguf")["blk.0.ffn_up.weight"]) == [1, 0.5, 3]


def test_a_wrong_matrix_is_refused(quern, measure, tiny_model, tmp_path):
    good, bad = measure("good"), tmp_path / "bad"
    for contents, cause in [
        (b"Some text to calibrate with", "no importance matrix"),
        (tiny_model().read_bytes(), "no importance matrix"),
        (good.read_bytes()[:-100], "cut short"),
        (dat_file([1] * 256, 1)[:-1], "cut short"),
        (dat_file([np.nan] * 256, 1), "not finite"),
        (dat_file([1] * 255, 1), "different models"),
    ]:
        bad.write_bytes(contents)
        flags = "--in-file", good, "--in-file", bad
        assert cause in quern("imatrix", *flags, cwd=tmp_path, status=1).err
    assert not (tmp_path / "imatrix.gguf").exists()


def test_writes_over_no_input_and_only_as_asked(quern, measure, tiny_model, tmp_path):
    model, earlier = shutil.copy(tiny_model(), tmp_path), measure("imatrix.gguf")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for flags, cause in [
        ((), "to replace it, give -o"),
        (("-o", model), "is an input"),
        (("-o", earlier, "--in-file", earlier), "is an input"),
        (("-o", "absent/matrix.gguf"), "absent"),
    ]:
        result = quern("imatrix", model, *ON_TEXT, *flags, cwd=tmp_path, status=1)
        assert cause in result.err
        assert result.out == ""
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.full
def test_matrices_agree_with_llama_cpps_and_cross(
    quern, run, llama_cpp, trained_gguf, tiny_model, measure, prose, tmp_path
):
    flags = "-m", trained_gguf, "-f", prose, "-c", 128, "-b", 128, "--chunks", 2, "-t", 1
    ours, theirs, old = (tmp_path / name for name in ("ours.gguf", "theirs.gguf", "theirs.dat"))
    # int16 has one step for a whole vector, which is coarse for its smallest channels.
    quern("imatrix", *flags, "--quant", "f32", "-ctk", "f32", "-ctv", "f32", "-o", ours)
    run(llama_cpp("imatrix"), *flags, "-o", theirs)
    run(llama_cpp("imatrix"), *flags[:2], "--in-file", theirs, "--output-format", "dat", "-o", old)
    quern("imatrix", *flags, "-o", tmp_path / "default.gguf")
    measured, by_default = importances(ours), importances(tmp_path / "default.gguf")
    for source in theirs, old:
        quern("imatrix", "--in-file", source, "-o", tmp_path / "read.gguf")
        expected = importances(tmp_path / "read.gguf")
        assert measured.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_allclose(measured[name], values, rtol=0.03, err_msg=name)
            floor = np.median(values) / 100
            np.testing.assert_allclose(by_default[name], values, 0.03, floor, err_msg=name)

    def quantized(*flags):
        result = run(llama_cpp("quantize"), *flags, tiny_model(), tmp_path / "q.gguf", "Q4_K_S")
        return result.out + result.err, tensors_of(tmp_path / "q.gguf")["blk.2.ffn_up.weight"]

    log, guided = quantized("--imatrix", measure("tiny.gguf"))
    assert re.search(r"loaded 21 importance matrix entries .* on 3 chunks", log)
    assert not np.array_equal(guided, quantized()[1])
