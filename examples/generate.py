#!/usr/bin/env python3
"""Continues a text, through ctypes and nothing else.

    python3 generate.py HuggingFaceTB/SmolLM2-135M-Instruct "Once upon a time"

If the library is not installed, name its folder in LD_LIBRARY_PATH.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from ctypes import (
    CDLL,
    POINTER,
    Structure,
    byref,
    c_bool,
    c_char,
    c_char_p,
    c_float,
    c_int,
    c_int32,
    c_size_t,
    c_uint64,
    c_void_p,
    pointer,
    string_at,
)
from typing import Any

ADD_SPECIAL = 1
MOST_TOKENS = 64
Tokens, Size = POINTER(c_int32), POINTER(c_size_t)


class Error(Structure):
    _fields_ = (("message", c_char * 1024), ("out_of_memory", c_bool), ("reserved", c_uint64 * 4))


class Input(Structure):
    _fields_ = (
        ("sequence", c_void_p),
        ("tokens", Tokens),
        ("count", c_size_t),
        ("logit_rows", c_size_t),
    )


class SamplerOptions(Structure):
    _fields_ = (
        ("seed", c_uint64),
        ("temperature", c_float),
        ("top_k", c_int32),
        ("top_p", c_float),
        ("min_p", c_float),
        ("repeat_penalty", c_float),
        ("presence_penalty", c_float),
        ("frequency_penalty", c_float),
        ("penalty_window", c_int32),
        ("ignore_eos", c_bool),
        ("biases", c_void_p),
        ("bias_count", c_size_t),
        ("other_samplers", c_uint64 * 10),
        ("reply_start", c_uint64),
        ("reserved", c_uint64 * 5),  # needed, since the library reads it
    )


# Each function's result and arguments. Without them, ctypes would cut pointers to 32 bits.
Handle, Failure = c_void_p, POINTER(Error)
SIGNATURES: dict[str, list[Any]] = {
    "quern_free": [None, c_void_p],
    "quern_model_open": [Handle, c_char_p, c_void_p, Failure],
    "quern_model_free": [None, Handle],
    "quern_model_tokenizer": [Handle, Handle],
    "quern_tokenize": [c_bool, Handle, c_char_p, c_size_t, c_int, POINTER(Tokens), Size, Failure],
    "quern_token_text": [c_void_p, Handle, c_int32, Size],
    "quern_token_ends_reply": [c_bool, Handle, c_int32],
    "quern_context_new": [Handle, Handle, c_void_p, Failure],
    "quern_context_free": [None, Handle],
    "quern_sequence_new": [Handle, Handle, Failure],
    "quern_sequence_free": [None, Handle],
    "quern_sequence_tokens": [Tokens, Handle, Size],
    "quern_step": [c_bool, Handle, POINTER(Input), c_size_t, Failure],
    "quern_logits": [POINTER(c_float), Handle, c_size_t],
    "quern_model_sampling": [SamplerOptions, Handle],
    "quern_sampler_new": [Handle, Handle, POINTER(SamplerOptions), Failure],
    "quern_sampler_free": [None, Handle],
    "quern_sample": [c_int32, Handle, POINTER(c_float), Tokens, c_size_t],
}
lib = CDLL("libquern.so.0")
for name, (result, *arguments) in SIGNATURES.items():
    getattr(lib, name).restype, getattr(lib, name).argtypes = result, arguments


def checked(function: Any, *arguments: object) -> Any:
    """Calls a function whose last argument is a quern_error."""
    error = Error()
    if not (value := function(*arguments, error)):
        raise RuntimeError(error.message.decode(errors="replace"))
    return value


def generate(source: bytes, text: bytes) -> Iterator[bytes]:
    """Yields each token's bytes, which may be part of a character."""
    with ExitStack() as cleanup:
        model = checked(lib.quern_model_open, source, None)
        cleanup.callback(lib.quern_model_free, model)
        context = checked(lib.quern_context_new, model, None)
        cleanup.callback(lib.quern_context_free, context)
        sequence = checked(lib.quern_sequence_new, context)
        cleanup.callback(lib.quern_sequence_free, sequence)
        tokenizer = lib.quern_model_tokenizer(model)
        prompt, count, size = Tokens(), c_size_t(), c_size_t()
        checked(lib.quern_tokenize, tokenizer, text, len(text), ADD_SPECIAL, byref(prompt), count)
        cleanup.callback(lib.quern_free, prompt)
        sampling = lib.quern_model_sampling(model)
        sampling.seed, sampling.reply_start = 1, count.value
        sampler = checked(lib.quern_sampler_new, model, sampling)
        cleanup.callback(lib.quern_sampler_free, sampler)

        step = Input(sequence, prompt, count, logit_rows=1)
        for _ in range(MOST_TOKENS):
            checked(lib.quern_step, context, step, 1)
            history = lib.quern_sequence_tokens(sequence, count)
            token = lib.quern_sample(sampler, lib.quern_logits(context, 0), history, count)
            if lib.quern_token_ends_reply(tokenizer, token):
                return
            start = lib.quern_token_text(tokenizer, token, size)
            yield string_at(start, size.value)
            step.tokens, step.count = pointer(c_int32(token)), 1


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(f"usage: {sys.argv[0]} MODEL TEXT")
    try:
        for piece in generate(*map(os.fsencode, sys.argv[1:])):
            sys.stdout.buffer.write(piece)
            sys.stdout.flush()
    except RuntimeError as error:
        sys.exit(f"error: {error}")
    print()


if __name__ == "__main__":
    main()
