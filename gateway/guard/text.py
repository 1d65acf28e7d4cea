"""The way of one choice's reasoning and content to the client: what waits, and what is masked."""

from gateway.events import Content, Reasoning, Released
from gateway.guard.judge import Decision, Judge


class TextGate:
    def __init__(self, judge: Judge, *, include_reasoning: bool, holds_content: bool) -> None:
        self._include_reasoning = include_reasoning
        self._holds_content = holds_content
        self._reasoning_mask = judge.masker()
        self._content_mask = judge.masker()
        self._waiting: list[str] = []  # leading blanks, or all the content while `say` may replace it
        self._waiting_size = 0
        self._last_content = ""
        self.had_reasoning = False

    @property
    def held(self) -> int:
        if self._content_mask and self._reasoning_mask:
            return self._waiting_size + self._content_mask.held + self._reasoning_mask.held
        return self._waiting_size

    @property
    def had_content(self) -> bool:
        return bool(self._last_content)

    @property
    def decisions(self) -> list[Decision]:
        masks = filter(None, (self._reasoning_mask, self._content_mask))
        return list(dict.fromkeys(decision for mask in masks for decision in mask.decisions))

    def reasoning(self, event: Reasoning, out: list[Released]) -> None:
        self.had_reasoning = True
        if not self._include_reasoning:
            return
        if self._reasoning_mask is None:
            out.append(event)
        elif text := self._reasoning_mask.feed(event.text):
            out.append(Reasoning(text))

    def content(self, event: Content, out: list[Released]) -> None:
        text = event.text
        if self._holds_content or (not self._last_content and text.isspace()):
            self._waiting.append(text)
            self._waiting_size += len(text)
        elif self._waiting or self._content_mask:
            self._release(self.take_waiting() + text, out)
        else:
            self._last_content = text
            out.append(event)

    def take_waiting(self) -> str:
        text = "".join(self._waiting)
        self._waiting, self._waiting_size = [], 0
        return text

    def finish(self, out: list[Released], *, after_calls: bool, say: str | None, notice: str | None) -> None:
        """`say` replaces the content that waits, and `notice` follows it."""
        waiting = self.take_waiting()
        if say is not None:
            self._release(say, out)
        elif waiting and not (after_calls and waiting.isspace()):
            self._release(waiting, out)
        if notice:
            apart = self._last_content and not self._last_content.endswith("\n")
            self._release(f"\n\n{notice}" if apart else notice, out)
        if self._reasoning_mask and (text := self._reasoning_mask.finish()):
            out.append(Reasoning(text))
        if self._content_mask and (text := self._content_mask.finish()):
            out.append(Content(text))

    def _release(self, text: str, out: list[Released]) -> None:
        self._last_content = text
        if self._content_mask:
            text = self._content_mask.feed(text)
        if text:
            out.append(Content(text))
