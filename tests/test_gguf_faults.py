"""A damaged or mistaken GGUF file is refused by its cause, and a valid variant is not."""

import gzip
import random
import struct

import gguf
import numpy as np
import pytest
from model_files import rewrite, write_folder

GENERATE = "-p", "one two", "-n", 4, "--temp", 0, "-no-cnv", "--ignore-eos", "-t", 1


@pytest.fixture
def refusal(quern, tmp_path):
    """Runs a path, or a file of these bytes, and gives the error."""

    def run(source):
        if isinstance(source, bytes):
            (tmp_path / "bad.gguf").write_bytes(source)
            source = tmp_path / "bad.gguf"
        result = quern("run", source, *GENERATE, status=1)
        assert result.out == ""
        assert len(result.err.splitlines()) <= 2
        return result.err

    return run


@pytest.mark.parametrize("pattern", ["m.gguf.part%dof2", "m.gguf.00%d", "m.gguf-part-%d"])
def test_raw_pieces_are_to_be_joined(refusal, tiny_model, tmp_path, pattern):
    whole = tiny_model().read_bytes()
    for number, piece in (1, whole[: len(whole) // 2]), (2, whole[len(whole) // 2 :]):
        (tmp_path / (pattern % number)).write_bytes(piece)
        assert "join all the pieces" in refusal(tmp_path / (pattern % number))


def text(value):
    return struct.pack("<Q", len(value)) + value


def key(name, tag, value):
    return text(name) + struct.pack("<I", tag) + value


def tensor(name=b"t", shape=(32,), kind=0, offset=0):
    return text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


def file(keys=(), tensors=(), version=3, counts=None):
    counts = counts or (len(tensors), len(keys))
    return b"".join([b"GGUF", struct.pack("<IQQ", version, *counts), *keys, *tensors, bytes(1024)])


BAD_FILES = {
    "empty": b"",
    "web page": b"\n<!DOCTYPE html><html><body>Sign in</body></html>",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "server's error message": b'{"error": "Invalid credentials"}',
    "unfinished download": bytes(4096),
    "gzip": gzip.compress(file()),
    "nor any other kind of model": b"Some notes about a model.\n",
    "an importance matrix": file([key(b"general.type", 8, text(b"imatrix"))]),
    "(mmproj)": file([key(b"general.architecture", 8, text(b"clip"))]),
    "a LoRA adapter": file(
        [key(b"general.architecture", 8, text(b"llama")), key(b"general.type", 8, text(b"adapter"))]
    ),
    "GGJT": struct.pack("<II", 0x67676A74, 3) + bytes(99),
    "GGML file": struct.pack("<I", 0x67676D6C) + bytes(99),
    "magic reversed": b"FUGG" + struct.pack(">IQQ", 2, 0, 0),
    "GGUF version 1": file(version=1),
    "GGUF version 4": file(version=4),
    "Q4_0_4_4 (31) is retired": file(tensors=[tensor(kind=31)]),
    "unknown weight type 777": file(tensors=[tensor(kind=777)]),
    f"claims {2**63} tensors": file(counts=(2**63, 0)),
    f"and {2**64 - 1} keys": file(counts=(0, 2**64 - 1)),
    f"length of {2**64 - 1}": file([key(b"k", 8, struct.pack("<Q", 2**64 - 1))]),
    f"length of {2**61}": file([key(b"k", 9, struct.pack("<IQ", 10, 2**61))]),
    f"length of {2**60}": file([key(b"k", 9, struct.pack("<IQ", 8, 2**60))]),
    "key k has the unknown type 13": file([key(b"k", 13, b"")]),
    "array of arrays": file([key(b"k", 9, struct.pack("<IQ", 9, 1))]),
    "key k appears twice": file([key(b"k", 0, b"1")] * 2),
    "holds a NUL": file([key(b"k\0k", 0, b"1")]),
    "general.alignment is 0": file([key(b"general.alignment", 4, bytes(4))]),
    "split.count should be an integer": file([key(b"split.count", 8, text(b"2"))]),
    "tensor t appears twice": file(tensors=[tensor(), tensor(offset=128)]),
    "overlap": file(tensors=[tensor(), tensor(b"u", offset=64)]),
    "has 5 dimensions": file(tensors=[tensor(shape=(1,) * 5)]),
    "dimension of 0": file(tensors=[tensor(shape=(32, 0))]),
    f"dimension of {2**32}": file(tensors=[tensor(shape=(2**32, 2**32))]),
    "not whole Q4_0 blocks": file(tensors=[tensor(shape=(33,), kind=2)]),
    "has the offset 7": file(tensors=[tensor(offset=7)]),
    f"has the offset {2**64 - 32}": file(tensors=[tensor(offset=2**64 - 32)]),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_for_what_it_is(refusal, cause):
    error = refusal(BAD_FILES[cause])
    assert cause in error
    assert "bad.gguf" in error


def test_a_file_cut_anywhere_is_called_cut_short(refusal, tiny_model):
    whole = tiny_model().read_bytes()
    reader = gguf.GGUFReader(tiny_model())
    first, last = reader.tensors[0], reader.tensors[-1]
    cuts = {
        2: "its header",
        6: "its header",
        20: "its header",
        30: "its metadata",
        3000: "its metadata",
        first.field.offset + 20: "its list of tensors",
        first.data_offset: first.name,
        first.data_offset + 1000: first.name,
        len(whole) - 1: last.name,
    }
    for size, part in cuts.items():
        error = refusal(whole[:size])
        assert "cut short" in error
        assert part in error


def test_changed_bytes_never_crash_the_reader(quern, tiny_model, tmp_path):
    whole = tiny_model().read_bytes()
    reader = gguf.GGUFReader(tiny_model())
    places = [*range(900), *range(reader.tensors[0].field.offset, reader.data_offset)]
    path = tmp_path / "changed.gguf"
    path.write_bytes(whole)
    chance, statuses = random.Random(1), set()
    for place in chance.sample(places, 100):
        with path.open("r+b") as out:
            out.write(whole[:place] + chance.randbytes(1) + whole[place + 1 : reader.data_offset])
        statuses.add(quern("info", path, status=None).status)
    assert statuses == {0, 1}


def test_folders_and_their_parts(refusal, tmp_path):
    assert "folder with no model" in refusal(tmp_path)
    (tmp_path / "inside.gguf").touch()
    assert "such as inside.gguf" in refusal(tmp_path)
    folder = write_folder(tmp_path / "model")
    assert "safetensors file; give the folder" in refusal(folder / "model.safetensors")
    assert "give its folder" in refusal(folder / "config.json")
    assert "No such file" in refusal(tmp_path / "absent.gguf")


def test_an_importance_matrix_is_not_quantized_over_a_model(quern, tmp_path):
    """As happens when --imatrix is left out of `quantize --imatrix FILE MODEL TYPE`."""
    imatrix, model = tmp_path / "imatrix.gguf", tmp_path / "model.gguf"
    imatrix.write_bytes(BAD_FILES["an importance matrix"])
    model.write_text("weights")
    assert "an importance matrix" in quern("quantize", imatrix, model, "Q4_0", status=1).err
    assert model.read_text() == "weights"


def test_a_git_lfs_pointer_in_place_of_a_tokenizer(refusal, tmp_path):
    (write_folder(tmp_path) / "tokenizer.json").write_bytes(BAD_FILES["Git LFS pointer"])
    assert "tokenizer.json: not a JSON file: it is a Git LFS pointer" in refusal(tmp_path)


@pytest.fixture
def shards(quern, tiny_model, tmp_path):
    quern("split", "--split-max-tensors", 10, tiny_model(), tmp_path / "m")
    return sorted(tmp_path.glob("m-*-of-00003.gguf"))


@pytest.mark.parametrize("lost", [0, 2])
def test_a_missing_shard_is_named(refusal, shards, lost):
    shards[lost].unlink()
    assert f"shard {lost + 1} of 3 is missing: download {shards[lost]}" in refusal(shards[1])


def test_damaged_misplaced_and_renamed_shards(refusal, shards, tmp_path):
    shards[2].write_bytes(shards[2].read_bytes()[:-100])
    assert f"{shards[2]}: the file is cut short" in refusal(shards[0])
    shards[2].write_bytes(shards[1].read_bytes())
    assert "not shard 3 of the same model" in refusal(shards[0])
    assert "-00002-of-00003.gguf" in refusal(shards[1].rename(tmp_path / "renamed.gguf"))


@pytest.fixture(scope="module")
def expected_text(quern, tiny_model):
    return quern("run", tiny_model(), *GENERATE).raw


def test_any_shard_loads_the_model(quern, shards, expected_text):
    assert [quern("run", shard, *GENERATE).raw for shard in shards] == [expected_text] * 3


def test_version_2_in_a_file_with_no_extension(quern, tiny_model, tmp_path, expected_text):
    path = tmp_path / "sha256-0123"
    path.write_bytes(b"GGUF" + struct.pack("<I", 2) + tiny_model().read_bytes()[8:])
    assert quern("run", path, *GENERATE).raw == expected_text


EXTRAS = {name: np.ones((4, 8), np.float32) for name in ("v.blk.0.ln.weight", "blk.3.nextn.weight")}
VARIANTS = {
    "big-endian": {"endianess": gguf.GGUFEndian.BIG},
    "aligned to 8": {"alignment": 8},
    "aligned to 4096": {"alignment": 4096},
    "extra tensors": {"change": lambda tensors: EXTRAS | tensors},
    "another order": {"change": lambda tensors: dict(reversed(tensors.items()))},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_valid_variant_gives_the_same_text(quern, tiny_model, tmp_path, expected_text, variant):
    path = rewrite(tiny_model(), tmp_path / "m.gguf", **VARIANTS[variant])
    assert quern("run", path, *GENERATE).raw == expected_text
    quern("convert", path, "--outfile", tmp_path / "again.gguf")
    assert quern("run", tmp_path / "again.gguf", *GENERATE).raw == expected_text


def test_every_form_of_a_model_shares_its_saved_state(quern, tmp_path):
    folder, cache = write_folder(tmp_path / "folder"), ("--prompt-cache", tmp_path / "state")
    expected = quern("run", folder, *GENERATE, *cache).raw
    state = cache[1].read_bytes()
    flags = "--bigendian", "--split-max-tensors", 11, "--model-name", "another name"
    quern("convert", folder, "--outfile", tmp_path / "m", *flags)
    assert quern("run", tmp_path / "m-00002-of-00002.gguf", *GENERATE, *cache).raw == expected
    assert cache[1].read_bytes() == state
    assert (
        "another model" in quern("run", folder, "--quant", "Q8_0", *GENERATE, *cache, status=1).err
    )


def test_without_an_output_tensor_the_embedding_serves(quern, tiny_model, tmp_path):
    def generate(change):
        return quern("run", rewrite(tiny_model(), tmp_path / "m.gguf", change), *GENERATE).raw

    copied = generate(lambda tensors: tensors | {"output.weight": tensors["token_embd.weight"]})
    assert copied == generate(lambda t: {name: t[name] for name in t if name != "output.weight"})


def test_more_embedding_rows_than_tokens(quern, tiny_model, tmp_path, expected_text):
    def pad(tensors):
        names = "token_embd.weight", "output.weight"
        return tensors | {name: np.pad(tensors[name], ((0, 7), (0, 0))) for name in names}

    path = rewrite(tiny_model(), tmp_path / "m.gguf", pad)
    assert quern("run", path, *GENERATE).raw == expected_text


def test_a_missing_or_misshapen_tensor_is_named(refusal, tiny_model, tmp_path):
    name = "blk.1.ffn_up.weight"
    for change in lambda t: {n: t[n] for n in t if n != name}, lambda t: t | {name: t[name][:8]}:
        assert name in refusal(rewrite(tiny_model(), tmp_path / "m.gguf", change))
