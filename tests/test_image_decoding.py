"""Image files are decoded and resized to Pillow's pixels, and bad ones are refused."""

import json
import struct
import zlib

import numpy as np
import pytest
from image_files import (
    Pixels,
    animation,
    as_pillow_shows,
    chunk,
    each_kind,
    noise,
    oriented,
    photograph,
    png,
    png_of,
    saved,
)
from PIL import Image, ImageDraw

FILTERS = {"bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC, "lanczos": Image.LANCZOS}


@pytest.fixture
def pixels(run, build_dir, tmp_path):
    return Pixels(run, build_dir, tmp_path)


def assert_decoded(pixels, files, expected=None):
    """`files` maps names to files, and `expected` some of them to what is not Pillow's."""
    for (name, file), answer in zip(files.items(), pixels.decode(files.values()), strict=True):
        assert answer["ok"], (name, answer["error"])
        wanted = expected[name] if name in (expected or {}) else as_pillow_shows(file)
        np.testing.assert_array_equal(answer["rgb"], wanted, str(name))


def random_file(seed):
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    width, height = map(int, random.integers(1, pick(12, 90), 2))
    picture = pick(photograph(width, height), noise(width, height, seed=seed))
    clear = picture.copy()
    clear.putalpha(noise(width, height, "L", seed))
    options = pick({}, {"exif": oriented(int(random.integers(10)))})
    kind = pick("JPEG", "PNG", "WEBP", "GIF")
    if kind == "JPEG":
        picture = picture.convert(pick("RGB", "RGB", "L", "CMYK"))
        options |= {"quality": pick(5, 75, 100), "subsampling": pick(0, 1, 2)}
        options |= {"progressive": pick(False, True), "restart_marker_blocks": pick(0, 3)}
    elif kind == "PNG":
        modes = (picture.convert(mode) for mode in ("RGB", "L", "1", "P"))
        picture = pick(*modes, clear, clear.convert("LA"), clear.quantize(9))
    elif kind == "WEBP":
        picture = pick(picture, clear)
        options |= {"lossless": pick(False, True), "quality": pick(10, 90)}
    else:
        picture = pick(picture, picture.convert("L"), picture.quantize(5))
        options = {"interlace": pick(False, True)} | pick({}, {"transparency": 2})
    return saved(picture, kind, **options)


def test_random_files_give_pillow_s_pixels(pixels):
    assert_decoded(pixels, {f"seed {seed}": random_file(seed) for seed in range(300)})


def test_the_libraries_simd_changes_no_bit(pixels):
    files = [random_file(seed) for seed in range(150)] + list(each_kind(201, 133).values())
    plain = pixels.decode(files, env={"JSIMD_FORCENONE": "1"})
    for number, answer in enumerate(pixels.decode(files)):
        np.testing.assert_array_equal(answer["rgb"], plain[number]["rgb"], f"file {number}")


@pytest.mark.full
@pytest.mark.emulated
@pytest.mark.parametrize(
    "processor", [("aarch64", "cortex-a53"), ("s390x", "max"), ("x86_64", "Nehalem")], ids=" ".join
)
def test_other_processors_give_the_host_s_pixels(pixels, run, emulated, tmp_path, processor):
    other = Pixels(run, emulated(*processor), tmp_path)
    files = [random_file(seed) for seed in range(100)] + list(each_kind(201, 133).values())
    for arguments in ["decode"], ["resize", "lanczos", 70, 45]:
        for ours, theirs in zip(
            pixels.ask(arguments, files), other.ask(arguments, files), strict=True
        ):
            assert ours["ok"]
            np.testing.assert_array_equal(ours["rgb"], theirs["rgb"])


def test_every_depth_and_colour_of_png(pixels):
    random, files, expected = np.random.default_rng(0), {}, {}
    palette = chunk(b"PLTE", random.bytes(3 * 256))
    kinds = [(0, 1, depth) for depth in (1, 2, 4, 8, 16)] + [(3, 1, 8)]
    kinds += [(*kind, depth) for kind in ((2, 3), (4, 2), (6, 4)) for depth in (8, 16)]
    for colour, channels, depth in kinds:
        for interlaced in False, True:
            samples = random.integers(2**depth, size=(11, 13, channels))
            name, chunks = (colour, depth, interlaced), [palette] * (colour == 3)
            files[name] = png(samples, depth, colour, *chunks, interlaced=interlaced)
            if (colour, depth) == (0, 16):  # Pillow clips these to white, in place of scaling them
                expected[name] = np.repeat(samples >> 8, 3, axis=2)
    samples = random.integers(2, size=(11, 13, 3)) * 200
    files["a transparent colour"] = png(samples, 8, 2, chunk(b"tRNS", bytes(6)))
    assert_decoded(pixels, files, expected)


def test_black_text_on_nothing_can_be_read(pixels):
    picture, on_paper = Image.new("RGBA", (60, 20)), Image.new("RGB", (60, 20), "white")
    for each in picture, on_paper:
        draw = ImageDraw.Draw(each)
        draw.fontmode = "1"
        draw.text((2, 2), "Quern", "black")
    files = {kind: saved(picture, kind, lossless=True) for kind in ("PNG", "WEBP", "GIF")}
    assert_decoded(pixels, files, dict.fromkeys(files, np.array(on_paper)))


def test_every_orientation_in_each_format(pixels):
    files, picture = {}, photograph(70, 131)
    for value in range(1, 9):
        for kind in "JPEG", "PNG", "WEBP":
            files[kind, value] = saved(picture, kind, exif=oriented(value))
        exif = oriented(value)
        exif.endian = "<"
        plain = saved(picture, "PNG")
        late = chunk(b"eXIf", exif.tobytes()[6:])
        files["after the pixels", value] = plain[:-12] + late + plain[-12:]
    assert as_pillow_shows(files["after the pixels", 6]).shape == (70, 131, 3)
    assert_decoded(pixels, files)


def test_an_animation_gives_its_first_frame(pixels):
    files = {kind: animation(kind) for kind in ("GIF", "PNG", "WEBP", "MPO")}
    dot, blank = Image.new("RGBA", (40, 30)), Image.new("RGBA", (40, 30), "blue")
    dot.paste("red", (12, 8, 20, 19))
    for kind in "WEBP", "GIF":
        files["part", kind] = saved(dot, kind, save_all=True, append_images=[blank], lossless=True)
    small = bytearray(saved(noise(9, 7), "GIF"))
    for side in 3, 20:
        small[6:10] = struct.pack("<HH", side, side)
        files["canvas", side] = bytes(small)
    # Pillow shows black around a WebP frame that has no alpha of its own.
    assert_decoded(pixels, files, {("part", "WEBP"): as_pillow_shows(saved(dot, "PNG"))})


def test_ycck_and_rgb_jpegs(pixels):
    inks = bytearray(saved(noise(33, 21, "CMYK"), "JPEG"))
    inks[inks.index(b"Adobe") + 11] = 2
    assert_decoded(pixels, {"ycck": bytes(inks), "rgb": saved(noise(9, 9), "JPEG", keep_rgb=True)})


def test_harmless_oddities_change_nothing(pixels):
    picture = photograph(40, 30)
    jpeg, plain, gif = (saved(picture, kind) for kind in ("JPEG", "PNG", "GIF"))
    tables, scan = jpeg.index(b"\xff\xdb"), jpeg.index(b"\xff\xda")
    bomb = chunk(b"zTXt", b"a\0\0" + zlib.compress(bytes(20_000_000)))
    odd = {
        jpeg: [
            jpeg[:tables] + b"stray bytes between segments" + jpeg[tables:],
            jpeg[:-2] + bytes(100) + jpeg[-2:],
            jpeg.replace(b"JFIF\0\1", b"JFIF\0\2"),
            jpeg[: scan + 12] + b"\0" + jpeg[scan + 13 :],  # as some phones write a scan's range
            jpeg[:2] + b"\xff\xe1\0\x12Exif\0\0II*\0\xff\xff\xff\xff\1\1" + jpeg[2:],
            jpeg[:2] + b"\xff\xe1\0\x08<xmp/>" + jpeg[2:],
        ],
        plain: [
            plain[:33] + extra + plain[33:]
            for extra in (chunk(b"tEXt", b"a\0b")[:-1] + b"?", chunk(b"iCCP", b"?"), bomb)
        ],
        gif: [gif[:-1], gif[:-1] + b"\0;"],
    }
    for file in *each_kind().values(), *odd:
        odd.setdefault(file, []).append(file + b"\0trailing bytes" * 9)
    cases = [(file, variant) for file, variants in odd.items() for variant in variants]
    files = {number: variant for number, (_, variant) in enumerate(cases)}
    assert_decoded(pixels, files, {n: as_pillow_shows(file) for n, (file, _) in enumerate(cases)})


@pytest.mark.parametrize("kind", each_kind())
def test_a_file_that_is_cut_anywhere_is_refused(pixels, kind):
    file = each_kind(6, 5)[kind]
    whole = len(file) - (kind == "gif")  # its trailer is optional
    sizes = sorted({*range(12, whole, 3), whole - 2, whole - 1})
    for size, answer in zip(sizes, pixels.decode(file[:size] for size in sizes), strict=True):
        assert f"image is cut short: it ends after {size} bytes" in answer.get("error", "")


def test_damage_is_refused_with_its_cause(pixels):
    picture = photograph(200, 150)
    jpeg, plain, gif = (saved(picture, kind) for kind in ("JPEG", "PNG", "GIF"))
    restarted, webp = saved(picture, "JPEG", restart_marker_rows=1), saved(picture, "WEBP")
    frame, moving = jpeg.index(b"\xff\xc0"), animation("GIF")
    cases = {
        jpeg[:3000] + jpeg[-2:]: "JPEG image is damaged: Corrupt JPEG data: premature end",
        jpeg[:3000] + jpeg[2000:]: "JPEG image is damaged",
        restarted.replace(b"\xff\xd2", b"\xff\xd5"): "instead of RST2",
        jpeg[: frame + 4] + b"\x0c" + jpeg[frame + 5 :]: "not supported: Unsupported JPEG data pre",
        plain[:-20] + b"?" + plain[-19:]: "PNG image is damaged: IDAT",
        png_of(9, 9, 8, 0, 0, bytes(50)): "PNG image is damaged: Not enough image data",
        plain[:4] + plain[5:]: "ASCII conversion",
        webp[:23] + b"???" + webp[26:]: "WebP image is damaged",
        webp[:30] + b"\xff" * (len(webp) - 30): "WebP image is damaged",
        gif[:3000] + b"\xff" * 600 + gif[3600:]: "GIF image is damaged",
        moving[:-300]: "GIF image is cut short",
        b"GIF89a\1\0\1\0\0\0\0;": "GIF image is damaged: it has no frame",
    }
    for cause, answer in zip(cases.values(), pixels.decode(cases), strict=True):
        assert cause in answer.get("error", "")


def test_random_damage_is_an_error_or_a_picture(pixels):
    random, files = np.random.default_rng(0), []
    for file in each_kind().values():
        for _ in range(40):
            damaged = np.frombuffer(file, np.uint8).copy()
            damaged[random.integers(len(file), size=2)] ^= np.uint8(1 << random.integers(4))
            files.append(damaged.tobytes())
    answers = pixels.decode(files)
    assert all(answer["ok"] or "image" in answer["error"] for answer in answers)
    assert {answer["ok"] for answer in answers} == {False, True}


def test_a_jpeg_with_impossible_blocks_is_refused(pixels):
    """Its SIMD and portable decodings would differ. The harshest real pictures are accepted."""
    harsh = noise(64, 64, "L").point(lambda level: 255 * (level > 127))
    pictures = harsh, Image.new("L", (8, 8)), Image.new("L", (8, 8), 255)
    files = [saved(each, "JPEG", quality=quality) for each in pictures for quality in (1, 30, 100)]
    assert_decoded(pixels, dict(enumerate(files)))
    steps = files[2].index(b"\xff\xdb") + 5
    doubled = files[2][:steps] + b"\2" * 64 + files[2][steps + 64 :]
    assert "damaged: it has values that no picture could give" in pixels.error(doubled)


def test_other_formats_are_refused_by_name(pixels):
    cases = {saved(noise(16, 16), kind): kind for kind in ("AVIF", "BMP", "TIFF", "PDF", "ICO")}
    cases[b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"] = "HEIC"
    cases[b'<?xml version="1.0"?>\n<svg xmlns="x"/>'] = "SVG"
    for name, answer in zip(cases.values(), pixels.decode(cases), strict=True):
        assert answer["error"].startswith(f"{name} files are not supported; convert")
    assert "web page" in pixels.error(b"<!DOCTYPE html><html><svg/>")
    assert "not a JPEG, PNG, WebP or GIF image" in pixels.error(b"hello")
    assert "empty" in pixels.error(b"")


def test_too_many_pixels_are_refused_from_the_header(pixels):
    jpeg, gif = saved(noise(8, 8), "JPEG"), saved(noise(8, 8), "GIF")
    frame, webp = jpeg.index(b"\xff\xc0") + 5, saved(noise(8, 8), "WEBP")
    files = (
        jpeg[:frame] + struct.pack(">HH", 16000, 16001) + jpeg[frame + 4 :],
        png_of(16001, 16000, 8, 2, 0, b""),
        gif[:6] + struct.pack("<HH", 16001, 16000) + gif[10:],
        webp[:26] + struct.pack("<HH", 16001, 16000) + webp[30:],
    )
    for answer in pixels.decode(files):
        assert "header" not in answer
        assert "16001 x 16000 pixels, and the limit is 256000000" in answer["error"]
    assert "too large" in pixels.error(png_of(2**31 - 1, 2**31 - 1, 16, 6, 0, b""))
    assert "a side's limit is 65535" in pixels.error(png_of(1, 65536, 8, 0, 0, bytes(2 * 65536)))


def test_a_jpeg_of_endless_scans_is_refused(pixels):
    file = saved(Image.new("L", (64, 64)), "JPEG", progressive=True)
    start = file.index(b"\xff\xda")
    end = file.index(b"\xff\xc4", start)
    scan = file[start : start + 9] + b"\0" + file[start + 10 : end]  # whole, so it may be repeated
    assert pixels.error(file[:start] + scan * 100 + file[-2:]) == ""
    assert "more than 100 scans" in pixels.error(file[:start] + scan * 101 + file[-2:])


@pytest.mark.parametrize("interlaced", [False, True])
def test_a_png_of_endless_data_for_one_pixel_is_refused(pixels, interlaced):
    """libpng would inflate it all, and a megabyte can hold a thousand."""
    surplus = np.random.default_rng(0).bytes(100_000)
    assert pixels.error(png_of(1, 1, 8, 0, interlaced, bytes(2) + surplus[:5000])) == ""
    assert "more data than" in pixels.error(png_of(1, 1, 8, 0, interlaced, bytes(2) + surplus))
    plain = png_of(1, 1, 8, 0, interlaced, bytes(2))
    assert pixels.error(plain[:-12] + chunk(b"paDd", surplus) + plain[-12:]) == ""


@pytest.mark.full
def test_decoding_takes_about_the_memory_that_the_header_says(run, build_dir, tmp_path):
    def measure(file):
        (path := tmp_path / "picture").write_bytes(file)
        tests = build_dir / "tests"
        answer, *_, peak = run(
            tests / "peak_memory", tests / "pixels", "decode", path
        ).out.splitlines()
        return json.loads(answer)["decoding_bytes"], int(peak) - len(file)

    picture, small = photograph(2400, 1800), each_kind()
    clear = picture.copy()
    clear.putalpha(picture.convert("L"))
    for kind, file in {
        "jpeg": saved(picture, "JPEG", exif=oriented(6)),
        "progressive jpeg": saved(picture, "JPEG", progressive=True, subsampling=0),
        "cmyk jpeg": saved(picture.convert("CMYK"), "JPEG", progressive=True),
        "png": saved(clear, "PNG", exif=oriented(6), compress_level=0),
        "lossy webp": saved(picture, "WEBP", method=0),
        "lossy webp with alpha": saved(clear, "WEBP", method=0),
        "lossless webp": saved(clear, "WEBP", lossless=True, method=0, quality=0),
        "gif": saved(picture.convert("L"), "GIF"),
    }.items():
        said, peak = measure(file)
        # A lossless WebP's header does not say how many Huffman tables it has.
        assert said / (8 if "webp" in kind else 1.3) < peak - measure(small[kind])[1] < said, kind


@pytest.mark.parametrize("name", FILTERS)
def test_resizing_gives_pillow_s_pixels(pixels, name):
    random = np.random.default_rng(1)
    for size in (1, 1), (64, 64), (33, 150), (211, 31):
        sizes = [size, (size[0], 97), (97, size[1]), (1, 1), (3, 2000), (2000, 3)]
        sizes += [tuple(map(int, random.integers(1, 300, 2))) for _ in range(20)]
        pictures = [noise(*each) for each in sizes]
        files = [saved(picture, "PNG", compress_level=0) for picture in pictures]
        for picture, ours in zip(pictures, pixels.resize(files, name, *size), strict=True):
            theirs = np.array(picture.resize(size, FILTERS[name]))
            np.testing.assert_array_equal(ours, theirs, f"{picture.size} to {size}")
