"""Opening the report screens on what the browser shows, and going where their rows lead."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from hermes_tui.api.results import ConversationKey
from hermes_tui.query.language import filter_text
from hermes_tui.text.i18n import _
from hermes_tui.ui.browser.screen import Controller
from hermes_tui.ui.screens.report import Scope
from hermes_tui.ui.screens.stats import StatsLink, StatsScreen

if TYPE_CHECKING:
    from hermes_tui.api.activity import FoundCall
    from hermes_tui.api.secrets import Occurrence


class Reports(Controller):
    async def _scopes(self, *, conversation_first: bool) -> list[Scope]:
        """Give what a report can cover: the search, everything shown, and the open conversation."""
        await self.reader.arrived.wait()
        archives, query, typed = self.list.archives, self.list.request.query, self.screen.search.query_text
        whole = _("All profiles") if len(archives) > 1 else _("Profile {name}").format(name=archives[0].profile.name)
        scopes = [] if query.is_empty else [Scope(typed, archives, typed, query)]
        scopes.append(Scope(whole, archives))
        if (key := self.reader.root_key()) and (shown := self.reader.family) and not shown.in_trash:
            family = shown.at(key.id)
            title = (family.conversation.title or key.id) if shown.is_subagent else self.reader.heading
            own = Scope(title, [key.archive], filter_text("id", key.id), family=family)
            scopes.insert(0 if conversation_first else len(scopes), own)
        return scopes

    async def action_stats(self) -> None:
        self.app.ask(StatsScreen(await self._scopes(conversation_first=self.reader.takes_keys)), self._follow_link)

    async def action_details(self) -> None:
        _archive, family = await self.screen.open_family()
        family.outside_trash()
        self.app.ask(StatsScreen(await self._scopes(conversation_first=True)), self._follow_link)

    def _follow_link(self, link: StatsLink) -> None:
        if link.session:
            self.reader.open_relative(link.session, hit=link.turn)
            return
        self.list.show_source("")
        self.screen.search_for(link.query)
        if link.shares:
            self.list.show_shares(link.shares)

    async def action_lineage(self) -> None:
        from hermes_tui.ui.screens.lineage import LineageScreen

        archive, family = await self.screen.open_family()
        self.app.ask(LineageScreen(archive, family, self.reader.current_session()), self.reader.open_relative)

    async def action_activity(self) -> None:
        from hermes_tui.ui.screens.activity import ActivityScreen

        self.app.ask(ActivityScreen(await self._scopes(conversation_first=self.reader.takes_keys)), self._read)

    def action_review(self) -> None:
        from hermes_tui.ui.screens.review import ReviewScreen

        self.app.ask(ReviewScreen(self.list.archives, self.list.request.query), self._read)

    def action_secrets(self) -> None:
        from hermes_tui.ui.screens.secrets import SecretsScreen

        self.app.ask(SecretsScreen(self.list.archives, self._after_scrub), self._read)

    def _after_scrub(self, without_value: Callable[[str], str]) -> None:
        if writer := self.screen.writer:  # It would save the value again with the next key.
            writer.draft.rewrite(without_value)
            writer.runs.drafts.rewrite(without_value)
        self.screen.reload()

    def _read(self, place: "ConversationKey | FoundCall | Occurrence") -> None:
        if isinstance(place, ConversationKey):
            self.screen.read(place)
        else:
            self.screen.read(place.key, place.hit)
