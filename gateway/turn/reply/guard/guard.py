"""The last stage of an attempt. It buffers what policy must see first, and applies policy at the end."""

from collections import defaultdict

from msgspec import Struct, field

from gateway.errors import POLICY_DENIED, ApiError
from gateway.events import (
    CallBroken,
    Change,
    Content,
    Extra,
    Finish,
    Parsed,
    Reasoning,
    Released,
    Rescue,
    Text,
)
from gateway.jsontext import Json
from gateway.parsing.reading import Expectation
from gateway.policy.judge import Judge, Verdict, joined
from gateway.policy.policy import Decision
from gateway.textbuffer import BYTES_PER_HELD_CHARACTER, TextBuffer
from gateway.turn.reply.guard.call_ids import CallIds
from gateway.turn.reply.guard.calls import CallGate
from gateway.turn.reply.guard.held_extras import HeldExtras
from gateway.turn.reply.guard.text import TextGate
from gateway.turn.reply.options import NORMAL_ENDS, ReplyOptions, finish_reason


class Finished(Struct, frozen=True):
    """The choice is over. Its last event is the `Finish`."""

    events: list[Released]
    reason: str
    was_changed: bool  # by policy


class Rejected(Struct, frozen=True):
    """Policy wants the model to answer again, with `messages` added to the conversation."""

    events: list[Released]
    messages: list[Json]


class GuardState(Struct):
    """What the guard keeps from one attempt of a choice to the next."""

    text: TextGate
    ids: CallIds
    sampled: HeldExtras | None = None
    changes: list[Change] = field(default_factory=list)
    rescues: list[Rescue] = field(default_factory=list)
    retries: dict[int, int] = field(default_factory=dict)  # how many each rule has used, by `Firing.key`
    notices: list[str] = field(default_factory=list)  # messages of rules, which wait for the last attempt


class Guard:
    def __init__(self, judge: Judge, options: ReplyOptions, expected: Expectation, state: GuardState) -> None:
        self.calls = CallGate(judge, expected, state.ids, only_first=options.only_first_call)
        self.decisions: list[Decision] = []
        self.rescues: list[Rescue] = []
        self._judge = judge
        self._options = options
        self._expected = expected
        self._state = state
        self._said: defaultdict[type[Text], TextBuffer] = defaultdict(TextBuffer)  # if a retry may follow
        self._held = 0  # characters that have come from the backend and not gone out as text

    @property
    def is_empty(self) -> bool:
        """Whether the choice has had nothing but reasoning and blanks."""
        return not (self.calls.calls or self._state.text.has_answer)

    @property
    def retained_bytes(self) -> int:
        """The memory of the output that is held back, here and in earlier stages, or kept for a retry."""
        state = self._state
        sampled = state.sampled.size if state.sampled else 0
        return BYTES_PER_HELD_CHARACTER * (self._held + state.text.held + sampled)

    def add_rescue(self, rescue: Rescue) -> None:
        self.rescues.append(rescue)
        self._state.rescues.append(rescue)

    def add_notice(self, notice: str) -> None:
        """Have the content end with a sentence, as it does with a rule's message."""
        self._state.notices.append(notice)

    def offered_name(self, name: str) -> str | None:
        """Return the name if it is a tool's. Any other is the model's own text, and is not reported."""
        return name if name in self._judge.tools else None

    def reset_for_retry(self) -> None:
        """Drop buffered token ids and blank text before a retry. Ids are valid only for their own prompt."""
        if self._options.defer_token_ids:
            self._state.sampled = None
        if self.is_empty:
            self._state.text.pop_buffered()

    def screen(self, events: list[Parsed], size: int = 0) -> list[Released]:
        """Return what may go to the client now. `size` is that of the output which gave the events."""
        state = self._state
        out: list[Released] = []
        self._held += size
        for event in events:
            if type(event) is Content:
                state.text.content(event, out)
            elif isinstance(event, Reasoning):
                state.text.reasoning(event, out)
            else:
                self.calls.feed(event, out)
                if not (isinstance(event, CallBroken) and event.text):
                    continue
                event = Content(event.text)
                state.text.content(event, out)
            if self._options.policy_retry:
                self._said[type(event)].append(event.text)
            else:
                self._held -= len(event.text)
        sampled = state.sampled.size if state.sampled else 0
        if self._held + state.text.held + sampled > self._options.max_held:
            raise _too_much_held(self._options.max_held)
        return out

    def screen_sampled(self, extra: Extra) -> list[Extra]:
        """Hold token ids and log-probs until policy has judged, since they spell out the raw output."""
        if not (self._judge.enforcing or self._options.defer_token_ids):
            return [extra]
        self._state.sampled = self._state.sampled or HeldExtras()
        self._state.sampled.add(extra)
        self.screen([])  # checks the limit on buffered bytes
        return []

    def finish(self, events: list[Parsed], reason: str) -> Finished | Rejected:
        """Judge the attempt after its last events. `reason` is the backend's. A `fail` raises a 403."""
        out = self.screen(events) if events else []
        if reason in NORMAL_ENDS and self._judge.holds_content:
            self._substitute_approved_calls()
        verdict = self._decide(aborted=reason == "abort")
        if verdict.decisions:
            self._add_decisions(verdict.decisions)
        if verdict.failure is not None:
            raise ApiError(403, verdict.failure, code=POLICY_DENIED, headers={"x-should-retry": "false"})
        self._state.notices += verdict.notices
        if verdict.retry is not None:
            self._state.text.pop_buffered()
            self._state.sampled = None
            return Rejected(out, self._rejected_turn(verdict.retry))
        self._finish_text(verdict, out)
        if verdict.delivered and not self._expected.fragments:
            out += self.calls.release(verdict.delivered)
        masks = self._state.text.decisions + self.calls.decisions
        if self._state.sampled:
            masks += self._judge.screen("", None, self._state.sampled.texts()).decisions
        if masks:
            self._add_decisions(list(dict.fromkeys(masks)))
        if self._state.sampled and (not self._state.changes or self._options.always_send_token_ids):
            out += self._state.sampled.release()
        named = self._options.names_tool
        reason = finish_reason(reason, calls_delivered=bool(verdict.delivered), tool_named=named)
        out.append(Finish(reason, self._state.changes, self._state.rescues))
        return Finished(out, reason, bool(self._state.changes))

    def _substitute_approved_calls(self) -> None:
        """After the user's "yes", deliver the approved calls even if the model has not repeated them."""
        approved = self._judge.approved_instead(self.calls.proposed())
        if not (approved and self._expected.tools):
            return
        named = self._expected.named_tool
        if named and any(call.name != named for call in approved):
            return
        self.calls.replace(approved)
        self._state.text.pop_buffered()
        self._state.sampled = None
        for call in approved:
            self.add_rescue(Rescue("approved_call", call.name))

    def _decide(self, *, aborted: bool) -> Verdict:
        proposed = self.calls.proposed()
        if aborted or not proposed:
            verdict = Verdict([])
        else:
            options = self._options
            verdict = self._judge.decide(
                proposed,
                retries=self._state.retries,
                only_first=options.only_first_call,
                may_retry=options.policy_retry,
            )
        if proposed:
            self.calls.set_outcomes(verdict, otherwise="cut" if aborted else "unwanted")
        return verdict

    def _add_decisions(self, decisions: list[Decision]) -> None:
        self.decisions += decisions
        for decision in decisions:
            if decision.enforced:
                self._state.changes.append(Change(decision.rule, decision.action, decision.tool))

    def _finish_text(self, verdict: Verdict, out: list[Released]) -> None:
        text = self._state.text
        notices = self._state.notices
        if verdict.asked:
            question = self._judge.consent.question(verdict.asked.values(), dict.fromkeys(notices))
            text.finish_with(question, out)
        else:
            notice = joined(notices) if notices else None
            text.finish(out, after_calls=self.calls.has_whole_call, say=verdict.say, notice=notice)
        # Content is null beside calls or reasoning, unless a call was forced.
        has_other_output = verdict.delivered or text.had_reasoning
        has_forced_call = self._options.forces_call and verdict.delivered
        if not text.had_content and (has_forced_call or not has_other_output):
            out.append(Content(""))

    def _rejected_turn(self, results: dict[int, str]) -> list[Json]:
        """Return this attempt as messages for the retry's prompt, with a result for each call."""
        calls = self.calls.release(list(results))
        for call in calls:
            if call.id.startswith("call_"):  # this template takes any id, so use one that marks a refusal
                call.id = "rejected" + call.id.removeprefix("call")
        turn: Json = {"role": "assistant", "tool_calls": [call.as_json() for call in calls]}
        turn["content"] = self._said[Content].getvalue().strip()
        if reasoning := self._said[Reasoning].getvalue():
            turn["reasoning"] = reasoning
        messages = [turn]
        for call, text in zip(calls, results.values(), strict=True):
            messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
        return messages


def _too_much_held(limit: int) -> ApiError:
    message = f"The reply needs a buffer of more than {limit} bytes (--max-held-bytes)."
    return ApiError(502, message, code="held_limit_exceeded")
