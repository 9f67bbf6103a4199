"""GGUF files whose weights are stored rotated or scaled, and so compute what their sources do."""

import re

import numpy as np
from model_files import edited, keys_of, tensors_of

BLOCK = 32
ROTATED = re.compile(r"^output\.|attn_(q|k|qkv|gate|output)\.|ffn_(gate|down)(_exps)?\.|ssm_out\.")


def hadamard(size):
    matrix = np.ones((1, 1))
    while len(matrix) < size:
        matrix = np.kron([[1, 1], [1, -1]], matrix)
    return matrix / size**0.5


def rotated(source, block=BLOCK, signed=True, **changes):
    """Values and the FFN's up matrices stay as they are, so rotated and plain inputs are mixed."""
    tensors, keys = tensors_of(source), keys_of(source)
    names = [name for name in tensors if ROTATED.search(name) and name.endswith(".weight")]
    widths = sorted({tensors[name].shape[-1] for name in names})
    random = np.random.default_rng(1)
    signs = {width: random.choice([-1, 1] if signed else [1], width) for width in widths}
    for name in [*names, "token_embd.weight"]:
        values = tensors[name]
        if "ssm_out" in name:
            own = keys["general.architecture"]
            heads, groups = keys[f"{own}.ssm.time_step_rank"], keys[f"{own}.ssm.group_count"]
            values = values.reshape(len(values), heads // groups, groups, -1).swapaxes(1, 2)
        values = values.reshape(tensors[name].shape) * signs[tensors[name].shape[-1]]
        tensors[name] = np.float32(values.reshape(-1, block) @ hadamard(block)).reshape(
            values.shape
        )
    is_tied = "output.weight" not in tensors
    settings = {
        "version": 1 + is_tied,
        "tied_output": is_tied,
        "block_size": block,
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "sign_mode": "explicit" if signed else "identity",
        "sign_widths": widths if signed else None,
        "sign_values": np.concatenate(list(signs.values())).tolist() if signed else None,
        "weight_names": names,
        "inverse_weight_names": ["token_embd.weight"],
        "gdn_v_grouped": True,
    }
    settings = {f"/prism.hadamard.{key}": value for key, value in (settings | changes).items()}
    return edited(source, settings, lambda _: tensors)


def scaled(source, extra=None):
    """Each matrix, and each expert's, is divided by a scale of its own."""
    tensors, random = tensors_of(source), np.random.default_rng(1)
    for name, values in list(tensors.items()):
        if ROTATED.search(name) and name.endswith(".weight"):
            scales = np.float32(random.uniform(1e-3, 1e-2, (*values.shape[:-2], 1, 1)))
            tensors[name] = values / scales
            tensors[name.replace("weight", "scale")] = scales.ravel()
            tensors[name.replace("weight", "input_scale")] = 7 * scales.ravel()
    tensors[
        next(name for name in tensors if "attn_k.scale" in name).replace("scale", "k_scale")
    ] = np.float32([2])
    return edited(source, change=lambda _: tensors | (extra or {}))
