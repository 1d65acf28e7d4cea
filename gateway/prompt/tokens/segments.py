"""Marked text to ids. The text between two special tokens is encoded alone, and remembered.

A tokenizer never merges across a special token, so a segment's ids depend only on its text and on
whether it starts the prompt. A conversation's next turn therefore encodes only what is new.
"""

import sys
import threading
from array import array
from contextlib import suppress
from operator import itemgetter

from cachetools import LRUCache

from gateway.errors import bad_request
from gateway.prompt.tokens.markers import ID_DIGITS, Placeholders
from gateway.prompt.tokens.tokenizer import Tokenizer

CACHE_BYTES = 64 * 2**20
_ENTRY_BYTES = 400  # the cache's own share of an entry

# What the tokenizer strips beside a token. Python's own idea of white space is wider.
_WHITE_SPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


class SegmentEncoder:
    """Turns marked text into ids. Threads may share it."""

    def __init__(self, tokenizer: Tokenizer, markers: Placeholders, cache_bytes: int = CACHE_BYTES) -> None:
        self._tokenizer = tokenizer.without_special_tokens()
        self._secret = markers.secret
        self._special = markers.special
        self._special_ids = frozenset(markers.special)
        # An entry is its ids and its size in bytes.
        self._cache = LRUCache[tuple[str, bool], tuple["array[int]", int]](cache_bytes, itemgetter(1))
        self._lock = threading.Lock()

    def encode(self, marked: str, *, after_token: bool = False) -> list[int]:
        """`after_token` says that the text continues a prompt. Raises a 400 if text yields a special id."""
        token_ids, (first, *others) = self._split(marked)
        known = self._encode_all(others, after_token=True)
        ids = array("I", self._encode_all([first], after_token=after_token)[first])
        for token_id, segment in zip(token_ids, others, strict=True):
            ids.append(token_id)
            ids += known[segment]
        return ids.tolist()

    def _split(self, marked: str) -> tuple[list[int], list[str]]:
        """The special tokens, and the text before, between and after them."""
        first, *pieces = marked.split(self._secret)
        token_ids, segments = [], [first]
        for piece in pieces:
            token_id, segment = int(piece[:ID_DIGITS]), piece[ID_DIGITS:]
            token = self._special[token_id]
            if token.lstrip:
                segments[-1] = segments[-1].rstrip(_WHITE_SPACE)
            token_ids.append(token_id)
            segments.append(segment.lstrip(_WHITE_SPACE) if token.rstrip else segment)
        return token_ids, segments

    def _encode_all(self, segments: list[str], *, after_token: bool) -> dict[str, "array[int]"]:
        distinct = set(segments)
        known = {}
        with self._lock:
            for segment in distinct:
                if entry := self._cache.get((segment, after_token)):
                    known[segment], _ = entry
        if new := list(distinct - known.keys()):
            for segment, ids in zip(new, self._tokenizer.encode(new, after_token=after_token), strict=True):
                self._refuse_special(ids)
                known[segment] = array("I", ids)
                size = sys.getsizeof(segment) + sys.getsizeof(known[segment]) + _ENTRY_BYTES
                with self._lock, suppress(ValueError):  # an entry that is larger than the cache is refused
                    self._cache[segment, after_token] = (known[segment], size)
        return known

    def _refuse_special(self, ids: list[int]) -> None:
        """Some vocabularies reach a special token from plain text, as a piece or as the unknown token."""
        if found := self._special_ids.intersection(ids):
            raise bad_request(
                "messages",
                f"this tokenizer cannot encode some of the text without the special token "
                f"{self._special[min(found)].content!r}",
                code="special_token_in_text",
            )
