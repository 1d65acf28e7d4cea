"""The messages between the supervisor and a worker, and the channel that carries them."""

import asyncio
import pickle
import socket
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from gateway.backends.models.folder import ModelFolder
from gateway.config import Settings
from gateway.errors import ApiError
from gateway.jsontext import Json
from gateway.policy.loading.files import PolicyText
from gateway.server.upstream.probe import ProbeResult
from gateway.server.workers.startup_files import StartupFiles

_LENGTH_BYTES = 4


# From the supervisor to a worker.


@dataclass(frozen=True)
class PolicyVersion:
    """The policies in force, by their names in the settings."""

    number: int
    texts: dict[str, PolicyText]


@dataclass(frozen=True)
class Setup:
    """The first message. It travels on the channel, so that no key is in a command line."""

    index: int
    settings: Settings
    files: StartupFiles
    policies: PolicyVersion
    shared_directory: Path
    logs_to_terminal: bool
    seal_key: bytes = field(repr=False)


@dataclass(frozen=True)
class ProbeOutcome:
    number: int
    result: ProbeResult | ApiError
    contexts: dict[str, int]
    restarts: int  # how often the backend may have restarted
    last_success: ProbeResult | None  # None if the backend has been unreachable since


@dataclass(frozen=True)
class MetricsText:
    text: bytes | None  # None if the metrics could not be read


@dataclass(frozen=True)
class Drain:
    pass


# From a worker to the supervisor.


@dataclass(frozen=True)
class StartFailed:
    message: str


@dataclass(frozen=True)
class Serving:
    """Sent after start-up, after each change of policy, and regularly as a sign of life."""

    policy_version: int


@dataclass(frozen=True)
class Retiring:
    """The worker alone was told to stop, and wants no more connections."""


@dataclass(frozen=True)
class ProbeWanted:
    last_seen: int  # the number of the last outcome that the worker has, or 0
    restarts: int  # one more than the worker was told, if it suspects another


@dataclass(frozen=True)
class MetricsWanted:
    pass


@dataclass(frozen=True)
class TokenizerRead:
    """A tokenizer that the backend has named, for the workers that start later."""

    name: str
    folder: ModelFolder


@dataclass(frozen=True)
class CommonLogLine:
    """A line that every worker would log alike."""

    level: str
    fields: Json


ToWorker = Setup | PolicyVersion | ProbeOutcome | MetricsText | Drain
ToSupervisor = StartFailed | Serving | Retiring | ProbeWanted | MetricsWanted | TokenizerRead | CommonLogLine
Message = ToWorker | ToSupervisor


class Channel:
    """Pickled messages on a socket pair. Only the two processes hold it, so what arrives can be trusted."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def on(cls, sock: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=sock))

    def send(self, message: Message) -> None:
        """Queue a message. It is dropped if the other process has ended."""
        if not self._writer.is_closing():
            data = pickle.dumps(message)
            self._writer.writelines([len(data).to_bytes(_LENGTH_BYTES), data])

    async def receive(self) -> Message | None:
        """Return the next message, or None once the channel has closed."""
        try:
            length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
            data = await self._reader.readexactly(length)
        except (asyncio.IncompleteReadError, ConnectionError):
            return None
        message: Message = pickle.loads(data)
        return message

    def close(self) -> None:
        self._writer.transport.abort()
