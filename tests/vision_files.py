"""A tiny random SmolVLM for quick tests, as a folder and as a pair of GGUF files, and small PNGs.

Import the `seeing` fixture to use it. The replies are nonsense, but they depend on the image.
"""

import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from vision_families import VISION_MODELS

TILE, TILE_TOKENS = 128, 16  # an image is scaled to a longer side of 3 tiles


@dataclass
class SeeingModel:
    folder: Path
    gguf: Path
    mmproj: Path

    @property
    def files(self):
        """The arguments that name the GGUF pair."""
        return self.gguf, "--mmproj", self.mmproj


def convert_pair(quern, folder, *options):
    """Writes the two files in a folder of their own, beside `folder`."""
    out = folder.with_name(f"{folder.name}-gguf")
    out.mkdir(exist_ok=True)
    model = SeeingModel(folder, out / "model.gguf", out / "mmproj.gguf")
    quern("convert", folder, "--outfile", model.gguf, *options)
    quern("convert", folder, "--outfile", model.mmproj, "--mmproj", *options)
    return model


@pytest.fixture(scope="session")
def seeing(quern, tmp_path_factory):
    """Tests share its files: copy one to change it."""
    folder = tmp_path_factory.mktemp("seeing") / "tiny-smolvlm"
    model = VISION_MODELS["idefics3"]
    text = model.config["text_config"] | {"max_position_embeddings": 4096}
    return convert_pair(quern, model.write(folder, text_config=text))


def png_of(pixels):
    """From an array of bytes, [row][column][3]."""

    def chunk(kind, data):
        return struct.pack(f">I{4 + len(data)}sI", len(data), kind + data, zlib.crc32(kind + data))

    height, width, _ = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def png(seed=0, width=48, height=16):
    """Squares of random colours. At the default shape, `seeing` makes 3 tiles and a whole view."""
    colours = np.random.default_rng(seed).integers(0, 256, (height // 8 + 1, width // 8 + 1, 3))
    return png_of(colours.repeat(8, 0).repeat(8, 1)[:height, :width].astype(np.uint8))
