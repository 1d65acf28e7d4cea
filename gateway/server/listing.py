"""Answers `/v1/models` and `/v1/models/NAME` from the backend's list, with each known context length."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import unquote

from aiohttp import web
from multidict import CIMultiDict

from gateway import jsontext
from gateway.backends.dialects import DIALECTS
from gateway.backends.faults import backend_fault
from gateway.backends.http import Reply
from gateway.config import Settings
from gateway.errors import ApiError
from gateway.jsontext import Json
from gateway.server.bodies import json_response
from gateway.server.catalog import Catalog
from gateway.server.headers import add_from_backend
from gateway.server.probe import by_name
from gateway.server.services import Services
from gateway.server.stream import backend_silent

LISTING_PATH = re.compile(r"(?:/v1)?/models(?:/(?P<name>.+))?")


async def answer_listing(
    services: Services, name: str | None, ask: Callable[[], Awaitable[Reply]], headers: CIMultiDict[str]
) -> web.Response:
    """`ask` sends the client's own request for the list. `name` is still quoted, and never goes on."""
    settings = services.settings
    name = name and unquote(name)
    if name and services.catalog.names.surely_lacks(name):
        raise _no_such_model()
    dialect = DIALECTS.get(settings.backend_kind)
    if dialect and not dialect.lists_models:
        listing = _made_up_list(settings, dialect.kind)
    else:
        reply = await ask()
        body = await _read(reply, settings)
        add_from_backend(reply.headers, headers, same_body=reply.status != 200)
        if reply.status != 200:
            return web.Response(status=reply.status, body=body, headers=headers)
        listing = jsontext.loads_object(body) or {}
    entries = listing.get("data") or []
    if not (listing and isinstance(entries, list)):
        raise backend_fault("did not answer /v1/models with a list of models", "backend_garbage")
    entries = _with_contexts(entries, services.catalog)
    if name:
        return json_response(200, jsontext.dumps(_one(entries, name, services.catalog)), headers)
    return json_response(200, jsontext.dumps(listing | {"data": entries}), headers)


async def _read(reply: Reply, settings: Settings) -> bytes:
    try:
        async with asyncio.timeout(settings.idle_timeout):
            return await reply.read(settings.max_held_bytes)
    except TimeoutError:
        raise backend_silent(settings.idle_timeout) from None
    finally:
        reply.close()


def _made_up_list(settings: Settings, kind: str) -> Json:
    """List the one model of a backend that has no list, under the names that the settings give it."""
    names = settings.models or [kind]
    entries = [{"id": name, "object": "model", "created": 0, "owned_by": kind} for name in names]
    return {"object": "list", "data": entries}


def _with_contexts(entries: list[Any], catalog: Catalog) -> list[Json]:
    given = {
        entry["id"]: entry
        for entry in entries
        if isinstance(entry, dict) and isinstance(entry.get("id"), str)
    }
    completed = []
    for name, entry in by_name(entries).items():
        length = catalog.context_of(name, entry)
        completed.append(given[name] | {"max_model_len": length} if length else given[name])
    return completed


def _one(entries: list[Json], name: str, catalog: Catalog) -> Json:
    """Give a model's entry under the name that was asked for, which may be an alias. Raises a 404."""
    by_id = {entry["id"]: entry for entry in entries}
    own = catalog.names.own_name(name)
    reach = catalog.names.reach(own) if own else None
    entry = by_id.get(name) or (by_id.get(reach.listed or reach.label) if reach else None)
    if entry is None:
        raise _no_such_model()
    return entry | {"id": name}


def _no_such_model() -> ApiError:
    return ApiError(404, "The model server has no such model.", code="model_not_found", param="model")
