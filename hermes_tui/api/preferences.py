"""What the app remembers across all profiles."""

from typing import Literal

from hermes_tui.api.archive import notes_file_for
from hermes_tui.config.profiles import Profile
from hermes_tui.notes.notes import Notes

PreferenceName = Literal["theme", "order", "one_pane", "export_folder", "agents_named", "not_set_up"]
_QUERIES_KEPT = 200


class Preferences:
    def __init__(self, profile: Profile | None) -> None:
        self._notes = Notes(notes_file_for(profile), "")

    def get(self, name: PreferenceName) -> object:
        return self._notes.get("preference", name)

    def put(self, name: PreferenceName, value: object) -> None:
        self._notes.put("preference", name, value)

    def place(self) -> tuple[str, bool]:
        """Give the profile that was last open, if any, and whether all the others were shown with it."""
        name, together = self._notes.get("preference", "place") or ("", False)
        return str(name), bool(together)

    def put_place(self, name: str, together: bool) -> None:
        if self.place() != (name, together):
            self._notes.put("preference", "place", [name, together])

    def queries(self) -> list[str]:
        """Past searches, newest first."""
        return list(self._notes.get("preference", "queries") or [])

    def add_query(self, query: str) -> None:
        """Remember a search, unless it may hold a secret."""
        from hermes_tui.api.secrets import may_hold_secret  # Off the first frame's path.

        if not may_hold_secret(query):
            self._notes.put("preference", "queries", list(dict.fromkeys([query, *self.queries()]))[:_QUERIES_KEPT])

    def clear_queries(self) -> None:
        self._notes.put("preference", "queries", None)
        self._notes.file.rewrite()

    def close(self) -> None:
        self._notes.file.close()
