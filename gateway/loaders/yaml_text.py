"""YAML as operators write it, with each mistake reported as `FILE:LINE: cause`."""

import re
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from gateway.errors import SetupError

MAX_VALUES = 1_000_000  # with every alias written out

_DECIMAL = re.compile(r"[-+]?(0|[1-9][0-9_]*)")


class _Loader(yaml.SafeLoader):
    """Refuses tags and duplicate keys. Keys, `0123` and `2024-05-01` are strings, as in JSON."""

    yes_and_no = False  # are booleans too

    def fetch_tag(self) -> None:
        # Unquoted, `when: ! valid` would lose its `!` in silence.
        problem = "YAML takes a leading ! for a tag; put the whole value in quotes"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())

    def scan_flow_scalar(self, style: Any) -> Any:
        """Read a quoted string. JSON writes an emoji as two escapes, which YAML would leave apart."""
        mark = self.get_mark()
        try:
            token = super().scan_flow_scalar(style)
        except (OverflowError, ValueError):
            raise yaml.MarkedYAMLError(problem=r"a \U escape names no character", problem_mark=mark) from None
        token.value = token.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        return token

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"duplicate key {key.value!r}", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                key.tag = self.DEFAULT_SCALAR_TAG
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        kind = node.tag.rpartition(":")[2]
        is_word = kind == "bool" and not self.yes_and_no and node.value.lower() not in ("true", "false")
        if (
            is_word
            or kind in ("timestamp", "value")
            or (kind == "int" and not _DECIMAL.fullmatch(node.value))
        ):
            return node.value
        return super().construct_object(node, deep)


def parse_yaml(path: Path, text: str, *, yes_and_no: bool = False) -> tuple[Any, yaml.Node | None]:
    """Give the data, and its syntax tree, which knows the lines."""
    try:
        loader = _Loader(text)
        loader.yes_and_no = yes_and_no
        root = loader.get_single_node()
        if _size(root, {}) > MAX_VALUES:
            raise ValueError(f"its aliases stand for more than {MAX_VALUES} values")
        data = root and loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise SetupError(f"{path}:{mark.line + 1 if mark else 1}: {cause}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise SetupError(f"{path}:{line}: {error.reason}") from None
    except (RecursionError, ValueError) as error:
        raise SetupError(f"{path}:1: not usable YAML: {error}") from None
    return data, root


def _size(node: yaml.Node | None, known: dict[int, int]) -> int:
    """Count the values under a node. A few aliases of aliases can stand for billions."""
    if not isinstance(node, yaml.CollectionNode):
        return 1
    if id(node) not in known:
        known[id(node)] = 1  # for an alias inside its own anchor
        parts = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        known[id(node)] += sum(_size(part, known) for part in parts)
    return known[id(node)]
