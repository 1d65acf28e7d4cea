"""Turns markup that the parser rejected into repaired calls, or into the reason for a retry."""

import re

from msgspec import structs

from gateway.events import CallBroken, Content, Parsed
from gateway.parsing.channels import Channels
from gateway.parsing.format import ToolFormat
from gateway.parsing.markers import any_of, spelled
from gateway.parsing.mending.fitting import fit_call, offered_name
from gateway.parsing.mending.json_calls import read_json_calls
from gateway.parsing.mending.known_grammars import read_in_known_grammar
from gateway.parsing.mending.outcome import MendedCall, MendKind, UnmendableError
from gateway.toolset import Toolset

_WRITTEN_NAME = re.compile(r"""(?:name["']?\s*[:=]\s*["']?|<function=|>\s*(?:call:)?)(\w[\w.:-]*)""")
_JSON_OBJECT = re.compile(r"""{\s*["'\w]""")
_PLACEHOLDER = re.compile(r"[{\[(:,>]\s*+(?:\.\.\.|…)\s*+[}\]),<]|\":\s*+<[\w -]++>")
_SENTENCE = re.compile(r"\b[A-Za-z]+ [A-Za-z]+ ")
_HEAD_LENGTH = 256


def mend_markup(
    text: str,
    broken: CallBroken | None,
    tool_format: ToolFormat | None,
    tools: Toolset,
    *,
    only_json: bool = False,
) -> tuple[list[MendedCall], str]:
    """Return the calls in a text, and the prose after them. If `broken` is None, the text is a whole answer.

    `only_json` skips the search through the other grammars, which takes most of the time.
    """
    name = broken.name if broken else None
    if name and text.lstrip().startswith(f"{name}("):  # the backend has removed the markup
        tool_format = None
    if broken is None:
        text = _with_whole_opener(text, tool_format)
    kind: MendKind = "syntax" if broken else "markup"
    try:
        named = name if _header_names_tool(tool_format) else None
        calls, prose = read_json_calls(text, tool_format, tools, marked=bool(broken), name=named)
    except UnmendableError as json_error:
        if only_json:
            raise
        kind = "markup"
        markup, prose = _split_off_prose(text, tool_format) if broken else (text, "")
        try:
            calls = read_in_known_grammar(markup, tool_format, tools)
        except UnmendableError:
            if _JSON_OBJECT.search(text, 0, _HEAD_LENGTH):
                raise json_error from None
            raise
    fitted = []
    for call in calls:
        if not (broken and call.kinds):
            call = structs.replace(call, kinds=(kind, *call.kinds))
        fitted.append(fit_call(call, tools, tool_format))
    return fitted, prose


def describe_unmendable(
    broken: CallBroken, problem: str, tool_format: ToolFormat | None, tools: Toolset
) -> list[Parsed]:
    """Return the broken call with the name and problem that a retry needs, and the prose after it."""
    markup, prose = _split_off_prose(broken.text, tool_format)
    written = (broken.name, *_WRITTEN_NAME.findall(markup[:_HEAD_LENGTH])[:2])
    name = next(filter(None, (offered_name(name, tools) for name in written)), broken.name)
    begun = _is_clearly_begun(markup, prose, tool_format, is_named=name in tools)
    unmended = structs.replace(broken, name=name, text=markup, problem=problem, begun=begun)
    return [unmended, Content(prose)] if prose else [unmended]


def _is_clearly_begun(markup: str, prose: str, tool_format: ToolFormat | None, *, is_named: bool) -> bool:
    """Return whether the markup is a failed call and not an example, which a forced retry would run."""
    if _PLACEHOLDER.search(markup):
        return False
    if tool_format and tool_format.bare and markup.lstrip().startswith(("{", "[")):
        after_brackets = markup[max(map(markup.rfind, "}]")) + 1 :]
        return after_brackets == markup or not _SENTENCE.search(after_brackets)
    if is_named or prose.strip():
        return is_named
    is_closed = tool_format and any_of(*tool_format.closers).whole.search(markup)
    return bool(is_closed) or not _SENTENCE.search(markup)


def _with_whole_opener(text: str, tool_format: ToolFormat | None) -> str:
    """Return the text with its opener completed, if that lacks its first or last character."""
    start = text.lstrip()
    for opener in map(spelled, tool_format.openers.markers if tool_format else ()):
        if opener.startswith("<") and start.startswith(opener[1:]):
            return "<" + start
        if opener.endswith(">") and start.startswith(opener[:-1] + "\n"):
            return opener + start[len(opener) :]
    return text


def _header_names_tool(tool_format: ToolFormat | None) -> bool:
    layout = tool_format.layout if tool_format else None
    return isinstance(layout, Channels) and layout.recipient_prefix is not None


def _split_off_prose(text: str, tool_format: ToolFormat | None) -> tuple[str, str]:
    """Split the text after its last closer, unless the rest looks like more of the call."""
    closers = any_of(*(tool_format.closers if tool_format else ())).whole
    end = max((closer.end() for closer in closers.finditer(text)), default=len(text))
    is_prose = text[end:].strip()[:1] not in ('"', "'", "}", ",")
    if is_prose:
        return text[:end], text[end:]
    return text, ""
