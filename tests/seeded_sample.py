"""With QUERN_SEED set, the slowest matrices run only a sample, which that seed chooses.

`make test` and `make test-sample` take the seed from the commit. `make test-full` runs everything.
"""

import hashlib
import os
import re
from collections import defaultdict

SHARE = 1 / 3
ARCHITECTURE = re.compile("aarch64|s390x|x86_64")


def seed():
    return os.environ.get("QUERN_SEED", "")


def sample(cases, name_of, group_of):
    """About SHARE of the cases, in their order, with at least one of each group.

    A case's luck depends only on the seed and its name, so all of pytest's workers agree.
    """
    if not seed():
        return list(cases)
    groups = defaultdict(list)
    for index, case in enumerate(cases):
        digest = hashlib.sha256(f"{seed()} {name_of(case)}".encode()).digest()
        groups[group_of(case)].append((int.from_bytes(digest[:4]) / 2**32, index))
    kept = {index for group in groups.values() for luck, index in group if luck < SHARE}
    kept |= {min(group)[1] for group in groups.values()}
    return [cases[index] for index in sorted(kept)]


def matrix_of(test):
    """The group in which a test is sampled. One that must always run is alone in its group."""
    file, function = test.nodeid.partition("::")[0], test.nodeid.partition("[")[0]
    # Its cases are the commands and routes. Each runs, and samples its own points of failure.
    if file.endswith("test_failures.py"):
        return test.nodeid
    # `make test` has run all of these already, without the sanitizers.
    if os.environ.get("QUERN_BUILD_DIR") == "build-asan":
        return file
    if test.get_closest_marker("emulated"):
        parameters = test.callspec.params if hasattr(test, "callspec") else {}
        return function, *ARCHITECTURE.findall(repr(parameters))
    if "trained_folder" in test.fixturenames:
        return function
    return test.nodeid
