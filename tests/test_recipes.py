"""The type that each mix and option gives to each tensor, and llama-quantize's choices."""

import re

import gguf
import numpy as np
import pytest
from model_files import keys_of
from quantized_files import noise, types_of, write_imatrix, write_tensors

MIXES = [
    *["Q2_K", "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_K_S", "Q4_K_M", "Q5_K_S", "Q5_K_M", "Q6_K"],
    *["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL", "IQ4_XS", "MXFP4_MOE", "BF16"],
]
MIXES_WITH_IMATRIX = ["Q2_K_S", "Q4_0", "Q5_0", "Q4_K_M", "IQ4_NL", "IQ4_XS"]
SMALL_MIXES = ["IQ3_M", "IQ3_S", "IQ3_XS", "IQ3_XXS", "IQ2_M", "IQ2_S", "IQ2_XS", "IQ2_XXS"]
SMALL_MIXES += ["IQ1_M", "IQ1_S", "TQ2_0", "TQ1_0"]
ATTENTION = ["attn_q", "attn_k", "attn_v", "attn_output"]
DENSE = ["ffn_gate", "ffn_up", "ffn_down"]
EXPERTS = ["ffn_gate_inp", "ffn_gate_inp_shexp", "ffn_up_exps", "ffn_down_exps", "ffn_down_shexp"]
DELTA_NET = ["attn_qkv", "attn_gate", "ssm_conv1d", "ssm_alpha", "ssm_beta", "ssm_out"]
ENCODER = ["position_embd", "token_types", "cls", "cls.output"]
PER_LAYER = ["per_layer_token_embd", "per_layer_model_proj", "altup_proj", "blk.0.time_mix_w1"]
ALWAYS_F32 = ("ffn_gate_inp", "ssm_conv1d", "position_embd", "token_types")
ONE_ROW = ("cls.output", "ffn_gate_inp_shexp")


def model(layers, others=("output",), columns=256, architecture="llama", **keys):
    """Only names, widths and a few settings decide a type, so each matrix has two rows."""
    names = ["token_embd", *others]
    names += [f"blk.{index}.{name}" for index, layer in enumerate(layers) for name in layer]
    tensors = {"output_norm.weight": noise(columns)}
    for name in names:
        rows = 1 if name.endswith(ONE_ROW) else 2
        values = noise(keys["expert_count"], 2, columns) if "exps" in name else noise(rows, columns)
        tensors[f"{name}.weight"] = values if name.endswith(ALWAYS_F32) else np.float16(values)
    settings = {
        "block_count": len(layers),
        "context_length": 512,
        "embedding_length": 256,
        "feed_forward_length": 256,
        "attention.head_count": 8,
        "attention.head_count_kv": keys.pop("kv_heads", 8),
        "attention.layer_norm_rms_epsilon": 1e-5,
        "attention.layer_norm_epsilon": 1e-5,
    }
    return tensors, architecture, settings | keys


MODELS = {
    "dense": model([ATTENTION + DENSE] * 17),
    "tied": model([ATTENTION + DENSE] * 9, others=[], kv_heads=2),
    "seventy billion": model([["attn_v"]] * 80, kv_heads=1),
    "rows of 576": model([ATTENTION + DENSE] * 8, columns=576),
    "eight experts": model([ATTENTION + EXPERTS] * 8, expert_count=8, expert_used_count=2),
    "hybrid": model(
        [*[DELTA_NET + EXPERTS] * 3, ATTENTION + EXPERTS] * 2, expert_count=3, expert_used_count=2
    ),
    "encoder": model([["attn_qkv", *DENSE]] * 6, others=ENCODER, architecture="bert"),
    "layers that differ": model(
        [ATTENTION + DENSE] * 5 + [["attn_q", *DENSE]] * 3, PER_LAYER, kv_heads=[2] * 7 + [8]
    ),
}


@pytest.fixture
def choices(quern, tmp_path, out):
    def quantize(name, mix, *flags):
        quern("quantize", *flags, write_tensors(tmp_path / "in.gguf", *MODELS[name]), out, mix)
        return {name.removesuffix(".weight"): kind for name, kind in types_of(out).items()}

    return quantize


@pytest.mark.full
@pytest.mark.parametrize("name", MODELS)
def test_choices_are_llama_quantize_s(quern, run, llama_cpp, tmp_path, out, name):
    source, theirs = write_tensors(tmp_path / "in.gguf", *MODELS[name]), tmp_path / "theirs.gguf"
    sums = {key: np.ones(w.shape[:-2] + w.shape[-1:]) for key, w in MODELS[name][0].items()}
    imatrix = ["--imatrix", write_imatrix(tmp_path / "imatrix.gguf", sums)]
    cases = [([], mix) for mix in MIXES] + [(imatrix, mix) for mix in MIXES_WITH_IMATRIX]
    cases += [
        (["--pure", "--leave-output-tensor"], "Q4_0"),
        (["--tensor-type", r"blk\.[0-2]\.attn_q=q8_0", "--output-tensor-type", "q5_1"], "q3_k"),
        (["--tensor-type", r"blk\.[14]\.(attn_v|ffn_down)=q5_k"], "q4_k_m"),
        (["--token-embedding-type", "q4_0"], "Q5_K"),
    ]
    for flags, mix in cases:
        quern("quantize", *flags, source, out, mix, 1)
        run(llama_cpp("quantize"), *flags, source, theirs, mix, 1)
        assert types_of(out) == types_of(theirs), (flags, mix)
        assert keys_of(out)["general.file_type"] == keys_of(theirs)["general.file_type"]


@pytest.mark.full
@pytest.mark.parametrize("name", MODELS)
def test_small_choices_are_llama_quantize_s(
    quern, run, llama_cpp, llama_cpp_is_old, tmp_path, name
):
    """By dry runs, since llama-quantize takes seconds to prepare each grid."""
    source = write_tensors(tmp_path / "in.gguf", *MODELS[name])
    sums = {key: np.ones(w.shape[:-2] + w.shape[-1:]) for key, w in MODELS[name][0].items()}
    imatrix = ["--imatrix", write_imatrix(tmp_path / "imatrix.gguf", sums)]
    cases = [([], mix) for mix in SMALL_MIXES]
    cases += [([], "Q2_0")] * (not llama_cpp_is_old)
    cases += [([], "Q1_0")] * (name != "rows of 576")  # for which it has no fallback
    cases += [(imatrix, "IQ3_XXS")]
    cases += [(["--tensor-type", r"blk\.0\.ffn_=q5_k"], mix) for mix in ("IQ3_XS", "IQ2_XS")]
    for flags, mix in cases:
        log = run(llama_cpp("quantize"), "--dry-run", *flags, source, mix).err
        lines = re.findall(r"\] (\S+) +- \[.*type = +(\w+), size.*?(?:\((\w+)\))?$", log, re.M)
        theirs = {tensor: (new or old).upper() for tensor, old, new in lines}
        listing = quern("quantize", "--dry-run", *flags, source, mix).out.splitlines()
        ours = {words[0]: words[1] for words in map(str.split, listing) if ".weight" in words[0]}
        assert ours == theirs and len(ours) == len(MODELS[name][0]), (flags, mix)


@pytest.mark.parametrize("mix", [*SMALL_MIXES, "Q1_0", "NVFP4"])
def test_a_small_mix_has_llama_cpp_s_number(quern, tmp_path, out, mix):
    quern("quantize", write_tensors(tmp_path / "in.gguf", {"a.weight": noise(2, 256)}), out, mix)
    assert keys_of(out)["general.file_type"] == gguf.LlamaFileType[f"MOSTLY_{mix}"]


@pytest.mark.parametrize("spelling", ["Q4_K_M", "q4_k_m", "Q4_K", "q4_K"])
def test_q4_k_m_favours_some_layers(choices, out, spelling):
    types = choices("tied", spelling)
    favoured = [f"blk.{i}.{name}" for i in (0, 3, 6, 7, 8) for name in ("attn_v", "ffn_down")]
    expected = dict.fromkeys(types, "Q4_K") | dict.fromkeys([*favoured, "token_embd"], "Q6_K")
    assert types == expected | {"output_norm": "F32"}
    assert keys_of(out)["general.file_type"] == 15


def test_small_sensitive_matrices_stay_floats(choices):
    types = choices("hybrid", "Q4_0", "--pure") | choices("encoder", "Q4_0", "--pure")
    for name, kind in types.items():
        otherwise = "F16" if name.endswith(ONE_ROW) else "Q4_0"
        assert kind == ("F32" if name.endswith((*ALWAYS_F32, "norm")) else otherwise), name


def test_the_first_override_that_matches_counts(choices):
    overrides = ["--tensor-type", r"blk\.1\.ffn_=Q5_0", "--tensor-type", "FFN_UP|norm=f16"]
    types = choices("dense", "Q4_0", *overrides, "--token-embedding-type", "q8_0")
    assert types["blk.1.ffn_up"] == types["blk.1.ffn_down"] == "Q5_0"
    assert (types["blk.11.ffn_up"], types["blk.11.ffn_down"]) == ("F16", "Q4_0")
    assert (types["token_embd"], types["output"], types["output_norm"]) == ("Q8_0", "Q6_K", "F32")


def test_the_output_can_be_chosen_or_left(choices):
    assert choices("dense", "Q4_0", "--output-tensor-type", "Q5_K")["output"] == "Q5_K"
    assert choices("tied", "Q4_0", "--output-tensor-type", "Q5_K")["token_embd"] == "Q5_K"
    assert choices("dense", "Q4_0", "--leave-output-tensor")["output"] == "F16"


def test_a_mix_may_be_given_by_its_number(quern, tiny_model):
    for number, name in (2, "Q4_0"), (15, "Q4_K_M"), (38, "MXFP4_MOE"):
        dry_run = "quantize", "--dry-run", tiny_model()
        assert quern(*dry_run, number).out == quern(*dry_run, name).out


def test_a_dry_run_lists_types_and_writes_nothing(quern, tiny_model, tmp_path):
    result = quern(
        "quantize", "--dry-run", "--tensor-type", "typo=Q8_0", tiny_model(), "Q4_0", cwd=tmp_path
    )
    assert ["output.weight", "Q6_K", "107520"] in map(str.split, result.out.splitlines())
    assert "'typo=Q8_0' applies to no matrix" in result.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "TYPE is missing"),
        (["F8_E4M3"], "Q4_K_M"),
        (["Q4_0", "--tensor-type", "ffn_up"], "PATTERN=TYPE"),
        (["Q4_0", "--tensor-type", "(=Q8_0"], "bad pattern"),
        (["Q4_0", "--tensor-type", "ffn=Q4_K_M"], "not a weight type"),
        (["Q4_0", "--output-tensor-type", "F8_E4M3"], "read but not written"),
    ],
)
def test_wrong_usage_is_explained(quern, tiny_model, out, arguments, words):
    assert words in quern("quantize", tiny_model(), out, *arguments, status=2).err
