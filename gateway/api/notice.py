"""The `turngate` field, which tells a client what was changed in its reply."""

from collections.abc import Mapping
from dataclasses import asdict

from gateway.events import Finish
from gateway.jsontext import Json


def notice(finishes: Mapping[int, Finish], *, numbered: bool = True) -> Json:
    """Build the field from each choice's finish; empty if nothing was changed.

    A format that has only one choice does not number it.
    """
    decisions = [
        asdict(change) | ({"choice": index} if numbered else {})
        for index, finish in finishes.items()
        for change in finish.changes
    ]
    return {"turngate": {"decisions": decisions}} if decisions else {}
