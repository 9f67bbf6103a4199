"""quern imatrix on a model with experts: each expert counts the tokens that chose it."""

import numpy as np
import pytest
from model_files import rewrite, tensors_of

# In the tiny models' vocabulary a capital letter is one token.
TOKENS = np.random.default_rng(2).integers(32, 58, 96)
ON_TEXT = "-p", "".join(chr(token + 33) for token in TOKENS), "-c", 32


@pytest.fixture(scope="module")
def model(tiny_model, tmp_path_factory):
    """With no attention in the first layer, its router sees just the token's embedding."""
    name = "blk.0.attn_output.weight"
    path = tmp_path_factory.mktemp("experts") / "m.gguf"
    return rewrite(tiny_model("tiny-mixtral"), path, lambda t: t | {name: 0 * t[name]})


def test_each_expert_sums_its_own_tokens(quern, model, tmp_path):
    quern("imatrix", model, *ON_TEXT, "--quant", "f32", "-o", tmp_path / "imatrix")
    found = tensors_of(tmp_path / "imatrix")
    weights = {name: values.astype(np.float64) for name, values in tensors_of(model).items()}
    rows = weights["token_embd.weight"][TOKENS]
    rows *= weights["blk.0.ffn_norm.weight"] / np.sqrt((rows**2).mean(1, keepdims=True) + 1e-6)
    choices = np.argsort(rows @ weights["blk.0.ffn_gate_inp.weight"].T)[:, -2:]
    for expert in range(4):
        own = rows[(choices == expert).any(1)]
        gate, up = (own @ weights[f"blk.0.ffn_{x}_exps.weight"][expert].T for x in ("gate", "up"))
        for matrix, inputs in ("gate", own), ("up", own), ("down", gate / (1 + np.exp(-gate)) * up):
            name = f"blk.0.ffn_{matrix}_exps.weight"
            assert found[f"{name}.counts"][expert] == len(own) > 0
            np.testing.assert_allclose(found[f"{name}.in_sum2"][expert], (inputs**2).sum(0), 1e-4)
    assert found["blk.1.ffn_down_exps.weight.counts"].sum() == 2 * len(TOKENS)
    assert found["blk.1.ffn_gate_inp.weight.counts"] == len(TOKENS)


@pytest.mark.threads
def test_batches_and_threads_change_no_bit(quern, model, tmp_path):
    quern("imatrix", model, *ON_TEXT, "-o", tmp_path / "usual", "-t", 1)
    quern("imatrix", model, *ON_TEXT, "-o", tmp_path / "other", "-t", 3, "-ub", 5)
    assert (tmp_path / "usual").read_bytes() == (tmp_path / "other").read_bytes()
