"""The variables that conditions see, built only as far as they are read.

CEL cuts a string at NUL, and cannot hold a lone surrogate or an integer beyond 64 bits. A member that holds
one is left out, so an expression that reads it fails, and every other expression is unharmed.
"""

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import orjson

from gateway import jsontext
from gateway.guard.rules.expression import FAILED, Expression, activate
from gateway.guard.rules.policy import Policy, Rule
from gateway.guard.rules.reads import ANY, Member, Reads
from gateway.jsontext import Json
from gateway.prompt.clean import Conversation
from gateway.toolset import Toolset

if TYPE_CHECKING:
    from gateway.guard.rules.judge import Proposed
    from gateway.guard.rules.validity import Validator

UNKNOWN = "(unknown)"

_UNREADABLE_TEXT = re.compile("[\0\ud800-\udfff]")
_OF_ONE_CALL = frozenset({"name", "args", "offered", "valid", "problem", "masks"})


@dataclass(slots=True)
class _PastCall:
    name: str
    arguments: str
    result: str | None = None
    decoded: Json = field(default_factory=dict)

    def read(self, key: str) -> Any:
        if key not in self.decoded:
            value = self.arguments if key == "args" else self.result
            with suppress(ValueError):
                value = value and jsontext.loads(value)
            self.decoded[key] = value if _readable(value) else FAILED
        return self.decoded[key]


class RequestFacts:
    """What is the same for every reply to one request."""

    def __init__(self, conversation: Conversation, tools: Toolset, model: str) -> None:
        self._messages = conversation.messages
        self._validators: dict[str, Validator] = {}
        self.tools = tools
        self.model = model

    @cached_property
    def user(self) -> str:
        return next((_text(message) for message in reversed(self._messages) if message["role"] == "user"), "")

    @cached_property
    def history(self) -> list[_PastCall]:
        calls = []
        # Some clients use the same id in every turn, or for every call of a turn.
        waiting: dict[str, list[_PastCall]] = {}
        for message in self._messages:
            if message["role"] == "assistant" and "tool_calls" in message:
                turn = defaultdict(list)
                for call in message["tool_calls"]:
                    calls.append(_PastCall(call["function"]["name"], call["function"]["arguments"]))
                    turn[call["id"]].append(calls[-1])
                waiting.update(turn)
            elif message["role"] == "tool" and (unanswered := waiting.get(message["tool_call_id"])):
                unanswered.pop(0).result = _text(message)
        return calls

    def check(self, name: str, arguments: Json) -> Json:
        """`valid` and `problem`. Where the check cannot be made, `valid` is missing."""
        from gateway.guard.rules.validity import Validator

        if name not in self.tools:
            return {"valid": False, "problem": "there is no such tool"}
        try:
            if name not in self._validators:
                self._validators[name] = Validator(self.tools.functions[name]["parameters"])
            problem = self._validators[name].problem(arguments)
        except ValueError:
            return {"problem": "the arguments cannot be checked against the tool's schema"}
        return {"valid": not problem, "problem": _UNREADABLE_TEXT.sub("\ufffd", problem)}


class CallFacts:
    """One call, as some rules of one policy see it."""

    def __init__(
        self,
        request: RequestFacts,
        calls: Sequence["Proposed"],
        call: "Proposed",
        policy: Policy,
        rules: Sequence[Rule],
        known: dict[Expression, Any],
    ) -> None:
        self._request = request
        self._calls = calls
        self._name = call.name
        self._arguments = call.arguments or {}
        self._policy = policy
        self._known = known  # values that are the same for every call of this reply
        self._unreadable: set[Member] = set()
        self._abridged = False
        self._reads = Reads()
        for rule in rules:
            if rule.when and rule.when not in known:
                self._reads.add(rule.when.reads)
        self._activation = activate(self._variables(self._reads, abridge=True))

    def holds(self, condition: Expression) -> bool | None:
        """None if the condition cannot be evaluated."""
        value = self._known[condition] if condition in self._known else self._evaluate(condition)
        if condition.reads.variables.isdisjoint(_OF_ONE_CALL):
            self._known[condition] = value
        return value if isinstance(value, bool) else None

    def _evaluate(self, condition: Expression) -> Any:
        value = self._value(condition, self._activation)
        if value is FAILED and self._abridged and "history" in condition.reads.variables:
            self._abridged = False
            self._activation = activate(self._variables(self._reads, abridge=False))
            value = self._value(condition, self._activation)
        return value

    def fill(self, placeholder: Expression) -> str:
        value = self._value(placeholder, activate(self._variables(placeholder.reads, abridge=False)))
        if isinstance(value, str):
            return value
        try:
            return jsontext.dumps_arguments(value)
        except (TypeError, ValueError):  # FAILED, or a value that JSON lacks
            return UNKNOWN

    def _value(self, expression: Expression, activation: Any) -> Any:
        if self._unreadable and not self._unreadable.isdisjoint(expression.reads.probed):
            return FAILED
        return expression.evaluate(activation)

    def _variables(self, reads: Reads, abridge: bool) -> Json:
        request, wanted = self._request, reads.variables
        variables: Json = {"name": self._name, "offered": self._name in request.tools, "model": request.model}
        if "user" in wanted:
            variables["user"] = request.user
        if "tools" in wanted:
            variables["tools"] = list(request.tools.functions)
        if "valid" in wanted or "problem" in wanted:
            variables |= request.check(self._name, self._arguments)
        if "masks" in wanted:
            variables["masks"] = self._masks()
        variables = {name: value for name, value in variables.items() if _readable(value)}
        # A tool may read a key with NUL in it as any other key, so then no key can be trusted.
        if "args" in wanted and _readable(list(self._arguments)):
            variables["args"] = self._keep_readable("args", self._arguments)
        if "calls" in wanted:
            variables["calls"] = self._proposed(("calls", "args") in reads.members)
        if "history" in wanted:
            variables["history"] = self._history(reads, abridge)
        return variables

    def _keep_readable(self, variable: str, members: Json) -> Json:
        if _readable(members):
            return members
        kept = {key: value for key, value in members.items() if _readable(value)}
        self._unreadable |= {(variable, key) for key in members.keys() - kept} | {(variable, ANY)}
        return kept

    def _proposed(self, with_arguments: bool) -> list[Json]:
        return [
            self._keep_readable(
                "calls",
                {"name": call.name, "args": call.arguments or {}} if with_arguments else {"name": call.name},
            )
            for call in self._calls
        ]

    def _history(self, reads: Reads, abridge: bool) -> list[Json]:
        """Decoding is the main cost, so a first try has the details only of tools that a condition names."""
        past = self._request.history
        entries: list[Json] = [{"name": call.name} for call in past]
        if not _readable("".join({call.name for call in past})):
            entries = [self._keep_readable("history", entry) for entry in entries]
        for key in ("args", "result"):
            if ("history", key) not in reads.members:
                continue
            only_named = abridge and ("history", key) not in reads.probed
            self._abridged |= only_named
            for call, entry in zip(past, entries, strict=True):
                if only_named and call.name not in reads.literals:
                    continue
                if (value := call.read(key)) is FAILED:
                    self._unreadable.add(("history", key))
                else:
                    entry[key] = value
        return entries

    def _masks(self) -> list[str]:
        from gateway.guard.rules.mask import finds

        texts = [leaf if isinstance(leaf, str) else str(leaf) for leaf in _leaves(self._arguments)]
        return [rule.name for rule in self._policy.masks if any(finds(rule, text) for text in texts)]


def _leaves(value: Any) -> Iterator[Any]:
    """Every key and every scalar, at any depth."""
    waiting = deque([value])
    while waiting:
        value = waiting.popleft()
        if isinstance(value, dict):
            waiting += value
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value
        else:
            yield value


def _readable(value: Any) -> bool:
    """orjson refuses the same integers and surrogates as CEL, and is far quicker than a walk in Python."""
    try:
        text = orjson.dumps(value)
    except orjson.JSONEncodeError:
        return False
    return rb"\u0000" not in text or rb"\u0000" not in text.replace(rb"\\", b"")


def _text(message: Json) -> str:
    content = message["content"]
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if isinstance(part.get("text"), str))
