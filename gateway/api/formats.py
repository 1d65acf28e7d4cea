"""The wire formats that the server guards."""

from gateway.api import chat, messages, responses

WIRE_FORMATS = (chat.FORMAT, responses.FORMAT, messages.FORMAT)
