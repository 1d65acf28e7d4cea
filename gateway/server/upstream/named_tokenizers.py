"""Keeps the tokenizers that a backend has named, for as long as it can still be using them."""

import os
from typing import Generic, TypeVar

_MAX_KEPT = 2  # in training each checkpoint has its own path, and a tokenizer is large

_Kept = TypeVar("_Kept")


class NamedTokenizers(Generic[_Kept]):
    """The latest ones, by folder or hub name. Each change makes a new dict, so threads need no lock."""

    def __init__(self) -> None:
        self.by_name: dict[str, _Kept] = {}

    def keep(self, name: str, tokenizer: _Kept) -> None:
        others = [entry for entry in self.by_name.items() if entry[0] != name]
        self.by_name = dict([*others, (name, tokenizer)][-_MAX_KEPT:])

    def forget_folders(self) -> None:
        """Forget those that a restarted backend would read again. A deleted folder is not among them."""
        self.by_name = {name: kept for name, kept in self.by_name.items() if not _is_folder(name)}


def _is_folder(name: str) -> bool:
    return os.path.isdir(name)  # noqa: PTH112 (Path's own method raises for a folder that is not permitted)
