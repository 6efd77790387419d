"""Totals and their groupings. Every stored row counts once, on the day that its session started."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from hermes_tui.archive.archive import Archive
from hermes_tui.archive.filters import tool_calls_by_conversation
from hermes_tui.archive.listing import matching
from hermes_tui.config.settings import Price
from hermes_tui.history.usage import PERIODS, UNKNOWN_KEY, Group, Grouping, Report, Usage, total
from hermes_tui.index.catalogue.conditions import Condition, among
from hermes_tui.index.catalogue.spending import Spending, Sum, Unpriced, open_spending
from hermes_tui.query.language import Query, filter_text
from hermes_tui.text.i18n import _


class Stats:
    """The usage of the conversations that a query matches, or of one of them."""

    def __init__(self, archive: Archive, query: Query, conversation: str | None = None) -> None:
        self._archive = archive
        self._where = matching(archive, query) & (among([conversation]) if conversation else Condition())

    def report(
        self, grouping: Grouping, *, estimate_with: Mapping[str, Price] | None = None, limit: int | None = None
    ) -> Report:
        """`estimate_with` asks for estimates, and holds the user's own prices. `limit` keeps the dearest groups."""

        def add_up() -> Report:
            calls = tool_calls_by_conversation(self._archive) if grouping == "tool" else {}
            summed_by = "session" if grouping == "tool" else grouping
            with open_spending(self._archive.cache.catalogue, self._where) as spending:
                estimates = {} if estimate_with is None else _estimates(spending.unpriced(summed_by), estimate_with)
                groups = (_group(each, grouping, estimates) for each in spending.sums(summed_by, limit))
                listed = _by_tool(groups, calls) if grouping == "tool" else list(groups)
                if grouping in PERIODS:
                    listed.sort(key=lambda group: group.key)
                return Report(_total(spending, estimates), listed)

        return self._archive.cache.run(add_up)


def _total(spending: Spending, estimates: Mapping[str, float]) -> Group:
    whole, estimate = spending.total(), sum(estimates.values()) if estimates else None
    return Group(_("Total"), whole.usage, whole.conversations, our_estimate=estimate)


def _group(summed: Sum, grouping: Grouping, estimates: Mapping[str, float]) -> Group:
    if grouping in PERIODS:
        query = "" if summed.key == UNKNOWN_KEY else f"on:{summed.key}"
    elif grouping in ("model", "source", "job"):
        query = filter_text(grouping, summed.key)
    else:
        query = filter_text("id", summed.last_conversation)
    estimate = estimates.get(summed.key)
    return Group(summed.key, summed.usage, summed.conversations, query, None, estimate, summed.last_conversation)


def periods_between(first: str, last: str, grouping: Grouping) -> list[str]:
    """Every period from one to the other, idle ones included."""
    pattern, rest = PERIODS[grouping], {"week": ("-1", "-%u")}.get(grouping, ("", ""))
    start, end = (datetime.strptime(key + rest[0], pattern + rest[1]) for key in (first, last))
    days = (start + timedelta(days=number) for number in range((end - start).days + 1))
    return list(dict.fromkeys(day.strftime(pattern) for day in days))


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
    tools: dict[str, Group] = {}
    for conversation in conversations:
        for name, count in calls.get(conversation.key, {}).items():
            tool = tools.get(name) or Group(name, Usage(), 0, filter_text("tool", name))
            estimates = [each for each in (tool.our_estimate, conversation.our_estimate) if each is not None]
            tools[name] = tool._replace(
                usage=total([tool.usage, conversation.usage]),
                conversations=tool.conversations + 1,
                calls=(tool.calls or 0) + count,
                our_estimate=sum(estimates) if estimates else None,
            )
    return sorted(tools.values(), key=lambda tool: (-(tool.calls or 0), tool.key))
