"""Many clients at once: none changes another's reply, and none holds the others up."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from server_fixtures import HELLO
from server_process import receive, serving, wait_until

pytestmark = pytest.mark.threads

CONTEXT = 32768
ENDLESS = {"prompt": "a", "ignore_eos": True}
SHORT = {"prompt": "b", "max_tokens": 2}


def reply(server, number):
    """A seeded reply with its log-probabilities, and how much of its prompt was cached."""
    messages = [
        {"role": "system", "content": "Shared. " * 20},
        {"role": "user", "content": "?!" * number},
    ]
    options = {"seed": number, "max_tokens": 16, "ignore_eos": True, "top_logprobs": 2}
    answer = server.post("/v1/chat/completions", messages=messages, **options)
    return answer["choices"], answer["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("shape", ["tiny-llama", "tiny-qwen35"])
def test_a_seeded_reply_is_always_the_same(build_dir, tiny_model, tmp_path, shape):
    with serving(build_dir, tiny_model(shape), "--cache-dir", tmp_path) as server:
        alone, cached = reply(server, 1)
        assert cached == 0
        warm, cached = reply(server, 1)
        assert warm == alone and cached > 100
    with serving(build_dir, tiny_model(shape), "--cache-dir", tmp_path) as server:
        restored, cached = reply(server, 1)
        assert restored == alone and cached > 100
    with serving(build_dir, tiny_model(shape), "-t", 2) as server:
        others = [server.send("/completion", ENDLESS | {"seed": seed}) for seed in range(7)]
        server.wait_for_jobs(7)
        assert reply(server, 1) == (alone, 0)
        for other in others:
            other.close()


def test_requests_wait_for_a_full_context_and_none_fails(build_dir, tiny_model):
    with serving(build_dir, tiny_model(), "-c", 400) as server, ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda number: reply(server, number)[0], range(8)))
        assert together == [reply(server, number)[0] for number in range(8)]


@pytest.fixture
def narrow(build_dir, tiny_model):
    """One request runs, and two wait."""
    flags = "-np", 1, "--max-queue", 2, "--sse-ping-interval", 1, "--timeout", 2, "-ub", 64
    with serving(build_dir, tiny_model(), *flags) as server:
        yield server


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_frees_its_place(narrow, stream):
    replying = narrow.send("/v1/completions", ENDLESS | {"stream": stream})
    wait_until(lambda: narrow.metric("tokens_predicted_total"), "a reply to begin")
    queued = narrow.send("/v1/completions", ENDLESS | {"stream": stream})
    narrow.wait_for_jobs(1, 1)
    queued.close()
    narrow.wait_for_jobs(1, 0)
    replying.close()
    narrow.wait_for_jobs(0)
    reading = narrow.send("/v1/completions", {"prompt": [2] * (CONTEXT - 9), "stream": stream})
    narrow.wait_for_jobs(1)
    reading.close()
    narrow.post("/v1/completions", **SHORT)
    done = narrow.metric("tokens_predicted_total") + narrow.metric("prompt_tokens_total")
    assert done < CONTEXT / 2


def test_a_full_queue_refuses_while_those_in_it_are_pinged(narrow):
    running = narrow.send("/completion", ENDLESS)
    narrow.wait_for_jobs(1)
    request = {"messages": HELLO, "max_tokens": 2}
    streamed = narrow.send("/v1/messages", request | {"stream": True})
    plain = narrow.send("/v1/chat/completions", request)
    narrow.wait_for_jobs(1, 2)
    refused = narrow.request("/completion", SHORT)
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    assert narrow.request("/health").status == 200
    assert [slot["is_processing"] for slot in narrow.request("/slots").json] == [True]
    stream = streamed.getresponse()
    # Three pings outlast --timeout, which must not count the time that a client waits.
    events = (line for line in stream if line.startswith(b"event:"))
    assert [next(events) for _ in range(4)] == [b"event: message_start\n"] + [b"event: ping\n"] * 3
    running.close()
    assert list(events)[-1] == b"event: message_stop\n"
    streamed.close()
    assert receive(plain).status == 200


def test_a_waiting_stream_sends_its_headers_at_once(build_dir, tiny_model):
    with serving(build_dir, tiny_model(), "-np", 1, "--sse-ping-interval", -1) as server:
        running = server.send("/completion", ENDLESS)
        server.wait_for_jobs(1)
        waiting = server.send("/v1/completions", SHORT | {"stream": True})
        assert waiting.getresponse().headers["Content-Type"] == "text/event-stream"
        server.wait_for_jobs(1, 1)
        waiting.close()
        running.close()


def test_a_client_that_stops_reading_or_sending_is_dropped(narrow):
    # The first events repeat the tools, which is more than the sockets hold.
    tools = [{"type": "web_search", "note": "x" * 6_000_000}]
    request = {"input": "a", "tools": tools, "ignore_eos": True, "stream": True}
    with narrow.connect() as silent:
        silent.sendall(b"POST /completion HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
        deaf = narrow.send("/v1/responses", request)
        narrow.wait_for_jobs(1)
        narrow.post("/completion", **SHORT)
        assert narrow.metric("tokens_predicted_total") < CONTEXT / 2
        assert silent.recv(1) == b""
        deaf.close()


def test_sigterm_finishes_the_requests_and_takes_no_more(narrow):
    running = narrow.send("/completion", ENDLESS)
    narrow.wait_for_jobs(1)
    waiting = narrow.send("/completion", ENDLESS | {"n_predict": 50})
    narrow.wait_for_jobs(1, 1)
    narrow.process.send_signal(signal.SIGTERM)
    wait_until(lambda: narrow.request("/health").status == 503, "the server to begin stopping")
    assert "stopping" in narrow.request("/completion", SHORT).text
    time.sleep(0.1)
    assert narrow.process.poll() is None
    running.close()
    assert receive(waiting).json["tokens_predicted"] == 50
