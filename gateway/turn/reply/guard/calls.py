"""Buffers one attempt's calls until the attempt ends and policy has judged them."""

from msgspec import Struct, field

from gateway import jsontext
from gateway.errors import ApiError
from gateway.events import Call, CallArguments, CallBroken, CallEnd, CallStart, Released
from gateway.jsontext import Json
from gateway.parsing.reading import Expectation
from gateway.policy.judge import Judge, Proposed, Verdict
from gateway.policy.policy import Decision
from gateway.turn.reply.guard.call_ids import CallIds
from gateway.turn.reply.guard.fragments import LiveArguments


class WrittenCall(Struct):
    """A call that the model began, and what became of it."""

    name: str | None
    arguments: Json | None = None  # None unless the call is complete and the request allows it
    outcome: str | None = None  # None until it is decided
    id: str | None = None  # as written
    extra: Json = field(default_factory=dict)
    refusal: str | None = None  # the messages of the rules that stopped it


class CallGate:
    def __init__(self, judge: Judge, expected: Expectation, ids: CallIds, *, only_first: bool) -> None:
        self.calls: list[WrittenCall] = []
        self.decisions: list[Decision] = []  # of masks, on what calls carry besides their arguments
        self.has_whole_call = False
        self._judge = judge
        self._expected = expected
        self._ids = ids
        self._only_first = only_first
        self._start: CallStart | None = None
        self._live: LiveArguments | None = None  # under --stream-arguments, the call that is being sent
        self._has_sent = False
        self._named: list[WrittenCall] = []  # as last proposed; a verdict's indexes refer to this list

    def feed(self, event: CallStart | CallArguments | CallEnd | CallBroken, out: list[Released]) -> None:
        """Record one event of a call. Only under `--stream-arguments` does anything go to `out`."""
        if isinstance(event, CallArguments):
            if self._live and (text := self._live.feed(event.text)):
                out.append(CallArguments(text))
            return
        if self._live:
            out.append(self._end_live_call(self._live, event))
            self._live = None
        if isinstance(event, CallStart):
            self._start = event
            if self._expected.fragments:
                self._begin_live_call(event, out)
        elif isinstance(event, CallBroken):
            self.calls.append(WrittenCall(event.name, outcome=event.reason))
        elif self._expected.tools and self._start:
            self.has_whole_call = True
            name = jsontext.well_formed(self._start.name)
            self.calls.append(WrittenCall(name, event.arguments, id=self._start.id, extra=event.extra))
        else:
            self.calls.append(WrittenCall(None, outcome="unwanted"))

    def proposed(self) -> list[Proposed]:
        """List the calls for policy. It sees broken ones too, if they have a name."""
        self._named = []
        proposed = []
        for call in self.calls:
            if call.name:
                self._named.append(call)
                proposed.append(Proposed(call.name, call.arguments))
        return proposed

    def replace(self, calls: list[Proposed]) -> None:
        """Replace the model's calls by these. The model's own are then only counted."""
        self.calls = [WrittenCall(None, outcome=call.outcome or "unwanted") for call in self.calls]
        self.calls += [WrittenCall(call.name, call.arguments) for call in calls]
        self.has_whole_call = True

    def set_outcomes(self, verdict: Verdict, *, otherwise: str) -> None:
        """Set the outcome of each complete call."""
        delivered = set(verdict.delivered)
        for index, call in enumerate(self._named):
            call.refusal = verdict.refusals.get(index)
            if call.refusal is not None:
                call.outcome = call.outcome or "denied"
            call.outcome = call.outcome or ("delivered" if index in delivered else otherwise)

    def release(self, indexes: list[int]) -> list[Call]:
        """Return the chosen calls, serialized from the very values that policy judged."""
        released = []
        for index in indexes:
            call = self._named[index]
            name, call_id, extra = self._labels(call.name or "", call.id, call.extra)
            released.append(Call(call_id, name, jsontext.dumps_arguments(call.arguments), extra))
        return released

    def _begin_live_call(self, start: CallStart, out: list[Released]) -> None:
        tools = self._expected.tools
        if tools and not (self._only_first and self._has_sent):
            self._live = LiveArguments(tools.schema(start.name))
            self._has_sent = True
            name, call_id, _ = self._labels(start.name, start.id, {})
            out.append(CallStart(name, call_id))

    def _labels(self, name: str, written_id: str | None, extra: Json) -> tuple[str, str, Json]:
        """Return a call's name, id and other fields as the client may see them."""
        if written_id or extra or name not in self._expected.tools:  # only then has a mask anything to read
            labels = self._judge.screen(name, written_id, extra)
            self.decisions += labels.decisions
            name, written_id, extra = labels.name, labels.id, labels.extra
        return name, self._ids.assign(name, written_id), extra

    def _end_live_call(self, live: LiveArguments, event: CallStart | CallEnd | CallBroken) -> CallArguments:
        if isinstance(event, CallEnd) and (rest := live.finish(event.arguments)) is not None:
            return CallArguments(rest)
        outcome = event.reason if isinstance(event, CallBroken) else "malformed"
        self.calls.append(WrittenCall(None, outcome=outcome))
        raise ApiError(502, "A tool call broke off after its start had been sent.", code="broken_call")
