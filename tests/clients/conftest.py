import pytest


@pytest.fixture(autouse=True)
def _no_tracing(monkeypatch):
    """The frameworks would send their traces to their makers."""
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
