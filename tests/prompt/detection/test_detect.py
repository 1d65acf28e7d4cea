import pytest

from gateway.parsing.choose import choose_syntax
from gateway.parsing.format import Start
from gateway.parsing.reading import Expectation
from gateway.prompt.detection.detect import detect
from gateway.prompt.detection.sample_turns import Sampler
from gateway.prompt.template import ChatTemplate, TemplateError
from tests.support.templates import DEMANDS_REASONING

JSON = '{"name": "{{ name }}", "arguments": {{ arguments | tojson }}}'
HERMES = f"<tool_call>\n{JSON}\n</tool_call>"
THOUGHT = "{% if message.FIELD %}<think>{{ message.FIELD }}</think>{% endif %}"
SWITCH = "<think>{% if enable_thinking is false %}</think>{% endif %}"


def pairs(pair):
    return "{% for key, value in arguments.items() %}" + pair + "{% endfor %}"


def function_tags(newline):
    pair = f"<parameter={{{{ key }}}}>{newline}{{{{ value }}}}{newline}</parameter>"
    return f"<tool_call><function={{{{ name }}}}>{pairs(pair)}</function></tool_call>"


ARG_TAGS = pairs("<arg_key>{{ key }}</arg_key><arg_value>{{ value }}</arg_value>")


def template(call="", *, between="\n", around=("", ""), thought="", text=("", ""), prompt="", start=""):
    """Its turn markers are ones that no format knows."""
    return ChatTemplate(
        start + "{% for message in messages %}<|{{ message.role }}:|>"
        "{% if message.role != 'assistant' %}{{ message.content }}{% else %}"
        f"{thought}{{% if message.content %}}{text[0]}{{{{ message.content }}}}{text[1]}{{% endif %}}"
        f"{{% if message.tool_calls %}}{around[0]}{{% for call in message.tool_calls %}}"
        "{% set name, arguments = call.function.name, call.function.arguments %}"
        f"{call}{{{{ '' if loop.last else {between!r} }}}}{{% endfor %}}{around[1]}{{% endif %}}"
        "{% endif %}<|over|>{% endfor %}"
        f"{{% if add_generation_prompt %}}<|assistant:|>{prompt}{{% endif %}}"
    )


def names(found):
    detection = detect(found.render, found.source)
    return detection.tool_parser, detection.reasoning_parser


@pytest.mark.parametrize(
    ("parser", "call", "layout"),
    [
        ("hermes", HERMES, {}),
        ("longcat", HERMES.replace("tool_call>", "longcat_tool_call>"), {}),
        ("granite", JSON, {"around": ("<tool_call>[", "]"), "between": ", "}),
        ("xlam", JSON, {"around": ("<tool_call>[", "]</tool_call>"), "between": ", "}),
        ("mistral", JSON, {"around": ("[TOOL_CALLS][", "]"), "between": ", "}),
        ("mistral", "[TOOL_CALLS]{{ name }}[ARGS]{{ arguments | tojson }}", {}),
        ("phi4_mini_json", JSON, {"around": ("functools[", "]"), "between": ", "}),
        ("llama3_json", JSON, {"between": "; "}),
        ("xlam", JSON, {"around": ("[", "]"), "between": ", "}),
        ("pythonic", "{{ name }}(" + pairs("{{ key }}={{ value | tojson }}, ") + ")", {"around": "[]"}),
        ("qwen3_coder", function_tags("\n"), {}),
        ("step3p5", function_tags("\n"), {"between": ""}),
        ("mimo", function_tags(""), {}),  # only a value that begins with a newline shows it
        ("glm47", f"<tool_call>{{{{ name }}}}{ARG_TAGS}</tool_call>", {"between": ""}),
        (
            "hy_v4",
            f"<tool_call>{{{{ name }}}}{ARG_TAGS}</tool_call>",
            {"around": ("<tool_calls>", "</tool_calls>")},
        ),
        (
            "hy_v3",
            f"<tool_call>{{{{ name }}}}<tool_sep>{ARG_TAGS}</tool_call>",
            {"around": ("<tool_calls>", "</tool_calls>")},
        ),
        (
            "minimax_m2",
            '<invoke name="{{ name }}">'
            + pairs('<parameter name="{{ key }}">{{ value }}</parameter>')
            + "</invoke>",
            {"around": ("<minimax:tool_call>", "</minimax:tool_call>")},
        ),
    ],
)
def test_the_parser_that_reads_the_templates_call_is_named(parser, call, layout):
    assert names(template(call, **layout)) == (parser, None)


@pytest.mark.parametrize(
    "call",
    [
        "CALL {{ name }} WITH {{ arguments | tojson }}",
        f"<wrapper>{HERMES}</wrapper>",
        f"<tool_call>{JSON}</other>",
        "<function={{ name }}>{{ arguments | tojson }}</function>",
    ],
)
def test_no_parser_is_named_if_markup_or_arguments_would_be_left_over(call):
    found = detect(template(call).render)
    assert (found.tool_parser, found.prints_calls, found.fitting_tool_parsers) == (None, True, frozenset())


def test_all_that_fit_are_listed():
    found = detect(template(HERMES, prompt=SWITCH).render)
    assert {"hermes", "granite4"} <= found.fitting_tool_parsers
    assert not {"hunyuan_a13b", "glm45"} & found.fitting_tool_parsers
    assert {"qwen3", "deepseek_r1"} <= found.fitting_reasoning_parsers
    assert "seed_oss" not in found.fitting_reasoning_parsers


@pytest.mark.parametrize(
    "found", [template(), ChatTemplate("{{ raise_exception('No.') }}"), ChatTemplate("")]
)
def test_a_template_that_prints_no_calls(found):
    assert names(found) == (None, None)
    assert not detect(found.render).prints_calls


@pytest.mark.parametrize(
    "check",
    [
        "{% for m in messages if m.role == 'tool' %}{{ raise_exception('No results.') }}{% endfor %}",
        "{% for m in messages if m.role == 'assistant' %}{{ m.reasoning_content[:0] }}{% endfor %}",
        "{% if tools %}{{ raise_exception('No tools.') }}{% endif %}",
        "{% for m in messages if m.tool_calls | length > 1 %}{{ raise_exception('One call.') }}{% endfor %}",
        "{% for m in messages if m.tool_calls and m.tool_calls[0].id | length != 9 %}{{ 1 / 0 }}{% endfor %}",
    ],
)
def test_a_fussy_template(check):
    assert names(template(HERMES, start=check)) == ("hermes", None)


def test_a_token_that_starts_every_closing_tag_does_not_end_the_turn():
    argument = (
        '<|open|>argument key="{{ key }}" type="{{ "string" if value is string else "number" }}"<|sep|>'
    )
    found = template(
        '<|open|>call tool="{{ name }}" index="1"<|sep|>'
        + pairs(argument + "{{ value }}<|close|>argument<|sep|>")
        + "<|close|>call<|sep|>",
        around=("<|open|>tools<|sep|>", "<|close|>tools<|sep|>"),
        thought="<|open|>think<|sep|>{{ message.reasoning }}<|close|>think<|sep|>",
        text=("<|open|>response<|sep|>", "<|close|>response<|sep|>"),
        prompt="<|open|>think<|sep|>",
    )
    assert names(found) == ("kimi_k3", "kimi_k3")


def test_the_opening_after_a_result_is_found_though_the_template_demands_reasoning():
    found = ChatTemplate(DEMANDS_REASONING)
    assert Sampler(found.render, {}).opening(after_tool_result=True) == "<|im_start|>assistant\n<think>"


def test_empty_content_that_a_backend_made_into_parts_is_not_markup():
    found = template(HERMES, around=("{{ [{'type': 'text', 'text': message.content}] }}", ""))
    assert names(found) == ("hermes", None)


def test_options_can_select_the_format():
    found = template(f"{{% if xml %}}{function_tags('')}{{% else %}}{HERMES}{{% endif %}}")
    assert detect(found.render, options={"xml": True}).tool_parser == "mimo"


def test_a_known_end_of_turn_is_not_markup():
    found = template(JSON, around=("", "<|hand_over|>"))
    assert detect(found.render).tool_parser is None
    assert detect(found.render, end_of_turn=["<|hand_over|>"]).tool_parser == "llama3_json"


@pytest.mark.parametrize(
    ("reasoner", "parts"),
    [
        ("qwen3", {"thought": THOUGHT.replace("FIELD", "reasoning")}),
        ("qwen3", {"thought": THOUGHT.replace("FIELD", "reasoning_content")}),
        ("seed_oss", {"thought": THOUGHT.replace("FIELD", "thinking").replace("think>", "seed:think>")}),
        ("ernie45", {"prompt": "<think>", "text": ("<response>\n", "\n</response>")}),
        ("qwen3", {"prompt": "{% if thinking %}<think>{% endif %}"}),
        ("qwen3", {"thought": "<think></think>"}),
        ("mistral", {"start": "Think in [THINK] and [/THINK]."}),
        ("granite", {"start": "{% if x %}Here is my thought process: Here is my response:{% endif %}"}),
        (None, {"start": "{% set cut = 'text'.split('</think>') %}"}),
        (None, {"start": "{# This model has no <think></think>. #}"}),
        (None, {"thought": "<ponder>{{ message.reasoning }}</ponder>", "start": "Never <think></think>."}),
    ],
)
def test_reasoning(reasoner, parts):
    assert names(template(HERMES, **parts)) == ("hermes", reasoner)


def test_among_equal_markers_the_tool_parsers_family_wins():
    call = "<｜tool▁call▁begin｜>{{ name }}<｜tool▁sep｜>{{ arguments | tojson }}<｜tool▁call▁end｜>"
    assert names(template(call, prompt=SWITCH)) == ("deepseek_v31", "deepseek_v3")


@pytest.mark.parametrize(("name", "wrapper"), [("cohere_command3", "RESPONSE"), ("cohere_command4", "TEXT")])
def test_the_answers_wrapper_tells_two_generations_apart(name, wrapper):
    found = template(
        JSON.replace('"name"', '"tool_name"').replace('"arguments"', '"parameters"'),
        around=("<|START_ACTION|>[", "]<|END_ACTION|>"),
        text=(f"<|START_{wrapper}|>", f"<|END_{wrapper}|>"),
        prompt="<|START_THINKING|>",
    )
    assert names(found) == (name, name)


HARMONY_CALL = "<|channel|>commentary to=functions.{{ name }}<|message|>{{ arguments | tojson }}<|call|>"
BEAM_CALL = " to={{ name }}<|channel|>analysis<|message|>" + pairs(
    '<rfl:parameter name="{{ key }}">\n{{ value }}\n</rfl:parameter>'
)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (HARMONY_CALL, ("openai", "openai_gptoss")),
        ("", ("openai", "openai_gptoss")),
        (BEAM_CALL + "<|call|>", ("beam", "beam")),
    ],
)
def test_channels(call, expected):
    assert names(template(call, text=("<|channel|>final<|message|>", "<|end|>"))) == expected


def test_a_backend_that_refuses_a_last_assistant_message_is_asked_few_times():
    found, asked = template(HERMES, thought=THOUGHT.replace("FIELD", "reasoning")), []

    def remote(conversation, *, add_generation_prompt=True):
        asked.append(conversation)
        if conversation.messages[-1]["role"] == "assistant":
            raise TemplateError("No prefill.")
        return found.render(conversation)

    assert detect(remote) == detect(found.render, found.source)
    assert len(asked) <= 10


@pytest.mark.parametrize("after_tool_result", [False, True])
@pytest.mark.parametrize(
    ("options", "end", "state"),
    [({}, "<think>", Start.INSIDE), ({"enable_thinking": False}, "<think></think>", Start.OFF)],
)
def test_the_opening_is_the_generation_prompt(options, end, state, after_tool_result):
    found = template(HERMES, prompt=SWITCH, start="<think>")
    text = Sampler(found.render, options).opening(after_tool_result=after_tool_result)
    assert text == "<|assistant:|>" + end
    assert choose_syntax("hermes", "deepseek_v3").start(Expectation(opening=text)) is state


def test_the_opening_can_differ_after_a_result():
    found = template(HERMES, prompt="{% if messages[-1].role == 'user' %}<think>{% endif %}")
    assert Sampler(found.render, {}).opening(after_tool_result=True) == "<|assistant:|>"


def test_a_turn_that_is_opened_unasked_is_still_seen():
    found = ChatTemplate("{% for message in messages %}{{ message.content }}{% endfor %}<|bot|><think>")
    assert Sampler(found.render, {}).opening() == "<|bot|><think>"


def test_no_opening_from_a_template_that_refuses():
    assert Sampler(ChatTemplate("{{ raise_exception('No.') }}").render, {}).opening() is None
