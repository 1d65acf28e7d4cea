"""One client request, from its cleaned conversation to its last byte. It may span several backend requests.

while ask := turn.next_ask():
    turn.begin(ask, turn.prepare(ask, hints))
    turn.feed(...) for a stream, then turn.end(); or turn.end(whole_body)
turn.close()
"""

import random
import time
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace

from gateway.api.wire import Encoder, ReplyHead
from gateway.backends.faults import QUOTES_OUTPUT, BackendError, backend_fault
from gateway.backends.replies.reader import Piece
from gateway.errors import ApiError, bad_request
from gateway.events import Extra, Released
from gateway.guard.choice import MAX_HELD, NORMAL_ENDS, Choice, ReplyRules
from gateway.guard.rules.judge import Judge
from gateway.guard.rules.policy import Policy
from gateway.jsontext import Json
from gateway.parsing.reading import Expectation
from gateway.profile import Profile
from gateway.prompt.clean import Conversation, clean
from gateway.request import ChatRequest
from gateway.toolset import Toolset
from gateway.turn.prepare import Ask, BackendCall, BackendHints, chat_call, token_call
from gateway.turn.usage import ReasoningCounter, add_usage, count_of
from gateway.usage import Usage


class Turn:
    _ask: Ask
    _call: BackendCall

    def __init__(
        self,
        request: ChatRequest,
        profile: Profile,
        policies: Sequence[Policy],
        encoder: Encoder,
        max_held: int = MAX_HELD,
        *,
        may_retry: bool = True,
    ) -> None:
        """Raises a 400 for a request that cannot be served."""
        settings = profile.settings
        self.request = request
        self.conversation = conversation = clean(request, settings.default_chat_template_kwargs)
        # Images and audio cannot be sent as ids.
        self.token_mode = profile.token_mode if profile.token_mode and not conversation.has_media else None
        self.choices: dict[int, Choice] = {}
        self.error: ApiError | None = None  # set by `feed` and `end`, which still return the bytes before it
        self.usage: Json | None = None
        self.finish_reasons: list[str] = []
        self.repairs: Counter[str] = conversation.repairs
        self.has_output = False
        self.has_heard_all = False  # of the current backend reply
        self.backend_split_reasoning = False
        self.backend_parsed_calls = False

        self._offered = offered = Toolset(conversation.tools)
        _check_tool_choice(request, conversation, offered)
        self._profile = profile
        self._encoder = encoder
        self._judge = Judge(policies, conversation, offered, request.model or "")
        self._rules = rules = ReplyRules.of(request)
        rules.keeps_ids, rules.max_held = settings.return_token_ids, max_held
        rules.may_retry = may_retry and any(policy.has_retries for policy in policies)
        if profile.syntax.tools and profile.syntax.tools.id_shape == "kimi":
            rules.earlier_calls = sum(
                len(message.get("tool_calls") or ()) for message in conversation.messages
            )
        self._reasoning_counters: list[ReasoningCounter] = []
        self._opened = False

        count = request.n or 1
        step = 1 if self.token_mode and profile.dialect.samples_one_choice else count
        self._asks = deque(Ask(conversation, range(start, start + step)) for start in range(0, count, step))
        self._running: dict[int, Choice] = {}  # by the backend's index
        # Finish reasons, and the fields that came with them, that wait for the end of the backend's reply.
        self._ending: dict[int, tuple[str, list[Extra]]] = {}

    def next_ask(self) -> Ask | None:
        return self._asks.popleft() if self._asks else None

    def prepare(self, ask: Ask, hints: BackendHints) -> BackendCall:
        """Changes nothing, so it may run in a thread: in token mode it renders and tokenizes."""
        request, settings, limit = self.request, self._profile.settings, self._rules.max_held
        expected = Expectation.of(
            request, self._offered, ask.conversation.options, auto_tools=settings.enable_auto_tool_choice
        )
        expected.fragments = settings.stream_arguments and bool(request.stream)
        if self.token_mode:
            return token_call(request, ask, self._profile, self.token_mode, expected, limit)
        return chat_call(request, ask, self._profile, expected, hints, limit)

    def begin(self, ask: Ask, call: BackendCall) -> None:
        self._ask, self._call = ask, call
        self._running, self._ending = {}, {}
        self.has_heard_all = False
        if not ask.is_retry:
            self.repairs = call.repairs
        for position, index in enumerate(ask.choices):
            if ask.is_retry:
                self.choices[index].begin(call.expected)
            else:
                self.choices[index] = self._new_choice(call.expected)
            self._running[position] = self.choices[index]

    def feed(self, data: bytes) -> bytes:
        """Bytes of the backend's stream in, bytes for the client out."""
        reader, out = self._call.reader, []
        try:
            # Nearly every read is one more token of a running choice, which needs no framing and no piece.
            envelope = None if self._ending or len(data) > self._rules.max_held else reader.next_envelope
            choice = self._running.get(envelope.index) if envelope else None
            if envelope and choice and (text := envelope.only_text(data)):
                events = choice.feed_reasoning(text) if envelope.is_reasoning else choice.feed(text)
                return (
                    self._encoder.write(self._ask.choices.start + envelope.index, events) if events else b""
                )
            for piece in reader.feed(data):
                out.append(self._take(piece))
        except ApiError as error:
            self.error = error
        self.has_heard_all = reader.done or self.error is not None
        return b"".join(out)

    def end(self, whole_body: bytes | None = None) -> bytes:
        """The backend's reply is over. A whole one enters the stages here, as one piece."""
        out: list[bytes] = []
        reader = self._call.reader
        try:
            if self.error is None:
                out.extend(map(self._take, reader.end() if whole_body is None else reader.whole(whole_body)))
                out.extend(self._finish_the_rest())
        except ApiError as error:
            self.error = error
        return b"".join(out)

    def close(self) -> bytes:
        if self.usage is not None and self._reasoning_counters:
            counted = {"reasoning_tokens": sum(counter.total() for counter in self._reasoning_counters)}
            details = self.usage.get("completion_tokens_details")
            details = details if isinstance(details, dict) else {}
            # A backend that split the reasoning off has counted the very tokens.
            self.usage["completion_tokens_details"] = (
                details if count_of(details, "reasoning_tokens") else details | counted
            )
        return self._encoder.close(None if self.usage is None else Usage(self.usage))

    def safe_error(self, error: ApiError) -> ApiError:
        """An error in another's words may quote output that policy would withhold, or has rejected."""
        is_foreign = isinstance(error, BackendError) or error.code == "template_error"
        if not (is_foreign and self._judge.enforcing):
            return error
        may_quote = self.has_output or QUOTES_OUTPUT.search(error.message)
        if may_quote and error.code != "context_length_exceeded":
            message = "The reply failed. Policy withholds the cause, which may quote the model's output."
            return type(error)(error.status, message, code=error.code)
        return error

    def _new_choice(self, expected: Expectation) -> Choice:
        choice = Choice(self._profile.syntax, expected, self._rules, self._judge)
        if self._profile.tokenizer:
            self._reasoning_counters.append(ReasoningCounter(self._profile.tokenizer))
            choice.on_reasoning = self._reasoning_counters[-1].add
        return choice

    def _take(self, piece: Piece) -> bytes:
        choice = self._running.get(piece.index)
        has_output = piece.text or piece.reasoning or piece.calls
        if choice is None or (self._ending and piece.index in self._ending):
            if has_output or piece.index not in range(len(self._ask.choices)):
                raise backend_fault("sent output for a choice that is not running", "backend_garbage")
            if choice is None:
                return b""
        if has_output:
            self.has_output = True
        events: list[Released] = []
        if piece.reasoning is not None:
            self.backend_split_reasoning = True
            events += choice.feed_reasoning(piece.reasoning)
        if piece.text:
            events += choice.feed(piece.text)
        if piece.calls:
            self.backend_parsed_calls = True
            events += choice.feed_calls(piece.calls)
        extras = self._riders(piece, choice)
        events += self._note_finish(piece.index, piece.finish, extras) if piece.finish else extras
        return self._write(piece.index, events)

    def _riders(self, piece: Piece, choice: Choice) -> list[Extra]:
        extras = [*piece.extras]
        for extra in piece.sampled:
            extras += choice.feed_sampled(extra)
        return extras

    def _note_finish(self, position: int, reason: str, extras: list[Extra]) -> Sequence[Released]:
        keeps_partial_ids = self.request.wants_token_ids or self._rules.keeps_ids
        if reason == "error" or (reason == "abort" and not keeps_partial_ids):
            raise backend_fault(f"ended the generation with {reason!r}", "backend_aborted")
        # The last choice waits to see the reply end well. Parsed calls wait for the usage, which shows a cut.
        is_last = len(self._running) - len(self._ending) <= 1
        if is_last or position in self._ending or self._running[position].has_backend_calls:
            _, waiting = self._ending.setdefault(position, (reason, []))
            waiting += [extra for extra in extras if extra.level != "reply"]  # they belong on the last chunk
            return [extra for extra in extras if extra.level == "reply"]
        return self._finish(position, reason, extras)

    def _finish_the_rest(self) -> Iterable[bytes]:
        reader = self._call.reader
        if len(self._ending) < len(self._running):
            raise backend_fault("ended its reply without a finish reason", "backend_broke_off")
        if reader.usage:
            counts_prompt = self._ask.is_retry or self._ask.choices.start == 0
            self.usage = add_usage(self.usage, reader.usage, counts_prompt=counts_prompt)
        for position, (reason, extras) in self._ending.items():
            hidden_cut = (
                reason in NORMAL_ENDS
                and self._running[position].has_backend_calls
                and self._hit_limit(position)
            )
            if reader.trailer and len(self._running) == 1:
                extras += self._riders(reader.trailing(position), self._running[position])
            yield self._write(position, self._finish(position, "length" if hidden_cut else reason, extras))

    def _hit_limit(self, position: int) -> bool:
        reader, context = self._call.reader, self._profile.context_length
        generated = reader.token_counts.get(position) or count_of(reader.usage, "completion_tokens") // len(
            self._ask.choices
        )
        limit = self.request.output_limit
        fills_context = context is not None and count_of(reader.usage, "prompt_tokens") + generated >= context
        return fills_context or (limit is not None and 0 < limit <= generated)

    def _finish(self, position: int, reason: str, extras: list[Extra]) -> list[Released]:
        choice = self._running.pop(position)
        events = choice.finish(reason)
        if choice.finish_reason is None:
            index, conversation = self._ask.choices[position], self._ask.conversation
            longer = replace(conversation, messages=conversation.messages + choice.retry_messages)
            self._asks.append(Ask(longer, range(index, index + 1), is_retry=True))
            return events  # without the fields that say how the rejected attempt ended
        self.finish_reasons.append(choice.finish_reason)
        return [*extras, *events]

    def _write(self, position: int, events: list[Released]) -> bytes:
        if not self._opened:
            self._opened = True
            head = self._head()
            known = head.pop("id"), head.pop("created"), head.pop("model")
            self._encoder.open(ReplyHead(*known, self._profile.reasoning_fields, head))
        return self._encoder.write(self._ask.choices.start + position, events)

    def _head(self) -> Json:
        head = dict(self._call.reader.head)
        reply_id = head.get("id") if isinstance(head.get("id"), str) else None
        head["id"] = reply_id or f"chatcmpl-{random.getrandbits(96):024x}"
        if head["id"].startswith("cmpl-"):
            head["id"] = "chat" + head["id"]
        head.setdefault("created", int(time.time()))
        if head.get("model") in (None, "EMPTY"):
            head["model"] = self.request.model or ""
        return head


def _check_tool_choice(request: ChatRequest, conversation: Conversation, offered: Toolset) -> None:
    if request.forces_call and not conversation.tools:
        raise bad_request("tool_choice", "forces a call, but the request offers no tools")
    if request.named_tool is not None and request.named_tool not in offered:
        raise bad_request("tool_choice", "names a tool that is not in `tools`")
