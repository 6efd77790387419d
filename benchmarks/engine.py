"""What the built-in engine adds to a turn: `python -m benchmarks.engine`. The model is a scripted one on loopback."""

import asyncio
import http.client
import json
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.measure import duration
from hermes_tui.agent.builtin.wire.client import WIRES, Client
from hermes_tui.agent.builtin.wire.protocol import ModelReply
from hermes_tui.agent.request import Request, load_target
from hermes_tui.agent.sending import Engines
from hermes_tui.api.append import HermesAppender
from hermes_tui.api.archive import Archive
from hermes_tui.config.endpoints import Provider
from hermes_tui.config.profiles import Profile
from hermes_tui.config.settings import ProviderSettings, Settings
from hermes_tui.model.records import Row
from hermes_tui.model.runs import Charge, NewSession
from hermes_tui.model.usage import Usage
from hermes_tui.readers.hermes.own_profiles import prepare_own_database
from tests.support.model_server import ModelServer, Step

REPEATS = 15
TURN = [Row(0, "user", "上个月的发票 " + "question " * 15), Row(0, "assistant", "an answer " * 40)]
DELTA = "an answer " * 10
CHARGE = Charge(Usage(400, 50, 600, api_calls=1), "model", "custom", "")


class _Silent:
    def emit(self, event):
        pass

    async def ask(self, question):
        return question.unattended


def _conversation(archive, name, messages):
    HermesAppender(archive).start(NewSession(name, "cli", "model", "Be brief."), TURN * (messages // 2))
    return name


async def _until_request(archive, server, session):
    """Seconds from `Engines.run` to the request's arrival, and the same for a bare POST of that body."""
    arrivals, engine, bare = [], [], []

    def receive(body, headers, protocol):  # Without the server's checks, whose time is not the engine's.
        arrivals.append((time.perf_counter(), body))
        return Step("ok"), len(arrivals)

    server.receive = receive
    engines = Engines(archive, Settings(provider=ProviderSettings(server.url, "model", context_length=10**7)))
    await engines.warm("builtin")
    for _repeat in range(REPEATS):
        start = time.perf_counter()
        ended = await engines.run(Request(session, "And then?"), "builtin", _Silent())
        if ended.outcome != "delivered":
            raise RuntimeError(ended.reason)
        engine.append(arrivals[-1][0] - start)
        start = time.perf_counter()
        with closing(http.client.HTTPConnection(urlsplit(server.url).netloc)) as connection:
            connection.request("POST", "/v1/chat/completions", json.dumps(arrivals[-1][1]))
            connection.getresponse().read()
        bare.append(arrivals[-1][0] - start)
    await engines.close()
    return engine[0], statistics.median(engine), statistics.median(bare)


async def _collecting(server, protocol, deltas):
    """CPU seconds to gather a reply of that many deltas, each of 100 characters. The server's thread is left out."""
    kind = {
        "chat": {"choices": [{"delta": {"content": DELTA}}]},
        "messages": {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": DELTA}},
        "responses": {"type": "response.output_text.delta", "delta": DELTA},
    }
    end = {
        "chat": {"choices": [{"delta": {}, "finish_reason": "stop"}]},
        "messages": {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
        "responses": {"type": "response.completed", "response": {}},
    }
    client = Client(Provider("custom", "model", server.url, protocol))
    for count in (1, deltas):  # The first builds the SDK's types.
        server.receive = lambda *request, count=count: (Step(chunks=[*[kind[protocol]] * count, end[protocol]]), 1)
        start, reply = time.thread_time(), ModelReply()
        await client.stream({"model": "model"}, reply)
    seconds = time.thread_time() - start
    await client.close()
    if len(reply.text) != deltas * len(DELTA):
        raise RuntimeError("text was lost")
    return seconds


def _storing(archive, sessions):
    """Median seconds to store an input and its reply in each session, measured in turn."""
    writer, seconds = HermesAppender(archive), {session: [] for session in sessions}
    positions = {session: load_target(archive, Request(session)).position for session in sessions}
    for _repeat in range(REPEATS * 2):
        for session in sessions:
            start = time.perf_counter()
            position, _rows = writer.append(positions[session], TURN[:1])
            positions[session], _rows = writer.append(position, TURN[1:], CHARGE)
            seconds[session].append(time.perf_counter() - start)
    return [statistics.median(seconds[session]) for session in sessions]


def _row(name, seconds, baseline_name, baseline):
    print(f"| {name} | {duration(seconds)} | {baseline_name} | {duration(baseline)} | {seconds / baseline:.1f}× |")


def main():
    with tempfile.TemporaryDirectory() as folder, ModelServer() as server:
        database = Path(folder, "state.db")
        prepare_own_database(database)
        # As a demo profile, it keeps its notes and locks in its own folder.
        with closing(Archive(Profile("benchmark", database, "demo"))) as archive:
            print("\n### The built-in engine\n\n| | Time | Baseline | Time | Ratio |\n|---|--:|---|--:|--:|")
            for size in (20, 200, 2000):
                session = _conversation(archive, f"sending-{size}", size)
                first, median, bare = asyncio.run(_until_request(archive, server, session))
                if size == 20:
                    _row("Enter to request, first turn after warming", first, "a bare POST of the body", bare)
                _row(f"Enter to request, {size:,} messages", median, "a bare POST of the body", bare)
            small, large = _storing(archive, [_conversation(archive, f"storing-{n}", n) for n in (20, 20_000)])
            _row("Storing a turn, 20,000 messages", large, "the same at 20 messages", small)
        for protocol in WIRES:
            short, long = (asyncio.run(_collecting(server, protocol, deltas)) for deltas in (10_000, 40_000))
            _row(f"Collecting 40,000 deltas, {protocol} (CPU)", long, "10,000 deltas", short)


if __name__ == "__main__":
    main()
