"""The Responses API, without state. A request becomes a chat request, and events become output items."""

from typing import Any

from gateway.api.responses.request import translate
from gateway.api.responses.stream import ResponseStream
from gateway.api.responses.whole import ResponseWhole
from gateway.api.wire import Encoder
from gateway.guard.choice import MAX_HELD
from gateway.request import ChatRequest


def decode(body: Any, max_held: int = MAX_HELD) -> tuple[ChatRequest, Encoder]:
    request, form = translate(body)
    return request, (ResponseStream if request.stream else ResponseWhole)(form, max_held)
