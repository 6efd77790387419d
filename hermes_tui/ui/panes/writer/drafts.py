"""The draft: the box in which it is typed, earlier inputs, the user's own editor, and saving it in the notes."""

import os
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import ClassVar

from textual import events
from textual.app import SuspendNotSupported
from textual.binding import BindingType
from textual.message import Message
from textual.widgets import TextArea

from hermes_tui.agent.earlier_turns import prompts_from_last, typed_words
from hermes_tui.api.results import ConversationKey
from hermes_tui.config.files import read_config_text
from hermes_tui.errors import UserError
from hermes_tui.model.records import AUTOMATED_SOURCES
from hermes_tui.system.log import handled
from hermes_tui.system.shells import command_words, find_program
from hermes_tui.text.i18n import _, sentences
from hermes_tui.text.safe import sanitise
from hermes_tui.ui.base import BaseApp
from hermes_tui.ui.keys import Movement
from hermes_tui.ui.panes.writer.completion import CompletionMenu, Offer, Typed
from hermes_tui.ui.run_loop import RunState
from hermes_tui.ui.widgets.text import copy_selection, refuse_paste, with_priority
from hermes_tui.ui.workers import Throttled, run_blocking

LONGEST_DRAFT = 200_000
_MOST_ENTERED, _MOST_PROMPTS, _RECENT_CONVERSATIONS = 200, 200, 20
RETRY_SECONDS = 3.0


def joined(*texts: str) -> str:
    return "\n".join(filter(None, texts))


class DraftBox(TextArea):
    """The box in which a message is typed, with its completion and its earlier inputs."""

    BINDINGS: ClassVar[list[BindingType]] = with_priority(TextArea.BINDINGS)
    app: BaseApp

    @dataclass
    class Paged(Message):
        """A page key, with nothing to scroll here."""

        movement: Movement

    def __init__(self, menu: CompletionMenu) -> None:
        placeholder = _("Write a message · @ attaches a file · / lists commands")
        super().__init__(compact=True, highlight_cursor_line=False, placeholder=placeholder)
        self.cursor_blink = False
        self._menu = menu
        self._entered: deque[tuple[ConversationKey, str]] = deque(maxlen=_MOST_ENTERED)
        self._recalled: _InputHistory | None = None
        self._edited: tuple[str, str] | None = None
        """The draft with an old prompt put in, and without."""

    def action_copy(self) -> None:
        if self.text and not self.selected_text:  # Otherwise the key quits, and the next letters go to the shell.
            self.app.say(_("Nothing is selected. {key} quits.").format(key=self.app.keymap.shown("quit_now")))
        else:
            copy_selection(self.app, self.selected_text)

    def action_newline(self) -> None:
        self.insert("\n", maintain_selection_offset=False)

    def action_editor(self) -> None:
        self.put(edit_externally(self.app, self.text))

    def action_cursor_page_up(self) -> None:
        if self.max_scroll_y:
            super().action_cursor_page_up()
        else:
            self.post_message(self.Paged("page_up"))

    def action_cursor_page_down(self) -> None:
        if self.max_scroll_y:
            super().action_cursor_page_down()
        else:
            self.post_message(self.Paged("page_down"))

    async def _on_paste(self, event: events.Paste) -> None:
        if len(event.text) + len(self.text) > LONGEST_DRAFT:
            refuse_paste(self.app, event, LONGEST_DRAFT)
        event.text = sanitise(event.text)

    def put(self, text: str) -> None:
        """Replace the text without opening the menu, which would take the arrows and Enter."""
        self.load_text(sanitise(text))
        self.move_cursor(self.document.end)
        self.close_menu()

    def start_afresh(self, text: str) -> None:
        self._menu.forget_loaded()
        self._recalled = None
        self.put(text)

    def rewrite(self, change: Callable[[str], str]) -> None:
        """Change the draft and the inputs that are remembered."""
        self._entered = deque(((key, change(text)) for key, text in self._entered), _MOST_ENTERED)
        self._edited = None
        self.start_afresh(change(self.written))

    def put_old_prompt(self, prompt: str) -> None:
        """Put a stored prompt in front of the draft, to be edited."""
        before = self.written
        self.start_afresh(joined(typed_words(prompt), before))
        self._edited = self.text, before

    def drop_old_prompt(self) -> bool:
        """Take that prompt out again unless it was changed, and return whether there was one."""
        edited, self._edited = self._edited, None
        if edited and edited[0] == self.text:
            self.put(edited[1])
        return edited is not None

    @property
    def written(self) -> str:
        """The draft to keep."""
        return joined(*self._recalled.written(self.text)) if self._recalled else self.text

    def take_input(self, key: ConversationKey | None) -> None:
        """Clear the box of what was entered. A draft that was set aside for an earlier input comes back."""
        if key:
            self._entered.append((key, self.text))
        aside = joined(*self._recalled.written("")) if self._recalled else ""
        self._recalled = self._edited = None
        self.put(aside)

    def _before_cursor(self) -> Typed:
        row, column = self.cursor_location
        return row, self.document.get_line(row)[:column]

    def complete(self) -> None:
        """Bring the menu up to date. Keys call this too, since the box's own news of a change may be on its way."""
        may_be_command = self.document.line_count == 1 and self.cursor_at_end_of_text
        self._menu.complete(self._before_cursor(), may_be_command=may_be_command)

    def close_menu(self) -> None:
        self._menu.dismiss(self._before_cursor())

    def accept(self, offer: Offer) -> None:
        row, column = self.cursor_location
        start = row, column - self._menu.completion.length
        self.replace(offer.text, start, (row, column), maintain_selection_offset=False)
        self.complete()

    def may_recall(self, steps: int) -> bool:
        """Whether an arrow key recalls another input, rather than moving the cursor. Positive is earlier."""
        at_edge = self.navigator.is_first_wrapped_line if steps > 0 else self.navigator.is_last_wrapped_line
        is_untouched = self._recalled is not None and self._recalled.is_untouched(self.text)
        return at_edge(self.cursor_location) or (is_untouched and self.cursor_at_end_of_text)

    async def recall(self, steps: int, key: ConversationKey | None) -> bool:
        """Show an earlier or later input, and return whether there was one."""
        if steps > 0 and self._recalled is None and key:
            self._recalled = _InputHistory(self.text, await run_blocking(_earlier_inputs, key, [*self._entered]))
        if (text := self._recalled.step(self.text, steps) if self._recalled else None) is not None:
            self.put(text)
        return text is not None


def _earlier_inputs(key: ConversationKey, entered: Sequence[tuple[ConversationKey, str]]) -> list[str]:
    """List this conversation's prompts, newest first, then what was `entered` elsewhere since the app began.

    It blocks. The prompts come from the history itself, so what is deleted there is gone here too.
    """
    archive = key.archive
    here = [text for where, text in reversed(entered) if where == key]
    elsewhere = [text for where, text in reversed(entered) if where != key]
    if key.id:
        stored = (message.text for _entry, message in islice(prompts_from_last(archive, key.id), _MOST_PROMPTS))
        inputs = [*here, *map(typed_words, stored), *elsewhere]
    else:
        recent = (each for each in archive.recent(_RECENT_CONVERSATIONS) if each.source not in AUTOMATED_SOURCES)
        inputs = [*(text for _where, text in reversed(entered)), *map(typed_words, map(archive.first_prompt, recent))]
    return [*dict.fromkeys(sanitise(text).strip() for text in inputs if text.strip() and len(text) <= LONGEST_DRAFT)]


class _InputHistory:
    """A walk through earlier inputs. As in a shell, the draft and every change are kept on the way."""

    def __init__(self, draft: str, inputs: Sequence[str]) -> None:
        self._inputs = ["", *inputs]
        self._texts = [draft, *inputs]
        self._at = 0

    def step(self, shown: str, steps: int) -> str | None:
        """Return the input `steps` earlier, or None at either end."""
        if not 0 <= self._at + steps < len(self._texts):
            return None
        self._texts[self._at] = shown
        self._at += steps
        return self._texts[self._at]

    def is_untouched(self, shown: str) -> bool:
        return self._at > 0 and shown == self._inputs[self._at]

    def written(self, shown: str) -> list[str]:
        """Return what would be lost with the walk: an input that was only looked at is no draft."""
        texts = [shown if at == self._at else text for at, text in enumerate(self._texts)]
        return [text for text, recalled in zip(texts, self._inputs, strict=True) if text != recalled]


def edit_externally(app: BaseApp, text: str) -> str:
    """Suspend the app, have the user edit the text in their own editor, and return the result."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or ("notepad" if os.name == "nt" else "vi")
    failure: object = None
    try:
        with tempfile.TemporaryDirectory(prefix="hermes-tui-") as folder:
            path = Path(folder, "message.md")
            path.write_text(text, encoding="utf-8")
            program, *arguments = command_words(editor)
            # Windows by itself would not find `code`, which is a code.cmd.
            command = [find_program(program) or program, *arguments, str(path)]
            with app.suspend():
                try:  # An exception that left this block would leave the app suspended.
                    failure = subprocess.run(command, check=False).returncode
                except OSError as error:
                    failure = error.strerror
            if not failure:
                return read_config_text(path).removesuffix("\n")
    except (OSError, ValueError, SuspendNotSupported) as error:
        failure = error
    raise UserError(
        _("The editor “{name}” failed ({reason}). The draft is unchanged.").format(name=editor, reason=failure)
    )


class Drafts:
    """Each conversation's draft, saved in the notes. A failed save is tried until it works, and on leaving."""

    def __init__(self, app: BaseApp, runs: Collection[RunState]) -> None:
        """`runs` is the live collection of the runs that are going on."""
        self._app, self._runs = app, runs
        self._texts: dict[ConversationKey, str] = {}
        self._unwritten: dict[ConversationKey, str] = {}
        """Touched only on the app's saving thread."""
        self._has_warned = False
        self._retry_soon = Throttled(app, RETRY_SECONDS, lambda: app.saving.submit(self._write, {}))
        app.last_writes.append(self._last_try)

    def text_of(self, key: ConversationKey) -> str:
        return self._texts[key] if key in self._texts else str(key.archive.notes.get("draft", key.id) or "")

    def store(self, key: ConversationKey, text: str) -> None:
        """Save a draft, together with any text that was sent from there but is not stored yet."""
        self._texts[key] = text
        unsent = [each for run in self._runs if run.draft_key == key for each in run.unsent]
        self._app.saving.submit(self._write, {key: joined(*unsent, text)})

    def rewrite(self, change: Callable[[str], str]) -> None:
        for key, text in [*self._texts.items()]:
            if (changed := change(text)) != text:
                self.store(key, changed)

    def release(self, run: RunState) -> None:
        """Take a run's input out of the saved draft, now that it is in the database."""
        self.store(run.draft_key, self.text_of(run.draft_key))

    def take_back(self, run: RunState) -> str:
        """Put the input that an ended run did not store in front of whatever was typed since, and return both."""
        text = joined(*run.unsent, self.text_of(run.key))
        self.store(run.draft_key, "")
        self.store(run.key, text)
        return text

    def _write(self, texts: dict[ConversationKey, str]) -> None:
        self._unwritten |= texts
        problem = self._flush()
        self._app.call_later(self._note_outcome, problem, any(self._unwritten.values()))

    def _note_outcome(self, problem: UserError | None, holds_text: bool) -> None:
        """Tell the user once that saving fails, and once that it works again. Until then, keep trying."""
        if problem:
            self._retry_soon()
        if problem and holds_text and not self._has_warned:
            warning = _("Your draft is not saved. It stays here, and is saved as soon as that is possible.")
            self._app.say(sentences(problem, warning), "error")
        elif self._has_warned and not problem:
            self._app.say(_("Your draft is saved now."))
        self._has_warned = bool(problem) and (self._has_warned or holds_text)

    def _flush(self) -> UserError | None:
        for key, text in list(self._unwritten.items()):
            try:
                key.archive.notes.put("draft", key.id, text or None)
            except UserError as error:
                handled(error)
                return error
            del self._unwritten[key]
        return None

    def _last_try(self) -> None:
        if problem := self._flush():
            note = sentences(problem, _("This draft could not be saved:"))
            self._app.exit_messages += [f"{note}\n{text}" for text in self._unwritten.values() if text]
