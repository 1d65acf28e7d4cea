"""Applies `--policy-var NAME=VALUE` to the policies that declare the name."""

from collections.abc import Iterable, Sequence
from os.path import normpath
from pathlib import Path
from typing import Any

from gateway.config.text_files import expand_home
from gateway.config.yaml_text import parse_yaml
from gateway.errors import SetupError, did_you_mean
from gateway.policy.masks.values import is_readable
from gateway.policy.policy import Policy

_KINDS = {
    bool: "true or false",
    int: "a number",
    float: "a number",
    list: "a list, such as [a, b]",
    dict: "a mapping, such as {a: 1}",
}


def with_vars(policy: Policy, assignments: Sequence[str], *, for_examples: bool = False) -> Policy:
    """Return the policy with these values; of two for one name, the later. Raises SetupError.

    With `for_examples`, a directory that nobody has set is `/NAME`, since examples touch no real one.
    """
    texts = dict(map(_split, assignments))
    values = {name: _read(name, text, policy) for name, text in texts.items() if name in policy.vars}
    for name in policy.directories:
        path = values.get(name, policy.vars[name])
        if path is None and for_examples:
            path = f"/{name}"
        values[name] = _absolute(path, name, policy)
    if not values:
        return policy
    try:
        return policy.with_values(values)
    except ValueError as error:
        raise SetupError(f"--policy-var: in policy {policy.name!r}, {error}") from None


def check_declared(assignments: Iterable[str], policies: Iterable[Policy]) -> None:
    """Raise SetupError for a name that no policy has, since a misspelt one would leave the default."""
    declared = [name for policy in policies for name in policy.vars]
    for name, _ in map(_split, assignments):
        if name not in declared:
            hint = did_you_mean(name, declared)
            raise SetupError(f"--policy-var: no policy has {name!r} among its `vars`.{hint}")


def _split(assignment: str) -> tuple[str, str]:
    name, equals, text = assignment.partition("=")
    if not equals:
        raise SetupError(f"--policy-var: write NAME=VALUE, not {assignment!r}")
    return name.strip(), text


def _absolute(path: str | None, name: str, policy: Policy) -> str:
    """Resolve a directory. Calls name absolute paths, which a relative directory would never contain."""
    if not path or path.isspace():
        raise SetupError(f"policy {policy.name!r} needs a directory: set --policy-var {name}=PATH")
    expanded = expand_home(Path(path.strip()))
    if str(expanded).startswith(("~", "$")):
        raise SetupError(f"--policy-var {name}: {path!r} cannot be expanded. Write the whole path")
    return normpath(expanded.absolute())


def _read(name: str, text: str, policy: Policy) -> Any:
    """Parse a value as the type of the policy's default: a string as it stands, any other as YAML."""
    own = policy.vars[name]
    value: Any = text
    if not (isinstance(own, str) or name in policy.directories):
        value, _ = parse_yaml(Path(f"--policy-var {name}"), text, yes_and_no=isinstance(own, bool))
    kind = _KINDS.get(type(own))
    if kind and _KINDS.get(type(value)) != kind:
        raise SetupError(f"--policy-var {name}: policy {policy.name!r} needs {kind}, not {text!r}")
    if not is_readable(value):
        raise SetupError(f"--policy-var {name}: holds a value that conditions cannot read")
    return value
