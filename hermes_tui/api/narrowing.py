"""The filters of a query that say something of a single call, and not only of its conversation."""

from functools import reduce
from math import inf
from operator import and_
from typing import NamedTuple

from hermes_tui.model.periods import Span
from hermes_tui.query.language import DATE_FILTERS, SUBJECT_FILTERS, Filter, Query


class Narrowing(NamedTuple):
    conversations: Query
    """Has no dates: a sub-agent or a logged call can fall on a day on which its conversation has no message."""
    span: Span = Span()
    subjects: tuple[Filter, ...] = ()
    """`touched:`, `changed:` and `ran:`. A call needs one of them."""

    @property
    def narrows(self) -> bool:
        return self.span != Span() or bool(self.subjects)


def _span_of(date: Filter) -> Span:
    return {"on": Span(date.low, date.high), "after": Span(date.low, inf), "before": Span(-inf, date.low)}[date.key]


def narrowing_of(query: Query, *, whole: bool = False) -> Narrowing:
    """Split a query. With `whole` it only chooses conversations, as a negated filter always does."""
    wanted = [] if whole else [each for each in query.filters if not each.negated]
    dates = [each for each in wanted if each.key in DATE_FILTERS]
    return Narrowing(
        query._replace(filters=tuple(each for each in query.filters if each not in dates)),
        reduce(and_, map(_span_of, dates), Span()),
        tuple(each for each in wanted if each.key in SUBJECT_FILTERS),
    )
