"""What must hold for any text at all. The property tests and the fuzzer share these checks."""

import json
import re
from collections import Counter
from functools import cache

from gateway import jsontext
from gateway.parsing.choose import choose_syntax
from gateway.toolset import Toolset
from tests.support.samples import BREW, POUR, RESPONSE_TEMPLATE, THINKERS, TOOLS, WRITERS, read

WITNESS = "☃"  # part of no marker, so none may go missing
_ORDER = ("order", {"note": "a\n", "sizes": [1, 2], "shop": {"open": True}, "coupon": None})
_FAMILIES = {thinker.calls: name for name, thinker in THINKERS.items() if thinker and thinker.calls}
PAIRS = [
    *((name, None) for name in WRITERS),
    *(
        (name, name if name in THINKERS else _FAMILIES.get(name, "qwen3"))
        for name in WRITERS
        if name != "openai"
    ),
    *(("hf" if name == "hf" else None, name) for name in THINKERS),
]
SETTINGS = [{}, {"fragments": True}, {"tools": []}, {"forced": True, "named_tool": "brew"}, {"forced": True}]


@cache
def syntax_of(pair):
    return choose_syntax(*pair, response_template=RESPONSE_TEMPLATE)


@cache
def words_of(pair):
    """A well-formed turn, cut into markers and words."""
    writer, thinker = WRITERS.get(pair[0], WRITERS["hermes"]), THINKERS.get(pair[1])
    text = writer.calls(BREW, _ORDER, POUR)
    return re.findall(r"<[^<>]*>|\w+|.", thinker.turn("Hm.", text) if thinker else text, re.DOTALL)


@cache
def spare_words(pair):
    noise = [WITNESS, "\n", " ", "\\", '"', "'", "<", "{", "}", "[", "]", ";", "`", "$", "\ud83c"]
    return [*noise, *dict.fromkeys(words_of(pair)), *syntax_of(pair).end_tokens]


def check(pair, text, sizes, cut, settings):
    syntax = syntax_of(pair)
    whole = read(syntax, text, cut=cut, **settings)

    pieces, position = [], 0
    while position < len(text):
        size = sizes[len(pieces) % len(sizes)]
        pieces.append(text[position : position + size])
        position += size
    assert vars(read(syntax, pieces, cut=cut, **settings)) == vars(whole), "a split changed the result"

    for (name, arguments), fragments in zip(whole.calls, whole.fragments, strict=True):
        written = jsontext.dumps_arguments(arguments)
        assert isinstance(json.loads(written), dict)
        if fragments:
            added_up = Toolset(TOOLS).typed(name, jsontext.loads(fragments))
            assert jsontext.dumps_arguments(added_up) == written, "fragments do not add up"

    has_headers = (
        any(found and found.layout for found in (syntax.tools, syntax.reasoning)) and pair[0] != "hf"
    )
    if not whole.calls and not has_headers:
        kept = Counter(whole.reasoning + whole.content)
        if syntax.reasoning is None and pair[0] != "hf":
            lost = text.removeprefix(whole.content)
            assert lost in ("", *syntax.end_tokens), "text was lost"
        elif not re.search(r"</co:|think:", text):  # these markers hold free text
            assert kept[WITNESS] == text.count(WITNESS), "text was lost"
