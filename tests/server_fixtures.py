"""What the server's tests share: a template with tools and reasoning, and requests for it.

A random model writes noise, so a required tool, a schema or a grammar gives its replies a shape.
"""

from server_process import serving

TEMPLATE = """
{%- if tools %}<|im_start|>system
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}Call one as <tool_call>
{"name": NAME, "arguments": OBJECT}
</tool_call><|im_end|>
{% endif %}
{%- for m in messages %}
{%- if m.role == 'system' and not loop.first %}{{ raise_exception('late') }}{% endif %}
{{- '<|im_start|>' + m.role + '\\n' }}
{%- if m.reasoning_content %}<think>
{{ m.reasoning_content + '\\n</think>\\n\\n' }}{% endif %}
{{- m.content or '' }}
{%- for call in m.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if reasoning_effort %}({{ reasoning_effort }}){% endif %}
{{- '<think>\\n' if enable_thinking else '<think></think>' }}{% endif %}"""

CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Århus", "東京"]}, "metric": {"type": "boolean"}},
    "required": ["city", "metric"],
    "additionalProperties": False,
}
FUNCTIONS = [
    {"name": "weather", "description": "The weather", "parameters": CITY},
    {"name": "clock", "description": "The time", "parameters": CITY},
]
TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
HELLO = [{"role": "user", "content": "Hello"}]
END_TOKEN = 284
VOCABULARY = 512


def chat_server(build_dir, model, *flags):
    return serving(build_dir, model, "--chat-template", TEMPLATE, "--reasoning", "off", *flags)


def prompt_of(server, messages, **more):
    return server.post("/apply-template", messages=messages, **more)["prompt"]


def text_of(server, messages, **more):
    answer = server.post("/v1/chat/completions", messages=messages, **more)
    return answer["choices"][0]["message"]["content"]
