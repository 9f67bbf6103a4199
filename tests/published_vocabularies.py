"""Vocabularies of ranks, with their makers' tokenizers. They are downloaded, never committed.

transformers behaves differently once it can import these packages, so they are kept apart, and this
file runs as a program to use them: it turns a JSON list of texts into a list of their ids.
"""

import importlib
import json
import subprocess
import sys
import types
import zlib

from tools_cache import cached

PACKAGES = [
    "dashscope==2.0.2",
    "llama-models==0.3.0",
    "mistral-common==1.13.1",
    "pycountry==26.2.16",
    "pydantic-extra-types==2.11.1",
    "tiktoken==0.14.0",
]
FILES = {
    "tekken": "mistral_common/data/tekken_240911.json",
    "llama 3": "llama_models/llama3/tokenizer.model",
    "llama 4": "llama_models/llama4/tokenizer.model",
    "qwen": "dashscope/resources/qwen.tiktoken",
}


def install(folder):
    options = "--quiet", "--no-deps", "--no-compile", "--upgrade", "--target"
    pip = sys.executable, "-m", "pip", "install"
    subprocess.run([*pip, *options, folder, *PACKAGES], check=True)


def installed():
    checksum = zlib.crc32(repr([sys.version, PACKAGES]).encode())
    return cached(f"vocabularies-{checksum:08x}", install)


def reference_ids(name, texts, pattern=""):
    """With BOS, if the model has one. A pattern takes the place of Qwen's, and of its NFC."""
    command = sys.executable, __file__, name, pattern
    done = subprocess.run(
        command, input=json.dumps(texts), stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(done.stdout)


def encoder(name, pattern):
    sys.path.append(str(installed()))
    path = installed() / FILES[name]
    if name == "tekken":
        from mistral_common.tokens.tokenizers.tekken import Tekkenizer

        mistral = Tekkenizer.from_file(path)
        return lambda text: mistral.encode(text, bos=True, eos=False)
    if name == "qwen":
        # The whole package needs many others, so only its tokenizer is loaded.
        package = sys.modules["qwen"] = types.ModuleType("qwen")
        package.__path__ = [str(path.parents[1] / "tokenizers")]
        module = importlib.import_module("qwen.qwen_tokenizer")
        module.PAT_STR = pattern or module.PAT_STR
        qwen = module.QwenTokenizer(path)
        return qwen._tokenizer.encode_ordinary if pattern else qwen.encode
    llama = importlib.import_module(f"llama_models.{path.parent.name}.tokenizer").Tokenizer(path)
    return lambda text: llama.encode(text, bos=True, eos=False, allowed_special="all")


if __name__ == "__main__":
    json.dump(list(map(encoder(*sys.argv[1:]), json.load(sys.stdin))), sys.stdout)
