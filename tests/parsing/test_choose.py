import json

import pytest
from click.testing import CliRunner

from gateway.cli import main
from gateway.errors import SetupError
from gateway.parsing.choose import advice, choose_syntax, is_gpt_oss
from gateway.parsing.registry import REASONING_PARSERS, TOOL_PARSERS


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(SetupError, match=r"--tool-call-parser 'hermez' .* 'hermes'"):
        choose_syntax("hermez", None)
    with pytest.raises(SetupError, match=r"--reasoning-parser 'qwen33' .* 'qwen3'"):
        choose_syntax(None, "qwen33")


@pytest.mark.parametrize("registry", [TOOL_PARSERS, REASONING_PARSERS], ids=["tools", "reasoning"])
def test_aliases_lead_to_formats_and_hide_none(registry):
    assert {*registry.aliases.values()} <= {*registry.formats, "hf"}
    assert not {*registry.aliases} & {*registry.formats}


@pytest.mark.parametrize("names", [("hf", "qwen3"), ("hermes", "response_template")])
def test_hf_pairs_with_no_other_parser(names):
    with pytest.raises(SetupError, match="cannot be paired"):
        choose_syntax(*names)


@pytest.mark.parametrize(
    ("names", "vocabulary"),
    [
        (("deepseek_v31", None), ["<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"]),
        (("hy_v3", None), ["<tool_calls:xyz>", "</tool_calls:xyz>"]),
        (("lfm2", None), ["<|tool_call_start|>", "<|tool_call_end|>"]),
        (("mistral", "mistral"), ["[TOOL_CALLS]"]),
        ((None, "deepseek_r1"), ["<think>", "</think>"]),
        ((None, "hy_v3"), ["<think:xyz>", "</think:xyz>"]),
        ((None, "step3"), ["</think>"]),
    ],
)
def test_a_tokenizer_must_have_the_tokens_that_a_format_needs(names, vocabulary):
    assert choose_syntax(*names, vocabulary=vocabulary) == choose_syntax(*names)
    with pytest.raises(SetupError, match=f"-parser {names[0] or names[1]} needs tokens"):
        choose_syntax(*names, vocabulary=vocabulary[:-1])


def test_models_known_by_name():
    assert is_gpt_oss("openai/GPT_OSS-20b")
    assert not is_gpt_oss(None)
    assert "llama3_json" in advice("pythonic", "meta-llama/Llama-3.2-1B-Instruct")
    assert advice("pythonic", "meta-llama/Llama-4-Scout") is None


def test_the_formats_command_lists_names_and_aliases():
    listed = json.loads(CliRunner().invoke(main, ["formats", "--json"]).output)
    assert {"hermes", "hf", "gpt-oss"} <= {*listed["tool_call_parsers"]}
    assert {"qwen3", "hf", "deepseek-r1"} <= {*listed["reasoning_parsers"]}
    assert "qwen25=hermes" in CliRunner().invoke(main, ["formats"]).output


@pytest.mark.parametrize(
    ("name", "on", "off"),
    [
        ("deepseek_v3", {"thinking": True}, {}),
        ("poolside_v1", {"enable_thinking": True}, {}),
        ("holo2", {}, {"thinking": False}),
        ("hy_v4", {}, {"reasoning_effort": "no_think"}),
    ],
)
def test_some_formats_need_their_tokens_only_if_thinking_is_on(name, on, off):
    assert choose_syntax(None, name, vocabulary=[], options=off) == choose_syntax(None, name)
    with pytest.raises(SetupError, match="<think>"):
        choose_syntax(None, name, vocabulary=[], options=on)
