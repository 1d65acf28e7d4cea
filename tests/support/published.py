"""Models' own chat templates, where ../shared has them."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gateway.prompt.template import ChatTemplate

FOLDER = Path(__file__).parents[3] / "shared" / "cases" / "templates"
PRINT_NO_CALLS = ("SmolLM3", "lfm2.jinja", "granite-3.3")


@dataclass
class Published:
    entry: dict

    def __str__(self):
        return self.entry["file"]

    @cached_property
    def template(self):
        variables = {name: self.entry[name] for name in ("bos_token", "eos_token") if self.entry[name]}
        return ChatTemplate((FOLDER / str(self)).read_text(encoding="utf-8-sig"), variables)

    @property
    def prints_calls(self):
        return not any(word in str(self) for word in PRINT_NO_CALLS)

    @property
    def has_known_calls(self):
        return self.prints_calls and self.entry["tool_parser"] is not None

    def up_to_the_stop(self, text, syntax):
        """What a model would have written of a rendered turn of calls."""
        last = text.rindex("ProbeValue")
        stops = (self.entry["eos_token"], "<|call|>", "<|tool_response>", *syntax.end_tokens)
        text = text[: min((at for stop in stops if (at := text.find(stop, last)) >= 0), default=None)]
        return text.removesuffix("[")  # Apertus opens its list of results with no token before it


INDEX = FOLDER / "index.json"
PUBLISHED = [*map(Published, json.loads(INDEX.read_text(encoding="utf-8-sig")))] if INDEX.exists() else []
