"""Streams that go on without their client, and can be read again."""

import contextlib

import pytest
from server_process import receive, serving, wait_until

SHORT = {"prompt": "a", "n_predict": 8, "ignore_eos": True, "stream": True}
ENDLESS = SHORT | {"n_predict": -1}
MINE, THEIRS = {"X-Api-Key": "mine"}, {"X-Api-Key": "theirs"}


@pytest.fixture(scope="module")
def server(build_dir, tiny_model):
    flags = "--api-key", "mine,theirs", "-c", 256, "--context-shift"
    with serving(build_dir, tiny_model(), *flags) as server:
        yield server


def start(server, name, body):
    return server.send("/completion", body, MINE | {"X-Conversation-Id": name})


def look_up(server, name, key=MINE):
    return server.request("/v1/streams/lookup", {"conversation_ids": [name]}, key).json


def test_an_ended_stream_is_replayed_only_to_its_key(server):
    whole = receive(start(server, "one::a/b", SHORT)).text.encode()
    path = "/v1/stream?conv_id=one::a%2Fb"
    assert server.request(path, None, MINE).text.encode() == whole
    assert server.request(path + "&from=3", None, MINE).text.encode() == whole[3:]
    for offset in len(whole) + 1, -1, "x", 10**30:
        assert server.request(f"{path}&from={offset}", None, MINE).status == 400
    [found] = look_up(server, "one")
    assert found["is_done"] and found["total_bytes"] == len(whole)
    assert look_up(server, "on") == look_up(server, "one", THEIRS) == []
    assert server.request(path, None, THEIRS).status == 404
    assert server.request(path, None, THEIRS, "DELETE").status == 204
    assert server.request(path, None, MINE).status == 200
    assert server.request(path, None, MINE, "DELETE").status == 204
    assert server.request(path, None, MINE).status == 404


def test_a_stream_goes_on_without_its_client(server):
    body = SHORT | {"n_predict": 200}
    with contextlib.closing(start(server, "two", body)) as connection:
        connection.getresponse().close()
    events = server.request("/v1/stream?conv_id=two", None, MINE).events
    expected = server.request("/completion", body | {"stream": False}, MINE).json
    assert "".join(event["content"] for event in events) == expected["content"]


def test_a_stream_is_stopped_by_name_or_by_its_successor(server):
    first = start(server, "three", ENDLESS)
    wait_until(lambda: look_up(server, "three"), "the stream to start")
    with contextlib.closing(start(server, "three", ENDLESS)) as second:
        assert "cancelled" in receive(first).text
        second.getresponse().close()
    with contextlib.closing(server.send("/v1/stream?conv_id=three", None, MINE)) as reader:
        response = reader.getresponse()
        assert server.request("/v1/stream?conv_id=three", None, MINE, "DELETE").status == 204
        assert b"cancelled" in response.read()


def test_a_refused_request_leaves_no_stream(server):
    assert receive(start(server, "four", SHORT | {"prompt": 1})).status == 400
    wait_until(lambda: not look_up(server, "four"), "the stream to go")
    assert "1024 bytes" in receive(start(server, "a" * 1025, SHORT)).text


def test_the_server_does_not_wait_for_a_stream_that_nobody_reads(build_dir, tiny_model):
    with serving(build_dir, tiny_model(), "-c", 256, "--context-shift") as server:
        with contextlib.closing(start(server, "five", ENDLESS)) as connection:
            connection.getresponse().close()
        server.wait_for_jobs(1)
