"""What each protocol may have in a history or among its tools, read back from the prompt."""

import json

import pytest
from puppet import saying, serving_puppet
from server_fixtures import HELLO, TEMPLATE

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
PIXEL = {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}
# Not every protocol can ask for its prompt, so `shows` has the template put it in an error.
SHOWING = (
    "{% set all %}{% for t in tools or [] %}{{ t.function | tojson }}{% endfor %}"
    "{% for m in messages %}|{{ m.role }}:{{ m.content }}{% for c in m.tool_calls %}"
    "{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}{% endfor %}{% endset %}"
    "{{ all }}{{ raise_exception(all) if shows }}"
)


@pytest.fixture(scope="module")
def server(build_dir):
    with serving_puppet(build_dir, SHOWING) as server:
        yield server


@pytest.fixture
def prompt(server):
    def prompt_of(path, **body):
        answer = server.request(path, {**body, "chat_template_kwargs": {"shows": True}})
        return answer.json["error"]["message"].partition("template: '")[2][:-1]

    return prompt_of


def test_anthropics_hosted_tools_stay_in_the_history(prompt):
    found = {"type": "web_search_result", "title": "T", "url": "U", "encrypted_content": "E"}
    said = [
        {"type": "redacted_thinking", "data": "E"},
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": [found]},
        {"type": "text", "text": "A", "citations": [{"cited_text": "C"}]},
    ]
    messages = [*HELLO, {"role": "assistant", "content": said}, {"role": "user", "content": []}]
    assert prompt(MESSAGES, messages=messages) == (
        '|user:Hello|assistant:web_search{"query": "q"}|tool:title: T\nurl: U|assistant:A|user:'
    )


def test_anthropics_documents_keep_their_titles(prompt):
    text = {"type": "text", "media_type": "text/plain", "data": "D"}
    blocks = [
        {"type": "document", "title": "T", "context": "C", "source": text},
        {"type": "search_result", "source": "S", "content": [{"type": "text", "text": "R"}]},
        {"type": "document", "title": "PDF", "source": {"type": "url", "url": "a.pdf"}},
        {"type": "image", "source": PIXEL},
    ]
    content = [{"type": "tool_result", "tool_use_id": "c", "content": blocks}]
    assert prompt(MESSAGES, messages=[{"role": "user", "content": content}]) == (
        "|tool:title: T\ncontext: C\nD\nsource: S\nR\ntitle: PDF\n"
        "[There is a file here, which you cannot see: you read only text.]\n"
        "[There is an image here, which you cannot see: you read only text.]"
    )


def test_a_system_message_may_last_only_until_the_users_next(prompt):
    passing = {"role": "system", "content": "S", "clear_at": "next_user_message"}
    messages = [*HELLO, passing, *HELLO, passing, {"role": "system", "output_config": {}}]
    assert prompt(MESSAGES, messages=messages) == "|user:Hello|user:Hello|system:S"


@pytest.mark.parametrize(
    ("items", "seen"),
    [
        (
            [{"type": "web_search_call", "id": "w", "status": "failed", "action": {"query": "q"}}],
            '|assistant:web_search{"action": {"query": "q"}}|tool:status: failed',
        ),
        (
            [
                {
                    "type": "mcp_call",
                    "server_label": "s",
                    "name": "f",
                    "arguments": "{}",
                    "output": "R",
                }
            ],
            "|assistant:s__f{}|tool:R",
        ),
        (
            [
                {"type": "local_shell_call", "call_id": "a", "action": {"command": ["ls"]}},
                {"type": "shell_call", "call_id": "b", "action": {}},
                {"type": "shell_call_output", "call_id": "b", "output": [{"stdout": "B"}]},
                {"type": "local_shell_call_output", "id": "a", "output": "A"},
            ],
            '|assistant:local_shell{"action": {"command": ["ls"]}}shell{"action": {}}'
            "|tool:A|tool:stdout: B",
        ),
        (
            [
                {"type": "apply_patch_call", "call_id": "a", "operation": {"path": "p"}},
                {"type": "apply_patch_call_output", "call_id": "a", "status": "failed"},
            ],
            '|assistant:apply_patch{"operation": {"path": "p"}}|tool:Error:',
        ),
        (
            [{"type": "computer_call_output", "output": {"type": "computer_screenshot"}}],
            "|tool:[There is an image here, which you cannot see: you read only text.]",
        ),
        (
            [{"type": "image_generation_call", "id": "i", "result": PIXEL["data"]}],
            "|assistant:image_generation{}"
            "|tool:[There is an image here, which you cannot see: you read only text.]",
        ),
        (
            [{"type": "mcp_approval_response", "approve": False}],
            "|user:event: mcp_approval_response\napprove: false",
        ),
        (
            [{"type": "compaction", "encrypted_content": "E"}],
            "|user:event: compaction\n[Its content is encrypted, and you cannot read it.]",
        ),
    ],
)
def test_each_type_of_item_is_shown(prompt, items, seen):
    assert prompt(RESPONSES, input=items) == seen


def test_what_is_said_of_a_tool_reaches_the_model(prompt):
    space = {"type": "namespace", "name": "n", "description": "N", "tools": [{"name": "f"}]}
    found = {"type": "tool_search_output", "call_id": "c", "tools": [space, {"name": "g"}]}
    text = prompt(RESPONSES, input=[found], tools=[space])
    assert text.count('{"name": "n__f", "description": "N\\n"') == text.count('{"name": "g"') == 1
    tool = {"name": "f", "input_schema": {}, "input_examples": [{"a": 1}]}
    assert 'Examples: [{\\"a\\":1}]' in prompt(MESSAGES, messages=HELLO, tools=[tool])


@pytest.mark.parametrize(
    ("path", "more", "ignored"),
    [
        (CHAT, {"store": False, "metadata": {"a": "b"}}, None),
        (RESPONSES, {"include": ["reasoning.encrypted_content"], "truncation": "disabled"}, None),
        (
            RESPONSES,
            {
                "tools": [{"type": "web_search"}, {"type": "web_search_preview"}],
                "truncation": "auto",
            },
            "tools.web_search, truncation",
        ),
        (RESPONSES, {"reasoning": {"summary": "auto"}}, "reasoning.summary"),
        (MESSAGES, {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "tools.bash"),
        (MESSAGES, {"context_management": {"edits": []}}, "context_management"),
    ],
)
def test_what_is_not_honoured_is_named(server, path, more, ignored):
    answer = server.request(path, {"messages": HELLO, "input": HELLO, **more})
    assert (answer.status, answer.headers["Quern-Ignored"]) == (200, ignored)


@pytest.mark.parametrize(
    ("path", "more", "cause"),
    [
        (CHAT, {"tools": [{"type": "fucntion", "function": {"name": "f"}}]}, "'fucntion'"),
        (RESPONSES, {"tools": [{"type": "web_searcher"}]}, "'web_searcher'"),
        (CHAT, {"function_call": {"name": "f"}}, "'tool_choice'"),
        (RESPONSES, {"input": [{"id": "msg_1"}]}, "'item_reference'"),
        (RESPONSES, {"input": [*HELLO, {"type": "compaction_trigger"}]}, "'compaction_trigger'"),
        (MESSAGES, {"thread": {"type": "continue"}}, "'thread'"),
        (MESSAGES, {"thinking": {"type": "disable"}}, "'thinking'"),
    ],
)
def test_what_an_answer_cannot_go_without_is_refused(server, path, more, cause):
    answer = server.request(path, {"messages": HELLO, "input": HELLO, **more})
    assert answer.status == 400 and cause in answer.json["error"]["message"]


def test_a_last_reply_need_not_be_continued(build_dir):
    messages = [*HELLO, {"role": "assistant", "content": "A"}]
    with serving_puppet(build_dir, TEMPLATE) as server:
        answer = server.post("/apply-template", messages=messages, continue_final_message=False)
    assert "A<|im_end|>\n<|im_start|>assistant" in answer["prompt"]


def test_a_custom_tools_call_has_chats_own_form(build_dir):
    custom = {"name": "patch", "input": 'a "b"\n'}
    call = json.dumps({"name": "patch", "arguments": {"input": custom["input"]}})
    tools = [{"type": "custom", "custom": {"name": "patch"}}]
    body = {"model": "any", "messages": HELLO, "tools": tools, "reasoning_effort": "none"}
    says = f"<tool_call>\n{call}\n</tool_call>"
    with saying(build_dir, TEMPLATE, says, body) as server, server.openai() as client:
        plain = client.chat.completions.create(**body, temperature=0)
        events = server.request(CHAT, body | {"temperature": 0, "stream": True}).events
    chunks = [event["choices"][0]["delta"] for event in events if isinstance(event, dict)]
    deltas = [each for chunk in chunks for each in chunk.get("tool_calls", [])]
    [made] = plain.choices[0].message.tool_calls
    assert (made.type, made.custom.model_dump()) == ("custom", custom)
    assert (deltas[0]["type"], deltas[0]["custom"]["name"]) == ("custom", "patch")
    assert "".join(delta["custom"]["input"] for delta in deltas) == custom["input"]


def test_a_gemma_without_a_template_keeps_its_own_turn_markers(build_dir):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Go."}]
    with serving_puppet(build_dir, None, control=["<start_of_turn>", "<end_of_turn>"]) as server:
        prompt = server.post("/apply-template", messages=messages)["prompt"]
    assert prompt == "<start_of_turn>user\nBe brief.\n\nGo.<end_of_turn>\n<start_of_turn>model\n"
