"""Decides what becomes of the calls of one reply. A condition that fails never lets a call through."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from gateway.guard.rules.mask import Masker, masked
from gateway.guard.rules.matching import Firing, Matcher
from gateway.guard.rules.names import NOT_OFFERED, is_unlike_a_key
from gateway.guard.rules.policy import Decision, Policy, Proposed
from gateway.guard.rules.values import masks_matching
from gateway.jsontext import Json
from gateway.prompt.clean import Conversation
from gateway.toolset import Toolset

__all__ = ["NOT_RUN", "Decision", "Judge", "Labels", "Proposed", "Verdict"]

NOT_RUN = "Not run."


@dataclass(slots=True)
class Verdict:
    delivered: list[int]  # indexes into the proposed calls
    refusals: dict[int, str] = field(default_factory=dict)  # for each call that rules stopped, their messages
    message: str | None = None  # to add to the content, when no call is left
    say: str | None = None  # the content must be exactly this
    retry: dict[int, str] | None = None  # a result for every whole call; nothing is delivered
    decisions: list[Decision] = field(default_factory=list)

    @property
    def denied(self) -> list[int]:
        return sorted(self.refusals)


@dataclass(slots=True)
class Labels:
    """What a delivered call carries besides its arguments."""

    name: str
    id: str | None
    extra: Json  # fields of the backend's own
    decisions: list[Decision]


class Judge:
    """The policies of one request. Nothing is computed before a rule needs it."""

    def __init__(
        self, policies: Sequence[Policy], conversation: Conversation, tools: Toolset, model: str
    ) -> None:
        self._policies = policies
        self._tools = tools
        self._matcher = Matcher(policies, conversation, tools, model)
        self.enforcing = False
        self.holds_content = False
        for policy in policies:
            if policy.enforcing and policy.rules:
                self.enforcing = True
                for rule in policy.says:
                    self.holds_content |= any(map(rule.covers.match, tools.functions))

    def masker(self) -> Masker | None:
        """Make a masker for one text field."""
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
        """Judge one reply. `retries` counts the choice's retries by policy and rule, and is updated here."""
        whole = [index for index, call in enumerate(calls) if call.arguments is not None]
        matches = self._matcher.firings(calls)
        if not matches:
            return Verdict(whole[:1] if only_first else whole)

        verdict = Verdict([])
        stopping, retrying = [], []
        for match in matches:
            if match.rule.action == "say":
                continue
            again = match.rule.action == "retry" and may_retry and retries[match.key] < match.rule.attempts
            action, enforced = "retry" if again else "deny", match.policy.enforcing
            verdict.decisions.append(match.decision(self._shown(match.tool), action, enforced))
            if enforced:
                stopping.append(match)
                if again:
                    retrying.append(match)
        verdict.refusals = _by_call(stopping)

        if retrying:
            retries.update({match.key for match in retrying})
            verdict.retry = dict.fromkeys(whole, NOT_RUN) | _by_call(retrying)
            return verdict
        allowed = [index for index in whole if index not in verdict.refusals]
        verdict.delivered = allowed[:1] if only_first else allowed
        if not allowed:
            verdict.message = _joined(stopping)
        self._say(calls, matches, verdict)
        return verdict

    def screen(self, name: str, call_id: str | None, extra: Json) -> Labels:
        """Mask a name that was not offered, and drop a written id or an extra field that a mask matches."""
        labels = Labels(name, call_id, extra, [])

        def is_hidden(value: object) -> bool:
            found = [
                policy.masked_by(rule) for policy in self._policies for rule in masks_matching(policy, value)
            ]
            labels.decisions += [decision for decision in found if decision not in labels.decisions]
            return any(decision.enforced for decision in found)

        if name not in self._tools and is_hidden(name):
            labels.name = masked(self._policies, name)
        if call_id and is_hidden(call_id):
            labels.id = None
        labels.extra = {key: value for key, value in extra.items() if not is_hidden({key: value})}
        return labels

    def _shown(self, name: str) -> str:
        """Give a name for the reply and the log. One that was not offered is the model's own text."""
        if name in self._tools:
            return name
        if (hidden := masked(self._policies, name)) != name:
            return hidden
        return name if is_unlike_a_key(name) else NOT_OFFERED

    def _say(self, calls: Sequence[Proposed], matches: list[Firing], verdict: Verdict) -> None:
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
                    verdict.say = match.message


def _by_call(firings: Iterable[Firing]) -> dict[int, str]:
    """Give the messages for each call."""
    by_call: dict[int, list[Firing]] = {}
    for firing in firings:
        by_call.setdefault(firing.index, []).append(firing)
    return {index: _joined(each) for index, each in by_call.items()}


def _joined(matches: Iterable[Firing]) -> str:
    return "\n\n".join(dict.fromkeys(match.message for match in matches))
