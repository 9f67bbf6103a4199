"""Usage: fuzz_seeds.py REPLAY FOLDER

Writes seeds for each fuzz target, from the tests' own cases, and a dictionary from its source. A
seed whose name starts with "good" must be taken without an error.
"""

import json
import pickle
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import adapter_files
import gguf
import image_files
import numpy as np
import ollama_files
import quantized_folders
import rank_files
import safetensors.numpy
import test_bpe
import test_catalog
import test_chat_images
import test_chat_messages
import test_encoder_tokenizers
import test_gbnf
import test_gguf_faults
import test_gguf_writing
import test_go_templates
import test_jinja
import test_json_schema
import test_overrides
import test_sentencepiece
import test_tasks
import test_tool_calls
import tokenizer_files
from conftest import ROOT
from model_files import finish
from pytorch_files import pickled_tensors
from reply_formats import DERIVED, FORMATS
from sentencepiece_files import trained_sentencepiece
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from vision_families import VISION_MODELS

LARGEST = 8192  # the cases that test a limit would only slow a fuzzer down
ARRAYS = {"a.weight": np.arange(6, dtype=np.float16).reshape(2, 3), "b": np.ones(4, np.float16)}
TEXT = "The  naïve ﬁ 中文, it's 3.14\n<s> word <l> <r>> e\u0301! the"


def parts(*pieces):
    """Values other than bytes and text become JSON."""
    texts = (p if isinstance(p, bytes | str) else json.dumps(p, ensure_ascii=False) for p in pieces)
    encoded = (t if isinstance(t, bytes) else t.encode(errors="surrogateescape") for t in texts)
    return b"\n=====\n".join(encoded)


def gguf_seeds(scratch):
    for order in gguf.GGUFEndian:
        writer = gguf.GGUFWriter(scratch / "kinds", "llama", endianess=order)
        for tag, value in test_gguf_writing.VALUES.items():
            short = value[:20] if isinstance(value, str) else value
            writer.add_key_value(f"one.{tag.name}", short, tag)
            writer.add_key_value(f"many.{tag.name}", [short] * 2, gguf.GGUFValueType.ARRAY, tag)
        for name, values in ARRAYS.items():
            writer.add_tensor(name, values)
        finish(writer)
        yield "kinds", (scratch / "kinds").read_bytes()
    writer = gguf.GGUFWriter(scratch / "m.gguf", "llama", split_max_tensors=1)
    for name, values in ARRAYS.items():
        writer.add_tensor(name, values)
    finish(writer)
    yield "shards", parts(*(path.read_bytes() for path in sorted(scratch.glob("m-*"))))
    for kind in gguf.GGMLQuantizationType:
        tensor = test_gguf_faults.tensor(shape=(256,), kind=kind)
        yield "type", test_gguf_faults.file(tensors=[tensor])
    for contents in test_gguf_faults.BAD_FILES.values():
        yield "bad", contents


def safetensors_seeds(_):
    others = {"i": np.ones((1, 2, 1, 1, 2), np.int64), "f": np.ones((), np.float32)}
    for arrays in ARRAYS, ARRAYS | others | {"none": np.ones((0, 2), np.float32)}:
        whole = safetensors.numpy.save(arrays, {"format": "pt"})
        end = 8 + int.from_bytes(whole[:8], "little")
        yield "good", whole
        yield "good", parts(whole[8:end].rstrip(), whole[end:])


def quantized_seeds(_):
    for name, (settings, *_) in quantized_folders.FORMATS.items():
        arrays, _ = quantized_folders.quantizer(name)(np.ones((8, 64)))
        file = quantized_folders.safetensors_parts(quantized_folders.named("a.weight", arrays))
        yield "good", parts(json.dumps({"quantization_config": settings}), *file)


def tower_folder_seeds(_):
    """Each kind of rearrangement, on tensors that are far smaller than the settings say."""
    qwen = {"visual.patch_embed.proj.weight": (2, 3, 2, 2, 2), "visual.blocks.0.attn.qkv.bias": 6}
    towers = {
        "qwen2_5_vl": qwen | {"visual.blocks.0.attn.qkv.weight": (6, 2)},
        "qwen3_vl": qwen | {"visual.deepstack_merger_list.1.norm.weight": 2},
        "gemma3": {"multi_modal_projector.mm_soft_emb_norm.weight": 2},
        "gemma4": {
            "vision_tower.patch_embedder.input_proj.weight": (2, 12),
            "vision_tower.encoder.layers.0.self_attn.q_proj.input_min": (),
        },
        "gemma4_unified": {
            "vision_embedder.pos_embedding": (3, 2, 2),
            "vision_embedder.patch_ln1.bias": 12,
        },
        "mistral3": {"vision_tower.transformer.layers.0.attention.q_proj.weight": (16, 2)},
    }
    for name, shapes in towers.items():
        config = VISION_MODELS[name].config | {"text_config": {"hidden_size": 2}}
        arrays = {
            tensor: np.arange(np.prod(shape), dtype=np.float16).reshape(shape)
            for tensor, shape in shapes.items()
        }
        yield "good", parts(config, *quantized_folders.safetensors_parts(arrays))


def pickle_seeds(scratch):
    code, storage = pickled_tensors(ARRAYS), bytes(range(20))
    for order in "little", "big":
        yield "good", parts(code, order, storage)
    rebuild = b"ctorch._utils\n_rebuild_tensor_v2\n"
    wrapped = code.replace(rebuild, b"ctorch._utils\n_rebuild_parameter\nq\1(" + rebuild)
    yield "good", parts(wrapped.replace(b"ttR", b"ttR\x88tR"), "little", storage)
    shared = ["text", 2**40, -1, 300]
    for protocol in 2, 4:
        values = {"a": shared, "b": (shared, 2.5, None), "c": [(True,)], "d": (False, ())}
        yield "values", parts(pickle.dumps(values, protocol), "little", storage)
    for name, method in ("good", zipfile.ZIP_STORED), ("compressed", zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(scratch / "zip", "w", method) as archive:
            archive.writestr("saved/data.pkl", code)
            archive.writestr("saved/data/0", storage)
        yield name, (scratch / "zip").read_bytes()


def shrunk(tokenizer):
    """The same rules, with only the tokens that TEXT needs."""
    trainer = {"BPE": trainers.BpeTrainer, "WordPiece": trainers.WordPieceTrainer}
    special = ["<unk>", "<s>", "</s>", "[UNK]", "<0xFF>"]
    settings = {"vocab_size": 50, "special_tokens": special, "show_progress": False}
    small = Tokenizer.from_str(tokenizer.to_str())
    small.train_from_iterator([TEXT], trainer[type(small.model).__name__](**settings))
    contents = json.loads(small.to_str())
    small = Tokenizer.from_str(json.dumps(contents | {"added_tokens": []}))
    small.add_special_tokens(special[:3])
    small.add_tokens(tokenizer_files.ADDED)
    return json.loads(small.to_str())


def tokenizer_seeds(scratch):
    def folder(**files):
        names = (name[::-1].replace("_", ".", 1)[::-1] for name in files)
        return parts(TEXT, *(p for pair in zip(names, files.values(), strict=True) for p in pair))

    (scratch / "rules.tsv").write_text("FB01\t66 69\n65 301\tE9\nA\t20\n")
    small = {"vocab_size": 200, "normalization_rule_tsv": str(scratch / "rules.tsv")}
    config = {
        "eos_token": {"content": "</s>"},
        "additional_special_tokens": ["<l>"],
        "added_tokens_decoder": {"210": {"content": "<r>", "special": True, "lstrip": True}},
        "chat_template": [{"name": "default", "template": "{{ 1 }}"}],
    }
    others = {"added_tokens_json": {"<l>": 211}, "tokenizer_config_json": config}
    for name in "bpe", "unigram":
        model = trained_sentencepiece(**test_sentencepiece.MODELS[name], **small)
        yield "good", folder(tokenizer_model=model, **others)
    rest = model.split(b"user_defined\x12")[1]
    table = rest[2 : 2 + (rest[0] & 127) + (rest[1] << 7)]

    made = [make() for make in test_bpe.SENTENCEPIECE.values()]
    made += [test_encoder_tokenizers.FRAMED[name]() for name in ("bert", "typed")]
    tokenizers = [shrunk(each) for each in made]
    byte_level = tokenizer_files.byte_level_bpe("qwen2")
    for rules in (*tokenizer_files.PRE_TOKENIZERS.values(), *test_bpe.NEW_RULES.values()):
        small = Tokenizer(models.BPE())
        small.normalizer, small.pre_tokenizer = byte_level.normalizer, rules
        tokenizers.append(shrunk(small))
    pieces = ["<unk>", "<s>", "</s>", "▁the", "▁", "th", *sorted(set(TEXT))]
    unigram = Tokenizer(models.Unigram([(p, -i / 7) for i, p in enumerate(pieces)], 0))
    steps = normalizers.NFKD(), normalizers.Strip(), normalizers.StripAccents()
    unigram.normalizer = normalizers.Sequence([normalizers.Precompiled(table), *steps])
    splits = pre_tokenizers.Whitespace(), pre_tokenizers.Metaspace()
    unigram.pre_tokenizer = pre_tokenizers.Sequence(list(splits))
    unigram.post_processor = made[-2].post_processor
    ends = {"eos_token_id": [1, 2], "type_vocab_size": 2}
    for contents in *tokenizers, json.loads(unigram.to_str()):
        yield "json", folder(tokenizer_json=contents, config_json=ends)

    bpe = tokenizers[-1]["model"]
    merges = [" ".join(pair) for pair in bpe["merges"]]
    for kind in "gpt2", "roberta":
        files = {"vocab_json": bpe["vocab"], "merges_txt": "\n".join(["#version", *merges])}
        yield "older", folder(**files, config_json={"model_type": kind}, **others)
    lines = "\n".join([*tokenizer_files.BERT_SPECIALS, "the", "##e", "th"])
    yield "good", folder(vocab_txt=lines, config_json={"model_type": "bert"})
    ranks = [*rank_files.BYTES, b"th", b"the", b"he", b" the"]
    file = rank_files.tiktoken_file(ranks)
    for kind in "llama", "llama4", "kimi_k2", "chatglm", "qwen", "stablelm":
        name = "tokenizer_model" if kind == "llama" else "tiktoken_model"
        yield "good", folder(**{name: file}, config_json={"model_type": kind})
    listed = [{"rank": 0, "token_str": "<s>"}]
    for more in {}, {"special_tokens": listed, "pattern": tokenizer_files.THOUSANDS_PATTERN}:
        file = rank_files.tekken_file(ranks, **more).replace('": ', '":').replace(', "', ',"')
        yield "good", folder(tekken_json=file)

    stored = {"tokenizer.quern.rules": json.dumps(tokenizers[0] | {"model": {"vocab_size": 9}})}
    rerank = {"tokenizer.chat_template.rerank": "<s>{query} {document}"}
    for kind in "gpt2", "llama", "gemma4", "bert", "t5":
        tokens = list(bpe["vocab"]) if kind == "gpt2" else pieces
        keys = {"model": kind, "tokens": tokens, "merges": merges if kind == "gpt2" else ["t h"]}
        keys |= {"scores": [-1.5] * len(tokens), "token_type": [2, 3, 4] + [1] * (len(tokens) - 3)}
        keys |= {"unknown_token_id": 0, "eos_token_id": 1, "remove_extra_whitespaces": True}
        for more in {"pre": "falcon"} | rerank, stored:
            path = tokenizer_files.write_vocabulary(scratch / "v.gguf", **keys, **more)
            yield "keys", folder(model_gguf=path.read_bytes())


def jinja_seeds(_):
    variables = test_jinja.VARIABLES | {"s": " Héllo, wörld \udcff😀\n"}
    for template in (
        *("{{ " + line + " }}" for line in test_jinja.EXPRESSIONS),
        *test_jinja.STATEMENTS,
    ):
        yield "good", parts(template, variables)
    yield "good", parts("{% set m = n[:2] %}{{ m.append(n), n.pop(0), m.pop(), m }}", variables)
    for template in test_jinja.FAILURES:
        yield "bad", parts(template, variables)
    for number, (template, sent, _) in enumerate(test_chat_messages.ADAPTATIONS.values()):
        for needs in 0, 2**27 - 1, 1 << number % 27:
            chat = {"needs": needs, "messages": sent, "tools": test_chat_messages.TOOLS}
            yield "chat", parts(template, chat)
    for template in test_chat_images.TEXT_ONLY, VISION_MODELS["idefics3"].template:
        for sent in test_chat_images.CHATS:
            chat = {"needs": 0, "messages": sent, "images": json.dumps(sent).count('"image"')}
            yield "chat", parts(template, chat)


def preset_seeds(_):
    yield "good", parts(test_catalog.PRESET)
    yield "good", parts("[*]\ntags = a, b\n[m] ; c\nm = x\nalias = y , z\nload-on-startup = 1")
    for text, _cause in test_catalog.BAD_PRESETS:
        yield "bad", parts(text)


def task_seeds(_):
    for kind, write in test_tasks.WRITERS.items():
        yield "good", kind[:1].encode() + write(test_tasks.random_tasks(kind, 5, letters='AB ,"'))
    for kind, contents, _cause in test_tasks.BAD:
        yield "bad", kind[:1].encode() + contents


def type_list_seeds(_):
    yield "good", parts("attn_q=q8_0 ffn_(up|gate)=Q4_K\r\n\r\nblk\\.1\\.=f16", "3, 10,3")
    for file, layers in ("up=q9", "1"), ("(=f16", "1"), ("up=f16", "1,,2"), ("up=f16", "512"):
        yield "bad", parts(file, layers)


def override_seeds(_):
    yield "good", parts('count=int:-1,scale=int:2,a=float:1e-5,"b=str:x,""y""",c=bool:true')
    yield "good", parts("tokenizer.quern.rules=str:{},tokenizer.ggml.pre=str:gpt-2")
    for row in "count=str:1", *test_overrides.BAD:
        yield "bad", parts(row)


def data_url_seeds(_):
    for text in "QUJD", "QQ", "QU\r\nI=\n", "_-8=", "data:image/png;a=b;base64,/9j/":
        yield "good", parts(text)
    for text in "Q", "QQ==QQ==", "data:image/png,QUJD", "data:;base64,", "a.png":
        yield "bad", parts(text)


def grammar_seeds(_):
    for grammar, good, _bad in test_gbnf.CASES.values():
        for name, ours in (test_gbnf.START, "<t>"), (test_gbnf.END, "</s>"), ("283", "263"):
            grammar = grammar.replace(name, ours)
        yield "gbnf", parts(grammar, good[0][:40])
    for grammar in test_gbnf.FAULTS:
        yield "bad", parts(grammar, "")
    for schema, value, *_others in test_json_schema.CASES.values():
        yield "good", parts(schema, json.dumps(value))
    for _keyword, schema, _value in test_json_schema.UNENFORCED:
        yield "loose", parts(schema, "[1,")


def reply_seeds(_):
    for form in (FORMATS | DERIVED).values():
        think, calls = form.think.format("Hm"), form.write(test_tool_calls.calls_for(form))
        nested = form.write([("write", {"text": form.write(test_tool_calls.NOW)})])
        quoted = (form.say.format(quote.format(calls)) for quote in test_tool_calls.QUOTES[:5])
        for text in calls, nested, *quoted:
            yield "good", parts(form.source or form.clues, think + text + "</s>")


def go_template_seeds(_):
    for template, *_others in test_go_templates.CASES + test_go_templates.RANDOM_CASES[:10]:
        yield "good", parts(template)
    for template in test_go_templates.REFUSALS:
        yield "bad", parts(template)


def manifest_seeds(scratch):
    writer = gguf.GGUFWriter(scratch / "m.gguf", "llama")
    writer.add_context_length(64)
    writer.add_chat_template("{{ tools }}")
    finish(writer)
    blobs = {
        "config": ollama_files.CONFIG | {"parser": "p"},
        "model": (scratch / "m.gguf").read_bytes(),
        "template": "{{ .Prompt }}",
        "system": "Be brief.",
        "params": {"stop": ["a"], "num_ctx": 99, "temperature": 0.5, "num_gpu": 1},
        "messages": [{"role": "user", "content": "Hi"}],
        "adapter": "GGUF",
    }
    config, *layers = (ollama_files.layer(kind, f"{i:064}") for i, kind in enumerate(blobs))
    for count in range(len(layers) + 1):
        manifest = {"config": config, "layers": layers[:count]}
        yield "good" if count else "bad", parts(manifest, *blobs.values())


def adapter_seeds(scratch):
    """For the first three of the target's models."""
    config = {"peft_type": "LORA", "lora_alpha": 2, "alpha_pattern": {"^model.*[qv]_proj": 3}}
    layer = "model.layers.1."
    for name, kind, module, outputs in (
        ("good", 0, layer + "self_attn.q_proj", 32),
        ("good", 0, layer + "mlp.experts.2.up_proj", 64),
        ("good", 1, "model.layers.0.linear_attn.in_proj_b", 2),
        ("good", 2, "transformer.h.0.attn.c_attn", 96),
        ("bad", 0, "lm_head", 7),
    ):
        pair = adapter_files.random_pair(module, outputs, 32, rank=2)
        tensors = safetensors.numpy.save(adapter_files.pair_tensors(module, *pair))
        yield name, bytes([kind]) + parts(config, tensors)
    writer = gguf.GGUFWriter(scratch / "adapter", "qwen2moe")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 2)
    for name, a, b in (
        ("token_embd", (259, 1), (32, 1)),
        ("blk.1.ffn_up_exps", (6, 1, 32), (6, 64, 1)),
    ):
        writer.add_tensor(f"{name}.weight.lora_a", np.ones(a, np.float16))
        writer.add_tensor(f"{name}.weight.lora_b", np.ones(b, np.float16))
    finish(writer)
    yield "good", b"\0" + (scratch / "adapter").read_bytes()


def projector_seeds(scratch):
    """One layer of 8 channels, with patches of 2 x 2 pixels, and 2 x 2 patches in a token."""

    def linear(name, rows, columns, bias=True):
        return {f"{name}.weight": (rows, columns)} | ({f"{name}.bias": (rows,)} if bias else {})

    def norms(*names, size=8, bias=True):
        return {
            f"{name}.{part}": (size,) for name in names for part in ("weight", "bias")[: 1 + bias]
        }

    def layer(bias, gate, norm_bias):
        own = norms("ln1", "ln2", bias=norm_bias) | linear("ffn_down", 8, 6, bias)
        for name in "attn_q", "attn_k", "attn_v", "attn_out", "ffn_up", *["ffn_gate"][:gate]:
            own |= linear(name, 6 if "ffn" in name else 8, 8, bias)
        return {f"v.blk.0.{k}": x for k, x in own.items()} | {"v.patch_embd.weight": (8, 3, 2, 2)}

    learned = {"v.patch_embd.bias": (8,), "v.position_embd.weight": (16, 8)}
    siglip = layer(True, False, True) | learned | norms("v.post_ln")
    qwen = linear("mm.0", 32, 32) | linear("mm.2", 4, 32) | {"v.patch_embd.weight.1": (8, 3, 2, 2)}
    gemma = {"v.position_embd.weight": (2, 10, 8)} | linear("mm.input_projection", 4, 8, False)
    bounds = {f"v.blk.0.attn_k.{x}put_{y}": (1,) for x in ("in", "out") for y in ("min", "max")}
    towers = {
        "idefics3": siglip | linear("mm.model.fc", 4, 32, False),
        "gemma3": siglip | {"mm.input_projection.weight": (8, 4), "mm.soft_emb_norm.weight": (8,)},
        "qwen3vl_merger": siglip | qwen,
        "qwen2.5vl_merger": layer(True, True, False) | qwen | norms("v.post_ln", bias=False),
        "gemma4v": layer(False, True, False)
        | gemma
        | bounds
        | norms("v.blk.0.attn_post_norm", "v.blk.0.ffn_post_norm", bias=False)
        | norms("v.blk.0.attn_q_norm", "v.blk.0.attn_k_norm", size=4, bias=False),
        "gemma4uv": gemma
        | linear("v.patch_embd", 8, 48)
        | norms("v.patch_norm.1", size=48)
        | norms("v.patch_norm.2", "v.patch_norm.3"),
        "pixtral": layer(False, True, False)
        | norms("v.pre_ln", "mm.input_norm", bias=False)
        | linear("mm.patch_merger", 8, 32, False)
        | linear("mm.1", 4, 8)
        | linear("mm.2", 4, 4)
        | {"v.token_embd.img_break": (4,)},
    }
    sizes = {"patch_size": 2, "image_size": 8, "embedding_length": 8, "attention.head_count": 2}
    sizes |= {"spatial_merge_size": 2, "projector.scale_factor": 2, "window_size": 8}
    random = np.random.default_rng(1)
    for kind, tensors in towers.items():
        writer = gguf.GGUFWriter(scratch / "mmproj", "clip")
        writer.add_string("clip.projector_type", kind)
        own = {"block_count": int(kind != "gemma4uv"), "n_wa_pattern": 2 * ("2.5" in kind)}
        for key, value in (sizes | own).items():
            writer.add_uint32(f"clip.vision.{key}", value)
        for key in "image_mean", "image_std":
            writer.add_array(f"clip.vision.{key}", [0.5] * 3)
        for name, shape in tensors.items():
            mean = 3 * (name.endswith("_max") - name.endswith("_min"))
            writer.add_tensor(name, random.normal(mean, 0.5, shape).astype(np.float16))
        finish(writer)
        yield "good", (scratch / "mmproj").read_bytes()


def image_seeds(_):
    for file in image_files.each_kind().values():
        yield "good", file
        yield "bad", file[: len(file) // 2]
    yield "good", image_files.animation("GIF", 9, 9)


# The seeds that Python makes, and the source whose strings make the dictionary.
TARGETS = {
    "preset": (preset_seeds, "catalog/*.c"),
    "gguf": (gguf_seeds, "formats/gguf/* formats/diagnosis.c model/[lm]*/* model/families/**/*.c"),
    "quantized": (quantized_seeds, "model/hf/quantized/scheme.c model/hf/quantized/join.c"),
    "tower_folder": (tower_folder_seeds, "model/vision/hf/*.c"),
    "safetensors": (safetensors_seeds, "formats/safetensors.c formats/pytorch/pytorch.c"),
    "pickle": (pickle_seeds, "formats/pytorch/pytorch.c"),
    "tokenizer": (tokenizer_seeds, "tokenizer/**/*.[ch]"),
    "jinja": (jinja_seeds, "chat/jinja/* chat/template/*"),
    "grammar": (grammar_seeds, "grammar/**/*.[ch]"),
    "reply": (reply_seeds, "chat/reply/**/*.[ch]"),
    "go_template": (go_template_seeds, "catalog/ollama/go_*"),
    "manifest": (manifest_seeds, "catalog/ollama/[mpt]*.c"),
    "override": (override_seeds, "model/load/overrides.c"),
    "type_list": (type_list_seeds, "model/quantize/type_list.c quant/weight_type.c"),
    "tasks": (task_seeds, "tools/tasks/task_set.c"),
    "data_url": (data_url_seeds, "server/images/data_url.c"),
    "adapter": (adapter_seeds, "model/adapter/*.c model/families/common.c"),
    "projector": (projector_seeds, "model/vision/tower/*.c"),
    "image": (image_seeds, "image/*.c"),
    "state": (lambda _: [], "engine/state.c"),
}


def dictionary(patterns):
    paths = (path for pattern in patterns.split() for path in (ROOT / "src").glob(pattern))
    source = "".join(re.sub("#include.*", "", path.read_text("utf-8")) for path in paths)
    strings = re.findall(r'"((?:[^"\\\n]|\\.)*)"', source)
    words = {each for each in strings if re.fullmatch(r"[!#-\[\]-~]{1,60}", each)}
    return "".join(f'"{word}"\n' for word in sorted(words))


def write_seeds(replay, folder):
    for target, (make, sources) in TARGETS.items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        (folder / f"{target}.dict").write_text(dictionary(sources))
        with tempfile.TemporaryDirectory() as scratch:
            for number, (name, contents) in enumerate(make(Path(scratch))):
                # A tekken.json lists every byte, which alone takes that much.
                if len(contents) <= LARGEST * (2 if b"tekken.json" in contents else 1):
                    (folder / target / f"{name}-{number}").write_bytes(contents)
    subprocess.run([replay, "--seeds", folder], check=True)


if __name__ == "__main__":
    write_seeds(sys.argv[1], Path(sys.argv[2]))
