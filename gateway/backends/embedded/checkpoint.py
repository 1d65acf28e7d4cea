"""Validates the small files of a Hugging Face model folder against what the converter supports."""

from dataclasses import dataclass
from pathlib import Path

from gateway.backends.embedded.architectures import LlamaConfig, read_config
from gateway.backends.embedded.vocabulary import Vocabulary, read_vocabulary
from gateway.backends.models.files import read_chat_template
from gateway.backends.models.folder import TEMPLATE_FILES, ModelFolder
from gateway.errors import SetupError
from gateway.jsontext import Json

_INDEX = "model.safetensors.index.json"
DESCRIPTION_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", *TEMPLATE_FILES, _INDEX]


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    config: LlamaConfig
    vocabulary: Vocabulary
    chat_template: str | None
    weight_files: list[str]

    def files(self) -> list[Path]:
        """Return all the files that a conversion depends on."""
        description = [self.folder / name for name in DESCRIPTION_FILES if (self.folder / name).exists()]
        return description + [self.folder / name for name in self.weight_files]


def read_checkpoint(name: str, folder: Path) -> Checkpoint:
    """Read a model's folder, which need not have the weights yet. Raises SetupError."""
    try:
        files = ModelFolder.read(folder, DESCRIPTION_FILES)
        raw_config = _required_object(files, "config.json")
        config = read_config(raw_config)
        options = files.json_object("tokenizer_config.json")
        tokenizer = _required_object(files, "tokenizer.json")
        vocabulary = read_vocabulary(tokenizer, options, raw_config, config.vocab_size)
        template = read_chat_template(files, options)
        return Checkpoint(name, folder, config, vocabulary, template, _weight_files(files))
    except ValueError as error:
        raise cannot_convert(name, error) from None


def cannot_convert(name: str, cause: object) -> SetupError:
    return SetupError(f"Cannot convert {name}: {cause}. A GGUF file of the model needs no conversion.")


def _required_object(files: ModelFolder, name: str) -> Json:
    if name not in files.contents:
        raise ValueError(f"it has no {name}")
    return files.json_object(name)


def _weight_files(folder: ModelFolder) -> list[str]:
    if _INDEX not in folder.contents:
        return ["model.safetensors"]
    weight_map = folder.json_object(_INDEX).get("weight_map")
    if not isinstance(weight_map, dict):
        raise ValueError(f"{_INDEX} has no weight_map")
    files = sorted(set(map(str, weight_map.values())))
    if any(Path(file).name != file for file in files):
        raise ValueError(f"{_INDEX} names a file outside its folder")
    return files
