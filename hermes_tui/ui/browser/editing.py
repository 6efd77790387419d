"""Changing the chosen conversations: rename, archive, pin and tag, with undo; undelete, restore and forget."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

from hermes_tui.agent.events import Question
from hermes_tui.api import edit, trash
from hermes_tui.api.archive import Archive
from hermes_tui.api.listing import with_job_runs
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.export.mirror_cleaning import notes_in_mirrors, remove_from_mirrors
from hermes_tui.model.records import Conversation
from hermes_tui.text.i18n import _, ngettext, sentences
from hermes_tui.text.safe import one_line
from hermes_tui.ui.browser.screen import BrowserScreen, Controller
from hermes_tui.ui.questions import QuestionDialog, if_confirmed, text_prompt, yes_or_no
from hermes_tui.ui.workers import JobThread, run_blocking

Keys = Sequence[ConversationKey]
Change = Callable[[Archive, Sequence[Conversation]], edit.Undo]
"""Changes some conversations of one profile."""
Decide = Callable[[Sequence[Conversation]], tuple[Change, str]]
"""Looks at all the chosen conversations, and gives the change for each profile's share and a word for it."""
_TITLES_NAMED = 6


class Editing(Controller):
    def __init__(self, screen: BrowserScreen) -> None:
        super().__init__(screen)
        self.jobs = JobThread(screen, partial(screen.status.show_activity, ""))
        self._undos: list[list[edit.Undo]] = []
        """Only the jobs' thread touches it."""

    def close(self) -> None:
        self.jobs.close()

    def save(self, job: Callable[[], str | None]) -> None:
        """Run a job that changes conversations, then say what it returns and show its effect."""

        def done(report: str | None) -> None:
            if report:
                self.app.say(report)
            self.screen.reload()

        self.screen.status.show_activity(_("Saving…"))
        self.jobs.run(job, done)

    async def _chosen(self) -> Keys:
        """In the list, give the marked rows or else the cursor's. In the reader, give the open conversation."""
        await self.reader.arrived.wait()
        marked, jobs = (self.list.marked, self.list.results.jobs) if self.list.takes_keys else ({}, {})
        if not (keys := [*marked] or [*filter(None, [self.reader.root_key()])]):
            raise UserError(_("No conversation is open."))
        return await run_blocking(with_job_runs, keys, jobs) if jobs else keys

    def _save_chosen(self, job: Callable[[Keys], str], keys: Keys) -> None:
        if self.list.takes_keys:
            self.list.set_marks([])
        self.save(partial(job, keys))

    def _with_undo_hint(self, what: str) -> str:
        return _("{what}. {key} undoes it.").format(what=what, key=self.app.keymap.shown("undo"))

    async def _change_chosen(self, decide: Decide) -> None:
        def apply(keys: Keys) -> str:
            undos: list[edit.Undo] = []
            shares = {}
            for archive, ids in _by_profile(keys).items():
                archive.refresh()
                shares[archive] = archive.conversations(ids)
            change, what = decide([*chain(*shares.values())])
            try:
                for archive, share in shares.items():
                    undos.append(change(archive, share))
                    archive.refresh()
            finally:
                self._undos += [undos] if undos else []
            return self._with_undo_hint(f"{what}: {_counted(len(keys))}")

        self._save_chosen(apply, await self._chosen())

    async def action_archive(self) -> None:
        def toggle(chosen: Sequence[Conversation]) -> tuple[Change, str]:
            archiving = not all(each.archived for each in chosen)
            what = _("Archived") if archiving else _("Unarchived")
            return partial(edit.set_archived, archived=archiving), what

        one_row = self.list.takes_keys and not self.list.marked
        await self._change_chosen(toggle)
        if one_row:  # The row stays until the write is done, and the next key is meant for the next row.
            self.list.action_move("down")

    async def action_pin(self) -> None:
        def pin(archive: Archive, share: Sequence[Conversation]) -> edit.Undo:
            if warning := edit.pin_warning(archive):
                self.app.call_later(self.app.say, warning, "warning")
            return edit.set_pinned(archive, share, True)

        def toggle(chosen: Sequence[Conversation]) -> tuple[Change, str]:
            if all(each.pinned for each in chosen):
                return partial(edit.set_pinned, pinned=False), _("Unpinned")
            return pin, _("Pinned")

        await self._change_chosen(toggle)

    def action_tag(self) -> None:
        async def tag(words: str) -> None:
            if words.strip():
                await self._change_chosen(lambda _chosen: (partial(edit.edit_tags, words=words), _("Tagged")))

        self.app.ask(text_prompt(_("Tags"), _("Type tags, separated by spaces. -word removes one.")), tag)

    async def action_rename(self, title: str = "") -> None:
        archive, family = await self.screen.open_family()
        archive.require_writable()

        def rename(title: str) -> str:
            self._undos.append([edit.rename(archive, family, title)])
            archive.refresh()
            return self._with_undo_hint(_("Renamed"))

        if title:
            self.save(partial(rename, title))
        else:
            prompt = text_prompt(_("Rename"), _("The new title"), one_line(family.conversation.title or ""))
            self.app.ask(prompt, lambda title: self.save(partial(rename, title)))

    def action_undo(self) -> None:
        def undo_last() -> str:
            if not self._undos:
                raise UserError(_("There is nothing to undo."))
            for undo in self._undos[-1]:
                undo()
            self._undos.pop()
            return _("Undone.")

        self.save(undo_last)

    async def action_undelete(self) -> None:
        self._save_chosen(_undelete, await self._chosen())

    async def action_restore(self) -> None:
        self.screen.archive.require_writable()
        keys = await self._chosen()
        if all(key.archive.profile.is_foreign for key in keys):
            raise UserError(_("Only Hermes' conversations can be changed here."))
        text = _("Put {what} back into Hermes' database?").format(what=_counted(len(keys)))
        text += await run_blocking(_titles, keys)
        if_confirmed(
            self.app, yes_or_no(_("Restore"), text, _("Restore it")), partial(self._save_chosen, _restore, keys)
        )

    async def action_forget(self) -> None:
        def answered(answer: str) -> None:
            if answer != "no":
                self._save_chosen(partial(_forget, branches="branches" in answer, mirrors="mirrors" in answer), keys)

        keys = await self._chosen()
        self.app.ask(QuestionDialog(_("Forget"), await run_blocking(_forget_question, keys)), answered)


def _by_profile(keys: Keys) -> dict[Archive, list[str]]:
    grouped: dict[Archive, list[str]] = {}
    for key in keys:
        grouped.setdefault(key.archive, []).append(key.id)
    return grouped


def _counted(count: int) -> str:
    return ngettext("{n} conversation", "{n} conversations", count)


def _titles(keys: Keys) -> str:
    """List the first few titles, to follow a question."""
    lines = [
        f"• {archive.heading(conversation)[:70]}"
        for archive, key in keys[:_TITLES_NAMED]
        for conversation in archive.conversations([key], with_trash=True)
    ]
    return "\n\n" + "\n".join(lines + ["…"] * (len(keys) > _TITLES_NAMED))


def _undelete(keys: Keys) -> str:
    count = 0
    for archive, ids in _by_profile(keys).items():
        if deleted := sorted(set(ids).intersection(trash.trash_ids(archive))):
            trash.undelete(archive, deleted)
            count += len(deleted)
    if not count:
        raise UserError(_("Nothing of that is in the trash."))
    return _("Out of the trash: {what}.").format(what=_counted(count))


def _restore(keys: Keys) -> str:
    """Put each conversation back into Hermes. One that fails does not stop the others."""
    count, problems = 0, list[str]()
    for archive, key in keys:
        try:
            is_restored = trash.restore(archive, key)
            if (conversation := archive.family(key).conversation).kept:
                message = _("“{title}” has messages that cannot be put back in their place in Hermes. They stay here.")
                raise UserError(message.format(title=archive.heading(conversation)))
            count += is_restored
        except UserError as error:
            problems.append(str(error))
    done = _("Back in Hermes' database: {what}.").format(what=_counted(count))
    if problems:
        raise UserError("\n".join([*[done] * bool(count), *[*dict.fromkeys(problems)][:_TITLES_NAMED]]))
    return done if count else _("Hermes has all of that already.")


def _with_branches(keys: Keys) -> list[ConversationKey]:
    found = ((archive, trash.branches_of(archive, ids)) for archive, ids in _by_profile(keys).items())
    return [*keys, *(ConversationKey(archive, key) for archive, ids in found for key in ids)]


def _forget(keys: Keys, *, branches: bool, mirrors: bool) -> str:
    keys = _with_branches(keys) if branches else keys
    remarks: list[str] = []
    for archive, ids in _by_profile(keys).items():
        if mirrors:
            remove_from_mirrors(archive, ids)
        remarks += trash.forget(archive, ids)
    done = _("Forgotten: {what}. It will not be copied or imported again.").format(what=_counted(len(keys)))
    return sentences(done, *dict.fromkeys(remarks))


def _forget_question(keys: Keys) -> Question:
    """Ask whether to forget these. An answer names what goes too: `branches`, `mirrors` or both."""
    text = _("Erase {what} from hermes-tui? The agent's own files are not changed.").format(what=_counted(len(keys)))
    text = sentences(text, _("This cannot be undone.")) + _titles(keys)
    every = _with_branches(keys)
    has_branches = len(every) > len(keys)
    has_notes = any(notes_in_mirrors(archive, ids) for archive, ids in _by_profile(every).items())
    choices = [("branches mirrors", _("Forget, with its forks and its notes in mirrors"))] * (
        has_branches and has_notes
    )
    choices += [("branches", _("Forget, with its forks"))] * has_branches
    choices += [("mirrors", _("Forget, with its notes in mirrors"))] * has_notes
    return Question(text, (*choices, ("yes", _("Forget for good")), ("no", _("Cancel"))))
