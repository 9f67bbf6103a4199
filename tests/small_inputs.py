"""Small inputs that between them reach most places where Quern allocates or writes."""

import functools
import json

from adapter_files import projections, write_adapter
from family_files import DECODERS, ENCODERS, RERANKERS
from model_files import random_weights, write_folder
from pytorch_files import pickled_tensors, write_archive
from rank_files import BYTES, tekken_file, tiktoken_file
from safetensors.numpy import save_file
from sentencepiece_files import trained_sentencepiece, unigram
from server_fixtures import HELLO, TEMPLATE
from tokenizer_files import byte_level_bpe, model_folder, wordpiece_tokens
from vision_families import VISION_MODELS
from vision_files import png

TEXT = "The cat sat. The cat sat. The cat sat on the mat, and then the cat sat."
GRAMMAR = """# A list
root ::= item ("," item){1,40}
item ::= [a-f]+ | "(" item? ")" | [^a-z]
"""
SCHEMA = {
    "$defs": {"small": {"type": "integer", "minimum": 1, "maximum": 20}},
    "properties": {
        "a": {"$ref": "#/$defs/small"},
        "b": {"anyOf": [{"enum": ["x", 1]}, {"type": "string", "pattern": "^[a-c]{2}(d|e)$"}]},
        "c": {"type": "array", "items": {"type": "string", "format": "date"}, "maxItems": 1},
    },
    "required": ["a", "b"],
    "additionalProperties": {"type": "null"},
}
# It refuses a system message, and changes case, which takes memory of another kind.
RICH_TEMPLATE = """
{%- for m in messages %}
{%- if m.role == 'system' %}{{ raise_exception('no system') }}{% endif %}
{{- m.role | upper }} {{ m.content | lower | tojson }} {{ '[1]' | from_json }}
{%- endfor %}{{ x }}<think>"""
CALL = {"id": "1", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
HISTORY = [
    {"role": "system", "content": "Be brief."},
    *HELLO,
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "Rain"},
]


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, indent=1) + "\n")


class Inputs:
    """Each is made when it is first wanted."""

    def __init__(self, quern, root, open_sweep=None):
        self.quern, self.root, self.open_sweep = quern, root, open_sweep

    def file(self, name, text):
        (self.root / name).write_text(text)
        return self.root / name

    def left_by(self, scenario):
        with self.open_sweep(scenario) as sweep:
            sweep.start()
            return sweep.files

    def converted(self, folder):
        path = self.root / f"{folder.name}.gguf"
        if not path.exists():
            self.quern("convert", folder, "-o", path, "-t", 1, "--outtype", "q8_0")
        return path

    def folder(self, family):
        path = self.root / family
        return path if path.exists() else DECODERS[family].write(path)

    def family(self, family):
        return self.converted(self.folder(family))

    @functools.cached_property
    def llama_folder(self):
        """With shards, and a file for each kind of setting."""
        folder = write_folder(self.root / "sharded", {})
        weights = random_weights()
        shards = {name: f"{int('layers' in name)}-of-2.safetensors" for name in weights}
        for shard in set(shards.values()):
            save_file({k: v for k, v in weights.items() if shards[k] == shard}, folder / shard)
        write_json(folder / "model.safetensors.index.json", {"weight_map": shards})
        write_json(folder / "generation_config.json", {"eos_token_id": [258, 259]})
        write_json(folder / "special_tokens_map.json", {"eos_token": "<|endoftext|>"})
        added = {"259": {"content": "<|im_end|>", "special": True}}
        write_json(folder / "tokenizer_config.json", {"added_tokens_decoder": added})
        (folder / "chat_template.jinja").write_text(TEMPLATE + "\n")
        return folder

    @functools.cached_property
    def llama(self):
        path = self.root / "llama.gguf"
        self.quern("convert", self.llama_folder, "-o", path, "-t", 1)
        return path

    @functools.cached_property
    def seeing(self):
        return VISION_MODELS["qwen3_5"].write(self.root / "seeing")

    @functools.cached_property
    def picture(self):
        (self.root / "picture.png").write_bytes(png())
        return self.root / "picture.png"

    @functools.cached_property
    def adapter(self):
        embedding = {"model.embed_tokens.weight": random_weights()["model.embed_tokens.weight"]}
        tensors = projections(random_weights()) | embedding
        return write_adapter(self.root / "adapter", tensors, alpha_pattern={"q_proj": 3})

    @functools.cached_property
    def embedder(self):
        """As sentence-transformers saves one, with only a vocab.txt."""
        folder = ENCODERS["bert"].write(self.root / "embedder")
        (folder / "tokenizer.json").unlink()
        (folder / "vocab.txt").write_text("\n".join(wordpiece_tokens()) + "\n")
        write_json(folder / "modules.json", [{"type": "models.Pooling", "path": "1_Pooling"}])
        write_json(folder / "1_Pooling/config.json", {"pooling_mode_mean_tokens": True})
        write_json(folder / "sentence_bert_config.json", {"max_seq_length": 100})
        return folder

    @functools.cached_property
    def reranker(self):
        return self.converted(RERANKERS["bert"].write(self.root / "reranker"))

    @functools.cached_property
    def pytorch(self):
        folder = write_archive(self.root / "pytorch", pickled_tensors(random_weights()))
        tokenizer = json.loads((folder / "tokenizer.json").read_text())
        tokenizer["pre_tokenizer"] = json.loads(byte_level_bpe("qwen2").to_str())["pre_tokenizer"]
        write_json(folder / "tokenizer.json", tokenizer)
        write_json(folder / "chat_template.json", {"chat_template": TEMPLATE})
        return folder

    @functools.cached_property
    def older_bpe(self):
        folder = write_folder(self.root / "older")
        model = json.loads((folder / "tokenizer.json").read_text())["model"]
        (folder / "tokenizer.json").unlink()
        write_json(folder / "vocab.json", model["vocab"])
        write_json(folder / "added_tokens.json", {"<|endoftext|>": 258})
        write_json(folder / "tokenizer_config.json", {"tokenizer_class": "GPT2Tokenizer"})
        lines = ["#version: 0.2", *map(" ".join, model["merges"])]
        (folder / "merges.txt").write_text("\n".join(lines) + "\n")
        return folder

    @functools.cached_property
    def sentencepiece(self):
        folder = model_folder(self.root / "sentencepiece")
        model = trained_sentencepiece(model_type="bpe", byte_fallback=True)
        (folder / "tokenizer.model").write_bytes(model)
        return folder

    @functools.cached_property
    def weightless(self):
        folder = write_folder(self.root / "weightless")
        (folder / "model.safetensors").unlink()
        settings = {"ignore": ["re:.*q_proj"], "quantized_layers": {"a": {"quant_algo": "FP8"}}}
        write_json(folder / "hf_quant_config.json", settings)
        return folder

    @functools.cached_property
    def tiktoken(self):
        folder = model_folder(self.root / "tiktoken", tokenizer_class="ChatGLM4Tokenizer")
        (folder / "a.tiktoken").write_bytes(tiktoken_file([*BYTES, b"ab"]))
        return folder

    @functools.cached_property
    def tekken(self):
        folder = model_folder(self.root / "tekken")
        (folder / "tekken.json").write_text(tekken_file([*BYTES, b"ab"]))
        return folder

    @functools.cached_property
    def unigram(self):
        return model_folder(self.root / "unigram", unigram())

    @functools.cached_property
    def small_repository(self):
        index = json.dumps({"weight_map": {"a": "b/c.safetensors"}}).encode()
        names = "config.json", "model.safetensors.index.json", "b/c.safetensors", "README.md"
        return dict(zip(names, [b"{}", index, b"weights", b""], strict=True))
