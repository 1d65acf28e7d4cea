"""Whether parsing time per token is flat as the output grows, for each grammar and kind of output.

    python -m benchmarks.parsing [TOOL_PARSER...]

A token is four characters, fed one at a time. Times are of the processor, and the best of several runs.
Exits with 1 if a token of the longest output costs more than twice one of the shortest.
"""

import sys
import time

from gateway.parsing.engine import OutputParser
from gateway.parsing.markers import spelled
from gateway.parsing.reading import Expectation
from gateway.toolset import Toolset
from tests.support.invariants import syntax_of
from tests.support.samples import BREW, TOOLS, WRITERS

GRAMMARS = "hermes granite llama3_json kimi_k2 qwen3_coder glm47 minimax_m3 pythonic gemma4 openai hf"
RUNS = {1_000: 9, 10_000: 2, 100_000: 1}
TOKEN = 4
FLAT = 2
PROSE = 'The kettle\'s on, and "tea" (if a < b) follows.\n'


def repeated(unit, size):
    return unit * (size // len(unit) + 1)


def look_alikes(name):
    """Markers that break off, and whole openers that no call follows."""
    writer = WRITERS[name]
    markers = [spelled(marker) for marker in syntax_of((name, None)).tools.openers.markers]
    markers = markers or [writer.calls(BREW)[:10]]
    return "".join(f"{marker[:-1]} {marker}? {marker[:2]}" for marker in markers)


def outputs(name, size):
    writer = WRITERS[name]
    return {
        "text": writer.turn(repeated(PROSE, size)),
        "long argument": writer.calls(("brew", {"tea": repeated(PROSE, size)})),
        "many calls": writer.calls(*[BREW] * (size // len(writer.call(*BREW)) + 1)),
        "look-alikes": writer.turn(repeated(look_alikes(name), size)),
    }


def microseconds_per_token(name, text):
    tokens = [text[start : start + TOKEN] for start in range(0, len(text), TOKEN)]
    parser = OutputParser(syntax_of((name, None)), Expectation(Toolset(TOOLS)))
    began = time.process_time()
    for token in tokens:
        parser.feed(token)
    parser.finish()
    return (time.process_time() - began) / len(tokens) * 1e6


def main():
    print(f"{'µs per token':26}", *(f"{count:>8,}" for count in RUNS), "   ratio")
    worst = 0
    for name in sys.argv[1:] or GRAMMARS.split():
        texts = {count: outputs(name, count * TOKEN) for count in RUNS}
        for kind in texts[min(RUNS)]:
            costs = [
                min(microseconds_per_token(name, texts[count][kind]) for _ in range(runs))
                for count, runs in RUNS.items()
            ]
            worst = max(worst, costs[-1] / costs[0])
            print(f"{name:12}{kind:14}", *(f"{cost:8.2f}" for cost in costs), f"{costs[-1] / costs[0]:8.2f}")
    print(f"The worst ratio is {worst:.2f}.")
    return int(worst > FLAT)


if __name__ == "__main__":
    sys.exit(main())
