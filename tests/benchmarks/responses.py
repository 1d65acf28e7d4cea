"""What one streamed token costs on Responses, as a ratio to chat: `python -m tests.benchmarks.responses`."""

import time

from gateway.api import chat, responses
from gateway.cli.offline import Offline
from gateway.config import Settings
from gateway.events import Content
from gateway.turn import Turn
from gateway.turn.prepare import BackendHints
from tests.support.backend import HEAD, chunk

TOKENS, ROUNDS = 2000, 60
BODIES = {
    chat: {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Go."}]},
    responses: {"model": "m", "stream": True, "input": "Go."},
}
WORDS = [f" word{number % 97}" for number in range(TOKENS)]


def encoder_alone(api, profile):
    _, encoder = api.decode(BODIES[api])
    encoder.open(HEAD, ("reasoning",))
    encoder.write(0, [Content("So")])
    steps = [[Content(word)] for word in WORDS]
    started = time.thread_time()
    for events in steps:
        encoder.write(0, events)
    return time.thread_time() - started


def whole_turn(api, profile):
    """From the backend's bytes to the client's, one token a read."""
    request, encoder = api.decode(BODIES[api])
    turn = Turn(request, profile, [], encoder)
    ask = turn.next_ask()
    turn.begin(ask, turn.prepare(ask, BackendHints()))
    reads = [chunk({"content": word}) for word in WORDS] + [chunk({}, "stop")]
    started = time.thread_time()
    for data in reads:
        turn.feed(data)
    turn.end()
    turn.close()
    assert turn.error is None
    return time.thread_time() - started


def main():
    profile, _ = Offline(Settings(tool_call_parser="hermes")).model("m")
    for measure in (encoder_alone, whole_turn):
        rounds = [[measure(api, profile) for api in BODIES] for _ in range(ROUNDS)]
        on_chat, on_responses = map(min, zip(*rounds, strict=True))
        print(
            f"{measure.__name__}: {on_responses / on_chat:.2f} times chat ({on_chat / TOKENS * 1e9:.0f} ns)"
        )


if __name__ == "__main__":
    main()
