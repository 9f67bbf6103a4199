"""MTP heads in files of their own: how they are fetched, listed and told from other drafters."""

import sys

import gguf
import numpy as np
import pytest
from conftest import ROOT
from mock_hub import REPO, MockHub
from model_files import edited, finish, keys_of, write_folder
from test_drafting import OFF, REPETITIVE, STEADY, counts

MODEL, HEAD = "m-Q4_K_M.gguf", "mtp-m-Q8_0.gguf"


def write_header(path, *tensors, architecture="llama"):
    writer = gguf.GGUFWriter(path, architecture)
    for name in tensors or ["blk.0.attn_norm.weight"]:
        writer.add_tensor(name, np.ones(8, np.float32))
    finish(writer)
    return path


@pytest.fixture
def hub(tmp_path):
    hub = MockHub()
    hub.files = {MODEL: write_header(tmp_path / "plain.gguf").read_bytes(), HEAD: b"head"}
    yield hub
    hub.close()


@pytest.fixture
def online(quern, hub, tmp_path):
    return lambda *args, **options: quern(*args, env=hub.environment(tmp_path / "home"), **options)


def downloaded(hub):
    return sorted({name for name, _ in hub.downloads})


# The hub and the catalog


def test_pull_fetches_the_head_unless_told_not_to(hub, online):
    online("pull", REPO, "--no-mtp")
    assert downloaded(hub) == [MODEL]
    assert "mtp" not in online("list").out
    assert online("pull", REPO).out.strip().endswith(MODEL)
    assert downloaded(hub) == [MODEL, HEAD]
    assert " + mtp " in online("list").out
    online("rm", f"{REPO}:Q4_K_M")
    assert "no models yet" in online("list").err


@pytest.mark.parametrize(
    ("model", "heads", "expected"),
    [
        (MODEL, ["mtp-m-BF16.gguf", HEAD], HEAD),
        (MODEL, ["mtp-m-Q4_0.gguf", "mtp-m-q4_k_m.gguf", HEAD], "mtp-m-q4_k_m.gguf"),
        (f"a/{MODEL}", ["mtp-m-Q4_K_M.gguf", f"a/{HEAD}", "b/mtp-m-Q4_K_M.gguf"], f"a/{HEAD}"),
        (MODEL, [f"b/{HEAD}", "eagle3-m-Q4_K_M.gguf", "dflash-m-Q4_K_M.gguf"], None),
    ],
)
def test_the_nearest_head_of_the_closest_type_is_chosen(hub, online, model, heads, expected):
    hub.files = {model: hub.files[MODEL]} | {name: name.encode() for name in heads}
    online("pull", REPO)
    assert set(downloaded(hub)) == {model, expected} - {None}


def test_a_model_with_its_own_head_needs_no_other(hub, online, tmp_path):
    tensors = "blk.0.attn_norm.weight", "blk.1.nextn.enorm.weight"
    hub.files[MODEL] = write_header(tmp_path / "whole.gguf", *tensors).read_bytes()
    online("pull", REPO)
    assert downloaded(hub) == [MODEL]
    online("pull", REPO, "--hf-file", HEAD)
    assert "mtp" not in online("list").out


def test_a_head_that_cannot_be_fetched_is_only_a_warning(hub, online):
    hub.tamper = lambda body: b"junk" if body == b"head" else body
    result = online("pull", REPO)
    assert "without its MTP head" in result.err and "checksum" in result.err
    assert online("pull", REPO, "--offline").out == result.out


def test_a_head_in_a_folder_belongs_to_the_model_there(online, tmp_path):
    for folder in tmp_path / "models", tmp_path / "models/own":
        folder.mkdir()
        write_header(folder / MODEL)
        (folder / HEAD).write_bytes(b"head")
    rows = online("list", "--models-dir", tmp_path / "models").out.splitlines()[1:]
    assert {row.split()[0]: "+ mtp" in row for row in rows} == {"m-Q4_K_M": False, "own": True}


def test_a_preset_keeps_its_cached_models_head(online, tmp_path):
    online("pull", REPO)
    (tmp_path / "p.ini").write_text(f"[mine]\nhf-repo = {REPO}\n")
    rows = online("list", "--models-preset", tmp_path / "p.ini").out.splitlines()
    assert ["+ mtp" in row for row in rows if row.startswith("mine")] == [True]


# Other kinds of drafters


def assert_refused(quern, model, source, kind):
    for args in [source], [model, "-md", source]:
        message = quern("run", *args, "-p", "a", "-n", 1, status=1).err
        assert f"{kind} drafter, which is not supported" in message and "MTP head" in message


@pytest.mark.parametrize(
    ("architecture", "tensor", "kind"),
    [
        ("eagle3", "fc.weight", "EAGLE3"),
        ("dflash", "fc.weight", "DFlash"),
        ("dflash", "markov_w1.weight", "DSpark"),
    ],
)
def test_other_drafters_files_are_refused(quern, tiny_model, tmp_path, architecture, tensor, kind):
    file = write_header(tmp_path / "d.gguf", tensor, architecture=architecture)
    assert_refused(quern, tiny_model(), file, kind)


# The classes that llama.cpp's converter takes for drafters.
CLASSES = {
    "EAGLE3": "LlamaForCausalLMEagle3 Eagle3LlamaForCausalLM Eagle3Speculator Eagle3DraftModel",
    "DFlash": "DFlashDraftModel DFlash2DraftModel MuseGlimmerAssistantModel",
    "LiLiCorr": "LiLiCorrDraftModel",
    "DSpark": "Qwen3DSparkModel DSparkDraftModel DSparkSpeculator Lfm2DSparkDraftModel "
    "LingDSparkModel DeepseekV4DSparkModel Gemma4DSparkModel DSparkMiniMaxDraftModel",
}


@pytest.mark.parametrize("kind", CLASSES)
def test_other_drafters_folders_are_refused(quern, tiny_model, tmp_path, kind):
    for name in CLASSES[kind].split():
        assert_refused(quern, tiny_model(), write_folder(tmp_path, architectures=[name]), kind)


def test_an_eagle3_folder_may_name_an_ordinary_class(quern, tiny_model, tmp_path):
    folder = write_folder(tmp_path, num_hidden_layers=1, draft_vocab_size=16)
    assert_refused(quern, tiny_model(), folder, "EAGLE3")


# A head's own file


@pytest.fixture(scope="module")
def parted(run, tmp_path_factory):
    """A model without its head, and the head alone, as llama.cpp's converter parts them."""
    root = tmp_path_factory.mktemp("parted")
    run(sys.executable, ROOT / "scripts/make_model.py", "tiny-qwen35", root / "whole.gguf", "--mtp")
    blocks = keys_of(root / "whole.gguf")["qwen35.block_count"]

    def part(name, keys, keeps):
        def change(tensors):
            return {name: values for name, values in tensors.items() if keeps(name)}

        return edited(root / "whole.gguf", keys, change).rename(root / name)

    own = f"blk.{blocks - 1}."
    keys = {"block_count": blocks - 1, "nextn_predict_layers": None}
    return (
        part("model.gguf", keys, lambda name: not name.startswith(own)),
        part("head.gguf", {}, lambda name: name.startswith(own) or not name.startswith("blk.")),
    )


@pytest.mark.parametrize("flags", [(), ("--spec-type", "draft-mtp"), ("--spec-type", "draft")])
def test_md_takes_a_head(quern, parted, flags):
    model, head = parted
    basics = "run", model, "-no-cnv", "-p", "Once", "-n", 60, "-s", 1, "-t", 1, *REPETITIVE, STEADY
    drafted = quern(*basics, "-md", head, *flags)
    assert drafted.raw == quern(*basics, *OFF).raw
    assert "warning" not in drafted.err and counts(drafted)[0] > 0


def test_a_head_is_no_model_and_serves_no_other(quern, parted, tiny_model):
    head = parted[1]
    assert "give it to that model with -md" in quern("run", head, "-p", "a", status=1).err
    message = quern("run", tiny_model(), "-p", "a", "-md", head, status=1).err
    assert "it is for a qwen35 model" in message and "this is a llama model" in message
