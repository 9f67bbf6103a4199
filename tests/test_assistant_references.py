"""Gemma 4's assistant against transformers' candidate generator, and llama.cpp's converter."""

import functools
import re
import sys

import numpy as np
import published
import pytest
from assistant_files import PAIRS
from family_parts import TOKENS, VOCABULARY
from model_files import assert_same_tensors, keys_of, tensors_of
from test_family_references import assert_close, load
from tokenizers import Tokenizer

pytestmark = pytest.mark.full

# Past the window of 37, and into a third page of the caches.
COUNT, DRAFTS = 135, 4
OFFLINE = {"HF_HUB_OFFLINE": 1}
ROPES = {
    "full_attention": {
        "rope_type": "proportional",
        "rope_theta": 1e6,
        "partial_rotary_factor": 0.25,
    },
    "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
}


def reference(model_folder, assistant_folder):
    """The tokens, of which the last are greedy drafts, and the logits after each but the first."""
    import torch
    from transformers import GenerationConfig
    from transformers.generation.candidate_generator import (
        SinglePositionMultiTokenCandidateGenerator,
    )

    model, assistant = load(model_folder), load(assistant_folder)
    generator = SinglePositionMultiTokenCandidateGenerator(
        assistant, model.get_input_embeddings(), GenerationConfig(max_length=1000)
    )
    ids, cache, rows = torch.tensor([TOKENS[:COUNT]]), None, []
    for count in range(1, COUNT):
        outputs = model(
            ids[:, count - 1 : count],
            cache=cache,
            use_cache=True,
            **generator.model_kwargs_overrides,
        )
        cache = outputs.past_key_values
        generator.num_assistant_tokens = 1 + DRAFTS * (count == COUNT - 1)
        drafted, logits = generator.get_candidates(ids[:, : count + 1], {}, outputs, False, 0)
        rows.extend(logits[0].numpy())
    return drafted[0, :-1].tolist(), np.array(rows)


def head_logits(runs, model, tokens, head):
    out, ids = runs.scratch / "logits.f32", " ".join(map(str, tokens))
    runs.run(runs.build_dir / "tests/mtp_logits", model, out, DRAFTS, head, stdin=ids)
    return np.fromfile(out, np.float32).reshape(len(tokens) - 1, -1)


@pytest.mark.parametrize("name", PAIRS)
def test_logits(runs, tmp_path, name):
    model, assistant = (one.write(tmp_path / f"{i}") for i, one in enumerate(PAIRS[name]))
    tokens, expected = reference(model, assistant)
    logits = functools.partial(head_logits, runs, model, tokens)

    # With centroids, transformers gives the tokens that it does not score one lowest value.
    scored = expected > expected.min(axis=1, keepdims=True)
    scored |= not PAIRS[name][1].config["use_ordered_embeddings"]
    assert scored.mean() > 0.4
    direct = logits(assistant)
    assert_close(direct[scored], expected[scored])
    np.testing.assert_array_equal(logits(runs.convert(assistant)), direct)
    # Saving spells the settings anew.
    load(assistant).save_pretrained(assistant, save_original_format=False)
    np.testing.assert_array_equal(logits(assistant), direct)


# The folders' tokenizer is not Gemma's, and a head needs none.
CONVERT = """
import json, sys
from pathlib import Path
import gguf
from conversion import get_model_class

for folder in map(Path, sys.argv[1:]):
    name = json.loads((folder / "config.json").read_text())["architectures"][0]
    converter = get_model_class(name)
    converter.set_vocab = lambda self: None
    converter(folder, gguf.LlamaFileType.MOSTLY_F16, folder / "theirs.gguf").write()
"""


def settings_of(path):
    """A list with one value for all layers means the same as that value. No layer has experts."""
    keys = {
        key: value
        for key, value in keys_of(path).items()
        if re.match(r"gemma4-assistant\.(?!expert_)", key)
    }
    return {key: v[0] if isinstance(v, list) and len(set(v)) == 1 else v for key, v in keys.items()}


def test_convert_writes_what_llama_cpps_converter_does(runs, tmp_path):
    published.write_converter(tmp_path)
    folders = {}
    for name, (_, assistant) in PAIRS.items():
        # The converter wants the settings that published folders spell out.
        text = {"rms_norm_eps": 1e-6, "rope_parameters": ROPES} | assistant.config["text_config"]
        folders[name] = assistant.write(tmp_path / name, text_config=text)
        # It drops the rows that have no token, of which published folders have none.
        tokenizer = Tokenizer.from_file(str(folders[name] / "tokenizer.json"))
        tokenizer.add_tokens([f"<{i}>" for i in range(tokenizer.get_vocab_size(), VOCABULARY)])
        tokenizer.save(str(folders[name] / "tokenizer.json"))
    runs.run(sys.executable, "-c", CONVERT, *folders.values(), cwd=tmp_path, env=OFFLINE)
    for name, folder in folders.items():
        ours, theirs = tmp_path / "ours.gguf", folder / "theirs.gguf"
        runs.quern("convert", folder, "-o", ours, "--outtype", "f16", "-t", 1)
        assert settings_of(ours) == settings_of(theirs)
        assert_same_tensors(tensors_of(ours), tensors_of(theirs))
        model = PAIRS[name][0].write(tmp_path / f"{name} model")
        logits = functools.partial(head_logits, runs, model, TOKENS[:50])
        np.testing.assert_array_equal(logits(theirs), logits(ours))
