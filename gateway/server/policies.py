"""The policies in force for each model, and their reloading."""

import asyncio
from functools import partial

from gateway.config import ModelSettings, Settings
from gateway.errors import SetupError
from gateway.guard.rules.policy import Policy
from gateway.loaders.policies import PolicyFile
from gateway.profile.conflicts import check_conflicts
from gateway.telemetry.logs import log
from gateway.telemetry.metrics import Metrics

_POLL_SECONDS = 1


class Policies:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        """Raises SetupError."""
        self._metrics = metrics
        self._users: dict[str, list[ModelSettings]] = {}
        for name in (None, *settings.models):
            own = settings.for_model(name)
            for source in own.policy:
                self._users.setdefault(source, []).append(own)
        self._files = {source: PolicyFile(source) for source in self._users}
        for source, file in self._files.items():
            check_conflicts(self._users[source], file.policy)
            log.info("policy_loaded", policy=file.policy.name, policy_hash=file.policy.hash)
        self._publish()

    def in_force(self, settings: ModelSettings) -> list[Policy]:
        """A policy is immutable, so a request keeps the version that it started with."""
        return [self._files[source].policy for source in dict.fromkeys(settings.policy)]

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            stale = [file.stale for file in self._files.values()]
            changed = [await self._reload(source) for source in self._files]
            if any(changed) or stale != [file.stale for file in self._files.values()]:
                self._publish()

    async def _reload(self, source: str) -> bool:
        file = self._files[source]
        try:
            changed = await asyncio.to_thread(file.reload, partial(check_conflicts, self._users[source]))
        except SetupError as error:
            self._metrics.reloads.labels(file.policy.name, "failed").inc()
            log.error(
                "policy_reload_failed",
                policy=file.policy.name,
                policy_hash=file.policy.hash,
                message=str(error),
            )
            return False
        if changed:
            self._metrics.reloads.labels(file.policy.name, "ok").inc()
            log.info("policy_loaded", policy=file.policy.name, policy_hash=file.policy.hash)
        return changed

    def _publish(self) -> None:
        metrics, files = self._metrics, self._files.values()
        metrics.policy_info.clear()
        for policy in (file.policy for file in files):
            metrics.policy_info.labels(policy.name, policy.hash).set(1)
            metrics.policy_stale.labels(policy.name).set(
                any(f.stale for f in files if f.policy.name == policy.name)
            )
            metrics.reloads.labels(policy.name, "failed")
            for rule in policy.rules:
                metrics.policy_errors.labels(policy.name, rule.name)
                metrics.decisions.labels(
                    policy.name, rule.name, rule.action, "enforce" if policy.enforcing else "audit"
                )
