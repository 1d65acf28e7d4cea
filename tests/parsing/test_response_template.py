"""The `hf` format. Where transformers' own parser and the reply rules agree, it is the oracle."""

import json
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.errors import SetupError
from gateway.parsing.choose import choose_syntax
from gateway.parsing.engine import OutputParser
from gateway.parsing.reading import Expectation
from gateway.parsing.response_template.patterns import BLOCK
from tests.support.samples import BREW, POUR, RESPONSE_TEMPLATE, TOOLS, WRITERS, Turn, read

AS_CALL = {"type": "function", "function": "{content}"}
NAMED = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}
XML = WRITERS["qwen3_coder"].calls


def template(**fields):
    return {"start_anchor": "<|assistant|>", "fields": fields}


def with_calls(**field):
    calls = {"open_pattern": r"<call (?P<name>\w+)>", "close": "</call>", "repeats": True, "transform": NAMED}
    return template(content={}, tool_calls=calls | field)


HERMES = template(
    thinking={"open": ["<think>", "<think>!"], "close": "</think>"},
    content={"close_pattern": r"<\|end\|>\s*"},
    tool_calls={
        "open": "<tool_call>",
        "close": "</tool_call>",
        "repeats": True,
        "content": "json",
        "transform": AS_CALL,
    },
)
HARMONY = template(
    thinking={"open": "<|channel|>analysis<|message|>", "close": "<|end|>"},
    content={
        "open": "<|channel|>final<|message|>",
        "close": ["<|end|>", "<|return|>"],
        "repeats": True,
        "join": " / ",
    },
    tool_calls={
        "open_pattern": r"<\|channel\|>commentary to=functions\.(?P<name>\w+).*?<\|message\|>",
        "close_pattern": r"<\|call\|>|$",
        "repeats": True,
        "content": "json",
        "transform": NAMED,
    },
)
COHERE = template(
    content={},
    tool_calls={
        "open": "<action>",
        "close": "</action>",
        "content": "json",
        "transform_each": True,
        "transform": {"function": {"name": "{tool.name}", "arguments": "{parameters}"}},
    },
)
PYTHONIC = template(
    content={},
    tool_calls={
        "open_pattern": r"^(?=\[\w+\()",
        "content": "python-call-list",
        "transform_each": True,
        "transform": {"function": {"name": "{name}", "arguments": "{arguments}"}},
    },
)
GEMMA = with_calls(content="json", content_args={"unquoted_keys": True, "string_delims": [["«", "»"]]})
LINES = with_calls(content="kv-lines", content_args={"line_sep": ";", "kv_sep": "="})
STATED = with_calls(
    content="xml-inline",
    content_args={
        "tag_pattern": r"<(?P<key>\w+) (?P<type>\w+)>(?P<value>.*?)</>",
        "merge_duplicates": True,
        "value_parser": {"name": "text", "args": {"strip": False}},
        "value_parser_by": {
            "group": "type",
            "parsers": {name: {"name": name} for name in ("int", "float", "bool", "json")},
        },
    },
)
GUESSED = with_calls(
    content="xml-inline",
    content_args={
        "tag_pattern": r"<(?P<key>\w+)>(?P<value>.*?)</>",
        "merge_duplicates": True,
        "value_parser": {"name": "json", "args": {"allow_non_json": True}},
    },
)


def syntax_of(described, tools="hf", reasoning="hf"):
    has_reasoning = {"thinking", "reasoning_content"} & set(described["fields"])
    return choose_syntax(tools, reasoning if has_reasoning else None, response_template=described)


def parse(described, text, syntax=None, **expected):
    syntax = syntax or syntax_of(described)
    whole = read(syntax, text, **expected)
    assert vars(read(syntax, list(text), **expected)) == vars(whole)
    return whole


@pytest.mark.parametrize(
    ("described", "prompt", "output"),
    [
        (RESPONSE_TEMPLATE, "", f"<think>\nHm.\n</think>\n\nOn it.\n{XML(BREW)}{XML(POUR)}<|im_end|>"),
        (RESPONSE_TEMPLATE, "<think>a</think><|im_start|>assistant\n<think>\n", "Hm.</think>Yes."),
        (RESPONSE_TEMPLATE, "<think><|im_start|>assistant\n", "Yes. <thin"),
        (RESPONSE_TEMPLATE, "", f"<think>Quoting {XML(BREW)}"),
        (RESPONSE_TEMPLATE, "", XML(("order", {"note": "17", "sizes": [1], "price": 2.5, "other": "3"}))),
        (
            HERMES,
            "",
            '<think>!Hm.</think><tool_call>{"name": "brew", "arguments": {"cups": "2"}}</tool_call>',
        ),
        (HERMES, "", 'Ok.<tool_call>{"name": "rinse", "arguments": {}}'),
        (HERMES, "", "Done.<|end|>\n"),
        (
            HARMONY,
            "",
            "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.",
        ),
        (HARMONY, "", "<|channel|>final<|message|>a<|end|>dropped<|channel|>final<|message|>b<|return|>"),
        (HARMONY, "", '<|channel|>commentary to=functions.brew <|constrain|>json<|message|>{\n"cups": 2}\n'),
        (COHERE, "", '<action>[{"tool": {"name": "brew"}, "parameters": {"cups": 2}}]</action>Sent.'),
        (PYTHONIC, "", "[brew(tea='a)]', cups=-2), order(shop={'open': True}, sizes=[1], coupon=None)]"),
        (PYTHONIC, "", "Not first: [brew(cups=2)]"),
        (GEMMA, "", '<call order>{note:«say {a: "b"}», shop: {city:"x, y: z"}, sizes:[1]}</call>'),
        (LINES, "", "<call brew> tea = a=b ; skipped ; cups=2</call>"),
        (
            STATED,
            "",
            "<call order><note int>7</><p float>1.5</><b bool>TRUE</><j json>[1]</>"
            "<s x> t</><s x>u</></call>",
        ),
        (GUESSED, "", "<call order><note>plain</><sizes>1</><sizes>2</><extra>{}</></call>"),
    ],
)
def test_agrees_with_transformers(described, prompt, output):
    oracle = pytest.importorskip("transformers.utils.chat_parsing")
    message = oracle.parse_response(output, deepcopy(described), prefix=prompt, tools=TOOLS)
    calls = [
        (call["function"]["name"], call["function"]["arguments"]) for call in message.get("tool_calls", [])
    ]
    reasoning = message.get("reasoning_content") or message.get("thinking", "")
    turn = parse(described, output, opening=prompt).stripped()
    assert turn == Turn(reasoning, message.get("content", ""), calls)
    assert json.dumps(turn.calls) == json.dumps(calls)


@pytest.mark.parametrize(
    ("described", "region"),
    [
        (HERMES, '<tool_call>{"name": "brew", "arguments": {"cups": two}}</tool_call>'),
        (HERMES, '<tool_call>{"name": "brew", "arguments": [1]}</tool_call>'),
        (HERMES, "<tool_call>[]</tool_call>"),
        (COHERE, '<action>[{"tool": "brew", "parameters": {}}]</action>'),
        (COHERE, '<action>{"tool": {"name": "brew"}}</action>'),
        (GEMMA, "<call brew>{tea:«open}</call>"),
        (STATED, "<call brew><cups int>two</></call>"),
        (STATED, "<call brew><cups float>nan</></call>"),
        (GUESSED, "<call brew><cups>2</><tea>the text </call>"),
        (PYTHONIC, "[brew(2)]"),
    ],
)
def test_a_malformed_region_is_content(described, region):
    turn = parse(described, f"{region} and on")
    assert turn == Turn(content=f"{region} and on")
    assert [reason for _, reason in turn.broken] == ["malformed"]


def test_a_declared_string_is_never_converted():
    assert parse(GUESSED, "<call order><note>1.50</></call>").calls == [("order", {"note": "1.50"})]


def test_a_region_without_a_closer_is_cut_only_if_its_syntax_cannot_tell():
    assert parse(PYTHONIC, "[rinse()]", cut=True).calls == [("rinse", {})]
    lines = template(
        tool_calls={"open_pattern": "@(?P<name>brew);", "content": "kv-lines", "transform": NAMED}
    )
    assert parse(lines, "@brew;tea: Ear", cut=True) == Turn(content="@brew;tea: Ear")


def test_implicit_calls_must_name_an_offered_tool():
    bare = template(content={"open": "<say>"}, tool_calls={"content": "json", "transform": AS_CALL})
    assert parse(bare, '{"name": "rinse"}') == Turn(calls=[("rinse", {})])
    assert parse(bare, '{"name": "Ida"}') == Turn(content='{"name": "Ida"}')


def test_a_half_that_is_not_asked_for_stays_in_the_content():
    thought, call = "<think>Hm.</think>", XML(BREW)
    only_tools, only_reasoning = (
        syntax_of(RESPONSE_TEMPLATE, "hf", None),
        syntax_of(RESPONSE_TEMPLATE, None, "hf"),
    )
    assert parse(None, thought + call, only_tools) == Turn(content=thought, calls=[BREW])
    assert parse(None, thought + call, only_reasoning) == Turn("Hm.", call)


def test_a_reply_with_no_region_is_not_lost():
    assert parse(HARMONY, "Plain.") == Turn(content="Plain.")


@pytest.mark.parametrize(
    ("prompt", "output", "expected"),
    [
        ("<think>private <", "b</think>Yes.", Turn("b", "Yes.")),
        ("private <thi", "nk>Hm.", Turn("Hm.")),
        ("private <thi", "s", Turn(content="s")),
        ('<tool_call>{"name": "private', "!", Turn(content="!")),
        ('<tool_call>{"name": "brew"}</tool_call>', "Yes.", Turn(content="Yes.")),
        ('<tool_call>{"name": ', '"rinse"}</tool_call>', Turn(calls=[("rinse", {})])),
        ("private <", "", Turn()),
    ],
)
def test_prompt_text_never_reaches_the_client(prompt, output, expected):
    assert parse(HERMES, output, opening=f"earlier<|assistant|>{prompt}") == expected


def test_a_pattern_that_backtracks_without_end_gives_content():
    text = "<call " + "a" * 60 + "! and then <call a>"
    slow = with_calls(open_pattern=r"<call (?P<name>(?:a|aa|a?a)+)(?:\1|b)?>")
    assert read(syntax_of(slow), text) == Turn(content=text)
    body = "<call brew>" + "a" * 60 + "!</call>"
    slow = with_calls(content="xml-inline", content_args={"tag_pattern": r"(?P<key>(?:a|aa|a?a)+)(?:\1|b)?$"})
    assert read(syntax_of(slow), body) == Turn(content=body)


def test_what_is_held_for_a_delimiter_is_bounded():

    parser = OutputParser(syntax_of(RESPONSE_TEMPLATE), Expectation())
    text = "<tool_call><function=" + "a" * 3 * BLOCK
    assert "".join(event.text for event in parser.feed(text)) == text


def test_empty_delimiters_do_not_loop():
    empty = template(thinking={"open_pattern": "(?=a)", "close_pattern": ""}, content={"close_pattern": "b?"})
    assert parse(empty, "cac", syntax_of(empty, None)) == Turn(content="cac")


PIECES = [
    *("<think>", "<think>!", "</think>", "<tool_call>", "</tool_call>", "<|end|>", "<|call|>", "<|message|>"),
    *(
        "<|channel|>final<|message|>",
        "<|channel|>commentary to=functions.brew",
        '{"name": "brew"}',
        "[rinse()]",
    ),
    *("\n", " ", "<", "!", "x" * (BLOCK - 9), " " * BLOCK),
]


@settings(derandomize=True, deadline=None, max_examples=80, database=None)
@given(
    st.sampled_from([HERMES, HARMONY, PYTHONIC]),
    st.lists(st.sampled_from(PIECES), max_size=12),
    st.integers(1, 40),
)
def test_no_split_changes_the_result(described, pieces, size):
    text, syntax = "".join(pieces), syntax_of(described)
    chunks = [text[start : start + size] for start in range(0, len(text), size)]
    assert vars(read(syntax, chunks)) == vars(read(syntax, text))


@pytest.mark.parametrize(
    ("described", "problem"),
    [
        (None, "response_template"),
        ("text", "dictionary"),
        (HERMES | {"version": 2}, "version"),
        (HERMES | {"colour": 1}, "colour"),
        (HERMES | {"defaults": {"content": ""}}, "defaults"),
        (HERMES | {"start_anchor_pattern": "x"}, "only one of start_anchor"),
        ({"fields": HERMES["fields"]}, "start_anchor"),
        (template(), "fields is empty"),
        (template(mood={"open": "<"}), "mood"),
        (template(thinking={"open": "a"}, reasoning_content={"open": "b"}), "only one of reasoning_content"),
        (template(thinking={}, content={}), "only one field"),
        (template(content={"content": "json"}), "content is streamed"),
        (template(content={"open": ""}), "content.open"),
        (template(content={"open": []}), "content.open"),
        (template(content={"open_pattern": "("}), "not a regular expression"),
        (template(content={"open_pattern": "(?P<x>a)"}), "need a transform"),
        (template(content={"join": ""}), "join needs repeats"),
        (template(content={"colour": 1}), "colour"),
        (with_calls(open="<"), "only one of open and open_pattern"),
        (with_calls(content="yaml"), "tool_calls.content"),
        (with_calls(content="xml-inline"), "tag_pattern"),
        (with_calls(transform={"a": ["x{name}"]}), "mixes a placeholder"),
    ],
)
def test_a_wrong_template_stops_start_up(described, problem):
    with pytest.raises(SetupError, match=f"--tool-call-parser hf and --reasoning-parser hf: .*{problem}"):
        choose_syntax("hf", "response_template", response_template=described)


def test_a_missing_field_stops_start_up():
    with pytest.raises(SetupError, match=r"--tool-call-parser hf: .* tool_calls"):
        choose_syntax("hf", None, response_template=template(content={}))
    with pytest.raises(SetupError, match=r"--reasoning-parser hf: .* reasoning_content"):
        choose_syntax("hf", "hf", response_template=COHERE)
