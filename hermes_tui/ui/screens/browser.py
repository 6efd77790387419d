"""The main screen's actions."""

import asyncio
import importlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from textual import work
from textual.binding import BindingType
from textual.message import Message

from hermes_tui.api import edit
from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.listing import with_job_runs
from hermes_tui.api.other_agents import profile_for_new_chats
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.query.language import filter_text
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _, ngettext, sentences
from hermes_tui.text.safe import one_line
from hermes_tui.ui.actions import bindings
from hermes_tui.ui.dialogs.picker import Choice, Picker
from hermes_tui.ui.panes.reader.loading import Visit
from hermes_tui.ui.panes.search.pane import SearchPane
from hermes_tui.ui.screens import edits
from hermes_tui.ui.screens.panes import PanesScreen
from hermes_tui.ui.workers import in_thread, shows_errors

if TYPE_CHECKING:
    from hermes_tui.api.activity import FoundCall
    from hermes_tui.api.secrets_found import Occurrence
    from hermes_tui.ui.dialogs.ask import QuestionDialog
    from hermes_tui.ui.screens.asking import Asking
    from hermes_tui.ui.screens.exports import Exports
    from hermes_tui.ui.screens.stats.screen import StatsLink
    from hermes_tui.ui.screens.trash import Job


class BrowserScreen(PanesScreen):
    BINDINGS: ClassVar[list[BindingType]] = bindings("browse")

    @dataclass
    class HandedOver(Message):
        """The user leaves for another program."""

        command: list[str]
        environment: dict[str, str]
        folder: Path

    def __init__(self, archive: Archive, session: str | None = None, together: Sequence[Archive] = ()) -> None:
        super().__init__(archive, together)
        self._first_session = session
        self._edits = edits.EditHistory()
        self._editing = ThreadPoolExecutor(1, "editing")
        """Unlike a worker, it finishes what it was given when the app is left."""
        self._exports: Exports | None = None
        self._asking: Asking | None = None
        self._parting_words = self.app.exit_messages

    def on_mount(self) -> None:
        # By way of the app: while that starts, Textual draws nothing and yet calls back as if it had.
        self.app.call_later(self.call_after_refresh, self._after_first_frame)

    def _after_first_frame(self) -> None:
        if session := self._first_session:
            self.focus_pane(reader=True)
            self.list.select(ConversationKey(self.archive, session))
            self.reader.open(Visit(self.archive, session))
        self.on_list_pane_changed()
        self.follow_profiles()
        self.keeping.look_for_backups()
        self.keeping.look_at_automation()
        self._look_for_pins()
        self._import_ahead()

    @work(group="pins", description="")
    async def _look_for_pins(self) -> None:
        with suppress_and_log(UserError):
            if pins := await in_thread(lambda check_cancelled: edit.pins_to_offer(self.archive)):
                self._offer_pins(len(pins))

    @work(thread=True, group="imports", description="")
    def _import_ahead(self) -> None:
        """Dialogs and exports are a fifth of the start-up time, so they are imported after the first frame."""
        importlib.import_module("hermes_tui.ui.screens.stats.screen")

    @property
    def is_busy(self) -> bool:
        """Whether leaving would stop a run or an export."""
        return bool(self.writer and self.writer.runs.hosts) or bool(self._exports and self._exports.is_busy)

    def save_state(self) -> None:
        self.reader.bookmarks.save()
        if self.writer:
            self.writer.runs.save_draft()

    def close(self) -> None:
        """Blocks until edits are written, and runs have stored what they have. What failed goes to `exit_messages`."""
        if self.writer:
            self.writer.destination.run_loop.close()
            self.writer.runs.add_parting_words(self._parting_words)
        if self._exports:
            self._exports.close()
        self._editing.shutdown()
        for error in (job.exception() for job in self._unreported if not job.cancelled()):
            if isinstance(error, UserError):
                self._parting_words.append(sentences(error, _("Your last change or export was not saved.")))
        self.profiles.close()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """The search box and the writer have keys of their own."""
        return action in ("help", "quit") or self.focused in (self.list, self.reader, None)

    async def _open_family(self) -> tuple[Archive, Family]:
        """A key acts on the row under the cursor, also when it comes before that row has been loaded."""
        await self.reader.arrived.wait()
        layout, family = self.reader.current()
        return layout.archive, family

    async def _leave_trash_alone(self) -> None:
        await self.reader.arrived.wait()
        if self.reader.family and self.reader.family.in_trash:
            raise UserError(_("It is in the trash. {key} takes it out.").format(key=self.app.keymap.shown("undelete")))

    async def action_quit(self) -> None:
        await self.app.run_action("quit_now")

    async def action_profile(self) -> None:
        await self.app.run_action("profile")

    def action_back(self) -> None:
        if self.reader_in_front and self.reader.drop_selection():
            return
        if self.reader.trail:
            self.reader.open(self.reader.trail.pop())
        elif self.reader_in_front:
            self.reader.bookmarks.save()
            self.action_switch_pane()
        elif self.list.marked:
            self.list.set_marks([])
        elif self.search.value:
            self.search_for("")
        else:
            self.list.show_source("")

    def action_switch_pane(self) -> None:
        self.focus_pane(reader=not self.reader_in_front)
        if not self.reader_in_front:
            self.follow_list_again()

    def action_layout(self) -> None:
        self.one_pane = not self.one_pane
        self.app.prefer("one_pane", self.one_pane)
        self.lay_out()

    def action_search(self) -> None:
        self.focus_pane(reader=False)
        self.set_focus(self.search)
        self.search.begin_searching()
        self.search.load_completions(self.list.archives)

    async def action_find(self) -> None:
        await self._open_family()
        self.focus_pane(reader=True)
        self.search.begin_finding()
        self.set_focus(self.search)

    async def _in_reader(self, act: Callable[[], object]) -> None:
        await self.reader.arrived.wait()
        self.show_reader()
        act()

    async def action_next_hit(self) -> None:
        await self._in_reader(partial(self.reader.step_hit, 1))

    async def action_previous_hit(self) -> None:
        await self._in_reader(partial(self.reader.step_hit, -1))

    async def action_tools(self) -> None:
        await self._in_reader(self.reader.toggle_tools)

    async def action_reasoning(self) -> None:
        await self._in_reader(self.reader.toggle_reasoning)

    async def action_undone(self) -> None:
        await self._in_reader(self.reader.toggle_undone)

    async def action_parent(self) -> None:
        from hermes_tui.ui.screens.other_agents import origin_of

        archive, family = await self._open_family()
        has_parent = self.reader.current_session() in family.lineage.parents
        if has_parent or not (found := await origin_of(self.profiles, archive, family)):
            await self.reader.go_to_parent()
            return
        origin, session, news = found
        if news:
            self.app.say(news)
        self.reader.open_relative(session, archive=origin)

    async def action_child(self) -> None:
        await self._open_family()
        self.reader.go_to_child()

    async def action_lineage(self) -> None:
        from hermes_tui.ui.screens.lineage import LineageScreen

        archive, family = await self._open_family()
        self.app.ask(LineageScreen(archive, family, self.reader.current_session()), self.reader.open_relative)

    async def action_related(self) -> None:
        archive, family = await self._open_family()
        self._offer_related(ConversationKey(archive, family.outside_trash().root_id))

    @work(exclusive=True, group="related", description="")
    @shows_errors
    async def _offer_related(self, key: ConversationKey) -> None:
        from hermes_tui.api.recall import CLOSEST, related

        found = await in_thread(partial(related, key, CLOSEST, archives=self.list.archives))
        if self.reader.root_key() != key or not self.is_active or self.focused not in (self.list, self.reader):
            return
        if not found.keys:
            building = _("Nothing so far: the index is still being built.")
            self.app.say(
                building if self.profiles.progress is not None else _("No other conversation is on this subject.")
            )
            return

        def read(other: ConversationKey) -> None:
            query, hit = found.query_for(other), next(iter(found.matches[other].hits), None)
            self.reader.open_relative(other.id, query, hit, archive=other.archive)

        choices = [Choice(row.heading, row.key, local_time(row.conversation.last_active)) for row in found.load()]
        self.app.ask(Picker(_("Related"), choices), read)

    def on_search_pane_asked(self, event: SearchPane.Asked) -> None:
        from hermes_tui.ui.screens.asking import Asking

        self._asking = self._asking or Asking(self)
        self._asking.ask(event.question)

    def on_search_pane_meaning_wanted(self) -> None:
        self.action_meaning()

    def action_meaning(self) -> None:
        def turned_on() -> None:
            self.list.reload()
            for archive in self.profiles.shown:
                self.vectors_of(archive).catch_up()

        if not any(worker.group == "meaning" for worker in self.workers):
            self.run_worker(self.vectors_of(self.archive).offer(turned_on), group="meaning", description="")

    async def action_copy_id(self) -> None:
        _archive, family = await self._open_family()
        self.app.copy(family.conversation.id)

    async def action_stats(self) -> None:
        await self.reader.arrived.wait()
        self._show_stats(conversation_first=self.reader.takes_keys)

    async def action_details(self) -> None:
        (await self._open_family())[1].outside_trash()
        self._show_stats(conversation_first=True)

    def _show_stats(self, *, conversation_first: bool) -> None:
        from hermes_tui.ui.screens.stats.screen import StatsScope, StatsScreen

        archives, query, typed = self.list.archives, self.list.request.query, self.search.query_text
        scopes = [] if query.is_empty else [StatsScope(typed, archives, typed, query)]
        scopes.append(StatsScope(self._everything, archives))
        if (key := self.reader.root_key()) and (shown := self.reader.family) and not shown.in_trash:
            family = shown.at(key.id)
            title = (family.conversation.title or key.id) if shown.is_subagent else self.reader.heading
            own = StatsScope(title, [key.archive], filter_text("id", key.id), family=family)
            scopes.insert(0 if conversation_first else len(scopes), own)
        self.app.ask(StatsScreen(scopes), self._follow_link)

    @property
    def _everything(self) -> str:
        archives = self.list.archives
        return _("All profiles") if len(archives) > 1 else _("Profile {name}").format(name=archives[0].profile.name)

    def _follow_link(self, link: "StatsLink") -> None:
        if link.session:
            self.reader.open_relative(link.session, hit=link.turn)
        else:
            self.list.show_source("")
            self.search_for(link.query)
            if link.shares:
                self.list.show_shares(link.shares)

    async def action_activity(self) -> None:
        from hermes_tui.api.activity import ActivityRequest
        from hermes_tui.ui.screens.activity.screen import ActivityScope, ActivityScreen

        await self.reader.arrived.wait()
        archives, query, key = self.list.archives, self.list.request.query, self.reader.root_key()
        asked = ActivityScope(self.search.query_text, archives, ActivityRequest(query, only_matching=True))
        scopes = [*[asked] * (not query.is_empty), ActivityScope(self._everything, archives)]
        if key and (family := self.reader.family) and not family.in_trash:
            title = key.id if family.is_subagent else self.reader.heading
            own = ActivityScope(title, [key.archive], ActivityRequest(conversation=key.id))
            scopes.insert(0 if self.reader.takes_keys else len(scopes), own)
        self.app.ask(ActivityScreen(scopes), self._land_on)

    def action_review(self) -> None:
        from hermes_tui.ui.screens.activity.review import ReviewScreen

        screen = ReviewScreen(self.list.archives, self.list.request.query, self._need_exports().usual_folder)
        self.app.ask(screen, self._land_on)

    def action_secrets(self) -> None:
        from hermes_tui.ui.screens.secrets import SecretsScreen

        self.app.ask(SecretsScreen(self.list.archives, partial(self._edited, None)), self._land_on)

    def _land_on(self, place: "ConversationKey | FoundCall | Occurrence") -> None:
        key, hit = (place, None) if isinstance(place, ConversationKey) else (place.key, place.hit)
        self.focus_pane(reader=True)
        self.list.select(key)
        self.reader.open(Visit(key.archive, key.id, hit=hit))

    async def action_continue(self) -> None:
        from hermes_tui.ui.screens.bringing import bring_chosen

        await self._leave_trash_alone()
        if self.reader.shown and self.reader.shown.archive.profile.is_foreign:
            await self._carry_on()
            return
        writer = await self.need_writer()
        bring_chosen(self.list, self.reader, writer, continuing=True)
        if self.reader.shown:
            self.focus_pane(reader=True)
        await writer.open()
        if not writer.destination.request().forks:
            self.reader.action_move("bottom")

    async def _carry_on(self) -> None:
        """Begin a conversation that goes on from another agent's, or from the chosen range of it."""
        from hermes_tui.agent.references import Reference
        from hermes_tui.ui.screens.bringing import range_in

        archive, family = await self._open_family()
        if ranges := range_in(self.reader):
            self.reader.action_range()
        chosen = next(iter(ranges), Reference(archive, family.conversation.id))
        await self.action_new_chat()
        (await self.need_writer()).attachments.bring_along([chosen._replace(carries_on=True)])

    async def action_bring_along(self) -> None:
        from hermes_tui.ui.screens.bringing import bring_chosen_or_open

        await self._leave_trash_alone()
        bring_chosen_or_open(self.list, self.reader, await self.need_writer())

    async def action_new_chat(self) -> None:
        from hermes_tui.ui.screens.bringing import bring_chosen

        home = self.archive
        if home.profile.is_foreign:
            home = await asyncio.to_thread(
                lambda: self.profiles.archive_of(profile_for_new_chats(self.archive.profile))
            )
        if self.list.shows_trash:
            self.list.set_marks([])
            self.reader.drop_selection()
        bring_chosen(self.list, self.reader, await self.need_writer())
        self.focus_pane(reader=True)
        self.reader.clear(_("A new conversation"), blank=home)
        await self.action_continue()

    async def action_recover(self) -> None:
        await self._leave_trash_alone()
        if self.reader.recovery:
            self.focus_pane(reader=True)
        await (await self.need_writer()).recover()

    def action_keep(self) -> None:
        self.keeping.keep()

    def action_setup(self) -> None:
        self.keeping.set_up()

    def action_bring_back(self) -> None:
        self.keeping.bring_back()

    async def _once_in_hermes(self, archive: Archive, family: Family, then: Callable[[], object]) -> None:
        """Hermes can resume only what is in its own database."""
        from hermes_tui.api.trash import needs_restoring, restore
        from hermes_tui.ui.dialogs.ask import yes_or_no

        def answered(answer: str) -> None:
            if answer == "yes":
                self.when_done(self._editing.submit(restore, archive, family.conversation.id), lambda restored: then())

        if await asyncio.to_thread(needs_restoring, archive, family):
            text = _("Hermes can resume this conversation only once it is restored to its database.")
            self.app.ask(yes_or_no(_("Restore it?"), text, _("Restore it"), _("Cancel")), answered)
        else:
            then()

    async def _resumable(self) -> tuple[Archive, Family]:
        archive, family = await self._open_family()
        if not archive.profile.is_foreign and (
            archive.profile.kind == "demo" or archive.profile.database.name != "state.db"
        ):
            raise UserError(_("Hermes can open only a profile's own state.db."))
        return archive, family

    async def action_copy_resume(self) -> None:
        from hermes_tui.agent.hermes.locate import resume_line  # The agent is a third of the start-up time.
        from hermes_tui.agent.target import working_folder

        archive, family = await self._resumable()
        if archive.profile.is_foreign:
            from hermes_tui.ui.screens import other_agents

            self.app.copy(other_agents.resume_line(archive, family))
            return
        line = resume_line(archive.profile, family.conversation.tip, working_folder(family))
        await self._once_in_hermes(archive, family, partial(self.app.copy, line))

    async def action_open_in_hermes(self) -> None:
        from hermes_tui.agent.hermes.locate import hermes_launcher, resume_command
        from hermes_tui.agent.target import working_folder

        archive, family = await self._resumable()
        archive.require_writable()
        if archive.profile.is_foreign:
            from hermes_tui.ui.screens import other_agents

            self.post_message(self.HandedOver(*other_agents.handover(archive, family), working_folder(family)))
            return
        if not hermes_launcher():
            raise UserError(_("Hermes is not installed: there is no “hermes” on the PATH."))
        command, variables = resume_command(archive.profile, family.conversation.tip)
        handover = self.HandedOver(command, {**os.environ, **variables}, working_folder(family))
        await self._once_in_hermes(archive, family, partial(self.post_message, handover))

    def _edit(self, job: Callable[[], edits.Edited | None]) -> None:
        self.show_activity(_("Saving…"))
        self.when_done(self._editing.submit(job), self._edited)

    def _edited(self, edited: edits.Edited | None) -> None:
        if edited:
            if edited.warning:
                self.app.say(edited.warning, "warning")
            self.app.say(_("{what}. {key} undoes it.").format(what=edited.what, key=self.app.keymap.shown("undo")))
        self.profiles.look_now()
        self.list.catch_up()
        self.reader.reload()

    async def _chosen(self) -> Callable[[], list[ConversationKey]]:
        """In the list, the marked rows or else the cursor's. In the reader, the open conversation. The call blocks."""
        await self.reader.arrived.wait()
        jobs = self.list.results.jobs if self.list.takes_keys else {}
        keys = [*self.list.marked] if self.list.takes_keys else []
        if not (keys := keys or [*filter(None, [self.reader.root_key()])]):
            raise UserError(_("No conversation is open."))
        return partial(with_job_runs, keys, jobs)

    def _unmark(self) -> None:
        if self.list.takes_keys and self.list.marked:
            self.list.set_marks([])

    async def _change_chosen(self, change: edits.Change) -> None:
        chosen = await self._chosen()
        self._unmark()
        self._edit(lambda: self._edits.apply(change, chosen()))

    def action_trash(self) -> None:
        self.list.show_source("")
        self.search_for("" if self.list.shows_trash else "is:deleted")

    def _tidy(self, job: Callable[[], str]) -> None:
        def done(report: str) -> None:
            self.app.say(report)
            self._edited(None)

        self._unmark()
        self.show_activity(_("Saving…"))
        self.when_done(self._editing.submit(job), done)

    async def action_undelete(self) -> None:
        from hermes_tui.ui.screens.trash import undelete

        chosen = await self._chosen()
        self._tidy(lambda: undelete(chosen()))

    async def _tidy_if_agreed(self, job: "Job", question: "Callable[[int, list[str]], QuestionDialog]") -> None:
        from hermes_tui.ui.screens.trash import titles_of

        keys = await asyncio.to_thread(await self._chosen())
        dialog = question(len(keys), await asyncio.to_thread(titles_of, keys))
        self.app.ask(dialog, lambda answer: self._tidy(partial(job, keys)) if answer == "yes" else None)

    async def action_restore(self) -> None:
        from hermes_tui.ui.screens.trash import restore, restore_question

        self.archive.require_writable()
        await self._tidy_if_agreed(restore, restore_question)

    async def action_forget(self) -> None:
        from hermes_tui.ui.dialogs.ask import QuestionDialog
        from hermes_tui.ui.screens.trash import forget, forget_question

        keys = await asyncio.to_thread(await self._chosen())

        def answered(answer: str) -> None:
            if answer != "no":
                self._tidy(partial(forget, keys, branches="branches" in answer, mirrors="mirrors" in answer))

        self.app.ask(QuestionDialog(_("Forget"), await asyncio.to_thread(forget_question, keys)), answered)

    async def action_archive(self) -> None:
        one_row = self.list.takes_keys and not self.list.marked
        await self._change_chosen(edits.toggle_archived)
        if one_row:  # The row stays until the write is done, and the next key is meant for the next row.
            self.list.action_move("down")

    async def action_pin(self) -> None:
        await self._change_chosen(edits.toggle_pinned)

    def action_tag(self) -> None:
        from hermes_tui.ui.dialogs.ask import text_prompt

        async def tag(words: str) -> None:
            if words.strip():
                await self._change_chosen(partial(edits.retag, words))

        self.app.ask(text_prompt(_("Tags"), _("Words add tags; -word removes one.")), tag)

    async def action_rename(self, title: str = "") -> None:
        from hermes_tui.ui.dialogs.ask import text_prompt

        archive, family = await self._open_family()
        archive.require_writable()
        if title:
            self._edit(partial(self._edits.rename, archive, family, title))
            return
        prompt = text_prompt(_("Rename"), _("The new title"), one_line(family.conversation.title or ""))
        self.app.ask(prompt, lambda title: self._edit(partial(self._edits.rename, archive, family, title)))

    def action_undo(self) -> None:
        def undone(nothing: None) -> None:
            self.app.say(_("Undone."))
            self._edited(None)

        self.when_done(self._editing.submit(self._edits.undo), undone)

    def _offer_pins(self, count: int) -> None:
        from hermes_tui.ui.dialogs.ask import yes_or_no

        text = ngettext(
            "Hermes now deletes old conversations unless they are pinned in Hermes itself. "
            "Your {n} pin from before is known only to hermes-tui.",
            "Hermes now deletes old conversations unless they are pinned in Hermes itself. "
            "Your {n} pins from before are known only to hermes-tui.",
            count,
        )
        offer = yes_or_no(
            _("Protect your pins?"), text, _("Pin them in Hermes too"), _("Leave them, and do not ask again")
        )
        answer = partial(edit.answer_pin_offer, self.archive)
        self.app.ask(offer, lambda chosen: self._edit(partial(answer, accepted=chosen == "yes")))

    async def action_export(self) -> None:
        await self._leave_trash_alone()
        self._need_exports().offer()

    def action_save_copy(self) -> None:
        self._need_exports().save_copied_text()

    def _need_exports(self) -> "Exports":
        from hermes_tui.ui.screens.exports import Exports

        self._exports = self._exports or Exports(self)
        return self._exports
