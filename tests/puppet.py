"""A tiny GPT-2 that says what a test wants, since its positions alone choose its tokens."""

import contextlib
import tempfile
from pathlib import Path

import gguf
import numpy as np
from model_files import finish
from server_process import serving

WIDTH = 32
END = 256


def vocabulary(control, added):
    """A token for each byte, the end of a text, the markers, and the one merge that BPE needs."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    letters = [chr(byte if byte in shown else 256 + hidden.index(byte)) for byte in range(256)]
    tokens = [*letters, "<|endoftext|>", *control, *added, letters[0] * 2]
    return tokens, [1] * 256 + [3] * (1 + len(control)) + [4] * len(added) + [1]


def token_ids(text, markers):
    ids = []
    while text:
        marker = next((marker for marker in markers if text.startswith(marker)), None)
        ids += [END + markers.index(marker)] if marker else text[0].encode()
        text = text[len(marker or "x") :]
    return ids


def write_puppet(path, template, says="", start=1, control=(), added=(), context=2048, keys=None):
    """After any prompt of `start` tokens, the model writes `says` and ends.

    `says` may also be a dict from such lengths to texts, for a chat of several turns. `control`
    and `added` are tokens of those kinds, with ids from 257, and `keys` are more GGUF keys.
    """
    tokens, kinds = vocabulary(control, added)
    random = np.random.default_rng(1)
    codes = random.permuted(np.tile(np.float32([9, -9]), (len(tokens), WIDTH // 2)), axis=1)
    script = np.full(context, END)
    for length, text in (says if isinstance(says, dict) else {start: says}).items():
        ids = token_ids(text, tokens[END:-1])[: context - length + 1]
        script[length - 1 : length - 1 + len(ids)] = ids

    writer = gguf.GGUFWriter(path, "gpt2")
    writer.add_context_length(context)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_eps(1e-5)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([f"{tokens[0]} {tokens[0]}"])
    writer.add_bos_token_id(END)
    writer.add_eos_token_id(END)
    writer.add_add_bos_token(False)
    if template:
        writer.add_chat_template(template)
    for key, value in (keys or {}).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))

    writer.add_tensor("token_embd.weight", np.zeros_like(codes))
    writer.add_tensor("position_embd.weight", codes[script])
    writer.add_tensor("output.weight", codes)
    for name in "output_norm", "blk.0.attn_norm", "blk.0.ffn_norm":
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))
        writer.add_tensor(f"{name}.bias", np.zeros(WIDTH, np.float32))
    for name, rows in ("attn_qkv", 3), ("attn_output", 1), ("ffn_up", 1), ("ffn_down", 1):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((rows * WIDTH, WIDTH), np.float32))
        writer.add_tensor(f"blk.0.{name}.bias", np.zeros(rows * WIDTH, np.float32))
    finish(writer)
    return path


@contextlib.contextmanager
def serving_puppet(build_dir, template, *flags, **options):
    """Yields the Server of a puppet. The options are those of write_puppet."""
    with tempfile.TemporaryDirectory() as folder:
        model = write_puppet(Path(folder, "puppet.gguf"), template, **options)
        with serving(build_dir, model, *flags) as server:
            yield server


@contextlib.contextmanager
def saying(build_dir, template, says, request, *flags, **options):
    """Yields the Server of a puppet that answers this chat request with `says`."""
    with serving_puppet(build_dir, template, *flags, **options) as server:
        answer = server.post("/v1/chat/completions", **{**request, "max_tokens": 1})
    start = answer["usage"]["prompt_tokens"]
    with serving_puppet(build_dir, template, *flags, says=says, start=start, **options) as server:
        yield server
