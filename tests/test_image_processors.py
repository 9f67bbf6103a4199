"""Each family's processor gives transformers' pixels and tokens."""

import hashlib
import importlib
import json
import struct
import sys
from unittest import mock

import numpy as np
import pytest
from image_files import Pixels, noise, photograph, saved
from tokenizers import Tokenizer
from vision_families import VISION_MODELS

# Its projector, patch, merge and image size; and transformers' modules and classes for its image
# processor and its processor. Gemma 4 Unified's image processor needs torchvision, but it chooses
# sizes as Gemma 4's does. SmolVLM's processor needs num2words, but expands as Idefics3's does.
QWEN = "qwen2_vl.Qwen2VL"
FAMILIES = {
    "idefics3": (("idefics3", 16, 2, 128), "idefics3.Idefics3", "idefics3.Idefics3"),
    "smolvlm": (("idefics3", 15, 2, 128), "smolvlm.SmolVLM", "idefics3.Idefics3"),
    "qwen2_vl": (("qwen2vl_merger", 14, 2, 560), QWEN, QWEN),
    "qwen2_5_vl": (("qwen2.5vl_merger", 14, 2, 560), QWEN, "qwen2_5_vl.Qwen2_5_VL"),
    "qwen3_vl": (("qwen3vl_merger", 16, 2, 96), QWEN, "qwen3_vl.Qwen3VL"),
    "gemma3": (("gemma3", 14, 2, 168), "gemma3.Gemma3", "gemma3.Gemma3"),
    "gemma4": (("gemma4v", 16, 3, 224), "gemma4.Gemma4", "gemma4.Gemma4"),
    "gemma4_unified": (("gemma4uv", 48, 1, 224), "gemma4.Gemma4", "gemma4_unified.Gemma4Unified"),
    "mistral3": (("pixtral", 14, 2, 224), "pixtral.Pixtral", "pixtral.Pixtral"),
}
# Halves of a token's side are among them, since Python rounds those to even.
SIZES = (1, 1), (5, 3), (70, 98), (80, 112), (128, 128), (333, 500), (1000, 741), (900, 9), (7, 700)


class Folder:
    def __init__(self, pixels, path, family):
        self.pixels, self.path, self.family = pixels, path, family
        self.model = VISION_MODELS[family]
        self.model.write(path)
        self.settings = path / "preprocessor_config.json"

    def change(self, **settings):
        self.settings.write_text(json.dumps(json.loads(self.settings.read_text()) | settings))
        return self

    def ask(self, pictures, min_tokens=0, max_tokens=0):
        files = [saved(picture, "PNG", compress_level=0) for picture in pictures]
        tower = FAMILIES[self.family][0]
        return self.pixels.ask(["process", self.path, *tower, min_tokens, max_tokens], files)

    def image(self, width, height, **bounds):
        return self.ask([noise(width, height)], **bounds)[1]

    def rows(self, width, height, **bounds):
        """How many rows the tower makes of a picture."""
        _, patch, merge, _ = FAMILIES[self.family][0]
        crops = self.image(width, height, **bounds)["crops"]
        unit = patch * merge
        return sum((crop["width"] // unit) * (crop["height"] // unit) for crop in crops)

    def reference(self):
        """Built by hand, since AutoProcessor wants torchvision for the processor of videos."""
        from transformers import PreTrainedTokenizerFast

        def find(name, module, suffix):
            model, start = name.split(".")
            module = importlib.import_module(f"transformers.models.{model}.{module}_{model}")
            return getattr(module, start + suffix)

        _, pixels, whole = FAMILIES[self.family]
        pixels = find(pixels, "image_processing_pil", "ImageProcessorPil")
        # Pixtral's processor imports a function that both of its image processors have.
        name = pixels.__module__
        sys.modules[alias := name.replace("_pil", "")] = sys.modules[name]
        try:
            whole = find(whole, "processing", "Processor")
        finally:
            del sys.modules[alias]
        parts = dict.fromkeys(whole.get_attributes()) | self.model.processor
        del parts["processor_class"]
        parts["image_processor"] = pixels.from_pretrained(self.path)
        parts["tokenizer"] = PreTrainedTokenizerFast.from_pretrained(self.path)
        for name in "audio_token", "boa_token", "eoa_token":  # Gemma 4's processor wants them
            setattr(parts["tokenizer"], name, "<none>")
        with mock.patch.object(whole, "check_argument_for_proper_class"):
            return whole(**parts, chat_template=self.model.template)


@pytest.fixture
def folder_of(run, build_dir, tmp_path):
    return lambda family: Folder(Pixels(run, build_dir, tmp_path), tmp_path / family, family)


def crops_of(answer):
    sizes = [(crop["height"], crop["width"], 3) for crop in answer["crops"]]
    parts = np.split(answer["rgb"], np.cumsum([np.prod(size) for size in sizes])[:-1])
    return [part.reshape(size) for part, size in zip(parts, sizes, strict=True)]


def crops_from_transformers(output, patch):
    values = np.asarray(output["pixel_values"])
    if "image_grid_thw" in output:
        _, rows, columns = map(int, output["image_grid_thw"][0])
        blocks = values.reshape(rows // 2, columns // 2, 2, 2, 3, 2, patch, patch)[..., 0, :, :]
        return [blocks.transpose(0, 2, 5, 1, 3, 6, 4).reshape(rows * patch, columns * patch, 3)]
    if "image_position_ids" in output:
        columns, rows = np.asarray(output["image_position_ids"][0]).max(axis=0) + 1
        patches = values[0, : rows * columns].reshape(rows, columns, 16, 16, 3)
        return [patches.transpose(0, 2, 1, 3, 4).reshape(rows * 16, columns * 16, 3)]
    return list(values.reshape(-1, *values.shape[-3:]).transpose(0, 2, 3, 1))


def assert_as_transformers(folder, pictures):
    reference, (own, *answers) = folder.reference(), folder.ask(pictures)
    chat = [{"role": "user", "content": [{"type": "image"}]}]
    empty = reference.apply_chat_template([{"role": "user", "content": []}])
    for picture, answer in zip(pictures, answers, strict=True):
        assert reference.apply_chat_template(chat).replace(answer["marker"], "", 1) == empty
        plain = {"add_special_tokens": False, "padding": False}
        output = reference(images=[picture], text=answer["marker"], **plain)
        margin = reference.tokenizer.encode(answer["margin"], add_special_tokens=False)
        assert margin + answer["tokens"] + margin == list(map(int, output["input_ids"][0]))
        theirs = crops_from_transformers(output, FAMILIES[folder.family][0][1])
        for ours, crop in zip(crops_of(answer), theirs, strict=True):
            levels = 255 * (crop * np.array(own["deviation"]) + own["mean"])
            np.testing.assert_allclose(ours, levels, 0, 0.01, err_msg=str(picture.size))


def resize_as_torchvision(image, size, resample):
    """The call that torchvision makes for a picture of bytes."""
    import torch

    batch = torch.from_numpy(image.copy())[None]
    return torch.nn.functional.interpolate(batch, size, mode="bicubic", antialias=True)[0].numpy()


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES)
def test_pixels_and_tokens_are_transformers(folder_of, family, monkeypatch):
    if family == "gemma4_unified":
        module = importlib.import_module("transformers.models.gemma4.image_processing_pil_gemma4")
        monkeypatch.setattr(module, "resize", resize_as_torchvision)
    random = np.random.default_rng(0)
    sizes = [tuple(map(int, random.integers(8, 600, 2))) for _ in range(8)]
    pictures = [make(*size) for size in SIZES for make in (noise, photograph)]
    pictures += [noise(*size) for size in sizes]
    assert_as_transformers(folder_of(family), pictures)


@pytest.mark.full
@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("idefics3", {"do_image_splitting": False}),
        ("idefics3", {"size": {"longest_edge": 300}, "resample": 2}),
        ("idefics3", {"size": {"longest_edge": 1000}}),  # some labels are then plain text
        ("qwen2_vl", {"size": {"shortest_edge": 1, "longest_edge": 2}, "max_pixels": 200_000}),
        ("qwen3_vl", {"size": {"shortest_edge": 65536, "longest_edge": 16777216}}),
        ("qwen3_vl", {"rescale_factor": 0.01, "image_mean": 0.25, "resample": 1}),
        ("gemma3", {"do_rescale": False, "do_normalize": False, "do_pan_and_scan": None}),
        ("gemma4", {"max_soft_tokens": 280}),
        ("mistral3", {"size": {"longest_edge": 500}, "patch_size": {"height": 14, "width": 14}}),
    ],
)
def test_settings_are_followed(folder_of, family, settings):
    folder = folder_of(family).change(**settings)
    assert_as_transformers(folder, [noise(150, 90), photograph(601, 777)])


@pytest.mark.full
@pytest.mark.parametrize("family", ["qwen3_vl", "gemma4", "mistral3"])
def test_a_setting_that_is_left_out_takes_the_class_s_default(folder_of, family):
    folder = folder_of(family)
    folder.settings.write_text('{"patch_size": 16}')
    assert_as_transformers(folder, [noise(20, 30), photograph(1400, 1100)])


def test_the_processor_s_own_file_comes_first(folder_of):
    folder = folder_of("gemma4")
    nested = {"image_processor": {"max_soft_tokens": 140}}
    (folder.path / "processor_config.json").write_text(json.dumps(nested))
    assert folder.rows(100, 140) == 140


@pytest.mark.parametrize(
    ("family", "size", "rows"),
    [
        ("idefics3", (50, 50), 17 * 16),
        ("qwen2_5_vl", (9, 9), 4),
        ("qwen3_vl", (8, 8), 64),
        ("qwen2_5_vl", (2048, 2048), 4096),
        ("gemma4", (140, 200), 280),
        ("mistral3", (999, 999), 64),
    ],
)
def test_a_projector_without_settings_takes_its_family_s(folder_of, family, size, rows):
    folder = folder_of(family)
    (folder.path / "config.json").unlink()
    assert folder.rows(*size) == rows


@pytest.mark.parametrize(
    ("family", "key", "value"),
    [
        ("gemma3", "do_pan_and_scan", True),
        ("gemma3", "size", {"height": 168, "width": 224}),
        ("idefics3", "max_image_size", {"longest_edge": 64}),
        ("idefics3", "size", {"height": 300, "width": 200}),
        ("qwen3_vl", "do_resize", False),
        ("qwen3_vl", "merge_size", 1),
        ("qwen3_vl", "max_pixels", -1),
        ("qwen3_vl", "image_processor_type", "CLIPImageProcessor"),
        ("gemma4", "resample", 0),
        ("gemma4", "max_soft_tokens", 10**9),
        ("mistral3", "do_center_crop", True),
        ("mistral3", "image_std", [1, 0, 1]),
        ("mistral3", "image_mean", [1, 1]),
    ],
)
def test_a_setting_that_is_not_followed_is_refused_by_name(folder_of, family, key, value):
    (answer,) = folder_of(family).change(**{key: value}).ask([])
    assert answer["error"].startswith(f"preprocessor_config.json: {key} is ")


@pytest.mark.parametrize("family", FAMILIES)
def test_crops_name_their_tokens_and_pixels(folder_of, family):
    folder = folder_of(family)
    _, patch, merge, _ = FAMILIES[family][0]
    answer = folder.image(300, 200)
    tokens, is_pixtral = answer["tokens"], family == "mistral3"
    filler = tokens[answer["crops"][0]["first"]]
    for crop, rgb in zip(answer["crops"], crops_of(answer), strict=True):
        rows, columns = (side // (patch * merge) for side in rgb.shape[:2])
        row = [filler] * columns + ([folder.model.token("[IMG_BREAK]")] if is_pixtral else [])
        end = crop["first"] + crop["count"]
        assert tokens[crop["first"] : end] == (row * rows)[: -1 if is_pixtral else None]
        assert crop["columns"] == columns and tokens[end] != filler
        size = struct.pack("<II", crop["width"], crop["height"])
        assert crop["digest"] == hashlib.sha256(size + rgb.tobytes()).hexdigest()[:32]
    assert answer["estimated_tokens"] == len(tokens)
    assert 0 < answer["estimated_bytes"] - len(answer["rgb"]) - 4 * len(tokens) < 1000


@pytest.mark.parametrize("family", ["qwen3_vl", "gemma4", "mistral3"])
def test_bounds_on_tokens(folder_of, family):
    folder = folder_of(family)
    assert folder.rows(403, 301, max_tokens=13) == 12
    assert folder.rows(403, 301, max_tokens=1) == 1
    assert folder.rows(32, 32, min_tokens=256) == 256
    assert "once it is resized" in folder.image(9, 9, min_tokens=2**31 - 1)["error"]


def test_a_maximum_lowers_the_tiling(folder_of):
    folder = folder_of("smolvlm")
    tiles = {bound: folder.rows(99, 99, max_tokens=bound) // 16 for bound in (160, 159, 80, 79, 1)}
    assert tiles == {160: 10, 159: 5, 80: 5, 79: 1, 1: 1}


@pytest.mark.parametrize("family", ["idefics3", "qwen3_vl", "gemma3", "gemma4", "mistral3"])
def test_the_narrowest_pictures_take_little_memory(folder_of, family):
    for answer in folder_of(family).ask([noise(65535, 1), noise(1, 65535), noise(201, 1)])[1:]:
        if family == "qwen3_vl":
            assert "one side may be at most 200 times the other" in answer["error"]
        else:
            assert answer["estimated_bytes"] + answer["working_bytes"] < 12e6


def test_a_vocabulary_without_the_markers(folder_of):
    """Some of Gemma 3's files end just before <image_soft_token>, whose id is only a filler."""
    folder = folder_of("gemma3")

    def rename(old, new):
        for path in folder.path.glob("token*.json"):
            path.write_text(path.read_text().replace(old, new))

    rename("<image_soft_token>", "<pad>")
    pad = Tokenizer.from_file(str(folder.path / "tokenizer.json")).token_to_id("<pad>")
    assert folder.image(9, 9)["tokens"][1:-1] == [pad] * 36
    rename("<end_of_image>", "<other>")
    assert "vocabulary has no <end_of_image> token" in folder.ask([])[0]["error"]
