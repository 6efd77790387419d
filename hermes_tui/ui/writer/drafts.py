"""Typed text, kept in the notes until it is in the database."""

from collections.abc import Sequence
from functools import partial

from hermes_tui.ui.shell import Shell
from hermes_tui.ui.writer.runs import Key, Run


def joined(*texts: str) -> str:
    return "\n".join(filter(None, texts))


class Drafts:
    def __init__(self, shell: Shell, runs: Sequence[Run]) -> None:
        """`runs` is the live list of the runs that are going on."""
        self._shell = shell
        self._runs = runs
        self._texts: dict[Key, str] = {}

    def text_of(self, key: Key) -> str:
        return self._texts[key] if key in self._texts else str(key[0].notes.get("draft", key[1]) or "")

    def store(self, key: Key, text: str) -> None:
        """Text that was sent but is not stored yet still counts as a draft."""
        self._texts[key] = text
        unsent = [run.request.text for run in self._runs if run.draft_key == key and not run.input_stored]
        self._shell.save(partial(key[0].notes.put, "draft", key[1], joined(*unsent, text) or None))

    def release(self, run: Run) -> None:
        """Its input is in the database."""
        self.store(run.draft_key, self.text_of(run.draft_key))

    def take_back(self, run: Run) -> str:
        """The input of a run that ended before storing it goes in front of whatever was typed since."""
        text = joined(run.request.text, self.text_of(run.key))
        self.store(run.draft_key, "")
        self.store(run.key, text)
        return text
