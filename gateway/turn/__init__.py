"""The one place that wires the stages together. Synchronous: bytes go in, and bytes and asks come out."""

from gateway.turn.ask import Ask, BackendHints, TurnSetup
from gateway.turn.exchange import Ended, Exchange
from gateway.turn.result import TurnResult
from gateway.turn.turn import Done, Turn

__all__ = ["Ask", "BackendHints", "Done", "Ended", "Exchange", "Turn", "TurnResult", "TurnSetup"]
