"""quern bench: which tests it runs, and the figures that it prints."""

import csv
import json
import re
import shutil
import statistics
import time

import pytest
from family_files import DECODERS, ENCODERS
from model_files import ABSENT, tensors_of


@pytest.fixture
def bench(quern, tiny_model):
    return lambda line, **options: quern("bench", tiny_model(), *line.split(), **options).out


def columns(text, *fields):
    return [tuple(record[field] for field in fields) for record in json.loads(text)]


def test_every_combination_is_timed(bench):
    text = bench("-p 4,8 -n 2 -pg 3,1 -d 0,5 -t 1,2 -np 1,3 -r 1 -o json")
    tests = (4, 0), (8, 0), (0, 2), (3, 1)
    assert columns(text, "n_threads", "n_parallel", "n_depth", "n_prompt", "n_gen") == [
        (t, np, d, *test) for t in (1, 2) for np in (1, 3) for d in (0, 5) for test in tests
    ]


def test_a_recurrent_model_is_timed_at_a_depth(quern, tiny_model):
    flags = "-p", 0, "-n", 2, "-d", 70, "-np", 2, "-o", "json"
    text = quern("bench", tiny_model("tiny-qwen35"), *flags).out
    assert columns(text, "n_depth", "n_gen") == [(70, 2)]


def test_ranges_and_repeated_flags(bench):
    text = bench("-n 0 -r 1 -o json -p 1-3 -p 4-9+2,3-20*2 -fa 0,1 -mmp 0 -ngl 0 --no-warmup")
    assert [n for (n,) in columns(text, "n_prompt")] == [1, 2, 3, 4, 6, 8, 3, 6, 12]


def test_figures_follow_from_the_samples(bench, tiny_model):
    start = time.monotonic_ns()
    (record,) = json.loads(bench("-p 0 -n 6 -np 2 -r 3 -o json"))
    assert 0 < sum(record["samples_ns"]) < time.monotonic_ns() - start
    speeds = [12e9 / nanoseconds for nanoseconds in record["samples_ns"]]
    assert len(speeds) == 3
    assert record["samples_ts"] == pytest.approx(speeds, 1e-4)
    assert record["avg_ts"] == pytest.approx(statistics.mean(speeds), 1e-4)
    assert record["stddev_ts"] == pytest.approx(statistics.stdev(record["samples_ts"]), abs=0.01)
    weights = tensors_of(tiny_model()).values()
    assert record["model_n_params"] == sum(values.size for values in weights)
    assert record["model_size"] == sum(values.nbytes for values in weights)


def test_markdown_has_a_column_for_each_setting_given(bench):
    lines = bench("-p 4 -n 2 -d 3 -t 1 -ctk f16,f32,q8_0 -r 1").splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    assert header == ["model", "size", "params", "backend", "threads", "type_k", "test", "t/s"]
    assert [row[4:7] for row in rows] == [
        ["1", cache, test] for cache in ("f16", "f32", "q8_0") for test in ("pp4 @ d3", "tg2 @ d3")
    ]


def test_file_names_stay_text_in_csv_and_json(quern, tiny_model, tmp_path):
    odd = str(shutil.copy(tiny_model(), tmp_path / 'a "b", c\\.gguf'))
    flags = "bench", "-m", odd, "-m", f"{tiny_model()},{tiny_model()}", "-p", 1, "-n", 0, "-r", 1
    for records in (
        csv.DictReader(quern(*flags, "-o", "csv").out.splitlines()),
        map(json.loads, quern(*flags, "-o", "jsonl").out.splitlines()),
    ):
        assert [record["model_filename"] for record in records] == [odd] + [str(tiny_model())] * 2


def test_a_failure_keeps_the_rows_before_it(bench):
    assert columns(bench("absent.gguf -p 2 -n 0 -o json", status=1), "n_prompt") == [(2,)]
    assert bench("-p 0 -n 0", status=2) == ""


@pytest.mark.parametrize("name", ["llama", "qwen3moe", "qwen35moe", "gemma3", "phi3"])
def test_a_config_alone_has_the_models_shapes(quern, tmp_path, name):
    folder = DECODERS[name].write(tmp_path / "model")
    flags = "--quant", "q4_0", "-p", 3, "-n", 0, "-r", 1, "-t", 1, "-o", "json"
    text = quern("bench", folder, folder / "config.json", *flags).out
    real, random = columns(text, "model_type", "model_n_params", "model_size")
    assert random[0] == real[0]
    # RoPE's divisors are missing, and the folder's F32 matrix of one row is F16.
    assert random[1:] == pytest.approx(real[1:], rel=0.002)


def test_a_config_that_cannot_be_timed_is_refused(quern, tmp_path):
    def refusal(model, **changes):
        return quern("bench", model.write(tmp_path, **changes) / "config.json", status=1).err

    assert "encoder" in refusal(ENCODERS["bert"])
    assert "vocab_size is missing" in refusal(DECODERS["llama"], vocab_size=ABSENT)
    huge = {"vocab_size": 2**31 - 1, "hidden_size": 2**20}
    assert re.search("memory|vocabulary|rows", refusal(DECODERS["llama"], **huge))
    assert "absent.json" in quern("bench", tmp_path / "absent.json", status=1).err


@pytest.mark.full
def test_fields_are_those_of_llama_bench(bench, run, llama_cpp, tiny_model):
    line = "-p 4 -n 0 -d 2 -t 1 -r 1 -ctk f16 -o json"
    (ours,) = json.loads(bench(line))
    (theirs,) = json.loads(run(llama_cpp("bench"), "-m", tiny_model(), *line.split()).out)
    assert ours.keys() - theirs.keys() == {"isa", "n_parallel", "read_bytes_per_token"}
    for field in "model_size", "model_n_params", "n_batch", "n_ubatch", "type_k", "n_depth":
        assert ours[field] == theirs[field]
