"""Only what was meant as a key is one."""

import pytest

from gateway.config.load import load_settings
from gateway.errors import SetupError

both_key_files = pytest.mark.parametrize("field", ["api_key_file", "backend_api_key_file"])


@pytest.fixture
def saved(tmp_path):
    def save(text, **options):
        (tmp_path / "file").write_text(text, **options)
        return str(tmp_path / "file")

    return save


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_comments_are_no_keys(saved, newline):
    text = "# team keys\n#revoked\n\n  # also-revoked\n one\t# Ops\n\ufefft#wo\n"
    path = saved(text, encoding="utf-8-sig", newline=newline)
    settings = load_settings({"api_key_file": path, "backend_api_key_file": path})
    assert (settings.api_key, settings.backend_api_key) == (("one", "t#wo"), "one")


@both_key_files
@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("one\nops PLANTED\n", ":2: has several words"),
        ("// PLANTED\n", ":1: has several words"),
        ("Bearer\xa0PLANTED", ":1: has several words"),
        ("PLANTED\u200b\n", ":1: the key has an invisible"),
        ("# PLANTED\n", "holds no key"),
    ],
)
def test_a_line_that_is_not_one_key_is_refused_unquoted(saved, field, text, problem):
    with pytest.raises(SetupError, match=problem) as refusal:
        load_settings({field: saved(text)})
    assert "PLANTED" not in str(refusal.value)


@pytest.mark.parametrize("key", ["1234.50", "1_000", "+12", "1.0e+3", "0x1F", "12:30.5", ".inf", "a$b(c)"])
def test_a_key_is_kept_as_it_was_written(saved, monkeypatch, key):
    settings = load_settings({}, saved(f"api_key:\n  - {key}\nbackend_api_key: {key}\n"))
    assert (settings.api_key, settings.backend_api_key) == ((key,), key)
    settings = load_settings({}, saved(f"clients:\n  job:\n    api_key: {key}\n"))
    assert settings.clients["job"].api_key == (key,)
    monkeypatch.setenv("TURNGATE_API_KEY", f"[{key}]")
    assert load_settings({}).api_key == (key,)


@pytest.mark.parametrize("key", ["${KEY}", "${KEY:-x}", "sk-${KEY}", "$(KEY)", "$API_KEY", "{{.Values.key}}"])
def test_a_placeholder_is_refused_wherever_it_stands(saved, key):
    with pytest.raises(SetupError, match=r"api_key: .*placeholder"):
        load_settings({}, saved(f"api_key: '{key}'"))
    with pytest.raises(SetupError, match=r"--api-key: .*placeholder"):
        load_settings({"api_key": ["good", key]})
    with pytest.raises(SetupError, match=r"file: .*placeholder"):
        load_settings({"api_key_file": saved(key)})
