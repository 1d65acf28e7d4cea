"""Reads one reply of the backend, and feeds it to the attempts of one job."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from msgspec import Struct

from gateway.backends.faults import backend_fault
from gateway.backends.replies.envelope import Envelope
from gateway.backends.replies.reader import Piece
from gateway.backends.replies.running_usage import RunningUsage
from gateway.errors import ApiError
from gateway.events import Extra, Released
from gateway.fastpaths import FAST
from gateway.turn.extra_fields import ExtraFields, fields_kept_on_retry, name_stop_string
from gateway.turn.job import Job
from gateway.turn.plan import TurnPlan
from gateway.turn.reply.attempt import Attempt
from gateway.turn.reply.options import NORMAL_ENDS
from gateway.turn.reply.prefill import without_prefill
from gateway.turn.reply.retry import Retry
from gateway.turn.reply.stray_markup import StrayMarkup
from gateway.turn.reply.watchers.watcher import Stop, WatcherStage
from gateway.turn.request.backend_request import BackendRequest
from gateway.turn.result import ExchangeResult
from gateway.turn.writer import ReplyWriter
from gateway.usage import Usage

_MAX_ABORTS = 100  # how often the backend may abort one attempt, which is then resumed


class Ended(Struct, frozen=True):
    """The backend's reply is over, or the rest of it is not wanted."""

    data: bytes  # for the client, also before an error
    error: ApiError | None = None


class _PendingFinish(Struct, frozen=True):
    """A finish reason that waits for the end of the reply, with the fields that came beside it."""

    reason: str
    extras: list[Extra]


class _TokenPath(Struct):
    """The fast path for a read that is one more token of the same choice, as nearly all reads are."""

    envelope: Envelope
    max_bytes: int
    feed: Callable[[str], list[Released]]
    watchers: WatcherStage
    index: int  # of the choice, as the client sees it


class Exchange:
    """A choice's position is its index in the backend's reply, which may differ from the client's index."""

    def __init__(
        self, plan: TurnPlan, request: BackendRequest, attempts: Sequence[Attempt], writer: ReplyWriter
    ) -> None:
        self.follow_ups: list[Job] = []
        self.had_output = False
        self._plan = plan
        self._job = request.job
        self._reader = request.reader
        self._constraint = request.notes.constraint
        self._prompt_tokens = request.prompt_tokens
        self._repeated_prefill = request.repeated_prefill
        self._running_usage = RunningUsage() if request.has_running_usage else None
        self._writer = writer
        self._unsent: list[bytes] = []
        self._token_path: _TokenPath | None = None
        self._extra_fields = ExtraFields(plan)

        # The state of each choice, by position.
        self._running = dict(enumerate(attempts))
        self._pending: dict[int, _PendingFinish] = {}
        self._stopped: dict[int, int] = {}  # by a watcher; the value is the tokens generated until then
        self._choice_count = len(attempts)
        self._highest_position = -1  # seen so far in the backend's reply

        # What the result reports.
        self._finish_reasons: list[str] = []
        self._first_output_at: float | None = None
        self._split_reasoning = False
        self._parsed_calls = False
        self._markup: StrayMarkup | None = None
        if request.expected.tools and not (plan.profile.syntax.tools or request.expected.guesses_format):
            self._markup = StrayMarkup()

    @property
    def retained_bytes(self) -> int:
        return self._reader.retained_bytes + self._extra_fields.retained_bytes

    def feed(self, data: bytes) -> bytes | Ended:
        """Read bytes of the backend's stream, and return bytes for the client."""
        if self._running_usage:
            data = self._running_usage.strip(data)
        try:
            path = self._token_path
            if path and len(data) <= path.max_bytes and (text := path.envelope.only_text(data)):
                events = path.feed(text)
                stop = path.watchers.stop
                if stop is None:
                    return self._writer.write(path.index, events) if events else b""
                self._stop(path.envelope.index, stop, events)
            else:
                self._read_events(data)
        except ApiError as error:
            return Ended(self._flush(), error)
        self._token_path = self._find_token_path()
        if self._reader.done:
            return self.end()
        if self._stopped and not self._running:  # watchers have stopped every choice
            return Ended(self._flush())
        return self._flush()

    def end(self, whole_body: bytes | None = None) -> Ended:
        """Read the end of the backend's stream, or the body of a reply that is not streamed."""
        try:
            pieces = self._reader.end() if whole_body is None else self._reader.whole(whole_body)
            for piece in pieces:
                if self._repeated_prefill:
                    syntax = self._plan.profile.syntax
                    piece.text = without_prefill(piece.text, self._repeated_prefill, syntax)
                self._read_piece(piece)
            self._finish_pending()
        except ApiError as error:
            return Ended(self._flush(), error)
        return Ended(self._flush())

    def result(self) -> ExchangeResult:
        job = self._job
        usage = self._latest_usage()
        if self._stopped and not (usage and usage.completion):  # the stream was left before its usage came
            prompt_tokens = usage.prompt if usage else self._prompt_tokens
            usage = Usage.of(prompt_tokens or 0, sum(self._stopped.values()))
        is_retry = job.reason not in ("first", "resume")
        if usage and not job.opens_turn and not is_retry:  # the turn's first job has counted this prompt
            usage = usage.without_prompt()
        return ExchangeResult(
            usage=usage,
            had_output=self.had_output,
            first_output_at=self._first_output_at,
            split_reasoning=self._split_reasoning,
            parsed_calls=self._parsed_calls,
            left_markup=self._markup is not None and self._markup.is_seen,
            head=self._reader.head,
            finish_reasons=self._finish_reasons,
            is_retry=is_retry,
            lacks_prompt_count=bool(self._stopped and job.opens_turn and usage and not usage.prompt),
        )

    def _latest_usage(self) -> Usage | None:
        usage = self._reader.usage
        running = self._running_usage.latest() if self._running_usage else None
        if running and (usage is None or running.completion > usage.completion):
            return running
        return usage

    def _read_events(self, data: bytes) -> None:
        for piece in self._reader.feed(data):
            if self._first_output_at is None and piece.has_output:
                self._first_output_at = time.perf_counter()
            self._read_piece(piece)

    def _find_token_path(self) -> _TokenPath | None:
        envelope = self._reader.next_envelope
        if not (envelope and FAST.one_token_reads and self._writer.head) or self._pending:
            return None
        attempt = self._running.get(envelope.index)
        if attempt is None:
            return None
        feed = attempt.feed_reasoning if envelope.is_reasoning else attempt.feed
        if self._markup and not envelope.is_reasoning:
            feed = partial(_feed_both, self._markup, attempt)
        index = self._job.choices[envelope.index]
        return _TokenPath(envelope, self._plan.setup.max_held, feed, attempt.watchers, index)

    def _read_piece(self, piece: Piece) -> None:
        position = piece.index
        self._highest_position = max(self._highest_position, position)
        attempt = self._running.get(position)
        if attempt is None or position in self._pending:
            is_late = piece.has_output and position not in self._stopped
            if is_late or position not in range(len(self._job.choices)):
                raise backend_fault("sent output for a choice that is not running", "backend_garbage")
        if attempt is None:
            return
        events = self._feed_output(piece, attempt)
        extras = self._extra_fields.screen(piece, attempt) if piece.extras or piece.sampled else []
        if stop := attempt.watchers.stop:
            self._stop(position, stop, events)
        elif piece.finish:
            self._read_finish(position, piece.finish, events, extras)
        else:
            self._write(position, [*events, *extras])

    def _feed_output(self, piece: Piece, attempt: Attempt) -> list[Released]:
        self.had_output |= piece.has_output
        events: list[Released] = []
        if piece.reasoning is not None:
            self._split_reasoning = True
            events += attempt.feed_reasoning(piece.reasoning)
        if piece.text:
            feed = attempt.feed_last if piece.finish in NORMAL_ENDS else attempt.feed
            events += feed(piece.text)
            if self._markup:
                self._markup.read(piece.text)
        if piece.calls:
            self._parsed_calls = True
            events += attempt.feed_calls(piece.calls)
        return events

    def _read_finish(self, position: int, reason: str, events: list[Released], extras: list[Extra]) -> None:
        if reason == "error" or (reason == "abort" and not self._keeps_aborted_output(position)):
            raise backend_fault(f"ended the generation with {reason!r}", "backend_aborted")
        if not self._must_wait_for_end_of_reply(position):
            self._write(position, events + self._finish(position, reason, extras))
            return
        pending = self._pending.setdefault(position, _PendingFinish(reason, []))
        for extra in extras:
            if extra.level == "reply":
                events.append(extra)
            else:
                pending.extras.append(extra)
        self._write(position, events)

    def _must_wait_for_end_of_reply(self, position: int) -> bool:
        """Return whether a choice can finish only after the backend's last event.

        The last choice waits, so that a reply which then breaks off is an error. A choice with calls that the
        backend has parsed waits for the usage, which shows whether they were cut off.
        """
        unfinished = len(self._running) - len(self._pending)
        is_last = unfinished <= 1 and not self._stopped
        return is_last or position in self._pending or self._running[position].has_backend_calls

    def _keeps_aborted_output(self, position: int) -> bool:
        """Return whether an aborted generation is kept: for a client that wants ids, or to be resumed."""
        if self._plan.request.wants_token_ids:
            return True
        generation = self._reader.generation(position)
        has_ids = generation is not None and generation.ids is not None
        return has_ids and len(self._job.aborted) < _MAX_ABORTS

    def _stop(self, position: int, stop: Stop, events: list[Released]) -> None:
        self._stopped[position] = stop.tokens
        self._write(position, events + self._finish(position, "length", []))

    def _finish_pending(self) -> None:
        has_ignored_n = self._choice_count > 1 and self._highest_position == 0
        if has_ignored_n and self._plan.profile.dialect.is_generic:
            self._queue_other_choices()
        if len(self._pending) < len(self._running):
            raise backend_fault("ended its reply without a finish reason", "backend_broke_off")
        for position, pending in self._pending.items():
            reason = pending.reason
            extras = pending.extras
            attempt = self._running[position]
            if reason in NORMAL_ENDS and attempt.has_backend_calls and self._reached_limit(position):
                reason = "length"
            if self._reader.trailer and len(self._running) == 1:
                extras += self._extra_fields.screen(self._reader.trailing(position), attempt)
            self._write(position, self._finish(position, reason, extras))

    def _queue_other_choices(self) -> None:
        """Make a job of each further choice, since the server has ignored `n`."""
        for position, index in enumerate(self._job.choices[1:], 1):
            del self._running[position]
            self.follow_ups.append(replace(self._job, choices=range(index, index + 1)))
        self._choice_count = 1

    def _reached_limit(self, position: int) -> bool:
        """Return whether the counts show a cut-off choice, which a backend that parses calls may not say."""
        usage = self._latest_usage() or Usage({})
        generated = self._reader.token_counts.get(position) or usage.completion // self._choice_count
        limit = self._job.amend(self._plan.request).output_limit
        if limit is not None and 0 < limit <= generated:
            return True
        context = self._plan.context_length
        if context is None or self._plan.profile.dialect.outgrows_context:
            return False
        return usage.prompt + generated >= context

    def _finish(self, position: int, reason: str, extras: list[Extra]) -> list[Released]:
        """End a choice's attempt, and queue its next one if it needs one. Returns its last events."""
        self._finish_reasons.append(reason)
        attempt = self._running.pop(position)
        index = self._job.choices[position]
        if generation := self._reader.generation(position):
            attempt.generations.append(replace(generation, finish=reason, grammar=self._constraint))
            if reason == "abort":
                aborted = tuple(attempt.generations)
                self.follow_ups.append(replace(self._job, choices=range(index, index + 1), aborted=aborted))
                return []
        self._extra_fields.pass_to_guard(position, attempt, is_last=not self._running)
        ending = attempt.finish(reason)
        escapes = self._plan.reply.escapes
        if isinstance(ending, Retry):
            self._extra_fields.has_withheld_output = True
            self.follow_ups.append(self._job.follow_up(index, ending.plan, generation, escapes))
            return [*fields_kept_on_retry(extras, ending.plan), *ending.events]
        self._extra_fields.has_withheld_output |= ending.was_changed
        return [*name_stop_string(extras, attempt.watchers.stop, escapes), *ending.events]

    def _write(self, position: int, events: list[Released]) -> None:
        if self._writer.head is None:
            if self._running_usage and not (events or self.had_output or self._latest_usage()):
                return  # the next event may bring the size of the prompt, which goes in the head
            self._open_reply()
        self._unsent.append(self._writer.write_or_defer(self._job.choices.start + position, events))

    def _open_reply(self) -> None:
        prompt_tokens = self._prompt_tokens
        if self._plan.setup.opens_with_usage and not prompt_tokens and (usage := self._latest_usage()):
            prompt_tokens = usage.prompt
        self._writer.open(self._reader.head, prompt_tokens)

    def _flush(self) -> bytes:
        data = b"".join(self._unsent)
        self._unsent.clear()
        return data


def _feed_both(markup: StrayMarkup, attempt: Attempt, text: str) -> list[Released]:
    markup.read(text)
    return attempt.feed(text)
