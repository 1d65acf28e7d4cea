"""However a stream is cut and spelled, the reader gives what the events hold."""

import json
from itertools import groupby, pairwise
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.backends.replies.chat import ChatReader
from gateway.backends.replies.envelope import Envelope
from gateway.backends.replies.sse import EventFramer, payload_of
from gateway.backends.replies.tokens import RequestedDetails, TokenReader
from gateway.errors import ApiError
from tests.support.prompts import make_tokenizer

TOKENIZER = make_tokenizer()
# Texts that look like framing, like the envelope around them, or like the id in it.
AWKWARD = [
    "a",
    "",
    " ",
    "\n\n",
    "\r",
    '"',
    "\\",
    ",\n",
    "é",
    "🌊",
    "\u2028",
    "data: ",
    "[DONE]",
    '"}}]}\n\n',
    "\0turngate\0",
]
texts = st.lists(st.sampled_from(AWKWARD), max_size=2).map("".join)
runs = st.tuples(
    st.sampled_from([0, 1]), st.sampled_from(["content", "reasoning"]), st.lists(texts, max_size=6)
)
SPELLINGS = [
    *[b"data: %s\n\n"] * 8,
    b"data:%s\n\n",
    b": ping\n\ndata: %s\n\n",
    b": ping\ndata: %s\n: ping\n\n",
    b"event: message\nid: 7\nretry: 5\ndata: %s\n\n",
    b"data: %s\n\n\n",
    b"data\ndata: %s\ndata: \n\n",
]


def make_reader(route, joins_texts):
    if route == "chat":
        return ChatReader(2**20, joins_texts=joins_texts)
    return TokenReader(2**20, TOKENIZER, RequestedDetails(), joins_texts=joins_texts, decodes_ids=False)


def payload(route, index, field, text, finish=None, **style):
    said = {"delta": {field: text}} if route == "chat" else {"text": text}
    choice = {"index": index, **said, "finish_reason": finish}
    return json.dumps({"id": "a", "content": None, "choices": [choice]}, **style).encode()


def joined(parts):
    parts = [part for part in parts if part[2]]
    return [(*key, "".join(part[2] for part in run)) for key, run in groupby(parts, lambda part: part[:2])]


def read(reader, reads):
    pieces = [piece for data in reads for piece in reader.feed(data)] + list(reader.end())
    parts = [
        ((p.index, "reasoning", p.reasoning), (p.index, "content", p.text), (p.index, "end", p.finish))
        for p in pieces
    ]
    return joined(part for three in parts for part in three)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    route=st.sampled_from(["chat", "tokens"]),
    said=st.lists(runs, max_size=4),
    style=st.fixed_dictionaries(
        {"ensure_ascii": st.booleans(), "separators": st.sampled_from([(",", ":"), None])}
    ),
    line_ends=st.sampled_from([[b"\n"], [b"\n"], [b"\r\n"], [b"\r"], [b"\n", b"\r\n"]]),
    joins_texts=st.booleans(),
    seed=st.integers(),
)
def test_cuts_line_ends_and_comments_change_nothing(route, said, style, line_ends, joins_texts, seed):
    random = Random(seed)
    parts = [
        (index, field if route == "chat" else "content", text) for index, field, run in said for text in run
    ]
    payloads = [payload(route, *part, **style) for part in parts]
    payloads += [payload(route, 0, "content", "a", "stop", **style), b"[DONE]"]
    *lines, _ = b"".join(random.choice(SPELLINGS) % each for each in payloads).split(b"\n")
    stream = random.choice([b"", b"\xef\xbb\xbf"]) + b"".join(
        line + random.choice(line_ends) for line in lines
    )
    stream = random.choice([stream, stream.rstrip(b"\r\n")])

    expected = joined([*parts, (0, "content", "a"), (0, "end", "stop")])
    for count in (0, 3, 20, len(stream) - 1):
        cuts = [0, *sorted(random.sample(range(1, len(stream)), count)), len(stream)]
        reader = make_reader(route, joins_texts)
        assert read(reader, [stream[start:end] for start, end in pairwise(cuts)]) == expected
        assert reader.done


@pytest.mark.parametrize("route", ["chat", "tokens"])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_the_fast_path_agrees_at_every_cut(route, line_end, monkeypatch):
    taken, texts_of = [], Envelope.texts

    def watched(*arguments):
        texts, end = texts_of(*arguments)
        taken.extend(texts)
        return texts, end

    monkeypatch.setattr(Envelope, "texts", watched)
    parts = [(0, "content", text) for text in AWKWARD]
    stream = b"".join(b"data: %s\n\n" % payload(route, *part, ensure_ascii=False) for part in parts)
    stream = stream.replace(b"\n", line_end)
    for cut in range(1, len(stream)):
        taken.clear()
        assert read(make_reader(route, True), [stream[:cut], stream[cut:]]) == joined(parts)
        assert taken == AWKWARD[1:]


@pytest.mark.parametrize(
    "slot", [b'"a","b"', b'"a"],["b"', b"7", b'["a"]', b'"a', b'"\xff"', b'"a",\n"b"', b""]
)
def test_the_fast_path_lets_no_garbage_through(slot):
    good = b"data: %s\n\n" % payload("chat", 0, "content", "ok")
    pieces = []
    with pytest.raises(ApiError) as caught:
        pieces.extend(make_reader("chat", False).feed(good * 2 + good.replace(b'"ok"', slot) + good))
    assert caught.value.code == "backend_garbage"
    assert [piece.text for piece in pieces] == ["ok", "ok"]


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_the_limit_is_on_one_event_and_not_on_one_read(size):
    def feed(stream):
        framer = EventFramer(50)
        return b"".join(framer.feed(stream[at : at + size]) for at in range(0, len(stream), size))

    short = b"data: %s\n\n" % (b"x" * 40)
    assert feed(short * 5) == short * 5
    for long in (b"data: " + b"x" * 50, short + b"data: %s\n\n" % (b"x" * 50), b"data: x\n" * 9):
        with pytest.raises(ApiError, match="--max-held-bytes"):
            feed(long)


def test_payloads():
    assert payload_of(b"data: [1,\ndata:  2]") == b"[1,\n 2]"
    assert payload_of(b": data: 1") == b""
    assert json.loads(payload_of(b'error: {"code": 500}')) == {"error": {"code": 500}}
    with pytest.raises(ApiError, match="not an event stream"):
        payload_of(b"Internal Server Error")
