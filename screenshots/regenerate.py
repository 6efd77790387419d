"""Redraw the pictures in this folder from the real app on the demo: `python -m screenshots.regenerate [NAME...]`.

Needs Pillow, fontconfig, and the DejaVu and Noto Sans CJK fonts.
"""

from pathlib import Path

from screenshots.drawing import Painter
from screenshots.stage import DOWN, ENTER, ESCAPE, FOLDER, come_to_rest, parser_for, press, running_app

_FONT_SIZE = 20
_HOME = (ESCAPE,) * 4 + ("g",)
_WELCOME = "welcome"
_F4 = "\x1bOS"


def _found(query):
    return "/", f"{query} ", ENTER


# The keys that lead to each scene from the top of the list. Those that change the demo come last.
SCENES = {
    "browse": (),
    "search": ("/", "发票 "),
    "recall": ("/", "when the router kept dropping at night "),
    "reader": (*_found("title:Postgres"), ENTER, "z", "t", "g"),
    "lineage": (DOWN, DOWN, "l"),
    "activity": ("d", DOWN),
    "review": ("w",),
    "stats": ("s",),
    "turns": (*_found("title:marathon"), "i", "]"),
    "export": ("e",),
    "help": ("?",),
    "palette": ("\x10",),
    "inspector": ("c", _F4),
    "writer": ("c", "Remind me to raise the limit on staging too", ENTER),
}


def main():
    known = [_WELCOME, *SCENES]
    parser = parser_for(__doc__, "120x36")
    parser.add_argument("names", nargs="*", metavar="NAME", default=known, help=", ".join(known))
    parser.add_argument("--out", type=Path, default=FOLDER)
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no scene {unknown.pop()}")
    options.out.mkdir(parents=True, exist_ok=True)
    painter = Painter(_FONT_SIZE)

    def photograph(terminal, name):
        come_to_rest(terminal)
        whole = painter.paint(terminal.screen)
        painter.reduced([whole], whole)[0].save(options.out / f"{name}.png", optimize=True)

    if _WELCOME in options.names:
        with running_app(options, on_demo=False) as terminal:
            photograph(terminal, _WELCOME)
    with running_app(options) as terminal:
        for name in (name for name in SCENES if name in options.names):
            press(terminal, *SCENES[name])
            photograph(terminal, name)
            press(terminal, *["z"] * SCENES[name].count("z"), *_HOME)


if __name__ == "__main__":
    main()
