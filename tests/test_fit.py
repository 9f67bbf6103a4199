"""What fit says before the weights are at hand, against what it says of real files."""

import json
import re

import gguf
import numpy as np
import pytest
from family_files import DECODERS, ENCODERS
from family_parts import attention, decoder, feed_forward
from mock_hub import REPO, MockHub
from model_files import write_tokenizer
from quantized_folders import FORMATS, MODELOPT, quantizer, write_pair
from safetensors.numpy import save_file

ROOM = "--memory", 100_000
WIDTH, FFN, VOCABULARY, LAYERS = 512, 768, 4096, 8
CONFIG = {
    "model_type": "llama",
    "dtype": "float16",
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": FFN,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "tie_word_embeddings": False,
}


def parts(result):
    """Megabytes, by what takes them, at the full context."""
    line = re.search(r"-c \d+ needs [\d.]+ MB: (.*)", result.err)[1]
    return {name: float(size) for name, size in (part.rsplit(" ", 1) for part in line.split(", "))}


def table(result):
    rows = re.findall(r"^(\S+) +([\d.]+) +([\d.]+)  (.*)$", result.err, re.MULTILINE)
    return {name: (float(weights), float(total), flags) for name, weights, total, flags in rows}


def stored_megabytes(path):
    return sum(int(tensor.n_bytes) for tensor in gguf.GGUFReader(path).tensors) / 1e6


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Wide enough for the K types, and deep enough for their recipes to tell layers apart."""
    layer = {
        **dict.fromkeys(["input_layernorm", "post_attention_layernorm"], (WIDTH,)),
        **{f"self_attn.{x}_proj": (WIDTH if x in "qo" else WIDTH // 4, WIDTH) for x in "qkvo"},
        **dict.fromkeys(["mlp.gate_proj", "mlp.up_proj"], (FFN, WIDTH)),
        "mlp.down_proj": (WIDTH, FFN),
    }
    shapes = dict.fromkeys(["model.embed_tokens", "lm_head"], (VOCABULARY, WIDTH))
    shapes["model.norm"] = (WIDTH,)
    shapes |= {f"model.layers.{i}.{name}": layer[name] for i in range(LAYERS) for name in layer}
    path = tmp_path_factory.mktemp("fit")
    weights = {f"{name}.weight": np.zeros(shape, np.float16) for name, shape in shapes.items()}
    save_file(weights, path / "model.safetensors")
    (path / "config.json").write_text(json.dumps(CONFIG))
    write_tokenizer(path)
    return path


@pytest.fixture(scope="module")
def quantized(quern, folder, tmp_path_factory):
    made = tmp_path_factory.mktemp("quantized")

    def make(kind):
        path = made / f"m-{kind}.gguf"
        if not path.exists():
            quern("quantize", folder, path, kind, 1)
        return path

    return make


@pytest.fixture
def hub(quern, tmp_path):
    hub = MockHub()
    env = hub.environment(tmp_path / "home")
    hub.quern = lambda *arguments, **options: quern(*arguments, env=env, **options)
    yield hub
    hub.close()


def test_each_row_is_what_a_real_file_takes(quern, folder, quantized):
    rows = table(quern("fit", folder / "config.json", *ROOM))
    assert {"F16", "Q8_0", "Q4_K_M", "Q2_K"} < set(rows)
    for kind, (weights, _, _) in rows.items():
        assert weights == round(stored_megabytes(quantized(kind)), 1), kind
    other = quern("fit", folder / "config.json", "--quant", "Q5_1", *ROOM)
    assert not table(other)
    assert parts(other)["weights"] == round(stored_megabytes(quantized("Q5_1")), 1)


@pytest.mark.parametrize("family", DECODERS | ENCODERS)
def test_a_family_needs_the_same_without_its_weights(quern, tmp_path, family):
    (DECODERS | ENCODERS)[family].write(tmp_path, dtype="float32")
    real = quern("fit", tmp_path, *ROOM)
    (tmp_path / "model.safetensors").unlink()
    for source in tmp_path, tmp_path / "config.json":
        outlined = quern("fit", source, *ROOM)
        assert outlined.out == real.out
        assert "Quern runs this model" in outlined.err
        for name in "weights", "cache", "working memory":
            # Biases are left out, and may tip the rounding by its one step.
            assert parts(outlined)[name] == pytest.approx(parts(real)[name], abs=0.11), name


@pytest.mark.parametrize(
    "name", ["fp8 by block", "nvfp4", "gptq", "gptq with zeros", "gptq act-order", "awq", "packed"]
)
def test_a_quantized_folder_needs_the_same_without_its_weights(quern, tmp_path, name):
    model = decoder(
        "llama", attention() | feed_forward(size=2048), intermediate_size=2048, dtype="float32"
    )
    folder, _ = write_pair(tmp_path, model, quantizer(name), FORMATS[name][0])
    real = parts(quern("fit", folder, *ROOM))["weights"]
    assert parts(quern("fit", folder / "config.json", *ROOM))["weights"] == real
    (folder / "model.safetensors").unlink()
    assert parts(quern("fit", folder, *ROOM))["weights"] == real
    assert parts(quern("fit", folder, "--quant", "Q3_K_S", *ROOM))["weights"] <= real + 0.1


ATTENTION, MLP = 2.5 * WIDTH * WIDTH, 3 * WIDTH * FFN
FIRST_MLP = {"model.language_model.layers.0.mlp": {"quant_algo": "NVFP4"}}
# Settings that change NVFP4's, and how many of the layers' weights they leave as F16.
EXCLUSIONS = [
    ({"ignore": ["lm_head", "mtp.layers.0*", "vision_tower.layers.1.*"]}, 0),
    ({"ignore": ["model.layers.1*", "*.layers.2.self_attn"]}, MLP + 2 * ATTENTION),
    ({"ignore": ["re:.*mlp\\.(gate|up|down)_proj"]}, LAYERS * MLP),
    ({"exclude_modules": ["q_proj"]}, LAYERS * WIDTH * WIDTH),
    (
        {"quant_algo": "MIXED_PRECISION", "quantized_layers": FIRST_MLP},
        LAYERS * (ATTENTION + MLP) - MLP,
    ),
]


@pytest.mark.parametrize(("settings", "plain"), EXCLUSIONS)
def test_modules_that_a_quantizer_left_out_count_in_full(quern, tmp_path, settings, plain):
    plain_size, packed_size = 2, 4.5 / 8
    expected = (2 * VOCABULARY * WIDTH + plain) * plain_size + (2 * LAYERS + 1) * WIDTH * 4
    expected += (LAYERS * (ATTENTION + MLP) - plain) * packed_size
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "hf_quant_config.json").write_text(
        json.dumps({"quantization": MODELOPT | settings})
    )
    (tmp_path / "a.json").write_text(
        json.dumps(CONFIG | {"quantization_config": MODELOPT | settings})
    )
    for source in tmp_path, tmp_path / "a.json":
        assert parts(quern("fit", source, *ROOM))["weights"] == round(expected / 1e6, 1)


def test_scales_in_a_gguf_file_on_the_hub(quern, hub, tmp_path):
    folder, _ = write_pair(tmp_path, DECODERS["llama"], quantizer("nvfp4"), MODELOPT)
    quern("convert", folder, "-o", tmp_path / "m.gguf")
    hub.files = {"m.gguf": (tmp_path / "m.gguf").read_bytes()}
    assert b"ffn_up.scale" in hub.files["m.gguf"]
    assert hub.quern("fit", REPO, *ROOM).out == quern("fit", folder, *ROOM).out


def test_the_table_says_what_fits(quern, tmp_path):
    large = CONFIG | {"hidden_size": 4096, "num_attention_heads": 32, "intermediate_size": 16384}
    (tmp_path / "config.json").write_text(json.dumps(large))
    result = quern("fit", tmp_path, "--memory", 30, status=1)
    assert "no context fits" in result.err
    assert {flags for _, _, flags in table(result).values()} == {"nothing"}
    rows = table(quern("fit", tmp_path, "--memory", 2000))
    assert [rows[kind][2] for kind in ("F16", "Q8_0")] == ["-c 2048 -ngl 0, paged"] * 2
    chosen = quern("fit", tmp_path, "--memory", 2000, "--quant", "Q4_K_M")
    assert rows["Q4_K_M"][2] == chosen.out.strip() == "-c 2048 -ngl 0"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "rwkv9"}, "the model_type 'rwkv9' is not supported"),
        ({"rope_scaling": {"rope_type": "spiral"}}, "the rope_type 'spiral' is not supported"),
        ({"num_loops": 2}, "num_loops is 2"),
        ({"vocab_size": None}, "vocab_size is missing"),
    ],
)
def test_a_refusal_names_what_is_missing(quern, tmp_path, change, cause):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | change))
    result = quern("fit", tmp_path / "config.json", status=1)
    assert cause in result.err
    assert "runs this model" not in result.err


def test_a_folder_s_tokenizer_is_checked(quern, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    (tmp_path / "tokenizer.json").write_text('{"model": {"type": "WordLevel"}}')
    assert "WordLevel is not supported" in quern("fit", tmp_path, status=1).err


def test_a_checkpoint_on_the_hub(quern, hub, folder):
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    result = hub.quern("fit", REPO, *ROOM)
    assert "model.safetensors" not in dict(hub.downloads)
    assert parts(result)["weights"] == parts(quern("fit", folder, *ROOM))["weights"]
    assert table(hub.quern("fit", REPO, *ROOM, "--offline")).keys() == table(result).keys()
    hub.files = {name: hub.files[name] for name in ("config.json", "model.safetensors")}
    hub.commit = "2" * 40
    assert "has no tokenizer" in hub.quern("fit", REPO, status=1).err


def test_fitting_a_new_commit_leaves_the_old_one_for_offline_use(hub, folder):
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    pulled = hub.quern("pull", REPO).out
    hub.commit, hub.files["model.safetensors"] = "2" * 40, b"other weights"
    hub.quern("fit", REPO, *ROOM)
    assert hub.quern("pull", REPO, "--offline").out == pulled


def test_gguf_files_on_the_hub(quern, hub, quantized, tmp_path):
    files = {path.name: path for path in map(quantized, ["Q4_K_M", "Q2_K"])}
    quern("split", quantized("Q8_0"), tmp_path / "m-Q8_0", "--split-max-tensors", 40)
    shards = {f"Q8_0/{path.name}": path for path in sorted(tmp_path.glob("*.gguf"))}
    hub.files = {name: path.read_bytes() for name, path in (files | shards).items()}
    hub.files["mmproj-F16.gguf"] = hub.files["m-Q2_K.gguf"]
    result = hub.quern("fit", REPO, *ROOM)
    assert set(dict(hub.downloads)) == {"m-Q4_K_M.gguf"}
    assert hub.sent < len(hub.files["m-Q4_K_M.gguf"]) / 10
    assert "as Q4_K_M" in result.err
    files[min(shards)] = quantized("Q8_0")
    assert {name: row[0] for name, row in table(result).items()} == {
        name: round(stored_megabytes(path), 1) for name, path in files.items()
    }
    named = hub.quern("fit", f"{REPO}:Q8_0", *ROOM)
    assert not table(named)
    assert parts(named)["weights"] == round(stored_megabytes(quantized("Q8_0")), 1)
    assert not list(tmp_path.glob("home/**/*.gguf"))

    hub.quern("pull", REPO)
    hub.downloads.clear()
    assert hub.quern("fit", REPO, *ROOM).out == hub.quern("fit", REPO, *ROOM, "--offline").out
    assert not hub.downloads


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_long_header_comes_in_pieces(quern, hub, folder, tmp_path, honours_ranges):
    for path in folder.iterdir():
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / "chat_template.jinja").write_text("x" * 2_000_000)
    quern("convert", tmp_path, "-o", tmp_path / "m.gguf")
    hub.files, hub.honours_ranges = {"m.gguf": (tmp_path / "m.gguf").read_bytes()}, honours_ranges
    hub.tamper = lambda body: body[:1000] if len(hub.downloads) == 2 else body
    weights = parts(hub.quern("fit", REPO, *ROOM))["weights"]
    assert weights == round(stored_megabytes(tmp_path / "m.gguf"), 1)
    assert len(hub.downloads) > 2


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data.replace(b"llama", b"rwkv9", 1), "'rwkv9' is not supported"),
        (lambda data: data.replace(b"blk.3.ffn_up", b"blk.3.ffn_ux"), "blk.3.ffn_up.weight"),
        (lambda data: data[:-1000], "cut short"),
        (lambda data: b"<html>" + data, "a web page"),
    ],
)
def test_a_gguf_file_on_the_hub_is_refused_by_its_header(hub, quantized, damage, cause):
    hub.files = {"m.gguf": damage(quantized("Q2_K").read_bytes())}
    assert cause in hub.quern("fit", REPO, status=1).err
    assert hub.sent < len(hub.files["m.gguf"]) / 10
