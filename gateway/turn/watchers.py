"""The watchers of every attempt, in order."""

from collections.abc import Callable

from gateway.choice.watcher import Watcher
from gateway.turn.ask import Ask, TurnSetup

# Each makes a fresh watcher for one attempt, or None while its feature is off.
WATCHERS: list[Callable[[TurnSetup, Ask], Watcher | None]] = []
