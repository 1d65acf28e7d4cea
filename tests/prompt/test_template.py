import copy
import subprocess
import sys

import pytest

from gateway.errors import SetupError
from gateway.prompt.template import ChatTemplate, TemplateError
from tests.support.prompts import NOW, assistant, call, conversation, tool, user
from tests.support.templates import CHATML

HELLO = conversation(user("Hello"))


def test_importing_loads_no_template_or_tokenizer_library():
    code = "import sys, gateway.prompt.tokens.encode\n"
    code += "sys.exit(bool({'jinja2', 'tokenizers'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{ bos_token }}{{ messages[0].content }}", "<s>Hello"),
        ("{{ {'b': '<é>', 'a': 1.0} | tojson }}", '{"b": "<é>", "a": 1.0}'),
        ("{{ {'b': 1, 'a': 2} | tojson(separators=(',', ':'), sort_keys=true) }}", '{"a":2,"b":1}'),
        ("{{ strftime_now('%d %b %Y') }}", "03 Feb 2031"),
        ("{% generation %}a{% endgeneration %}b", "ab"),
        ("{% for n in [1, 2] %}{{ n }}{% break %}{% endfor %}", "1"),
        ("  {% if true %}\r\na\r\n  {% endif %}\r\nb", "a\nb"),
        ("{{ tools is none }} {{ documents is none }}", "True True"),
        ("{% for tool in tools %}x{% endfor %}no tools", "no tools"),
        ("{% set ns = namespace(a=1) %}{{ ns.a }} {{ ns.b is defined }}", "1 False"),
        ("{{ {'items': 1}.items() | list }} {{ {'items': 1}['items'] }}", "[('items', 1)] 1"),
    ],
)
def test_the_dialect(source, text):
    assert ChatTemplate(source, {"bos_token": "<s>"}, now=lambda: NOW).render(HELLO) == text


def test_arguments_are_mappings_and_keep_every_digit():
    template = ChatTemplate("{{ messages[-1].tool_calls[0].function.arguments.n + 1 }}")
    assert template.render(conversation(assistant("", call("a", n=10**30)))) == str(10**30 + 1)


def test_a_template_cannot_modify_the_conversation():
    source = (
        "{{ messages[0].tool_calls[0].function.clear() }}{{ messages.pop() }}"
        "{{ tools[0].function.parameters.clear() }}{{ flags.append(1) }}"
    )
    asked = conversation(assistant("", call("a")), tools=[tool()], flags=[])
    before = copy.deepcopy(asked)
    ChatTemplate(source).render(asked)
    assert asked == before


@pytest.mark.parametrize(
    "escape",
    ["messages.__class__.__mro__", "messages[0].__class__.__name__", "namespace().__class__.__name__",
     "raise_exception.__globals__.keys()", "strftime_now.__closure__.count(1)"],
)  # fmt: skip
def test_a_template_is_sandboxed(escape):
    with pytest.raises(TemplateError, match="unsafe"):
        ChatTemplate("{{ " + escape + " }}").render(HELLO)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ raise_exception('No, thanks.') }}", "^No, thanks.$"),
        ("{{ 1 + messages }}", "unsupported operand"),
    ],
)
def test_a_failure_has_the_templates_own_message(source, message):
    with pytest.raises(TemplateError, match=message):
        ChatTemplate(source).render(HELLO)


@pytest.mark.parametrize("source", ["a\n{% if %}", "a\n{{ 1 | no_such_filter }}"])
def test_bad_syntax_names_its_line(source):
    with pytest.raises(SetupError, match="line 2"):
        ChatTemplate(source)


def test_a_prefill_is_left_open():
    asked = conversation(user("Hello"), assistant("It is "))
    assert ChatTemplate(CHATML).render(asked, continue_final_message=True).endswith("assistant\nIt is ")
    trimming = ChatTemplate("{% for message in messages %}{{ message.content | trim }}|{% endfor %}")
    assert trimming.render(asked, continue_final_message=True) == "Hello|It is"
    with pytest.raises(TemplateError, match="does not print the last message"):
        ChatTemplate("nothing").render(asked, continue_final_message=True)
