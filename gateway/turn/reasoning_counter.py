"""A watcher that counts reasoning tokens, for the usage."""

import re

from gateway.events import Content, Reasoning
from gateway.prompt.tokens.tokenizer import Tokenizer

_BLOCK = 4096  # characters
# Tokenizers split before a single space between words, so counts on both sides of one add up.
_WORD_GAP = re.compile(r"(?<=\S) (?=\S)")


class ReasoningCounter:
    """Counts a block at a time, so that a long thought neither piles up nor stalls the end of its stream."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._pieces: list[str] = []
        self._size = 0
        self._counted = 0

    def watch(self, event: Reasoning | Content) -> None:
        if isinstance(event, Content):
            return
        self._pieces.append(event.text)
        self._size += len(event.text)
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
