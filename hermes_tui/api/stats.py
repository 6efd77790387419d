"""Totals and their groupings. `Stats.report` gives the figures of the command line, the app, the review and MCP."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.listing import matching
from hermes_tui.api.narrowing import narrowing_of
from hermes_tui.api.results import ConversationKey
from hermes_tui.config.settings import Price
from hermes_tui.index.conditions import Condition, among, of_jobs
from hermes_tui.index.spending import Spending, Sum, Unpriced, is_usage_current
from hermes_tui.model.periods import Days, Span, days_of
from hermes_tui.model.usage import (
    PERIODS,
    UNKNOWN_KEY,
    Caveats,
    Group,
    Grouping,
    Report,
    Usage,
    all_caveats,
    by_cost_descending,
    total,
)
from hermes_tui.query.language import Query, filter_text
from hermes_tui.text.i18n import _

# What deals in single calls or in tools is imported where it is needed: plain stats do without it.
if TYPE_CHECKING:
    from hermes_tui.api.activity import ActivityRequest
    from hermes_tui.api.calls import CallChoice, CallSums, CountedCall
    from hermes_tui.api.copied_sessions import CopiedSession
    from hermes_tui.model.turn_costs import TurnCost

T = TypeVar("T")
Prices = Mapping[str, Price]
_BEFORE_TIME_OF_RUN = " · "
_OF_ONE = ("session", "chat")
"""The groupings in which a group is one conversation."""


class Layer(NamedTuple):
    """What one model or source adds to a period."""

    cost: float
    tokens: float


class Stats:
    """The usage that a query asks about, in a profile or in one conversation.

    Usage is at the time of each model call, or `by_start` at that of its session. The query's dates, `touched:` and
    `ran:` narrow it, unless `whole` conversations are wanted. The index adds up most of it. The conversations of which
    only a part counts, and not by whole days, are added up here call by call.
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
        self._narrowing = narrowing_of(query, whole=whole)
        self._where = matching(archive, self._narrowing.conversations, trash="counted")
        if conversation:
            self._where &= among([conversation])
        self.copies: Mapping[str, CopiedSession] = {}
        """The sessions that another profile counts. To be set before the first question."""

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
        summed_by = {"tool": "session", "profile": "source", "agent": "source"}.get(grouping, grouping)
        is_dated = bool(days) or self._narrowing.span != Span()

        def read(spending: "Spending | CallSums") -> Report:
            return _report(spending, summed_by, estimate_with, limit)

        reports = [self._read(read, self._in_full, days)]
        if self._in_part:
            reports.append(read(self._call_sums(days)))
        whole, groups = _joined(reports, summed_by)
        if not (is_dated or self._narrowing.subjects):  # Nothing had to be shared out but between periods.
            whole = whole._replace(caveats=Caveats())
            groups = groups if grouping in PERIODS else [*map(_certain, groups)]
        if grouping in ("profile", "agent"):
            key = self.archive.profile.name if grouping == "profile" else self.archive.profile.agent
            return Report(whole, [whole._replace(key=key, query=filter_text(grouping, key))] if groups else [])
        if grouping == "tool":
            from hermes_tui.api.activity import tool_counts

            counts = self.archive.run(lambda: tool_counts(self.archive, self._activity()))
            return Report(whole, _by_tool(groups, counts))
        return Report(whole, self._with_names(groups[:limit]) if grouping == "job" else groups[:limit])

    def by_turn(self, family: Family, *, estimate_with: Prices | None = None) -> "tuple[Report, list[TurnCost]]":
        """For the one conversation that these stats are of."""
        from hermes_tui.api.calls import turns_of

        whole = self.report("session", estimate_with=estimate_with).total
        choice = self._choice(family.conversation.id) if self._narrowing.narrows else None
        turns = turns_of(self.archive, family, choice) if whole.conversations else []
        groups = [turn.group for turn in turns]
        # Hermes may have written since the catalogue was read.
        return Report(whole._replace(usage=total(group.usage for group in groups)), groups), turns

    def layers(self, period: Grouping, layer: Grouping) -> list[tuple[str, str, float, float]]:
        """Give the cost and tokens that models or sources add to periods. A pair may come more than once."""
        rows = self._read(lambda each: [*each.layers(period, layer)], self._in_full)
        return [*rows, *self._call_sums().layers(period, layer)]

    def shares(self, grouping: Grouping, key: str) -> list[Group]:
        """What each conversation adds to a period, a model or a source."""
        days = days_of(key, grouping) if grouping in PERIODS and key != UNKNOWN_KEY else None
        sums = self._read(lambda each: [*each.conversations_with(grouping, key)], self._in_full, days)
        groups = [_group(each, "session", {}) for each in (*sums, *self._call_sums().conversations_with(grouping, key))]
        return groups if grouping in PERIODS or self._narrowing.narrows else [*map(_certain, groups)]

    @cached_property
    def undated(self) -> "Stats":
        """The same without the query's dates, to compare a period with one that they leave out."""
        if self._narrowing.span == Span():
            return self
        return Stats(self.archive, self._narrowing.conversations, self._conversation, by_start=self._by_start)

    def _ids(self, where: Condition) -> list[str]:
        return self.archive.run(lambda: self.archive.catalogue.ids(where))

    def _activity(self) -> "ActivityRequest":
        from hermes_tui.api.activity import ActivityRequest

        return ActivityRequest(self._query, self._conversation, only_matching=not self._whole)

    @cached_property
    def sessions(self) -> dict[str, str]:
        """Those of the conversations that match, each with its conversation."""
        return self.archive.run(lambda: self.archive.catalogue.sessions(self._where))

    @cached_property
    def _deeds(self) -> dict[str, list[tuple[int, float | None]]]:
        """The tool calls that `touched:` and `ran:` name, by conversation."""
        from hermes_tui.api.activity import find_activity

        deeds = defaultdict(list)
        for _archive, place in find_activity([self.archive], self._activity()).calls:
            deeds[place.conversation].append((place.message_id, place.time))
        return deeds

    def _choice(self, conversation: str) -> "CallChoice":
        from hermes_tui.api.calls import CallChoice

        deeds = self._deeds.get(conversation, ()) if self._narrowing.subjects else None
        return CallChoice(self._narrowing.span, self._by_start, deeds, self.copies)

    @cached_property
    def _in_part(self) -> list[str]:
        """The conversations that are added up call by call."""
        span = self._narrowing.span
        if self._narrowing.subjects or (self._conversation and span != Span()):
            return self._ids(self._where)
        found = {self.sessions[key] for key in self.copies}
        if span != Span() and not self._by_start:
            found.update(self._read(lambda each: each.cut_short(span.split_days), self._where))
        return sorted(found)

    @property
    def _in_full(self) -> Condition:
        return self._where & ~among(self._in_part) if self._in_part else self._where

    @cached_property
    def _calls(self) -> "list[CountedCall]":
        from hermes_tui.api.calls import counted_calls

        archive = self.archive
        keys = [key for key in self._in_part if not self._narrowing.subjects or key in self._deeds]
        lineage = archive.records.lineage(keys)
        families = (Family(lineage.conversation(key), lineage) for key in keys if key in lineage.sessions)
        return [call for each in families for call in counted_calls(archive, each, self._choice(each.conversation.id))]

    def _call_sums(self, days: Days | None = None) -> "CallSums":
        from hermes_tui.api.calls import CallSums

        calls = (each for each in self._calls if not days or days.first <= each.day <= days.last)
        return CallSums(calls, self.copies)

    def _read(self, read: Callable[[Spending], T], chosen: Condition, days: Days | None = None) -> T:
        archive, span = self.archive, self._narrowing.span
        if span != Span() and not self._by_start:
            days = span.days & (days or span.days)

        def run() -> T:
            archive.copy_everything()
            if not is_usage_current(archive.catalogue, archive.notes.recorded_calls()):
                from hermes_tui.api.calls import update_usage

                update_usage(archive)
            with archive.catalogue.file.transaction() as connection, archive.catalogue.file.decoding():
                return read(
                    Spending(connection, archive.catalogue.profile, chosen, days, span if self._by_start else None)
                )

        return archive.run(run)

    def _with_names(self, jobs: Sequence[Group]) -> list[Group]:
        """Hermes titles a run with its job's name and a time. Where no run has a title, the prompt stands in."""
        archive, where = self.archive, of_jobs([each.key for each in jobs])
        best = f"id, max((instr(titles, '{_BEFORE_TIME_OF_RUN}') > 0) || (titles > '') || id)"
        rows = archive.run(lambda: archive.catalogue.select(best, where & Condition("NOT deleted"), "GROUP BY job"))
        names = {}
        for run in archive.conversations([key for key, _rank in rows]):
            title = run.title or ""
            # A whole line, since a secret that is cut can no longer be masked.
            names[run.job] = (
                title.rpartition(_BEFORE_TIME_OF_RUN)[0] or title or archive.first_prompt(run).partition("\n")[0]
            )
        return [each._replace(name=names.get(each.key) or each.key) for each in jobs]


class JointStats:
    """The same questions for one profile or several.

    A session that lies in two counts once; two chats under one id stay apart.
    """

    def __init__(self, profiles: Sequence[Stats]) -> None:
        self.profiles = profiles
        if len(profiles) > 1:
            from hermes_tui.api.copied_sessions import copied_sessions

            copies = copied_sessions({each.archive: each.sessions for each in profiles})
            for each in profiles:
                each.copies = copies[each.archive]

    @staticmethod
    def _with_profiles(stats: Stats, groups: Iterable[Group]) -> list[Group]:
        name, copies = stats.archive.profile.name, stats.copies
        return [each._replace(profile=copies[each.key].holder if each.key in copies else name) for each in groups]

    def report(
        self,
        grouping: Grouping,
        *,
        estimate_with: Prices | None = None,
        limit: int | None = None,
        days: Days | None = None,
    ) -> Report:
        reports, is_split = [], any(each.copies for each in self.profiles)
        for stats in self.profiles:
            whole, groups = stats.report(
                grouping, estimate_with=estimate_with, limit=None if is_split else limit, days=days
            )
            reports.append(Report(whole, self._with_profiles(stats, groups) if grouping in _OF_ONE else groups))
        whole, groups = reports[0] if len(reports) == 1 else _joined(reports, grouping)
        return Report(whole, groups[:limit])

    def costliest(self, limit: int, days: Days | None = None, *, by_tokens: bool = False) -> list[Group]:
        """Where it went: conversations and cron jobs, each job with all its runs as one."""
        chats = self.report("chat", days=days, limit=None if by_tokens else limit).groups
        groups = (each for each in (*chats, *self.report("job", days=days).groups) if each.measured(by_tokens))
        return sorted(groups, key=lambda group: -group.measured(by_tokens))[:limit]

    def layers(self, period: Grouping, layer: Grouping) -> dict[str, dict[str, Layer]]:
        """By period, and then by model or source."""
        found: dict[str, dict[str, Layer]] = defaultdict(dict)
        for key, name, cost, tokens in (row for each in self.profiles for row in each.layers(period, layer)):
            before = found[key].get(name, Layer(0, 0))
            found[key][name] = Layer(before.cost + cost, before.tokens + tokens)
        return found

    def shares(self, grouping: Grouping, key: str) -> list[Group]:
        shares = (group for each in self.profiles for group in self._with_profiles(each, each.shares(grouping, key)))
        return _merged(shares)

    @cached_property
    def undated(self) -> "JointStats":
        undated = [each.undated for each in self.profiles]
        return self if undated == self.profiles else JointStats(undated)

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


def _certain(group: Group) -> Group:
    return group._replace(caveats=group.caveats._replace(shared=0))


def _report(spending: "Spending | CallSums", grouping: str, prices: Prices | None, limit: int | None) -> Report:
    estimates = {} if prices is None else _estimates(spending.unpriced(grouping), prices)
    groups = [_group(each, grouping, estimates) for each in spending.sums(grouping, limit)]
    whole, estimate = spending.total(), sum(estimates.values()) if estimates else None
    return Report(
        Group(_("Total"), whole.usage, whole.conversations, our_estimate=estimate, caveats=whole.caveats), groups
    )


def _group(summed: Sum, grouping: str, estimates: Mapping[str, float]) -> Group:
    if grouping in PERIODS:
        query = "" if summed.key == UNKNOWN_KEY else f"on:{summed.key}"
    elif grouping in ("model", "source", "job"):
        query = filter_text(grouping, summed.key)
    else:
        query = filter_text("id", summed.last_conversation)
    estimate, last = estimates.get(summed.key), summed.last_conversation
    return Group(summed.key, summed.usage, summed.conversations, query, None, estimate, last, summed.caveats)


def _together(groups: Sequence[Group]) -> Group:
    if len(groups) == 1:
        return groups[0]
    estimates = [group.our_estimate for group in groups if group.our_estimate is not None]
    calls = [group.calls for group in groups if group.calls is not None]
    return groups[0]._replace(
        usage=total(group.usage for group in groups),
        conversations=sum(group.conversations for group in groups),
        calls=sum(calls) if calls else None,
        our_estimate=sum(estimates) if estimates else None,
        caveats=all_caveats(group.caveats for group in groups),
    )


def _most_called_first(tool: Group) -> tuple[int, str]:
    return -(tool.calls or 0), tool.key


def _merged(groups: Iterable[Group]) -> list[Group]:
    alike: dict[tuple[str, str], list[Group]] = defaultdict(list)
    for group in groups:
        alike[group.key, group.profile].append(group)
    return [*map(_together, alike.values())]


def _joined(reports: Sequence[Report], grouping: str) -> Report:
    """One report from several that have no call in common."""
    groups = sorted(_merged(group for report in reports for group in report.groups), key=by_cost_descending)
    if grouping in PERIODS:
        groups.sort(key=lambda group: group.key)
    elif grouping == "tool":
        groups.sort(key=_most_called_first)
    return Report(_together([Group(_("Total"), Usage(), 0), *(each.total for each in reports)]), groups)


def _estimates(rows: Iterable[Unpriced], own_prices: Mapping[str, Price]) -> dict[str, float]:
    from hermes_tui.config.prices import price_of

    estimates: dict[str, float] = defaultdict(float)
    unlisted: set[tuple[str, str | None]] = set()
    for key, model, provider, usage in rows:
        if (model, provider) in unlisted:
            continue
        local = "http://localhost" if provider == "custom" else ""
        if (price := price_of(usage, model, provider or "", local, own_prices)) is None:
            unlisted.add((model, provider))
        else:
            estimates[key] += price
    return estimates


def _by_tool(conversations: Iterable[Group], calls: Mapping[str, Counter[str]]) -> list[Group]:
    """Hermes records no tokens per tool, so a tool's usage is that of the conversations that called it."""
    tools: dict[str, list[Group]] = defaultdict(list)
    for conversation in conversations:
        for name, count in calls.get(conversation.key, {}).items():
            tools[name].append(conversation._replace(key=name, query=filter_text("tool", name), calls=count))
    return sorted(map(_together, tools.values()), key=_most_called_first)
