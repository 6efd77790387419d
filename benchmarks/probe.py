"""The real app with two listeners: how late its event loop runs, and when a list has been drawn.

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
    from hermes_tui.ui.panes.list.pane import ListPane

    log = Path(sys.argv.pop(1))
    notes: dict[str, list] = {"lags": [], "lists": []}
    show = ListPane._show

    def tick(due: float) -> None:
        now = time.monotonic()
        notes["lags"].append((now, now - due))
        asyncio.get_running_loop().call_later(TICK, tick, now + TICK)

    def noted_show(pane, listing, **options):
        show(pane, listing, **options)
        results = listing.results
        if not notes["lags"]:
            tick(time.monotonic())
        if results.final or results.keys:  # Not the "Searching…" that stands in for a slow one.
            pane.call_after_refresh(lambda: notes["lists"].append(time.monotonic()))

    ListPane._show = noted_show
    try:
        run()
    finally:
        log.write_text(json.dumps(notes))


if __name__ == "__main__":
    main()
