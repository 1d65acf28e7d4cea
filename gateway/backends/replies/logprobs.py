"""Log-probs from a completions route, in chat's shape."""

from itertools import zip_longest

from gateway.jsontext import Json
from gateway.prompt.tokens.tokenizer import Tokenizer

_ID_PREFIX = "token_id:"
Token = int | str  # an id where the backend gives one, otherwise the token's text
Scored = tuple[Token, float]


def chat_logprobs(
    choice: Json, ids: list[int], tokenizer: Tokenizer, top: int, *, as_ids: bool
) -> list[Json]:
    def entry(token: Token, logprob: float) -> Json:
        spelling = tokenizer.token_bytes(token) if isinstance(token, int) else token.encode(errors="replace")
        text = (
            f"{_ID_PREFIX}{token}" if as_ids and isinstance(token, int) else spelling.decode(errors="replace")
        )
        return {"token": text, "logprob": logprob, "bytes": list(spelling)}

    entries = []
    for chosen, others in _scored(choice, ids):
        likeliest = sorted(others, key=lambda other: -other[1])[: None if top < 0 else top]
        entries.append(entry(*chosen) | {"top_logprobs": [entry(*other) for other in likeliest]})
    return entries


def _scored(choice: Json, ids: list[int]) -> list[tuple[Scored, list[Scored]]]:
    given = choice.get("logprobs") or {}
    if "content" in given:  # llama-server
        return [
            (_pair(item), list(map(_pair, item.get("top_logprobs") or ()))) for item in given["content"] or ()
        ]
    # Megatron puts a null before the first score, and has a list of its own.
    scores = choice.get("generation_log_probs") or [
        s for s in given.get("token_logprobs") or () if s is not None
    ]
    tokens: list[Token] = [*ids] if len(ids) == len(scores) else list(map(_token, given.get("tokens") or ()))
    tops = [top for top in given.get("top_logprobs") or () if top is not None]
    rows = zip_longest(zip(tokens, scores, strict=True), tops if len(tops) == len(scores) else ())
    return [(chosen, [(_token(text), score) for text, score in (top or {}).items()]) for chosen, top in rows]


def _pair(item: Json) -> Scored:
    return item["id"] if "id" in item else item["token"], item["logprob"]


def _token(text: str) -> Token:
    number = text.removeprefix(_ID_PREFIX)
    return int(number) if number != text and number.isdecimal() else text
