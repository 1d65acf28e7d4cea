"""The one place that wires the stages together. Synchronous: bytes go in, and bytes and requests come out."""

from gateway.turn.prepare import Ask, BackendCall, BackendHints
from gateway.turn.turn import Turn

__all__ = ["Ask", "BackendCall", "BackendHints", "Turn"]
