"""A body that is decoded in slices gives what it gives in one go."""

import json
import random

import pytest

from gateway import jsontext
from gateway.server.limits.large_json import loads_in_slices
from tests.support.faults import chat_body

LEAVES = [0, -1.5e-7, 2**70, True, None, "", 'a,"]}\\', "é🌊", "\ud83c", "x" * 70, '\\"' * 20, [], {}]
SLIPS = [b"", b" " * 40, b"NaN", *(bytes([mark]) for mark in b',:[]{}"\\\xff')]


def any_value(dice, depth):
    kind = dice.randrange(4 if depth else 1)
    if kind == 0:
        return dice.choice(LEAVES)
    members = [any_value(dice, depth - 1) for _ in range(dice.randrange(1, 5))]
    if kind == 1:
        return {dice.choice(["a", "b,", '"', "{"]): member for member in members}
    for _ in range(dice.choice([0, 0, 0, 0, 18])):
        members = [members, 1]
    return members


def any_text(dice):
    text = json.dumps(any_value(dice, 4), ensure_ascii=dice.random() < 0.5, indent=dice.choice([None, 1]))
    data = bytearray(text.replace('"b,"', '"a"').encode(errors="surrogatepass"))
    for _ in range(dice.choice([0, 1, 2])):
        at = dice.randrange(len(data) + 1)
        data[at : at + dice.randrange(2)] = dice.choice(SLIPS)
    return dice.choice([b"", b"", b"\xef\xbb\xbf"]) + bytes(data)


@pytest.mark.parametrize("size", [2, 30, 2**16])
async def test_the_same_value_or_the_same_refusal(monkeypatch, size):
    monkeypatch.setattr("gateway.server.limits.large_json.SLICE_BYTES", size)
    refused = 0
    for seed in range(600):
        dice = random.Random(seed)
        data, depth = any_text(dice), dice.choice([3, 128, 128])
        try:
            expected = jsontext.loads(data, depth)
        except ValueError:
            refused += 1
            with pytest.raises(ValueError):  # noqa: PT011
                await loads_in_slices(data, depth)
        else:
            assert repr(await loads_in_slices(data, depth)) == repr(expected), seed
    assert 100 < refused < 500


@pytest.mark.parametrize("size", [2, 7, 50])
async def test_a_long_string_is_never_cut_inside_a_character(monkeypatch, size):
    monkeypatch.setattr("gateway.server.limits.large_json.SLICE_BYTES", size)
    units = ["a", "plain text", "é", "語", "🌊", "\ud83c", "\\", "\\ud83c", '"', "\n", "u", "\0"]
    for seed in range(300):
        dice = random.Random(seed)
        text = "".join(dice.choices(dice.sample(units, dice.randint(1, 4)), k=60))
        data = json.dumps(text, ensure_ascii="\ud83c" in text or dice.random() < 0.5).encode()
        assert await loads_in_slices(data, 1) == text, seed


@pytest.mark.parametrize(
    ("end", "message"),
    [(b'\\q"]', r"Invalid \\escape at byte 200002"), (b"\\", "Unterminated string at byte 1")],
)
async def test_a_mistake_in_a_long_string_has_its_place(end, message):
    with pytest.raises(ValueError, match=f"^{message}$"):
        await loads_in_slices(b'["' + b"x" * 200_000 + end, 2)


async def test_a_large_request_arrives_whole_or_is_told_its_mistake(serve, backend):
    gateway, numbers = await serve(), list(range(300_000))
    assert (await gateway.chat(x=numbers)).said.content == "Hello."
    assert backend.requests[0]["x"] == numbers
    spoilt = chat_body(x=numbers).replace(b" 250000,", b" 250000,,")
    assert f"at byte {spoilt.index(b',,') + 1}." in (await gateway.post(spoilt)).error["message"]
