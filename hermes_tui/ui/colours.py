"""The styles that our own widgets draw with, all taken from the theme."""

import zlib
from collections.abc import Mapping

from rich.style import Style
from textual.color import Color, ColorParseError

_SOURCE_ORDER = ("cli", "telegram", "discord", "slack", "cron", "tui")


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
        self.good, self.warning, self.error = ink("success"), ink("warning"), ink("error")
        self.cursor = wash(colour("primary"), 0.28)
        self.idle_cursor = wash(text, 0.1)
        self.code = wash(text, 0.06)
        # Reverse video, so that it also shows without colour.
        self.match = Style(color=colour("warning").rich_color, reverse=True, bold=True)
        self.selection = Style(reverse=True)
        teal = (
            Style(color=colour("text-primary").blend(colour("text-success"), 0.5).rich_color) if blends else self.good
        )
        self._sources = (self.good, self.primary, self.secondary, self.accent, self.warning, teal)

    def source(self, name: str) -> Style:
        known = name in _SOURCE_ORDER
        return self._sources[_SOURCE_ORDER.index(name) if known else zlib.crc32(name.encode()) % len(self._sources)]
