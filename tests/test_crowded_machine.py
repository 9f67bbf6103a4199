"""More threads than the machine gives: the same bits, for about the same processor time."""

import json
import os
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest

CPUS = sorted(os.sched_getaffinity(0))
PROMPT = "a crowded machine must give the same answer " * 2


@pytest.fixture
def on_cpus(run, build_dir, tiny_model):
    def run_there(cpus, command, *args, before=()):
        taskset = "taskset", "-c", ",".join(map(str, cpus))
        return run(*before, *taskset, build_dir / "quern", command, "-m", tiny_model(), *args).out

    return run_there


def default_threads(on_cpus, cpus, before=()):
    text = on_cpus(cpus, "bench", "-p", 0, "-n", 1, "-r", 1, "-o", "json", before=before)
    return json.loads(text)[0]["n_threads"]


def test_one_cpu_gets_one_thread(on_cpus):
    assert default_threads(on_cpus, CPUS[:1]) == 1


@pytest.mark.parametrize(("quota", "threads"), [(150_000, 2), (50_000, 1)])
def test_a_quota_caps_the_threads(run, on_cpus, tmp_path, quota, threads):
    """The program alone sees a mock control group, in a mount namespace of its own."""
    (tmp_path / "cpu.max").write_text(f"{quota} 100000\n")
    mount = 'mount --bind "$0" /sys/fs/cgroup && exec "$@"'
    confined = "unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path
    if run(*confined, "grep", "-q", "^0::", "/proc/self/cgroup", status=None).status:
        pytest.skip("needs mount namespaces and version 2 control groups")
    assert default_threads(on_cpus, CPUS, confined) == min(threads, default_threads(on_cpus, CPUS))


@pytest.mark.threads
def test_eight_threads_on_one_cpu_give_the_same_bits(on_cpus):
    alone = on_cpus(CPUS, "trace", "-p", PROMPT, "-t", 1)
    assert alone
    assert on_cpus(CPUS[:1], "trace", "-p", PROMPT, "-t", 8) == alone


@pytest.mark.parametrize(
    ("instances", "threads", "cpus"),
    [(1, 8, CPUS[:1]), (2, 2, CPUS[:2])],
    ids=["8 threads on 1 CPU", "two instances"],
)
def test_crowding_wastes_little(on_cpus, instances, threads, cpus):
    """Spinning at barriers would cost a time slice for each of some 3000 jobs: many seconds."""

    def cost(instances, threads):
        args = "bench", "-p", 0, "-n", 100, "-r", 1, "-t", threads
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        with ThreadPoolExecutor() as starter:
            list(starter.map(lambda _: on_cpus(cpus, *args), range(instances)))
        return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start) / instances

    assert cost(instances, threads) < 3 * cost(1, 1) + 0.5
