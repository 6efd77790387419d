"""The real app in a 120x40 pseudo-terminal, beside an empty Textual app. Linux only: it reads /proc."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import cycle
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.measure import duration, megabytes, percentile, print_table
from hermes_tui.api.archive import Archive
from hermes_tui.api.listing import list_conversations
from hermes_tui.api.results import ListRequest
from hermes_tui.api.search import Searcher
from hermes_tui.config.profiles import Profile
from hermes_tui.query.language import parse_query
from hermes_tui.text.figures import compact
from tests.support.commands import PROGRAM
from tests.support.model_server import ModelServer, Step
from tests.support.terminal import Terminal

EMPTY_APP = """
from textual.app import App
from textual.widgets import Static
class Empty(App):
    def compose(self):
        yield Static("ready")
Empty().run()
"""
ESCAPE, PAGE_DOWN, QUIT = "\x1b", "\x1b[6~", "\x11"
LONG_ONE = 'title:"the long one" '
QUERIES = ("docker deploy", "数据库", "the config error", "饕餮", "timeout source:cli")
REPLY = "A paragraph with **bold** text and `code`.\n\n```python\ndef f(x):\n    return x + 1\n```\n\n" * 120
A_COMMON_WORD = "server"
STARTS = 21
A_COST = " $0."
"""Only a drawn row holds this."""
Row = tuple[str, str, str]


def _until(terminal: Terminal, marker: str, since: int = 0) -> float:
    deadline = time.monotonic() + 120
    while marker.encode() not in terminal.output[since:]:
        if time.monotonic() > deadline:
            raise RuntimeError(f"{marker!r} never appeared:\n{terminal.text()}")
        terminal.read(1)
    return time.perf_counter()


def _latency(terminal: Terminal, keys: str, marker: str = "\x1b", pause: float = 0.12) -> float:
    """From the key to the first frame after it, or to the frame that holds `marker`."""
    terminal.settle(pause)
    since, start = len(terminal.output), time.perf_counter()
    terminal.send(keys)
    return _until(terminal, marker, since) - start


def _press(terminal: Terminal, *keys: str) -> None:
    for key in keys:
        terminal.send(key)
        terminal.settle(0.5)


def _pasted(text: str) -> str:
    return f"\x1b[200~{text}\x1b[201~"


def first_frame(command: list[str], marker: str, environment: dict[str, str]) -> float:
    with Terminal(command, environment=environment) as terminal:
        return _until(terminal, marker) - terminal.started


def _starts(environment: dict[str, str]) -> Iterator[Row]:
    empty, first, cold, warm = [], [], [], []
    for _round in range(STARTS):
        empty.append(first_frame([sys.executable, "-c", EMPTY_APP], "ready", environment))
        warm.append(first_frame(PROGRAM, A_COST, environment))
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
            cold.append(first_frame(PROGRAM, A_COST, {**environment, "XDG_CACHE_HOME": cache}))
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as new:
            folders = {"XDG_CACHE_HOME": f"{new}/cache", "XDG_DATA_HOME": f"{new}/data"}
            first.append(first_frame(PROGRAM, A_COST, environment | folders))
    baseline = statistics.median(empty)
    for name, times in (("with an index", warm), ("with an empty archive", first), ("with no index", cold)):
        # Round by round, because the machine's speed drifts.
        factor = statistics.median(ours / theirs for ours, theirs in zip(times, empty, strict=True))
        beside = f"{factor:.2f}× {duration(baseline)}"
        yield f"Start to a usable list, {name}", duration(statistics.median(times)), beside


def _p95(name: str, terminal: Terminal, key: str, times: int, room: int = 1000) -> Row:
    """Time a key that moves down. After `room` presses it goes to the top, since at the end nothing is drawn."""
    seconds = []
    for count in range(times):
        _press(terminal, *["g"] * (count % room == 0))
        seconds.append(_latency(terminal, key))
    return f"{name}, p95", duration(percentile(seconds, 0.95)), f"median {duration(statistics.median(seconds))}"


def _open_long_one(terminal: Terminal, home: Path, words: str) -> float:
    """From moving the cursor onto it, in a list of two, to its transcript on the screen."""
    with _archive(home) as archive:
        archive.refresh()
        long_one = archive.find("the long one")[0].conversation
        other = max(Searcher(archive).find(parse_query(A_COMMON_WORD)).matches, key=lambda match: match.last_active)
    _press(terminal, ESCAPE, ESCAPE, ESCAPE, "/", _pasted(f"{words} id:{other.id},{long_one.id} "), ESCAPE)
    _press(terminal, *(["b"] if words else []))
    times = []
    for _round in range(5):
        _press(terminal, "g")
        times.append(_latency(terminal, "G", f"{compact(long_one.usage_total.tokens)} tokens"))
    return statistics.median(times)


def _archive(home: Path) -> closing[Archive]:
    return closing(Archive(Profile("default", home / "state.db", "hermes")))


def _browsing(home: Path, environment: dict[str, str]) -> Iterator[Row]:
    with _archive(home) as archive:
        listed = list_conversations([archive], ListRequest()).found
        messages = archive.find("the long one")[0].conversation.size
    with Terminal(PROGRAM, environment=environment) as terminal:
        terminal.wait_for("cron", 120)
        terminal.settle(2)
        yield "Open the stats screen, the first time", duration(_latency(terminal, "s", "Total")), ""
        _press(terminal, ESCAPE)
        yield _p95("Down in the list", terminal, "j", 80, listed - 1)
        yield _p95("Page down in the list", terminal, PAGE_DOWN, 40, max(1, listed // 40))
        yield "Open the stats screen after that", duration(_latency(terminal, "s", "Total")), ""
        _press(terminal, ESCAPE)
        yield "Open the long one at its end", duration(_open_long_one(terminal, home, "")), ""
        yield "Open the long one at a hit", duration(_open_long_one(terminal, home, A_COMMON_WORD)), ""
        _press(terminal, "\r", "g")
        yield _p95("Down in the reader", terminal, "j", 80)
        yield _p95("Page down in the reader", terminal, PAGE_DOWN, 40, messages // 25)
        _press(terminal, ESCAPE, ESCAPE, "/", *QUERIES[0], ESCAPE)
        process = Path(f"/proc/{terminal.process.pid}")
        resident = int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        yield "Memory after all that and a typed search", megabytes(resident), ""

        def used() -> float:
            return sum(map(int, (process / "stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")

        terminal.settle(3)
        before = used()
        time.sleep(10)
        yield "Idle, share of a core", f"{(used() - before) / 10:.1%}", ""


def _unfolding(home: Path, environment: dict[str, str]) -> Row:
    with _archive(home) as archive:
        conversation = archive.find("the long one")[0].conversation
        sql = "SELECT id FROM messages WHERE session_id = ? ORDER BY length(content) DESC LIMIT 1"
        ((largest,),) = archive.store.database.query(sql, [conversation.id])
        archive.notes.put("position", conversation.id, [largest, 0, 0])
        with Terminal([*PROGRAM, conversation.id], environment=environment) as terminal:
            terminal.wait_for("tokens")
            seconds = _latency(terminal, "\r", "▾", pause=2)
        archive.notes.put("position", conversation.id, None)
    return "Unfold its largest result", duration(seconds), ""


@contextmanager
def _probed(environment: dict[str, str], notes: dict[str, list]) -> Iterator[Terminal]:
    with tempfile.TemporaryDirectory() as folder:
        log, variables = Path(folder, "log"), {**environment, "PYTHONPATH": str(Path(__file__).parents[1])}
        with Terminal(
            [sys.executable, "-m", "benchmarks.probe", log], environment=variables, folder=folder
        ) as terminal:
            terminal.wait_for("cron", 120)
            yield terminal
            terminal.send(QUIT)
            terminal.wait_for_exit()
        notes.update(json.loads(log.read_text()))


def _stall(name: str, notes: dict[str, list], start: float, end: float) -> Row:
    lags = [lag for moment, lag in notes["lags"] if start <= moment <= end]
    return f"Longest stall while {name}", duration(max(lags)), f"p99 {duration(percentile(lags, 0.99))}"


def _working(home: Path, environment: dict[str, str]) -> Iterator[Row]:
    notes: dict[str, list] = {}
    typed = []
    with ModelServer() as server, _probed(environment, notes) as terminal:
        terminal.settle(2)
        for query in QUERIES:
            _press(terminal, ESCAPE, ESCAPE, "/")
            for length in range(1, len(query) + 1):
                typed.append((time.monotonic(), query[:length]))
                terminal.send(query[length - 1])
                terminal.settle(0.25)
        _press(terminal, ESCAPE, ESCAPE, "/", _pasted(LONG_ONE), "\r", "e")
        exporting = time.monotonic()
        terminal.send("\r")
        terminal.wait_for("Exported to")
        exported = time.monotonic()
        server.configure(home)
        server.script = [Step(REPLY + "FINISHED")]
        _press(terminal, ESCAPE, "\x0e")
        terminal.wait_for("test-model")
        _press(terminal, "go")
        terminal.settle(3)
        streaming = time.monotonic()
        terminal.send("\r")
        terminal.wait_for("FINISHED")
        terminal.settle(1)
        streamed = time.monotonic()
    # A letter that does not change the query draws no list. One that the next overtakes counts until any list is drawn.
    seconds = [
        next(shown - at for shown in notes["lists"] if shown > at)
        for at, text in typed
        if parse_query(text, typing=True) != parse_query(text[:-1], typing=True)
    ]
    yield (
        "Search keystroke to first page, p95",
        duration(percentile(seconds, 0.95)),
        f"median {duration(statistics.median(seconds))}",
    )
    yield _stall("exporting", notes, exporting, exported)
    yield _stall("streaming", notes, streaming, streamed)


def _indexing(environment: dict[str, str]) -> Row:
    notes: dict[str, list] = {}
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache,
        _probed({**environment, "XDG_CACHE_HOME": cache}, notes) as terminal,
    ):
        start, keys = time.monotonic(), cycle("j" * 10 + "k" * 10)
        while time.monotonic() - start < 10:
            _latency(terminal, next(keys))
        end = time.monotonic()
    return _stall("indexing", notes, start, end)


def rows(bench: Bench) -> Iterator[Row]:
    home, environment = bench.home, bench.environment
    subprocess.run([*PROGRAM, "index"], env=environment, check=True, capture_output=True)
    yield from _starts(environment)
    yield from _browsing(home, environment)
    yield _unfolding(home, environment)
    yield _indexing(environment)
    yield from _working(home, environment)


def main(bench: Bench) -> None:
    print_table("The app", ["", "Measured", "Beside"], rows(bench))
