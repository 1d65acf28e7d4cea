"""The server's parsing, for programs that hold the model's plaintext themselves."""

from gateway.library.lookup import (
    build_parser,
    get_parser,
    get_reasoning_parser,
    get_tool_parser,
    validate_parser_tokenizer,
)
from gateway.library.messages import Delta, Function, ParsedMessage, ToolCall
from gateway.library.parser import Parser
from gateway.library.replies import StreamingParser, parse_message, tool_call_finish_reason
from gateway.library.tokens import MinimalTokenizer, count_reasoning_tokens

__all__ = [
    "Delta",
    "Function",
    "MinimalTokenizer",
    "ParsedMessage",
    "Parser",
    "StreamingParser",
    "ToolCall",
    "build_parser",
    "count_reasoning_tokens",
    "get_parser",
    "get_reasoning_parser",
    "get_tool_parser",
    "parse_message",
    "tool_call_finish_reason",
    "validate_parser_tokenizer",
]
