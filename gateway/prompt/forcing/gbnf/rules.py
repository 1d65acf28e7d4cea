"""A builder for GBNF grammars.

Methods take and return expressions that can be joined with spaces. Text from outside enters a grammar only
through `literal` and `one_of`, which escape it.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations

MAX_SIZE = 400_000  # in characters; the server reads the grammar anew for each request
MAX_REPEATS = 200  # llama.cpp makes a rule of each; a larger count is not enforced
MAX_REMEMBERED = 4  # optional members that cannot come twice; each doubles an object's rules

NOTHING = '""'

_NOT_PLAIN = re.compile(r'[^ -~]|["\\]')


class InexpressibleError(Exception):
    """GBNF cannot express this, or not within the size limit."""


def literal(text: str) -> str:
    if "\0" in text:
        raise InexpressibleError  # llama.cpp samples no token with it, so the model would be stuck
    return '"' + _NOT_PLAIN.sub(lambda match: _escaped(match[0]), text) + '"'


def one_of(characters: Iterable[str], *, negated: bool = False) -> str:
    return f"[{'^' if negated else ''}{''.join(map(_escaped, sorted(characters)))}]"


def _escaped(character: str) -> str:
    if not character.isascii():
        return f"\\U{ord(character):08x}"
    return character if character.isalnum() else f"\\x{ord(character):02x}"


class Rules:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._names: dict[str, str] = {}  # by body
        self._count = 0
        self._size = 0

    def grammar(self, root: str) -> str:
        return "".join([f"root ::= {root}\n", *self._lines])

    def new_name(self) -> str:
        self._count += 1
        return f"r{self._count}"

    def define(self, name: str, body: str) -> None:
        self._lines.append(f"{name} ::= {body}\n")
        self._grow(len(self._lines[-1]))

    def either(self, *choices: str) -> str:
        """Return the name of a rule with these alternatives. Equal rules are written once."""
        body = " | ".join(choices)
        if body not in self._names:
            self._names[body] = self.new_name()
            self.define(self._names[body], body)
        return self._names[body]

    def repeated(self, item: str, least: int = 0, most: int | None = None) -> str:
        """Repeat an item, which must not match the empty text unless there is a `most`."""
        least = min(max(least, 0), MAX_REPEATS)
        if most == 0:
            return NOTHING
        if most is not None and not least <= most <= MAX_REPEATS:
            most = None
        body = f"{self.either(item)}{{{least},{most or ''}}}"
        if body not in self._names:
            self._grow(len(body) * (most or least))
        return self.either(body)

    def text_without(self, markers: Collection[str]) -> str:
        """Match any text that has none of the markers. It counts as beginning a line.

        There is a rule for each beginning of a marker with which the text so far may end.
        """
        following: dict[str, set[str]] = defaultdict(set, {"": {"\n"}})  # GBNF has no empty class
        for marker in sorted(markers):
            for length, character in enumerate(marker):
                following[marker[:length]].add(character)
        names = {begun: self.new_name() for begun in following}
        for begun, name in names.items():
            endings = [begun[start:] for start in range(len(begun) + 1) if begun[start:] in names]
            watched = sorted({character for ending in endings for character in following[ending]})
            choices = [NOTHING, f"{one_of(watched, negated=True)} {names['']}"]
            for character in watched:
                longer = [ending + character for ending in endings]
                if not any(text in markers for text in longer):
                    state = next((text for text in longer if text in names), "")
                    choices.append(f"{literal(character)} {names[state]}")
            self.define(name, " | ".join(choices))
        return names.get("\n", names[""])

    def members(self, required: Sequence[str], optional: Sequence[str], others: str, separator: str) -> str:
        """Match the required members in their order, with optional ones and any `others` among them."""
        once = optional[:MAX_REMEMBERED]
        repeatable = [*optional[MAX_REMEMBERED:], *filter(None, [others])]
        any_repeatable = repeatable and self.either(*repeatable)
        subsets = [unused for size in range(len(once) + 1) for unused in combinations(once, size)]
        # A state is how many required members have been written, and which of `once` have not.
        rest = {(done, unused): self.new_name() for done in range(len(required) + 1) for unused in subsets}
        for (done, unused), name in rest.items():
            steps = [f"{member} {rest[done, tuple(m for m in unused if m != member)]}" for member in unused]
            if any_repeatable:
                steps.append(f"{any_repeatable} {name}")
            if done < len(required):
                steps.append(f"{required[done]} {rest[done + 1, unused]}")
            end = [NOTHING] if done == len(required) else []
            more = [f"{separator} {self.either(*steps)}"] if steps else []
            self.define(name, " | ".join([*more, *end]))
            if (done, len(unused)) == (0, len(once)):
                whole = self.either(*steps, *end)
        return whole

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > MAX_SIZE:
            raise InexpressibleError
