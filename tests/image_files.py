"""Pictures, the files that Pillow cannot write, and the driver that reads them."""

import functools
import io
import json
import struct
import zlib
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageOps


@functools.cache
def portrait():
    path = Path(matplotlib.get_data_path()) / "sample_data/grace_hopper.jpg"
    return Image.open(path).convert("RGB")


def photograph(width, height):
    return portrait().resize((width, height))


def noise(width, height, mode="RGB", seed=0):
    count = width * height * Image.getmodebands(mode)
    return Image.frombytes(mode, (width, height), np.random.default_rng(seed).bytes(count))


def saved(picture, kind, **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def oriented(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return exif


def as_pillow_shows(file):
    """Upright and over white, as transformers loads it."""
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    white = Image.new("RGBA", picture.size, "white")
    return np.array(Image.alpha_composite(white, picture).convert("RGB"))


def chunk(name, body=b""):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png_of(width, height, depth, colour, interlaced, rows, *chunks):
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    body = chunk(b"IHDR", header), *chunks, chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(body)


def png(samples, depth, colour, *chunks, interlaced=False):
    """`samples` is [height][width][channels], each under 2 ** depth."""

    def packed(row):
        bits = row.reshape(-1, 1) >> np.arange(depth)[::-1] & 1
        return b"\0" + np.packbits(bits.astype(np.uint8)).tobytes()

    adam7 = (0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)
    passes = (*adam7, (1, 0, 2, 1)) if interlaced else [(0, 0, 1, 1)]
    parts = (samples[top::down, left::across] for top, left, down, across in passes)
    rows = b"".join(packed(row) for part in parts if part.size for row in part)
    return png_of(*samples.shape[1::-1], depth, colour, interlaced, rows, *chunks)


def animation(kind, width=40, height=30, **options):
    first, *others = (noise(width, height, seed=seed) for seed in range(3))
    return saved(first, kind, save_all=True, append_images=others, **options)


def each_kind(width=24, height=17):
    """A file for each path through the decoders."""
    picture, clear = photograph(width, height), noise(width, height, "RGBA")
    return {
        "jpeg": saved(picture, "JPEG", exif=oriented(6)),
        "progressive jpeg": saved(picture, "JPEG", progressive=True),
        "cmyk jpeg": saved(picture.convert("CMYK"), "JPEG"),
        "png": saved(clear, "PNG", exif=oriented(3)),
        "interlaced png": png(np.array(picture).astype(int) * 257, 16, 2, interlaced=True),
        "palette png": saved(picture.quantize(16), "PNG", transparency=3),
        "lossy webp": saved(picture, "WEBP", exif=oriented(8)),
        "lossy webp with alpha": saved(clear, "WEBP"),
        "lossless webp": saved(clear, "WEBP", lossless=True),
        "animated webp": animation("WEBP", width, height),
        "gif": saved(picture, "GIF", transparency=1),
    }


class Pixels:
    """tests/drivers/pixels.c. Each answer is its JSON, with the bytes as `rgb`."""

    def __init__(self, run, build_dir, folder):
        self.run, self.program, self.folder = run, build_dir / "tests/pixels", folder

    def ask(self, arguments, files, **options):
        paths = [self.folder / f"picture-{number}" for number in range(len(files))]
        for path, file in zip(paths, files, strict=True):
            path.write_bytes(file)
        lines = self.run(self.program, *arguments, *paths, **options).out.splitlines()
        answers = [json.loads(line) for line in lines]
        if arguments[0] == "process" and not answers[0]["ok"]:
            return answers
        for path, answer in zip(paths, answers[arguments[0] == "process" :], strict=True):
            answer["rgb"] = np.fromfile(f"{path}.rgb", np.uint8)
        return answers

    def decode(self, files, **options):
        answers = self.ask(["decode"], list(files), **options)
        for answer in answers:
            if answer["ok"]:
                assert answer["header"] == answer["size"]
                answer["rgb"] = answer["rgb"].reshape(*answer["size"][::-1], 3)
        return answers

    def error(self, file):
        return self.decode([file])[0].get("error", "")

    def resize(self, files, name, width, height):
        answers = self.ask(["resize", name, width, height], files)
        return [answer["rgb"].reshape(height, width, 3) for answer in answers]
