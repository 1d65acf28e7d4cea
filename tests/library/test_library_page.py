import doctest
from pathlib import Path

import gateway

PAGE = Path(__file__).parents[2] / "docs" / "library.md"


def test_the_examples_run():
    result = doctest.testfile(str(PAGE), module_relative=False, encoding="utf-8")
    assert (result.failed, result.attempted > 0) == (0, True)


def test_every_exported_name_is_described():
    page = PAGE.read_text(encoding="utf-8")
    assert [name for name in gateway.__all__ if name not in page] == []
