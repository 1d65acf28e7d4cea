"""Chat templates written for the tests. Each has the habits of a family of real ones."""

# Takes every role and order. Keeps reasoning only since the last user turn, and reads it inline too.
CHATML = """\
{%- set state = namespace(last_user=-1) %}
{%- for message in messages if message.role %}
    {%- if message.role == 'user' %}{% set state.last_user = loop.index0 %}{% endif %}
{%- endfor %}
{%- if tools %}
    {{- '<|im_start|>tools\\n' + tools | tojson + '<|im_end|>\\n' }}
{%- endif %}
{%- for document in documents or [] %}
    {{- '<|im_start|>document\\n' + document | tojson + '<|im_end|>\\n' }}
{%- endfor %}
{%- for message in messages %}
    {%- set text = message.content %}
    {%- set thought = message.reasoning_content %}
    {%- if message.role == 'assistant' and '</think>' in text %}
        {%- set thought = text.split('</think>')[0].split('<think>')[-1] %}
        {%- set text = text.split('</think>')[-1] %}
    {%- endif %}
    {{- '<|im_start|>' + message.role + '\\n' }}
    {%- if thought and loop.index0 > state.last_user %}{{ '<think>' + thought + '</think>' }}{% endif %}
    {{- text }}
    {%- for call in message.tool_calls %}
        {{- '<call=' + call.function.name + '>' }}
        {%- for key, value in call.function.arguments.items() %}
            {{- '<parameter=' + key + '>' + value | string + '</parameter>' }}
        {%- endfor %}
        {{- '</call>' }}
    {%- endfor %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\\n<think>' + ('</think>' if enable_thinking is false else '') }}
{%- endif %}"""
CHATML_TOKENS = ("<|im_start|>", "<|im_end|>", "<|endoftext|>", "<think>", "</think>")

# User and assistant must alternate, not counting calls. Nine-character ids, and no text beside calls.
ALTERNATING = """\
{{- bos_token }}
{%- set state = namespace(user_is_next=true) %}
{%- if tools %}{{ '[TOOLS]' + tools | tojson }}{% endif %}
{%- for message in messages %}
    {%- if message.role == 'system' and loop.first %}
        {{- '[SYSTEM]' + message.content }}
    {%- elif message.role == 'tool' %}
        {%- if message.tool_call_id | length != 9 %}{{ raise_exception('Bad id.') }}{% endif %}
        {{- '[RESULT]' + message.tool_call_id + ' ' + message.content + '[/RESULT]' }}
    {%- elif message.tool_calls %}
        {%- for call in message.tool_calls %}
            {%- if call.id | length != 9 %}{{ raise_exception('Bad id.') }}{% endif %}
            {{- '[CALL]' + call.id + ' ' + call.function | tojson }}
        {%- endfor %}
        {{- eos_token }}
    {%- elif message.role != ('user' if state.user_is_next else 'assistant') %}
        {{- raise_exception('Roles must alternate after ' + bos_token + '.') }}
    {%- elif not message.content %}
        {{- raise_exception('A turn must not be empty.') }}
    {%- else %}
        {{- '[INST]' + message.content + '[/INST]' if state.user_is_next else message.content + eos_token }}
        {%- set state.user_is_next = not state.user_is_next %}
    {%- endif %}
{%- endfor %}"""
ALTERNATING_TOKENS = (
    "<s>",
    "</s>",
    "[TOOLS]",
    "[SYSTEM]",
    "[RESULT]",
    "[/RESULT]",
    "[CALL]",
    "[INST]",
    "[/INST]",
)

# One call a turn, with an end token of its own. Drops what it does not know, and is fussy about schemas.
CHANNELS = """\
{%- macro describe(schema) %}
    {{- schema.type + ' (' + schema.description + ')' }}
    {%- if schema.enum and schema.default is defined %}{{ ' = ' + schema.default }}{% endif %}
    {%- if schema.get('type') == 'array' %}{{ ' of ' + schema['items'].get('type') }}{% endif %}
    {%- if schema.type == 'object' %}
        {%- for name, inner in schema.properties.items() %}
            {{- ' ' + name + ('' if schema.required.count(name) else '?') + ': ' + describe(inner) }}
        {%- endfor %}
    {%- endif %}
{%- endmacro %}
{%- for tool in tools or [] %}
    {{- '<|start|>' + tool.function.name + ': ' + tool.function.description }}
    {{- describe(dict(tool.function.parameters, description='arguments')) + '<|end|>' }}
{%- endfor %}
{%- for message in messages %}
    {%- if message.role == 'user' or (message.role == 'system' and loop.first) %}
        {{- '<|start|>' + message.role + '<|message|>' + message.content + '<|end|>' }}
    {%- elif message.role == 'tool' %}
        {%- if loop.first or not loop.previtem.tool_calls and loop.previtem.role != 'tool' %}
            {{- raise_exception('A result must follow a call.') }}
        {%- endif %}
        {{- '<|start|>result<|message|>' + message.content + '<|end|>' }}
    {%- elif message.tool_calls %}
        {{- '<|start|>thought<|message|>' + message.thinking + '<|end|>' if message.thinking }}
        {{- '<|start|>assistant<|message|>' + message.tool_calls[0].function | tojson + '<|call|>' }}
    {%- elif message.role == 'assistant' %}
        {{- '<|start|>assistant<|message|>' + message.content }}
        {{- '<|return|>' if loop.last and not add_generation_prompt else '<|end|>' }}
    {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}<|start|>assistant{% endif %}"""
CHANNELS_TOKENS = ("<|start|>", "<|message|>", "<|end|>", "<|call|>", "<|return|>")

# No token ends a turn: the model stops by writing the next speaker's. Role tokens are built from parts.
HEADERS = """\
{%- for message in messages %}
    {{- '<|' + message.role + '|>\\n' + message.content }}
    {%- for call in message.tool_calls %}{{ '<call>' + call.function | tojson + '</call>' }}{% endfor %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|assistant|>\\n' }}{% endif %}"""
HEADERS_TOKENS = ("<|system|>", "<|user|>", "<|assistant|>", "<|tool|>", "<|endoftext|>")

# Knows only a user and an assistant, strictly in turn.
TWO_ROLES = """\
{%- for message in messages %}
    {%- if message.role != ['user', 'assistant'][loop.index0 % 2] %}
        {{- raise_exception('Roles must alternate.') }}
    {%- endif %}
    {{- '<turn>' + message.role + '\\n' + message.content | trim + '</turn>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<turn>assistant\\n' }}{% endif %}"""
TWO_ROLES_TOKENS = ("<turn>", "</turn>")

# Fails on an assistant turn that has no reasoning field, and takes all else.
DEMANDS_REASONING = """\
{{- tools | tojson }}
{%- for message in messages %}
    {%- if message.role == 'assistant' and message.reasoning_content is not string %}
        {{- raise_exception('The turn has no reasoning.') }}
    {%- endif %}
    {{- '<|im_start|>' + message.role + '\\n' }}
    {%- if message.reasoning_content %}{{ '<think>' + message.reasoning_content + '</think>' }}{% endif %}
    {{- message.content }}
    {%- for call in message.tool_calls %}{{ call.function | tojson }}{% endfor %}
    {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n<think>' }}{% endif %}"""
