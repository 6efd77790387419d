"""Printing and asking. Data goes to stdout and all else to stderr; a terminal gets tables, a pipe plain lines."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.text.cells import pad, width
from hermes_tui.text.i18n import _, sentences
from hermes_tui.text.safe import sanitise, to_json

BOLD, DIM, MARK = "1", "2", "1;33"
_BAR = 24
_GAP = "  "
_READABLE = 26
_LONGEST_ID = 34


def tell(text: str) -> None:
    with suppress_and_log(OSError):
        print(sanitise(text), file=sys.stderr)


def agrees(question: str, *, stdin_is_read: bool = False) -> bool:
    """Ask for a yes. If stdin was a pipe that has been read, the answer comes from the terminal itself."""
    with suppress_and_log(OSError), ExitStack() as stack:
        typing = sys.stdin
        if stdin_is_read and sys.stderr.isatty() and not (typing and typing.isatty()):
            typing = stack.enter_context(open("CON" if os.name == "nt" else "/dev/tty", encoding="utf-8"))
        if typing and typing.isatty() and sys.stderr.isatty():
            print(f"{sanitise(question)} [y/N] ", end="", file=sys.stderr, flush=True)
            return typing.readline().strip().lower() in ("y", "yes", "是")
    tell(sentences(question, _("Give --yes to go on.")))
    return False


def print_json(value: object) -> None:
    print(to_json(value, indent=2 if sys.stdout.isatty() else None))


def styled(text: str, style: str) -> str:
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{style}m{text}\x1b[0m" if colour else text


def terminal_width() -> int:
    try:
        return os.get_terminal_size(sys.stdout.fileno()).columns or 100
    except OSError as error:
        handled(error)
        return 100


class Layout(NamedTuple):
    """How a table gives way on a narrow terminal. All numbers are positions of columns."""

    numeric: Sequence[int] = ()
    flexible: int = 0
    dropped_first: Sequence[int] = ()


def _fitted_widths(natural: Sequence[int], layout: Layout, cells: int) -> dict[int, int]:
    widths = dict(enumerate(natural))

    def excess() -> int:
        return sum(widths.values()) + len(_GAP) * (len(widths) - 1) - cells

    def shrink(column: int, down_to: int) -> None:
        widths[column] -= max(0, min(excess(), widths[column] - down_to))

    for column in widths.keys() - {layout.flexible}:
        shrink(column, _LONGEST_ID)
    shrink(layout.flexible, _READABLE)
    for column in layout.dropped_first:
        if excess() > 0:
            del widths[column]
    while excess() > 0 and max(widths.values()) > 1:
        widths[max(widths, key=widths.__getitem__)] -= 1
    widths[layout.flexible] = min(natural[layout.flexible], widths[layout.flexible] - min(0, excess()))
    return widths


def table_lines(header: Sequence[str], rows: Sequence[Sequence[str]], layout: Layout) -> list[str]:
    """The heading line and a line for each row, none wider than the terminal."""
    natural = [max(map(width, column)) for column in zip(header, *rows, strict=True)]
    widths = _fitted_widths(natural, layout, terminal_width())
    lines = [
        _GAP.join(pad(row[at], cells, right=at in layout.numeric) for at, cells in widths.items()).rstrip()
        for row in (header, *rows)
    ]
    return [styled(lines[0], DIM), *lines[1:]]


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], layout: Layout) -> None:
    if rows:
        print("\n".join(table_lines(header, rows, layout) if sys.stdout.isatty() else map("\t".join, rows)))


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


def can_ask() -> bool:
    """Whether a person is at the terminal to see a question and answer it."""
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


def tell_problems(problems: Sequence[object]) -> int:
    """Print each problem as an error, and return the exit status that goes with them."""
    for problem in problems:
        tell(f"hermes-tui: {problem}")
    return 1 if problems else 0
