"""Stores each reply's reasoning, and restores it to a conversation whose client has dropped it."""

from contextlib import suppress

from msgspec import structs

from gateway.jsontext import Json
from gateway.server.limits.memory import CLAIM
from gateway.server.limits.threads import ThreadPools
from gateway.server.sessions.hook import RequestContext, SessionHook
from gateway.server.sessions.keys import ConversationHash, delivered_messages
from gateway.server.sessions.store import Store, StoreError, pack, unpack
from gateway.turn.result import TurnResult
from gateway.turn.setup import SessionState, TurnSetup

_COPIES = 4  # copies of the restored text exist while a turn is prepared


class StoredReasoning(SessionHook):
    """Stores reasoning only in a conversation that holds a random call id made by turngate.

    Agents often share one API key. In a predictable conversation, a stranger could otherwise plant reasoning
    for others to pick up.
    """

    _history: ConversationHash

    def __init__(self, store: Store, threads: ThreadPools, context: RequestContext) -> None:
        self._store = store
        self._threads = threads
        self._key = context.key
        self._is_private = False  # the conversation already holds a random call id
        self._has_random_ids = False

    async def restore_state(self, setup: TurnSetup) -> TurnSetup:
        self._history = history = await self._threads.run_if_large(ConversationHash, setup, self._key)
        try:
            stored = await self._store.get(list(history.keys.values()))
        except StoreError:  # the conversation is valid without reasoning, so the turn continues
            stored = [None] * len(history.keys)
        stored_bytes = sum(len(data) for data in stored if data)
        CLAIM.get().reserve_reply_memory(_COPIES * stored_bytes, "stored_reasoning")
        reasoning = {}
        for position, entry in zip(history.keys, map(unpack, stored), strict=True):
            self._is_private |= entry is not None
            if entry and entry["reasoning"] and "reasoning" not in history.messages[position]:
                reasoning[position] = entry["reasoning"]
        tools = setup.profile.syntax.tools
        self._has_random_ids = tools is None or tools.id_shape != "kimi"  # Kimi's ids are sequential
        return structs.replace(setup, session=SessionState(reasoning))

    async def save_turn(self, turn: TurnResult) -> None:
        for message in delivered_messages(turn):
            is_unique = self._has_random_ids and "tool_calls" in message
            if is_unique or self._is_private:
                with suppress(StoreError):
                    await self._save_message(message, is_unique=is_unique)

    async def _save_message(self, message: Json, *, is_unique: bool) -> None:
        key = self._history.key_after(message)
        reasoning = message.get("reasoning")
        if not is_unique:
            [earlier] = map(unpack, await self._store.get([key]))
            if earlier and earlier["reasoning"] != reasoning:
                reasoning = None  # two replies share the key, so neither can be restored safely
        await self._store.put(key, pack({"reasoning": reasoning}))
