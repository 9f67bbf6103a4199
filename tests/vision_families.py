"""A small random Hugging Face folder for each family that sees, laid out as its publisher's are.

`VISION_MODELS[name].write(folder)` also writes a tokenizer that has the family's image tokens, a
chat template, and the processor's settings.
"""

import json
from dataclasses import dataclass, field

import numpy as np
from attention_families import mistral3, qwen3vlmoe, qwen_vl
from family_files import DECODERS, gemma4
from family_parts import (
    VOCABULARY,
    WIDTH,
    Model,
    attention,
    each,
    feed_forward,
    linear,
    matrix,
    multimodal,
    norms,
    under,
    vector,
)
from hybrid_families import qwen4
from model_files import ABSENT
from tokenizers import Tokenizer

FIRST_SPECIAL = 259  # the id of the first of a family's `specials`
TOWER, TOWER_HEADS, TOWER_FFN = 96, 4, 112
HALVES = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
CLIP = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
RESCALED = {"do_resize": True, "do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}


@dataclass
class VisionModel(Model):
    specials: list = field(default_factory=list)
    template: str = ""
    image_processor: dict = field(default_factory=dict)  # preprocessor_config.json
    processor: dict = field(default_factory=dict)  # processor_config.json
    token_names: dict = field(default_factory=dict)  # for tokenizer_config.json

    def token(self, text):
        return FIRST_SPECIAL + self.specials.index(text)

    def write(self, folder, weights=None, **changes):
        super().write(folder, weights, **changes)
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.add_special_tokens(self.specials)
        tokenizer.save(str(folder / "tokenizer.json"))
        names = json.loads((folder / "tokenizer_config.json").read_text())
        names |= self.token_names | {"extra_special_tokens": self.token_names}
        kind = {"processor_class": self.processor["processor_class"]}
        (folder / "tokenizer_config.json").write_text(json.dumps(names))
        (folder / "preprocessor_config.json").write_text(json.dumps(self.image_processor | kind))
        (folder / "processor_config.json").write_text(json.dumps(self.processor))
        (folder / "chat_template.jinja").write_text(self.template)
        return folder


def template(opening, image, closing, reply):
    return (
        "{% for message in messages %}" + opening + "{% if message.content is string %}"
        "{{ message.content }}{% else %}{% for part in message.content %}"
        "{% if part.type == 'image' %}" + image + "{% else %}{{ part.text }}{% endif %}"
        "{% endfor %}{% endif %}" + closing + "{% endfor %}"
        "{% if add_generation_prompt %}" + reply + "{% endif %}"
    )


def joined(text, tower, tensors, specials, ids, settings=None, **files):
    """`text` comes from `multimodal`, and `ids` names the token that each setting numbers."""
    config = text.config | {"vision_config": tower} | (settings or {})
    config |= {key: FIRST_SPECIAL + specials.index(token) for key, token in ids.items()}
    return VisionModel(config, text.tensors | tensors, specials=specials, **files)


def convolution(name, *shape, bias=True):
    tensors = {f"{name}.weight": ((TOWER, 3, *shape), 0, (3 * np.prod(shape)) ** -0.5)}
    return tensors | ({f"{name}.bias": vector(TOWER)} if bias else {})


def siglip(side, patch):
    """Its config and its tensors, for `side` patches each way."""
    layer = norms("layer_norm1", "layer_norm2", size=TOWER, bias=True)
    for part in "q", "k", "v", "out":
        layer |= linear(f"self_attn.{part}_proj", TOWER, TOWER, bias=True)
    layer |= linear("mlp.fc1", TOWER_FFN, TOWER, True) | linear("mlp.fc2", TOWER, TOWER_FFN, True)
    tensors = each("encoder.layers.%d.", 2, layer) | norms("post_layernorm", size=TOWER, bias=True)
    tensors |= convolution("embeddings.patch_embedding", patch, patch)
    tensors["embeddings.position_embedding.weight"] = vector(side * side, TOWER)
    config = {"hidden_size": TOWER, "intermediate_size": TOWER_FFN, "num_hidden_layers": 2}
    config |= {"num_attention_heads": TOWER_HEADS, "image_size": side * patch, "patch_size": patch}
    return config | {"layer_norm_eps": 1e-6, "hidden_act": "gelu_pytorch_tanh"}, tensors


def idefics3(kind, name, patch=16):
    """A tile has 128 x 128 pixels and 16 tokens, and a picture has up to 3 x 3 tiles."""
    rows = VOCABULARY + 32
    text = multimodal(kind, DECODERS["llama"], "model.text_model.")
    text.config["text_config"]["vocab_size"] = rows
    text.tensors |= linear("model.text_model.embed_tokens", rows) | linear("lm_head", rows)
    tower, tensors = siglip(8, patch)
    tensors = under("model.vision_model.", tensors)
    tensors |= linear("model.connector.modality_projection.proj", WIDTH, 4 * TOWER)
    specials = ["<fake_token_around_image>", "<image>", "<global-img>", "<end_of_utterance>"]
    specials += [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    sizes = {"size": {"longest_edge": 384}, "max_image_size": {"longest_edge": 128}}
    sizes |= {"do_image_splitting": True, "resample": 1}
    return joined(
        text,
        tower | {"model_type": f"{kind}_vision", "image_size": 128},
        tensors,
        specials,
        {"image_token_id": "<image>"},
        {"scale_factor": 2, "architectures": [f"{name}ForConditionalGeneration"]},
        template=template("{{ message.role }}: ", "<image>", "<end_of_utterance>\n", "assistant:"),
        image_processor=RESCALED
        | HALVES
        | sizes
        | {"image_processor_type": f"{name}ImageProcessor"},
        processor={"processor_class": f"{name}Processor", "image_seq_len": 16},
    )


QWEN_IDS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}


def qwen(text, name, tower, tensors, pixels, processor):
    """An image has from 4 to 64 tokens."""
    tower |= {"num_heads": TOWER_HEADS, "spatial_merge_size": 2, "temporal_patch_size": 2}
    pixels |= {"patch_size": tower["patch_size"], "merge_size": 2, "temporal_patch_size": 2}
    return joined(
        text,
        tower,
        tensors,
        ["<|im_start|>", "<|im_end|>", *QWEN_IDS.values()],
        QWEN_IDS,
        {"architectures": [f"{name}ForConditionalGeneration"]},
        template=template(
            "<|im_start|>{{ message.role }}\n",
            "<|vision_start|><|image_pad|><|vision_end|>",
            "<|im_end|>\n",
            "<|im_start|>assistant\n",
        ),
        image_processor=pixels | {"image_processor_type": "Qwen2VLImageProcessor"},
        processor={"processor_class": processor},
    )


QWEN_ATTENTION = linear("attn.qkv", 3 * TOWER, TOWER, True) | linear(
    "attn.proj", TOWER, TOWER, True
)


def qwen2(kind, name, layer, has_biases, **tower):
    text = qwen_vl(kind, attention("qkv") | feed_forward(), "model.")
    layer |= QWEN_ATTENTION | norms("norm1", "norm2", size=TOWER, bias=has_biases)
    tensors = each("blocks.%d.", tower["depth"], layer)
    tensors |= convolution("patch_embed.proj", 2, 14, 14, bias=False)
    tensors |= norms("merger.ln_q", size=TOWER, bias=has_biases)
    tensors |= linear("merger.mlp.0", 4 * TOWER, 4 * TOWER, True)
    tensors |= linear("merger.mlp.2", WIDTH, 4 * TOWER, True)
    pixels = CLIP | {"min_pixels": 4 * 28 * 28, "max_pixels": 64 * 28 * 28}
    tower["patch_size"] = 14
    return qwen(text, name, tower, under("visual.", tensors), pixels, f"{name}Processor")


def qwen2_vl():
    layer = linear("mlp.fc1", 2 * TOWER, TOWER, True) | linear("mlp.fc2", TOWER, 2 * TOWER, True)
    sizes = {"depth": 3, "embed_dim": TOWER, "mlp_ratio": 2, "hidden_size": WIDTH}
    return qwen2("qwen2_vl", "Qwen2VL", layer, True, **sizes)


def qwen2_5_vl(ffn=100):
    """A window has 4 x 4 tokens. As in the real one, the FFN's width is no multiple of 16."""
    layer = linear("mlp.gate_proj", ffn, TOWER, True) | linear("mlp.up_proj", ffn, TOWER, True)
    layer |= linear("mlp.down_proj", TOWER, ffn, True)
    sizes = {"depth": 4, "hidden_size": TOWER, "intermediate_size": ffn, "out_hidden_size": WIDTH}
    sizes |= {"window_size": 112, "fullatt_block_indexes": [1, 3], "hidden_act": "silu"}
    return qwen2("qwen2_5_vl", "Qwen2_5_VL", layer, False, **sizes)


def qwen3(text, name, deepstack=()):
    def merger(norm_size):
        tensors = norms("norm", size=norm_size, bias=True)
        tensors |= linear("linear_fc1", 4 * TOWER, 4 * TOWER, True)
        return tensors | linear("linear_fc2", WIDTH, 4 * TOWER, True)

    layer = QWEN_ATTENTION | norms("norm1", "norm2", size=TOWER, bias=True)
    layer |= linear("mlp.linear_fc1", TOWER_FFN, TOWER, True)
    layer |= linear("mlp.linear_fc2", TOWER, TOWER_FFN, True)
    tensors = each("blocks.%d.", 3, layer) | convolution("patch_embed.proj", 2, 16, 16)
    tensors |= {"pos_embed.weight": vector(36, TOWER)} | under("merger.", merger(TOWER))
    tensors |= each("deepstack_merger_list.%d.", len(deepstack), merger(4 * TOWER))
    tower = {"depth": 3, "hidden_size": TOWER, "intermediate_size": TOWER_FFN, "patch_size": 16}
    tower |= {"out_hidden_size": WIDTH, "num_position_embeddings": 36}
    tower |= {"deepstack_visual_indexes": list(deepstack), "hidden_act": "gelu_pytorch_tanh"}
    pixels = HALVES | {"size": {"shortest_edge": 4 * 32 * 32, "longest_edge": 64 * 32 * 32}}
    return qwen(text, name, tower, under("model.visual.", tensors), pixels, "Qwen3VLProcessor")


def gemma3():
    """An image has 168 x 168 pixels and 36 tokens."""
    text = multimodal("gemma3", DECODERS["gemma3"], "language_model.model.")
    text.config["text_config"] |= {"sliding_window": 21, "final_logit_softcapping": None}
    tower, tensors = siglip(12, 14)
    tensors = under("vision_tower.vision_model.", tensors)
    tensors["multi_modal_projector.mm_input_projection_weight"] = matrix(TOWER, WIDTH, inputs=0)
    tensors |= norms("multi_modal_projector.mm_soft_emb_norm", size=TOWER, mean=0)
    names = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"}
    names["image_token"] = "<image_soft_token>"
    sizes = {"size": {"height": 168, "width": 168}, "resample": 2, "image_seq_length": 36}
    return joined(
        text,
        tower | {"model_type": "siglip_vision_model", "vision_use_head": False},
        tensors,
        ["<start_of_turn>", "<end_of_turn>", *names.values()],
        {f"{key}_index": token for key, token in names.items()},
        {"mm_tokens_per_image": 36, "architectures": ["Gemma3ForConditionalGeneration"]},
        template=template(
            "<start_of_turn>{{ message.role }}\n",
            "<start_of_image>",
            "<end_of_turn>\n",
            "<start_of_turn>model\n",
        ),
        image_processor=RESCALED
        | HALVES
        | sizes
        | {"image_processor_type": "Gemma3ImageProcessor"},
        processor={"processor_class": "Gemma3Processor", "image_seq_length": 36},
        token_names=names,
    )


def gemma4_with(kind, name, text, tower, tensors):
    """An image has up to 70 tokens, each of 48 x 48 pixels."""
    names = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
    names["video_token"] = "<|video|>"
    sizes = {"patch_size": 16, "pooling_kernel_size": 3}
    pixels = RESCALED | sizes | {"max_soft_tokens": 70, "resample": 3, "do_normalize": False}
    pixels |= {"image_mean": [0.0] * 3, "image_std": [1.0] * 3}
    text = multimodal(kind, text)
    text.config["text_config"]["pad_token_id"] = 0
    return joined(
        text,
        tower | sizes | {"model_type": f"{kind}_vision"},
        under("model.", tensors),
        ["<|turn>", "<turn|>", *names.values()],
        {f"{key}_id": token for key, token in names.items()},
        {"audio_config": None, "architectures": [f"{name}ForConditionalGeneration"]},
        template=template(
            "<|turn>{{ message.role }}\n", "<|image|>", "<turn|>\n", "<|turn>model\n"
        ),
        image_processor=pixels | {"image_processor_type": f"{name}ImageProcessor"},
        processor={"processor_class": f"{name}Processor", "image_seq_length": 70},
        token_names=names,
    )


def gemma4_vision(small, width=144, head=72):
    """The small sizes clip their matmuls. A large one standardises its rows, and in its text model
    an image's tokens see each other."""

    def clipped(name, outputs, inputs=width):
        bounds = {"input_min": -1.5, "input_max": 1.7, "output_min": -1.4, "output_max": 1.2}
        own = {f"{name}.{key}": ((), bound, 0.1) for key, bound in bounds.items() if small}
        return linear(f"{name}.linear", outputs, inputs) | own

    # Scores are not scaled, so the norms must keep them moderate.
    layer = norms("self_attn.q_norm", "self_attn.k_norm", size=head, mean=0.3)
    layer |= norms("input_layernorm", "post_attention_layernorm", size=width)
    layer |= norms("pre_feedforward_layernorm", "post_feedforward_layernorm", size=width)
    for part in "qkvo":
        layer |= clipped(f"self_attn.{part}_proj", width)
    layer |= clipped("mlp.gate_proj", TOWER_FFN) | clipped("mlp.up_proj", TOWER_FFN)
    layer |= clipped("mlp.down_proj", width, TOWER_FFN)
    tensors = each("encoder.layers.%d.", 2, layer) | linear("patch_embedder.input_proj", width, 768)
    tensors["patch_embedder.position_embedding_table"] = vector(2, 640, width)
    text = gemma4(small)
    if not small:
        tensors |= {"std_bias": ((width,), 0, 5), "std_scale": vector(width, mean=1)}
        text.config["use_bidirectional_attention"] = "vision"
    tensors = under("vision_tower.", tensors)
    tensors |= linear("embed_vision.embedding_projection", WIDTH, width)
    tower = {"hidden_size": width, "intermediate_size": TOWER_FFN, "num_hidden_layers": 2}
    tower |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": head}
    tower |= {"position_embedding_size": 640, "use_clipped_linears": small}
    tower |= {"standardize": not small, "rms_norm_eps": 1e-6}
    tower["rope_parameters"] = {"rope_theta": 100.0, "rope_type": "default"}
    return gemma4_with("gemma4", "Gemma4", text, tower, tensors)


def gemma4_unified(columns=3 * 48 * 48):
    """It has no layers: one matmul makes a token of its pixels."""
    small = gemma4(small=True).without("per_layer")
    config = {key: value for key, value in small.config.items() if "per_layer" not in key}
    config |= {"model_type": "gemma4_unified_text", "use_bidirectional_attention": "vision"}
    tensors = norms("patch_ln1", size=columns, bias=True) | linear(
        "patch_dense", WIDTH, columns, True
    )
    tensors |= norms("patch_ln2", "pos_norm", bias=True) | {"pos_embedding": vector(80, 2, WIDTH)}
    tensors = under("vision_embedder.", tensors) | linear(
        "embed_vision.embedding_projection", WIDTH
    )
    tower = {"mm_embed_dim": WIDTH, "mm_posemb_size": 80, "output_proj_dims": WIDTH}
    return gemma4_with(
        "gemma4_unified", "Gemma4Unified", Model(config, small.tensors), tower, tensors
    )


def pixtral():
    """An image has up to 8 x 8 tokens, each of 28 x 28 pixels."""
    layer = norms("attention_norm", "ffn_norm", size=TOWER)
    for part in "qkvo":
        layer |= linear(f"attention.{part}_proj", TOWER, TOWER)
    for part in "gate", "up":
        layer |= linear(f"feed_forward.{part}_proj", TOWER_FFN, TOWER)
    layer |= linear("feed_forward.down_proj", TOWER, TOWER_FFN)
    tensors = each("transformer.layers.%d.", 3, layer) | norms("ln_pre", size=TOWER)
    tensors = under("vision_tower.", tensors | convolution("patch_conv", 14, 14, bias=False))
    projector = norms("norm", size=TOWER) | linear("patch_merger.merging_layer", TOWER, 4 * TOWER)
    projector |= linear("linear_1", WIDTH, TOWER) | linear("linear_2", WIDTH)
    tower = {"model_type": "pixtral", "hidden_size": TOWER, "intermediate_size": TOWER_FFN}
    tower |= {"num_hidden_layers": 3, "num_attention_heads": TOWER_HEADS, "head_dim": 24}
    tower |= {"image_size": 224, "patch_size": 14, "hidden_act": "silu", "rope_theta": 10000.0}
    settings = {"spatial_merge_size": 2, "projector_hidden_act": "gelu", "vision_feature_layer": -1}
    settings |= {"multimodal_projector_bias": False}
    sizes = {"size": {"longest_edge": 224}, "patch_size": 14, "resample": 3}
    names = {"image_token": "[IMG]", "image_break_token": "[IMG_BREAK]"}
    names["image_end_token"] = "[IMG_END]"
    text = multimodal("mistral3", mistral3(), "language_model.model.", "language_model.")
    text.config["text_config"]["rms_norm_eps"] = 1e-5
    return joined(
        text,
        tower,
        tensors | under("multi_modal_projector.", projector),
        ["[INST]", "[/INST]", *names.values()],
        {"image_token_index": "[IMG]"},
        settings | {"architectures": ["Mistral3ForConditionalGeneration"]},
        template=template("[INST]{{ message.role }}: ", "[IMG]", "[/INST]", "assistant:"),
        image_processor=RESCALED | CLIP | sizes | {"image_processor_type": "PixtralImageProcessor"},
        processor=names
        | {"processor_class": "PixtralProcessor", "patch_size": 14, "spatial_merge_size": 2},
    )


def qwen4_dense():
    """Its embeddings are as large as an image's rows. With the usual small ones, one token is so
    ill-conditioned that transformers' own F32 logits lie 9e-5 from its F64 logits."""
    model = qwen4("qwen4_text", feed_forward(), ple_layer_ids=[], num_experts=ABSENT)
    model.tensors["model.embed_tokens.weight"] = (VOCABULARY, WIDTH), 0, 0.7
    return model


VISION_MODELS = {
    "idefics3": idefics3("idefics3", "Idefics3"),
    # As in the 2.2B models, the patches leave out the last pixels of a tile.
    "smolvlm": idefics3("smolvlm", "SmolVLM", patch=15),
    "qwen2_vl": qwen2_vl(),
    "qwen2_5_vl": qwen2_5_vl(),
    "qwen3_vl": qwen3(
        qwen_vl("qwen3_vl", attention(norm_mean=1) | feed_forward(), num_hidden_layers=3),
        "Qwen3VL",
        deepstack=[0, 1],
    ),
    "qwen3_vl_moe": qwen3(qwen3vlmoe(), "Qwen3VLMoe", deepstack=[2]),
    "qwen3_5": qwen3(multimodal("qwen3_5", DECODERS["qwen35"]), "Qwen3_5"),
    "qwen3_5_moe": qwen3(multimodal("qwen3_5_moe", DECODERS["qwen35moe"]), "Qwen3_5Moe"),
    "qwen4_exp": qwen3(multimodal("qwen4_exp", qwen4()), "Qwen4Exp"),
    "qwen4_moe": qwen3(multimodal("qwen4_moe", qwen4("qwen4_moe_text")), "Qwen4Moe"),
    "qwen4": qwen3(multimodal("qwen4", qwen4_dense()), "Qwen4"),
    "gemma3": gemma3(),
    "gemma4": gemma4_vision(small=True),
    "gemma4 experts": gemma4_vision(small=False),
    "gemma4_unified": gemma4_unified(),
    "mistral3": pixtral(),
}
