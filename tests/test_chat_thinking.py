"""The variables that ask a template to think, from the library, `run` and the server."""

import pytest
from chat_driver import ask, request
from puppet import saying, serving_puppet, write_puppet

ASK = [{"role": "user", "content": "Q"}]
EFFORTS = ["minimal", "low", "medium", "high", "xhigh", "max"]


@pytest.fixture
def render(run, build_dir, tiny_model):
    def render_each(source, *variables):
        requests = [request(source, messages=ASK, variables=each) for each in variables]
        answers = ask(run, build_dir, tiny_model(), requests)
        return [answer.get("text") or answer["error"] for answer in answers]

    return render_each


def test_thinking_is_on_and_kept_by_default(render):
    source = "{{ enable_thinking, preserve_thinking, clear_thinking }}"
    assert render(source, {}, {"reasoning_effort": "none"}, {"preserve_reasoning": False}) == [
        "(True, True, False)",
        "(False, True, False)",
        "(True, False, True)",
    ]
    assert "must be true or false" in render(source, {"enable_thinking": "false"})[0]


def test_a_choice_reaches_a_template_under_its_own_name(render):
    source = "[{{ thinking }}|{{ thinking_mode }}|{{ reasoning_strength }}]"
    chosen = {}, {"enable_thinking": False}, {"enable_thinking": True, "reasoning_effort": "low"}
    assert render(source, *chosen) == ["[||]", "[False|disabled|]", "[True|enabled|low]"]


@pytest.mark.parametrize(
    ("source", "seen"),
    [
        (
            "{{ e if e in ('low', 'medium', 'xhigh') else raise_exception('No') }}",
            "low low medium xhigh xhigh xhigh",
        ),
        (
            "{{ e if e in ('low', 'medium', 'high') else 'medium' }}",
            "low low medium high high high",
        ),
        ("{{ e if e in ('low', 'minimal') else 'high' }}", "minimal low high high high high"),
        ("{{ e if e == 'max' else 'usual' }}", "usual usual usual usual max max"),
        ("{{ e }}", "minimal low medium high xhigh max"),
    ],
)
def test_an_effort_becomes_the_nearest_that_the_template_has(render, source, seen):
    source = "{% set e = reasoning_effort | default('low') %}" + source
    assert render(source, *({"reasoning_effort": effort} for effort in EFFORTS)) == seen.split()


def test_no_effort_reaches_only_a_template_that_has_it(render):
    off = {"reasoning_effort": "none"}, {"enable_thinking": False}
    assert render("[{{ reasoning_effort }}]", *off) == ["[]", "[]"]
    assert render("{{ reasoning_effort == 'none' }}", *off) == ["True", "True"]


def test_requests_override_flags(build_dir):
    source = "{{ messages[0].content }} {{ enable_thinking }} {{ reasoning_effort }}"
    source += " {{ preserve_thinking }}"
    flags = "--reasoning-effort", "low", "--no-reasoning-preserve"
    with serving_puppet(build_dir, source, *flags) as server:
        for body, seen in [
            ({}, "True low False"),
            ({"enable_thinking": False}, "False low False"),
            ({"reasoning_effort": "high"}, "True high False"),
            ({"reasoning_effort": "none"}, "False  False"),
            ({"reasoning": {"enabled": False}}, "False low False"),
            ({"reasoning": {"context": "all_turns"}}, "True low True"),
        ]:
            assert server.post("/apply-template", messages=ASK, **body)["prompt"] == f"Q {seen}"


@pytest.mark.parametrize("off", ["no_think", "none"])
def test_on_chooses_an_effort_if_the_template_waits_for_one(render, off):
    source = "{% set e = reasoning_effort | default('OFF') %}"
    source += "{{ e if e in ('OFF', 'low', 'high') else raise_exception('No') }}"
    on, low = {"enable_thinking": True}, {"reasoning_effort": "low"}
    chosen = {}, on, on | low, {"enable_thinking": False} | low
    assert render(source.replace("OFF", off), *chosen) == [off, "high", "low", off]


ALWAYS = "{% for m in messages %}{{ m.content }}{% endfor %}{# </think> #}<think>"
THOUGHT, TAGS = "abcdef</think>Answer", ["<think>", "</think>"]
OFF = [("--reasoning", "off"), ("--reasoning-effort", "none")]


@pytest.mark.parametrize("flags", [(), *OFF])
def test_flags_and_requests_stop_a_model_that_always_thinks(build_dir, flags):
    with saying(build_dir, ALWAYS, THOUGHT, {"messages": ASK}, *flags, added=TAGS) as server:
        for body, thinks in [
            ({}, not flags),
            ({"reasoning": {"max_tokens": -1}}, not flags),
            ({"reasoning": {"max_tokens": 0}}, False),
            ({"reasoning_effort": "none"}, False),
            ({"enable_thinking": False}, not flags),
            ({"enable_thinking": "true"}, True),
            ({"reasoning_effort": "low"}, True),
            ({"thinking": {"type": "auto"}}, True),
            ({"chat_template_kwargs": {"enable_thinking": True}}, True),
        ]:
            answer = server.post("/v1/chat/completions", messages=ASK, temperature=0, **body)
            assert (
                "abcdef" in str(answer["choices"][0]["message"].get("reasoning_content"))
            ) == thinks
        unasked = server.post("/v1/messages", messages=ASK, temperature=0, max_tokens=30)
        assert (unasked["content"][0].get("thinking") == "abcdef") == (not flags)


@pytest.mark.parametrize("flags", [(), *OFF])
def test_run_stops_it_too(quern, tmp_path, flags):
    model = write_puppet(tmp_path / "m.gguf", ALWAYS, says=THOUGHT, start=2, added=TAGS)
    out = quern("run", model, "-p", "Q", "-st", "--temp", "0", *flags).out
    assert ("abcdef" in out) == (not flags)
