"""Data goes to stdout, everything else to stderr. A terminal gets aligned tables; a pipe gets plain lines."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from hermes_tui.text.cells import pad, width
from hermes_tui.text.safe import sanitise, to_json

BOLD, DIM, MARK = "1", "2", "1;33"
_BAR = 24


def tell(text: str) -> None:
    with suppress(OSError):
        print(sanitise(text), file=sys.stderr)


def print_json(value: object) -> None:
    print(to_json(value, indent=2 if sys.stdout.isatty() else None))


def styled(text: str, style: str) -> str:
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{style}m{text}\x1b[0m" if colour else text


def terminal_width() -> int:
    try:
        return os.get_terminal_size(sys.stdout.fileno()).columns or 100
    except OSError:
        return 100


def table_lines(
    header: Sequence[str], rows: Sequence[Sequence[str]], *, numeric: Sequence[int] = (), flexible: int = 0
) -> list[str]:
    """The heading line and a line for each row. The `flexible` column gives way on a narrow terminal."""
    widths = [max(map(width, column)) for column in zip(header, *rows, strict=True)]
    widths[flexible] = max(12, widths[flexible] - max(0, sum(widths) + 2 * (len(widths) - 1) - terminal_width()))
    lines = [
        "  ".join(pad(cell, widths[at], right=at in numeric) for at, cell in enumerate(row)).rstrip()
        for row in (header, *rows)
    ]
    return [styled(lines[0], DIM), *lines[1:]]


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], *, numeric: Sequence[int] = (), flexible: int = 0
) -> None:
    if rows:
        aligned = sys.stdout.isatty()
        lines = table_lines(header, rows, numeric=numeric, flexible=flexible) if aligned else map("\t".join, rows)
        print("\n".join(lines))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None]]:
    drawn = False

    def draw(done: int, total: int) -> None:
        nonlocal drawn
        if sys.stderr.isatty() and total > 1:
            drawn, filled = True, _BAR * done // total
            bar = "━" * filled + "·" * (_BAR - filled)
            print(f"\r{label} {bar} {done:,}/{total:,}\x1b[K", end="", file=sys.stderr, flush=True)

    try:
        yield draw
    finally:
        if drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
