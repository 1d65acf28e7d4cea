import json

import pytest

from gateway.embedded import embedded_server
from gateway.embedded.template import with_tools
from gateway.prompt.clean import Conversation
from gateway.prompt.template import ChatTemplate
from tests.support.checkpoints import ask, write_checkpoint

PLAIN = (
    "{% if messages[0].role != 'system' %}(I have no tools.){% endif %}"
    "{% for message in messages %}[{{ message.role }}]{{ message.content }}[end]{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
NO_SYSTEM_ROLE = (
    "{% for message in messages %}"
    "{% if message.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('Take turns') }}"
    "{% endif %}[{{ message.role }}]{{ message.content }}[end]{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "<é>", "parameters": PARAMETERS}}
]


def call(city):
    arguments = json.dumps({"city": city, "days": [1, 2.5, None]})
    return {"id": city, "type": "function", "function": {"name": "weather", "arguments": arguments}}


HISTORY = [
    {"role": "system", "content": "Be brief. {{ 1 + 1 }}"},
    {"role": "user", "content": "Weather in Zürich and Rome?"},
    {"role": "assistant", "content": "Looking.", "tool_calls": [call("Zürich"), call("Rome")]},
    {"role": "tool", "tool_call_id": "Zürich", "content": "Snow"},
    {"role": "tool", "tool_call_id": "Rome", "content": "Sun"},
    {"role": "assistant", "content": "Mixed."},
    {"role": "user", "content": "Thanks."},
]
REJECTED = [*HISTORY[:3], {"role": "tool", "tool_call_id": "rejected_1", "content": "No Snow."}]


def render(template, messages, tools=TOOLS, **options):
    return ChatTemplate(template).render(Conversation(messages, tools), **options)


def test_a_template_that_prints_tools_is_left_alone():
    own = "{{ tools | tojson }}" + PLAIN
    assert with_tools(own) == own


def test_without_tools_the_prompt_is_the_models_own():
    for messages in HISTORY[:2], HISTORY[1:2]:
        assert render(with_tools(PLAIN), messages, []) == render(PLAIN, messages, [])


def test_tools_calls_and_results_are_printed_in_the_models_own_turns():
    system, _, calls, results, *_ = render(with_tools(PLAIN), HISTORY).split("[end]")
    assert system.startswith("[system]Be brief. {{ 1 + 1 }}\n\n")
    assert json.dumps(TOOLS, ensure_ascii=False) in system
    assert calls == (
        '[assistant]Looking.<tool_call>[{"name": "weather", "arguments": {"city": "Zürich", '
        '"days": [1, 2.5, null]}}, {"name": "weather", "arguments": {"city": "Rome", '
        '"days": [1, 2.5, null]}}]</tool_call>'
    )
    assert results.startswith("[user]The function returned: Snow\nThe function returned: Sun\n")


def test_a_retry_asks_for_a_call_and_not_for_an_answer():
    prompt = render(with_tools(PLAIN), REJECTED)
    assert prompt.endswith("[user]The call was rejected: No Snow.\nMake a corrected call.[end][assistant]")


def test_a_schema_from_pydantic_is_printed_with_its_type_first():
    schema = {"properties": PARAMETERS["properties"], "title": "Args", "type": "object"}
    tools = [{"type": "function", "function": TOOLS[0]["function"] | {"parameters": schema, "strict": True}}]
    assert render(with_tools(PLAIN), HISTORY, tools) == render(with_tools(PLAIN), HISTORY, TOOLS)


def test_each_prompt_extends_the_one_before_so_the_prefix_cache_hits():
    first, second, third = (render(with_tools(PLAIN), HISTORY[:end]) for end in (2, 5, 7))
    assert second.startswith(first)
    assert third.startswith(second)


@pytest.mark.parametrize("own", [PLAIN, NO_SYSTEM_ROLE, None], ids=["plain", "no system role", "none"])
def test_llama_cpp_and_jinja2_render_the_same_prompt(folder, own):
    write_checkpoint(folder, chat_template=own)
    with embedded_server(str(folder)) as server:
        for messages in HISTORY, HISTORY[1:5], REJECTED:
            body = {"messages": messages, "tools": TOOLS, "tool_choice": "none"}
            prompt = ask(server, "/apply-template", body)["prompt"]
            assert prompt == render(server.chat_template, messages)
            assert all(text in prompt for text in ("<é>", "Weather in Zürich", "Snow"))
