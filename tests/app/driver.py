"""Driving the app with Pilot, and reading its screen. What tests know of the app's insides belongs here."""

import asyncio
import threading
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import reduce
from unittest.mock import patch

from rich.cells import cell_len
from textual import events
from textual.keys import _character_to_key

from hermes_tui.api.archive import Archive
from hermes_tui.api.search import Searcher
from hermes_tui.config.profiles import Profile
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from hermes_tui.ui import base, workers
from hermes_tui.ui.app import HermesApp
from hermes_tui.ui.browser import keeping
from hermes_tui.ui.keys import ACTIONS, Keymap
from tests.support.waiting import pauses

# Python to run before the program: “g” in the reader then raises an error that quotes the first message.
FAULT_IN_THE_READER = (
    "import hermes_tui.ui.panes.reader.view as v; "
    "v.TranscriptView.action_move = lambda self, how: int(self.shown.item(0).message.text)"
)


def default_keys():
    return {action.id: action.keys for actions in ACTIONS.values() for action in actions}


def keys_shown(action, remapping):
    return Keymap(remapping).all_shown(action)


def hold_searches(monkeypatch, part):
    """Makes every search wait at `find` or `hits`. Returns the gate, and a list that grows with each start."""
    gate, starts, method = threading.Event(), [], getattr(Searcher, part)

    def waiting(self, *arguments):
        starts.append(part)
        gate.wait(60)
        return method(self, *arguments)

    monkeypatch.setattr(Searcher, part, waiting)
    return gate, starts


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
        return "\n".join([*self.lines(), *(" ".join(note.message.split()) for note in self.app._notifications)])

    def pane(self, widget):
        return "\n".join(strip.text for strip in widget.render_lines(widget.outer_size.region)[1:-1])

    def list_text(self):
        return self.pane(self.browser.list)

    def reader_text(self):
        reader = self.browser.reader
        lines = [strip.text for child in reader.children for strip in child.render_lines(child.outer_size.region)]
        return "\n".join(lines) or self.pane(reader)

    def cursor_line(self):
        """The row under the cursor, where the focus is. The chosen tab above it has the same bar."""
        rows = [line.partition("│▌")[2].partition("│")[0] for line in self.lines() if "│▌" in line]
        return rows[-1] if rows else ""

    def listed(self):
        return [key for _archive, key in self.browser.list.results.keys] if self.browser else []

    def selected(self):
        return self.browser.list.key[1]

    def query(self):
        return self.browser.search.value

    def draft(self):
        return self.browser.writer.draft.text

    def focus(self):
        """`list` or `reader`, or None while the keys go anywhere else."""
        panes = {self.browser.list: "list", self.browser.reader: "reader"}
        return panes.get(self.app.focused)

    def list_corner(self):
        """Where the list's scroll bar ends."""
        region = self.browser.list.content_region
        return region.right - 1, region.bottom - 1

    def chart(self):
        return [column.value for column in self.app.screen._chart.columns]

    def rows_loaded(self):
        return len(self.browser.list.results.rows)

    def messages_loaded(self):
        return len(self.browser.reader.shown._items)

    def messages_in_reader(self):
        return len(self.browser.reader.shown.groups)

    def messages_known(self, conversation):
        return self.browser.archive.conversations([conversation])[0].size

    def list_awaits_reload(self):
        return self.browser.list.is_out_of_date

    def choose_twice(self):
        """As a double click does, whose second half reaches a dialog that is already closing."""
        dialog = self.app.screen
        dialog.action_choose()
        dialog.action_choose()

    async def draw_whole_conversation(self):
        """Returns the id of the open conversation, and how many lines it takes."""
        await self.press("no_key")
        await self.browser.reader.arrived.wait()
        sheet = self.browser.reader.shown
        return sheet.family.conversation.id, len(list(sheet.walk(sheet.end(), -1)))

    def send(self, *keys):
        """All at once, as a fast typist or a slow link delivers them."""
        for key in keys:
            single = len(key) == 1
            name = _character_to_key(key) if single and not key.isalnum() else key
            event = events.Key(name, key if single else " " if key == "space" else None)
            event.set_sender(self.app)
            self.app.post_message(event)

    async def press(self, *keys):
        """Sends the keys, and waits until the widgets have handled them. What they start in a worker may follow."""
        self.send(*keys)
        await self._catch_up()

    async def _catch_up(self):
        done = asyncio.Event()
        if self.app.call_later(self.app._catch_up) and self.app.call_later(done.set):
            await self.until(lambda: done.is_set() or not self.app.is_running)
        await asyncio.sleep(0.02)

    async def until(self, condition, seconds=60):
        deadline = time.monotonic() + seconds
        waits = pauses(0.02)
        while not condition():
            assert self.app._exception is None, self.app._exception
            assert time.monotonic() < deadline, self.text()
            await asyncio.sleep(next(waits))

    async def see(self, text):
        await self.until(lambda: text in self.text())

    async def lose(self, text):
        await self.until(lambda: text not in self.text())

    async def idle(self):
        for _round in range(2):
            await self.until(lambda: all(each.is_finished or each.group == "runs" for each in self.app.workers))
            await self.app.saved()
            await self._catch_up()

    def _is_complete(self):
        listed = self.browser.list
        return listed.results.final and not listed.results.index_is_behind

    async def listing_done(self):
        await self.until(lambda: self.browser and self.browser.profiles.are_listed and self._is_complete())
        await self.idle()

    async def run_ended(self):
        await self.until(lambda: not self.browser.is_busy)
        await self.idle()

    def position_of(self, text):
        return next((cell_len(line[: line.index(text)]), y) for y, line in enumerate(self.lines()) if text in line)


def _app_on(home, session=None, settings=None, read_only=False, first_launch=False):
    archive = home and Archive(Profile("default", home / "state.db", "hermes"), read_only=read_only)
    if archive and not first_launch:
        archive.announcement()
        with suppress(UserError):  # Some tests have nowhere to write.
            archive.notes.put("preference", "not_set_up", ["default", "work"])
    return HermesApp(settings or Settings(), archive, session, read_only=read_only, no_profile="No history here.")


@contextmanager
def _unhurried(*, waits_for_rows):
    """Keys wait for what they act on, however slow the machine is, and nothing waits only for the user's sake."""
    with (
        patch.object(workers, "_BRIEF_SECONDS", 60 if waits_for_rows else 0.1),
        patch.object(base, "_LONGEST_CATCH_UP_SECONDS", 60),
        patch.object(keeping, "_LOOK_AROUND_AFTER_SECONDS", 0),
    ):
        yield


@asynccontextmanager
async def running(
    home, session=None, *, size=(120, 30), settings=None, read_only=False, first_launch=False, listed=True
):
    app = _app_on(home, session, settings, read_only, first_launch)
    try:
        with _unhurried(waits_for_rows=listed):
            async with app.run_test(size=size) as pilot:
                driver = Driver(app, pilot)
                if home and listed:
                    await driver.listing_done()
                yield driver
                app.workers.cancel_all()  # A real exit does this before it takes the widgets away; `run_test` does not.
    finally:
        await asyncio.to_thread(app.close)


def matches_snapshot(snap_compare, home, steps, *, size, masks):
    """`steps` gets a driver, and leads to the screen. `masks` replaces text that differs from run to run."""
    app = _app_on(home)
    screenshot = app.export_screenshot

    def masked_screenshot(**options):
        return reduce(lambda picture, mask: picture.replace(*mask), masks.items(), screenshot(**options))

    async def prepare(pilot):
        driver = Driver(app, pilot)
        await driver.listing_done()
        await steps(driver)
        await driver.idle()
        app.screen.refresh()  # Reading a dialog before its first frame leaves what is behind it blank.

    app.export_screenshot = masked_screenshot
    try:
        return snap_compare(app, terminal_size=size, run_before=prepare)
    finally:
        app.close()
