"""Where and how the server can be reached: addresses, TLS, a prefix, files and other sites."""

import contextlib
import http.client
import shutil
import socket
import ssl

import pytest
from server_fixtures import HELLO, text_of
from server_process import PATIENCE, receive, serving

COUNT = "/tokenize", {"content": "a"}


def test_several_hosts_share_one_port(build_dir, quern, tiny_model):
    with serving(build_dir, tiny_model(), "--host", "127.0.0.1, 127.0.0.2") as server:
        for host in "127.0.0.1", "127.0.0.2":
            connection = http.client.HTTPConnection(host, server.port, timeout=PATIENCE)
            connection.request("GET", "/health")
            assert receive(connection).status == 200
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.3", server.port))
        flags = "--host", "127.0.0.3,127.0.0.2", "--port", server.port
        assert "127.0.0.2, port" in quern("serve", tiny_model(), *flags, status=1).err
    assert "no address" in quern("serve", tiny_model(), "--host", ",", status=1).err


@pytest.fixture(scope="module")
def key_pairs(run, tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl program, to make a certificate")
    folder = tmp_path_factory.mktemp("tls")
    pairs = [(folder / f"{name}.key", folder / f"{name}.crt") for name in "ab"]
    for key, certificate in pairs:
        subject = "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"
        kind = "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"
        run("openssl", "req", *kind, *subject, "-keyout", key, "-out", certificate)
    return pairs


def test_tls(build_dir, tiny_model, key_pairs, tmp_path):
    (key, certificate), (_, other) = key_pairs
    saved = tmp_path / "saved.crt"
    saved.write_bytes(b"\xef\xbb\xbf" + certificate.read_bytes().replace(b"\n", b"\r\n"))

    def stream(trusted):
        context = ssl.create_default_context(cafile=trusted)
        connection = http.client.HTTPSConnection("127.0.0.1", server.port, context=context)
        with contextlib.closing(connection):
            body = '{"prompt": "a", "n_predict": 5, "ignore_eos": true, "stream": true}'
            connection.request("POST", "/completion", body)
            return receive(connection)

    flags = "--ssl-key-file", key, "--ssl-cert-file", saved
    with serving(build_dir, tiny_model(), *flags) as server:
        assert "listening on https://" in server.log
        assert stream(certificate).events[-1]["tokens_predicted"] == 5
        with pytest.raises(ssl.SSLCertVerificationError):
            stream(other)
        with pytest.raises((http.client.HTTPException, ConnectionError)):
            server.request("/health")


def test_a_bad_key_never_gives_plain_http(quern, tiny_model, key_pairs, tmp_path):
    (key, certificate), (other, _) = key_pairs
    (tmp_path / "empty").touch()

    def failure(*flags, status=1):
        return quern("serve", tiny_model(), "--port", 0, *flags, status=status, timeout=60).err

    assert "needs both" in failure("--ssl-key-file", key, status=2)
    assert "needs both" in failure("--ssl-cert-file", certificate, status=2)
    for wrong in other, certificate, tmp_path / "empty":
        assert "must be a pair" in failure("--ssl-key-file", wrong, "--ssl-cert-file", certificate)
    assert "absent" in failure("--ssl-key-file", "absent", "--ssl-cert-file", certificate)


def test_a_prefix(build_dir, tiny_model):
    with serving(build_dir, tiny_model(), "--api-prefix", "llm/one/") as server:
        assert server.request("/llm/one/v1/models").status == 200
        assert "<textarea" in server.request("/llm/one/").text
        moved = server.request("/llm/one")
        assert (moved.status, moved.headers["Location"]) == (308, "/llm/one/")
        for path in "/", "/health", "/llm/onehealth", "/llm/health":
            answer = server.request(path)
            assert answer.status == 404 and "starts with /llm/one" in answer.text


def test_files_are_served_only_from_their_folder(build_dir, quern, tiny_model, tmp_path):
    site = tmp_path / "site"
    (site / "lib").mkdir(parents=True)
    (tmp_path / "site-private").mkdir()
    for name in "index.html", "lib/a.js", "props", ".env", "../secret", "../site-private/secret":
        (site / name).write_text(name)
    (site / "out").symlink_to("../site-private/secret")
    (site / "in.js").symlink_to("lib/a.js")
    with serving(build_dir, tiny_model(), "--path", site, "--api-key", "k") as server:
        assert server.request("/").text == "index.html"
        script = server.request("/in.js")
        assert script.text == "lib/a.js" and "javascript" in script.headers["Content-Type"]
        assert server.request("/props").status == 401
        for path in "/.env", "/../secret", "/lib/%2e%2e/%2e%2e/secret", "/out", "/lib", "/lib/":
            assert server.request(path).status == 404, path
        assert server.request("/lib/a.js", {}).status == 404
    assert "not a folder" in quern("serve", tiny_model(), "--path", site / "props", status=1).err


def test_a_page_that_sends_no_origin_is_still_another_sites(build_dir, tiny_model):
    with serving(build_dir, tiny_model(), "--cors-origins", "https://LLM.example:8443") as server:
        for site in "cross-site", "same-site":
            link = {"Sec-Fetch-Site": site, "Sec-Fetch-Mode": "navigate"}
            assert server.request("/", None, link).status == 200
            assert server.request("/props", None, link).status == 403
            assert server.request("/", None, link | {"Sec-Fetch-Mode": "no-cors"}).status == 403
        for site in "same-origin", "none":
            assert server.request("/props", None, {"Sec-Fetch-Site": site}).status == 200
        assert server.request(*COUNT, {"Host": "llm.example"}).status == 200
        assert server.request(*COUNT, {"Host": "example"}).status == 403


def test_a_site_must_be_listed_even_if_it_has_a_key(build_dir, tiny_model):
    page, key = {"Origin": "https://a.example"}, {"X-Api-Key": "k"}
    # A proxy may have added the key.
    with serving(build_dir, tiny_model(), "--api-key", "k") as server:
        assert server.request(*COUNT, page | key).status == 403
    with serving(build_dir, tiny_model(), "--api-key", "k", "--cors-origins", "*") as server:
        headers = server.request("/tokenize", None, page, "OPTIONS").headers
        assert headers["Access-Control-Allow-Origin"] == page["Origin"]
        assert "DELETE" in headers["Access-Control-Allow-Methods"]
        assert "Access-Control-Allow-Credentials" not in headers
        assert server.request(*COUNT, page).status == 401
        assert server.request(*COUNT, page | key).status == 200
    flags = "--cors-origins", "https://b.example", "--cors-methods", "GET", "--cors-headers", "a"
    with serving(build_dir, tiny_model(), "--api-key", "k", "--cors-credentials", *flags) as server:
        assert server.request(*COUNT, page | key).status == 403
        headers = server.request("/", None, {"Origin": "https://b.example"}, "OPTIONS").headers
        names = "Methods", "Headers", "Credentials"
        assert [headers[f"Access-Control-Allow-{name}"] for name in names] == ["GET", "a", "true"]


def test_vertex_predictions(build_dir, tiny_model, monkeypatch):
    with serving(build_dir, tiny_model()) as server:
        assert server.request("/predict", {"instances": []}).status == 404
    monkeypatch.setenv("AIP_MODE", "PREDICTION")
    monkeypatch.setenv("AIP_PREDICT_ROUTE", "/v1/endpoints/1:predict")
    monkeypatch.setenv("AIP_HEALTH_ROUTE", "/v1/endpoints/1")
    chat = {"@requestFormat": "chatCompletions", "messages": HELLO, "max_tokens": 4}
    wrong = [chat | {"stream": True}, {"@requestFormat": "predict"}, {"@requestFormat": "/a"}, 1]
    with serving(build_dir, tiny_model()) as server:
        assert server.request("/v1/endpoints/1").status == 200
        instances = [chat, {"@requestFormat": "/tokenize"} | COUNT[1], *wrong]
        answer = server.post("/v1/endpoints/1:predict", instances=instances)
        reply, tokens, *errors = answer["predictions"]
        assert reply["choices"][0]["message"]["content"] == text_of(server, HELLO, max_tokens=4)
        assert tokens == server.request(*COUNT).json
        assert [error["type"] for error in errors] == ["error"] * len(wrong)
