"""Keeps the files that the settings name as they were at start-up, so that all workers behave alike.

Otherwise a worker's replacement would load a renewed certificate, or the tokenizer of a newer checkpoint.
"""

from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from ssl import SSLContext
from tempfile import TemporaryDirectory
from typing import Self, TypeVar

from gateway.backends.models.files import load_template
from gateway.backends.models.folder import ModelFolder, read_folder
from gateway.config import ModelSettings, Settings
from gateway.config.text_files import read_text
from gateway.server.http.tls import tls_context

_TLS_FILE_SETTINGS = ("ssl_certfile", "ssl_keyfile", "ssl_ca_certs")

_Owner = TypeVar("_Owner", bound=ModelSettings)


@dataclass(frozen=True)
class StartupFiles:
    """The files that stay in the supervisor's memory: a key is secret, and tokenizers could fill /dev/shm."""

    tokenizers: dict[str, ModelFolder]  # by folder or hub name
    tls: dict[str, str] = field(repr=False)  # by setting

    @classmethod
    def read(cls, settings: Settings) -> Self:
        """Read the files, and download the tokenizers that are on the hub. Raises SetupError."""
        names = dict.fromkeys(settings.for_model(model).tokenizer for model in (None, *settings.models))
        tokenizers = {name: read_folder(name) for name in names if name}
        paths = {setting: getattr(settings, setting) for setting in _TLS_FILE_SETTINGS}
        tls = {setting: read_text(Path(path)) for setting, path in paths.items() if path}
        return cls(tokenizers, tls)

    def tls_context(self, settings: Settings, directory: Path) -> SSLContext | None:
        """Load the certificates. `ssl` takes a key only from a file, so there is one for that moment."""
        with TemporaryDirectory(dir=directory) as folder:
            for setting, text in self.tls.items():
                Path(folder, setting).write_text(text, encoding="utf-8")
            copies = {setting: str(Path(folder, setting)) for setting in self.tls}
            return tls_context(settings.model_copy(update=copies))


def with_copied_templates(settings: Settings, directory: Path) -> Settings:
    """Copy each `--chat-template` file, and return settings that name the copies. Raises SetupError."""
    models = {name: _with_copy(own, directory) for name, own in settings.models.items()}
    return _with_copy(settings, directory).model_copy(update={"models": models})


def _with_copy(settings: _Owner, directory: Path) -> _Owner:
    if not settings.chat_template:
        return settings
    source = load_template(settings.chat_template).source.encode()
    copy = directory / f"{sha256(source).hexdigest()}.jinja"
    copy.write_bytes(source)
    return settings.model_copy(update={"chat_template": str(copy)})
