"""What the list and a search give: every conversation's id at once, and its row when that is asked for."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from hermes_tui.api.archive import Archive
from hermes_tui.errors import CancelCheck, never_cancelled
from hermes_tui.model.records import Conversation, CronJob
from hermes_tui.query.language import Order, Query
from hermes_tui.query.terms import Match
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

if TYPE_CHECKING:
    from hermes_tui.query.snippets import Snippet


class ConversationKey(NamedTuple):
    archive: Archive
    id: str


class ListRequest(NamedTuple):
    query: Query = Query()
    source: str = ""
    """Only this one. `Results.counts` still covers the others."""
    order: Order = "activity"
    """Of a list."""
    newest_first: bool = False
    """Of a search, which otherwise puts the best first."""
    everything: bool = False
    """Whether a list includes archived, hidden and automated conversations unasked. A search always does."""
    fold_jobs: bool = False
    """Whether each cron job takes one row, under its newest run."""
    limit: int | None = None
    with_trash: bool = False
    """Whether `is:deleted` lists the trash. No agent and no export may ask for that."""

    @property
    def trash(self) -> Literal["hidden", "on request"]:
        return "on request" if self.with_trash else "hidden"


class ResultRow(NamedTuple):
    archive: Archive
    conversation: Conversation
    heading: str
    tags: Sequence[str] = ()
    snippet: "Snippet | None" = None
    """None in a list, and in a search if the text that matched has been changed since it was indexed."""

    @property
    def key(self) -> ConversationKey:
        return ConversationKey(self.archive, self.conversation.id)


class Results:
    """The conversations of a list or a search, in order."""

    def __init__(self, request: ListRequest, *, final: bool = True) -> None:
        self.request = request
        self.keys: list[ConversationKey] = []
        self.moments: list[float | None] = []
        """The time of each key, in a list that is sorted by it."""
        self.matches: dict[ConversationKey, Match] = {}
        self.jobs: dict[ConversationKey, CronJob] = {}
        self.rows: dict[ConversationKey, ResultRow | None] = {}
        """Those loaded so far. None stands for a conversation that has gone."""
        self.counts: Counter[str] = Counter()
        """By source. A search with a limit may leave out those past it."""
        self.found = 0
        """With no limit and no `source`."""
        self.left_out = 0
        self.total = 0
        """All that the archive holds."""
        self.final = final
        """False for an early page, which holds true results but not all."""
        self.index_is_behind = False
        """Whether messages that the index still lacks were left out."""
        self.seconds = 0.0

    def load(
        self, start: int = 0, stop: int | None = None, check_cancelled: CancelCheck = never_cancelled
    ) -> list[ResultRow]:
        """Load the rows from `start` to `stop`. Those that have gone meanwhile are left out."""
        keys = self.keys[max(0, start) : stop]
        known = self.rows
        loaded: dict[ConversationKey, ResultRow | None] = {key: None for key in keys if key not in known}
        for archive in {key.archive for key in loaded}:
            tags = archive.tags()
            found = archive.conversations([key.id for key in loaded if key.archive is archive], with_trash=True)
            found = [each for each in found if self.request.with_trash or not each.deleted]
            previews = archive.previews([each for each in found if not one_line(each.title or "")])
            for each in found:
                check_cancelled()
                heading = one_line(each.title or "") or previews[each.id] or _("(empty)")
                row = ResultRow(archive, each, heading, tags.get(each.id, ()), self._snippet(archive, each))
                loaded[ConversationKey(archive, each.id)] = row
        known.update(loaded)
        return list(filter(None, (known[key] for key in keys)))

    def _snippet(self, archive: Archive, conversation: Conversation) -> "Snippet | None":
        return None
