"""What all commands share: spellings, variables, warnings, exit statuses and text files."""

import re
import subprocess

import pytest
from family_files import DECODERS
from model_files import write_folder
from test_embed_encoder import write_bert

SHORT = "-no-cnv", "-p", "abc", "-n", 12, "-s", 1


def test_help_lists_commands_that_each_have_help(quern):
    names = re.findall(r"^  (\w+) ", quern("--help").out, re.M)
    assert {"run", "bench", "perplexity", "imatrix", "trace"} <= set(names)
    for name in names:
        assert quern(name, "--help").out.startswith(f"usage: quern {name} ")
    assert re.fullmatch(r"quern [\d.]+\n", quern("--version").out)


WRONG_USAGE = {
    "": "usage: quern COMMAND",
    "prplexity": "the nearest is 'perplexity'",
    "-m model": "a command must come first",
    "run": "MODEL is missing",
    "run model -ngll 9": "unknown option -ngll; the nearest is -ngl",
    "run model --temprature 1": "the nearest is --temperature",
    "run model other": "unexpected argument 'other'",
    "run model -n": "-n needs a value",
    "run model -n 1x": "'1x' is not a whole number",
    "run model -c -5": "-c: -5 is not between",
    "run model -c 99999999999": "-c: 99999999999 is not between",
    "run model --temp nan": "'nan' is not a number",
    "run model --temp 0,7": "'0,7' is not a number",
    "run model --top-p 1.5": "--top-p: 1.5 is not between 0 and 1",
    "run model -l 12": "is not like 15043+1",
    "run model -ctk f64": "'f64' is not i16, q8_0, f16 or f32",
    "run model --rope-scaling long": "not one of none|linear|yarn",
    "trace model --lora x": "--lora: only run, serve, embed",
    "perplexity model": "give -f FILE",
    "perplexity model --kl-divergence": "needs --kl-divergence-base",
    "imatrix -p text": "MODEL is missing",
    "bench model -p 1,,2": "'' is not a whole number",
    "bench model -p 8-4": "4 is not between 8 and",
    "bench model -p 0-8*2": "0 is not between 1 and",
    "bench model -p 1-2000000000": "at most 256 values",
    "bench model -pg 4": "not two numbers",
    "bench model -r 0": "-r: 0 is not between 1 and",
    "bench model -o sql": "not one of md|json|jsonl|csv",
}


@pytest.mark.parametrize("line", WRONG_USAGE)
def test_wrong_usage_exits_with_2_before_any_model_is_opened(quern, line):
    result = quern(*line.split(), status=2)
    assert WRONG_USAGE[line] in result.err
    assert result.out == ""


@pytest.mark.parametrize("command", ["run", "bench", "trace", "perplexity -p a", "imatrix -p a"])
def test_a_missing_model_exits_with_1(quern, command, tmp_path):
    result = quern(*command.split(), "-m", tmp_path / "absent.gguf", status=1, cwd=tmp_path)
    assert "absent.gguf" in result.err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "command", ["run -p a", "bench", "trace", "perplexity -p a", "imatrix -p a"]
)
def test_an_encoder_is_refused_before_any_output(quern, command, tmp_path):
    result = quern(*command.split(), "-m", write_bert(tmp_path, 1), status=1, cwd=tmp_path)
    message = f"quern: {tmp_path} is a bert encoder, which predicts no tokens: use 'quern embed'\n"
    assert (result.out, result.err) == ("", message)


@pytest.fixture(scope="module")
def expected(quern, tiny_model):
    return quern("run", "-m", tiny_model(), *SHORT).raw


def test_other_names_and_spellings(quern, run, build_dir, tiny_model, expected, tmp_path):
    for alias in "cli", "completion":
        assert quern(alias, tiny_model(), *SHORT).raw == expected
        (tmp_path / f"llama-{alias}").symlink_to(build_dir / "quern")
        assert run(tmp_path / f"llama-{alias}", "-m", tiny_model(), *SHORT).raw == expected
    long = "--no_conversation", "--prompt=abc", "--n_predict", 12, "--seed=1"
    assert quern("run", *long, "--model", tiny_model()).raw == expected


def test_variables_count_and_arguments_override_them(quern, tiny_model, expected):
    env = {"LLAMA_ARG_MODEL": tiny_model(), "LLAMA_ARG_N_PREDICT": 12}
    assert quern("run", "-no-cnv", "-p", "abc", "-s", 1, env=env).raw == expected
    env = {"LLAMA_ARG_MODEL": "absent.gguf", "LLAMA_ARG_N_PREDICT": 1}
    assert quern("run", tiny_model(), *SHORT, env=env).raw == expected
    assert "LLAMA_ARG_CTX_SIZE" in quern("run", env={"LLAMA_ARG_CTX_SIZE": "big"}, status=2).err
    result = quern("run", tiny_model(), *SHORT, env={"LLAMA_ARG_FLAVOUR": 1})
    assert "warning: LLAMA_ARG_FLAVOUR is ignored" in result.err
    env = {"MODEL_ENDPOINT": "mirror", "HF_ENDPOINT": None}
    assert "MODEL_ENDPOINT is ignored" in quern("run", tiny_model(), *SHORT, env=env).err
    env = {"LLAMA_ARG_TEMPERATURE": 0}
    greedy = quern("run", tiny_model(), *SHORT, "--temp", 0).raw
    assert quern("run", tiny_model(), *SHORT, env=env).raw == greedy != expected


def test_flags_that_cannot_change_the_result_are_accepted_in_silence(quern, tiny_model, expected):
    flags = """-fa --jinja -fa on --no-op-offload --no-warmup --no-mmap --no-context-shift --prio 2
        --kv-unified --cache-reuse 256 --metrics --fit off -sm row -t -1 -ngl 0 -c 0 -b 2 -ub 64
        --typical 1.0 --mirostat 0 --dry-multiplier 0.0 --reasoning auto --keep 48 --no-perf
        --chunks 2"""
    result = quern("run", *flags.split(), tiny_model(), *SHORT)
    assert (result.raw, result.err) == (expected, "")


@pytest.mark.parametrize(
    "line",
    [
        "perplexity -p ABCDEFGHIJKLMNOP -c 8",
        "embed -p ABC --pooling last --no-perf",
        "trace",
        "check --isa scalar",
        "fit --memory 1000",
    ],
)
def test_sampling_flags_do_not_change_a_measurement(quern, tiny_model, line):
    measure = *line.split(), tiny_model()
    flags = """-s 1 -n 5 --temp 2 --top-k 1 --top-p 0.5 --min-p 0.5 --repeat-penalty 2 --ignore-eos
        --presence-penalty 1 --frequency-penalty 1 --logit-bias 5+1 --no-display-prompt -np 1
        --dry-multiplier 0.8 --samplers top_k"""
    result = quern(*measure, *flags.split())
    assert result.out == quern(*measure).out
    assert "warning" not in result.err


@pytest.mark.parametrize(
    "flags",
    [
        "--mmproj-url vision.gguf",
        "--mmproj-offload",
        "-ctk q4_0",
        "-dev CUDA0",
        "--rpc 127.0.0.1:1",
        "--context-shift",
        "--no-jinja",
        "--skip-chat-parsing",
        "--samplers top_k;top_p;min_p;temperature;top_a",
        "--adaptive-target 0.5",
        "-sys Hello",
    ],
)
def test_a_missing_feature_gets_one_warning(quern, tiny_model, expected, flags):
    result = quern("run", tiny_model(), *SHORT, "--no-perf", *flags.split())
    assert result.raw == expected
    assert re.fullmatch(r"quern: warning: .*: .*\n", result.err)


@pytest.mark.parametrize("line", ["run -no-cnv -n 1 -p A", "perplexity -p " + "A" * 20])
def test_a_context_past_the_model_s_own_gets_a_warning(quern, tmp_path, line):
    short = write_folder(tmp_path, max_position_embeddings=8)
    command = *line.split(), short
    assert "warning" not in quern(*command, "-c", 8).err
    assert "worse results past 8 tokens" in quern(*command, "-c", 9).err
    assert "warning" not in quern(*command, "-c", 9, "--rope-scale", 2).err


def test_learned_positions_bound_the_context(quern, tmp_path):
    folder = DECODERS["gpt2"].write(tmp_path)
    assert "-c 999 is cut to 320" in quern("run", folder, *SHORT, "-c", 999).err
    long = folder, "-p", "1 " * 1200, "-c", 999
    assert "exceed the model's 320 positions" in quern("perplexity", *long, status=1).err
    assert re.search(r"prompt's \d{4} tokens exceed", quern("trace", *long, status=1).err)


def test_flags_that_change_the_arithmetic_do(quern, tiny_model):
    settings = [
        "",
        "-ctk q8_0",
        "-ctv q8_0",
        "-ctk f32",
        "--rope-scale 2",
        "--rope-scaling linear --rope-scale 4",
        "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 64",
        "--rope-scaling yarn --rope-scale 4 --yarn-orig-ctx 4096",
    ]
    results = [quern("trace", tiny_model(), *flags.split()) for flags in settings]
    assert len({result.out for result in results}) == len(settings)
    assert not any(result.err for result in results)


@pytest.mark.parametrize("line", ["run -no-cnv -p a", "trace", "bench -p 1 -n 0"])
def test_lost_output_is_a_failure(build_dir, tiny_model, line):
    with open("/dev/full", "wb") as full:
        command = [build_dir / "quern", *line.split(), tiny_model()]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, timeout=60)
    assert done.returncode == 1
    assert "cannot write to standard output" in done.stderr


@pytest.fixture
def read_text(quern, tiny_model):
    """Runs with a prompt and no reply, so that the output is the text as it was read."""
    return lambda *flags, **options: quern(
        "run", tiny_model(), "-no-cnv", "-n", 0, "--no-perf", *flags, **options
    )


def test_escapes(read_text):
    assert read_text("-p", r"a\nb\t\x41\\\q").out == "a\nb\tA\\\\q\n"
    assert read_text("-p", r"a\nb", "--no-escape").out == "a\\nb\n"


@pytest.mark.parametrize(
    ("saved", "text"),
    [
        ("é\\n\nb", "é\\n\nb"),
        ("a\nb\n", "a\nb"),
        ("a\nb\n\n", "a\nb\n"),
        ("\ufeffa\r\nb\r\n", "a\nb"),
        ("a\rb", "a\rb"),
    ],
)
def test_a_text_file_loses_only_what_an_editor_adds(read_text, tmp_path, saved, text):
    path = tmp_path / "text"
    path.write_bytes(saved.encode())
    result = read_text("-f", path)
    assert (result.out, result.err) == (text + "\n", "")
    assert read_text("-f", "/dev/stdin", stdin=saved).out == text + "\n"
    assert read_text("-bf", path).out == saved + "\n"


def test_a_text_a_file_and_a_pipe_are_all_read(read_text, tmp_path):
    (tmp_path / "text").write_text("file\n")
    result = read_text("-p", "Summarize:", "-f", tmp_path / "text", stdin="pipe\n")
    assert (result.out, result.err) == ("Summarize:\nfile\npipe\n", "")
    assert read_text(stdin="a\r\nb\r\n").out == "a\nb\n"


def test_other_encodings_are_named(read_text, tmp_path):
    path = tmp_path / "text"
    path.write_text("a\ncafé", "utf-16")
    assert "is UTF-16: save it as UTF-8" in read_text("-f", path, status=1).err
    path.write_text("a\ncafé", "latin-1")
    result = read_text("-f", path)
    assert result.raw == b"a\ncaf\xe9\n"
    assert "is not UTF-8 text at line 2" in result.err
    assert str(tmp_path) in read_text("-f", tmp_path, status=1).err
