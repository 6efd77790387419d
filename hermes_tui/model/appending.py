"""What goes into an append, and what can stand in its way."""

import os
import time
from typing import NamedTuple

from hermes_tui.errors import StoreError
from hermes_tui.model.usage import Usage

LEASE_SECONDS = 300
END_REASON = "tui_close"
# Clearing any other reason would break a chain, hide a branch or send a messaging chat back to this session.
PLAIN_CLOSES = frozenset({"cli_close", "tui_close", "tui_shutdown"})


class WriteBlocker(NamedTuple):
    reason: str
    file_is_writable: bool
    """Whether a fork in the same file is safe."""


class Unsafe(StoreError):
    def __init__(self, hazard: WriteBlocker) -> None:
        super().__init__(hazard.reason)
        self.hazard = hazard


class Moved(StoreError):
    """Someone else changed the session since we read it."""


class Position(NamedTuple):
    """Where we believe a conversation ends."""

    chain: tuple[str, ...]
    last_live_id: int
    """Zero if the tip has no live row."""
    seen_id: int
    """No row up to this id is news to us."""
    has_waiting_prompt: bool = False
    """Hermes has stored a prompt among our rows, and waits for our lease to answer it."""

    @property
    def tip(self) -> str:
        return self.chain[-1]


class NewSession(NamedTuple):
    id: str
    source: str
    model: str
    system_prompt: str
    cwd: str | None = None
    title: str | None = None
    parent_id: str | None = None


class Charge(NamedTuple):
    """One model call's usage, and whom it was paid to."""

    usage: Usage
    model: str
    provider: str
    base_url: str
    task: str = ""


def new_session_id() -> str:
    return f"{time.strftime('%Y%m%d_%H%M%S')}_{os.urandom(4).hex()}"
