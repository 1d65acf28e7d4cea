"""Finds the text in a request that may spell one of the model's special tokens.

A backend that renders the prompt also tokenizes it, so such text would become the real token, and a tool's
result could forge a turn. The tokenizer or the backend decides which spellings are special.
"""

import gc
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any

from gateway import jsontext
from gateway.errors import bad_request
from gateway.fastpaths import FAST
from gateway.jsontext import Json
from gateway.prompt.clean import Conversation, text_of_part
from gateway.prompt.repairs.probe import sample_messages
from gateway.prompt.template import ECHOED_FIELDS, Render, TemplateError

# The usual shapes of a special token, by its first character: `<|im_end|>`, `<schema>`, `[INST]`, `[gMASK]`.
USUAL_SHAPES = {
    "<": r"[^<>\s~][^<>\s]{0,62}+>",
    "[": r"/?[a-z]{0,16}+[A-Z_][A-Za-z0-9_]{1,40}+\]",
}
_USUAL_PATTERNS = [re.compile(re.escape(first) + rest) for first, rest in USUAL_SHAPES.items()]
_MAX_SPELLINGS = 2**18  # distinct spellings in a request; they would take over a million tokens
_SLICE = 2**20  # characters of a long text that are searched at once
_OVERLAP = 128  # so that no spelling is lost between two slices

# The spellings that are assumed to be special if neither the tokenizer nor the backend can be asked.
_HAS_BAR = re.compile(r'<[|｜].*\w.*>|<.*\w.*[|｜]>|<\|"\|>')
_WELL_KNOWN = frozenset(
    {
        *("<s>", "</s>", "<unk>", "<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>"),
        *("<seed:bos>", "<seed:eos>", "<sop>", "[gMASK]", "[INST]", "[/INST]", "[TOOL_CALLS]", "[ARGS]"),
        *("[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CONTENT]"),
        *("[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    }
)
_UNUSUAL_TURN_MARKERS = ("]~!b[", "]~b]", "[e~[", "〈|EOS|〉")  # MiniMax's and Poolside's

TextChange = Callable[[str], str]


def looks_special(spelling: str) -> bool:
    """Guess from the spelling alone whether it is a special token."""
    return spelling in _WELL_KNOWN or _HAS_BAR.fullmatch(spelling) is not None


def has_usual_shape(token: str) -> bool:
    return any(pattern.fullmatch(token) for pattern in _USUAL_PATTERNS)


def usual_spellings(text: str) -> set[str]:
    """Return the parts of a text that have the usual shape of a special token."""
    return {spelling for pattern in _USUAL_PATTERNS for spelling in pattern.findall(text)}


def turn_markers(render: Render) -> set[str]:
    """Return the markers that a template prints between turns.

    They can forge a turn even if the tokenizer does not mark them special, as DeepSeek's does not.
    """
    messages = sample_messages("user assistant user")
    prompt = ""
    with suppress(TemplateError):
        prompt = render(Conversation(messages), add_generation_prompt=True)
    after_first = prompt.partition(messages[0]["content"])[2]
    between = after_first.partition(messages[-1]["content"])[0]
    markers = {marker for marker in usual_spellings(between) if "think" not in marker.lower()}
    return markers | {marker for marker in _UNUSUAL_TURN_MARKERS if marker in prompt}


class SpellingFinder:
    """Lists the candidates in a request: all text of a usual shape, and the known tokens of other shapes."""

    def __init__(self, known_tokens: Iterable[str]) -> None:
        self._unusual = [token for token in known_tokens if len(token) > 1 and not has_usual_shape(token)]
        self._first_characters = {*USUAL_SHAPES, *(token[0] for token in self._unusual)}

    def find(self, conversation: Conversation, documents: list[Json] | None) -> Collection[str]:
        """Return the candidates. Raises a 400 if there are too many."""
        found: dict[str, None] = {}  # ordered, so that one request always leads to the same lookups

        def collect(text: str) -> str:
            self._add_spellings(text, found)
            return text

        others = [conversation.tools, conversation.options, documents]
        if not FAST.spelling_filter or self._may_be_in_values(others):
            change_strings(others, collect)
        if not FAST.spelling_filter or self._may_be_in_messages(conversation.messages):
            for message in conversation.messages:
                change_message(message, collect)
        return found

    def _add_spellings(self, text: str, found: dict[str, None]) -> None:
        for start in range(0, len(text), _SLICE):
            for first, pattern in zip(USUAL_SHAPES, _USUAL_PATTERNS, strict=True):
                if first in text:
                    found |= dict.fromkeys(pattern.findall(text, start, start + _SLICE + _OVERLAP))
            if len(found) > _MAX_SPELLINGS:
                problem = f"more than {_MAX_SPELLINGS} different tags, each of which may be a special token"
                raise bad_request("messages", problem, "too_many_tags")
        found.update((token, None) for token in self._unusual if token in text)

    def _may_be_in_values(self, values: list[Any]) -> bool:
        """Rule most tools out by their JSON text, which is quicker than a visit to each string."""
        text = jsontext.dumps(values).decode()
        if "<" in text or _USUAL_PATTERNS[1].search(text):
            return True
        return any(token in text for token in self._unusual)

    def _may_be_in_messages(self, messages: list[Json]) -> bool:
        """Rule plain prose out. A backslash counts, since arguments may write `<` as a JSON escape."""
        strings: list[str] = []
        level: list[Any] = messages
        while level := gc.get_referents(*level):  # the members of all lists and dicts at once, in C
            strings += filter(str.__instancecheck__, level)
        if sum(map(len, strings)) <= _SLICE:  # a copy of more would keep the GIL too long
            strings = ["".join(strings)]
        return any("\\" in text or any(map(text.__contains__, self._first_characters)) for text in strings)


def change_message(message: Json, change: TextChange) -> Json:
    """Apply `change` to each text of a cleaned message that a template could print."""
    changed = {}
    for field, value in message.items():
        if field in ECHOED_FIELDS:
            changed[field] = value
        elif field == "content" and isinstance(value, list):
            changed[field] = _change_parts(value, change)
        elif field == "tool_calls" and message["role"] == "assistant":
            changed[field] = [_change_call(call, change) for call in value]
        else:
            changed[field] = change_strings(value, change)
    return changed


def change_strings(value: Any, change: TextChange) -> Any:
    """Apply `change` to each string and key in a JSON value."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [change_strings(item, change) for item in value]
    if isinstance(value, dict):
        return {change_key(key, change): change_strings(member, change) for key, member in value.items()}
    return value


def change_key(key: str, change: TextChange) -> str:
    """Apply `change` to a key or a name. Templates print `<parameter=KEY>`, which completes `<|im_end|`."""
    return change(key + ">")[:-1]


def _change_call(call: Json, change: TextChange) -> Json:
    text = call["function"]["arguments"]
    arguments = jsontext.loads_object(text)  # the backend decodes them, and JSON may escape any character
    changed = change_strings(arguments, change)
    if changed != arguments:
        text = jsontext.dumps_arguments(changed)
    function = {"name": change_key(call["function"]["name"], change), "arguments": text}
    others: Json = change_strings(call | {"function": None}, change)
    return others | {"function": function}


def _change_parts(parts: list[Json], change: TextChange) -> list[Json]:
    """Change the text around media. Neighbouring texts count as one, since templates join them."""
    changed: list[Json] = []
    run: list[Json] = []
    for part in parts:
        if text_of_part(part) is None:
            changed += [*_change_run(run, change), part]
            run = []
        else:
            run.append(part)
    return changed + _change_run(run, change)


def _change_run(parts: list[Json], change: TextChange) -> list[Json]:
    text = "".join(text_of_part(part) or "" for part in parts)
    changed = change(text)
    return parts if changed == text else [{"type": "text", "text": changed}]
