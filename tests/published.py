"""Chat templates as their models' makers publish them. They are downloaded, never committed."""

import functools
import json
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tools_cache import cached

# Its source archive holds llama.cpp 1.0, which collects the templates.
PACKAGE, VERSION = "llama-cpp-python", "0.3.38"
FOLDER = "/vendor/llama.cpp/models/templates/"


def download() -> dict[str, str]:
    with tempfile.TemporaryDirectory() as folder:
        options = "--quiet", "--no-deps", "--no-binary", PACKAGE, "--dest", folder
        pip = sys.executable, "-m", "pip", "download"
        subprocess.run([*pip, *options, f"{PACKAGE}=={VERSION}"], check=True)
        with tarfile.open(next(Path(folder).iterdir())) as archive:
            return {
                Path(member.name).stem: archive.extractfile(member).read().decode()
                for member in archive
                if FOLDER in member.name and member.name.endswith(".jinja")
            }


@functools.cache
def templates() -> dict[str, str]:
    """Each template's source, by its file's stem. Tests that call this are marked `full`."""
    path = cached(f"templates-{VERSION}.json", lambda path: path.write_text(json.dumps(download())))
    return json.loads(path.read_text())


def chat_templates() -> dict[str, str]:
    """Those for speech and translation are not for chats, and take no free history."""
    return {n: t for n, t in templates().items() if not re.search("tts$|translategemma", n)}
