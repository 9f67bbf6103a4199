"""Trained models against transformers' text and llama.cpp's perplexity.

QUERN_MODELS names others to test, separated by spaces.
"""

import os
import re

import pytest

pytestmark = pytest.mark.full

USUAL = "openai-community/gpt2 EleutherAI/pythia-160m ibm-granite/granite-4.0-350m"
PROMPT = "Alan Turing theorized that computers would"


@pytest.fixture(scope="module", params=os.environ.get("QUERN_MODELS", USUAL).split())
def folder(request):
    from huggingface_hub import snapshot_download

    wanted = ["*config.json", "tokenizer.json", "model*.safetensors", "*.safetensors.index.json"]
    return snapshot_download(request.param, allow_patterns=wanted, ignore_patterns="*/*")


def test_the_greedy_text_is_transformers(quern, folder):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    ids = model.generate(
        **tokenizer(PROMPT, return_tensors="pt"), max_new_tokens=40, do_sample=False
    )
    flags = "-p", PROMPT, "-n", 40, "--temp", 0, "-no-cnv", "-t", 1
    assert quern("run", folder, *flags).out.rstrip() == tokenizer.decode(ids[0]).rstrip()


def test_the_perplexity_is_llama_cpps(run, quern, llama_cpp, folder, prose, tmp_path):
    model, base = (
        ("-m", tmp_path / "f16.gguf", "-t", 1),
        ("--kl-divergence-base", tmp_path / "base"),
    )
    quern("convert", folder, "-o", tmp_path / "f16.gguf", "--outtype", "f16")
    # Pythia's keys are too large for llama.cpp's usual F16 cache to agree with its F32 one.
    exact = "-ctk", "f32", "-ctv", "f32", "-fa", "off"
    run(llama_cpp("perplexity"), *model, *base, *exact, "-f", prose, "-c", 256, "--chunks", 2)
    report = quern("perplexity", *model, *base, "--kl-divergence").out
    (tmp_path / "f16.gguf").unlink()
    ratio = float(re.search(r"Mean PPL\(Q\)/PPL\(base\) *: *(\S+)", report)[1])
    print(f"ratio {ratio}")
    assert ratio == pytest.approx(1, abs=0.003)
