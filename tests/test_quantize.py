"""quern quantize: the accuracy of each type, awkward weights, importance matrices and options."""

import gguf
import numpy as np
import pytest
from model_files import assert_same_tensors, keys_of, tensors_of
from quantized_files import noise, rms, types_of, write_imatrix, write_tensors

# The most relative RMS error that each type may leave in normally distributed weights.
ERRORS = {"Q2_K": 0.27, "Q3_K": 0.15, "Q4_K": 0.072, "Q5_K": 0.036, "Q6_K": 0.018}
ERRORS |= {"Q4_0": 0.086, "Q4_1": 0.075, "Q5_0": 0.043, "Q5_1": 0.036, "Q8_0": 0.0054}
ERRORS |= {"IQ4_NL": 0.077, "IQ4_XS": 0.078, "MXFP4": 0.116, "F8Q8": 0.006}
UP, EXPERTS = "blk.0.ffn_up.weight", "blk.0.ffn_up_exps.weight"

every_type = pytest.mark.parametrize("name", ERRORS)


@pytest.fixture
def round_trip(quern, tmp_path, out):
    """The values that tensors have after quantizing, which leaves its file in `out`."""

    def quantize(tensors, name, *flags):
        source = write_tensors(tmp_path / "in.gguf", tensors)
        quern("quantize", "--pure", *flags, source, out, name)
        quern("quantize", out, tmp_path / "back.gguf", "F32")
        return tensors_of(tmp_path / "back.gguf")

    return quantize


@every_type
def test_error_is_small(round_trip, name):
    weights = noise(67, 512)
    assert rms(round_trip({UP: weights}, name)[UP] - weights) < ERRORS[name] * rms(weights)


@pytest.mark.parametrize("name", ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "MXFP4"])
def test_error_is_below_the_gguf_package_s(round_trip, name):
    weights = np.float32(np.random.default_rng(1).standard_t(5, (64, 256)) * 0.05)
    kind = gguf.GGMLQuantizationType[name]
    theirs = gguf.dequantize(gguf.quantize(weights, kind), kind)
    assert rms(round_trip({UP: weights}, name)[UP] - weights) < rms(theirs - weights)


@every_type
def test_zero_and_tiny_blocks_disturb_nothing(round_trip, name):
    weights = noise(16, 512)
    weights[0] = 0
    weights[1] = 1e-20
    weights[2] *= 1e-20
    weights[3] = 1e-42
    weights[4:8, :32] = 0
    weights[8:12, 32:64] *= 1e-20
    values = round_trip({UP: weights}, name)[UP]
    assert not values[0].any()
    assert np.abs(values[1:4]).max() < 1e-17
    assert rms((values - weights)[4:]) < 1.1 * ERRORS[name] * rms(weights[4:])


@pytest.mark.parametrize("columns", [172, 576, 896])
@pytest.mark.parametrize(
    ("name", "substitute"),
    [
        *[("Q2_K", "Q4_0"), ("Q3_K", "Q4_0"), ("Q4_K", "Q5_0"), ("Q5_K", "Q5_1")],
        *[("Q6_K", "Q8_0"), ("IQ4_XS", "IQ4_NL"), ("Q4_0", "Q4_0"), ("MXFP4", "MXFP4")],
    ],
)
def test_odd_rows_get_a_type_that_fits(round_trip, tmp_path, out, columns, name, substitute):
    weights = noise(19, columns)
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", {UP: np.ones(columns)})
    values = round_trip({UP: weights}, name, "--imatrix", imatrix)[UP]
    expected = "F16" if columns == 172 else substitute
    assert types_of(out) == {UP: expected}
    assert rms(values - weights) < 1.05 * ERRORS.get(expected, 3e-4) * rms(weights)


def test_a_substitute_type_is_announced(quern, tmp_path, out):
    source = write_tensors(tmp_path / "in.gguf", {UP: noise(2, 576)})
    assert UP in quern("quantize", source, out, "Q4_K").err
    assert UP not in quern("quantize", source, out, "Q4_0").err


@pytest.mark.parametrize(
    ("weight", "name", "words"),
    [
        (np.nan, "Q4_K", "not finite (NaN)"),
        (np.inf, "Q8_0", "not finite (infinity)"),
        (-np.inf, "F16", "not finite (infinity)"),
        (1e5, "F16", "too large for F16"),
        (1e7, "Q4_0", "too large for Q4_0"),
        (200, "F8Q8", "too large for F8Q8"),
    ],
)
def test_a_weight_that_cannot_be_stored_is_refused(quern, tmp_path, out, weight, name, words):
    weights = noise(40, 256)
    weights[37, 100] = weight
    source = write_tensors(tmp_path / "in.gguf", {UP: weights})
    message = quern("quantize", source, out, name, status=1).err
    assert UP in message and words in message
    assert list(tmp_path.iterdir()) == [source]


@every_type
def test_each_expert_follows_its_own_statistics(round_trip, tmp_path, name):
    weights = noise(3, 21, 256)
    sums = np.ones((3, 256))
    sums[0, 0::8] = sums[2, 3::8] = 1000
    sums[1] = 0
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", {EXPERTS: sums})
    plain = round_trip({EXPERTS: weights}, name)[EXPERTS]
    guided = round_trip({EXPERTS: weights}, name, "--imatrix", imatrix)[EXPERTS]
    for expert in 0, 2:
        marked = sums[expert] > 1
        before, after = (rms((v - weights)[expert][:, marked]) for v in (plain, guided))
        assert after < 0.97 * before
    np.testing.assert_array_equal(guided[1], plain[1], "the expert that no token reached")


@every_type
def test_columns_of_no_importance_stay_near_their_weights(round_trip, tmp_path, name):
    weights, sums = noise(32, 512), np.zeros(512)
    sums[[5, 300]] = 1e30, 1e-30
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", {UP: sums})
    values = round_trip({UP: weights}, name, "--imatrix", imatrix)[UP]
    assert rms(values - weights) < 1.5 * ERRORS[name] * rms(weights)


def test_a_tensor_without_statistics_is_named_and_quantized_plainly(quern, tmp_path, out):
    source = write_tensors(tmp_path / "in.gguf", {UP: noise(4, 256), EXPERTS: noise(2, 4, 256)})
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", {UP: np.arange(256)})
    assert EXPERTS in quern("quantize", "--imatrix", imatrix, source, out, "Q4_K").err
    quern("quantize", source, tmp_path / "plain.gguf", "Q4_K")
    guided, plain = tensors_of(out), tensors_of(tmp_path / "plain.gguf")
    assert (guided[EXPERTS] == plain[EXPERTS]).all() and (guided[UP] != plain[UP]).any()
    keys = keys_of(out)
    assert keys["quantize.imatrix.file"] == "imatrix.gguf"
    assert keys["quantize.imatrix.dataset"] == "text.txt"


@pytest.mark.parametrize(
    ("sums", "words"),
    [(np.ones(512), "for another model"), (np.full(256, np.nan), "not finite")],
)
def test_a_wrong_imatrix_is_refused(quern, tmp_path, out, sums, words):
    source = write_tensors(tmp_path / "in.gguf", {UP: noise(4, 256)})
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", {UP: sums})
    assert words in quern("quantize", "--imatrix", imatrix, source, out, "Q4_K", status=1).err
    assert not out.exists()


def test_no_input_is_written_over(quern, tmp_path):
    source = write_tensors(tmp_path / "in.gguf", {UP: noise(4, 256)})
    imatrix = write_imatrix(tmp_path / "imatrix.gguf", {UP: np.ones(256)})
    for path in source, imatrix:
        before = path.read_bytes()
        result = quern("quantize", "--imatrix", imatrix, source, path, "Q4_K", status=1)
        assert "is an input" in result.err
        assert path.read_bytes() == before


@pytest.mark.threads
def test_threads_change_no_byte(quern, tiny_model, tmp_path):
    for threads in 1, 3:
        quern("quantize", tiny_model(), tmp_path / str(threads), "Q4_K_M", threads)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "3").read_bytes()


def test_requantizing_must_be_asked_for(quern, round_trip, tmp_path, out):
    weights = noise(4, 256)
    decoded = round_trip({UP: weights}, "Q8_0")
    again = tmp_path / "again.gguf"
    assert "--allow-requantize" in quern("quantize", out, again, "Q4_0", status=1).err
    quern("quantize", out, again, "Q8_0")
    assert again.read_bytes() == out.read_bytes()
    quern("quantize", "--allow-requantize", out, again, "Q4_0")
    round_trip(decoded, "Q4_0")
    assert_same_tensors(tensors_of(again), tensors_of(out))


def test_shards_are_merged_unless_kept(quern, tiny_model, tmp_path, out):
    quern("split", "--split-max-tensors", 16, tiny_model(), tmp_path / "in")
    inputs = sorted(tmp_path.glob("in-*"))
    quern("quantize", inputs[0], out, "Q4_0")
    quern("quantize", "--keep-split", inputs[0], tmp_path / "kept.gguf", "Q4_0")
    outputs = sorted(tmp_path.glob("kept-*"))
    assert [path.name for path in outputs] == [f"kept-0000{n}-of-00002.gguf" for n in (1, 2)]
    shards = [tensors_of(path) for path in outputs]
    assert [shard.keys() for shard in shards] == [tensors_of(path).keys() for path in inputs]
    assert_same_tensors(shards[0] | shards[1], tensors_of(out))


@pytest.mark.parametrize("name", ["F32", "BF16", *ERRORS])
def test_quantizing_while_loading_equals_the_file(quern, tiny_model, out, name):
    def trace(*model):
        return quern("trace", "-m", *model, "-p", "a b").out

    source = tiny_model("tiny-qwen2")
    quern("quantize", source, out, name)
    assert trace(source, "--quant", name.lower()) == trace(out)
    assert name == "F32" or trace(out) != trace(source)


def test_columns_of_tiny_weights_are_protected_without_an_imatrix(round_trip):
    """Such columns have huge inputs. Experts get no such guess, and so show the difference."""
    weights = noise(64, 256)
    weights[:, 7::32] *= 0.01
    values = round_trip({UP: weights, EXPERTS: np.stack([weights] * 2)}, "Q4_K")
    guessed, plain = (rms((v - weights)[:, 7::32]) for v in (values[UP], values[EXPERTS][0]))
    assert guessed < 0.3 * plain


@pytest.mark.parametrize("name", ["output.weight", "token_embd.weight"])
def test_the_output_borrows_the_last_layer_s_statistics(quern, tmp_path, out, name):
    gains, sums = np.float32(2.0 ** (np.arange(256) % 5)), 1 + np.arange(256) % 7
    tensors = {
        name: noise(8, 256),
        "blk.1.ffn_norm.weight": gains[::-1].copy(),
        "output_norm.weight": gains,
    }
    source = write_tensors(tmp_path / "in.gguf", tensors, keys={"block_count": 2})

    def output_with(statistics):
        imatrix = write_imatrix(tmp_path / "imatrix.gguf", statistics)
        quern("quantize", "--imatrix", imatrix, source, out, "Q6_K")
        return tensors_of(out)[name].tobytes()

    measured = output_with({"output.weight": sums * (gains / gains[::-1]) ** 2})
    assert output_with({"blk.1.ffn_up.weight": sums}) == measured
    assert output_with({"blk.0.ffn_up.weight": sums}) != measured
