"""What the user asks of an engine."""

import uuid
from dataclasses import dataclass, field
from typing import Literal

from hermes_tui.agent.follow_ups import FollowUps
from hermes_tui.errors import UserError
from hermes_tui.model.attached import Attachment, prompt_content
from hermes_tui.text.i18n import _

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
    follow_ups: FollowUps = field(default_factory=FollowUps, compare=False)
    """What is typed while it runs."""

    @property
    def content(self) -> str:
        """The prompt's row: the text with its attachments."""
        return prompt_content(self.text, self.attachments)

    @property
    def forks(self) -> bool:
        return self.fork or self.fork_after is not None or self.fork_before is not None

    @property
    def only_resets(self) -> bool:
        return self.reset and not self.text.strip()

    @property
    def needs_builtin(self) -> bool:
        """Hermes would give a chat its memory and tools, and has no counterpart of the other two."""
        return self.chat is not None or self.action in ("resume", "hand_off")

    def joins_hermes(self, engine: EngineName) -> bool:
        """Whether it can be sent while Hermes' sub-agents are at work in the conversation."""
        return engine == "hermes" and self.action == "send" and not self.forks and self.chat is None

    def check(self) -> None:
        if self.action == "send" and not (self.text.strip() or any(each.image for each in self.attachments)):
            raise Refused(_("There is nothing to send."))
        if len(self.attachments) > MAX_ATTACHMENTS:
            raise too_many_attachments()
        if len(self.text) + sum(len(each.block) for each in self.attachments) > MAX_INPUT:
            raise Refused(_("A message can have at most {limit} characters.").format(limit=f"{MAX_INPUT:,}"))
