"""Continuing a conversation: in the writer, or in its own agent."""

import os
from collections.abc import Callable
from functools import partial

from hermes_tui.agent.attachments import Reference, carried_from
from hermes_tui.agent.hermes import locate
from hermes_tui.agent.request import working_folder
from hermes_tui.api import agents, trash
from hermes_tui.api.archive import Archive, Family
from hermes_tui.errors import UserError
from hermes_tui.system.shells import find_program, typed_in_folder
from hermes_tui.text.i18n import _
from hermes_tui.ui.base import Handover
from hermes_tui.ui.browser.screen import Controller
from hermes_tui.ui.questions import if_confirmed, yes_or_no
from hermes_tui.ui.workers import run_blocking


class Continuing(Controller):
    def _take_range(self) -> list[Reference]:
        """Give the range that is chosen in the reader, if any, and end it there."""
        if not ((layout := self.reader.shown) and (messages := self.reader.chosen_range())):
            return []
        self.reader.view.action_range()
        return [Reference(layout.archive, layout.key.id, messages)]

    def _take_chosen(self, *, continuing: bool = False) -> list[Reference]:
        """Give the marked conversations and the range. One that is being continued needs no quoting."""
        own = self.reader.root_key() if continuing else None
        if marked := [Reference(*key) for key in self.list.marked if key != own]:
            self.list.set_marks([])
        return marked + self._take_range()

    async def _attach(self, references: list[Reference]) -> None:
        (await self.screen.conversation.need_writer()).attachments.bring_along(references)

    async def action_continue(self) -> None:
        await self.screen.refuse_trash()
        if self.reader.shown and self.reader.shown.archive.profile.is_foreign:
            archive, family = await self.screen.open_family()
            (chosen,) = self._take_range() or [Reference(archive, family.conversation.id)]
            await self.action_new_chat()
            await self._attach([chosen._replace(carries_on=True)])
            return
        await self._attach(self._take_chosen(continuing=True))
        if self.reader.shown:
            self.screen.focus_pane(reader=True)
        writer = await self.screen.conversation.need_writer()
        await writer.open()
        if not writer.destination.request().forks:
            self.reader.action_move("bottom")

    async def action_bring_along(self) -> None:
        await self.screen.refuse_trash()
        if not (chosen := self._take_chosen()):
            archive, family = await self.screen.open_family()
            chosen = [Reference(archive, family.conversation.id)]
        await self._attach(chosen)
        how = _("It goes with your next message. {reply} continues a conversation, and {new} starts one.")
        self.app.say(how.format(reply=self.app.keymap.shown("continue"), new=self.app.keymap.shown("new_chat")))

    async def action_new_chat(self) -> None:
        home = self.screen.archive
        if home.profile.is_foreign:
            profile = await run_blocking(agents.profile_for_new_chats, home.profile)
            home = await run_blocking(self.screen.profiles.archive_of, profile)
        if self.list.shows_trash:
            self.list.set_marks([])
            self.reader.view.drop_selection()
        await self._attach(self._take_chosen())
        self.screen.focus_pane(reader=True)
        self.reader.clear(_("A new conversation"), blank=home)
        await self.action_continue()

    async def action_recover(self) -> None:
        await self.screen.refuse_trash()
        if self.reader.recovery:
            self.screen.focus_pane(reader=True)
        await (await self.screen.conversation.need_writer()).recover()

    async def action_parent(self) -> None:
        """Go to the parent session, or else to the chat of another agent that this one carries on."""
        archive, family = await self.screen.open_family()
        if self.reader.current_session() not in family.lineage.parents:
            name, session = await run_blocking(lambda: carried_from(archive, family) or ("", ""))
            for profile in await run_blocking(agents.profiles_beside, archive.profile) if name else ():
                if profile.name == name:
                    origin = await run_blocking(self.screen.profiles.archive_of, profile)
                    if news := await run_blocking(agents.first_keeping, origin):
                        self.app.say(news)
                    self.reader.open_relative(session, archive=origin)
                    return
        await self.reader.go_to_parent()

    async def action_copy_resume(self) -> None:
        archive, family = await self.screen.open_family()
        if archive.profile.is_foreign:
            command, variables = agents.resume_command(archive, family)
            line = typed_in_folder(str(working_folder(family)), variables, command)
        else:
            line = locate.resume_line(archive.profile, family.conversation.tip, working_folder(family))
        await self._once_resumable(archive, family, partial(self.app.copy, line))

    async def action_open_in_hermes(self) -> None:
        archive, family = await self.screen.open_family()
        archive.require_writable()
        if archive.profile.is_foreign:
            (name, *arguments), variables = agents.resume_command(archive, family)
            if not (program := find_program(name)):
                text = _("{agent} is not installed: there is no “{program}” on the PATH.")
                raise UserError(text.format(agent=agents.agent_title(archive.profile), program=name))
            command = [program, *arguments]
        elif locate.hermes_launcher():
            command, variables = locate.resume_command(archive.profile, family.conversation.tip)
        else:
            raise UserError(_("Hermes is not installed: there is no “hermes” on the PATH."))
        handover = Handover(command, {**os.environ, **variables}, working_folder(family))
        await self._once_resumable(archive, family, partial(self.app.post_message, handover))

    async def _once_resumable(self, archive: Archive, family: Family, then: Callable[[], object]) -> None:
        """Call `then` once the agent can resume this. Hermes can resume only what is in its own database."""
        profile = archive.profile
        if not profile.is_foreign and (profile.kind == "demo" or profile.database.name != "state.db"):
            raise UserError(_("Hermes can open only a profile's own state.db."))
        if profile.is_foreign or not await run_blocking(trash.needs_restoring, archive, family):
            then()
            return
        job, jobs = partial(trash.restore, archive, family.conversation.id), self.screen.controller("Editing").jobs
        text = _("Hermes can resume this conversation only once it is restored to its database.")
        if_confirmed(
            self.app, yes_or_no(_("Restore it?"), text, _("Restore it")), partial(jobs.run, job, lambda _done: then())
        )
