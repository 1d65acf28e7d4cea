from dataclasses import fields

import pytest

from gateway.prompt.repairs.quirks import Quirks, probe_quirks
from gateway.prompt.template import ChatTemplate
from tests.support.templates import ALTERNATING, CHANNELS, CHATML, DEMANDS_REASONING, TWO_ROLES

EVERYTHING = "{{ tools | tojson }}{{ messages | tojson }}"


def quirks_of(source):
    return probe_quirks(ChatTemplate(source, {"bos_token": "<s>", "eos_token": "</s>"}).render)


def refused(quirks):
    return {
        field.name for field in fields(quirks) if field.default is True and not getattr(quirks, field.name)
    }


def test_a_template_that_takes_everything():
    assert quirks_of(EVERYTHING) == Quirks()
    assert Quirks(developer_role=True).describe() == []
    assert quirks_of(CHATML) == Quirks(reasoning_field="reasoning_content")


def test_nothing_is_learnt_from_a_template_that_refuses_everything():
    assert quirks_of("{{ raise_exception('No.') }}") == Quirks()


def test_a_template_whose_turns_alternate():
    quirks = quirks_of(ALTERNATING)
    assert refused(quirks) == {
        *("several_system_messages", "late_system_messages", "assistant_first"),
        *("repeated_users", "repeated_assistants", "user_after_result", "empty_assistant"),
        *("stray_results", "text_beside_calls"),
    }
    assert (quirks.id_shape, quirks.reasoning_field) == ("nine_characters", None)


def test_a_template_that_drops_what_it_does_not_know():
    quirks = quirks_of(CHANNELS)
    assert refused(quirks) == {
        *("other_roles", "several_system_messages", "late_system_messages"),
        *("stray_results", "parallel_calls", "text_beside_calls"),
    }
    assert quirks.reasoning_field == "thinking"
    assert {"tool_no_description", "schema_type_list", "schema_boolean"} <= quirks.tool_faults


def test_a_template_that_knows_no_tools_is_described():
    description = " ".join(quirks_of(TWO_ROLES).describe())
    assert "never prints calls" in description
    assert "never prints tools" in description


@pytest.mark.parametrize(
    ("source", "quirk"),
    [
        ("{{ messages | sort(attribute='role') | selectattr('role', 'eq', 'system') | list }}"
         "{{ messages | rejectattr('role', 'eq', 'system') | list }}{{ tools }}", "late_system_messages"),
        ("{{ tools }}user: {{ messages[0].content }}{{ messages[1:] }}", "assistant_first"),
        ("{{ (messages | selectattr('role', 'eq', 'user') | first).role }}" + EVERYTHING, "no_user"),
    ],
)  # fmt: skip
def test_quirks_that_lose_no_text(source, quirk):
    assert refused(quirks_of(source)) == {quirk}


@pytest.mark.parametrize(
    ("header", "knows"),
    [
        ("message.role", False),
        ("message.role | upper", False),
        ("'A developer says: ' + message.role", False),
        ("message.role if message.role in ('system', 'assistant', 'tool') else 'user'", False),
        ("'system' if message.role == 'developer' and loop.first else message.role", False),
        ("'system' if message.role == 'developer' else message.role", True),
        ("message.role if message.role in ('system', 'developer', 'assistant', 'tool') else 'user'", True),
    ],
)
def test_printing_the_developer_role_is_not_knowing_it(header, knows):
    source = "{% for message in messages %}<{{ " + header + " }}>{{ message.content }}{% endfor %}"
    assert quirks_of(source).developer_role is knows


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content", "thinking"])
@pytest.mark.parametrize("turns", ["message.role == 'assistant'", "message.tool_calls"])
def test_a_demand_for_reasoning_is_not_taken_for_other_quirks(field, turns):
    source = DEMANDS_REASONING.replace("message.role == 'assistant'", turns)
    quirks = quirks_of(source.replace("reasoning_content", field))
    assert quirks == Quirks(no_reasoning=False, reasoning_field=field)


def test_refused_efforts_are_learnt_though_only_thinking_checks_them():
    check = """{% set effort = reasoning_effort | default('xhigh') %}
        {% if enable_thinking and effort not in ('low', 'medium', 'xhigh') %}
        {{ raise_exception('No such effort.') }}{% endif %}"""
    quirks = quirks_of(check + EVERYTHING)
    assert quirks == Quirks(refused_efforts=("none", "no_think", "minimal", "high", "max"))
    assert "minimal, high, max" in quirks.describe()[-1]


def test_a_template_that_tells_results_apart_by_id():
    source = """{{ tools }}{% set seen = [] %}
    {% for message in messages if message.tool_call_id not in seen %}
        {{ message }}{% if message.role == 'tool' %}{{ seen.append(message.tool_call_id) }}{% endif %}
    {% endfor %}"""
    assert refused(quirks_of(source)) == {"repeated_ids", "stray_results"}


def test_a_template_that_writes_kimi_ids_itself():
    source = """{% for message in messages %}{{ message }}{% for call in message.tool_calls %}
        functions.{{ call.function.name }}:{{ loop.index0 }}{% endfor %}{% endfor %}"""
    quirks = quirks_of(source)
    assert (quirks.id_shape, quirks.numbers_calls_per_turn) == ("kimi", True)


@pytest.mark.parametrize(
    "source", [EVERYTHING, CHATML, ALTERNATING, CHANNELS, TWO_ROLES, DEMANDS_REASONING], ids=range(6)
)
def test_probes_are_few(source):
    template, renderings = ChatTemplate(source, {"bos_token": "", "eos_token": ""}), []

    def render(conversation, *, add_generation_prompt=True):
        renderings.append(conversation)
        return template.render(conversation, add_generation_prompt=add_generation_prompt)

    probe_quirks(render)
    assert len(renderings) < 70
