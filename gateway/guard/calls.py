"""The way of one attempt's calls to the client: each is held until the attempt ends and policy has spoken."""

from dataclasses import dataclass, field

from gateway import jsontext
from gateway.errors import ApiError
from gateway.events import Call, CallArguments, CallBroken, CallEnd, CallStart, Released
from gateway.guard.call_ids import CallIds
from gateway.guard.fragments import LiveArguments
from gateway.guard.rules.judge import Judge, Labels, Proposed, Verdict
from gateway.guard.rules.policy import Decision
from gateway.jsontext import Json
from gateway.parsing.reading import Expectation


@dataclass(slots=True)
class WrittenCall:
    """A call that the model began, and what became of it."""

    name: str | None
    arguments: Json | None = None  # None unless it is whole and wanted
    outcome: str | None = None  # None until it is decided
    id: str | None = None  # as written
    extra: Json = field(default_factory=dict)
    refusal: str | None = None  # the messages of the rules that stopped it


class CallGate:
    def __init__(self, judge: Judge, expected: Expectation, ids: CallIds, *, only_first: bool) -> None:
        self.calls: list[WrittenCall] = []
        self.decisions: list[Decision] = []  # of masks, on what calls carry besides their arguments
        self._judge = judge
        self._expected = expected
        self._ids = ids
        self._only_first = only_first
        self._start: CallStart | None = None
        self._live: LiveArguments | None = None  # under --stream-arguments, the call that is being sent
        self._has_sent = False

    def take(self, event: CallStart | CallArguments | CallEnd | CallBroken, out: list[Released]) -> None:
        """Note a call's event. Only under `--stream-arguments` does anything go to `out`."""
        if isinstance(event, CallArguments):
            if self._live and (text := self._live.feed(event.text)):
                out.append(CallArguments(text))
            return
        if self._live:
            out.append(self._end_live_call(self._live, event))
            self._live = None
        if isinstance(event, CallStart):
            self._begin(event, out)
        elif isinstance(event, CallBroken):
            self.calls.append(WrittenCall(event.name, outcome=event.reason))
        elif self._expected.tools and self._start:
            name = jsontext.well_formed(self._start.name)
            self.calls.append(WrittenCall(name, event.arguments, id=self._start.id, extra=event.extra))
        else:
            self.calls.append(WrittenCall(None, outcome="unwanted"))

    def proposed(self) -> list[Proposed]:
        """List the calls for policy. It sees broken ones too, if they have a name."""
        return [Proposed(call.name, call.arguments) for call in self.calls if call.name]

    def replace(self, calls: list[Proposed]) -> None:
        """Put these calls in place of the written ones, which are then only counted."""
        self.calls = [WrittenCall(None, outcome=call.outcome or "unwanted") for call in self.calls]
        self.calls += [WrittenCall(call.name, call.arguments) for call in calls]

    def settle(self, verdict: Verdict, *, otherwise: str) -> None:
        """Give each whole call its outcome."""
        outcomes = dict.fromkeys(verdict.delivered, "delivered") | dict.fromkeys(verdict.denied, "denied")
        for index, call in enumerate(call for call in self.calls if call.name):
            call.outcome = call.outcome or outcomes.get(index, otherwise)
            call.refusal = verdict.refusals.get(index)

    def release(self, indexes: list[int]) -> list[Call]:
        """Write out some proposed calls, from the values that policy judged: a client can read no others."""
        named = [call for call in self.calls if call.name]
        released = []
        for call in (named[index] for index in indexes):
            labels = self._labels(call.name or "", call.id, call.extra)
            arguments = jsontext.dumps_arguments(call.arguments)
            released.append(Call(labels.id or "", labels.name, arguments, labels.extra))
        return released

    def _begin(self, start: CallStart, out: list[Released]) -> None:
        self._start = start
        tools = self._expected.tools
        if self._expected.fragments and tools and not (self._only_first and self._has_sent):
            self._live = LiveArguments(tools.schema(start.name))
            self._has_sent = True
            labels = self._labels(start.name, start.id, {})
            out.append(CallStart(labels.name, labels.id))

    def _labels(self, name: str, written_id: str | None, extra: Json) -> Labels:
        """Give a call's name, id and other fields as the client may see them."""
        labels = self._judge.screen(name, written_id, extra)
        self.decisions += labels.decisions
        labels.id = self._ids.assign(labels.name, labels.id)
        return labels

    def _end_live_call(self, live: LiveArguments, event: CallStart | CallEnd | CallBroken) -> CallArguments:
        if isinstance(event, CallEnd) and (rest := live.finish(event.arguments)) is not None:
            return CallArguments(rest)
        outcome = event.reason if isinstance(event, CallBroken) else "malformed"
        self.calls.append(WrittenCall(None, outcome=outcome))
        raise ApiError(502, "A tool call broke off after its start had been sent.", code="broken_call")
