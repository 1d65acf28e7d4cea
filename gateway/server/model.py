"""A served model while the gateway runs: its profile, and what its backend has shown since."""

import asyncio
import time
from dataclasses import dataclass, field

from gateway import jsontext
from gateway.errors import ApiError
from gateway.profile import Profile
from gateway.prompt.clean import Conversation
from gateway.prompt.detect import opening
from gateway.telemetry.logs import log
from gateway.turn import BackendHints, Turn

# A backend may come back from a restart with a parser, and would then delete the markup.
_PARSERLESS_SECONDS = 60
_MAX_OPENINGS = 256
_MAX_SWITCH_BYTES = 256


@dataclass
class Model:
    label: str
    profile: Profile
    _parserless_until: float = 0
    _splits_reasoning: bool = False
    _openings: dict[tuple[bytes, bool], str | None] = field(default_factory=dict)
    _logged: set[str] = field(default_factory=set)

    async def hints(self, conversation: Conversation, *, chat_route: bool) -> BackendHints:
        if not chat_route:
            return BackendHints()
        parserless = self._parserless_until > time.monotonic()
        syntax = self.profile.syntax
        needs_opening = self.profile.render and (syntax.reasoning or syntax.layout)
        return BackendHints(
            await self._opening(conversation) if needs_opening else None, parserless, self._splits_reasoning
        )

    def learn_from_refusal(self, error: ApiError) -> bool:
        """Returns whether to ask again."""
        if not self.profile.dialect.lacks_parser(error):
            return False
        self._parserless_until = time.monotonic() + _PARSERLESS_SECONDS
        if self.profile.tool_parser or self.profile.settings.tool_call_parser == "none":
            self._log_once(
                "info", "backend_has_no_parser", "The backend has no tool parser, and returns raw markup."
            )
        else:
            self._log_once(
                "warning", "nobody_parses", "Neither side parses tool calls: set --tool-call-parser."
            )
        return True

    def learn_from(self, turn: Turn) -> None:
        # A backend with a reasoning parser sends no reasoning field after an empty thought, and the answer
        # would then pass for reasoning. A named parser is the operator's word that the output is raw.
        if turn.backend_split_reasoning and self.profile.settings.reasoning_parser == "auto":
            self._splits_reasoning = True
        if (turn.backend_parsed_calls or turn.backend_split_reasoning) and self.profile.dialect.takes_tags:
            self._log_once(
                "info",
                "backend_parses",
                "The backend parses, and turngate guards what it returns. Removing its parser flags "
                "(--tool-call-parser, --reasoning-parser) hands that job to turngate.",
            )

    async def _opening(self, conversation: Conversation) -> str | None:
        """How the prompt ends, rendered once for each setting of the thinking switches."""
        switches = {
            name: value for name, value in conversation.options.items() if "think" in name or "reason" in name
        }
        key = jsontext.dumps(switches), conversation.messages[-1]["role"] == "tool"
        if key in self._openings or self.profile.render is None or len(key[0]) > _MAX_SWITCH_BYTES:
            return self._openings.get(key)
        options = self.profile.settings.default_chat_template_kwargs | switches
        found = await asyncio.to_thread(opening, self.profile.render, options, after_tool_result=key[1])
        if len(self._openings) >= _MAX_OPENINGS:
            self._openings.clear()
        self._openings[key] = found
        return found

    def _log_once(self, level: str, event: str, message: str) -> None:
        if event not in self._logged:
            self._logged.add(event)
            getattr(log, level)(event, model=self.label, message=message)
