"""Reads a time that is named in passing, such as "last March" or 上个月."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date, timedelta
from typing import NamedTuple

from hermes_tui.query.language import days_from, months_from, units_back
from hermes_tui.query.wordforms import typos
from hermes_tui.system.log import suppress_and_log

DAY = 86400
_YEARS_BACK = 12
_OTHER_YEAR = 0.5
_TOLD_AFTERWARDS = 0.6
_FADES_OVER_DAYS = 20
_MONTHS = (
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_SEASONS = {"spring": 3, "summer": 6, "autumn": 9, "fall": 9, "winter": 12, "春": 3, "夏": 6, "秋": 9, "冬": 12}
_UNITS = {"天": "day", "周": "week", "星期": "week", "礼拜": "week", "月": "month", "年": "year"}
_DAYS_IN = {"day": 1, "week": 7, "month": 30, "year": 365}
_HAN_DIGITS = "一二三四五六七八九"
_NUMERALS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_COUNTS = {"a": 1, "a couple of": 2, "a few": 3, "several": 4, "两": 2, "几": 3}
_COUNTS |= {word: count for count, word in enumerate(_NUMERALS, 1)}
_WORDS_BY_STEPS_BACK = (
    ("this", "today", "tonight", "this morning", "这", "本", "今"),
    ("last", "yesterday", "last night", "上", "去", "昨"),
    ("the day before yesterday", "上上", "前"),
)
_BACK = {word: steps for steps, words in enumerate(_WORDS_BY_STEPS_BACK) for word in words}


class Period(NamedTuple):
    start: float
    end: float
    likelihood: float = 1.0

    def closeness(self, first: float, last: float) -> float:
        """Rate from 0 to 1 how well a chat from `first` to `last` fits. What happened is often told days later."""
        if last < self.start:
            return self.likelihood * _TOLD_AFTERWARDS * max(0, 1 - (self.start - last) / (2 * DAY))
        if first >= self.end:
            return self.likelihood * _TOLD_AFTERWARDS * max(0, 1 - (first - self.end) / (_FADES_OVER_DAYS * DAY))
        return self.likelihood

    @property
    def days(self) -> float:
        return (self.end - self.start) / DAY


def closeness(periods: Sequence[Period], first: float, last: float) -> float:
    return max((period.closeness(first, last) for period in periods), default=0)


def _number(text: str) -> int:
    if text.isdecimal() or text in _COUNTS:
        return _COUNTS.get(text) or int(text)
    tens, ten, units = text.rpartition("十")
    return (10 * (_HAN_DIGITS.index(tens) + 1) if ten else 0) + (_HAN_DIGITS.index(units) + 1 if units else 0)


def _calendar(found: re.Match[str], today: date) -> Iterator[Period]:
    """Read a day, month or season. With no year it may be of any, and "last" favours the latest that is over."""
    parts = found.groupdict()
    name, day, back = parts.get("month"), parts.get("day"), parts.get("back")
    if name:
        month = next((at for at, each in enumerate(_MONTHS, 1) if each.startswith(name)), 0) or _number(name)
    else:
        month = _SEASONS[parts["season"]]
    if not 1 <= month <= 12:
        return
    year = int(parts["year"]) if parts.get("year") else today.year - _BACK[back] if back else None
    likelihood, over_by = 1.0, days_from(today)[0]
    for each in [year] if year else range(today.year, today.year - _YEARS_BACK, -1):
        with suppress_and_log(ValueError):  # Not every year has a 29 February.
            span = days_from(date(each, month, _number(day))) if day else months_from(each, month, 1 if name else 3)
            period = Period(*span)
            if parts.get("last") and period.end > over_by:
                yield period._replace(likelihood=_OTHER_YEAR)
            else:
                yield period._replace(likelihood=likelihood)
                likelihood = _OTHER_YEAR if parts.get("last") and period.start < over_by else likelihood


def _year(found: re.Match[str], today: date) -> Iterator[Period]:
    yield Period(*months_from(int(found["year"]), 1, 12))


def _relative(found: re.Match[str], today: date) -> Iterator[Period]:
    unit = found.groupdict().get("unit") or "day"
    yield Period(*units_back(_UNITS.get(unit, unit), _BACK[found["back"]], today))


def _weekday(found: re.Match[str], today: date) -> Iterator[Period]:
    name, back = found["weekday"], found.groupdict().get("back")
    weekday = _WEEKDAYS.index(name) if name in _WEEKDAYS else min(6, "一二三四五六日天".index(name))
    since = today.weekday() - weekday
    yield Period(*units_back("day", since + 7 * _BACK[back] if back else since % 7 or 7, today))


def _ago(found: re.Match[str], today: date) -> Iterator[Period]:
    """Read "two weeks ago" loosely. Nobody counts exactly, and the longer ago the less."""
    unit = _DAYS_IN[_UNITS.get(found["unit"], found["unit"])]
    days = unit * _number(found["count"])
    leeway = max(unit // 2, days // 4, 2 * unit * (found["count"] in ("a few", "several", "几")))
    yield Period(*days_from(today - timedelta(days=days + leeway), 2 * leeway + 1))


def _lately(found: re.Match[str], today: date) -> Iterator[Period]:
    yield Period(*days_from(today - timedelta(days=10), 11), _OTHER_YEAR)


_MONTH = rf"(?P<month>{'|'.join(_MONTHS)}|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec)\b\.?"
_DAY_OF_MONTH = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19[89]|20\d)\d)"
_OF_YEAR = rf"(?:,? ?(?:of )?{_YEAR}\b| (?:of )?(?P<back>this|last) year\b)"
_SEASON = "(?P<season>spring|summer|autumn|fall|winter)"
_LEAD = r"\b(?:(?P<last>last)|in|this|during|since|around|early|late|mid|of|from)[ -](?:the )?"
_HAN_NUMBER = rf"(?:\d{{1,2}}|[二三]?十[{_HAN_DIGITS}]?|[{_HAN_DIGITS}])"
_HAN_YEAR = rf"(?:{_YEAR} ?年|(?P<back>[今去前])年)?的? ?"
_Reader = Callable[[re.Match[str], date], Iterator[Period]]
# The more exact come first. "May", "march" and "fall" are times only beside a number or after a word such as "in".
_PATTERNS: tuple[tuple[str, _Reader], ...] = (
    (rf"(?<!\d){_YEAR}[-/.](?P<month>\d\d?)(?:[-/.](?P<day>\d\d?))?(?!\d)", _calendar),
    (rf"\b{_DAY_OF_MONTH} (?:of )?{_MONTH}{_OF_YEAR}?", _calendar),
    (rf"\b{_MONTH} (?:the )?{_DAY_OF_MONTH}{_OF_YEAR}?", _calendar),
    (rf"\b(?:{_MONTH}|{_SEASON}){_OF_YEAR}", _calendar),
    (rf"{_LEAD}(?:{_MONTH}|{_SEASON}\b)", _calendar),
    (rf"\b(?P<month>{'|'.join(month for month in _MONTHS if month not in ('may', 'march'))})\b", _calendar),
    (rf"{_HAN_YEAR}(?P<month>{_HAN_NUMBER}) ?月份?(?: ?(?P<day>{_HAN_NUMBER}) ?[日号])?", _calendar),
    (rf"{_HAN_YEAR}(?P<season>[春夏秋冬])[天季]", _calendar),
    (rf"\b(?:in|during|of|from) {_YEAR}\b", _year),
    (rf"{_YEAR} ?年", _year),
    (rf"\b(?P<count>\d{{1,2}}|{'|'.join(_COUNTS)}) (?P<unit>day|week|month|year)s? (?:ago|back)\b", _ago),
    (rf"(?P<count>{_HAN_NUMBER}|[两几]) ?个?(?P<unit>{'|'.join(_UNITS)})[以之]?前", _ago),
    (rf"\b(?:last|on) (?P<weekday>{'|'.join(_WEEKDAYS)})\b", _weekday),
    (r"(?P<back>上上|上|这|本)个?(?:周|星期|礼拜)(?P<weekday>[一二三四五六日天])", _weekday),
    (r"\b(?P<back>this|last) (?P<unit>weekend|week|month|year)\b", _relative),
    (r"\b(?P<back>the day before yesterday|yesterday|today|tonight|this morning|last night)\b", _relative),
    (r"(?P<back>上上|上|这|本)个?(?P<unit>周|星期|礼拜|月)", _relative),
    (r"(?P<back>[今去前])(?P<unit>年)", _relative),
    (r"(?P<back>[今昨前])[天晚]", _relative),
    (r"\b(?:the other day|recently|lately)\b|前[几两]天|前阵子|最近", _lately),
)


_WORD_BESIDE_NUMBER = re.compile(r"\b[a-z]{5,10}(?=,? \d)|(?:(?<=\d )|(?<=\d[snrt][tdh] ))[a-z]{5,10}\b")


def _as_month(found: re.Match[str]) -> str:
    """Correct "3 Febuary". The short names are one typo from other words: "match 3"."""
    near = typos(found[0])
    return next((month for month in _MONTHS if len(month) > 5 and month in near), found[0])


def take_times(folded: str, today: date) -> tuple[list[Period], str, str]:
    """Give the periods that the text may mean, the text without the words that name them, and those words."""
    periods: list[Period] = []
    taken, folded = [], _WORD_BESIDE_NUMBER.sub(_as_month, folded)
    for pattern, read in _PATTERNS:
        # With ASCII's word boundaries, an English date may touch Chinese text.
        for found in re.finditer(pattern, folded, re.ASCII):
            if meant := list(read(found, today)):
                periods += meant
                taken.append(found[0])
                folded = folded[: found.start()] + "," * len(found[0]) + folded[found.end() :]
    return periods, folded, ", ".join(taken)
