"""--override-kv gives what a file with those keys gives."""

import csv
import io
import random

import pytest
from model_files import edited, keys_of, write_folder

BAD = {
    "": "'' is not KEY=TYPE:VALUE",
    "a=int:1,": "'' is not KEY=TYPE:VALUE",
    "=int:1": "is not KEY=TYPE:VALUE",
    "a=1": "a: the value must start with int:",
    "a=u32:1": "a: the value must start with int:",
    "a=int:1.5": "'1.5' is not a whole number",
    "a=int:99999999999999999999": "is not a whole number",
    "a=float:1e39": "'1e39' is not a finite number",
    "a=bool:1": "'1' is not true or false",
}
TEXT = "-p", "the cat 1234"


@pytest.fixture(scope="module")
def sources(quern, tmp_path_factory):
    folder = write_folder(tmp_path_factory.mktemp("overrides"))
    quern("convert", folder, "--outfile", folder / "model.gguf")
    return {"folder": folder, "file": folder / "model.gguf"}


@pytest.mark.parametrize("source", ["file", "folder"])
@pytest.mark.parametrize(
    ("row", "keys"),
    [
        ("llama.rope.freq_base=int:50", {"rope.freq_base": 50.0}),
        (
            "llama.attention.layer_norm_rms_epsilon=float:0.5,tokenizer.ggml.add_bos_token=bool:true",
            {"attention.layer_norm_rms_epsilon": 0.5, "/tokenizer.ggml.add_bos_token": True},
        ),
    ],
)
def test_a_model_runs_as_if_it_had_the_keys(quern, sources, source, row, keys):
    result = quern("trace", sources[source], *TEXT, "--override-kv", row)
    assert result.out == quern("trace", edited(sources["file"], keys), *TEXT).out
    assert result.out != quern("trace", sources[source], *TEXT).out
    assert not result.err


@pytest.mark.parametrize("source", ["file", "folder"])
def test_tokenizer_keys(quern, sources, source):
    def ids(*flags):
        return quern("tokenize", sources[source], "--ids", "-p", "TheT'her", *flags).out

    assert ids("--override-kv", "tokenizer.ggml.add_eos_token=bool:true") == ids()[:-2] + ", 258]\n"
    result = quern(
        "tokenize", sources[source], *TEXT, "--override-kv", "tokenizer.ggml.pre=str:odd", status=1
    )
    assert "odd" in result.err


@pytest.mark.parametrize(
    "line",
    [
        "run -p a",
        "serve --port 0",
        "embed -p a",
        "perplexity -p a",
        "imatrix -p a",
        "bench",
        "fit",
        "check",
    ],
)
def test_each_command_reads_them(quern, sources, line, tmp_path):
    flags = "-m", sources["file"], "--override-kv", "llama.block_count=int:3"
    assert "blk.2." in quern(*line.split(), *flags, status=1, cwd=tmp_path, timeout=60).err


def test_a_state_is_restored_only_with_the_same_result(quern, sources, tmp_path):
    run = "run", sources["file"], "-no-cnv", *TEXT, "-n", 1, "--prompt-cache", tmp_path / "state"
    changed = "--override-kv", "llama.attention.layer_norm_rms_epsilon=float:0.5"
    quern(*run, *changed)
    assert "another model" not in quern(*run, *changed, "--override-kv", "general.name=str:x").err
    assert "another model" in quern(*run, status=None).err


def test_quantize_writes_random_rows_as_csv_quotes_them(quern, sources, tmp_path):
    rng = random.Random(1)
    values = {"general.a": -5, "general.b": 2**40, "general.c": 0.25, "general.d": False}
    for i in range(200):
        values[f"general.{i}"] = "".join(rng.choices('",=: aé', k=rng.randrange(8)))
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(
        f"{key}={type(value).__name__}:{str(value).lower()}" for key, value in values.items()
    )
    flags = "--override-kv", row.getvalue(), "--override-kv", "general.a=int:1"
    result = quern("quantize", *flags, sources["file"], tmp_path / "out", "Q8_0")
    assert "general.a is overridden twice" in result.err
    assert keys_of(tmp_path / "out").items() >= values.items()


@pytest.mark.parametrize("row", BAD)
def test_a_bad_row_is_refused_before_the_model_is_opened(quern, row):
    assert BAD[row] in quern("info", "./absent", "--override-kv", row, status=1).err


@pytest.mark.parametrize(
    ("row", "status", "message"),
    [
        ("llama.block_count=float:2", 1, "of type float, but the model's value is of type int"),
        ("llama.flavour=int:2", 1, "llama.flavour is not supported"),
        ("qwen3.block_count=int:1", 0, "no key qwen3.block_count to override"),
        ("tokenizer.ggml.add_bos=bool:true", 0, "no key tokenizer.ggml.add_bos to override"),
    ],
)
def test_a_mistaken_key_is_named(quern, sources, row, status, message):
    assert (
        message in quern("trace", sources["file"], *TEXT, "--override-kv", row, status=status).err
    )
