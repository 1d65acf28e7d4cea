"""Parses a model's tokenizer, config and chat template."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gateway import jsontext
from gateway.backends.models.folder import JINJA_FILES, ModelFolder, read_folder
from gateway.config.text_files import read_text
from gateway.errors import SetupError
from gateway.jsontext import Json
from gateway.prompt.clean import Conversation
from gateway.prompt.template import ChatTemplate, TemplateError
from gateway.prompt.tokens.tokenizer import AddedToken, Tokenizer

# transformers writes 1e30 where a tokenizer has no limit.
_LONGEST_REAL_CONTEXT = 10**9
# The defaults without a tokenizer. Templates add these to strings, which fails if they are undefined.
_UNKNOWN_TOKENS = {"bos_token": "", "eos_token": ""}
# A document that shows a template compiles too, and its own text would then be in every prompt.
_DOCUMENT = re.compile(r"\s*(<!doctype html|<html|```|\{\\rtf)", re.IGNORECASE)
_SAMPLE_TEXT = "Is the tide in?"


@dataclass(frozen=True)
class ModelFiles:
    """The contents of a model's files. The defaults describe a model without any."""

    tokenizer: Tokenizer | None = None  # None without a tokenizer.json
    chat_template: str | None = None  # the tokenizer's own
    variables: dict[str, str] = field(default_factory=dict)  # bos_token, eos_token and other named tokens
    end_of_turn_ids: frozenset[int] = frozenset()
    config: Json = field(default_factory=dict)  # tokenizer_config.json
    context_length: int | None = None
    template: ChatTemplate | None = None  # the one in use, which `load_model_files` compiles


def load_tokenizer(repo_or_folder: str, folder: ModelFolder | None = None) -> ModelFiles:
    """Load the tokenizer and the files beside it, from `folder` if that is given. Raises SetupError."""
    folder = folder or read_folder(repo_or_folder)
    config = folder.json_object("tokenizer_config.json")
    model_config = folder.json_object("config.json")
    token_settings = folder.json_object("special_tokens_map.json") | config
    variables = _named_tokens(token_settings)
    tokenizer = _read_tokenizer(folder, token_settings, variables)
    template = read_chat_template(folder, config)
    if tokenizer is None and template is None and not config:
        raise SetupError(f"{repo_or_folder} has no tokenizer.json, tokenizer_config.json or chat template.")

    generation_config = folder.json_object("generation_config.json")
    listed = generation_config.get("eos_token_id", model_config.get("eos_token_id"))
    end_ids = listed if isinstance(listed, list) else [listed]
    if tokenizer and "eos_token" in variables:
        end_ids = [*end_ids, tokenizer.token_id(variables["eos_token"])]
    return ModelFiles(
        tokenizer=tokenizer,
        chat_template=template,
        variables=variables,
        end_of_turn_ids=frozenset(token_id for token_id in end_ids if type(token_id) is int),
        config=config,
        context_length=_context_length(model_config, config),
    )


def load_model_files(
    tokenizer: str | None, chat_template: str | None, load: Callable[[str], ModelFiles] = load_tokenizer
) -> ModelFiles:
    """Load the files that `--tokenizer` and `--chat-template` name, and compile the template."""
    files = load(tokenizer) if tokenizer else ModelFiles(variables=_UNKNOWN_TOKENS)
    if chat_template:
        return replace(files, template=load_template(chat_template, files.variables))
    if files.chat_template is None:
        return files
    try:
        return replace(files, template=ChatTemplate(files.chat_template, files.variables))
    except SetupError as error:
        raise SetupError(f"{tokenizer}: {error}") from None


def load_template(path: str, variables: dict[str, str] = _UNKNOWN_TOKENS) -> ChatTemplate:
    """Compile a `--chat-template` file. Raises SetupError for other files, since any text is valid Jinja."""
    source = read_text(Path(path))
    try:
        _refuse_other_formats(source)
        template = ChatTemplate(source, variables)
        if not _prints_messages(template):
            raise SetupError("It is not a chat template: it does not print a user's message.")
    except SetupError as error:
        raise SetupError(f"--chat-template {path}: {error}") from None
    return template


def _refuse_other_formats(source: str) -> None:
    if not source.strip():
        raise SetupError("The file is empty.")
    if _DOCUMENT.match(source):
        raise SetupError("It is HTML, Markdown or rich text. Save the raw Jinja template.")
    try:
        jsontext.loads(source)
    except ValueError:
        return
    raise SetupError("It is JSON. Give its folder as --tokenizer, or save the Jinja template that it holds.")


def _prints_messages(template: ChatTemplate) -> bool:
    """Return whether the template reads a message, as text or as parts. Rejecting it counts as reading."""
    for content in (_SAMPLE_TEXT, [{"type": "text", "text": _SAMPLE_TEXT}]):
        try:
            if _SAMPLE_TEXT in template.render(Conversation([{"role": "user", "content": content}])):
                return True
        except TemplateError:
            return True
    return False


def _read_tokenizer(folder: ModelFolder, settings: Json, variables: dict[str, str]) -> Tokenizer | None:
    definition = folder.text("tokenizer.json")
    if definition is None:
        return None
    special = list(variables.values())
    for key in ("additional_special_tokens", "extra_special_tokens"):
        if isinstance(settings.get(key), list):
            special += filter(None, map(_spelling, settings[key]))
    try:
        return Tokenizer(definition, _added_tokens(settings, folder.path), special)
    except ValueError as error:
        raise SetupError(f"{folder.path / 'tokenizer.json'} is not a tokenizer: {error}") from None


def _added_tokens(settings: Json, folder: Path) -> list[AddedToken]:
    try:
        entries = sorted(
            (settings.get("added_tokens_decoder") or {}).items(), key=lambda entry: int(entry[0])
        )
        flags = AddedToken.__match_args__[1:]
        return [
            AddedToken(str(entry["content"]), *(bool(entry.get(flag)) for flag in flags))
            for _, entry in entries
        ]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise SetupError(
            f"{folder / 'tokenizer_config.json'}: added_tokens_decoder must map ids to tokens."
        ) from None


def _named_tokens(settings: Json) -> dict[str, str]:
    extra = settings.get("extra_special_tokens")
    named = settings | extra if isinstance(extra, dict) else settings
    return {
        name: text for name, value in named.items() if name.endswith("_token") and (text := _spelling(value))
    }


def _spelling(token: Any) -> str | None:
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


def read_chat_template(folder: ModelFolder, config: Json) -> str | None:
    """Return the folder's chat template, preferring one for tool use. `config` is tokenizer_config.json."""
    for name in JINJA_FILES:
        if source := folder.text(name):
            return source
    template = config.get("chat_template") or folder.json_object("chat_template.json").get("chat_template")
    if isinstance(template, list):
        template = {
            str(entry.get("name")): entry.get("template") for entry in template if isinstance(entry, dict)
        }
    if isinstance(template, dict):
        template = template.get("tool_use") or template.get("default") or template
    if template is not None and not isinstance(template, str):
        raise SetupError(
            f"{folder.path}: chat_template must be text, or name a 'tool_use' or 'default' template."
        )
    return template


def _context_length(model_config: Json, config: Json) -> int | None:
    text_config = model_config.get("text_config")
    language_model = model_config | text_config if isinstance(text_config, dict) else model_config
    for length in (language_model.get("max_position_embeddings"), config.get("model_max_length")):
        if type(length) is int and 0 < length < _LONGEST_REAL_CONTEXT:
            return length
    return None
