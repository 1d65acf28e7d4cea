"""Damaged turns, for every format: no split changes the result, no text is lost, and fragments add up."""

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.support.invariants import PAIRS, SETTINGS, check, spare_words, syntax_of, words_of
from tests.support.samples import BREW, POUR, WRITERS, read

quick = settings(derandomize=True, deadline=None, database=None, phases=[Phase.generate, Phase.shrink])
sizes = st.lists(st.integers(1, 12), min_size=1, max_size=4)
# Each replaces some words of a well-formed turn with another word.
edits = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 3), st.integers(0, 999)), max_size=4)


@pytest.mark.parametrize("pair", PAIRS, ids=str)
@settings(quick, max_examples=6)
@given(edits, st.integers(0, 999), sizes, st.booleans(), st.sampled_from(SETTINGS))
def test_invariants_hold_for_a_damaged_turn(pair, edits, end, sizes, cut, options):
    words, spare = list(words_of(pair)), spare_words(pair)
    for place, length, word in edits:
        place %= len(words)
        words[place : place + length] = [spare[word % len(spare)]]
    text = "".join(words)
    check(pair, text[: len(text) - end % len(text)] if cut else text, sizes, cut, options)


# No line of it is a block quote, and none reads as the end of a string that an unescaped quote broke.
prose = st.text("ab <>[]{}|/\"'\\\n茶", max_size=20).map(
    lambda text: f"a{text}b".replace("\n", "\na").replace('"}', '" }')
)


@settings(quick, max_examples=120)
@given(
    st.sampled_from([name for name in WRITERS if WRITERS[name].marked]), prose, prose, prose, st.booleans()
)
def test_any_text_survives_around_and_inside_calls(name, before, value, after, fragments):
    writer, call = WRITERS[name], ("brew", BREW[1] | {"tea": value})
    text = writer.turn(before, (writer.call(*call), writer.call(*POUR)), after)
    turn = read(syntax_of((name, None)), list(text), reasoning_off=True, fragments=fragments)
    assert turn.calls == [call, POUR]
    assert turn.content.removeprefix(before).lstrip() == after
