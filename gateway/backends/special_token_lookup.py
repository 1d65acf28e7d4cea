"""Asks a backend which spellings are special tokens, without generating."""

from collections.abc import Awaitable, Callable, Collection
from typing import Any

from gateway.jsontext import Json
from gateway.prompt.special_tokens import USUAL_SHAPES, usual_spellings

Post = Callable[[str, Json], Awaitable[Any]]  # takes a path and a body; adds the model's name
# Returns those of the spellings that are special. Raises LookupError or TypeError for a malformed response.
Lookup = Callable[[Post, Collection[str]], Awaitable[set[str]]]

_CONTROL_TOKEN = 3  # its type in a GGUF vocabulary
_MARKUP_TAGS = "think answer tool_call tool_calls tool_response arg_key arg_value"
_HTML_TAGS = (
    "a b bbox blockquote body caption code div em footer h1 h2 h3 h4 h5 h6 html i iframe img li span strong "
    "sub sup table tbody td tfoot th thead tr u ul"
)
# Tokens that are matched whole, but that tokenizers do not mark special: markup, and Gemma's HTML tags.
_USUALLY_PLAIN = frozenset(
    f"<{slash}{name}>" for slash in ("", "/") for name in f"{_MARKUP_TAGS} {_HTML_TAGS}".split()
)


async def _ask_llama_server(post: Post, spellings: Collection[str]) -> set[str]:
    """Return the tokens whose ids appear only with `parse_special`."""
    body = {"content": " ".join(spellings)}
    parsed = await post("/tokenize", body | {"parse_special": True})
    plain = await post("/tokenize", body | {"parse_special": False})
    ids = set(parsed["tokens"]) - set(plain["tokens"])
    if not ids:
        return set()
    return usual_spellings((await post("/detokenize", {"tokens": sorted(ids)}))["content"])


async def _ask_vllm(post: Post, spellings: Collection[str]) -> set[str]:
    """Return the tokens that are matched whole, since vLLM does not show which of them are special."""
    ids = await _whole_token_ids(post, [each for each in spellings if each not in _USUALLY_PLAIN])
    if not ids:
        return set()
    return usual_spellings((await post("/detokenize", {"tokens": ids}))["prompt"])


async def _ask_sglang(post: Post, spellings: Collection[str]) -> set[str]:
    """Return the tokens that `skip_special_tokens` deletes."""
    ids = await _whole_token_ids(post, spellings)
    if not ids:
        return set()
    every = await post("/detokenize", {"tokens": ids, "skip_special_tokens": False})
    plain = await post("/detokenize", {"tokens": ids, "skip_special_tokens": True})
    return usual_spellings(every["text"]) - usual_spellings(plain["text"])


async def _whole_token_ids(post: Post, spellings: Collection[str]) -> list[int]:
    """Return the ids that are lost when each spelling lacks its first or its last character."""
    ids: set[int] = set()
    body = {"add_special_tokens": False}
    for first in USUAL_SHAPES:  # apart, since `[INST]` would still be whole in a shortened `<[INST]>`
        if alike := [spelling for spelling in spellings if spelling.startswith(first)]:
            shortened = [part for spelling in alike for part in (spelling[1:], spelling[:-1])]
            whole = await post("/tokenize", body | {"prompt": " " + " ".join(alike)})
            parts = await post("/tokenize", body | {"prompt": " " + " ".join(shortened)})
            ids |= set(whole["tokens"]) - set(parts["tokens"])
    return sorted(ids)


async def list_ollama_tokens(post: Post) -> set[str]:
    """Return all special tokens of a model. Ollama cannot tokenize, but exposes the vocabulary."""
    info = (await post("/api/show", {"verbose": True}))["model_info"]
    vocabulary = zip(info["tokenizer.ggml.tokens"], info["tokenizer.ggml.token_type"], strict=False)
    return {token for token, kind in vocabulary if kind == _CONTROL_TOKEN}


# Keyed by `Dialect.kind`.
LOOKUPS: dict[str, Lookup] = {"llama-server": _ask_llama_server, "vllm": _ask_vllm, "sglang": _ask_sglang}
