"""Gives tools to a chat template that has none."""

from importlib.resources import files
from itertools import pairwise

from jinja2 import Environment, TemplateSyntaxError

from gateway.errors import SetupError

_CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def with_tools(own: str | None) -> str:
    """The model's own template, behind tools.jinja unless it reads `tools` itself."""
    if own and _reads_tools(own):
        return own
    preamble = files(__package__).joinpath("tools.jinja").read_text(encoding="utf-8-sig")
    return preamble.rstrip() + (own or _CHATML)


def _reads_tools(template: str) -> bool:
    """Whether the variable is used. The word in plain text, or `message.tools`, does not count."""
    try:
        tokens = [(kind, text) for _, kind, text in Environment().lex(template) if kind != "whitespace"]
    except TemplateSyntaxError as error:
        raise SetupError(f"The model's chat template is broken at line {error.lineno}: {error}") from None
    return any(this == ("name", "tools") and before != ("operator", ".") for before, this in pairwise(tokens))
