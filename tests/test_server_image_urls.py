"""Images that a request names by URL. Every URL leads to a mock or a file that the test made, and
tests/unit/test_addresses.c covers the addresses that are not on loopback."""

import contextlib
import http.server
import os
import select
import threading
from urllib.parse import unquote

import pytest
from image_requests import CHAT, asking, chat, refusal, seen
from server_fixtures import HELLO
from server_process import PATIENCE, serving, wait_until
from vision_files import png, seeing  # noqa: F401

MIB = 1 << 20
PICTURE = png(1)
ALLOWED, OTHER = "127.0.0.2", "127.0.0.3"
PRIVATE = "image 1: its URL leads to a private address, which --media-networks does not list"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.headers.append(dict(self.headers))
        _, name, rest = (self.path + "/").split("/", 2)
        if name == "silent":
            select.select([self.connection], [], [], PATIENCE)
            self.server.hang_ups += 1
            return
        self.send_response({"to": 302, "loop": 302, "absent": 404}.get(name, 200))
        self.send_header("Location", unquote(rest[:-1]) if name == "to" else self.path)
        self.send_header("Set-Cookie", "a=b")
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(PICTURE)
            for _ in range(int(rest[:-1]) if name == "padded" else 0):
                self.wfile.write(bytes(MIB))

    def log_message(self, *_):
        pass


class Site(http.server.ThreadingHTTPServer):
    def __init__(self, host):
        super().__init__((host, 0), Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.connections, self.hang_ups, self.headers = 0, 0, []

    def verify_request(self, *_):
        self.connections += 1
        return True


@contextlib.contextmanager
def site_on(host):
    with Site(host) as site:
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        try:
            yield site
        finally:
            site.shutdown()


@pytest.fixture
def site():
    with site_on(ALLOWED) as site:
        yield site


@contextlib.contextmanager
def untouched_site(host):
    with site_on(host) as site:
        yield site
    assert site.connections == 0


@pytest.fixture(scope="module")
def media(tmp_path_factory):
    root = tmp_path_factory.mktemp("files").resolve()
    for name in "media/a b.png", "media/in/a.png", "media-2/a.png", "outside.png":
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(PICTURE)
    (root / "media/near.png").symlink_to("in/a.png")
    (root / "media/far.png").symlink_to("../outside.png")
    (root / "media/up").symlink_to("..")
    os.mkfifo(root / "media/pipe")
    with (root / "media/large.png").open("wb") as file:
        file.truncate(64 * MIB + 1)
    return root / "media"


@pytest.fixture(scope="module")
def files(seeing):  # noqa: F811
    return seeing.files


@pytest.fixture(scope="module")
def proxy():
    """It is at an allowed address, so only the server's own choice keeps requests from it."""
    with untouched_site(ALLOWED) as site:
        yield site


@pytest.fixture(scope="module")
def server(build_dir, files, media, proxy):
    flags = "--media-path", media, "--media-urls", "--media-networks", f"{ALLOWED}/32", "-v"
    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            for name in "http_proxy", "https_proxy", "all_proxy":
                patch.setenv(name, proxy.url)
            for name in "no_proxy", "NO_PROXY":
                patch.delenv(name, raising=False)
            patch.setenv("HF_TOKEN", "hf_made_up")
            server = stack.enter_context(serving(build_dir, *files, *flags))
        yield server


def test_by_default_nothing_is_read_or_fetched(build_dir, files, media):
    with serving(build_dir, *files) as server, untouched_site(ALLOWED) as site:
        assert "--media-urls" in refusal(server, site.url + "/a.png")
        assert "--media-path" in refusal(server, (media / "in/a.png").as_uri())


def test_a_model_that_cannot_see_fetches_nothing(build_dir, files):
    flags = "--no-mmproj", "--media-urls", "--media-networks", ALLOWED
    with serving(build_dir, *files, *flags) as server, untouched_site(ALLOWED) as site:
        assert "--no-mmproj" in refusal(server, site.url)
        assert chat(server, asking(site.url), {"role": "assistant", "content": "No."}, *HELLO)


def test_wrong_flags(quern, files, media):
    for flags, cause in [
        (["--media-networks", ALLOWED], "needs --media-urls"),
        (["--media-urls", "--media-networks", "10.0.0.0/33"], "'10.0.0.0/33' is neither"),
        (["--media-path", media / "a b.png"], "is not a folder"),
    ]:
        assert cause in quern("serve", *files, "--port", 0, *flags, status=None).err


# Files


def test_files_in_the_folder_are_read(server, media):
    expected = seen(server, PICTURE)
    for name in "in/a.png", "a b.png", "a%20b.png", "near.png", media / "in/a.png":
        assert seen(server, f"file://{name}") == expected
    assert "64 MiB" in refusal(server, "file://large.png")


def test_nothing_else_is_read_and_the_error_is_always_the_same(server, media):
    names = [
        *("absent.png", "in", "pipe", "", "in/a.png%00", "a" * 5000, "far.png", "up/outside.png"),
        *("../outside.png", "../absent.png", "%2e%2e/outside.png", "../media/in/a.png"),
        *(media.parent / "outside.png", f"{media}-2/a.png", f"{media}/../outside.png"),
    ]
    errors = {refusal(server, f"file://{name}") for name in names}
    assert errors == {"image 1: no such file can be read under --media-path"}


# HTTP


def test_an_allowed_address_is_fetched_directly_and_told_nothing(server, site):
    expected = seen(server, PICTURE)
    assert seen(server, site.url + "/a.png") == expected
    assert seen(server, f"{site.url}/to/{site.url}/a.png") == expected
    assert [sorted(each) for each in site.headers] == [["Accept", "Host", "User-Agent"]] * 3


def test_anthropics_url_source(server, site):
    image = {"type": "image", "source": {"type": "url", "url": site.url}}
    message = {"role": "user", "content": [image, asking()["content"][0]]}
    count = server.anthropic().messages.count_tokens(model="m", messages=[message])
    assert count.input_tokens == chat(server, asking(PICTURE))["usage"]["prompt_tokens"]


def test_a_private_address_is_refused_however_it_is_spelt_or_reached(server, site):
    with untouched_site(OTHER) as other:
        for host in OTHER, "127.3", "2130706435", "0x7f000003", f"[::ffff:{OTHER}]":
            url = f"http://{host}:{other.server_port}/a.png"
            assert refusal(server, url) == PRIVATE
            assert refusal(server, f"{site.url}/to/{url}") == PRIVATE
        assert refusal(server, f"https://{OTHER}:{other.server_port}") == PRIVATE
    assert site.connections == 5


def test_no_private_address_is_allowed_unless_it_is_listed(build_dir, files):
    with serving(build_dir, *files, "--media-urls") as server, untouched_site(ALLOWED) as site:
        assert refusal(server, site.url) == PRIVATE


def test_other_schemes_and_passwords_are_refused(server, site, media):
    with untouched_site(ALLOWED) as other:
        with_password = other.url.replace("//", "//me:secret@")
        assert "password" in refusal(server, with_password)
        for url in (media / "in/a.png").as_uri(), other.url.replace("http", "ftp"):
            assert "other than HTTP" in refusal(server, f"{site.url}/to/{url}")
    assert "secret" not in server.log


def test_a_fetch_is_bounded(server, site):
    assert "status 404" in refusal(server, site.url + "/absent")
    assert "more than 5 times" in refusal(server, site.url + "/loop")
    assert site.connections == 1 + 6
    message = refusal(server, *[site.url + "/padded/33"] * 2)
    assert message.startswith("image 2: ") and "64 MiB" in message


def test_a_fetch_ends_at_the_timeout(build_dir, files, site):
    flags = "--media-urls", "--media-networks", ALLOWED, "--timeout", 1
    with serving(build_dir, *files, *flags) as server:
        assert "--timeout" in refusal(server, site.url + "/silent")


def test_a_fetch_holds_up_nobody_and_ends_when_its_client_leaves(server, site):
    with contextlib.closing(server.send(CHAT, {"messages": [asking(site.url + "/silent")]})):
        wait_until(lambda: site.headers, "the fetch to start")
        assert chat(server, *HELLO) and not site.hang_ups
    wait_until(lambda: site.hang_ups, "the fetch to end")
    wait_until(lambda: "400 the client hung up" in server.log, "the request to end")
