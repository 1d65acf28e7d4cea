"""Calls whose arguments are JSON: inside an object that names the tool, or after a name."""

import re
from dataclasses import dataclass
from typing import Any

from gateway import jsontext
from gateway.jsontext import Json
from gateway.parsing.attempt import Attempt, BrokenCallError
from gateway.parsing.grammars.head import Head
from gateway.parsing.grammars.json_text import read_value
from gateway.parsing.grammars.lists import read_list
from gateway.parsing.grammars.literals import expect
from gateway.parsing.markers import any_of
from gateway.parsing.scanner import Steps

_OBJECT = any_of("{")
_ARRAY = any_of("[")
_QUOTE = any_of('"')
_ARGUMENTS_STARTS = ("{", '"{')
_USUAL_HEAD = re.compile(r'\{"name": ?"(?P<name>[\w.-]+)", ?"(?P<key>\w+)": ?(?=\{)')
_WHOLE_CALL_STARTS = any_of('{␣"name"', '{␣"type"', '{␣"arguments"', '{␣"parameters"')


@dataclass(frozen=True)
class JsonCalls:
    """One object for a call, or an array of them."""

    name_key: str | None = "name"  # None: the tool's name is the key of its arguments
    argument_keys: tuple[str, ...] = ("arguments", "parameters")
    id_key: str = "id"
    as_array: bool = False  # how the model writes it; both forms are read

    def read(self, attempt: Attempt) -> Steps[Json | None]:
        if (yield from attempt.scanner.take(_ARRAY)):
            yield from read_list(attempt, self._read_call)
            return None
        return (yield from self._read_call(attempt))

    def _read_call(self, attempt: Attempt) -> Steps[Json]:
        arguments = self._read_at_once(attempt)
        return (yield from self._read_members(attempt)) if arguments is None else arguments

    def _read_at_once(self, attempt: Attempt) -> Json | None:
        """A shortcut for a call in the usual form that has arrived whole. None if this is not one."""
        scanner, text = attempt.scanner, attempt.scanner.text
        head = _USUAL_HEAD.match(text, scanner.position)
        usual = head and self.name_key == "name" and head["key"] in self.argument_keys
        if not (head and usual and head["name"] in attempt.tools) or attempt.reading.expected.fragments:
            return None
        try:
            arguments, end = jsontext.loads_prefix(text, head.end())
        except ValueError:
            return None
        if not text.startswith("}", end):
            return None
        scanner.position, attempt.begun = end + 1, True
        attempt.start(head["name"])
        return as_arguments(arguments)

    def _read_members(self, attempt: Attempt) -> Steps[Json]:
        scanner = attempt.scanner
        if not (yield from scanner.take(_OBJECT)):
            raise BrokenCallError
        attempt.begun = True
        members: Json = {}
        streamed: tuple[str, Any] | None = None  # the name and arguments that were reported as they came
        valid = True
        after = ","
        while after == ",":
            key = yield from _read_key(attempt)
            name = self._owner(attempt, members, key)
            try:
                if name and attempt.reading.expected.fragments and valid and streamed is None:
                    attempt.start(name, self._id(members))
                    members[key] = yield from read_arguments(attempt)
                    streamed = name, members[key]
                else:
                    members[key] = yield from read_value(scanner, attempt.format.call.open)
            except BrokenCallError as error:
                if not error.contained:
                    raise
                valid = False
            if key == self.name_key and isinstance(members.get(key), str):
                self._note_name(attempt, members[key])
            after = yield from expect(scanner, ",", "}")
        if not valid:
            raise BrokenCallError(contained=True)
        name, arguments = self._shape(attempt, members)
        if streamed is None:
            attempt.start(name, self._id(members))
        elif streamed != (name, arguments):  # a repeated member has replaced what was sent
            raise BrokenCallError(contained=True)
        return as_arguments(arguments)

    def _owner(self, attempt: Attempt, members: Json, key: str) -> str | None:
        """The tool whose arguments follow this key, if they do and it has been named."""
        name = members.get(self.name_key) if self.name_key else key
        if not isinstance(name, str) or (self.name_key and key not in self.argument_keys):
            return None
        attempt.identify(name)
        return name

    def _note_name(self, attempt: Attempt, name: str) -> None:
        # Without a marker, `{"name": ...}` is an ordinary answer until its arguments begin.
        if not attempt.format.bare:
            attempt.identify(name)
        elif name not in attempt.tools:
            raise BrokenCallError

    def _id(self, members: Json) -> str | None:
        call_id = members.get(self.id_key)
        return str(call_id) if isinstance(call_id, str | int) else None

    def _shape(self, attempt: Attempt, members: Json) -> tuple[str, Any]:
        if self.name_key is None:
            name, given = next(iter(members)) if len(members) == 1 else None, list(members.values())
        else:
            name = members.get(self.name_key)
            given = [members[key] for key in self.argument_keys if key in members]
        if not isinstance(name, str) or (attempt.format.bare and not given):
            raise BrokenCallError(contained=True)
        return name, given[0] if given else {}


@dataclass(frozen=True)
class NamedJson:
    """A head that names the tool, then the arguments. Without a head, a header has named it."""

    head: Head | None = None

    def read(self, attempt: Attempt) -> Steps[Json]:
        scanner, closers = attempt.scanner, attempt.format.closers
        head = {"name": attempt.name or ""}
        if self.head:
            followers = (*_ARGUMENTS_STARTS, *closers, *attempt.format.openers.markers)
            head = (yield from self.head.read(scanner, followers)) or {}
        if not head:
            raise BrokenCallError
        follower = yield from scanner.peek(any_of(*_ARGUMENTS_STARTS, *closers))
        if follower is None and (self.head or not scanner.drained):
            if head["name"] in attempt.tools:
                attempt.identify(head["name"])
            raise BrokenCallError
        attempt.start(head["name"], head.get("id"))
        return as_arguments((yield from read_arguments(attempt))) if follower in _ARGUMENTS_STARTS else {}


@dataclass(frozen=True)
class ForcedJson:
    """What a plain schema makes any model write: a list of calls, or only the named tool's arguments."""

    def read(self, attempt: Attempt) -> Steps[Json | None]:
        name = attempt.reading.expected.named_tool
        if name is None or not (yield from attempt.scanner.peek(_OBJECT)):
            return (yield from JsonCalls().read(attempt))
        attempt.start(name)
        # The object may be a whole call, unless the tool's own keys could be its members.
        if (yield from attempt.scanner.peek(_WHOLE_CALL_STARTS)):
            value = as_arguments((yield from read_value(attempt.scanner)))
            inner = [value[key] for key in JsonCalls.argument_keys if key in value]
            wrapped = value.get("name") == name and inner and set(value) - attempt.schema.declared_keys()
            return as_arguments(inner[0]) if wrapped else value
        return as_arguments((yield from read_arguments(attempt)))


def _read_key(attempt: Attempt) -> Steps[str]:
    scanner = attempt.scanner
    yield from scanner.spaces()
    if not (yield from scanner.peek(_QUOTE)):
        raise BrokenCallError
    key: str = yield from read_value(scanner)
    yield from expect(scanner, ":")
    yield from scanner.spaces()
    return key


def read_arguments(attempt: Attempt) -> Steps[Any]:
    reported = attempt.reading.expected.fragments and (yield from attempt.scanner.peek(_OBJECT))
    tap = attempt.fragment if reported else None
    return (yield from read_value(attempt.scanner, attempt.format.call.open, tap))


def as_arguments(value: Any) -> Json:
    """Arguments are an object, which may come as a JSON string."""
    if value is None or value == "":
        return {}
    arguments = jsontext.loads_object(value) if isinstance(value, str) else value
    if not isinstance(arguments, dict):
        raise BrokenCallError(contained=True)
    return arguments
