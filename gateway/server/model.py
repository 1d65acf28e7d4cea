"""A served model while the gateway runs: its profile, and what its backend has shown since."""

import asyncio
import time
from dataclasses import dataclass, field

from gateway.errors import ApiError
from gateway.profile import Profile
from gateway.prompt.clean import Conversation
from gateway.telemetry.logs import log
from gateway.turn import BackendHints, TurnResult

# A backend may come back from a restart with a parser, and would then delete the markup.
_PARSERLESS_SECONDS = 60


@dataclass
class LiveModel:
    label: str
    profile: Profile
    _parserless_until: float = 0
    _refuses_budget_until: float = 0
    _splits_reasoning: bool = False
    _logged: set[str] = field(default_factory=set)

    async def hints(self, conversation: Conversation, *, chat_route: bool) -> BackendHints:
        openings, opening = self.profile.openings, None
        if openings and chat_route:
            is_known = openings.is_known(conversation)
            opening = (
                openings.find(conversation)
                if is_known
                else await asyncio.to_thread(openings.find, conversation)
            )
        now = time.monotonic()
        parserless = self._parserless_until > now
        return BackendHints(opening, parserless, self._splits_reasoning, self._refuses_budget_until > now)

    def learn_from_refusal(self, error: ApiError, hints: BackendHints) -> bool:
        """Note what a refusal shows the backend to lack. Returns whether to ask again without it."""
        fields = self.profile.dialect.budget_fields
        if not hints.refuses_budget and error.status == 400 and any(name in error.message for name in fields):
            self._refuses_budget_until = time.monotonic() + _PARSERLESS_SECONDS
            return True
        if hints.parserless or not self.profile.dialect.lacks_parser(error):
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

    def learn_from(self, turn: TurnResult) -> None:
        """Note what a finished turn has shown of the backend's own parsers."""
        split_reasoning = parsed_calls = False
        for exchange in turn.exchanges:
            split_reasoning |= exchange.split_reasoning
            parsed_calls |= exchange.parsed_calls
        # A backend with a reasoning parser sends no reasoning field after an empty thought, and the answer
        # would then pass for reasoning. A named parser is the operator's word that the output is raw.
        if split_reasoning and self.profile.settings.reasoning_parser == "auto":
            self._splits_reasoning = True
        if (parsed_calls or split_reasoning) and self.profile.dialect.takes_tags:
            self._log_once(
                "info",
                "backend_parses",
                "The backend parses, and turngate guards what it returns. Removing its parser flags "
                "(--tool-call-parser, --reasoning-parser) hands that job to turngate.",
            )

    def _log_once(self, level: str, event: str, message: str) -> None:
        if event not in self._logged:
            self._logged.add(event)
            getattr(log, level)(event, model=self.label, message=message)
