"""Finds what a CEL expression reads, so that the rest need not be handed to CEL.

Leaving out a variable or a member is safe wherever reading it is an error, since the condition then fails.
It is not safe where the gap would pass unnoticed, as in `has(args.x)` or `args == {}`: such a member is
`probed`. So this module knows a few forms that are safe, and takes every other use to probe all members.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

ANY = "*"
CALL_FIELDS = {"calls": ("name", "args"), "history": ("name", "args", "result", "text")}

Member = tuple[str, str]  # a variable, and a key of `args` or a field of the calls in a list
_Use = tuple[str, bool]  # a key, and whether it is probed

_NOT_CODE = re.compile(
    r"""//[^\n]* | `[^`]*` | [rR] ("{3}|'{3}|"|') .*? \1 | ("{3}|'{3}|"|') (?:\\.|[^\\])*? \2""",
    re.VERBOSE | re.DOTALL,
)
_NOT_A_FIELD = r"(?<![\w)\]]\.)(?<!\.\?)\b"
_MEMBER = re.compile(r'\.\??(?P<key>\w++)(?!\()|\[\??"(?P<string>\d+)"\]')
_LOOP = re.compile(r"\.(?P<macro>all|exists|exists_one|map|filter)\((?P<item>\w+),(?!\w+,)")


@dataclass
class Reads:
    variables: set[str] = field(default_factory=set)
    members: set[Member] = field(default_factory=set)
    probed: set[Member] = field(default_factory=set)
    literals: set[str] = field(default_factory=set)

    def derived(self, names: Iterable[str]) -> list[str]:
        """Pick the derived values that are read."""
        return [name for name in names if {("derived", name), ("derived", ANY)} & self.members]

    def add(self, other: "Reads") -> None:
        self.variables |= other.variables
        self.members |= other.members
        self.probed |= other.probed
        self.literals |= other.literals


class Outline:
    """The text of an expression that compiles, with no blanks or comments, and numbers for its strings."""

    def __init__(self, source: str, decode_string: Callable[[str], str]) -> None:
        self._strings: list[str] = []

        def number(found: re.Match[str]) -> str:
            if found[0].startswith(("//", "`")):  # a comment, or a quoted key, which then counts as any
                return ""
            self._strings.append(decode_string(found[0]))
            return f'"{len(self._strings) - 1}"'

        code = re.sub(r"\bin\b", "@", _NOT_CODE.sub(number, source))
        self.code = "".join(code.split())

    def patterns(self) -> Iterator[str]:
        """Give the strings that `matches` takes as patterns."""
        for call in re.finditer(r"\bmatches\(", self.code):
            arguments, _ = _split_at_closer(self.code[call.end() :])
            if last := re.search(r'(?:^|,)"(\d+)"$', arguments):
                yield self._strings[int(last[1])]

    def calls(self, function: str) -> bool:
        return f"{function}(" in self.code

    def constants(self) -> set[str]:
        """Give the names that are plainly read from `vars`."""
        uses = self._uses("vars", self.code, is_list=False)
        return {key for key, probed in uses if not probed}

    def reads(self, declared: Iterable[str]) -> Reads:
        words = set(re.findall(rf"{_NOT_A_FIELD}\w+", self.code))
        reads = Reads(words.intersection(declared), literals=set(self._strings))
        # Policies that take a call whole, and never name `text`, were written for calls without it.
        names_text = "text" in self._strings or re.search(r"(?<!result)(?<!args)\.\??text\b", self.code)
        for variable in ("args", "derived", *CALL_FIELDS):
            for key, probed in self._uses(variable, self.code, is_list=variable in CALL_FIELDS):
                every = [each for each in CALL_FIELDS.get(variable, [ANY]) if each != "text" or names_text]
                members = {(variable, each) for each in (every if key == ANY else [key])}
                reads.members |= members
                if probed:
                    reads.probed |= members
        return reads

    def _uses(self, name: str, code: str, *, is_list: bool) -> Iterator[_Use]:
        """Give what `code` takes from the map, or from the list of calls, that has this name."""
        if re.search(rf"\({name},", code):  # an inner loop may give the name to something else
            yield ANY, True
            return
        follow = self._from_list if is_list else self._from_map
        for found in re.finditer(rf"{_NOT_A_FIELD}{name}\b", code):
            yield from follow(code[: found.start()], code[found.end() :])

    def _from_map(self, before: str, after: str) -> Iterator[_Use]:
        if member := _MEMBER.match(after):
            is_tested = before.rstrip("(.").endswith("has") and after.startswith(")", member.end())
            yield member["key"] or self._strings[int(member["string"])], is_tested or "?" in member[0]
        else:
            yield ANY, True

    def _from_list(self, before: str, after: str) -> Iterator[_Use]:
        while loop := _LOOP.match(after):
            body, after = _split_at_closer(after[loop.end() :])
            yield from self._uses(loop["item"], body, is_list=False)
            if loop["macro"] != "filter":  # the only one that gives the calls themselves
                return
        if after.startswith("[") and not after.startswith("[?"):
            yield from self._from_map(before, _split_at_closer(after[1:])[1])
        elif not after.startswith(".size()") and not (before.endswith("size(") and after.startswith(")")):
            yield ANY, True


def _split_at_closer(code: str) -> tuple[str, str]:
    """Split what follows an opening bracket into the text before its closer, and the text after."""
    depth = 1
    for at, character in enumerate(code):
        depth += (character in "([") - (character in ")]")
        if depth == 0:
            return code[:at], code[at + 1 :]
    raise ValueError("a bracket is not closed")
