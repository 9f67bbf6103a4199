"""A trained SmolVLM writes the greedy text that transformers does in float32."""

import json
import re
from pathlib import Path

import pytest
from conftest import ROOT

pytestmark = pytest.mark.full

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TOKENS = 32


@pytest.fixture(scope="module")
def published():
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "merges.txt", "model.safetensors"]
    return Path(snapshot_download(MODEL, allow_patterns=wanted, ignore_patterns=["*/*"]))


@pytest.fixture(scope="module")
def one_tile(published, tmp_path_factory):
    """The same model, with a processor that makes one tile of a picture and not up to 17."""
    folder = tmp_path_factory.mktemp("smolvlm")
    for file in published.iterdir():
        if file.name != "preprocessor_config.json":
            (folder / file.name).symlink_to(file)
    settings = json.loads((published / "preprocessor_config.json").read_text())
    settings["size"] = {"longest_edge": 512}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    from matplotlib import cbook
    from PIL import Image, ImageDraw

    drawn = tmp_path_factory.mktemp("pictures")
    shapes = Image.new("RGB", (400, 300), "white")
    ImageDraw.Draw(shapes).ellipse((30, 70, 190, 230), fill="red")
    ImageDraw.Draw(shapes).rectangle((230, 80, 370, 220), fill="blue")
    shapes.save(drawn / "shapes.gif")
    banner = Image.new("RGB", (1000, 200), "navy")
    ImageDraw.Draw(banner).text((60, 40), "MILL OPEN TODAY", fill="yellow", font_size=96)
    banner.save(drawn / "banner.webp")
    return {
        "photograph": Path(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)),
        "screenshot": ROOT / "docs/page.png",
        "shapes": drawn / "shapes.gif",
        "banner": drawn / "banner.webp",
    }


@pytest.fixture(scope="module")
def reference(published):
    """Gives the reply and the prompt of each turn, which is a list of files and a question."""
    import torch
    from PIL import Image
    from transformers import AutoModelForImageTextToText, AutoProcessor

    model = AutoModelForImageTextToText.from_pretrained(published, dtype=torch.float32)

    def chat(folder, turns):
        processor, messages, answers = AutoProcessor.from_pretrained(folder), [], []
        for files, question in turns:
            parts = [{"type": "image", "image": Image.open(file)} for file in files]
            messages.append(
                {"role": "user", "content": [*parts, {"type": "text", "text": question}]}
            )
            inputs = processor.apply_chat_template(
                messages, add_generation_prompt=True, tokenize=True, return_dict=True,
                return_tensors="pt")  # fmt: skip
            ids = inputs["input_ids"][0].tolist()
            written = model.generate(**inputs, do_sample=False, max_new_tokens=TOKENS)[
                0, len(ids) :
            ]
            reply = processor.decode(written, skip_special_tokens=True)
            messages.append({"role": "assistant", "content": [{"type": "text", "text": reply}]})
            answers.append((reply, ids))
        return answers

    return chat


@pytest.fixture
def compare(quern, reference):
    def check(folder, *turns):
        script = "".join(
            "".join(f"/image {file}\n" for file in files) + f"{question}\n"
            for files, question in turns
        )
        result = quern("run", folder, "--temp", 0, "-n", TOKENS, "--verbose-prompt", stdin=script)
        listings = result.err.split("the prompt has")[1:]
        ids = [list(map(int, re.findall(r"^ *(\d+) -> ", each, re.M))) for each in listings]
        answers = reference(folder, turns)
        assert result.out == "".join(reply.removesuffix("\n") + "\n" for reply, _ in answers)
        assert ids == [prompt for _, prompt in answers]

    return check


@pytest.mark.parametrize("name", ["photograph", "screenshot"])
def test_a_picture_is_described_as_by_transformers(compare, one_tile, pictures, name):
    compare(one_tile, ([pictures[name]], "Describe this image."))


def test_the_published_tiling_gives_transformers_text(compare, published, pictures):
    compare(published, ([pictures["banner"]], "Describe this image."))


def test_two_pictures_in_one_chat(compare, one_tile, pictures):
    first = [pictures["shapes"]], "Describe this image."
    compare(one_tile, first, ([pictures["photograph"]], "How does this one differ from the first?"))
