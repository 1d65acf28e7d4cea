"""`previous_response_id` and `item_reference`: what is kept of a response, and how it is taken back."""

import re
from collections.abc import Mapping
from typing import Any

from gateway.errors import bad_request
from gateway.jsontext import Json

_ITEM_ID = re.compile(r"[a-z]+_([0-9a-f]{32})[0-9a-f]+")  # it holds the id of its response


def named_responses(body: Json) -> list[str]:
    """List the ids of the responses that a request refers to, once for each reference."""
    previous = body.get("previous_response_id")
    named = [previous] if isinstance(previous, str) else []
    return named + [found for item in _items(body) if (found := _response_of(item))]


def earlier_responses(body: Json, kept: Mapping[str, Json]) -> list[str]:
    """List the responses whose items come before the request's own, oldest first."""
    previous = body.get("previous_response_id")
    if not previous:
        return []
    if not isinstance(previous, str) or previous not in kept:
        raise _forgotten()
    return [*kept[previous]["earlier"], previous]


def own_items(body: Json, kept: Mapping[str, Json]) -> list[Any]:
    """Give the request's input as items, with each reference that is known replaced by its item."""
    outputs = {item["id"]: item for response in kept.values() for item in response["output"]}
    return [outputs.get(item["id"], item) if _response_of(item) else item for item in _items(body)]


def with_history(body: Json, own: list[Any], earlier: list[str], kept: Mapping[str, Json]) -> Json:
    """Give the request as a client that keeps its own history would send it."""
    if not kept.keys() >= set(earlier):
        raise _forgotten()
    history = [item for name in earlier for item in (*kept[name]["input"], *kept[name]["output"])]
    return body | {"input": history + own, "previous_response_id": None}


def _items(body: Json) -> list[Any]:
    given = body.get("input")
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    if not isinstance(given, list | None):
        raise bad_request("input", "must be a string or a list of items")
    return given or []


def _response_of(item: Any) -> str | None:
    """Give the id of the response whose item this refers to; None if it is no reference of ours."""
    if not isinstance(item, dict) or not (item.get("type") == "item_reference" or set(item) == {"id"}):
        return None
    named = _ITEM_ID.fullmatch(item["id"]) if isinstance(item.get("id"), str) else None
    return f"resp_{named[1]}" if named else None


def _forgotten() -> Exception:
    problem = "this response is not remembered, or no longer. Send the whole history in `input`."
    return bad_request("previous_response_id", problem, "previous_response_not_found")
