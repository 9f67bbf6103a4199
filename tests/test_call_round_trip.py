"""Random calls are written by each published template, through Jinja2, and must be read back."""

import json
import os
import random
import re

import published
import pytest
from chat_driver import reference_text
from reply_formats import END, MARKERS, REQUIRED, Reply, tool

pytestmark = pytest.mark.full

# The templates of every format in docs/tools.md, and how many calls each takes in a turn.
TEMPLATES = {
    "Qwen-Qwen2.5-7B-Instruct": 3,
    "Qwen-Qwen3-0.6B": 3,
    "Qwen-QwQ-32B": 3,
    "NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use": 3,
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use": 3,
    "ibm-granite-granite-4.0": 3,
    "Qwen3.5-4B": 3,
    "Qwen3-Coder": 3,
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": 3,
    "StepFun3.5-Flash": 3,
    "meta-llama-Llama-3.1-8B-Instruct": 1,
    "meta-llama-Llama-3.2-3B-Instruct": 1,
    "meta-llama-Llama-3.3-70B-Instruct": 1,
    "mistralai-Mistral-Nemo-Instruct-2407": 3,
    "Mistral-Small-3.2-24B-Instruct-2506": 3,
    "mistralai-Ministral-3-14B-Reasoning-2512": 3,
    "unsloth-mistral-Devstral-Small-2507": 3,
    "google-gemma-4-31B-it": 3,
    "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B": 3,
    "deepseek-ai-DeepSeek-V3.1": 3,
    "openai-gpt-oss-120b": 1,
}
# What follows the calls in those templates, where a model would write its end of the turn.
TURN_ENDS = "<|im_end|> <|eot_id|> <|end_of_text|> <｜end▁of▁sentence｜> <|tool_response> </s>"
TAGS = "<parameter= <parameter=x> </parameter> <function= <function=x> </function> call: ```"
SCRAPS = [*MARKERS, *TAGS.split(), *"\"'\\{}[]:,<> \n\n\t", "a", "b c", "é😀", "\\n", "null", "12"]
SCRAPS.remove("<|call|>")  # which ends the reply
KINDS = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
CASES = int(os.environ.get("QUERN_ROUND_TRIPS", "40"))


class Writer:
    def __init__(self, name, seed):
        self.template, self.most = published.templates()[name], TEMPLATES[name]
        self.random = random.Random(f"{name} {seed}")

    def text(self, most=6):
        """Any run of scraps, but none that the raw formats also write between two values."""
        while True:
            text = "".join(self.random.choices(SCRAPS, k=self.random.randint(0, most)))
            dense = "".join(text.split())
            tags = "</parameter><parameter=", "</parameter></function>"
            quotes = (f'<|"|>{mark}' for mark in ",]}")
            if not any(border in dense for border in (*tags, *quotes)):
                return text

    def value(self, depth=0):
        draw = self.random
        simple = [self.text] * 6 + [
            lambda: draw.choice([True, False, None]),
            lambda: draw.randint(-(10**20), 10**20),
            lambda: draw.random() * 10.0 ** draw.randint(-9, 20),
        ]
        nested = [
            lambda: [self.value(depth + 1) for _ in range(draw.randint(0, 3))],
            lambda: self.arguments(depth + 1),
        ]
        return draw.choice(simple + nested * (depth < 2))()

    def arguments(self, depth=0):
        keys = (f"k{n}{self.text(2)}" for n in range(self.random.randint(0, 3)))
        return {key: self.value(depth) for key in keys}

    def calls(self):
        names = self.random.sample(["read", "read_file", "mcp__a-b.c"], self.most)
        return [(name, self.arguments()) for name in names[: self.random.randint(1, self.most)]]

    def write(self, calls):
        """The prompt, and what the template writes after it for these calls."""
        turn = {"role": "assistant", "content": "", "tool_calls": []}
        for n, (name, arguments) in enumerate(calls):
            function = {"name": name, "arguments": arguments}
            turn["tool_calls"].append({"id": f"{n:09}", "type": "function", "function": function})
        ask = {"role": "user", "content": "Go."}
        shared = {"bos_token": "", "eos_token": "</s>", "enable_thinking": False}
        prompt = reference_text(self.template, messages=[ask], add_generation_prompt=True, **shared)
        whole = reference_text(self.template, messages=[ask, turn], **shared)
        # The reply starts after the turn's header, though the prompt may also open its reasoning.
        header = re.split(r"<think>|<\|channel>", prompt)[0]
        assert whole.startswith(header)
        text = whole.removeprefix(header)
        for end in TURN_ENDS.split():
            text = text.split(end)[0]
        return header, text


def schema_of(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: schema_of(x) for key, x in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "items": {"anyOf": [*map(schema_of, value), {"type": "null"}]}}
    return {"type": KINDS.get(type(value), "null")}


def request(writer, calls, **options):
    tools = [tool(name, **schema_of(arguments)["properties"]) for name, arguments in calls]
    prompt, text = writer.write(calls)
    return {"template": writer.template, "prompt": prompt, "tools": tools, **options}, text


@pytest.mark.parametrize("kind", ["control", "added", "text"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_the_same_values_are_read_back(reply_models, name, kind):
    replies, writer = reply_models(kind), Writer(name, kind)
    cases = [writer.calls() for _ in range(CASES)]
    written = [request(writer, calls) for calls in cases]
    answers = replies.ask([{**x, "tokens": replies.tokens(text + END)} for x, text in written])
    for calls, (_, text), reply in zip(cases, written, answers, strict=True):
        assert reply == Reply(calls=calls), repr(text)


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_value_may_hold_a_whole_call(reply_models, name):
    replies, writer = reply_models("added"), Writer(name, "nested")
    _, example = writer.write([("write", {"path": "a", "text": "b"})])
    calls = [("write", {"text": f"Like so:\n{example}\nThat is all.", "path": "c"})]
    options, text = request(writer, calls)
    assert replies.read(text, **options) == Reply(calls=calls)
    tokens = replies.tokens(text.rstrip())
    cuts = replies.ask([{**options, "tokens": tokens[:n], "cut": 1} for n in range(len(tokens))])
    assert not any(reply.calls for reply in cuts[:-2])


@pytest.mark.parametrize("name", TEMPLATES)
def test_no_start_of_a_call_is_a_call(reply_models, name):
    replies, writer = reply_models("added"), Writer(name, "cut")
    for _ in range(CASES // 10):
        calls = writer.calls()
        options, text = request(writer, calls, cut=1)
        tokens = replies.tokens(text)
        starts = [{**options, "tokens": tokens[:n]} for n in range(len(tokens))]
        for n, reply in enumerate(replies.ask(starts)):
            assert reply.calls == calls[: len(reply.calls)], (n, repr(text))


# DeepSeek's templates show no tools, so their prompts and grammars ask for another form.
@pytest.mark.parametrize("name", [name for name in TEMPLATES if "DeepSeek" not in name])
def test_a_grammar_allows_what_the_template_writes(reply_models, name):
    replies, writer = reply_models("text"), Writer(name, "grammar")
    for _ in range(CASES // 4):
        calls = writer.calls()
        options, text = request(writer, calls, tool_choice=REQUIRED)
        text = text.removesuffix("<|call|>").rstrip()
        # Mistral Nemo's template adds each call's id, which its model need not write.
        for n in range(len(calls)):
            text = text.replace(f', "id": {json.dumps(f"{n:09}")}', "")
        reply = replies.read(text, **options)
        assert (reply, reply.allows) == (Reply(calls=calls), True), repr(text)
