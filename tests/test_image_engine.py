"""An image follows the same rules as text: in the scheduler, in any batch, and on every device."""

import json
import platform
import shutil

import numpy as np
import pytest
from model_files import edited
from safetensors.numpy import load_file, save_file
from tower_runs import picture
from vision_families import VISION_MODELS
from vision_files import convert_pair

# Tiles; M-RoPE with DeepStack; recurrent layers; and two kinds of masks that see ahead.
KINDS = "idefics3", "qwen3_vl", "qwen3_5", "gemma3", "gemma4 experts"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    written = {}

    def folder(name):
        if name not in written:
            written[name] = VISION_MODELS[name].write(tmp_path_factory.mktemp("seeing") / "model")
        return written[name]

    return folder


@pytest.fixture
def logits(run, build_dir, folders, tmp_path):
    """For a prompt with text around two pictures, both of which must be resized."""
    words = ["11 12 13"]
    for seed, (width, height) in enumerate([(150, 61), (40, 90)]):
        picture(width, height, seed).tofile(tmp_path / f"{seed}.rgb")
        words += [f"{width}x{height}:{tmp_path}/{seed}.rgb", "21 22 23 24"]

    def compute(name, *options, model=None, start=(), build=build_dir, byte_order="<", **more):
        out = tmp_path / "logits"
        out.unlink(missing_ok=True)
        command = *start, build / "tests/logits", model or folders(name), out, *options
        run(*command, "context=1024", stdin=" ".join(words), **more)
        found = np.fromfile(out, byte_order + "f4").astype(np.float32)
        assert len(np.unique(found)) > 1000
        return found

    return compute


def assert_same_bits(found, expected):
    np.testing.assert_array_equal(found.view(np.uint32), expected.view(np.uint32))


@pytest.mark.parametrize("name", [pytest.param(KINDS[0], marks=pytest.mark.threads), *KINDS[1:]])
def test_jobs_with_images(run, build_dir, folders, name):
    assert "[  PASSED  ]" in run(build_dir / "tests/image_jobs", folders(name)).err


@pytest.mark.parametrize("name", KINDS)
def test_logits_are_the_same_in_any_batch(logits, name):
    expected = logits(name, "threads=1")
    assert_same_bits(logits(name, "threads=3", "micro_batch=5"), expected)
    assert_same_bits(logits(name, "threads=2", "micro_batch=41", "isa=scalar"), expected)


def test_a_folder_whose_tower_has_a_shard_of_its_own(logits, folders, tmp_path):
    folder = shutil.copytree(folders("qwen3_vl"), tmp_path / "sharded")
    weights = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {name: f"{int('visual' in name)}.safetensors" for name in weights}
    for shard in set(places.values()):
        save_file({k: v for k, v in weights.items() if places[k] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert_same_bits(logits("qwen3_vl", "threads=1", model=folder), logits("qwen3_vl", "threads=1"))


def test_ollamas_names_for_the_sections_of_m_rope(logits, quern, folders):
    pair = convert_pair(quern, folders("qwen2_vl"))

    def with_keys(keys):
        model = edited(pair.gguf, {"rope.dimension_sections": None} | keys)
        return logits("qwen2_vl", "threads=1", f"mmproj={pair.mmproj}", model=model)

    expected = with_keys({"rope.dimension_sections": [6, 5, 5, 0]})
    assert (with_keys({}) != expected).any()
    for name in "rope.mrope_section", "mrope_sections":
        assert_same_bits(with_keys({name: [6, 5, 5]}), expected)


@pytest.mark.full
@pytest.mark.emulated
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the host's build stands for x86's")
@pytest.mark.parametrize("processor", [("aarch64", "neoverse-n1"), ("s390x", "max")], ids=" ".join)
@pytest.mark.parametrize("name", ["idefics3", "qwen3_vl", "gemma4 experts"])
def test_logits_are_the_same_on_other_processors(logits, emulated, name, processor):
    order = ">" if processor[0] == "s390x" else "<"
    found = logits(name, "threads=1", build=emulated(*processor), byte_order=order)
    assert_same_bits(found, logits(name, "threads=1"))


@pytest.mark.full
@pytest.mark.parametrize("name", ["qwen3_vl", "gemma3"])
def test_a_simulated_gpu_gives_the_cpus_logits(logits, build_dir, name):
    simulated = {"QUERN_GPU_PLUGIN": build_dir / "tests/libquern-host.so"}
    options = "threads=1", "cache=f32", "micro_batch=24"
    found, expected = logits(name, *options, "gpu_layers=99", env=simulated), logits(name, *options)
    assert (found != expected).any(), "the device was passed over"
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.full
@pytest.mark.parametrize(("name", "split"), [("qwen3_vl", "2,1"), ("gemma3", "1,1")])
def test_two_ranks_give_the_logits_of_one(logits, launcher, build_dir, name, split):
    start, library = (*launcher, "-np", 2), {"LD_LIBRARY_PATH": build_dir}
    found = logits(name, "threads=1", "mpi=1", f"split={split}", start=start, env=library)
    assert_same_bits(found, logits(name, "threads=1"))
