"""YAML as operators write it, with each mistake reported as `FILE:LINE: cause`."""

import re
from pathlib import Path
from typing import Any

import yaml

from gateway.errors import SetupError

_DECIMAL = re.compile(r"[-+]?(0|[1-9][0-9_]*)")


class _Loader(yaml.SafeLoader):
    """Refuses tags and duplicate keys. Keys, `0123` and `2024-05-01` are strings, as in JSON."""

    yes_and_no = False  # are booleans too

    def fetch_tag(self) -> None:
        # Unquoted, `when: ! valid` would lose its `!` in silence.
        problem = "YAML takes a leading ! for a tag; put the whole value in quotes"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())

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
    """The data, and its syntax tree, which knows the lines."""
    try:
        loader = _Loader(text)
        loader.yes_and_no = yes_and_no
        root = loader.get_single_node()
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
