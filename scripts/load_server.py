#!/usr/bin/env python3
"""Start `quern serve` on loopback, and keep many clients busy with it.

A tenth of the requests are malformed, and a tenth hang up. The run fails if the server crashes,
a request gets a wrong answer or none, a seeded reply changes, anything is left running, memory
grows from the middle of the run to its end, or /health is late. Needs Linux, for /proc.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import shlex
import socket
import statistics
import struct
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from local_server import NETWORK_ERRORS, Server, serving
from tool_arguments import model_parser

CONTEXT = 2048  # less than the clients ask for together, so that some wait or pause
CHAT = "/v1/chat/completions"
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
TOOLS = [{"type": "function", "function": {"name": "count", "parameters": SCHEMA}}]
LAST_EVENTS = rb"\[DONE\]|message_stop|response\.(completed|incomplete)|\"stop\":true"

Request = tuple[str, dict[str, Any]]


class WrongAnswer(Exception):
    pass


def sound_request(rng: random.Random) -> Request:
    """There are few enough that each comes again, among other neighbours."""
    seed = rng.randrange(12)
    text = "Be brief. " * 10 * (seed % 4) + f"What follows {seed}?"
    messages = [{"role": "user", "content": text}]
    requests: list[Request] = [
        (CHAT, {"messages": messages, "stop": ["never"], "top_logprobs": 2}),
        (CHAT, {"messages": messages, "json_schema": SCHEMA}),
        (CHAT, {"messages": messages, "tools": TOOLS, "tool_choice": "required"}),
        ("/v1/completions", {"prompt": text, "n": 2}),
        ("/v1/completions", {"prompt": [[seed, 2, 3]], "echo": True, "logprobs": 1}),
        ("/v1/responses", {"input": text}),
        ("/v1/messages", {"messages": messages}),
        ("/completion", {"prompt": text}),
        ("/v1/embeddings", {"input": [str(seed), "b"]}),
        ("/tokenize", {"content": text}),
    ]
    path, body = rng.choice(requests)
    return path, body | {"seed": seed, "max_tokens": 1 + seed, "stream": rng.random() < 0.5}


def on_the_wire(path: str, body: object) -> bytes:
    text = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(text)}\r\n\r\n"
    return head.encode() + text


def check_answer(server: Server, path: str, body: object, replies: dict[str, list[bytes]]) -> None:
    with server.ask(path, body) as response:
        answer = response.read()
    if response.status != 200:
        raise WrongAnswer(f"{path} gave {response.status}: {answer[:300]!r}")
    if response.headers["Content-Type"] != "text/event-stream":
        json.loads(answer)
    elif b'"error":{' in answer or not re.search(LAST_EVENTS, answer):
        raise WrongAnswer(f"a stream from {path} did not end well")
    texts = re.findall(rb'"(?:text|content|arguments|delta)":"(?:[^"\\]|\\.)*"', answer)
    texts += re.findall(rb'"(?:embedding|tokens|token_logprobs)":\[[^]"]*\]', answer)
    texts.sort()  # the choices of a stream interleave freely
    if replies.setdefault(json.dumps([path, body]), texts) != texts:
        raise WrongAnswer(f"a seeded reply from {path} changed")


def send_malformed(server: Server, rng: random.Random) -> None:
    path, body = sound_request(rng)
    whole = json.dumps(body).encode()
    hello = {"messages": [{"role": "user", "content": "Hello"}], "stream": body["stream"]}
    requests = [
        on_the_wire(path, whole[: rng.randrange(len(whole))]),
        on_the_wire(path, b"\xff" + rng.randbytes(200)),
        on_the_wire(path, b'{"a":' + b"[" * 1000),
        on_the_wire(path, dict.fromkeys(body, 0.5)),
        on_the_wire("/absent", body),
        on_the_wire("/v1/completions", {"prompt": [1] * CONTEXT}),
        on_the_wire("/v1/completions", {"prompt": [[1], [10**9]]}),
        on_the_wire(CHAT, hello | {"grammar": "root ::= absent"}),
        on_the_wire(CHAT, hello | {"grammar": "root ::= absent"}),
        on_the_wire(CHAT, hello | {"tools": TOOLS, "tool_choice": {"name": "absent"}}),
        b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: many\r\n\r\n",
        b"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999999999\r\n\r\n",
    ]
    which = rng.randrange(len(requests))
    with server.connect() as connection, connection.makefile("rb") as answer:
        connection.sendall(requests[which])
        status = answer.readline()
    if not status.startswith(b"HTTP/1.1 4"):
        raise WrongAnswer(f"malformed request {which} got {status!r}")


def hang_up(server: Server, rng: random.Random) -> None:
    """Within the request, right after it, once it is queued, or within its reply."""
    moment = rng.choice(["sending", "sent", "queued", "replying"])
    prompt = [rng.randrange(200) for _ in range(rng.randrange(1, 64))]
    is_streamed = moment in ("queued", "replying") or rng.random() < 0.5
    body = {"prompt": prompt, "ignore_eos": True, "stream": is_streamed}
    request = on_the_wire(rng.choice(["/completion", "/v1/completions"]), body)
    with server.connect() as connection, connection.makefile("rb") as answer:
        if rng.random() < 0.5:  # with a reset
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.sendall(request[: rng.randrange(len(request)) if moment == "sending" else None])
        awaited = {"queued": b"HTTP/1.1 200", "replying": b"data: "}.get(moment)
        if awaited and not any(line.startswith(awaited) for line in answer):
            raise WrongAnswer("a stream ended before it began")


def send(server: Server, number: int, replies: dict[str, list[bytes]]) -> str | None:
    """Returns what went wrong."""
    rng = random.Random(number)
    try:
        if number % 10 == 3:
            send_malformed(server, rng)
        elif number % 10 == 7:
            hang_up(server, rng)
        else:
            check_answer(server, *sound_request(rng), replies)
    except TimeoutError:
        return "a request was stuck"
    except (WrongAnswer, ValueError, *NETWORK_ERRORS) as error:
        return str(error)
    return None


def watch_health(server: Server, parent: Connection) -> None:
    """In a process of its own, or it would time the clients' turns at the interpreter."""
    delays: list[float] = []
    while not delays or not parent.poll(0.02):
        start = time.monotonic()
        is_healthy = server.is_healthy()
        delays.append(1000 * (time.monotonic() - start) if is_healthy else float("inf"))
    parent.send(delays)


@dataclass(frozen=True)
class Rest:
    """What the server holds between rounds."""

    jobs: int
    files: int
    mebibytes: float


def rest_of(server: Server, most_files: float) -> Rest:
    """Waits until the server has no job and few files open, or for as long as it may."""
    deadline = time.monotonic() + server.patience
    while True:
        with server.ask("/metrics") as response:
            jobs = re.findall(rb"^llamacpp:requests_\w+ (\d+)$", response.read(), re.M)
        pages = int(Path(f"/proc/{server.pid}/statm").read_text().split()[1])
        files = len(os.listdir(f"/proc/{server.pid}/fd"))
        rest = Rest(sum(map(int, jobs)), files, pages * os.sysconf("SC_PAGESIZE") / 2**20)
        if (not rest.jobs and files <= most_files) or time.monotonic() > deadline:
            return rest
        time.sleep(0.02)


def run_rounds(server: Server, args: argparse.Namespace, faults: Counter[str]) -> list[float]:
    """Returns the resident memory after each."""
    most_files = rest_of(server, float("inf")).files + 2  # for /health and /metrics
    replies: dict[str, list[bytes]] = {}
    memory = []
    with ThreadPoolExecutor(args.clients) as clients:
        for i in range(args.rounds):
            numbers = range(
                args.requests * i // args.rounds, args.requests * (i + 1) // args.rounds
            )
            faults.update(filter(None, clients.map(lambda n: send(server, n, replies), numbers)))
            rest = rest_of(server, most_files)
            if rest.jobs or rest.files > most_files:
                faults[f"{rest.jobs} jobs and {rest.files} open files were left"] += 1
            memory.append(rest.mebibytes)
            print(f"{numbers.stop} requests: {rest.mebibytes:.1f} MiB", file=sys.stderr)
    return memory


def parse_arguments() -> argparse.Namespace:
    parser = model_parser(__doc__, "one that generates")
    add = parser.add_argument
    add("--flags", type=shlex.split, default="", help="more for the server, as --flags='-t 2'")
    add("--clients", type=int, default=32, help="at once")
    add("--requests", type=int, default=5000, help="in all")
    add("--rounds", type=int, default=10, help="after each, the server must come to rest")
    add("--health-ms", type=float, default=100, help="the longest that /health may take")
    add("--growth-mib", type=float, default=2, help="the most that resident memory may grow")
    add("--patience", type=float, default=120, help="seconds until a request counts as stuck")
    args = parser.parse_args()
    if min(args.clients, args.requests) < 1 or args.rounds < 2:
        parser.error("it takes a client, a request and two rounds")
    return args


def main() -> None:
    args = parse_arguments()
    faults: Counter[str] = Counter()
    command = [args.quern, "serve", args.model, "-c", CONTEXT, "--pooling", "last", *args.flags]
    with serving(command, args.patience) as server:
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=watch_health, args=(server, theirs), daemon=True).start()
        start = time.monotonic()
        memory = run_rounds(server, args, faults)
        seconds = time.monotonic() - start
        ours.send("stop")
        delays = ours.recv()
    middle = memory[len(memory) // 2 - 1]
    print(f"{args.requests} requests from {args.clients} clients in {seconds:.0f} s")
    print(f"memory: {middle:.1f} MiB halfway, {memory[-1]:.1f} MiB at the end")
    print(f"/health: median {statistics.median(delays):.1f} ms,", end=" ")
    print(f"longest {max(delays):.1f} ms, of {len(delays)}")
    if memory[-1] - middle > args.growth_mib:
        faults["memory grew"] += 1
    faults.update("/health was late" for delay in delays if delay > args.health_ms)
    if faults:
        sys.exit("\n".join(f"failed: {fault} ({count})" for fault, count in faults.items()))


if __name__ == "__main__":
    main()
