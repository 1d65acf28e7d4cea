"""What turngate costs, beside a bare relay and other proxies: `python -m benchmarks.proxy`.

The proxy has one core, and the backend and the clients share another. Every load is bounded.
"""

import argparse
import asyncio
import os
import resource
import shlex
import statistics
import subprocess
import tempfile
import time
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import uvloop

from benchmarks.proxy import chart, traffic
from benchmarks.proxy.proxies import COMMANDS, CORES, PEERS, SERVE, started
from benchmarks.proxy.traffic import CHAT, agent_turn, chat_body, connection
from tests.support.gateway import TURNGATE
from tests.support.models import write_tokenizer

STREAM = chat_body(stream=True)
# Tokens in a reply, seconds between them, connections, requests on each, and the request.
LOADS = {
    "paced": (100, 0.02, 64, 1, STREAM),
    "backlog": (2000, 0, 4, 2, STREAM),
    "small": (20, 0, 8, 50, chat_body(stream=False)),
    "agent": (20, 0, 2, 20, chat_body(stream=False, turns=100)),
}
ROUND_SECONDS = 300


async def cost(backend, proxy, tokens, tick, connections, repeats, body, path=CHAT):
    """Microseconds of CPU for each token of a stream, or for each whole request."""

    async def client():
        async with connection(proxy.port) as ask:
            return [await ask(body, path) for _ in range(repeats)][-1]

    said = [agent_turn(tokens) for _ in range(connections * repeats)]
    backend.say_in_turn(said, tick)
    before = proxy.cpu_seconds()
    replies = await asyncio.wait_for(asyncio.gather(*(client() for _ in range(connections))), ROUND_SECONDS)
    spent = proxy.cpu_seconds() - before
    for reply in replies:
        assert b"write" in reply, f"{proxy.name} lost output"
        assert not tick or reply.count(b"data:") > tokens * 0.4, f"{proxy.name} held tokens back"
        assert not proxy.name.startswith(("turngate", "armed")) or b"think>" not in reply, (
            "turngate did not parse"
        )
    return spent * 1e6 / (connections * repeats * (len(said[0]) if b'"stream":true' in body else 1))


async def best(rounds, runs):
    """The runs take turns, so that noise hits them alike."""
    results = [{name: await run() for name, run in runs.items()} for _ in range(rounds)]
    return {name: min(result[name] for result in results) for name in runs}


def row(label, cells):
    print(f"{label:24}" + "".join(f"{cell:>20}" for cell in cells), flush=True)


async def peers(backend, options):
    commands = COMMANDS | dict(
        peer.split("=", 1) if "=" in peer else (peer, PEERS[peer]) for peer in options.peer
    )
    async with AsyncExitStack() as stack:
        proxies = [await stack.enter_async_context(started(*entry, backend)) for entry in commands.items()]
        row("CPU, µs (ratio)", commands)
        ratios = {}
        for load, shape in LOADS.items():
            runs = {proxy.name: partial(cost, backend, proxy, *shape) for proxy in proxies}
            costs = await best(options.rounds, runs)
            ratios[load] = {name: spent / costs["relay"] for name, spent in costs.items()}
            row(load, [f"{costs[name]:.1f} ({ratio:.2f})" for name, ratio in ratios[load].items()])
        row("memory, MiB", [f"{proxy.memory_bytes() / 2**20:.0f}" for proxy in proxies])
    if options.chart:
        options.chart.write_text(chart.svg(ratios))


async def streams(backend, options):
    """The tick grows with the streams, so that the backend's own core keeps up."""
    row("Streams at once", ("relay, µs a token", "turngate", "KiB a stream"))
    async with (
        started("relay", COMMANDS["relay"], backend) as relay,
        started("turngate", COMMANDS["turngate"], backend) as turngate,
    ):
        peak = idle = turngate.memory_bytes()
        for count in (10, 100, 1000):
            shape = (100, max(0.02, count / 10_000), count, 1, STREAM)
            runs = {proxy.name: partial(cost, backend, proxy, *shape) for proxy in (relay, turngate)}
            running = asyncio.create_task(best(options.rounds, runs))
            while not (await asyncio.wait([running], timeout=0.5))[0]:
                peak = max(peak, turngate.memory_bytes())
            base, spent = running.result().values()
            memory = f"{(peak - idle) / count / 1024:.0f}" if count >= 100 else ""
            row(str(count), (f"{base:.1f}", f"{spent:.1f} ({spent / base:.2f})", memory))


async def routes(backend, options):
    row("Route", ("µs a paced token", "ratio to chat"))
    with tempfile.TemporaryDirectory() as folder:
        in_token_mode = (
            f"{COMMANDS['turngate']} --mode tokens --tokenizer {shlex.quote(write_tokenizer(Path(folder)))}"
        )
        async with (
            started("turngate", COMMANDS["turngate"], backend) as chat,
            started("turngate, token mode", in_token_mode, backend) as tokens,
        ):
            paced = LOADS["paced"]
            runs = {
                "chat": lambda: cost(backend, chat, *paced),
                "token mode": lambda: cost(backend, tokens, *paced),
                "responses": lambda: cost(
                    backend, chat, *paced[:-1], traffic.responses_body(), "/v1/responses"
                ),
                "messages": lambda: cost(backend, chat, *paced[:-1], traffic.messages_body(), "/v1/messages"),
            }
            costs = await best(options.rounds, runs)
    for name, spent in costs.items():
        row(name, (f"{spent:.1f}", f"{spent / costs['chat']:.2f}"))


async def delays_through(port, large=None, *, streams=16, replies=25):
    """Milliseconds from request to first token, and that each later token took to arrive.

    `large` is the body of a request that is sent once a second meanwhile.
    """
    first, later = [], []

    async def client(number):
        await asyncio.sleep(number * 0.5 / streams)
        async with connection(port) as ask:
            for _ in range(replies):
                arrivals, asked = [], time.perf_counter()
                await ask(
                    STREAM, on_data=lambda data, seen=arrivals: seen.append((time.perf_counter(), data))
                )
                stamps = [
                    (at, float(sent)) for at, data in arrivals for sent in traffic.STAMPED.findall(data)
                ]
                first.append((stamps[0][0] - asked) * 1000)
                later.extend((at - sent) * 1000 for at, sent in stamps[1:])

    async with asyncio.timeout(ROUND_SECONDS), traffic.sent_each_second(port, large):
        await asyncio.gather(*map(client, range(streams)))
    return [quantile for values in (first, later) for quantile in statistics.quantiles(values, n=100)[49::49]]


async def delay(backend, _):
    row("Added delay, ms", ("first, median", "first, 99%", "later, median", "later, 99%"))
    backend.say(traffic.stamped(20), 0.02)
    bodies = {
        "": None,
        ", 10 MB history": chat_body(stream=False, turns=2500),
        ", 30 MiB integers": traffic.numbers_body("7"),
        ", 30 MiB fractions": traffic.numbers_body("0.25"),
    }
    direct = await delays_through(backend.port)
    for label, body in bodies.items():
        for name in ("relay", "armed"):
            async with started(name, COMMANDS[name], backend) as proxy:
                through = await delays_through(proxy.port, body)
            row(name + label, [f"{value - base:.1f}" for value, base in zip(through, direct, strict=True)])


async def capacity(backend, _):
    """More and more streams of 50 tokens a second, until the guard's process falls behind."""
    row("Streams", ("tokens a second", "of a core", "added ms, median", "added ms, 99%"))
    backend.say(traffic.stamped(200), 0.02)
    async with started("armed", COMMANDS["armed"], backend) as proxy:
        for count in (50, 100, 200, 300, 400, 600, 800):
            direct = await delays_through(backend.port, streams=count, replies=2)
            before, began = proxy.cpu_seconds(), time.perf_counter()
            through = await delays_through(proxy.port, streams=count, replies=2)
            seconds = time.perf_counter() - began
            busy = (proxy.cpu_seconds() - before) / seconds
            added = [f"{value - base:.1f}" for value, base in zip(through[2:], direct[2:], strict=True)]
            row(str(count), [f"{count * 400 / seconds:.0f}", f"{busy:.2f}", *added])


async def workers(backend, options):
    """One worker beside two: CPU and memory on one core, and then real time with all cores.

    A token costs less in a larger batch. So each worker gets the whole load, and then its share of it.
    The figures are medians, since these differences are smaller than those between two best rounds.
    """
    commands = {count: f"{COMMANDS['armed']} --workers {count}" for count in (1, 2)}
    row("Workers", ("1", "2", "ratio"))

    async def compare(label, flags, measure, cores=CORES[:1]):
        async with AsyncExitStack() as stack:
            runs = {}
            for count, command in commands.items():
                starting = started("armed", f"{command} {flags}", backend, cores)
                runs[count] = partial(measure, await stack.enter_async_context(starting), count)
            pairs = [(await runs[1](), await runs[2]()) for _ in range(3 * options.rounds)]
        one, two = map(statistics.median, zip(*pairs, strict=True))
        ratio = statistics.median(second / first for first, second in pairs)
        row(label, (f"{one:.3g}", f"{two:.3g}", f"{ratio:.2f}"))

    async def token_cost(load, for_each, proxy, count):
        tokens, tick, connections, _, body = LOADS[load]
        repeats = 1 if tick else 10  # a short backlog would measure how each process warms its caches
        return await cost(
            backend, proxy, tokens, tick, connections * (count if for_each else 1), repeats, body
        )

    async def memory(proxy, _):
        await cost(backend, proxy, *LOADS["small"])
        return proxy.memory_bytes() / 2**20

    for load in ("paced", "backlog"):
        await compare(f"µs, {load} for each", "", partial(token_cost, load, True))
        await compare(f"µs, {load} divided", "", partial(token_cost, load, False))
    await compare("MiB", "", memory)
    os.sched_setaffinity(0, CORES)
    small_requests = partial(time_for_each, backend, lambda: LOADS["small"][-1], 400)
    await compare("ms a small request", "", small_requests, CORES)
    with tempfile.TemporaryDirectory() as folder:
        in_token_mode = f"--mode tokens --tokenizer {shlex.quote(write_tokenizer(Path(folder)))}"
        new_prompts = partial(time_for_each, backend, partial(traffic.long_prompt_body, 4000), 10)
        await compare("ms a new long prompt", in_token_mode, new_prompts, CORES)
    os.sched_setaffinity(0, CORES[-1:])


async def time_for_each(backend, make_body, repeats, proxy, _workers, connections=16):
    """Milliseconds of real time for each request, from a router's kept-alive connections."""

    async def client(bodies):
        async with connection(proxy.port) as ask:
            for body in bodies:
                await ask(body)

    backend.say(agent_turn(20), tick=0)
    bodies = [[make_body() for _ in range(repeats)] for _ in range(connections)]
    began = time.perf_counter()
    await asyncio.wait_for(asyncio.gather(*map(client, bodies)), ROUND_SECONDS)
    return (time.perf_counter() - began) * 1000 / (connections * repeats)


async def start(backend, options):
    async def first_reply(command):
        async with started("turngate", command, backend) as proxy:
            return proxy.start_seconds

    async def run(*arguments):
        began = time.perf_counter()
        await asyncio.to_thread(subprocess.run, arguments, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began

    runs = {
        "relay, first reply": lambda: first_reply(COMMANDS["relay"]),
        "serve, first reply": lambda: first_reply(SERVE),
        "with parsers and policy": lambda: first_reply(COMMANDS["turngate"]),
        "python alone": lambda: run(TURNGATE[0], "-c", ""),
        "--help": lambda: run(*TURNGATE, "--help"),
    }
    row("Start", ["seconds"])
    for name, seconds in (await best(options.rounds, runs)).items():
        row(name, [f"{seconds:.2f}"])


PARTS = {part.__name__: part for part in (peers, streams, routes, delay, capacity, workers, start)}


async def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--part", action="append", choices=PARTS, help="only these; repeatable")
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        help=f"{', '.join(PEERS)}, or NAME='COMMAND {{port}} {{backend}}'; repeatable",
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="write the peers' ratios to this SVG file")
    options = parser.parse_args()
    os.sched_setaffinity(0, CORES[-1:])
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for name in options.part or PARTS:
        async with traffic.Backend().serving() as backend:
            await PARTS[name](backend, options)
        print()


if __name__ == "__main__":
    uvloop.run(main())
