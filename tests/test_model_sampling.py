"""Sampling settings come from the request or a flag, then the model, then llama.cpp's defaults."""

import pytest
from puppet import serving_puppet, write_puppet

TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"
DEFAULTS = {
    "temperature": 0.8,
    "top_k": 40,
    "top_p": 0.95,
    "min_p": 0.05,
    "repeat_last_n": 64,
    "repeat_penalty": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "n_predict": -1,
    "samplers": [
        "penalties",
        "dry",
        "top_n_sigma",
        "top_k",
        "typ_p",
        "top_p",
        "min_p",
        "xtc",
        "temperature",
    ],
}


def sampling_keys(**values):
    return {f"general.sampling.{name}": value for name, value in values.items()}


@pytest.mark.parametrize(
    ("keys", "flags", "changed"),
    [
        ({}, "", {}),
        (
            {"temp": 0.25, "top_k": 20, "top_p": 0.5, "min_p": 0.0},
            "--top-k 40",
            {"temperature": 0.25, "top_p": 0.5, "min_p": 0},
        ),
        (
            {"penalty_last_n": -1, "penalty_repeat": 1.5, "penalty_present": 1, "temp": 2},
            "--temp 0",
            {"repeat_last_n": -1, "repeat_penalty": 1.5, "presence_penalty": 1, "temperature": 0},
        ),
        (
            {"sequence": "penalties;dry;Top-K;temp", "mirostat": 0, "mirostat_tau": 5.0},
            "",
            {"samplers": ["penalties", "dry", "top_k", "temperature"]},
        ),
        ({"sequence": "top_k"}, "--sampler-seq tm", {"samplers": ["temperature", "min_p"]}),
        (
            {"mirostat": 2, "mirostat_tau": 3.0, "xtc_probability": 0.5, "xtc_threshold": 0.25},
            "--mirostat-lr 0.5 --mirostat 1",
            {"mirostat": 1, "mirostat_tau": 3, "mirostat_eta": 0.5}
            | {"xtc_probability": 0.5, "xtc_threshold": 0.25},
        ),
        (
            {},
            "--dry-multiplier 2 --dry-base 3 --dry-allowed-length 4 --dry-penalty-last-n 5 "
            "--dry-sequence-breaker a --dry-sequence-breaker none --dry-sequence-breaker \\t",
            {"dry_multiplier": 2, "dry_base": 3, "dry_allowed_length": 4, "dry_penalty_last_n": 5}
            | {"dry_sequence_breakers": ["\t"]},
        ),
        (
            {},
            "--typical 0.5 --top-nsigma 2 --dynatemp-range 3 --dynatemp-exp 4 --min-keep 5",
            {"typical_p": 0.5, "top_n_sigma": 2, "min_keep": 5}
            | {"dynatemp_range": 3, "dynatemp_exponent": 4},
        ),
    ],
)
def test_the_server_s_defaults(build_dir, keys, flags, changed):
    with serving_puppet(build_dir, TEMPLATE, *flags.split(), keys=sampling_keys(**keys)) as server:
        found = server.request("/props").json["default_generation_settings"]["params"]
        for name, value in (DEFAULTS | changed).items():
            assert found[name] == pytest.approx(value), name
        assert "warning" not in server.log


@pytest.fixture
def complete(quern, tmp_path):
    def continue_text(keys, *flags):
        model = write_puppet(tmp_path / "model.gguf", TEMPLATE, says="QQQQQQQQ", keys=keys)
        return quern("run", model, "-no-cnv", "-p", "a", "-n", 8, "-s", 1, "-t", 1, *flags)

    return continue_text


def test_run_and_a_request_follow_the_same_order(build_dir, complete):
    hot = sampling_keys(temp=1000.0, top_p=1.0, min_p=0.0, top_k=0)
    flagged = complete({}, "--temp", 1000, "--top-p", 1, "--min-p", 0, "--top-k", 0).raw
    assert complete(hot).raw == flagged != b"aQQQQQQQQ\n"
    assert complete(hot, "--temp", 0).raw == b"aQQQQQQQQ\n"
    with serving_puppet(build_dir, TEMPLATE, says="QQQQ", keys=hot) as server:
        assert server.post("/completion", prompt="a", n_predict=4)["content"] != "QQQQ"
        assert server.post("/completion", prompt="a", n_predict=4, top_k=1)["content"] == "QQQQ"


@pytest.mark.parametrize(
    "keys",
    [
        {"mirostat": 3},
        {"top_a": 0.5},
        {"sequence": "temperature;top_a"},
        {"top_p": "high"},
        {"min_p": -1.0},
        {"temp": float("nan")},
    ],
)
def test_a_setting_that_cannot_be_followed_is_named(complete, keys):
    result = complete(sampling_keys(**keys))
    assert result.out == "aQQQQQQQQ\n"
    assert f"general.sampling.{next(iter(keys))}" in result.err


def test_a_suppressed_token_is_never_generated(build_dir, complete):
    keys, prompt = {"tokenizer.ggml.suppress_tokens": [ord("Q")]}, "Q" * 8
    assert "Q" not in complete(keys, "--temp", 0, "-l", f"{ord('Q')}+inf").out
    with serving_puppet(build_dir, TEMPLATE, says="Q" * 8, start=8, keys=keys) as server:
        # The prompt makes the n-gram drafter guess that token.
        request = {"prompt": prompt, "n_predict": 4, "logit_bias": [["Q", 1e30]]}
        assert ord("Q") not in server.post("/completion", **request)["tokens"]
        answer = server.post("/completion", **request, grammar='root ::= ("Q" | "R"){3}')
        assert answer["content"] == "RRR"
