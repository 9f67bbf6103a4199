"""The tokens that a file gives a role: those that end a reply, and those never to be generated."""

import json

import pytest
from model_files import keys_of
from tokenizer_files import bpe_keys, byte_level_bpe, model_folder, write_vocabulary


def test_suppressed_tokens_come_from_the_generation_config(text, tmp_path):
    folder = model_folder(tmp_path, byte_level_bpe())
    assert text.ask(folder, [["suppressed"]]) == [[]]
    (folder / "generation_config.json").write_text(json.dumps({"suppress_tokens": [7, 300]}))
    converted = text.convert(folder)
    assert keys_of(converted)["tokenizer.ggml.suppress_tokens"] == [7, 300]
    assert text.ask(folder, [["suppressed"]]) == text.ask(converted, [["suppressed"]]) == [[7, 300]]


def test_a_suppressed_id_outside_the_vocabulary_is_passed_over(text, tmp_path):
    keys = bpe_keys(byte_level_bpe()) | {"suppress_tokens": [-1, 5, 10**6]}
    path = write_vocabulary(tmp_path / "v.gguf", model="gpt2", pre="gpt-2", **keys)
    assert text.ask(path, [["suppressed"]]) == [[5]]


def ends_among(text, path, markers, kind=3, **keys):
    """Which of these tokens, all of one type, end a reply. Their ids count from 0."""
    tokens = [*markers, "a"]
    keys |= {"tokens": tokens, "token_type": [kind] * len(markers) + [1], "merges": ["a a"]}
    [ends] = text.ask(
        write_vocabulary(path / "v.gguf", model="gpt2", pre="gpt-2", **keys), [["ends"]]
    )
    return [tokens[id] for id in ends]


@pytest.mark.parametrize(
    "key", ["eos_token_id", "eot_token_id", "eom_token_id", "fim_sep_token_id", "eos_token_ids"]
)
def test_the_files_ids_end_a_reply(text, tmp_path, key):
    value = [1, 10**6] if key.endswith("s") else 1
    assert ends_among(text, tmp_path, ["<go>", "<done>"], **{key: value}) == ["<done>"]


@pytest.mark.parametrize(
    ("ending", "others"),
    [
        ("<|end|> <|eot|> [EOS] [e~[ <|file_sep|> </s>", "<|EOT|> <|end_of_turn|> <|fim_prefix|>"),
        ("<|return|> <|call|>", "<|end|> <|start|>"),
        ("<|calls|> <|flush|>", "<|end|>"),
        ("<|return|> <|end|>", ""),
        ("<turn|> <|tool_response>", "</s>"),
    ],
)
def test_names_end_a_reply_as_in_llama_cpp(text, tmp_path, ending, others):
    assert ends_among(text, tmp_path, f"{ending} {others}".split()) == ending.split()


@pytest.mark.parametrize("kind", [1, 4])
def test_a_marker_with_the_wrong_type_ends_a_reply_but_a_tag_of_html_does_not(text, tmp_path, kind):
    assert ends_among(text, tmp_path, ["<end_of_turn>", "</s>"], kind) == ["<end_of_turn>"]
