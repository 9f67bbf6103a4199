"""quern trace: checksums that differ from the first layer that does, and only then."""

import shutil

import gguf
import numpy as np
import pytest
from model_files import tensors_of

STAGES = ["tokens", "embedding", "layer 0", "layer 1", "layer 2", "logits"]


def with_weight(source, path, name, value):
    tensors = gguf.GGUFReader(shutil.copy(source, path), "r+").tensors
    next(tensor for tensor in tensors if tensor.name == name).data[0, 0] = value
    return path


def test_the_checksum_is_fnv_of_the_values(quern, tiny_model):
    rows = tensors_of(tiny_model())["token_embd.weight"][[32, 33]].astype("<f4")
    checksum = 0xCBF29CE484222325
    for byte in rows.tobytes():
        checksum = (checksum ^ byte) * 0x100000001B3 % 2**64
    words = quern("trace", tiny_model(), "-p", "AB").out.splitlines()[1].split()
    assert words[:2] == ["embedding", f"{checksum:016x}"]
    assert (np.float32(words[3]), np.float32(words[5])) == (rows.min(), rows.max())


@pytest.mark.threads
def test_settings_make_no_difference(quern, tiny_model):
    usual = quern("trace", tiny_model()).out
    assert [line[:10].strip() for line in usual.splitlines()] == STAGES
    assert quern("trace", tiny_model(), "-t", 3, "-ub", 7, "--isa", "scalar").out == usual


def test_shows_where_two_models_part(quern, tiny_model, tmp_path):
    changed = with_weight(tiny_model(), tmp_path / "changed.gguf", "blk.1.ffn_down.weight", 1)
    first, second = (quern("trace", model).out.splitlines() for model in (tiny_model(), changed))
    assert [a == b for a, b in zip(first, second, strict=True)] == [True] * 3 + [False] * 3


def test_shows_where_an_overflow_begins(quern, tiny_model, tmp_path):
    damaged = with_weight(tiny_model(), tmp_path / "inf.gguf", "blk.1.ffn_down.weight", np.inf)
    lines = quern("trace", damaged, status=1).out.splitlines()
    assert [line[:7] for line in lines if "inf" in line or "nan" in line] == ["layer 1", "layer 2"]
