"""Random calls and reasoning are written by each published template, and must be read back."""

import functools
import os
import random
import re

import jsonschema
import pytest
from published_replies import (
    TURN_ENDS,
    Calls,
    having,
    renamed,
    template,
    tokens_of,
    tools_for,
)
from reply_formats import END, REQUIRED, Replies, Reply, dump, tool

pytestmark = pytest.mark.full

CASES = int(os.environ.get("QUERN_ROUND_TRIPS", "12"))
KINDS = ["control", "added", "text"]


def as_granite(calls):
    return "<|tool_call|>" + dump([{"name": name, "arguments": x} for name, x in calls])


def as_lfm(calls):
    return template("LFM2.5-VL").write(calls)[1]


# These list tools but never write a call, so a call is written as their makers describe it.
WRITE_NO_CALLS = {
    "LFM2-8B-A1B": as_lfm,
    "LFM2.5-Instruct": as_lfm,
    "ibm-granite-granite-3.3-2B-Instruct": as_granite,
}
# These never write reasoning, but tell the model how to.
DESCRIBE_REASONING = {
    "ibm-granite-granite-3.3-2B-Instruct": "<think>{}</think><response>{}</response>",
    "unsloth-Apriel-1.5": "Here are my reasoning steps:\n{}\n"
    "[BEGIN FINAL RESPONSE]\n{}[END FINAL RESPONSE]",
}
# These have a word such as "reasoning" only in the prose of a system prompt.
DO_NOT_REASON = {
    "GigaChat3-10B-A1.8B",
    "GigaChat3.1-10B-A1.8B",
    "Qwen3-Coder",
    "meetkai-functionary-medium-v3.1",
    "unsloth-mistral-Devstral-Small-2507",
}
# These are known by their markers, so they cannot be read once those have changed.
NOT_DERIVED = {
    "Kimi-K3": "each tag is three pieces",
    "llm-jp-llm-jp-4.1-8b-thinking": "Harmony",
    "meetkai-functionary-medium-v3.2": "it has no tags to change",
    "openai-gpt-oss-120b": "Harmony",
}


def with_tools():
    return having(r"\btools\b|\btool_calls\b")


def with_calls():
    return [each for each in with_tools() if each.most_calls]


def with_reasoning():
    return having(r"(?i)think|reasoning|thought")


@pytest.fixture(scope="module")
def models(run, build_dir, tmp_path_factory):
    markers = tokens_of(with_tools() + with_reasoning())
    return functools.cache(
        lambda kind: Replies(
            run, build_dir, tmp_path_factory.mktemp(kind), kind, markers, TURN_ENDS
        )
    )


class Batch:
    """Many replies for one run of the driver. A failure shows the first fault of each template."""

    def __init__(self, model):
        self.model, self.requests, self.checks = model, [], []

    def add(self, name, request, check, text=""):
        self.requests.append(request)
        self.checks.append((name, check, text))

    def expect(self, name, options, text, expected):
        def check(reply):
            return reply == expected and reply.allows

        self.add(name, {**options, "tokens": self.model.tokens(text + END)}, check, text)

    def run(self):
        faults = {}
        for (name, check, text), reply in zip(
            self.checks, self.model.ask(self.requests), strict=True
        ):
            if not check(reply):
                faults.setdefault(name, f"{name}: {text!r} gives {reply!r}")
        assert self.checks
        assert not faults, "\n".join(faults.values())


def test_every_template_is_accounted_for():
    assert {each.name for each in with_tools() if not each.most_calls} == set(WRITE_NO_CALLS)
    silent = {each.name for each in with_reasoning() if not reasoned(each, "a", "b")}
    assert silent == DO_NOT_REASON
    print(len(with_tools()), "with tools,", len(with_reasoning()) - len(silent), "with reasoning")


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_values_are_read_back(models, kind):
    batch = Batch(models(kind))
    for each in with_calls():
        draw = Calls(each, kind)
        for calls in (draw() for _ in range(CASES)):
            batch.expect(each.name, *each.request(calls), Reply(calls=calls))
    for name, write in WRITE_NO_CALLS.items():
        draw = Calls(template("LFM2.5-VL"), kind)
        for calls in (draw() for _ in range(CASES)):
            options = {"template": template(name).source, "tools": tools_for(calls)}
            batch.expect(name, options, write(calls), Reply(calls=calls))
    batch.run()


def reasoned(each, thought, content, calls=()):
    """A request, its reply and what that holds, or None if the template has no reasoning."""
    options = {"template": each.source, "prompt": each.prompt, "tools": tools_for(calls)}
    if each.think and thought not in each.shown(calls, content, thought):
        calls, content = calls or [("f", {})], ""  # it shows reasoning only before a call
    if each.think:
        options, text = each.request(calls, content, thought)
    elif each.name in DESCRIBE_REASONING:
        text, calls = DESCRIBE_REASONING[each.name].format(thought, content), ()
    elif "</think>" in each.source:
        opening = "" if each.prompt.rstrip().endswith("<think>") else "<think>"
        text, calls = f"{opening}{thought}</think>\n\n{content}", ()
    else:
        return None
    return options, text, Reply(content * (content in text), thought, list(calls))


def reads_as(expected):
    """Templates put white space after the content, where a model would not."""

    def check(reply):
        reply.content = reply.content.rstrip()
        return reply == expected and reply.allows

    return check


def prose(draw):
    scraps = ["a", "b c", "é😀", " < ", "\n", "\n\n", "{", "}", '"', "[1]", "<b>", ". "]
    return f"So {''.join(draw.choices(scraps, k=5))} it is."


@pytest.mark.parametrize("kind", KINDS)
def test_reasoning_and_content_are_read_back(models, kind):
    batch, draw = Batch(models(kind)), random.Random(kind)
    for each in with_reasoning():
        for calls in [(), (), [("f", {"k": 1})]][: 2 + bool(each.most_calls)]:
            if case := reasoned(each, "Hm. " + prose(draw), prose(draw), calls):
                options, text, expected = case
                tokens = batch.model.tokens(text + END)
                batch.add(each.name, {**options, "tokens": tokens}, reads_as(expected), text)
    for each in with_calls():
        for calls in [], [("f", {"w1w": 1})]:
            options, text = each.request(calls, content := prose(draw))
            said = content * (content in text), ""
            said = said[::-1] if "analysis<|message|>So" in text else said
            expected = Reply(*said, calls * ("w1w" in text))
            tokens = batch.model.tokens(text + END)
            batch.add(each.name, {**options, "tokens": tokens}, reads_as(expected), text)
    batch.run()


def test_a_template_with_new_markers_is_read(models):
    batch = Batch(models("text"))
    for name in sorted({each.name for each in with_calls()} - set(NOT_DERIVED)):
        each = template(name, renamed)
        assert not set(each.tags) & set(template(name).tags) - {"<]minimax[>", "<]]>"}
        draw = Calls(each, "renamed")
        for calls in (draw() for _ in range(CASES // 3)):
            batch.expect(name, *each.request(calls), Reply(calls=calls))
        if each.think and each.think != each.as_block:
            options, text, expected = reasoned(each, "Hm.", "Yes.")
            batch.add(
                name,
                {**options, "tokens": batch.model.tokens(text + END)},
                reads_as(expected),
                text,
            )
    batch.run()


def cuts_of(batch, name, options, text, check, step=1):
    tokens = batch.model.tokens(text)
    for n in range(len(tokens) - 3, 0, -step):
        batch.add(name, {**options, "tokens": tokens[:n], "cut": 1}, check, (n, text))


def test_a_value_may_hold_a_whole_call(models):
    batch = Batch(models("added"))
    for each in with_calls():
        example = each.write([("write", {"path": "a", "text": "b"})])[1].strip()
        if "< |" in each.with_value("<|"):  # which is lost on the way to the model too
            example = example.replace("<|", "< |")
        calls = [("write", {"text": f"Like so:\n{example}\nThat is all.", "path": "c"})]
        options, text = each.request(calls)
        batch.expect(each.name, options, text, Reply(calls=calls))
        start = text[: max(text.rindex("That is all."), text.rindex("path"))]
        cuts_of(batch, each.name, options, start, lambda reply: not reply.calls, 3)
    batch.run()


def test_no_start_of_a_call_is_a_call(models):
    batch = Batch(models("added"))
    for each in with_calls():
        draw = Calls(each, "cut")
        for calls in (draw() for _ in range(CASES // 12)):
            options, text = each.request(calls)
            cuts_of(
                batch,
                each.name,
                options,
                text,
                lambda x, calls=calls: x.calls == calls[: len(x.calls)],
            )
    batch.run()


def test_a_call_that_is_only_quoted_is_not_made(models):
    batch = Batch(models("control"))
    for each in with_calls():
        example = each.write([("f", {"k": 1})])[1].strip()
        options, text = each.request([], "Like so:\n````\nw1w\n````\nShall I?")
        tokens = batch.model.tokens(text.replace("w1w", example) + END)
        request = {**options, "tools": tools_for([("f", {"k": 1})]), "tokens": tokens}
        batch.add(
            each.name, request, lambda reply: not reply.calls and "Like" in reply.content, example
        )
    batch.run()


def shows_tools(each):
    """If not, the prompt and the grammar ask for calls in Hermes's form."""
    return bool(re.search(r"\btools\b", each.source))


@pytest.mark.parametrize("kind", ["control", "text"])
def test_a_grammar_allows_what_the_template_writes(models, kind):
    batch = Batch(models(kind))
    for each in filter(shows_tools, with_calls()):
        # A grammar has lists and objects in JSON, unless the format has syntax of its own for them.
        is_flat = not re.search(r'\[\s*(<\|"\|>|")w1w', each.with_value(["w1w"]))
        draw = Calls(each, "grammar", is_flat)
        draw.key_scraps = (
            ["_a", "-b"] if is_flat or "&" in each.shown([("f", {'"': 1})]) else draw.key_scraps
        )
        for scraps in ["key_scraps"] + ["value_scraps"] * (kind == "control"):
            plain = [x for x in vars(draw)[scraps] if not any(y in x for y in batch.model.markers)]
            setattr(draw, scraps, plain)
        if draw.is_pythonic:
            draw.value_scraps = ["a", " ", "é", ",", ")"]
        for n in range(CASES // 4):
            calls = draw()[: 1 if n % 3 == 1 or "<|channel|>" in each.source else None]
            choice = [{"tool_choice": REQUIRED}, {"tool_name": calls[0][0]}, {}][n % 3]
            options, text = each.request(calls, **choice)
            for declared in options["tools"]:
                declared["function"]["strict"] = not choice
            text = text.replace("'", '"') if draw.is_pythonic else text
            batch.expect(each.name, options, text.rstrip(), Reply(calls=calls))
    batch.run()


@pytest.mark.parametrize("kind", ["control", "text"])
def test_a_grammar_allows_reasoning_before_a_call_or_a_schema(models, kind):
    batch = Batch(models(kind))
    for each in with_reasoning():
        cases = [(reasoned(each, "Hm.", '{"a": 1}'), {"schema": {"required": ["a"]}})]
        cases += [(reasoned(each, "Hm.", "Yes."), {"reasoning_budget": 20})]
        if each.think and each.most_calls and shows_tools(each):
            cases += [(reasoned(each, "Hm.", "", [("f", {"k": 1})]), {"tool_choice": REQUIRED})]
        for (options, text, expected), more in (case for case in cases if case[0]):
            request = {**options, **more, "tokens": batch.model.tokens(text.rstrip() + END)}
            batch.add(each.name, request, reads_as(expected), (text, more))
    batch.run()


@pytest.mark.parametrize("kind", ["control", "added"])
def test_whatever_a_grammar_allows_is_read_as_a_valid_call(models, kind):
    """The replies are sampled within the grammar, from random logits."""
    point = {"type": "object", "properties": {"x": {"type": "boolean"}}, "required": ["x"]}
    properties = {
        "code": {"type": "string", "pattern": "^[A-C1]{2}$"},
        "size": {"type": "integer", "minimum": 1, "maximum": 9},
        "colour": {"enum": ["red", 'gr"ün', 3, None]},
        "at": {"type": "array", "items": point, "maxItems": 2},
    }
    tools = [tool("draw", True, ["code", "at"], **properties), tool("now", True)]
    schemas = {x["function"]["name"]: x["function"]["parameters"] for x in tools}

    def check(reply):
        if not isinstance(reply, Reply) or reply.content.strip():
            return False
        for name, arguments in reply.calls:
            jsonschema.validate(arguments, schemas[name])
        return reply.calls or reply.stop == ""  # the reasoning may spell the end of the turn

    batch = Batch(models(kind))
    for each in with_tools():
        options = {"template": each.source, "prompt": each.prompt, "tools": tools}
        # Chance would never write a closing marker of several tokens.
        options["reasoning_budget"] = 2 * bool(re.search(r"FINAL RESPONSE|<\|open\|>", each.source))
        for seed in range(CASES // 6):
            choice = {"tool_name": "draw"} if seed % 2 else {"tool_choice": REQUIRED}
            batch.add(each.name, {**options, **choice, "seed": seed}, check)
    batch.run()
