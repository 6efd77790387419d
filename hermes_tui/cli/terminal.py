"""Showing a run of `send` or `ask` on the terminal, and reading the answers to its questions."""

import asyncio
import getpass
import sys
import threading

from hermes_tui.agent.events import (
    Event,
    Located,
    Notice,
    Progress,
    Question,
    RunEnded,
    StepStored,
    TextDelta,
    ToolStarted,
    Waiting,
)
from hermes_tui.cli.output import can_ask, tell
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, sanitise


class Terminal:
    """Shows a run's events, and asks its questions if somebody is there."""

    def __init__(self, *, yes: bool, session: str | None = None) -> None:
        self._yes = yes
        self._session = session
        self._in_line = False

    def _end_line(self) -> None:
        if self._in_line:
            self._write("\n")

    def _write(self, text: str) -> None:
        self._in_line = not text.endswith("\n")
        with suppress_and_log(OSError):  # A closed pipe must not cost the reply.
            print(text, end="", flush=True)

    def emit(self, event: Event) -> None:
        if isinstance(event, TextDelta) and event.text:
            self._write(sanitise(event.text))
        elif isinstance(event, StepStored | RunEnded):
            self._end_line()
        elif isinstance(event, Notice):
            tell(event.text)
        elif isinstance(event, Progress):
            self._end_line()
            tell(one_line(f"… {event.text}", 200))
        elif isinstance(event, Waiting) and event.goals:
            goals = [one_line(goal, 200) for goal in event.goals]
            tell("\n  ".join([f"… {event.text} " + _("(Ctrl+C cancels)"), *goals]))
        elif isinstance(event, ToolStarted):
            tell(one_line(f"▸ {event.name} {event.about}", 200))
        elif isinstance(event, Located) and event.session != self._session:
            self._session = event.session
            tell(f"session: {event.session}")

    async def ask(self, question: Question) -> str | None:
        self._end_line()
        tell("\n".join(filter(None, (question.text, question.detail))))
        if self._yes and question.with_yes:
            return question.with_yes
        if not can_ask():
            if question.unattended is None:
                nobody = _("There is no terminal to ask on, so the answer is no.")
                tell(_("Give --yes to go on.") if question.with_yes else nobody)
            return question.unattended
        _drop_typed_ahead()
        tell("\n".join(f"  {number}. {label}" for number, (_answer, label) in enumerate(question.choices, 1)))
        typed = await _read_line(secret=question.secret)
        numbered = {str(number): answer for number, (answer, _label) in enumerate(question.choices, 1)}
        return numbered.get(typed.strip(), typed if question.free_text else None)


def _drop_typed_ahead() -> None:
    """Discard what was typed before the question came, since that is no answer to it."""
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        with suppress_and_log(termios.error):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)


async def _read_line(*, secret: bool) -> str:
    """Read a line in a daemon thread, so that Ctrl+C need not wait for Enter."""
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[str]()

    def read() -> None:
        line = ""
        with suppress_and_log(EOFError, OSError):
            print("> ", end="", file=sys.stderr, flush=True)
            # Unlike `os.read`, this gets UTF-8 from a Windows console.
            with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as typing:
                line = getpass.getpass("") if secret else typing.read(65536).decode(errors="replace")
        with suppress_and_log(RuntimeError):
            loop.call_soon_threadsafe(lines.put_nowait, line.rstrip("\r\n"))

    threading.Thread(target=read, daemon=True).start()
    return await lines.get()
