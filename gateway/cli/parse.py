import os
import sys
from typing import BinaryIO

import click
from tqdm import tqdm

from gateway import jsontext
from gateway.api import chat
from gateway.cli.offline import Offline
from gateway.cli.options import MODEL_SETTINGS, with_settings
from gateway.config import Settings
from gateway.errors import ApiError, bad_request
from gateway.turn import Ask, BackendHints, Turn, TurnSetup

_PLACEHOLDER = [{"role": "user", "content": ""}]
_NO_PARSERS = "Warning: name the parsers, or give --tokenizer or --chat-template to find them."
_SETTINGS = tuple(field for field in MODEL_SETTINGS if field not in ("return_token_ids", "stream_arguments"))


@click.command("parse")
@click.argument("file", type=click.File("rb"))
@with_settings(_SETTINGS)
def command(settings: Settings, file: BinaryIO) -> None:
    """Parse recorded model outputs; - reads standard input.

    Each line of FILE is {"request": ..., "output": "...", "finish_reason": "stop"}, and gives one line with
    the chat completion that the server would send. A bad line is reported on standard error and skipped,
    and the exit status is then 1.

    It takes a model's settings from `serve`, but asks no model. So those that shape the backend's request,
    such as --mode, have no effect, --rescue ask only mends, and a rule's retry acts as its `then`.
    """
    offline, failures = Offline(settings), 0
    profile, _ = offline.model(None, "chat")
    both_auto = settings.tool_call_parser == settings.reasoning_parser == "auto"
    if both_auto and not (settings.models or profile.detection):
        click.echo(_NO_PARSERS, err=True)
    size = os.fstat(file.fileno()).st_size if sys.stderr.isatty() else None  # 0 for a pipe
    with tqdm(total=size or None, unit="B", unit_scale=True, disable=None, leave=False) as progress:
        for number, line in enumerate(file, 1):
            progress.update(len(line))
            line = line.removeprefix(b"\xef\xbb\xbf").strip()
            try:
                if line:
                    sys.stdout.buffer.write(_completion(line, offline) + b"\n")
            except (ApiError, ValueError) as error:
                failures += 1
                problem = error if isinstance(error, ApiError) else f"not JSON in UTF-8: {_cause(error)}"
                progress.write(f"line {number}: {problem}", file=sys.stderr)
    sys.stdout.flush()
    if failures:
        raise click.ClickException(f"{failures} bad line{'s' if failures > 1 else ''}.")


def _cause(error: ValueError) -> str:
    """The decoder's message without its line number, which counts within the one line that it got."""
    return str(error).replace("line 1 ", "")


def _completion(line: bytes, offline: Offline) -> bytes:
    """Make the completion for one line, by giving its output to a turn as a backend's whole reply."""
    record = jsontext.loads(line)
    if not isinstance(record, dict):
        raise bad_request(None, 'must be an object with "request", "output" and "finish_reason"')
    body, output = record.get("request"), record.get("output")
    finish_reason = record.get("finish_reason") or "stop"
    if not isinstance(body, dict | None):
        raise bad_request("request", "must be an object")
    for name, value in (("output", output), ("finish_reason", finish_reason)):
        if not isinstance(value, str):
            raise bad_request(name, "must be a string")
    body = body or {}
    request, encoder = chat.decode(
        body | {"messages": body.get("messages") or _PLACEHOLDER, "stream": False, "n": 1}
    )
    profile, policies = offline.model(request.model, "chat")
    turn = Turn(TurnSetup(request, profile, policies, may_ask_again=False), encoder)
    reply = jsontext.dumps({"choices": [{"message": {"content": output}, "finish_reason": finish_reason}]})
    while isinstance(step := turn.next(), Ask):
        opening = profile.openings.find(step.conversation) if profile.openings else None
        ended = turn.exchange(turn.prepare(step, BackendHints(opening))).end(reply)
        if ended.error:
            raise ended.error
    return step.data
