"""Every feature through the command line, MCP and the app, on several archives: `python -m benchmarks.scaling`."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path

from benchmarks import app
from benchmarks.bench import PROGRAM, Bench, generated_home
from benchmarks.measure import Cost, duration, megabytes, print_table, ratio, timed_process

_DESCRIPTION = "the docker build error we had last March"
_COMMANDS = (
    ("list",),
    ("list", "ran:grep"),
    ("search", "docker"),
    ("search", "饕餮"),
    ("search", "server", "error", "-timeout"),
    ("recall", _DESCRIPTION),
    ("ask", "--dry-run", _DESCRIPTION),
    ("show", "{ordinary}"),
    ("show", "{longest}"),
    ("export", "{longest}", "--force", "-o", "{scratch}/export"),
    ("stats", "--by", "day"),
    ("stats", "--by", "tool"),
    ("stats", "ran:docker"),
    ("activity",),
    ("review", "on:{day}"),
    ("review", "on:{month}"),
    ("secrets",),
    ("keep", "status"),
    ("doctor",),
)
_TOOLS: Sequence[tuple[str, Mapping[str, str]]] = (
    ("list", {}),
    ("read", {"session": "{ordinary}"}),
    ("read", {"session": "{longest}"}),
    ("search", {"query": "饕餮"}),
    ("search", {"query": "server"}),
    ("search", {"query": "server -the"}),
    ("recall", {"text": _DESCRIPTION}),
    ("activity", {}),
    ("stats", {}),
)
_REPEATED_BELOW_SECONDS = 2
_CONFIG = "model: {provider: custom, base_url: 'http://localhost/v1', default: any}"
"""A dry run needs a provider, and sends it nothing."""


def _names(bench: Bench) -> dict[str, object]:
    """Give what the commands' placeholders stand for in this archive."""
    ((longest,),) = bench.query("SELECT id FROM sessions ORDER BY message_count DESC LIMIT 1")
    ((ordinary,),) = bench.query("SELECT id FROM sessions ORDER BY abs(message_count - 40) LIMIT 1")
    ((newest,),) = bench.query("SELECT max(started_at) FROM sessions")
    day = date.fromtimestamp(newest)
    month = f"{day.replace(day=1) - timedelta(days=1):%Y-%m}"
    return {"longest": longest, "ordinary": ordinary, "day": day, "month": month, "scratch": bench.scratch}


def _cells(seconds: Sequence[float]) -> list[str]:
    return [duration(seconds[0]), *(f"{duration(each)} ({ratio(each, seconds[0])})" for each in seconds[1:])]


def _command_row(
    benches: Sequence[Bench],
    arguments: Sequence[str],
    name: str = "",
    *,
    times: int = 5,
    before: Callable[[Bench], object] = lambda bench: None,
) -> list[str]:
    """Run a command on each archive in turn, so that all meet the same load. The first run is given apart."""
    commands = [[*PROGRAM, *(each.format_map(_names(bench)) for each in arguments)] for bench in benches]

    def one_round() -> list[Cost]:
        costs = []
        for bench, command in zip(benches, commands, strict=True):
            before(bench)
            costs.append(timed_process(command, bench.environment))
        return costs

    first = one_round()
    later = [one_round()] if times > 1 else [first]
    later += [one_round() for _round in range(times - 1 if later[0][0].wall < _REPEATED_BELOW_SECONDS else 0)]
    walls = [statistics.median(cost.wall for cost in costs) for costs in zip(*later, strict=True)]
    firsts = " / ".join(duration(cost.wall) for cost in first) if times > 1 else ""
    return [name or f"`{' '.join(arguments)}`", *_cells(walls), firsts, megabytes(max(cost.memory for cost in first))]


def _clear(bench: Bench) -> None:
    for folder in bench.our_folders:
        shutil.rmtree(folder, ignore_errors=True)


def _append(bench: Bench) -> None:
    bench.append(1)


def _command_rows(benches: Sequence[Bench]) -> Iterator[list[str]]:
    yield _command_row(benches, ["list"], "The very first `list`", times=1, before=_clear)
    yield _command_row(benches, ["index"], "`index` after that", times=1)
    yield from (_command_row(benches, arguments) for arguments in _COMMANDS)
    yield _command_row(benches, ["list"], "`list` after one new message", before=_append)
    yield _command_row(benches, ["search", "docker"], "`search docker` likewise", before=_append)


@contextmanager
def _mcp_server(bench: Bench) -> Iterator[Callable[[str, Mapping[str, str]], float]]:
    """Start the real server, and lend a function that times one call of a tool."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*PROGRAM, "mcp"], env=bench.environment, text=True, **pipes) as server:

        def send(method: str, **rest: object) -> None:
            print(json.dumps({"jsonrpc": "2.0", "method": method, **rest}), file=server.stdin, flush=True)

        def call(tool: str, arguments: Mapping[str, str]) -> float:
            start = time.perf_counter()
            send("tools/call", id=2, params={"name": tool, "arguments": arguments})
            if (result := json.loads(server.stdout.readline())["result"]).get("isError"):
                raise RuntimeError(result["content"])
            return time.perf_counter() - start

        client = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}}
        send("initialize", id=1, params=client)
        server.stdout.readline()
        send("notifications/initialized")
        yield call


def _tool_rows(benches: Sequence[Bench]) -> Iterator[list[str]]:
    """Time each tool in a server of its own: the first call, which has no text masked yet, and the same again."""
    for tool, arguments in _TOOLS:
        cells = []
        for bench in benches:
            filled = {name: value.format_map(_names(bench)) for name, value in arguments.items()}
            with _mcp_server(bench) as call:
                first, again = call(tool, filled), statistics.median(call(tool, filled) for _round in range(3))
            cells.append(f"{duration(first)} / {duration(again)}")
        yield [f"`{' '.join([tool, *arguments.values()])}`", *cells]


def _app_figures(bench: Bench) -> dict[str, str]:
    os.environ.clear()
    os.environ.update(bench.environment)
    return {name: f"{value} ({beside})" if beside else value for name, value, beside in app.rows(bench)}


def _app_rows(benches: Sequence[Bench]) -> Iterator[list[str]]:
    columns = []
    for bench in benches:
        with ProcessPoolExecutor(1) as worker:  # It opens the archive itself, so it needs the bench's environment.
            columns.append(worker.submit(_app_figures, bench).result())
    return ([name, *(column[name] for column in columns)] for name in columns[0])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    about = "folders with a state.db, of which the first is the baseline; by default three generated sizes"
    parser.add_argument("homes", type=Path, nargs="*", metavar="DIR", help=about)
    parser.add_argument("--only", choices=("commands", "mcp", "app"), action="append")
    options = parser.parse_args()
    homes = options.homes or [generated_home(size, hermes_search=size <= 5000) for size in (5000, 20, 50_000)]
    with tempfile.TemporaryDirectory(prefix="hermes-tui-benchmarks-") as scratch:
        benches = [Bench(home, Path(tempfile.mkdtemp(dir=scratch)), None) for home in homes]
        for bench in benches:
            (bench.home / "config.yaml").write_text(_CONFIG, encoding="utf-8")
        sizes = [f"{bench.query('SELECT count(*) FROM messages')[0][0]:,} messages" for bench in benches]
        sections = options.only or ("commands", "mcp", "app")
        if "commands" in sections:
            print_table("Commands", ["", *sizes, "The first run", "Peak memory"], _command_rows(benches))
        for bench in benches:
            timed_process([*PROGRAM, "index"], bench.environment)
        if "mcp" in sections:
            print_table("MCP tools: the first call / repeated", ["", *sizes], _tool_rows(benches))
        if "app" in sections:
            print_table("The app", ["", *sizes], _app_rows(benches))


if __name__ == "__main__":
    main()
