"""A served model while the server runs: its profile, and what traffic has since shown about its backend."""

import asyncio
import time
from dataclasses import dataclass, field
from hashlib import sha256

from gateway.backends.http import Headers
from gateway.backends.models import Profile
from gateway.backends.replies.weight_versions import VERSIONS_FIELD
from gateway.errors import ApiError, ContextOverflow
from gateway.prompt.clean import Conversation
from gateway.server.telemetry.logs import log
from gateway.server.telemetry.metrics import Metrics
from gateway.server.upstream.probe import BackendProbe
from gateway.server.upstream.special_tokens import SpecialTokens
from gateway.turn.job import BackendHints
from gateway.turn.request.chat_request import fit_to_template
from gateway.turn.result import TurnResult

# A backend may come back from a restart with a parser, and would then delete the markup.
_REMEMBERED_SECONDS = 60
_NOBODY_PARSES = (
    "Neither turngate nor the backend has a parser for this model's tool calls. A call that is not "
    "recognised passes as content, and no rule on calls runs: set --tool-call-parser."
)
_CUTS_UNSEEN = (
    "This backend does not report when its context limit cuts off a streamed call. Give that limit with "
    "--max-model-len. Until then a reply that may hold calls is sent only once it is complete."
)


@dataclass
class LiveModel:
    label: str
    profile: Profile
    _identity: object  # of the backend and the model; the same in every worker
    _probe: BackendProbe
    _metrics: Metrics
    _parserless_until: float = 0
    _refuses_budget_until: float = 0
    _refuses_versions: bool = False
    _usable_context: int | None = None
    _usable_context_until: float = 0
    _splits_reasoning: bool = False
    _has_parsed_calls: bool = False
    _logged: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.special_tokens = SpecialTokens(self.profile, self._probe)
        digest = sha256(ascii(self._identity).encode()).hexdigest()
        self._split_finding = f"splits-reasoning-{digest}"

    def log_profile(self) -> None:
        profile = self.profile
        calls_parsed_by = "nobody" if profile.served.lacks_parser else "backend"
        log.info(
            "model",
            model=self.label,
            mode=profile.settings.mode,
            tool_call_parser=profile.tool_parser,
            reasoning_parser=profile.reasoning_parser,
            calls_parsed_by="turngate" if profile.tool_parser else calls_parsed_by,
            reasoning_parsed_by="turngate" if profile.reasoning_parser else "backend",
            template_known=profile.detection is not None,
        )
        for warning in profile.warnings:
            log.warning("parser_advice", model=self.label, message=warning)
        if profile.served.lacks_parser and self._needs_backend_parser:
            self._log_once("warning", "nobody_parses", _NOBODY_PARSES)
        if profile.may_stream_cut_calls and not profile.token_mode:
            self._log_once("warning", "context_unknown", _CUTS_UNSEEN)

    async def hints(self, conversation: Conversation, headers: Headers, *, chat_route: bool) -> BackendHints:
        """Return what is known of the backend for one job. `headers` are those of the turn's requests."""
        openings = self.profile.openings
        opening = None
        if openings and chat_route:
            if openings.is_known(conversation):
                opening = openings.find(conversation)
            else:
                await self._load(headers)
                opening = await asyncio.to_thread(openings.find, conversation)
        overflows = self.profile.served.cuts_prompts and await self._overflows(conversation, headers)
        now = time.monotonic()
        return BackendHints(
            opening,
            self._parserless_until > now,
            self._splits_reasoning or self._probe.is_shared_finding(self._split_finding),
            self._refuses_budget_until > now,
            overflows,
            self._usable_context if self._usable_context_until > now else None,
            self._refuses_versions,
        )

    def learn_from_refusal(self, error: ApiError, hints: BackendHints) -> bool:
        """Remember what a refusal shows the backend to lack. Returns whether to retry with new hints."""
        fields = self.profile.dialect.budget_fields
        if not hints.refuses_budget and error.status == 400 and any(name in error.message for name in fields):
            self._refuses_budget_until = time.monotonic() + _REMEMBERED_SECONDS
            return True
        if not hints.refuses_versions and error.status == 400 and VERSIONS_FIELD in error.message:
            self._refuses_versions = True  # as some releases of vLLM's Rust frontend do
            return True
        if isinstance(error, ContextOverflow) and self.profile.token_mode:
            return self._learn_context(error, hints)
        if hints.parserless or not self.profile.dialect.lacks_parser(error):
            return False
        self._parserless_until = time.monotonic() + _REMEMBERED_SECONDS
        if not self._needs_backend_parser:
            self._log_once(
                "info", "backend_has_no_parser", "The backend has no tool parser, and returns raw markup."
            )
        else:
            self._log_once("warning", "nobody_parses", _NOBODY_PARSES)
        return True

    def learn_from(self, turn: TurnResult) -> None:
        """Remember what a finished turn has shown of the backend's own parsers."""
        split_reasoning = parsed_calls = False
        for exchange in turn.exchanges:
            split_reasoning |= exchange.split_reasoning
            parsed_calls |= exchange.parsed_calls
        self._has_parsed_calls |= parsed_calls
        if turn.request.tools and self._needs_backend_parser and self._nobody_parsed(turn):
            self._metrics.add(1, self._metrics.unparsed, self.label)
            self._log_once("warning", "nobody_parses", _NOBODY_PARSES)
        # A backend with a reasoning parser sends no reasoning field after an empty thought, and the answer
        # would then pass for reasoning. If the operator has named a parser, the output is raw.
        is_news = split_reasoning and not self._splits_reasoning
        if is_news and self.profile.settings.reasoning_parser == "auto":
            self._splits_reasoning = True
            self._probe.share_finding(self._split_finding)
        if (parsed_calls or split_reasoning) and self.profile.dialect.supports_tags:
            self._log_once(
                "info",
                "backend_parses",
                "The backend parses, and turngate guards what it returns. Removing its parser flags "
                "(--tool-call-parser, --reasoning-parser) hands that job to turngate.",
            )

    @property
    def _needs_backend_parser(self) -> bool:
        """Whether calls are left to the backend. With `none` and no policy, raw markup is wanted."""
        settings = self.profile.settings
        return not self.profile.tool_parser and (settings.tool_call_parser != "none" or bool(settings.policy))

    def _nobody_parsed(self, turn: TurnResult) -> bool:
        if turn.request.tool_choice == "none" or turn.call_outcomes:
            return False
        has_said_so = self.profile.served.lacks_parser or self._parserless_until > time.monotonic()
        if has_said_so or self.profile.token_mode:
            return True
        return not self._has_parsed_calls and any(exchange.left_markup for exchange in turn.exchanges)

    async def _load(self, headers: Headers) -> None:
        """Have a router load the model for the caller, since it renders only for a loaded model."""
        if self.profile.name and (load := self.profile.dialect.load_request(self.profile.name)):
            await self._probe.fetch_for_caller(*load, headers)

    async def _overflows(self, conversation: Conversation, headers: Headers) -> bool:
        dialect = self.profile.dialect
        chat = dialect.chat_fields(fit_to_template(conversation, self.profile))
        return await self._probe.overflows(dialect, chat | {"model": self.profile.name}, headers)

    def _learn_context(self, error: ContextOverflow, hints: BackendHints) -> bool:
        assumed = hints.usable_context or self.profile.context_length
        usable = self.profile.dialect.usable_context(error, assumed) if assumed else None
        if usable is None or usable < 1:
            return False
        self._usable_context = usable
        self._usable_context_until = time.monotonic() + _REMEMBERED_SECONDS
        return True

    def _log_once(self, level: str, event: str, message: str) -> None:
        if event not in self._logged:
            self._logged.add(event)
            log.line(level, event, {"model": self.label, "message": message})
