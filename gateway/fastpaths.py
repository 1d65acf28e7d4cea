"""The switches of all fast paths.

A fast path skips work and never changes a result. Its code stands beside the plain path that it shortens,
behind a test of its switch here. Tests turn each off and compare the bytes, and
`python -m benchmarks.fast_paths` shows whether it still pays. They are no settings.
"""

from dataclasses import dataclass


@dataclass(slots=True)
class FastPaths:
    envelopes: bool = True  # backends/replies: of an event like the one before, only the text is decoded
    one_token_reads: bool = True  # turn/exchange.py: a read that is one such event skips the framer too
    plain_text: bool = True  # parsing/engine.py: text in which no marker can begin skips the grammar
    usual_outputs: bool = True  # parsing/usual.py: a whole output of the usual shape skips the grammars
    mask_sieve: bool = True  # policy/masks/mask.py: one search for all masks clears text with no match near
    sieve_automaton: bool = True  # policy/masks/sieve.py: for short text, a table stands in for that search
    joined_values: bool = True  # policy/masks/values.py: a call's values are first searched as one text
    flawless_calls: bool = True  # policy/matching.py: `!valid` and the like skip CEL for a good call
    shared_validators: bool = True  # policy/cel/validity.py: requests share the validators of short schemas
    text_chunks: bool = True  # api: the bytes around a streamed text are built once
    clean_history: bool = True  # prompt/clean.py: past calls and results in the usual shape are not copied
    spelling_filter: bool = True  # prompt/special_tokens.py: text with no bracket is not searched by string
    small_replies: bool = True  # server/http/stream.py: a short reply is written without aiohttp's writer


FAST = FastPaths()
