"""Each flag and variable of llama.cpp 1.0 is harmless, works, warns or is refused by name.

The flags are read from llama.cpp's source, which is downloaded.
"""

import functools
import re
from dataclasses import dataclass

import published
import pytest

pytestmark = pytest.mark.full

PROGRAMS = {
    "SERVER": "serve",
    "CLI": "run",
    "COMPLETION": "run",
    "EMBEDDING": "embed",
    "PERPLEXITY": "perplexity",
    "IMATRIX": "imatrix",
    "FIT_PARAMS": "fit",
    "TOKENIZE": "tokenize",
}
ANSWERS = {"--help", "--version", "--completion-bash"}

# What may pass in silence, as patterns for an option's first long name.
HARMLESS = {
    "speed and memory": """threads-.* cpu-strict.* prio.* poll.* flash-attn swa-full kv-offload
        repack no-host lazy-mode numa override-tensor moe-cache-.* split-mode fit fit-target fit-ctx
        op-offload warmup cont-batching kv-unified cache-ram cache-reuse cache-idle-slots
        ctx-checkpoints checkpoint-min-step slot-prompt-similarity backend-sampling""",
    "drafts, which change no text": "spec-default spec-draft-.* spec-ngram-.*",
    "messages": "log-(disable|colors|prefix|timestamps) verbose verbosity perf print-token-count",
    "settings of a feature that is warned of": """keep adaptive-decay grp-attn-w mmproj-.+
        image-m..-tokens mtmd-.* video-.+""",
}
NO_GENERATION = """prompt file binary-file escape predict parallel seed samplers sampler-seq
    temp top-.* min-p xtc-.* typical repeat-.* .*-penalty dry-.* adaptive-.* dynatemp-.* mirostat.*
    ignore-eos logit-bias grammar.* json-schema.*"""
HARMLESS_IN = {
    "serve": "",
    "run": "parallel",
    "embed": NO_GENERATION + " embedding",
    "tokenize": "(?!override-kv|model|hf-|offline|shard|ple).*",
}


@dataclass
class Option:
    flags: list[str]
    values: int
    variable: str | None
    programs: set[str]

    @property
    def name(self):
        return next((flag for flag in self.flags if flag.startswith("--")), self.flags[0])


def programs_in(block, call):
    found = re.search(rf"\.{call}\((.*?)\)", block, re.S)
    if found and "mmproj" in found[1]:
        return {"SERVER", "CLI"}
    return set(re.findall(r"LLAMA_EXAMPLE_(\w+)", found[1])) if found else set()


@functools.cache
def common_options():
    source = re.sub(r"(?m)^\s*//.*", "", published.source("common/arg.cpp"))
    options = []
    for block in source.split("add_opt(common_arg(")[1:]:
        names = re.match(r"(\s*\{[^}]*\},)+", block)[0]
        parameters = re.search(r"\]\s*\((common_params[^)]*)\)", block)[1]
        variable = re.search(r'set_env\("(LLAMA_ARG_\w+)', block)
        programs = programs_in(block, "set_examples") or {"COMMON"}
        programs = set(PROGRAMS) if "COMMON" in programs else programs
        options.append(
            Option(
                flags=re.findall(r'"(-[^"]+)"', names),
                values=0 if "bool" in parameters else parameters.count(","),
                variable=variable and variable[1],
                programs=programs - programs_in(block, "set_excludes"),
            )
        )
    assert len(options) > 300
    return options


def named_in_answers(ask, names, unknown):
    """The names that get a warning or an error. An error hides the rest, so it asks again."""
    named, left = set(), list(names)
    while True:
        result = ask(left)
        unknown.update(re.findall(r"unknown option (\S+);", result.err))
        unknown.update(re.findall(r"(\S+) is ignored: Quern has no such setting", result.err))
        named.update(re.findall(r"warning: (\S+) is ignored", result.err))
        if result.status == 0:
            return named
        refused = re.search(r"^quern: (?:unknown option )?(\S+)[:;] .*\n\Z", result.err, re.M)[1]
        named.add(refused)
        left.remove(refused)


@pytest.mark.parametrize("program", PROGRAMS)
def test_none_is_unknown_or_silently_ignored(quern, program):
    command = PROGRAMS[program]
    options = [o for o in common_options() if program in o.programs and o.name not in ANSWERS]
    words = {flag: [flag, *["7"] * option.values] for option in options for flag in option.flags}
    variables = {option.variable: option for option in options if option.variable}

    def with_flags(flags):
        return quern(command, *(word for flag in flags for word in words[flag]), "-h", status=None)

    def with_variables(switch, names):
        env = {name: 7 if variables[name].values else switch for name in names}
        return quern(command, "-h", env=env, status=None)

    listed = set(re.findall(r"(?<![^\s\[])[-\w.]+", quern(command, "-h").out))
    unknown = set()
    heeded = listed | named_in_answers(with_flags, words, unknown)
    for switch in 0, 1:
        heeded |= named_in_answers(functools.partial(with_variables, switch), variables, unknown)
    patterns = " ".join([*HARMLESS.values(), HARMLESS_IN.get(command, NO_GENERATION)]).split()
    silent = []
    for option in options:
        if not any(re.fullmatch(f"--{pattern}", option.name) for pattern in patterns):
            silent += [option.name] * heeded.isdisjoint(option.flags)
            silent += {option.variable} - heeded - {None}
    assert not unknown and not silent, f"unknown: {sorted(unknown)}; silent: {silent}"


@pytest.mark.parametrize(
    ("command", "path", "pattern"),
    [
        ("bench", "tools/llama-bench/llama-bench.cpp", r'arg == "(-[^"]+)"'),
        ("split", "tools/gguf-split/gguf-split.cpp", r'arg == "(-[^"]+)"'),
        ("quantize", "tools/quantize/quantize.cpp", r'strcmp\(argv\[arg_idx\], "(-[^"]+)"'),
        ("convert", "convert_hf_to_gguf.py", r'(?m)(?:^ +|, )"(--[\w-]+)",'),
    ],
)
def test_programs_with_parsers_of_their_own(quern, command, path, pattern):
    flags = set(re.findall(pattern, published.source(path)))
    assert len(flags) > 5
    unknown = {f for f in flags if "unknown option" in quern(command, f, 7, "-h", status=None).err}
    assert not unknown


@pytest.mark.parametrize("flag", sorted(ANSWERS))
def test_a_command_answers(quern, flag):
    assert "quern" in quern("serve", flag).out
