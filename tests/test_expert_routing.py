"""Each way to choose and weigh experts, against NumPy, as transformers' families have only two."""

import numpy as np
import pytest
from family_files import DECODERS
from family_parts import TOKENS
from model_files import tensors_of
from test_families import edited

EXPERTS, USED, GROUPS, GROUPS_USED = 12, 3, 4, 2
SCORES = {
    1: lambda logits: np.exp(logits) / np.exp(logits).sum(),
    2: lambda logits: 1 / (1 + np.exp(-logits)),
    3: lambda logits: logits,
    4: lambda logits: np.sqrt(np.log1p(np.exp(logits))),
}


def route(logits, gating, normalize, bias, groups):
    scores = SCORES[gating](logits)
    merits = (scores + bias).reshape(groups, -1)
    group_merits = np.sort(merits)[:, -2:].sum(1)
    merits[np.argsort(group_merits)[:-GROUPS_USED]] = -np.inf
    chosen = np.argsort(merits.ravel())[-USED:]
    weights = SCORES[1](scores[chosen]) if gating == 3 else scores[chosen]
    return zip(chosen, weights / weights.sum() if normalize else weights, strict=True)


def logits_of(token, tensors, epsilon, *routing):
    """For one layer whose attention adds nothing."""

    def norm(row, name):
        return row / np.sqrt((row**2).mean() + epsilon) * tensors[f"{name}_norm.weight"]

    row = tensors["token_embd.weight"][token].astype(np.float64)
    given = norm(row, "blk.0.ffn")
    gates, ups, downs = (tensors[f"blk.0.ffn_{x}_exps.weight"] for x in ("gate", "up", "down"))
    for expert, weight in route(tensors["blk.0.ffn_gate_inp.weight"] @ given, *routing):
        gate = gates[expert] @ given
        row += weight * downs[expert] @ (gate / (1 + np.exp(-gate)) * (ups[expert] @ given))
    return tensors["output.weight"] @ norm(row, "output")


@pytest.fixture
def converted(runs, tmp_path):
    return runs.convert(DECODERS["mixtral"].write(tmp_path / "model"))


@pytest.mark.parametrize("gating", SCORES)
@pytest.mark.parametrize(("normalize", "groups"), [(False, 1), (True, GROUPS)])
def test_routing_follows_the_formulas(runs, converted, gating, normalize, groups):
    random = np.random.default_rng(1)
    tensors = {n: x for n, x in tensors_of(converted).items() if "blk." not in n or "blk.0." in n}
    tensors["blk.0.attn_output.weight"] *= 0
    for name, values in tensors.items():
        if "_exps" in name or "gate_inp" in name:
            shape = EXPERTS, *values.shape[1:]
            tensors[name] = random.normal(0, values.std(), shape).astype(np.float32)
    bias = random.normal(0, 0.1, EXPERTS).astype(np.float32) * (groups > 1)
    if groups > 1:
        tensors["blk.0.exp_probs_b.bias"] = bias
    keys = {"block_count": 1, "expert_count": EXPERTS, "expert_used_count": USED}
    keys |= {"expert_gating_func": gating, "expert_weights_norm": normalize}
    keys |= {"expert_group_count": groups, "expert_group_used_count": min(groups, GROUPS_USED)}
    keys["attention.layer_norm_rms_epsilon"] = epsilon = 1e-5
    tokens = TOKENS[:40]
    expected = [logits_of(t, tensors, epsilon, gating, normalize, bias, groups) for t in tokens]
    actual = runs.logits(edited(converted, keys, lambda _: tensors), tokens=tokens)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
