"""Pictures for the towers of vision_families.py, and what Quern and transformers make of them."""

import json

import numpy as np

# Each family's processor leaves these sizes as they are. Idefics3 cuts its own into tiles.
SIZES = {
    "idefics3": [(384, 256), (128, 384)],
    "smolvlm": [(384, 128), (256, 384)],
    "qwen2": [(252, 168), (84, 308)],
    "qwen": [(288, 160), (64, 224)],
    "gemma3": [(168, 168), (168, 168)],
    "gemma4": [(480, 336), (240, 672)],
    "mistral3": [(224, 140), (84, 196)],
}


def sizes_for(name):
    return next(sizes for start, sizes in SIZES.items() if name.startswith(start))


def picture(width, height, seed=0):
    """Noise over blocks of colour, so that no two patches are alike."""
    random = np.random.default_rng(seed)
    blocks = random.integers(0, 192, (height // 24 + 1, width // 24 + 1, 3))
    noise = random.integers(0, 64, (height, width, 3))
    return (blocks.repeat(24, 0).repeat(24, 1)[:height, :width] + noise).astype(np.uint8)


def crop_for(name):
    return picture(128, 128) if name in ("idefics3", "smolvlm") else picture(*sizes_for(name)[0])


class Towers:
    """Asks tests/drivers/tower.c."""

    def __init__(self, run, build_dir, scratch):
        self.run, self.build_dir, self.scratch = run, build_dir, scratch

    def convert(self, folder, kind="f32"):
        path = self.scratch / f"mmproj-{kind}.gguf"
        flags = "--mmproj", "--outfile", path, "--outtype", kind, "-t", 1
        self.run(self.build_dir / "quern", "convert", folder, *flags)
        return path

    def start(self, mmproj, pixels, *options, **expected):
        height, width, _ = pixels.shape
        arguments = mmproj, self.scratch / "rows.f32", width, height, *options
        return self.run(
            self.build_dir / "tests/tower", *arguments, stdin=pixels.tobytes(), **expected
        )

    def rows(self, mmproj, pixels, *options):
        """All in one line. `report` then says what they took."""
        self.report = json.loads(self.start(mmproj, pixels, *options).out)
        return np.fromfile(self.scratch / "rows.f32", np.float32)

    def refusal(self, mmproj, pixels):
        return self.start(mmproj, pixels, status=1).err


def unified_inputs(pictures):
    """transformers' processor for this one needs torchvision. A patch is [y][x][colour]."""
    import torch

    values, places = [], []
    for pixels in pictures:
        rows, columns = pixels.shape[0] // 48, pixels.shape[1] // 48
        patches = pixels.reshape(rows, 48, columns, 48, 3).swapaxes(1, 2)
        values.append(patches.reshape(rows * columns, -1) / np.float32(255))
        places.append([(x, y) for y in range(rows) for x in range(columns)])
    return {
        "pixel_values": torch.tensor(np.array(values)),
        "image_position_ids": torch.tensor(places),
    }


def inputs_for(folder, pictures, **options):
    """The arguments that give transformers' model the pictures."""
    from PIL import Image
    from transformers import AutoImageProcessor

    if "gemma4_unified" in (folder / "config.json").read_text():
        return unified_inputs(pictures)
    processor = AutoImageProcessor.from_pretrained(folder)
    images = [Image.fromarray(pixels) for pixels in pictures]
    made = processor([images], return_tensors="pt", **options)
    return {key: value for key, value in made.items() if not key.startswith("num_")}
