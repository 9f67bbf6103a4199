"""A model hub on loopback, which sends large files from a second server as the real one does."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPO = "owner/model"
PAGE = 4


def is_large(path):
    return path.endswith((".gguf", ".safetensors", ".bin"))


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def blob_name(path, data):
    return hashlib.sha256(data).hexdigest() if is_large(path) else git_hash(data)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2])
            if self.server is self.server.hub.storage:
                self.server.hub.flowing.wait()
            with contextlib.suppress(ConnectionError):  # the client may have stopped meanwhile
                self.wfile.write(body[len(body) // 2 :])

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        path, token = unquote(url.path), self.headers["Authorization"]
        if self.server is hub.storage:
            hub.storage_tokens.append(token)
            return self.send_file(path[1:])
        hub.tokens.append(token)
        admitted = hub.gate is None or token == f"Bearer {hub.gate}"
        if hub.answers:
            return self.answer(*hub.answers.pop(0))
        if path in (f"/api/models/{REPO}", f"/api/models/{REPO}/revision/main"):
            return self.answer(200, json.dumps({"id": REPO, "sha": hub.commit}).encode())
        if path == f"/api/models/{REPO}/tree/{hub.commit}":
            return self.send_page(int(parse_qs(url.query).get("cursor", [0])[0]), admitted)
        if not path.startswith(f"/{REPO}/resolve/"):
            return self.answer(401, headers={"X-Error-Code": "RepoNotFound"})
        if not admitted:
            return self.answer(401, headers={"X-Error-Code": "GatedRepo"})
        name = path.split("/", 5)[5]
        if is_large(name) and self.command == "GET":
            return self.answer(302, headers={"Location": f"{hub.storage_url}/{quote(name)}"})
        return self.send_file(name)

    do_HEAD = do_GET

    def send_page(self, start, admitted):
        hub = self.server.hub
        entries = [{"type": "directory", "path": "folder", "oid": "0" * 40, "size": 0}]
        for path, data in hub.files.items():
            entry = {"type": "file", "path": path, "oid": git_hash(data), "size": len(data)}
            if is_large(path):
                oid = blob_name(path, data) if admitted else "*" * 64
                entry["lfs"] = {"oid": oid, "size": len(data), "pointerSize": 130}
            entries.append(entry | hub.listing_changes)
        following = f"{hub.url}/api/models/{REPO}/tree/{hub.commit}?cursor={start + PAGE}"
        link = {"Link": f'<{following}>; rel="next"'} if start + PAGE < len(entries) else {}
        self.answer(200, json.dumps(entries[start : start + PAGE]).encode(), link)

    def send_file(self, name):
        hub = self.server.hub
        data = hub.files[name]
        start, end = 0, len(data)
        headers = {"ETag": f'"{blob_name(name, data)}"', "X-Repo-Commit": hub.commit}
        if hub.honours_ranges and self.headers["Range"]:
            first, _, last = self.headers["Range"].removeprefix("bytes=").partition("-")
            start, end = int(first), int(last) + 1 if last else end
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(data)}"
        body = data[start:end]
        if self.command == "GET":
            hub.downloads.append((name, start))
            body = hub.tamper(body)
            hub.sent += len(body)
        headers["Content-Length"] = max(len(body), end - start)
        self.answer(206 if "Content-Range" in headers else 200, body, headers)


class MockHub:
    def __init__(self):
        self.files = {}
        self.commit = "1" * 40
        self.gate = None  # the token that downloads need
        self.answers = []  # (status, body) for the next requests, whatever they ask
        self.listing_changes = {}
        self.honours_ranges = True
        self.tamper = lambda body: body  # a shorter body is a lost connection
        self.flowing = threading.Event()  # while it is clear, a large file stalls halfway
        self.flowing.set()
        self.downloads, self.tokens, self.storage_tokens = [], [], []
        self.sent = 0  # bytes of files
        self.front, self.url = self.serve()
        self.storage, self.storage_url = self.serve()

    def serve(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        return server, f"http://127.0.0.1:{server.server_port}"

    def environment(self, home):
        """Sends Quern here, with that HF_HOME. None marks the user's own settings, to be unset."""
        unset = "LLAMA_CACHE HF_HUB_CACHE HUGGINGFACE_HUB_CACHE"
        unset += " HF_TOKEN HF_TOKEN_PATH HF_HUB_OFFLINE"
        own = {"HF_HOME": home, "HF_ENDPOINT": self.url, "no_proxy": "*"}
        own["OLLAMA_MODELS"] = f"{home}/ollama"
        return dict.fromkeys(unset.split()) | own

    def close(self):
        self.flowing.set()
        for server in self.front, self.storage:
            server.shutdown()
            server.server_close()
