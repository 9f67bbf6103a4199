#!/usr/bin/env python3
"""Time `quern serve` and llama-server on one model, as their clients see them.

Throughput is the tokens generated for several clients at once, over the time from their first
request to their last token. The other tests have one client. Every round starts each server anew
on loopback, in an order that rotates. The Markdown table gives medians.
"""

import argparse
import json
import random
import shlex
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from local_server import Server, serving
from tool_arguments import model_parser

PATIENCE = 1200
QUESTION = 32  # the tokens that follow a shared prefix
# llama-server fails a reply that is not UTF-8, as a random model's may be. In a byte-level BPE
# vocabulary these tokens are the lone bytes past ASCII.
NO_LONE_BYTES = [[token, False] for token in (*range(94, 188), *range(222, 256))]
SETTINGS = {"ignore_eos": True, "seed": 1, "logit_bias": NO_LONE_BYTES, "cache_prompt": True}
# Its short values keep even a random model moving through the grammar, and it cannot end early.
PERSON = {
    "name": {"type": "string", "maxLength": 24},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "role": {"enum": ["owner", "member", "guest"]},
    "active": {"type": "boolean"},
}
ITEM = {
    "type": "object",
    "properties": PERSON,
    "required": [*PERSON],
    "additionalProperties": False,
}
SCHEMA = {"type": "array", "items": ITEM, "minItems": 64}

Figures = Iterator[tuple[str, float]]


@dataclass(frozen=True)
class Timing:
    first: float  # seconds until the first token
    rest: float  # and from there to the last


def tokens(rng: random.Random, count: int) -> list[int]:
    return rng.choices(range(3, 256), k=count)


def complete(server: Server, prompt: list[int], count: int, **more: object) -> Timing:
    body = {"prompt": prompt, "n_predict": count, "stream": True} | SETTINGS | more
    start = time.monotonic()
    with server.ask("/completion", body) as response:
        if response.status != 200:
            raise ConnectionError(f"it answered {response.status}: {response.read()[:300]!r}")
        events = [(time.monotonic(), line) for line in response if line.startswith(b"data: {")]
    last = json.loads(events[-1][1].removeprefix(b"data: ")) if events else {}
    if (last.get("tokens_evaluated"), last.get("tokens_predicted")) != (len(prompt), count):
        raise ConnectionError(f"it did not generate {count} tokens: {str(last)[:300]}")
    return Timing(events[0][0] - start, events[-1][0] - events[0][0])


def time_throughput(server: Server, args: argparse.Namespace, rng: random.Random) -> Figures:
    prompts = [tokens(rng, args.prompt) for _ in range(args.clients)]
    with ThreadPoolExecutor(args.clients) as clients:
        start = time.monotonic()
        timings = list(clients.map(lambda text: complete(server, text, args.generate), prompts))
        seconds = time.monotonic() - start
    yield f"{args.clients} clients, tokens/s", args.clients * args.generate / seconds
    waits = [1000 * timing.first for timing in timings]
    yield f"{args.clients} clients, median first token, ms", statistics.median(waits)
    yield f"{args.clients} clients, last first token, ms", max(waits)


def time_prefix(server: Server, args: argparse.Namespace, rng: random.Random) -> Figures:
    prefix = tokens(rng, args.prefix)
    cold, warm = (complete(server, prefix + tokens(rng, QUESTION), 1).first for _ in range(2))
    yield "first token, cold, ms", 1000 * cold
    yield f"first token, {args.prefix} cached, ms", 1000 * warm
    yield "cold / cached", cold / warm


def time_schema(server: Server, args: argparse.Namespace, rng: random.Random) -> Figures:
    def seconds(**more: object) -> float:
        return complete(server, tokens(rng, QUESTION), args.generate, **more).rest

    # llama-server refuses to ignore the end of a reply that has a grammar.
    constrained = {"json_schema": SCHEMA, "ignore_eos": False}
    # In this order a machine that slows steadily favours neither.
    free, held = seconds(), seconds(**constrained)
    held, free = held + seconds(**constrained), free + seconds()
    yield "no schema, tokens/s", 2 * (args.generate - 1) / free
    yield "schema, tokens/s", 2 * (args.generate - 1) / held
    yield "cost of the schema, %", 100 * (1 - free / held)


TESTS = {"throughput": time_throughput, "prefix": time_prefix, "schema": time_schema}


def measure(command: list[str], test: str, args: argparse.Namespace, seed: int) -> Figures:
    """llama-server divides its context among its slots, so each test gets a server to fit it."""
    slots = args.clients if test == "throughput" else 1
    prompt = {"throughput": args.prompt, "prefix": args.prefix}.get(test, 0)
    context = slots * (prompt + QUESTION + args.generate)
    flags = ["-m", args.model, "-t", args.threads, "-np", slots, "-c", context]
    rng = random.Random(seed)
    with serving([*command, *flags], PATIENCE) as server:
        complete(server, tokens(rng, QUESTION), 2)  # so that the weights are in memory
        yield from TESTS[test](server, args, rng)


def parse_arguments() -> argparse.Namespace:
    parser = model_parser(__doc__, "a GGUF file")
    add = parser.add_argument
    add("--peer", action="append", default=[], help="a llama-server and any flags; may be repeated")
    add("--tests", nargs="+", choices=TESTS, default=[*TESTS], help="which to run")
    add("--clients", type=int, default=8, help="for throughput")
    add("-p", "--prompt", type=int, default=512, help="tokens from each of them")
    add("-n", "--generate", type=int, default=128, help="tokens in a reply")
    add("--prefix", type=int, default=4000, help="tokens that two prompts share")
    add("-t", "--threads", type=int, default=2, help="for every server")
    add("--rounds", type=int, default=3, help="how often every server runs")
    args = parser.parse_args()
    if (
        min(args.clients, args.prompt, args.prefix, args.threads, args.rounds, args.generate - 1)
        < 1
    ):
        parser.error("a reply needs two tokens, and every other count must be at least 1")
    return args


def main() -> None:
    args = parse_arguments()
    # A random model may repeat itself, and drafts would profit by that.
    ours = [args.quern, "serve", "--spec-type", "none"]
    commands = {"Quern": ours} | {peer: shlex.split(peer) for peer in args.peer}
    names = list(commands)
    samples: dict[str, dict[str, list[float]]] = {}
    for number in range(args.rounds):
        first = number % len(names)
        for test in args.tests:
            for name in names[first:] + names[:first]:
                for figure, value in measure(commands[name], test, args, number):
                    samples.setdefault(figure, {}).setdefault(name, []).append(value)
                    print(f"round {number + 1}, {name}, {figure}: {value:.1f}", file=sys.stderr)
    print("|", " | ".join(["test", *names]), "|\n| --- |" + " ---: |" * len(names))
    for figure, values in samples.items():
        medians = (f"{statistics.median(values[name]):.1f}" for name in names)
        print("|", " | ".join([figure, *medians]), "|")


if __name__ == "__main__":
    main()
