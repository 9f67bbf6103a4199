"""Each allocation and each write fails in turn. QUERN_FAILURES chooses a row of THOROUGHNESS."""

import contextlib
import dataclasses
import json
import os
from types import SimpleNamespace

import pytest
from assistant_files import PAIRS
from failure_sweep import LAST_RESPONSE, Scenario, Sweep
from family_files import DECODERS
from image_files import each_kind
from image_requests import asking, encoded
from mock_hub import REPO, MockHub
from mtp_families import HEADED
from ollama_files import GO_TEMPLATE, add_model
from puppet import write_puppet
from reply_formats import FORMATS
from server_fixtures import HELLO, TEMPLATE, TOOLS
from small_inputs import GRAMMAR, HISTORY, RICH_TEMPLATE, SCHEMA, TEXT, Inputs
from vision_families import VISION_MODELS

# A point is tried if it brings something that has not yet seen a failure.
THOROUGHNESS = {
    "calls": lambda point: {call for call in point.calls if not call.startswith("lib")},
    "paths": lambda point: {tuple(point.calls)},
    "all": lambda point: {object()},
}
ONE = "-t", 1
SHORT = *ONE, "-n", 6, "--seed", 1, "-c", 1024
ON_TEXT = *ONE, "-p", TEXT, "-c", 16, "--chunks", 2
SHARDS = "--split-max-tensors", 8
NUMBERS = r"[\d.]+ *"
CALL = {"name": "weather", "arguments": '{"city": "Oslo"}'}
FIM_MARKERS = "<PRE>", "<SUF>", "<MID>", "<|file_sep|>"
FUNCTION = TOOLS[0]["function"]


def command(*arguments, **more):
    return Scenario(arguments, **more)


def convert(folder, **more):
    return command("convert", folder, *ONE, "-o", "m", **more)


def serve(model, *requests, flags=(), **more):
    return Scenario(["serve", model, "--port", 0, *SHORT, *flags], requests=requests, **more)


def chat(model, path, template=TEMPLATE, **body):
    return serve(model, (path, body), flags=["--chat-template", template, "-rea", "off"])


def scripted(i, reply, template=TEMPLATE):
    """A model that is made to write that reply, with tools at hand."""
    body = {"messages": HELLO, "tools": TOOLS, "grammar": f"root ::= {json.dumps(reply)}"}
    return chat(i.llama, "/chat/completions", template, max_tokens=200, **body)


def from_hub(i, files, *arguments, **more):
    i.hub.files = files
    env = i.hub.environment("home")
    i.hub.gate, env["HF_TOKEN_PATH"] = "secret", str(i.file("token", "secret\n"))
    return Scenario(arguments, env=env | more.pop("env", {}), resumes=True, **more)


def after(i, scenario, **changes):
    """The scenario, in the folder that a run of it leaves."""
    return Scenario(**vars(scenario) | {"files": i.left_by(scenario)} | changes)


def cached_prompt(i, model):
    return command("run", model, *SHORT, "-no-cnv", "-p", TEXT, "--prompt-cache", "state")


def cache_folder(i):
    request = "/completion", {"prompt": TEXT}
    return serve(i.llama, request, flags=["--cache-dir", "kept"], resumes=True)


def offline(i):
    scenario = from_hub(i, {"a/m-Q4_0.gguf": b"GGUF"}, "pull", REPO)
    return after(i, scenario, env=scenario.env | {"HF_HUB_OFFLINE": "1"})


def ollama_store(i):
    store = i.llama.parent / "ollama"
    layers = {"template": GO_TEMPLATE, "system": "S", "params": {"stop": ["a"], "top_k": 1}}
    add_model(store, "m/latest", model=i.llama, messages=HELLO, **layers)
    add_model(store, "m/refused", model=i.llama, template="{{ js . }}")
    return command("list", env={"OLLAMA_MODELS": str(store), "HF_HUB_CACHE": "none"})


def with_cache(i, *arguments):
    """Two cached models, a folder of models and a preset."""
    repo, commit = "home/hub/models--owner--model", "1" * 40
    preset = f"[*]\ntags = a\nc = 8\n[p]\nhf = {REPO}:F16\nalias = q\nhfd = no/such"
    files = {f"{repo}/refs/main": commit.encode(), "p.ini": preset.encode()}
    for folder in f"{repo}/snapshots/{commit}", "models", "models/inner":
        files |= {f"{folder}/{name}.gguf": b"GGUF" for name in ("m-mmproj", "mtp-m")}
        files |= {f"{folder}/{name}.gguf": i.llama.read_bytes() for name in ("m-F16", "m-Q8_0")}
    flags = "--models-dir", "models", "--models-preset", "p.ini"
    return command(*arguments, *flags, files=files, env=i.hub.environment("home"))


def download(i):
    requests = [("/api/pull", {"model": REPO, "stream": False})]
    arguments = "serve", "--port", 0, *ONE, "--allow-downloads"
    return from_hub(i, {"m-Q8_0.gguf": b"GGUF"}, *arguments, requests=requests)


def each_image(i):
    files = each_kind()
    for name in "jpeg", "png", "lossy webp", "animated webp", "gif":
        (i.root / name).write_bytes(files[name])
        yield from ("--image", i.root / name)


def served_images(i):
    """As base64, from a file, and from the mock hub as a web site."""
    file = i.picture.read_bytes()
    i.hub.files, i.hub.gate = {"a.png": file}, None
    message = asking(file, "file://a.png", f"{i.hub.url}/{REPO}/resolve/main/a.png")
    raw = {"prompt": "<__media__>", "images": [encoded(file)], "raw": True}
    requests = [("/chat/completions", {"messages": [message]}), ("/api/generate", raw)]
    requests += [("/apply-template", {"messages": [asking(file)]})]
    flags = "--media-path", ".", "--media-urls", "--media-networks", "127.0.0.1"
    return serve(i.seeing, *requests, flags=flags, files={"a.png": file})


def shown_unloaded(i):
    preset = f"[m]\nmodel = {i.llama}\nmmproj = {i.seeing}\n"
    requests = [("/api/show", {"model": "m"})]
    arguments = "serve", "--port", 0, *ONE, "--models-preset", i.file("seeing.ini", preset)
    return command(*arguments, requests=requests, env=i.hub.environment("home"))


def merge(i):
    files = i.left_by(command("split", i.llama, "m", *SHARDS))
    return command("split", "--merge", min(files), "whole.gguf", files=files)


def kl_base(i):
    return command("perplexity", i.llama, *ON_TEXT, "--kl-divergence-base", "base")


def importance(i):
    return i.left_by(command("imatrix", i.llama, *ON_TEXT, "-o", "earlier"))


# fmt: off
SCENARIOS = {
    "help": lambda i: command("run", "--help"),
    "info": lambda i: command("info", i.llama, "--json"),
    "tokenize": lambda i: command("tokenize", i.llama, "--stdin", stdin=TEXT),
    "complete": lambda i: command(
        "run", i.llama, *SHORT, "-t", 2, "-no-cnv", "-f", i.file("prompt", TEXT), "-r", "never",
        "-l", "5+1", "--repeat-penalty", 1.1, stdin="piped"),
    "chat": lambda i: command(
        "run", i.llama, *SHORT, "-sysf", i.file("system", "Be brief."), "-rea", "on",
        "--chat-template-file", i.file("template", RICH_TEMPLATE), "--chat-template-kwargs",
        '{"x": 1}', stdin="Hello\nAgain\n"),
    "chat with images": lambda i: command(
        "run", i.seeing, *SHORT, "--image", i.picture, "--prompt-cache", "state",
        stdin=f"A <__media__>\n/image '{i.picture}'\nB\n"),
    "each format of image": lambda i: command(
        "run", i.seeing, *SHORT, "-p", "A", "--image-max-tokens", 1, *each_image(i)),
    "complete with an image": lambda i: command(
        "run", i.seeing, *SHORT, "-no-cnv", "--image", i.picture, "-p", "A <__media__> B"),
    "grammar": lambda i: command(
        "run", i.llama, *SHORT, "-p", "a", "--grammar-file", i.file("grammar", GRAMMAR)),
    "schema": lambda i: command(
        "run", i.llama, *SHORT, "-p", "a", "-n", 40, "-j", json.dumps(SCHEMA)),
    "draft": lambda i: command(
        "run", i.family("qwen35"), *SHORT, "-p", TEXT, "--temp", 0, "-md", i.llama,
        "--draft-min", 2),
    "head": lambda i: command(
        "run", HEADED["qwen35"].model.write(i.root / "own head"), *SHORT, "-p", TEXT, "-ub", 8,
        "--spec-type", "mtp", "--draft-min", 2),
    "assistant": lambda i: command(
        "run", i.family("gemma4"), *SHORT, "-p", "a", "--spec-type", "mtp", "--draft-min", 2,
        "-md", PAIRS["small"][1].write(i.root / "assistant")),
    "save prompt": lambda i: cached_prompt(i, i.family("gemma3")),
    "restore prompt": lambda i: after(i, cached_prompt(i, i.family("qwen35"))),
    "experts": lambda i: command(
        "run", i.folder("qwen2moe"), *SHORT, "-p", "a", "--quant", "q8_0", "-ctk", "q8_0"),
    "embed": lambda i: command(
        "embed", i.embedder, *ONE, "-p", f"a\n{TEXT}", "-c", 8, "--truncate",
        "--embd-output-format", "json+"),
    "rank": lambda i: command("embed", i.reranker, *ONE, "-p", "a\tb\nc\td"),
    "adapter": lambda i: serve(
        i.llama, ("/v1/completions", {"prompt": TEXT, "lora": [{"id": 0, "scale": 2}]}),
        ("/lora-adapters", None), flags=["--lora", i.adapter]),
    "convert adapter": lambda i: command(
        "convert", i.adapter, "--base", i.llama, *ONE, "-o", "m", "--outtype", "f16"),
    "convert": lambda i: convert(i.llama_folder, files={"m": b"old"}),
    **{
        f"convert {name}": lambda i, name=name: convert(i.folder(name))
        for name in ["gemma4", "gpt-oss mxfp4", "phi3", "gpt2", "qwen35moe"]
    },
    "convert a head": lambda i: command(
        "convert", HEADED["qwen4exp"].model.write(i.root / "headed"), "--mtp", *ONE, "-o", "m"),
    **{
        f"convert {name}": lambda i, name=name: convert(getattr(i, name))
        for name in ["pytorch", "older_bpe"]
    },
    **{
        name: lambda i, name=name: command("tokenize", getattr(i, name), "-p", TEXT + " é́ 東")
        for name in ["sentencepiece", "unigram", "tiktoken", "tekken"]
    },
    "quantize": lambda i: command(
        "quantize", i.llama, "m", "q4_0", 1, "--imatrix", "earlier", "--tensor-type", "up=q8_0",
        files=importance(i)),
    "calibrate": lambda i: command(
        "quantize", "--calibrate", "--save-text", "text", "--bpw", 8, "-c", 16, "--chunks", 2,
        DECODERS["mixtral"].write(i.root / "calibrated"), "m", *ONE, resumes=True),
    "prune": lambda i: command(
        "quantize", DECODERS["gemma4"].write(i.root / "pruned"), "m", "COPY", 1,
        "--prune-layers", 0, "--tensor-type-file", "types", files={"types": b"up=q8_0"}),
    **{
        f"convert {name}'s tower": lambda i, name=name: command(
            "convert", VISION_MODELS[name].write(i.root / f"{name} tower"), "--mmproj", *ONE,
            "-o", ".", "--outtype", "q8_0")
        for name in ["qwen2_5_vl", "mistral3"]
    },
    "split": lambda i: command(
        "split", i.llama, "m", *SHARDS,
        files={f"m-0000{n}-of-00003.gguf": b"old" for n in (1, 2, 3)}),
    "merge": merge,
    "imatrix": lambda i: command(
        "imatrix", i.llama, *ON_TEXT, "--in-file", "earlier", files=importance(i)),
    "perplexity": lambda i: after(i, kl_base(i)),
    "winogrande": lambda i: command(
        "perplexity", i.llama, *ONE, "--winogrande", "-p", "0,A _ B C D,E,F,1\n1,G _.,H,I,2"),
    "divergence": lambda i: after(
        i, kl_base(i), arguments=[*kl_base(i).arguments, "--kl-divergence"]),
    "trace": lambda i: command(
        "trace", i.llama, *ONE, "-p", "ab", "--override-kv", "general.name=str:a"),
    "fit": lambda i: command("fit", i.llama, *ONE, "--memory", 1000, changing=NUMBERS),
    "fit hub": lambda i: from_hub(
        i, {"m.gguf": i.llama.read_bytes()}, "fit", REPO, *ONE, changing=NUMBERS),
    "fit folder": lambda i: command("fit", i.weightless, *ONE, changing=NUMBERS),
    **{
        f"bench {form}": lambda i, form=form: command(
            "bench", i.llama, *ONE, "-p", 2, "-n", 0, "-d", 1, "-r", 1, "-o", form,
            changing=r" *[\d.]+")
        for form in ["md", "csv", "json"]
    },
    "pull": lambda i: from_hub(i, i.small_repository, "pull", REPO),
    "pull offline": offline,
    "list": lambda i: with_cache(i, "list"),
    "rm": lambda i: with_cache(i, "rm", f"{REPO}:Q8_0", "--all-revisions"),
    "serve download": download,
    "serve chat": lambda i: chat(
        i.llama, "/chat/completions", messages=HISTORY, tools=TOOLS, tool_choice="required",
        reasoning_effort="none", chat_template_kwargs={"x": 1}, logit_bias={"5": 1, "a": 1},
        top_logprobs=2, max_tokens=50),
    "serve stream": lambda i: chat(
        i.family("qwen35"), "/chat/completions", messages=HELLO, stream=True, n=1, stop="never",
        response_format={"type": "json_object"}),
    "serve messages": lambda i: chat(
        i.llama, "/messages", system="Be brief.", messages=HELLO, stream=True,
        tools=[{"name": "weather", "input_schema": FUNCTION["parameters"]}]),
    "serve odd history": lambda i: chat(i.llama, "/responses", input=[
        {"type": "function_call", "name": "f", "arguments": '{"n": -0}'}, *HELLO],
        tools=[{"type": "namespace", "name": "n", "tools": [{"name": "f"}]}]),
    "serve responses": lambda i: chat(
        i.llama, "/responses", tools=[{"type": "custom", "name": "shell"}], max_output_tokens=60,
        input=[*HELLO, {"type": "custom_tool_call", "name": "shell", "input": "ls"}],
        tool_choice="required"),
    "serve stored responses": lambda i: serve(
        i.llama, ("/responses", {"input": "a"}),
        ("/responses", {"input": HELLO, "previous_response_id": LAST_RESPONSE, "stream": True}),
        (f"/responses/{LAST_RESPONSE}", None), (f"/responses/{LAST_RESPONSE}/input_items", None),
        flags=["--chat-template", TEMPLATE, "-rea", "off"]),
    **{
        f"serve {name} calls": lambda i, name=name: chat(
            i.llama, "/chat/completions", FORMATS[name].template, messages=HELLO, tools=TOOLS,
            tool_choice="required", max_tokens=120)
        for name in ["qwen3.5", "gemma4"]
    },
    "serve quoted call": lambda i: scripted(i, f"<tool_call>\n{json.dumps(CALL)}\n</tool_call>"),
    "serve infill": lambda i: serve(
        write_puppet(i.root / "infill.gguf", None, control=FIM_MARKERS),
        ("/infill", {"input_prefix": "a", "input_suffix": "b", "input_extra": [{"text": "c"}]})),
    "serve replay": lambda i: serve(
        i.llama, ("/completion", {"prompt": [1] * 30, "stream": True}, {"X-Conversation-Id": "a"}),
        ("/v1/stream?conv_id=a", None), flags=["-c", 32, "--context-shift"]),
    "serve files": lambda i: serve(
        i.llama, ("/", None), flags=["--path", "site"], files={"site/index.html": b"a"}),
    "serve slots": lambda i: serve(
        i.llama, ("/completion", {"prompt": "a", "id_slot": 0}),
        ("/slots/0?action=erase", {"a": 1}),
        ("/slots", None), flags=["--slot-save-path", "."]),
    "serve the rest": lambda i: serve(
        i.llama, ("/v1/completions", {"prompt": ["ab", [1, 2]], "echo": True, "logprobs": 1}),
        ("/tokenize", {"content": "a", "with_pieces": True}), ("/detokenize", {"tokens": [1]}),
        ("/completion", {"prompt": "a", "min_tokens": 1, "guided_choice": ["a"], "mirostat": 1}),
        ("/completion", {"prompt": "a", "dry_multiplier": 1, "dry_sequence_breakers": ["b"]}),
        ("/completion", {"prompt": {"content": [{"type": "text", "text": "a"}]},
                         "response_fields": ["prompt"]}),
        ("/models", None), ("/props", None), ("/", None),
        flags=["--grammar", GRAMMAR, "-r", "never", "-md", i.llama, "--dry-sequence-breaker", "a"]),
    "serve embeddings": lambda i: serve(
        i.embedder, ("/v1/embeddings", {"input": ["a", "b"], "encoding_format": "base64"})),
    "serve ollama": lambda i: serve(
        i.llama, ("/api/chat", {"messages": HELLO, "format": "json", "think": False}),
        ("/api/generate", {"prompt": "a", "context": [1], "options": {"top_k": 2}}),
        ("/api/tags", None), ("/api/show", {"model": "m"})),
    "serve images": served_images,
    "serve unloaded": shown_unloaded,
    "serve ollama embeddings": lambda i: serve(i.embedder, ("/api/embeddings", {"prompt": "a"})),
    "list ollama": ollama_store,
    "serve ranks": lambda i: serve(
        i.reranker, ("/rerank", {"query": "a", "documents": ["b", "c " * 600], "truncate": True})),
    "save prefixes": cache_folder,
    "restore prefixes": lambda i: after(i, cache_folder(i), resumes=False),
}
# fmt: on


@pytest.fixture(scope="module")
def sweeps(build_dir, quern, tmp_path_factory):
    program = build_dir / "tests/quern-failing"

    def open_sweep(scenario):
        return contextlib.closing(Sweep(program, tmp_path_factory.mktemp("sweep"), scenario))

    inputs = Inputs(quern, tmp_path_factory.mktemp("inputs"), open_sweep)
    with contextlib.closing(MockHub()) as inputs.hub:
        yield SimpleNamespace(open=open_sweep, inputs=inputs, seen=set())


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_failure_ends_cleanly(sweeps, name):
    news_of = THOROUGHNESS[os.environ.get("QUERN_FAILURES", "calls")]
    faults, tried, missed = [], 0, 0
    with sweeps.open(SCENARIOS[name](sweeps.inputs)) as sweep:
        points = sweep.start()
        assert points
        for point in points:
            if (news := news_of(point)) <= sweeps.seen:
                continue
            sweeps.seen |= news
            reached, fault = sweep.fail(point)
            tried += reached
            missed += not reached
            faults += [fault] if fault else []
    print(f"{name}: {tried} of {len(points)} points failed")
    assert missed <= max(tried, 1), "only a race between threads may move a point"
    assert not faults, f"{len(faults)} faults:\n\n" + "\n\n".join(faults[:20])


def test_a_failure_is_real_and_a_bad_end_is_noticed(sweeps):
    with sweeps.open(SCENARIOS["convert"](sweeps.inputs)) as sweep:
        point = next(point for point in sweep.start() if point.kind == "rename")
        sweep.reset()
        run = sweep.run(point.thread, point.number)
    assert (run.status, run.files) == (1, {"m": b"old"})
    assert run.err.endswith("/m: the disk is full\n")
    assert not any(sweep.faults_of(run))
    leak = dataclasses.replace(point, kind="leak")
    for end in {"status": -11}, {"err": "quern: no"}, {"files": {"m": b""}}, {"points": [leak]}:
        assert any(sweep.faults_of(dataclasses.replace(run, **end))), end
