"""The theme of a first start."""

import os

_DARK, _LIGHT = "tokyo-night", "catppuccin-latte"
_LIGHT_BACKGROUNDS = {str(colour) for colour in (7, *range(9, 16))}


def default_theme() -> str:
    """Many terminals end `COLORFGBG` with the ANSI colour of their background."""
    return _LIGHT if os.environ.get("COLORFGBG", "").rpartition(";")[2].strip() in _LIGHT_BACKGROUNDS else _DARK
