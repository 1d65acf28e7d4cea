"""`--media auto`: decides from a backend's refusal which media to leave out of the next try.

Each refusal leaves out as little as it explains. If the guess was wrong, the next refusal leaves out more,
so the tries end. Media that the user has just attached always stays: its refusal is for the user to see.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from gateway import jsontext
from gateway.backends.faults import BackendError
from gateway.errors import ApiError
from gateway.jsontext import Json
from gateway.prompt.clean import SYSTEM_ROLES, clean
from gateway.turn.request.media import READS_ONLY_TEXT, kind_of, media_parts
from gateway.turn.setup import TurnSetup

_BODY_TOO_LARGE = 413
_REFUSALS = (400, 404, 415, 422, 502)  # mlx-lm says 404, and some servers word it as a failure of their own
_KINDS = ("file", "video", "audio", "image")  # from the one that the fewest servers take
_MAX_SUSPECTS = 8  # that are left out one at a time, in search of the item that the server cannot read

# Decoders and image processors say what is wrong with an item, and not what kind of item it is.
_BAD_ITEM = r"base64|incorrect padding|invalid url|pixel|aspect ratio|\b(?:height|width)\b|vl_?processor"
_ABOUT_MEDIA = re.compile(
    r"image|audio|video|vision|modal|media|mmproj|pdf|text.only|message format"
    rf"|\b(?:file|part|content|list)s?\b|{_BAD_ITEM}"
)
_TEXT_ONLY = re.compile(r"not (?:a )?multi-?modal|text.only|only .?text.? content")
_UNREADABLE = re.compile(
    r"\b(?:load|decod|identif|corrupt|truncat|fetch|download|dimension)"
    r"|too (?:large|small)|\d ?[km]i?b\b|invalid (?:image|audio|video)"
    rf"|(?:unknown|image|audio) format|{_BAD_ITEM}"
)
_TOO_MANY = re.compile(r"at most|too many|more than|up to|limit|maximum|only supports (?:one|\d)")
_LIMIT = re.compile(r"(?:at most|more than|up to|limit|max|only supports|>)\D{0,60}?\b(\d{1,6}|one)\b")
_ABOUT_PART_TYPES = re.compile(r"\b(?:types?|variant|tag)\b")  # these also name the types that it does take
_LINK = re.compile(r'https?://(?P<host>[^"/:?]+)[^"?]*')
_PNG_OR_JPEG = re.compile(r";base64,(?:iVBORw0KGg|/9j/)")  # by their first bytes; every server reads them


@dataclass(frozen=True)
class LeftOut:
    """The media that a turn does without. Items are numbered through the conversation, from 0."""

    reasons: Mapping[int, str] = field(default_factory=dict)
    suspects: frozenset[int] = frozenset()  # left out on trial, and put back if the refusal stays the same
    suspects_tried: int = 0


class _Item(Struct, frozen=True):
    number: int
    kind: str
    part: Json
    is_new_attachment: bool


def after_refusal(setup: TurnSetup, left_out: LeftOut, error: ApiError) -> LeftOut | None:
    """Return what to leave out of another try, or None if the error is for the client."""
    if setup.profile.settings.media != "auto" or not _is_refusal(error):
        return None
    items = _items(clean(setup.request).messages)
    sent = [item for item in items if item.number not in left_out.reasons]
    words = error.message.lower()
    if error.status == _BODY_TOO_LARGE:
        return _without(left_out, _older_half(sent), "the request was too large for the model server")
    if unfetched := [item for item in sent if _names_address(words, item)]:
        return _without(left_out, unfetched, "the model server could not fetch it")
    if not _ABOUT_MEDIA.search(words):
        return None
    if _TEXT_ONLY.search(words):
        return _without(left_out, sent, READS_ONLY_TEXT)
    if _UNREADABLE.search(words):
        return _without_next_suspect(left_out, items, words)
    kind = _refused_kind(sent, words)
    of_kind = [item for item in sent if item.kind == kind]
    if _TOO_MANY.search(words) and (limit := _stated_limit(words)) != 0:
        reason = "the model server takes only so many in one request"
        if limit is None or limit >= len(of_kind):
            return _without(left_out, _older_half(of_kind), reason)
        return _without(left_out, of_kind[:-limit], reason)
    return _without(left_out, of_kind, "the model server refuses this kind of content")


def _is_refusal(error: ApiError) -> bool:
    if not isinstance(error, BackendError) or error.code in ("context_length_exceeded", "model_not_found"):
        return False
    return error.status == _BODY_TOO_LARGE or error.status in _REFUSALS


def _names_address(words: str, item: _Item) -> bool:
    """Return whether the refusal names an item's link, or its host, as when a link has expired."""
    link = _LINK.search(_start_of(item.part).lower())
    if link is None:
        return False
    if "://" in words:
        return link[0] in words
    return f"host {link['host']}:" in words


def _items(messages: list[Json]) -> list[_Item]:
    newest = _new_user_message(messages)
    items: list[_Item] = []
    for position, message in enumerate(messages):
        for part in media_parts(message):
            items.append(_Item(len(items), kind_of(part), part, is_new_attachment=position == newest))
    return items


def _new_user_message(messages: list[Json]) -> int | None:
    """Return the position of the message that the user has just sent, if the conversation ends in one.

    A user message that follows a tool result is not: some agents put the result's media there.
    """
    turns = [position for position, message in enumerate(messages) if message["role"] not in SYSTEM_ROLES]
    roles = [messages[position]["role"] for position in turns]
    last_other_role = next((role for role in reversed(roles) if role != "user"), None)
    if roles[-1:] == ["user"] and last_other_role != "tool":
        return turns[-1]
    return None


def _without(left_out: LeftOut, items: Iterable[_Item], reason: str) -> LeftOut | None:
    more = {item.number: reason for item in items if not item.is_new_attachment}
    if not more:
        return None
    return LeftOut({**left_out.reasons, **more}, suspects_tried=left_out.suspects_tried)


def _older_half(items: list[_Item]) -> list[_Item]:
    return items[: (len(items) + 1) // 2]


def _refused_kind(sent: list[_Item], words: str) -> str | None:
    """Return the kind that the refusal names, or else the one that the server is least likely to take."""
    present = [kind for kind in _KINDS if any(item.kind == kind for item in sent)]
    named = [kind for kind in present if kind in words]
    if named == ["image"] and _ABOUT_PART_TYPES.search(words):
        named = []
    return next(iter(named or present), None)


def _stated_limit(words: str) -> int | None:
    stated = _LIMIT.search(words)
    if stated is None:
        return None
    return 1 if stated[1] == "one" else int(stated[1])


def _without_next_suspect(left_out: LeftOut, items: list[_Item], words: str) -> LeftOut | None:
    """Put the last suspect back, and leave out the next. Servers do not say which item they cannot read.

    When no suspect is left, the older half goes each time, so that the model still sees the newest items.
    """
    settled = {number: why for number, why in left_out.reasons.items() if number not in left_out.suspects}
    candidates = [item for item in items if item.number not in settled and not item.is_new_attachment]
    candidates = [item for item in candidates if item.kind in words] or candidates
    groups = _suspects(candidates)
    if left_out.suspects_tried >= len(groups):
        reason = "the model server could not read it, or another attachment near it"
        return _without(LeftOut(settled, suspects_tried=len(groups)), _older_half(candidates), reason)
    suspects = frozenset(item.number for item in groups[left_out.suspects_tried])
    reasons = settled | dict.fromkeys(suspects, "the model server could not read it")
    return LeftOut(reasons, suspects, left_out.suspects_tried + 1)


def _suspects(candidates: list[_Item]) -> list[list[_Item]]:
    """Return the groups to try: all that are not PNG or JPEG, and then single items from the newest."""
    unusual = [item for item in candidates if not _is_png_or_jpeg(item.part)]
    groups = [[item] for item in reversed(candidates[-_MAX_SUSPECTS:])]
    if 0 < len(unusual) < len(candidates):
        return [unusual, *groups]
    return groups


def _is_png_or_jpeg(part: Json) -> bool:
    return bool(_PNG_OR_JPEG.search(_start_of(part)))


def _start_of(part: Json) -> str:
    """Return the start of a part as JSON, which holds its link or the first bytes of its data."""
    return jsontext.dumps(part)[:200].decode(errors="replace")
