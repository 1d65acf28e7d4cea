import json
from collections import Counter
from typing import TextIO

import click

from gateway import jsontext
from gateway.api import chat
from gateway.cli.offline import Offline
from gateway.cli.options import with_settings
from gateway.config import Settings
from gateway.errors import SetupError
from gateway.profile import Profile
from gateway.prompt.clean import Conversation
from gateway.prompt.template import TemplateError
from gateway.request import ChatRequest
from gateway.turn import Ask, Turn, TurnSetup
from gateway.turn.prepare import fit_to_template
from gateway.turn.token_prompt import token_prompt

Rendered = tuple[str, Counter[str]]  # a prompt, and the repairs that were made

_SETTINGS = (
    *("tokenizer", "chat_template", "default_chat_template_kwargs", "inline_reasoning"),
    *("tool_call_parser", "reasoning_parser", "mode"),
)


@click.command("render")
@click.argument("file", type=click.File(encoding="utf-8-sig"))
@click.option("--ids", is_flag=True, help="Print the token ids, as a JSON array. Needs --tokenizer.")
@with_settings(_SETTINGS)
def command(settings: Settings, file: TextIO, ids: bool) -> None:
    """Print the prompt that the chat request in FILE becomes; - reads standard input.

    The repairs that were made go to standard error. With --tokenizer, token ids that the request sends back
    are kept, as under --mode tokens.
    """
    try:
        request, encoder = chat.decode(jsontext.loads(file.read()))
    except ValueError as error:
        raise SetupError(f"The request is not JSON in UTF-8: {error}") from None
    offline = Offline(settings)
    own = offline.settings_of(request.model)
    if not own.tokenizer and (ids or not own.chat_template):
        raise SetupError("--ids needs --tokenizer." if ids else "Give --tokenizer or --chat-template.")
    can_encode = offline.files(own.tokenizer, own.chat_template).tokenizer is not None
    in_tokens = ids or (can_encode and (own.mode == "tokens" or _has_ids(request)))
    profile, policies = offline.model(request.model, "tokens" if in_tokens else "chat")
    turn = Turn(TurnSetup(request, profile, policies), encoder)
    text, repairs = _from_ids(turn, ids) or _from_text(request, turn.conversation, profile)
    # `color` keeps click from stripping escape codes, which are the prompt's own.
    click.echo(jsontext.well_formed(text), nl=ids, color=True)
    made = ", ".join(f"{kind} ({count})" for kind, count in sorted(repairs.items()))
    click.echo(("" if ids or text.endswith("\n") else "\n") + f"Repairs: {made or 'none'}", err=True)


def _has_ids(request: ChatRequest) -> bool:
    echoes = any(isinstance(each, dict) and each.get("prompt_token_ids") for each in request.messages)
    return echoes or bool(request.required_prefix_token_ids)


def _from_ids(turn: Turn, ids: bool) -> Rendered | None:
    """Give the prompt's ids, or else their text if the request's own ids were kept in it."""
    mode = turn.token_mode
    if mode is None:
        if ids:
            raise SetupError("A request with images or audio has no ids: it takes the backend's chat route.")
        return None
    prompt = token_prompt(turn.setup, turn.setup.request, Ask(turn.conversation, range(1)), mode)
    if ids:
        return json.dumps(prompt.ids), prompt.repairs
    return (mode.tokenizer.decode(prompt.ids), prompt.repairs) if prompt.prefix == "kept" else None


def _from_text(request: ChatRequest, conversation: Conversation, profile: Profile) -> Rendered:
    if profile.template is None:
        raise SetupError("The tokenizer has no chat template: give --chat-template.")
    conversation = fit_to_template(conversation, profile)
    try:
        text = profile.template.render(
            conversation,
            add_generation_prompt=request.add_generation_prompt is not False,
            continue_final_message=bool(request.continue_final_message),
            documents=request.documents,
        )
    except TemplateError as error:
        raise SetupError(f"The chat template refused the request: {error}") from None
    return text, conversation.repairs
