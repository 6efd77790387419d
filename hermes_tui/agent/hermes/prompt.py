"""Hands Hermes what the user wrote: the prompt, its pictures, and what is typed during the turn."""

import asyncio
import base64
import mimetypes
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hermes_tui.agent import prompts
from hermes_tui.agent.events import Host, Notice, RunEnded, Steered
from hermes_tui.agent.hermes.gateway import Payload
from hermes_tui.agent.hermes.session import OpenSession
from hermes_tui.agent.input_ids import ended_in_hermes, stored_input
from hermes_tui.agent.request import MAX_ATTACHMENTS, FollowUp, FollowUps, Request
from hermes_tui.api.append import Appender
from hermes_tui.api.archive import Archive
from hermes_tui.errors import UserError
from hermes_tui.model.content import JOINER, Attachment, content_with_pictures, prompt_content, taken_apart
from hermes_tui.model.decode import text_and_images
from hermes_tui.model.runs import RunRecord
from hermes_tui.system.folders import cannot_write
from hermes_tui.system.log import suppress_and_log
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
        session, after_id = self.session, Appender(self.archive).highest_id()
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
                    Appender(self.archive).charge(self._record.session, charge)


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
    rows = Appender(archive).live_rows(session.stored_id, last=_ROWS_READ)
    new = (row for row in rows if row.id > seen and row.role == "user")
    contents = (content for row in new if (content := content_with_pictures(row)) != row.content)
    return [each for content in contents for each in taken_apart(content)[1] if each.image][-MAX_ATTACHMENTS:]


STEER = "session.steer"


@dataclass
class Steering:
    """Passes what is typed during a turn on to the model.

    Hermes accepts a steer at any time, and hands it over only after a tool's result. Up to 0.19 it drops one that no
    result follows. So a message is offered only during a call, and stays pending until a result has come after it.
    """

    archive: Archive
    session: OpenSession
    follow_ups: FollowUps
    host: Host
    _after_id: int | None = None
    _offered: list[FollowUp] = field(default_factory=list)
    _accepted: list[FollowUp] = field(default_factory=list)
    """Hermes has them, and no result has come since."""
    _passed_on: list[FollowUp] = field(default_factory=list)

    def offer(self) -> None:
        while follow_up := self.follow_ups.claim():
            if self._after_id is None:
                self._after_id = Appender(self.archive).highest_id()
            self._offered.append(follow_up)
            self.session.gateway.post(STEER, session_id=self.session.live_id, text=follow_up.text)

    def on_answer(self, result: Payload) -> None:
        if not self._offered:  # It answers an earlier run.
            return
        follow_up = self._offered.pop(0)
        if result.get("status") == "queued":
            self._accepted.append(follow_up)
        else:
            follow_up.may_steer = follow_up.is_claimed = False

    def on_tool_result(self) -> None:
        for follow_up in list(self._accepted):
            self._confirm(follow_up)

    def _confirm(self, follow_up: FollowUp) -> None:
        self._accepted.remove(follow_up)
        self._passed_on.append(follow_up)
        self.follow_ups.remove(follow_up)
        self.host.emit(Steered())

    def on_turn_end(self) -> None:
        """Expect another turn if a steer came too late: later releases give it one of its own."""
        if self._accepted or self._offered:
            self.session.work.may_go_on = True

    def settle(self) -> None:
        """Check in the stored rows, once the run is over, which steers have arrived. It blocks."""
        if self._after_id is None or not Appender(self.archive).session(self.session.stored_id):
            return
        stored, chain = self.archive.records, self.archive.family(self.session.stored_id).conversation.chain
        rows = stored.rows([key for key in stored.ids(chain) if key > self._after_id]).values()
        texts = [text_and_images(row.content)[0] for row in rows if row.role != "assistant"]

        def is_stored(follow_up: FollowUp) -> bool:
            return any(_holds(text, follow_up.text.strip()) for text in texts)

        for follow_up in list(filter(is_stored, self._accepted)):
            self._confirm(follow_up)
        if not all(map(is_stored, self._passed_on)):
            self.host.emit(
                Notice(_("The model got what you typed meanwhile, but this version of Hermes does not store it."))
            )


def _holds(row: str, steer: str) -> bool:
    """Say whether a row is the steer, or has it after the marker that Hermes adds to a result."""
    starts = [row.rfind(marker) for marker in ("[OUT-OF-BAND USER MESSAGE", "\n\nUser guidance: ")]
    return f"\n{steer}\n" in f"\n{row}\n" or (max(starts) >= 0 and steer in row[max(starts) :])
