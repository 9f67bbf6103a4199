"""Each flag or field that can change an answer, or what is exposed, works or says it does not."""

import json
import stat

import pytest
from puppet import END, serving_puppet, write_puppet
from server_fixtures import HELLO
from server_process import serving

TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"
LONG = "many words " * 10


@pytest.fixture(scope="module")
def server(build_dir):
    with serving_puppet(
        build_dir, TEMPLATE, says="one<|c|> two\nsix", control=["<|c|>"]
    ) as running:
        yield running


def said(server, **body):
    return server.post("/completion", **{"prompt": "a", "temperature": 0, **body})["content"]


def reused(server, prompt=LONG, **body):
    return server.post("/completion", prompt=prompt, n_predict=1, **body)["timings"]["cache_n"]


@pytest.mark.parametrize("shape", ["tiny-llama", "tiny-qwen35"])
def test_a_request_chooses_its_use_of_the_cache(build_dir, tiny_model, tmp_path, shape):
    folder = tmp_path / "cache"
    with serving(build_dir, tiny_model(shape), "--cache-dir", folder) as server:
        assert [reused(server, cache_salt="mine") for _ in range(2)] == [0, 0]
    assert not list(folder.iterdir())
    with serving(build_dir, tiny_model(shape), "--cache-dir", folder) as server:
        assert reused(server, cache_salt="mine") == reused(server) == 0
        assert reused(server) > 0
        assert reused(server, cache_prompt=False) == reused(server, cache_salt="mine") == 0
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}


def test_flags_turn_the_cache_and_routes_off(build_dir, server, tmp_path, monkeypatch):
    paths = "/", "/slots", "/metrics", "/props"
    assert [server.request(path).status for path in paths] == [200] * 4
    flags = "--no-webui", "--no-slots", "--no-metrics", "--no-cache-prompt"
    variables = "UI", "ENDPOINT_SLOTS", "ENDPOINT_METRICS", "CACHE_PROMPT"
    for given in flags, ():
        with serving_puppet(build_dir, TEMPLATE, *given, "--cache-dir", tmp_path) as closed:
            assert [closed.request(path).status for path in paths] == [404, 501, 501, 200]
            assert [reused(closed), reused(closed)] == [0, 0]
            assert reused(closed, cache_prompt=True) > 0
            assert reused(closed, cache_prompt=1) > reused(closed, cache_prompt=0) == 0
        assert not list(tmp_path.iterdir())
        for name in variables:
            monkeypatch.setenv(f"LLAMA_ARG_{name}", "0")


def test_a_reverse_prompt_is_the_default_stop_string(build_dir):
    with serving_puppet(build_dir, TEMPLATE, "-r", r"\ns", says="one two\nsix.") as server:
        assert said(server) == said(server, stop=[]) == "one two"
        assert said(server, stop=".") == "one two\nsix"


def test_fields_that_shape_a_reply(server):
    assert said(server) == "one two\nsix"
    assert said(server, skip_special_tokens=False).startswith("one<|c|> two")
    assert len(server.post("/completion", prompt="a", n_cmpl=3)) == 3
    assert "completion_probabilities" in server.post("/completion", prompt="a", logprobs=2)
    hot = {"temperature": 1000, "top_k": 0, "top_p": 1, "min_p": 0, "n_predict": 3}
    assert said(server, **hot) != "one" == said(server, **hot, samplers=["top_k", "min_p"])


def test_stop_tokens_end_a_reply_and_bad_ones_are_refused(server):
    assert said(server, stop_token_ids=[1 << 40, 128009, END + 1]) == "one"
    for bad in [-1], ["a"], 5, [1] * 257:
        assert server.request("/completion", {"prompt": "a", "stop_token_ids": bad}).status == 400


def test_a_reply_has_its_least_length_unless_its_grammar_ends(server):
    tokens = server.post(
        "/completion", prompt="a", temperature=0, min_tokens=20, return_tokens=True
    )["tokens"]
    assert tokens.index(END) == 20
    assert said(server, min_tokens=20, grammar='root ::= "ab"', temperature=1) == "ab"


@pytest.mark.parametrize(
    ("body", "text"),
    [
        ({"guided_choice": ['"é"\n\t\\']}, '"é"\n\t\\'),
        ({"structured_outputs": {"choice": ["zero", "one"]}}, "one"),
        ({"guided_json": {"const": True}}, "true"),
        ({"structured_outputs": {"json": '{"const": true}'}}, "true"),
        ({"guided_grammar": 'root ::= "x"'}, "x"),
        ({"guided_json": {}, "guided_regex": None, "guided_grammar": ""}, "one two\nsix"),
    ],
)
def test_vllm_s_constraints(server, body, text):
    assert said(server, **body).strip(" ") == text


def test_only_a_strict_schema_is_refused_for_what_it_cannot_enforce(server):
    schema = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
    for strict, status in ({}, 200), ({"strict": False}, 200), ({"strict": True}, 400):
        inner = {"name": "n", "schema": schema, **strict}
        chat = {"messages": HELLO, "response_format": {"type": "json_schema", "json_schema": inner}}
        responses = {"input": "a", "text": {"format": {"type": "json_schema", **inner}}}
        for path, body in ("/v1/chat/completions", chat), ("/v1/responses", responses):
            assert server.request(path, {**body, "max_tokens": 1}).status == status


@pytest.mark.parametrize(
    "body",
    [
        {"adaptive_target": 0.5},
        {"top_a": 0.5},
        {"samplers": "tk?"},
        {"prompt_logprobs": 0},
        {"truncate_prompt_tokens": 5},
        {"include_reasoning": False},
        {"min_tokens": 1, "stop": "x"},
    ],
)
def test_an_ignored_field_is_named_in_each_answer_and_once_in_the_log(server, body):
    name = next(iter(body))
    for stream in False, True:
        request = {"messages": HELLO, "max_tokens": 2, "stream": stream, **body}
        answer = server.request("/v1/chat/completions", request)
        assert (answer.status, answer.headers["Quern-Ignored"]) == (200, name)
    assert server.log.count(f"'{name}' is ignored") == 1


@pytest.mark.parametrize(
    "body",
    [
        {"allowed_token_ids": [0]},
        {"bad_words": ["one"]},
        {"guided_regex": "a+"},
        {"grammar_lazy": True},
        {"modalities": ["text", "audio"]},
    ],
)
def test_a_field_that_an_answer_cannot_go_without_is_refused(server, body):
    answer = server.request("/v1/completions", {"prompt": "a", **body})
    assert answer.status == 400
    assert f"'{next(iter(body))}' is not supported" in answer.text


def test_neutral_values_pass_in_silence(server):
    neutral = """{"dry_multiplier": 0, "dry_base": 1.75, "mirostat": 0, "mirostat_tau": 5,
        "typical_p": 1.0, "top_n_sigma": -1, "xtc_probability": 0.0, "dynatemp_range": 0,
        "adaptive_target": -1, "min_keep": 0, "lora": [{"id": 0, "scale": 0}], "bad_words": [],
        "samplers": ["penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc",
        "temperature"], "modalities": ["text"], "n": 1, "best_of": 1, "suffix": null, "user": "me",
        "use_beam_search": false, "grammar_lazy": false, "t_max_predict_ms": -1, "store": false}"""
    answer = server.request("/v1/chat/completions", {"messages": HELLO, **json.loads(neutral)})
    assert (answer.status, answer.headers["Quern-Ignored"]) == (200, None)


def test_run_and_serve_both_give_one_bos(build_dir, quern, tmp_path):
    options = {"keys": {"tokenizer.ggml.add_bos_token": True}}
    model = write_puppet(tmp_path / "model.gguf", TEMPLATE, **options)
    prompt = "<|endoftext|>ab"
    result = quern("run", model, "-no-cnv", "-p", prompt, "-n", 0, "--verbose-prompt")
    assert "the prompt has 3 tokens" in result.err
    with serving(build_dir, model) as server:
        assert server.post("/completion", prompt=prompt)["tokens_evaluated"] == 3
        bare = server.post("/completion", prompt="ab", add_special_tokens=False)
        assert bare["tokens_evaluated"] == 2
