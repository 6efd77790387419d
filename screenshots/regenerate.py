"""Redraw the pictures in this folder from the real app on the demo: `python -m screenshots.regenerate [NAME...]`.

Needs Pillow, fontconfig, and the DejaVu and Noto Sans CJK fonts.
"""

from pathlib import Path

from screenshots.drawing import Painter, reduced
from screenshots.stage import DOWN, ENTER, ESCAPE, FOLDER, come_to_rest, demo_app, parser_for, press

_FONT_SIZE = 20
_HOME = (ESCAPE,) * 4 + ("g",)
_F4 = "\x1bOS"


def _found(query):
    return "/", f"{query} ", ENTER


# The keys that lead to each scene from the top of the list. Those that change the demo come last.
SCENES = {
    "browse": (),
    "search": ("/", "发票 "),
    "recall": ("/", "when the wifi kept dropping overnight "),
    "reader": (*_found("title:Postgres"), ENTER, "z", "t", "g"),
    "lineage": (DOWN, DOWN, "l"),
    "activity": ("d", DOWN),
    "review": ("w",),
    "stats": ("s",),
    "turns": (*_found("title:marathon"), "i", "]"),
    "export": ("e",),
    "help": ("?",),
    "inspector": ("c", _F4),
    "writer": ("c", "Remind me to raise the limit on staging too", ENTER),
}


def main():
    parser = parser_for(__doc__, "120x36")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SCENES))
    parser.add_argument("--out", type=Path, default=FOLDER)
    options = parser.parse_args()
    if unknown := set(options.names) - set(SCENES):
        parser.error(f"there is no scene {unknown.pop()}")
    options.out.mkdir(parents=True, exist_ok=True)
    painter = Painter(_FONT_SIZE)
    with demo_app(options) as terminal:
        for name in (name for name in SCENES if name in options.names or not options.names):
            press(terminal, *SCENES[name])
            come_to_rest(terminal)
            whole = painter.paint(terminal.screen)
            (picture,) = reduced([whole], whole, 256)
            picture.save(options.out / f"{name}.png", optimize=True)
            press(terminal, *["z"] * SCENES[name].count("z"), *_HOME)


if __name__ == "__main__":
    main()
