"""Typed text, kept in the notes until it is in the database."""

from collections.abc import Collection
from functools import partial

from hermes_tui.archive.results import ConversationKey
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.run_state import RunState


def joined(*texts: str) -> str:
    return "\n".join(filter(None, texts))


class Drafts:
    def __init__(self, app: BaseApp, runs: Collection[RunState]) -> None:
        """`runs` is the live collection of the runs that are going on."""
        self._app = app
        self._runs = runs
        self._texts: dict[ConversationKey, str] = {}

    def text_of(self, key: ConversationKey) -> str:
        return self._texts[key] if key in self._texts else str(key.archive.notes.get("draft", key.id) or "")

    def store(self, key: ConversationKey, text: str) -> None:
        """Text that was sent but is not stored yet still counts as a draft."""
        self._texts[key] = text
        unsent = [run.request.text for run in self._runs if run.draft_key == key and not run.input_stored]
        self._app.save(partial(key.archive.notes.put, "draft", key.id, joined(*unsent, text) or None))

    def release(self, run: RunState) -> None:
        """Its input is in the database."""
        self.store(run.draft_key, self.text_of(run.draft_key))

    def take_back(self, run: RunState) -> str:
        """The input of a run that ended before storing it goes in front of whatever was typed since."""
        text = joined(run.request.text, self.text_of(run.key))
        self.store(run.draft_key, "")
        self.store(run.key, text)
        return text
