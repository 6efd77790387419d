"""Recall in the browser: related conversations, turning on recall by meaning, and keeping its vectors up to date."""

from functools import partial

from hermes_tui.api.archive import Archive
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import CancelCheck, UserError
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _
from hermes_tui.ui.browser.screen import BrowserScreen, Controller
from hermes_tui.ui.dialogs import Choice, Picker
from hermes_tui.ui.questions import confirm
from hermes_tui.ui.workers import background, in_thread, run_blocking

_REST_SECONDS = 30
"""A conversation is read whole for each update, so a busy one is not followed message by message."""
_TEXT_INDEX_WAIT_SECONDS = 2
_FIRST_SECONDS = 5
"""Of embedding after the download, before the search is tried again."""


class Recall(Controller):
    """Recall itself is imported in threads or on request, since this is made at every launch."""

    def __init__(self, screen: BrowserScreen) -> None:
        super().__init__(screen)
        self._settings = self.app.settings.recall.embeddings
        self._behind: set[Archive] = set()
        """The profiles whose vectors need an update."""
        self._is_updating = self._is_offering = self._has_warned = False

    async def action_related(self) -> None:
        archive, family = await self.screen.open_family()
        self._offer_related(ConversationKey(archive, family.outside_trash().root_id))

    @background()
    async def _offer_related(self, key: ConversationKey) -> None:
        from hermes_tui.api.recall import CLOSEST, related

        def read(other: ConversationKey) -> None:
            hit = next(iter(found.matches[other].hits), None)
            self.reader.open_relative(other.id, found.query_for(other), hit, archive=other.archive)

        found = await in_thread(partial(related, key, CLOSEST, archives=self.list.archives))
        if self.reader.root_key() != key or self.app.focused not in (self.list, self.reader):
            return
        if choices := [Choice(row.heading, row.key, local_time(row.conversation.last_active)) for row in found.load()]:
            self.app.ask(Picker(_("Related"), choices), read)
        elif self.screen.profiles.progress is None:
            self.app.say(_("No other conversation is on this subject."))
        else:
            self.app.say(_("Nothing so far: the index is still being built."))

    @background(exclusive=False)
    async def action_meaning(self) -> None:
        from hermes_tui.api.recall import can_offer_meaning

        if not can_offer_meaning(self._settings):
            is_on = self._settings.is_on
            self.app.say(_("Recall by meaning is on.") if is_on else _("The settings turn recall by meaning off."))
        elif not self._is_offering:
            self._is_offering = True
            try:
                await self._offer_meaning()
            finally:
                self._is_offering = False

    async def _offer_meaning(self) -> None:
        """Ask whether to download the model, and search again once the newest conversations have their vectors."""
        from hermes_tui.api.recall import meaning_of

        meaning = await run_blocking(meaning_of, self.screen.archive, self._settings)
        if not await confirm(
            self.app, _("Recall by meaning"), await run_blocking(meaning.disclosure), _("Download it")
        ):
            return
        self.app.say(_("Downloading the model…"))
        await run_blocking(meaning.allow)
        if await in_thread(lambda check: meaning.update(check_cancelled=check, seconds=_FIRST_SECONDS)):
            self.app.say(_("Recall by meaning is on. Older conversations follow in the background."))
        else:
            self.app.say(_("Recall by meaning is on."))
        self.list.catch_up()
        self.update_vectors(*self.screen.profiles.shown)

    def update_vectors(self, *archives: Archive) -> None:
        self._behind.update(archives)
        if self._behind and self._settings.is_on and not self._is_updating:
            self._is_updating = True
            self._update_behind()

    @background()
    async def _update_behind(self) -> None:
        archives, self._behind, rest = self._behind, set(), _REST_SECONDS
        for archive in archives:
            try:
                if await in_thread(partial(self._update, archive)):
                    self._behind.add(archive)
                    rest = _TEXT_INDEX_WAIT_SECONDS
            except UserError as error:
                self._behind.add(archive)
                if not self._has_warned:
                    self._has_warned = True
                    self.app.say(str(error), "warning")
        self.screen.set_timer(rest, self._after_rest)

    def _update(self, archive: Archive, check_cancelled: CancelCheck) -> int:
        """Make the missing vectors, and say how many conversations are left."""
        from hermes_tui.api.recall import meaning_of

        meaning = meaning_of(archive, self._settings)
        if meaning.runs_here and not meaning.is_allowed:  # The list offers the download.
            return 0
        return meaning.update(check_cancelled=check_cancelled)

    def _after_rest(self) -> None:
        self._is_updating = False
        self.update_vectors()
