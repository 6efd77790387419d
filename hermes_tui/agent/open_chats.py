"""The chats that are open in a running Hermes. It lists them from schema 31 on."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hermes_tui.model.payload import parse_json
from hermes_tui.system.log import suppress_and_log
from hermes_tui.system.processes import is_running
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

_SURFACES_THAT_RELOAD = ("tui", "desktop")


class OpenChat(NamedTuple):
    pid: int
    surface: str

    @property
    def sees_other_writers(self) -> bool:
        return self.surface in _SURFACES_THAT_RELOAD

    @property
    def description(self) -> str:
        text = _("This conversation is open in Hermes ({surface}, process {pid}).")
        return text.format(surface=one_line(self.surface, 40), pid=self.pid)


def open_chats(home: Path, chain: Sequence[str]) -> list[OpenChat] | None:
    """Where this conversation is open, or None if Hermes keeps no list. Entries outlive a crash."""
    listed = None
    with suppress_and_log(OSError):
        listed = parse_json((home / "runtime" / "active_sessions.json").read_text("utf-8", "replace"))
    if not (isinstance(listed, dict) and isinstance(entries := listed.get("entries"), list)):
        return None
    found = []
    for entry in entries:
        if isinstance(entry, dict) and entry.get("session_id") in chain and isinstance(pid := entry.get("pid"), int):
            started = entry.get("process_start_time")
            if is_running(pid, started if isinstance(started, int | float) else None):
                found.append(OpenChat(pid, str(entry.get("surface") or "?")))
    return found
