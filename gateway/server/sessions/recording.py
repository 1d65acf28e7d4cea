"""The hooks for a request that belongs to a rollout."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from hashlib import sha256

from msgspec import structs

from gateway.api.messages.errors import THREAD_REFUSED
from gateway.api.wire import Encoder
from gateway.config import Settings
from gateway.errors import ApiError, bad_request
from gateway.request import ChatRequest
from gateway.server.http.bodies import discard_body
from gateway.server.limits.threads import ThreadPools
from gateway.server.sessions.hook import RequestContext, SessionHook
from gateway.server.sessions.keys import ConversationHash
from gateway.server.sessions.rollouts.failures import RequestIdentity, reason_for
from gateway.server.sessions.rollouts.recorder import Recorder, rollout_closed
from gateway.server.sessions.rollouts.rollout import JoinPoint, Rollout
from gateway.server.telemetry.request_result import RequestResult
from gateway.turn.result import TurnResult
from gateway.turn.setup import SessionState, TurnSetup

_CONTEXT_MARGIN = 16  # servers keep the last few tokens of the context for themselves


class RecordedTurn(SessionHook):
    """Continues a turn from its rollout's token ids, and records what it generates or why it failed."""

    _history: ConversationHash
    _join_point: JoinPoint

    def __init__(
        self, recorder: Recorder, threads: ThreadPools, settings: Settings, context: RequestContext
    ) -> None:
        self._rollout = recorder.open(context.rollout_id or "")
        self._threads = threads
        self._settings = settings
        self._context = context
        self._is_retry = context.request.headers.get("x-stainless-retry-count", "0") != "0"
        self._identity = RequestIdentity()
        self._body_hash = sha256()
        task = asyncio.current_task()
        assert task is not None
        self._cancel = partial(task.cancel, rollout_closed())
        self._rollout.running.add(self._cancel)

    def receive_body(self, data: bytes) -> None:
        self._body_hash.update(data)
        self._identity.body = self._body_hash.digest()

    def amend_request(self, request: ChatRequest, encoder: Encoder | None) -> ChatRequest:
        return self._rollout.pins.apply(request, self._rollout.sampled_tokens)

    async def restore_state(self, setup: TurnSetup) -> TurnSetup:
        rollout = self._rollout
        if setup.profile.token_mode is None:
            raise bad_request(
                "model", "a rollout can be recorded only for a model in token mode", "unsupported"
            )
        self._history = await self._threads.run_if_large(
            ConversationHash, setup, self._context.key, rollout.id
        )
        self._identity.conversation = self._history.request_key
        rollout.check_start(self._history)
        rollout.supersede_if_retried(self._history, is_retry=self._is_retry)
        self._join_point = rollout.find(self._history)
        return _with_restored_ids(setup, rollout, self._join_point)

    async def save_turn(self, turn: TurnResult) -> None:
        """Record the turn now: after its last byte, the agent may leave or the trainer close."""
        rollout = self._rollout
        if rollout.is_closed:
            raise rollout_closed()
        rollout.running.discard(self._cancel)
        try:
            rollout.record(self._history, self._join_point, turn, is_retry=self._is_retry)
        except Exception:
            rollout.mark_incomplete("internal_error")
            raise
        rollout.note_success(self._identity)
        if reason := self._limit_that_cut(turn):
            rollout.mark_incomplete(reason)

    async def before_error_reply(self, error: ApiError) -> None:
        self._note_failure(error)
        # A request that was refused unread is recognized by its body, if the agent repeats it.
        await discard_body(self._context.request, self._settings, self.receive_body)

    def report(self, result: RequestResult) -> None:
        self._rollout.used_at = time.monotonic()
        if result.error and self._cancel in self._rollout.running:
            self._note_failure(result.error)

    def _note_failure(self, error: ApiError) -> None:
        rollout = self._rollout
        reason = reason_for(error)
        self._identity.will_be_rewritten = error.code == THREAD_REFUSED
        was_recorded = self._cancel not in rollout.running
        rollout.running.discard(self._cancel)
        # Agents may hang up once they have the finish reason, before a stream's last bytes.
        has_left_after_reply = was_recorded and reason == "disconnected"
        if not (rollout.is_closed or has_left_after_reply):
            rollout.note_failure(self._identity, self._context.request_id, reason)

    def _limit_that_cut(self, turn: TurnResult) -> str | None:
        """Return the reason if the token budget or the context cut a reply, which may end the agent's run."""
        budget = self._rollout.pins.token_budget
        for choice in turn.choices:
            for last in choice.attempts[-1].generations[-1:]:
                if last.finish != "length":
                    continue
                if budget and budget - self._rollout.sampled_tokens < len(turn.choices):
                    return "token_budget_spent"
                unused = last.sampling["max_tokens"] - len(last.ids or ())
                if last.context_is_limit and unused <= _CONTEXT_MARGIN:
                    return "context_overflow"
        return None


class CountedPrompt(SessionHook):
    """Builds the prompt of a token count as the rollout's next turn would. It changes no rollout."""

    def __init__(self, recorder: Recorder, threads: ThreadPools, context: RequestContext) -> None:
        self._rollout: Rollout | None = None
        with suppress(ApiError):  # the rollout does not exist before its first turn
            self._rollout = recorder.get(context.rollout_id or "")
        self._threads = threads
        self._key = context.key

    def amend_request(self, request: ChatRequest, encoder: Encoder | None) -> ChatRequest:
        if self._rollout is None:
            return request
        return self._rollout.pins.apply(request, spent=0)

    async def restore_state(self, setup: TurnSetup) -> TurnSetup:
        rollout = self._rollout
        if rollout is None or setup.profile.token_mode is None:
            return setup
        history = await self._threads.run_if_large(ConversationHash, setup, self._key, rollout.id)
        return _with_restored_ids(setup, rollout, rollout.find(history))


def _with_restored_ids(setup: TurnSetup, rollout: Rollout, join_point: JoinPoint) -> TurnSetup:
    """Return the setup of a turn that continues from the token ids at `join_point`."""
    state = SessionState({}, rollout.id, join_point.echo(), join_point.outcome, rollout.pins.grammar)
    return structs.replace(setup, session=state)
