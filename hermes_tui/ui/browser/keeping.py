"""What the browser says about keeping, the trash and old history, and what the keys in those notices do."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from hermes_tui.api.agents import (
    WARNING_DAYS,
    agent_title,
    count_expiring,
    first_keeping,
    profiles_beside,
    titles_of_others,
)
from hermes_tui.api.archive import Archive
from hermes_tui.errors import CancelCheck, ReportProgress, UserError
from hermes_tui.system.folders import shown_path
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _, ngettext, sentences
from hermes_tui.ui.browser.bars import Notice
from hermes_tui.ui.browser.screen import BrowserScreen, Controller
from hermes_tui.ui.questions import confirm, yes_or_no
from hermes_tui.ui.workers import background, in_thread, run_blocking

T = TypeVar("T")
_LOOK_AROUND_AFTER_SECONDS = 1
_ANNOUNCED_SECONDS = 30
_FILES_NAMED = 6


class Keeping(Controller):
    """What writes to the archive is imported in threads or on request, since this is made at every launch."""

    def __init__(self, screen: BrowserScreen) -> None:
        super().__init__(screen)
        self._archive = screen.archive
        self._show = screen.notices.show
        self._announced: list[Notice] = []
        self._seen_in_trash: dict[Archive, set[str]] = {}
        """What was there when the user last looked, or at the last launch."""
        self._in_trash: dict[Archive, set[str]] = {}

    async def announce(self, shown: Sequence[Archive]) -> None:
        """Say for which of these profiles keeping begins now."""
        self._name_other_agents(shown)
        lines = (first_keeping(each) or each.announcement() for each in shown)
        with suppress_and_log(UserError):
            if notices := await run_blocking(lambda: [Notice(line) for line in lines if line]):
                self._announced += notices
                self._show_announcements()

    def _show_announcements(self) -> None:
        """Show them for a while. Those that have no room get their turn afterwards, since each is said only once."""
        self._show("keeping", *self._announced)
        if self._announced:
            self.screen.set_timer(_ANNOUNCED_SECONDS, partial(self._drop_announcements, self.screen.notices.in_view()))

    def _drop_announcements(self, seen: set[Notice]) -> None:
        self._announced = [each for each in self._announced if each not in seen]
        self._show_announcements()

    @background(quiet=True)
    async def _name_other_agents(self, shown: Sequence[Archive]) -> None:
        """Say which other agents are on this machine, when that is news. The demo always says so."""
        own = self._archive.profile

        def look() -> str:
            found = titles_of_others([each for each in profiles_beside(own) if each.exists])
            return found if own.kind == "demo" or found != self.app.preferences.get("agents_named") else ""

        if found := await run_blocking(look):
            self.app.prefer("agents_named", found)
        text = _("Also on this machine: {agents}.").format(agents=found)
        is_news = bool(found) and len(shown) == 1 and not own.is_foreign
        self._show("agents", *[Notice(text, "quiet", "all_profiles", _("show all"))] * is_news)

    @background(quiet=True)
    async def look_in_trash(self) -> None:
        def look(archive: Archive) -> tuple[set[str], set[str]]:
            from hermes_tui.api.trash import trash_ids

            return set(trash_ids(archive)), set(archive.notes.marks("seen_in_trash"))

        count = 0
        for archive in self.screen.profiles.shown:
            deleted, noted = await run_blocking(look, archive)
            self._in_trash[archive] = deleted
            self._seen_in_trash[archive] = self._seen_in_trash.get(archive, noted) & deleted
            count += len(deleted - self._seen_in_trash[archive])
            if marks := [(key, "", key in deleted) for key in deleted ^ noted]:
                self.app.save(partial(archive.notes.set_marks, "seen_in_trash", marks))
        text = ngettext(
            "{n} deleted conversation went to the trash.", "{n} deleted conversations went to the trash.", count
        )
        self._show("trash", *[Notice(text, "warning", "trash", _("show the trash"))] * bool(count))

    def note_trash_seen(self) -> None:
        self._seen_in_trash |= self._in_trash
        self._show("trash")

    @background(quiet=True)
    async def count_expiring(self) -> None:
        archive = self._archive
        count = await run_blocking(lambda: 0 if archive.is_keeping else count_expiring(archive))
        text = ngettext(
            "{agent} may delete {n} chat within {days} days.", "{agent} may delete {n} chats within {days} days.", count
        ).format(agent=agent_title(archive.profile), days=WARNING_DAYS)
        self._show("expiry", *[Notice(text, "warning", "keep", _("keep history"))] * bool(count))

    @background()
    async def look_around(self) -> None:
        """Look, once the app has started, for what the user should do to keep their history."""
        self._offer_pins()
        await asyncio.sleep(_LOOK_AROUND_AFTER_SECONDS)
        self._look_for_backups()
        self._look_at_automation()

    @background(quiet=True)
    async def _offer_pins(self) -> None:
        from hermes_tui.api import edit

        if not (pins := await run_blocking(edit.pins_to_offer, self._archive)):
            return
        text = ngettext(
            "Hermes now deletes old conversations unless they are pinned in Hermes itself. "
            "Your {n} pin from before is known only to hermes-tui.",
            "Hermes now deletes old conversations unless they are pinned in Hermes itself. "
            "Your {n} pins from before are known only to hermes-tui.",
            len(pins),
        )
        yes, no = _("Pin them in Hermes too"), _("Leave them, and do not ask again")
        answer = partial(edit.answer_pin_offer, self._archive)
        self.app.ask(
            yes_or_no(_("Protect your pins?"), text, yes, no),
            lambda chosen: self.screen.controller("Editing").save(partial(answer, accepted=chosen == "yes")),
        )

    @background(quiet=True)
    async def _look_for_backups(self) -> None:
        def count(check_cancelled: CancelCheck) -> int:
            from hermes_tui.api.importing import sessions_to_offer

            return len(sessions_to_offer(self._archive, check_cancelled))

        if found := await in_thread(count):
            text = ngettext(
                "Backups hold {n} session that is missing here.",
                "Backups hold {n} sessions that are missing here.",
                found,
            )
            self._show("backups", Notice(text, "quiet", "bring_back", _("import")))

    @background(quiet=True)
    async def _look_at_automation(self) -> None:
        """Say if copying without the app has failed. Offer setup, unless that was declined for these profiles."""
        archive = self._archive

        def look() -> tuple[list[Notice], list[Notice]]:
            from hermes_tui.api.setup.plan import automation_of

            if not archive.is_keeping or archive.profile.kind == "demo":
                return [], []
            found, declined = automation_of(archive.profile), self.app.preferences.get("not_set_up")
            is_new = not set(found.lacking).issubset(declined if isinstance(declined, list) else ())
            failure = Notice(found.failure or "", "warning", "setup" if found.is_broken else "", _("set up"))
            offer = Notice(found.gap or "", "quiet", "setup", _("set up"))
            return [failure] * bool(found.failure), [offer] * bool(found.gap and is_new and not archive.read_only)

        failures, offers = await run_blocking(look)
        self._show("automatic", *failures)
        self._show("setup", *offers)

    @background(exclusive=False)
    async def action_setup(self) -> None:
        from hermes_tui.api.setup.plan import automation_of, setting_up

        self._archive.require_writable()
        if self._archive.profile.kind == "demo":
            raise UserError(_("The demo never opens your real profiles."))
        plan = await run_blocking(setting_up)
        remarks = [*plan.problems, *plan.remarks]
        if not plan.changes:
            self.app.say("\n".join([*remarks, _("There is nothing to change.")]))
            return
        lines = [*(f"• {each.text}" for each in plan.changes), *remarks, _("“hermes-tui setup --remove” undoes it.")]
        title, no = _("Copy history while hermes-tui is closed?"), _("Leave it, and do not offer it again")
        if (answer := await confirm(self.app, title, "\n".join(lines), _("Set it up"), no)) is None:
            return
        self._show("setup")
        if not answer:
            self.app.prefer("not_set_up", (await run_blocking(automation_of, self._archive.profile)).lacking)
            return
        problems = await asyncio.to_thread(plan.apply)  # Leaving waits for this one.
        self._look_at_automation()
        if problems:
            raise UserError("\n".join([*problems, _("The other changes were made.")]))
        self.app.say(_("Done. A Hermes that is running takes this up at its next start."))

    async def _copy_in(self, label: str, job: Callable[[ReportProgress], T]) -> T:
        """Run a job that adds to the archive, and show how far it is. Leaving stops it safely."""
        status = self.screen.status

        def progress(check_cancelled: CancelCheck, done: int, total: int) -> None:
            check_cancelled()
            status.call_later(status.show_activity, f"{label} {done * 100 // total}%" if total else label)

        status.show_activity(label)
        try:
            return await in_thread(lambda check_cancelled: job(partial(progress, check_cancelled)))
        finally:
            status.call_later(status.show_activity, "")
            self.screen.profiles.look_now()

    @background(exclusive=False)
    async def action_keep(self) -> None:
        from hermes_tui.api.keeping import keep_now

        await self._copy_in(_("Copying"), partial(keep_now, self._archive.profile))
        self._show("expiry")
        self.app.say(sentences(_("Keeping is on."), _("Up to date.")))

    @background(exclusive=False)
    async def action_bring_back(self) -> None:
        from hermes_tui.api.importing import decline_offer, import_history, importable_files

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
        title, no = _("Import this history?"), _("Leave it, and do not offer it again")
        if (answer := await confirm(self.app, title, "\n".join(lines), _("Import it"), no)) is None:
            return
        self._show("backups")
        if not answer:
            self.app.save(partial(decline_offer, archive, files))
            return
        paths = [file.path for file in files]
        report = await self._copy_in(_("Importing"), partial(import_history, archive.profile, paths))
        text = "\n".join([report.summary(), *report.problems[:_FILES_NAMED]])
        self.app.say(text, "warning" if report.problems else "information")

    @background()
    async def action_pull(self) -> None:
        """Pull each host that has been pulled before. One that fails does not stop the others."""
        from hermes_tui.api.backups import pull, pulled_hosts

        if not (hosts := await run_blocking(pulled_hosts)):
            self.app.say(
                _("No other machine is known yet. Run “hermes-tui keep pull HOST” once, and this key repeats it.")
            )
        outcomes = []
        for machine, host in hosts.items():
            label = _("Pulling from {host}").format(host=host)
            try:
                report = await self._copy_in(label, partial(pull, host, None, machine))
                outcomes.append(("\n".join([*report.problems, report.summary()]), report.is_complete))
            except UserError as error:
                outcomes.append((str(error), False))
        self.screen.look_for_profiles()
        for text, is_well in outcomes:
            self.app.say(text, "information" if is_well else "warning")
