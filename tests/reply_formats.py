"""Small templates in each model family's format, replies to match, and the reply driver."""

import json
from dataclasses import dataclass, field

import jinja2
from tokenizer_files import model_folder, spelled
from tokenizers import Tokenizer, models, pre_tokenizers

CONTENT, REASONING, NAME, ARGUMENTS = range(4)
NONE, REQUIRED = 1, 2
END = "<|return|>"


def deepseek(name):
    return f"<｜tool▁{name}｜>"


SEP, CALLS_BEGIN, CALLS_END = map(deepseek, ["sep", "calls▁begin", "calls▁end"])
CALL_BEGIN, CALL_END = map(deepseek, ["call▁begin", "call▁end"])
TAGS = """
    <think> </think> <tool_call> </tool_call> <|python_tag|> [THINK] [/THINK]
    [TOOL_CALLS] [ARGS] [CALL_ID] <|channel> <channel|> <|tool_call> <tool_call|>
    <|"|> <|channel|> <|message|> <|start|> <|end|> <|constrain|> <|call|>
"""
MARKERS = [*TAGS.split(), SEP, CALLS_BEGIN, CALLS_END, CALL_BEGIN, CALL_END]
# Ordinary tokens that start or end inside a marker.
PIECES = [
    "</parameter>",
    "</function>",
    "<parameter=",
    ">\n<",
    "\n\n",
    '"}',
    '{"',
    "k>\n",
    "\n</",
    "abab",
    "é\n<",
]


def dump(value):
    return json.dumps(value, ensure_ascii=False)


def tagged(name, arguments):
    values = {key: x if isinstance(x, str) else dump(x) for key, x in arguments.items()}
    body = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>"


def bare(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{bare(x)}" for key, x in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(bare, value)) + "]"
    return f'<|"|>{value}<|"|>' if isinstance(value, str) else dump(value)


def envelope(name, arguments, key="arguments"):
    return dump({"name": name, key: arguments})


def hermes(name, arguments):
    return f"<tool_call>\n{envelope(name, arguments)}\n</tool_call>"


@dataclass
class Format:
    clues: str
    call: object
    think: str = ""
    say: str = "{}"
    calls: tuple = ("", "\n", "")  # before, between and after; None between if there is only one
    source: str = ""

    @property
    def template(self):
        return (
            self.source
            or "{# " + self.clues + " #}{% for m in messages %}{{ m.content }}{% endfor %}"
        )

    def write(self, calls):
        before, between, after = self.calls
        return before + (between or "").join(self.call(*call) for call in calls) + after


THINK = "<think>\n{}\n</think>\n\n"
FORMATS = {
    "generic": Format("", hermes),
    "qwen3": Format("tools <tool_call> <think>", hermes, THINK),
    "qwen3.5": Format("tools <parameter= <think>", tagged, THINK),
    "llama3": Format(
        'tools "parameters": dictionary',
        lambda name, arguments: envelope(name, arguments, "parameters"),
        calls=("", None, ""),
    ),
    "mistral-list": Format("tools [TOOL_CALLS]", envelope, calls=("[TOOL_CALLS][", ", ", "]")),
    "mistral-args": Format(
        "tools [TOOL_CALLS] [ARGS] [THINK]",
        lambda name, arguments: f"[TOOL_CALLS]{name}[ARGS]{dump(arguments)}",
        "[THINK]{}[/THINK]",
        calls=("", "", ""),
    ),
    "gemma4": Format(
        "tools <|tool_call> <|channel>",
        lambda name, arguments: f"<|tool_call>call:{name}{bare(arguments)}<tool_call|>",
        "<|channel>thought\n{}\n<channel|>",
        calls=("", "", ""),
    ),
    "deepseek-r1": Format(
        f"tools {SEP} ```json </think>",
        lambda name, x: f"{CALL_BEGIN}function{SEP}{name}\n```json\n{dump(x)}\n```{CALL_END}",
        THINK,
        calls=(CALLS_BEGIN, "\n", CALLS_END),
    ),
    "deepseek-v3.1": Format(
        f"tools {SEP}",
        lambda name, arguments: f"{CALL_BEGIN}{name}{SEP}{dump(arguments)}{CALL_END}",
        calls=(CALLS_BEGIN, "", CALLS_END),
    ),
    "gpt-oss": Format(
        "tools <|channel|>",
        lambda name, arguments: (
            f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>"
            + dump(arguments)
        ),
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant",
        "<|channel|>final<|message|>{}",
        ("", None, ""),
    ),
}


def written_by(call, think, say="{}", calls=("", "\n", ""), header=""):
    """A format that Quern has no row for, and a template that writes it. `call` is Jinja."""
    macro = f"{{% macro call(name, arguments) %}}{call}{{% endmacro %}}"

    def shown(form, variable):
        return f"{{% if {variable} %}}{{{{ {dump(form)}.format({variable}) }}}}{{% endif %}}"

    before, between, after = (f"{{{{ {dump(text)} }}}}" for text in calls)
    source = (
        f"{macro}{{{{ tools | tojson }}}}{{% for m in messages %}}"
        "{% if m.role != 'assistant' %}<user>{{ m.content }}<|return|>{% else %}"
        f"<bot>{header}{shown(think, 'm.reasoning_content')}{shown(say, 'm.content')}"
        "{% for c in m.tool_calls %}"
        f"{{% if loop.first %}}{before}{{% else %}}{between}{{% endif %}}"
        "{{ call(c.function.name, c.function.arguments) }}"
        f"{{% if loop.last %}}{after}{{% endif %}}{{% endfor %}}"
        "<|return|>{% endif %}{% endfor %}"
        f"{{% if add_generation_prompt %}}<bot>{header}{{% endif %}}"
    )
    environment = jinja2.Environment()
    environment.filters["tojson"] = dump
    return Format("", environment.from_string(macro).module.call, think, say, calls, source)


EACH = "{% for k, v in arguments.items() %}"
RAW = "{{ v if v is string else v | tojson }}"
DERIVED = {
    "tags": written_by(
        f"<run>{{{{ name }}}}{EACH}<key>{{{{ k }}}}</key><is>{RAW}</is>{{% endfor %}}</run>",
        "<muse>{}</muse>",
    ),
    "typed-tags": written_by(
        f'<use tool="{{{{ name }}}}">{EACH}<arg key="{{{{ k }}}}" raw="{{{{ v is string }}}}">'
        f"{RAW}</arg>{{% endfor %}}</use>",
        "<muse>{}</muse>",
        "<say>{}",
        ("<tool_call>\n", "\n", "\n</tool_call>"),
    ),
    "elements": written_by(
        "{% macro xml(v) %}{% if v is mapping %}{% for k, x in v.items() %}"
        "^<{{ k }}>{{ xml(x) }}^</{{ k }}>{% endfor %}"
        "{% elif v is iterable and v is not string %}{% for x in v %}^<li>{{ xml(x) }}^</li>"
        f"{{% endfor %}}{{% else %}}{RAW}{{% endif %}}{{% endmacro %}}"
        '^<use "{{ name }}">{{ xml(arguments) }}^</use>',
        "<muse>{}</muse>",
        calls=("<calls>", "", "</calls>"),
    ),
    "keywords": written_by(
        f"{{{{ name }}}}({EACH}{{{{ ', ' * (not loop.first) ~ k }}}}="
        "{{ v | tojson }}{% endfor %})",
        "<muse>{}</muse>",
        calls=("<|python_tag|>[", ", ", "]<|constrain|>"),
    ),
    "messages": written_by(
        ' to={{ name }}<|message|>{"tool": "{{ name }}", "input": {{ arguments | tojson }}}',
        " to=self<|message|>{}<|end|><|start|>",
        " to=user<|message|>{}",
        ("", "<|end|><|start|>", ""),
        "<|start|>",
    ),
}


def tool(name, strict=False, required=None, defs=None, **properties):
    required = list(properties) if required is None else required
    parameters = {"type": "object", "properties": properties, "required": required, **(defs or {})}
    function = {"name": name, "strict": strict, "parameters": parameters}
    return {"type": "function", "function": function}


@dataclass
class Reply:
    content: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    stop: str | None = None
    allows: bool = field(default=True, compare=False)
    parts: list = field(default_factory=list, compare=False, repr=False)


def refuse_constant(name):
    raise ValueError(f"{name} is not JSON")


def reply_of(answer):
    if "error" in answer:
        return answer["error"]
    reply = Reply(stop=answer.get("stop"), allows=answer["allows"], parts=answer["parts"])
    calls = []
    for kind, text, _ in reply.parts:
        if kind == NAME:
            calls.append([text, ""])
        elif kind == ARGUMENTS:
            calls[-1][1] += text
        elif kind == REASONING:
            reply.reasoning += text
        else:
            reply.content += text
    reply.calls = [(name, json.loads(text, parse_constant=refuse_constant)) for name, text in calls]
    assert all(isinstance(arguments, dict) for _, arguments in reply.calls)
    return reply


class Replies:
    """A model whose markers are "control" tokens, "added" tokens, or plain "text"."""

    def __init__(self, run, build_dir, folder, kind, markers=MARKERS, ends=()):
        alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
        pieces = [spelled().pre_tokenize_str(piece)[0][0] for piece in PIECES]
        vocabulary = {text: id for id, text in enumerate([*alphabet, *pieces])}
        self.tokenizer = Tokenizer(models.BPE(vocabulary, []))
        self.tokenizer.pre_tokenizer = spelled()
        self.tokenizer.add_special_tokens([END, "<|other|>", *ends])
        if kind != "text":
            add = getattr(self.tokenizer, "add_tokens" if kind == "added" else "add_special_tokens")
            add([marker for marker in markers if marker not in ends])
        self.kind, self.markers = kind, markers
        self.pieces = {tuple(self.tokens(text)): len(alphabet) + i for i, text in enumerate(PIECES)}
        rows = self.tokenizer.get_vocab_size()
        folder = model_folder(folder, self.tokenizer, rows, eos_token=END)
        self.run = lambda stdin: run(build_dir / "tests/reply", folder, stdin=stdin, timeout=120)

    def tokens(self, text):
        """One for each marker that is a token, and for each other byte."""
        return self.tokenizer.encode(text).ids

    def merged(self, text):
        tokens = []
        for token in self.tokens(text):
            tokens.append(token)
            for piece, whole in self.pieces.items():
                if tuple(tokens[-len(piece) :]) == piece:
                    tokens[-len(piece) :] = [whole]
        return tokens

    def spelled(self, data):
        """A token for each byte, markers included."""
        shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
        others = [byte for byte in range(256) if byte not in shown]
        letters = (chr(byte if byte in shown else 256 + others.index(byte)) for byte in data)
        return list(map(self.tokenizer.token_to_id, letters))

    def ask(self, requests):
        for request in requests:
            for key in {"tools", "schema"} & set(request):
                request[key] = json.dumps(request[key])
        lines = self.run(json.dumps(requests)).raw.decode().split("\n")  # which must be UTF-8
        return [reply_of(json.loads(line)) for line in lines if line]

    def read(self, text, name=None, end=END, **options):
        """The reply to a text, which must be the same however it is cut into tokens."""
        if name:
            options["template"] = (FORMATS | DERIVED)[name].template
        text += end
        cuts = self.tokens(text), self.merged(text)
        first, second = self.ask([{**options, "tokens": tokens} for tokens in cuts])
        assert first == second
        return first
