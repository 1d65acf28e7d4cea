import pytest
import uvloop

from tests.support.faults import token_settings


def pytest_asyncio_loop_factories():
    """The loop that `turngate serve` runs on. Its transports differ from asyncio's."""
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(params=["chat", "tokens"])
def mode(request, tmp_path):
    """The settings of each mode."""
    return token_settings(tmp_path) if request.param == "tokens" else {}
