import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from gateway.cli.options import ALL_SETTINGS, with_settings
from gateway.config import Settings


@click.command("serve")
@with_settings(ALL_SETTINGS)
def command(settings: Settings) -> None:
    """Run the gateway in front of --backend, or on an embedded --model.

    Each flag is also a key of the --config file (with underscores) and, ports aside, a TURNGATE_* variable.
    A flag beats a variable, which beats the file.
    """
    with _without_unused_imports():
        import uvloop

        from gateway.server.app import serve

    uvloop.run(serve(settings))


@contextmanager
def _without_unused_imports() -> Iterator[None]:
    """Keep structlog from loading rich, and aiohttp from reading every CA certificate twice for its client.
    The server uses neither, and they would take a quarter of its start-up time."""
    nowhere = {"SSL_CERT_FILE": os.devnull, "SSL_CERT_DIR": os.devnull}
    before = {name: os.environ[name] for name in nowhere if name in os.environ}
    hides_rich = "rich" not in sys.modules
    os.environ.update(nowhere)
    if hides_rich:
        sys.modules["rich"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if hides_rich:
            del sys.modules["rich"]
        for name in nowhere:
            del os.environ[name]
        os.environ.update(before)
