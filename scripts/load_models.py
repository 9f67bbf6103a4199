#!/usr/bin/env python3
"""Start `quern serve` on a folder of models, within a memory limit, and keep it busy for a time.

Clients move from model to model, with short requests of every kind, long prompts, several choices,
large bodies and hang-ups. The run fails if a request fails, a seeded reply changes, or the peak of
resident memory passes the limit. Needs Linux, for /proc.
"""

import argparse
import json
import random
import re
import shlex
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from load_server import CHAT, Request, WrongAnswer, check_answer, sound_request
from local_server import NETWORK_ERRORS, Server, serving
from tool_arguments import QUERN

Replies = dict[str, list[bytes]]


def heavy_request(rng: random.Random, tokens: int) -> Request:
    seed = rng.randrange(1000)
    prompt = random.Random(seed).choices(range(3, 256), k=rng.choice([tokens // 4, tokens]))
    requests: list[Request] = [
        ("/v1/completions", {"prompt": prompt}),
        ("/v1/completions", {"prompt": prompt, "n": 8}),
        ("/v1/embeddings", {"input": [prompt, *([seed % 256, i] for i in range(16))]}),
        ("/tokenize", {"content": "many words " * 10 * tokens}),
        (CHAT, {"messages": [{"role": "user", "content": f"Count from {seed}."}], "n": 4}),
    ]
    path, body = rng.choice(requests)
    return path, body | {"seed": seed, "max_tokens": 16}


def hang_up(server: Server, model: str) -> None:
    body = {"model": model, "prompt": "a", "ignore_eos": True, "stream": True}
    with server.ask("/v1/completions", body) as response:
        if not response.readline().startswith(b"data: {"):
            raise WrongAnswer(f"a stream began with status {response.status}")


def keep_busy(
    server: Server, models: list[str], args: argparse.Namespace, client: int, replies: Replies
) -> Counter[str]:
    """Counts the requests that each model answered, and the faults."""
    rng, counts = random.Random(client), Counter[str]()
    model, deadline = models[client % len(models)], time.monotonic() + args.seconds
    while time.monotonic() < deadline:
        try:
            kind = rng.random()
            if kind < 0.1:
                hang_up(server, model)
            else:
                path, body = heavy_request(rng, args.prompt) if kind < 0.3 else sound_request(rng)
                check_answer(server, path, body | {"model": model}, replies)
            counts[model] += 1
        except (WrongAnswer, ValueError, *NETWORK_ERRORS) as error:
            counts[f"failed: {error!r}"] += 1
        model = rng.choice(models) if rng.random() < 0.3 else model
    return counts


def loaded_models(server: Server) -> set[str]:
    with server.ask("/v1/models") as response:
        return {m["id"] for m in json.load(response)["data"] if m["status"]["value"] == "loaded"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("models", nargs="+", type=Path, help="GGUF files of models that generate")
    add("--memory", type=int, required=True, help="the server's limit, in MB")
    add("--resident", type=float, help="the most MB that it may be seen to take, if not that")
    add("--quern", default=QUERN, help="our program")
    add("--flags", type=shlex.split, default="", help="more for the server, as --flags='-t 2'")
    add("--clients", type=int, default=8, help="at once")
    add("--seconds", type=float, default=600, help="for which they start requests")
    add("--prompt", type=int, default=1000, help="tokens in a long prompt")
    add("--patience", type=float, default=300, help="seconds until a request counts as stuck")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    models = [path.stem for path in args.models]
    replies: Replies = {}
    with tempfile.TemporaryDirectory() as folder:
        for path in args.models:
            Path(folder, path.name).symlink_to(path.resolve())
        flags = "--models-dir", folder, "--memory", args.memory, "--pooling", "last", *args.flags
        with (
            serving([args.quern, "serve", *flags], args.patience) as server,
            ThreadPoolExecutor(args.clients) as pool,
        ):
            clients = [
                pool.submit(keep_busy, server, models, args, client, replies)
                for client in range(args.clients)
            ]
            seen: list[set[str]] = [set()]
            while not all(client.done() for client in clients):
                seen.append(loaded_models(server))
                time.sleep(0.05)
            status = Path(f"/proc/{server.pid}/status").read_text()
    counts = sum((client.result() for client in clients), Counter[str]())
    peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6
    loads = sum(len(now - before) for before, now in pairwise(seen))
    print("answered:", ", ".join(f"{counts.pop(model, 0)} by {model}" for model in models))
    print(f"seen: {loads} loads, and up to {max(map(len, seen))} models at once")
    print(f"peak resident memory: {peak:.0f} MB of {args.memory}")
    if peak > (args.resident or args.memory):
        counts["failed: the server passed its limit"] += 1
    if counts:
        sys.exit("\n".join(f"{fault} ({count})" for fault, count in counts.items()))


if __name__ == "__main__":
    main()
