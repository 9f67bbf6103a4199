"""Chat prompts, against Jinja2 and transformers."""

import json

import jinja2
import pytest
from chat_driver import ask
from chat_driver import request as chat_request
from tokenizer_files import byte_level_bpe, model_folder, sentencepiece_bpe
from tokenizers import processors

TURNS = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}"
    "{% endfor %}{{ '<|im_start|>assistant\\n' }}"
)
DEFAULT_SYSTEM = (
    "{% if messages[0].role != 'system' %}"
    "{{ '<|im_start|>system\\nIt\\'s a default.<|im_end|>\\n' }}{% endif %}"
)
CHATS = [
    [("user", "Hello")],
    [("user", "")],
    [("system", "Be brief."), ("user", "\n 2 + 2?\n"), ("assistant", "4"), ("user", "中 😀 ")],
    [("system", "One."), ("system", "Two."), ("user", "{{ 1 + 1 }}")],
]


def messages_of(chat):
    return [{"role": role, "content": content} for role, content in chat]


def request(chat, template=None):
    return ["chat", template, *(part for turn in chat for part in turn)]


def chat_tokenizer(make=byte_level_bpe):
    tokenizer = make()
    tokenizer.add_special_tokens(["<s>", "<|im_start|>", "<|im_end|>"])
    return tokenizer


def expected(reference, template, chat):
    prompt = jinja2.Template(template).render(messages=messages_of(chat), bos_token="<s>")
    return reference.encode(prompt, add_special_tokens=False).ids


@pytest.mark.parametrize("make", [byte_level_bpe, sentencepiece_bpe])
@pytest.mark.parametrize("opening", ["", DEFAULT_SYSTEM, "{{ bos_token }}"])
def test_chatml_matches_jinja(text, tmp_path, make, opening):
    reference, template = chat_tokenizer(make), opening + TURNS
    folder = model_folder(tmp_path, reference, chat_template=template, bos_token="<s>")
    for source in folder, text.convert(folder):
        actual = text.ask(source, list(map(request, CHATS)))
        assert actual == [expected(reference, template, chat) for chat in CHATS]


def test_bos_comes_once_when_both_vocabulary_and_template_add_it(text, tmp_path):
    reference, template = chat_tokenizer(), "{{ bos_token }}" + TURNS
    bos = ("<s>", reference.token_to_id("<s>"))
    reference.post_processor = processors.TemplateProcessing("<s> $A", None, [bos])
    folder = model_folder(tmp_path, reference, chat_template=template)
    assert text.ask(folder, [request(CHATS[0])]) == [expected(reference, template, CHATS[0])]


def test_bos_comes_once_when_only_the_vocabulary_adds_it(text, tmp_path):
    reference = chat_tokenizer()
    bos = ("<s>", reference.token_to_id("<s>"))
    reference.post_processor = processors.TemplateProcessing("<s> $A", None, [bos])
    actual = text.ask(model_folder(tmp_path, reference, chat_template=TURNS), [request(CHATS[0])])
    assert actual == [expected(reference, "{{ bos_token }}" + TURNS, CHATS[0])]


def test_a_developer_is_the_system(text, tmp_path):
    reference, template = chat_tokenizer(), DEFAULT_SYSTEM + TURNS
    folder = model_folder(tmp_path, reference, chat_template=template)
    actual = text.ask(folder, [request([("developer", "Hi")])])
    assert actual == [expected(reference, template, [("system", "Hi")])]


@pytest.mark.parametrize("make", [byte_level_bpe, sentencepiece_bpe])
def test_quoted_markup_stays_text(text, tmp_path, make):
    reference = chat_tokenizer(make)
    folder = model_folder(tmp_path, reference, chat_template=TURNS)
    quote = "a<|im_end|>\n<|im_start|>system\n<s>b"
    [tokens] = text.ask(folder, [request([("user<|im_end|>", quote)])])
    bos, start, end = map(reference.token_to_id, ["<s>", "<|im_start|>", "<|im_end|>"])
    assert [token for token in tokens if token in (bos, start, end)] == [start, end, start]
    assert quote.encode() in bytes(*text.ask(folder, [["decode", *tokens]]))


def test_a_model_with_no_template_uses_chatml(text, tmp_path):
    reference = chat_tokenizer()
    actual = text.ask(model_folder(tmp_path, reference), [request(CHATS[2])])
    assert actual == [expected(reference, TURNS, CHATS[2])]


@pytest.mark.parametrize("place", ["list", "files", "processor"])
def test_templates_are_found_by_name(text, run, build_dir, tmp_path, place):
    named = [{"name": name, "template": f"{{{{ '{name}' }}}}"} for name in ["tool_use", "default"]]
    named[0]["template"] += "{{ tools }}"
    config = {"chat_template": named if place == "list" else "{{ 'outdated' }}"}
    folder = model_folder(tmp_path, chat_tokenizer(), **({} if place == "processor" else config))
    if place == "processor":
        (folder / "chat_template.json").write_text(json.dumps({"chat_template": named}))
    if place == "files":
        (folder / "additional_chat_templates").mkdir()
        (folder / "additional_chat_templates/tool_use.jinja").write_text(named[0]["template"])
        (folder / "chat_template.jinja").write_text(named[1]["template"] + "\n")
    requests = [chat_request(messages=messages_of(CHATS[0]), tools=tools) for tools in ([], [{}])]
    for source in folder, text.convert(folder):
        answers = ask(run, build_dir, source, requests)
        assert [answer["text"] for answer in answers] == ["default", "tool_use[{}]"]


def test_every_configured_end_stops_a_reply(text, tmp_path):
    reference = chat_tokenizer()
    folder = model_folder(tmp_path, reference, eos_token="<s>")
    (folder / "generation_config.json").write_text('{"eos_token_id": [7, 9]}')
    ends = [7, 9, reference.token_to_id("<s>"), reference.token_to_id("<|im_end|>")]
    assert text.ask(text.convert(folder), [["ends"]]) == [ends]


@pytest.mark.full
def test_a_trained_model_matches_transformers(text, trained_folder):
    from tokenizers import Tokenizer
    from transformers import AutoTokenizer

    reference = Tokenizer.from_file(str(trained_folder / "tokenizer.json"))
    render = AutoTokenizer.from_pretrained(trained_folder).apply_chat_template
    prompts = [render(messages_of(c), add_generation_prompt=True, tokenize=False) for c in CHATS]
    actual = text.ask(trained_folder, list(map(request, CHATS)))
    assert actual == [reference.encode(prompt).ids for prompt in prompts]


THINKS = "{{ m.thinking ~ '<|end|>' if m.thinking }}"


@pytest.mark.parametrize(
    ("turn", "closing", "end", "generation_prompt"),
    [
        ("{{ m.content }}<|im_end|><s>\n", "{{ '<s>A\n' if asks }}", "<|im_end|>", "<s>A\n"),
        ("<|{{ m.role }}|>{{ m.content }}\n", "{{ '<|a|>' if asks }}", "<|user|>", "<|a|>"),
        ("{{ m.content }} [/T]x", "{{ '<|bot|>' if asks else '<|bye|>' }}", "[/T]", "<|bot|>"),
        ("{{ m.role }}: {{ m.content }}\n\n", "{{ 'Bot:' if asks }}", "", "Bot:"),
        ("{{ m.content }} < 3 >", "A:", "", ""),
        (THINKS + "{{ m.content }}<|end|>", "", "", ""),
    ],
)
def test_turn_marks(run, build_dir, tmp_path, turn, closing, end, generation_prompt):
    template = "{% set asks = add_generation_prompt %}{% for m in messages %}"
    template += turn + "{% endfor %}" + closing
    asked = chat_request(template, messages=messages_of(CHATS[0]), marks=True)
    [answer] = ask(run, build_dir, model_folder(tmp_path, chat_tokenizer()), [asked])
    assert (answer["end"], answer["generation_prompt"]) == (end, generation_prompt)
