"""Text to token ids and back: a thin wrapper on the `tokenizers` library, which is loaded on first use."""

import codecs
import re
import secrets
from collections.abc import Collection, Iterable
from concurrent.futures import Executor
from contextvars import ContextVar
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from gateway.jsontext import well_formed

_BYTE_TOKEN = re.compile("<0x([0-9A-Fa-f]{2})>")

# The threads in which prompts are tokenized. Without them, the caller's thread does it.
TOKENIZER_THREADS: ContextVar[Executor | None] = ContextVar("tokenizer_threads", default=None)


@dataclass(frozen=True, slots=True)
class AddedToken:
    """A token that is matched whole, before the rest of the text is split."""

    content: str
    special: bool = True
    lstrip: bool = False  # it swallows the white space before it
    rstrip: bool = False  # or after it
    single_word: bool = False
    normalized: bool = False


class Tokenizer:
    """A model's tokenizer. It is thread-safe, and never adds tokens, pads or truncates."""

    def __init__(
        self, definition: str, added: Iterable[AddedToken] = (), special: Iterable[str] = ()
    ) -> None:
        """`definition` is the text of tokenizer.json. Raises ValueError if it is not one.

        tokenizer_config.json may supply `added` tokens, and which tokens are `special`.
        """
        import tokenizers

        try:
            self._inner = tokenizers.Tokenizer.from_str(definition)
        except Exception as error:  # the library raises nothing narrower
            raise ValueError(str(error)) from None
        self._inner.no_padding()
        self._inner.no_truncation()
        known = {token.content: token for token in self._read_added_tokens().values()}
        wanted = known | {token.content: token for token in added}
        for content in special:
            wanted[content] = replace(wanted.get(content, AddedToken(content)), special=True)
        changed = [token for token in wanted.values() if known.get(token.content) != token]
        self._inner.add_tokens([tokenizers.AddedToken(**asdict(token)) for token in changed])

        self.added_tokens = self._read_added_tokens()
        self.vocab_size: int = max(self.get_vocab().values(), default=-1) + 1
        self._byte_alphabet = _byte_alphabet() if "ByteLevel" in repr(self._inner.decoder) else None
        self._token_bytes: dict[int, bytes] = {}

    def _read_added_tokens(self) -> dict[int, AddedToken]:
        return {
            token_id: AddedToken(*(getattr(token, name) for name in AddedToken.__match_args__))
            for token_id, token in self._inner.get_added_tokens_decoder().items()
        }

    def get_vocab(self) -> dict[str, int]:
        vocab: dict[str, int] = self._inner.get_vocab(with_added_tokens=True)
        return vocab

    def token_id(self, token: str) -> int | None:
        token_id: int | None = self._inner.token_to_id(token)
        return token_id

    def encode(self, text: str) -> list[int]:
        """Encode trusted text. Any spelling of a special token becomes that token, whoever wrote it."""
        [ids] = _encode_batch(self._inner, [well_formed(text)])
        return ids

    def decode(self, ids: list[int]) -> str:
        text: str = self._inner.decode(ids, skip_special_tokens=False)
        return text

    def decoder(self) -> "StreamDecoder":
        return StreamDecoder(self)

    def token_bytes(self, token_id: int) -> bytes:
        """Return the token's bytes, which may be part of a character. Empty for an unknown id."""
        if not 0 <= token_id < self.vocab_size:
            return b""
        if token_id not in self._token_bytes:
            self._token_bytes[token_id] = self._spell(token_id)
        return self._token_bytes[token_id]

    def _spell(self, token_id: int) -> bytes:
        if token_id in self.added_tokens:
            return self.added_tokens[token_id].content.encode()
        token: str = self._inner.id_to_token(token_id) or ""
        if self._byte_alphabet is not None:
            return b"".join(self._byte_alphabet.get(letter) or letter.encode() for letter in token)
        if byte := _BYTE_TOKEN.fullmatch(token):
            return bytes.fromhex(byte[1])
        if self._inner.decoder is None:
            return f" {token}".encode()
        # Decoders drop the space that starts a text, so this token must not be the first.
        text: str = self._inner.decoder.decode(["a", token])
        return text[1:].encode()

    def with_special(self, spellings: Collection[str]) -> "Tokenizer":
        """Return a tokenizer in which these are marked special, where they are added tokens."""
        added = self.added_tokens.values()
        plain = [token.content for token in added if token.content in spellings and not token.special]
        return Tokenizer(self._inner.to_str(), special=plain) if plain else self

    def without_special_tokens(self) -> "TextTokenizer":
        return TextTokenizer(self._inner.to_str())


class TextTokenizer:
    """A copy of a tokenizer to which the spelling of a special token is ordinary text."""

    def __init__(self, definition: str) -> None:
        import tokenizers

        self._inner = tokenizers.Tokenizer.from_str(definition)
        self._inner.encode_special_tokens = True
        # SentencePiece-style tokenizers put a space before a text, but not before what follows a token.
        self._dummy = f"\x00{secrets.token_hex(16)}\x00"
        self._inner.add_tokens([tokenizers.AddedToken(self._dummy, normalized=False)])

    def encode(self, texts: list[str], *, after_token: bool) -> list[list[int]]:
        lead = self._dummy if after_token else ""
        batch = [lead + well_formed(text) for text in texts]
        return [ids[1:] if after_token else ids for ids in _encode_batch(self._inner, batch)]


def _encode_batch(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    """Encode texts. Of the library's methods, only those for a batch release the GIL."""
    encode = partial(tokenizer.encode_batch_fast, texts, add_special_tokens=False)
    threads = TOKENIZER_THREADS.get()
    encodings = threads.submit(encode).result() if threads else encode()
    return [encoding.ids for encoding in encodings]


class StreamDecoder:
    """Decodes sampled ids, to the same text however they are grouped.

    They continue a prompt, so a leading space is kept, which `Tokenizer.decode` may drop.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._token_bytes = tokenizer.token_bytes
        self._utf8 = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def step(self, ids: list[int]) -> str:
        """Return the text that these ids complete. A partial character is buffered."""
        return self._utf8.decode(b"".join(map(self._token_bytes, ids)))

    def finish(self) -> str:
        return self._utf8.decode(b"", final=True)


def _byte_alphabet() -> dict[str, bytes]:
    """Map a byte-level vocabulary's letters to bytes. The unprintable ones are U+0100 onwards."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(0x100) if byte not in printable]
    letters = {chr(byte): byte for byte in printable} | {
        chr(0x100 + n): byte for n, byte in enumerate(others)
    }
    return {letter: bytes([byte]) for letter, byte in letters.items()}
