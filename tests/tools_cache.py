"""The folder where what the tests download is kept between runs."""

import fcntl
import os
from pathlib import Path


def cached(name, make):
    """The path of a file or folder, which `make(path)` writes once, however many processes ask."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(os.environ.get("QUERN_TOOLS") or home / "quern") / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            make(path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
    return path
