"""Every family that sees, against transformers on the same pixels."""

import functools
from pathlib import Path

import numpy as np
import pytest
from family_parts import TOKENS
from test_family_references import assert_close, load
from tower_runs import inputs_for, picture, sizes_for
from vision_families import FIRST_SPECIAL, VISION_MODELS
from vision_files import convert_pair

pytestmark = pytest.mark.full

WORDS = [token for token in TOKENS if token < FIRST_SPECIAL - 1]
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def our_logits(run, build_dir, scratch, pictures, model, *options):
    """Text comes before, between and after the pictures. Also gives the prompt's ids."""
    words = WORDS[:7]
    for i, pixels in enumerate(pictures):
        (scratch / f"{i}.rgb").write_bytes(pixels.tobytes())
        words += [f"{pixels.shape[1]}x{pixels.shape[0]}:{scratch}/{i}.rgb"]
        words += WORDS[50 * i + 7 : 50 * i + 50]
    out, prompt = scratch / "logits.f32", " ".join(map(str, words))
    usual = "cache=f32", "context=512", "threads=1"
    done = run(build_dir / "tests/logits", model, out, *options, *usual, stdin=prompt)
    ids = list(map(int, done.out.split()))
    return ids, np.fromfile(out, np.float32).reshape(len(ids), -1)


def their_logits(model, folder, ids, pictures):
    import torch

    ids, kind = torch.tensor([ids]), model.config.model_type
    inputs = inputs_for(folder, pictures) | {"input_ids": ids}
    if kind not in ("idefics3", "smolvlm", "mistral3"):
        key = "token_type_ids" if kind == "gemma3" else "mm_token_type_ids"
        inputs[key] = (ids == model.config.image_token_id).long()
    if kind == "gemma4_unified":
        # A plain call would unmask an image in every layer, which generating does not.
        inputs["attention_mask"] = model.create_masks_for_generate(
            config=model.config,
            inputs_embeds=model.get_input_embeddings()(ids),
            attention_mask=None,
            cache=None,
            position_ids=None,
            mm_token_type_ids=inputs["mm_token_type_ids"],
        )
    return model(**inputs).logits[0].numpy()


@pytest.mark.parametrize("name", VISION_MODELS)
def test_logits(run, quern, build_dir, tmp_path, name):
    folder = VISION_MODELS[name].write(tmp_path / "model")
    model, ours = load(folder), functools.partial(our_logits, run, build_dir, tmp_path)
    pictures = [picture(*size, seed) for seed, size in enumerate(sizes_for(name))]
    for shown in pictures[1:], pictures:
        ids, logits = ours(shown, folder)
        assert_close(logits, their_logits(model, folder, ids, shown))
    files = convert_pair(quern, folder, "--outtype", "f32")
    _, converted = ours(pictures, files.gguf, f"mmproj={files.mmproj}", "micro_batch=96")
    np.testing.assert_array_equal(converted, logits)


@pytest.fixture(scope="module")
def smolvlm_rows():
    """The trained tower's folder, a tile, and transformers' rows for it."""
    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download(SMOLVLM, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    tile = picture(512, 512)
    inputs = inputs_for(folder, [tile], do_image_splitting=False, do_resize=False)
    rows = load(folder, dtype="float32").get_image_features(**inputs).pooler_output
    return folder, tile, np.ravel(rows[0].numpy())


# A trained tower has outliers that a random one lacks. Each bound is on the error's length, beside
# that of the rows. BF16 arithmetic, which the model was published for, has a step of 2^-8.
@pytest.mark.parametrize(("kind", "bound"), [("f32", 1e-4), ("f16", 2**-8), ("q8_0", 0.05)])
def test_a_trained_towers_rows(towers, smolvlm_rows, kind, bound):
    folder, tile, expected = smolvlm_rows
    rows = towers.rows(towers.convert(folder, kind), tile, f"exact={int(kind == 'f32')}")
    error = np.linalg.norm(rows - expected) / np.linalg.norm(expected)
    print(f"relative error {error:.1e}")
    assert error < bound
