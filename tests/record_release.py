"""Writes, with the build's program, one small file of each format that Quern stores.

    scripts/with test python tests/record_release.py tests/releases/VERSION

Run it once for a release that adds a format or grows a header. That folder must first have its
program.c, built. test_releases.py then holds every later version to what was recorded.
"""

import contextlib
import json
import os
import re
import string
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
from conftest import ROOT
from family_parts import Model, each, linear, matrix, norms, under, vector
from model_files import finish
from server_process import serving
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers, processors

BUILD = ROOT / os.environ.get("QUERN_BUILD_DIR", "build")
WIDTH = 32
TEXT = (
    "a quern is a pair of stones. the lower one stays still, and the upper one is turned by hand."
)
TYPES = """F32 F16 BF16 Q8_0 F8Q8 Q5_1 Q5_0 Q4_1 Q4_0 IQ4_NL MXFP4
    Q6_K Q5_K Q4_K IQ4_XS Q3_K Q2_K"""
STATES = [("llama", "f16"), ("llama", "f32"), ("gemma3", "q8_0"), ("qwen35", "f16")]
TOKENS = ["<unk>", "<s>", "</s>", "<turn>", *"▁.,:42", *string.ascii_lowercase, "th", "the", "er"]
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}<turn>{% endfor %}assistant:"


def output_of(*command):
    return subprocess.check_output([*map(str, command)], stdin=subprocess.DEVNULL, text=True)


def quern(*arguments):
    return output_of(BUILD / "quern", *arguments)


def write_tokenizer(folder):
    """llama.cpp's keys cannot describe it, so its files depend on Quern's own."""
    vocabulary = {token: number for number, token in enumerate(TOKENS)}
    merges = [("t", "h"), ("th", "e"), ("e", "r")]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>"))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.add_special_tokens([*TOKENS[:3], AddedToken("<turn>", lstrip=True, special=True)])
    tokenizer.save(str(folder / "tokenizer.json"))
    names = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(names))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, 3]}))


def squares(pattern, names):
    return {f"{pattern % name}.weight": matrix(WIDTH, WIDTH) for name in names}


def decoder(kind, mixers, norm_mean, **settings):
    usual = squares("mlp.%s_proj", ("gate", "up", "down"))
    usual |= norms("input_layernorm", "post_attention_layernorm", size=WIDTH, mean=norm_mean)
    tensors = each("layers.%d.", len(mixers), lambda i: usual | mixers[i])
    tensors |= linear("embed_tokens", len(TOKENS), WIDTH)
    tensors |= norms("norm", size=WIDTH, mean=norm_mean)
    config = dict.fromkeys(("hidden_size", "intermediate_size", "head_dim"), WIDTH)
    config |= {"num_attention_heads": 1, "num_key_value_heads": 1, "vocab_size": len(TOKENS)}
    config |= {"model_type": kind, "num_hidden_layers": len(mixers), "tie_word_embeddings": True}
    return Model(config | {"max_position_embeddings": 256} | settings, under("model.", tensors))


def families():
    """One for each kind of layer whose state is saved."""
    attention = squares("self_attn.%s_proj", "qkvo")
    normed = attention | norms("self_attn.q_norm", "self_attn.k_norm", size=WIDTH, mean=0)
    gemma = norms("pre_feedforward_layernorm", "post_feedforward_layernorm", size=WIDTH, mean=0)
    delta = linear("in_proj_qkv", 3 * WIDTH, WIDTH) | squares("%s", ("in_proj_z", "out_proj"))
    delta |= linear("in_proj_a", 1, WIDTH) | linear("in_proj_b", 1, WIDTH)
    delta |= norms("norm", size=WIDTH) | {"conv1d.weight": matrix(3 * WIDTH, 1, 4)}
    delta |= {"A_log": vector(1, mean=-2), "dt_bias": vector(1)}
    gated = normed | linear("self_attn.q_proj", 2 * WIDTH, WIDTH)
    hybrid = {"linear_key_head_dim": WIDTH, "linear_value_head_dim": WIDTH}
    hybrid |= {"linear_num_key_heads": 1, "linear_num_value_heads": 1, "linear_conv_kernel_dim": 4}
    hybrid |= {"full_attention_interval": 2, "rope_theta": 1e5}
    window = {"sliding_window": 8, "sliding_window_pattern": 2, "query_pre_attn_scalar": WIDTH}
    return {
        "llama": decoder("llama", [attention], 1),
        "gemma3": decoder("gemma3_text", [normed | gemma] * 2, 0, **window),
        "qwen35": decoder("qwen3_5_text", [under("linear_attn.", delta), gated], 0, **hybrid),
    }


def record_models(scratch):
    for name, model in families().items():
        write_tokenizer(model.write(scratch / name))
        quern("convert", scratch / name, "--outfile", f"{name}.gguf", "--outtype", "f16")
    quern("convert", "llama.gguf", "--outfile", "llama-big.gguf", "--bigendian")
    quern("split", "--split-max-tensors", 6, "llama.gguf", "llama")


def record_types(scratch):
    """A tensor of each type that Quern writes, and the values that they stand for."""
    writer = gguf.GGUFWriter(scratch / "floats.gguf", "types")
    values = np.random.default_rng(1).normal(size=(2, 256)).astype(np.float32)
    flags = []
    for name in TYPES.split():
        writer.add_tensor(f"{name.lower()}.weight", values)
        flags += "--tensor-type", f"^{name.lower()}\\.={name}"
    finish(writer)
    quern("quantize", *flags, scratch / "floats.gguf", "types.gguf", "Q8_0")
    quern("convert", "types.gguf", "--outfile", "types-big.gguf", "--bigendian")
    widen = "--outtype", "f32", "--allow-requantize"
    quern("convert", "types.gguf", "--outfile", "types-decoded.gguf", *widen)


def record_runs(program):
    Path("text.txt").write_text(TEXT + "\n")
    text, model = ("-f", "text.txt"), "llama.gguf"
    quern("imatrix", model, *text, "-c", 32, "-o", "imatrix.gguf")
    quern("perplexity", model, *text, "-c", 32, "--kl-divergence-base", "llama.kld")
    with serving(BUILD, model, "--cache-dir", "cache") as server:
        server.post("/completion", prompt=TEXT, n_predict=1, temperature=0)
    runs = [[path.name] for path in sorted(Path().glob("[glq]*.gguf"))]
    for name, kind in STATES:
        runs.append([f"{name}.gguf", f"{name}-{kind}.state", kind])
        flags = "-no-cnv", "-n", 1, "-ctk", kind, "-ctv", kind, "--prompt-cache", runs[-1][1]
        quern("run", runs[-1][0], *text, *flags)
    printed = {" ".join(arguments): output_of(program, *arguments) for arguments in runs}
    lines = {arguments: text.splitlines() for arguments, text in printed.items()}
    Path("printed.json").write_text(json.dumps(lines, indent=1) + "\n")


def record_headers():
    """All in one file and without comments, each after those that it includes."""
    texts = {}

    def add(name):
        path = ROOT / "include" / name
        for included in re.findall(r'#include "(.*)"', path.read_text()):
            add(included)
        bare = re.sub(r'/\*.*?\*/|#include ".*?"', "", path.read_text(), flags=re.S)
        texts.setdefault(name, re.sub(r"\s*\n", "\n", bare))

    for path in sorted(ROOT.glob("include/*.h")):
        add(path.name)
    Path("headers.i").write_text("".join(texts.values()).lstrip())


if __name__ == "__main__":
    release = Path(sys.argv[1]).resolve()
    # Some files hold the names of those that they were made from.
    with tempfile.TemporaryDirectory() as temporary, contextlib.chdir(release):
        record_headers()
        record_models(Path(temporary))
        record_types(Path(temporary))
        record_runs(BUILD / f"tests/program-{release.name}")
