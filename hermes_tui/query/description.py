"""Takes a vague memory in plain language apart into terms, a time, a place and filters."""

import re
import time
from collections.abc import Iterator
from datetime import date
from functools import cache
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from hermes_tui.query.language import MAX_DESCRIPTION_LENGTH, Query, take_filters
from hermes_tui.query.terms import Term, is_unspaced
from hermes_tui.query.times import Period, take_times
from hermes_tui.query.wordforms import languages, languages_by_script, script_of
from hermes_tui.text.fold import fold

AGENT_NAMES = {"claude-code": "claude[ -]?code", "codex": "codex", "openclaw": "open ?claw"}
_NAMES = AGENT_NAMES | {
    "telegram": "telegram|电报",
    "weixin": "weixin|wechat|微信",
    "wecom": "wecom|企业微信",
    "feishu": "feishu|lark|飞书",
    "dingtalk": "dingtalk|钉钉",
    "cli": "cli|terminal|终端",
    "tui": "tui|terminal|终端",
    **{name: name for name in ("discord", "slack", "whatsapp", "signal", "matrix", "mattermost", "sms", "cron")},
}
_NAME = rf"(?<![a-z0-9])(?:{'|'.join(_NAMES.values())})(?![a-z0-9]|[-_./][a-z0-9])"
# "The Telegram bot" is a subject, and so is what is "in the Telegram bot".
_AS_A_PLACE = re.compile(
    rf"(?<![a-z])(?:in|on|via|from|over|through|with|asked|told) {_NAME}|(?<![a-z])in the (?:terminal|cli)(?![a-z])"
    rf"|{_NAME} (?:chat|conversation|session|thread)s?(?![a-z])|[在用跟问] ?{_NAME} ?[上里]?|{_NAME} ?[上里]"
)


def take_places(folded: str, *, anywhere: bool = False) -> tuple[frozenset[str], str, str]:
    """Give the sources and agents that a text names as places, the text without them, and the names as written."""
    pattern = re.compile(_NAME) if anywhere else _AS_A_PLACE
    written = [name for found in pattern.findall(folded) for name in re.findall(_NAME, found)]
    places = frozenset(place for place, names in _NAMES.items() for name in written if re.fullmatch(names, name))
    return places, pattern.sub(",", folded), ", ".join(written)


_MOST_TERMS = 96
_CHARACTER_PAIR = 0.75
_WORD_PAIR = 0.5
_BESIDE_STOP_CHARACTER = 0.8
_NAMING_A_TIME = 0.3


class QueryTerm(NamedTuple):
    text: str
    kind: Literal["word", "word pair", "character", "character pair"]
    weight: float = 1.0
    language: str = ""
    """Of a word, if it has a stemmer."""

    @property
    def is_keyword(self) -> bool:
        """Whether it alone could name a subject."""
        return (self.kind, self.weight) in (("word", 1.0), ("character pair", _CHARACTER_PAIR))


class Description(NamedTuple):
    text: str
    """As typed, without the filters."""
    terms: tuple[QueryTerm, ...] = ()
    periods: tuple[Period, ...] = ()
    filters: Query = Query()
    only_a_time: bool = False
    """Whether it names a time or a place, and no subject."""
    places: frozenset[str] = frozenset()
    """Sources and agents."""

    @property
    def has_subject(self) -> bool:
        return bool(self.text and self.terms) and not self.only_a_time


@cache
def _stop_phrases() -> re.Pattern[str]:
    phrases = sorted((each for each in languages()["unspaced"].stop if len(each) > 1), key=len, reverse=True)
    return re.compile("|".join(phrases))


def _character_terms(run: str) -> Iterator[QueryTerm]:
    """Give characters and their pairs. They stand in for the words, whose edges nothing marks."""
    stop = languages()["unspaced"].stop
    for char in run:
        # A letter of kana or Thai means nothing alone.
        if char >= "\u3400" and char not in stop:
            yield QueryTerm(char, "character")
    for first, second in pairwise(run):
        if (stops := (first in stop) + (second in stop)) < 2:
            yield QueryTerm(
                first + second, "character pair", _CHARACTER_PAIR * (_BESIDE_STOP_CHARACTER if stops else 1)
            )


def terms_in(folded: str, *, with_framing: bool = False) -> Iterator[QueryTerm]:
    """Give the terms of a text in order, with repeats and without stop words."""
    tokens = Term(_stop_phrases().sub(",", folded)).tokens
    by_script = languages_by_script(tokens)
    for unspaced, run in groupby(tokens, key=lambda token: is_unspaced(token[0])):
        if unspaced:
            yield from _character_terms("".join(run))
            continue
        before = ""
        for word in run:
            language = by_script.get(script_of(word))
            is_stop = language and (word in language.stop or (word in language.framing and not with_framing))
            if is_stop or not word[0].isalnum():
                before = ""
                continue
            yield QueryTerm(word, "word", language=language.name if language else "")
            if before:
                yield QueryTerm(f"{before} {word}", "word pair", _WORD_PAIR)
            before = word


def parse_description(typed: str, now: float | None = None) -> Description:
    """Take a description apart. Only filters are syntax here: `rm -rf`, `"this"` and `this OR that` are words."""
    now = time.time() if now is None else now
    filters, text = take_filters(typed, now)
    periods, rest, times = take_times(fold(text), date.fromtimestamp(now))
    has_only_places = bool(periods) and not any(terms_in(take_places(rest, anywhere=True)[1]))
    places, rest, place_names = take_places(rest, anywhere=has_only_places)
    terms = list(terms_in(rest)) or ([] if periods or places else list(terms_in(rest, with_framing=True)))
    # "The March invoice" may have been discussed in April, and "on Telegram" may be about it.
    named = [term._replace(weight=term.weight * _NAMING_A_TIME) for term in terms_in(f"{times}, {place_names}")]
    named += [] if terms else terms_in(place_names)
    distinct = list({term.text: term for term in [*named, *terms]}.values())
    if len(distinct) > _MOST_TERMS:
        distinct = sorted(distinct, key=lambda term: (term.kind in ("word pair", "character"), -term.weight))
    has_no_subject = bool(periods or places) and not terms
    return Description(text, tuple(distinct[:_MOST_TERMS]), tuple(periods), filters, has_no_subject, places)


def description_of(query: Query) -> Description:
    """Take the words of an exact query as a description."""
    words = " ".join(term.text for term in query.terms)[:MAX_DESCRIPTION_LENGTH]
    return parse_description(words)._replace(filters=Query(filters=query.filters))
