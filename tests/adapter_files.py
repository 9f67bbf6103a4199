"""LoRA adapters with seeded random values, as PEFT saves them."""

import json
import re
import zlib

import numpy as np
from model_files import ABSENT
from safetensors.numpy import save_file

RANK, ALPHA = 5, 10
ROOT = "base_model.model."


def random_pair(module, outputs, inputs, rank=RANK, seed=0):
    """Its product, times ALPHA / RANK, is about a third of the size of a usual matrix."""
    random = np.random.default_rng([seed, zlib.crc32(module.encode())])
    a = random.normal(0, inputs**-0.5, (rank, inputs))
    b = random.normal(0, rank**-0.5 / 6, (outputs, rank))
    return a.astype(np.float32), b.astype(np.float32)


def pair_tensors(module, a, b, is_embedding=False):
    ending = ".lora_embedding_%s" if is_embedding else ".lora_%s.weight"
    return {ROOT + module + ending % "A": a, ROOT + module + ending % "B": b}


def write_adapter(folder, tensors, **changes):
    folder.mkdir(exist_ok=True)
    config = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA} | changes
    config = {key: value for key, value in config.items() if value is not ABSENT}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "adapter_model.safetensors", {"format": "pt"})
    return folder


def projections(weights, seed=0, rank=RANK):
    """The tensors of an adapter for each of a Llama's or a Mixtral's projections."""
    tensors = {}
    for name, values in weights.items():
        if re.search(r"(_proj|\.w[123])\.weight$", name):
            module = name.removesuffix(".weight")
            tensors |= pair_tensors(module, *random_pair(module, *values.shape, rank, seed))
    return tensors
