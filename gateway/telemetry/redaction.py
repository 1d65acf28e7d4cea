"""What `--log-bodies` leaves out of a body: keys, and the long lists of ids and scores."""

import re
from collections.abc import Collection, Iterable
from typing import Any

TRUNCATED = "...truncated..."

_INTEGER_LISTS = re.compile(
    r"prompt_tokens|remaining_prompt_tokens|generated_tokens|token_ids|routing_indices|prompt"
    r"|.*_token_ids|.*_topk_indices|.*_hashes",
    re.DOTALL,
)
_NUMBER_LISTS = re.compile(r"tpot|.*_log_probs", re.DOTALL)
_KEY_NAMES = re.compile(
    r"(?:.*[-_])?(?:api[-_]?key|authorization|access[-_]token)", re.IGNORECASE | re.DOTALL
)


def keys_in(headers: Iterable[tuple[str, str]]) -> list[str]:
    """Find the keys in a request's headers, whichever header has them and whether or not it is checked."""
    values = [value for name, value in headers if _KEY_NAMES.fullmatch(name)]
    return [words[-1] for value in values if (words := value.split())]  # after a scheme such as `Bearer`


def redacted(value: Any, keys: Collection[str] = ()) -> Any:
    """A copy. Any of `keys` is also removed from inside strings."""
    if isinstance(value, dict):
        return {
            redacted(name, keys): TRUNCATED if _is_bulk(name, item) else redacted(item, keys)
            for name, item in value.items()
            if not _KEY_NAMES.fullmatch(name)
        }
    if isinstance(value, list):
        return [redacted(item, keys) for item in value]
    if isinstance(value, str):
        for key in keys:
            value = value.replace(key, "...removed...")
    return value


def _is_bulk(name: str, value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    if _INTEGER_LISTS.fullmatch(name):
        return _holds_only(value, (int,))
    return bool(_NUMBER_LISTS.fullmatch(name)) and _holds_only(value, (int, float, type(None)))


def _holds_only(items: list[Any], kinds: tuple[type, ...]) -> bool:
    return all(_holds_only(item, kinds) if isinstance(item, list) else type(item) in kinds for item in items)
