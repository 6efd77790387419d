"""Adds up tokens and cost for the command line, the app, the review and MCP.

`Stats` chooses the usage of one profile that a query asks about. `JointStats` reports on one or several of those.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.filters import narrowing_of
from hermes_tui.api.listing import matching
from hermes_tui.api.results import ConversationKey
from hermes_tui.config.settings import Price
from hermes_tui.index.catalogue import Condition, among, of_jobs
from hermes_tui.index.spending import Spending, Sum, Unpriced, is_usage_current
from hermes_tui.model.usage import (
    PERIODS,
    UNKNOWN_KEY,
    Days,
    Group,
    Grouping,
    Report,
    Span,
    Usage,
    all_caveats,
    by_cost_descending,
    days_before,
    days_of,
    total,
)
from hermes_tui.query.language import Query, filter_text
from hermes_tui.text.i18n import _

if TYPE_CHECKING:
    from hermes_tui.api.activity import ActivityRequest
    from hermes_tui.api.calls import CallChoice, UsageRow
    from hermes_tui.api.copied_sessions import CopiedSession
    from hermes_tui.model.calls import TurnCost


# What deals in single calls or in tools is imported where it is needed: plain stats do without it.

T = TypeVar("T")
Prices = Mapping[str, Price]
_BEFORE_TIME_OF_RUN = " · "
_OF_ONE_CONVERSATION = ("session", "chat")


class Layer(NamedTuple):
    """What one model or source adds to a period."""

    cost: float
    tokens: float


class Stats:
    """The usage that a query asks about, in a profile or in one conversation.

    Usage is at the time of each model call, or `by_start` at that of its session. The query's dates, `touched:` and
    `ran:` narrow it, unless `whole` conversations are wanted. The index holds it by whole days. Where that is too
    coarse, a conversation's calls are chosen one by one and put in a table like the index's.
    """

    def __init__(
        self,
        archive: Archive,
        query: Query,
        conversation: str | None = None,
        *,
        by_start: bool = False,
        whole: bool = False,
    ) -> None:
        self.archive, self._query, self._conversation = archive, query, conversation
        self._by_start, self._whole = by_start, whole
        self.narrowing = narrowing_of(query, whole=whole)
        self._where = matching(archive, self.narrowing.conversations, trash="counted")
        if conversation:
            self._where &= among([conversation])
        self.copies: Mapping[str, CopiedSession] = {}
        """The sessions that another profile counts. To be set before the first question."""

    def read(self, ask: Callable[["_Table"], T], days: Days | None = None) -> list[T]:
        """Ask each of the tables that hold this usage. No call is in two of them."""
        in_full = self._where & ~among(self._in_part) if self._in_part else self._where
        is_narrowed = bool(days) or self.narrowing.narrows
        answers = [self._read_index(lambda spending: ask(_Table(self, spending, is_narrowed)), in_full, days)]
        parts: dict[tuple[bool, bool], list[UsageRow]] = defaultdict(list)
        for row in self._calls if self._in_part else ():
            copy = self.copies.get(str(row[0]))
            # A copy that is cut at a time rests on when its calls were made, like a query with dates.
            parts[is_narrowed or bool(copy and not copy.rest), row[0] in self.copies].append(row)
        for kind, rows in parts.items():
            from hermes_tui.api.calls import spending_of

            with spending_of(rows, days) as spending:
                answers.append(ask(_Table(self, spending, *kind)))
        return answers

    def _read_index(self, ask: Callable[[Spending], T], chosen: Condition, days: Days | None = None) -> T:
        archive, catalogue, span = self.archive, self.archive.catalogue, self.narrowing.span
        if span != Span() and not self._by_start:
            days = span.days & (days or span.days)

        def run() -> T:
            archive.copy_everything()
            if not is_usage_current(catalogue, archive.notes.recorded_calls()):
                from hermes_tui.api.calls import update_usage

                update_usage(archive)
            with catalogue.file.transaction() as connection, catalogue.file.decoding():
                return ask(Spending(connection, catalogue.profile, chosen, days, span if self._by_start else None))

        return archive.run(run)

    @cached_property
    def sessions(self) -> dict[str, str]:
        """Those of the conversations that match, each with its conversation."""
        return self.archive.run(lambda: self.archive.catalogue.sessions(self._where))

    @cached_property
    def _in_part(self) -> list[str]:
        """The conversations whose calls are chosen one by one."""
        span = self.narrowing.span
        if self.narrowing.subjects or (self._conversation and span != Span()):
            return sorted(set(self.sessions.values()))
        found = {self.sessions[key] for key in self.copies}
        if span != Span() and not self._by_start:
            found.update(self._read_index(lambda spending: spending.cut_short(span.split_days), self._where))
        return sorted(found)

    @cached_property
    def _calls(self) -> "list[UsageRow]":
        from hermes_tui.api.calls import usage_rows

        keys = [key for key in self._in_part if not self.narrowing.subjects or key in self._tool_calls]
        lineage = self.archive.records.lineage(keys)
        families = (Family(lineage.conversation(key), lineage) for key in keys if key in lineage.sessions)
        return [row for each in families for row in usage_rows(self.archive, each, self._choice(each.conversation.id))]

    def _choice(self, conversation: str) -> "CallChoice":
        from hermes_tui.api.calls import CallChoice

        tool_calls = self._tool_calls.get(conversation, ()) if self.narrowing.subjects else None
        return CallChoice(self.narrowing.span, self._by_start, tool_calls, self.copies)

    def _activity(self) -> "ActivityRequest":
        from hermes_tui.api.activity import ActivityRequest

        return ActivityRequest(self._query, self._conversation, only_matching=not self._whole)

    @cached_property
    def _tool_calls(self) -> dict[str, list[tuple[int, float | None]]]:
        """Those that `touched:` and `ran:` name, by conversation."""
        from hermes_tui.api.activity import find_activity

        found = defaultdict(list)
        for _archive, place in find_activity([self.archive], self._activity()).calls:
            found[place.conversation].append((place.message_id, place.time))
        return found

    @cached_property
    def tool_counts(self) -> Mapping[str, Counter[str]]:
        """How often each conversation called each tool."""
        from hermes_tui.api.activity import tool_counts

        return self.archive.run(lambda: tool_counts(self.archive, self._activity()))

    def job_names(self, jobs: Sequence[str]) -> dict[str | None, str]:
        """Name cron jobs. Hermes titles a run with its job's name and a time; else the prompt stands in."""
        archive, where = self.archive, of_jobs(jobs) & Condition("NOT deleted")
        best = f"id, max((instr(titles, '{_BEFORE_TIME_OF_RUN}') > 0) || (titles > '') || id)"
        rows = archive.run(lambda: archive.catalogue.select(best, where, "GROUP BY job"))
        # A whole line, since a secret that is cut can no longer be masked.
        return {
            run.job: (run.title or "").rpartition(_BEFORE_TIME_OF_RUN)[0]
            or run.title
            or archive.first_prompt(run).partition("\n")[0]
            for run in archive.conversations([key for key, _rank in rows])
        }

    def undated(self) -> "Stats":
        """Give the same without the query's dates, to compare a period with one that they leave out."""
        return Stats(self.archive, self.narrowing.conversations, self._conversation, by_start=self._by_start)

    def by_turn(self, family: Family, *, estimate_with: Prices | None = None) -> "tuple[Report, list[TurnCost]]":
        """Report on each turn of the one conversation that these stats are of."""
        from hermes_tui.api.calls import turns_of

        whole = JointStats([self]).report("session", estimate_with=estimate_with).total
        choice = self._choice(family.conversation.id) if self.narrowing.narrows else None
        turns = turns_of(self.archive, family, choice) if whole.conversations else []
        groups = [turn.group for turn in turns]
        # Hermes may have written since the index was read.
        return Report(whole._replace(usage=total(group.usage for group in groups)), groups), turns


class _Table(NamedTuple):
    """Some of a profile's usage."""

    stats: Stats
    spending: Spending
    is_narrowed: bool
    """If not, nothing had to be shared out by estimate but between periods."""
    holds_copies: bool = False
    """Whether its conversations are counted in another profile, but for what they spent since they were copied."""

    def group(self, summed: Sum, grouping: str, *, labelled: bool = False) -> Group:
        key, count, last, usage, caveats = summed
        if grouping in PERIODS:
            query = "" if key == UNKNOWN_KEY else f"on:{key}"
        else:
            query = filter_text(grouping, key) if grouping in ("model", "source", "job") else filter_text("id", last)
            caveats = caveats if self.is_narrowed else caveats._replace(shared=0)
        copies, own = self.stats.copies, self.stats.archive.profile.name
        profile = (copies[key].holder if key in copies else own) if labelled else ""
        return Group(key, usage, 0 if self.holds_copies else count, query, None, None, last, caveats, profile)

    def report(self, grouping: Grouping, prices: Prices | None, limit: int | None, *, labelled: bool) -> Report:
        summed_by = {"tool": "session", "profile": "source", "agent": "source"}.get(grouping, grouping)
        groups = [self.group(each, summed_by, labelled=labelled) for each in self.spending.sums(summed_by, limit)]
        summed, profile = self.spending.total(), self.stats.archive.profile
        whole = Group(_("Total"), summed.usage, 0 if self.holds_copies else summed.conversations)
        whole = whole._replace(caveats=summed.caveats) if self.is_narrowed else whole
        if prices is not None and (estimates := _estimates(self.spending.unpriced(summed_by), prices)):
            whole = whole._replace(our_estimate=sum(estimates.values()))
            groups = [each._replace(our_estimate=estimates.get(each.key)) for each in groups]
        if grouping in ("profile", "agent") and groups:
            key = profile.name if grouping == "profile" else profile.agent
            groups = [whole._replace(key=key, query=filter_text(grouping, key))]
        return Report(whole, groups)


class JointStats:
    """Reports on profiles together. A session that lies in two counts once; two chats under one id stay apart."""

    def __init__(self, profiles: Sequence[Stats], *, labelled: bool = True) -> None:
        """With `labelled`, a group that is one conversation names its profile."""
        self.profiles, self._labelled = profiles, labelled
        if len(profiles) > 1:
            from hermes_tui.api.copied_sessions import copied_sessions

            copies = copied_sessions({each.archive: each.sessions for each in profiles})
            for each in profiles:
                each.copies = copies[each.archive]

    def report(
        self,
        grouping: Grouping,
        *,
        estimate_with: Prices | None = None,
        limit: int | None = None,
        days: Days | None = None,
    ) -> Report:
        """Add the usage up, in all and by group.

        `estimate_with` asks for estimates, and holds the user's own prices. `limit` keeps the costliest groups.
        `days` narrows it further.
        """
        is_of_one, totals, groups = grouping in _OF_ONE_CONVERSATION, [Group(_("Total"), Usage(), 0)], []
        early_limit = limit if is_of_one and not any(each.copies for each in self.profiles) else None
        ask = partial(
            _Table.report,
            grouping=grouping,
            prices=estimate_with,
            limit=early_limit,
            labelled=self._labelled and is_of_one,
        )
        for stats in self.profiles:
            reports = stats.read(ask, days)
            own = [group for each in reports for group in each.groups]
            if grouping == "job":
                names = stats.job_names([each.key for each in own])
                own = [each._replace(name=names.get(each.key) or each.key) for each in own]
            groups += _by_tool(own, stats.tool_counts) if grouping == "tool" else own
            totals += [each.total for each in reports]
        groups = sorted(_merged(groups), key=by_cost_descending)
        if grouping in PERIODS or grouping == "tool":
            groups.sort(key=lambda group: (-(group.calls or 0), group.key))
        return Report(_together(totals), groups[:limit])

    def costliest(self, limit: int, days: Days | None = None, *, by_tokens: bool = False) -> list[Group]:
        """Find where the most went: conversations and cron jobs, each job with all its runs as one."""
        chats = self.report("chat", days=days, limit=None if by_tokens else limit).groups
        groups = (each for each in (*chats, *self.report("job", days=days).groups) if each.measured(by_tokens))
        return sorted(groups, key=lambda group: -group.measured(by_tokens))[:limit]

    def _rows(self, ask: Callable[[_Table], Iterable[T]], days: Days | None = None) -> list[T]:
        return [row for each in self.profiles for rows in each.read(lambda table: [*ask(table)], days) for row in rows]

    def layers(self, period: Grouping, layer: Grouping) -> dict[str, dict[str, Layer]]:
        """Give what each model or source adds to each period."""
        found: dict[str, dict[str, Layer]] = defaultdict(dict)
        for key, name, cost, tokens in self._rows(lambda table: table.spending.layers(period, layer)):
            before = found[key].get(name, Layer(0, 0))
            found[key][name] = Layer(before.cost + cost, before.tokens + tokens)
        return found

    def shares(self, grouping: Grouping, key: str) -> list[Group]:
        """Give what each conversation adds to a period, a model or a source."""

        def ask(table: _Table) -> Iterable[Group]:
            return (
                table.group(each, "session", labelled=True) for each in table.spending.conversations_with(grouping, key)
            )

        return _merged(self._rows(ask, days_of(key, grouping) if grouping in PERIODS and key != UNKNOWN_KEY else None))

    @cached_property
    def undated(self) -> "JointStats":
        is_dated = any(each.narrowing.span != Span() for each in self.profiles)
        return JointStats([each.undated() for each in self.profiles]) if is_dated else self

    def key_of(self, group: Group) -> ConversationKey:
        """Find a group's conversation, or the last run of its job."""
        archives = [each.archive for each in self.profiles if group.profile in ("", each.archive.profile.name)]
        key = group.key if group.profile else group.last_conversation
        return ConversationKey(next((each for each in archives if each.conversations([key])), archives[0]), key)

    def heading(self, group: Group) -> str:
        """Name a group that is one conversation, or else give its label."""
        if not group.profile:
            return group.label
        archive, key = self.key_of(group)
        return next(map(archive.heading, archive.conversations([key])), group.label)


def _together(groups: Sequence[Group]) -> Group:
    if len(groups) == 1:
        return groups[0]
    estimates = [group.our_estimate for group in groups if group.our_estimate is not None]
    return groups[0]._replace(
        usage=total(group.usage for group in groups),
        conversations=sum(group.conversations for group in groups),
        calls=sum(group.calls or 0 for group in groups) or None,
        our_estimate=sum(estimates) if estimates else None,
        caveats=all_caveats(group.caveats for group in groups),
    )


def _merged(groups: Iterable[Group]) -> list[Group]:
    alike: dict[tuple[str, str], list[Group]] = defaultdict(list)
    for group in groups:
        alike[group.key, group.profile].append(group)
    return [*map(_together, alike.values())]


def _estimates(rows: Iterable[Unpriced], own_prices: Prices) -> dict[str, float]:
    """Price from the list what the agent could not, by group."""
    from hermes_tui.config.models import price_of

    estimates: dict[str, float] = defaultdict(float)
    unlisted: set[tuple[str, str | None]] = set()
    for key, model, provider, usage in (row for row in rows if (row.model, row.provider) not in unlisted):
        local = "http://localhost" if provider == "custom" else ""
        if (price := price_of(usage, model, provider or "", local, own_prices)) is None:
            unlisted.add((model, provider))
        else:
            estimates[key] += price
    return estimates


def _by_tool(conversations: Iterable[Group], calls: Mapping[str, Counter[str]]) -> list[Group]:
    """Give each tool the usage of the conversations that called it, since Hermes records no tokens per tool."""
    return [
        conversation._replace(key=name, query=filter_text("tool", name), calls=count)
        for conversation in conversations
        for name, count in calls.get(conversation.key, {}).items()
    ]


_KINDS: tuple[Grouping, ...] = ("model", "job", "chat")
_NAMED = 8


class Mover(NamedTuple):
    """A model, a cron job or a conversation."""

    kind: Grouping
    name: str
    change: float


class PeriodChange(NamedTuple):
    period: str
    now: float
    before: float
    is_partial: bool
    """The period is still going on, so only as many days of the one before are counted."""
    movers: list[Mover]
    """The largest of each kind come first."""
    costliest: list[tuple[str, Group]]
    """Conversations and cron jobs by name, with their shares of the period."""


def _changes(now: Report, before: Report, *, by_tokens: bool) -> list[tuple[Group, float]]:
    groups = {(group.profile, group.key): group for group in (*before.groups, *now.groups)}
    new, old = (
        {(group.profile, group.key): group.measured(by_tokens) for group in each.groups} for each in (now, before)
    )
    changes = ((group, round(new.get(key, 0) - old.get(key, 0), 9)) for key, group in groups.items())
    return sorted((each for each in changes if each[1]), key=lambda each: (-abs(each[1]), each[0].key))


def compared(
    stats: JointStats, period: str, grouping: Grouping, today: date, *, by_tokens: bool = False
) -> PeriodChange:
    """Find the models, cron jobs and conversations whose cost changed most since the period before."""
    days, (earlier, is_partial) = days_of(period, grouping), days_before(period, grouping, today)
    leading, others, undated = [], [], stats.undated
    for kind in _KINDS:
        now, before = stats.report(kind, days=days), undated.report(kind, days=earlier)
        changes = _changes(now, before, by_tokens=by_tokens)[:_NAMED]
        movers = [Mover(kind, stats.heading(group), change) for group, change in changes]
        leading += movers[:1]
        others += movers[1:]
    others.sort(key=lambda mover: -abs(mover.change))
    top = stats.costliest(_NAMED, days, by_tokens=by_tokens)
    costliest = [(stats.heading(group), group) for group in top]
    figures = (each.total.measured(by_tokens) for each in (now, before))
    return PeriodChange(period, next(figures), next(figures), is_partial, leading + others, costliest)
