"""Every family's next-token (MTP) head against transformers, and its files in llama.cpp."""

from dataclasses import replace

import pytest
from family_parts import TOKENS, VOCABULARY, linear
from mtp_families import HEADED
from test_family_references import assert_close, load

pytestmark = pytest.mark.full

# More than any window or indexer sees.
TEXT, CHAINED = TOKENS[:120], 3


@pytest.mark.parametrize("name", HEADED)
def test_a_heads_logits(runs, tmp_path, name):
    from mtp_references import head_logits

    folder = HEADED[name].model.write(tmp_path / "model")
    expected = head_logits(name, HEADED[name], load, folder, TEXT, CHAINED)
    assert_close(runs.head_logits(folder, tokens=TEXT, chained=CHAINED), expected)
