"""A loaded policy: immutable, compiled, and shared by every request that started under it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from msgspec import Struct

from gateway.jsontext import Json
from gateway.policy.globs import Globs
from gateway.prompt.clean import Conversation
from gateway.toolset import Toolset

if TYPE_CHECKING:  # these load CEL and RE2, which a policy may not need
    from gateway.policy.cel.expression import Expression
    from gateway.policy.loading.document import Action, Example
    from gateway.policy.masks.pattern import Pattern
    from gateway.policy.shell.programs import Programs
    from gateway.policy.tools.effects import Effects
    from gateway.policy.tools.table import Kind, ToolTable

WITHHOLDING = ("deny", "retry", "ask", "fail")  # the actions that keep a call from the client
AFTER_RETRIES = ("deny", "ask", "fail")  # the values of `then`

# Takes the strings that a condition mentions, and returns the values of `model` to evaluate it with.
ModelNames = Callable[[Sequence[str]], list[str]]

_CACHED_NAMES = 256
_MAX_CACHED_NAME = 128  # characters


@dataclass(frozen=True)
class Rule:
    name: str
    action: "Action"
    message: "tuple[str | Expression, ...]"  # text, and the placeholders between it
    tools: tuple[str, ...] = ("*",)
    when: "Expression | None" = None
    attempts: int = 1
    pattern: "Pattern | None" = None
    then: str = "deny"  # the action of a `retry` whose attempts are spent
    then_variable: str | None = None  # the name of the constant that `then` is taken from
    kinds: "frozenset[Kind]" = frozenset()  # the kinds of call that the rule judges; empty for all
    is_audited: bool = False  # `Policy.split_by_mode` puts this into effect
    tell: bool | None = None  # None: only when the call is denied
    has_own_message: bool = True
    places: tuple[str, ...] = ("reply",)  # where a `mask` applies
    test: Callable[[Json], bool] | None = None  # a built-in rule's condition on the arguments

    @property
    def may_ask(self) -> bool:
        return "ask" in (self.action, self.then)

    def tells(self, action: str) -> bool:
        """Return whether the message joins the content when the rule acts as `action`."""
        if self.tell is None:
            return action == "deny"
        return self.tell

    def covers(self, tool: str, *, offered: bool) -> bool:
        """Return whether the rule judges a tool. A rule that stops calls also takes other spellings."""
        if self.action == "say":
            return self._globs.match(tool)
        return self.action != "mask" and self._globs.cover(tool, offered=offered)

    @cached_property
    def _globs(self) -> Globs:
        return Globs(self.tools)


@dataclass(frozen=True)
class Policy:
    name: str  # a label, and never a key: two files can have the same name
    hash: str
    enforcing: bool
    rules: tuple[Rule, ...]
    examples: "tuple[Example, ...]" = ()
    warnings: tuple[str, ...] = ()  # likely mistakes, each as `FILE:LINE: cause`
    vars: Json = field(default_factory=dict)
    trust: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    programs: "Programs | None" = None  # None for the shipped ones
    derived: "Mapping[str, Expression]" = field(default_factory=dict)
    directories: tuple[str, ...] = ()  # the names of the `vars` that hold a directory
    tools: "ToolTable | None" = None  # None unless a rule needs to know what a call does
    enforced_masks: tuple[Rule, ...] = ()  # in the audited part of a policy, the masks of its other part

    def with_values(self, values: Json) -> "Policy":
        """Return the policy with other values for some `vars`. Raises ValueError if one is no `then`."""
        constants = self.vars | values
        rules = []
        for rule in self.rules:
            if rule.then_variable:
                action = constants[rule.then_variable]
                if action not in AFTER_RETRIES:
                    raise ValueError(f"`{rule.then_variable}` must be deny, ask or fail, not {action!r}")
                rule = replace(rule, then=action)
            rules.append(rule)
        return replace(self, vars=constants, rules=tuple(rules))

    def split_by_mode(self) -> "list[Policy]":
        """Return the policy as an enforced and an audited one, if only some of its rules are audited."""
        audited = tuple(rule for rule in self.rules if rule.is_audited)
        if not (self.enforcing and audited):
            return [self]
        enforced = tuple(rule for rule in self.rules if not rule.is_audited)
        masks = tuple(rule for rule in enforced if rule.pattern)
        audited_part = replace(self, enforcing=False, rules=audited, enforced_masks=masks)
        return [replace(self, rules=enforced), audited_part]

    def enforces(self, rule: Rule) -> bool:
        return self.enforcing and not rule.is_audited

    def effects_of(self, name: str, arguments: Json, offered: Toolset) -> "Effects":
        """Return what a call would do."""
        from gateway.policy.tools.effects import Effects, effects_of

        if self.tools is None:
            return Effects()
        schema = None
        if name in offered:
            schema = offered[name].get("parameters") or {}
        return effects_of(self.tools, name, schema, arguments)

    @cached_property
    def masks(self) -> tuple[Rule, ...]:
        """The masks of replies."""
        return tuple(rule for rule in self.rules if rule.action == "mask" and "reply" in rule.places)

    @cached_property
    def masks_requests(self) -> bool:
        """Whether a mask, enforced or audited, reads tool results or user messages."""
        return any(place != "reply" for rule in self.rules for place in rule.places)

    @cached_property
    def masks_in(self) -> "dict[str, Policy]":
        """For `tool`, `user` and `any`: a policy whose `masks` are those that apply there."""

        def only(rules: tuple[Rule, ...], *places: str) -> Policy:
            masks = [rule for rule in rules if rule.pattern and set(rule.places) & set(places)]
            return replace(self, rules=tuple(replace(rule, places=("reply",)) for rule in masks))

        return {
            "tool": only(self.rules, "tool"),
            "user": only(self.rules, "user"),
            "any": only(self.enforced_masks + self.rules, "reply", "tool", "user"),
        }

    @cached_property
    def patterns(self) -> "tuple[Pattern, ...]":
        """The pattern of each mask."""
        return tuple(rule.pattern for rule in self.masks if rule.pattern)

    @cached_property
    def stand_ins(self) -> tuple[tuple[Rule, str], ...]:
        """Each mask with the text that it puts in place of a match, unless that is blank."""
        texts = [(rule, str(rule.message[0]).strip()) for rule in self.rules if rule.pattern]
        return tuple((rule, text) for rule, text in texts if text)

    def masked_by(self, rule: Rule) -> "Decision":
        """Return the decision that records a match of one of this policy's masks."""
        return Decision(self.name, self.hash, rule.name, "mask", None, self.enforcing)

    @cached_property
    def reads_model(self) -> bool:
        return any(rule.when and "model" in rule.when.reads.variables for rule in self.rules)

    @cached_property
    def has_retries(self) -> bool:
        return any(rule.action == "retry" for rule in self.rules)

    @cached_property
    def says(self) -> tuple[Rule, ...]:
        return tuple(rule for rule in self.rules if rule.action == "say")

    @cached_property
    def replacers(self) -> tuple[Rule, ...]:
        """The rules that may replace the content."""
        return tuple(rule for rule in self.rules if rule.action in ("say", "ask"))

    @cached_property
    def asks(self) -> bool:
        return any(rule.may_ask for rule in self.rules)

    @cached_property
    def _globs(self) -> Globs:
        return Globs([glob for rule in self.rules if rule.action != "mask" for glob in rule.tools])

    def rules_for(self, tool: str, offered: bool) -> Sequence[Rule]:
        """Return the rules whose `tools` cover a name, in order."""
        find = self._cached_rules_for if len(tool) <= _MAX_CACHED_NAME else self._find_rules_for
        return find(tool, offered)

    @cached_property
    def _cached_rules_for(self) -> Callable[[str, bool], Sequence[Rule]]:
        return lru_cache(_CACHED_NAMES)(self._find_rules_for)  # agents call the same tools again and again

    def _find_rules_for(self, tool: str, offered: bool) -> Sequence[Rule]:
        if not self._globs.cover(tool, offered=offered):
            return ()
        return tuple(rule for rule in self.rules if rule.covers(tool, offered=offered))


class JudgedRequest(Struct, frozen=True):
    """All that rules can know of a request."""

    policies: Sequence[Policy]
    conversation: Conversation
    tools: Toolset
    model: str
    client: str
    model_names: ModelNames | None


class Proposed(Struct):
    """A call that the model has written, and that policy has yet to judge."""

    name: str
    arguments: Json | None  # typed, as the client would get them; None for a broken call


@dataclass(frozen=True)
class Failure:
    """Why an expression could not be evaluated."""

    cause: str
    missing_key: str | None = None


@dataclass(frozen=True)
class Explanation:
    """Why a rule fired for a call. It is masked, but may quote arguments, so it must never be logged."""

    call: int  # the index among the reply's calls that have a name
    condition: str | None  # as the policy file has it
    message: str  # with its placeholders filled in
    cause: str | None  # why the condition failed, if it did


@dataclass(frozen=True)
class Decision:
    """One rule that fired. Every field but `explanation` is free of arguments and text, and safe to log."""

    policy: str
    hash: str
    rule: str
    action: str
    tool: str | None
    enforced: bool
    failed: bool = False  # the condition could not be evaluated
    explanation: Explanation | None = field(default=None, compare=False, repr=False)  # None for a mask
