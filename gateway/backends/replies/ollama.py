"""Ollama's chat replies. It ends a reply that repeats one token, and gives no finish reason then."""

from collections.abc import Iterator

from gateway.backends.replies.chat import ChatReader
from gateway.backends.replies.reader import Piece
from gateway.jsontext import Json

_LOOP_REPEATS = 20  # it ends after 30, and its parsers may hold the last few back


class OllamaReader(ChatReader):
    _last_text = ""
    _repeats = 0
    _has_finished = False

    def text_place(self, choice: Json, piece: Piece) -> None:
        """Have every event read in full, to see the repeats."""

    def piece(self, choice: Json, unknown: Json, streamed: bool) -> Piece:
        piece = super().piece(choice, unknown, streamed)
        if not streamed and piece.finish is None:
            piece.finish = "length"
        text = piece.text or piece.reasoning or ""
        # An error in a stream shows only as an empty event, which so ends the run.
        self._repeats = self._repeats + 1 if text and text.strip() == self._last_text else 0
        self._last_text = text.strip()
        self._has_finished |= piece.finish is not None
        return piece

    def feed(self, data: bytes) -> Iterator[Piece]:
        yield from super().feed(data)
        if self.done:
            yield from self._end_of_loop()

    def end(self) -> Iterator[Piece]:
        yield from super().end()
        yield from self._end_of_loop()

    def _end_of_loop(self) -> Iterator[Piece]:
        if not self._has_finished and self._repeats >= _LOOP_REPEATS:
            self._has_finished = True
            yield Piece(0, finish="length")
