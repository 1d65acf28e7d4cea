"""Detection on models' own chat templates, which are read from ../shared. Run with `pytest -m shared`."""

import json

import pytest

from gateway.cli.offline import Offline
from gateway.config import Settings
from gateway.parsing.choose import choose_syntax
from gateway.parsing.format import Start
from gateway.parsing.markers import spelled
from gateway.parsing.reading import Expectation
from gateway.parsing.registry import REASONING_PARSERS
from gateway.prompt.clean import Conversation
from gateway.prompt.detection.detect import detect
from gateway.prompt.detection.sample_turns import Sampler
from gateway.prompt.template import TemplateError
from gateway.toolset import Toolset
from tests.support.constraints import read, tool
from tests.support.published import PUBLISHED

pytestmark = [pytest.mark.shared, pytest.mark.skipif(not PUBLISHED, reason="needs ../shared")]

# Nothing in these templates tells their listed parser from qwen3, which has the same markers.
SAME_MARKERS = ("nemotron_3_nano.jinja", "nemotron_3_ultra.jinja", "Qwen-QwQ-32B.jinja")
# Listed with none, but the first prints past reasoning, and the second asks for it under `thinking`.
CAN_THINK = ("lfm2_2_5.jinja", "ibm-granite-granite-3.3-2B-Instruct.jinja")
SWITCHES = [
    {},
    *({name: value} for name in ("enable_thinking", "thinking", "reasoning") for value in (True, False)),
    {"reasoning_effort": "none"},
    {"thinking_budget": 0},
]
TOOL = tool(
    "tide",
    {"port": {"type": "string", "description": "P."}, "days": {"type": "integer", "description": "D."}},
)
ARGUMENTS = {"port": "ProbeValue", "days": 2}
CALL = {
    "id": "abcdefghi",
    "type": "function",
    "function": {"name": "tide", "arguments": json.dumps(ARGUMENTS)},
}
QUESTION = {"role": "user", "content": "Question"}
RESULT = {"role": "tool", "tool_call_id": "abcdefghi", "content": "Result"}
THOUGHTS = dict.fromkeys(("reasoning", "reasoning_content", "thinking"), "Thought")


def syntax_of(model):
    found = detect(model.template.render, model.template.source)
    return choose_syntax(found.tool_parser, found.reasoning_parser)


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("model", PUBLISHED, ids=str)
def test_the_parsers_are_found(model, remote):
    found = detect(model.template.render, None if remote else model.template.source)
    assert found.prints_calls == model.prints_calls
    assert found.tool_parser == (model.entry["tool_parser"] if model.prints_calls else None)
    listed = model.entry["reasoning_parser"]
    if str(model) in SAME_MARKERS:
        assert found.reasoning_parser == "qwen3"
        assert listed in found.fitting_reasoning_parsers
    elif str(model) in CAN_THINK:
        assert found.reasoning_parser == (None if remote and "granite" in str(model) else "qwen3")
    else:
        assert found.reasoning_parser == listed


@pytest.mark.parametrize("after_tool_result", [False, True])
@pytest.mark.parametrize("model", PUBLISHED, ids=str)
def test_the_opening_gives_the_state_in_which_the_whole_prompt_ends(model, after_tool_result):
    syntax = syntax_of(model)
    spans = syntax.reasoning.spans if syntax.reasoning else ()
    openers = tuple(spelled(marker).strip() for span in spans for marker in span.open)
    exchange = (
        [{"role": "assistant", "content": "", "tool_calls": [CALL]}, RESULT] if after_tool_result else []
    )
    for options in SWITCHES:
        prompt = model.template.render(Conversation([QUESTION, *exchange], [TOOL], options))
        end = Sampler(model.template.render, options).opening(after_tool_result=after_tool_result)
        assert end is not None
        state = syntax.start(Expectation(options=options, opening=end))
        assert (state is Start.INSIDE) == prompt.rstrip().endswith(openers), options


@pytest.mark.parametrize("text", ["Text", ""])
@pytest.mark.parametrize("model", [model for model in PUBLISHED if model.has_known_calls], ids=str)
def test_a_past_turn_parses_back_with_nothing_left_over(model, text):
    syntax, options = syntax_of(model), {"enable_thinking": True, "thinking": True}
    thoughts = THOUGHTS if syntax.reasoning else {}
    turn = {"role": "assistant", "content": text, "tool_calls": [CALL]}
    try:
        rendered = model.template.render(Conversation([QUESTION, turn | thoughts, RESULT], [TOOL], options))
    except TemplateError:  # gpt-oss takes text or reasoning beside a call, not both
        assert syntax.reasoning is REASONING_PARSERS["openai_gptoss"]
        return
    rendered = rendered.rpartition("Question")[2].partition("Result")[0]
    prompt = model.template.render(Conversation([QUESTION], [TOOL], options)).rpartition("Question")[2]
    # A template that drops past reasoning opens a past turn with less than it opens a new one.
    while not rendered.startswith(prompt):
        prompt = prompt[: max(prompt.rstrip().rfind("\n") + 1, prompt.rfind("<"))]
    output = model.up_to_the_stop(rendered.removeprefix(prompt), syntax)
    result = read(syntax, Expectation(Toolset([TOOL]), options, prompt), output)
    assert result.calls == [("tide", ARGUMENTS)]
    assert result.reasoning.strip() == ("Thought" if "Thought" in output else "")
    assert result.content.strip() == ("Text" if "Text" in output else "")
    assert not result.broken


@pytest.mark.parametrize("model", [model for model in PUBLISHED if model.prints_calls], ids=str)
def test_the_template_file_alone_is_enough(model, tmp_path):
    (tmp_path / "chat.jinja").write_text(model.template.source, encoding="utf-8")
    profile, _ = Offline(Settings(chat_template=str(tmp_path / "chat.jinja"))).model(None)
    assert profile.tool_parser == model.entry["tool_parser"]
