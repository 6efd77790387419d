"""The browser's right side: the reader, and under it the writer once that is wanted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from textual.containers import Vertical
from textual.message import Message

from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.text.i18n import _
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.browser.profiles import OpenProfiles
from hermes_tui.ui.panes.reader.loading import Visit
from hermes_tui.ui.panes.reader.pane import ReaderPane
from hermes_tui.ui.workers import background, run_blocking, shows_errors

if TYPE_CHECKING:
    from hermes_tui.ui.panes.writer.drafts import DraftBox
    from hermes_tui.ui.panes.writer.pane import WriterPane
    from hermes_tui.ui.panes.writer.runs import RunLocated
    from hermes_tui.ui.run_loop import RunState


class ConversationPane(Vertical):
    """Keeps the writer at the conversation that the reader shows, and shows the writer's runs in the reader."""

    BLANK = True
    app: BaseApp

    @dataclass
    class Changed(Message):
        """The open conversation, the runs or the writer's keys are different."""

        moved_to: ConversationKey | None = None
        """Where the open conversation's run goes on, if that is a new conversation or a fork."""

    def __init__(self, profiles: OpenProfiles) -> None:
        self.reader = ReaderPane().add_class("pane", update=False)
        super().__init__(self.reader, id="right")
        self.reader.names_profile = len(profiles.together) > 1
        self.writer: WriterPane | None = None
        self._profiles = profiles
        self._exit_messages = self.app.exit_messages

    @property
    def runs(self) -> "Sequence[RunState]":
        return [*self.writer.runs.hosts] if self.writer else []

    def on_resize(self) -> None:
        if self.writer:
            self.writer.fit()

    async def need_writer(self) -> "WriterPane":
        if self.writer is None:
            from hermes_tui.ui.panes.writer.pane import WriterPane  # The agent is a third of the start-up time.

            self.writer = WriterPane(self._profiles.home)
            await self.mount(self.writer)
        self._point_writer()
        return self.writer

    def _point_writer(self) -> None:
        if self.writer and self.reader.arrived.is_set():
            key = self.reader.shown.key if self.reader.shown else None
            self.writer.point_at(key, self.reader.family, self.reader.recovery, self.reader.heading)

    def save_state(self) -> None:
        self.reader.bookmarks.save()
        if self.writer:
            self.writer.runs.save_draft()

    def close(self) -> None:
        if self.writer:
            self.writer.destination.run_loop.close()
            self.writer.runs.add_exit_messages(self._exit_messages)

    def on_reader_pane_opened(self) -> None:
        self._point_writer()
        self.post_message(self.Changed())

    @shows_errors
    async def on_reader_pane_fork_wanted(self, event: ReaderPane.ForkWanted) -> None:
        layout, family = self.reader.current()
        family.outside_trash()
        if layout.archive.profile.is_foreign:
            text = _("Another agent's chat cannot be forked here. {key} carries it on, or the range that you chose.")
            raise UserError(text.format(key=self.app.keymap.shown("continue")))
        await (await self.need_writer()).open_fork(event.message_id, event.prompt)

    def on_transcript_view_range_toggled(self) -> None:
        self.post_message(self.Changed())

    def on_draft_box_paged(self, event: "DraftBox.Paged") -> None:
        self.reader.action_move(event.movement)

    def on_writer_pane_left(self) -> None:
        self.screen.set_focus(self.reader)

    def on_writer_pane_hints_changed(self) -> None:
        self.post_message(self.Changed())

    def on_writer_pane_runs_progressed(self) -> None:
        self.reader.show_runs(self.runs)

    def on_writer_pane_runs_changed(self) -> None:
        self.reader.show_runs(self.runs)
        self.post_message(self.Changed())

    def on_writer_pane_rows_stored(self) -> None:
        self._profiles.look_now()
        self.reader.reload()

    @background(exclusive=False)
    async def on_writer_pane_run_located(self, event: "RunLocated") -> None:
        """Follow a run into the conversation that it is stored in."""
        archive = await run_blocking(self._profiles.archive_of, event.place.profile)
        key = ConversationKey(archive, event.place.conversation)
        has_moved = key != event.run.key and await run_blocking(archive.has_session, key.id)
        self._profiles.watch(archive)
        if self.writer and has_moved and key != event.run.key:
            if self.writer.runs.move(event.run, key):
                self.post_message(self.Changed(key))
                self.reader.open(Visit(archive, key.id, at_end=True))
            self.on_writer_pane_runs_changed()
