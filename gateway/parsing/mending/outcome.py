"""The results of mending: a call with the kinds of repair that it needed, or the reason why it failed."""

from typing import Literal

from msgspec import Struct

from gateway.jsontext import Json

MendKind = Literal["syntax", "markup", "envelope", "name", "type", "repeat"]


class MendedCall(Struct, frozen=True):
    name: str
    arguments: Json
    kinds: tuple[MendKind, ...] = ()


class UnmendableError(Exception):
    """The text has no single interpretation. The message is shown to the model, and quotes none of it."""

    def __init__(self, problem: str, position: int | None = None) -> None:
        super().__init__(problem)
        self.position = position  # where parsing stopped, if more text could not change that
