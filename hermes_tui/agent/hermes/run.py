"""One run in Hermes: submits our prompt with its pictures, and waits for its turn and for those that follow."""

import asyncio
import base64
import mimetypes
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hermes_tui.agent import prompts
from hermes_tui.agent.events import (
    Host,
    Notice,
    RunEnded,
    Waiting,
)
from hermes_tui.agent.hermes.gateway import retry_while_busy
from hermes_tui.agent.hermes.relay import Questions, Relay, Steering
from hermes_tui.agent.hermes.session import OpenSession
from hermes_tui.agent.input_ids import ended_in_hermes, stored_input
from hermes_tui.agent.request import MAX_ATTACHMENTS, Request
from hermes_tui.api.append import HermesAppender
from hermes_tui.api.archive import Archive
from hermes_tui.errors import UserError
from hermes_tui.model.content import JOINER, Attachment, content_with_pictures, prompt_content, taken_apart
from hermes_tui.model.runs import RunRecord
from hermes_tui.system.folders import cannot_write
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.text.i18n import _


@dataclass
class RecordedPrompt:
    """A prompt on its way to Hermes, and the record in our notes by which a repeat of it is recognised."""

    archive: Archive
    session: OpenSession
    request: Request
    earlier: RunRecord | None
    """With one, the input is stored already. Hermes answers only a prompt, so it gets a reminder."""
    on_stored: Callable[[], None]
    _record: RunRecord | None = None
    _is_stored: bool = False

    @property
    def text(self) -> str:
        return prompts.TRY_AGAIN if self.earlier else prompt_text(self.request.text, self.request.attachments)

    async def attach_pictures(self, host: Host) -> None:
        """Hand Hermes the pictures for the next turn: the prompt's, and earlier ones that its model has not seen."""
        own = [] if self.earlier else [each for each in self.request.attachments if each.image]
        lacking = await asyncio.to_thread(_pictures_hermes_lacks, self.archive, self.session)
        if unseen := [each for each in lacking if all(each.image != picture.image for picture in own)]:
            host.emit(Notice(_("The pictures that Hermes has not seen yet go along with this message.")))
        for path in [_file_for(self.session, each) for each in (*unseen, *own)]:
            await self.session.gateway.call("image.attach", session_id=self.session.live_id, path=path)

    async def record(self) -> None:
        session, after_id = self.session, HermesAppender(self.archive).highest_id()
        if self.earlier:
            self._record = self.earlier._replace(outcome=None, reason="")
        else:
            self._record = RunRecord(
                self.request.input_id, session.conversation, session.stored_id, after_id, time.time(), "hermes"
            )
        await asyncio.to_thread(self.archive.notes.save_run, self._record)

    async def is_stored(self) -> bool:
        if self._record and not self._is_stored:
            self._is_stored = await asyncio.to_thread(stored_input, self.archive, self._record) is not None
            if self._is_stored:
                await asyncio.to_thread(self.on_stored)
        return self._is_stored

    def record_ending(self, ended: RunEnded) -> None:
        if self._record:
            with suppress_and_log(UserError):
                self.archive.notes.save_run(ended_in_hermes(self.archive, self._record, ended))
                for charge in self.request.spent if self._is_stored else ():
                    HermesAppender(self.archive).charge(self._record.session, charge)


_ROWS_READ = 1000
_HERMES_REFERENCE = re.compile(r"(?<![\w/])@(?=(?:diff|staged)\b|(?:file|folder|git|url):)")


def prompt_text(words: str, attachments: Sequence[Attachment]) -> str:
    """Join a prompt and its attached text. Hermes' `@` references are disarmed, or it would follow quoted ones too."""
    blocks = [each for each in attachments if each.block]
    return _HERMES_REFERENCE.sub(f"@{JOINER}", prompt_content(words, blocks)) if blocks else words


def _file_for(session: OpenSession, picture: Attachment) -> str:
    """Give a picture's own file if Hermes can take it, else a copy. It goes by the ending, and splits at spaces."""
    kind, _marker, data = picture.image.removeprefix("data:").partition(";base64,")
    if re.fullmatch(r"[\w./:\\-]+", picture.path) and mimetypes.guess_type(picture.path)[0] == kind:
        return picture.path
    try:
        session.pictures = session.pictures or tempfile.TemporaryDirectory(prefix="hermes-tui-")
        ending = "." + re.sub(r"\W", "", kind.removeprefix("image/"))
        with tempfile.NamedTemporaryFile(suffix=ending, dir=session.pictures.name, delete=False) as file:
            file.write(base64.b64decode(data))
    except (OSError, ValueError) as error:
        raise cannot_write(Path(tempfile.gettempdir()), error) from error
    return file.name


def _pictures_hermes_lacks(archive: Archive, session: OpenSession) -> list[Attachment]:
    """Find the pictures that we stored beside their rows, where Hermes does not look, since it last answered."""
    runs = archive.notes.runs_of(session.conversation)
    seen = max((run.after_id for run in runs if run.engine == "hermes" and run.outcome == "delivered"), default=0)
    rows = HermesAppender(archive).live_rows(session.stored_id, last=_ROWS_READ)
    new = (row for row in rows if row.id > seen and row.role == "user")
    contents = (content for row in new if (content := content_with_pictures(row)) != row.content)
    return [each for content in contents for each in taken_apart(content)[1] if each.image][-MAX_ATTACHMENTS:]


_INTERRUPT_SECONDS = 10
_UNSTARTED_INTERRUPT_SECONDS = 1
_ASK_AGAIN_SECONDS = 0.5
# How long an idle Hermes gets to start a turn that it owes, and one that may come. It looks for news twice a second.
OWED_TURN_SECONDS = 30.0
POSSIBLE_TURN_SECONDS = 2.0


@dataclass
class HermesRun:
    """Runs a prompt until Hermes has nothing left to do. With no prompt, it follows what Hermes does by itself."""

    session: OpenSession
    host: Host
    steering: Steering
    make_way: asyncio.Event
    """Ends the run between two turns, and leaves the work under way to the next run."""
    prompt: RecordedPrompt | None = None
    _submitted: bool = False
    _is_queued: bool = False

    def __post_init__(self) -> None:
        questions = Questions(self.session.gateway, self.session.live_id, self.host)
        self._relay = Relay(self.session, self.host, self._is_stored, self.steering, questions)

    async def _is_stored(self) -> bool:
        return await self.prompt.is_stored() if self.prompt and self._submitted else True

    async def perform(self) -> RunEnded:
        try:
            if self.prompt:
                await self._submit_and_wait(self.prompt)
            ended = await self._stay_until_idle()
        except asyncio.CancelledError:
            self._relay.questions.withdraw_all()
            command_since = self._relay.command_since
            ended = await self._interrupt()
            if command_since is not None:
                self.session.gateway.end_strays(command_since)
        finally:
            self._relay.questions.withdraw_all()
        await asyncio.to_thread(self.steering.check_stored)
        return ended

    async def _until_free(self) -> None:
        while True:
            working = self.session.work.in_turn or await self.session.is_working()
            while self.session.gateway.has_unread:
                await self._relay.step()
            if not (working or self.session.work.in_turn):
                return
            await self._relay.step()

    async def _submit(self, prompt: RecordedPrompt) -> object:
        await self._until_free()  # A prompt to a busy Hermes would cut short the reply under way.
        if not self._submitted:
            await prompt.attach_pictures(self.host)
        await prompt.record()
        self._submitted, self._relay.ending = True, None
        answer = await self.session.gateway.call("prompt.submit", session_id=self.session.live_id, text=prompt.text)
        return answer.get("status")

    async def _submit_and_wait(self, prompt: RecordedPrompt) -> None:
        status = await retry_while_busy(lambda: self._submit(prompt))
        # If Hermes started a turn at the same moment, our text joins that turn or is queued behind it.
        self._is_queued = status == "queued"
        self._relay.expects_our_turn = status not in ("queued", "redirected", "steered")
        while self._relay.ending is None:
            await self._relay.step()
        self._relay.expects_our_turn = self._is_queued

    async def _stay_until_idle(self) -> RunEnded:
        """Stay until Hermes has nothing left to do. The last turn decides how the run ended."""
        relay, work = self._relay, self.session.work
        goals: tuple[str, ...] = ()
        busy_at, seen = time.monotonic(), relay.ending
        while True:
            await self._until_free()
            if self.make_way.is_set() and not (relay.questions.waiting or relay.expects_our_turn):
                return self._ending()
            before, goals = goals, await self.session.subagent_goals() if work.delegated else ()
            if goals != before or (goals and relay.ending is not seen):
                self.host.emit(Waiting(goals))
            if before and not goals:  # Whoever asked has ended.
                relay.questions.withdraw_all()
            if goals or before or relay.questions.waiting or relay.ending is not seen:
                busy_at, seen = time.monotonic(), relay.ending
            if not (goals or relay.questions.waiting) and time.monotonic() - busy_at >= self._grace():
                break
            until = time.monotonic() + _ASK_AGAIN_SECONDS
            while time.monotonic() < until and not work.in_turn:
                await relay.step()
        unreported = work.result_due
        work.delegated = work.result_due = work.may_go_on = False
        if unreported:
            return RunEnded("failed", _("The sub-agents have finished, but Hermes did not reply to their result."))
        return self._ending()

    def _grace(self) -> float:
        if self.session.work.result_due or self._relay.expects_our_turn:
            return OWED_TURN_SECONDS
        return POSSIBLE_TURN_SECONDS if self.session.work.is_pending else 0

    def _ending(self) -> RunEnded:
        ending = self._relay.ending or RunEnded("delivered")
        return RunEnded("failed", ending.reason) if ending.outcome == "cancelled" else ending  # We did not ask for it.

    async def _interrupt(self) -> RunEnded:
        relay, work, cancelled = self._relay, self.session.work, RunEnded("cancelled", _("Cancelled."))
        if not (self._submitted or work.is_pending):
            return cancelled
        try:
            # A turn that has not begun is dropped without a word.
            async with asyncio.timeout(_INTERRUPT_SECONDS if work.is_pending else _UNSTARTED_INTERRUPT_SECONDS):
                await self.session.gateway.call("session.interrupt", session_id=self.session.live_id)
                while work.in_turn or (self._submitted and relay.ending is None):
                    await relay.step()
        except (TimeoutError, UserError, asyncio.CancelledError) as error:
            handled(error)
            await self.session.gateway.close(gently=False)
            return cancelled
        work.may_go_on = False
        came_too_late = self._submitted and not (work.delegated or self._is_queued)
        return relay.ending if came_too_late and relay.ending and relay.ending.outcome == "delivered" else cancelled
