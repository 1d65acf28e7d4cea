"""Combines the file, variables and flags. A mistake is reported by the name that its author used.

A flag beats a variable, which beats the file. Policies and their variables add up instead.
"""

import os
import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from gateway.config.file import read_settings_file
from gateway.config.keys import check_key, with_key_files
from gateway.config.settings import (
    ADDITIVE_SETTINGS,
    KEY_SETTINGS,
    TLS_SETTINGS,
    ClientSettings,
    ModelSettings,
    Settings,
)
from gateway.config.yaml_text import as_written, syntax_tree, value_of
from gateway.errors import SetupError, did_you_mean

# Kubernetes sets TURNGATE_PORT=tcp://... in every pod beside a Service named turngate.
_NOT_FROM_VARIABLES = frozenset({"port", "metrics_port", "inspect_port", "models", "clients", "aliases"})
# Without one of these the server still works, but unguarded.
_GUARD_SETTINGS = ("api_key", "api_key_file", "config", "policy", *TLS_SETTINGS)
# An empty flag or variable is usually a `$NAME` that was not set.
_NEVER_EMPTY = frozenset({*KEY_SETTINGS, *_GUARD_SETTINGS})
_KUBERNETES_VARIABLE = re.compile(r".*_(SERVICE_HOST|PORT(_.*)?)")
# In place of pydantic's wording, by its type of error.
_PROBLEMS = {
    "int_parsing": "must be an integer, written without a unit",
    "float_parsing": "must be a number, written without a unit",
    "bool_parsing": "must be true or false",
    "string_type": "must be text",
    "string_too_short": "must not be empty",
    "dict_type": "must be a mapping of names to values",
    "model_type": "must be a mapping of settings",
}

_Values = dict[str, Any]


def flag_of(field: str) -> str:
    return "--" + field.replace("_", "-")


def variable_of(field: str) -> str:
    return f"TURNGATE_{field.upper()}"


def is_repeatable(field: str) -> bool:
    return get_origin(Settings.model_fields[field].annotation) is tuple


def load_settings(flags: Mapping[str, Any], config: str | None = None) -> Settings:
    """Return the settings. `flags` has only those that were given. Raises SetupError."""
    for field, value in {**flags, "config": config}.items():
        if field in _NEVER_EMPTY and value is not None:
            _refuse_empty(value, flag_of(field))
    config = config or _read_variable("config")
    from_file = read_settings_file(Path(config)) if config else {}
    for field in TLS_SETTINGS:
        if field in from_file:
            _refuse_empty(from_file[field], f"{config}: {field}")
    from_variables = _read_variables()
    layers = [
        (from_file, {field: f"{config}: {field}" for field in from_file}),
        (from_variables, {field: variable_of(field) for field in from_variables}),
        (dict(flags), {field: flag_of(field) for field in flags}),
    ]

    values: _Values = {}
    sources: dict[str, str] = {}
    for layer, layer_sources in layers:
        _check_keys(layer, layer_sources)
        merged = _merge_additive(values, layer, layer_sources)
        values |= layer | merged
        sources |= layer_sources
    _refuse_misspelt_variables(given={*values, "config"} if config else values)
    return with_key_files(_validate(values, sources))


def _merge_additive(earlier: _Values, layer: _Values, sources: Mapping[str, str]) -> _Values:
    """Return the layer's additive settings, each after the items that `earlier` has."""
    given = {field: layer[field] for field in ADDITIVE_SETTINGS if field in layer}
    own = _validate(given, sources)
    return {field: (*earlier.get(field, ()), *getattr(own, field)) for field in given}


def _validate(values: _Values, sources: Mapping[str, str]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise SetupError("\n".join(_explain(found, sources) for found in error.errors())) from None


def _read_variables() -> _Values:
    values: _Values = {}
    for field in sorted(Settings.model_fields.keys() - _NOT_FROM_VARIABLES):
        text = _read_variable(field)
        if text and is_repeatable(field):
            values[field] = read_list(text, variable_of(field))
        elif text:
            values[field] = text
    return values


def _read_variable(field: str) -> str:
    text = os.environ.get(variable_of(field))
    if text is None:
        return ""
    if field in _NEVER_EMPTY:
        _refuse_empty(text, variable_of(field))
    return text.strip()


def _refuse_misspelt_variables(given: Collection[str]) -> None:
    """Reject an unknown variable whose name is close to that of a security setting which is not set."""
    known = {*Settings.model_fields, "config"}
    for variable in os.environ:
        name = variable.removeprefix("TURNGATE_").lower()
        if not variable.startswith("TURNGATE_") or name in known or _KUBERNETES_VARIABLE.fullmatch(variable):
            continue
        for field in get_close_matches(name, _GUARD_SETTINGS, n=1, cutoff=0.7):
            if field not in given:
                raise SetupError(f"{variable} is not a setting. Did you mean {variable_of(field)}?")


def read_list(text: str, variable: str) -> Any:
    """Return the items of a variable, which are separated by commas or written as a JSON list."""
    if not text.startswith("["):
        return [item.strip() for item in text.split(",")]
    with syntax_tree(Path(variable), text) as root:
        return value_of(root, as_written)


def _check_keys(values: _Values, sources: Mapping[str, str]) -> None:
    """Check the keys of one source, even those that a later source overrides."""
    for field in KEY_SETTINGS:
        if field not in values:
            continue
        given = values[field]
        _refuse_empty(given, sources[field])
        if field.endswith("_file"):
            continue
        is_one_key = isinstance(given, list) or not is_repeatable(field)
        for key in _items(given):
            if isinstance(key, str):
                check_key(key, sources[field], may_have_comma=is_one_key)

    clients = values.get("clients")
    if not isinstance(clients, dict):
        return
    for name, client in clients.items():
        if isinstance(client, dict):
            _check_keys(client, {field: f"{sources['clients']}.{name}.{field}" for field in client})


def _refuse_empty(value: Any, source: str) -> None:
    items = _items(value)
    if not items or any(item is None or not str(item).strip() for item in items):
        raise SetupError(f"{source} is empty or blank. Give it a value, or remove it to run without one.")


def _items(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return list(value)
    return [value]


def _problem_of(error: ErrorDetails) -> str:
    if error["type"] in _PROBLEMS:
        return _PROBLEMS[error["type"]]
    return error["msg"].removeprefix("Value error, ").replace("Input should be", "must be")


def _explain(error: ErrorDetails, sources: Mapping[str, str]) -> str:
    """Return the message for a validation error, naming the flag, variable or file key that caused it."""
    problem = _problem_of(error)
    if not error["loc"]:
        return problem
    first, *inner = [part for part in error["loc"] if isinstance(part, str)]  # without lists' indexes
    place = ".".join([sources.get(first, first), *inner])
    key = str(error["loc"][-1])
    if error["type"] == "extra_forbidden" and inner and first == "clients":
        return f"{place} is not a setting of a client.{did_you_mean(key, ClientSettings.model_fields)}"
    if error["type"] == "extra_forbidden":
        owner = ModelSettings if inner else Settings
        hint = did_you_mean(key, owner.model_fields)
        return f"{place} is not a setting{' of one model' if inner else ''}.{hint}"
    if error["type"] == "string_type" and isinstance(error["input"], list):
        return f"{place} takes one value, not a list."
    if error["type"] == "literal_error":
        valid = get_args(Settings.model_fields[key].annotation)
        hint = did_you_mean(str(error["input"]), valid)
        return f"{place}: {error['input']!r} is not one of {', '.join(valid)}.{hint}"
    return f"{place}: {problem}"
