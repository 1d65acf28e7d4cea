"""Gives tools to a chat template that prints none."""

from importlib.resources import files

from gateway.prompt.clean import Conversation
from gateway.prompt.template import ChatTemplate, TemplateError

_CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

_PROBE = "turngate_probe"
_USER = {"role": "user", "content": "Hello"}
_TOOL = {"name": _PROBE, "description": "A tool.", "parameters": {"type": "object", "properties": {}}}
_WITH_TOOL = Conversation([_USER], [{"type": "function", "function": _TOOL}])
_WITH_SYSTEM = Conversation([{"role": "system", "content": _PROBE}, _USER])


def with_tools(own: str | None) -> str:
    """The model's own template (ChatML if it has none), behind tools.jinja unless it prints tools itself."""
    template = ChatTemplate(own or _CHATML, {"bos_token": "", "eos_token": ""})
    if _prints_probe(template, _WITH_TOOL):
        return template.source
    option = "" if _prints_probe(template, _WITH_SYSTEM) else "{%- set no_system_role = true -%}\n"
    preamble = files(__package__).joinpath("tools.jinja").read_text(encoding="utf-8-sig")
    return option + preamble.rstrip() + template.source


def _prints_probe(template: ChatTemplate, conversation: Conversation) -> bool:
    try:
        return _PROBE in template.render(conversation)
    except TemplateError:
        return False
