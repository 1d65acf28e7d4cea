"""Finds a model's folder, here or on the hub, and reads its files without the weights."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from gateway.config.text_files import decode_text, expand_home, read_bytes
from gateway.errors import SetupError
from gateway.jsontext import Json

JINJA_FILES = ("additional_chat_templates/tool_use.jinja", "chat_template.jinja")  # in order of preference
TEMPLATE_FILES = (*JINJA_FILES, "chat_template.json")
_FILES = (
    *TEMPLATE_FILES,
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "config.json",
    "generation_config.json",
)


@dataclass(frozen=True)
class ModelFolder:
    """A model's files as they were at one time. They are not parsed, so they can go to another process."""

    path: Path
    contents: dict[str, bytes] = field(repr=False)

    @classmethod
    def read(cls, path: Path, names: Iterable[str]) -> Self:
        """Read those of the files that exist. Raises SetupError."""
        present = [name for name in names if (path / name).exists()]
        return cls(path, {name: read_bytes(path / name) for name in present})

    def text(self, name: str) -> str | None:
        return decode_text(self.contents[name], self.path / name) if name in self.contents else None

    def json_object(self, name: str) -> Json:
        """Return the object in a JSON file, or an empty one if there is no such file. Raises SetupError."""
        text = self.text(name)
        return {} if text is None else _parse_json_object(text, self.path / name)


def read_folder(repo_or_folder: str) -> ModelFolder:
    """Read the folder that `--tokenizer` names, after downloading it if need be. Raises SetupError."""
    return ModelFolder.read(_locate(repo_or_folder), _FILES)


def _parse_json_object(text: str, path: Path) -> Json:
    """Return the object in a file's text. Raises SetupError, which names `path`."""
    try:
        value = json.loads(text)  # model configs may hold Infinity
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise SetupError(f"{path} must hold a JSON object.")
    return value


def _locate(repo_or_folder: str) -> Path:
    path = expand_home(repo_or_folder)
    if path.is_dir():
        return path
    if path.exists():
        raise SetupError(f"{repo_or_folder} is a file. Give the folder that holds the tokenizer's files.")
    if repo_or_folder.startswith(("/", ".", "~")) or repo_or_folder.count("/") > 1:
        raise SetupError(f"The tokenizer folder {repo_or_folder} does not exist.")

    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():  # the files are small, and standard error may be a JSON log
            return Path(snapshot_download(repo_or_folder, allow_patterns=list(_FILES)))
    except Exception as error:  # the hub's errors, its HTTP client's and the disk's share no base
        cause = " ".join(str(error).split()) or type(error).__name__
        raise SetupError(
            f"The tokenizer {repo_or_folder} is not a folder, and the hub did not give it: {cause}"
        ) from None
