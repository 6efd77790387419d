"""An input on its way to Hermes, and our record of it."""

import asyncio
import time
from collections.abc import Callable

from hermes_tui.agent import prompts
from hermes_tui.agent.events import RunEnded
from hermes_tui.agent.hermes.attaching import pictures_hermes_lacks, prompt_text
from hermes_tui.agent.hermes.session import OpenSession
from hermes_tui.agent.repeats import ended_in_hermes, stored_input
from hermes_tui.agent.request import Request
from hermes_tui.api.append import Appender
from hermes_tui.api.archive import Archive
from hermes_tui.errors import UserError
from hermes_tui.model.attached import Attachment
from hermes_tui.model.runs import RunRecord
from hermes_tui.system.log import suppress_and_log


class RecordedPrompt:
    def __init__(
        self,
        archive: Archive,
        session: OpenSession,
        request: Request,
        earlier: RunRecord | None,
        on_stored: Callable[[], None],
    ) -> None:
        """With `earlier` the input is stored already. Hermes answers only a prompt, so it gets a reminder."""
        self._archive = archive
        self._session = session
        self._input_id = request.input_id
        self._earlier = earlier
        self._on_stored = on_stored
        self._record: RunRecord | None = None
        self._is_stored = False
        self.text = prompts.TRY_AGAIN if earlier else prompt_text(request.text, request.attachments)
        self.attachments = () if earlier else request.attachments

    async def earlier_pictures(self) -> list[Attachment]:
        """Those that have to go along, or Hermes' model would never see them."""
        lacking = await asyncio.to_thread(pictures_hermes_lacks, self._archive, self._session)
        return [each for each in lacking if all(each.image != own.image for own in self.attachments)]

    async def record(self) -> None:
        session, after_id = self._session, Appender(self._archive).highest_id()
        if self._earlier:
            self._record = self._earlier._replace(outcome=None, reason="")
        else:
            self._record = RunRecord(
                self._input_id, session.conversation, session.stored_id, after_id, time.time(), "hermes"
            )
        await asyncio.to_thread(self._archive.notes.save_run, self._record)

    async def is_stored(self) -> bool:
        if self._record and not self._is_stored:
            self._is_stored = await asyncio.to_thread(stored_input, self._archive, self._record) is not None
            if self._is_stored:
                await asyncio.to_thread(self._on_stored)
        return self._is_stored

    def record_ending(self, ended: RunEnded) -> None:
        if self._record:
            with suppress_and_log(UserError):
                self._archive.notes.save_run(ended_in_hermes(self._archive, self._record, ended))
