"""Projector (mmproj) files: converting, quantizing, describing, finding and fetching them."""

import base64
import json
import re
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
import quantized_folders
from mock_hub import REPO, MockHub
from model_files import assert_same_tensors, edited, keys_of, renamed, tensors_of, write_folder
from ollama_files import add_model
from server_process import serving
from vision_families import VISION_MODELS
from vision_files import convert_pair, png, seeing  # noqa: F401

SHORT = "-p", "Hi", "-st", "-n", 12, "--temp", 0, "-t", 1, "--no-perf"


@pytest.fixture
def model(seeing):  # noqa: F811
    return seeing


@pytest.fixture
def look(quern, tmp_path):
    def run_on(*arguments, seed=0, **options):
        (tmp_path / "image.png").write_bytes(png(seed))
        return quern("run", *arguments, *SHORT, "--image", tmp_path / "image.png", **options)

    return run_on


@pytest.fixture
def convert(quern, tmp_path):
    def to_mmproj(folder, *flags, **options):
        path = tmp_path / "mmproj.gguf"
        result = quern("convert", folder, "--mmproj", "-o", path, "-t", 1, *flags, **options)
        return result.err if result.status else path

    return to_mmproj


def types_of(path):
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}


def changed_projector(model, tmp_path, keys=None, change=dict):
    return edited(Path(shutil.copy(model.mmproj, tmp_path)), keys, change)


# Folders


def test_a_folder_and_its_files_see_the_same(model, look):
    reply = look(model.folder)
    assert reply.err == ""
    assert look(*model.files).raw == reply.raw
    assert look(model.gguf, "-mm", model.folder).raw == reply.raw
    assert look(model.gguf, env={"LLAMA_ARG_MMPROJ": model.mmproj}).raw == reply.raw
    assert look(model.folder, seed=1).raw != reply.raw


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("qwen2_5_vl", [("model.", "model.language_model."), ("visual.", "model.visual.")]),
        ("qwen3_5", [("model.visual.", "model.language_model.visual.")]),
        ("idefics3", [("model.vision", "_orig_mod.model.vision")]),
        (
            "gemma3",
            [("vision_tower.vision_model.", "model.vision_tower."), ("multi", "model.multi")],
        ),
        (
            "mistral3",
            [
                ("language_model.model.", "model.language_model."),
                ("language_model.lm_head", "lm_head"),
                ("vision_tower", "model.vision_tower"),
                ("multi", "model.multi"),
            ],
        ),
        (
            "gemma4_unified",
            [
                ("embed_vision.", "embed_vision.multimodal_embedder."),
                ("vision_embedder", "embed_vision"),
            ],
        ),
    ],
)
def test_other_spellings_of_a_tower_give_the_same_tensors(convert, tmp_path, name, changes):
    family = VISION_MODELS[name]
    expected = tensors_of(convert(family.write(tmp_path / "published")))
    other = family.write(tmp_path / "other", renamed(family.weights(), *changes))
    assert_same_tensors(tensors_of(convert(other)), expected)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("idefics3", "hidden_act", "relu"),
        ("idefics3", "num_channels", 1),
        ("idefics3", "patch_size", 0),
        ("gemma3", "/mm_tokens_per_image", 25),
        ("gemma4", "head_dim", 64),
        ("gemma4", "num_key_value_heads", 1),
        ("gemma4", "use_clipped_linears", False),
        ("gemma4", "standardize", True),
        ("qwen2_vl", "hidden_act", "gelu"),
        ("qwen2_5_vl", "fullatt_block_indexes", [1, 2]),
        ("qwen2_5_vl", "temporal_patch_size", 1),
        ("qwen3_vl", "deepstack_visual_indexes", [1, 0]),
        ("qwen3_5", "spatial_merge_size", 3),
        ("qwen3_5", "depth", 100_000),
        ("mistral3", "rope_theta", 500.0),
        ("mistral3", "/vision_feature_layer", -2),
        ("mistral3", "/projector_hidden_act", "silu"),
    ],
)
def test_a_setting_that_a_projector_cannot_hold_is_refused_by_name(
    convert, tmp_path, name, key, value
):
    family = VISION_MODELS[name]
    own = {"vision_config": family.config["vision_config"] | {key: value}}
    folder = family.write(tmp_path / "model", **({key[1:]: value} if key[0] == "/" else own))
    assert key.lstrip("/") in convert(folder, status=1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda w: w | {"model.vision_model.extra.weight": np.ones(4, "f")}, "extra.weight has no"),
        (lambda w: {k: v for k, v in w.items() if "post_layernorm" not in k}, "v.post_ln"),
        (
            lambda w: {k: v for k, v in w.items() if "text_" in k or "head" in k},
            "lacks its weights",
        ),
        (lambda w: w | {"model.vision_model.post_layernorm.bias": np.arange(96)}, "type I64"),
    ],
)
def test_a_folder_with_a_bad_tower_still_runs_text(quern, look, convert, tmp_path, change, cause):
    family = VISION_MODELS["idefics3"]
    whole = quern("run", family.write(tmp_path / "whole"), *SHORT).raw
    folder = family.write(tmp_path / "bad", change(family.weights()))
    assert quern("run", folder, *SHORT).raw == whole
    assert cause in look(folder, status=1).err
    assert cause in convert(folder, status=1)


@pytest.mark.parametrize("scheme", ["fp8 by tensor", "gptq"])
def test_a_quantized_tower_has_the_values_that_it_stands_for(convert, tmp_path, scheme):
    """Pixtral's queries and keys are rearranged, and its other matrices are not."""
    family = VISION_MODELS["mistral3"]
    quantize = quantized_folders.quantizer(scheme)
    folders = quantized_folders.write_pair(
        tmp_path,
        family,
        lambda values: quantize(values) if values.shape == (96, 96) else ({"": values}, values),
        quantized_folders.FORMATS[scheme][0],
    )
    assert_same_tensors(*(tensors_of(convert(f, "--outtype", "f32")) for f in folders))


def test_a_mistral_projector_without_its_break_takes_the_models(quern, look, tmp_path):
    """llama.cpp 1.0's converter writes such files."""
    family, name = VISION_MODELS["mistral3"], "v.token_embd.img_break"
    pair = convert_pair(quern, family.write(tmp_path / "model"))
    table = family.weights()["language_model.model.embed_tokens.weight"]
    np.testing.assert_array_equal(tensors_of(pair.mmproj)[name], table[family.token("[IMG_BREAK]")])
    bare = changed_projector(pair, tmp_path, change=lambda t: {k: t[k] for k in t if k != name})
    assert "for a model of width 128" in quern("info", bare).out
    (tmp_path / "tall.png").write_bytes(png(0, 28, 112))
    tall = "--image", tmp_path / "tall.png"
    assert look(pair.gguf, "-mm", bare, *tall).raw == look(*pair.files, *tall).raw
    other = write_folder(tmp_path / "other")
    assert "[IMG_BREAK]" in quern("run", other, "-mm", bare, *SHORT, status=1).err


# The commands


def test_convert_names_the_file_and_mentions_the_tower(quern, model, tmp_path):
    folder = shutil.copytree(model.folder, tmp_path / "small")
    assert "--mmproj" in quern("convert", folder, "-o", tmp_path / "text.gguf").err
    assert "--mmproj" in quern("quantize", folder, tmp_path / "small.gguf", "Q8_0").err
    quern("convert", folder, "--mmproj")
    quern("convert", folder, "--mmproj", "--outtype", "q8_0", "-o", tmp_path)
    assert keys_of(folder / "mmproj-small-F32.gguf")["general.type"] == "mmproj"
    assert "Q8_0" in types_of(tmp_path / "mmproj-small-Q8_0.gguf").values()
    assert "exists" in quern("convert", folder, "--mmproj", status=1).err
    assert "--outfile is missing" in quern("convert", folder, status=2).err


def test_convert_says_why_there_is_no_tower(convert, model, tmp_path):
    assert "is a GGUF file" in convert(model.gguf, status=1)
    assert "no vision_config" in convert(write_folder(tmp_path / "text"), status=1)
    other = write_folder(tmp_path / "other", vision_config={})
    assert "tower of the model_type 'llama' is not supported" in convert(other, status=1)


def test_quantize_changes_only_matrices_whose_rows_fit(quern, convert, tmp_path):
    source = convert(VISION_MODELS["gemma3"].write(tmp_path / "model"), "--outtype", "bf16")
    quern("quantize", source, tmp_path / "small.gguf", "q4_0")
    before, after = types_of(source), types_of(tmp_path / "small.gguf")
    shrunk = {name for name in before if re.search(r"(attn_\w+|ffn_up)\.weight", name)}
    assert len(shrunk) == 10
    assert after == before | dict.fromkeys(shrunk, "Q4_0")
    assert after["v.blk.0.ffn_down.weight"] == "BF16"


def test_quant_leaves_a_folders_tower_as_it_is(quern, model, look, tmp_path):
    quern("quantize", model.gguf, tmp_path / "q4.gguf", "q4_0")
    quern("quantize", model.mmproj, tmp_path / "mmproj-q4.gguf", "q4_0")
    reply = look(model.folder, "--quant", "q4_0").raw
    assert reply == look(tmp_path / "q4.gguf", "-mm", model.mmproj).raw
    assert reply != look(tmp_path / "q4.gguf", "-mm", tmp_path / "mmproj-q4.gguf").raw


def test_info_and_fit_describe_the_tower(quern, model, tmp_path):
    assert "for a model of width 128: 2 layers" in quern("info", model.mmproj).out
    foreign = changed_projector(model, tmp_path, {"projector_type": "ldp"})
    assert "cannot use: projectors of the type 'ldp'" in quern("info", foreign).out
    small = tmp_path / "small.gguf"
    quern("quantize", model.mmproj, small, "q8_0")
    folder, whole, shrunk = (
        float(re.search(r"vision tower of ([\d.]+) MB", quern("fit", *source).err)[1])
        for source in ([model.folder], model.files, [model.gguf, "-mm", small])
    )
    assert folder == whole > shrunk > small.stat().st_size / 1e6
    assert "tower" not in quern("fit", model.folder, "--no-mmproj").err


# --mmproj


def test_a_named_projector_that_does_not_serve_is_an_error(quern, model, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(model.mmproj.read_bytes()[:-100])
    for text, projector, cause in (
        (model.gguf, "owner/absent", "cannot find owner/absent"),
        (model.gguf, tmp_path / "cut.gguf", "cut.gguf"),
        (model.gguf, model.gguf, "is not a projector"),
        (write_folder(tmp_path / "narrow"), model.mmproj, "for a model of width 128"),
        (model.mmproj, model.mmproj, "give it to that model with --mmproj"),
    ):
        assert cause in quern("run", text, "-mm", projector, *SHORT, status=1).err


def test_bounds_that_contradict_each_other_stop_the_model_from_opening(quern, model):
    bounds = "--image-min-tokens", 9, "--image-max-tokens", 8
    error = quern("run", model.folder, *SHORT, *bounds, status=1).err
    assert "--image-min-tokens (9) is more than --image-max-tokens (8)" in error


def test_a_projector_of_another_type_only_warns(quern, model, look, tmp_path):
    foreign = changed_projector(model, tmp_path, {"projector_type": "ldp"})
    result = quern("run", model.gguf, "-mm", foreign, *SHORT)
    assert result.raw == quern("run", model.gguf, *SHORT).raw
    assert re.fullmatch(r"quern: warning: .*'ldp'.*\n", result.err)
    assert "'ldp'" in look(model.gguf, "-mm", foreign, status=1).err


def test_a_model_without_a_tower_says_why(model, look, tmp_path):
    assert "with --mmproj" in look(model.gguf, status=1).err
    assert "--no-mmproj" in look(*model.files, "--no-mmproj", status=1).err
    off = {"LLAMA_ARG_MMPROJ_AUTO": "0"}
    assert "--no-mmproj" in look(model.folder, env=off, status=1).err
    look(model.folder, "--mmproj-auto", "--image-max-tokens", -1, env=off)
    text = Path(shutil.copy(model.gguf, tmp_path))
    joined = edited(text, change=lambda tensors: tensors | tensors_of(model.mmproj))
    assert "inside the model's own file" in look(joined, status=1).err


# The hub


@pytest.fixture
def hub(model, tmp_path, monkeypatch):
    hub = MockHub()
    hub.files = {
        "m-F32.gguf": model.gguf.read_bytes(),
        "mmproj-F32.gguf": model.mmproj.read_bytes(),
    }
    for name, value in hub.environment(tmp_path / "home").items():
        monkeypatch.setenv(name, str(value))
        if value is None:
            monkeypatch.delenv(name)
    yield hub
    hub.close()


def downloaded(hub):
    return sorted({name for name, _ in hub.downloads})


def test_a_hub_name_brings_its_projector_in_one_round(quern, hub, model, look):
    expected = look(*model.files).raw
    assert look(REPO).raw == expected
    assert look(REPO, "--offline").raw == expected
    assert look(REPO, "--hf-file", "m-F32.gguf").raw == expected
    assert re.search(r"owner/model:F32 .* \+ mmproj ", quern("list").out)
    counts = []
    for flags in [], ["--no-mmproj"]:
        hub.tokens.clear()
        quern("run", REPO, *SHORT, *flags)
        counts.append(len(hub.tokens))
    assert counts[0] == counts[1]


def test_a_checkpoint_on_the_hub_brings_its_processor(hub, model, look, convert):
    hub.files = {path.name: path.read_bytes() for path in model.folder.iterdir()}
    assert look(REPO).raw == look(model.folder).raw
    assert_same_tensors(tensors_of(convert(REPO)), tensors_of(model.mmproj))


def test_a_checkpoint_that_was_cached_without_its_processor_runs_only_text(quern, hub, model, look):
    """Earlier releases did not fetch those files, and a gated model may have lost its token."""
    files = {path.name: path.read_bytes() for path in model.folder.iterdir()}
    hub.files = {name: data for name, data in files.items() if "processor" not in name}
    text = quern("run", REPO, *SHORT)
    hub.files, hub.gate = files, "secret"
    offline = quern("run", REPO, *SHORT, "--offline")
    assert (offline.raw, offline.err) == (text.raw, "")
    assert "no preprocessor_config.json" in look(REPO, "--offline", status=1).err
    online = quern("run", REPO, *SHORT)
    assert (online.raw, "will read no images" in online.err) == (text.raw, True)
    assert "gated" in quern("pull", REPO, status=1).err
    hub.gate = None
    quern("pull", REPO)
    assert look(REPO, "--offline").raw == look(model.folder).raw


def test_only_a_model_that_may_be_shown_images_fetches_one(quern, hub, model):
    quern("run", REPO, *SHORT, "--no-mmproj")
    quern("run", REPO, *SHORT, "-mm", model.mmproj)
    quern("run", *model.files, *SHORT, "-md", REPO)
    quern("pull", REPO, "--no-mmproj")
    quern("embed", REPO, "-p", "a", "--pooling", "last")
    quern("perplexity", REPO, "-p", "a" * 40, "-c", 16)
    quern("bench", REPO, "-p", 2, "-n", 0, "-r", 1)
    for command in "info", "fit":
        quern(command, REPO)
    quern("tokenize", REPO, "-p", "a")
    assert downloaded(hub) == ["m-F32.gguf"]


def test_text_runs_when_the_projector_does_not_arrive(quern, hub, model, look):
    hub.tamper = lambda body: b"x" * len(body) if body == hub.files["mmproj-F32.gguf"] else body
    result = quern("run", REPO, *SHORT)
    assert result.raw == quern("run", model.gguf, *SHORT).raw
    assert "will read no images: mmproj-F32.gguf" in result.err
    assert quern("run", REPO, *SHORT, "--offline").raw == result.raw
    assert "mmproj-F32.gguf" in quern("pull", REPO, status=1).err
    hub.tamper = lambda body: body
    look(REPO)


@pytest.mark.parametrize(
    ("chosen", "projector"),
    [
        ("m-UD-Q4_K_XL.gguf", "m.mmproj-Q8_0.gguf"),
        ("m-f16.gguf", "mmproj-BF16.gguf"),
        ("m-F32-00001-of-00001.gguf", "mmproj-F32.gguf"),
        ("far/m-Q8_0.gguf", "m.mmproj-Q8_0.gguf"),
        ("near/deep/m-Q8_0.gguf", "near/mmproj-F16.gguf"),
        ("mmproj-F16.gguf", "mmproj-F16.gguf"),
    ],
)
def test_the_nearest_projector_with_the_closest_bits_is_chosen(quern, hub, chosen, projector):
    names = "mmproj-F16", "mmproj-BF16", "mmproj-F32", "m.mmproj-Q8_0", "near/mmproj-F16"
    hub.files = {f"{name}.gguf": name.encode() for name in [*names, "else/mmproj-Q4_0"]}
    hub.files[chosen] = b"model"
    quern("pull", REPO, "--hf-file", chosen)
    assert downloaded(hub) == sorted({chosen, projector})


# A server's models


def test_each_of_a_servers_models_has_its_own_projector(build_dir, hub, model, look, tmp_path):
    folder, store = tmp_path / "models", tmp_path / "home/ollama"
    for name in "pair", "damaged":
        shutil.copytree(model.gguf.parent, folder / name)
    (folder / "damaged/mmproj.gguf").write_bytes(b"GGUF")
    shutil.copytree(model.folder, folder / "checkpoint")
    shutil.copy(model.gguf, folder / "loose.gguf")
    shutil.copy(model.mmproj, folder)
    add_model(store, "llava/latest", model=model.gguf, projector=model.mmproj)
    assert look("llava").raw == look(*model.files).raw
    preset = tmp_path / "models.ini"
    preset.write_text(
        f"[named]\nmodel = {model.gguf}\nmmproj = {model.mmproj}\n[cached]\nhf = {REPO}\n"
        f"[off]\nhf = {REPO}\nno-mmproj = true\n"
    )
    flags = "--allow-downloads", "--models-dir", folder, "--models-preset", preset, "-c", 512
    url = "data:image/png;base64," + base64.b64encode(png()).decode()
    image = {"type": "image_url", "image_url": {"url": url}}
    with serving(build_dir, "--no-webui", *flags) as server:

        def ask(name, content):
            body = {"model": name, "messages": [{"role": "user", "content": content}]}
            return server.request("/v1/chat/completions", body | {"max_tokens": 8})

        server.post("/api/pull", model=REPO, stream=False)
        assert downloaded(hub) == sorted(hub.files)
        names = "pair", "checkpoint", "llava", "named", "cached", REPO
        replies = {json.dumps(ask(name, [image]).json["choices"]) for name in names}
        assert len(replies) == 1
        for name, cause in ("damaged", "mmproj.gguf"), ("loose", "--mmproj"), ("off", "--no-mm"):
            assert ask(name, "Hi").status == 200
            refusal = ask(name, [image])
            assert (refusal.status, cause in refusal.text) == (400, True), refusal.text
