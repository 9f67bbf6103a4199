"""Adapters that the peft package makes and runs, and their conversions in llama.cpp."""

import numpy as np
import pytest
from adapter_files import projections, write_adapter
from family_files import DECODERS, phi3
from family_parts import TOKENS
from family_runs import F32_CACHE
from test_family_references import load

pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::UserWarning")]

TOLERANCE = 1e-4
TEXT = TOKENS[:70]
ALL = {"target_modules": "all-linear"}
ENDS = {"target_modules": ["embed_tokens", "lm_head", "q_proj"]}
STACKS = {"target_modules": ["v_proj"], "target_parameters": ["gate_up_proj", "down_proj"]}
PATTERNS = {
    "rank_pattern": {"q_proj": 19, r"layers\.1\.mlp\..*": 2},
    "alpha_pattern": {r"^model.layers.0.self_attn.[kv]_proj": 3, "v_proj": 20, "proj": 99},
}
MODELS = DECODERS | {"phi3": phi3()}  # without LongRoPE, which goes by the length of the text
CASES = {
    "llama": ("llama", ALL),
    "llama rslora": ("llama", ALL | {"use_rslora": True, "r": 40}),
    "llama patterns": ("llama", ALL | PATTERNS),
    "llama embeddings": ("llama", ENDS),
    "gemma3 tied embeddings": ("gemma3", ENDS),
    "phi3 fused": ("phi3", ALL),
    "gpt2 conv1d": ("gpt2", ALL | {"fan_in_fan_out": True}),
    "gptneox by head": ("gptneox", ALL),
    "qwen35 hybrid": ("qwen35", ALL),
    "qwen3next hybrid": ("qwen3next", ALL),
    "mixtral experts": ("mixtral", {"target_modules": ["gate", "w1", "w2", "w3"]}),
    "qwen3moe experts": ("qwen3moe", STACKS | {"alpha_pattern": {"experts.down_proj": 3}}),
    "gpt-oss experts": ("gpt-oss", STACKS),
}


def with_adapters(folder, *settings):
    """The model in PEFT, with adapters named a0, a1 and so on. They are saved beside it."""
    import torch
    from peft import LoraConfig, get_peft_model

    torch.manual_seed(1)
    configs = [LoraConfig(**{"r": 6, "lora_alpha": 9} | each) for each in settings]
    model = get_peft_model(load(folder), configs[0], "a0")
    for number, config in enumerate(configs[1:], 1):
        model.add_adapter(f"a{number}", config)
    for name, values in model.requires_grad_(False).named_parameters():
        if "lora_" in name:
            values.normal_(0, 0.06)
    model.save_pretrained(folder.parent)
    return model.eval()


def assert_close(actual, model, plain):
    import torch

    with torch.no_grad():
        expected = model(torch.tensor([TEXT])).logits[0].numpy()
    difference = np.abs(actual - expected).max()
    print(f"largest difference {difference:.1e}")
    assert difference < TOLERANCE < np.abs(plain - expected).max() / 100


@pytest.mark.parametrize("case", CASES)
def test_logits_are_pefts(runs, tmp_path, case):
    family, settings = CASES[case]
    base = MODELS[family].write(tmp_path / "base")
    model = with_adapters(base, settings)
    adapted = runs.logits(base, f"lora={tmp_path / 'a0'}", tokens=TEXT)
    assert_close(adapted, model, runs.logits(base, tokens=TEXT))

    runs.quern("convert", tmp_path / "a0", "-o", tmp_path / "a0.gguf", "-t", 1)
    converted = runs.logits(runs.convert(base), f"lora={tmp_path / 'a0.gguf'}", tokens=TEXT)
    assert np.array_equal(converted, adapted)


def test_several_at_once_with_scales(runs, tmp_path):
    from peft.tuners.lora import LoraLayer

    base = DECODERS["llama"].write(tmp_path / "base")
    model = with_adapters(base, ALL, ENDS | {"r": 17}, ALL | PATTERNS)
    scales = {"a0": 0.5, "a1": -1.25, "a2": 2}
    model.base_model.set_adapter(list(scales))
    for module in model.modules():
        for name, scale in scales.items() if isinstance(module, LoraLayer) else ():
            module.set_scale(name, scale)
    flags = [f"lora={tmp_path / name}:{scale}" for name, scale in scales.items()]
    adapted = runs.logits(base, *flags, tokens=TEXT)
    assert_close(adapted, model, runs.logits(base, tokens=TEXT))
    assert np.array_equal(adapted, runs.logits(base, *reversed(flags), tokens=TEXT))


def test_pytorch_files_are_read(runs, tmp_path):
    base = DECODERS["llama"].write(tmp_path / "base")
    with_adapters(base, ALL).save_pretrained(tmp_path / "old", safe_serialization=False)
    assert (tmp_path / "old/a0/adapter_model.bin").exists()
    old, new = (runs.logits(base, f"lora={tmp_path / name}") for name in ("old/a0", "a0"))
    assert np.array_equal(old, new)


@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_llama_cpp_runs_a_conversion_alike(runs, divergence_from_llama_cpp, tmp_path, family):
    model, path = DECODERS[family], tmp_path / "adapter.gguf"
    adapter = write_adapter(tmp_path / "adapter", projections(model.weights()), use_rslora=True)
    base = runs.convert(model.write(tmp_path / "base"))
    runs.quern("convert", adapter, "--base", base, "-o", path, "-t", 1)
    assert divergence_from_llama_cpp(base, base, "--lora", path, *F32_CACHE) < 1e-5
