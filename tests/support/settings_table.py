"""The table of docs/settings.md. `python -m tests.support.settings_table` rewrites it from the settings."""

import re
from pathlib import Path

from gateway.cli.options import ALL_SETTINGS, MODEL_SETTINGS, default_of, metavar_of
from gateway.config import Settings
from gateway.config.load import flag_of

PAGE = Path(__file__).parents[2] / "docs/settings.md"


def current(page):
    rows = ["| Flag | Default | By model | Meaning |", "| --- | --- | --- | --- |"]
    for field in ALL_SETTINGS:
        flag = " ".join(filter(None, (flag_of(field), metavar_of(field)))).replace("|", "\\|")
        by_model = "yes" if field in MODEL_SETTINGS else ""
        rows.append(
            f"| `{flag}` | {default_of(field)} | {by_model} | {Settings.model_fields[field].description} |"
        )
    return re.sub(
        r"^\| Flag \|.*\n(?:\|.*\n)*", lambda _: "\n".join(rows) + "\n", page, count=1, flags=re.MULTILINE
    )


if __name__ == "__main__":
    PAGE.write_text(current(PAGE.read_text()))
