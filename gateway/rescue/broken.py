"""Decides what becomes of markup that the parser could not read: calls, or a reason to ask again."""

import re
from dataclasses import replace

from gateway.events import CallBroken, Content, Parsed
from gateway.parsing.channels import Channels
from gateway.parsing.format import ToolFormat
from gateway.parsing.markers import any_of
from gateway.rescue.fitting import fit_call, offered_name
from gateway.rescue.grammars import read_in_known_grammar
from gateway.rescue.json_calls import read_json_calls
from gateway.rescue.slip import MendedCall, MendKind, UnmendableError
from gateway.toolset import Toolset

_WRITTEN_NAME = re.compile(r"""(?:name["']?\s*[:=]\s*["']?|<function=|>\s*(?:call:)?)(\w[\w.:-]*)""")
_JSON_OBJECT = re.compile(r"""{\s*["'\w]""")
_ELISION = re.compile(r"\.\.\.|…")
_SENTENCE = re.compile(r"\b[A-Za-z]+ [A-Za-z]+ ")
_HEAD_LENGTH = 256


def mend_markup(
    text: str, broken: CallBroken | None, tool_format: ToolFormat | None, tools: Toolset
) -> tuple[list[MendedCall], str]:
    """The calls in a text, and the prose after them. With no broken call, the text is a whole answer."""
    name = broken.name if broken else None
    if name and text.lstrip().startswith(f"{name}("):  # a backend has taken the markup off
        tool_format = None
    kind: MendKind = "syntax" if broken else "markup"
    try:
        named = name if _header_names_tool(tool_format) else None
        calls, prose = read_json_calls(text, tool_format, tools, marked=bool(broken), name=named)
    except UnmendableError as of_json:
        kind = "markup"
        markup, prose = _split_off_prose(text, tool_format) if broken else (text, "")
        try:
            calls = read_in_known_grammar(markup, tool_format, tools)
        except UnmendableError:
            if _JSON_OBJECT.search(text, 0, _HEAD_LENGTH):
                raise of_json from None
            raise
    calls = [call if broken and call.kinds else call._replace(kinds=(kind, *call.kinds)) for call in calls]
    return [fit_call(call, tools) for call in calls], prose


def give_up(broken: CallBroken, problem: str, tool_format: ToolFormat | None, tools: Toolset) -> list[Parsed]:
    """The broken call as a second try needs it, and the prose after it as content."""
    markup, prose = _split_off_prose(broken.text, tool_format)
    written = (broken.name, *_WRITTEN_NAME.findall(markup[:_HEAD_LENGTH])[:2])
    name = next(filter(None, (offered_name(name, tools) for name in written)), broken.name)
    if prose.strip():  # then markup with no name, or with a part left out, is an explanation
        begun = name in tools and not _ELISION.search(markup)
    else:
        is_closed = bool(tool_format and any_of(*tool_format.closers).whole.search(markup))
        begun = bool(name) or is_closed or not _SENTENCE.search(markup)
    unmended = replace(broken, name=name, text=markup, problem=problem, begun=begun)
    return [unmended, Content(prose)] if prose else [unmended]


def _header_names_tool(tool_format: ToolFormat | None) -> bool:
    layout = tool_format.layout if tool_format else None
    return isinstance(layout, Channels) and layout.recipient_prefix is not None


def _split_off_prose(text: str, tool_format: ToolFormat | None) -> tuple[str, str]:
    """The text up to its last closer, and the rest, unless that is more of the call."""
    closers = any_of(*(tool_format.closers if tool_format else ())).whole
    end = max((closer.end() for closer in closers.finditer(text)), default=len(text))
    is_prose = text[end:].strip()[:1] not in ('"', "'", "}", ",")
    return (text[:end], text[end:]) if is_prose else (text, "")
