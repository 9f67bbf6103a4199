"""Every family's next-token (MTP) head: in folders and files, quantized, odd, and as it drafts."""

import json
import re

import numpy as np
import pytest
from adapter_files import projections, write_adapter
from family_parts import TOKENS, WIDTH, under
from hybrid_families import ALL_STREAMS, STREAMS
from model_files import assert_same_tensors, edited, keys_of, tensors_of
from mtp_families import HEADED
from quantized_files import types_of, write_imatrix
from quantized_folders import FORMATS, quantizer, write_pair
from safetensors.numpy import save_file

TEXT = TOKENS[:12]
LEFT_OUT = "leaving out the MTP head"
QWEN, GLM = HEADED["qwen35"], HEADED["glm4moe"]


def has_head(runs, source):
    return json.loads(runs.quern("info", source, "--json").out)["mtp"]


def assert_same_files(actual, expected):
    assert_same_tensors(tensors_of(actual), tensors_of(expected))
    assert keys_of(actual) == keys_of(expected)


def headless(runs, headed, *flags):
    """The file of the folder that never had a head. Its name is that of the others, "model"."""
    (runs.scratch / "plain").mkdir()
    folder = headed.base.write(runs.scratch / "plain/model")
    return runs.convert(folder, *flags, name="plain.gguf")


@pytest.mark.parametrize("name", HEADED)
def test_convert_keeps_a_head_leaves_it_out_or_writes_it_alone(runs, tmp_path, name):
    folder = HEADED[name].model.write(tmp_path / "model")
    expected = runs.head_logits(folder, tokens=TEXT)
    plain = headless(runs, HEADED[name])
    assert_same_files(runs.convert(folder, "--no-mtp"), plain)
    alone = runs.convert(folder, "--mtp", name="head.gguf")
    assert not any(key.startswith("blk.0.") for key in tensors_of(alone))
    np.testing.assert_array_equal(runs.head_logits(plain, alone, tokens=TEXT), expected)

    whole = tmp_path / "whole.gguf"
    warnings = runs.quern("convert", folder, "-o", whole).err
    assert "leaving out" not in warnings
    if name == "deepseek4":
        assert "`quern convert --mtp`" in warnings
        assert_same_files(whole, plain)
        return
    np.testing.assert_array_equal(runs.head_logits(whole, tokens=TEXT), expected)
    assert_same_files(runs.convert(whole, "--no-nextn"), plain)
    assert_same_files(runs.convert(whole, "--mtp"), alone)
    counts = {key.split(".")[-1]: value for key, value in keys_of(whole).items()}
    assert counts["nextn_predict_layers"] == HEADED[name].heads
    assert counts["block_count"] == HEADED[name].layers + HEADED[name].heads


@pytest.mark.parametrize("name", HEADED)
def test_a_head_changes_no_text_and_no_saved_state(runs, tmp_path, name):
    """With only two tokens to choose from, a random head is often right."""
    folder = HEADED[name].model.write(tmp_path / "model")

    def complete(kind):
        flags = "-no-cnv", "-p", "Once", "-n", 90, "--temp", 0, "-t", 1, "--spec-type", kind
        flags += ("--draft-assume-costs",)
        state = "--prompt-cache", tmp_path / kind, "--prompt-cache-all"
        return runs.quern("run", folder, *flags, *state, "--grammar", "root ::= [ab]{200}")

    plain, drafted = complete("none"), complete("draft-mtp")
    assert drafted.raw == plain.raw
    assert (tmp_path / "draft-mtp").read_bytes() == (tmp_path / "none").read_bytes()
    assert re.search(r"draft: \d+ accepted of [1-9]", drafted.err), drafted.err


def without(part):
    return lambda weights: {name: x for name, x in weights.items() if not re.search(part, name)}


def with_tensor(name, values):
    return lambda weights: weights | {name: values}


FC = "mtp.fc.weight"
PACKED = "model.layers.3.mlp.experts.0.up_proj.qweight"


@pytest.mark.parametrize(
    ("headed", "change", "cause"),
    [
        (QWEN, without("^mtp"), None),
        (GLM, without(r"layers\.3\."), None),
        (QWEN, without("mtp.*k_proj"), "mtp.layers.0.self_attn.k_proj.weight is missing"),
        (QWEN, without("mtp.norm"), "mtp.norm.weight is missing"),
        (QWEN, with_tensor(FC, np.ones((WIDTH, WIDTH), np.float32)), f"{FC} is 128 x 128"),
        (QWEN, with_tensor(FC, np.ones((WIDTH, 2 * WIDTH), np.int8)), f"{FC} has the type I8"),
        (QWEN, with_tensor("mtp.gate", np.ones(4, np.float32)), "mtp.gate has no place"),
        (
            GLM,
            lambda weights: (
                without(r"3\.mlp\.experts\.0\.up")(weights) | {PACKED: np.ones((16, 64), np.int32)}
            ),
            "experts.0.up_proj.weight is missing",
        ),
        (HEADED["mimo2"], without(r"mtp\.layers\.2\.enorm"), "2.enorm.weight is missing"),
    ],
)
def test_a_folder_does_without_a_lost_or_odd_head(runs, tmp_path, headed, change, cause):
    folder = headed.model.write(tmp_path / "model", change(headed.model.weights()))
    warnings = runs.quern("convert", folder, "-o", tmp_path / "model.gguf").err
    assert (LEFT_OUT in warnings and cause in warnings) if cause else "leaving out" not in warnings
    assert_same_files(tmp_path / "model.gguf", headless(runs, headed))
    runs.quern("run", folder, "-no-cnv", "-p", "Once", "-n", 4, "-t", 1)


@pytest.mark.parametrize("headed", [QWEN, GLM])
def test_only_a_heads_shard_may_be_missing(runs, tmp_path, headed):
    folder, weights = headed.model.write(tmp_path / "model"), headed.model.weights()
    (folder / "model.safetensors").unlink()
    save_file(headed.base.weights(), folder / "a.safetensors")
    shards = {name: "a.safetensors" if name in headed.base.tensors else "b" for name in weights}
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": shards}))
    assert_same_files(runs.convert(folder), headless(runs, headed))
    index.write_text(json.dumps({"weight_map": shards | {"model.norm.weight": "b"}}))
    assert "a shard is missing" in runs.refusal(folder)


def test_a_files_odd_head_is_not_used(runs, tmp_path):
    whole = runs.convert(GLM.model.write(tmp_path / "model"))
    for change, cause in [
        (with_tensor("blk.3.nextn.gate.weight", np.ones(4, np.float32)), "has no place"),
        (without("blk.3.attn_k.weight"), "lacks the tensor blk.3.attn_k.weight"),
    ]:
        flags = "-no-cnv", "-p", "Once", "-n", 4, "-t", 1
        warnings = runs.quern("run", edited(whole, change=change), *flags).err
        assert "the MTP head is not used" in warnings and cause in warnings


def test_a_head_for_other_residual_streams_is_refused(runs, tmp_path):
    def widened(name, x):
        is_by_stream = "hc_" in name or "hnorm" in name
        return np.tile(x, [1 + (is_by_stream and n in (STREAMS, ALL_STREAMS)) for n in x.shape])

    folder = HEADED["qwen4exp"].model.write(tmp_path / "model")
    head = edited(
        runs.convert(folder, "--mtp"),
        {"hyper_connection.count": 2 * STREAMS},
        lambda tensors: {name: widened(name, x) for name, x in tensors.items()},
    )
    refusal = runs.quern("run", folder, "-md", head, "-p", "Once", "-n", 4, status=1).err
    assert "a model with 8 residual streams, and this one has 4" in refusal


@pytest.mark.parametrize("flags", [(), ("--quant", "q8_0")])
def test_a_head_of_nans_changes_no_text(runs, tmp_path, flags):
    weights = QWEN.model.weights()
    folder = QWEN.model.write(tmp_path / "model", weights | {FC: weights[FC] * np.nan})
    command = "run", folder, "-no-cnv", "-p", "Once", "-n", 20, "--temp", 0, "-t", 1, *flags
    assert runs.quern(*command).raw == runs.quern(*command, "--spec-type", "none").raw


def test_a_heads_own_matrices_count_only_if_they_differ(runs, tmp_path):
    """Q4_0 gives a copy of the output matrix fewer bits than the original."""

    def logits(kind, more):
        folder = GLM.model.write(tmp_path / "model", weights | under("model.layers.3.", more))
        return runs.head_logits(runs.convert(folder, "--outtype", kind), tokens=TEXT)

    weights = GLM.model.weights()
    embedding, output = weights["model.embed_tokens.weight"], weights["lm_head.weight"]
    copies = {"embed_tokens.weight": embedding, "shared_head.head.weight": output}
    np.testing.assert_array_equal(logits("q4_0", copies), logits("q4_0", {}))
    usual = logits("f32", {})
    np.testing.assert_array_equal(logits("f32", {"shared_head.head.weight": -output}), -usual)
    # The norm's weights undo the change of sign.
    enorm = {"enorm.weight": -weights["model.layers.3.enorm.weight"]}
    np.testing.assert_array_equal(logits("f32", {"embed_tokens.weight": -embedding} | enorm), usual)


def test_a_folders_layers_are_quantized_alike_with_a_head(runs, tmp_path):
    """A third block moves the last eighth of the layers, to which Q4_K_M gives more bits."""
    headed = HEADED["deepseek2"]
    folder = headed.model.write(tmp_path / "model")
    plain = tensors_of(headless(runs, headed, "--outtype", "q4_k_m"))
    direct = runs.convert(folder, "--outtype", "q4_k_m", name="direct.gguf")
    assert_same_tensors({name: x for name, x in tensors_of(direct).items() if name in plain}, plain)

    # A file's head counts as a layer, as in llama-quantize.
    runs.quern("quantize", runs.convert(folder), tmp_path / "later.gguf", "q4_k_m")
    types, later = types_of(direct), types_of(tmp_path / "later.gguf")
    differing = {name.split(".")[1] for name in types if types[name] != later[name]}
    assert differing == {"1"}

    state = "-no-cnv", "-p", "Once upon", "-n", 1, "--quant", "q4_k_m", "--prompt-cache"
    runs.quern("run", tmp_path / "plain/model", *state, tmp_path / "state")
    assert re.search(
        r"[1-9]\d* tokens reused", runs.quern("run", folder, *state, tmp_path / "state").err
    )


@pytest.mark.parametrize("kind", ["fp8 by block", "fp8 by tensor"])
def test_quantized_halves_of_a_projection_are_joined(runs, tmp_path, kind):
    pair = write_pair(tmp_path, HEADED["deepseek4"].model, quantizer(kind), FORMATS[kind][0])
    heads = [tensors_of(runs.convert(folder, "--mtp", "--outtype", "f32")) for folder in pair]
    joined = [head["blk.4.nextn.eh_proj.weight"] for head in heads]
    np.testing.assert_allclose(*joined, rtol=1e-6)


def test_an_adapter_may_cover_a_head(runs, tmp_path):
    folder, plain = GLM.model.write(tmp_path / "model"), headless(runs, GLM)

    def adapter(name, model):
        weights = {key: x for key, x in model.weights().items() if "experts" not in key}
        return write_adapter(tmp_path / name, projections(weights))

    expected = runs.logits(plain, f"lora={adapter('layers', GLM.base)}", tokens=TEXT)
    converted = runs.convert(adapter("all", GLM.model), "--base", folder)
    np.testing.assert_array_equal(runs.logits(folder, f"lora={converted}", tokens=TEXT), expected)
    assert abs(expected - runs.logits(plain, tokens=TEXT)).max() > 0.01


def test_an_importance_matrix_need_not_cover_a_head(runs, tmp_path):
    whole = runs.convert(QWEN.model.write(tmp_path / "model"))
    layers = {name: x for name, x in tensors_of(whole).items() if re.match(r"blk\.[0-3]", name)}
    sums = {name: np.ones(x.shape[-1]) for name, x in layers.items() if x.ndim == 2}
    imatrix, out = write_imatrix(tmp_path / "imatrix.gguf", sums), tmp_path / "out.gguf"
    assert "lacks" not in runs.quern("quantize", "--imatrix", imatrix, whole, out, "q4_0").err
    assert types_of(out)["blk.4.nextn.eh_proj.weight"] == "Q4_0"


def test_an_override_counts_a_folders_own_layers(runs, tmp_path):
    folder = GLM.model.write(tmp_path / "model")
    shown = runs.quern("info", folder, "--json", "--override-kv", "glm4moe.block_count=int:3").out
    assert "nextn" not in shown and '"glm4moe.block_count": 3' in shown


def test_info_tells_of_a_head(runs, tmp_path):
    folder = GLM.model.write(tmp_path / "model")
    assert has_head(runs, folder) and not has_head(runs, headless(runs, GLM))
    assert "with a next-token (MTP) head\n" in runs.quern("info", folder).out
    other = edited(runs.convert(folder), architecture="bailingmoe2")
    assert "head that Quern cannot run" in runs.quern("info", other).out
    assert not has_head(runs, other)


def test_a_head_alone_is_named_for_its_model(runs, tmp_path):
    folder = GLM.model.write(tmp_path / "model")
    runs.quern("convert", folder, "--mtp", "--outtype", "q8_0")
    assert has_head(runs, folder / "mtp-model-Q8_0.gguf")
    assert "cannot go with" in runs.quern("convert", folder, "--mtp", "--no-mtp", status=2).err
    plain = headless(runs, GLM)
    refusal = runs.quern("convert", plain, "--mtp", "-o", tmp_path / "out.gguf", status=1).err
    assert "has no next-token (MTP) head" in refusal
    head = folder / "mtp-model-Q8_0.gguf"
    refusal = runs.quern("convert", head, "--no-mtp", "-o", tmp_path / "out.gguf", status=1).err
    assert "--no-mtp would leave nothing" in refusal
