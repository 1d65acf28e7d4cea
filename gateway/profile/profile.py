from collections.abc import Collection
from dataclasses import dataclass

from gateway.backends.dialects import Dialect
from gateway.config import ModelSettings
from gateway.parsing.engine import Syntax
from gateway.prompt.detection.detect import Detection
from gateway.prompt.detection.openings import Openings
from gateway.prompt.repairs.quirks import Quirks
from gateway.prompt.template import ChatTemplate
from gateway.prompt.tokens.encode import PromptEncoder
from gateway.prompt.tokens.tokenizer import Tokenizer


@dataclass(frozen=True)
class TokenMode:
    encoder: PromptEncoder
    tokenizer: Tokenizer
    special_tokens: tuple[str, ...]  # those that a backend must leave in the text
    has_special_markers: bool  # so text with the special tokens deleted cannot be parsed


@dataclass(frozen=True)
class Profile:
    settings: ModelSettings
    dialect: Dialect
    # The parsers that turngate runs. None leaves that job to the backend.
    tool_parser: str | None
    reasoning_parser: str | None
    syntax: Syntax
    reasoning_fields: tuple[str, ...]  # its names in a reply
    inline_markers: tuple[str, str] | None  # set if past reasoning goes back into content
    detection: Detection | None  # None where the template is unknown
    quirks: Quirks
    template: ChatTemplate | None
    openings: Openings | None  # set if the end of the chat route's prompt matters, and can be seen
    tokenizer: Tokenizer | None
    vocabulary: Collection[str] | None
    token_mode: TokenMode | None
    context_length: int | None
    warnings: tuple[str, ...]
