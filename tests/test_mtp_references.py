"""Every family's next-token (MTP) head against transformers, and its files in llama.cpp."""

import pytest
from family_parts import TOKENS
from family_runs import F32_CACHE
from mtp_families import HEADED
from test_family_references import NEW_IN_LLAMA_CPP, assert_close, load

pytestmark = pytest.mark.full

# More than any window or indexer sees.
TEXT, CHAINED = TOKENS[:120], 3
# Older builds of llama.cpp run these families, but load no file of theirs that has a head.
NEW_HEADS = ["qwen3next", "glm-4.7-flash", "deepseek2", "step35"]


@pytest.mark.parametrize("name", HEADED)
def test_a_heads_logits(runs, tmp_path, name):
    from mtp_references import head_logits

    folder = HEADED[name].model.write(tmp_path / "model")
    expected = head_logits(name, HEADED[name], load, folder, TEXT, CHAINED)
    assert_close(runs.head_logits(folder, tokens=TEXT, chained=CHAINED), expected)


@pytest.mark.parametrize("name", HEADED)
def test_llama_cpp_runs_a_model_that_has_a_head(
    divergence_from_llama_cpp, llama_cpp_is_old, runs, tmp_path, name
):
    if llama_cpp_is_old and name in NEW_IN_LLAMA_CPP + NEW_HEADS:
        pytest.skip("needs llama.cpp 1.0: name its programs in QUERN_LLAMA_CPP")
    folder = HEADED[name].model.write(tmp_path / "model")
    assert divergence_from_llama_cpp(runs.convert(folder), folder, *F32_CACHE, "-fa", "off") < 1e-4
