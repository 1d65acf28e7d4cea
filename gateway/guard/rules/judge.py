"""Decides what becomes of the calls of one reply. A condition that fails never lets a call through."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gateway.guard.rules.mask import Masker
from gateway.guard.rules.policy import Decision, Policy, Proposed, Rule
from gateway.prompt.clean import Conversation
from gateway.toolset import Toolset

if TYPE_CHECKING:  # these load CEL
    from gateway.guard.rules.expression import Expression
    from gateway.guard.rules.facts import Facts, RequestFacts

__all__ = ["NOT_RUN", "Decision", "Judge", "Proposed", "Verdict"]

NOT_RUN = "Not run."


@dataclass(slots=True)
class Verdict:
    delivered: list[int]  # indexes into the proposed calls
    denied: list[int] = field(default_factory=list)  # those that a `deny` or `retry` rule stopped
    message: str | None = None  # to add to the content, when no call is left
    say: str | None = None  # the content must be exactly this
    retry: dict[int, str] | None = None  # a result for every whole call; nothing is delivered
    decisions: list[Decision] = field(default_factory=list)


@dataclass(slots=True)
class _Match:
    """A rule whose condition held for a call, or failed."""

    index: int
    policy: Policy
    rule: Rule
    failed: bool
    facts: "Facts | None"

    @property
    def key(self) -> tuple[str, str]:
        return self.policy.name, self.rule.name

    def message(self) -> str:
        facts = self.facts
        return "".join(
            part if isinstance(part, str) else facts.fill(part) if facts else "" for part in self.rule.message
        )

    def decision(self, tool: str, action: str, enforced: bool) -> Decision:
        return Decision(
            self.policy.name, self.policy.hash, self.rule.name, action, tool, enforced, self.failed
        )


class Judge:
    """The policies of one request. Nothing is computed before a rule needs it."""

    def __init__(
        self, policies: Sequence[Policy], conversation: Conversation, tools: Toolset, model: str
    ) -> None:
        self._policies = policies
        self._conversation = conversation
        self._tools = tools
        self._model = model
        self._request: RequestFacts | None = None
        self.enforcing = False
        self.holds_content = False
        for policy in policies:
            if policy.enforcing and policy.rules:
                self.enforcing = True
                for rule in policy.says:
                    self.holds_content |= any(map(rule.covers.match, tools.functions))

    def masker(self) -> Masker | None:
        """A fresh one, for one text field."""
        for policy in self._policies:
            if policy.masks:
                return Masker(self._policies)
        return None

    def decide(
        self,
        calls: Sequence[Proposed],
        *,
        retries: Counter[tuple[str, str]],
        only_first: bool = False,
        may_retry: bool = True,
    ) -> Verdict:
        """`retries` is the choice's count of retries spent, by policy and rule. It is updated here."""
        whole = [index for index, call in enumerate(calls) if call.arguments is not None]
        matches = [match for policy in self._policies for match in self._matches(policy, calls, whole)]
        if not matches:
            return Verdict(whole[:1] if only_first else whole)

        verdict = Verdict([])
        stopping, retrying = [], []
        for match in matches:
            if match.rule.action == "say":
                continue
            again = match.rule.action == "retry" and may_retry and retries[match.key] < match.rule.attempts
            action, enforced = "retry" if again else "deny", match.policy.enforcing
            verdict.decisions.append(match.decision(self._shown(calls[match.index].name), action, enforced))
            if enforced:
                stopping.append(match)
                if again:
                    retrying.append(match)
        denied = {match.index for match in stopping}
        verdict.denied = sorted(denied)

        if retrying:
            retries.update({match.key for match in retrying})
            verdict.retry = _results(whole, retrying)
            return verdict
        allowed = [index for index in whole if index not in denied]
        verdict.delivered = allowed[:1] if only_first else allowed
        if not allowed:
            verdict.message = _joined(stopping)
        self._say(calls, matches, verdict)
        return verdict

    def _shown(self, name: str) -> str:
        """A name that was not offered is the model's own text, and it reaches the reply and the log."""
        masker = None if name in self._tools else self.masker()
        return masker.feed(name) + masker.finish() if masker else name

    def _matches(self, policy: Policy, calls: Sequence[Proposed], whole: list[int]) -> Iterator[_Match]:
        """Find the rules of one policy that fire. A condition that reads no one call is evaluated once."""
        covering = {index: rules for index in whole if (rules := policy.rules_for(calls[index].name))}
        conditions = {rule.when for rules in covering.values() for rule in rules if rule.when}
        shared = [when for when in conditions if when.is_shared]
        of_reply = self._facts(policy, calls, None, shared) if shared else None
        for index, rules in covering.items():
            of_call = None
            if any(rule.when or len(rule.message) > 1 for rule in rules):
                own = [rule.when for rule in rules if rule.when and not rule.when.is_shared]
                of_call = self._facts(policy, calls, calls[index], own)
            for rule in rules:
                facts = of_reply if rule.when and rule.when.is_shared else of_call
                holds = facts.holds(rule.when) if facts and rule.when else True
                if holds is not False:
                    yield _Match(index, policy, rule, holds is None, of_call)

    def _facts(
        self, policy: Policy, calls: Sequence[Proposed], call: Proposed | None, conditions: "list[Expression]"
    ) -> "Facts":
        from gateway.guard.rules.facts import Facts, RequestFacts

        self._request = self._request or RequestFacts(self._conversation, self._tools, self._model)
        return Facts(self._request, policy, calls, call, conditions)

    def _say(self, calls: Sequence[Proposed], matches: list[_Match], verdict: Verdict) -> None:
        """The first rule wins. An audited policy competes only with itself."""
        delivered = {index for index in verdict.delivered if calls[index].name in self._tools}
        for policy in self._policies:
            spoken = policy.enforcing and verdict.say is not None
            for match in (match for rule in policy.says for match in matches if match.rule is rule):
                if spoken or match.index not in delivered:
                    continue
                spoken = not match.failed
                enforced = spoken and policy.enforcing
                verdict.decisions.append(match.decision(calls[match.index].name, "say", enforced))
                if enforced:
                    verdict.say = match.message()


def _results(whole: list[int], retrying: list[_Match]) -> dict[int, str]:
    by_call: dict[int, list[_Match]] = {index: [] for index in whole}
    for match in retrying:
        by_call[match.index].append(match)
    return {index: _joined(matches) if matches else NOT_RUN for index, matches in by_call.items()}


def _joined(matches: Iterable[_Match]) -> str:
    return "\n\n".join(dict.fromkeys(match.message() for match in matches))
