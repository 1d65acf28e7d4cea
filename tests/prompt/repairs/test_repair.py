import copy
import re
import sys
import tracemalloc
from itertools import permutations
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings

from gateway.prompt.repairs.quirks import Quirks, probe_quirks
from gateway.prompt.repairs.repair import repair
from gateway.prompt.template import ChatTemplate
from tests.support import templates
from tests.support.histories import histories, tool_lists
from tests.support.labels import REPAIR_KINDS
from tests.support.prompts import assistant, call, conversation, result, system, tool, user
from tests.support.templates import DEMANDS_REASONING

A, B = call("a", port="Brest"), call("b", port="Cork")
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
DEVELOPER = {"role": "developer", "content": "d"}


def refusing(shapes):
    return Quirks(**{"developer_role": True} | dict.fromkeys(shapes.split(), False))


# What the template cannot take, the messages, what they become, and what is counted.
CASES = [
    ("developer_role", [DEVELOPER], [system("d")], {"developer_as_system": 1}),
    (
        "developer_role",
        [system("a"), DEVELOPER, user("b"), DEVELOPER],
        [system("a\n\nd"), user("b"), system("d")],
        {"developer_as_system": 2, "system_merged": 1},
    ),
    (
        "late_system_messages",
        [assistant("", A), result("a", "x"), system("y"), DEVELOPER],
        [assistant("", A), result("a", "x\n\ny\n\nd")],
        {"system_in_result": 2},
    ),
    (
        "system_role",
        [assistant("", A), result("a", [IMAGE]), system("y")],
        [assistant("", A), result("a", [IMAGE, {"type": "text", "text": "y"}])],
        {"system_in_result": 1},
    ),
    (
        "no_reasoning",
        [assistant("a"), assistant("b", reasoning="r")],
        [assistant("a", reasoning="", reasoning_content="", thinking=""), assistant("b", reasoning="r")],
        {"reasoning_added": 1},
    ),
    ("several_system_messages", [system("a"), DEVELOPER], [system("a\n\nd")], {"system_merged": 1}),
    (
        "late_system_messages",
        [system("a"), user("b"), system("c")],
        [system("a"), user("b"), user("c")],
        {"system_as_user": 1},
    ),
    (
        "system_role repeated_users",
        [system("a"), user("b")],
        [user("a\n\nb")],
        {"system_as_user": 1, "users_merged": 1},
    ),
    ("other_roles", [{"role": "critic", "content": "a"}], [user("a")], {"role_as_user": 1}),
    (
        "repeated_users",
        [user("a"), user([IMAGE])],
        [user([{"type": "text", "text": "a"}, IMAGE])],
        {"users_merged": 1},
    ),
    (
        "repeated_assistants",
        [assistant("a", reasoning="x"), assistant("b", A, reasoning="y")],
        [assistant("a\n\nb", A, reasoning="x\n\ny")],
        {"assistants_merged": 1},
    ),
    (
        "assistant_first",
        [system("a"), assistant("b")],
        [system("a"), user("Continue."), assistant("b")],
        {"user_added": 1},
    ),
    ("no_user", [system("a")], [system("a"), user("Continue.")], {"user_added": 1}),
    (
        "user_after_result",
        [assistant("", A), result("a", "x"), user("b")],
        [assistant("", A), result("a", "x"), assistant("OK."), user("b")],
        {"assistant_added": 1},
    ),
    (
        "empty_assistant",
        [assistant(), user("a"), assistant()],
        [user("a"), assistant()],
        {"empty_turn_dropped": 1},
    ),
    ("tool_role", [assistant("", A), result("a", "x")], [assistant("", A), user("x")], {"result_as_user": 1}),
    (
        "stray_results",
        [assistant("", A), result("z", "x"), result("a", "y")],
        [assistant("", A), result("a", "y"), user("x")],
        {"result_as_user": 1, "results_ordered": 1},
    ),
    (
        "parallel_calls",
        [assistant("t", A, B), result("a", "x"), result("b", "y")],
        [assistant("t", A), result("a", "x"), assistant("", B), result("b", "y")],
        {"calls_split": 1},
    ),
    (
        "text_beside_calls",
        [assistant("t", A, reasoning="r"), assistant("\n", B)],
        [assistant("t"), assistant("", A, reasoning="r"), assistant("", B)],
        {"text_split": 1, "blank_text_dropped": 1},
    ),
    (
        "text_beside_calls repeated_assistants assistant_first",
        [assistant("t", A)],
        [user("Continue."), assistant("t"), user("Continue (2)."), assistant("", A)],
        {"text_split": 1, "user_added": 2},
    ),
    ("prints_calls", [assistant("", A, B)], [assistant("", A, B)], {"calls_not_printed": 2}),
]


@pytest.mark.parametrize(
    ("refused", "messages", "expected", "counts"), CASES, ids=[case[0] for case in CASES]
)
def test_each_repair(refused, messages, expected, counts):
    asked = conversation(*messages)
    repaired = repair(asked, refusing(refused))
    assert (repaired.messages, repaired.repairs) == (expected, counts)
    if "results_ordered" not in counts:
        assert repair(asked, refusing("")) == asked


def test_an_unknown_template_gets_no_developer_role():
    assert repair(conversation(DEVELOPER), Quirks()).messages == [system("d")]


@pytest.mark.parametrize("order", list(permutations("abcz")), ids="".join)
def test_results_are_put_in_call_order_for_any_template(order):
    turn = assistant("", *map(call, "cab"))
    repaired = repair(conversation(turn, *(result(name, name) for name in order)), Quirks())
    assert repaired.messages == [turn, *(result(name, name) for name in "cabz")]
    assert repaired.repairs["results_ordered"] == (order != tuple("cabz"))


def test_results_of_calls_that_share_an_id_keep_their_order():
    asked = conversation(assistant("", A, B, A), result("b", "2"), result("a", "1"), result("a", "3"))
    assert [message["content"] for message in repair(asked, Quirks()).messages[1:]] == ["1", "2", "3"]


def test_a_system_message_joins_the_result_that_ends_up_last():
    asked = conversation(assistant("", A, B), result("b", "y"), result("a", "x"), system("z"))
    repaired = repair(asked, refusing("late_system_messages"))
    assert repaired.messages[1:] == [result("a", "x"), result("b", "y\n\nz")]


@pytest.mark.parametrize(
    ("taken", "wanted", "used"),
    [
        ("low medium xhigh", "high", "xhigh"),
        ("low medium xhigh", "minimal", "low"),
        ("low medium xhigh", "medium", "medium"),
        ("low medium high", "max", "high"),
        ("low medium high", "none", "low"),
        ("no_think low high", "none", "no_think"),
        ("none high", "minimal", "high"),
        ("none", "low", None),
        ("low", "its own", "its own"),
        ("low", ["not text"], ["not text"]),
    ],
)
def test_the_nearest_effort_that_the_template_takes_is_used(taken, wanted, used):
    check = f"{{{{ 1 / (reasoning_effort is undefined or reasoning_effort in {taken.split()}) }}}}"
    quirks = probe_quirks(ChatTemplate(check + templates.CHATML).render)
    asked = conversation(user("a"), reasoning_effort=wanted)
    repaired = repair(asked, quirks)
    assert repaired.options.get("reasoning_effort") == used
    assert repaired.repairs["reasoning_effort"] == (used != wanted)
    assert asked.options["reasoning_effort"] == wanted


def work_of(asked, quirks):
    """Lines run plus bytes allocated, since one line can copy all that came before."""
    work = held = 0

    def count(frame, event, argument):
        nonlocal work, held
        now, peak = tracemalloc.get_traced_memory()
        work += 1 + max(peak - held, 0)
        held = now
        tracemalloc.reset_peak()
        return count

    tracer = sys.gettrace()
    tracemalloc.start()
    sys.settrace(count)
    try:
        repair(asked, quirks)
    finally:
        sys.settrace(tracer)
        tracemalloc.stop()
    return work


TEXT = "x" * 1000
# What the template cannot take, and `n` messages of that shape.
RUNS = {
    "users": ("repeated_users", lambda n: [user(TEXT)] * n),
    "images": ("repeated_users", lambda n: [user([IMAGE] * 100), user("a")] * n),
    "fields": ("repeated_users", lambda n: [user("a") | {f"field{i}": 1} for i in range(n)]),
    "systems": ("several_system_messages", lambda n: [system(TEXT)] * n),
    "thoughts": ("repeated_assistants", lambda n: [assistant("a", reasoning=TEXT)] * n),
    "reminders": (
        "late_system_messages",
        lambda n: [assistant("", A), result("a", "x"), *[system(TEXT)] * n],
    ),
    "strays": ("stray_results repeated_users", lambda n: [result("a", TEXT)] * n),
    "one id": ("repeated_ids parallel_calls", lambda n: [assistant("", *[A] * n), *[result("a", "x")] * n]),
}


@pytest.mark.parametrize(("refused", "run"), RUNS.values(), ids=RUNS)
def test_work_grows_no_faster_than_the_conversation(refused, run):
    short, long = (work_of(conversation(*run(n)), refusing(refused)) for n in (100, 400))
    assert long < 6 * short


def test_counts_are_added_to_those_of_cleaning():
    repaired = repair(conversation(user(None), tools=[tool()]), Quirks(prints_tools=False))
    assert repaired.repairs == {"null_content": 1, "tools_not_printed": 1}


def test_reasoning_is_also_put_where_the_template_reads_it():
    asked = conversation(assistant("a", reasoning_content="r"))
    repaired = repair(asked, Quirks(reasoning_field="thinking"))
    assert repaired.messages == [assistant("a", reasoning="r", thinking="r")]
    assert repair(asked, Quirks(reasoning_field=None)).repairs == {"reasoning_not_printed": 1}


def ids_after(quirks, *turns):
    """The ids of calls, which must be those of their results too."""
    messages = []
    for ids in turns:
        messages += [assistant("", *map(call, ids)), *(result(call_id, "x") for call_id in ids)]
    repaired = repair(conversation(*messages), quirks).messages
    ids = [past["id"] for message in repaired for past in message.get("tool_calls", ())]
    assert ids == [message["tool_call_id"] for message in repaired if message["role"] == "tool"]
    return ids


def test_nine_character_ids():
    quirks = Quirks(id_shape="nine_characters")
    ids = ids_after(quirks, ["abcDEF123", "call_1_tide_table"], ["call_2_tide_table", "call_1234", "\ud83c"])
    assert ids[0] == "abcDEF123"
    assert len({call_id for call_id in ids if re.fullmatch("[A-Za-z0-9]{9}", call_id)}) == 5
    assert ids_after(quirks, ["call_1_tide_table"]) == [ids[1]]


def test_kimi_ids():
    turns = (["a", "b"], ["functions.get_tide:7", "a"])
    numbers = [
        call_id.removeprefix("functions.get_tide:") for call_id in ids_after(Quirks(id_shape="kimi"), *turns)
    ]
    assert numbers == ["0", "1", "7", "3"]
    per_turn = ids_after(Quirks(id_shape="kimi", numbers_calls_per_turn=True), *turns)
    assert per_turn == ["functions.get_tide:0", "functions.get_tide:1"] * 2


def test_repeated_ids():
    ids = ids_after(Quirks(repeated_ids=False), ["a", "a"], ["a"])
    assert ids[0] == "a"
    assert len(set(ids)) == 3


@pytest.mark.parametrize(
    ("kind", "schema", "adapted"),
    [
        ("schema_type_list", {"type": ["string", "null"]}, {"anyOf": [{"type": "string"}, {"type": "null"}]}),
        ("schema_null_type", {"type": "null"}, {"enum": [None]}),
        ("schema_boolean", True, {}),
        ("schema_tuple", {"items": [{}]}, {"items": {"anyOf": [{}]}}),
        ("schema_no_type", {"$ref": "#"}, {"$ref": "#", "type": "object"}),
        ("schema_no_items", {"type": "array"}, {"type": "array", "items": {}}),
        ("schema_no_properties", {"type": "object"}, {"type": "object", "properties": {}}),
        ("schema_no_required", {"type": "object"}, {"type": "object", "required": []}),
        ("schema_default", {"enum": [1], "default": 1}, {"enum": [1], "default": "1"}),
        ("schema_null_description", {"description": None}, {"description": ""}),
        ("schema_no_description", {}, {"description": ""}),
    ],
)
def test_each_schema_repair(kind, schema, adapted):
    # A property that is named like a keyword is not one.
    repaired = repair(
        conversation(user("a"), tools=[tool(items=schema)]), Quirks(tool_faults=frozenset({kind}))
    )
    assert (repaired.tools, repaired.repairs) == ([tool(items=adapted)], {kind: 1})


def test_a_tool_that_is_not_a_function_is_dropped_only_if_it_cannot_be_printed():
    asked = conversation(user("a"), tools=[{"type": "web_search"}, tool()])
    assert repair(asked, Quirks(tool_faults=frozenset({"schema_boolean"}))).tools == asked.tools
    assert repair(asked, Quirks(tool_faults=frozenset({"tool_type_dropped"}))).tools == [tool()]


TEMPLATES = [
    ChatTemplate(source, {"bos_token": "<s>", "eos_token": "</s>"})
    for source in (
        templates.CHATML,
        templates.ALTERNATING,
        templates.CHANNELS,
        templates.TWO_ROLES,
        DEMANDS_REASONING,
    )
]
MODELS = [(template, probe_quirks(template.render)) for template in TEMPLATES]
QUICK = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


@QUICK
@given(histories(), tool_lists())
def test_anything_renders_with_all_its_text_and_is_left_unmodified(messages, tools):
    asked = conversation(*messages, tools=tools)
    before = copy.deepcopy(asked)
    for template, quirks in MODELS:
        repaired = repair(asked, quirks)
        prompt = template.render(repaired)
        assert all(message["content"].strip() in prompt for message in messages)
        assert set(repaired.repairs - asked.repairs) <= REPAIR_KINDS
    assert asked == before


@QUICK
@given(histories(), histories())
def test_later_messages_do_not_change_how_earlier_ones_are_repaired(earlier, later):
    earlier = [*earlier, user("Now")]
    for _, quirks in MODELS:
        first = repair(conversation(*earlier), quirks).messages
        second = repair(conversation(*earlier, assistant("Then"), *later), quirks).messages
        assert second[: len(first)] == first


def test_the_manual_names_every_kind():
    page = (Path(__file__).parents[3] / "docs" / "prompts.md").read_text(encoding="utf-8")
    assert {kind for kind in REPAIR_KINDS if f"`{kind}`" not in page} == set()
