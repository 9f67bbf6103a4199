"""Gemma 4's assistant as a drafter: it changes no text, and serves only its own model."""

from dataclasses import replace

import numpy as np
import pytest
from assistant_files import PAIRS
from family_files import DECODERS
from family_parts import TOKENS, linear
from mock_hub import REPO, MockHub
from model_files import keys_of, tensors_of
from server_process import serving
from test_drafting import OFF, REPETITIVE, STEADY, counts

ONLY_HEAD = "--spec-type", "mtp"
# The prompt is longer than the window, and the reply passes the ends of several pages.
BASICS = "-no-cnv", "-p", "Once upon a time " * 5, "-n", 220, "-s", 1, "-t", 1, *REPETITIVE, STEADY


def head_was_right(result):
    """Without a head, n-grams would draft, after a warning."""
    return counts(result)[0] > 0 and "MTP head" not in result.err


@pytest.fixture(scope="module")
def files(quern, tmp_path_factory):
    """The model and its assistant as folders, and then as GGUF files."""
    root = tmp_path_factory.mktemp("assistant")
    folders = [one.write(root / f"{i}") for i, one in enumerate(PAIRS["small"])]
    ggufs = root / "m-F32.gguf", root / "mtp-m-F32.gguf"
    for folder, gguf in zip(folders, ggufs, strict=True):
        quern("convert", folder, "--outfile", gguf, "--outtype", "f32")
    return *folders, *ggufs


@pytest.mark.parametrize("flags", [(), ("-ctk", "q8_0", "-ctv", "q8_0", "-ub", 7, "-t", 2)])
def test_run_gives_the_same_text_and_saved_state(quern, files, tmp_path, flags):
    def saving(name, *more):
        cache = "--prompt-cache", tmp_path / name, "--prompt-cache-all"
        return quern("run", files[2], *BASICS, *flags, *cache, *more)

    plain = saving("plain", *OFF)
    for name, head in ("folder", files[1]), ("file", files[3]):
        drafted = saving(name, "-md", head, *ONLY_HEAD)
        assert drafted.raw == plain.raw and "warning" not in drafted.err
        assert 0 < counts(drafted)[0] < counts(drafted)[1]
        assert (tmp_path / name).read_bytes() == (tmp_path / "plain").read_bytes()
    # A restored sequence has no hidden row, and only the pages that its next token sees.
    restored = saving("file", "-md", files[3], *ONLY_HEAD)
    assert restored.raw == plain.raw and head_was_right(restored)


@pytest.mark.threads
def test_serve_gives_the_same_replies(build_dir, files):
    def replies(*flags):
        """Later prompts go back into the earlier ones' cached sequences."""
        with serving(build_dir, files[2], "-np", 2, *REPETITIVE, STEADY, *flags) as server:
            request = {"n_predict": 70, "seed": 1, "ignore_eos": True}
            prompts = [TOKENS[:100]], [TOKENS[:99], TOKENS[:130]], [TOKENS[:1], TOKENS[:64]]
            answers = [server.post("/completion", prompt=[*own, [1]], **request) for own in prompts]
            assert "MTP head" not in server.log
            return [answer for group in answers for answer in group]

    plain, drafted = replies(*OFF), replies("-md", files[3], *ONLY_HEAD)
    assert [one["content"] for one in drafted] == [one["content"] for one in plain]
    assert sum(one["timings"].get("draft_n_accepted", 0) for one in drafted) > 0


def test_queries_make_up_for_balanced_keys(runs, files, tmp_path):
    """An integer cache stores outlying channels scaled down, which only the model knows of."""

    def with_outliers(model, folder):
        """The same scores, from larger keys and smaller queries in one pair of channels."""
        weights = model.weights()
        for name, values in weights.items():
            factor = 64 if "k_norm" in name else 1 / 64 if "q_norm" in name else 1
            values[3 :: max(len(values) // 2, 1)] *= factor
        return model.write(folder, weights)

    def error_of_integers(model, assistant):
        def logits(cache):
            out, ids = tmp_path / "logits.f32", " ".join(map(str, TOKENS[:50]))
            runs.run(
                runs.build_dir / "tests/mtp_logits", model, out, 0, assistant, cache, stdin=ids
            )
            return np.fromfile(out, np.float32)

        return abs(logits("i16") - logits("f32")).max()

    changed = (with_outliers(one, tmp_path / f"{i}") for i, one in enumerate(PAIRS["small"]))
    # Balancing leaves a channel up to 4 times the usual size, in keys, and so it may in queries.
    assert 0 < error_of_integers(*changed) < 16 * error_of_integers(*files[:2]) < 0.5


def test_a_quantized_assistant_drafts(quern, files, tmp_path):
    quern("quantize", files[3], tmp_path / "q.gguf", "Q8_0")
    assert tensors_of(tmp_path / "q.gguf")["nextn.pre_projection.weight"].dtype == np.uint8
    assert keys_of(tmp_path / "q.gguf")["gemma4-assistant.embedding_length_out"] == 128
    drafted = quern("run", files[2], *BASICS, "-md", tmp_path / "q.gguf", *ONLY_HEAD)
    assert drafted.raw == quern("run", files[2], *BASICS, *OFF).raw and head_was_right(drafted)


def test_converting_only_the_head_gives_the_whole_assistant(quern, files, tmp_path):
    quern("convert", files[1], "--mtp", "--outfile", tmp_path / "a.gguf", "--outtype", "f32")
    assert (tmp_path / "a.gguf").read_bytes() == files[3].read_bytes()


def test_an_assistant_is_no_model(quern, files):
    for source in files[1], files[3]:
        for command in ("run", "-p", "a"), ("fit",):
            assert "give it to that model with -md" in quern(*command, source, status=1).err


def larger_vocabulary():
    model = PAIRS["small"][0]
    tables = linear("model.embed_tokens", 320) | linear("model.embed_tokens_per_layer", 320, 160)
    sizes = {"vocab_size": 320, "vocab_size_per_layer_input": 320}
    return replace(model, config=model.config | sizes, tensors=model.tensors | tables)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (DECODERS["gemma3"], "for a gemma4 model of width 128, and this is a gemma3"),
        (PAIRS["experts"][0], "2 KV heads of size 64"),
        (larger_vocabulary(), "vocabulary of 288 tokens, and this model has 320"),
    ],
    ids=["family", "caches", "vocabulary"],
)
def test_another_models_assistant_is_refused(quern, files, tmp_path, model, cause):
    folder = model.write(tmp_path / "model")
    assert cause in quern("run", folder, "-p", "a", "-md", files[3], status=1).err


@pytest.mark.parametrize(
    ("key", "value"), [("hidden_size_per_layer_input", 32), ("enable_moe_block", True)]
)
def test_settings_that_no_assistant_has_are_refused(quern, tmp_path, key, value):
    assistant = PAIRS["small"][1]
    text = assistant.config["text_config"] | {key: value}
    folder = assistant.write(tmp_path / "assistant", text_config=text)
    assert key in quern("convert", folder, "--outfile", tmp_path / "a.gguf", status=1).err


# Heads that are found


@pytest.fixture
def hub(files):
    hub = MockHub()
    hub.files = {path.name: path.read_bytes() for path in files[2:]}
    yield hub
    hub.close()


def test_run_fetches_the_head_only_if_it_is_wanted(quern, hub, tmp_path):
    def run(*flags):
        return quern("run", REPO, *BASICS, *flags, env=hub.environment(tmp_path))

    plain = run("--spec-type", "ngram")
    assert {name for name, _ in hub.downloads} == {"m-F32.gguf"}
    for flags in (), ("--offline",):
        drafted = run(*ONLY_HEAD, *flags)
        assert drafted.raw == plain.raw and head_was_right(drafted)


def test_a_found_head_that_does_not_serve_is_passed_over(quern, hub, tiny_model, tmp_path):
    hub.files["m-F32.gguf"] = tiny_model().read_bytes()
    result = quern("run", REPO, *BASICS, env=hub.environment(tmp_path))
    assert "the MTP head is not used" in result.err and "this is a llama model" in result.err
    assert result.raw == quern("run", tiny_model(), *BASICS).raw


@pytest.mark.parametrize("name", ["m-assistant-F32.gguf", "mtp-m-F32.gguf"])
def test_a_repository_may_hold_only_the_head(quern, hub, files, tmp_path, name):
    hub.files = {name: files[3].read_bytes()}
    for flags in (), ("--offline",):
        head = "-md", REPO, *ONLY_HEAD, *flags
        assert head_was_right(quern("run", files[2], *BASICS, *head, env=hub.environment(tmp_path)))


def test_the_server_uses_a_head_in_the_models_folder(build_dir, files, tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "cache"))
    (tmp_path / "own").mkdir()
    for path in files[2:]:
        (tmp_path / "own" / path.name).symlink_to(path)
    with serving(build_dir, f"--models-dir={tmp_path}", *ONLY_HEAD, *REPETITIVE, STEADY) as server:
        answer = server.post("/completion", model="own", prompt=TOKENS[:9], n_predict=70, seed=1)
        assert "MTP head" not in server.log
    assert answer["timings"]["draft_n_accepted"] > 0
