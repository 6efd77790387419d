"""What the app can open, from the first screen or the list of profiles."""

import asyncio
import os
import shlex
import shutil
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from hermes_tui.api.archive import Archive
from hermes_tui.api.importing import import_history, importable_files
from hermes_tui.api.storage import all_profiles, has_history
from hermes_tui.api.trash import forget_profile
from hermes_tui.config.profiles import Profile, active_hermes_profile, own_profile, profile_of_file
from hermes_tui.demo.home import demo_profile
from hermes_tui.errors import CancelCheck, UserError
from hermes_tui.system.folders import shown_path
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _, ngettext, sentences
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.dialogs.ask import text_prompt, yes_or_no
from hermes_tui.ui.dialogs.picker import Choice, Picker
from hermes_tui.ui.workers import in_thread

ArchiveOpener = Callable[[], Awaitable[Archive | None]]
"""None if the user thought better of it. Await it in a worker, since it may ask."""
_IMPORTED_ENDINGS = (".zip", ".json", ".jsonl")
_PROBLEMS_NAMED = 3


def existing_path(typed: str) -> Path:
    """A terminal quotes or escapes the path of a file that is dropped on it."""
    spellings = [typed, typed.strip(), typed.strip().strip("'\"")]
    with suppress_and_log(ValueError):
        spellings += words if len(words := shlex.split(typed)) == 1 else []
    for path in (os.path.abspath(os.path.expanduser(each)) for each in spellings if each):
        if os.path.exists(path):
            return Path(path)
    raise UserError(_("{path} does not exist.").format(path=typed.strip()))


class Opening:
    def __init__(self, app: BaseApp, *, read_only: bool) -> None:
        self._app = app
        self._read_only = read_only
        self.found: list[Profile] = []
        """Those with history, once the choices have been made."""

    async def _archive(self, profile: Callable[[], Profile]) -> Archive:
        return await asyncio.to_thread(lambda: Archive(profile(), read_only=self._read_only))

    def _choice(self, label: str, profile: Callable[[], Profile], remark: str = "") -> Choice[ArchiveOpener]:
        return Choice(label, partial(self._archive, profile), remark)

    def _first_use(self) -> Profile:
        from hermes_tui.agent.hermes.first_use import with_database

        return with_database(active_hermes_profile(), self._app.settings.agent)

    async def choices(self) -> list[Choice[ArchiveOpener]]:
        found = self.found = await asyncio.to_thread(lambda: [*filter(has_history, all_profiles())])
        choices = [self._choice(each.name, partial(Profile, *each), shown_path(each.folder)) for each in found]
        choices.append(self._choice(_("Look around in the demo"), demo_profile, _("sample history, no key needed")))
        has_hermes = self._app.settings.agent.hermes_python or shutil.which("hermes")
        if has_hermes and not self._read_only and not any(each.kind == "hermes" and each.exists for each in found):
            choices.append(self._choice(_("Start Hermes' history, for a first chat"), self._first_use))
        if own_profile() not in found and not self._read_only:
            choices.append(self._choice(_("Start a profile of your own, for new chats"), own_profile))
        return [*choices, Choice(_("Open a database or a backup…"), self._by_path, "state.db, .zip, .jsonl")]

    async def profile_to_forget(self) -> Profile | None:
        choices = [Choice(each.name, each, shown_path(each.folder)) for each in self.found]
        if not (profile := await self._app.push_screen_wait(Picker[Profile](_("Forget a profile…"), choices))):
            return None
        text = _("Remove all of the profile “{name}” from the archive, the notes and the index?")
        text = sentences(text.format(name=profile.name), _("This cannot be undone."))
        question = yes_or_no(_("Forget"), text, _("Forget for good"), _("Cancel"))
        return profile if await self._app.push_screen_wait(question) == "yes" else None

    async def forget(self, profile: Profile, last: Profile) -> Archive | None:
        """Forget a profile, and open the `last` one or else another. To open that one would read it again."""

        def erase() -> None:
            with closing(Archive(profile)) as archive:
                forget_profile(archive)

        self._app.say(f"{_('Forgetting')}…")
        await asyncio.to_thread(erase)
        done = _("The profile “{name}” is forgotten.").format(name=profile.name)
        remark = _("Its agent still has its own files. They are shown when you open it, and keeping is off.")
        self._app.say(sentences(done, remark) if profile.exists else done)
        others = [each for each in (last, *self.found) if each != profile]
        return await self._archive(lambda: others[0]) if others else None

    async def backups(self) -> list[Choice[ArchiveOpener]]:
        """A database that is gone may have left some behind."""
        with suppress_and_log(UserError):
            profile = active_hermes_profile()
            files = await in_thread(partial(importable_files, profile))
            if count := len({key for file in files for key in file.sessions}):
                label = ngettext("Bring back {n} session from backups", "Bring back {n} sessions from backups", count)
                bring_back = partial(self._imported, profile, [file.path for file in files])
                return [Choice(label, bring_back, shown_path(profile.folder))]
        return []

    async def _imported(self, profile: Profile, paths: list[Path]) -> Archive:
        self._app.say(f"{_('Importing')}…")

        def stoppable(check_cancelled: CancelCheck) -> str:
            report = import_history(profile, paths, lambda done, total: check_cancelled())
            remarks = [*report.problems[:_PROBLEMS_NAMED], *report.notices()]
            if not report.outcomes:
                raise UserError("\n".join(remarks) or _("There is no history in {path}.").format(path=paths[0]))
            return "\n".join([report.summary(), *remarks, _("Keeping is on.")])

        self._app.say(await in_thread(stoppable))
        return await self._archive(lambda: profile)

    async def _by_path(self) -> Archive | None:
        """A path that leads nowhere is offered again, to be put right."""
        typed: str | None = ""
        text = _("The path of a state.db, a Hermes folder, a backup zip or an export")
        problem = ""
        while typed := await self._app.push_screen_wait(text_prompt(_("Open"), problem or text, typed or "")):
            try:
                return await self._at(existing_path(typed))
            except UserError as error:
                self._app.clear_notifications()
                problem = str(error)
        return None

    async def _at(self, path: Path) -> Archive | None:
        """A database is read where it lies. Anything else has to be imported."""
        profile = profile_of_file(str(path))
        if has_history(profile) and path.suffix.lower() not in _IMPORTED_ENDINGS:
            return await self._archive(lambda: profile)
        target = active_hermes_profile()
        text = _("What {path} holds will be added to the archive of the profile “{name}”.")
        text = sentences(text.format(path=shown_path(path), name=target.name), _("This turns keeping on."))
        question = yes_or_no(_("Bring this history back?"), text, _("Import it"), _("Cancel"))
        return await self._imported(target, [path]) if await self._app.push_screen_wait(question) == "yes" else None
