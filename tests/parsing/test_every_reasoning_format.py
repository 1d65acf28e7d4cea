"""The rules that hold for all reasoning formats, tried on each. `parse` also streams every text."""

import pytest

from gateway.parsing.registry import REASONING_PARSERS
from tests.support.samples import BREW, THINKERS, WRITERS, Turn, parse

SPLITTING = [name for name, thinker in THINKERS.items() if thinker]
CHANNELS = ("openai_gptoss", "beam", "muse", "musespark", "muse_glimmer", "inkling")
MARKED = [name for name in SPLITTING if name not in CHANNELS]
CALL_ENDS_IT = [name for name in MARKED if THINKERS[name].calls]
THOUGHT = "Two things:\n1. a < b\n\n2. [c] <t>"


def think(name, text, tool_parser=None, **settings):
    return parse(tool_parser, text, name, **{"options": THINKERS[name].options, **settings})


def test_every_registered_format_has_samples():
    assert {*THINKERS} == {*REASONING_PARSERS.names()} - {*REASONING_PARSERS.aliases}


@pytest.mark.parametrize("name", SPLITTING)
class TestEveryFormat:
    def test_reasoning_is_split_off(self, name):
        assert think(name, THINKERS[name].turn(THOUGHT, "Tea is up. <")) == Turn(THOUGHT, "Tea is up. <")

    def test_reasoning_that_never_closes(self, name):
        assert think(name, THINKERS[name].open + THOUGHT, cut=True) == Turn(THOUGHT)

    def test_unmarked_text_follows_the_default(self, name):
        inside = THINKERS[name].default == "inside"
        assert think(name, "Hm.", options={}) == (Turn("Hm.") if inside else Turn(content="Hm."))

    def test_the_prompt_may_have_opened_reasoning(self, name):
        thinker = THINKERS[name]
        assert think(name, f"Hm.{thinker.close}Yes.", opening=thinker.open, options={}) == Turn("Hm.", "Yes.")

    def test_the_prompt_may_have_closed_reasoning(self, name):
        assert think(name, "Yes.", opening=THINKERS[name].turn("Private.", "")) == Turn(content="Yes.")

    def test_output_starts_in_content_when_reasoning_is_ruled_out(self, name):
        turn = think(name, '{"a": 1}', opening=THINKERS[name].open, reasoning_off=True)
        assert turn == Turn(content='{"a": 1}')


@pytest.mark.parametrize("name", MARKED)
def test_only_newlines_that_touch_a_marker_are_framing(name):
    assert think(name, THINKERS[name].turn("\n\n a \n\n", "\n\n b \n")) == Turn(" a ", " b \n")


@pytest.mark.parametrize("fragments", [False, True])
@pytest.mark.parametrize("name", sorted({*MARKED} - {"hf"}))
class TestCallsInReasoning:
    @pytest.fixture
    def read(self, name, fragments):
        """Parses a thought, in which `§` is a call and `¶` is the closer."""
        thinker = THINKERS[name]
        tool_parser = thinker.calls or "hermes"
        self.call = WRITERS[tool_parser].calls(BREW)

        def read(thought, **settings):
            text = thinker.open + thought.replace("§", self.call).replace("¶", thinker.close)
            return think(name, text, tool_parser, fragments=fragments, **settings)

        return read

    @pytest.mark.parametrize("end", ["", "\n¶\n"])
    def test_calls_that_end_the_output_are_meant(self, read, end):
        assert read(f"Hm.\n§\n§{end}") == Turn("Hm.", "", [BREW, BREW])

    def test_a_call_that_is_only_considered_is_reasoning(self, read):
        assert read("I could send § but no.¶May I?") == Turn(f"I could send {self.call} but no.", "May I?")
        assert read("Or §\n¶May I?") == Turn(f"Or {self.call}", "May I?")

    def test_a_draft_is_not_delivered_beside_the_call(self, read):
        assert read("Draft: §¶§") == Turn(f"Draft: {self.call}", "", [BREW])

    def test_an_abandoned_draft_does_not_swallow_the_answer(self, read):
        draft = self.call.partition(" Grey")[0]
        assert read(f"Say {draft}, no.¶§") == Turn(f"Say {draft}, no.", "", [BREW])

    def test_at_the_length_limit_nothing_shows_that_a_call_was_meant(self, read):
        assert read("Hm.§", cut=True) == Turn(f"Hm.{self.call}")


@pytest.mark.parametrize("name", CALL_ENDS_IT)
class TestFormatsInWhichACallEndsReasoning:
    @pytest.fixture
    def thinker(self, name):
        return THINKERS[name]

    @pytest.fixture
    def call(self, thinker):
        return WRITERS[thinker.calls].calls(BREW)

    def test_considered_markup_is_reasoning_when_calls_are_not_parsed(self, name, thinker, call):
        assert think(name, thinker.turn(f"{call} No.", "Yes.")) == Turn(f"{call} No.", "Yes.")

    def test_the_markup_is_content_when_calls_are_not_parsed(self, name, thinker, call):
        assert think(name, f"{thinker.open}Hm.{call}") == Turn("Hm.", call)
        assert think(name, f"{thinker.open}Hm.{call}", thinker.calls, tools=[]) == Turn("Hm.", call)

    def test_naming_the_marker_does_not_end_it(self, name, thinker, call):
        marker = REASONING_PARSERS[name].tool_ends
        for thought in (f"I will write {marker} next.", f"I will write {marker}"):
            assert think(name, thinker.turn(thought, call), thinker.calls) == Turn(thought, "", [BREW])
            assert think(name, thinker.turn(thought, call)) == Turn(thought, call)


@pytest.mark.parametrize(
    ("names", "options", "inside"),
    [
        ("deepseek_v3 poolside_v1", {"enable_thinking": True}, True),
        ("deepseek_v3 holo2 glm45 kimi_k2 deepseek_v4", {"thinking": False, "enable_thinking": True}, True),
        ("holo2 glm45 glm47 ling3 kimi_k2 deepseek_v4 deepseek_v41 kimi_k3", {"thinking": False}, False),
        (
            "holo2 glm47 kimi_k2 kimi_k3 qwen3 mimo zaya minicpmv seed_oss plamo3",
            {"enable_thinking": False},
            False,
        ),
        ("nemotron_v3 granite_thinking_parser", {"enable_thinking": False}, False),
        ("qwen3 mimo zaya nemotron_v3 seed_oss plamo3", {"thinking": False}, True),
        ("deepseek_r1 step3 step3p5 step5 olmo3 ernie45 minimax_m2", {"enable_thinking": False}, True),
        ("deepseek_v4 deepseek_v41", {"reasoning_effort": "none", "thinking": True}, False),
        ("hy_v3 hy_v4", {"reasoning_effort": "no_think"}, False),
        ("hy_v3 hy_v4", {"reasoning_effort": "low"}, True),
        ("kimi_k3", {"thinking": False, "enable_thinking": True}, False),
        ("kimi_k3", {"thinking": True, "enable_thinking": False}, True),
        ("minimax_m3", {"thinking_mode": "enabled"}, True),
        ("gemma4", {"enable_thinking": True}, False),
    ],
)
def test_thinking_switches(names, options, inside):
    for name in names.split():
        assert think(name, "Hm.", options=options) == (Turn("Hm.") if inside else Turn(content="Hm.")), name
