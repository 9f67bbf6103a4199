"""Downloads, against a mock hub and against huggingface_hub's use of the same cache."""

import json
import random
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import huggingface_hub
import numpy as np
import pytest
from conftest import TRAINED_MODEL
from mock_hub import REPO, MockHub, blob_name
from model_files import finish

MODEL = "m-Q4_K_M.gguf"
WEIGHTS = random.Random(1).randbytes(300_000)
SETTINGS = ["config.json", "tokenizer.json", "tokenizer_config.json"]
SHARDS = [f"Q5_K_M/m-Q5_K_M-0000{i}-of-00003.gguf" for i in (1, 2, 3)]
GGUFS = [
    *("mmproj-F16.gguf", "mmproj-Q8_0.gguf", "imatrix.gguf", "m-Q6_K_L.gguf", "my-model-Q6_K.gguf"),
    *("m-BF16.gguf", "model.f16.gguf", "model-q8_0.gguf", "m-UD-Q4_K_XL.gguf", MODEL, *SHARDS),
]


@pytest.fixture
def hub():
    hub = MockHub()
    hub.files = {MODEL: WEIGHTS}
    yield hub
    hub.close()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home/hub"


@pytest.fixture
def hub_env(hub, cache):
    return hub.environment(cache.parent)


@pytest.fixture
def pull(quern, hub_env):
    def run_pull(*args, env=None, **options):
        result = quern("pull", *(args or [REPO]), env=hub_env | (env or {}), **options)
        result.path = Path(result.out.removesuffix("\n"))
        return result

    return run_pull


def offer(hub, names):
    hub.files = {name: name.encode() for name in names}


def downloaded(hub):
    return sorted(name for name, _ in hub.downloads)


def leave_partial(cache, data):
    blobs = cache / "models--owner--model/blobs"
    blobs.mkdir(parents=True)
    (blobs / f"{blob_name(MODEL, WEIGHTS)}.incomplete").write_bytes(data)


# Choosing files


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ([REPO], [MODEL]),
        ([f"{REPO}:latest"], [MODEL]),
        ([f"{REPO}:Q8_0"], ["model-q8_0.gguf"]),
        ([f"{REPO}:F16"], ["model.f16.gguf"]),
        ([f"{REPO}:q6_k"], ["my-model-Q6_K.gguf"]),
        (["-hf", f"{REPO}:UD-Q4_K_XL"], ["m-UD-Q4_K_XL.gguf"]),
        ([f"hf.co/{REPO}:Q8_0"], ["model-q8_0.gguf"]),
        ([f"https://huggingface.co/{REPO}"], [MODEL]),
        ([f"{REPO}:Q5_K_M"], SHARDS),
        ([REPO, "--hf-file", SHARDS[1]], SHARDS),
    ],
)
def test_chooses_among_ggufs(hub, pull, args, expected):
    offer(hub, GGUFS)
    assert pull(*args, "--no-mmproj").path.read_text() == expected[0]
    assert downloaded(hub) == expected
    assert pull(*args).path.read_text() == expected[0]
    projector = "mmproj-F16.gguf" if "f16" in expected[0] else "mmproj-Q8_0.gguf"
    assert downloaded(hub) == sorted([*expected, projector])


def test_takes_the_only_model_whatever_its_name(hub, pull):
    name = "a folder/modèle #1 50%?.gguf"
    offer(hub, ["mmproj-Q4_K_M.gguf", "imatrix.gguf", name])
    assert pull().path.read_text() == name


SIDECARS = [
    *("eagle3-m-Q8_0.gguf", "mtp-m-Q8_0.gguf", "dflash-m-Q4_K_M.gguf", "dspark-m-Q8_0.gguf"),
    *("MTP/m-Q8_0.gguf", "m-mtp-Q8_0.gguf", "m-EAGLE3-Q4_K_M.gguf", "m-DRAFT-0.6B-Q4_0.gguf"),
    *("m-assistant-Q8_0.gguf", "m-LoRA-F16.gguf", "adapters/a.gguf", "m.mmproj-Q8_0.gguf"),
    *("m-imatrix.gguf", "m-BF16-imatrix.gguf", "ggml-vocab-m.gguf"),
    *("m-speculator-Q4_K_M.gguf", "m-drafts/Q4_K_M.gguf", "m-MTP-head-Q4_K_M.gguf"),
]


def fill_cache(hub, pull, names, lost=()):
    offer(hub, [*names, *lost])
    for name in names:
        snapshot = pull(REPO, "--hf-file", name).path.parents[name.count("/")]
    for name in lost:
        (snapshot / name).unlink()


def test_a_sidecar_never_stands_in_for_the_model(hub, pull):
    model = "a-model-with-a-long-name-UD-Q4_K_XL.gguf"
    offer(hub, [*SIDECARS, "m-MTP-Q8_0.gguf", model])
    assert pull().path.read_text() == model
    assert "--hf-file" in pull(f"{REPO}:Q8_0", status=1).err
    assert downloaded(hub) == [model, "m.mmproj-Q8_0.gguf"]


def header(folder, architecture="llama", kind="model", layer=0):
    writer = gguf.GGUFWriter(folder / "header.gguf", architecture)
    writer.add_type(kind)
    writer.add_tensor(f"blk.{layer}.attn_norm.weight", np.ones(8, np.float32))
    finish(writer)
    return (folder / "header.gguf").read_bytes()


@pytest.mark.parametrize("name", ["medical-assistant", "m-lora-merged", "lora_model", "Eagle-7B"])
def test_the_only_model_is_taken_offline_too(hub, pull, tmp_path, name):
    hub.files = {f"{name}.Q4_K_M.gguf": header(tmp_path)}
    assert pull().path == pull(REPO, "--offline").path


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"m-Q8_0": 85, "m-helper-Q4_K_M": 5}, "m-Q8_0"),
        ({"m-assistant-Q8_0": 85, "helper-Q4_K_M": 5}, "m-assistant-Q8_0"),
        ({"m-F32": 320, "m-BF16": 160, "m-Q8_0": 85, "m-Q4_K_M": 48}, "m-Q4_K_M"),
        ({"m-F32": 320, "m-IQ1_S": 18}, "m-IQ1_S"),
        ({f"m-Q8_0-0000{i}-of-00003": 30 for i in (1, 2, 3)} | {"x-Q4_0": 20}, "m-Q8_0-00001"),
    ],
)
def test_a_file_far_smaller_than_its_siblings_is_no_model(hub, pull, sizes, expected):
    hub.files = {f"{name}.gguf": name.encode().ljust(size * 1000) for name, size in sizes.items()}
    name = f"{REPO}:IQ1_S" if "IQ1_S" in expected else REPO
    assert pull(name).path.name.startswith(expected)
    for file in hub.files:
        pull(REPO, "--hf-file", file)
    assert pull(name, "--offline").path.name.startswith(expected)


def test_a_cache_of_sidecars_holds_no_model(hub, pull, tmp_path):
    headers = {
        "m-assistant-Q8_0.gguf": header(tmp_path, "gemma4-assistant"),
        "m-LoRA-F16.gguf": header(tmp_path, kind="adapter"),
        "adapters/a.gguf": header(tmp_path, kind="adapter"),
        "m-eyes.gguf": header(tmp_path, "clip"),
        "m-MTP-Q8_0.gguf": header(tmp_path, layer=32),
    }
    hub.files = {name: name.encode() for name in SIDECARS} | headers
    for name in hub.files:
        pull(REPO, "--hf-file", name)
    assert "no GGUF model" in pull(REPO, "--offline", status=1).err
    hub.close()
    assert "cannot reach" in pull(f"{REPO}:Q8_0", status=1).err


@pytest.mark.parametrize(
    "name", ["m-MTP-Q4_K_M.gguf", "m-imatrix-IQ4_XS.gguf", "my-assistant.gguf", "Flora-Q8_0.gguf"]
)
def test_a_model_may_have_a_sidecars_word_in_its_name(hub, pull, name):
    offer(hub, [name, "mtp-m-Q4_K_M.gguf", "mmproj-F16.gguf"])
    assert pull().path.read_text() == name


def test_the_type_that_a_file_was_made_from_is_not_its_own(hub, pull):
    offer(hub, ["m-bf16.Q4_K_M.gguf", "m-Q8_0-to-Q2_K.gguf"])
    for tag in "BF16", "Q8_0":
        assert f"no GGUF file is {tag}" in pull(f"{REPO}:{tag}", status=1).err
    assert pull(f"{REPO}:Q2_K").path.name == "m-Q8_0-to-Q2_K.gguf"


@pytest.mark.parametrize("flags", [["--offline"], []])
def test_the_choice_among_cached_files_is_whole_and_named(hub, pull, flags):
    first, second = (f"m-Q4_K_M-0000{i}-of-00002.gguf" for i in (1, 2))
    fill_cache(hub, pull, [first, "mtp-m-Q8_0.gguf", "model-Q6_K.gguf"], lost=[second])
    hub.close()
    result = pull(REPO, *flags)
    assert result.path.name == "model-Q6_K.gguf" and result.path.name in result.err
    for tag in "Q4_K_M", "Q8_0":
        pull(f"{REPO}:{tag}", *flags, status=1)


@pytest.mark.parametrize("name", ["adapter_model.safetensors", "model-00001-of-00002.safetensors"])
def test_a_part_of_a_checkpoint_is_not_taken_for_the_whole(hub, pull, name):
    fill_cache(hub, pull, [*SETTINGS, name])
    assert "no config.json with safetensors" in pull(REPO, "--offline", status=1).err


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        (["pytorch_model.bin", "model.safetensors"], "model.safetensors"),
        (["weights.safetensors", "old/weights.safetensors"], "weights.safetensors"),
        (["pytorch_model.bin", "training_args.bin"], "pytorch_model.bin"),
    ],
)
def test_takes_only_what_a_checkpoint_needs(hub, pull, weights, expected):
    offer(hub, [*SETTINGS, *weights, "README.md", "vocab.json", "onnx/config.json"])
    assert sorted(path.name for path in pull().path.iterdir()) == sorted([*SETTINGS, expected])


def test_takes_the_files_of_sentence_transformers(hub, pull):
    wanted = ["1_Pooling/config.json", "modules.json", "sentence_bert_config.json"]
    wanted += ["config.json", "model.safetensors", "tokenizer.model"]
    wanted += ["2_Dense/config.json", "2_Dense/model.safetensors"]
    offer(hub, [*wanted, "onnx/config.json", "2_Dense/pytorch_model.bin"])
    pull()
    assert downloaded(hub) == sorted(wanted)


def test_takes_the_shards_that_the_index_names(hub, pull):
    offer(hub, [*SETTINGS, "odd.safetensors", "other.safetensors", "consolidated.safetensors"])
    index = {"weight_map": {"a": "odd.safetensors", "b": "other.safetensors"}}
    hub.files["model.safetensors.index.json"] = json.dumps(index).encode()
    pull()
    assert downloaded(hub) == sorted(set(hub.files) - {"consolidated.safetensors"})


@pytest.mark.parametrize(
    ("files", "args", "cause"),
    [
        ([MODEL], [f"{REPO}:Q4_K"], f"no GGUF file is Q4_K; there are {MODEL}"),
        (["config.json", "model.safetensors"], [f"{REPO}:Q8_0"], "--quant Q8_0"),
        ([MODEL], [REPO, "--hf-file", "x.gguf"], "no file x.gguf"),
        (SHARDS[::2], [f"{REPO}:Q5_K_M"], f"no file {SHARDS[1]}"),
        (["README.md", "mmproj-F16.gguf"], [REPO], "no GGUF model"),
        ([], ["owner/other"], "no such model on the hub; if it is private, set HF_TOKEN"),
        *(([], [name], "not a hub name") for name in ("model", "../x", "a/b/c", "a--b/c", "a/b:")),
    ],
)
def test_says_what_is_missing(hub, pull, files, args, cause):
    offer(hub, files)
    assert cause in pull(*args, status=1).err
    assert not hub.downloads


def test_a_mistyped_file_is_not_sought_on_the_hub(hub, quern, hub_env):
    assert "models/typo.gguf" in quern("info", "models/typo.gguf", env=hub_env, status=1).err
    assert not hub.tokens


def test_the_address_of_a_file_is_explained(hub, quern, hub_env):
    address = f"{hub.url}/{REPO}/resolve/main/{MODEL}"
    assert "--hf-file chooses" in quern("info", address, env=hub_env, status=1).err
    assert not hub.tokens


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"model_type": "t5"}, "'t5' is not supported"), ({"quantization_config": {}}, "GPTQ")],
)
def test_a_checkpoint_that_cannot_run_costs_no_weights(hub, quern, hub_env, change, cause):
    config = {"model_type": "llama", "hidden_size": 64, "intermediate_size": 64, "vocab_size": 64}
    config |= {"num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 64}
    hub.files = {"config.json": json.dumps(config | change).encode(), "model.safetensors": WEIGHTS}
    assert cause in quern("run", REPO, env=hub_env, status=1).err
    assert downloaded(hub) == ["config.json"]
    hub.files["config.json"] = json.dumps(config).encode()
    assert "not a safetensors file" in quern("run", REPO, env=hub_env, status=1).err


@pytest.mark.parametrize(
    ("line", "status"),
    [("run --quant q9", 2), ("run --isa mmx", 1), ("convert -o out.gguf --outtype f17", 2)],
)
def test_a_mistyped_setting_costs_no_download(hub, quern, hub_env, line, status):
    assert line.split()[-1] in quern(*line.split(), REPO, env=hub_env, status=status).err
    assert not hub.tokens


def test_quantize_takes_a_model_as_the_other_commands_do(hub, quern, hub_env, tiny_model, tmp_path):
    hub.files["odd.gguf"] = tiny_model().read_bytes()
    quern("quantize", "-hf", REPO, "--hf-file", "odd.gguf", tmp_path / "hub", "Q8_0", env=hub_env)
    quern("quantize", tiny_model(), tmp_path / "local", "Q8_0")
    assert (tmp_path / "hub").read_bytes() == (tmp_path / "local").read_bytes()


def test_a_tokenizer_needs_no_weights(hub, quern, hub_env):
    from tokenizers import Tokenizer, models, pre_tokenizers

    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    hub.files = {"config.json": b"{}", "tokenizer.json": tokenizer.to_str().encode()}
    hub.files["model.safetensors"] = WEIGHTS
    ids = quern("tokenize", REPO, "--ids", "-p", "hi", env=hub_env).out
    assert json.loads(ids) == tokenizer.encode("hi").ids
    assert downloaded(hub) == ["config.json", "tokenizer.json"]


# The cache


def test_huggingface_hub_reads_our_cache(hub, pull, cache):
    offer(hub, GGUFS)
    ours = pull(f"{REPO}:Q5_K_M").path
    theirs = huggingface_hub.hf_hub_download(
        REPO, SHARDS[0], cache_dir=cache, local_files_only=True
    )
    assert Path(theirs) == ours
    assert ours.readlink() == Path("../../../blobs", blob_name(SHARDS[0], SHARDS[0].encode()))
    scan = huggingface_hub.scan_cache_dir(cache)
    assert not scan.warnings
    assert [repo.nb_files for repo in scan.repos] == [len(SHARDS) + 1]  # with a projector


@pytest.mark.parametrize("offline", ["1", "0"])
def test_we_read_huggingface_hubs_cache(hub, pull, cache, offline):
    theirs = huggingface_hub.hf_hub_download(
        REPO, MODEL, cache_dir=cache, endpoint=hub.url, token=False
    )
    assert pull(env={"HF_HUB_OFFLINE": offline}).path == Path(theirs)
    assert downloaded(hub) == [MODEL]


@pytest.mark.parametrize(
    ("env", "folder"),
    [
        ({"HF_HUB_CACHE": "{}/direct"}, "direct"),
        ({"HF_HOME": "~/tilde"}, "tilde/hub"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": "{}/xdg"}, "xdg/huggingface/hub"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": ""}, ".cache/huggingface/hub"),
    ],
)
def test_finds_the_cache(pull, tmp_path, env, folder):
    env = {name: value.format(tmp_path) for name, value in env.items()} | {"HOME": tmp_path}
    assert pull(env=env).path.parents[3] == tmp_path / folder


def test_offline_uses_only_the_cache(hub, pull):
    assert "HF_HUB_OFFLINE" in pull(env={"HF_HUB_OFFLINE": "true"}, status=1).err
    assert not hub.tokens
    path = pull().path
    hub.tokens.clear()
    assert pull(REPO, "--offline").path == path
    assert not hub.tokens


@pytest.mark.parametrize("answer", [(503, b""), (200, b"<html>Log in to the wifi</html>"), None])
def test_a_cached_model_outlives_the_hub(hub, pull, answer):
    path = pull().path
    if answer:
        hub.answers = [answer]
    else:
        hub.close()
    result = pull()
    assert result.path == path
    assert "using the cached" in result.err


def test_names_a_hub_that_cannot_be_reached(hub, pull):
    hub.close()
    assert f"cannot reach {hub.url}" in pull(status=1).err


def test_a_new_commit_keeps_what_has_not_changed(hub, pull):
    offer(hub, GGUFS)
    pull()
    pull(f"{REPO}:Q8_0")
    hub.commit, hub.files[MODEL] = "2" * 40, b"better"
    assert pull().path.read_bytes() == b"better"
    assert pull(f"{REPO}:Q8_0", "--offline").path.parent.name == hub.commit
    assert downloaded(hub) == [MODEL, MODEL, "mmproj-Q8_0.gguf", "model-q8_0.gguf"]


def test_replaces_a_blob_that_was_cut_short(pull):
    pull().path.write_bytes(WEIGHTS[:10])
    assert pull().path.read_bytes() == WEIGHTS


def test_two_at_once_download_once(hub, pull):
    hub.tamper = lambda body: time.sleep(0.3) or body
    with ThreadPoolExecutor() as threads:
        results = [threads.submit(pull) for _ in range(2)]
    assert [result.result().path.read_bytes() for result in results] == [WEIGHTS, WEIGHTS]
    assert downloaded(hub) == [MODEL]


# Faults


def test_resumes_after_each_lost_connection(hub, pull):
    hub.tamper = lambda body: body[:40_000]
    assert pull().path.read_bytes() == WEIGHTS
    assert [start for _, start in hub.downloads] == list(range(0, len(WEIGHTS), 40_000))


@pytest.mark.parametrize(
    ("partial", "honours_ranges", "starts"),
    [
        (WEIGHTS[:1000], True, [1000]),
        (WEIGHTS, True, []),
        (WEIGHTS[:1000], False, [0, 0]),
        (bytes(1000), True, [1000, 0]),
        (WEIGHTS + b"more", True, [0]),
    ],
    ids=["begun", "whole", "no ranges", "wrong bytes", "too long"],
)
def test_continues_an_earlier_download(hub, pull, cache, partial, honours_ranges, starts):
    leave_partial(cache, partial)
    hub.honours_ranges = honours_ranges
    assert pull().path.read_bytes() == WEIGHTS
    assert [start for _, start in hub.downloads] == starts


def test_retries_a_busy_hub(hub, pull):
    hub.answers = [(503,), (429,)]
    assert pull().path.read_bytes() == WEIGHTS


@pytest.mark.parametrize("name", [MODEL, "config.json"])
def test_refuses_bytes_that_fail_the_checksum(hub, pull, cache, name):
    hub.files = {name: WEIGHTS}
    hub.tamper = lambda body: body[::-1]
    error = pull(REPO, "--hf-file", name, status=1).err
    assert f"{name}: the download does not match its checksum" in error
    assert not [path for path in (cache / "models--owner--model").rglob("*") if path.is_file()]


def test_refuses_more_bytes_than_listed(hub, pull):
    hub.tamper = lambda body: body * 2
    assert "more than the 300000 bytes" in pull(status=1).err


def test_refuses_a_file_larger_than_the_disk(hub, pull):
    hub.listing_changes = {"size": 2**62}
    assert "GB free" in pull(status=1).err
    assert not hub.downloads


def test_a_failed_write_is_named_and_resumed(hub, pull):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    assert "cannot write to the cache" in pull(status=1, preexec_fn=limit_files).err
    assert pull().path.read_bytes() == WEIGHTS
    assert hub.downloads[-1] == (MODEL, 5000)


@pytest.mark.parametrize(
    "change",
    [
        {"path": f"../../../{MODEL}"},
        {"path": f"a/../../{MODEL}"},
        {"path": f"\033[2J{MODEL}"},
        {"lfs": {"oid": "../../" + "a" * 58}},
    ],
)
def test_names_from_the_hub_stay_in_the_cache(hub, pull, tmp_path, change):
    hub.listing_changes = change
    assert "unsafe name" in pull(status=1).err
    assert not list(tmp_path.iterdir())


def test_refuses_a_commit_that_is_a_path(hub, pull, tmp_path):
    hub.commit = "../" + "1" * 37
    assert "names no commit" in pull(status=1).err
    assert not list(tmp_path.iterdir())


# Tokens


@pytest.mark.parametrize("files", [[MODEL], ["config.json", "model.safetensors"]])
def test_explains_a_gated_model(hub, pull, files):
    offer(hub, files)
    hub.gate = "test-token"
    assert "gated: accept its terms" in pull(status=1).err


@pytest.mark.parametrize("from_file", [False, True])
def test_the_token_goes_to_the_hub_alone(hub, pull, cache, from_file):
    hub.gate = "test-token"
    cache.mkdir(parents=True)
    (cache.parent / "token").write_text("test-token\n" if from_file else "outranked")
    assert pull(env={} if from_file else {"HF_TOKEN": "test-token"}).path.read_bytes() == WEIGHTS
    assert set(hub.tokens) == {"Bearer test-token"}
    assert hub.storage_tokens == [None]


@pytest.mark.full
def test_the_real_hub_gives_what_huggingface_hub_gets(quern, trained_folder, tmp_path):
    folder = Path(quern("pull", TRAINED_MODEL, env={"HF_HUB_CACHE": tmp_path}).out.strip())
    for name in "config.json", "tokenizer.json", "model.safetensors":
        assert (folder / name).readlink() == (trained_folder / name).readlink()
        assert (folder / name).read_bytes() == (trained_folder / name).read_bytes()
    found = huggingface_hub.snapshot_download(
        TRAINED_MODEL, cache_dir=tmp_path, local_files_only=True
    )
    assert Path(found) == folder
