"""The writer: it opens under the reader, starts runs, and shows what they do."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from textual.content import Content
from textual.timer import Timer

from hermes_tui.agent import events
from hermes_tui.agent.request import EngineName, Request
from hermes_tui.archive.archive import READ_ONLY, Archive, Family
from hermes_tui.archive.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.history.records import ToolCall
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.browser.reading import Visit
from hermes_tui.ui.dialogs.ask import Ask
from hermes_tui.ui.question_view import QuestionView
from hermes_tui.ui.reader.pieces import Composer, Piece
from hermes_tui.ui.reader.sheet import Sheet
from hermes_tui.ui.writer.drafts import Drafts, joined
from hermes_tui.ui.writer.editor import edited
from hermes_tui.ui.writer.options import Options
from hermes_tui.ui.writer.pane import Writer
from hermes_tui.ui.writer.runs import Key, Run, Runner
from hermes_tui.ui.writer.tails import call_name, recovery_check, streaming

if TYPE_CHECKING:
    from hermes_tui.ui.browser.screen import Browser

_FRAME_SECONDS = 0.05
_SAVE_SECONDS = 0.4
_FOR_THE_NEXT_MESSAGE = ("send", "engine", "model", "inspect", "context")


class Writing:
    def __init__(self, browser: Browser) -> None:
        self.browser = browser
        self.shell = browser.shell
        self.reading = browser.reading
        self.runner = Runner(self.shell, self._show_own_work)
        self.options = Options(self)
        self.pane = Writer(self.options.header, self._draft_changed)
        self._runs: list[Run] = []
        self._sheet: Sheet | None = None
        self._key: Key | None = None
        self._drafts = Drafts(self.shell, self._runs)
        self._fork: dict[str, int] = {}
        self._edited: tuple[str, str] | None = None
        """The draft with an old prompt put in, and without."""
        self._question: QuestionView | None = None
        self._timers: dict[str, Timer] = {}
        self._closed = False
        browser.listing.running = self._run_mark
        self.sheet_opened(self.reading.widget.sheet)

    @property
    def archive(self) -> Archive:
        return self._key[0] if self._key else self.browser.archive

    @property
    def family(self) -> Family | None:
        return self._sheet.family if self._sheet else None

    @property
    def is_busy(self) -> bool:
        return bool(self._runs)

    @property
    def _is_open(self) -> bool:
        return self.pane.is_attached and self.pane.display

    def _run_at(self, key: Key | None) -> Run | None:
        return next((run for run in self._runs if run.key == key), None)

    def _run_mark(self, key: Key) -> str:
        run = self._run_at(key)
        return "" if run is None else "?" if run.question else "●"

    def _has_focus(self) -> bool:
        focused = self.browser.focused
        return focused is not None and self.pane in focused.ancestors

    def scopes(self) -> tuple[str, ...]:
        if not self._has_focus():
            return ()
        return (*(("writer",) if self.browser.focused is self.pane.draft else ("choose", "move")), "run", "global")

    def hints(self) -> dict[str, str]:
        if self.browser.focused is not self.pane.draft:
            return {"back": _("decline")} if self._has_focus() else {}
        if run := self._run_at(self._key):
            hidden = [action for action in _FOR_THE_NEXT_MESSAGE if not (run.waiting and action == "send")]
            return dict.fromkeys(hidden, "") | {"leave_writer": _("read on"), "back": _("cancel")}
        return self.options.hints()

    def first_owners(self) -> Iterator[object]:
        if self._has_focus():
            yield from (self, self.options) if self.browser.focused is self.pane.draft else (self._question, self)

    def _soon(self, name: str, seconds: float, work: Callable[[], object]) -> None:
        """At most once in that time."""

        def fire() -> None:
            del self._timers[name]
            work()

        if name not in self._timers:
            self._timers[name] = self.browser.set_timer(seconds, fire)

    def _draft_changed(self) -> None:
        self._soon("draft", _SAVE_SECONDS, self.save_draft)

    def save_draft(self) -> None:
        if self._key and self._is_open and self.pane.draft.text != self._drafts.text_of(self._key):
            if not self._drafts.text_of(self._key) and not self._run_at(self._key):
                self.options.warm()
            self._drafts.store(self._key, self.pane.draft.text)

    def sheet_opened(self, sheet: Sheet | None) -> None:
        key = (sheet.archive, sheet.family.conversation.id if sheet.family else "") if sheet else None
        is_new, self._sheet = sheet is not self._sheet, sheet
        if key != self._key:
            self._close_pane()
            self._key = key
        if run := self._run_at(key):
            run.stored_text = "" if is_new else run.stored_text
        if sheet:
            sheet.tail = partial(self._tail, key)
            sheet.forget(sheet.tail_index)
            sheet.set_running(run is not None)
        if self._is_open and is_new:
            self._retitle()
            if not run:
                self.options.refresh()

    def _tail(self, key: Key | None, sheet: Sheet, composer: Composer) -> list[Piece]:
        if run := self._run_at(key):
            return list(streaming(run, sheet, composer))
        if recovery := self.reading.recovery:
            return list(recovery_check(recovery, self.shell.keymap.shown("recover"), self.shell.colours))
        return []

    def _redraw_tail(self) -> None:
        if self._sheet:
            self._sheet.forget(self._sheet.tail_index)
            self.reading.widget.redraw()

    def _retitle(self) -> None:
        family = self.family
        title = _("A new conversation") if family is None else _("To {id}").format(id=family.conversation.tip)
        self.pane.border_title = Content(one_line(_("A fork from this message") if self._fork else title))

    async def _open_pane(self) -> None:
        if self._key is None:
            raise UserError(_("No conversation is open."))
        if not self._is_open:
            if not self.pane.is_attached:
                await self.browser.right.mount(self.pane)
            self.pane.display, self.pane.border_subtitle = True, None
            self.pane.draft.replace_all(self._drafts.text_of(self._key))
            self.pane.redraw(_(READ_ONLY) if self.archive.read_only else "")
            self.options.refresh()
            self.options.warm()
        self._retitle()
        await self._show_question()
        self._focus()

    def _focus(self) -> None:
        self.browser.focus_pane(reader=True)
        if self._question:
            self._question.take_focus()
        else:
            self.browser.set_focus(self.pane.draft)

    def _close_pane(self) -> None:
        if self._is_open:
            if self._edited and self._edited[0] == self.pane.draft.text:  # The old prompt is no draft of the user's.
                self.pane.draft.replace_all(self._edited[1])
            self._edited = None
            self.save_draft()
            if self._has_focus():
                self.browser.focus_pane(reader=True)
            self.pane.display, self._fork = False, {}

    async def _show_question(self) -> None:
        run = self._run_at(self._key)
        question, answer = (run and run.question) or (None, str)
        if self._question and self._question.question is not question:
            stale, self._question = self._question, None
            if self._has_focus():
                self._focus()
            await stale.remove()
        if question and not self._question and self._is_open:
            view = self._question = QuestionView(question, answer)
            await self.pane.mount(view, before=self.pane.draft)
            # Words meant for the next message must not land on the answers; Enter leads there instead.
            if self._has_focus() and not self.pane.draft.text:
                view.take_focus()
        self.pane.fit()

    def tell(self, problem: str, *, offer_builtin: bool = False) -> None:
        offer = _("{key} switches the engine.").format(key=self.shell.keymap.shown("engine"))
        if self._is_open:
            self.pane.redraw(f"{problem}\n{offer}" if offer_builtin else problem)
        elif problem:
            self.shell.say(problem, "warning")

    def request(self, text: str, **fields: Any) -> Request:
        session = self.family.conversation.id if self.family else None
        request = Request(session, text, model=self.options.model, policy=self.options.policy)
        return replace(request, **{**self._fork, **fields})

    def _require_free(self, request: Request, engine: EngineName) -> None:
        """While only sub-agents are at work, Hermes can take another message."""
        if not (run := self._run_at(self._key)):
            return
        key = self.shell.keymap.shown("back")
        if not run.waiting:
            raise UserError(_("A reply is still coming. {key} cancels it.").format(key=key))
        if not request.joins_hermes(engine):
            raise UserError(_("Hermes' sub-agents are still at work. {key} cancels them.").format(key=key))
        run.waiting = None

    def start(self, text: str = "", **fields: Any) -> None:
        request, engine = self.request(text, **fields), self.options.engine(self.archive)[0]
        request.check()
        self._require_free(request, engine)
        run = self._begin(self.archive, request, engine)
        if text:
            self.pane.draft.replace_all("")
            self._drafts.store(run.draft_key, "")
        self.tell("")
        self.reading.widget.follows_end = True

    def _begin(self, archive: Archive, request: Request, engine: EngineName) -> Run:
        run = Run(self.shell, archive, request, self._on_event)
        latest = self._sheet.groups[-50:] if self._sheet and run.key == self._key else []
        run.highest_id = max((entry.id for group in latest for entry in group), default=0)
        self._runs.append(run)
        self.runner.start(run, engine)
        self._redraw_tail()
        self._run_changed()
        return run

    def _show_own_work(self, key: Key) -> None:
        if not self._run_at(key) and not self._closed:
            self._begin(key[0], Request(key[1], action="follow"), "hermes")

    def _run_changed(self) -> None:
        self.browser.listing.widget.refresh()
        self.browser.redraw_bars()

    async def _on_event(self, run: Run, event: events.Event | None) -> None:
        visible = self._run_at(self._key) is run
        run.take(event)
        if isinstance(event, events.CallFinished) and visible:
            self.pane.show_usage(run.usage)
        elif isinstance(event, events.Notice):
            self.tell(event.text) if visible else self.shell.say(event.text)
        elif isinstance(event, events.Located):
            self._follow(run, event, visible=visible)
        elif isinstance(event, events.InputStored | events.StepStored):
            self._stored(run, event)
        elif isinstance(event, events.Waiting):
            self._run_changed()
        elif isinstance(event, events.RunEnded):
            self._ended(run, event, visible=visible)
        elif event is None:
            self._run_changed()
            await self._show_question()
            if run.question and not (visible and self._has_focus()):
                text = _("A run is waiting for your answer. Go to the conversation marked ? and press {key}.")
                self.shell.say(text.format(key=self.shell.keymap.shown("continue")), "warning")
        if visible:
            self._soon("frame", _FRAME_SECONDS, self._redraw_tail)

    def _stored(self, run: Run, event: events.InputStored | events.StepStored) -> None:
        if isinstance(event, events.InputStored):
            self.save_draft()
            self._drafts.release(run)
        self.browser.watching.look_now()
        self.reading.reload()

    def _follow(self, run: Run, event: events.Located, *, visible: bool) -> None:
        """A new conversation, a fork or a hand-off: the screen goes where the run has gone."""
        key = self.browser.watching.archive_of(event.profile), event.conversation
        if key == run.key or not key[0].store.sessions.by_id([key[1]]):
            return
        run.archive, run.conversation, run.highest_id = *key, 0
        if visible:
            self._key, self._fork = key, {}
            self.browser.listing.select(ConversationKey(*key))
            self.reading.open(Visit(*key, at_end=True))

    def _ended(self, run: Run, ended: events.RunEnded, *, visible: bool) -> None:
        self.save_draft()
        self._runs.remove(run)
        if run.request.text and not run.input_stored:
            text = self._drafts.take_back(run)
            if visible and self._is_open:
                self.pane.draft.replace_all(text)
        by_hermes = ended.outcome == "failed" and self.options.engine(run.archive)[0] == "hermes"
        if visible and ended.reason:
            self.tell(ended.reason, offer_builtin=by_hermes)
        elif not visible and (ended.reason or ended.reply or run.request.text):
            self.shell.say(ended.reason or _("A reply has arrived in another conversation."))
        if visible and self._is_open:
            self._retitle()
            self.options.refresh()
        self._run_changed()
        self.browser.watching.look_now()
        self.reading.reload()

    async def do_continue(self) -> None:
        await self._open_pane()
        if not self._fork:
            self.reading.widget.do_bottom()

    async def do_new_chat(self) -> None:
        self.browser.focus_pane(reader=True)
        self.reading.clear(_("A new conversation"), blank=self.browser.archive)
        await self.do_continue()

    async def do_fork(self) -> None:
        sheet, _family = self.reading.current()
        if entry := sheet.entry(self.reading.widget.cursor):
            self._fork = {"fork_after": entry.id}
            await self._open_pane()
            self.options.refresh()

    async def do_edit(self) -> None:
        sheet, _family = self.reading.current()
        message = sheet.item(self.reading.widget.cursor).message if sheet.groups else None
        if not (message and message.is_prompt):
            raise UserError(_("Only your own prompts can be edited."))
        self._fork = {"fork_before": message.id}
        await self._open_pane()
        before = self.pane.draft.text
        self.pane.draft.replace_all(joined(message.text, before))
        self._edited = self.pane.draft.text, before
        self.options.refresh()

    def do_recover(self) -> object:
        if self.reading.recovery is None:
            raise UserError(_("This conversation has no unfinished run."))
        return self._decide(list(enumerate(self.reading.recovery.open_calls)), frozenset())

    async def _decide(self, waiting: list[tuple[int, ToolCall]], rerun: frozenset[int]) -> None:
        if not waiting:
            self._fork = {}
            await self.do_continue()
            self.start(action="resume", rerun=rerun)
            return
        position, call = waiting[0]
        choices = (("run", _("Run it again, as a new call")), ("skip", _("Skip it")))
        question = events.Question(_("This call has no result. It may or may not have run."), choices, call_name(call))

        def answered(answer: str) -> object:
            return self._decide(waiting[1:], rerun | {position} if answer == "run" else rerun)

        await self.shell.push_screen(Ask(_("Resume an interrupted run"), question, answered))

    def do_send(self) -> object:
        text = self.pane.draft.text
        if self._question:
            self._question.take_focus()
            return None
        if not text.strip() and self.reading.recovery and not self._run_at(self._key):
            return self.do_recover()
        self.start(text)
        return None

    def do_newline(self) -> None:
        self.pane.draft.insert("\n", maintain_selection_offset=False)

    def do_editor(self) -> None:
        self.pane.draft.replace_all(edited(self.shell, self.pane.draft.text))

    def do_leave_writer(self) -> None:
        self.save_draft()
        self.browser.focus_pane(reader=True)

    def do_back(self) -> None:
        if run := self._run_at(self._key):
            run.cancel()
        else:
            self._close_pane()

    def close(self) -> None:
        self._closed = True
        self.runner.close()
