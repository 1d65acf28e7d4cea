"""The formats made of messages with headers. Each is a tool parser and a reasoning parser at once."""

from dataclasses import replace

from gateway.parsing.channels import Channels, Destination, Header
from gateway.parsing.format import Headers, Span, ToolFormat
from gateway.parsing.grammars.head import ATTRIBUTE
from gateway.parsing.grammars.json_calls import JsonCalls, NamedJson
from gateway.parsing.grammars.tags import Tags

_HARMONY_BUILT_INS = ("assistant", "python", "browser", "container")
_HARMONY_CHANNELS: dict[str | None, Destination] = {
    "analysis": "reasoning",
    "final": "content",
    "commentary": "content",
    None: "content",
}
_HARMONY_TERMINATORS = ("<|call|>", "<|end|>", "<|return|>")


def _route_harmony(header: Header) -> Destination:
    if header.recipient == "assistant" and header.channel == "final":
        return "content"
    if header.recipient and header.recipient.partition(".")[0] in _HARMONY_BUILT_INS:
        return "reasoning" if header.channel == "analysis" else "nowhere"
    return _route_beam(header)


def _route_beam(header: Header) -> Destination:
    return "call" if header.recipient else _HARMONY_CHANNELS.get(header.channel, "nowhere")


def _route_muse(header: Header) -> Destination:
    if header.recipient in (None, "self"):
        return "reasoning"
    if header.recipient in ("user", "commentary"):
        return "content"
    return "nowhere" if header.recipient == "developer" else "call"


def _route_muse_glimmer(header: Header) -> Destination:
    return "content" if header.recipient is None else _route_muse(header)


_INKLING_KINDS: dict[str, Destination] = {
    "<|content_thinking|>": "reasoning",
    "<|content_text|>": "content",
    "<|content_invoke_tool_json|>": "call",
    "<|content_invoke_tool_text|>": "content",
    "<|content_tool_error|>": "content",
}
_INKLING_TERMINATORS = ("<|end_message|>", "<|content_model_end_sampling|>")

_HARMONY_HEADERS = Headers(
    reasoning="<|channel|>analysis<|message|>",
    content=("<|channel|>final<|message|>", "<|channel|>commentary<|message|>"),
    call=tuple(
        f"{address}{content_type}<|message|>"
        for address in (
            "<|channel|>commentary to=functions.{name}",
            " to=functions.{name}<|channel|>commentary",
            "<|channel|>analysis to=functions.{name}",
        )
        for content_type in ("␣<|constrain|>json", " json", "")
    ),
    between=Span("<|start|>assistant", _HARMONY_TERMINATORS),
)
_BEAM_HEADERS = replace(_HARMONY_HEADERS, call=(" to={name}<|channel|>analysis <|constrain|>xml<|message|>",))
_MUSE_HEADERS = Headers(
    reasoning=" to=self<|message|>",
    content=(" to=user<|message|>",),
    call=(" to={name}<|message|>",),
    between=Span("<|start|>assistant", ("<|eom|>", "<|eot|>")),
)
_INKLING_HEADERS = Headers(
    reasoning="<|content_thinking|>",
    content=("<|content_text|>",),
    call=("{name}<|content_invoke_tool_json|>", "<|content_invoke_tool_json|>"),
    between=Span("<|message_model|>", _INKLING_TERMINATORS),
)

HARMONY = Channels(
    _route_harmony,
    ToolFormat(NamedJson(), call=Span((), _HARMONY_TERMINATORS), headers=_HARMONY_HEADERS),
    next_message=("<|start|>",),
    terminators=_HARMONY_TERMINATORS,
    header_starts=("<|channel|>", "to=", "<|constrain|>", "assistant<|channel|>", "assistant to="),
    recipient_prefix="functions.",
    drops_unwanted_calls=True,
)
_BEAM_TAGS = Tags(
    name=None,
    pair=Span("<rfl:parameter name=", "</rfl:parameter>"),
    key=ATTRIBUTE,
    trim="one_newline",
    unclosed_values=True,
)
_MUSE = Channels(
    _route_muse,
    ToolFormat(
        Tags(name=ATTRIBUTE, pair=Span("<atem:parameter name=", "</atem:parameter>"), key=ATTRIBUTE),
        call=Span("<atem:invoke name=", "</atem:invoke>"),
        section=Span("<atem:function_calls>", "</atem:function_calls>"),
        end_of_turn=("<|eot|>", "<|eom|>"),
        headers=_MUSE_HEADERS,
    ),
    next_message=("<|start|>", "to=…<|message|>"),
    terminators=("<|eom|>", "<|eot|>"),
)

CHANNEL_FORMATS = {
    "openai": HARMONY,
    "beam": replace(
        HARMONY,
        route=_route_beam,
        calls=replace(HARMONY.calls, body=_BEAM_TAGS, headers=_BEAM_HEADERS),
        recipient_prefix="",
        drops_unwanted_calls=False,
    ),
    "muse": _MUSE,
    "musespark": _MUSE,
    "muse_glimmer": replace(_MUSE, route=_route_muse_glimmer),
    "inkling": Channels(
        lambda header: _INKLING_KINDS[header.kind],
        ToolFormat(
            JsonCalls(argument_keys=("args", "arguments")),
            call=Span((), _INKLING_TERMINATORS),
            headers=_INKLING_HEADERS,
        ),
        next_message=("<|message_model|>",),
        terminators=_INKLING_TERMINATORS,
        header_ends=tuple(_INKLING_KINDS),
        name_leads=True,
    ),
}
