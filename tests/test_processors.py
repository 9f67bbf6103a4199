"""Other processors, under qemu: each gets kernels that it can run, and gives the host's bits."""

import json
import platform
import re

import numpy as np
import pytest
from conftest import ROOT
from family_files import DECODERS
from quantized_files import noise, types_of, write_every_type, write_imatrix, write_tensors

pytestmark = [
    pytest.mark.full,
    pytest.mark.emulated,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the host's build stands for x86's"),
]

VECTOR_KERNELS = {
    ("aarch64", "cortex-a53"): ["neon"],
    ("aarch64", "cortex-a72"): ["neon"],
    ("aarch64", "neoverse-n1"): ["neon", "dotprod"],
    ("aarch64", "max,sve=off"): ["neon", "dotprod", "i8mm"],
    ("s390x", "max"): ["vxe"],
    ("s390x", "max,vxeh=off,vxeh2=off"): [],
    ("x86_64", "Haswell"): ["avx2"],
    ("x86_64", "Nehalem"): [],
}
each_processor = pytest.mark.parametrize("processor", VECTOR_KERNELS, ids=" ".join)

# Two batches with a part of a tile left over, and then a single token.
TOKENS = " ".join(map(str, np.random.default_rng(1).integers(512, size=27)))
BATCHES = "micro_batch=13", "context=64", "threads=1"
ENCODED_TYPES = "BF16 Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS"


@pytest.fixture(scope="module")
def models(quern, tiny_model, tmp_path_factory):
    """Each model's file, and its cache."""
    folder = tmp_path_factory.mktemp("models")
    write_every_type(tiny_model(), folder / "dense")
    quern("convert", folder / "dense", "--outfile", folder / "big", "--bigendian")
    quern("quantize", tiny_model("tiny-qwen35"), folder / "hybrid", "Q4_K_M")
    quern("quantize", tiny_model("tiny-qwen3moe"), folder / "experts", "F8Q8")
    return {
        "dense": (folder / "dense", "f16"),
        "dense, big-endian": (folder / "big", "f32"),
        "hybrid": (folder / "hybrid", "f16"),
        "experts": (folder / "experts", "q8_0"),
    }


@each_processor
def test_its_kernels_are_chosen_and_equal_the_reference(run, emulated, processor):
    program, expected = emulated(*processor) / "quern", VECTOR_KERNELS[processor]
    assert json.loads(run(program, "info", "--json").out)["kernels"] == ["scalar", *expected]
    verdicts = re.findall(r"^(\w+): (\d+) of (\d+) kernels equal", run(program, "check").out, re.M)
    assert [isa for isa, _, _ in verdicts] == expected
    assert all(int(equal) == int(total) > 50 for _, equal, total in verdicts)


@pytest.fixture
def assert_same_logits(run, build_dir, models, tmp_path):
    def logits(build, byte_order, model, cache):
        out = tmp_path / "logits"
        run(build / "tests/logits", model, out, *BATCHES, f"cache={cache}", stdin=TOKENS)
        return np.fromfile(out, byte_order + "u4")

    def compare(build, byte_order="<"):
        for name, model in models.items():
            expected = logits(build_dir, "<", *model)
            assert len(np.unique(expected)) > 10_000
            np.testing.assert_array_equal(logits(build, byte_order, *model), expected, name)

    return compare


@each_processor
def test_logits_are_the_host_s(assert_same_logits, emulated, processor):
    assert_same_logits(emulated(*processor), ">" if processor[0] == "s390x" else "<")


@pytest.mark.parametrize(
    "processor", [("aarch64", "cortex-a53"), ("s390x", "max"), ("x86_64", "Haswell")], ids=" ".join
)
def test_calibration_gives_the_host_s_bytes(run, build_dir, emulated, tmp_path, processor):
    folder = DECODERS["llama"].write(tmp_path / "folder")
    (tmp_path / "text").write_text("The quick brown fox jumps over the lazy dog.")
    flags = "--calibrate", tmp_path / "text", "--bpw", 4.95, "-c", 8, "--chunks", 2, "-t", 1
    flags += "--tensor-type", "^(?!blk.0.attn_k)=Q4_0"  # emulating each tensor's trials is slow
    for name, build in ("host", build_dir), ("other", emulated(*processor)):
        run(build / "quern", "quantize", *flags, folder, tmp_path / name)
    assert (tmp_path / "other").read_bytes() == (tmp_path / "host").read_bytes()


def test_clang_s_logits_are_gcc_s(assert_same_logits):
    if not (ROOT / "build-clang/tests/logits").exists():
        pytest.skip("needs build-clang, which make test-portability builds")
    assert_same_logits(ROOT / "build-clang")


@pytest.mark.parametrize(
    ("processor", "isa"),
    [
        (("aarch64", "cortex-a53"), "dotprod"),
        (("aarch64", "neoverse-n1"), "i8mm"),
        (("s390x", "max"), "neon"),
        (("x86_64", "Haswell"), "avxvnni"),
        (("x86_64", "Nehalem"), "avx2"),
    ],
)
def test_naming_kernels_that_it_lacks_is_an_error(run, emulated, tiny_model, processor, isa):
    error = run(emulated(*processor) / "quern", "trace", tiny_model(), "--isa", isa, status=1).err
    choices = " ".join(["scalar", *VECTOR_KERNELS[processor]])
    assert f"'{isa}' is not available here; choose from: {choices}\n" in error


@pytest.mark.parametrize(
    "processor",
    [("aarch64", "cortex-a53"), ("s390x", "max"), ("x86_64", "Nehalem")],
    ids=" ".join,
)
def test_quantizers_write_the_host_s_bytes(run, quern, emulated, tmp_path, processor):
    source = write_tensors(tmp_path / "in.gguf", {"a.weight": noise(16, 256)})
    importance = write_imatrix(tmp_path / "importance.gguf", {"a.weight": noise(256) ** 2})
    for kind in ENCODED_TYPES.split():
        flags = "quantize", "--pure", "--imatrix", importance, source
        quern(*flags, tmp_path / f"{kind}-here", kind, 1)
        run(emulated(*processor) / "quern", *flags, tmp_path / f"{kind}-there", kind, 1)
        here, there = (tmp_path / f"{kind}-{place}" for place in ("here", "there"))
        assert types_of(here) != types_of(source)
        assert there.read_bytes() == here.read_bytes(), kind
