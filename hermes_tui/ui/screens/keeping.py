"""What the app says about keeping, the trash and old history, and what the keys in those lines do."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from textual import work

from hermes_tui.api.archive import Archive
from hermes_tui.api.expiry import WARNING_DAYS, count_expiring
from hermes_tui.api.other_agents import agent_title, first_keeping, profiles_beside, titles_of_others
from hermes_tui.errors import CancelCheck, UserError
from hermes_tui.system.folders import shown_path
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _, ngettext, sentences
from hermes_tui.ui.screens.notices import Notice, Notices
from hermes_tui.ui.workers import in_thread, shows_errors

_LOOK_AROUND_AFTER_SECONDS = 1
_ANNOUNCED_SECONDS = 60
_FILES_NAMED = 6


class KeepingBar(Notices):
    """What writes to the archive is imported late, off the start-up path."""

    def __init__(self, archive: Archive, show_activity: Callable[[str], object], changed: Callable[[], object]) -> None:
        super().__init__()
        self._archive = archive
        self._show_activity = show_activity
        self._changed = changed
        self._announced: list[Notice] = []
        self._trash: dict[Archive, set[str]] = {}
        self._new_in_trash: dict[Archive, set[str]] = {}
        """What has gone there since the user last looked, or since the last launch."""

    async def announce(self, archives: Sequence[Archive]) -> None:
        with suppress_and_log(UserError):
            lines = (first_keeping(each) or each.announcement() for each in archives)
            if said := await in_thread(lambda check_cancelled: [*filter(None, lines)]):
                self._announced += map(Notice, said)
                self.show("keeping", *self._announced)
                self.set_timer(_ANNOUNCED_SECONDS, self._drop_announcement)

    @work(group="agents", exclusive=True, description="")
    async def name_other_agents(self, shown: Sequence[Archive]) -> None:
        """Say which other agents are on this machine, when that is news. The demo always says so."""
        own, app = self._archive.profile, self.app

        def look(check_cancelled: CancelCheck) -> str:
            found = titles_of_others([each for each in profiles_beside(own) if each.exists])
            return found if own.kind == "demo" or found != app.preferences.get("agents_named") else ""

        with suppress_and_log(UserError):
            if found := await in_thread(look):
                app.prefer("agents_named", found)
            is_news = bool(found) and len(shown) == 1 and not own.is_foreign
            notice = Notice(_("Also here: {agents}.").format(agents=found), "quiet", "all_profiles", _("show all"))
            self.show("agents", *[notice] * is_news)

    def _drop_announcement(self) -> None:
        self._announced.clear()
        self.show("keeping")

    @work(group="trash", exclusive=True, description="")
    async def look_in_trash(self, archives: Sequence[Archive]) -> None:
        def look(check_cancelled: CancelCheck) -> list[tuple[Archive, set[str], set[str]]]:
            from hermes_tui.api.trash import trash_ids

            return [(each, set(trash_ids(each)), set(each.notes.marks("seen_in_trash"))) for each in archives]

        with suppress_and_log(UserError):
            for archive, deleted, seen in await in_thread(look):
                # The notes are written in the background, and may be unwritable.
                known, self._trash[archive] = self._trash.get(archive, seen), deleted
                self._new_in_trash[archive] = deleted - (known - self._new_in_trash.get(archive, set()))
                if marks := [(key, "", key in deleted) for key in deleted ^ seen]:
                    self.app.save(partial(archive.notes.set_marks, "seen_in_trash", marks))
        count = sum(len(self._new_in_trash.get(archive, ())) for archive in archives)
        text = ngettext(
            "{n} deleted conversation went to the trash.", "{n} deleted conversations went to the trash.", count
        )
        self.show("trash", *[Notice(text, "warning", "trash", _("show the trash"))] * bool(count))

    def note_trash_seen(self) -> None:
        self._new_in_trash.clear()
        self.show("trash")

    @work(group="expiry", exclusive=True, description="")
    async def recount(self) -> None:
        archive = self._archive
        with suppress_and_log(UserError):  # The list says what is wrong.
            count = await in_thread(lambda check_cancelled: 0 if archive.is_keeping else count_expiring(archive))
            text = ngettext(
                "{agent} may delete {n} chat within {days} days.",
                "{agent} may delete {n} chats within {days} days.",
                count,
            )
            notice = Notice(
                text.format(agent=agent_title(archive.profile), days=WARNING_DAYS), "warning", "keep", _("keep history")
            )
            self.show("expiry", *[notice] * bool(count))

    @work(group="backups", exclusive=True, description="")
    async def look_for_backups(self) -> None:
        def count(check_cancelled: CancelCheck) -> int:
            from hermes_tui.api.backup_offer import sessions_to_offer

            return len(sessions_to_offer(self._archive, check_cancelled))

        await asyncio.sleep(_LOOK_AROUND_AFTER_SECONDS)
        with suppress_and_log(UserError):
            if found := await in_thread(count):
                text = ngettext("{n} old session lies in backups.", "{n} old sessions lie in backups.", found)
                self.show("backups", Notice(text, "quiet", "bring_back", _("bring back")))

    @work(group="automation", exclusive=True, description="")
    async def look_at_automation(self) -> None:
        """Say if copying without the app has failed. Offer setup, unless that was declined for these profiles."""
        archive = self._archive

        def notices(check_cancelled: CancelCheck) -> tuple[list[Notice], list[Notice]]:
            from hermes_tui.api.setup.plan import automation_of

            if not archive.is_keeping or archive.profile.kind == "demo":
                return [], []
            found, declined = automation_of(archive.profile), self.app.preferences.get("not_set_up")
            is_new = not set(found.lacking).issubset(declined if isinstance(declined, list) else ())
            failure = Notice(found.failure or "", "warning", "setup" * found.is_broken, _("set up"))
            offer = Notice(found.gap or "", "quiet", "setup", _("set up"))
            return [failure] * bool(found.failure), [offer] * bool(found.gap and is_new and not archive.read_only)

        await asyncio.sleep(_LOOK_AROUND_AFTER_SECONDS)
        with suppress_and_log(UserError):
            failures, offers = await in_thread(notices)
            self.show("automatic", *failures)
            self.show("setup", *offers)

    @work(group="keeping", description="")
    @shows_errors
    async def set_up(self) -> None:
        from hermes_tui.api.setup.plan import automation_of, setting_up
        from hermes_tui.ui.dialogs.ask import yes_or_no

        self._archive.require_writable()
        if self._archive.profile.kind == "demo":
            raise UserError(_("The demo never opens your real profiles."))
        plan = await asyncio.to_thread(setting_up)
        remarks = [*plan.problems, *plan.remarks]
        if not plan.changes:
            self.app.say("\n".join([*remarks, _("There is nothing to change.")]))
            return
        lines = [*(f"• {each.text}" for each in plan.changes), *remarks, _("“hermes-tui setup --remove” undoes it.")]
        title = _("Copy history while hermes-tui is closed?")
        question = yes_or_no(title, "\n".join(lines), _("Set it up"), _("Leave it, and do not offer it again"))
        if (answer := await self.app.push_screen_wait(question)) is None:
            return
        self.show("setup")
        if answer != "yes":
            self.app.prefer("not_set_up", (await asyncio.to_thread(automation_of, self._archive.profile)).lacking)
            return
        problems = await asyncio.to_thread(plan.apply)
        self.look_at_automation()
        if problems:
            raise UserError("\n".join([*problems, _("The other changes were made.")]))
        self.app.say(_("Done. A Hermes that is running takes this up at its next start."))

    def _progress(self, label: str, check_cancelled: CancelCheck, done: int, total: int) -> None:
        check_cancelled()
        self.call_later(self._show_activity, f"{label} {done * 100 // max(1, total)}%")

    @work(group="keeping", description="")
    @shows_errors
    async def keep(self) -> None:
        """Leaving stops it safely, and the next start goes on with it."""
        from hermes_tui.api.keeping import keep_now

        profile = self._archive.profile
        try:
            await in_thread(
                lambda check_cancelled: keep_now(profile, partial(self._progress, _("Copying"), check_cancelled))
            )
        finally:
            self._show_activity("")
        self.show("expiry")
        self._changed()
        self.app.say(sentences(_("Keeping is on."), _("Up to date.")))

    @work(group="keeping", description="")
    @shows_errors
    async def bring_back(self) -> None:
        from hermes_tui.api.backup_offer import decline_offer
        from hermes_tui.api.importing import import_history, importable_files
        from hermes_tui.ui.dialogs.ask import yes_or_no

        archive = self._archive
        if not (files := await in_thread(partial(importable_files, archive.profile))):
            self.app.say(_("Hermes' folder has no backup with sessions that are missing here."))
            return
        lines = [
            f"{shown_path(file.path)}: {ngettext('{n} session', '{n} sessions', len(file.sessions))}"
            for file in files[:_FILES_NAMED]
        ]
        lines += ["…"] * (len(files) > _FILES_NAMED)
        lines += [] if archive.is_keeping else ["", _("This turns keeping on.")]
        question = yes_or_no(
            _("Bring this history back?"), "\n".join(lines), _("Import it"), _("Leave it, and do not offer it again")
        )
        if (answer := await self.app.push_screen_wait(question)) is None:
            return
        self.show("backups")
        if answer != "yes":
            self.app.save(partial(decline_offer, archive, files))
            return
        paths = [file.path for file in files]
        try:
            report = await in_thread(
                lambda check_cancelled: import_history(
                    archive.profile, paths, partial(self._progress, _("Importing"), check_cancelled)
                )
            )
        finally:
            self._show_activity("")
            self._changed()
        text = "\n".join([report.summary(), *report.problems[:_FILES_NAMED]])
        self.app.say(text, "warning" if report.problems else "information")

    @work(group="pulling", exclusive=True, description="")
    @shows_errors
    async def pull(self, then: Callable[[], object]) -> None:
        """Pull each host that has been pulled before. One that fails costs only itself."""

        def pull_each(check_cancelled: CancelCheck) -> list[tuple[str, bool]]:
            from hermes_tui.api.pulling import pull, pulled_hosts

            outcomes = []
            for machine, host in pulled_hosts().items():
                self.call_later(self._show_activity, _("Pulling from {host}").format(host=host))
                try:
                    report = pull(host, None, machine, lambda _done, _total: check_cancelled())
                    outcomes.append(("\n".join([*report.problems, report.summary()]), report.is_complete))
                except UserError as error:
                    outcomes.append((str(error), False))
            return outcomes

        try:
            outcomes = await in_thread(pull_each)
        finally:
            self._show_activity("")
        self._changed()
        then()
        for text, is_well in outcomes or [
            (_("Run “hermes-tui keep pull HOST” once. From then on this key does it."), True)
        ]:
            self.app.say(text, "information" if is_well else "warning")
