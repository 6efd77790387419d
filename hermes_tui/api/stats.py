"""Totals and their groupings. Every stored row counts once: at its session's start, or by the time of each call."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.filters import tool_calls_by_conversation
from hermes_tui.api.listing import matching
from hermes_tui.config.settings import Price
from hermes_tui.history.periods import Days, days_of, period_of
from hermes_tui.history.usage import (
    PERIODS,
    UNKNOWN_KEY,
    Caveats,
    Group,
    Grouping,
    Report,
    Usage,
    all_caveats,
    day_of,
    dearest_first,
    total,
)
from hermes_tui.index.catalogue.conditions import Condition, among
from hermes_tui.index.catalogue.spending import Spending, Sum, Unpriced, open_spending
from hermes_tui.query.language import Query, filter_text
from hermes_tui.text.i18n import _

if TYPE_CHECKING:
    from hermes_tui.history.turn_costs import TurnCost
    from hermes_tui.index.calls.sums import CallSpending

T = TypeVar("T")
Prices = Mapping[str, Price]


class Layer(NamedTuple):
    """What one model or source adds to a period."""

    cost: float
    tokens: float


class Stats:
    """The usage of the conversations that a query matches, or of one of them."""

    def __init__(self, archive: Archive, query: Query, conversation: str | None = None) -> None:
        self._archive = archive
        self._where = matching(archive, query) & (among([conversation]) if conversation else Condition())
        self._is_everything = query.is_empty and not conversation

    def count(self) -> int:
        return self._archive.cache.run(lambda: self._archive.cache.catalogue.count(self._where))

    def report(self, grouping: Grouping, *, estimate_with: Prices | None = None, limit: int | None = None) -> Report:
        """`estimate_with` asks for estimates, and holds the user's own prices. `limit` keeps the dearest groups."""

        def add_up() -> Report:
            calls = tool_calls_by_conversation(self._archive) if grouping == "tool" else {}
            with open_spending(self._archive.cache.catalogue, self._where) as spending:
                summed_by = {"tool": "session", "profile": "source"}.get(grouping, grouping)
                whole, groups = _report(spending, summed_by, estimate_with, limit)
            if grouping == "profile":
                return Report(whole, [whole._replace(key=self._archive.profile.name)] if groups else [])
            return Report(whole, _by_tool(groups, calls) if grouping == "tool" else groups)

        return self._archive.cache.run(add_up)

    @cached_property
    def _chosen(self) -> list[str] | None:
        return None if self._is_everything else self._archive.cache.catalogue.ids(self._where)

    def _from_ledger(
        self, read: "Callable[[CallSpending], T]", days: Days | None = None, *, counting: bool = False
    ) -> T:
        from hermes_tui.index.calls.sums import CallSpending  # Plain stats do without it.

        def run() -> T:
            cache = self._archive.cache
            cache.ledger.update(cache.catalogue, self._archive.notes)
            chosen = self._chosen
            with cache.ledger.file.transaction() as connection, cache.ledger.file.decoding():
                return read(CallSpending(connection, chosen, days, counting=counting))

        return self._archive.cache.run(run)

    def by_call(self, grouping: Grouping, *, estimate_with: Prices | None = None, counting: bool = True) -> Report:
        """Without `counting` the groups' conversations, the size of the archive hardly matters."""
        if grouping not in (*PERIODS, *(() if counting else ("model", "source"))):
            return self.report(grouping, estimate_with=estimate_with)
        whole, groups = self._from_ledger(lambda each: _report(each, grouping, estimate_with), counting=counting)
        if grouping not in PERIODS:  # Nothing had to be shared out between models or sources.
            groups = [group._replace(caveats=group.caveats._replace(shared=0)) for group in groups]
        return Report(whole._replace(conversations=self.count(), caveats=Caveats()), groups)

    def by_turn(self, family: Family, *, estimate_with: Prices | None = None) -> "tuple[Report, list[TurnCost]]":
        """For the one conversation that these stats are of."""
        from hermes_tui.api.calls import turns_of

        whole = self.report("session", estimate_with=estimate_with).total
        turns = turns_of(self._archive, family) if whole.conversations else []
        groups = [turn.group for turn in turns]
        # Hermes may have written since the catalogue was read.
        return Report(whole._replace(usage=total(group.usage for group in groups)), groups), turns

    def within(self, days: Days, grouping: Grouping) -> Report:
        """Only the calls of those days, by day, model, source, job or session."""
        return self._from_ledger(lambda each: _report(each, grouping, None), days, counting=True)

    def between(self, low: float, high: float, grouping: Grouping = "session") -> Report:
        """From one local midnight to another."""
        return self.within(Days(day_of(low), day_of(high - 1)), grouping)

    def layers(self, period: Grouping, layer: Grouping) -> dict[str, dict[str, Layer]]:
        """By period, and then by model or source."""
        found: dict[str, dict[str, Layer]] = defaultdict(dict)
        for key, name, cost, tokens in self._from_ledger(lambda each: [*each.layers(period, layer)]):
            found[key][name] = Layer(cost, tokens)
        return found

    def shares(self, grouping: Grouping, key: str) -> list[Group]:
        """What each conversation adds to a period, a model or a source, dearest first."""
        days = days_of(key, grouping) if grouping in PERIODS and key != UNKNOWN_KEY else None
        sums = self._from_ledger(lambda each: [*each.conversations_with(grouping, key)], days)
        groups = [_group(each, "session", {}) for each in sums]
        return (
            groups
            if grouping in PERIODS
            else [group._replace(caveats=group.caveats._replace(shared=0)) for group in groups]
        )

    def has_long_session(self, grouping: Grouping) -> bool:
        """Whether a session with usage went on beyond the period of its start, so that `by_call` would differ."""
        archive = self._archive

        def differ(start: float | None, end: float | None) -> bool:
            return bool(start and end) and period_of(day_of(start), grouping) != period_of(day_of(end), grouping)

        longest_first = "ORDER BY last_active - started_at DESC"
        where = self._where & Condition(
            "tokens AND date(started_at, 'unixepoch', 'localtime') <> date(last_active, 'unixepoch', 'localtime')"
        )
        for key, *span in archive.cache.run(
            lambda: archive.cache.catalogue.select("id, started_at, last_active", where, longest_first)
        ):
            for conversation in archive.conversations([key]) if differ(*span) else ():
                sessions = archive.stored.sessions(conversation.chain + conversation.subagents).values()
                if any(each.usage.tokens and differ(each.started_at, each.activity.last_time) for each in sessions):
                    return True
        return False


def _report(
    spending: "Spending | CallSpending", grouping: str, prices: Prices | None, limit: int | None = None
) -> Report:
    estimates = {} if prices is None else _estimates(spending.unpriced(grouping), prices)
    groups = [_group(each, grouping, estimates) for each in spending.sums(grouping, limit)]
    if grouping in PERIODS:
        groups.sort(key=lambda group: group.key)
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


def of_all_profiles(reports: Mapping[str, Report], grouping: Grouping) -> Report:
    """One report from those of several profiles, by name. Their conversations stay apart, even with equal ids."""
    alike: dict[tuple[str, str], list[Group]] = defaultdict(list)
    for name, report in reports.items():
        for group in report.groups:
            profile = name if grouping == "session" else ""
            alike[group.key, profile].append(group._replace(profile=profile))
    groups = sorted(map(_together, alike.values()), key=dearest_first)
    if grouping in PERIODS:
        groups.sort(key=lambda group: group.key)
    elif grouping == "tool":
        groups.sort(key=_most_called_first)
    return Report(_together([Group(_("Total"), Usage(), 0), *(each.total for each in reports.values())]), groups)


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
