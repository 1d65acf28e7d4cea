"""One choice of a reply. It owns all that is held back, and applies the reply rules when the choice ends."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from gateway import jsontext
from gateway.errors import ApiError
from gateway.events import (
    Call,
    CallArguments,
    CallBroken,
    CallEnd,
    CallStart,
    Change,
    Content,
    Extra,
    Finish,
    Parsed,
    Reasoning,
    Released,
)
from gateway.guard.call_ids import CallIds
from gateway.guard.calls import BackendCalls
from gateway.guard.fragments import LiveArguments
from gateway.guard.rules.judge import Decision, Judge, Proposed, Verdict
from gateway.guard.text import TextGate
from gateway.jsontext import Json
from gateway.parsing.engine import OutputParser, Syntax
from gateway.parsing.reading import Expectation, TextKind
from gateway.request import ChatRequest

MAX_HELD = 16 * 2**20
NORMAL_ENDS = frozenset({"stop", "tool_calls", "function_call"})
_NO_RETRIES: Counter[tuple[str, str]] = Counter()  # never written to
_LENGTH_ENDS = frozenset({"length", "repetition"})


@dataclass(slots=True)
class ReplyRules:
    include_reasoning: bool = True
    only_first: bool = False
    earlier_calls: int = 0  # in the conversation; some formats number their ids
    keeps_ids: bool = False  # even when policy has changed the reply
    may_retry: bool = False  # then each attempt's text is kept, to show the model what it said
    max_held: int = MAX_HELD

    @classmethod
    def of(cls, request: ChatRequest) -> "ReplyRules":
        return cls(request.include_reasoning is not False, request.parallel_tool_calls is False)


def finish_reason(backend_reason: str, *, calls_delivered: bool, tool_named: bool) -> str:
    if backend_reason in NORMAL_ENDS:
        return "tool_calls" if calls_delivered and not tool_named else "stop"
    return "length" if backend_reason in _LENGTH_ENDS else backend_reason


class Choice:
    """Each method takes what the backend sent, and returns what may go to the client now.

    If `finish` gives no `Finish`, policy wants another attempt: add `retry_messages` to the conversation,
    call `begin` and feed the new output.
    """

    def __init__(self, syntax: Syntax, expected: Expectation, rules: ReplyRules, judge: Judge) -> None:
        self.outcomes: list[str] = []  # one for each call
        self.decisions: list[Decision] = []
        self.retry_messages: list[Json] = []
        self.finish_reason: str | None = None
        self.on_reasoning: Callable[[str], None] | None = None  # is shown all reasoning, unmasked
        self._syntax = syntax
        self._rules = rules
        self._judge = judge
        holds_content = judge.holds_content and bool(expected.tools)
        self._text = TextGate(judge, include_reasoning=rules.include_reasoning, holds_content=holds_content)
        shape = syntax.tools.id_shape if syntax.tools else "any"
        self._ids = CallIds(shape, rules.earlier_calls)
        self._retries = Counter() if rules.may_retry else _NO_RETRIES
        self._needs_parser = bool(syntax.end_tokens or syntax.tools or syntax.reasoning or expected.forced)
        self.begin(expected)

    def begin(self, expected: Expectation) -> None:
        """Start an attempt."""
        self._expected = expected
        self._parser: OutputParser | None = None
        self._backend_calls: BackendCalls | None = None
        self._proposed: list[Proposed] = []
        self._written: list[tuple[str | None, Json]] = []  # each proposed call's id and extra fields
        self._open_call: CallStart | None = None
        self._live: LiveArguments | None = None
        self._live_calls = 0
        self._sampled: list[Extra] = []
        self._said: list[Reasoning | Content] | None = [] if self._rules.may_retry else None
        self._held = 0
        self._unscreened: tuple[TextKind, ...] = ()  # kinds of text that nothing holds, masks or records

    @property
    def has_backend_calls(self) -> bool:
        return self._backend_calls is not None

    def feed(self, text: str) -> list[Released]:
        """Raw output."""
        if self._parser is None and self._needs_parser:
            self._parser = OutputParser(self._syntax, self._expected)
        events: list[Parsed] = self._parser.feed(text) if self._parser else [Content(text)]
        if len(events) == 1 and isinstance(event := events[0], self._unscreened) and event.text is text:
            return [event]
        self._held += len(text)
        return self._screen(events)

    def feed_reasoning(self, text: str) -> list[Released]:
        """Reasoning that the backend has split off, so that the rest starts outside it."""
        if not self._expected.reasoning_off:
            self._expected = replace(self._expected, reasoning_off=True)
        self._held += len(text)
        return self._screen([Reasoning(text)] if text else [])

    def feed_calls(self, deltas: list[Json]) -> list[Released]:
        """Calls, or fragments of calls, that the backend has parsed."""
        if self._backend_calls is None:
            self._backend_calls = BackendCalls(self._expected.tools, live=self._expected.fragments)
        for delta in deltas:
            arguments = (delta.get("function") or {}).get("arguments")
            is_fragment = isinstance(arguments, str) and len(delta) <= 2 and len(delta["function"]) == 1
            self._held += len(
                arguments if isinstance(arguments, str) and is_fragment else jsontext.dumps(delta)
            )
        return self._screen(self._backend_calls.add(deltas))

    def feed_sampled(self, extra: Extra) -> list[Extra]:
        """Token ids and log-probs. They spell out the raw output, so they wait for policy as calls do."""
        if not self._judge.enforcing:
            return [extra]
        self._sampled.append(extra)
        self._held += len(jsontext.dumps(extra.fields))
        self._check_held()
        return []

    def finish(self, reason: str) -> list[Released]:
        cut = reason not in NORMAL_ENDS
        out = self._screen(self._parser.finish(cut=cut)) if self._parser else []
        if self._backend_calls:
            out += self._screen(self._backend_calls.finish(cut=cut))
            if text := self._backend_calls.raw_text(cut=cut):
                self._held += len(text)
                out += self._screen([Content(text)])
        verdict = self._decide(aborted=reason == "abort")
        if verdict.retry is not None:
            self._text.take_waiting()
            self.retry_messages = self._rejected_turn(verdict.retry)
            return out
        had_calls = any(call.arguments is not None for call in self._proposed)
        self._text.finish(out, after_calls=had_calls, say=verdict.say, notice=verdict.message)
        self.decisions += self._text.decisions
        # Content is null beside calls or reasoning, unless a call was forced.
        explained = verdict.delivered or self._text.had_reasoning
        if not self._text.had_content and (not explained or (self._expected.forced and verdict.delivered)):
            out.append(Content(""))
        if not self._expected.fragments:
            out += map(self._call, verdict.delivered)
        changes = [decision for decision in self.decisions if decision.enforced]
        if not changes or self._rules.keeps_ids:
            out += self._sampled
        named = self._expected.named_tool is not None
        reason = finish_reason(reason, calls_delivered=bool(verdict.delivered), tool_named=named)
        self.finish_reason = reason
        out.append(Finish(reason, [Change(c.rule, c.action, c.tool) for c in changes]))
        return out

    def _screen(self, events: list[Parsed]) -> list[Released]:
        out: list[Released] = []
        for event in events:
            if isinstance(event, CallBroken) and event.text:
                self._call_event(event, out)
                event = Content(event.text)
            if isinstance(event, Content):
                self._text.content(event, out)
            elif isinstance(event, Reasoning):
                self._text.reasoning(event, out)
                if self.on_reasoning:
                    self.on_reasoning(event.text)
            else:
                self._call_event(event, out)
                continue
            if self._said is None:
                self._held -= len(event.text)
            else:
                self._said.append(event)
        self._check_held()
        if out and self._said is None:
            self._unscreened = self._text.passes_unchanged(reasoning_too=self.on_reasoning is None)
        return out

    def _check_held(self) -> None:
        if self._held + self._text.held > self._rules.max_held:
            message = (
                f"More than {self._rules.max_held} bytes of one choice were held back (--max-held-bytes)."
            )
            raise ApiError(502, message, code="held_limit_exceeded")

    def _call_event(
        self, event: CallStart | CallArguments | CallEnd | CallBroken, out: list[Released]
    ) -> None:
        if isinstance(event, CallArguments):
            if self._live and (text := self._live.feed(event.text)):
                out.append(CallArguments(text))
            return
        if self._live:
            rest = self._live.finish(event.arguments) if isinstance(event, CallEnd) else None
            if rest is None:
                self.outcomes.append(event.reason if isinstance(event, CallBroken) else "malformed")
                raise ApiError(
                    502, "A tool call broke off after its start had been sent.", code="broken_call"
                )
            out.append(CallArguments(rest))
            self._live = None
        if isinstance(event, CallStart):
            self._start_call(event, out)
        elif isinstance(event, CallBroken):
            self.outcomes.append(event.reason)
            if event.name:
                self._proposed.append(Proposed(event.name, None))
                self._written.append((None, {}))
        elif not self._expected.tools or self._open_call is None:
            self.outcomes.append("unwanted")
        else:
            self._proposed.append(Proposed(jsontext.well_formed(self._open_call.name), event.arguments))
            self._written.append((self._open_call.id, event.extra))

    def _start_call(self, event: CallStart, out: list[Released]) -> None:
        self._open_call = event
        expected = self._expected
        if expected.fragments and expected.tools and not (self._rules.only_first and self._live_calls):
            self._live = LiveArguments(expected.tools.schema(event.name))
            self._live_calls += 1
            out.append(CallStart(event.name, self._ids.assign(event.name, event.id)))

    def _decide(self, *, aborted: bool) -> Verdict:
        if not self._proposed:
            return Verdict([])
        whole = sum(call.arguments is not None for call in self._proposed)
        if aborted:
            self.outcomes += ["cut"] * whole
            return Verdict([])
        rules = self._rules
        verdict = self._judge.decide(
            self._proposed, retries=self._retries, only_first=rules.only_first, may_retry=rules.may_retry
        )
        self.decisions += verdict.decisions
        delivered, denied = len(verdict.delivered), len(verdict.denied)
        self.outcomes += ["delivered"] * delivered + ["denied"] * denied
        self.outcomes += ["unwanted"] * (whole - delivered - denied)
        return verdict

    def _call(self, index: int) -> Call:
        """The text is made from the value that policy judged, so the client cannot read it otherwise."""
        proposed, (written_id, extra) = self._proposed[index], self._written[index]
        call_id = self._ids.assign(proposed.name, written_id)
        return Call(call_id, proposed.name, jsontext.dumps_arguments(proposed.arguments), extra)

    def _rejected_turn(self, results: dict[int, str]) -> list[Json]:
        calls = [self._call(index) for index in results]
        for call in calls:
            if call.id.startswith("call_"):  # an id of free shape, which can tell a template what happened
                call.id = "rejected" + call.id.removeprefix("call")
        turn: Json = {"role": "assistant", "tool_calls": [call.as_json() for call in calls]}
        turn["content"] = "".join(said.text for said in self._said or () if isinstance(said, Content)).strip()
        if reasoning := "".join(said.text for said in self._said or () if isinstance(said, Reasoning)):
            turn["reasoning"] = reasoning
        answers = zip(calls, results.values(), strict=True)
        return [turn, *({"role": "tool", "tool_call_id": call.id, "content": text} for call, text in answers)]
