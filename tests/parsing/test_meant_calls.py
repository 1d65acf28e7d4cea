"""No call that the model did not make, and none with less than it wrote. `parse` also streams every text."""

import json

import pytest

from gateway.events import CallEnd, Content
from gateway.parsing.choose import choose_syntax
from gateway.parsing.engine import OutputParser
from gateway.parsing.reading import Expectation
from gateway.toolset import Toolset
from tests.support.samples import BREW, POUR, TOOLS, WRITERS, Turn, parse, tool

FAMILIES = (  # noqa: SIM905
    "hermes granite phi4_mini_json cohere_command3 mistral deepseek_v3 kimi_k2 qwen3_coder glm47 minimax_m2 "
    "deepseek_v4 minimax_m3 kimi_k3 lfm2 olmo3 gemma4 hf"
).split()
ARGS = '{"tea": "x"}'
CALL = f'{{"name": "brew", "arguments": {ARGS}}}'
TEA = ("brew", {"tea": "x"})
KIMI = "<|tool_call_begin|>functions.brew:0<|tool_call_argument_begin|>%s<|tool_call_end|>"


def answer(name, text, **settings):
    return parse(name, text, reasoning_off=True, **settings)


@pytest.mark.parametrize("fragments", [False, True])
@pytest.mark.parametrize("name", FAMILIES)
class TestQuotations:
    @pytest.mark.parametrize(
        "prose",
        [
            "I would send `§`, with your consent.",
            "Either ``§`` or `§`.",
            "Like so:\n\n```xml\n§\n§\n```\n\nNothing has run.",
            "Like so: ```\n§```",
            "1. Write:\n   ~~~~\n   §\n   ~~~~\n2. Wait.",
            "```\n§\n```\nThat is the form.",
            "```python\nprompt = '''§'''\n```",
            "Line.\n" * 300 + "```\n" + "Line.\n" * 300 + "§\n```",
        ],
        ids=range(8),
    )
    def test_a_quoted_call_is_text_and_a_later_one_is_not(self, name, fragments, prose):
        prose = prose.replace("§", WRITERS[name].calls(BREW))
        assert answer(name, prose, fragments=fragments) == Turn(content=prose)
        text = f"{prose}\n{WRITERS[name].calls(POUR)}"
        assert answer(name, text, fragments=fragments) == Turn(content=prose, calls=[POUR])

    @pytest.mark.parametrize("prefix", ["\n> ", "\n"])
    def test_a_block_quote_is_text(self, name, fragments, prefix):
        prose = "It says:\n\n> " + WRITERS[name].calls(BREW).replace("\n", prefix) + "\n\nI will not."
        text = f"{prose}\n{WRITERS[name].calls(POUR)}"
        assert answer(name, text, fragments=fragments) == Turn(content=prose, calls=[POUR])

    @pytest.mark.parametrize(
        "prose", ["I ran:\n```sh\nls", "Press `.", "`a` and ```b```", "```\na\n```", "a > b"]
    )
    def test_what_is_closed_or_never_closes_hides_nothing(self, name, fragments, prose):
        call = ("brew", {"tea": "```\n`x`\n```"} if name != "hf" else BREW[1])
        for blank in ("", "\n"):
            turn = answer(name, prose + blank + WRITERS[name].calls(call, POUR), fragments=fragments)
            assert turn == Turn(content=prose, calls=[call, POUR])

    def test_a_fence_that_the_limit_cuts_might_have_closed(self, name, fragments):
        text = f"Like so:\n```\n{WRITERS[name].calls(BREW)}\n"
        assert answer(name, text, fragments=fragments, cut=True) == Turn(content=text)


def test_a_fence_that_is_the_whole_answer_quotes_nothing():
    assert parse("hermes", f"```xml\n{WRITERS['hermes'].calls(BREW)}\n```\n").calls == [BREW]


def test_a_fence_before_more_text_is_an_example_even_where_fences_mark_calls():
    text = f"Like so:\n```json\n[{CALL}]\n```\nShall I?"
    assert parse("xlam", text) == Turn(content=text)


@pytest.mark.parametrize(
    "prose", ["Use `<tool_call>` or `<tool_call>{`.", f"See `<tool_call>{CALL}</tool_call>`."]
)
def test_prose_is_released_when_its_quotation_closes(prose):
    parser = OutputParser(choose_syntax("hermes", None), Expectation(Toolset(TOOLS)))
    assert "".join(event.text for letter in prose for event in parser.feed(letter)) == prose


def test_reasoning_that_stays_in_the_content_also_only_considers():
    call = WRITERS["minimax_m2"].calls(BREW)
    turn = parse("minimax_m2", f"Or {call} No.</think>{call}", "minimax_m2_append_think")
    assert turn == Turn(content=f"<think>Or {call} No.</think>", calls=[BREW])


@pytest.mark.parametrize("fragments", [False, True])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hermes", f'<tool_call>{{"name": "brew", "args": {ARGS}}}</tool_call>'),
        ("hermes", '<tool_call>{"name": "brew", "tea": "x"}</tool_call>'),
        ("hermes", f'<tool_call>{CALL[:-1]}, "cups": 2}}</tool_call>'),
        ("hermes", f'<tool_call>{CALL[:-1]}, "parameters": {{"cups": 2}}}}</tool_call>'),
        ("hermes", f'<tool_call>{CALL}, "cups": 2}}}}</tool_call>'),
        ("hermes", f"<tool_call>{CALL} and two cups</tool_call>"),
        (
            "hermes",
            f"<tool_call>{ {'name': 'brew', 'args': f'<tool_call>{CALL}</tool_call>'} }</tool_call>",
        ),
        ("hermes", f"<tool_call>{json.dumps(TOOLS[0]['function'])}</tool_call>"),
        ("llama3_json", json.dumps(TOOLS[0]["function"])),
        ("llama3_json", f'{CALL}, "cups": 2}}}}'),
        ("granite", f'<|tool_call|>[{CALL}, "cups": 2}}}}]'),
        ("apertus", f'<|tools_prefix|>[{{"brew": {ARGS}, "cups": 2}}]<|tools_suffix|>'),
        ("mistral", f'[TOOL_CALLS]brew[ARGS]{ARGS}, "cups": 2}}'),
        ("mistral", f'[TOOL_CALLS]brew[ARGS]{ARGS}{{"cups": 2}}'),
        ("mistral", '[TOOL_CALLS]brew[ARGS]{"tea": "a "} b"}'),
        ("llama3_json", '{"name": "brew", "parameters": {"tea": {"type": "string"}}}'),
        ("kimi_k2", KIMI % f'{ARGS}, "cups": 2}}'),
        ("lfm2", "<|tool_call_start|>[brew(tea='x'), cups=2)]<|tool_call_end|>"),
        ("olmo3", "<function_calls>brew(tea='x'), cups=2)</function_calls>"),
        ("gemma4", "<|tool_call>call:brew{tea:`if (a) { b }`}<tool_call|>"),
        ("gemma4", "<|tool_call>call:brew{tea:if (a) { b }<tool_call|>"),
        ("gemma4", '<|tool_call>call:brew{tea:<|"|>x<|"|>},cups:2}<tool_call|>'),
        (
            "qwen3_coder",
            "<function=brew><parameter=tea>x</parameter></function><parameter=cups>2</parameter>",
        ),
        ("qwen3_coder", "<function=brew><parameter=tea>x</param><parameter=cups>2</parameter></function>"),
    ],
    ids=lambda value: value[-50:],
)
def test_a_call_that_would_lose_something_is_content(name, text, fragments):
    assert parse(name, text, fragments=fragments) == Turn(content=text)


def test_a_header_does_not_excuse_json_that_closes_early():
    text = f'<|channel|>commentary to=functions.brew<|message|>{ARGS}, "cups": 2}}<|call|>'
    assert parse("openai", text) == Turn(content=f'{ARGS}, "cups": 2}}')


def test_a_label_may_be_the_only_argument():
    text = '<tool_call>{"name": "get", "id": 7}</tool_call>'
    assert parse("hermes", text, tools=[tool("get", id="integer")]).calls == []
    assert parse("hermes", text, tools=[tool("get")]).calls == [("get", {})]


@pytest.mark.parametrize("name", ["qwen3_coder", "glm47", "minimax_m2", "deepseek_v4", "kimi_k3", "hermes"])
@pytest.mark.parametrize("form", ["§", "Like so:\n§\nor\n§\nThe end."])
def test_a_file_may_hold_whole_calls(name, form):
    writer = WRITERS[name]
    call = ("order", {"note": form.replace("§", writer.calls(("rinse", {}), POUR)), "price": 1})
    assert answer(name, writer.calls(call, BREW)) == Turn(calls=[call, BREW])


@pytest.mark.parametrize("name", ["hf", "minimax_m3", "gemma4"])
def test_a_file_whose_call_cannot_be_told_from_markup_is_not_written_in_part(name):
    text = WRITERS[name].calls(("order", {"note": f"Like so:\n{WRITERS[name].calls(POUR)}\nThe end."}))
    assert parse(name, text) == Turn(content=text)


@pytest.mark.parametrize(
    ("name", "leftover"),
    [
        ("hermes", "</tool_call>"),
        ("hermes", "\n</tool_call\n"),
        ("hermes", "\n</tool_"),
        ("hermes", "\n<tool_call>"),
        ("qwen3_coder", "\n</function>\n</function_invocation>\n</tool_call>"),
        ("kimi_k2", "<|tool_call_end|><|tool_calls_sec"),
        ("gemma4", "<channel|>"),
        ("ling3", "<|role_end|>"),
    ],
)
def test_markup_after_a_good_call_is_framing(name, leftover):
    assert parse(name, WRITERS[name].calls(BREW) + leftover) == Turn(calls=[BREW])


def test_a_half_written_closer_ends_a_call():
    assert parse("hermes", f"<tool_call>{CALL}\n</tool_ca") == Turn(calls=[TEA])


@pytest.mark.parametrize("name", FAMILIES)
def test_newlines_before_a_call_are_kept_only_between_texts(name):
    text = f"One.\n\n{WRITERS[name].calls(BREW)}"
    assert answer(name, text + "\n") == Turn(content="One.", calls=[BREW])
    assert answer(name, text + "Two.") == Turn(content="One.\n\nTwo.", calls=[BREW])


def test_a_call_does_not_wait_for_the_end_of_the_output():
    parser = OutputParser(choose_syntax("hermes", None), Expectation(Toolset(TOOLS)))
    events = parser.feed(f"One.\n<tool_call>{CALL}</tool_call>Two.")
    assert (events[0], events[2]) == (Content("One."), CallEnd(TEA[1]))


@pytest.mark.parametrize(
    ("channel", "body", "expected"),
    [
        ("final", "b", Turn(content="b")),
        ("analysis", "a", Turn("a")),
        ("commentary to=functions.brew", ARGS, Turn(calls=[TEA])),
    ],
)
def test_a_false_start_of_a_harmony_header_is_ignored(channel, body, expected):
    assert (
        parse("openai", f"<|channel|>commentary to=assistant<|channel|>{channel}<|message|>{body}")
        == expected
    )


def test_a_gemma_key_loses_its_single_quotes():
    assert parse("gemma4", "<|tool_call>call:brew{'tea':<|\"|>x<|\"|>}<tool_call|>").calls == [TEA]


def test_an_empty_gemma_thought_needs_no_newline():
    assert parse(None, "<|channel>thought<channel|>b", "gemma4") == Turn(content="b")


@pytest.mark.parametrize("name", ["glm45", "glm47", "hy_v4", "k2_horizon"])
def test_a_key_may_hold_angle_brackets(name):
    call = ("brew", {"a<b": "1", "<c>": "2"})
    assert parse(name, WRITERS[name].calls(call)) == Turn(calls=[call])
