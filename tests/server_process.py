"""`quern serve` on a free loopback port, for as long as a `with` block or a test lasts."""

import contextlib
import http.client
import json
import re
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

PATIENCE = 120


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(0.01)
    return result


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def events(self):
        """The data of a stream's events."""
        lines = (line for line in self.text.split("\n") if line.startswith("data: {"))
        return [json.loads(line.removeprefix("data: ")) for line in lines]


class Server:
    def __init__(self, process, log_path):
        self.process, self.log_path = process, log_path
        self.expected_status = 0

    def kill(self):
        self.process.kill()
        self.expected_status = -signal.SIGKILL
        self.process.wait()

    def wait_until_ready(self):
        def port():
            assert self.process.poll() is None, self.log
            return re.search(r"listening on https?://.*:(\d+)(/.*)?\n", self.log)

        self.port = int(wait_until(port, "the server to listen")[1])
        self.url = f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def openai(self, key="none", strict=True):
        """The official client, made to check each answer against its types."""
        import openai

        options = client_options(openai, strict)
        return openai.OpenAI(base_url=self.url + "/v1", api_key=key, **options)

    def anthropic(self, key="none"):
        import anthropic

        return anthropic.Anthropic(base_url=self.url, api_key=key, **client_options(anthropic))

    def send(self, path, body=None, headers=None, method=None):
        """Starts a request, and returns its connection. A dict is sent as JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers or {})
        return connection

    def request(self, path, body=None, headers=None, method=None):
        return receive(self.send(path, body, headers, method))

    def post(self, path, **body):
        """The JSON of an answer that must succeed."""
        answer = self.request(path, body)
        assert answer.status == 200, answer.text
        return answer.json

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def metric(self, name):
        return int(re.search(rf"^\w+:{name} (\d+)$", self.request("/metrics").text, re.M)[1])

    def wait_for_jobs(self, running, waiting=0):
        def matches():
            counts = self.metric("requests_processing"), self.metric("requests_deferred")
            return counts == (running, waiting)

        wait_until(matches, f"{running} running and {waiting} waiting")


def client_options(package, strict=True):
    return {
        "max_retries": 0,
        "timeout": PATIENCE,
        "http_client": package.DefaultHttpxClient(trust_env=False),
        "_strict_response_validation": strict,
    }


def receive(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read().decode())


@contextlib.contextmanager
def serving(build_dir, model, *flags):
    """Yields a Server. It must then stop cleanly, so a sanitizer's report fails the test."""
    # A fixed seed keeps a request that gives none from making its test a matter of chance.
    command = [build_dir / "quern", "serve", model, "--port", 0, "-t", 1, "--seed", 1, *flags]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(map(str, command), stdin=subprocess.DEVNULL, stderr=log)
        try:
            server = Server(process, Path(log.name))
            server.wait_until_ready()
            yield server
            if "finishing" not in server.log:
                process.send_signal(signal.SIGTERM)
            assert process.wait(PATIENCE) == server.expected_status, server.log
        finally:
            process.kill()
            process.wait()
