"""Typed text, kept in the notes until it is in the database."""

from collections.abc import Collection

from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.system.log import handled
from hermes_tui.text.i18n import _, sentences
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.run_state import RunState

RETRY_SECONDS = 3.0


def joined(*texts: str) -> str:
    return "\n".join(filter(None, texts))


class _DraftSaver:
    """Writes on the app's saving thread. A write that fails is tried until it works, and once more on leaving."""

    def __init__(self, app: BaseApp) -> None:
        self._app = app
        self._unwritten: dict[ConversationKey, str] = {}
        self._has_warned = False
        app.last_writes.append(self._last_try)

    def save(self, key: ConversationKey, text: str) -> None:
        self._app.saving.submit(self._write, {key: text})

    def _write(self, texts: dict[ConversationKey, str]) -> None:
        was_failing = bool(self._unwritten)
        self._unwritten |= texts
        if problem := self._flush():
            if not was_failing:
                self._app.call_later(self._retry_soon)
            if not self._has_warned and any(self._unwritten.values()):
                self._has_warned = True
                warning = _("Your draft is not saved. It stays here, and is saved as soon as that is possible.")
                self._app.call_later(self._app.say, sentences(problem, warning), "error")
        elif self._has_warned:
            self._has_warned = False
            self._app.call_later(self._app.say, _("Your draft is saved now."))

    def _flush(self) -> UserError | None:
        for key, text in list(self._unwritten.items()):
            try:
                key.archive.notes.put("draft", key.id, text or None)
            except UserError as error:
                handled(error)
                return error
            del self._unwritten[key]
        return None

    def _retry_soon(self) -> None:
        def retry() -> None:
            self._write({})
            if self._unwritten:
                self._app.call_later(self._retry_soon)

        self._app.set_timer(RETRY_SECONDS, lambda: self._app.saving.submit(retry))

    def _last_try(self) -> None:
        if problem := self._flush():
            note = sentences(problem, _("This draft could not be saved:"))
            self._app.parting_words += [f"{note}\n{text}" for text in self._unwritten.values() if text]


class Drafts:
    def __init__(self, app: BaseApp, runs: Collection[RunState]) -> None:
        """`runs` is the live collection of the runs that are going on."""
        self._saver = _DraftSaver(app)
        self._runs = runs
        self._texts: dict[ConversationKey, str] = {}

    def text_of(self, key: ConversationKey) -> str:
        return self._texts[key] if key in self._texts else str(key.archive.notes.get("draft", key.id) or "")

    def store(self, key: ConversationKey, text: str) -> None:
        """Text that was sent but is not stored yet still counts as a draft."""
        self._texts[key] = text
        unsent = [each for run in self._runs if run.draft_key == key for each in run.unsent]
        self._saver.save(key, joined(*unsent, text))

    def release(self, run: RunState) -> None:
        """Its input is in the database."""
        self.store(run.draft_key, self.text_of(run.draft_key))

    def take_back(self, run: RunState) -> str:
        """The input of a run that ended before storing it goes in front of whatever was typed since."""
        text = joined(*run.unsent, self.text_of(run.key))
        self.store(run.draft_key, "")
        self.store(run.key, text)
        return text
