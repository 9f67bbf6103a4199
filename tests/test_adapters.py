"""LoRA adapters in the commands: their files, what is refused, and saved states."""

import json
import re
import shutil

import gguf
import numpy as np
import pytest
from adapter_files import ROOT, pair_tensors, projections, random_pair, write_adapter
from family_files import DECODERS
from mock_hub import REPO, MockHub
from model_files import ABSENT, edited, keys_of, random_weights, tensors_of, write_folder

WEIGHTS = random_weights()
TENSORS = projections(WEIGHTS)
QUERY = "model.layers.0.self_attn.q_proj"
PROMPT = "-p", "The quick brown fox " * 5, "-n", 12, "--temp", 0, "-t", 1, "-no-cnv", "-c", 256


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("base"))


@pytest.fixture
def adapter(tmp_path):
    return write_adapter(tmp_path / "adapter", TENSORS)


@pytest.fixture
def converted(quern, base, adapter, tmp_path):
    quern("convert", adapter, "--base", base, "-o", tmp_path / "adapter.gguf", "-t", 1)
    return tmp_path / "adapter.gguf"


@pytest.fixture
def reply(quern, base):
    return lambda *flags, **options: quern("run", base, *PROMPT, *flags, **options)


def test_flags_choose_adapters_and_scales(reply, adapter, converted, tmp_path):
    plain, adapted = reply().out, reply("--lora", adapter).out
    assert plain != adapted == reply("--lora", converted).out
    assert reply("--lora-scaled", f"{adapter}:0").out == plain
    twice = reply("--lora-scaled", f"{adapter}:2").out
    assert adapted != twice == reply("--lora", f"{adapter},{converted}").out
    assert reply("--lora-scaled", f"{converted}:3,{adapter}:-2", "--lora", adapter).out == twice
    odd = shutil.copytree(adapter, tmp_path / "a,b:c")
    assert reply("--lora", odd).out == reply("--lora-scaled", f"{odd}:1").out == adapted


@pytest.mark.parametrize("value", ["a.gguf", "a.gguf:x", "a.gguf:nan", ":1", "a:1,"])
def test_a_bad_scale_is_wrong_usage(reply, value):
    assert "--lora-scaled" in reply("--lora-scaled", value, status=2).err


def test_drafts_change_nothing(reply, base, adapter):
    drafted = reply("--lora", adapter, "-md", base, "--draft-min", 3, "--draft-assume-costs")
    assert "accepted of" in drafted.err
    assert drafted.out == reply("--lora", adapter, "--spec-type", "none").out


def test_a_prompt_cache_belongs_to_its_adapter(reply, adapter, converted, tmp_path):
    cache = "--prompt-cache", tmp_path / "state"
    first, saved = reply("--lora", adapter, *cache), (tmp_path / "state").read_bytes()
    second = reply("--lora", converted, *cache)
    assert first.out == second.out
    assert int(re.search(r"(\d+) tokens reused", second.err)[1]) > 50
    for flags in (), ("--lora-scaled", f"{adapter}:0.5"):
        assert "other adapters" in reply(*flags, *cache, status=1).err
    assert (tmp_path / "state").read_bytes() == saved


def test_perplexity_is_the_merged_models(quern, base, adapter, prose, tmp_path):
    merged = {name: values.astype(np.float32) for name, values in WEIGHTS.items()}
    for name in TENSORS:
        if ".lora_A" in name:
            update = 2 * TENSORS[name.replace("_A", "_B")] @ TENSORS[name]
            merged[name.removeprefix(ROOT).replace(".lora_A", "")] += update

    def perplexity(model, *flags):
        out = quern("perplexity", model, "-f", prose, "-c", 64, "--chunks", 2, "-t", 1, *flags).out
        return float(re.search(r"PPL = ([\d.]+)", out)[1])

    expected = pytest.approx(perplexity(write_folder(tmp_path / "merged", merged)), rel=1e-4)
    assert perplexity(base) != expected
    assert perplexity(base, "--lora", adapter) == expected
    own = adapter / "adapter_model.safetensors"
    flags = "-f", prose, "--lora", adapter, "--kl-divergence-base", own
    assert "input" in quern("perplexity", base, *flags, "-c", 64, status=1).err


def test_a_hub_name_is_downloaded(reply, adapter, tmp_path):
    hub = MockHub()
    try:
        hub.files = {path.name: path.read_bytes() for path in adapter.iterdir()}
        env = hub.environment(tmp_path / "home")
        online = reply("--lora", REPO, env=env).out
    finally:
        hub.close()
    assert online == reply("--lora", REPO, "--offline", env=env).out
    assert online == reply("--lora", adapter).out


def test_a_config_may_have_a_bom_and_keys_of_a_later_peft(reply, adapter):
    expected, path = reply("--lora", adapter).out, adapter / "adapter_config.json"
    config = json.loads(path.read_text()) | {"use_later": True, "use_other": None}
    path.write_text(json.dumps(config, indent=1), "utf-8-sig", newline="\r\n")
    done = reply("--lora", adapter)
    assert done.out == expected
    assert "use_later" in done.err
    assert "use_other" not in done.err


SETTINGS = [
    ({"use_dora": True}, "use_dora is true, but DoRA"),
    ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
    ({"trainable_token_indices": [1]}, "trainable_token_indices"),
    ({"alora_invocation_tokens": [1, 2]}, "aLoRA"),
    ({"lora_bias": True}, "lora_bias"),
    ({"layer_replication": [[0, 2], [1, 2]]}, "layer_replication"),
    ({"init_lora_weights": "pissa_niter_4"}, "changes the base model"),
    ({"peft_type": "ADALORA"}, "ADALORA"),
    ({"peft_type": ABSENT}, "peft_type"),
    ({"lora_alpha": "many"}, "lora_alpha"),
    ({"alpha_pattern": {"(": 1}}, "alpha_pattern: (: missing closing"),
    ({"alpha_pattern": {"(.*)*(.*)*[01]{3}": 1}}, "alpha_pattern: match limit"),
]


@pytest.mark.parametrize(("settings", "cause"), SETTINGS, ids=[cause for _, cause in SETTINGS])
def test_a_setting_is_refused_by_name(reply, tmp_path, settings, cause):
    assert cause in reply("--lora", write_adapter(tmp_path, TENSORS, **settings), status=1).err


def pair(module, outputs=64, inputs=64):
    return pair_tensors(module, *random_pair(module, outputs, inputs))


def nudged(values):
    changed = values.copy()
    changed[200] *= 0.9
    return changed


EMBEDDING = WEIGHTS["model.embed_tokens.weight"]
A, B = f"{ROOT}{QUERY}.lora_A.weight", f"{ROOT}{QUERY}.lora_B.weight"
STRAYS = {
    "matrix of 64 x 48, and the model's is 64 x 64": pair(QUERY, inputs=48),
    "layers.2.mlp.up_proj has no place": pair("model.layers.2.mlp.up_proj", 96),
    "c_attn has no place": pair("model.layers.1.attn.c_attn"),
    "cannot be multiplied": {A: np.ones((4, 64), np.float32)},
    "has no partner": {f"{ROOT}lm_head.lora_B.weight": np.ones((288, 2), np.float32)},
    "is damaged": {B: np.full((64, 5), np.nan, np.float32)},
    "the type I32": {B: np.ones((64, 5), np.int32)},
    "adapt the same matrix": pair(f"{QUERY}.base_layer"),
    "a trained bias": {f"{ROOT}{QUERY}.base_layer.bias": np.ones(64, np.float32)},
    "lora_magnitude_vector is no part": {
        f"{ROOT}{QUERY}.lora_magnitude_vector": np.ones(64, np.float32)
    },
    "replaces the model's token_embd": {f"{ROOT}model.embed_tokens.weight": nudged(EMBEDDING)},
    "if it adds tokens": {f"{ROOT}lm_head.base_layer.weight": np.ones((290, 64), np.float32)},
}


@pytest.mark.parametrize("cause", STRAYS)
def test_a_tensor_is_refused_by_name(reply, tmp_path, cause):
    assert cause in reply("--lora", write_adapter(tmp_path, TENSORS | STRAYS[cause]), status=1).err


@pytest.mark.parametrize("quant", ["f16", "q4_0"])
def test_what_changes_nothing_is_passed_over(reply, adapter, tmp_path, quant):
    copies = {f"{ROOT}model.embed_tokens.base_layer.weight": EMBEDDING}
    tower = pair("model.vision_tower.encoder.layers.0.self_attn.q_proj", 8, 8)
    done = reply("--lora", write_adapter(tmp_path, TENSORS | copies | tower), "--quant", quant)
    assert done.out == reply("--lora", adapter, "--quant", quant).out
    assert "does not use: 1 of" in done.err


def test_a_matrix_for_each_head_is_refused(quern, tmp_path):
    model, module = DECODERS["deepseek2"], "model.layers.0.self_attn.kv_b_proj"
    adapter = write_adapter(
        tmp_path / "a", pair(module, *model.weights()[f"{module}.weight"].shape)
    )
    done = quern("run", model.write(tmp_path / "m"), *PROMPT, "--lora", adapter, status=1)
    assert "kv_b_proj adapts a matrix that is multiplied head by head" in done.err


def with_tensors(**more):
    return {"change": lambda tensors: tensors | more}


ONES = np.ones(64, np.float32)
FILES = {
    "the architecture 'qwen3', and the model's is 'llama'": {"architecture": "qwen3"},
    "adapter.type is 'control'": {"keys": {"/adapter.type": "control"}},
    "this is no adapter": {"keys": {"/general.type": "model"}},
    "aLoRA": {"keys": {"/adapter.alora.invocation_tokens": [1, 2]}},
    "blk.0.attn_k.weight.lora_b is missing": {
        "change": lambda tensors: {
            k: v for k, v in tensors.items() if "0.attn_k.weight.lora_b" not in k
        }
    },
    "matrix of 32 x 64": with_tensors(
        **{"blk.1.attn_q.weight.lora_a": np.ones((5, 32), np.float32)}
    ),
    "blk.9.ffn_up.weight.lora_a has no place": with_tensors(
        **{"blk.9.ffn_up.weight.lora_a": np.ones((5, 64), np.float32)}
    ),
    "replaces the model's blk.1.ffn_norm.weight": with_tensors(**{"blk.1.ffn_norm.weight": ONES}),
}


@pytest.mark.parametrize("cause", FILES)
def test_a_gguf_file_is_refused_by_name(reply, converted, cause):
    assert cause in reply("--lora", edited(converted, **FILES[cause]), status=1).err


def test_a_gguf_file_may_have_the_models_own_norms_and_no_alpha(reply, converted):
    norm = WEIGHTS["model.layers.1.post_attention_layernorm.weight"].astype(np.float32)
    other = edited(
        converted, {"/adapter.lora.alpha": None}, lambda t: t | {"blk.1.ffn_norm.weight": norm}
    )
    assert reply("--lora-scaled", f"{other}:2").out == reply("--lora", converted).out


def test_a_model_and_an_adapter_are_not_taken_for_each_other(
    quern, reply, base, adapter, converted
):
    assert "no adapter_config.json" in reply("--lora", base, status=1).err
    for source in adapter, converted:
        assert "--lora" in quern("run", source, *PROMPT, status=1).err


def test_only_matrices_on_the_cpu_take_an_adapter(reply, adapter, build_dir):
    env = {"QUERN_GPU_PLUGIN": build_dir / "tests/libquern-host.so"}
    assert "on the GPU" in reply("--lora", adapter, "-ngl", 2, env=env, status=1).err
    assert reply("--lora", adapter, "-ngl", 1, env=env).out == reply("--lora", adapter).out


def test_convert_needs_only_the_base_models_config(quern, adapter, converted, tmp_path):
    outline, out = write_folder(tmp_path / "outline", {}), tmp_path / "out-{ftype}.gguf"
    assert "give --base" in quern("convert", adapter, "-o", out, status=1).err
    write_adapter(adapter, TENSORS, base_model_name_or_path=str(outline))
    quern("convert", adapter, "-o", out, "--outtype", "f16")
    written = tmp_path / "out-f16.gguf"
    assert keys_of(written)["general.file_type"] == gguf.LlamaFileType.MOSTLY_F16
    for name, values in tensors_of(converted).items():
        assert np.array_equal(tensors_of(written)[name], values.astype(np.float16))
    assert "not as q4_0" in quern("convert", adapter, "-o", out, "--outtype", "q4_0", status=1).err
    for own in adapter / "adapter_model.safetensors", outline / "config.json":
        assert "input" in quern("convert", adapter, "-o", own, status=1).err
