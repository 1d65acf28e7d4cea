"""Gives tools to a chat template that prints none."""

from importlib.resources import files

from gateway.prompt.repairs.probe import Prober
from gateway.prompt.template import ChatTemplate

_CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


def with_tools(own: str | None) -> str:
    """The model's own template (ChatML if it has none), behind tools.jinja unless it prints tools itself."""
    template = ChatTemplate(own or _CHATML, {"bos_token": "", "eos_token": ""})
    probe = Prober(template.render)
    if probe.prints_tools:
        return template.source
    option = "" if probe.keeps("system user", with_tools=False) else "{%- set no_system_role = true -%}\n"
    preamble = files(__package__).joinpath("tools.jinja").read_text(encoding="utf-8-sig")
    return option + preamble.rstrip() + template.source
