"""Help with typing: completion, and earlier inputs."""

from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial

from textual import work
from textual.actions import SkipAction

from hermes_tui.api.archive import Archive
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import Checkpoint
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _
from hermes_tui.ui.panes.writer.commands import Argument
from hermes_tui.ui.panes.writer.completion import Completion, Offer, complete_command, complete_path, files_under
from hermes_tui.ui.panes.writer.destination import POLICIES
from hermes_tui.ui.panes.writer.drafts import joined
from hermes_tui.ui.panes.writer.earlier import Browsing, earlier_inputs
from hermes_tui.ui.panes.writer.enclosures import EnclosuresFrame
from hermes_tui.ui.workers import in_thread, shows_errors

_MOST_ENTERED, _CONVERSATIONS_OFFERED = 200, 300


def _recent(archive: Archive, checkpoint: Checkpoint) -> list[Offer]:
    offers = []
    for each in archive.recent(_CONVERSATIONS_OFFERED):
        checkpoint()
        offers.append(Offer(archive.heading(each)[:48], each.id, local_time(each.last_active)))
    return offers


class AssistedFrame(EnclosuresFrame):
    def __init__(self, archive: Archive) -> None:
        super().__init__(archive)
        self._loaded: dict[str, Sequence[Offer]] = {}
        """What completion has looked up since the writer opened."""
        self._completed: object = None
        self._is_dismissed = False
        self._entered: deque[tuple[ConversationKey, str]] = deque(maxlen=_MOST_ENTERED)
        self._browsing: Browsing | None = None

    def start_afresh(self, draft: str) -> None:
        self.workers.cancel_group(self, "offers")
        self._loaded, self._browsing = {}, None
        self.put(draft)

    def put(self, text: str) -> None:
        """Text that was not typed just now opens no menu, which would take the arrows and Enter."""
        self.draft.replace_all(text)
        self.close_menu()

    @property
    def written(self) -> str:
        """The draft to keep."""
        return joined(*self._browsing.written(self.draft.text)) if self._browsing else self.draft.text

    def take_input(self) -> None:
        """Clear the box of what was entered. A draft that was set aside for an earlier input comes back."""
        if self.key:
            self._entered.append((self.key, self.draft.text))
        aside = joined(*self._browsing.written("")) if self._browsing else ""
        self._browsing = None
        self.put(aside)

    def _lazily(self, name: str, load: Callable[[], AsyncIterator[Sequence[Offer]]]) -> Sequence[Offer]:
        if name not in self._loaded:
            self._loaded[name] = ()
            self._load(name, load)
        return self._loaded[name]

    @work(group="offers", description="")
    @shows_errors
    async def _load(self, name: str, load: Callable[[], AsyncIterator[Sequence[Offer]]]) -> None:
        async for offers in load():
            self._loaded[name] = [*self._loaded[name], *offers]
            if not self._is_dismissed:
                self._completed = None
                self.complete()

    async def _files(self) -> AsyncIterator[Sequence[Offer]]:
        yield await in_thread(partial(files_under, self.folder))

    async def _models(self) -> AsyncIterator[Sequence[Offer]]:
        async for names in self.model_names():
            yield [Offer(name, name) for name in names]

    async def _conversations(self) -> AsyncIterator[Sequence[Offer]]:
        yield await in_thread(partial(_recent, self.archive))

    def _values(self, argument: Argument) -> Sequence[Offer]:
        match argument:
            case "model":
                return self._lazily(argument, self._models)
            case "engine":
                return [Offer(name, name) for name in ("builtin", "hermes")]
            case "policy":
                return [Offer(name, name, _(label)) for name, label in POLICIES.items()]
            case "conversation":
                offers = self._lazily(argument, self._conversations)
                return [each for each in offers if not self.key or each.text != self.key.id]
            case "attachment":
                return [Offer(each.name, each.name) for each in self.brought_along]
        return ()

    def _before_cursor(self) -> tuple[int, str]:
        row, column = self.draft.cursor_location
        return row, self.draft.document.get_line(row)[:column]

    def _propose(self, completion: Completion) -> None:
        before = self.menu.count, self.menu.is_armed
        self.menu.propose(completion)
        if before != (self.menu.count, self.menu.is_armed):
            self.redraw()
            self.post_message(self.HintsChanged())

    def complete(self) -> None:
        """Keys call this too, since the box's own news of a change may still be on its way."""
        if self._completed != (place := self._before_cursor()):
            self._completed, self._is_dismissed, found = place, False, Completion()
            if self.draft.document.line_count == 1 and self.draft.cursor_at_end_of_text:
                found = complete_command(place[1], self._values)
            files = partial(self._lazily, "files", self._files)
            self._propose(found if found.offers or found.length else complete_path(place[1], self.folder, files))

    def close_menu(self) -> None:
        self._completed, self._is_dismissed = self._before_cursor(), True
        self._propose(Completion())

    def on_text_area_selection_changed(self) -> None:
        self.complete()

    def accept(self, offer: Offer) -> None:
        row, column = self.draft.cursor_location
        start = row, column - self.menu.completion.length
        self.draft.replace(offer.text, start, (row, column), maintain_selection_offset=False)
        self.complete()

    def on_menu_picked(self) -> None:
        if offer := self.menu.offer:
            self.accept(offer)

    def action_complete_draft(self) -> None:
        """With a draft, Tab never leaves the box: the next letters would be taken for actions."""
        self.complete()
        if offer := self.menu.offer:
            self.accept(offer)
        elif not self.draft.text:
            raise SkipAction
        else:
            self.remark(_("{key} goes to the reader.").format(key=self.app.keymap.shown("to_reader")))

    def take_back_queued(self) -> bool:
        return False

    async def _step(self, steps: int) -> None:
        self.complete()
        draft = self.draft
        if self.menu.count:
            self.menu.step(-steps)
            self.post_message(self.HintsChanged())
            return
        at_edge = draft.navigator.is_first_wrapped_line if steps > 0 else draft.navigator.is_last_wrapped_line
        is_untouched = self._browsing is not None and self._browsing.is_untouched(draft.text)
        if not (at_edge(draft.cursor_location) or (is_untouched and draft.cursor_at_end_of_text)):
            raise SkipAction
        if steps > 0 and not draft.text and self.take_back_queued():
            return
        if steps > 0 and self._browsing is None and (key := self.key):
            entered = [*self._entered]
            self._browsing = Browsing(draft.text, await in_thread(lambda stop: earlier_inputs(key, entered)))
        if (text := self._browsing.step(draft.text, steps) if self._browsing else None) is None:
            raise SkipAction
        self.put(text)

    async def action_earlier_input(self) -> None:
        await self._step(1)

    async def action_later_input(self) -> None:
        await self._step(-1)
