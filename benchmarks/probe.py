"""The real app with two listeners: how late its event loop runs, and when a new list is sent to the terminal.

`python -m benchmarks.probe LOG ARGUMENTS...` writes them to LOG on exit, with times on the system's monotonic clock.
"""

import asyncio
import json
import sys
import time
from pathlib import Path

from hermes_tui.cli.commands.browse import configure_textual
from hermes_tui.cli.main import run
from hermes_tui.config.settings import Settings

TICK = 0.005


def main() -> None:
    configure_textual(Settings())
    from hermes_tui.ui.base import BaseApp
    from hermes_tui.ui.panes.list.pane import ListPane

    log = Path(sys.argv.pop(1))
    notes: dict[str, list] = {"lags": [], "lists": []}
    show, display, is_new = ListPane._show, BaseApp._display, False

    def tick(due: float) -> None:
        now = time.monotonic()
        notes["lags"].append((now, now - due))
        asyncio.get_running_loop().call_later(TICK, tick, now + TICK)

    def noted_show(pane, listing, **options):
        nonlocal is_new
        show(pane, listing, **options)
        is_new |= listing.results.final or bool(listing.results.keys)  # Not the "Searching…" of a slow one.
        if not notes["lags"]:
            tick(time.monotonic())

    def noted_display(app, screen, frame):
        nonlocal is_new
        display(app, screen, frame)
        if is_new and frame and not app.browser.list._repaint_required:
            is_new = False
            notes["lists"].append(time.monotonic())

    ListPane._show, BaseApp._display = noted_show, noted_display
    try:
        run()
    finally:
        log.write_text(json.dumps(notes))


if __name__ == "__main__":
    main()
