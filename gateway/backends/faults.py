"""What a client is told when the backend fails or refuses."""

import re
from typing import Any

from gateway import jsontext
from gateway.errors import ApiError

_MAX_MESSAGE = 4096
_CODE = re.compile(r"[a-z_]{1,64}")
_CONTEXT_OVERFLOW = re.compile(
    r"maximum context length|exceeds the available context|model's context length|maximum model length"
    r"|max_model_len",
    re.IGNORECASE,
)
# What llama-server and vLLM say, with an excerpt, when their own parsers fail on a whole reply.
_QUOTES_OUTPUT = re.compile(r"Failed to parse|Invalid JSON|in message header")


def backend_fault(problem: str, code: str) -> ApiError:
    return ApiError(502, f"The model server {problem}.", code=code)


class BackendError(ApiError):
    """An error in the backend's own words, which may quote the model's output."""


def without_quotes(error: ApiError, *, after_output: bool) -> ApiError:
    """Replace another's wording where it may quote output that policy would withhold, or has rejected."""
    is_foreign = isinstance(error, BackendError) or error.code == "template_error"
    may_quote = after_output or _QUOTES_OUTPUT.search(error.message)
    if not (is_foreign and may_quote) or error.code == "context_length_exceeded":
        return error
    message = "The reply failed. Policy withholds the cause, which may quote the model's output."
    return type(error)(error.status, message, code=error.code)


def read_error(status: int, body: bytes) -> BackendError:
    return reported_error(jsontext.loads_object(body) or body.decode(errors="replace"), status)


def reported_error(report: Any, status: int | None = None) -> BackendError:
    """A 4xx keeps its status and wording, because clients match on them. All else is a 502.

    Servers nest the error, write it flat, or send plain text. Inside a stream, its code is the status.
    """
    fields = (report.get("error") or report) if isinstance(report, dict) else report
    if not isinstance(fields, dict):
        fields = {"message": fields}
    message = str(fields.get("message") or fields.get("detail") or "no message")[:_MAX_MESSAGE]
    code, param = fields.get("code"), fields.get("param")
    status = status or (code if isinstance(code, int) else 500)
    if not 400 <= status < 500:
        return BackendError(502, f"The model server failed ({status}): {message}", code="backend_failed")
    if _CONTEXT_OVERFLOW.search(message):
        code = "context_length_exceeded"
    code = code if isinstance(code, str) and _CODE.fullmatch(code) else "backend_refused"
    return BackendError(status, message, code=code, param=param if isinstance(param, str) else None)
