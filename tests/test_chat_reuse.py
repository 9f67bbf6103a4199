"""A model that cannot go back resumes a chat at the border that the template leaves unchanged."""

import re
import shutil
from pathlib import Path

import pytest
from model_files import edited
from published import templates
from server_process import serving
from test_run import prompts, reused

# History drops the opening of a reply, as Qwen3.5's drops <think>. This one is longer than a
# sliding window can go back.
OPENING = "Let me think. " * 14
DROPS_OPENING = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    f"{{% if add_generation_prompt %}}<|im_start|>assistant\n{OPENING}{{% endif %}}"
)
# This one also rewrites the user's last message.
MARKS_LAST = DROPS_OPENING.replace("<|im_end|>", "{{ ' (answer this)' if loop.last }}<|im_end|>")
QUESTIONS = [f"{word} " * 60 + "?" for word in ("One", "Two", "Six")]
LETTERS = "--grammar", "root ::= [a-z]{12}", "-s", 1, "-t", 1


@pytest.fixture(params=["hybrid", "window"])
def model(request, tiny_model, tmp_path):
    if request.param == "hybrid":
        return tiny_model("tiny-qwen35")
    return edited(Path(shutil.copy(tiny_model(), tmp_path)), {"attention.sliding_window": 32})


def chat_completions(server, messages):
    answer = server.post("/v1/chat/completions", messages=messages)
    cached = answer["usage"]["prompt_tokens_details"]["cached_tokens"]
    return answer["choices"][0]["message"]["content"], cached


def responses(server, messages):
    answer = server.post("/v1/responses", input=messages)
    cached = answer["usage"]["input_tokens_details"]["cached_tokens"]
    return answer["output"][0]["content"][0]["text"], cached


def anthropic_messages(server, messages):
    answer = server.post("/v1/messages", messages=messages, max_tokens=99)
    return answer["content"][0]["text"], answer["usage"]["cache_read_input_tokens"]


def served_chat(build_dir, model, flags, ask=chat_completions):
    """Each turn's reply and reused tokens."""
    messages, turns = [], []
    with serving(build_dir, model, *flags) as server:
        for question in QUESTIONS:
            messages.append({"role": "user", "content": question})
            turns.append(ask(server, messages))
            messages.append({"role": "assistant", "content": turns[-1][0]})
    return turns


def sizes(result):
    return [int(count) for count in re.findall(r"the prompt has (\d+)", result.err)]


@pytest.mark.parametrize(
    ("template", "rewritten"),
    [
        (DROPS_OPENING, OPENING),
        (MARKS_LAST, f" (answer this)<|im_end|>\n<|im_start|>assistant\n{OPENING}"),
    ],
    ids=["reply", "question"],
)
def test_run_and_each_protocol_reuse_all_that_the_template_keeps(
    quern, build_dir, model, template, rewritten
):
    flags = "--chat-template", template, *LETTERS
    result = quern("run", model, *flags, "--verbose-prompt", stdin="\n".join(QUESTIONS))
    replies = result.out.splitlines()
    # The opening hides the questions from a window, and only a hybrid tells them apart.
    assert len(set(replies)) == len(QUESTIONS) or "qwen35" not in model.name

    def complete(text, *more):
        return quern("run", model, *LETTERS, "-no-cnv", "--no-display-prompt", "-p", text, *more)

    assert [complete(prompt).out.strip() for prompt in prompts(result)] == replies
    (tail,) = sizes(complete(rewritten, "--verbose-prompt"))
    assert reused(result) == [0, *(size - tail - 1 for size in sizes(result)[:-1])]
    for ask in chat_completions, responses, anthropic_messages:
        turns = served_chat(build_dir, model, flags, ask)
        assert turns == list(zip(replies, reused(result), strict=True)), ask.__name__


def test_a_prompt_cache_holds_a_chat_up_to_its_border(quern, model, tmp_path):
    flags = "run", model, "--chat-template", DROPS_OPENING, *LETTERS, "--verbose-prompt"
    cache, typed = ("--prompt-cache", tmp_path / "state"), "\n".join(QUESTIONS[:2])
    first, second = (quern(*flags, *cache, stdin=typed) for _ in range(2))
    border = reused(first)[1]
    assert border > len(QUESTIONS[0]) / 2
    assert reused(second) == [border, border]
    assert second.out == first.out


def test_a_tool_s_result_is_reused_by_the_next_call(build_dir, model):
    """Reasoning is dropped only once the user speaks again, so that is not where to resume."""
    keeps_until_user = DROPS_OPENING.replace(
        "{{ m.content }}",
        "{{ 'Thinking' if m.tool_calls and messages[-1].role == 'tool' }}{{ m.content }}"
        "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}",
    )
    messages, usages = [{"role": "user", "content": "Look"}], []
    with serving(build_dir, model, "--chat-template", keeps_until_user, "-n", 2) as server:
        for i, text in enumerate(QUESTIONS[:2]):
            call = {"id": f"c{i}", "type": "function", "function": {"name": "f", "arguments": "{}"}}
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": f"c{i}", "content": text})
            usages.append(server.post("/v1/chat/completions", messages=messages)["usage"])
        header = server.post("/tokenize", content=f"<|im_start|>assistant\n{OPENING}")["tokens"]
    border = usages[0]["prompt_tokens"] - len(header) - 1
    assert usages[1]["prompt_tokens_details"]["cached_tokens"] == border


@pytest.mark.full
def test_qwen35_s_own_template(quern, build_dir, tiny_model):
    model = tiny_model("tiny-qwen35")
    flags = "--chat-template", templates()["Qwen3.5-4B"], "--reasoning", "off", *LETTERS
    result = quern("run", model, *flags, "--verbose-prompt", stdin="\n".join(QUESTIONS))
    tail = len("\n<think>\n\n</think>\n\n")  # a token for each byte
    assert reused(result) == [0, *(size - tail for size in sizes(result)[:-1])]
    turns = list(zip(result.out.splitlines(), reused(result), strict=True))
    assert served_chat(build_dir, model, flags) == turns
