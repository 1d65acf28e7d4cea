"""The question that `ask` puts to the user, and how their "yes" is found in the next request.

Nothing is kept between the two. A model can forge a question, but it counts only in this exact shape, and
so shows the true call.
"""

import hmac
import json
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from gateway import jsontext
from gateway.guard.quoting import visible
from gateway.jsontext import Json
from gateway.prompt.clean import SYSTEM_ROLES, Conversation
from gateway.prompt.history import text_of

OPENING = "Nothing has been run yet. This needs your approval:"
CLOSING = 'Answer "yes" to run exactly this. Any other answer refuses it.'

_INDENT = "    "  # Markdown then shows a call as code, and renders nothing in it
_MAX_NOTE = 400
_QUESTION = re.compile(
    rf"{re.escape(OPENING)}\n\n(?P<calls>(?:{_INDENT}[^\n]++\n)++)\n"
    rf"(?:Note: [^\n]{{1,{_MAX_NOTE}}}+\n\n)*+{re.escape(CLOSING)}"
)
_PLAIN_NAME = re.compile(r"[\w.:/-]+", re.ASCII)
_YES = re.compile(r"\s*+yes[.!]?\s*+", re.IGNORECASE | re.ASCII)
_SEAL_KEY = secrets.token_bytes(32)


class Consent:
    """What the user is asked in one request, and has agreed to. `mask` hides what a reply may not show."""

    def __init__(self, conversation: Conversation, mask: Callable[[str], str]) -> None:
        self._conversation = conversation
        self._mask = mask

    def line(self, name: str, arguments: Json) -> str:
        """Write a call as a question lists it. Where a mask hides a part, a seal stands for the whole."""
        shown_name = name if _PLAIN_NAME.fullmatch(name) else json.dumps(name)
        line = f"{shown_name} {jsontext.dumps_arguments(arguments)}"
        # A mask must also see each string without JSON's escapes.
        masked = self._masked(arguments)
        shown = self._mask(
            line if masked == arguments else f"{shown_name} {jsontext.dumps_arguments(masked)}"
        )
        if shown == line:
            return visible(line)
        seal = hmac.digest(_SEAL_KEY, line.encode(errors="surrogatepass"), "sha256").hex()[:16]
        return f"{visible(shown)} (masked {seal})"

    def question(self, lines: Iterable[str], notes: Iterable[str]) -> str:
        calls = "\n".join(_INDENT + line for line in lines)
        shown = [visible(" ".join(self._mask(note).split()))[:_MAX_NOTE].strip() for note in notes]
        return "\n\n".join([OPENING, calls, *(f"Note: {note}" for note in shown if note), CLOSING])

    @cached_property
    def approved(self) -> list[str]:
        """The lines of the question that the last message answers with "yes"."""
        spoken = _spoken_last_first(self._conversation)
        role, answer = next(spoken, ("", ""))
        if role != "user" or not _YES.fullmatch(answer):
            return []
        role, text = next(spoken, ("", ""))
        return _listed_lines(text) if role == "assistant" else []

    def approved_calls(self) -> list[tuple[str, Json]]:
        """Read the approved calls back; none unless each is shown in full, as `line` would write it."""
        calls = []
        for line in self.approved:
            name, _, rest = line.partition(" ")
            arguments = jsontext.loads_object(rest)
            if arguments is None or self.line(name, arguments) != line:
                return []
            calls.append((name, arguments))
        return calls

    def _masked(self, value: object) -> object:
        if isinstance(value, dict):
            return {key: self._masked(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self._masked(member) for member in value]
        return self._mask(value) if isinstance(value, str) else value


def listed_names(text: str) -> list[str]:
    """Give the name of each call, if a text is a question."""
    return [line.partition(" ")[0] for line in _listed_lines(text)]


def listed_arguments(text: str) -> list[str]:
    """Give the JSON text of each call's arguments, if an assistant's message holds a question."""
    lines = text.partition(OPENING)[2].split("\n")
    return [line[line.index("{") : line.rfind("}") + 1] for line in lines if "{" in line]


def _listed_lines(text: str) -> list[str]:
    asked = _QUESTION.fullmatch(text.replace("\r\n", "\n").strip())
    return [line.removeprefix(_INDENT) for line in asked["calls"].split("\n")[:-1]] if asked else []


def _spoken_last_first(conversation: Conversation) -> Iterator[tuple[str, str]]:
    """Give each message's role and text, without what the system or an agent has added."""
    for message in reversed(conversation.messages):
        role = message["role"]
        text = text_of(message)
        if "tool_calls" in message:
            yield "caller", text
        elif role == "user":
            own = _without_reminders(text)
            if own == text or own.strip():
                yield role, own
        elif role not in SYSTEM_ROLES:
            yield role, text


def _without_reminders(text: str) -> str:
    *blocks, rest = text.split("</system-reminder>")
    return "".join(block.partition("<system-reminder>")[0] for block in blocks) + rest
