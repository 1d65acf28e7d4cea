"""Tries a policy away from the server, on its own examples and on recorded conversations."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gateway import jsontext
from gateway.errors import bad_request
from gateway.guard.rules.document import Example
from gateway.guard.rules.judge import Decision, Judge, Proposed, Verdict
from gateway.guard.rules.policy import Policy
from gateway.jsontext import Json
from gateway.prompt.clean import ROLES, Conversation, clean
from gateway.request import ChatRequest
from gateway.toolset import Toolset


@dataclass
class Outcome:
    """What an enforced policy makes of one reply, at its first attempt."""

    calls: list[Proposed]
    verdict: Verdict
    content: str
    decisions: list[Decision]


def try_reply(
    policy: Policy,
    conversation: Conversation,
    model: str,
    calls: Sequence[Proposed],
    content: str,
    reasoning: str = "",
    only_first: bool = False,
) -> Outcome:
    tools = Toolset(conversation.tools)
    judge = Judge([replace(policy, enforcing=True)], conversation, tools, model)
    typed = [Proposed(call.name, call.arguments and tools.typed(call.name, call.arguments)) for call in calls]
    verdict = judge.decide(typed, retries=Counter(), only_first=only_first)
    if verdict.say is not None:
        content = verdict.say
    elif verdict.retry is not None and judge.holds_content:
        content = ""
    elif verdict.message:
        content = content if content.strip() else ""
        content += ("\n\n" if content and not content.endswith("\n") else "") + verdict.message
    _, in_reasoning = _mask(judge, reasoning)
    content, in_content = _mask(judge, content)
    return Outcome(typed, verdict, content, [*verdict.decisions, *dict.fromkeys(in_reasoning + in_content)])


def _mask(judge: Judge, text: str) -> tuple[str, list[Decision]]:
    masker = judge.masker()
    return (masker.feed(text) + masker.finish(), masker.decisions) if masker else (text, [])


def _any_arguments(names: Sequence[str]) -> list[Json]:
    return [{"type": "function", "function": {"name": name, "parameters": {}}} for name in names]


def check_example(policy: Policy, example: Example) -> list[str]:
    """How the outcome differs from what the example expects."""
    calls = [Proposed(call.name, call.args) for call in example.calls]
    outcome = try_reply(policy, _conversation(example), example.model, calls, example.content)
    decisions, expect = outcome.decisions, example.expect
    comparisons: dict[str, tuple[Any, Any]] = {
        "rules": (sorted(set(expect.rules)), sorted({each.rule for each in decisions if each.enforced})),
        "failed": (sorted(set(expect.failed)), sorted({each.rule for each in decisions if each.failed})),
        "delivered": (expect.delivered, [calls[index].name for index in outcome.verdict.delivered]),
        "content": (expect.content, outcome.content),
        "results": (expect.results, list((outcome.verdict.retry or {}).values())),
    }
    return [
        f"{key}: expected {jsontext.dumps_arguments(expected)}, got {jsontext.dumps_arguments(actual)}"
        for key, (expected, actual) in comparisons.items()
        if expected is not None and expected != actual
    ]


def _conversation(example: Example) -> Conversation:
    messages: list[Json] = []
    for past in example.history:
        call = {"function": {"name": past.name, "arguments": past.args}}
        messages.append({"role": "assistant", "tool_calls": [call]})
        if past.result is not None:
            text = past.result if isinstance(past.result, str) else jsontext.dumps_arguments(past.result)
            messages.append({"role": "tool", "content": text})
    messages.append({"role": "user", "content": example.user})
    if example.tools is None:
        tools = _any_arguments([call.name for call in example.calls])
    else:
        tools = [{"name": name, "parameters": schema} for name, schema in example.tools.items()]
    return clean(ChatRequest(messages=messages, tools=tools))


def replay(policy: Policy, request: ChatRequest) -> Iterator[tuple[int, Outcome]]:
    """Each assistant message, by its index, judged on the messages before it. Raises ApiError."""
    recorded = clean(request)
    for index, message in enumerate(recorded.messages):
        # Skipping what is not understood would make the policy look quieter than it is.
        if message["role"] not in ROLES:
            raise bad_request(f"messages.{index}.role", f"must be one of {', '.join(sorted(ROLES))}")
        if message["role"] != "assistant":
            continue
        # Cleaning would make `{}` of broken arguments, but the server never delivers such a call.
        calls = _recorded_calls(request.messages[index])
        tools = _any_arguments([call.name for call in calls]) if request.tools is None else recorded.tools
        before = Conversation(recorded.messages[:index], tools)
        content = message["content"] if isinstance(message["content"], str) else ""
        reasoning, only_first = message.get("reasoning", ""), request.parallel_tool_calls is False
        yield index, try_reply(policy, before, request.model or "", calls, content, reasoning, only_first)


def _recorded_calls(message: Json) -> list[Proposed]:
    if message.get("tool_calls"):
        return [_recorded_call(call["function"]) for call in message["tool_calls"]]
    return [_recorded_call(message["function_call"])] if message.get("function_call") else []


def _recorded_call(function: Json) -> Proposed:
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        arguments = jsontext.loads_object(arguments)
    return Proposed(function["name"], arguments if isinstance(arguments, dict) else None)
