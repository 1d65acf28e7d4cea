"""`turngate connect`: the settings that point a coding agent at a running turngate."""

import asyncio
import json
import re
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass

import aiohttp
import click

from gateway import jsontext
from gateway.errors import SetupError, did_you_mean
from gateway.jsontext import Json

_TIMEOUT = aiohttp.ClientTimeout(total=30)
_MAX_OUTPUT_TOKENS = 32_000


@dataclass(frozen=True)
class Connection:
    url: str
    key: str
    model: str
    context: int

    @property
    def output(self) -> int:
        """The room that an agent is to keep for a reply. Left alone, it may keep the whole context."""
        return min(self.context // 4, _MAX_OUTPUT_TOKENS)


def _claude_code(to: Connection) -> str:
    variables = {
        "ANTHROPIC_BASE_URL": to.url,
        "ANTHROPIC_AUTH_TOKEN": to.key,
        "ANTHROPIC_API_KEY": "",  # or a key for Anthropic's own service would be sent along
        "ANTHROPIC_MODEL": to.model,
        **{f"ANTHROPIC_DEFAULT_{size}_MODEL": to.model for size in ("OPUS", "SONNET", "HAIKU")},
        "CLAUDE_CODE_SUBAGENT_MODEL": to.model,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(to.context),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(to.output),
    }
    return "\n".join(f"export {name}={shlex.quote(value)}" for name, value in variables.items())


def _codex(to: Connection) -> str:
    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)  # for printable text, TOML quotes as JSON does

    return f"""\
model = {quoted(to.model)}
model_provider = "turngate"
model_context_window = {to.context}
model_auto_compact_token_limit = {to.context - to.output}

[model_providers.turngate]
name = "turngate"
base_url = {quoted(f"{to.url}/v1")}
wire_api = "responses"
http_headers = {{ Authorization = {quoted(f"Bearer {to.key}")} }}"""


def _opencode(to: Connection) -> str:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{to.url}/v1", "apiKey": to.key},
        "models": {to.model: {"limit": {"context": to.context, "output": to.output}}},
    }
    text = json.dumps({"model": f"turngate/{to.model}", "provider": {"turngate": provider}}, indent=2)
    return re.sub(r"\{(?=env:|file:)", r"\\u007b", text)  # opencode would fill these in, even within a name


_AGENTS: dict[str, tuple[Callable[[Connection], str], str]] = {
    "claude-code": (_claude_code, 'Run these in the shell: eval "$(turngate connect claude-code)"'),
    "codex": (_codex, "Put this in ~/.codex/config.toml, with the first lines above any table."),
    "opencode": (_opencode, "Put this in opencode.json, or in the variable OPENCODE_CONFIG_CONTENT."),
}


@click.command()
@click.argument("agent", type=click.Choice(list(_AGENTS)))
@click.option("--url", default="http://127.0.0.1:8090", show_default=True, help="Where turngate runs.")
@click.option("--model", metavar="NAME", help="One of the served models. Default: the first.")
@click.option("--api-key", metavar="KEY", envvar="TURNGATE_API_KEY", show_envvar=True, help="turngate's key.")
def command(agent: str, url: str, model: str | None, api_key: str | None) -> None:
    """Print what a coding agent needs to use a running turngate. Writes no file."""
    url = url.strip().rstrip("/").removesuffix("/v1")
    if not re.match("https?://", url):
        raise SetupError(f"--url must begin with http:// or https://, and {url!r} does not.")
    # The server's variable may list several keys. Agents insist on one, even where none is needed.
    key = (api_key or "").split(",")[0].strip() or "unused"
    if not (key.isascii() and key.isprintable()):
        raise SetupError("--api-key must be printable ASCII.")
    entry = _chosen(asyncio.run(_served_models(url, key)), model)
    context = entry.get("max_model_len")
    if type(context) is not int or context < 1:
        problem = f"{url} does not know the context size of {entry['id']!r}"
        raise SetupError(f"{problem}. Start turngate with --max-model-len.")
    settings_of, advice = _AGENTS[agent]
    click.echo(settings_of(Connection(url, key, entry["id"], context)))
    if sys.stdout.isatty():
        click.echo(f"\n{advice}", err=True)


async def _served_models(url: str, key: str) -> list[Json]:
    address = f"{url}/v1/models"
    try:
        async with (
            aiohttp.ClientSession(headers={"Authorization": f"Bearer {key}"}, timeout=_TIMEOUT) as session,
            session.get(address, allow_redirects=False) as response,
        ):
            body = jsontext.loads_object(await response.read()) or {}
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        cause = str(error) or "no answer"
        raise SetupError(f"Cannot reach {url}: {cause}. Start `turngate serve`, or give --url.") from None
    if response.status in (401, 403):
        raise SetupError(f"{url} wants a valid key. Give --api-key, or set TURNGATE_API_KEY.")
    if response.status != 200:
        said = body["error"].get("message") if isinstance(body.get("error"), dict) else response.reason
        raise SetupError(f"{address} answered {response.status}: {said!r}")
    listed = body["data"] if isinstance(body.get("data"), list) else []
    entries = [entry for entry in listed if isinstance(entry, dict) and isinstance(entry.get("id"), str)]
    if not entries:
        raise SetupError(f"{address} lists no model.")
    return entries


def _chosen(entries: list[Json], name: str | None) -> Json:
    by_name = {entry["id"]: entry for entry in entries}
    name = name or entries[0]["id"]
    if name not in by_name:
        raise SetupError(f"--model: {name!r} is not served.{did_you_mean(name, by_name)}")
    if not name.isprintable():
        raise SetupError(f"The model's name, {name!r}, has a character that settings cannot hold.")
    return by_name[name]
