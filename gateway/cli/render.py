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
from gateway.guard.rules.request_masks import mask_request
from gateway.profile import Profile
from gateway.prompt.clean import Conversation, clean
from gateway.prompt.template import TemplateError
from gateway.request import ChatRequest
from gateway.turn import Ask, TurnSetup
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

    The repairs that were made go to standard error.
    """
    try:
        request, _ = chat.decode(jsontext.loads(file.read()))
    except ValueError as error:
        raise SetupError(f"The request is not JSON in UTF-8: {error}") from None
    own = settings.for_model(request.model)
    if not own.tokenizer and (ids or not own.chat_template):
        raise SetupError("--ids needs --tokenizer." if ids else "Give --tokenizer or --chat-template.")
    offline = Offline(settings)
    can_encode = offline.files(own.tokenizer, own.chat_template).tokenizer is not None
    profile, policies = offline.model(request.model, "tokens" if ids or can_encode else "chat")
    conversation = mask_request(clean(request, own.default_chat_template_kwargs), policies).conversation
    encoded = _from_ids(request, conversation, profile, ids)
    text, repairs = encoded or _from_text(request, conversation, profile)
    # `color` keeps click from stripping escape codes, which are the prompt's own.
    click.echo(jsontext.well_formed(text), nl=ids, color=True)
    made = ", ".join(f"{kind} ({count})" for kind, count in sorted(repairs.items()))
    click.echo(("" if ids or text.endswith("\n") else "\n") + f"Repairs: {made or 'none'}", err=True)


def _from_ids(
    request: ChatRequest, conversation: Conversation, profile: Profile, ids: bool
) -> Rendered | None:
    mode = profile.token_mode
    if mode is None or (conversation.has_media and not ids):
        return None
    if conversation.has_media:
        raise SetupError("A request with images or audio has no ids: it takes the backend's chat route.")
    prompt = token_prompt(TurnSetup(request, profile), request, Ask(conversation, range(1)), mode)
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
