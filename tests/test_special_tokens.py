"""The tokens that a file gives a role: those that end a reply, and those never to be generated."""

import json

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
