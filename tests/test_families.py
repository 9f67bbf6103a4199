"""Every family, from a folder and from GGUF: the same bits, and settings used or refused."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from family_files import DECODERS, ENCODERS, RERANKERS, baichuan, deci, gemma3, gpt_oss, phi3
from family_parts import TOKENS
from family_runs import TEXT
from hybrid_families import HYBRIDS
from latent_families import LATENT_MODELS
from model_files import ABSENT, edited, keys_of, renamed, tensors_of

MODELS = DECODERS | ENCODERS | {"reranker": RERANKERS["bert"]}
SOME_TOKENS = TOKENS[:70]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


@pytest.fixture(scope="module")
def instruction_sets(quern, tiny_model):
    def can_run(name):
        flags = "-p", "a", "--pooling", "last", "--isa", name
        return quern("embed", tiny_model(), *flags, status=None).status == 0

    return ["scalar", *filter(can_run, ["avx2", "avx512"])]


@pytest.mark.parametrize("name", DECODERS)
def test_a_decoder_keeps_its_bits(runs, folder, instruction_sets, name):
    tokens = SOME_TOKENS[:8] if "baichuan" in name else SOME_TOKENS
    expected = runs.logits(DECODERS[name].write(folder), tokens=tokens)
    assert 0.5 < expected.std() < 2
    converted = runs.convert(folder)
    assert keys_of(converted)["general.architecture"] == name.replace("mixtral", "llama").split()[0]
    options = ["threads=3 micro_batch=33", "micro_batch=1", *(f"isa={x}" for x in instruction_sets)]
    for option in options:
        actual = runs.logits(converted, *option.split(), tokens=tokens)
        np.testing.assert_array_equal(actual, expected, option)


@pytest.mark.parametrize("name", [*LATENT_MODELS, "qwen4exp", "gemma2", "mimo2"])
def test_a_narrow_cache_only_rounds(runs, folder, name):
    """All the tokens pass the indexers' top-k. A rounding that tips a choice of theirs, or of a
    router's, makes a large error, so this judges the median. The logits are about 1."""
    exact = runs.logits(DECODERS[name].write(folder))
    for cache, bits in ("i16", 11), ("f16", 11), ("q8_0", 7):
        rounded = runs.logits(folder, f"cache={cache}")
        assert 0 < np.median(abs(rounded - exact)[100:]) < 16 * 2**-bits, cache
        other = runs.logits(folder, f"cache={cache}", "isa=scalar", "threads=3", "micro_batch=7")
        np.testing.assert_array_equal(other, rounded, cache)


@pytest.mark.parametrize("name", ENCODERS)
def test_an_encoder_keeps_its_bits(runs, folder, instruction_sets, name):
    expected = runs.states(ENCODERS[name].write(folder))
    converted = runs.convert(folder)
    for flags in ("-t", 3, "-ub", 7), *(("--isa", x) for x in instruction_sets):
        np.testing.assert_array_equal(runs.states(converted, *flags), expected, str(flags))


@pytest.mark.threads
@pytest.mark.parametrize(
    "name",
    [
        "qwen35moe",
        "gemma4",
        "gemma4 experts",
        "gpt-oss",
        "gpt2",
        "deepseek2",
        "deepseek4",
        "deepseek41",
        "glm5-next",
        "qwen4exp",
        "nemotron_h_moe",
        "minicpm3",
    ],
)
def test_quantizing_at_load_is_quantizing_the_file(runs, folder, tmp_path, name):
    exact = runs.logits(DECODERS[name].write(folder), tokens=SOME_TOKENS)
    runs.quern("convert", folder, "-o", tmp_path / "q.gguf", "--outtype", "q8_0", "-t", 3)
    rounded = runs.logits(folder, "quant=Q8_0", "threads=3", tokens=SOME_TOKENS)
    np.testing.assert_array_equal(runs.logits(tmp_path / "q.gguf", tokens=SOME_TOKENS), rounded)
    # Q4_0's steps are 16 times as large, but errors of their size no longer grow in proportion.
    coarse = runs.logits(folder, "quant=Q4_0", tokens=SOME_TOKENS)
    assert 0 < 4 * np.median(abs(rounded - exact)) < np.median(abs(coarse - exact))


@pytest.mark.parametrize("name", HYBRIDS | LATENT_MODELS)
def test_a_model_is_quantized_with_its_own_imatrix(runs, folder, tmp_path, prose, name):
    wide, imatrix, narrow = (tmp_path / f"{x}.gguf" for x in ("wide", "imatrix", "narrow"))
    exact = runs.logits(DECODERS[name].write(folder), tokens=SOME_TOKENS)
    runs.quern("convert", folder, "-o", wide, "--outtype", "f32")
    np.testing.assert_array_equal(runs.logits(wide, tokens=SOME_TOKENS), exact)
    runs.quern("imatrix", wide, "-f", prose, "-c", 128, "--chunks", 1, "-t", 1, "-o", imatrix)
    runs.quern("quantize", "--imatrix", imatrix, wide, narrow, "Q5_K_M", 1)
    assert np.corrcoef(runs.logits(narrow, tokens=SOME_TOKENS).ravel(), exact.ravel())[0, 1] > 0.5


def test_narrow_weights_keep_their_type_unless_gguf_wants_f32(runs, folder):
    def types(model):
        narrow = {name: values.astype(np.float16) for name, values in model.weights().items()}
        return tensors_of(runs.convert(model.write(folder, narrow))), narrow

    tensors, stored = types(DECODERS["gpt2"])
    assert tensors["position_embd.weight"].dtype == np.float32
    up = stored["transformer.h.1.mlp.c_fc.weight"].T
    np.testing.assert_array_equal(tensors["blk.1.ffn_up.weight"], up, strict=True)
    tensors, _ = types(DECODERS["qwen35moe"])
    for name in "ssm_conv1d", "ffn_gate_inp", "ffn_gate_inp_shexp":
        assert tensors[f"blk.0.{name}.weight"].dtype == np.float32
    assert tensors["blk.0.ffn_up_exps.weight"].dtype == np.float16


def test_baichuan_2_has_unit_output_rows(runs, folder):
    model, vocabulary = baichuan(1), 125696
    weights = {name: values.astype(np.float16) for name, values in model.weights().items()}
    rows = weights["lm_head.weight"].astype(np.float32)
    unit = {"lm_head.weight": rows / np.linalg.norm(rows, axis=1, keepdims=True)}
    expected = runs.logits(model.write(folder, weights | unit), tokens=[5, 6])
    for name in "lm_head.weight", "model.embed_tokens.weight":
        weights[name] = np.resize(weights[name], (vocabulary, 128))
    actual = runs.logits(model.write(folder, weights, vocab_size=vocabulary), tokens=[5, 6])
    np.testing.assert_allclose(actual[:, : len(rows)], expected, atol=2e-3)
    # llama.cpp's converter leaves them as they were stored.
    stored = {"output.weight": weights["lm_head.weight"]}
    theirs = edited(runs.convert(folder), change=lambda tensors: tensors | stored)
    np.testing.assert_array_equal(runs.logits(theirs, tokens=[5, 6]), actual)
    runs.quern("quantize", theirs, folder / "q.gguf", "Q8_0", 1)
    np.testing.assert_allclose(runs.logits(folder / "q.gguf", tokens=[5, 6]), actual, atol=0.1)


def test_other_layouts_of_one_model(runs, folder):
    def check(name, change, **config):
        model, results = MODELS[name], runs.logits if name in DECODERS else runs.states
        expected = results(model.write(folder))
        model.write(folder, change(model.weights()), **config)
        np.testing.assert_array_equal(results(folder), expected, name)

    old_norms = ("Norm.weight", "Norm.gamma"), ("Norm.bias", "Norm.beta")
    check("bert", lambda weights: renamed(weights, *old_norms))
    mask = {"h.0.attn.bias": np.ones((1, 1, 8, 8), bool)}
    check("gpt2", lambda weights: renamed(weights, ("transformer.", "")) | mask)
    spare = {"model.layers.4.self_attn.k_proj.weight": np.ones((128, 128), np.float32)}
    check("gemma4", lambda weights: weights | spare)
    multimodal = {"model_type": "qwen3_5", "text_config": DECODERS["qwen35"].config}
    extra = {"mtp.layers.0.fc.weight": np.ones((4, 4), np.float32)}
    root = "model.", "model.language_model."
    check("qwen35", lambda weights: renamed(weights, root) | extra, **multimodal)
    original = {"n_embd": 128, "n_head": 4, "n_layer": 2, "n_inner": 96, "n_positions": 8192}
    original |= {"activation_function": "swiglu", "rotary_emb_base": 1000, "prenorm": False}
    original |= dict.fromkeys(["hidden_size", "intermediate_size", "num_hidden_layers"], ABSENT)
    check("nomic-bert", dict, **original, num_attention_heads=ABSENT, rotary_emb_fraction=1.0)


@pytest.mark.parametrize(
    ("name", "config", "expected"),
    [
        ("nomic-bert", {"rotary_emb_base": 500}, {"rope.freq_base": 500}),
        (
            "nomic-bert",
            {"max_position_embeddings": ABSENT, "n_positions": 8192},
            {"context_length": 2048},
        ),
        ("roberta", {}, {"context_length": 507}),
        ("llama", {"model_type": "mistral"}, {"attention.sliding_window": 4096}),
        ("qwen2", {"max_position_embeddings": ABSENT}, {"context_length": 32768}),
        (
            "gpt-oss",
            {"rope_scaling": ABSENT},
            {"rope.scaling.type": "yarn", "rope.scaling.factor": 32, "rope.freq_base": 150000},
        ),
        ("reranker", {}, {"pooling_type": 4, "classifier.output_labels": ["relevant"]}),
        ("gemma3", {"sliding_window": ABSENT}, {"attention.sliding_window": 4096}),
        ("gemma3", {"sliding_window": None}, {"attention.sliding_window": None}),
        ("qwen35", {}, {"rope.dimension_sections": [3, 3, 2, 0], "rope.dimension_count": 16}),
        (
            "phi3",
            {"rope_scaling": DECODERS["phi3"].config["rope_scaling"] | {"type": "yarn"}},
            {"rope.scaling.type": "longrope"},
        ),
    ],
)
def test_a_setting_reaches_the_file(runs, folder, name, config, expected):
    keys = keys_of(runs.convert(MODELS[name].write(folder, **config)))
    assert {key: keys.get(f"{keys['general.architecture']}.{key}") for key in expected} == expected


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("bert", {"hidden_act": "relu"}),
        ("bert", {"position_embedding_type": "relative_key"}),
        ("bert", {"is_decoder": True}),
        ("bert", {"architectures": ["BertForTokenClassification"]}),
        ("roberta", {"pad_token_id": 511}),
        ("nomic-bert", {"prenorm": True}),
        ("nomic-bert", {"moe_every_n_layers": 2}),
        ("nomic-bert", {"rotary_emb_scale_base": 512}),
        ("jina-bert-v2", {"feed_forward_type": "reglu"}),
        ("gpt2", {"activation_function": "gelu"}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
        ("gemma3", {"attn_logit_softcapping": 50}),
        ("deepseek2", {"rope_interleave": False}),
        ("deepseek4", {"compress_ratios": [0, 4]}),
        ("llama4", {"no_rope_layers": [0, 1, 1, 0]}),
        ("minicpm", {"sparse_config": {"topk": 64}}),
        ("gemma4", {"use_bidirectional_attention": "all"}),
        ("gemma4", {"per_layer_config": {"2": {"sliding_window": 5}}}),
        ("gpt-oss", {"swiglu_alpha": 1}),
        ("llama", {"num_experts": 4}),
        ("llama", {"architectures": ["LlamaBidirectionalModel"]}),
        ("llama", {"llama_4_scaling": {"beta": 0.1}}),
        ("llama", {"swiglu_limit": 7}),
        ("qwen3moe", {"score_function": "sigmoid"}),
        ("qwen3moe", {"use_sliding_window": True, "max_window_layers": 2}),
        ("mixtral", {"use_attn_moe": True}),
        ("qwen2moe", {"decoder_sparse_step": 2}),
        ("qwen3moe", {"mlp_only_layers": [0]}),
        ("qwen3moe", {"n_group": 2}),
        ("smollm3", {"no_rope_layers": [1, 0, 1, 0, 1]}),
        ("smollm3", {"no_rope_layer_interval": 2}),
        ("phi2", {"qk_layernorm": True}),
        ("phi2", {"layer_types": ["sliding_attention"] * 2, "sliding_window": 9}),
        ("glm4moe", {"use_sliding_window": True, "sliding_window": 9}),
        ("qwen3", {"layer_types": ["sliding_attention"] * 2, "sliding_window": 9}),
        ("deci", {"num_key_value_heads_per_layer": [2, 2]}),
        ("glm4moe", {"scoring_func": "softmax"}),
        ("deci", {"block_configs": []}),
        ("deci", {"block_configs": [{"attention": {"no_op": True}}] * 7}),
        ("deci", {"block_configs": [{"attention": {"window_length": 9}, "ffn": {}}] * 7}),
        (
            "deci",
            {
                "block_configs": [
                    {"attention": {"no_op": True}, "ffn": {"replace_with_linear": True}}
                ]
                * 7
            },
        ),
        ("qwen35", {"linear_value_head_dim": 64}),
        ("qwen35", {"layer_types": ["sliding_attention"] * 4}),
    ],
    ids=lambda value: value if isinstance(value, str) else next(iter(value)),
)
def test_a_setting_is_refused_by_name(runs, folder, name, config):
    error = runs.refusal(MODELS[name].write(folder, **config))
    assert next(iter(config)) in error.replace(str(folder), "")


@pytest.mark.parametrize(
    ("name", "tensor", "values", "cause"),
    [
        ("reranker", "classifier.weight", None, "head: the tensor classifier.weight is missing"),
        ("reranker", "bert.pooler.dense.weight", None, "dense.weight is missing"),
        (
            "qwen3moe",
            "model.layers.1.mlp.experts.5.up_proj.weight",
            None,
            "5.up_proj.weight is mis",
        ),
        ("qwen3moe", "model.layers.1.mlp.experts.5.up_proj.weight", (8, 128), "like the first"),
        ("qwen3moe", "model.layers.1.mlp.experts.6.up_proj.weight", (64, 128), "has no place"),
        ("qwen35", "model.layers.0.linear_attn.A_log", (4,), "does not fit the weights"),
        ("glm4moe", "model.layers.1.self_attn.q_norm.weight", None, "q_norm.weight is missing"),
        ("deci", "model.layers.1.self_attn.q_proj.weight", (128, 128), "has no place"),
        ("gpt2", "transformer.h.0.mlp.c_fc.weight", (512, 128), "does not fit the weights"),
        ("gpt-oss mxfp4", "model.layers.0.mlp.experts.down_proj_scales", None, "not make MXFP4"),
        ("jina-bert-v2", "encoder.layer.0.attention.self.layer_norm_q.weight", (128,), "no place"),
    ],
)
def test_a_missing_or_odd_tensor_is_named(runs, folder, name, tensor, values, cause):
    weights = {other: x for other, x in MODELS[name].weights().items() if other != tensor}
    weights |= {tensor: np.ones(values, np.float32)} if values else {}
    assert cause in runs.refusal(MODELS[name].write(folder, weights))


def test_decilm_lists_only_its_kv_heads(runs, folder):
    model = deci((2, 1), (4, 1), (1, 1))
    expected = runs.logits(model.write(folder), tokens=SOME_TOKENS)
    listed = {"num_key_value_heads_per_layer": [2, 4, 1], "intermediate_size": 256}
    model.write(folder, model_type="deci", block_configs=ABSENT, **listed)
    np.testing.assert_array_equal(runs.logits(folder, tokens=SOME_TOKENS), expected)


def test_a_tied_phi2_keeps_its_output_bias(runs, folder):
    model = DECODERS["phi2"]
    weights = model.weights()
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"]
    expected = runs.logits(model.write(folder, weights), tokens=SOME_TOKENS)
    del weights["lm_head.weight"]
    model.write(folder, weights, tie_word_embeddings=True)
    np.testing.assert_array_equal(runs.logits(folder, tokens=SOME_TOKENS), expected)


def test_an_embedder_cannot_rank(runs, folder):
    flags = "--pooling", "rank", "-p", "a\tb"
    error = runs.quern("embed", ENCODERS["bert"].write(folder), *flags, status=1).err
    assert "no classifier head" in error


# GGUF files as other programs write them


def test_an_unknown_architecture_is_refused(runs, folder):
    error = runs.refusal(edited(runs.convert(DECODERS["llama"].write(folder)), architecture="rwkv"))
    assert "'rwkv' is not supported; docs/models.md lists" in error


def test_each_family_is_tested_and_in_the_manual():
    root = Path(__file__).parent.parent
    source = "".join(path.read_text() for path in root.glob("src/model/families/*/*.c"))
    families = set(re.findall(r'_family = {\s+.name = "(.*)"', source))
    tested = {name.split()[0] for name in DECODERS | ENCODERS} - {"mixtral", "roberta"}
    families.remove("gemma4-assistant")  # a drafter, which test_assistant.py covers
    assert tested | {"gemma-embedding"} == families
    section = (root / "docs/models.md").read_text().split("## Families")[1].split("\n## ")[0]
    assert set(re.findall("`(.*?)`", "".join(re.findall(r"(?m)^\|.*?\|", section)))) == families


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("qwen3", "attention.causal", False),
        ("bert", "attention.causal", True),
        ("gemma3", "attn_logit_softcapping", 50.0),
        ("llama", "attention.max_alibi_bias", 8.0),
        ("qwen2", "expert_count", 4),
        ("deepseek41", "engram.token_map", [0, 1, 2]),
        ("qwen4exp", "ple.eos_token_id", 99999),
    ],
)
def test_a_key_is_refused_by_name(runs, folder, name, key, value):
    converted = runs.convert(MODELS[name].write(folder))
    assert key in runs.refusal(edited(converted, {key: value}))


@pytest.mark.parametrize("name", ["mixtral", "qwen2moe", "qwen3moe", "qwen35moe", "gpt-oss"])
def test_expert_weights_scale_counts_in_every_family(runs, folder, name):
    def doubled(tensors):
        return {n: 2 * x if "ffn_down_exps" in n else x for n, x in tensors.items()}

    converted = runs.convert(DECODERS[name].write(folder))
    scaled = runs.logits(edited(converted, {"expert_weights_scale": 2.0}), tokens=SOME_TOKENS)
    larger = runs.logits(edited(converted, change=doubled), tokens=SOME_TOKENS)
    np.testing.assert_array_equal(scaled, larger)


@pytest.mark.parametrize(
    ("model", "key"),
    [
        (gemma3(num_hidden_layers=62, query_pre_attn_scalar=32), "attention.scale"),
        (gpt_oss(), "rope.scaling.yarn_exact_ramp"),
        (phi3(sliding_window=4096), "attention.sliding_window"),
        (gpt_oss(), "attention.sliding_window"),
    ],
    ids=lambda value: value if isinstance(value, str) else value.config["model_type"],
)
def test_a_key_that_a_file_may_lack(runs, folder, model, key):
    converted = runs.convert(model.write(folder))
    without = runs.logits(edited(converted, {key: None}), tokens=TOKENS[:9])
    np.testing.assert_allclose(without, runs.logits(converted, tokens=TOKENS[:9]), atol=1e-5)


def test_jinas_older_tensors_embed_but_do_not_rank_without_the_pooler(runs, folder):
    def as_llama_cpp_has_it(tensors):
        for name in [name for name in tensors if "ffn_up" in name]:
            tensors[name.replace("up", "gate")], tensors[name] = np.split(tensors[name], 2)
        return tensors | {"cls.weight": weights, "cls.bias": bias}

    weights, bias = np.eye(1, 128, 5, np.float32), np.full(1, 0.25, np.float32)
    converted = runs.convert(ENCODERS["jina-bert-v2"].write(folder))
    older = edited(converted, change=as_llama_cpp_has_it)
    np.testing.assert_array_equal(runs.states(older), runs.states(converted))
    ranking = runs.quern("embed", older, "--pooling", "rank", "-p", "a\tb", status=1)
    assert "pooler is missing" in ranking.err


# sentence-transformers

MODULES = [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")]
MEAN = {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}


def write_modules(folder, pooling=MEAN, modules=MODULES, **settings):
    listed = [{"type": f"sentence_transformers.models.{t}", "path": path} for t, path in modules]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "sentence_bert_config.json").write_text(json.dumps(settings))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return folder


@pytest.mark.parametrize(
    ("name", "settings", "pooling"),
    [
        ("bert", MEAN, "mean"),
        ("bert", {"pooling_mode_cls_token": True}, "cls"),
        ("nomic-bert", {"pooling_mode": ["cls"]}, "cls"),
        ("qwen3", {"pooling_mode": "lasttoken"}, "last"),
    ],
)
def test_pooling_comes_from_the_modules(runs, folder, name, settings, pooling):
    expected = runs.embed(MODELS[name].write(folder), "-p", "a b c", "--pooling", pooling)
    converted = runs.convert(write_modules(folder, settings))
    np.testing.assert_array_equal(runs.embed(converted, "-p", "a b c"), expected)


def test_the_longest_input_comes_from_the_modules(runs, folder):
    write_modules(ENCODERS["bert"].write(folder), max_seq_length=20)
    assert "of 20" in runs.quern("embed", runs.convert(folder), "-p", TEXT, status=1).err
    assert runs.embed(folder, "-p", TEXT, "-c", 512).shape == (1, 128)
    (write_modules(folder) / "tokenizer_config.json").write_text('{"model_max_length": 30}')
    assert "of 30" in runs.quern("embed", folder, "-p", TEXT, status=1).err


@pytest.mark.parametrize(
    ("cause", "settings"),
    [
        ("models.Dense", {"modules": [*MODULES, ("Dense", "3_Dense")]}),
        ("max_tokens", {"pooling": {"pooling_mode_max_tokens": True}}),
        ("several modes", {"pooling": {"pooling_mode": ["mean", "cls"]}}),
        ("2_Pooling/config.json is missing", {"modules": [("Pooling", "2_Pooling")]}),
        ("not inside the folder", {"modules": [("Pooling", "../model/1_Pooling")]}),
        ("do_lower_case", {"do_lower_case": True}),
        ("max_seq_length is 0", {"max_seq_length": 0}),
    ],
)
def test_a_module_is_refused_by_name(runs, folder, cause, settings):
    assert cause in runs.refusal(write_modules(ENCODERS["bert"].write(folder), **settings))


def test_a_prompt_that_every_text_gets_is_refused(runs, folder):
    path = write_modules(ENCODERS["bert"].write(folder)) / "config_sentence_transformers.json"
    settings = {"prompts": {"query": "query: "}, "default_prompt_name": None}
    path.write_text(json.dumps(settings))
    assert runs.embed(folder, "-p", "a").shape == (1, 128)
    path.write_text(json.dumps(settings | {"default_prompt_name": "query"}))
    assert "start each text with 'query: '" in runs.refusal(folder)
