"""Logits against transformers', for each kind of RoPE and of PyTorch file."""

import json

import numpy as np
import pytest
from model_files import write_tokenizer

pytestmark = pytest.mark.full

TOLERANCE = 1e-4
TOKENS = np.random.default_rng(1).integers(288, size=300).tolist()
SIZES = {
    "vocab_size": 288,
    "hidden_size": 128,
    "intermediate_size": 172,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": 258,
    "eos_token_id": 258,
    "pad_token_id": None,
}


def rope(kind, original=None, **keys):
    keys |= {"original_max_position_embeddings": original} if original else {}
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5000.0, **keys}}


def longrope(original, pairs=16, **keys):
    short, long = np.linspace(1, 2, pairs).tolist(), np.linspace(1.5, 9, pairs).tolist()
    return rope("longrope", original, short_factor=short, long_factor=long, **keys)


BIASES = {"attention_bias": True, "mlp_bias": True}
LLAMA3 = rope("llama3", 64, factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0)
CASES = {
    "llama": ("llama", {"num_key_value_heads": 4}),
    "llama tied": ("llama", {"tie_word_embeddings": True, "num_key_value_heads": 1}),
    "llama biases": ("llama", BIASES | {"head_dim": 48, "rms_norm_eps": 0.01}),
    "mistral": ("mistral", {"sliding_window": 37}),
    "qwen2": ("qwen2", rope("default") | {"tie_word_embeddings": True}),
    "qwen3": ("qwen3", {"head_dim": 64}),
    "linear": ("llama", rope("linear", factor=4.0)),
    "llama3": ("llama", LLAMA3),
    "yarn": ("llama", rope("yarn", 128, factor=4.0)),
    "yarn qwen2": ("qwen2", rope("yarn", 128, factor=4.0, beta_fast=8.0, beta_slow=2.0)),
    "yarn qwen3": ("qwen3", rope("yarn", 128, factor=4.0, attention_factor=0.9, truncate=False)),
    "yarn mscale": ("llama", rope("yarn", 128, factor=4.0, mscale=0.7, mscale_all_dim=1.3)),
    "longrope long": ("llama", longrope(128, factor=4.0)),
    "longrope short": ("llama", longrope(400, factor=1.28, attention_factor=1.1)),
    "partial": ("phi3", rope("default", partial_rotary_factor=0.5)),
    "partial longrope": (
        "phi3",
        longrope(128, 12, partial_rotary_factor=0.75) | {"original_max_position_embeddings": 128},
    ),
}


def random_model(kind, settings):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(1)
    torch.set_num_threads(1)
    config = AutoConfig.for_model(kind, **(SIZES | settings))
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for name, values in model.requires_grad_(False).named_parameters():
        spread = values.shape[1] ** -0.5 if values.ndim == 2 else 0.3
        values.normal_(float("norm" in name), spread)
    return model


def reference_logits(model):
    import torch

    logits = model(torch.tensor([TOKENS])).logits[0].numpy()
    assert 0.5 < logits.std() < 2
    return logits


def save_phi3_as_llama(model, folder):
    """Llama in transformers always rotates whole heads. Phi-3 is Llama with fused matrices."""
    from safetensors.torch import save_file

    fused = {
        "qkv_proj": {"q_proj": 128, "k_proj": 64, "v_proj": 64},
        "gate_up_proj": {"gate_proj": 172, "up_proj": 172},
    }
    weights = {}
    for name, values in model.state_dict().items():
        whole = name.split(".")[-2]
        parts = fused.get(whole, {whole: len(values)})
        for part, rows in zip(parts, values.split(list(parts.values())), strict=True):
            weights[name.replace(whole, part)] = rows.clone()
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(
        json.dumps(model.config.to_dict() | {"model_type": "llama"})
    )


@pytest.fixture
def check(run, quern, build_dir, tmp_path):
    """Compares the folder, and its conversion, with a model in transformers."""

    def logits(source):
        out, ids = tmp_path / "logits.f32", " ".join(map(str, TOKENS))
        options = "quant=f32", "cache=f32", "context=320"  # narrow weights would run as int16
        run(build_dir / "tests/logits", source, out, *options, stdin=ids)
        return np.fromfile(out, np.float32).reshape(len(TOKENS), -1)

    def compare(model):
        write_tokenizer(tmp_path)
        direct = logits(tmp_path)
        difference = np.abs(direct - reference_logits(model)).max()
        print(f"largest difference {difference:.1e}")
        assert difference < TOLERANCE
        quern("convert", tmp_path, "--outfile", tmp_path / "model.gguf")
        np.testing.assert_array_equal(logits(tmp_path / "model.gguf"), direct)

    return compare


@pytest.mark.parametrize("case", CASES)
def test_logits(check, tmp_path, case):
    kind, settings = CASES[case]
    model = random_model(kind, settings)
    if kind == "phi3":
        save_phi3_as_llama(model, tmp_path)
    else:
        model.save_pretrained(tmp_path, max_shard_size="600KB")
    check(model)


@pytest.mark.parametrize(
    ("case", "dtype", "shards", "protocol"),
    [
        ("llama tied", "float32", 1, 2),
        ("llama biases", "float16", 3, 2),
        ("qwen2", "bfloat16", 1, 4),
        ("qwen3", "float32", 2, 2),
    ],
)
def test_pytorch_files(check, tmp_path, case, dtype, shards, protocol):
    import torch

    model = random_model(*CASES[case]).to(getattr(torch, dtype))
    model.config.save_pretrained(tmp_path)
    weights = model.state_dict(keep_vars=protocol == 4)
    if shards == 1:
        torch.save(weights, tmp_path / "pytorch_model.bin", pickle_protocol=protocol)
    else:
        places = {name: f"pytorch_model-{i % shards}.bin" for i, name in enumerate(weights)}
        for file in set(places.values()):
            torch.save({n: weights[n] for n in weights if places[n] == file}, tmp_path / file)
        (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    # A new model, since narrowing also rounded RoPE's frequencies.
    widened = random_model(*CASES[case])
    widened.load_state_dict(weights)
    check(widened)


@pytest.mark.parametrize("case", ["llama biases", "linear", "llama3", "yarn"])
def test_llama_cpp_reads_a_conversion_alike(divergence_from_llama_cpp, quern, tmp_path, case):
    random_model(*CASES[case]).save_pretrained(tmp_path)
    write_tokenizer(tmp_path)
    quern("convert", tmp_path, "--outfile", tmp_path / "model.gguf")
    assert divergence_from_llama_cpp(tmp_path / "model.gguf", tmp_path) < 1e-4
