"""The variables that conditions see, built only as far as they are read.

CEL cuts a string at NUL, and cannot hold a lone surrogate or an integer beyond 64 bits. A member that holds
one is left out, so an expression that reads it fails, and every other expression is unharmed. For
conditions, so is a value whose type breaks its tool's schema.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from msgspec import structs

from gateway import jsontext
from gateway.errors import did_you_mean
from gateway.jsontext import Json
from gateway.policy.cel.causes import UNREADABLE
from gateway.policy.cel.expression import Expression, activate
from gateway.policy.cel.functions import SURROUNDINGS, Surroundings
from gateway.policy.cel.mistyped import find_mistyped, leave_out
from gateway.policy.cel.reads import ANY, CALL_FIELDS, Member, Path, Reads
from gateway.policy.cel.validity import Validator, validator_for
from gateway.policy.masks.mask import masked
from gateway.policy.masks.request_masks import mask_request
from gateway.policy.masks.values import is_readable, masks_matching
from gateway.policy.policy import Failure, JudgedRequest, Policy, Proposed, Rule
from gateway.policy.tool_names import ToolNameCandidates
from gateway.prompt.clean import SYSTEM_ROLES
from gateway.prompt.history import PastCall, past_calls, text_of
from gateway.toolset import Schema

if TYPE_CHECKING:
    from gateway.policy.tools.effects import Effects

UNKNOWN = "(unknown)"
MAX_COPIED_CALLS = 100_000  # entries of `calls`, or of `history`, for all the calls of one reply

_UNREADABLE_TEXT = re.compile("[\0\ud800-\udfff]")
_MAX_HINTS = 32  # arguments that are compared with a missing key
_LEFT_OUT: Any = object()  # in place of a value that CEL cannot hold


class RequestFacts:
    """What is the same for every reply to one request."""

    def __init__(self, request: JudgedRequest, candidates: ToolNameCandidates) -> None:
        self._judged = request
        self._policies = request.policies
        self._conversation = request.conversation
        self._validators: dict[str, Validator] = {}
        self._schemas: dict[str, Schema] = {}
        self._decoded: dict[str | None, Any] = {}
        self.tools = request.tools
        self.model = request.model
        self.client = request.client
        self.candidates = candidates
        self.model_names = request.model_names

    @cached_property
    def user(self) -> str:
        messages = reversed(self._conversation.messages)
        return next((text_of(message) for message in messages if message["role"] == "user"), "")

    @cached_property
    def users(self) -> list[str]:
        return [text_of(message) for message in self._conversation.messages if message["role"] == "user"]

    @cached_property
    def system(self) -> str:
        messages = self._conversation.messages
        return "\n\n".join(text_of(message) for message in messages if message["role"] in SYSTEM_ROLES)

    @cached_property
    def as_model_saw_it(self) -> "RequestFacts":
        """The same request, after the masks on results and user messages."""
        masking = [policy for policy in self._policies if policy.masks_requests]
        if not masking:
            return self
        conversation = mask_request(self._conversation, masking).conversation
        return RequestFacts(structs.replace(self._judged, conversation=conversation), self.candidates)

    def schema(self, name: str) -> Schema:
        if name not in self._schemas:
            self._schemas[name] = self.tools.schema(name)
        return self._schemas[name]

    def surroundings(self, policy: Policy) -> Surroundings:
        return Surroundings(
            self._conversation, policy.trust, policy.programs, partial(masked, self._policies)
        )

    @cached_property
    def history(self) -> list[PastCall]:
        return past_calls(self._conversation)

    def field(self, call: PastCall, key: str) -> Any:
        """Return an earlier call's `args`, `result` or `text`; `_LEFT_OUT` if CEL cannot hold it."""
        if key == "text":
            return (call.result or "") if is_readable(call.result) else _LEFT_OUT
        return self._decode(call.arguments if key == "args" else call.result)

    def _decode(self, text: str | None) -> Any:
        """Return a text parsed as JSON, or else as it is; `_LEFT_OUT` if CEL cannot hold it."""
        if text not in self._decoded:
            value: Any = text
            with suppress(ValueError):
                value = text and jsontext.loads(text)
            self._decoded[text] = value if is_readable(value) else _LEFT_OUT
        return self._decoded[text]

    def check(self, name: str, arguments: Json) -> Json:
        """Return `valid` and `problem`. Where the check cannot be made, `valid` is missing."""
        if name not in self.tools:
            return {"valid": False, "problem": "there is no such tool"}
        try:
            if name not in self._validators:
                self._validators[name] = validator_for(self.tools[name]["parameters"])
            problem = self._validators[name].problem(arguments, partial(masked, self._policies))
        except ValueError:
            return {"problem": "the arguments cannot be checked against the tool's schema"}
        return {"valid": not problem, "problem": _UNREADABLE_TEXT.sub("\ufffd", problem)}


class ReplyFacts:
    """One reply as one policy sees it, with one candidate for each unknown tool name.

    `covering` has the rules of each judged call.

    CEL copies a list for each call that is judged on it. Where that is too much, the list is handed over
    once, with no call in view. That answers a condition that is the same for every call, and others fail.
    """

    def __init__(
        self,
        request: RequestFacts,
        policy: Policy,
        calls: Sequence[Proposed],
        candidate: int,
        covering: Sequence[Sequence[Rule]],
    ) -> None:
        self.request = request
        self.policy = policy
        self.calls = calls
        self.candidate = candidate
        self.surroundings = request.surroundings(policy)
        conditions = {rule.when for rules in covering for rule in rules if rule.when}
        self._judged = len(covering)
        self._shared = {when for when in conditions if when.is_shared or self._reads_too_much(when)}
        self._of_all = Facts(self, None, self._shared) if self._shared else None

    def about(self, call: Proposed, effects: "Effects | None", rules: Sequence[Rule]) -> "Facts":
        """Return the variables with one call in view."""
        conditions = [rule.when for rule in rules if rule.when and not rule.when.is_shared]
        return Facts(self, call, conditions, effects=effects)

    def holds(self, condition: Expression, of_call: "Facts") -> bool | Failure:
        """Evaluate a condition for one call."""
        if self._of_all and condition in self._shared:
            holds = self._of_all.holds(condition)
            if isinstance(holds, bool) or condition.is_shared:
                return holds
        return of_call.holds(condition)

    def is_too_long(self, variable: str) -> bool:
        """Return whether `calls` or `history` is too long to be copied for every judged call."""
        entries = self.calls if variable == "calls" else self.request.history
        return len(entries) * self._judged > MAX_COPIED_CALLS

    def _reads_too_much(self, condition: Expression) -> bool:
        lists = condition.reads.variables.intersection(CALL_FIELDS)
        return bool(lists) and any(map(self.is_too_long, lists))


class Facts:
    """The variables for some expressions, with one call of the reply in view or with none.

    A message reaches the model, so `for_message` hides what masks hide from it. It keeps mistyped values,
    since a message decides nothing and may well quote them.
    """

    def __init__(
        self,
        reply: ReplyFacts,
        call: Proposed | None,
        expressions: Iterable[Expression],
        *,
        effects: "Effects | None" = None,
        model: str | None = None,
        for_message: bool = False,
    ) -> None:
        self._reply = reply
        self._call = call
        self._effects = effects
        self._model = reply.request.model if model is None else model
        self._for_message = for_message
        self._reads = Reads()
        for expression in expressions:
            self._reads.add(expression.reads)
        self._request = reply.request
        if for_message and not self._reads.variables.isdisjoint(("history", "user", "users")):
            self._request = reply.request.as_model_saw_it
        self._mistyped: set[Path] = set()
        self._known: dict[Expression, bool | Failure] = {}
        self._unreadable: set[Member] = set()
        self._abridged = False
        self._derived: Json = {}
        self._given = self._variables(self._reads, abridge=True)
        self._activation: Any = None

    def holds(self, condition: Expression) -> bool | Failure:
        """Evaluate one of the conditions. The result is cached."""
        if condition not in self._known:
            outcomes = [facts._test(condition) for facts in self._for_each_model_name(condition)]
            failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
            if True in outcomes or not failures:
                self._known[condition] = True in outcomes
            else:
                self._known[condition] = failures[0]
        return self._known[condition]

    def _for_each_model_name(self, condition: Expression) -> "list[Facts]":
        """Return these variables once for each name of the model, if the condition reads `model`."""
        model_names = self._request.model_names
        if not (model_names and "model" in condition.reads.variables):
            return [self]
        mentioned = sorted(condition.reads.literals)
        for value in self._reply.policy.vars.values():
            items = value if isinstance(value, list) else [value]
            mentioned += [item for item in items if isinstance(item, str)]
        return [
            Facts(self._reply, self._call, [condition], effects=self._effects, model=name)
            for name in model_names(mentioned)
        ]

    def _test(self, condition: Expression) -> bool | Failure:
        value = self._evaluate(condition)
        if isinstance(value, bool):
            return value
        if isinstance(value, Failure):
            return self._explained(value)
        return Failure("its value is neither true nor false")

    def _explained(self, failure: Failure) -> Failure:
        """Return a failure with its true cause, if the missing key is one that was left out here."""
        key = failure.missing_key
        if key is None:
            return failure
        if isinstance(derived := self._derived.get(key), Failure):
            return Failure(f"`derived.{key}`: {self._explained(derived).cause}")
        for variable, member in sorted(self._unreadable):
            if member == key:
                return Failure(f"`{variable}.{key}` {UNREADABLE}")
        for path in sorted(self._mistyped, key=str):
            if path[-1] == key:
                return _mistyped_failure(path)
        arguments = (self._call and self._call.arguments) or {}
        if ("args", key) in self._reads.members and (
            hint := did_you_mean(key, islice(arguments, _MAX_HINTS))
        ):
            return Failure(f"{failure.cause}.{hint}")
        return failure

    def _evaluate(self, condition: Expression) -> Any:
        self._activation = self._activation or activate(self._given)
        value = self._value(condition, self._activation)
        if isinstance(value, Failure) and self._abridged and "history" in condition.reads.variables:
            self._abridged = False
            self._activation = activate(self._variables(self._reads, abridge=False))
            value = self._value(condition, self._activation)
        return value

    def fill(self, placeholder: Expression) -> str:
        """Return the text that stands for a placeholder in a message."""
        facts = Facts(self._reply, self._call, [placeholder], effects=self._effects, for_message=True)
        value = facts._evaluate(placeholder)
        if isinstance(value, Failure):
            return UNKNOWN
        if isinstance(value, str):
            return value
        try:
            return jsontext.dumps_arguments(value)
        except (TypeError, ValueError):  # a value that JSON lacks
            return UNKNOWN

    def _value(self, expression: Expression, activation: Any) -> Any:
        """Evaluate an expression, unless a value that was left out could change its result unnoticed."""
        for variable, key in sorted(self._unreadable & expression.reads.probed):
            if key == ANY:
                return Failure(f"a member of `{variable}` cannot be read")
            return Failure(f"no key `{key}`", missing_key=key)
        if probed := [path for path in self._mistyped if expression.reads.probes_any([path])]:
            return _mistyped_failure(min(probed, key=str))
        before = SURROUNDINGS.set(self._reply.surroundings)
        try:
            return expression.evaluate(activation)
        finally:
            SURROUNDINGS.reset(before)

    def _variables(self, reads: Reads, abridge: bool) -> Json:
        request = self._request
        wanted = reads.variables
        variables: Json = {"model": self._model}
        for name in wanted.intersection(("user", "users", "system", "client")):
            variables[name] = getattr(request, name)
        if "tools" in wanted:
            variables["tools"] = list(request.tools)
        if self._call:
            variables |= self._about(self._call.name, self._call.arguments or {}, wanted)
        variables = {name: value for name, value in variables.items() if name == "args" or is_readable(value)}
        if "vars" in wanted:
            variables["vars"] = self._reply.policy.vars
        if "calls" in wanted and self._may_copy("calls"):
            variables["calls"] = self._proposed(("calls", "args") in reads.members)
        if "history" in wanted and self._may_copy("history"):
            variables["history"] = self._history(reads, abridge and "derived" not in wanted)
        if "derived" in wanted:
            variables["derived"] = self._derive(reads, variables)
        return variables

    def _derive(self, reads: Reads, variables: Json) -> Json:
        """Return the derived values that are read. One that fails is left out, as an unreadable member is."""
        expressions = self._reply.policy.derived
        for name in reads.derived(expressions):
            if name not in self._derived:
                self._derived[name] = self._value(expressions[name], activate(variables))
        values = {
            name: _LEFT_OUT if isinstance(value, Failure) else value for name, value in self._derived.items()
        }
        return self._keep_readable("derived", values)

    def _may_copy(self, variable: str) -> bool:
        return self._call is None or not self._reply.is_too_long(variable)

    def _about(self, name: str, arguments: Json, wanted: set[str]) -> Json:
        variables: Json = {"name": name, "offered": name in self._request.tools}
        if "valid" in wanted or "problem" in wanted:
            variables |= self._request.check(name, arguments)
        if "does" in wanted and self._effects:
            variables["does"] = self._effects.as_json()
        if "masks" in wanted:
            written = arguments if variables["offered"] else [arguments, name]
            masks = masks_matching(self._reply.policy.masks_in["any"], written)
            variables["masks"] = [rule.name for rule in masks]
        # A tool may read a key with NUL in it as any other key, so then no key can be trusted.
        if "args" in wanted and is_readable(list(arguments)):
            variables["args"] = self._well_typed(name, self._keep_readable("args", arguments), ("args",))
        return variables

    def _well_typed(self, tool: str, arguments: Json, path: Path) -> Json:
        """Return a call's arguments without the mistyped values, and record where under `path` those were."""
        if self._for_message or tool not in self._request.tools:
            return arguments
        read = arguments
        if path == ("args",) and ("args", ANY) not in self._reads.members:
            read = {key: value for key, value in arguments.items() if ("args", key) in self._reads.members}
        places = find_mistyped(read, self._request.schema(tool))
        self._mistyped.update((*path, *place) for place in places)
        return leave_out(arguments, places)

    def _keep_readable(self, variable: str, members: Json) -> Json:
        if is_readable(members):
            return members
        kept = {key: value for key, value in members.items() if is_readable(value)}
        self._unreadable |= {(variable, key) for key in members.keys() - kept} | {(variable, ANY)}
        return kept

    def _proposed(self, with_arguments: bool) -> list[Json]:
        calls = self._reply.calls
        if with_arguments:
            entries: list[Json] = [{"name": call.name, "args": call.arguments or {}} for call in calls]
        else:
            entries = [{"name": call.name} for call in calls]
        if not is_readable(entries):
            entries = [self._keep_readable("calls", entry) for entry in entries]
        for index, (call, entry) in enumerate(zip(calls, entries, strict=True)):
            if "args" in entry:
                entry["args"] = self._well_typed(call.name, entry["args"], ("calls", index, "args"))
        return entries

    def _history(self, reads: Reads, abridge: bool) -> list[Json]:
        """Return the earlier calls. Decoding is slow, so `abridge` fills in only the tools that are named."""
        past = self._request.history
        candidates = self._request.candidates
        names = {name: candidates.get(name, self._reply.candidate) for name in {call.name for call in past}}
        entries: list[Json] = [{"name": names[call.name]} for call in past]
        if not is_readable(list(names.values())):
            entries = [self._keep_readable("history", entry) for entry in entries]
        for key in ("args", "result", "text"):
            if ("history", key) not in reads.members:
                continue
            only_named = abridge and ("history", key) not in reads.probed
            self._abridged |= only_named
            for index, (call, entry) in enumerate(zip(past, entries, strict=True)):
                if only_named and names[call.name] not in reads.literals:
                    continue
                value = self._request.field(call, key)
                if value is _LEFT_OUT:
                    self._unreadable.add(("history", key))
                elif key == "args":
                    entry[key] = self._well_typed(names[call.name], value, ("history", index, key))
                else:
                    entry[key] = value
        return entries


def _mistyped_failure(path: Path) -> Failure:
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return Failure(f"`{place.removeprefix('.')}` does not have the type that the tool's schema gives it")
