"""The policies in force for each model, and their reloading."""

import asyncio
from functools import cache, partial
from itertools import chain

from gateway.config import ModelSettings, Settings
from gateway.errors import SetupError
from gateway.guard.rules.policy import Policy
from gateway.loaders.policies import PolicyFile
from gateway.loaders.policy_vars import check_declared, with_vars
from gateway.profile.conflicts import check_conflicts
from gateway.telemetry.logs import describe_exception, log
from gateway.telemetry.metrics import Metrics

_POLL_SECONDS = 1


class Policies:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        """Raises SetupError."""
        self._metrics = metrics
        self._users: dict[str, list[ModelSettings]] = {}
        self._of_client = {name: client.policy for name, client in settings.clients.items()}
        self._assignments: list[str] = []
        self._in_force = cache(self._assemble)
        for name in (None, *settings.models):
            own = settings.for_model(name)
            self._assignments += own.policy_var
            for source in chain(own.policy, *self._of_client.values()):  # a client may name any model
                self._users.setdefault(source, []).append(own)
        self._files = {source: PolicyFile(source) for source in self._users}
        check_declared(self._assignments, (file.policy for file in self._files.values()))
        for source, file in self._files.items():
            self._check(source, file.policy)
            _log_loaded(file.policy)
        self._publish()

    def in_force(self, settings: ModelSettings, client: str = "") -> list[Policy]:
        """List the model's policies, then the client's. A request keeps the version that it started with."""
        return self._in_force(settings.policy + self._of_client.get(client, ()), settings.policy_var)

    def _assemble(self, sources: tuple[str, ...], assignments: tuple[str, ...]) -> list[Policy]:
        return [with_vars(self._files[source].policy, assignments) for source in dict.fromkeys(sources)]

    def _check(self, source: str, policy: Policy) -> None:
        """Raise SetupError if this version of a file cannot stand beside the settings."""
        others = [file.policy for other, file in self._files.items() if other != source]
        check_declared(self._assignments, [policy, *others])
        check_conflicts(self._users[source], policy)
        for settings in self._users[source]:
            with_vars(policy, settings.policy_var)

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            stale = [file.stale for file in self._files.values()]
            changed = [await self._reload(source) for source in self._files]
            if any(changed) or stale != [file.stale for file in self._files.values()]:
                self._publish()

    async def _reload(self, source: str) -> bool:
        """Take a file's edit, and say whether there was one. No failure keeps the other files from theirs."""
        file = self._files[source]
        try:
            changed = await asyncio.to_thread(file.reload, partial(self._check, source))
        except SetupError as error:
            self._report_failure(file.policy, message=str(error))
            return False
        except Exception as error:
            if not file.stale:  # it fails anew at each look
                self._report_failure(file.policy, **describe_exception(error))
            file.stale = True
            return False
        if changed:
            self._in_force.cache_clear()
            self._metrics.reloads.labels(file.policy.name, "ok").inc()
            _log_loaded(file.policy)
        return changed

    def _report_failure(self, in_force: Policy, **cause: object) -> None:
        self._metrics.reloads.labels(in_force.name, "failed").inc()
        log.error("policy_reload_failed", policy=in_force.name, policy_hash=in_force.hash, **cause)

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


def _log_loaded(policy: Policy) -> None:
    log.info("policy_loaded", policy=policy.name, policy_hash=policy.hash)
    for warning in policy.warnings:
        log.warning("policy_advice", policy=policy.name, message=warning)
