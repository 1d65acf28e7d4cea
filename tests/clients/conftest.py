import pytest

from tests.clients.coding_agents import Agents


@pytest.fixture(autouse=True)
def _no_tracing(monkeypatch):
    """The frameworks would send their traces to their makers."""
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def agents(tmp_path, work):
    (tmp_path / "home").mkdir()
    return Agents(tmp_path / "home", work)
