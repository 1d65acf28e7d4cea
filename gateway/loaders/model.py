"""The files that the settings name for a model."""

from dataclasses import replace
from pathlib import Path

from gateway.errors import SetupError
from gateway.loaders.records import read_text
from gateway.loaders.tokenizer import ModelFiles, load_tokenizer
from gateway.prompt.template import ChatTemplate

# Without a tokenizer. Templates add these to strings, which fails if they are undefined.
_UNKNOWN_TOKENS = {"bos_token": "", "eos_token": ""}


def load_model_files(tokenizer: str | None, chat_template: str | None) -> ModelFiles:
    files = load_tokenizer(tokenizer) if tokenizer else ModelFiles(variables=_UNKNOWN_TOKENS)
    source = read_text(Path(chat_template)) if chat_template else files.chat_template
    if source is None:
        return files
    try:
        return replace(files, template=ChatTemplate(source, files.variables))
    except SetupError as error:
        raise SetupError(f"{chat_template or tokenizer}: {error}") from None
