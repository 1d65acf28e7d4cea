"""A small made-up model: its template, and a folder of tokenizer files."""

import json

from tests.support.prompts import definition

TEMPLATE = """\
{%- if tools %}{{ '<|im_start|>system\\n' + tools | tojson + '<|im_end|>\\n' }}{% endif %}
{%- for message in messages %}
    {%- if message.role == 'developer' %}{{ raise_exception('No such role.') }}{% endif %}
    {%- if message.content == 'Refuse this.' %}{{ raise_exception('The template says no.') }}{% endif %}
    {{- '<|im_start|>' + message.role + '\\n' }}
    {%- if message.reasoning_content %}{{ '<think>' + message.reasoning_content + '</think>' }}{% endif %}
    {{- message.content }}
    {%- for call in message.tool_calls %}
        {{- '<tool_call>\\n' + call.function | tojson + '\\n</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\\n<think>' + ('</think>' if enable_thinking is false else '') }}
{%- endif %}"""
SPECIAL_TOKENS = ("<|im_start|>", "<|im_end|>", "<think>", "</think>", "<tool_call>", "</tool_call>")


def write_tokenizer(folder, template=TEMPLATE, **config):
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(definition())
    config |= {
        "chat_template": template,
        "eos_token": "<|im_end|>",
        "additional_special_tokens": SPECIAL_TOKENS,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return str(folder)
