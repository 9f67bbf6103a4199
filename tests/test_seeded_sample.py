"""What a seed leaves of the slowest matrices."""

import re
import sys

import pytest
from conftest import ROOT
from failure_sweep import Point, sample_points
from seeded_sample import sample


@pytest.fixture
def seeded(monkeypatch):
    def call(seed, function, *arguments):
        monkeypatch.setenv("QUERN_SEED", str(seed))
        return function(*arguments)

    return call


def test_a_seed_repeats_its_sample_and_seeds_together_cover_all(seeded):
    cases = list(range(300))
    arguments = sample, cases, str, lambda case: min(case, 9)
    samples = [seeded(seed, *arguments) for seed in range(40)]
    assert seeded("", *arguments) == cases
    assert seeded(0, *arguments) == samples[0] != samples[1]
    assert set().union(*samples) == set(cases)
    for chosen in samples:
        assert chosen[:9] == cases[:9] and chosen == sorted(chosen)
        assert len(chosen) < len(cases) / 2


def test_each_request_and_kind_keeps_a_point_of_failure(seeded):
    points = [Point("malloc", 0, number, [hex(number), "main"]) for number in range(60)]
    points[30].kind = "rename"
    for seed in range(20):
        chosen = seeded(seed, sample_points, points, [10, 11, 12])
        assert {10, 11, 30} < {point.number for point in chosen}
        assert len(chosen) < 40
    assert seeded("", sample_points, points * 2, []) == points * 2


@pytest.fixture
def collect(run):
    def tests(*files, seed, build="build"):
        command = sys.executable, "-m", "pytest", "--collect-only", "-q", *files
        env = {"QUERN_SEED": seed, "QUERN_BUILD_DIR": build}
        return set(re.findall(r"^tests/.*::.*", run(*command, env=env, cwd=ROOT).out, re.M))

    return tests


@pytest.mark.full
def test_each_check_keeps_each_architecture(collect):
    def kinds(tests):
        return {
            (test.partition("[")[0], *re.findall("aarch64|s390x|x86_64", test)) for test in tests
        }

    everything, chosen = (collect("tests/test_processors.py", seed=seed) for seed in ("", "1"))
    assert chosen < everything
    assert kinds(chosen) == kinds(everything)


@pytest.mark.full
def test_only_a_second_run_samples_quick_tests_and_never_the_commands(collect):
    files = "tests/test_failures.py", "tests/test_gbnf.py"
    everything = collect(*files, seed="")
    assert collect(*files, seed="1") == everything
    left_out = everything - collect(*files, seed="1", build="build-asan")
    assert {test.partition("::")[0] for test in left_out} == {"tests/test_gbnf.py"}
