"""The files that the settings name for a model."""

from dataclasses import dataclass
from pathlib import Path

from gateway.errors import SetupError
from gateway.files.records import read_text
from gateway.files.tokenizer import TokenizerFiles, load_tokenizer
from gateway.prompt.template import ChatTemplate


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
        return ModelFiles(files, ChatTemplate(source, files.variables if files else {}))
    except SetupError as error:
        raise SetupError(f"{chat_template or tokenizer}: {error}") from None
