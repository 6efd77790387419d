"""What a request continues: the session, its context, and the folder."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hermes_tui.agent.request import Refused, Request
from hermes_tui.api.append import Appender
from hermes_tui.api.archive import Archive, Family
from hermes_tui.model.appending import NewSession, Position, new_session_id
from hermes_tui.model.attached import Attachment
from hermes_tui.model.lineage import fork_title
from hermes_tui.model.records import Row, Session
from hermes_tui.model.transcript import piece_of
from hermes_tui.system.folders import make_private_folder
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _


@dataclass(frozen=True)
class Target:
    family: Family | None
    """None for a new conversation."""
    position: Position
    rows: list[Row]
    system_prompt: str | None
    folder: Path

    @property
    def tip(self) -> Session | None:
        return self.family.parts[-1] if self.family else None

    def new_session(self, source: str, model: str, system_prompt: str, cwd: str | None) -> NewSession:
        """The session for a fork of it, or for a new conversation."""
        parent = self.family and self.family.conversation
        title = fork_title(parent.title) if parent and parent.title else None
        return NewSession(new_session_id(), source, model, system_prompt, cwd, title, parent and parent.tip)


def folder_for(archive: Archive, family: Family | None, attachments: Sequence[Attachment] = ()) -> Path:
    """Where a run works: a chat that is carried on keeps its folder. The demo stays out of the user's folders."""
    if archive.profile.kind == "demo":
        return make_private_folder(archive.profile.folder / "workspace")
    carried = (Path(each.folder) for each in attachments if family is None and os.path.isdir(each.folder))
    return next(carried, None) or working_folder(family)


def working_folder(family: Family | None) -> Path:
    stored = family.conversation.cwd if family else None
    if stored and os.path.isdir(stored):
        return Path(stored)
    with suppress_and_log(OSError):
        return Path.cwd()
    return Path.home()


def _history_until(archive: Archive, family: Family, live: list[Row], message_id: int, *, inclusive: bool) -> list[Row]:
    """A live message forks the context as it is. A compacted one forks the original turns before it."""
    rows = live
    if not any(row.id == message_id for row in live):
        entries = archive.transcript(family.conversation.chain).entries
        entries = [
            entry for at, entry in enumerate(entries) if entry.piece != "summary" or at == 0 or entry.id == message_id
        ]
        stored = archive.records.rows([entry.id for entry in entries])
        # A steer stays inside the result that holds it.
        entries = [e for e in entries if e.id in stored and (e.role == "tool" or stored[e.id].role != "tool")]
        rows = [piece_of(stored[entry.id], entry.piece) for entry in entries]
    end = next((at for at, row in enumerate(rows) if row.id == message_id), None)
    if end is None:
        raise Refused(_("That message is no longer in this conversation."))
    end += inclusive
    while inclusive and end < len(rows) and rows[end].role == "tool":
        end += 1
    return rows[:end]


def load_target(archive: Archive, request: Request) -> Target:
    # Read first: a row that lands while the history is read then counts as news.
    seen = Appender(archive).highest_id()
    if request.session is None:
        return Target(None, Position((), 0, seen), [], None, folder_for(archive, None, request.attachments))
    family = archive.family(request.session)
    tip = family.conversation.tip
    rows = Appender(archive).live_rows(tip)
    last = rows[-1].id if rows else 0
    if (cut := request.fork_after or request.fork_before) is not None:
        rows = _history_until(archive, family, rows, cut, inclusive=request.fork_before is None)
    prompt = archive.records.system_prompt(tip)
    position = Position(family.conversation.chain, last, max(seen, last))
    return Target(family, position, rows, prompt if prompt and prompt.strip() else None, folder_for(archive, family))
