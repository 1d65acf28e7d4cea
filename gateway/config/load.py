"""A flag beats a variable, which beats the file. A mistake is reported by the name its author used."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gateway.config.settings import ModelSettings, Settings
from gateway.errors import SetupError, did_you_mean
from gateway.loaders.records import read_text
from gateway.loaders.yaml_text import parse_yaml

# Kubernetes sets TURNGATE_PORT=tcp://... in every pod beside a Service named turngate.
_NOT_FROM_VARIABLES = frozenset({"port", "metrics_port", "models"})


def flag_of(field: str) -> str:
    return "--" + field.replace("_", "-")


def is_repeatable(field: str) -> bool:
    return get_origin(Settings.model_fields[field].annotation) is tuple


def load_settings(flags: Mapping[str, Any], config: str | None = None) -> Settings:
    """`flags` has only those that were given."""
    config = config or os.environ.get("TURNGATE_CONFIG")
    from_file, from_variables = _read_file(Path(config)) if config else {}, _read_variables()
    sources = {
        **{field: f"{config}: {field}" for field in from_file},
        **{field: f"TURNGATE_{field.upper()}" for field in from_variables},
        **{field: flag_of(field) for field in flags},
    }
    try:
        settings = Settings.model_validate({**from_file, **from_variables, **flags})
    except ValidationError as error:
        raise SetupError("\n".join(_explain(found, sources) for found in error.errors())) from None
    return _with_key_files(settings)


def _read_file(path: Path) -> dict[str, Any]:
    data, _ = parse_yaml(path, read_text(path), yes_and_no=True)
    if not isinstance(data, dict | None):
        raise SetupError(f"{path}: must be a mapping of settings, such as `backend: http://127.0.0.1:8000`")
    values: dict[str, Any] = _filled(data)
    if isinstance(values.get("models"), dict):
        values["models"] = {name: _filled(own) for name, own in values["models"].items()}
    return values


def _filled(given: Any) -> Any:
    """A key with nothing after it, as when its items are commented out, is a key left out."""
    if not isinstance(given, dict):
        return given or {}
    return {key: value for key, value in given.items() if value is not None}


def _read_variables() -> dict[str, Any]:
    values: dict[str, Any] = {}
    for field in Settings.model_fields.keys() - _NOT_FROM_VARIABLES:
        text = os.environ.get(f"TURNGATE_{field.upper()}", "").strip()
        if text and is_repeatable(field):
            listed = parse_yaml(Path(f"TURNGATE_{field.upper()}"), text)[0] if text[0] == "[" else None
            values[field] = listed or [item.strip() for item in text.split(",")]
        elif text:
            values[field] = text
    return values


def _explain(error: ErrorDetails, sources: Mapping[str, str]) -> str:
    problem = error["msg"].removeprefix("Value error, ")
    if not error["loc"]:
        return problem
    first, *inner = map(str, error["loc"])
    place, key = ".".join([sources.get(first, first), *inner]), str(error["loc"][-1])
    if error["type"] == "extra_forbidden":
        owner = ModelSettings if inner else Settings
        hint = did_you_mean(key, owner.model_fields)
        return f"{place} is not a setting{' of one model' if inner else ''}.{hint}"
    if error["type"] == "literal_error":
        valid = get_args(Settings.model_fields[key].annotation)
        hint = did_you_mean(str(error["input"]), valid)
        return f"{place}: {error['input']!r} is not one of {', '.join(valid)}.{hint}"
    return f"{place}: {problem}"


def _with_key_files(settings: Settings) -> Settings:
    keys = [key for path in settings.api_key_file for key in _read_keys(path)]
    update: dict[str, Any] = {"api_key": (*settings.api_key, *keys)}
    if settings.backend_api_key_file:
        update["backend_api_key"] = _read_keys(settings.backend_api_key_file)[0]
    return settings.model_copy(update=update)


def _read_keys(path: str) -> list[str]:
    keys = read_text(Path(path)).split()
    if not keys:
        raise SetupError(f"{path}: holds no key")
    return keys
