"""Driving the app with Pilot, and reading its screen."""

import asyncio
import time
from contextlib import asynccontextmanager

from textual import events
from textual.keys import _character_to_key

from hermes_tui.archive.archive import Archive
from hermes_tui.config.profiles import Profile
from hermes_tui.config.settings import Settings
from hermes_tui.ui.app import HermesApp


class Driver:
    def __init__(self, app, pilot):
        self.app = app
        self.pilot = pilot

    @property
    def browser(self):
        return self.app.browser

    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    def text(self):
        """With toasts unwrapped, since where they wrap depends on the paths in them."""
        return "\n".join([*self.lines(), *(note.message.replace("\n", " ") for note in self.app._notifications)])

    def pane(self, widget):
        return "\n".join(strip.text for strip in widget.render_lines(widget.outer_size.region)[1:-1])

    def listed(self):
        return [key for _archive, key in self.browser.listing.results.keys]

    async def press(self, *keys):
        """All at once, as a fast typist or a slow link delivers them."""
        for key in keys:
            single = len(key) == 1
            name = _character_to_key(key) if single and not key.isalnum() else key
            event = events.Key(name, key if single else " " if key == "space" else None)
            event.set_sender(self.app)
            self.app.post_message(event)
        done = asyncio.Event()
        if self.app.call_later(done.set):
            await self.until(lambda: done.is_set() or not self.app.is_running)
        await asyncio.sleep(0.02)

    async def until(self, condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.app._exception is None, self.app._exception
            assert time.monotonic() < deadline, self.text()
            await asyncio.sleep(0.02)

    async def see(self, text):
        await self.until(lambda: text in self.text())

    async def lose(self, text):
        await self.until(lambda: text not in self.text())

    async def idle(self):
        for _round in range(2):
            await self.until(lambda: not any(lane.busy for lane in self.app.lanes))
            await asyncio.sleep(0.03)

    def position_of(self, text):
        from rich.cells import cell_len

        return next((cell_len(line[: line.index(text)]), y) for y, line in enumerate(self.lines()) if text in line)


@asynccontextmanager
async def running(home, session=None, *, size=(120, 30), settings=None, read_only=False):
    archive = home and Archive(Profile("default", home / "state.db", "hermes"), read_only=read_only)
    app = HermesApp(settings or Settings(), archive, session, read_only=read_only, no_profile="No history here.")
    try:
        async with app.run_test(size=size) as pilot:
            driver = Driver(app, pilot)
            if archive:
                await driver.until(lambda: app.browser.listing.ready and app.browser.listing.results.final)
                await driver.idle()
            yield driver
    finally:
        await asyncio.to_thread(app.close)
