"""A terminal's screen as a picture, cell by cell, so that Chinese lines up as it does in a terminal."""

import subprocess
from collections import Counter
from functools import cache

from PIL import Image, ImageColor, ImageDraw, ImageFont

MARGIN_CELLS = 1
# Lines are drawn and not taken from a font, so that they join: the sides that each one reaches.
_LINES = {"─": "lr", "│": "ud", "├": "udr", "┤": "udl", "┬": "lrd", "┴": "lru", "┼": "udlr"}
_LINES |= {"┌": "rd", "┐": "ld", "└": "ru", "┘": "lu"}
_CORNERS = {"╭": (1, 1), "╮": (-1, 1), "╯": (-1, -1), "╰": (1, -1)}
# Blocks, as the share of the cell that they fill: left, top, right, bottom.
_BLOCKS = {chr(0x2580 + eighths): (0, 1 - eighths / 8, 1, 1) for eighths in range(1, 9)}
_BLOCKS |= {chr(0x2590 - eighths): (0, 0, eighths / 8, 1) for eighths in range(1, 8)}
_BLOCKS |= {"▐": (0.5, 0, 1, 1), "▀": (0, 0, 1, 0.5), "▔": (0, 0, 1, 1 / 8), "▕": (7 / 8, 0, 1, 1)}
_SMOOTHING = 4


@cache
def _font(family, size, bold, italic):
    pattern = family + ":bold" * bold + ":italic" * italic
    found = subprocess.run(["fc-match", "-f", "%{family}\n%{file}\n%{index}", pattern], capture_output=True, text=True)
    names, file, index = found.stdout.split("\n")
    if family not in names:
        raise SystemExit(f"The font {family} is not installed.")
    return ImageFont.truetype(file, size, int(index))


def _has(font, text):
    return bytes(font.getmask(text)) != bytes(font.getmask("\U0010ffff"))


def _colour(value, default):
    return default if value == "default" else f"#{value}" if len(value) == 6 and value.isalnum() else value


class Painter:
    def __init__(self, font_size):
        self._size = font_size
        self.width, self.height = round(font_size * 0.6), round(font_size * 1.27)
        self._masks = {}
        self._used = Counter()

    def _line_mask(self, text):
        width, height, thick = self.width * _SMOOTHING, self.height * _SMOOTHING, max(1, self._size // 12) * _SMOOTHING
        x, y = self.width // 2 * _SMOOTHING, self.height // 2 * _SMOOTHING
        draw = ImageDraw.Draw(mask := Image.new("L", (width, height)))
        if text in _CORNERS:
            across, down = _CORNERS[text]
            far = 4 * height
            left, right = (x, far) if across > 0 else (-far, x + thick - 1)
            top, bottom = (y, far) if down > 0 else (-far, y + thick - 1)
            draw.rounded_rectangle((left, top, right, bottom), radius=width // 2, outline=255, width=thick)
        ends = {"l": (0, y, x, y), "r": (x, y, width, y), "u": (x, 0, x, y), "d": (x, y, x, height)}
        for left, top, right, bottom in (ends[side] for side in _LINES.get(text, "")):
            draw.rectangle((left, top, right + thick - 1, bottom + thick - 1), fill=255)
        return mask.reduce(_SMOOTHING)

    def _mask(self, text, cells, bold, italic):
        if text in _LINES or text in _CORNERS:
            return self._line_mask(text)
        draw = ImageDraw.Draw(mask := Image.new("L", size := (self.width * cells, self.height)))
        if text in _BLOCKS:
            left, top, right, bottom = (round(share * size[at % 2]) for at, share in enumerate(_BLOCKS[text]))
            draw.rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), fill=255)
            return mask
        chinese = _font("Noto Sans CJK SC", round(self._size * 1.1), bold, False)
        fonts = [_font(family, self._size, bold, italic) for family in ("DejaVu Sans Mono", "DejaVu Sans")]
        fonts.insert(0 if cells > 1 else len(fonts), chinese)
        font = next((font for font in fonts if _has(font, text)), fonts[0])
        draw.text((size[0] / 2, round(self.height * 0.78)), text, fill=255, font=font, anchor="ms")
        return mask

    def paint(self, screen):
        """`screen` is pyte's."""
        page = _colour(screen.buffer[screen.lines - 1][0].bg, "#111")
        margin = self.width * MARGIN_CELLS
        size = screen.columns * self.width + 2 * margin, screen.lines * self.height + 2 * margin
        picture = Image.new("RGB", size, page)
        for y in range(screen.lines):
            row = screen.buffer[y]
            for x in (x for x in range(screen.columns) if row[x].data):
                cell, cells = row[x], 1 if row[x + 1].data else 2
                ink, paper = _colour(cell.fg, "#ddd"), _colour(cell.bg, page)
                ink, paper = (paper, ink) if cell.reverse else (ink, paper)
                self._used.update((ink, paper))
                left, top = margin + x * self.width, margin + y * self.height
                right, bottom = left + cells * self.width, top + self.height
                picture.paste(paper, (left, top, right, bottom))
                if cell.data != " ":
                    if (key := (cell.data, cells, cell.bold, cell.italics)) not in self._masks:
                        self._masks[key] = self._mask(*key)
                    picture.paste(ink, (left, top, right, bottom), self._masks[key])
                if cell.underscore:
                    picture.paste(ink, (left, bottom - 2, right, bottom - 1))
        return picture

    def captioned(self, picture, caption):
        """With a band beneath it, which is plainly no part of the app."""
        band = round(self.height * 2.2)
        framed = Image.new("RGB", (picture.width, picture.height + band), "#000")
        framed.paste(picture)
        font, middle = _font("DejaVu Sans", round(self._size * 1.25), True, False), picture.height + band / 2
        ImageDraw.Draw(framed).text((picture.width / 2, middle), caption, fill="#fff", font=font, anchor="mm")
        return framed

    def reduced(self, pictures, sample):
        """To 255 colours: the theme's own, then the sample's commonest, which are the edges of letters."""
        own = [ImageColor.getrgb(colour) for colour, _cells in self._used.most_common(128)]
        edges = [colour for _pixels, colour in sorted(sample.getcolors(sample.width * sample.height), reverse=True)]
        palette = Image.new("P", (1, 1))
        palette.putpalette([channel for colour in list(dict.fromkeys(own + edges))[:255] for channel in colour])
        return [picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures]
