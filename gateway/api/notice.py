"""The `turngate` field, which tells a client what was changed in its reply."""

from collections.abc import Mapping

from msgspec import structs

from gateway.events import Finish
from gateway.jsontext import Json
from gateway.usage import Usage


def notice(finishes: Mapping[int, Finish], usage: Usage | None = None, *, numbered: bool = True) -> Json:
    """Return the `turngate` field for these finished choices, or an empty dict if nothing was changed.

    `numbered` adds the choice's index to each decision. Formats with only one choice turn it off.
    """
    fields: Json = {}
    for index, finish in finishes.items():
        place = {"choice": index}
        for change in finish.changes:
            decision = structs.asdict(change)
            if numbered:
                decision |= place
            fields.setdefault("decisions", []).append(decision)
        for rescue in finish.rescues:
            fields.setdefault("rescues", []).append(structs.asdict(rescue) | place)
    if usage and usage.spent:
        fields["usage"] = usage.spent
    return {"turngate": fields} if fields else {}
