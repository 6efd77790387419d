"""Passing what is typed during a turn on to the model.

Hermes accepts a steer at any time, and hands it over only after a tool's result. Up to 0.19 it drops one that no result
follows. So a message is offered only while a call is under way, and stays pending until a result has come after it.
"""

from hermes_tui.agent.events import Host, Notice, Steered
from hermes_tui.agent.follow_ups import FollowUp, FollowUps
from hermes_tui.agent.hermes.gateway import Payload
from hermes_tui.agent.hermes.session import OpenSession
from hermes_tui.api.append import Appender
from hermes_tui.api.archive import Archive
from hermes_tui.model.decode import text_and_images
from hermes_tui.text.i18n import _

STEER = "session.steer"


class Steering:
    def __init__(self, archive: Archive, session: OpenSession, follow_ups: FollowUps, host: Host) -> None:
        self._archive = archive
        self._after_id: int | None = None
        self._session = session
        self._follow_ups = follow_ups
        self._host = host
        self._offered: list[FollowUp] = []
        self._accepted: list[FollowUp] = []
        """Hermes has them, and no result has come since."""
        self._passed_on: list[FollowUp] = []

    def offer(self) -> None:
        while follow_up := self._follow_ups.claim():
            if self._after_id is None:
                self._after_id = Appender(self._archive).highest_id()
            self._offered.append(follow_up)
            self._session.gateway.post(STEER, session_id=self._session.live_id, text=follow_up.text)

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
        self._follow_ups.remove(follow_up)
        self._host.emit(Steered())

    def on_turn_end(self) -> None:
        """Later releases give a steer that came too late a turn of its own."""
        if self._accepted or self._offered:
            self._session.work.may_go_on = True

    def settle(self) -> None:
        """Once the run is over, the stored rows show what else has arrived, and what the history lacks. It blocks."""
        if self._after_id is None or not Appender(self._archive).session(self._session.stored_id):
            return
        stored, chain = self._archive.records, self._archive.family(self._session.stored_id).conversation.chain
        rows = stored.rows([key for key in stored.ids(chain) if key > self._after_id]).values()
        texts = [text_and_images(row.content)[0] for row in rows if row.role != "assistant"]

        def is_stored(follow_up: FollowUp) -> bool:
            return any(_holds(text, follow_up.text.strip()) for text in texts)

        for follow_up in list(filter(is_stored, self._accepted)):
            self._confirm(follow_up)
        if not all(map(is_stored, self._passed_on)):
            self._host.emit(Notice(_("The model got what you typed meanwhile, but this Hermes does not store it.")))


def _holds(row: str, steer: str) -> bool:
    """As a row of its own, or after the marker that Hermes adds to a result. 0.13 has a plainer one."""
    starts = [row.rfind(marker) for marker in ("[OUT-OF-BAND USER MESSAGE", "\n\nUser guidance: ")]
    return f"\n{steer}\n" in f"\n{row}\n" or (max(starts) >= 0 and steer in row[max(starts) :])
