"""Prompts with images: transformers' own for each family, and each image once in any history."""

import functools
import importlib
import json
import re
import sys
from unittest import mock

import pytest
from chat_driver import ask, request
from published import chat_templates, trl_templates
from test_published_histories import History, calling, said
from tokenizers import Tokenizer
from vision_families import VISION_MODELS

IMAGE = {"type": "image"}
SIZES = [[200, 60], [90, 170], [130, 130]]  # which take different numbers of tokens
ASK, REPLY = said("user", "Ask"), said("assistant", "Reply")
TEXT_ONLY = "{% for m in messages %}{{ m.role + ': ' + m.content + '|' }}{% endfor %}"


def text(words):
    return {"type": "text", "text": words}


def image(index):
    return IMAGE | {"index": index}


def write_folder(family, folder):
    """As in Gemma's vocabulary, several line breaks make one token."""
    VISION_MODELS[family].write(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens(["\n" * count for count in (2, 3, 4)] if family == "gemma3" else [])
    tokenizer.save(str(folder / "tokenizer.json"))
    names = json.loads((folder / "tokenizer_config.json").read_text())
    names |= {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": names["eos_token"]}
    (folder / "tokenizer_config.json").write_text(json.dumps(names))
    return folder


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return functools.cache(lambda family: write_folder(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="module")
def render_all(run, build_dir):
    def render_each(folder, requests):
        driver = build_dir / "tests/chat_images"
        lines = run(driver, folder, stdin=json.dumps(requests)).raw.splitlines()
        assert len(lines) == len(requests)
        return [json.loads(line) for line in lines]

    return render_each


def with_images(template, messages, count=None, **members):
    count = json.dumps(messages).count('"image"') if count is None else count
    sizes = [SIZES[i % len(SIZES)] for i in range(count)]
    return request(template, messages=messages, **members) | {"images": sizes}


@pytest.fixture
def render(render_all, folders):
    def render_one(template, *messages, folder=None, **members):
        requests = [with_images(template, messages, **members)]
        return render_all(folder or folders("idefics3"), requests)[0]

    return render_one


def numbered(answer, marker="<image>"):
    """The prompt's text, with each image's index in place of its marker."""
    assert "error" not in answer, answer
    indices = iter(index for index, _, _ in answer["placed"])
    return re.sub(re.escape(marker), lambda _: f"<{next(indices)}>", answer["text"])


def processor_of(folder):
    """transformers' processor, with none for video or sound, which would need torchvision."""
    import transformers

    names = json.loads((folder / "preprocessor_config.json").read_text())
    family = transformers.AutoConfig.from_pretrained(folder).model_type
    family = {"qwen3_5": "qwen3_vl", "mistral3": "pixtral"}.get(family, family)
    package = f"transformers.models.{family}"
    if family == "pixtral":  # whose processor takes a function for sizes from torchvision's module
        pillow = importlib.import_module(f"{package}.image_processing_pil_pixtral")
        sys.modules.setdefault(f"{package}.image_processing_pixtral", pillow)
    module = importlib.import_module(f"{package}.processing_{family}")
    kind = getattr(module, names["processor_class"])
    pixels = getattr(transformers, names["image_processor_type"] + "Pil").from_pretrained(folder)
    settings = json.loads((folder / "processor_config.json").read_text())
    del settings["processor_class"]
    parts = dict.fromkeys(kind.get_attributes()) | {"image_processor": pixels}
    parts["tokenizer"] = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    parts["tokenizer"].boa_token = parts["tokenizer"].eoa_token = "<sound>"  # for Gemma 4's
    with mock.patch.object(kind, "check_argument_for_proper_class"):
        return kind(**parts, **settings)


def reference_ids(processor, template, messages, **variables):
    from PIL import Image

    sizes = iter(SIZES)

    def filled(content):
        parts = [text(content)] if content and isinstance(content, str) else content
        return [p | {"image": Image.new("RGB", next(sizes))} if p == IMAGE else p for p in parts]

    messages = [message | {"content": filled(message["content"])} for message in messages]
    options = {"add_generation_prompt": True, "tokenize": True}
    ids = processor.apply_chat_template(messages, template, **options, **variables)
    return [int(token) for token in ids[0]]


CHATS = [
    [said("user", [IMAGE, text("What is this?")])],
    [said("user", [text("What is this? "), IMAGE])],
    [said("user", [IMAGE])],
    [said("user", [text(""), IMAGE, IMAGE, text("\nOne "), text(" two\n"), IMAGE, text("?")])],
    [said("user", [IMAGE, text("One")]), REPLY, ASK, REPLY, said("user", [text("Two"), IMAGE])],
]


# Patterns for the names of each family's published templates.
PUBLISHED = {
    "idefics3": "idefics3|smolvlm.*",
    "qwen2_5_vl": "qwen2_5_vl",
    "qwen3_vl": "qwen3_vl",
    "qwen3_5": r"Qwen3\.5.*|qwen3_[568].*",
    "gemma3": "gemma3",
    "gemma4": "google-gemma-4.*|gemma4.*",
    "mistral3": "mistralai-Ministral-3.*|mistral_medium_3_5.*",
}


def templates_of(family):
    everything = chat_templates() | trl_templates()
    found = {n: source for n, source in everything.items() if re.fullmatch(PUBLISHED[family], n)}
    assert found
    return found


@pytest.mark.full
@pytest.mark.parametrize("family", PUBLISHED)
def test_the_ids_are_those_of_transformers(render_all, folders, family):
    folder = folders(family)
    processor = processor_of(folder)
    call, result = calling("a")
    screenshot = [CHATS[0][0], call, result | {"content": [text("Saved"), IMAGE]}]
    variables = {"enable_thinking": False, "preserve_thinking": True, "add_vision_id": True}
    for name, template in templates_of(family).items():
        chats = [*CHATS, screenshot] if re.match("[Qq]wen3|gemma4_v10", name) else CHATS
        requests = [with_images(template, chat, variables=variables) for chat in chats]
        for chat, answer in zip(chats, render_all(folder, requests), strict=True):
            expected = reference_ids(processor, template, chat, **variables)
            assert answer["tokens"] == expected, (name, answer["text"])


def test_a_part_names_its_image_or_takes_the_next(render):
    answer = render(None, said("user", [image(1), IMAGE, text("a")]), said("user", [image(0)]))
    assert re.findall(r"<(\d)>", numbered(answer)) == ["1", "2", "0"]
    alone = [render(None, said("user", [IMAGE] * 3))["placed"][i][2] for i in (1, 2, 0)]
    assert [count for _, _, count in answer["placed"]] == alone and len(set(alone)) == 3


def test_a_template_without_images_shows_each_at_its_place(render):
    parts = [text("a"), text("b"), IMAGE, text("c"), IMAGE, IMAGE]
    answer = render(TEXT_ONLY, said("system", [IMAGE]), said("user", parts))
    assert numbered(answer) == "system: <0>|user: a\nb<1>c<2><3>|"


@pytest.mark.parametrize(
    "source",
    [
        "{{ range .Messages }}{{ .Role }}: {{ .Content }}|{{ end }}",
        "{{ if .Prompt }}user: {{ .Prompt }}|{{ end }}{{ .Response }}",
    ],
)
def test_ollama_s_templates_show_images(run, build_dir, folders, render, source):
    translation = request(messages=[ASK]) | {"go_template": source}
    template = ask(run, build_dir, folders("idefics3"), [translation])[0]["jinja"]
    chat = said("user", [IMAGE, text("a")]), REPLY, said("user", [text("b"), IMAGE])
    assert re.findall(r"user: (.*?)\|", numbered(render(template, *chat))) == ["<0>a", "b<1>"]


def test_images_move_with_their_results(render):
    call, first, second = calling("a", "b")
    nested = {"type": "search_result", "title": "T", "content": [text("x"), IMAGE]}
    results = second | {"content": [IMAGE]}, first | {"content": [nested]}
    shown = numbered(render(None, said("user", [IMAGE]), call, *results))
    assert re.findall(r"<\d>|title: T\nx", shown) == ["<0>", "title: T\nx", "<2>", "<1>"]


def test_a_template_that_reorders_swaps_no_image(render):
    template = VISION_MODELS["idefics3"].template
    chat = said("user", [text("a"), IMAGE, text("b"), IMAGE]), said("user", [text("c"), IMAGE])
    turns = numbered(render(template.replace("in messages", "in messages[::-1]"), *chat))
    assert re.findall(r"[abc]<\d>", turns) == ["c<2>", "a<0>", "b<1>"]
    parts = render(template.replace("in message.content", "in message.content[::-1]"), *chat)
    assert re.findall(r"[abc]<\d>", numbered(parts)) == ["a<0>", "b<1>", "c<2>"]


def test_a_template_that_shows_only_the_newest_images_loses_none(render):
    old = "{% if part.type == 'image' %}"
    template = VISION_MODELS["idefics3"].template
    template = template.replace(
        old, old + "{% if message != messages[-1] %}{% continue %}{% endif %}"
    )
    chat = said("user", [IMAGE, text("a")]), REPLY, said("user", [IMAGE, text("b")])
    assert re.findall(r"<\d>[ab]", numbered(render(template, *chat))) == ["<0>a", "<1>b"]


@pytest.mark.parametrize(
    ("template", "parts", "count", "cause"),
    [
        (None, [IMAGE], 2, "no message has a part for image 1"),
        (None, [IMAGE, IMAGE], 1, "asks for image 1, but the indices go from 0 to 0"),
        (None, [image(-1)], 1, "asks for image -1"),
        (None, [image("0")], 1, "index must be a whole number"),
        (None, [image(0), image(0)], 2, "image 0 has two parts"),
        (None, [IMAGE], 0, "part of type 'image'"),
        ("{{ messages[0].role }}", [IMAGE], 1, "leaves out the text that has image 0"),
        ("{{ messages[0].content * 2 }}", [IMAGE], 1, "repeats the text that has image 0"),
        ("{{ messages[0].content[1:] }}", [IMAGE], 1, "cuts or rewrites"),
    ],
)
def test_an_image_that_cannot_be_shown_is_an_error(render, template, parts, count, cause):
    assert cause in render(template, said("user", parts), count=count)["error"]


@pytest.mark.parametrize("flags", [{}, {"special": False}, {"special": False, "normalized": True}])
def test_a_message_cannot_spell_an_image(render, tmp_path, flags):
    model = VISION_MODELS["idefics3"]
    folder = model.write(tmp_path)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for token in tokenizer["added_tokens"]:
        token |= flags if token["content"] in model.specials else {}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    tags = "<image>", "<fake_token_around_image>", "<global-img>", "<row_1_col_1>"
    words = "(0)" + "".join(tags)
    answer = render(None, said("user", [text(words), IMAGE, text(words)]), folder=folder)
    ((_, first, count),) = answer["placed"]
    assert f"{words}<image>{words}" in answer["text"]
    assert {model.token(tag) for tag in tags} <= set(answer["tokens"][first : first + count])
    outside = answer["tokens"][:first] + answer["tokens"][first + count :]
    assert not {model.token(tag) for tag in tags} & set(outside)


def test_the_border_is_after_the_image_and_the_next_turn_starts_with_it(render):
    template = VISION_MODELS["idefics3"].template.replace("assistant:", "assistant: <think>")
    question = said("user", [text("What is this?"), IMAGE])
    answer, later = render(template, question), render(template, question, REPLY, ASK)
    (_, first, count), border = answer["placed"][0], answer["border"]
    assert first + count < border < len(answer["tokens"]) - len("<think>")
    assert later["tokens"][:border] == answer["tokens"][:border]


def test_a_reply_is_continued_after_an_image(render):
    answer = render(None, said("user", [IMAGE]), said("assistant", [IMAGE, text("It is")]))
    assert numbered(answer) == "user: <0><end_of_utterance>\nassistant: <1>It is"


class Illustrated(History):
    """Some texts have an image after them, and so does the first."""

    def __init__(self, seed):
        super().__init__(seed)
        self.messages.insert(0, said("user", self.word()))
        self.captions = []
        for message in self.messages:
            words = message["content"]
            if isinstance(words, str) and (not self.captions or self.chance.random() < 0.5):
                self.captions.append(self.word())
                message["content"] = [text(words), text(self.captions[-1]), IMAGE, text(".")]

    def fault(self, answer, marker):
        if fault := super().fault(answer):
            return fault
        shown = numbered(answer, marker)
        # A template may frame an image, or put it after the end of its tool's result.
        pairs = (rf"(?s){word}((?!w\d+w|<\d+>).)*<{i}>" for i, word in enumerate(self.captions))
        return next((f"lacks {pair}" for pair in pairs if not re.search(pair, shown)), None)


@pytest.mark.full
def test_random_histories_keep_each_image_beside_its_text(render_all, folders):
    markers = {"qwen3_5": "<|vision_start|><|image_pad|><|vision_end|>"}
    markers |= {"gemma3": "<start_of_image>", "gemma4": "<|image|>", "mistral3": "[IMG]"}
    markers |= {"idefics3": "<image>"}
    sources, faults = chat_templates(), {}
    for family in PUBLISHED:
        sources |= templates_of(family)
    for name, source in sources.items():
        family = next((each for each, marker in markers.items() if marker in source), "qwen3_5")
        histories = [Illustrated(f"{name} {seed}") for seed in range(6)]
        requests = [with_images(source, h.messages, tools=h.tools or []) for h in histories]
        for seed, answer in enumerate(render_all(folders(family), requests)):
            if fault := histories[seed].fault(answer, markers[family]):
                faults[name, seed] = fault
    assert not faults
