"""Reasoning on token ids. A minimal tokenizer cannot decode, so markers are looked for as runs of ids."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from typing import Any, Literal, Protocol, runtime_checkable

from gateway.parsing.channels import Channels
from gateway.parsing.engine import Syntax
from gateway.parsing.format import Start
from gateway.parsing.markers import WILDCARD, any_of, spelled

Run = tuple[int, ...]
Role = Literal["opener", "closer", "call", "header", "body"]


@runtime_checkable
class MinimalTokenizer(Protocol):
    """All that the library asks of a tokenizer. Those of transformers fit."""

    def encode(self, text: str, /) -> Sequence[int]: ...

    def get_vocab(self) -> Mapping[str, int]: ...


def count_reasoning_tokens(tokenizer: MinimalTokenizer, reasoning: str | None) -> int:
    """The length of a reasoning text in tokens; 0 for None."""
    return len(_encode(tokenizer, reasoning)) if reasoning else 0


def _encode(tokenizer: MinimalTokenizer, text: str) -> Sequence[int]:
    """Encode a text, without the start token that some tokenizers add."""
    try:
        adds_tokens = "add_special_tokens" in signature(tokenizer.encode).parameters
    except ValueError:  # compiled code may have no signature
        adds_tokens = False
    options: dict[str, Any] = {"add_special_tokens": False} if adds_tokens else {}
    return tokenizer.encode(text, **options)


def reasoning_markers(syntax: Syntax) -> dict[Role, tuple[str, ...]]:
    reasoning = syntax.reasoning
    layout = syntax.layout
    if isinstance(layout, Channels) and (headers := layout.calls.headers):
        terminators = sorted(headers.between.close, key="<|call|>".__eq__)  # that one ends no reasoning
        return {
            "opener": (headers.reasoning,),
            "header": (*terminators, *headers.between.open),
            "body": layout.header_ends,
        }
    if reasoning is None or not reasoning.spans:
        return {}
    calls = (reasoning.tool_ends,) if reasoning.tool_ends else ()
    return {"opener": reasoning.openers, "closer": reasoning.closers, "call": calls}


@dataclass
class Split:
    ended: bool
    reasoning_tokens: int = 0
    content: list[int] = field(default_factory=list)  # what follows the last reasoning


class MarkerIds:
    """Finds the reasoning markers of a syntax in token ids."""

    def __init__(self, syntax: Syntax, tokenizer: MinimalTokenizer) -> None:
        vocabulary = tokenizer.get_vocab()
        control = {token: n for token, n in vocabulary.items() if token[:1] + token[-1:] in ("<>", "[]")}
        self._control_ids = {n for token, n in control.items() if len(token) > 2}
        self._runs: dict[Run, tuple[Role, str]] = {}
        for role, markers in reasoning_markers(syntax).items():
            for marker in markers:
                known: list[Run] = [
                    (n,) for token, n in control.items() if any_of(marker).whole.fullmatch(token)
                ]
                if not known and WILDCARD not in marker:
                    known = [tuple(_encode(tokenizer, spelled(marker)))]
                for run in filter(None, known):
                    self._runs.setdefault(run, (role, spelled(marker)))
        self._firsts = {run[0] for run in self._runs}
        self._lengths = sorted({len(run) for run in self._runs}, reverse=True)

    def _scan(self, ids: Sequence[int]) -> Iterator[tuple[Run, Role | None, str]]:
        """Each marker with its role and text, and each other token alone."""
        position = 0
        while position < len(ids):
            run: Run = (ids[position],)
            if ids[position] in self._firsts:
                candidates = (tuple(ids[position : position + length]) for length in self._lengths)
                run = next((found for found in candidates if found in self._runs), run)
            role, text = self._runs.get(run, (None, ""))
            yield run, role, text
            position += len(run)

    def opening(self, prompt_ids: Sequence[int]) -> str | None:
        """The last reasoning marker, unless a control token has begun another turn since. None if unknown."""
        last = ""
        for run, role, text in self._scan(prompt_ids):
            if role in ("opener", "closer"):
                last = text
            elif role or run[0] in self._control_ids:
                last = ""
        return last if self._runs else None

    def split(self, ids: Sequence[int], start: Start) -> Split:
        place = "reasoning" if start is Start.INSIDE else "content"
        split, marked = Split(ended=start is Start.OFF), False
        for run, role, _ in self._scan(ids):
            if role == "opener":
                # Before the first marker, an opener shows that reasoning had not begun after all.
                place, split = "reasoning", Split(False, split.reasoning_tokens if marked else 0)
            elif role == "header":
                place = "header"
            elif role == "body" or (role == "closer" and not (marked and place == "content")):
                place, split.ended, split.content = "content", True, split.content if marked else []
            elif place == "content" or (place == "reasoning" and role == "call"):
                split.ended |= place == "reasoning"
                place = "content"
                split.content += run
            elif place == "reasoning":
                split.reasoning_tokens += len(run)
            marked |= role is not None
        return split
