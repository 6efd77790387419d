"""Rename, archive, pin and tag, on the marked rows or the open conversation, with undo."""

from collections.abc import Callable, Sequence

from hermes_tui.agent.events import Question
from hermes_tui.archive import edit
from hermes_tui.archive.archive import Archive
from hermes_tui.archive.edit import Undo
from hermes_tui.errors import Checkpoint, UserError
from hermes_tui.history.records import Conversation
from hermes_tui.text.i18n import _, ngettext
from hermes_tui.text.safe import one_line
from hermes_tui.ui.browser.listing import Listing
from hermes_tui.ui.browser.reading import Reading
from hermes_tui.ui.dialogs.ask import Ask, ask_text
from hermes_tui.ui.shell import Shell

Change = Callable[[Archive, Sequence[Conversation]], tuple[Undo, str]]


class Tidying:
    def __init__(
        self,
        shell: Shell,
        listing: Listing,
        reading: Reading,
        changed: Callable[[], object],
        show_activity: Callable[[str], object],
    ) -> None:
        self._shell = shell
        self._listing = listing
        self._reading = reading
        self._changed = changed
        self._show_activity = show_activity
        self._undos: list[list[Undo]] = []
        self._lane = shell.lane(keeps_all=True, on_error=self._failed)

    def _take_chosen(self) -> Callable[[], dict[Archive, list[str]]]:
        """In the list, the marked rows or else the cursor's. In the reader, the open conversation."""
        listing, in_list = self._listing, self._listing.widget.takes_keys
        if in_list and listing.marked:
            ids = listing.marked_ids()
            listing.set_marks([])
            return ids
        if (key := self._reading.root_key()) is None:
            raise UserError(_("No conversation is open."))
        return listing.ids_of([key], folds=in_list)

    def _run(self, work: Callable[[Checkpoint], str]) -> None:
        """The write may have to wait for another program's lock."""
        self._show_activity(_("Saving…"))
        self._lane.run(work, self._done)

    def _failed(self, error: UserError) -> None:
        self._show_activity("")
        self._shell.complain(error)

    def _apply(self, change: Change) -> None:
        ids = self._take_chosen()

        def work(checkpoint: Checkpoint) -> str:
            undos: list[Undo] = []
            what, count = "", 0
            try:
                for archive, keys in ids().items():
                    archive.refresh()
                    undo, what = change(archive, archive.conversations(keys))
                    undos, count = [*undos, undo], count + len(keys)
                    archive.refresh()
            finally:
                self._undos += [undos] if undos else []
            return f"{what}: " + ngettext("{n} conversation", "{n} conversations", count)

        self._run(work)

    def _done(self, what: str) -> None:
        self._show_activity("")
        self._shell.say(_("{what}. {key} undoes it.").format(what=what, key=self._shell.keymap.shown("undo")))
        self._changed()

    def do_archive(self) -> None:
        def change(archive: Archive, chosen: Sequence[Conversation]) -> tuple[Undo, str]:
            archiving = not all(each.archived for each in chosen)
            return edit.set_archived(archive, chosen, archiving), _("Archived") if archiving else _("Restored")

        one_row = self._listing.widget.takes_keys and not self._listing.marked
        self._apply(change)
        if one_row:  # The row stays until the write is done, and the next key is meant for the next row.
            self._listing.widget.do_down()

    def do_pin(self) -> None:
        def change(archive: Archive, chosen: Sequence[Conversation]) -> tuple[Undo, str]:
            pinning = not all(each.pinned for each in chosen)
            if pinning and (warning := edit.pin_warning(archive)):
                self._shell.post(lambda: self._shell.say(warning, "warning"))
            return edit.set_pinned(archive, chosen, pinning), _("Pinned") if pinning else _("Unpinned")

        self._apply(change)

    def offer_pins(self, archive: Archive, count: int) -> object:
        def answered(answer: str) -> None:
            def work(checkpoint: Checkpoint) -> None:
                edit.answer_pin_offer(archive, accepted=answer == "yes")

            self._lane.run(work, lambda done: self._changed())

        text = ngettext(
            "Hermes now deletes old conversations unless they are pinned in Hermes itself. "
            "Your {n} pin from before is known only to hermes-tui.",
            "Hermes now deletes old conversations unless they are pinned in Hermes itself. "
            "Your {n} pins from before are known only to hermes-tui.",
            count,
        )
        choices = (("yes", _("Pin them in Hermes too")), ("no", _("Leave them, and do not ask again")))
        return self._shell.push_screen(Ask(_("Protect your pins?"), Question(text, choices), answered))

    def do_tag(self) -> object:
        def tag(words: str) -> None:
            if words.strip():
                self._apply(lambda archive, chosen: (edit.edit_tags(archive, chosen, words), _("Tagged")))

        return self._shell.push_screen(ask_text(_("Tags"), _("Words add tags; -word removes one."), tag))

    def do_rename(self) -> object:
        sheet, family = self._reading.current()
        archive = sheet.archive
        archive.require_writable()

        def work(title: str) -> str:
            self._undos.append([edit.rename(archive, family, title)])
            archive.refresh()
            return _("Renamed")

        def rename(title: str) -> None:
            self._run(lambda checkpoint: work(title))

        current = one_line(family.conversation.title or "")
        return self._shell.push_screen(ask_text(_("Rename"), _("The new title"), rename, current))

    def do_undo(self) -> None:
        def work(checkpoint: Checkpoint) -> None:
            if not self._undos:
                raise UserError(_("There is nothing to undo."))
            for undo in self._undos[-1]:
                undo()
            self._undos.pop()

        def done(nothing: None) -> None:
            self._shell.say(_("Undone."))
            self._changed()

        self._lane.run(work, done)
