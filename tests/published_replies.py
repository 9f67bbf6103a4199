"""Replies as the published templates write them, through Jinja2, and random calls for them."""

import contextlib
import functools
import html
import json
import os
import random
import re

import published
from reply_formats import MARKERS, dump, tool
from transformers.utils.chat_template_utils import _compile_jinja_template

# The tokens that models stop at, which their tokenizers' files list.
ENDS = """
    </s> <|im_end|> <|eot_id|> <|eom_id|> <|eot|> <|end_of_text|> <｜end▁of▁sentence｜> <|call|>
    <|calls|> <|return|> <|tool_response> <|END_OF_TURN_TOKEN|> <|START_OF_TURN_TOKEN|> [e~[
    <|end_of_msg|> <SPECIAL_12> <|content_model_end_sampling|>
"""
TURN_ENDS = ENDS.split()
TAG = r"<[^<>\s\"=]+>|\[/?[A-Z_]{4,}\]"
PUNCTUATION = [*"\"'\\{}[]():,<> \n\n\t&", "a", "b c", "é😀", "\\n", "null", "12", "```", "\x1b"]
KINDS = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
ASK = {"role": "user", "content": "Go."}
THOUGHTS = "reasoning_content", "thinking", "reasoning"


def renamed(text):
    """As next month's template may be: no tag keeps its name."""
    return re.sub(
        r"<[/|｜]*(?=[A-Za-z])|(?<=')(?=ifm\|think)|｜(?=DSML)|\[/?(?=[A-Z_]{4,}\])",
        r"\g<0>Z",
        text,
    )


@functools.cache
def compiled(source):
    """As transformers does, but lists may be changed, and generators written as JSON."""
    environment = _compile_jinja_template("").environment.overlay()
    environment.is_safe_attribute = lambda *_: True
    to_json = environment.filters["tojson"]
    environment.filters = {
        **environment.filters,
        "tojson": lambda x, *a, **k: to_json(list(x) if hasattr(x, "__next__") else x, *a, **k),
    }
    return environment.from_string(source)


def schema_of(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: schema_of(x) for key, x in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "items": {"anyOf": [*map(schema_of, value), {"type": "null"}]}}
    return {"type": KINDS.get(type(value), "null")}


def tools_for(calls):
    return [tool(name, **schema_of(arguments)["properties"]) for name, arguments in calls]


class Template:
    """Finds by trial how a template wants its messages."""

    def __init__(self, name, change=str):
        self.name, self.source = name, change(published.templates()[name])
        self.ends = [*TURN_ENDS, *map(change, TURN_ENDS)]
        self.most_calls = 0
        for self.spell, self.nothing in (dict, ""), (dump, ""), (dict, None), (dump, None):
            sample = self.shown([("f", {"k": "w1w"})])
            if "w1w" in sample and "{'k'" not in sample:
                self.most_calls = max(self.shown([("w1w", {})] * 3).count("w1w"), 1)
                self.most_calls = min(self.most_calls, 3)
                break
        for think in self.as_fields, self.as_part, self.as_block:
            self.think = think
            sample = self.shown([], "w2w", "w1w") + self.shown([("f", {})], "", "w1w")
            if "w1w" in sample and not re.search("w1w['\"]}", sample):
                break
        else:
            self.think = None
        self.ends += self.own_end()

    def own_end(self):
        """The tag that follows an answer, unless a turn can go on after it."""
        text = self.render(self.turn([], "w1w", ""), ASK).split("w1w")[-1]
        inside = self.shown([("w2w", {})], "w1w").partition("w1w")[2].rpartition("w2w")[0]
        inside += self.shown([], "w2w", "w1w" * bool(self.think)).rpartition("w2w")[0]
        return [tag for tag in re.findall(rf"^\s*({TAG})", text) if tag not in inside]

    def as_fields(self, thought, content):
        return {"content": content, **dict.fromkeys(THOUGHTS, thought)}

    def as_part(self, thought, content):
        parts = {"type": "thinking", "thinking": thought}, {"type": "text", "text": content or ""}
        return {"content": [*parts]}

    def as_block(self, thought, content):
        blocks = {"type": "thoughts", "text": thought}, {"type": "response", "text": content or ""}
        return {"content": {"blocks": [*blocks]}}

    def render(self, *turns, **variables):
        given = {"bos_token": "", "eos_token": "</s>", "functions": "", "datetime": "", "tools": []}
        given |= {"enable_thinking": True, "add_generation_prompt": False, **variables}
        given |= {"reasoning_effort": "high"} if "'no_think'" in self.source else {}
        return compiled(self.source).render(messages=[ASK, *turns], **given)

    def turn(self, calls, content, thought):
        turn = {"role": "assistant", "content": content or self.nothing}
        if thought:
            turn |= self.think(thought, turn["content"])
        elif "is missing a thinking field" in self.source:
            turn["reasoning_content"] = ""
        for n, (name, arguments) in enumerate(calls):
            function = {"name": name, "arguments": self.spell(arguments)}
            call = {"id": f"{n:09}", "type": "function", "function": function}
            turn.setdefault("tool_calls", []).append(call)
        return turn

    @functools.cached_property
    def prompt(self):
        return self.render(add_generation_prompt=True)

    @functools.cached_property
    def generation_prompt(self):
        return self.prompt[self.shared(self.render()) :]

    def shared(self, text):
        """How much of the prompt a text starts with, in whole tags."""
        start = os.path.commonprefix([self.prompt, text])  # noqa: RUF071
        whole = len(start) == min(len(self.prompt), len(text))
        part = re.search(r"(<[^<>\s]*|\w*)\Z", start[-40:])[0]
        return len(start) - len(part) * (not whole)

    def write(self, calls, content="", thought=""):
        """The prompt, and the reply after it."""
        whole = self.render(self.turn(calls, content, thought))
        start = self.shared(whole)
        prompt, text = whole[:start], whole[start:]
        # A prompt may have an instruction before the turn's header, or may open the reasoning.
        header = self.generation_prompt
        if header and header in whole[: whole.index("Go.") + 100]:
            prompt, text = self.prompt, whole.split("Go.", 1)[1].split(header, 1)[-1]
        elif thought and text.startswith(thought):
            prompt = self.prompt
        if prompt.rstrip().endswith("<think>") and not thought and "</think>" not in text:
            text = "</think>" + text
        for end in self.ends:
            text = text.split(end)[0]
        return prompt, text

    def shown(self, *reply):
        with contextlib.suppress(Exception):
            return self.write(*reply)[1]
        return ""

    def with_value(self, value):
        return self.shown([("f", {"k": value})])

    def request(self, calls, content="", thought="", **options):
        prompt, text = self.write(calls, content, thought)
        options = {"template": self.source, "prompt": prompt, "tools": tools_for(calls), **options}
        return options, text

    @functools.cached_property
    def tags(self):
        """Those that it writes in a reply."""
        calls = [("f", {"k": "<"})] * min(self.most_calls, 2)
        texts = self.shown(calls), self.shown([], "a", "b" if self.think else "")
        return sorted(
            {tag for tag in re.findall(TAG, "".join(texts)) if not re.search(r"\bk>", tag)}
        )


@functools.cache
def template(name, change=str):
    return Template(name, change)


def having(pattern):
    """The templates for chat whose text has the pattern, outside its comments."""
    sources = {n: re.sub(r"(?s){#.*?#}", "", t) for n, t in published.chat_templates().items()}
    return [template(name) for name in sorted(sources) if re.search(pattern, sources[name])]


def tokens_of(templates):
    """Tags that models have as tokens. Those that hold a key or a token of their own are not."""
    tags = {tag for each in templates for tag in each.tags if re.search(r"[|｜:_A-Z]|think", tag)}
    tags = {tag for tag in tags if not re.search("DSML|minimax\\[|CDATA", tag)}
    return sorted(tags | {*MARKERS, "｜DSML｜", "]<]minimax[>["})


class Calls:
    """Random calls, but none that the template writes just as it would some other call."""

    def __init__(self, template, seed, is_flat=False):
        self.template, self.is_flat = template, is_flat
        self.random = random.Random(f"{template.name} {seed}")
        vars(self).update(self.study(template))

    @staticmethod
    @functools.cache
    def study(template):
        def survives(scrap, arguments, *escapes):
            text = template.shown([("f", arguments)])
            spellings = scrap, dump(scrap)[1:-1], json.dumps(scrap)[1:-1], *escapes
            return any(f"q{spelling}q" in text for spelling in spellings)

        scraps = [*PUNCTUATION, *template.tags, "<think>", "</think>", "<tool_call>"]
        scraps = [x for x in scraps if x not in template.ends]
        text = template.shown([("f", {"k1": "w1w", "k2": "w2w"})])
        is_raw = "a\"'b" in template.with_value("a\"'b")
        between, after = text.split("w1w")[1].split("k2")[0], text.split("w2w")[1]
        closers = "".join(re.findall(TAG, after)[:2]), *(after[:5] + x for x in ",]}")
        return {
            "value_scraps": [x for x in scraps if survives(x, {"k": f"q{x}q"})],
            "key_scraps": [
                x for x in scraps if survives(x, {f"q{x}q": 1}, html.escape(x).replace("x27", "39"))
            ],
            # In a raw string, these would end the value.
            "borders": ["".join(x.split()) for x in (between, *closers) if is_raw and x.strip()],
            "is_untyped": template.with_value([12]) == template.with_value(["12"]),
            "is_pythonic": "f(k=" in template.with_value(""),
        }

    def text(self, scraps, most):
        while True:
            text = "".join(self.random.choices(scraps, k=self.random.randint(0, most)))
            # Python's syntax with nothing escaped: a backslash would be taken for an escape's.
            if not any(x in "".join(text.split()) for x in self.borders) and not (
                self.is_pythonic and re.search(r"\\([bfnrt\"'\\]|$)", text)
            ):
                return text

    def value(self, depth=0):
        draw = self.random
        simple = [lambda: self.text(self.value_scraps, 6)] * 6 + [
            lambda: draw.choice([True, False] if self.is_untyped else [True, False, None]),
            lambda: draw.randint(-(10**20), 10**20),
            lambda: draw.random() * 10.0 ** draw.randint(-9, 20),
        ]
        nested = [lambda: self.items(depth + 1), lambda: self.arguments(depth + 1)]
        return draw.choice(simple + nested * (depth < 2 and not self.is_flat))()

    def items(self, depth):
        count = self.random.randint(0, 3)
        return (
            [self.value(depth)] * count
            if self.is_untyped
            else [self.value(depth) for _ in range(count)]
        )

    def arguments(self, depth=0):
        keys = (f"k{n}{self.text(self.key_scraps, 2)}" for n in range(self.random.randint(0, 3)))
        return {key: self.value(depth) for key in keys}

    def __call__(self):
        most = self.template.most_calls
        names = self.random.sample(["read", "read_file", "mcp__a-b.c"], most)
        return [(name, self.arguments()) for name in names[: self.random.randint(1, most)]]
