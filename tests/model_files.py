"""Small model files for the tests of formats, and views of GGUF files through the gguf package."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

Arrays = dict[str, np.ndarray[Any, Any]]

ABSENT = object()
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "vocab_size": 288,
}


def write_tokenizer(folder: Path) -> None:
    """Byte-level BPE with 259 tokens, which is fewer than the models have rows."""
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġt", "he"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("Ġ", "t"), ("h", "e")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    names = {"bos_token": "<|endoftext|>", "eos_token": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(names))


def random_weights() -> Arrays:
    """The tensors that CONFIG calls for."""
    shapes = {"model.embed_tokens": (288, 64), "model.norm": (64,), "lm_head": (288, 64)}
    layer = {
        "input_layernorm": (64,),
        "post_attention_layernorm": (64,),
        **{f"self_attn.{x}_proj": (64, 64) for x in "qo"},
        **{f"self_attn.{x}_proj": (32, 64) for x in "kv"},
        **{f"mlp.{x}_proj": (96, 64) for x in ("gate", "up")},
        "mlp.down_proj": (64, 96),
    }
    shapes |= {f"model.layers.{i}.{name}": shape for i in (0, 1) for name, shape in layer.items()}
    random = np.random.default_rng(1)
    return {
        f"{name}.weight": random.normal(0, 0.2, shape).astype(np.float16)
        for name, shape in shapes.items()
    }


def write_folder(folder: Path, weights: Arrays | None = None, **changes: object) -> Path:
    """A Hugging Face folder. With weights of {}, it has no file of weights."""
    folder.mkdir(exist_ok=True)
    config = {key: value for key, value in (CONFIG | changes).items() if value is not ABSENT}
    (folder / "config.json").write_text(json.dumps(config))
    write_tokenizer(folder)
    if weights != {}:
        save_file(weights or random_weights(), folder / "model.safetensors")
    return folder


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def rewrite(
    source: Path,
    path: Path,
    change: Callable[[Arrays], Arrays] = dict,
    alignment: int | None = None,
    kinds: dict[str, gguf.GGMLQuantizationType] | None = None,
    **options: Any,
) -> Path:
    """Copies a model through the gguf package, with `change` applied to its tensors."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(path, "llama", **options)
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(name, field.contents(), *field.types)
    if alignment:
        writer.add_custom_alignment(alignment)
    for name, values in change({t.name: np.array(t.data) for t in reader.tensors}).items():
        writer.add_tensor(name, values, raw_dtype=(kinds or {}).get(name))
    finish(writer)
    return path


def edited(
    source: Path,
    keys: dict[str, Any] | None = None,
    change: Callable[[Arrays], Arrays] = dict,
    architecture: str | None = None,
) -> Path:
    """A copy with other keys, where None removes one, and with `change` applied to its tensors.

    A key follows the architecture's name, unless it starts with a slash.
    """
    fields, path = gguf.GGUFReader(source).fields, source.with_name("edited.gguf")
    old = fields["general.architecture"].contents()
    new = architecture or old
    keys = {(k[1:] if k[0] == "/" else f"{new}.{k}"): value for k, value in (keys or {}).items()}
    writer = gguf.GGUFWriter(path, new)
    for name, field in fields.items():
        key = new + name.removeprefix(old) if name.startswith(f"{old}.") else name
        if not key.startswith(("GGUF.", "general.architecture")) and key not in keys:
            writer.add_key_value(key, field.contents(), *field.types)
    for name, value in keys.items():
        if value is not None:
            writer.add_key_value(name, value, gguf.GGUFValueType.get_type(value))
    for name, values in change(tensors_of(source)).items():
        writer.add_tensor(name, values)
    finish(writer)
    return path


def renamed(tensors: Arrays, *changes: tuple[str, str]) -> Arrays:
    for old, new in changes:
        tensors = {name.replace(old, new): values for name, values in tensors.items()}
    return tensors


def keys_of(path: Path) -> dict[str, Any]:
    fields = gguf.GGUFReader(path).fields
    return {key: field.contents() for key, field in fields.items() if not key.startswith("GGUF.")}


def tensors_of(path: Path) -> Arrays:
    return {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(path).tensors}


def assert_same_tensors(actual: Arrays, expected: Arrays) -> None:
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(actual[name], values, err_msg=name)


def read_tree(folder: Path) -> dict[str, bytes]:
    found = (Path(root, name) for root, _, names in os.walk(folder) for name in names)
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}
