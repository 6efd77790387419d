"""The hits in the open conversation, and which of them the user is at."""

from hermes_tui.query.matches import Hit
from hermes_tui.text.i18n import _, ngettext


class Hits:
    def __init__(self, current: Hit | None = None) -> None:
        self.current = current
        self.found: list[Hit] | None = None
        """None until they have been looked up."""
        self.steps_waiting: int | None = None
        """Steps that were asked for before that."""
        self.is_looking = False
        self.is_outdated = False

    def _position(self) -> int | None:
        wanted = self.current and self.current.message_id
        return next((at for at, hit in enumerate(self.found or ()) if hit.message_id == wanted), None)

    def label(self) -> str:
        if self.found is None:
            return ""
        if (position := self._position()) is None:
            return ngettext("{n} hit", "{n} hits", len(self.found))
        return _("{position} of {total}").format(position=f"{position + 1:,}", total=f"{len(self.found):,}")

    def step(self, steps: int, shown_id: int) -> Hit | None:
        """From the current hit, or else from the message in view. It wraps around at either end."""
        if not self.found:
            return None
        if (position := self._position()) is None:
            position = sum(hit.message_id < shown_id for hit in self.found) - (steps > 0)
        self.current = self.found[(position + steps) % len(self.found)]
        return self.current
