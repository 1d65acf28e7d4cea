"""The store that replicas share: Valkey or Redis."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.client import Pipeline

from gateway.errors import SetupError
from gateway.memory.store import IDLE_SECONDS
from gateway.telemetry.logs import log
from gateway.telemetry.metrics import Metrics

_PREFIX = b"turngate:"
_TIMEOUT_SECONDS = 1
_REST_SECONDS = 1  # after a failure, so that a store which hangs does not slow every turn


class RedisStore:
    def __init__(self, url: str, metrics: Metrics) -> None:
        try:
            # The usual pool fails when all its connections are busy, which would look like an outage.
            self._client = Redis.from_pool(BlockingConnectionPool.from_url(url))
        except ValueError as error:
            raise SetupError(f"--store: {error}") from None
        self._metrics = metrics
        self._failed_at: float | None = None

    async def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        commands = self._client.pipeline(transaction=False)
        for key in keys:
            commands.getex(_name(key), ex=IDLE_SECONDS)
        return await self._run(commands) or [None] * len(keys)

    async def put(self, entries: Mapping[bytes, bytes]) -> None:
        commands = self._client.pipeline(transaction=False)
        for key, data in entries.items():
            commands.set(_name(key), data, ex=IDLE_SECONDS)
        await self._run(commands)

    async def close(self) -> None:
        await self._client.aclose()

    async def _run(self, commands: Pipeline) -> list[Any]:
        """Give the commands' results, or none if the store is down."""
        if not commands.command_stack:
            return []
        if self._failed_at is None or time.monotonic() > self._failed_at + _REST_SECONDS:
            try:
                async with asyncio.timeout(_TIMEOUT_SECONDS):
                    results: list[Any] = await commands.execute()
            except Exception as error:  # the client also raises others, as for an option in the URL
                if self._failed_at is None:
                    log.warning("store_down", exception=type(error).__name__)
                self._failed_at = time.monotonic()
            else:
                if self._failed_at is not None:
                    log.info("store_up")
                self._failed_at = None
                return results
        self._metrics.store_failures.inc()
        return []


def _name(key: bytes) -> bytes:
    return _PREFIX + key.hex().encode()
