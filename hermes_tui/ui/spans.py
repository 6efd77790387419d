"""Styled text as lists of Rich segments, in the theme's colours. Stored text only ever enters the screen this way."""

import math
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rich.segment import Segment
from rich.style import Style
from textual.color import Color, ColorParseError, Lab, lab_to_rgb, rgb_to_lab
from textual.strip import Strip

from hermes_tui.text.cells import fitting, width

_HUES = {"cli": 140, "telegram": 250, "discord": 305, "slack": 10, "cron": 80, "tui": 195}
_SERIES_HUES = (255, 70, 155, 350, 300, 110)
SERIES = len(_SERIES_HUES)
_OTHER_HUES = (45, 110, 165, 220, 280, 335)
_LIGHT_BACKGROUNDS = {str(colour) for colour in (7, *range(9, 16))}


def default_theme() -> str:
    """Choose a light or a dark theme. Many terminals end `COLORFGBG` with the ANSI colour of their background."""
    is_light = os.environ.get("COLORFGBG", "").rpartition(";")[2].strip() in _LIGHT_BACKGROUNDS
    return "catppuccin-latte" if is_light else "tokyo-night"


class Colours:
    def __init__(self, variables: Mapping[str, str]) -> None:
        def colour(*names: str) -> Color:
            for name in names:
                try:
                    return Color.parse(variables[name])
                except (KeyError, ColorParseError):
                    continue
            return Color.parse("ansi_default")

        def ink(name: str) -> Style:
            return Style(color=colour(f"text-{name}", name).rich_color)

        page, text = colour("background"), colour("foreground")
        # A theme of the terminal's own colours has nothing to blend.
        blends = page.ansi is None and text.ansi is None

        def wash(tint: Color, amount: float) -> Style:
            return Style(bgcolor=page.blend(tint, amount).rich_color) if blends else Style()

        self.plain = Style(color=text.rich_color, bgcolor=page.rich_color)
        self.quiet = Style(color=page.blend(text, 0.74).rich_color) if blends else Style(dim=True)
        self.faint = Style(color=page.blend(text, 0.3).rich_color) if blends else Style(dim=True)
        self.strong = Style(bold=True)
        self.primary, self.secondary, self.accent = ink("primary"), ink("secondary"), ink("accent")
        self.heading = self.primary + self.strong
        self.good, self.warning, self.error = ink("success"), ink("warning"), ink("error")
        self.cursor = wash(colour("primary"), 0.28)
        self.idle_cursor = wash(text, 0.1)
        self.code = wash(text, 0.06)
        self.prompt = wash(colour("primary"), 0.15)
        self.added, self.added_words = wash(colour("success"), 0.16), wash(colour("success"), 0.36)
        self.removed, self.removed_words = wash(colour("error"), 0.16), wash(colour("error"), 0.36)
        # Reverse video, so that it also shows without colour.
        self.match = self.warning + Style(reverse=True, bold=True)
        self.selection = Style(reverse=True)
        self._tone = rgb_to_lab(colour("text-primary", "primary")) if blends else None
        self._named_sources = (self.good, self.primary, self.secondary, self.accent, self.warning)
        self._sources: dict[str, Style] = {}

    def source(self, name: str) -> Style:
        """Give a source a hue of its own in the theme's tone, since a theme's colours can be near each other."""
        if name not in self._sources:
            hue = _HUES.get(name) or _OTHER_HUES[zlib.crc32(name.encode()) % len(_OTHER_HUES)]
            named = self._named_sources[(*_HUES.values(), *_OTHER_HUES).index(hue) % len(self._named_sources)]
            self._sources[name] = _tinted(self._tone, hue) if self._tone else named
        return self._sources[name]

    def series(self, number: int) -> Style:
        """Give the colour of a chart's layer. Neighbours are far apart in hue."""
        named = (self.primary, self.warning, self.good, self.secondary, self.error, self.accent)
        if self._tone is None:
            return named[number]
        # A light theme's text is too dark for areas that are to be told apart.
        return _tinted(Lab(max(self._tone.L, 54), 42, 0), _SERIES_HUES[number])


def _tinted(tone: Lab, hue: int) -> Style:
    chroma, angle = max(30, min(42, math.hypot(tone.a, tone.b))), math.radians(hue)
    tint = Lab(max(40, min(78, tone.L)), chroma * math.cos(angle), chroma * math.sin(angle))
    return Style(color=lab_to_rgb(tint).clamped.rich_color)


Spans = list[Segment]
_NO_STYLE = Style()
_NEVER_FIRST = "，。、；：！？）】》」』”’…ー々,.;:!?)"
_NEVER_LAST = "（【《「『“‘("


def span(text: str, style: Style | None = None) -> Segment:
    return Segment(text, style or _NO_STYLE)


def text_of(spans: Iterable[Segment]) -> str:
    return "".join(each.text for each in spans)


def width_of(spans: Iterable[Segment]) -> int:
    return sum(width(each.text) for each in spans)


def cut(spans: Sequence[Segment], start: int, end: int) -> Spans:
    """Return the part between two character offsets."""
    kept, position = [], 0
    for each in spans:
        if position >= end:
            break
        if text := each.text[max(0, start - position) : end - position]:
            kept.append(Segment(text, each.style))
        position += len(each.text)
    return kept


def restyled(spans: Sequence[Segment], style: Style) -> Spans:
    return [Segment(each.text, (each.style or _NO_STYLE) + style) for each in spans]


def painted(spans: Sequence[Segment], ranges: Iterable[tuple[int, int]], style: Style) -> Spans:
    """Add a style to these ranges of characters."""
    result: Spans = []
    position = 0
    for start, end in ranges:
        start = max(start, position)
        if end > start:
            result += [*cut(spans, position, start), *restyled(cut(spans, start, end), style)]
            position = end
    return result + cut(spans, position, 2**62)


def clipped(spans: Sequence[Segment], cells: int) -> Spans:
    text = text_of(spans)
    if width(text) <= cells:
        return list(spans)
    kept = cut(spans, 0, fitting(text, cells - 1))
    return [*kept, span("…", kept[-1].style if kept else None)] if cells > 0 else []


def spread(left: Sequence[Segment], right: Sequence[Segment], cells: int) -> Spans:
    """Put `left` and `right` at the two ends of a line. If there is no room for both, `left` is clipped."""
    room = cells - width_of(right)
    shown = clipped(left, room - bool(right))
    return [*shown, span(" " * max(0, room - width_of(shown))), *right]


def rule(left: Spans, cells: int, colours: Colours, right: Sequence[Segment] = ()) -> Spans:
    """Draw a horizontal line between two labels."""
    return clipped([*left, span("─" * (cells - width_of([*left, *right])), colours.faint), *right], cells)


def _is_wide(char: str) -> bool:
    if char < "\u2e80":
        return "\u0e00" <= char <= "\u0e7f"
    return char <= "\ua4cf" or "\uf900" <= char <= "\ufaff" or "\uff00" <= char <= "\uffef"


def _break_before(text: str, start: int, limit: int) -> int:
    """Find a line's end: at a space or between wide characters, but not so that a comma starts the next."""
    for at in range(limit, start + (limit - start) // 3, -1):
        before, after = text[at - 1], text[at]
        between_wide = (_is_wide(before) or _is_wide(after)) and after not in _NEVER_FIRST and before not in _NEVER_LAST
        if before == " " or after == " " or between_wide:
            return at
    return limit


def wrapped(spans: Sequence[Segment], cells: int, *, words: bool = True) -> Iterator[tuple[Spans, str]]:
    """Wrap one line of text. Each part comes with what joined it to the next: a space, nothing or a newline."""
    text, start = text_of(spans), 0
    if width(text) <= cells:
        yield list(spans), "\n"
        return
    while (limit := start + max(1, fitting(text[start : start + cells * 3 + 12], cells))) < len(text):
        end = _break_before(text, start, limit) if words else limit
        joiner = " " if words and text[end] == " " else ""
        yield cut(spans, start, end), joiner
        start = end + len(joiner)
    yield cut(spans, start, len(text)), "\n"


def strip_of(spans: Sequence[Segment], cells: int, base: Style) -> Strip:
    return Strip([Segment(each.text, base + each.style) for each in spans]).adjust_cell_length(cells, base)
