"""Coverage-guided fuzzing of the engine, every grammar and mending, with atheris.

    python -m stress.fuzz_parsers -max_total_time=60 -timeout=10 [--only=hermes,gemma4]

The first bytes choose the formats and settings. Each later byte is a character or one of the formats' words.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["gateway"]):
    import gateway.parsing.response_template  # noqa: F401 (the engine would import it later, uninstrumented)
    from tests.support.invariants import PAIRS, SETTINGS, check, spare_words, words_of

HEADER = 4


def run(pairs, data):
    if len(data) < HEADER:
        return
    pair = pairs[data[0] % len(pairs)]
    words = spare_words(pair)
    text = "".join(chr(byte) if byte < 128 else words[(byte - 128) % len(words)] for byte in data[HEADER:])
    arguments = (
        pair,
        text,
        [data[1] % 8 + 1, data[1] // 8 + 1],
        data[2] % 2 == 1,
        SETTINGS[data[3] % len(SETTINGS)],
    )
    try:
        check(*arguments)
    except Exception:
        print(f"check{arguments!r}", file=sys.stderr)
        raise


def main():
    only = [flag.removeprefix("--only=").split(",") for flag in sys.argv if flag.startswith("--only=")]
    pairs = [pair for pair in PAIRS if not only or {*pair} & {*only[0]}]
    with tempfile.TemporaryDirectory() as corpus:
        for number, pair in enumerate(pairs):
            turn = [128 + spare_words(pair).index(word) for word in words_of(pair)]
            Path(corpus, str(number)).write_bytes(bytes([number, 0, 0, 1, *turn]))
        atheris.Setup([*sys.argv, corpus, "-max_len=400"], lambda data: run(pairs, data))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
