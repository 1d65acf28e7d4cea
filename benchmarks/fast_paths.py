"""Whether each fast path still pays: `python -m benchmarks.fast_paths [SWITCH...]`.

Each is measured on the load that it is for, as CPU time without it over CPU time with it. Those of a turn
run without sockets, where less noise hides them. Those of the server run in a real process.
"""

import json
import os
import shlex
import sys
import time
from dataclasses import fields
from functools import partial
from unittest.mock import patch

import uvloop

from benchmarks.proxy import traffic
from benchmarks.proxy.__main__ import LOADS, best, cost
from benchmarks.proxy.proxies import COMMANDS, CORES, started
from gateway.api import chat
from gateway.cli.offline import Offline
from gateway.config import Settings
from gateway.fastpaths import FAST
from gateway.turn.job import BackendHints
from gateway.turn.plan import plan_turn
from gateway.turn.setup import TurnSetup
from gateway.turn.turn import Turn
from tests.support.backend import DONE, chunk
from tests.support.gateway import TURNGATE
from tests.support.turns import feed_exchange

ROUNDS = 15
IN_SERVER = ("small_replies",)
LOAD_OF = {"envelopes": "backlog", "usual_outputs": "small", "clean_history": "agent"}  # else paced
LOAD_OF["spelling_filter"] = "agent"
LOAD_OF |= dict.fromkeys(("joined_values", "flawless_calls", "shared_validators"), "small")
ARMED = (
    "mask_sieve",
    "sieve_automaton",
    "joined_values",
    "flawless_calls",
    "shared_validators",
)  # need more than one policy


def encoded(said, load):
    """A reply as the reads of a stream, and as one body."""
    reads = [*(chunk({"content": text}) for text in said), chunk({}, "stop"), DONE]
    whole = json.dumps({"choices": [{"message": {"content": "".join(said)}, "finish_reason": "stop"}]})
    return reads if load == "paced" else [b"".join(reads)], whole


def turn_seconds(load, policies):
    tokens, _, _, _, body = LOADS[load]
    settings = Settings(tool_call_parser="hermes", reasoning_parser="qwen3", policy=policies)
    profile, loaded = Offline(settings).model(None)
    decoded = json.loads(body)

    def run():
        replies = [encoded(traffic.agent_turn(tokens), load) for _ in range(20)]
        began = time.process_time()
        for reads, whole in replies:
            request, encoder = chat.decode(decoded)
            turn = Turn(plan_turn(TurnSetup(request, profile, loaded)), encoder)
            exchange = turn.exchange(turn.prepare(turn.next_job(), BackendHints()))
            if request.stream:
                _, error = feed_exchange(exchange, reads)
            else:
                error = exchange.end(whole.encode()).error
            assert error is None
            turn.close(turn.result())
        return time.process_time() - began

    return run


def ratio_in_turn(switch, load):
    run = turn_seconds(load, ("airline", "secrets", "strict-tools") if switch in ARMED else ("airline",))
    fast, plain = [], []
    for _ in range(ROUNDS):
        fast.append(run())
        with patch.object(FAST, switch, False):
            plain.append(run())
    return min(plain) / min(fast)


async def ratio_in_server(switch):
    program = f"from gateway.fastpaths import FAST; FAST.{switch} = False; import gateway.__main__"
    command = COMMANDS["turngate"].replace(shlex.join(TURNGATE), shlex.join([sys.executable, "-c", program]))
    async with (
        traffic.Backend().serving() as backend,
        started("turngate", COMMANDS["turngate"], backend) as fast,
        started("turngate, plain", command, backend) as plain,
    ):
        costs = await best(
            ROUNDS, {p.name: partial(cost, backend, p, *LOADS["small"]) for p in (fast, plain)}
        )
    return costs[plain.name] / costs[fast.name]


if __name__ == "__main__":
    os.sched_setaffinity(0, CORES[-1:])
    for name in sys.argv[1:] or [switch.name for switch in fields(FAST)]:
        if name in IN_SERVER:
            print(f"{name:20}{uvloop.run(ratio_in_server(name)):6.2f}  small, the whole process", flush=True)
        else:
            load = LOAD_OF.get(name, "paced")
            print(f"{name:20}{ratio_in_turn(name, load):6.2f}  {load}, the turn alone", flush=True)
