"""Weights that are read from their files on demand give the bits of resident ones."""

import json

import pytest
from family_files import DECODERS, ENCODERS

MODELS = DECODERS | ENCODERS


@pytest.fixture
def sweep(run, build_dir):
    """Runs a model within several limits, and checks that the last is the least and is paged."""

    def compare(source, *options):
        lines = run(build_dir / "tests/paged", source, *options).out.splitlines()
        whole, *limited = map(json.loads, lines)
        assert whole["read"] == 0
        for one in limited:
            assert (one["results"], one["weights"]) == (whole["results"], whole["weights"]), one
            assert one["bytes"] <= one["limit"], one
            assert (one["misses"] > 0) == (one["experts"] > 0), one
        assert 0 < limited[-1]["streamed"] < limited[-1]["read"]
        return [whole, *limited]

    return compare


@pytest.mark.parametrize("name", MODELS)
def test_every_family_keeps_its_bits(sweep, runs, tmp_path, name):
    folder = MODELS[name].write(tmp_path / "model")
    sweep(folder)
    sweep(runs.convert(folder), *([] if "mxfp4" in name else ["quant=Q8_0"]))
