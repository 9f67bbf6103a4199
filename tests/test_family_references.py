"""Every family against transformers and llama.cpp, or NumPy where transformers lacks it."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from alibi_reference import baichuan_logits, jina_scores, jina_states
from attention_families import exaone4, layer_types, llama4, mistral3
from family_files import DECODERS, ENCODERS, RERANKERS, deci, gemma3, glm4moe, gpt_oss, phi2, phi3
from family_parts import HEAD, TOKENS, WIDTH, Model, linear, matrix
from family_runs import F32_CACHE, QUERY, TEXT, encode
from hybrid_families import lfm2
from latent_families import INDEXER, SHARPENED, deepseek, deepseek41
from model_files import ABSENT, keys_of
from safetensors.numpy import save_file
from tokenizer_files import byte_level_bpe

pytestmark = pytest.mark.full

TOLERANCE = 1e-4


def changed(family, **settings):
    return replace(DECODERS[family], config=DECODERS[family].config | settings)


def gemma4_unified():
    def without_layer_inputs(named):
        return {name: value for name, value in named.items() if "per_layer" not in name}

    model = changed("gemma4", model_type="gemma4_unified_text")
    return Model(without_layer_inputs(model.config), without_layer_inputs(model.tensors))


# Compared only with transformers, mostly since llama.cpp ignores their settings.
VARIANTS = {
    "gemma4 unified": gemma4_unified(),
    "gpt-oss by default": changed("gpt-oss", rope_scaling=ABSENT, max_position_embeddings=ABSENT),
    "qwen2moe normalized": changed("qwen2moe", norm_topk_prob=True),
    "qwen3moe unnormalized": changed("qwen3moe", norm_topk_prob=False),
    "gemma3 odd layers": gemma3(
        layer_types=["full_attention", "sliding_attention"], query_pre_attn_scalar=50
    ),
    "gpt-oss clamped": gpt_oss(swiglu_limit=0.8),
    "phi3 window": phi3(sliding_window=37),
    "phi2 grouped": phi2(),
    "glm4moe air": glm4moe(dense=2, shared=1, norm_topk_prob=False),
    "gptneox sequential": changed("gptneox", use_parallel_residual=False),
    "exaone4 windows": exaone4(**layer_types(1, 1, 1, 0)),
    "mistral3 magnified": mistral3(mscale_all_dim=0.5),
    "gemma2 27b": changed("gemma2", query_pre_attn_scalar=50),
    "llama4 short chunks": llama4(attention_chunk_size=37, floor_scale=50, attn_scale=0.4),
    "llama4 maverick": llama4(step=2, use_qk_norm=False),
    "qwen4 silu": changed("qwen4exp", output_gate_type="silu"),
    "lfm2 biased": lfm2(bias=True),
    "deepseek v2 lite": deepseek("deepseek_v2", query_rank=None, **SHARPENED),
    "deepseek v2": deepseek(
        "deepseek_v2", topk_method="group_limited_greedy", n_group=2, topk_group=1
    ),
    "deepseek32 long": deepseek(
        "deepseek_v32",
        indexers=range(4),
        **INDEXER,
        num_hidden_layers=4,
        max_position_embeddings=2**20,
    ),
    "gptneox 20b": changed("gptneox", hidden_act="gelu_fast"),
    "glm-4.7-flash": deepseek("glm4_moe_lite"),
}
IN_TRANSFORMERS = {
    name: model
    for name, model in (DECODERS | VARIANTS).items()
    if not re.search("baich|mxfp4|deci|deepseek41|bailing|^(minicpm|chatglm)$", name)
}


def load(folder, task="AutoModelForCausalLM", **options):
    import torch
    import transformers

    torch.set_num_threads(1)
    if "vision_config" in (Path(folder) / "config.json").read_text():
        task = "AutoModelForImageTextToText"
    model, report = getattr(transformers, task).from_pretrained(
        folder, attn_implementation="eager", output_loading_info=True, **options
    )
    # Towers have no weights here, and the constants of an n-gram's hash follow from the settings.
    assert all(
        re.search("vis|modal|ple_embedding.[a-z_]*s$", key) for key in report["missing_keys"]
    )
    return model.requires_grad_(False)


def logits_of(model):
    import torch

    return model(torch.tensor([TOKENS])).logits[0].numpy()


def results_of(model, encoding):
    import torch

    types = np.minimum(encoding.type_ids, model.config.type_vocab_size - 1).tolist()
    return model(torch.tensor([encoding.ids]), token_type_ids=torch.tensor([types]))


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert expected.size < 10 or 0.5 < expected.std() < 2
    print(f"largest difference {abs(actual - expected).max():.1e}")
    assert abs(actual - expected).max() < TOLERANCE


@pytest.fixture
def check(runs):
    """Compares a folder's results, and its conversion's, with a reference's."""

    def compare(results, folder, expected):
        direct = results(folder)
        assert_close(direct, expected)
        np.testing.assert_array_equal(results(runs.convert(folder)), direct)
        return direct

    return compare


@pytest.mark.parametrize("name", IN_TRANSFORMERS)
def test_logits(check, runs, tmp_path, name):
    folder = IN_TRANSFORMERS[name].write(tmp_path / "model")
    model = load(folder)
    direct = check(runs.logits, folder, logits_of(model))
    # Saving spells the settings anew, and this way also fuses the experts.
    model.save_pretrained(folder, save_original_format=False)
    np.testing.assert_array_equal(runs.logits(folder), direct)


@pytest.mark.parametrize("key", ["scale_factor", "expert_weights_scale", "routed_scaling_factor"])
def test_scaled_experts_are_larger_experts(check, runs, tmp_path, key):
    mixtral = DECODERS["mixtral"]
    larger = {name: x * (2.5 if ".w2." in name else 1) for name, x in mixtral.weights().items()}
    expected = logits_of(load(mixtral.write(tmp_path / "larger", larger)))
    check(runs.logits, mixtral.write(tmp_path / "scaled", **{key: 2.5}), expected)


def test_mxfp4_experts_decode_as_in_transformers(runs, tmp_path):
    import gguf
    import torch
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    model = DECODERS["gpt-oss mxfp4"]
    weights = model.weights()
    for name in [name.removesuffix("_blocks") for name in weights if name.endswith("_blocks")]:
        packed = (torch.tensor(weights.pop(name + part)) for part in ("_blocks", "_scales"))
        weights[name] = convert_moe_packed_tensors(*packed, dtype=torch.float32).numpy()

    def tensors(folder):
        stored = gguf.GGUFReader(runs.convert(folder)).tensors
        return {t.name: np.array(gguf.dequantize(t.data, t.tensor_type)) for t in stored}

    expected = tensors(model.write(tmp_path / "plain", weights, quantization_config=ABSENT))
    np.testing.assert_equal(tensors(model.write(tmp_path / "packed")), expected)


def test_baichuan_7b_is_llama(check, runs, tmp_path):
    model = DECODERS["baichuan 7b"]
    weights = model.weights()
    for name in [name for name in weights if "W_pack" in name]:
        for part, rows in zip("qkv", np.split(weights.pop(name), 3), strict=True):
            weights[name.replace("W_pack", f"{part}_proj")] = rows
    expected = logits_of(load(model.write(tmp_path / "llama", weights, model_type="llama")))
    check(runs.logits, model.write(tmp_path / "model"), expected)


def as_llama(model, folder):
    """transformers lacks deci, so this puts each block's parts into a layer of its Llama."""
    import torch
    from transformers import AutoConfig, LlamaForCausalLM
    from transformers.models.llama.modeling_llama import LlamaAttention, LlamaMLP

    class Mixer(torch.nn.Module):
        def __init__(self, width):
            super().__init__()
            self.linear_attn = (
                torch.nn.Linear(width, width, bias=False) if width else torch.zeros_like
            )

        def forward(self, hidden_states, **_):
            return self.linear_attn(hidden_states), None

    def config_with(**sizes):
        usual = {"block_configs": ABSENT, "intermediate_size": 1, "num_key_value_heads": 1}
        model.write(folder, model_type="llama", **(usual | sizes))
        return AutoConfig.from_pretrained(folder, attn_implementation="eager")

    llama, weights = LlamaForCausalLM(config_with()), model.weights()
    for i, layer in enumerate(llama.model.layers):
        own = {name.split(".", 3)[3]: x for name, x in weights.items() if f"layers.{i}." in name}
        if "self_attn.k_proj.weight" in own:
            heads = len(own["self_attn.k_proj.weight"]) // llama.config.head_dim
            layer.self_attn = LlamaAttention(config_with(num_key_value_heads=heads), i)
        else:
            layer.self_attn = Mixer(len(own.get("self_attn.linear_attn.weight", ())))
        if "mlp.up_proj.weight" in own:
            layer.mlp = LlamaMLP(config_with(intermediate_size=len(own["mlp.up_proj.weight"])))
        else:
            layer.mlp.forward = torch.zeros_like
    tensors = {name: torch.tensor(x) for name, x in weights.items()}
    assert not llama.load_state_dict(tensors, strict=False).unexpected_keys
    llama.config.use_cache = False
    return llama.requires_grad_(False)


# llama.cpp skips the attention of a layer that has no FFN, so only this test has one.
@pytest.mark.parametrize("model", [DECODERS["deci"], deci((None, 1), (2, None), ("linear", None))])
def test_deci_is_llama_with_parts_left_out(check, runs, tmp_path, model):
    expected = logits_of(as_llama(model, tmp_path / "llama"))
    check(runs.logits, model.write(tmp_path / "model"), expected)


def test_baichuan_13b_follows_the_formulas(check, runs, tmp_path):
    model = DECODERS["baichuan 13b"]
    check(runs.logits, model.write(tmp_path / "model"), baichuan_logits(model, TOKENS))


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoders_states(check, runs, tmp_path, name):
    folder = ENCODERS[name].write(tmp_path / "model")
    if name == "jina-bert-v2":
        expected = jina_states(ENCODERS[name], encode(TEXT))
    else:
        model = load(folder, "AutoModel", add_pooling_layer=False)
        expected = results_of(model, encode(TEXT)).last_hidden_state[0].numpy()
    check(runs.states, folder, expected)


@pytest.mark.parametrize("name", RERANKERS)
def test_a_rerankers_scores(check, runs, tmp_path, name):
    folder, pair = RERANKERS[name].write(tmp_path / "model"), encode(QUERY, TEXT)
    if name == "jina-bert-v2":
        expected = jina_scores(RERANKERS[name], pair)
    else:
        model = load(folder, "AutoModelForSequenceClassification")
        expected = results_of(model, pair).logits.numpy()
    check(runs.scores, folder, expected)


NEW_IN_LLAMA_CPP = [
    "muse-glimmer",
    "qwen4exp",
    "lfm3",
    "deepseek32",
    "glm-dsa",
    "glm5-next",
    "deepseek4",
    "deepseek41",
]


@pytest.mark.parametrize("name", DECODERS)
def test_llama_cpp_runs_a_decoder_alike(
    divergence_from_llama_cpp, llama_cpp_is_old, runs, tmp_path, name
):
    if llama_cpp_is_old and name in NEW_IN_LLAMA_CPP:
        pytest.skip("needs llama.cpp 1.0: name its programs in QUERN_LLAMA_CPP")
    folder = DECODERS[name].write(tmp_path / "model")
    divergence = divergence_from_llama_cpp(runs.convert(folder), folder, *F32_CACHE, "-fa", "off")
    print(f"mean divergence {divergence:.1e}")
    assert divergence < 1e-4


@pytest.mark.parametrize("name", ENCODERS)
def test_llama_cpp_runs_an_encoder_alike(embeddings_from_llama_cpp, runs, tmp_path, name):
    converted = runs.convert(ENCODERS[name].write(tmp_path / "model"))
    flags = "-p", TEXT, "--pooling", "mean", "--embd-normalize", 2, "-t", 1
    cosine = (
        runs.embed(converted, *flags)[0] @ embeddings_from_llama_cpp("-m", converted, *flags)[0]
    )
    print(f"cosine {cosine:.7f}")
    assert cosine > 0.99999


@pytest.mark.parametrize("shape", ["tiny-qwen35", "tiny-mixtral", "tiny-qwen3moe"])
def test_perplexity_is_llama_cpps(run, quern, llama_cpp, tiny_model, prose, tmp_path, shape):
    model, base = ("-m", tiny_model(shape), "-t", 1), ("--kl-divergence-base", tmp_path / "base")
    run(llama_cpp("perplexity"), *model, *base, "-f", prose, "-c", 256, "--chunks", 2)
    report = quern("perplexity", *model, *base, "--kl-divergence").out
    ratio = float(re.search(r"Mean PPL\(Q\)/PPL\(base\) *: *(\S+)", report)[1])
    print(f"ratio {ratio}")
    assert ratio == pytest.approx(1, abs=0.01)


def test_an_fp8_table_of_ngrams_has_one_scale(runs, tmp_path):
    import torch
    from safetensors.torch import save_file as save_tensors

    model = DECODERS["qwen4exp"]
    weights, stored = model.weights(), {}
    for name in [name for name in weights if ".shard_" in name]:
        stored[name] = torch.tensor(weights[name] * 4).to(torch.float8_e4m3fn)
        weights[name] = stored[name].float().numpy() / 4
    expected = runs.logits(model.write(tmp_path / "plain", weights))
    folder = model.write(tmp_path / "fp8", quantization_config={"quant_method": "fp8"})
    stored = {name: torch.tensor(values) for name, values in weights.items()} | stored
    save_tensors(stored, folder / "model.safetensors")
    assert "lacks its scale" in runs.refusal(folder)
    stored["model.layers.1.ple.ple_embedding.ngram_embedding.weight_scale"] = torch.tensor([0.25])
    save_tensors(stored, folder / "model.safetensors")
    np.testing.assert_array_equal(runs.logits(folder, "quant=f32"), expected)


def embedding_gemma(folder):
    """Gives the two matrices that follow its pooling."""
    gemma3(num_hidden_layers=6, use_bidirectional_attention=True, query_pre_attn_scalar=HEAD).write(
        folder
    )
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3_Dense": "Dense"}
    listed = [
        {"type": f"sentence_transformers.models.{x}", "path": path} for path, x in kinds.items()
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    shapes = {"2_Dense": (160, WIDTH), "3_Dense": (WIDTH, 160)}
    settings = {"1_Pooling": {"pooling_mode_mean_tokens": True}}
    for path, (outputs, inputs) in shapes.items():
        settings[path] = {"in_features": inputs, "out_features": outputs, "bias": False}
        settings[path]["activation_function"] = "torch.nn.modules.linear.Identity"
    for path, own in settings.items():
        (folder / path).mkdir()
        (folder / path / "config.json").write_text(json.dumps(own))
    matrices = Model(
        {}, {path: matrix(*shape, gain=1.3) for path, shape in shapes.items()}
    ).weights()
    for path, values in matrices.items():
        save_file({"linear.weight": values}, folder / path / "model.safetensors")
    return matrices.values()


def test_embedding_gemma(check, runs, embeddings_from_llama_cpp, tmp_path):
    import torch
    from tokenizers import Tokenizer

    folder = tmp_path / "model"
    up, down = embedding_gemma(folder)
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(TEXT[:200]).ids
    states = load(folder, "AutoModel")(torch.tensor([ids])).last_hidden_state[0].numpy()
    check(lambda source: runs.embed(source, "-p", TEXT[:200], "--pooling", "none"), folder, states)
    pooled = runs.embed(folder, "-p", TEXT[:200])[0]
    assert abs(pooled - down @ up @ states.mean(axis=0)).max() < TOLERANCE < pooled.std() / 100
    theirs = embeddings_from_llama_cpp("-m", runs.convert(folder), "-p", TEXT[:200], "-t", 1)[0]
    assert theirs @ pooled / np.linalg.norm(pooled) > 0.99999


def test_engrams_constants_are_those_of_tokenizers_and_numpy(runs, tmp_path):
    from tokenizers import Regex, decoders, normalizers

    steps = [
        normalizers.NFKC(),
        normalizers.NFD(),
        normalizers.StripAccents(),
        normalizers.Lowercase(),
    ]
    normalizer = normalizers.Sequence([*steps, normalizers.Replace(Regex(r"[ \t\r\n]+"), " ")])
    tokenizer = byte_level_bpe()
    tokenizer.decoder = decoders.ByteLevel()

    def reading(token):
        text = tokenizer.decode([token], skip_special_tokens=False)
        if "\ufffd" in text:
            return tokenizer.id_to_token(token)
        plain = normalizer.normalize_str(text)
        return plain if plain == " " else normalizers.Strip().normalize_str(plain) or text

    ids = {}
    expected = [ids.setdefault(reading(i), len(ids)) for i in range(tokenizer.get_vocab_size())]
    model = deepseek41(tokens=len(ids))
    model.tensors |= linear("embed", len(expected)) | linear("head", len(expected))
    folder = model.write(tmp_path / "model", vocab_size=len(expected))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").unlink()
    keys = keys_of(runs.convert(folder))
    assert len(ids) < 0.9 * len(expected)
    assert keys["deepseek41.engram.token_map"] == expected
    bound = (2**63 - 1) // len(ids) // 2
    draws = [np.random.default_rng(10007 * layer).integers(bound, size=4) for layer in (0, 2)]
    assert keys["deepseek41.ple.layer_multipliers"] == (2 * np.ravel(draws) + 1).tolist()
