"""Token counts of a turn that may span several backend requests."""

import re

from gateway.jsontext import Json
from gateway.prompt.tokens.tokenizer import Tokenizer

_BLOCK = 4096  # characters
# Tokenizers split before a single space between words, so counts on both sides of one add up.
_WORD_GAP = re.compile(r"(?<=\S) (?=\S)")


def add_usage(total: Json | None, more: Json, *, counts_prompt: bool) -> Json:
    if total is None:
        return more
    if not counts_prompt:
        generated = count_of(more, "completion_tokens")
        more = {name: value for name, value in more.items() if not name.startswith("prompt_")}
        more["total_tokens"] = generated
    added = dict(total)
    for name, value in more.items():
        before = total.get(name)
        if isinstance(value, dict) and isinstance(before, dict):
            added[name] = add_usage(before, value, counts_prompt=True)
        elif isinstance(value, int) and isinstance(before, int):
            added[name] = before + value
        elif before is None:
            added[name] = value
    return added


def count_of(usage: object, name: str) -> int:
    count = usage.get(name) if isinstance(usage, dict) else None
    return count if isinstance(count, int) and count > 0 else 0


class ReasoningCounter:
    """Counts a block at a time, so that a long thought neither piles up nor stalls the end of its stream."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._pieces: list[str] = []
        self._size = 0
        self._counted = 0

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._size += len(text)
        if self._size <= 2 * _BLOCK:
            return
        text, start = "".join(self._pieces), 0
        while len(text) - start > 2 * _BLOCK:
            gap = _WORD_GAP.search(text, start + _BLOCK, start + 2 * _BLOCK)
            end = gap.start() if gap else start + _BLOCK
            self._counted += len(self._tokenizer.encode(text[start:end]))
            start = end
        self._pieces, self._size = [text[start:]], len(text) - start

    def total(self) -> int:
        return self._counted + (len(self._tokenizer.encode("".join(self._pieces))) if self._size else 0)
