"""The files that the settings name for a model."""

from dataclasses import dataclass
from pathlib import Path

from gateway.errors import SetupError
from gateway.loaders.records import read_text
from gateway.loaders.tokenizer import TokenizerFiles, load_tokenizer
from gateway.prompt.template import ChatTemplate

# Without a tokenizer. Templates add these to strings, which fails if they are undefined.
_UNKNOWN_TOKENS = {"bos_token": "", "eos_token": ""}


@dataclass(frozen=True)
class ModelFiles:
    tokenizer: TokenizerFiles | None = None
    template: ChatTemplate | None = None


def load_model_files(tokenizer: str | None, chat_template: str | None) -> ModelFiles:
    files = load_tokenizer(tokenizer) if tokenizer else None
    source = read_text(Path(chat_template)) if chat_template else files.chat_template if files else None
    if source is None:
        return ModelFiles(files)
    try:
        return ModelFiles(files, ChatTemplate(source, files.variables if files else _UNKNOWN_TOKENS))
    except SetupError as error:
        raise SetupError(f"{chat_template or tokenizer}: {error}") from None
