"""What a CEL expression reads, found in its syntax tree.

CEL converts a variable whole on first use, and cannot hold some JSON values at all. Knowing what is read
lets us leave the rest out. Selecting a member that was left out is an error, which is safe; `probed` lists
the members whose absence would pass unnoticed, as it does in `has(args.x)` or `args == {}`.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

ANY = "*"
CALL_FIELDS = {"calls": ("name", "args"), "history": ("name", "args", "result")}

Member = tuple[str, str]  # a variable, and a key of `args` or a field of the calls in a list
_Node = dict[int, list[Any]]

# Field numbers of cel.expr.Expr.
_CONSTANT, _IDENTIFIER, _SELECT, _CALL, _LIST, _MAP, _LOOP = range(3, 10)


@dataclass
class Reads:
    variables: set[str] = field(default_factory=set)
    members: set[Member] = field(default_factory=set)
    probed: set[Member] = field(default_factory=set)
    literals: set[str] = field(default_factory=set)
    patterns: set[str] = field(default_factory=set)  # literals given to `matches`
    binds: bool = False  # a macro gives a name to a value

    def add(self, other: "Reads") -> None:
        self.variables |= other.variables
        self.members |= other.members
        self.probed |= other.probed
        self.literals |= other.literals


@dataclass(frozen=True)
class _Source:
    """What a subexpression may evaluate to: `args`, a list of calls, or one call out of such a list."""

    variable: str
    is_list: bool


_Scope = dict[str, _Source | None]


def find_reads(serialized: bytes) -> Reads:
    """`serialized` is a cel.expr.CheckedExpr, wrapped in a protobuf Any."""
    walker = _Walker()
    walker.consume(_decode(_decode(serialized)[2][0])[4], {})
    return walker.reads


class _Walker:
    def __init__(self) -> None:
        self.reads = Reads()

    def consume(self, expressions: list[bytes], scope: _Scope) -> None:
        for expression in expressions:
            self._read_whole(self._visit(expression, scope))

    def _read_whole(self, source: _Source | None) -> None:
        if source:
            self._read(source, ANY, probed=True)

    def _read(self, source: _Source, key: str, probed: bool) -> None:
        keys = CALL_FIELDS.get(source.variable, [ANY]) if key == ANY else [key]
        members = {(source.variable, key) for key in keys}
        self.reads.members |= members
        if probed:
            self.reads.probed |= members

    def _visit(self, expression: bytes, scope: _Scope) -> _Source | None:
        kind, node = _open(expression)
        if kind == _IDENTIFIER:
            return self._identifier(_text(node, 1), scope)
        if kind == _SELECT:
            return self._select(self._visit(node[1][0], scope), _text(node, 2), probed=any(node[3]))
        if kind == _CALL:
            return self._call(_text(node, 2), node[1] + node[3], scope)
        if kind == _LOOP:
            return self._loop(node, scope)
        if kind == _LIST:
            return self._list(node[1], scope)
        if kind == _MAP:
            for entry in map(_decode, node[2]):
                self.consume(entry[3] + entry[4], scope)
        elif (literal := _literal(expression)) is not None:
            self.reads.literals.add(literal)
        return None

    def _identifier(self, name: str, scope: _Scope) -> _Source | None:
        if name in scope:
            return scope[name]
        name = name.removeprefix(".")
        self.reads.variables.add(name)
        return _Source(name, name != "args") if name == "args" or name in CALL_FIELDS else None

    def _select(self, source: _Source | None, key: str | None, probed: bool) -> _Source | None:
        if source and source.is_list and not probed:
            return _Source(source.variable, is_list=False)
        if source:  # after `history[?0]`, a plain `.result` is optional too
            self._read(source, ANY if key is None or source.is_list else key, probed)
        return None

    def _call(self, function: str, operands: list[bytes], scope: _Scope) -> _Source | None:
        if function in ("_[_]", "_[?_]", "_?._"):
            self.consume(operands[1:], scope)
            return self._select(self._visit(operands[0], scope), _literal(operands[1]), "?" in function)
        if function in ("_+_", "_?_:_"):  # `filter` expands to these
            return self._either([self._visit(operand, scope) for operand in operands])
        if function == "size":
            source = self._visit(operands[0], scope)
            self._read_whole(None if source and source.is_list else source)
            return None
        if function == "matches" and (pattern := _literal(operands[-1])) is not None:
            self.reads.patterns.add(pattern)
        self.consume(operands, scope)
        return None

    def _list(self, items: list[bytes], scope: _Scope) -> _Source | None:
        source = self._either([self._visit(item, scope) for item in items])
        if source and source.variable in CALL_FIELDS and not source.is_list:
            return _Source(source.variable, is_list=True)
        self._read_whole(source)
        return None

    def _loop(self, node: _Node, scope: _Scope) -> _Source | None:
        over = self._visit(node[2][0], scope)
        item = self._select(over, None, probed=over is not None and not over.is_list)
        item_name, total_name = _text(node, 1), _text(node, 3)
        self.reads.binds |= item_name == "#unused"
        # The total starts as a constant, and only the loop's step reads anything.
        total = self._visit(node[6][0], scope | {item_name: item, total_name: None})
        return self._visit(node[7][0], scope | {total_name: total})

    def _either(self, sources: list[_Source | None]) -> _Source | None:
        distinct = set(sources) - {None}
        if len(distinct) == 1:
            return distinct.pop()
        for source in distinct:
            self._read_whole(source)
        return None


def _open(expression: bytes) -> tuple[int, _Node]:
    fields = _decode(expression)
    kind = max(fields)  # the only other field, the id, has a lower number
    return kind, _decode(fields[kind][0])


def _literal(expression: bytes) -> str | None:
    kind, node = _open(expression)
    return _text(node, 6) if kind == _CONSTANT and node[6] else None


def _text(node: _Node, number: int) -> str:
    return b"".join(node[number]).decode()


def _decode(message: bytes) -> _Node:
    """One level of protobuf, by field number. The protobuf package would be a large dependency for this."""
    fields: _Node = defaultdict(list)
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        number, wire_type = divmod(tag, 8)
        value, at = (8, at) if wire_type == 1 else _varint(message, at)
        if wire_type == 0:
            fields[number].append(value)
        else:
            fields[number].append(message[at : at + value])
            at += value
    return fields


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while message[at] & 0x80:
        value |= (message[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | message[at] << shift, at + 1
