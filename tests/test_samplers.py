"""Each sampler draws as llama-server does, and a seed gives one reply however it is made."""

import contextlib
import itertools
import json
import socket
import string
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from model_files import random_weights, write_folder
from server_process import Server, serving, wait_until
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

# Only ASCII, since llama-server lists no probabilities for a part of a character.
LETTERS = [chr(code) for code in range(33, 127)]
PAIRS = [*itertools.product("abc:*", string.ascii_letters)][: 287 - len(LETTERS)]
TOKENS = [*LETTERS, *map("".join, PAIRS)]
PROMPT = [TOKENS.index(letter) for letter in "xyzw:xyzwxy1zwxyzw"]

ALL = {"top_k": 0, "top_p": 1, "min_p": 0}
# The biases make a reply repeat itself, among tokens that hold breakers and parts of them.
FEW = {"logit_bias": [[TOKENS.index(token), 12] for token in ("x", "y", "z", ":a", "ax", "1")]}
DRY = {"dry_multiplier": 0.8, "dry_penalty_last_n": 64, **FEW}
SETTINGS = {
    "defaults": {},
    "typical": {"typical_p": 0.6},
    "typical of all": {"typical_p": 0.3, "min_keep": 4, **ALL, "samplers": "yk", "top_k": 200},
    "top-n-sigma": {"top_n_sigma": 0.7},
    "top-n-sigma of a list": {"top_n_sigma": 2, "samplers": "ksmt"},
    "XTC": {"xtc_probability": 1, "xtc_threshold": 0.08},
    "XTC that must keep": {"xtc_probability": 1, "top_k": 4, "min_keep": 3},
    "dynamic temperature": {"dynatemp_range": 0.7, "dynatemp_exponent": 1.5},
    "dynamic from 0": {"temperature": 0, "dynatemp_range": 2},
    "min_keep of top-p": {"top_k": 0, "top_p": 0.3, "min_p": 0, "min_keep": 5},
    "min_keep of min-p": {**ALL, "min_p": 0.4, "min_keep": 3},
    "DRY": DRY,
    "DRY's settings": {**DRY, "dry_base": 1.3, "dry_allowed_length": 1, "dry_penalty_last_n": 20},
    "DRY's breakers": {**DRY, "dry_sequence_breakers": ["xy", "1"], "dry_allowed_length": 0},
    "temperature first": {"temperature": 2, "samplers": ["temperature", "min_p", "top_p"]},
    "penalties late": {**DRY, "repeat_penalty": 1.2, "presence_penalty": 0.5, "samplers": "ktedp"},
    "infill": {
        "samplers": ["temperature", "top_k", "infill"],
        "temperature": 4,
        "top_k": 7,
        "logit_bias": [
            [TOKENS.index(token), 30] for token in ["a", "ax", "ay", "b", "bc", "bd", "x"]
        ],
    },
    "Mirostat 1": {"mirostat": 1, "mirostat_tau": 4, "temperature": 1.5},
    "Mirostat 2": {"mirostat": 2, "mirostat_tau": 4, "mirostat_eta": 0.2, "temperature": 1.5},
}


@pytest.fixture(scope="module")
def model(quern, tmp_path_factory):
    """In F32, so that two engines' logits agree, and with logits as far apart as trained ones."""
    weights = random_weights()
    weights["model.norm.weight"] = np.full(64, 1.5, np.float16)
    weights["lm_head.weight"][len(TOKENS)] = 0
    folder = write_folder(tmp_path_factory.mktemp("samplers"), weights)
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(TOKENS)}, PAIRS))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    quern("convert", folder, "--outfile", folder / "f32.gguf", "--outtype", "f32")
    return folder / "f32.gguf"


@pytest.fixture(scope="module")
def server(build_dir, model):
    with serving(build_dir, model, "-ctk", "f32", "-ctv", "f32", "--spec-type", "none") as running:
        yield running


@pytest.fixture(scope="module")
def reference(llama_cpp, model, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} -t 1 -np 1 -ctk f32 -ctv f32 -fa off".split()
    path = tmp_path_factory.mktemp("llama") / "log"
    with path.open("w") as log:
        process = subprocess.Popen([llama_cpp("server"), "-m", model, *flags], stderr=log)
    running = Server(process, path)
    running.port = port

    def is_ready():
        assert process.poll() is None, running.log
        with contextlib.suppress(ConnectionError):
            return running.request("/health").status == 200

    try:
        wait_until(is_ready, "llama-server")
        yield running
    finally:
        process.kill()
        process.wait()


def complete(server, **body):
    usual = {"prompt": PROMPT, "n_predict": 48, "seed": 3, "return_tokens": True}
    return server.post("/completion", **usual | body)


def steps(server, body):
    return [
        (step["id"], {choice["id"]: choice["prob"] for choice in step["top_probs"]})
        for step in complete(server, **body)["completion_probabilities"]
    ]


@pytest.mark.full
@pytest.mark.parametrize("name", SETTINGS)
def test_tokens_and_probabilities_are_llama_cpp_s(server, reference, name):
    body = {**SETTINGS[name], "n_probs": 20, "post_sampling_probs": True}
    tokens = []
    while len(tokens) < 48:
        body |= {"prompt": PROMPT + tokens, "n_predict": 48 - len(tokens)}
        ours, theirs = steps(server, body), steps(reference, body)
        for (token, found), (their_token, expected) in zip(ours, theirs, strict=True):
            assert found == pytest.approx(expected, abs=1e-4)
            assert token == their_token
            tokens.append(token)
            # Before 1.0, llama.cpp drew no number for a token that was certain.
            if len(found) == 1:
                break
    plain = complete(server, logit_bias=body.get("logit_bias", []))
    assert (plain["tokens"] == complete(server, **SETTINGS[name])["tokens"]) == (name == "defaults")


@pytest.mark.full
def test_the_defaults_are_llama_cpp_s(server, reference):
    ours, theirs = (
        running.request("/props").json["default_generation_settings"]["params"]
        for running in (server, reference)
    )
    # Before 1.0, DRY searched the whole context.
    names = ours.keys() & theirs.keys() - {"seed", "dry_penalty_last_n"}
    assert len(names) > 20
    for name in names:
        assert ours[name] == pytest.approx(theirs[name]), name


def test_infill_ends_a_reply_when_the_model_is_unsure(server):
    unsure = {"samplers": "tki", "temperature": 100, "top_k": 12, "n_predict": 3}
    assert complete(server, **unsure)["tokens"] == [len(TOKENS)]
    assert complete(server, **unsure, grammar="root ::= [^ ]{9}")["stop_type"] == "limit"


STATEFUL = [
    {**FEW, "mirostat": 1, "mirostat_tau": 1},
    {**FEW, "mirostat": 2, "mirostat_tau": 1},
    {**FEW, "mirostat": 2, "mirostat_tau": 2, "grammar": "root ::= [^y]+"},
    {**DRY, "dry_multiplier": 0.05, "xtc_probability": 0.3, "dynatemp_range": 0.5},
    {**FEW, "typical_p": 0.8, "top_n_sigma": 1, "grammar": "root ::= [xyz]+"},
]


@pytest.mark.parametrize("how", ["n-grams", "a draft model", "a full context"])
def test_a_seed_gives_one_reply(build_dir, server, model, how):
    flags, counted = {
        "n-grams": ([], "spec_decode_num_draft_tokens_total"),
        "a draft model": (
            ["-md", model, "--quant-draft", "Q4_0", "--spec-type", "draft", "--draft-min", 4],
            "spec_decode_num_draft_tokens_total",
        ),
        "a full context": (["-c", 256], "pauses_total"),
    }[how]

    def tokens(running, body):
        return complete(running, n_predict=200, **body)["tokens"]

    expected = [tokens(server, body) for body in STATEFUL]
    with serving(
        build_dir, model, "-ctk", "f32", "-ctv", "f32", "--draft-assume-costs", *flags
    ) as other:
        assert [tokens(other, body) for body in STATEFUL] == expected
        with ThreadPoolExecutor(len(STATEFUL)) as pool:
            assert list(pool.map(lambda body: tokens(other, body), STATEFUL)) == expected
        assert other.metric(counted) > 0


def test_run_takes_the_same_settings(quern, server, model):
    flags = "--mirostat 2 --mirostat-ent 4 --mirostat-lr 0.2 --temp 1.5 -ctk f32 -ctv f32 -t 1"
    prompt = "-no-cnv", "--no-display-prompt", "-p", "xyz", "-n", 48, "-s", 3
    expected = complete(server, **SETTINGS["Mirostat 2"], prompt="xyz")["content"]
    assert quern("run", model, *prompt, *flags.split()).out == expected + "\n"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"mirostat": 3}', "Mirostat's version cannot be 3"),
        ('{"typical_p": -1}', "typical-p cannot be -1"),
        ('{"min_keep": "2"}', "'min_keep'"),
        ('{"dry_sequence_breakers": "a"}', "'dry_sequence_breakers'"),
        ('{"dry_sequence_breakers": [1]}', "must hold strings"),
        ('{"dry_sequence_breakers": ["a\\u0000"]}', "must hold strings"),
        (json.dumps({"dry_sequence_breakers": TOKENS[:65]}), "at most 64 distinct"),
        (json.dumps({"dry_sequence_breakers": ["a" * 65]}), "more than the limit of 64"),
    ],
)
def test_a_bad_setting_is_refused(server, body, cause):
    answer = server.request("/completion", {"prompt": "x", "dry_multiplier": 1, **json.loads(body)})
    assert answer.status == 400
    assert cause in answer.text
