"""Parses the query language. Any input parses: what is not an operator or a valid filter is text to find."""

import re
import time
from datetime import date, datetime, timedelta
from itertools import pairwise
from typing import Literal, NamedTuple

from hermes_tui.errors import UsageError, UserError
from hermes_tui.query.terms import Term
from hermes_tui.text.figures import local_clock, unix_time
from hermes_tui.text.fold import fold
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import valid_unicode

Order = Literal["activity", "start", "cost", "tokens", "size"]
MAX_QUERY_LENGTH, MAX_DESCRIPTION_LENGTH = 1000, 4000
MAX_TERMS = 64
SUBJECT_FILTERS = ("touched", "changed", "ran")
PROFILE_FILTERS = ("profile", "agent")
NAME_FILTERS = (
    *("source", "model", "role", "tool", "cwd", "tag", "title", "id", "job"),
    *(*SUBJECT_FILTERS, "is", *PROFILE_FILTERS),
)
DATE_FILTERS = ("after", "before", "on")
AMOUNT_FILTERS = ("cost", "tokens")
FILTERS = NAME_FILTERS + DATE_FILTERS + AMOUNT_FILTERS
ACTIVITY_STATES = ("failed", "unfinished")
STATES = ("archived", "pinned", "hidden", "automated", "chain", "kept", "deleted", "expiring", *ACTIVITY_STATES)
PERIODS = ("today", "yesterday", "this-week", "last-week", "this-month", "last-month", "this-year", "last-year")
ROLES = ("user", "assistant", "tool", "summary", "notice")

_PREFIX_FROM = 3
_OPENERS = ("-", '"', "“", '-"')
_SECONDS = {"m": 60, "h": 3600, "": 86400, "d": 86400, "w": 604800, "mo": 2592000, "y": 31536000}
_MULTIPLIERS = {"": 1, "k": 1e3, "m": 1e6, "b": 1e9}
_WORD = re.compile(
    r"""(?P<minus>-(?=[^\s-]))?(?:(?P<key>[A-Za-z]+)[:：])?"""
    r"""(?:["“](?P<quoted>[^"“”]+)["”](?P<star>\*)?(?=\s|$)"""
    r"""|(?P<bare>(?(key)(?:(?:"[^"]+"|[^\s",]+),)+(?:"[^"]+"|[^\s",]+)(?=\s|$)|(?!))|\S*))"""
)


class Filter(NamedTuple):
    key: str
    written: str
    negated: bool = False
    values: tuple[str, ...] = ()
    """For name filters: any of these."""
    operator: str = ""
    low: float = 0
    high: float = 0
    """A date filter's span, or an amount in `low`."""

    @property
    def is_of_activity(self) -> bool:
        return self.key in SUBJECT_FILTERS or (self.key == "is" and any(map(ACTIVITY_STATES.count, self.values)))


class Query(NamedTuple):
    required: tuple[tuple[Term, ...], ...] = ()
    """A conversation needs one term from each group."""
    excluded: tuple[Term, ...] = ()
    filters: tuple[Filter, ...] = ()

    @property
    def terms(self) -> list[Term]:
        return list(dict.fromkeys(term for group in self.required for term in group))

    @property
    def has_text(self) -> bool:
        return bool(self.required or self.excluded)

    @property
    def is_empty(self) -> bool:
        return not (self.has_text or self.filters)

    @property
    def needs_index(self) -> bool:
        return self.has_text or any(each.is_of_activity for each in self.filters)

    def filtered_by(self, *keys: str) -> list[Filter]:
        return [each for each in self.filters if each.key in keys]

    def admits(self, profile: str, agent: str) -> bool:
        """Whether a profile with this name and agent passes `profile:` and `agent:`."""
        names = {"profile": {fold(profile), fold(profile).removesuffix(":default")}, "agent": {agent}}
        return all(names[each.key].isdisjoint(each.values) == each.negated for each in self.filtered_by(*names))


def days_from(first: date, count: int = 1) -> tuple[float, float]:
    """Give the start and end of some local days."""
    midnight = datetime(first.year, first.month, first.day)
    return unix_time(midnight), unix_time(midnight + timedelta(days=count))


def months_from(year: int, month: int, count: int = 1) -> tuple[float, float]:
    """Give the start and end of some months. `month` may lie outside the year."""
    start, end = (unix_time(datetime(year + at // 12, at % 12 + 1, 1)) for at in (month - 1, month - 1 + count))
    return start, end


def units_back(unit: str, back: int, today: date) -> tuple[float, float]:
    """Give this day, week, weekend, month or year, or one before it. A week starts on Monday."""
    monday = today - timedelta(days=today.weekday(), weeks=back)
    return {
        "day": days_from(today - timedelta(days=back)),
        "week": days_from(monday, 7),
        "weekend": days_from(monday + timedelta(days=5), 2),
        "month": months_from(today.year, today.month - back),
        "year": months_from(today.year - back, 1, 12),
    }[unit]


def _span(value: str, now: float, *, whole_day: bool) -> tuple[float, float]:
    """Read a date filter's value. With `whole_day`, a moment stands for its day."""
    today = date.fromtimestamp(now)
    if value in ("today", "yesterday"):
        return units_back("day", value == "yesterday", today)
    if period := re.fullmatch(r"(this|last)[-_ ]?(week|month|year)", value):
        return units_back(period[2], period[1] == "last", today)
    if re.fullmatch(r"(19|20|21)\d\d", value):
        return months_from(int(value), 1, 12)
    if ago := re.fullmatch(r"(\d{1,5}(?:\.\d+)?)(mo|[mhdwy]?)", value):
        moment = now - float(ago[1]) * _SECONDS[ago[2]]
        return days_from(local_clock(moment)) if whole_day else (moment, moment)
    if calendar := re.fullmatch(r"(\d{4})[-/.](\d\d?)(?:[-/.](\d\d?))?", value):
        first = date(int(calendar[1]), int(calendar[2]), int(calendar[3] or 1))
        return days_from(first) if calendar[3] else months_from(first.year, first.month)
    exact = datetime.fromisoformat(value.upper())
    if "w" in value:
        return days_from(exact.date(), 7)
    return days_from(exact.date()) if whole_day else (unix_time(exact), unix_time(exact))


def _filter(key: str, value: str, written: str, negated: bool, now: float, *, quoted: bool) -> Filter | None:
    blank = Filter(key, written, negated)
    if key in DATE_FILTERS:
        try:
            low, high = _span(fold(value), now, whole_day=key == "on")
        except (ValueError, OverflowError, OSError):
            return None
        return blank._replace(low=low, high=high)
    if key in AMOUNT_FILTERS:
        amount = re.fullmatch(r"(>=|<=|>|<|=)?\$?(\d[\d,]{0,20}(?:\.\d+)?|\.\d+)([kmb]?)", fold(value))
        if not amount:
            return None
        return blank._replace(
            operator=amount[1] or ">=", low=float(amount[2].replace(",", "")) * _MULTIPLIERS[amount[3]]
        )
    spelled = value if key in ("id", "job") else fold(value)
    listed = (found[1] or found[0] for found in re.finditer(r'"([^"]+)"(?=,|$)|[^,]+', spelled))
    values = (spelled,) if quoted else tuple(listed)
    allowed = {"is": STATES, "role": (*ROLES, "system")}.get(key)
    return blank._replace(values=values) if values and (not allowed or set(values) <= set(allowed)) else None


def unreadable_filter(word: str) -> str | None:
    """Name the filter that a word looks like, if it is taken as text because its value means nothing to that."""
    key, _colon, value = word.removeprefix("-").partition(":")
    looks_like_one = value and key.lower() in FILTERS and " " not in value and len(word) <= MAX_QUERY_LENGTH
    return key.lower() if looks_like_one and not parse_query(word).filters else None


class _Word(NamedTuple):
    item: Term | Filter
    negated: bool
    written: str


def _read_word(found: re.Match[str], now: float, *, being_typed: bool) -> _Word | None:
    written, negated, key = found[0], bool(found["minus"]), (found["key"] or "").lower()
    quoted = found["quoted"] is not None
    if being_typed and written in _OPENERS:
        return None
    if key in FILTERS:
        if parsed := _filter(key, found["quoted"] or found["bare"], written, negated, now, quoted=quoted):
            return _Word(parsed, negated, written)
        if being_typed:
            return None
    if quoted and not key and found["quoted"].strip():
        term = Term.of(found["quoted"], prefix=bool(found["star"]))
    else:
        text = written[negated:]
        stem = text.rstrip("*") or text
        term = Term.of(stem, prefix=stem != text)
        if being_typed and not negated and not term.prefix and len("".join(term.tokens[-1:])) >= _PREFIX_FROM:
            term = Term.of(stem, prefix=True)
    return _Word(term, negated, written) if term.text else None


def _with_phrase_closed(text: str) -> str:
    unclosed = re.search(r'(?:^|[\s:-])"([^"]*)$', text) if text.count('"') % 2 else None
    if not unclosed or not unclosed[1].strip():
        return text
    last_word = re.split(r"\W", unclosed[1])[-1]
    return text + ('"*' if len(last_word) >= _PREFIX_FROM else '"')


def _checked(text: str, longest: int) -> str:
    if len(text) > longest:
        raise UserError(_("A query can have at most {limit} characters.").format(limit=longest))
    return valid_unicode(text).replace("\x00", " ")


def _alternatives(before: _Word, after: _Word) -> bool:
    if before.negated or after.negated or after.written in ("OR", "NOT"):
        return False
    if isinstance(before.item, Filter) and isinstance(after.item, Filter):
        return before.item.key == after.item.key and before.item.key in NAME_FILTERS
    return isinstance(before.item, Term) and isinstance(after.item, Term)


def parse_query(text: str, *, typing: bool = False, now: float | None = None) -> Query:
    """Parse a query. With `typing`, the last word is a prefix, and half a filter or phrase is let be."""
    text, now = _checked(text, MAX_QUERY_LENGTH), time.time() if now is None else now
    text = _with_phrase_closed(text) if typing else text
    found = (each for each in _WORD.finditer(text) if each[0])
    words = [*filter(None, (_read_word(each, now, being_typed=typing and each.end() == len(text)) for each in found))]
    if len(words) > MAX_TERMS:
        raise UserError(_("A query can have at most {limit} words.").format(limit=MAX_TERMS))
    required: list[tuple[Term, ...]] = []
    excluded: list[Term] = []
    filters: list[Filter] = []
    previous: _Word | None = None
    while words:
        word = words.pop(0)
        joins = word.written == "OR" and previous is not None and bool(words) and _alternatives(previous, words[0])
        if joins:
            word = words.pop(0)
        elif word.written == "NOT" and words:
            word = words.pop(0)._replace(negated=True)
            if isinstance(word.item, Term) and not word.written.endswith("*"):
                word = word._replace(item=word.item._replace(prefix=False))
        elif typing and not words and previous and word.written in ("OR", "NOT"):
            break
        if isinstance(word.item, Filter):
            earlier = filters.pop().values if joins else ()
            filters.append(word.item._replace(negated=word.negated, values=earlier + word.item.values))
        elif word.negated:
            excluded.append(word.item)
        else:
            required.append((*(required.pop() if joins else ()), word.item))
        previous = word
    return Query(tuple(dict.fromkeys(required)), tuple(excluded), tuple(filters))


def dated_query(*texts: str | None) -> Query:
    """Parse the texts as one query, and refuse a mistyped date, which would look as if nothing had happened."""
    query = parse_query(text := " ".join(filter(None, texts)))
    message = _("“{filter}” is not understood. Try {example}.")
    for term in query.terms:
        if (key := unreadable_filter(term.text)) in DATE_FILTERS:
            raise UsageError(message.format(filter=term.text, example=f"{key}:last-week"))
    for before, after in pairwise(query.filtered_by(*DATE_FILTERS)):
        if (joined := f"{before.written} OR {after.written}") in " ".join(text.split()):
            raise UsageError(message.format(filter=joined, example="after:2026-03-01 before:2026-03-15"))
    return query


def take_filters(text: str, now: float) -> tuple[Query, str]:
    """Split plain language into its filters and the text without them."""
    filters: list[Filter] = []

    def take(found: re.Match[str]) -> str:
        word = _read_word(found, now, being_typed=False) if found["key"] else None
        if word and isinstance(word.item, Filter) and len(filters) < MAX_TERMS:
            filters.append(word.item)
            return ""
        return found[0]

    rest = _WORD.sub(take, _checked(text, MAX_DESCRIPTION_LENGTH))
    return Query(filters=tuple(filters)), " ".join(rest.split())


def filter_text(key: str, value: str) -> str:
    """Write a filter as a user would type it."""
    return f'{key}:"{value}"' if re.search(r"[\s,]", value) else f"{key}:{value}"


def as_finished(typed: str) -> str:
    """Give text that means what `typed` means in the search box, also when more words follow it."""
    now, text = time.time(), typed.strip()
    try:
        meant = parse_query(typed, typing=True, now=now)
        spellings = (text, f"{text}*", _with_phrase_closed(typed).strip(), text.rpartition(" ")[0])
        return next((each for each in spellings if parse_query(each, now=now) == meant), text)
    except UserError:
        return text
