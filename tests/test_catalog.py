"""`quern list` and `quern rm`: the cache, --models-dir and presets."""

import json
import os
import re
import shutil

import gguf
import huggingface_hub
import numpy as np
import pytest
from mock_hub import REPO, MockHub, blob_name
from model_files import finish
from ollama_files import add_model

SHARDS = [f"Q5_K_M/m-Q5_K_M-0000{i}-of-00002.gguf" for i in (1, 2)]
CONFIG = {
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "max_position_embeddings": 64,
    "vocab_size": 32,
}
CHECKPOINT = {"config.json": json.dumps(CONFIG).encode(), "model.safetensors": b"weights"}


class Machine:
    """A cache that huggingface_hub fills from a mock hub."""

    def __init__(self, quern, hub, home):
        self.quern, self.hub, self.home, self.cache = quern, hub, home, home / "hub"
        self.repo = self.cache / "models--owner--model"

    def __call__(self, *args, env=None, **options):
        return self.quern(*args, env=self.hub.environment(self.home) | (env or {}), **options)

    def download(self, files, commit="1" * 40):
        if not isinstance(files, dict):
            files = {name: name.encode() * 1000 for name in files}
        self.hub.files, self.hub.commit = files, commit
        for name in files:
            huggingface_hub.hf_hub_download(REPO, name, cache_dir=self.cache, endpoint=self.hub.url)

    def list(self, *args, **options):
        """The source and path of each name."""
        rows = self("list", "--paths", *args, **options).out.splitlines()[1:]
        cells = (re.split("  +", row) for row in rows)
        return {name: (source, path) for name, _, source, path in cells}

    def files(self):
        """What huggingface_hub finds in each revision. It must find nothing amiss or unused."""
        found = huggingface_hub.scan_cache_dir(self.cache)
        assert found.warnings == []
        revisions = [revision for repo in found.repos for revision in repo.revisions]
        used = {file.blob_path for revision in revisions for file in revision.files}
        assert set(self.cache.glob("models--*/blobs/*")) <= used
        return {r.commit_hash[0]: sorted(file.file_name for file in r.files) for r in revisions}


@pytest.fixture
def machine(quern, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    hub = MockHub()
    yield Machine(quern, hub, tmp_path / "home")
    hub.close()


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def write_adapter(path):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_tensor("blk.0.attn_q.weight.lora_a", np.ones((1, 32), np.float32))
    finish(writer)


# The cache


def test_each_cached_model_is_listed_by_a_name_that_finds_it(machine):
    expected = {
        "Q4_K_M": "m-Q4_K_M.gguf",
        "UD-Q4_K_M": "m-UD-Q4_K_M.gguf",
        "Q4_K_XL": "m-UD-Q4_K_XL.gguf",
        "F16": "m.f16.gguf",
        "MODEL": "model.gguf",
        "Q5_K_M": SHARDS[0],
    }
    others = "mmproj-F32.gguf", "mtp-m-Q8_0.gguf", "imatrix.gguf", "m-Q6_K-00001-of-00002.gguf"
    machine.download({name: name.encode() for name in [*expected.values(), SHARDS[1], *others]})
    (machine.repo / "blobs" / f"{'0' * 64}.incomplete").write_text("half")
    snapshot = machine.repo / "snapshots" / machine.hub.commit
    (snapshot / "m-Q2_K.gguf").symlink_to("../../blobs/gone")
    write_files(machine.cache, {"models--bad--ref/refs/main": b"?", "models--file--only": b""})
    listed = machine.list()
    assert listed == {f"{REPO}:{tag}": ("cache", str(snapshot / f)) for tag, f in expected.items()}
    for name, (_, path) in listed.items():
        assert machine("pull", name, "--offline").out == path + "\n"


def test_cache_list_has_llama_cpps_form_and_folder(machine):
    machine.download(["m-Q8_0.gguf", "m-f16.gguf"])
    moved = machine.cache.rename(machine.home / "moved")
    assert machine.list() == {}
    out = machine("run", "--cache-list", env={"LLAMA_CACHE": moved, "HF_HUB_CACHE": "/none"}).out
    assert out == f"number of models in cache: 2\n   1. {REPO}:F16\n   2. {REPO}:Q8_0\n"


@pytest.mark.parametrize(
    ("files", "is_listed"),
    [
        (CHECKPOINT, True),
        ({"config.json": CHECKPOINT["config.json"]}, False),
        (CHECKPOINT | {"config.json": b'{"model_type": "vit"}'}, False),
        (CHECKPOINT | {"config.json": b"{"}, False),
    ],
)
def test_a_checkpoint_is_listed_if_it_is_whole_and_can_run(machine, files, is_listed):
    machine.download(files)
    assert list(machine.list()) == [REPO] * is_listed


# --models-dir


def test_a_folder_lists_files_shards_and_checkpoints(machine, tmp_path):
    expected = {
        "one-Q8_0": "one-Q8_0.gguf",
        "a b\\u001b": "a b\x1b.gguf",
        "loose": "loose-00001-of-00002.gguf",
        "big": "big/x-00001-of-00002.gguf",
        "two": "two/x-Q4_K_M.gguf",
        "two:Q8_0": "two/x-Q8_0.gguf",
        "publisher/model": "publisher/model/x.gguf",
    }
    others = [
        *("loose-00002-of-00002.gguf", "big/x-00002-of-00002.gguf", "two/mmproj-F16.gguf"),
        *("half-00001-of-00002.gguf", "mmproj.gguf", "mtp-one.gguf", "._one.gguf", "notes.txt"),
        *("one.gguf.part", "other/config.json", "other/model.safetensors"),
    ]
    folder = tmp_path / "models"
    write_files(folder, dict.fromkeys([*expected.values(), *others], b"damaged"))
    write_files(folder / "checkpoint", CHECKPOINT)
    write_adapter(folder / "style.gguf")
    os.mkfifo(folder / "pipe.gguf")
    (folder / "gone.gguf").symlink_to("nowhere")
    expected |= {"checkpoint": "checkpoint", "a b\\u001b": "a b\\u001b.gguf"}
    listed = machine.list("--models-dir", "models", cwd=tmp_path)
    assert listed == {name: ("models_dir", f"{folder}/{path}") for name, path in expected.items()}
    assert "other is left out" in machine("list", "--models-dir", folder).err
    assert "No such file" in machine("list", "--models-dir", tmp_path / "typo", status=1).err


# Presets

PRESET = f"""version = 1
[*]
dedup-cache-models = true
[main]
hf = {REPO}
LLAMA_ARG_SPEC_DRAFT_HF_REPO = {REPO}:Q4_0
[by file]
hf-repo = {REPO}
hf-file = m-F16.gguf
dedup-cache-models = off
[{REPO}:ud-q4_k_xl]
c = 64
[local]
m = some.gguf ; a comment
[absent]
hf = owner/absent
[typo]
c = 64
"""
BAD_PRESETS = [
    ("[a]\r\nm = x\r\n\r\n--temp = 1", "line 4: expected [NAME] or KEY = VALUE"),
    ("[a]\njinja", "line 2: expected"),
    ("[a", "line 1: the heading has no ]"),
    ("[a] m = x", "only a comment may follow"),
    ("[ ]", "no name"),
    ("[a]\nm = x\nload-on-startup = maybe", "[a]: load-on-startup must be true or false"),
    ("[a]\nm = x\n[A:latest]\nc = 1", "the same model as [a]"),
    ("".join(f"[{i}]\n" for i in range(1001)), "limit of 1000"),
    ("".join(f"k{i} = 1\n" for i in range(201)), "limit of 200"),
    ("[a]\0", "NUL"),
]


def preset(tmp_path, text):
    (tmp_path / "models.ini").write_text(text)
    return "--models-preset", tmp_path / "models.ini"


def test_a_preset_adds_models_and_hides_those_that_it_stands_for(machine, tmp_path):
    machine.download(["m-Q8_0.gguf", "m-UD-Q4_K_XL.gguf", "m-F16.gguf", "m-Q4_0.gguf"])
    paths = {name.split(":")[1]: path for name, (_, path) in machine.list().items()}
    machine.hub.tokens.clear()
    flags = preset(tmp_path, PRESET)
    assert machine.list(*flags) == {
        "main": ("preset", paths["Q8_0"]),
        "by file": ("preset", paths["F16"]),
        f"{REPO}:F16": ("cache", paths["F16"]),
        f"{REPO}:Q4_K_XL": ("preset", paths["Q4_K_XL"]),
        "local": ("preset", "some.gguf"),
        "absent": ("preset", "owner/absent"),
    }
    warnings = machine("list", *flags).err
    assert "[typo] is left out" in warnings
    assert re.search("absent cannot run: .*--allow-downloads", warnings)
    assert machine.hub.tokens == []


@pytest.mark.parametrize(("text", "cause"), BAD_PRESETS, ids=lambda value: value[:20])
def test_a_bad_preset_is_refused_with_its_place(machine, tmp_path, text, cause):
    assert cause in machine("list", *preset(tmp_path, text), status=1).err


def test_what_a_preset_may_lose_is_warned_of(machine, tmp_path):
    err = machine("list", *preset(tmp_path, "[a]\nm = x\n[a]\nm = C#/y.gguf")).err
    assert "line 3: [a] replaces the earlier section" in err
    assert "[a]: cannot find C\n" in err
    assert "line 4: # starts a comment, which ends the value of m" in err


# Removing


def test_rm_takes_one_model_at_a_time_and_then_the_repository(machine):
    machine.download([*SHARDS, "m-Q8_0.gguf", "mmproj-Q5_K_M.gguf"])
    assert "freed 70 kB" in machine("rm", f"hf.co/{REPO}:q5_k_m").out
    assert machine.files() == {"1": ["m-Q8_0.gguf", "mmproj-Q5_K_M.gguf"]}
    machine("rm", f"{REPO}:Q8_0")
    assert machine.files() == {}
    assert not machine.repo.exists()


@pytest.mark.parametrize("config", [CHECKPOINT["config.json"], b'{"model_type": "vit"}'])
def test_rm_of_a_checkpoint_leaves_the_gguf_files(machine, config):
    machine.download(CHECKPOINT | {"config.json": config, "README.md": b"r", "m-F16.gguf": b"g"})
    machine("rm", REPO)
    assert machine.files() == {"1": ["m-F16.gguf"]}


def test_rm_keeps_a_blob_that_another_quantization_has(machine):
    machine.download({"m-Q8_0.gguf": b"same", "m-Q4_0.gguf": b"same"})
    assert "another model or revision needs" in machine("rm", f"{REPO}:Q8_0").err
    assert machine.files() == {"1": ["m-Q4_0.gguf"]}


def test_rm_leaves_other_revisions_unless_it_is_asked(machine):
    machine.download(["m-Q8_0.gguf", "m-F16.gguf"])
    machine.download(["m-Q8_0.gguf"], commit="2" * 40)
    assert "--all-revisions" in machine("rm", f"{REPO}:Q8_0").err
    assert machine.files() == {"1": ["m-F16.gguf", "m-Q8_0.gguf"], "2": []}
    machine("rm", "--all-revisions", f"{REPO}:Q8_0")
    assert machine.files() == {"1": ["m-F16.gguf"], "2": []}


def test_rm_keeps_a_blob_that_another_repository_links_to(machine):
    machine.download({"m-Q8_0.gguf": b"bytes"})
    link = machine.cache / f"datasets--a--b/snapshots/{'3' * 40}/data"
    link.parent.mkdir(parents=True)
    link.symlink_to(machine.repo / "blobs" / blob_name("m-Q8_0.gguf", b"bytes"))
    machine("rm", f"{REPO}:Q8_0")
    assert link.read_bytes() == b"bytes"
    assert machine.files() == {"1": [], "3": ["data"]}


def test_rm_frees_a_shared_blob_with_its_last_repository(machine):
    from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store

    machine.download({"m-Q8_0.gguf": bytes(5000)})
    copy = shutil.copytree(machine.repo, machine.cache / "models--other--copy", symlinks=True)
    for repo in machine.repo, copy:
        [blob] = (repo / "blobs").iterdir()
        publish_blob_to_shared_store(
            blob_path=str(blob), xet_hash="ab" * 32, cache_dir=machine.cache, expected_size=5000
        )
        assert blob.is_symlink()
    assert "freed 0 kB" in machine("rm", f"{REPO}:Q8_0").out
    assert machine.files() == {"1": ["m-Q8_0.gguf"]}
    assert "freed 5 kB" in machine("rm", "other/copy:Q8_0").out
    assert machine.files() == {}
    assert huggingface_hub.scan_cache_dir(machine.cache).size_on_disk == 0


def test_rm_leaves_a_download_that_is_on_its_way(machine):
    machine.download(["m-Q8_0.gguf"])
    partial = machine.repo / "blobs" / f"{'0' * 64}.incomplete"
    partial.write_text("half")
    machine("rm", f"{REPO}:Q8_0")
    assert list((machine.repo / "blobs").iterdir()) == [partial]
    assert huggingface_hub.scan_cache_dir(machine.cache).warnings == []


@pytest.mark.parametrize("part", ["blobs/*", "blobs", "snapshots/*", "snapshots", "."])
def test_rm_touches_nothing_that_the_cache_only_links_to(machine, tmp_path, part):
    machine.download(["m-Q8_0.gguf"])
    [link] = machine.repo.glob("snapshots/*/*")
    target = link.resolve()
    link.unlink()
    link.symlink_to(target)
    [moved] = machine.repo.glob(part) if part != "." else [machine.repo]
    (tmp_path / "outside").mkdir()
    moved.symlink_to(moved.rename(tmp_path / "outside/part"))
    before = sorted((tmp_path / "outside").rglob("*"))
    result = machine("rm", f"{REPO}:Q8_0", status=0 if part.startswith("blobs") else 1)
    assert sorted((tmp_path / "outside").rglob("*")) == before
    assert result.status == 0 or "outside the cache" in result.err


def test_rm_refuses_all_but_a_cached_model_that_nothing_needs(machine, tmp_path):
    machine.download(["m-Q8_0.gguf", "m-F16.gguf", "m-Q4_0.gguf"])
    folder = tmp_path / "models"
    write_files(folder, {"own.gguf": b"own"})
    (folder / "link.gguf").symlink_to(machine.list()[f"{REPO}:F16"][1])
    flags = "--models-dir", folder, *preset(tmp_path, f"[p]\nm = x\nhfd = {REPO}:Q4_0")
    add_model(machine.home / "ollama", "theirs/latest", model=b"GGUF")
    before = machine.files()
    for name, cause in {
        REPO: f"name a quantization, as in {REPO}:Q8_0",
        f"{REPO}:Q2_K": f"not found in the cache; it has {REPO}:F16, ",
        f"{REPO}:F16": "the model link needs its files",
        f"{REPO}:Q4_0": "the model p needs its files",
        "theirs": "only `ollama rm` removes",
        "own": "comes from --models-dir",
        "p": "comes from --models-preset",
        str(folder / "own.gguf"): "not found",
        "../models": "not found",
    }.items():
        assert cause in machine("rm", name, *flags, status=1).err
    assert machine.files() == before
    assert (folder / "own.gguf").exists()
