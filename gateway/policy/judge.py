"""Decides what becomes of the calls of one reply. A condition that fails never lets a call through."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from msgspec import Struct, field

from gateway.jsontext import Json
from gateway.policy.authorship import written_by_agent
from gateway.policy.coverage import can_judge
from gateway.policy.masks.mask import Masker, masked
from gateway.policy.masks.values import masks_matching
from gateway.policy.matching import Firing, Matcher
from gateway.policy.policy import Decision, Explanation, JudgedRequest, ModelNames, Policy, Proposed
from gateway.policy.question import Consent
from gateway.policy.quoting import quote
from gateway.policy.tool_names import NOT_OFFERED, is_unlike_a_key
from gateway.prompt.clean import Conversation
from gateway.toolset import Toolset

__all__ = ["NOT_RUN", "Decision", "Judge", "Labels", "Proposed", "Verdict", "joined"]

NOT_RUN = "Not run."
NEEDS_APPROVAL = "The call needs the user's approval."
MAY_INSIST = "If the user wants exactly this, repeat the call, and they will be asked."


class Verdict(Struct):
    """What becomes of a reply. If `failure`, `retry` or `asked` is set, no call passes."""

    delivered: list[int]  # indexes into the proposed calls
    refusals: dict[int, str] = field(default_factory=dict)  # for each call that rules stopped, their messages
    notices: list[str] = field(default_factory=list)  # to add to the content
    say: str | None = None  # the content must be exactly this
    failure: str | None = None  # the turn ends in an error with this message
    retry: dict[int, str] | None = None  # a result for every whole call
    asked: dict[int, str] | None = None  # the calls that need approval, as a question lists them
    decisions: list[Decision] = field(default_factory=list)


@dataclass(slots=True)
class Labels:
    """What a delivered call carries besides its arguments."""

    name: str
    id: str | None
    extra: Json  # fields of the backend's own
    decisions: list[Decision]


class Judge:
    """The policies of one request. Nothing is computed before a rule needs it.

    In a sub-agent nobody can answer a question, so with `is_subagent` an `ask` acts as `deny`.
    """

    def __init__(
        self,
        policies: Sequence[Policy],
        conversation: Conversation,
        tools: Toolset,
        model: str,
        client: str = "",
        *,
        model_names: ModelNames | None = None,
        is_subagent: bool = False,
    ) -> None:
        if is_subagent and policies:
            conversation = written_by_agent(conversation)
        self._is_subagent = is_subagent
        self._policies = policies
        self.tools = tools
        self._conversation = conversation
        self._matcher = Matcher(JudgedRequest(policies, conversation, tools, model, client, model_names))
        self.enforcing = False
        self.holds_content = False
        self.has_retries = False
        self.asks = False
        self._masking: list[Policy] = []
        for policy in policies:
            self.has_retries |= policy.has_retries
            if policy.masks:
                self._masking.append(policy)
            if policy.enforcing and policy.rules:
                self.enforcing = True
                self.asks |= policy.asks and not is_subagent
                for rule in policy.replacers:
                    if rule.action == "say" or not is_subagent:
                        self.holds_content |= any(can_judge(policy, rule, name, tools) for name in tools)
        # Content streams before the question of a `then: ask`, and before one about a tool that was not
        # offered. After a yes it is held, so that the approved calls or a second question can replace it.
        self._streams_before_question = not self.holds_content
        if self.asks and not self.holds_content:
            self.holds_content = self.consent.is_given

    @cached_property
    def consent(self) -> Consent:
        mask = partial(masked, self._policies)
        return Consent(self._conversation, mask, may_follow_text=self._streams_before_question)

    def approved_instead(self, calls: Sequence[Proposed]) -> list[Proposed]:
        """Return the calls that the user has just approved, unless `calls` repeats them all exactly."""
        if not (self.asks and self.consent.approved):
            return []
        written = [
            self.consent.line(call.name, call.arguments) for call in calls if call.arguments is not None
        ]
        if Counter(self.consent.approved) <= Counter(written):
            return []
        return [Proposed(*call) for call in self.consent.approved_calls()]

    def masker(self) -> Masker | None:
        """Return a masker for one text field, or None if no rule masks replies."""
        return Masker(self._masking) if self._masking else None

    def decide(
        self,
        calls: Sequence[Proposed],
        *,
        retries: dict[int, int],
        only_first: bool = False,
        may_retry: bool = True,
    ) -> Verdict:
        """Judge one reply. `retries` counts the choice's retries by rule, and is updated here."""
        whole = [index for index, call in enumerate(calls) if call.arguments is not None]
        firings = self._matcher.firings(calls)
        if not firings:
            return Verdict(whole[:1] if only_first else whole)

        verdict = Verdict([])
        stopping = []
        telling = []
        by_action: dict[str, list[Firing]] = {"deny": [], "retry": [], "fail": []}
        asking = []
        stopped = set()  # each policy, and the index of a call that it stops or would stop
        for firing in firings:
            has_attempts = may_retry and retries.get(firing.key, 0) < firing.rule.attempts
            action = self._action(firing, calls[firing.index], has_attempts=has_attempts)
            if action == "ask":
                asking.append(firing)
            if action not in by_action:
                continue
            stopped.add((id(firing.policy), firing.index))
            verdict.decisions.append(self._decision(firing, action, firing.policy.enforcing))
            if firing.policy.enforcing:
                stopping.append(firing)
                by_action[action].append(firing)
                if firing.rule.tells(action):
                    telling.append(firing)
        verdict.refusals = _by_call(stopping)
        verdict.notices = [self._notice(firing) for firing in telling]

        allowed = [index for index in whole if index not in verdict.refusals]
        # An audited policy would not ask about a call that it would have stopped itself.
        asking = [firing for firing in asking if (id(firing.policy), firing.index) not in stopped]
        if failing := by_action["fail"]:
            verdict.failure = masked(self._policies, joined(firing.message for firing in failing))
        elif retrying := by_action["retry"]:
            retries |= {firing.key: retries.get(firing.key, 0) + 1 for firing in retrying}
            verdict.retry = dict.fromkeys(whole, NOT_RUN) | self._retry_results(retrying, stopping)
        elif not allowed:
            verdict.notices = [firing.message for firing in stopping]
        else:
            verdict.delivered = allowed[:1] if only_first else allowed
            self._ask(calls, asking, verdict)
            self._say(calls, firings, verdict)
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

        if name not in self.tools and is_hidden(name):
            labels.name = masked(self._policies, name)
        if call_id and is_hidden(call_id):
            labels.id = None
        labels.extra = {key: value for key, value in extra.items() if not is_hidden({key: value})}
        return labels

    def _action(self, firing: Firing, call: Proposed, *, has_attempts: bool) -> str:
        """Return the action that a rule takes this time."""
        rule = firing.rule
        action: str = rule.action
        if action == "retry" and not has_attempts:
            action = rule.then
        elif action == "retry" and rule.then == "ask" and self.consent.is_given:
            # The model has already insisted on a call that the user was asked about.
            line = self.consent.line(call.name, call.arguments or {})
            if self.consent.was_answered(line):
                action = "ask"
        if action == "ask" and self._is_subagent:
            firing.message = firing.message or NEEDS_APPROVAL  # an `ask` rule needs no message
            return "deny"
        return action

    def _retry_results(self, retrying: list[Firing], stopping: list[Firing]) -> dict[int, str]:
        """Return what the model is told of each retried call, and whether the user can overrule that."""
        results = _by_call(retrying)
        if self.asks:
            final = {firing.index for firing in stopping if not firing.rule.may_ask}
            for index in results.keys() - final:
                results[index] = joined([results[index], MAY_INSIST])
        return results

    def _decision(self, firing: Firing, action: str, enforced: bool) -> Decision:
        rule = firing.rule
        cause = None
        if firing.failure:  # its cause may quote a result, so the masks of requests apply too
            cause = masked([policy.masks_in["any"] for policy in self._policies], firing.failure.cause)
        condition = rule.when.source if rule.when else None
        explanation = Explanation(firing.index, condition, masked(self._policies, firing.message), cause)
        policy = firing.policy
        tool = self._shown(firing.tool)
        failed = firing.failure is not None
        return Decision(policy.name, policy.hash, rule.name, action, tool, enforced, failed, explanation)

    def _notice(self, firing: Firing) -> str:
        """Return a rule's message for a reply with other calls. A default one names its call."""
        if firing.rule.has_own_message:
            return firing.message
        name = quote(firing.tool, partial(masked, self._policies))
        return f"The call to {name} was not run. {firing.message}"

    def _shown(self, name: str) -> str:
        """Return a tool's name for the reply and the log. One that was not offered is masked."""
        if name in self.tools:
            return name
        if (hidden := masked(self._policies, name)) != name:
            return hidden
        return name if is_unlike_a_key(name) else NOT_OFFERED

    def _ask(self, calls: Sequence[Proposed], firings: list[Firing], verdict: Verdict) -> None:
        """Withhold all calls that would be delivered, if one of them needs approval and lacks it."""
        passing = set(verdict.delivered)
        asking = [each for each in firings if each.index in passing]
        enforced = [each for each in asking if each.policy.enforcing]
        audited = [each for each in asking if not each.policy.enforcing]
        if audited and not self._is_approved(self._lines(calls, audited)):
            verdict.decisions += [self._decision(each, "ask", False) for each in audited]
        if enforced and not self._is_approved(lines := self._lines(calls, enforced)):
            verdict.decisions += [self._decision(each, "ask", True) for each in enforced]
            verdict.delivered = []
            verdict.asked = lines
            verdict.notices += [each.message for each in enforced]
            for index, message in _by_call(enforced).items():
                verdict.refusals[index] = joined([message, NEEDS_APPROVAL])

    def _lines(self, calls: Sequence[Proposed], firings: list[Firing]) -> dict[int, str]:
        indexes = sorted({firing.index for firing in firings})
        return {
            index: self.consent.line(calls[index].name, calls[index].arguments or {}) for index in indexes
        }

    def _is_approved(self, lines: dict[int, str]) -> bool:
        """Return whether the user has approved these calls. One yes serves each listed call once."""
        return Counter(lines.values()) <= Counter(self.consent.approved)

    def _say(self, calls: Sequence[Proposed], matches: list[Firing], verdict: Verdict) -> None:
        """Apply the first `say` rule that fired for a delivered call.

        An audited policy competes only with itself.
        """
        delivered = {index for index in verdict.delivered if calls[index].name in self.tools}
        for policy in self._policies:
            spoken = policy.enforcing and verdict.say is not None
            for match in (match for rule in policy.says for match in matches if match.rule is rule):
                if spoken or match.index not in delivered:
                    continue
                spoken = match.failure is None
                enforced = spoken and policy.enforcing
                verdict.decisions.append(self._decision(match, "say", enforced))
                if enforced:
                    verdict.say = match.message


def _by_call(firings: Iterable[Firing]) -> dict[int, str]:
    """Return the joined messages for each call, by its index."""
    by_call: dict[int, list[Firing]] = {}
    for firing in firings:
        by_call.setdefault(firing.index, []).append(firing)
    return {index: joined(firing.message for firing in each) for index, each in by_call.items()}


def joined(messages: Iterable[str]) -> str:
    """Join distinct messages by a blank line."""
    return "\n\n".join(filter(None, dict.fromkeys(messages)))
