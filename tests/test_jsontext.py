import json
import tracemalloc

import pytest

from gateway import jsontext


@pytest.mark.parametrize("innermost", ["[]", "{}", "[1]", '{"a": 1.5}'])
@pytest.mark.parametrize(("opener", "closer"), [("[", "]"), ('{"a":', "}")])
def test_the_depth_limit_is_exact(opener, closer, innermost):
    text = opener * 127 + innermost + closer * 127
    assert jsontext.loads(text) == json.loads(text)
    for extra in (1, 5000):
        with pytest.raises(jsontext.TooDeepError):
            jsontext.loads(opener * extra + text + closer * extra)


@pytest.mark.parametrize("number", [2**63, 2**64, -(2**63) - 1, 10**400])
def test_integers_keep_every_digit_at_any_depth(number):
    for value in (number, {"a": [{"b": "text", "c": number}]}):
        assert (
            jsontext.dumps(jsontext.loads(json.dumps(value)))
            == json.dumps(value, separators=(",", ":")).encode()
        )


@pytest.mark.parametrize("text", ["NaN", "[Infinity]", "1e999"])
def test_numbers_are_finite(text):
    with pytest.raises(ValueError, match="finite"):
        jsontext.loads(text)


@pytest.mark.parametrize("item", [7, 0.25, 2**70, "\ud800", {"a": [None, "é"]}])
@pytest.mark.parametrize("length", [0, 512, 513, 1500])
def test_slices_add_up_to_the_same_text(item, length):
    value = {"messages": [{"ids": [item] * length}], "numbers": [item] * length, "other": item}
    assert jsontext.dumps_in_slices(value) == jsontext.dumps(value)


@pytest.mark.parametrize("unit", ["a", 'é🌊"\\\n', "x\ud800"])
def test_a_long_string_in_slices_is_the_same_text(unit):
    value = {"messages": [{"content": [{"image_url": {"url": unit * 70_000}}, {}]}], '"\ud800': [[], ""]}
    assert jsontext.dumps_in_slices(value) == jsontext.dumps(value)


@pytest.mark.parametrize("leaf", [0, [0]])
def test_slices_of_many_small_values_take_little_more_memory_than_their_text(leaf):
    value = {"x": [[leaf] * 400] * 400}
    tracemalloc.start()
    try:
        size = len(jsontext.dumps_in_slices(value))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * size
