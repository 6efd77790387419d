"""Writes a run's rows to Hermes' database. If that is not possible they go to a fork: a paid reply is never dropped."""

import sqlite3
from collections.abc import Callable, Sequence

from hermes_tui.agent.events import Event, InputStored, Located, Notice, RunEnded, StepStored
from hermes_tui.agent.request import Request, Target
from hermes_tui.api.append import HermesAppender, conversation_lock
from hermes_tui.api.archive import Archive, NoSession
from hermes_tui.config.profiles import own_profile
from hermes_tui.errors import StoreError, UserError
from hermes_tui.model.content import content_with_pictures
from hermes_tui.model.records import Row
from hermes_tui.model.runs import (
    PLAIN_CLOSES,
    Charge,
    ConversationFacts,
    Moved,
    NewSession,
    Position,
    RunRecord,
    Unsafe,
    new_session_id,
)
from hermes_tui.model.usage import ModelUsage
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _, sentences


class GaveUp(UserError):
    """The user cancelled while the input was waiting for the write lock."""


class RunStorage:
    """Stores one run, and keeps `rows` equal to the stored context. Every method blocks, so call them in a thread."""

    def __init__(
        self, archive: Archive, target: Target, request: Request, new_session: NewSession, emit: Callable[[Event], None]
    ) -> None:
        self.archive = self._origin = archive
        self.position = target.position
        self.rows = list(target.rows)
        self.starts_session = target.family is None or request.forks
        self._target = target
        self._request = request
        self._new_session = new_session
        self._emit = emit
        self._writer = self._origin_writer = HermesAppender(archive, self._waiting)
        self._record: RunRecord | None = None
        self._told_of_wait = False
        self._giving_up = False
        self._has_begun = False
        self._leased = False
        self._own_lock = conversation_lock(archive, new_session.id)
        """Taken on a conversation that this run starts; the caller could lock only one that existed."""
        self._ends_session = target.tip is not None and target.tip.end_reason in PLAIN_CLOSES

    def give_up(self) -> None:
        """Stop waiting for the write lock, unless the run has begun: a reply is worth waiting for."""
        self._giving_up = True

    def _waiting(self) -> None:
        if self._giving_up and not self._has_begun:
            raise GaveUp(_("Cancelled."))
        if not self._told_of_wait:
            self._told_of_wait = True
            self._emit(Notice(_("Waiting: another program is writing to the database.")))

    @property
    def conversation(self) -> str:
        return self.position.chain[0] if self.position.chain else self._new_session.id

    def _located(self) -> None:
        self._emit(Located(self.archive.profile, self.conversation, self.position.tip))

    def renew_lease(self) -> None:
        if self._leased:
            with suppress_and_log(StoreError):  # The next append notices a lease that was lost.
                self._origin_writer.claim_lease(self._target.position.chain)

    def _save(self, record: RunRecord) -> None:
        self._record = record
        self.archive.notes.save_run(record)

    def _note_reply(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Stamp a reply before storing it, so that after a kill a repeat can tell it from another program's row."""
        if not (self._record and self._request.repeatable and len(rows) == 1):
            return rows
        if rows[0].role != "assistant" or rows[0].tool_calls:
            return rows
        with suppress_and_log(UserError):
            moment = rows[0].timestamp or self._writer.next_timestamp(self.position.tip)
            self._save(self._record._replace(reply_timestamp=moment))
            return [rows[0]._replace(timestamp=moment)]
        return rows

    def begin(self, earlier: RunRecord | None) -> None:
        """Store the input, in a new session if the request starts or forks a conversation."""
        try:
            self._store_input(earlier)
        except BaseException:
            self._close()
            raise

    def _store_input(self, earlier: RunRecord | None) -> None:
        """Record the intent, then store the input. No transaction spans both files; the timestamp ties them."""
        request, new_session = self._request, self.starts_session
        if new_session:
            self._move_where_writable()
        else:
            self._writer.claim_lease(self.position.chain)
            self._leased = True
        session = self._new_session.id if new_session else self.position.tip
        moment = max(
            self._writer.next_timestamp(session),
            max((row.timestamp or 0 for row in self.rows[-50:]), default=0) + 0.001,
        )
        rows = [Row(0, "user", request.content, moment)] if request.action == "send" and not earlier else []
        conversation = session if new_session else self.conversation
        after = self._writer.highest_id()
        if earlier:
            self._save(earlier._replace(outcome=None, reply_timestamp=0))
        elif request.action in ("send", "resume"):
            record = RunRecord(request.input_id, conversation, session, after, moment, reply_timestamp=0)
            self._save(record)
            if self.archive is not self._origin:  # A repeat of the input id is looked up where it was first sent.
                self._origin.notes.save_run(record)
        if new_session:
            if request.chat:
                self._origin.notes.set_chat_session(request.chat, session)
            self._start(self._new_session, rows)
        else:
            if self._target.system_prompt is None:
                self._writer.store_system_prompt(session, self._new_session.system_prompt)
            self.position, stored = self._writer.append(self.position, rows)
            self.rows += stored
            self._located()
        self._has_begun = True
        self._emit(InputStored())
        with suppress_and_log(UserError):
            for charge in request.spent:
                self.charge(charge)

    def _move_where_writable(self, *, force: bool = False) -> None:
        blocker = self._writer.blocker()
        if (blocker or force) and self.archive.profile != own_profile():
            self.archive = Archive(own_profile())
            self._writer = HermesAppender(self.archive, self._waiting)
            moved = _("The conversation goes on in the profile “{name}”.").format(name=self.archive.profile.name)
            self._emit(Notice(sentences(blocker.reason, moved) if blocker else moved))

    def _start(self, session: NewSession, rows: Sequence[Row], charge: Charge | None = None) -> None:
        # Locked first, so that nobody finds the new session without finding it taken.
        self._own_lock.release()
        self._own_lock = conversation_lock(self.archive, session.id)
        with suppress_and_log(OSError, sqlite3.Error):
            self._own_lock.acquire()
        self.position, self.rows = self._writer.start(session, self.rows, rows, charge)
        self._ends_session = self._request.chat is None
        self._located()
        with suppress_and_log(UserError):
            self.archive.notes.add_facts(session.id, ours=True)

    def _fork(self, rows: Sequence[Row], charge: Charge | None = None, *, elsewhere: bool = False) -> None:
        self._move_where_writable(force=elsewhere)
        self._start(self._new_session._replace(id=new_session_id(), parent_id=self.position.tip), rows, charge)
        with suppress_and_log(UserError):
            if self._record:  # A repeat goes on here, where the model can see which calls have run.
                self._save(self._record._replace(conversation=self.conversation))
        with suppress_and_log(UserError):
            if self._request.chat and self.archive is self._origin:
                self.archive.notes.set_chat_session(self._request.chat, self.conversation)

    def add(self, rows: Sequence[Row], charge: Charge | None = None) -> None:
        """Append one step. If another program has written to the session meanwhile, go on in a fork."""
        rows = self._note_reply(rows)
        try:
            self.position, stored = self._writer.append(self.position, rows, charge)
            self.rows += stored
        except (Moved, Unsafe) as error:
            self._fork(rows, charge, elsewhere=isinstance(error, Unsafe) and not error.blocker.file_is_writable)
            self._emit(
                Notice(sentences(error, _("The conversation goes on in a fork, {id}.").format(id=self.position.tip)))
            )
        except StoreError:
            if rows and self.archive.profile != own_profile():
                with suppress_and_log(UserError):
                    self._fork(rows, charge, elsewhere=True)
                    self._emit(StepStored())
            raise
        if charge:
            self._note_call(charge)
        self._emit(StepStored())

    def _note_call(self, charge: Charge) -> None:
        if self._record:
            self._record = self._record._replace(
                calls=(*self._record.calls, ModelUsage(charge.model, charge.task, charge.usage))
            )

    def charge(self, charge: Charge) -> None:
        """Store the cost of a call that left no row, such as a summary."""
        self._writer.charge(self.position.tip, charge)
        self._note_call(charge)

    def replace_context(self, generation: Sequence[Row], *, own_in_place: bool) -> None:
        """Store a compression. Where that cannot be done, a fork starts from it."""
        moved = None
        with suppress_and_log(Moved, Unsafe, NoSession):
            conversation = self.archive.family(self.position.tip).conversation
            child = self._new_session._replace(
                id=new_session_id(), source=conversation.source, title=conversation.title
            )
            if not (moved := self._writer.compress(self.position, child, generation, own_in_place=own_in_place)):
                self._end_session()
        if moved:
            self.position, self.rows = moved
            self._located()
        else:
            self.rows = list(generation)
            # Hermes 0.13 fails to store its next prompt if two user rows are adjacent, so they share one row.
            rows = self.rows
            if len(rows) > 1 and rows[1].role == "user" and "\0" not in (content_with_pictures(rows[1]) or "\0"):
                rows[:2] = [rows[0]._replace(content=f"{rows[0].content}\n\n{rows[1].content}")]
            self._fork([])
            self._emit(Notice(_("The conversation goes on in a fork, {id}.").format(id=self.position.tip)))
        self._emit(StepStored())

    def _end_session(self) -> None:
        if self._ends_session and self.position.chain and not self.position.has_waiting_prompt:
            with suppress_and_log(UserError):
                self._writer.end(self.position.tip)

    def start_afresh(self, session: NewSession) -> None:
        """End the session, and go on in an empty one."""
        self._end_session()
        self._move_where_writable()
        self.rows = []
        self._start(session, [])

    def finish(self, ended: RunEnded, facts: ConversationFacts) -> None:
        """Record how the run ended, as far as the disk allows, and release its locks."""
        if self._record and self._has_begun:
            reply_id = self.position.last_live_id if ended.outcome == "delivered" else self._record.reply_id
            record = self._record._replace(outcome=ended.outcome, reason=ended.reason, reply_id=reply_id)
            with suppress_and_log(UserError):
                if self.archive is not self._origin:
                    where = self._target.position.chain[0] if not self.starts_session else record.conversation
                    self._origin.notes.save_run(record._replace(conversation=where, reply_id=0))
                self.archive.notes.save_run(record._replace(conversation=self.conversation))
                # With a stranger's row among ours, the next request does not extend the last.
                last_id = None if self.position.has_waiting_prompt else self.position.last_live_id
                self.archive.notes.add_facts(self.conversation, **facts | {"last_id": last_id})
        if self._has_begun:
            self._end_session()
        self._close()

    def _close(self) -> None:
        self._own_lock.release()
        if self._leased:
            self._leased = False
            with suppress_and_log(UserError):
                self._origin_writer.release_lease()
        if self.archive is not self._origin:
            self.archive.close()


class MemoryStorage:
    """Stands in for a `RunStorage` where model calls belong to no stored conversation."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.charges: list[Charge] = []

    @property
    def position(self) -> Position:
        return Position((), len(self.rows), len(self.rows))

    def add(self, rows: Sequence[Row], charge: Charge | None = None) -> None:
        self.rows += [row._replace(id=number) for number, row in enumerate(rows, len(self.rows) + 1)]
        self.charges += [charge] if charge else []

    def charge(self, charge: Charge) -> None:
        self.charges.append(charge)

    def replace_context(self, generation: Sequence[Row], *, own_in_place: bool) -> None:
        self.rows = list(generation)
