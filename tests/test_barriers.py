"""How often threads wait for each other in a token, which limits the speed of many of them."""

import pytest

# Queries, keys and values; storing them; attention; its output.
ATTENTION = 4
# A single key head is a single task, both to store and to attend.
ONE_HEAD_ATTENTION = 2
# Its inputs; their convolution; the delta rule; its output.
DELTA_NET = 4
# Up with the gate; down. Experts take the same two, and a router of eight rows is a single task.
FEED_FORWARD = 2
OUTPUT = 1


@pytest.mark.parametrize(
    ("shape", "attending", "recurrent"),
    [
        ("tiny-llama", [ATTENTION] * 3, []),
        ("tiny-qwen3moe", [ATTENTION] * 2, []),
        ("tiny-qwen35", [ONE_HEAD_ATTENTION], [DELTA_NET] * 3),
    ],
    ids=["dense", "experts", "hybrid"],
)
def test_a_layer_has_few_barriers(run, build_dir, tiny_model, shape, attending, recurrent):
    def barriers(threads, depth):
        report = run(build_dir / "tests/barriers", tiny_model(shape), threads, depth).out
        return float(report.split()[1])

    expected = sum(mixer + FEED_FORWARD for mixer in attending + recurrent) + OUTPUT
    assert barriers(2, 1) == barriers(64, 1) == expected
    # Past one span of positions, threads share the spans out, and then merge them.
    assert barriers(64, 257) == expected + len(attending)


@pytest.mark.parametrize("tasks_per_thread", [0.5, 1, 4])
def test_a_barrier_costs_in_proportion_to_the_threads(run, build_dir, tasks_per_thread):
    def cost(threads):
        report = run(build_dir / "tests/barrier_cost", threads, int(threads * tasks_per_thread)).out
        return [float(line.split()[-1]) for line in report.splitlines()]

    (few, _), (many, busiest) = cost(16), cost(64)
    assert many < 6 * few  # 4 times as many if linear, and 16 if quadratic
    assert busiest < 32  # no line is written by every thread


@pytest.mark.parametrize("threads", [2, 16, 64])
@pytest.mark.parametrize("heads", [(16, 8), (16, 2), (32, 4)])
def test_long_contexts_keep_threads_busy_and_move_little(run, build_dir, heads, threads):
    def plan(tokens):
        report = run(build_dir / "tests/attention_traffic", *heads, tokens, 20000, threads).out
        return [float(line.split()[-1]) for line in report.splitlines()]

    once = heads[1] * 20512 * 512 / 1e6  # the layer's whole KV cache
    tasks, cache, results = plan(512)
    assert tasks >= 1.5 * threads and results == 0
    assert cache <= once * 512 * heads[0] / heads[1] / 48  # a pass for 48 queries or more
    tasks, cache, results = plan(1)
    assert tasks >= 2 * threads and cache <= once and results < cache / 10
