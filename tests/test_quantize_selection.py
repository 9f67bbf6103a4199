"""quantize's flags that choose among tensors: files of types, filters of importance, pruning."""

import random
import re

import gguf
import numpy as np
import pytest
from family_files import DECODERS, gemma3
from family_parts import TOKENS
from model_files import assert_same_tensors, edited, keys_of, tensors_of
from mtp_families import HEADED
from quantized_files import noise, types_of, write_imatrix
from rotated_files import rotated

TEXT = TOKENS[:48]  # longer than the windows
RESULTS = r"(attn_output|ffn_down\w*|ssm_out|shortconv\.out_proj|proj)\.(weight|bias)"
# Their layers mix the residual streams, so none can be silenced.
MIXING = "deepseek4", "glm5-next"
# Why the first layer must stay.
REFUSALS = {
    "smollm3": "layer 3 would get another RoPE as layer 2",
    "baichuan 13b": "a baichuan model of 39 layers would run with other settings",
    "llama4": "layer 1 would get another kind of FFN as layer 0",
    "qwen3vl": "layer 0 takes an image's features",
    "qwen3vlmoe": "layer 0 takes an image's features",
    "glm-dsa": "layer 1 reads the indexer of layer 0",
    "deepseek41": "layer 0 reads the table of n-grams",
}


@pytest.fixture(scope="module")
def imatrix(tiny_model, tmp_path_factory):
    matrices = [(n, t) for n, t in tensors_of(tiny_model()).items() if t.ndim == 2 and "blk." in n]
    sums = {n: noise(t.shape[1], seed=i) ** 4 for i, (n, t) in enumerate(matrices)}
    return write_imatrix(tmp_path_factory.mktemp("imatrix") / "imatrix.gguf", sums)


def silenced(model, layers):
    """A layer that adds nothing to the residual stream is as good as none."""

    def silence(name, values):
        block, _, rest = name.removeprefix("blk.").partition(".")
        if block not in map(str, layers):
            return values
        if "layer_output_scale" in rest:
            return np.ones_like(values)
        return np.zeros_like(values) if re.fullmatch(RESULTS, rest) else values

    return edited(model, change=lambda tensors: {n: silence(n, t) for n, t in tensors.items()})


def prune(runs, model, layers, *flags, **options):
    listed, out = ",".join(map(str, layers)), runs.scratch / "out.gguf"
    return runs.quern("quantize", "--prune-layers", listed, *flags, model, out, "COPY", **options)


def assert_as_silenced(runs, model, layers):
    warnings = prune(runs, model, layers).err
    expected = runs.logits(silenced(model, layers), tokens=TEXT)
    np.testing.assert_array_equal(runs.logits(runs.scratch / "out.gguf", tokens=TEXT), expected)
    return warnings


def converted(runs, model):
    return runs.convert(model.write(runs.scratch / "model"))


@pytest.mark.parametrize("name", [name for name in DECODERS if "mxfp4" not in name])
def test_the_other_layers_keep_their_settings(runs, out, name):
    model = converted(runs, DECODERS[name])
    if name in REFUSALS:
        assert REFUSALS[name] in prune(runs, model, [0], status=1).err
        assert not out.exists()
    elif name.startswith(MIXING):
        prune(runs, model, [0])
        assert np.isfinite(runs.logits(out, tokens=TEXT)).all()
    else:
        assert_as_silenced(runs, model, [0])


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("smollm3", [4]),
        ("gemma4", [3]),
        ("gemma4", [4, 2, 0]),
        ("deci", [1, 5, 1]),
        ("glm-dsa", [1]),
        ("nemotron_h_moe", [4]),
    ],
)
def test_later_layers_can_go(runs, name, layers):
    assert_as_silenced(runs, converted(runs, DECODERS[name]), layers)


def test_a_size_s_own_scale_is_written_down(runs):
    model = converted(runs, gemma3(num_hidden_layers=62, query_pre_attn_scalar=32))
    model = edited(model, {"attention.scale": None}).rename(runs.scratch / "27b.gguf")
    assert "only Quern will run" in assert_as_silenced(runs, model, [7, 30])
    assert keys_of(runs.scratch / "out.gguf")["gemma3.attention.scale"] == pytest.approx(32**-0.5)


def test_a_rotated_file_lists_the_new_names(runs, out):
    model = rotated(converted(runs, DECODERS["llama"])).rename(runs.scratch / "rotated.gguf")
    assert_as_silenced(runs, model, [0])


def test_a_folder_is_pruned_as_its_file_is(runs, out):
    prune(runs, converted(runs, DECODERS["gemma4"]), [0])
    expected = tensors_of(out)
    prune(runs, runs.scratch / "model", [0])
    assert_same_tensors(tensors_of(out), expected)


@pytest.mark.parametrize("name", ["qwen35", "glm4moe", "step35"])
def test_a_head_stays_unless_it_is_listed(runs, out, name):
    headed = HEADED[name]
    model = converted(runs, headed.model)
    prune(runs, model, [0])
    expected = runs.head_logits(silenced(model, [0]), tokens=TEXT)
    np.testing.assert_array_equal(runs.head_logits(out, tokens=TEXT), expected)
    prune(runs, model, range(headed.layers, headed.layers + headed.heads))
    assert_same_tensors(tensors_of(out), tensors_of(runs.convert(model, "--no-mtp", name="n.gguf")))
    np.testing.assert_array_equal(runs.logits(out, tokens=TEXT), runs.logits(model, tokens=TEXT))


@pytest.mark.parametrize(
    ("name", "keys", "layers", "cause"),
    [
        ("llama", {}, [2], "there is no layer 2: the last is 1"),
        ("llama", {}, [1, 0], "no layer would be left"),
        ("llama", {"/general.tensor_extra.name": ["a"]}, [1], "general.tensor_extra.name"),
        ("gemma4", {}, [1], "layer 3 reads the KV cache of layer 1"),
        ("gemma4", {}, [2], "layer 4 reads the KV cache of layer 2"),
    ],
)
def test_what_cannot_be_right_is_refused(runs, out, name, keys, layers, cause):
    model = edited(converted(runs, DECODERS[name]), keys)
    assert cause in prune(runs, model, layers, status=1).err
    assert not out.exists()


def test_an_unknown_family_is_refused(runs):
    model = edited(converted(runs, DECODERS["llama"]), architecture="novel")
    assert "cannot prune: the architecture 'novel'" in prune(runs, model, [0], status=1).err


@pytest.mark.parametrize("layers", ["", "1,", "1,,2", "-1", "1-2", "1 2", "a", "512", "9" * 30])
def test_a_bad_list_of_layers_is_wrong_usage(quern, layers):
    assert (
        "--prune-layers" in quern("quantize", "--prune-layers", layers, "a", "Q8_0", status=2).err
    )


def test_a_pruned_model_keeps_its_shards(quern, tiny_model, tmp_path, out):
    quern("split", "--split-max-tensors", 12, tiny_model(), tmp_path / "in")
    inputs = sorted(tmp_path.glob("in-*"))
    quern("quantize", "--prune-layers", 1, "--keep-split", inputs[0], tmp_path / "part", "COPY")
    quern("quantize", "--prune-layers", 1, tiny_model(), out, "COPY")
    parts = sorted(tmp_path.glob("part-*"))
    assert len(parts) == len(inputs) > 1
    assert_same_tensors({n: t for p in parts for n, t in tensors_of(p).items()}, tensors_of(out))


def test_importance_follows_its_layer(quern, tiny_model, imatrix, out):
    flags = "--pure", "--imatrix", imatrix, tiny_model(), out, "Q4_K"
    quern("quantize", *flags)
    whole = tensors_of(out)
    assert "lacks" not in quern("quantize", "--prune-layers", 0, *flags).err
    for name, values in tensors_of(out).items():
        old = re.sub(r"(?<=^blk\.)\d+", lambda number: str(int(number[0]) + 1), name)
        np.testing.assert_array_equal(values, whole[old], name)


@pytest.mark.parametrize("flag", ["--include-weights", "--exclude-weights"])
def test_a_filter_chooses_where_importance_counts(quern, tiny_model, imatrix, out, flag):
    def quantize(*flags):
        assert "warning" not in quern("quantize", "--pure", *flags, tiny_model(), out, "Q4_K").err
        return tensors_of(out)

    plain, weighted = quantize(), quantize("--imatrix", imatrix)
    parts = "ffn_up", "1.attn_q"
    for name, values in quantize("--imatrix", imatrix, flag, parts[0], flag, parts[1]).items():
        counts = any(part in name for part in parts) == (flag == "--include-weights")
        # With no measurements of ffn_up, the output matrix has none to borrow.
        expected = weighted if counts and name != "output.weight" else plain
        np.testing.assert_array_equal(values, expected[name], name)
    assert (plain["blk.0.ffn_up.weight"] != weighted["blk.0.ffn_up.weight"]).any()


def test_a_mistaken_filter_is_pointed_out(quern, tiny_model, imatrix):
    command = "quantize", "--dry-run", tiny_model(), "Q4_0", "--include-weights", "ffn_upp"
    assert "does nothing without --imatrix" in quern(*command).err
    assert "contains 'ffn_upp'" in quern(*command, "--imatrix", imatrix).err
    assert "not both" in quern(*command, "--exclude-weights", "b", status=2).err


@pytest.mark.parametrize("seed", range(6))
def test_a_file_of_types_counts_as_flags_in_its_place(quern, tiny_model, tmp_path, seed):
    choose, file = random.Random(seed).choice, tmp_path / "types.txt"
    patterns, kinds = ["attn", "FFN_(up|down)", r"blk\.1\.", "_[qk]"], ["q8_0", "Q5_K", "f16"]
    words = [f"{choose(patterns)}={choose(kinds)}" for _ in range(6)]
    text = "".join(choose([" ", "\t", "\n", "\r\n", " \r\n\r\n"]) + word for word in words[1:-1])
    file.write_bytes((choose(["", "\ufeff"]) + text + choose(["", "\n"])).encode())
    flags = [part for word in words for part in ("--tensor-type", word)]
    command = "quantize", "--dry-run", tiny_model(), "Q4_0"
    from_file = quern(*command, *flags[:2], "--tensor-type-file", file, *flags[-2:]).out
    assert from_file == quern(*command, *flags).out != quern(*command).out


def test_a_bad_file_of_types_is_refused_by_line(quern, tiny_model, tmp_path):
    file = tmp_path / "types.txt"
    command = "quantize", "--tensor-type-file", file, tiny_model(), file, "Q4_0"
    assert "types.txt" in quern(*command, status=1).err
    file.write_text("up=q8_0\n\ndown=q8_0 gate=q9\n")
    assert "types.txt, line 3: 'q9' is not a weight type" in quern(*command, status=1).err
    file.write_text("up=q8_0")
    quern(*command, status=1)
    assert file.read_text() == "up=q8_0"


@pytest.mark.full
def test_llama_quantize_writes_the_same_tensors(
    run, quern, llama_cpp, llama_cpp_is_old, tiny_model, imatrix, out
):
    file, theirs = out.with_name("types.txt"), out.with_name("theirs.gguf")
    file.write_text("blk.1.ffn_up=q8_0 attn_k=q5_0\nattn=q6_k\n")
    flags = "--prune-layers", "1", "--tensor-type-file", file, "--imatrix", imatrix
    flags += "--exclude-weights", "ffn_g", "--token-embedding-type", "f16", tiny_model()
    run(llama_cpp("quantize"), *flags, theirs, "Q4_K_S", 1)
    quern("quantize", *flags, out, "Q4_K_S", 1)
    assert types_of(out) == types_of(theirs)
    for key in "llama.block_count", "quantize.imatrix.entries_count":
        assert keys_of(out)[key] == keys_of(theirs)[key]
    ours = tensors_of(out)
    for tensor in gguf.GGUFReader(theirs).tensors:
        # Older builds write other values for a layer that has moved.
        if tensor.data.ndim == 1 and not (llama_cpp_is_old and "blk.1." in tensor.name):
            np.testing.assert_array_equal(ours[tensor.name], tensor.data)


@pytest.mark.full
@pytest.mark.parametrize("name", ["gemma3", "gemma4", "qwen35", "glm4moe"])
def test_llama_cpp_runs_a_pruned_model(
    runs, out, llama_cpp_is_old, divergence_from_llama_cpp, name
):
    if llama_cpp_is_old and name in ("gemma3", "qwen35"):
        pytest.skip("llama.cpp reads a list of this family's kinds of layers only since 1.0")
    prune(runs, converted(runs, DECODERS[name]), [0])
    assert divergence_from_llama_cpp(out, out, "-ctk", "f32", "-ctv", "f32", "-fa", "off") < 1e-3
