"""In every family, an adapter gives what its weights give when they are merged into the model's."""

import re

import numpy as np
import pytest
from adapter_files import ALPHA, RANK, pair_tensors, random_pair, write_adapter
from family_files import DECODERS, ENCODERS, RERANKERS
from family_parts import TOKENS

# Merging rounds each weight, which a delta net magnifies. A wrong row or scale moves far more.
TOLERANCE = 1e-3
EMBEDDING = re.compile(r"embed_tokens|embed_in|\.embed$|^embed$|wte|wpe|[._]embeddings?$")
# Matrices that are multiplied head by head, tables, and weights that are no linear layer's.
LEFT_ALONE = re.compile(r"kv_b_proj|o_a_proj|wo_a|gram_embedding|engram.embed|position_emb|norm")


def adapt(model, tmp_path):
    """Writes the model, an adapter for all that one can change, and the two merged."""
    weights = model.weights()
    merged, tensors = dict(weights), {}
    config = model.config
    is_tied = config.get("tie_word_embeddings", "type_vocab_size" not in config)
    for name, values in weights.items():
        module = name.removesuffix(".weight")
        if module == name or values.ndim != 2 or values.dtype != np.float32:
            continue
        is_embedding = bool(EMBEDDING.search(module))
        if LEFT_ALONE.search(module) or (is_embedding and is_tied):
            continue
        is_transposed = is_embedding or config["model_type"] == "gpt2"
        a, b = random_pair(module, *(values.T if is_transposed else values).shape)
        update = ALPHA / RANK * b @ a
        merged[name] = values + (update.T if is_transposed else update)
        tensors |= pair_tensors(module, a, b, is_embedding)
    return (
        model.write(tmp_path / "base"),
        write_adapter(tmp_path / "adapter", tensors),
        model.write(tmp_path / "merged", merged),
    )


def assert_merged(plain, adapted, merged):
    assert np.abs(plain - merged).max() > 100 * TOLERANCE
    assert np.abs(adapted - merged).max() < TOLERANCE


# Quantized experts round their inputs, so the two would differ by that.
@pytest.mark.parametrize("family", [name for name in DECODERS if "mxfp4" not in name])
def test_a_decoder(runs, tmp_path, family):
    base, adapter, merged = adapt(DECODERS[family], tmp_path)
    results = [(base,), (base, f"lora={adapter}"), (merged,)]
    assert_merged(*(runs.logits(*each, tokens=TOKENS[:20]) for each in results))


@pytest.mark.parametrize("family", ENCODERS)
def test_an_embedder(runs, tmp_path, family):
    base, adapter, merged = adapt(ENCODERS[family], tmp_path)
    assert_merged(runs.states(base), runs.states(base, "--lora", adapter), runs.states(merged))


def test_a_reranker(runs, tmp_path):
    base, adapter, merged = adapt(RERANKERS["xlm-roberta"], tmp_path)
    assert_merged(runs.scores(base), runs.scores(base, "--lora", adapter), runs.scores(merged))
