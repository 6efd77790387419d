"""Totals and their groupings. Every stored row counts once, on the day that its session started."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from hermes_tui.archive.archive import Archive
from hermes_tui.archive.selection import tool_calls_by_conversation
from hermes_tui.config.settings import Price
from hermes_tui.history.usage import Usage, total
from hermes_tui.index.catalogue import Condition
from hermes_tui.index.catalogue_sync import UNKNOWN_KEY
from hermes_tui.index.query import filter_text
from hermes_tui.index.spending import PERIODS, Spending, Sum, Unpriced, open_spending
from hermes_tui.text.i18n import _

Grouping = Literal["day", "week", "month", "model", "source", "tool", "job", "session", "part"]


class Group(NamedTuple):
    key: str
    usage: Usage
    conversations: int
    query: str = ""
    """The filter that lists this group's conversations."""
    calls: int | None = None
    our_estimate: float | None = None
    """For what Hermes could not price, from the price list. It is kept apart from the stored costs."""
    last_conversation: str = ""


class Report(NamedTuple):
    total: Group
    groups: list[Group]
    """Periods come oldest first, tools by calls, and the rest dearest first."""


def report(
    archive: Archive,
    where: Condition,
    grouping: Grouping,
    *,
    estimate_with: Mapping[str, Price] | None = None,
    limit: int | None = None,
) -> Report:
    """`estimate_with` asks for estimates, and holds the user's own prices. `limit` keeps the dearest groups."""

    def add_up() -> Report:
        calls = tool_calls_by_conversation(archive) if grouping == "tool" else {}
        summed_by = "session" if grouping == "tool" else grouping
        with open_spending(archive.catalogue, where) as spending:
            estimates = {} if estimate_with is None else _estimates(spending.unpriced(summed_by), estimate_with)
            groups = (_group(each, grouping, estimates) for each in spending.sums(summed_by, limit))
            listed = _by_tool(groups, calls) if grouping == "tool" else list(groups)
            if grouping in PERIODS:
                listed.sort(key=lambda group: group.key)
            return Report(_total(spending, estimates), listed)

    return archive.cached(add_up)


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
