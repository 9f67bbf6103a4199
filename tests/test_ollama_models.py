"""The models in Ollama's store: listed, served and run where they lie, with their layers."""

import contextlib
import json
import os
import random
import re
import shutil

import gguf
import numpy as np
import pytest
from model_files import finish
from ollama_files import CONTROL, GO_TEMPLATE, add_model, layer, serving_ollama
from puppet import token_ids, write_puppet
from server_fixtures import HELLO, TEMPLATE, TOOLS
from server_process import serving, wait_until

CALLING = (
    f"<|user|>{json.dumps(TOOLS, separators=',:', ensure_ascii=False)}Hello<|end|><|assistant|>"
)
GREETING = "<|system|>Be\\nbrief, 'x'.<|end|><|user|>Hello<|end|><|assistant|>"
SAYS = {
    CALLING: '<muse>Hm</muse><ask>{"name": "clock", "input": {"city": "Oslo"}}</ask><|end|>',
    GREETING: "One, two\\n, three",
    "<PRE>a<SUF>z<MID>": "gap",
}
EXAMPLES = [{"role": "user", "content": "'é\"\n"}, {"role": "assistant", "content": "{{ x }}/"}]
PARAMETERS = {"temperature": 0.25, "top_k": 7, "num_ctx": 512, "stop": ["\\n, t", "<|end|>"]}
SIMPLE = "{{ .System }}[{{ .Prompt }}]"


def fill(store, plain, with_jinja):
    system = "Be\\nbrief, 'x'."
    add_model(store, "caller/latest", model=plain, template=GO_TEMPLATE, license="MIT")
    add_model(
        store, "caller/8b", model=plain, template=GO_TEMPLATE, system=system, params=PARAMETERS
    )
    gap = (
        "{{ if .Suffix }}<PRE>{{ .Prompt }}<SUF>{{ .Suffix }}<MID>{{ else }}{{ .Prompt }}{{ end }}"
    )
    add_model(store, "ada/coder/v1", model=plain, template=gap, params={"num_ctx": 1 << 20})
    add_model(store, "hf.co/ada/bare-GGUF/Q8_0", model=plain, projector=b"eyes")
    add_model(store, "examples/latest", model=plain, template=SIMPLE, system="S", messages=EXAMPLES)
    add_model(store, "abler/latest", model=with_jinja, template=SIMPLE)
    add_model(store, "equal/latest", model=with_jinja, template=GO_TEMPLATE)
    add_model(store, "rendered/latest", {"renderer": "r"}, model=with_jinja, template=GO_TEMPLATE)
    add_model(store, "broken/latest", model=plain, template="{{ js .Prompt }}")
    add_model(store, "caller/.DS_Store")


@pytest.fixture(scope="module")
def puppet(tmp_path_factory):
    says = {len(token_ids(prompt, CONTROL)): reply for prompt, reply in SAYS.items()}
    return write_puppet(tmp_path_factory.mktemp("puppet") / "m", None, says, control=CONTROL)


def contents_of(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def store(puppet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    fill(folder, puppet, write_puppet(puppet.with_name("jinja"), TEMPLATE, control=CONTROL))
    before = contents_of(folder)
    yield folder
    assert contents_of(folder) == before


def environment(store):
    return {"OLLAMA_MODELS": str(store), "HF_HUB_CACHE": str(store / "none"), "HF_HUB_OFFLINE": "1"}


@contextlib.contextmanager
def serving_store(build_dir, store):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment(store).items():
            patch.setenv(name, value)
        with serving(build_dir, "--no-webui") as running:
            patch.undo()
            yield running


@pytest.fixture(scope="module")
def server(build_dir, store):
    with serving_store(build_dir, store) as running:
        yield running


def names_in(server, path):
    return {model["name"] for model in server.request(path).json["models"]}


def prompt_of(server, model, messages=HELLO):
    return server.post("/apply-template", model=model, messages=messages)["prompt"]


def listed(quern, env):
    done = quern("list", "--paths", env=env)
    rows = (line.split() for line in done.out.splitlines())
    return {row[0]: row[-1] for row in rows if "ollama" in row}, done.err


def test_models_are_listed_under_ollamas_names(quern, store, server):
    paths, warnings = listed(quern, environment(store))
    assert set(paths) == names_in(server, "/api/tags")
    assert {"caller:latest", "caller:8b", "ada/coder:v1", "hf.co/ada/bare-GGUF:Q8_0"} < set(paths)
    assert len(paths) == 9
    assert {os.path.dirname(path) for path in paths.values()} == {str(store / "blobs")}
    assert len(warnings.splitlines()) == 1
    tag = server.request("/api/tags").json["models"][0]
    assert (tag["details"]["family"], tag["details"]["quantization_level"]) == ("gpt2", "F32")


def test_the_store_is_in_the_home_folder_by_default(quern, store, tmp_path):
    shutil.copytree(store, tmp_path / ".ollama/models")
    paths, _ = listed(quern, environment(store) | {"HOME": tmp_path, "OLLAMA_MODELS": None})
    assert paths["caller:8b"].startswith(str(tmp_path))


def test_each_spelling_of_a_name_finds_the_model(server):
    for name in "Caller", "library/caller:8B", "registry.ollama.ai/ada/coder:v1":
        assert server.post("/api/show", model=name)["template"]
    for path in "show", "chat", "generate", "embed":
        for name in "caller:9b", "coder:v1", "../library/caller":
            answer = server.request(f"/api/{path}", {"model": name})
            assert (answer.status, list(answer.json)) == (404, ["error"])
        assert server.request(f"/api/{path}", {}).status == 400
    assert server.request("/api/chat", {"model": "none", "keep_alive": 0}).status == 404


def test_calls_and_reasoning_are_derived_from_a_go_template(server):
    answer = server.post("/api/chat", model="caller", messages=HELLO, tools=TOOLS, stream=False)
    (call,) = answer["message"].pop("tool_calls")
    assert answer["message"] == {"role": "assistant", "content": "", "thinking": "Hm"}
    assert call["function"] == {"index": 0, "name": "clock", "arguments": {"city": "Oslo"}}


def test_the_system_and_parameter_layers_are_the_defaults(server, quern, store):
    shown = server.post("/api/show", model="caller:8b")
    assert shown["system"] == "Be\\nbrief, 'x'."
    assert re.search(r'^num_ctx +512\nstop +"\\\\n, t"$', shown["parameters"], re.M)
    assert shown["capabilities"] == ["completion", "tools", "thinking"]
    assert "caller:8b" not in names_in(server, "/api/ps")
    assert prompt_of(server, "caller:8b") == GREETING
    own = [{"role": "system", "content": "S"}, *HELLO]
    assert prompt_of(server, "caller:8b", own).startswith("<|system|>S<|end|><|user|>")
    answer = server.post("/api/generate", model="caller:8b", prompt="Hello", stream=False)
    assert answer["response"] == "One, two"
    settings = server.request("/props?model=caller:8b").json["default_generation_settings"]
    assert (settings["params"]["temperature"], settings["params"]["top_k"]) == (0.25, 7)
    assert settings["n_ctx"] == 512
    done = quern("run", "caller:8b", "-t", 1, "-p", "Hello", "-st", env=environment(store))
    assert "One, two" in done.out
    assert "three" not in done.out


def test_the_template_is_the_one_that_ollama_would_choose(server):
    assert prompt_of(server, "hf.co/ada/bare-GGUF:Q8_0") == "Hello"
    assert prompt_of(server, "examples") == "S['é\"\n]{{ x }}/[Hello]"
    assert prompt_of(server, "equal").startswith("<|user|>")
    assert prompt_of(server, "abler").startswith("<|im_start|>")
    assert prompt_of(server, "rendered").startswith("<|im_start|>")


def test_suffix_uses_the_go_template(server):
    answer = server.post(
        "/api/generate", model="ada/coder:v1", prompt="a", suffix="z", stream=False
    )
    assert answer["response"] == "gap"
    assert "insert" in server.post("/api/show", model="ada/coder:v1")["capabilities"]
    sizes = {
        each["name"]: each["context_length"] for each in server.request("/api/ps").json["models"]
    }
    assert sizes["ada/coder:v1"] == 2048


def test_keep_alive_loads_and_unloads(server):
    def expiry():
        models = server.request("/api/ps").json["models"]
        return {each["name"]: each["expires_at"] for each in models}.get("equal:latest")

    assert server.post("/api/generate", model="equal", keep_alive=-1)["done_reason"] == "load"
    assert expiry().startswith("9999")
    server.post("/api/chat", model="equal", keep_alive="87660h")
    year = int(server.post("/api/chat", model="caller")["created_at"][:4])
    wait_until(lambda: 9 <= int(expiry()[:4]) - year <= 11, "the expiry to be ten years on")
    assert server.post("/api/chat", model="equal", keep_alive="0s")["done_reason"] == "unload"
    wait_until(lambda: not expiry(), "the model to be unloaded")
    server.post("/api/generate", model="equal", prompt="a", keep_alive=0, stream=False)
    wait_until(lambda: not expiry(), "the model to be unloaded after its reply")


def test_a_model_that_cannot_run_says_why_and_is_never_removed(server, quern, store):
    cause = "line 1 of the Go template: 'js' is not supported"
    assert (
        cause in server.request("/api/chat", {"model": "broken", "messages": HELLO}).json["error"]
    )
    assert server.post("/api/show", model="broken")["capabilities"] == []
    assert cause in quern("run", "broken", "-p", "a", env=environment(store), status=1).err
    assert "Ollama" in quern("rm", "caller:8b", env=environment(store), status=1).err


def test_an_adapter_layer_is_applied(build_dir, quern, tiny_model, tmp_path):
    writer = gguf.GGUFWriter(adapter := tmp_path / "adapter.gguf", "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 8)
    for name, shape in ("a", (8, 256)), ("b", (256, 8)):
        values = np.random.default_rng(1).standard_normal(shape, np.float32)
        writer.add_tensor(f"blk.0.attn_output.weight.lora_{name}", values)
    finish(writer)
    store = tmp_path / "a,b:c"
    add_model(store, "tuned/latest", model=tiny_model(), adapter=adapter)

    def reply(*model):
        flags = "-t", 1, "-n", 8, "--temp", 0, "-no-cnv", "-p", "Hello"
        return quern("run", *model, *flags, env=environment(store)).out

    assert reply("tuned") == reply(tiny_model(), "--lora", adapter) != reply(tiny_model())
    with serving_store(build_dir, store) as server:
        request = {"prompt": "Hello", "raw": True, "stream": False}
        request["options"] = {"temperature": 0, "num_predict": 8}
        assert server.post("/api/generate", model="tuned", **request)["response"] in reply("tuned")


def test_each_layer_that_is_not_honoured_is_named(quern, puppet, tmp_path):
    causes = {
        "layer of type 'application/vnd.ollama.image.novel'": {"novel": "x"},
        "parameter 'colour' is not supported": {"params": {"num_gqa": 8, "colour": 1}},
        "parameter 'top_k' is not a number": {"params": {"top_k": "1"}},
        "parameter 'stop' is not a list of strings": {"params": {"stop": [1]}},
        "message 1 is not just a role and a text": {"messages": [HELLO[0] | {"images": ["a"]}]},
        "built-in renderer 'qwen3-coder'": {"config": {"renderer": "qwen3-coder"}},
        "cloud model": {"config": {"remote_host": "https://example.com"}},
        "format 'safetensors'": {"config": {"model_format": "safetensors"}},
    }
    for number, layers in enumerate(causes.values()):
        add_model(tmp_path, f"m{number}/latest", model=puppet, **layers)
    (tmp_path / "blobs/sha256-").mkdir()
    shutil.copy(puppet, tmp_path / "outside")
    os.mkfifo(tmp_path / f"blobs/sha256-{'1' * 64}")
    for cause, layers in {
        "is not a SHA-256 digest": [layer("model", "/../../outside".rjust(64, "/"))],
        "No such file": [layer("model", "0" * 64)],
        "is not a regular file": [layer("system", "1" * 64)],
        "a second model layer": [layer("model", "0" * 64)] * 2,
        "has no model layer": [],
    }.items():
        add_model(tmp_path, f"m{len(causes)}/latest").write_text(json.dumps({"layers": layers}))
        causes[cause] = layers
    _, warnings = listed(quern, environment(tmp_path))
    for number, cause in enumerate(causes):
        assert re.search(f"m{number}:latest cannot run: .*{re.escape(cause)}", warnings)


def test_a_damaged_manifest_costs_only_its_own_model(quern, puppet, tmp_path):
    whole = add_model(tmp_path, "m/good", model=puppet, template=SIMPLE, params=PARAMETERS)
    text, chance = whole.read_text(), random.Random(1)
    for number in range(300):
        at = chance.randrange(len(text))
        piece = chance.choice(["", "/", "../", '"', "{", "]", "null", "\\u0000", "0"])
        whole.with_name(f"{number}").write_text(
            text[:at] + piece + text[at + len(piece) + number % 2 :]
        )
    paths, warnings = listed(quern, environment(tmp_path))
    refused = set(re.findall(r"(\S+) cannot run: .", warnings))
    assert len(paths) == 301
    assert 100 < len(refused) < 300
    assert {paths[name] for name in set(paths) - refused} == {paths["m:good"]}
    assert all(
        re.fullmatch(rf"{tmp_path}/(blobs/sha256-\w{{64}}|manifests/.*/m/\d+)", p)
        for p in paths.values()
    )


@pytest.mark.full
def test_a_store_that_ollama_wrote(build_dir, tiny_model, tmp_path):
    layers = {"template": GO_TEMPLATE.replace(".Thinking", ".ToolName"), "system": "Be brief."}
    layers |= {"messages": EXAMPLES, "parameters": PARAMETERS, "from": "base"}
    request = {"model": "ada/made:v1", "messages": HELLO}
    with serving_ollama(tmp_path, tiny_model()) as ollama:
        ollama.post("/api/create", model="ada/made:v1", stream=False, **layers)
        theirs = ollama.post("/api/chat", _debug_render_only=True, **request)
        tags = {tag["name"]: tag for tag in ollama.request("/api/tags").json["models"]}
    with serving_store(build_dir, tmp_path / "store") as server:
        ours = {tag["name"]: tag for tag in server.request("/api/tags").json["models"]}
        assert prompt_of(server, "ada/made:v1") == theirs["_debug_info"]["rendered_template"]
    assert set(ours) == set(tags)
    assert ours["base:latest"]["details"]["family"] == tags["base:latest"]["details"]["family"]
