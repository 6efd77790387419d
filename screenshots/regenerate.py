"""Redraw the pictures in this folder from the real app on the demo profile: `python -m screenshots.regenerate`.

Needs Chromium, and DejaVu Sans Mono and Noto CJK fonts. `--size`, `--theme`, `--language` and `--out` make other sets.
"""

import argparse
import html
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.commands import PROGRAM
from tests.support.model_server import ModelServer, Step
from tests.support.terminal import Terminal

CELL_WIDTH, CELL_HEIGHT = 9, 18
ESCAPE, F4 = "\x1b", "\x1bOS"
# Each scene goes on from the one before: its name, and the keys that lead to it.
SCENES = [
    ("browse", []),
    ("search", ["/", "发票 after:3mo "]),
    ("reader", [ESCAPE, ESCAPE, "\r", "z", "g"]),
    ("lineage", ["z", "l"]),
    ("export", [ESCAPE, "e"]),
    ("help", [ESCAPE, "?"]),
    ("stats", [ESCAPE, ESCAPE, "s"]),
    ("writer", [ESCAPE, "j", "c", "How large is the image now?", "\r"]),
    ("inspector", [ESCAPE, ESCAPE, "c", F4]),
]


def colour(value, default):
    return default if value == "default" else f"#{value}" if len(value) == 6 else value


def page(terminal):
    terminal.text()
    cells = []
    for y in range(terminal.screen.lines):
        row = terminal.screen.buffer[y]
        for x in range(terminal.screen.columns):
            if cell := row[x].data and row[x]:
                ink, paper = colour(cell.fg, "#ddd"), colour(cell.bg, "#111")
                ink, paper = (paper, ink) if cell.reverse else (ink, paper)
                width = CELL_WIDTH * (1 if row[x + 1].data else 2)
                style = (
                    f"left:{x * CELL_WIDTH}px;top:{y * CELL_HEIGHT}px;width:{width}px;color:{ink};background:{paper};"
                )
                style += "font-weight:bold;" * cell.bold + "font-style:italic;" * cell.italics
                cells.append(f'<span style="{style}">{html.escape(cell.data)}</span>')
    font = f"15px/{CELL_HEIGHT}px 'DejaVu Sans Mono','Noto Sans CJK SC',monospace"
    rules = f"body{{margin:0}}span{{position:absolute;height:{CELL_HEIGHT}px;text-align:center;font:{font}}}"
    return f'<!doctype html><meta charset="utf-8"><style>{rules}</style>{"".join(cells)}'


def photograph(terminal, target, scratch):
    source = scratch / "screen.html"
    source.write_text(page(terminal), encoding="utf-8")
    size = f"{terminal.screen.columns * CELL_WIDTH},{terminal.screen.lines * CELL_HEIGHT}"
    flags = "--disable-gpu --no-first-run --disable-background-networking --disable-component-update --hide-scrollbars"
    browser = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    command = [browser, "--headless", *flags.split(), *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    command += [f"--user-data-dir={scratch / 'browser'}", f"--window-size={size}", f"--screenshot={target}"]
    subprocess.run([*command, source.as_uri()], check=True, capture_output=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="120x36")
    parser.add_argument("--theme", default="tokyo-night")
    parser.add_argument("--language", default="en")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, ModelServer() as server:
        home = Path(folder)
        settings = home / ".config" / "hermes-tui" / "settings.toml"
        settings.parent.mkdir(parents=True)
        provider = f'[provider]\nbase_url = "{server.url}"\nmodel = "scripted"\ncontext_length = 32000\n'
        settings.write_text(f'theme = "{options.theme}"\nlanguage = "{options.language}"\n{provider}')
        server.script = [
            Step("I will ask Docker.", [("terminal", {"command": "docker images --format '{{.Size}}' app"})])
        ]
        environment = {"HOME": folder, "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        subprocess.run([*PROGRAM, "--demo", "index"], env=environment, check=True)
        size = tuple(map(int, options.size.split("x")))
        with Terminal([*PROGRAM, "--demo"], size=size, environment=environment, folder="/") as terminal:
            terminal.wait_for("cron")
            for name, keys in SCENES:
                for key in keys:
                    terminal.send(key)
                    terminal.settle(0.5)
                terminal.settle(6 if name == "writer" else 1)
                photograph(terminal, options.out.absolute() / f"{name}.png", home)


if __name__ == "__main__":
    main()
