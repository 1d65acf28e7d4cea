"""The wire formats that the server guards."""

from gateway.api import chat, responses

WIRE_FORMATS = (chat.FORMAT, responses.FORMAT)
