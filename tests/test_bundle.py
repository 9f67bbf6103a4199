"""What `make bundle` writes runs in a root that holds nothing else."""

import contextlib
import os
import platform
import pty
import re
import select
import shlex
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT
from mock_hub import REPO, MockHub
from model_files import write_folder
from server_fixtures import TEMPLATE
from server_process import PATIENCE, serving

pytestmark = pytest.mark.full

SHORT = "-no-cnv", "-p", "abc", "-n", 8, "--temp", 0, "-t", 1
PLACE = "opt/a moved bundle"
# The mount lasts only as long as the command, and no other process sees it.
ENTER = (
    *("unshare", "--map-root-user", "--mount", "sh", "-c"),
    'PATH=$PATH:/usr/sbin; mount --rbind /proc "$0/proc" && exec chroot "$0" "$@"',
)


@pytest.fixture(scope="module")
def bundle(run, build_dir, tmp_path_factory):
    done = run(ROOT / "scripts/bundle", build_dir, tmp_path_factory.mktemp("bundle"))
    assert done.err == "" or not shutil.which("dpkg-query")
    return Path(done.out.strip())


@pytest.fixture(scope="module")
def expected(quern, tiny_model):
    return quern("run", tiny_model(), *SHORT).raw


class Machine:
    """An empty root with the bundle in it, and /bin/quern as a link to its program."""

    def __init__(self, run, root, bundle):
        self.run, self.root, self.bundle = run, root, root / PLACE
        shutil.copytree(bundle, self.bundle, symlinks=True)
        (root / "proc").mkdir()
        self.place("bin/quern").symlink_to(f"/{PLACE}/bin/quern")
        self.command = *ENTER, str(root), "/bin/quern"

    def place(self, name):
        path = self.root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def quern(self, *arguments, **options):
        return self.run(*self.command, *arguments, **options)

    def install_libc(self, age):
        headers = self.run("readelf", "--program-headers", self.bundle / "lib/quern").out
        loader = re.search(r"interpreter: (.*)\]", headers)[1]
        shutil.copy(loader, self.place(loader))
        shutil.copytree(self.bundle / "lib/glibc", self.root / "usr/lib")
        if age == "older":
            # It has only the first of glibc's symbol versions.
            (versions := self.root / "versions").write_text("GLIBC_2.0 { *; };")
            flags = "-shared", "-nostdlib", f"-Wl,--version-script={versions}", "-xc", "-"
            self.run("cc", *flags, "-o", self.root / "usr/lib/libc.so.6", stdin="int old;")


@pytest.fixture
def bare(run, bundle, tiny_model, tmp_path):
    if run(
        "unshare", "--map-root-user", "--mount", "mount", "--rbind", "/proc", tmp_path, status=None
    ).status:
        pytest.skip("this machine does not let unshare make a root of our own")
    machine = Machine(run, tmp_path / "root", bundle)
    shutil.copy(tiny_model(), machine.place("model.gguf"))
    return machine


@pytest.fixture(params=["no", "older", "the same"], ids="{} glibc".format)
def machine(request, bare):
    if request.param != "no":
        bare.install_libc(request.param)
    bare.libc = "usr/lib" if request.param == "the same" else f"{PLACE}/lib/glibc"
    return bare


def test_every_library_is_the_bundle_s(run, bundle):
    path = f"{bundle}/lib/glibc:{bundle}/lib/libraries"
    listing = run(
        bundle / "lib/quern-loader", "--library-path", path, "--list", bundle / "lib/quern"
    )
    found = re.findall(r"=> (.*) \(", listing.out)
    assert len(found) > 8
    assert [path for path in found if not path.startswith(f"{bundle}/lib/")] == []


def test_it_converts_and_runs(quern, machine, expected, tmp_path):
    quern("convert", write_folder(machine.place("folder")), "-o", tmp_path / "ours.gguf")
    machine.quern("convert", "/folder", "-o", "/theirs.gguf")
    assert machine.place("theirs.gguf").read_bytes() == (tmp_path / "ours.gguf").read_bytes()
    link = f"/{PLACE}/libexec/quern/llama-cli"
    assert machine.run(*ENTER, machine.root, link, "-m", "/model.gguf", *SHORT).raw == expected


def test_it_serves_and_prefers_the_machine_s_glibc(machine, tmp_path):
    (tmp_path / "quern").write_text(f'#!/bin/sh\nexec {shlex.join(machine.command)} "$@"\n')
    (tmp_path / "quern").chmod(0o755)
    with serving(tmp_path, "/model.gguf") as server:
        answer = server.post("/completion", prompt="abc", n_predict=3, ignore_eos=True)
        assert answer["tokens_predicted"] == 3
        assert f"/{machine.libc}/libc.so.6" in Path(f"/proc/{server.process.pid}/maps").read_text()


def test_a_plug_in_is_found_and_finds_the_machine_s_driver(run, machine, build_dir):
    """The simulated device stands for a driver, under a plug-in that only links to it."""
    driver = machine.place("opt/driver/libdriver.so")
    shutil.copy(build_dir / "tests/libquern-host.so", driver)
    flags = "-shared", "-L", driver.parent, "-Wl,--no-as-needed", "-ldriver", "-xc", "-"
    run("cc", *flags, "-o", machine.bundle / "lib/libquern-cuda.so")
    listing = "run", "--list-devices"
    assert "SIM0" not in machine.quern(*listing).out
    assert "SIM0" in machine.quern(*listing, env={"LD_LIBRARY_PATH": "/opt/driver"}).out
    machine.place("etc/ld.so.conf").write_text("/opt/driver\n")
    run("/sbin/ldconfig", "-r", machine.root)
    assert "SIM0" in machine.quern(*listing).out


@pytest.mark.parametrize(
    "trusted", ["etc/pki/tls/certs/ca-bundle.crt", f"{PLACE}/share/certificates.pem"]
)
def test_a_download_finds_its_host_and_certificates(run, bare, tmp_path, trusted):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=localhost"
    run("openssl", *request.split(), "-keyout", key, "-out", certificate)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    bare.place("etc/hosts").write_text("127.0.0.1 localhost\n")
    bare.place("etc/nsswitch.conf").write_text("hosts: files\n")
    with contextlib.closing(MockHub()) as hub:
        hub.files = {"m-Q4_0.gguf": b"GGUF"}
        for server in hub.front, hub.storage:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        hub.url = f"https://localhost:{hub.front.server_port}"
        hub.storage_url = f"https://localhost:{hub.storage.server_port}"
        env = hub.environment("/home") | {"SSL_CERT_FILE": None}
        assert "certificate" in bare.quern("pull", REPO, env=env, status=1).err
        with bare.place(trusted).open("a") as file:
            file.write(certificate.read_text())
        assert bare.quern("pull", REPO, env=env).out.endswith("/m-Q4_0.gguf\n")


def test_line_editing_knows_the_terminal_and_utf_8(bare):
    ours, theirs = pty.openpty()
    command = *bare.command, "run", "/model.gguf", "--chat-template", TEMPLATE, "--color", "off"
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    process = subprocess.Popen(command, env=os.environ | {"TERM": "xterm-256color"}, **streams)

    def read_until(end):
        shown = b""
        while end not in shown:
            assert select.select([ours], [], [], PATIENCE)[0], shown
            shown += os.read(ours, 4096)
        return shown.decode()

    try:
        assert "termcap" not in read_until(b"> ")
        os.write(ours, "é!".encode())
        assert "é" in read_until(b"!")
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


def test_the_mpi_plug_in_uses_the_machine_s_mpi(run, launcher, bundle, tiny_model, expected):
    assert not list(bundle.rglob("libmpi*"))
    command = bundle / "bin/quern", "run", tiny_model(), "--mpi", *SHORT
    assert run(*launcher, "-np", 2, *command, cwd="/").raw == expected


def test_licences_go_with_it(bundle):
    if not shutil.which("dpkg-query"):
        pytest.skip("licences are found through dpkg")
    listed = re.findall(r"^(\S+)\t\S+=", (bundle / "licences/README").read_text(), re.M)
    assert {"libc6", "ca-certificates"} < set(listed)
    for name in "quern", "common-licenses/LGPL-2.1", *listed:
        assert (bundle / "licences" / name).stat().st_size


def test_the_probe_compares_versions_as_numbers(run, bundle, tmp_path):
    major, minor = map(int, platform.libc_ver()[1].split(".")[:2])
    for step, status in (-1, 1), (-minor + 9, 1), (0, 0), (100, 0):
        source = f'const char *gnu_get_libc_version(void) {{ return "{major}.{minor + step}"; }}'
        run("cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "version.so", stdin=source)
        run(bundle / "lib/glibc-probe", env={"LD_PRELOAD": tmp_path / "version.so"}, status=status)


def test_a_path_that_the_loader_would_split_is_refused(run, bundle, tmp_path):
    shutil.copytree(bundle / "bin", tmp_path / "a:b/bin")
    assert "':' or ';' in its path" in run(tmp_path / "a:b/bin/quern", status=1).err
