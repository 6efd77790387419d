"""Choosing what the app opens: the first screen, and the menu of profiles."""

import asyncio
import os
import shlex
import shutil
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from textual.widget import Widget

from hermes_tui.api.agents import shown_place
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
from hermes_tui.text.safe import one_line
from hermes_tui.ui.base import BaseApp, absolute_path
from hermes_tui.ui.browser.screen import BrowserScreen
from hermes_tui.ui.dialogs import Choice, Picker
from hermes_tui.ui.questions import confirm, text_prompt
from hermes_tui.ui.spans import Spans, span
from hermes_tui.ui.widgets.text import TextBox, TextView
from hermes_tui.ui.workers import in_thread, start_worker

Opener = Callable[[], Awaitable[Archive | None]]
"""Opens an archive, or gives None if the user thought better of it. Await it in a worker, since it may ask."""
_IMPORTED_ENDINGS = (".zip", ".json", ".jsonl")
_PROBLEMS_NAMED = 3


def existing_path(typed: str) -> Path:
    """Find the path that was typed. A terminal quotes or escapes that of a file which is dropped on it."""
    spellings = [typed, typed.strip(), typed.strip().strip("'\"")]
    with suppress_and_log(ValueError):
        spellings += words if len(words := shlex.split(typed)) == 1 else []
    for path in map(absolute_path, filter(None, spellings)):
        if os.path.exists(path):
            return path
    raise UserError(_("{path} does not exist.").format(path=typed.strip()))


class Welcome(Picker[Opener]):
    """The first screen on a machine with no history."""

    def __init__(self, reason: str, choices: Sequence[Choice[Opener]]) -> None:
        super().__init__(_("Welcome to hermes-tui"), choices)
        self._reason = reason

    def _introduction(self, cells: int) -> list[Spans]:
        colours, purpose = (
            self.app.colours,
            _("Keep, search and continue your conversations with Hermes and other AI agents."),
        )
        return [[], [span(purpose, colours.strong)], [span(one_line(self._reason), colours.quiet)], []]

    def body(self) -> Iterable[Widget]:
        yield TextView(self._introduction, focusable=False)
        yield from super().body()

    def hints(self) -> dict[str, str]:
        return {"back": "", "quit": _("quit")} if not isinstance(self.focused, TextBox) else {"back": _("quit")}

    def answer(self, result: Opener | None) -> None:
        if result is None:
            self.app.exit()
        else:
            super().answer(result)


class Opening:
    def __init__(
        self, app: BaseApp, browse: Callable[[Archive | None], Awaitable[None]], no_profile: str, *, read_only: bool
    ) -> None:
        """`browse` replaces the app's browser. `no_profile` says why there may be none."""
        self._app = app
        self._browse = browse
        self._no_profile = no_profile
        self._read_only = read_only
        self._found: list[Profile] = []
        """The profiles that have history, once the choices have been made."""

    def welcome(self) -> None:
        async def ask() -> None:
            self._app.ask(Welcome(self._no_profile, [*await self._backups(), *await self._choices()]), self._open)

        start_worker(self._app, ask, "opening", exclusive=False)

    async def offer_profiles(self, browser: BrowserScreen) -> None:
        app, is_demo = self._app, browser.archive.profile.kind == "demo"
        choices: list[Choice[Callable[[], object]]] = [
            Choice(label, partial(browser.unless_busy, partial(self._open, opener)), remark)
            for label, opener, remark, _aliases in await self._choices(with_demo=not is_demo)
        ]
        if self._found and not is_demo:
            show_all = partial(browser.show_all_profiles, True)
            forget = partial(self._open, partial(self._forget, browser.archive.profile))
            choices.insert(len(self._found), Choice(_("All profiles"), show_all, app.keymap.shown("all_profiles")))
            choices.append(Choice(_("Forget a profile…"), partial(browser.unless_busy, forget)))
        app.ask(Picker(_("Switch profile"), choices), lambda go: go())

    def _open(self, opener: Opener) -> None:
        async def browse() -> None:
            try:
                if archive := await opener():
                    await self._browse(archive)
            except UserError as error:
                self._app.show_error(error)
            if not any(isinstance(each, BrowserScreen) for each in self._app.screen_stack):
                self.welcome()

        start_worker(self._app, browse, "opening", exclusive=False)

    async def _archive(self, profile: Callable[[], Profile]) -> Archive:
        return await asyncio.to_thread(lambda: Archive(profile(), read_only=self._read_only))

    def _choice(self, label: str, profile: Callable[[], Profile], remark: str = "") -> Choice[Opener]:
        return Choice(label, partial(self._archive, profile), remark)

    def _first_use(self) -> Profile:
        from hermes_tui.agent.hermes.gateway import with_database

        return with_database(active_hermes_profile(), self._app.settings.agent)

    async def _choices(self, *, with_demo: bool = True) -> list[Choice[Opener]]:
        found = self._found = await asyncio.to_thread(lambda: [*filter(has_history, all_profiles())])
        choices = [self._choice(each.name, partial(Profile, *each), shown_place(each)) for each in found]
        if with_demo:
            remark = _("sample history, no key needed")
            choices.append(self._choice(_("Look around in the demo"), demo_profile, remark))
        has_hermes = self._app.settings.agent.hermes_python or shutil.which("hermes")
        if has_hermes and not self._read_only and not any(each.kind == "hermes" and each.exists for each in found):
            choices.append(self._choice(_("Start Hermes' history, for a first chat"), self._first_use))
        if own_profile() not in found and not self._read_only:
            choices.append(self._choice(_("Start a profile of your own, for new chats"), own_profile))
        return [*choices, Choice(_("Open a database or a backup…"), self._by_path, "state.db, .zip, .jsonl")]

    async def _forget(self, last: Profile) -> Archive | None:
        """Ask which profile to forget, forget it, and open the `last` one or else another."""
        choices = [Choice(each.name, each, shown_place(each)) for each in self._found]
        if not (profile := await self._app.push_screen_wait(Picker[Profile](_("Forget a profile…"), choices))):
            return None
        text = _("Erase all of the profile “{name}” from hermes-tui? The agent's own files are not changed.")
        text = sentences(text.format(name=profile.name), _("This cannot be undone."))
        if not await confirm(self._app, _("Forget"), text, _("Forget for good")):
            return None
        await self._browse(None)  # Its next sync would bring the profile back.

        with closing(await asyncio.to_thread(Archive, profile)) as archive:
            await self._offer_mirrors(archive)
            self._app.say(f"{_('Forgetting')}…")
            await asyncio.to_thread(forget_profile, archive)
        done = _("The profile “{name}” is forgotten.").format(name=profile.name)
        remark = _("Its agent still has its own files. They are shown when you open it, and keeping is off.")
        self._app.say(sentences(done, remark) if profile.exists else done)
        others = [each for each in (last, *self._found) if each != profile]
        return await self._archive(lambda: others[0]) if others else None

    async def _offer_mirrors(self, archive: Archive) -> None:
        from hermes_tui.export.mirror_cleaning import notes_in_mirrors, remove_from_mirrors

        ids = await asyncio.to_thread(archive.records.session_ids, "1")
        if await asyncio.to_thread(notes_in_mirrors, archive, ids):
            text = sentences(_("Mirrors have notes of it."), _("Remove those too?"))
            if await confirm(self._app, _("Forget"), text, _("Forget, with its notes in mirrors")):
                await asyncio.to_thread(remove_from_mirrors, archive, ids)

    async def _backups(self) -> list[Choice[Opener]]:
        """Offer the backups that a database which is gone has left behind."""
        with suppress_and_log(UserError):
            profile = active_hermes_profile()
            files = await in_thread(partial(importable_files, profile))
            if count := len({key for file in files for key in file.sessions}):
                label = ngettext("Import {n} session from backups", "Import {n} sessions from backups", count)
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
        """Ask for a path and open it. One that leads nowhere is offered again, to be put right."""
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
        """Open a database where it lies. Import anything else, if the user agrees."""
        profile = profile_of_file(str(path))
        if has_history(profile) and path.suffix.lower() not in _IMPORTED_ENDINGS:
            return await self._archive(lambda: profile)
        target = active_hermes_profile()
        text = _("What {path} holds will be added to the archive of the profile “{name}”.")
        text = sentences(text.format(path=shown_path(path), name=target.name), _("This turns keeping on."))
        is_wanted = await confirm(self._app, _("Import this history?"), text, _("Import it"))
        return await self._imported(target, [path]) if is_wanted else None
