"""Our projector (mmproj) files, against llama.cpp's converter and in its llama-mtmd-cli."""

import sys

import gguf
import numpy as np
import published
import pytest
from model_files import keys_of
from tokenizers import Tokenizer
from vision_families import VISION_MODELS
from vision_files import convert_pair, png

pytestmark = pytest.mark.full

# The converter knows neither of these, whose tower is qwen4_exp's.
CONVERTED = [name for name in VISION_MODELS if name not in ("qwen4", "qwen4_moe")]
TYPES = "f16", "bf16", "q8_0"
# It leaves these settings of the processor out, and llama.cpp then uses defaults of its own.
PROCESSOR_KEYS = "image_min_pixels", "image_max_pixels", "image_resize_algo", "preproc_image_size"
CONVERT = """
import json, sys
from pathlib import Path
import gguf
from conversion import get_model_class

for folder in Path(sys.argv[1]).iterdir():
    name = json.loads((folder / "config.json").read_text())["architectures"][0]
    for kind in sys.argv[2:]:
        file_type = gguf.LlamaFileType[f"MOSTLY_{kind.upper()}"]
        get_model_class(name, mmproj=True)(folder, file_type, folder / f"{kind}.gguf").write()
"""


@pytest.fixture(scope="module")
def converted(run, tmp_path_factory):
    """A folder for each family, which also holds llama.cpp 1.0's file of each type."""
    source, models = tmp_path_factory.mktemp("converter"), tmp_path_factory.mktemp("models")
    published.write_converter(source)
    for name in CONVERTED:
        audio = {"audio_config": {"audio_embed_dim": 8}} if name == "gemma4_unified" else {}
        VISION_MODELS[name].write(models / name, **audio)
    run(sys.executable, "-c", CONVERT, models, *TYPES, cwd=source, env={"HF_HUB_OFFLINE": 1})
    return models


def vision_keys(path):
    fields = gguf.GGUFReader(path).fields
    return {
        key: (fields[key].types, value)
        for key, value in keys_of(path).items()
        if "audio" not in key and key not in ("general.name", "general.size_label")
    }


def assert_same_tensor(ours, theirs):
    assert (ours.tensor_type, list(ours.shape)) == (theirs.tensor_type, list(theirs.shape))
    if ours.tensor_type != gguf.GGMLQuantizationType.Q8_0:
        np.testing.assert_array_equal(ours.data, theirs.data, err_msg=ours.name)
        return
    # Our encoder searches for each block's scale, so the two may each be a step off.
    a, b = (gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in (ours, theirs))
    np.testing.assert_allclose(a, b, rtol=0, atol=2 * np.abs(b).max() / 127, err_msg=ours.name)


def test_convert_writes_what_llama_cpps_converter_does(quern, converted, tmp_path):
    for name in CONVERTED:
        for kind in TYPES:
            ours, theirs = tmp_path / "ours.gguf", converted / name / f"{kind}.gguf"
            quern("convert", converted / name, "--mmproj", "-o", ours, "--outtype", kind, "-t", 1)
            expected = vision_keys(theirs)
            spared = {f"clip.vision.{key}" for key in PROCESSOR_KEYS} - expected.keys()
            assert {k: v for k, v in vision_keys(ours).items() if k not in spared} == expected
            a, b = ({t.name: t for t in gguf.GGUFReader(path).tensors} for path in (ours, theirs))
            # That converter loses this one, which llama.cpp itself then misses.
            lost = {"v.token_embd.img_break"} if name == "mistral3" else set()
            assert a.keys() == b.keys() | lost
            for tensor in b:
                assert_same_tensor(a[tensor], b[tensor])


@pytest.mark.parametrize(
    "name", ["idefics3", "qwen2_5_vl", "qwen3_vl", "qwen3_5", "gemma3", "gemma4", "mistral3"]
)
def test_llama_cpp_runs_what_we_convert_and_quantize(run, quern, llama_cpp, tmp_path, name):
    folder = VISION_MODELS[name].write(tmp_path / "model")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(["\n\n"])  # which it takes to be one token between SmolVLM's tiles
    tokenizer.save(str(folder / "tokenizer.json"))
    model = convert_pair(quern, folder, "--outtype", "f16")
    quern("quantize", model.mmproj, tmp_path / "small.gguf", "q4_k_m")
    (tmp_path / "image.png").write_bytes(png())
    flags = "--image", tmp_path / "image.png", "-p", "Hi", "-n", 2, "-t", 1, "-c", 2048, "--jinja"
    flags += ("--no-warmup",)
    for projector in model.mmproj, tmp_path / "small.gguf":
        command = llama_cpp("mtmd-cli"), "-m", model.gguf, "--mmproj", projector, *flags, "-v"
        # Every run must succeed. But it exits without flushing its log, so many logs are cut short.
        assert any("image decoded" in run(*command).err for _ in range(30))
