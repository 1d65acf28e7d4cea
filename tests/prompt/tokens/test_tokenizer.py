import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.prompts import make_tokenizer

TOKENIZERS = {kind: make_tokenizer(["<|end|>"], ["<é>"], kind) for kind in ("bytes", "metaspace")}
each_kind = pytest.mark.parametrize("kind", TOKENIZERS)


@each_kind
def test_text_comes_back_with_its_special_tokens(kind):
    tokenizer, text = TOKENIZERS[kind], "High water 🌊<|end|>"
    ids = tokenizer.encode(text)
    assert ids[-1] == tokenizer.get_vocab()["<|end|>"] < tokenizer.vocab_size
    assert tokenizer.decode(ids) == text


@each_kind
def test_half_an_emoji_is_replaced(kind):
    assert TOKENIZERS[kind].encode("a\ud83c") == TOKENIZERS[kind].encode("a\ufffd")


@each_kind
def test_a_stream_holds_back_part_of_a_character_and_keeps_a_leading_space(kind):
    tokenizer = TOKENIZERS[kind]
    ids = tokenizer.encode("<|end|> water🌊<é>")[1:]
    decoder = tokenizer.decoder()
    assert [decoder.step([n]) for n in ids] == [" water", "", "", "", "🌊", "<é>"]
    assert b"".join(map(tokenizer.token_bytes, ids)) == " water🌊<é>".encode()
    assert decoder.step(ids[1:3]) == ""
    assert decoder.finish() == "\ufffd"


def test_an_unknown_id_has_no_text():
    tokenizer = TOKENIZERS["bytes"]
    assert tokenizer.decoder().step([-1, tokenizer.vocab_size]) == ""


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(0, TOKENIZERS["bytes"].vocab_size - 2), max_size=4), max_size=8))
def test_a_stream_adds_up_to_the_whole(steps):
    tokenizer = TOKENIZERS["bytes"]
    decoder = tokenizer.decoder()
    streamed = "".join(map(decoder.step, steps)) + decoder.finish()
    assert streamed == tokenizer.decode([n for step in steps for n in step])
