"""What the user asks of an engine, and the stored conversation and folder that it continues."""

import os
import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hermes_tui.api.append import HermesAppender
from hermes_tui.api.archive import Archive, Family
from hermes_tui.errors import UserError
from hermes_tui.model.content import Attachment, prompt_content
from hermes_tui.model.lineage import fork_title
from hermes_tui.model.records import Row, Session
from hermes_tui.model.runs import Charge, NewSession, Position, new_session_id
from hermes_tui.model.transcript import piece_of
from hermes_tui.system.folders import make_private_folder
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _


@dataclass(eq=False)
class FollowUp:
    """A message that was typed during a run."""

    text: str
    attachments: tuple[Attachment, ...] = ()
    may_steer: bool = False
    is_claimed: bool = False
    """Handed to Hermes, which has not yet been seen to pass it on."""


class FollowUps:
    """The follow-ups that have not reached the model. The screen's thread adds them, and Hermes' engine claims them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.pending: tuple[FollowUp, ...] = ()

    def add(self, *follow_ups: FollowUp) -> None:
        with self._lock:
            self.pending += follow_ups

    def withdraw_last(self) -> FollowUp | None:
        with self._lock:
            last = next((each for each in reversed(self.pending) if not each.is_claimed), None)
            self.pending = tuple(each for each in self.pending if each is not last)
        return last

    def claim(self) -> FollowUp | None:
        with self._lock:
            if found := next((each for each in self.pending if each.may_steer and not each.is_claimed), None):
                found.is_claimed = True
        return found

    def remove(self, follow_up: FollowUp) -> None:
        with self._lock:
            self.pending = tuple(each for each in self.pending if each is not follow_up)


EngineName = Literal["builtin", "hermes"]
Policy = Literal["compress", "window", "full"]
MAX_INPUT = 2_000_000
MAX_ATTACHMENTS = 20


class Refused(UserError):
    """Nothing was sent and nothing was stored."""


def too_many_attachments() -> Refused:
    return Refused(_("At most {n} files and conversations can go with one message.").format(n=MAX_ATTACHMENTS))


@dataclass(frozen=True)
class Request:
    """One input, with where it goes and how."""

    session: str | None = None
    """Any session of the conversation; None starts a new one."""
    text: str = ""
    action: Literal["send", "resume", "compress", "hand_off", "follow"] = "send"
    """`follow` shows the work that Hermes has started by itself."""
    input_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    repeatable: bool = False
    """Whether the id came from a caller, who may be sending it from two processes at once."""
    source: str = "tui"
    """The source of a session that this request starts."""
    model: str = ""
    policy: Policy | None = None
    fork: bool = False
    fork_after: int | None = None
    """Fork with the history up to and including this message."""
    fork_before: int | None = None
    """Fork without this message and what follows: edit and resend."""
    chat: str | None = None
    reset: bool = False
    rerun: frozenset[int] = frozenset()
    """When resuming: the positions of the open calls to run anew. The others are skipped."""
    attachments: tuple[Attachment, ...] = ()
    spent: tuple[Charge, ...] = ()
    """The model calls that were made to prepare it. They count towards its conversation."""
    follow_ups: FollowUps = field(default_factory=FollowUps, compare=False)
    """What is typed while it runs."""

    @property
    def content(self) -> str:
        """The text with its attachments, as the prompt's row stores it."""
        return prompt_content(self.text, self.attachments)

    @property
    def forks(self) -> bool:
        return self.fork or self.fork_after is not None or self.fork_before is not None

    @property
    def only_resets(self) -> bool:
        return self.reset and not self.text.strip()

    @property
    def needs_builtin(self) -> bool:
        """Whether Hermes will not do: it cannot resume or hand off, and would give a bot its memory."""
        return self.chat is not None or self.action in ("resume", "hand_off")

    def joins_hermes(self, engine: EngineName) -> bool:
        """Say whether it can be sent while Hermes' sub-agents are at work in the conversation."""
        return engine == "hermes" and self.action == "send" and not self.forks and self.chat is None

    def check(self) -> None:
        """Refuse an input that is empty or too large."""
        if self.action == "send" and not (self.text.strip() or any(each.image for each in self.attachments)):
            raise Refused(_("There is nothing to send."))
        if len(self.attachments) > MAX_ATTACHMENTS:
            raise too_many_attachments()
        if len(self.text) + sum(len(each.block) for each in self.attachments) > MAX_INPUT:
            raise Refused(_("A message can have at most {limit} characters.").format(limit=f"{MAX_INPUT:,}"))


@dataclass(frozen=True)
class Target:
    """The stored conversation that a request continues."""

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
        """Describe the session for a fork of it, or for a new conversation."""
        parent = self.family and self.family.conversation
        title = fork_title(parent.title) if parent and parent.title else None
        return NewSession(new_session_id(), source, model, system_prompt, cwd, title, parent and parent.tip)


def folder_for(archive: Archive, family: Family | None, attachments: Sequence[Attachment] = ()) -> Path:
    """Give a run's folder. A chat that is carried on keeps its own, and the demo stays out of the user's."""
    if archive.profile.kind == "demo":
        return make_private_folder(archive.profile.folder / "workspace")
    carried = (Path(each.folder) for each in attachments if family is None and os.path.isdir(each.folder))
    return next(carried, None) or working_folder(family)


def working_folder(family: Family | None) -> Path:
    """Give the conversation's folder if it still exists, else the current one."""
    stored = family.conversation.cwd if family else None
    if stored and os.path.isdir(stored):
        return Path(stored)
    with suppress_and_log(OSError):
        return Path.cwd()
    return Path.home()


def _history_until(archive: Archive, family: Family, live: list[Row], message_id: int, *, inclusive: bool) -> list[Row]:
    """Give the rows that a fork at a message starts with: the live ones, or for a compacted message the originals."""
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
    """Read the conversation that a request continues from Hermes' database."""
    # Read first: a row that lands while the history is read then counts as news.
    seen = HermesAppender(archive).highest_id()
    if request.session is None:
        return Target(None, Position((), 0, seen), [], None, folder_for(archive, None, request.attachments))
    family = archive.family(request.session)
    tip = family.conversation.tip
    rows = HermesAppender(archive).live_rows(tip)
    last = rows[-1].id if rows else 0
    if (cut := request.fork_after or request.fork_before) is not None:
        rows = _history_until(archive, family, rows, cut, inclusive=request.fork_before is None)
    prompt = archive.records.system_prompt(tip)
    position = Position(family.conversation.chain, last, max(seen, last))
    return Target(family, position, rows, prompt if prompt and prompt.strip() else None, folder_for(archive, family))
