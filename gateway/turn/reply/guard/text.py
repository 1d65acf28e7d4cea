"""Buffers and masks one choice's reasoning and content on their way to the client."""

from gateway.events import Content, Reasoning, Released
from gateway.policy.judge import Judge
from gateway.policy.markdown import closers
from gateway.policy.policy import Decision
from gateway.textbuffer import TextBuffer


class TextGate:
    def __init__(self, judge: Judge, *, include_reasoning: bool, holds_content: bool) -> None:
        self._include_reasoning = include_reasoning
        self._holds_content = holds_content
        self._reasoning_mask = judge.masker()
        self._content_mask = judge.masker()
        # A notice follows one blank line, even if a backend's parser leaves the newlines before a call.
        self._holds_newlines = judge.enforcing and bool(judge.tools)
        self._buffered = TextBuffer()  # leading blanks, final newlines, or all that a rule may replace
        self._sent = TextBuffer() if judge.asks else None  # the content that a question would follow
        self.held = 0  # characters, here and in the masks
        self.had_content = False
        self.had_reasoning = False
        self._content_went_last = False  # of the text that the masks have released
        self._needs_blank_line = False  # before the next content, which is another attempt's

    @property
    def has_answer(self) -> bool:
        return self.had_content or bool(self._buffered.getvalue().strip())

    @property
    def decisions(self) -> list[Decision]:
        if self._content_mask and self._reasoning_mask:
            return self._reasoning_mask.decisions + self._content_mask.decisions
        return []

    def reasoning(self, event: Reasoning, out: list[Released]) -> None:
        self.had_reasoning = True
        # Masks also read reasoning that is left out, since ids and log-probs would still spell it.
        if self._reasoning_mask:
            self.held -= self._reasoning_mask.held
            event = Reasoning(self._reasoning_mask.feed(event.text))
            self.held += self._reasoning_mask.held
        if self._include_reasoning and event.text:
            self._content_went_last = False
            out.append(event)

    def start_paragraph(self) -> None:
        """Put a blank line between the content so far and the next, if there are both."""
        self._needs_blank_line = self.has_answer

    def content(self, event: Content, out: list[Released]) -> None:
        if self._needs_blank_line:
            if not event.text.strip():
                return
            self._needs_blank_line = False
            earlier = self.pop_buffered().rstrip("\n")
            event = Content(f"{earlier}\n\n{event.text.lstrip()}")
        text = event.text
        if self._holds_content or (not self.had_content and text.isspace()):
            self._buffered.append(text)
            self.held += len(text)
        elif self._holds_newlines and text.endswith("\n"):
            if body := text.rstrip("\n"):
                self._release(self.pop_buffered() + body, out)
            self._buffered.append(text[len(body) :])
            self.held += len(text) - len(body)
        elif self._buffered:
            self._release(self.pop_buffered() + text, out)
        elif self._content_mask:
            self._release(text, out)
        else:
            self.had_content = True
            self._send(event, out)

    def pop_buffered(self) -> str:
        text = self._buffered.getvalue()
        self._buffered = TextBuffer()
        self.held -= len(text)
        return text

    def finish(self, out: list[Released], *, after_calls: bool, say: str | None, notice: str | None) -> None:
        """`say` replaces the buffered content, and `notice` follows it."""
        if not self._content_went_last:
            self._finish_reasoning(out)
        self._finish_content(out, after_calls=after_calls, say=say, notice=notice)
        self._finish_reasoning(out)

    def finish_with(self, question: str, out: list[Released]) -> None:
        """End with a question in place of the buffered content. It is masked already."""
        self.pop_buffered()
        if not self._content_went_last:
            self._finish_reasoning(out)
        self._finish_content(out, after_calls=True, say=None, notice=None)
        if self.had_content:
            sent = self._sent.getvalue() if self._sent else ""
            question = f"{closers(sent)}\n\n{question}"
        out.append(Content(question))
        self.had_content = True
        self._finish_reasoning(out)

    def _finish_reasoning(self, out: list[Released]) -> None:
        """Release what the mask still holds. It goes before or after the content, so as not to split it."""
        if self._reasoning_mask and (text := self._reasoning_mask.finish()) and self._include_reasoning:
            out.append(Reasoning(text))

    def _finish_content(
        self, out: list[Released], *, after_calls: bool, say: str | None, notice: str | None
    ) -> None:
        buffered = self.pop_buffered() if self._buffered else ""
        if say is not None:
            self._release(say, out)
        elif buffered and (self.had_content or not (after_calls and buffered.isspace())):
            self._release(buffered.rstrip("\n") if notice else buffered, out)
        if notice:
            self._release(f"\n\n{notice}" if self.had_content else notice, out)
        if self._content_mask and (text := self._content_mask.finish()):
            self._send(Content(text), out)

    def _release(self, text: str, out: list[Released]) -> None:
        if text:
            self.had_content = True
        if self._content_mask:
            self.held -= self._content_mask.held
            text = self._content_mask.feed(text)
            self.held += self._content_mask.held
        if text:
            self._content_went_last = True
            self._send(Content(text), out)

    def _send(self, content: Content, out: list[Released]) -> None:
        if self._sent is not None:
            self._sent.append(content.text)
        out.append(content)
