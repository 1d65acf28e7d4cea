"""A flag beats a variable, which beats the file. A mistake is reported by the name its author used."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args, get_origin

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gateway.config.settings import ClientSettings, ModelSettings, Settings
from gateway.errors import SetupError, did_you_mean
from gateway.loaders.records import read_text
from gateway.loaders.yaml_text import parse_yaml

# Kubernetes sets TURNGATE_PORT=tcp://... in every pod beside a Service named turngate.
_NOT_FROM_VARIABLES = frozenset({"port", "metrics_port", "models", "clients", "aliases"})
_KEY_FIELDS = ("api_key", "backend_api_key")
_COMMENT = re.compile(r"(^|\s)#.*")
# What a shell, Kubernetes or a template leaves behind when nothing has filled it in.
_PLACEHOLDER = re.compile(r"\$\{\w+.*\}|\$\(\w+\)|\{\{.+\}\}|^\$[A-Z_]+$")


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
    for key in settings.api_key:
        _refuse_placeholder(key, sources["api_key"])
    return _with_key_files(settings)


def _read_file(path: Path) -> dict[str, Any]:
    data, root = parse_yaml(path, read_text(path), yes_and_no=True)
    if not isinstance(data, dict | None):
        raise SetupError(f"{path}: must be a mapping of settings, such as `backend: http://127.0.0.1:8000`")
    values: dict[str, Any] = _filled(data)
    for section in ("models", "clients"):
        if isinstance(values.get(section), dict):
            values[section] = {name: _filled(own) for name, own in values[section].items()}
    _restore_keys(values, root)
    for name, node in _members(_members(root).get("clients")).items():
        _restore_keys(values["clients"].get(name, {}), node)
    return values


def _members(node: yaml.Node | None) -> dict[str, yaml.Node]:
    return {name.value: value for name, value in node.value} if isinstance(node, yaml.MappingNode) else {}


def _restore_keys(values: Any, mapping: yaml.Node | None) -> None:
    """Put the keys among some settings back as they were written."""
    for name, node in _members(mapping).items():
        if name in _KEY_FIELDS and name in values:
            values[name] = _as_written(values[name], node)


def _as_written(value: Any, node: yaml.Node | None) -> Any:
    """Give back the text of what YAML took for a number: the key `1234.50` is not `1234.5`."""
    if isinstance(node, yaml.SequenceNode) and isinstance(value, list):
        return list(map(_as_written, value, node.value))
    if isinstance(node, yaml.ScalarNode) and type(value) in (int, float):
        return node.value
    return value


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
            listed = None
            if text.startswith("["):
                listed = _as_written(*parse_yaml(Path(f"TURNGATE_{field.upper()}"), text))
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
    if error["type"] == "extra_forbidden" and inner and first == "clients":
        return f"{place} is not a setting of a client.{did_you_mean(key, ClientSettings.model_fields)}"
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
    keys = _keys_of(settings)
    clients = {}
    for name, client in settings.clients.items():
        own = _keys_of(client)
        for key in client.api_key:
            _refuse_placeholder(key, f"clients.{name}")
        if not own:
            raise SetupError(f"clients.{name} needs an `api_key_file`, since a client is known by its key.")
        if not set(own).isdisjoint(keys):
            raise SetupError(f"clients.{name} has a key that is also another client's, or an --api-key.")
        clients[name] = client.model_copy(update={"api_key": own})
        keys += own
    update: dict[str, Any] = {"api_key": keys, "clients": clients}
    if settings.backend_api_key_file:
        update["backend_api_key"] = _read_keys(settings.backend_api_key_file)[0]
    return settings.model_copy(update=update)


def _keys_of(holder: Settings | ClientSettings) -> tuple[str, ...]:
    keys = list(holder.api_key)
    for path in holder.api_key_file:
        for key in _read_keys(path):
            _refuse_placeholder(key, path)
            keys.append(key)
    return tuple(keys)


def _read_keys(path: str) -> list[str]:
    """Read one key a line, without comments. No error quotes the file."""
    keys = []
    for number, line in enumerate(read_text(Path(path)).split("\n"), 1):
        # Files that were joined have a byte order mark in the middle.
        words = _COMMENT.sub("", line.removeprefix("\ufeff")).split()
        if len(words) > 1:
            raise SetupError(
                f"{path}:{number}: has several words; write one key a line, and # before a comment"
            )
        if not all(word.isprintable() for word in words):
            raise SetupError(f"{path}:{number}: the key has an invisible character")
        keys += words
    if not keys:
        raise SetupError(f"{path}: holds no key")
    return keys


def _refuse_placeholder(key: str, source: str) -> None:
    """Anyone could guess it, while the key that was meant would be refused."""
    if _PLACEHOLDER.search(key):
        raise SetupError(
            f"{source}: a key is a placeholder, such as ${{KEY}}, that nothing has filled in. "
            "Put the key itself in TURNGATE_API_KEY, or in a file for --api-key-file."
        )
