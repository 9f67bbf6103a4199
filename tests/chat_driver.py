"""Asks tests/drivers/chat.c, and renders as transformers does."""

import json

from transformers.utils.chat_template_utils import _compile_jinja_template


def reference_text(template, **variables):
    return _compile_jinja_template(template).render(**variables)


def request(template=None, **members):
    """Without `messages`, the template is rendered with `variables` alone."""
    as_json = {k: v if isinstance(v, bool | str) else json.dumps(v) for k, v in members.items()}
    return {"template": template, **as_json}


def ask(run, build_dir, source, requests):
    lines = run(build_dir / "tests/chat", source, stdin=json.dumps(requests)).raw.splitlines()
    assert len(lines) == len(requests)
    return [json.loads(line.decode(errors="surrogateescape")) for line in lines]
