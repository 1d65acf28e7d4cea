"""Who may call: API keys, and the origins of browsers."""

import hashlib
import hmac
from collections.abc import Sequence

from aiohttp import web
from multidict import CIMultiDict

from gateway.errors import ApiError


class Access:
    def __init__(self, keys: Sequence[str], origins: Sequence[str]) -> None:
        self._digests = [_digest(key) for key in keys]
        self._origins = frozenset(origin.rstrip("/") for origin in origins)

    def check_key(self, key: str) -> None:
        if not self._digests:
            return
        # Digests have one length, and every key is compared, so the time says nothing of any of them.
        offered = _digest(key)
        if not sum(hmac.compare_digest(offered, digest) for digest in self._digests):
            message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."
            raise ApiError(401, message, code="invalid_api_key", headers={"WWW-Authenticate": "Bearer"})

    def add_cors(self, request: web.BaseRequest, headers: CIMultiDict[str]) -> bool:
        """Returns whether the request is a preflight from an allowed origin, which needs no other answer."""
        origin = request.headers.get("origin") if self._origins else None
        if origin is None or not (origin in self._origins or "*" in self._origins) or not origin.isascii():
            return False
        headers.update(
            {"Access-Control-Allow-Origin": origin, "Access-Control-Expose-Headers": "*", "Vary": "Origin"}
        )
        if request.method != "OPTIONS":
            return False
        asked = request.headers.get("access-control-request-headers", "")
        headers["Access-Control-Allow-Headers"] = (
            asked if asked and asked.isascii() else "authorization, content-type"
        )
        headers["Access-Control-Allow-Methods"] = "GET, POST"
        headers["Access-Control-Max-Age"] = "600"
        return True


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogateescape")).digest()
