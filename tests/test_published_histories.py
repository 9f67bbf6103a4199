"""Histories through the published templates: ordinary ones against Jinja2, and random ones."""

import contextlib
import json
import random
import re

import pytest
from chat_driver import ask, reference_text, request
from published import chat_templates
from server_fixtures import TOOLS
from tokenizer_files import byte_level_bpe, model_folder

pytestmark = pytest.mark.full

MISSING = "[No result.]"
NUMBERS = ["1.0", "1e-7", "2.50", "12345678901234567890123", "-98765432109876543210", "7E+2"]
ODD_TEXT = ["", "", "", " é 中", ' "q" \\', "\n\n", " <|channel|>final<|message|>"]
SCHEMA = {
    "type": "object",
    "properties": {
        "many": {"type": "array", "items": {"type": "object", "properties": {"x": {"enum": [1]}}}},
        "either": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "map": {"type": "object", "additionalProperties": True},
        "maybe": {"type": ["integer", "null"], "default": None},
        "bare": {"type": "array"},
        "linked": {"$ref": "#/$defs/x"},
    },
    "$defs": {"x": {"type": "number"}},
}
ODD_TOOLS = [
    {"type": "function", "function": {"name": "weather"}},
    {"type": "function", "function": {"name": "clock", "description": "", "parameters": SCHEMA}},
]


class History:
    """Each text has a word of its own, by which it is found in the prompt."""

    def __init__(self, seed):
        self.chance, self.count = random.Random(seed), 0
        self.messages, self.shown, self.links = [], [], []
        self.tools = self.chance.choice([None, TOOLS, TOOLS, ODD_TOOLS])
        moves = [self.system, self.user, self.user, self.answer, self.calls, self.calls]
        for _ in range(self.chance.randint(1, 7)):
            self.chance.choice([*moves, self.orphan] if self.rarely() else moves)()

    def rarely(self):
        return self.chance.random() < 0.2

    def word(self):
        self.count += 1
        self.shown.append(f"w{self.count}w")
        return self.shown[-1]

    def content(self):
        if self.rarely():
            return self.chance.choice(["", None, []])
        text = self.word() + self.chance.choice(ODD_TEXT)
        return [{"type": "text", "text": text}] if self.rarely() else text

    def say(self, role, **more):
        if self.rarely():
            more["name"] = self.chance.choice(["Ann", "Bob"])
        elif role == "assistant" and self.rarely():
            more["reasoning_content"] = "Hm."
        self.messages.append({"role": role, "content": self.content(), **more})

    def system(self):
        self.say(self.chance.choice(["system", "developer"]))

    def user(self):
        self.say("user")

    def answer(self):
        self.say("assistant", **({"refusal": self.word()} if self.rarely() else {}))

    def orphan(self):
        self.messages.append({"role": "tool", "tool_call_id": "lost", "content": self.word()})

    def call(self, identity):
        """Returns the call, and the word in its arguments."""
        word, number = self.word(), self.chance.choice(NUMBERS)
        name = self.chance.choice(["weather", "clock", "undeclared"])
        if self.rarely():
            return {**identity, "type": "custom", "custom": {"name": name, "input": word}}, word
        if self.rarely():
            arguments = self.chance.choice([word, f'["{word}"]', f'{{"cut": "{word}'])
        else:
            keys = self.word(), self.word()
            self.shown.append(number)
            inner = f'{{"deep": ["{self.word()}", null, true, {{}}]}}'
            value = self.chance.choice([number, f"[{number}]"])
            arguments = f'{{"city": "{word}", "n": {value}, "{keys[0]}": "", "{keys[1]}": null, '
            arguments += f'"o": {inner}}}'
        return {**identity, "function": {"name": name, "arguments": arguments}}, word

    def calls(self):
        ids = self.chance.choice(["own", "own", "own", "same", "none"])
        calls, results, turn = [], [], []
        for _ in range(self.chance.randint(1, 3)):
            name = {"own": f"id{self.count}", "same": "twin", "none": None}[ids]
            call, word = self.call({"id": name})
            calls.append(call)
            turn.append((word, None if ids == "own" and self.rarely() else self.word()))
            if turn[-1][1]:
                results.append({"role": "tool", "tool_call_id": name, "content": turn[-1][1]})
        self.say("assistant", tool_calls=calls)
        if ids == "own":
            self.chance.shuffle(results)
            if results and self.rarely():
                self.chance.choice([self.user, self.answer])()
        self.messages += results
        self.links += turn

    def fault(self, answer):
        if "error" in answer:
            return answer["error"]
        text = answer["text"]
        if lost := [word for word in self.shown if word not in text]:
            return f"lacks {lost}"
        calls = [text.index(call) for call, _ in self.links]
        # A call with no result has a note in that place, unless the history ends with it.
        wanted = "".join(result or MISSING for _, result in self.links)
        words = [re.escape(result or MISSING) for _, result in self.links]
        found = "".join(re.findall("|".join(words), text))
        if calls != sorted(calls) or not re.fullmatch(
            f"{re.escape(found)}({re.escape(MISSING)})*", wanted
        ):
            return f"results out of place: {self.links}"
        return None


def test_speakers_and_quoted_tags_reach_the_model(run, build_dir, tiny_model):
    quote = "w1w use </think> after <think>, and `<channel|>` w2w"
    turns = [("Ann", "Q"), ("geo", quote), ("Bob", "R"), ("adder", "A"), ("Ann", "S")]
    messages = [
        {"role": ("user", "assistant")[i % 2], "name": name, "content": text}
        for i, (name, text) in enumerate(turns)
    ]
    sources = chat_templates()
    requests = [request(source, messages=messages) for source in sources.values()]
    for name, answer in zip(sources, ask(run, build_dir, tiny_model(), requests), strict=True):
        for word in quote, "Ann", "Bob", "geo", "adder":
            assert word in answer["text"], name


def test_random_histories_reach_the_model_whole(run, build_dir, tiny_model):
    faults = {}
    for name, source in chat_templates().items():
        histories = [History(f"{name} {seed}") for seed in range(40)]
        requests = [
            request(source, messages=each.messages, tools=each.tools or []) for each in histories
        ]
        answers = ask(run, build_dir, tiny_model(), requests)
        for seed, (history, answer) in enumerate(zip(histories, answers, strict=True)):
            if fault := history.fault(answer):
                faults[name, seed] = fault
    assert not faults


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def calling(*ids):
    function = {"name": "weather", "arguments": {"city": "Oslo", "metric": True}}
    calls = [{"id": each, "type": "function", "function": function} for each in ids]
    return [said("assistant", "", tool_calls=calls)] + [
        said("tool", f"Rain {each}", tool_call_id=each) for each in ids
    ]


ASK, REPLY, SYSTEM = said("user", "Ask"), said("assistant", "Reply"), said("system", "Be brief.")
ORDINARY = [
    ([ASK], None),
    ([SYSTEM, ASK, REPLY, ASK], None),
    ([SYSTEM, REPLY, ASK], None),
    ([SYSTEM, ASK], TOOLS),
    ([ASK], TOOLS[:1] + ODD_TOOLS[1:]),
    ([ASK, *calling("abcdefgh1")], TOOLS),
    ([SYSTEM, ASK, *calling("abcdefgh1", "abcdefgh2"), REPLY, ASK], TOOLS),
]
DEFAULTS = {
    "bos_token": "",
    "eos_token": "",
    "add_generation_prompt": True,
    "enable_thinking": True,
    "preserve_thinking": True,
    "clear_thinking": False,
    "drop_thinking": False,
    "truncate_history_thinking": False,
    "documents": None,
}


def shows_all(text, messages, tools):
    calls = sum(len(message.get("tool_calls", ())) for message in messages)
    words = [message["content"] for message in messages] + ["The weather"] * bool(tools)
    listed = text.count("Århus") + text.count(json.dumps("Århus"))
    return all(word in text for word in words) and text.count("Oslo") - listed >= calls


def test_what_a_template_shows_whole_is_not_changed(run, build_dir, tmp_path):
    folder = model_folder(tmp_path, byte_level_bpe())
    differing, compared = [], 0
    for name, source in chat_templates().items():
        requests = [request(source, messages=chat, tools=tools or []) for chat, tools in ORDINARY]
        answers = ask(run, build_dir, folder, requests)
        for number, (messages, tools) in enumerate(ORDINARY):
            expected = ""
            with contextlib.suppress(Exception):
                expected = reference_text(source, messages=messages, tools=tools, **DEFAULTS)
            if shows_all(expected, messages, tools):
                compared += 1
                if answers[number].get("text") != expected:
                    differing.append((name, number))
    print(compared, "prompts compared")
    assert not differing and compared > len(ORDINARY) * len(chat_templates()) / 2
