"""convert, split and info against the gguf package and llama.cpp, and the safety of outputs."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import gguf
import numpy as np
import pytest
from model_files import assert_same_tensors, finish, keys_of, tensors_of, write_folder

Tag = gguf.GGUFValueType
VALUES = {
    Tag.UINT8: 200,
    Tag.INT8: -100,
    Tag.UINT16: 60000,
    Tag.INT16: -30000,
    Tag.UINT32: 4_000_000_000,
    Tag.INT32: -2_000_000_000,
    Tag.FLOAT32: 0.15625,
    Tag.BOOL: True,
    Tag.STRING: 'a "quoted"\n\x1b[2J\0 né' + "x" * 70000,
    Tag.UINT64: 2**64 - 2,
    Tag.INT64: -(2**62),
    Tag.FLOAT64: 0.1,
}


@pytest.fixture
def model(tiny_model, tmp_path):
    return shutil.copyfile(tiny_model(), tmp_path / "in.gguf")


@pytest.fixture(params=gguf.GGUFEndian, ids=lambda order: order.name)
def every_kind(request, tmp_path):
    """A file with every type of key, and tensors of each rank that need padding."""
    path = tmp_path / "kinds.gguf"
    writer = gguf.GGUFWriter(path, "unheard-of", endianess=request.param)
    for tag, value in VALUES.items():
        writer.add_key_value(f"one.{tag.name}", value, tag)
        writer.add_key_value(f"many.{tag.name}", [value] * 7, Tag.ARRAY, tag)
    random = np.random.default_rng(1)
    for shape in (3,), (701, 999), (2, 3, 5), (2, 1, 3, 7):
        writer.add_tensor(f"rank{len(shape)}", random.normal(size=shape).astype(np.float16))
    finish(writer)
    return path


@pytest.mark.threads
@pytest.mark.parametrize("flags", [[], ["--bigendian"]])
def test_convert_keeps_every_key_and_tensor(quern, every_kind, tmp_path, flags):
    out = tmp_path / "out.gguf"
    quern("convert", every_kind, "--outfile", out, "-t", 3, *flags)
    assert out.read_bytes()[4:8] == (3).to_bytes(4, "big" if flags else "little")
    assert keys_of(out) == keys_of(every_kind)
    assert_same_tensors(tensors_of(out), tensors_of(every_kind))


def test_info_agrees_with_the_gguf_package(quern, every_kind):
    info = json.loads(quern("info", every_kind, "--json").raw)
    reader = gguf.GGUFReader(every_kind)
    assert info["metadata"] == keys_of(every_kind)
    assert info["byte_order"] == reader.endianess.name.lower()
    assert info["parameters"] == sum(tensor.n_elements for tensor in reader.tensors)
    assert info["tensors"] == [
        {"name": t.name, "type": "F16", "shape": t.shape.tolist(), "bytes": t.n_bytes}
        for t in reader.tensors
    ]
    plain = quern("info", every_kind).out
    assert "[999, 701]" in plain
    assert "\x1b" not in plain
    assert max(map(len, plain.splitlines())) < 600


def test_info_writes_valid_json_for_values_that_json_lacks(quern, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_key_value("bytes", b"a\xff\xc3", Tag.STRING)
    writer.add_float32("infinite", float("inf"))
    finish(writer)
    keys = json.loads(quern("info", tmp_path / "m.gguf", "--json").raw)["metadata"]
    assert (keys["bytes"], keys["infinite"]) == ("a\ufffd\ufffd", None)


def test_info_describes_the_machine(quern):
    def one_core():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    machine = json.loads(quern("info", "--json", preexec_fn=one_core).out)
    assert machine["cores"] == 1
    assert machine["kernels"][0] == "scalar"
    assert ", ".join(machine["kernels"]) in quern("info").out


def test_every_block_type_survives_both_byte_orders(quern, tmp_path):
    names = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS IQ3_S IQ3_XXS IQ2_S"
    names += " IQ2_XS IQ2_XXS IQ1_S IQ1_M BF16"
    little, big, back = (tmp_path / name for name in ("little", "big", "back"))
    writer = gguf.GGUFWriter(little, "llama")
    random = np.random.default_rng(2)
    for name in names.split():
        kind = gguf.GGMLQuantizationType[name]
        blocks = random.integers(256, size=(3, 2 * gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
        writer.add_tensor(name, blocks, raw_dtype=kind)
    finish(writer)
    quern("convert", little, "--outfile", big, "--bigendian")
    quern("convert", big, "--outfile", back)
    assert back.read_bytes() == little.read_bytes()
    before, swapped = tensors_of(little), tensors_of(big)
    assert all((before[name] != swapped[name]).any() for name in before)


@pytest.mark.parametrize("outtype", ["f32", "BF16", "q8_0"])
def test_outtype(quern, model, tmp_path, outtype):
    out = tmp_path / "out.gguf"
    quern("convert", model, "--outfile", out, "--outtype", outtype, "--model-name", "Ünï")
    keys, source = keys_of(out), tensors_of(model)
    assert keys["general.name"] == "Ünï"
    assert gguf.LlamaFileType(keys["general.file_type"]).name.endswith("_" + outtype.upper())
    for tensor in gguf.GGUFReader(out).tensors:
        assert tensor.tensor_type.name == (outtype.upper() if len(tensor.shape) > 1 else "F32")
        expected = source[tensor.name].astype(np.float32)
        error = gguf.dequantize(tensor.data, tensor.tensor_type) - expected
        assert np.abs(error).max() <= (0 if outtype == "f32" else np.abs(expected).max() / 100)


@pytest.mark.parametrize(
    ("flags", "counts"),
    [
        ([], [30]),
        (["--split", "--split-max-tensors", 12], [12, 12, 6]),
        (["--split-max-tensors", 15, "--no-tensor-first-split"], [0, 15, 15]),
        (["--split-max-size", "1K"], [1] * 30),
        (["--split-max-size", "1M"], None),
    ],
)
def test_split_and_merge(quern, model, tmp_path, flags, counts):
    quern("split", *flags, model, tmp_path / "part")
    shards = sorted(tmp_path.glob("part-*"))
    parts = [tensors_of(shard) for shard in shards]
    if counts:
        assert [len(part) for part in parts] == counts
    else:
        sizes = [[values.nbytes for values in part.values()] for part in parts]
        assert all(sum(size) <= 10**6 for size in sizes)
        assert all(sum(sizes[i]) + sizes[i + 1][0] > 10**6 for i in range(len(sizes) - 1))
    for index, shard in enumerate(shards):
        assert shard.name == f"part-{index + 1:05}-of-{len(shards):05}.gguf"
        label = {"split.no": index, "split.count": len(shards), "split.tensors.count": 30}
        assert keys_of(shard) == label | (keys_of(model) if index == 0 else {})
    quern("split", "--merge", shards[-1], tmp_path / "merged.gguf")
    assert (tmp_path / "merged.gguf").read_bytes() == model.read_bytes()


def test_split_keeps_all_of_a_prefix_and_convert_drops_the_extension(quern, model, tmp_path):
    quern("split", model, tmp_path / "a.gguf")
    quern("convert", model, "--outfile", tmp_path / "b.gguf", "--split-max-tensors", 99)
    names = sorted(path.name for path in tmp_path.glob("*-of-*"))
    assert names == ["a.gguf-00001-of-00001.gguf", "b-00001-of-00001.gguf"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--split-max-size", "500"],
        ["--split-max-size", "-1G"],
        ["--split-max-tensors", 0],
        ["--merge", "--split-max-tensors", 3],
    ],
)
def test_wrong_usage_of_split(quern, model, tmp_path, flags):
    assert flags[0] in quern("split", *flags, model, tmp_path / "part", status=2).err


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_no_input_is_written_over(quern, model, tmp_path):
    (tmp_path / "link.gguf").symlink_to(model)
    (tmp_path / "hard.gguf").hardlink_to(model)
    quern("split", "--split-max-tensors", 15, model, tmp_path / "m")
    first, second = sorted(tmp_path.glob("m-*"))
    folder = write_folder(tmp_path / "folder")
    before = snapshot(tmp_path)
    pairs = [(model, tmp_path / name) for name in ("in.gguf", "link.gguf", "hard.gguf")]
    pairs += [(first, second), *((folder, path) for path in folder.iterdir())]
    for source, output in pairs:
        assert "is an input" in quern("convert", source, "--outfile", output, status=1).err
    again = quern("split", "--split-max-tensors", 15, second, tmp_path / "m", status=1)
    assert "is an input" in again.err
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(("tensors", "status"), [(15, 1), (10, 2)])
def test_a_glob_of_shards_given_to_merge(quern, model, tmp_path, tensors, status):
    quern("split", "--split-max-tensors", tensors, model, tmp_path / "m")
    before = snapshot(tmp_path)
    quern("split", "--merge", *sorted(tmp_path.glob("m-*")), status=status)
    assert snapshot(tmp_path) == before


def test_a_failed_write_leaves_everything_as_it_was(quern, model, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))

    (tmp_path / "out.gguf").write_text("an older output")
    (tmp_path / "part-00001-of-00002.gguf").write_text("an older shard")
    before = snapshot(tmp_path)
    for command in (
        ["convert", model, "--outfile", tmp_path / "out.gguf"],
        ["split", "--no-tensor-first-split", model, tmp_path / "part"],
    ):
        assert "cannot write" in quern(*command, status=1, preexec_fn=limit_files).err
        assert snapshot(tmp_path) == before
    quern("convert", model, "--outfile", tmp_path / "out.gguf")
    assert (tmp_path / "out.gguf").read_bytes() == model.read_bytes()


def test_shards_appear_all_or_none(quern, model, tmp_path):
    (tmp_path / "m-00002-of-00003.gguf").mkdir()
    result = quern("split", "--split-max-tensors", 10, model, tmp_path / "m", status=1)
    assert "is a folder" in result.err
    assert list(snapshot(tmp_path)) == [model]


def sparse_model(path, gigabytes):
    writer = gguf.GGUFWriter(path, "llama")
    size = gigabytes << 30
    writer.add_tensor_info("zeros", (size // 4096, 1024), np.dtype(np.float32), size)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, size + 4096)
    return path


def bytes_written(process):
    with open(f"/proc/{process.pid}/io") as counters:
        return int(dict(line.split(": ") for line in counters)["wchar"])


def test_a_conversion_killed_halfway_leaves_no_output(build_dir, tmp_path):
    source, out = sparse_model(tmp_path / "in.gguf", 4), tmp_path / "out.gguf"
    out.write_text("an older output")
    with subprocess.Popen([build_dir / "quern", "convert", source, "--outfile", out]) as process:
        while process.poll() is None and bytes_written(process) < 10**7:
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    assert out.read_text() == "an older output"
    assert sorted(tmp_path.glob("*.gguf")) == [source, out]
    source.unlink()


@pytest.mark.full
def test_big_endian_blocks_match_the_gguf_package(quern, run, model, tmp_path):
    ours, theirs = tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    for outtype in "q4_0", "q8_0", "q4_k_m":
        quern("convert", model, "--outfile", theirs, "--outtype", outtype)
        quern("convert", theirs, "--outfile", ours, "--bigendian")
        run(sys.executable, "-m", "gguf.scripts.gguf_convert_endian", theirs, "big", stdin="YES\n")
        assert ours.read_bytes() == theirs.read_bytes()


@pytest.mark.full
def test_shards_pass_to_and_from_llama_cpp(quern, run, llama_cpp, model, tmp_path):
    flags = "--split-max-size", "1M", "--no-tensor-first-split"
    quern("split", *flags, model, tmp_path / "ours")
    run(llama_cpp("gguf-split"), *flags, model, tmp_path / "theirs")
    ours, theirs = sorted(tmp_path.glob("ours-*")), sorted(tmp_path.glob("theirs-*"))
    assert [list(tensors_of(path)) for path in ours] == [list(tensors_of(path)) for path in theirs]
    run(llama_cpp("gguf-split"), "--merge", ours[0], tmp_path / "by-them.gguf")
    assert_same_tensors(tensors_of(tmp_path / "by-them.gguf"), tensors_of(model))
    for number, source in enumerate([theirs[2], tmp_path / "by-them.gguf"]):
        quern("split", "--merge", source, tmp_path / f"{number}.gguf")
        assert (tmp_path / f"{number}.gguf").read_bytes() == model.read_bytes()


@pytest.mark.full
def test_llama_cpp_runs_our_shards(quern, divergence_from_llama_cpp, trained_folder, tmp_path):
    flags = "--outfile", tmp_path / "m.gguf", "--outtype", "f16", "--split-max-size", "150M"
    quern("convert", trained_folder, *flags)
    assert divergence_from_llama_cpp(tmp_path / "m-00001-of-00002.gguf", trained_folder) < 1e-4
