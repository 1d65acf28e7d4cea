"""The rules that hold for all tool formats, tried on each. `parse` also streams every text."""

import json

import pytest

from gateway.parsing.choose import choose_syntax
from gateway.parsing.registry import TOOL_PARSERS
from tests.support.samples import BREW, POUR, RESPONSE_TEMPLATE, WRITERS, Turn, parse, read

NAMES = [name for name in TOOL_PARSERS.names() if name not in TOOL_PARSERS.aliases]
MARKED = [name for name in WRITERS if WRITERS[name].marked]
WITHOUT_HEADERS = [name for name in WRITERS if not WRITERS[name].message]
STRIPS_VALUES = ("dots", "step3")
ANSWERING = {"reasoning_off": True}  # some tool formats bring their reasoning format along


def answer(name, text, **settings):
    return parse(name, text, **ANSWERING, **settings).stripped()


def body(name, call_text):
    """A header never reaches the client, nor does the end of its message."""
    if name in ("openai", "beam"):
        return call_text.partition("<|message|>")[2].removesuffix("<|end|>")
    if name == "inkling":
        return call_text.removeprefix("<|content_invoke_tool_json|>").removesuffix("<|end_message|>")
    return call_text.removeprefix(" to=tools<|message|>")


def test_every_registered_format_has_samples():
    assert sorted(WRITERS) == NAMES


@pytest.mark.parametrize("name", NAMES)
class TestEveryFormat:
    def test_parallel_calls_one_without_arguments(self, name):
        calls = [BREW, ("rinse", {}), POUR, BREW]
        assert answer(name, WRITERS[name].calls(*calls)) == Turn(calls=calls)

    def test_values_have_their_declared_types(self, name):
        shop = {"city": "4071", "open": False}
        order = ("order", {"note": "true", "price": -1.5, "sizes": [1, 2**70], "shop": shop, "coupon": None})
        [(_, arguments)] = answer(name, WRITERS[name].calls(order)).calls
        assert json.dumps(arguments) == json.dumps(order[1])

    @pytest.mark.parametrize(
        "note",
        [
            "if a < b && c:\n\tprint(\"}]), \\n\", '<b>&amp;')",
            "née 茶 🍵\u2028.",
            "[1, 2]",
            "null",
            "",
            "  x \n\n",
        ],
    )
    def test_a_string_is_not_altered(self, name, note):
        expected = note.strip() if name in STRIPS_VALUES else note
        turn = answer(name, WRITERS[name].calls(("order", {"note": note, "price": 1})))
        assert turn == Turn(calls=[("order", {"note": expected, "price": 1})])

    def test_markers_in_a_value_are_data(self, name):
        writer = WRITERS[name]
        if name in ("hf", "minimax_m3"):
            note = "the text <tool_call> or </invoke> here"  # their own markers cannot be quoted
        else:
            note = f"the text {writer.closers} or {writer.close} or {writer.open} ends a call"
        calls = [("order", {"note": note, "price": 1}), POUR]
        assert answer(name, writer.calls(*calls)) == Turn(calls=calls)

    def test_closers_may_be_missing_at_a_normal_stop(self, name):
        writer = WRITERS[name]
        text = writer.calls(POUR, BREW).removesuffix(writer.close)
        assert answer(name, text) == Turn(calls=[POUR, BREW])
        assert answer(name, text.removesuffix(writer.closers)) == Turn(calls=[POUR, BREW])

    @pytest.mark.parametrize("cut", [True, False])
    def test_a_call_that_breaks_off_is_content(self, name, cut):
        text = WRITERS[name].calls(BREW).partition(" Grey")[0]
        turn = answer(name, text, cut=cut)
        assert turn == Turn(content=body(name, text).strip())
        assert turn.broken == [("brew", "cut" if cut else "malformed")]

    def test_a_cut_second_call_leaves_the_first(self, name):
        writer = WRITERS[name]
        turn = answer(name, writer.calls(POUR, BREW).partition(" Grey")[0], cut=True)
        assert turn == Turn(content=body(name, writer.call(*BREW).partition(" Grey")[0]), calls=[POUR])

    def test_no_cut_delivers_half_a_call(self, name):
        text = WRITERS[name].calls(BREW, POUR)
        syntax = choose_syntax(name, None, response_template=RESPONSE_TEMPLATE)
        for end in range(len(text)):
            calls = read(syntax, text[:end], cut=True, **ANSWERING).calls
            assert calls == [BREW, POUR][: len(calls)], text[:end]

    def test_a_malformed_call_is_content(self, name):
        text = WRITERS[name].run(WRITERS[name].malformed)
        turn = answer(name, text)
        assert turn == Turn(content=body(name, text))
        assert turn.broken == [("brew", "malformed")]

    def test_without_tools_markup_stays(self, name):
        text = WRITERS[name].calls(BREW)
        assert answer(name, text, tools=[]) == Turn(content="" if name == "openai" else body(name, text))

    def test_a_tool_that_was_not_offered_needs_a_marker(self, name):
        for call in (("stir", {"spoon": "long"}), ("stir", {})):
            text = WRITERS[name].calls(call)
            assert answer(name, text) == (Turn(calls=[call]) if name in MARKED else Turn(content=text))

    @pytest.mark.parametrize(
        "text",
        ["If a < b, <tool> [TOOL] <|x| and ``` are text, as is <", '{"name": "Ida", "age": 9}', "[1, 2] ok"],
    )
    def test_an_answer_is_left_alone(self, name, text):
        assert parse(name, WRITERS[name].turn(text), **ANSWERING) == Turn(content=text)

    def test_a_forced_call_may_be_native_or_plain_json(self, name):
        native = WRITERS[name].calls(BREW)
        listed = json.dumps([{"name": "brew", "parameters": BREW[1]}])
        for text in (native, "\n" + listed):
            assert answer(name, text, forced=True) == Turn(calls=[BREW])
        for text in (native, json.dumps(BREW[1])):
            assert answer(name, text, forced=True, named_tool="brew") == Turn(calls=[BREW])

    def test_fragments_add_up_to_the_arguments(self, name):
        order = ("order", {"note": 'a "b"\n\nc\n', "sizes": [1], "coupon": "x"})
        text = WRITERS[name].calls(order, BREW)
        turn = answer(name, text, fragments=True)
        assert turn == answer(name, text)
        if name not in ("hf", "minimax_m3"):  # their values are known only when the call ends
            assert [json.loads(text) for text in turn.fragments] == [arguments for _, arguments in turn.calls]


@pytest.mark.parametrize("name", MARKED)
class TestMarkedFormats:
    def test_text_before_between_and_after_is_joined(self, name):
        writer = WRITERS[name]
        text = writer.turn("One.", (writer.call(*BREW),), " Two,", (writer.call(*POUR),), " ```three```")
        assert answer(name, text) == Turn(content="One. Two, ```three```", calls=[BREW, POUR])

    def test_a_whole_call_survives_a_later_cut(self, name):
        writer = WRITERS[name]
        text = writer.turn((writer.call(*BREW),), "On its w")
        assert answer(name, text, cut=True) == Turn(content="On its w", calls=[BREW])

    def test_a_malformed_second_call_starts_at_its_own_opener(self, name):
        writer = WRITERS[name]
        turn = answer(name, writer.run(writer.call(*POUR), writer.malformed))
        assert turn == Turn(content=body(name, writer.malformed + writer.close), calls=[POUR])

    def test_a_good_call_follows_a_malformed_one_in_its_section(self, name):
        writer = WRITERS[name]
        turn = answer(name, writer.run(writer.malformed, writer.call(*POUR)))
        assert turn == Turn(content=body(name, writer.open + writer.malformed), calls=[POUR])

    def test_a_good_section_follows_a_malformed_one(self, name):
        writer = WRITERS[name]
        turn = answer(name, writer.turn((writer.malformed,), (writer.call(*POUR),)))
        assert turn == Turn(content=body(name, writer.run(writer.malformed)), calls=[POUR])


@pytest.mark.parametrize("name", sorted({*MARKED} & {*WITHOUT_HEADERS} - {"hf"}))
def test_markers_named_in_prose_precede_a_real_call(name):
    tool_format = TOOL_PARSERS[name]
    for markers in (tool_format.section, tool_format.call):
        for opener in markers.open[:1]:
            closer = markers.close[0] if markers.close else "nothing"
            for prose in (
                f"I write {opener} first.",
                f"Between {opener} and {closer}, or {opener}...{closer}.",
            ):
                prose = prose.replace("␣", "")
                turn = answer(name, f"{prose}\n{WRITERS[name].calls(BREW)}")
                assert turn == Turn(content=prose, calls=[BREW])
                assert turn.broken == []
