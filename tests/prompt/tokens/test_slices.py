"""A long prompt is tokenized in slices, to the ids that it has as a whole."""

import random

import pytest

from gateway.errors import ApiError
from gateway.prompt.tokens.slices import SLICE_CHARACTERS, encode_in_slices
from gateway.prompt.tokens.tokenizer import TextTokenizer
from tests.support.prompts import assistant, conversation, make_encoder, make_tokenizer, user
from tests.support.templates import CHATML, CHATML_TOKENS

WORDS = [
    "High water",
    " is",
    " at noon",
    " ",
    "\n",
    "\n\n",
    "you",
    "your",
    "1",
    "潮",
    "🌊",
    '{"port": ',
    "<é>",
]


@pytest.mark.parametrize("kind", ["bytes", "metaspace"])
@pytest.mark.parametrize("after_token", [False, True])
def test_the_ids_are_those_of_the_whole(monkeypatch, kind, after_token):
    monkeypatch.setattr("gateway.prompt.tokens.slices.SLICE_CHARACTERS", 2000)
    tokenizer = make_tokenizer(ordinary=["<é>"], kind=kind).without_special_tokens()
    for seed in range(2):
        dice = random.Random(seed)
        text = "".join(word * dice.choice([1] * 200 + [1500]) for word in dice.choices(WORDS, k=2000))
        parts = list(encode_in_slices(tokenizer, text, after_token=after_token))
        assert len(parts) > 2
        assert [[n for part in parts for n in part]] == tokenizer.encode([text], after_token=after_token)


@pytest.fixture
def handed_over(monkeypatch):
    """How many characters the tokenizer got, each time."""
    sizes, encode = [], TextTokenizer.encode

    def noting(self, texts, **options):
        sizes.append(sum(map(len, texts)))
        return encode(self, texts, **options)

    monkeypatch.setattr(TextTokenizer, "encode", noting)
    return sizes


ECHOED = assistant("Yes.", prompt_token_ids=[1], generation_token_ids=[2])


@pytest.mark.parametrize(
    "messages",
    [
        [user("潮" * 700_000)],
        [user(f"{number} " + "潮" * 1000) for number in range(700)],
        [user("Go."), ECHOED, user("潮" * 700_000)],
        [user("潮" * 1000)] * 700,
    ],
    ids=["one message", "many", "after echoed ids", "repeated"],
)
def test_tokenizing_stops_once_the_context_is_passed(handed_over, messages):
    encoder = make_encoder(CHATML, make_tokenizer(CHATML_TOKENS), ["<|im_end|>"])
    with pytest.raises(ApiError, match="context length is 100000"):
        encoder.encode(conversation(*messages), context_length=100_000)
    assert sum(handed_over) < 2 * SLICE_CHARACTERS


def test_a_long_prompt_that_fits_is_never_handed_over_whole(handed_over):
    tokenizer = make_tokenizer(CHATML_TOKENS)
    text = "High water is at noon. " * 12_000
    prompt = make_encoder(CHATML, tokenizer).encode(conversation(user(text)), context_length=10**6)
    assert text in tokenizer.decode(prompt.ids)
    assert max(handed_over) < 2 * SLICE_CHARACTERS
