"""Gemma 4's assistant against transformers, as its own candidate generator drives it."""

import numpy as np
import pytest
from assistant_files import PAIRS
from family_parts import TOKENS
from test_family_references import assert_close, load

pytestmark = pytest.mark.full

# Past the window of 37, and into a third page of the caches.
COUNT, DRAFTS = 135, 4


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


@pytest.mark.parametrize("name", PAIRS)
def test_logits(runs, tmp_path, name):
    model, assistant = (one.write(tmp_path / f"{i}") for i, one in enumerate(PAIRS[name]))
    tokens, expected = reference(model, assistant)

    def logits(head):
        out, ids = tmp_path / "logits.f32", " ".join(map(str, tokens))
        runs.run(runs.build_dir / "tests/mtp_logits", model, out, DRAFTS, head, stdin=ids)
        return np.fromfile(out, np.float32).reshape(expected.shape)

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
