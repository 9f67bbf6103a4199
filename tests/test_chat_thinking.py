"""The variables that ask a template to think, from the library, `run` and the server."""

import pytest
from chat_driver import ask, request
from puppet import serving_puppet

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
