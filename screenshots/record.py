"""Record the main loop on the demo as `demo.gif`: `python -m screenshots.record`.

Needs what `screenshots.regenerate` does. A frame is taken whenever the screen has changed, and the script gives it its
time, so a slow machine makes the same recording.
"""

from pathlib import Path

from PIL import Image, ImageChops

from screenshots.drawing import Painter
from screenshots.stage import DOWN, ENTER, ESCAPE, FOLDER, come_to_rest, parser_for, running_app

_FONT_SIZE = 15
_LETTER_SECONDS, _STREAM_SECONDS = 0.07, 0.12


class Recording:
    def __init__(self, terminal):
        self._terminal = terminal
        self._painter = Painter(_FONT_SIZE)
        self._frames = []
        self._seconds = []
        self.caption = ""

    def _take(self, seconds):
        self._terminal.text()
        frame = self._painter.captioned(self._painter.paint(self._terminal.screen), self.caption)
        if self._frames and not ImageChops.difference(frame, self._frames[-1]).getbbox():
            self._seconds[-1] += seconds
        else:
            self._frames.append(frame)
            self._seconds.append(seconds)

    def hold(self, seconds):
        come_to_rest(self._terminal)
        self._take(seconds)

    def press(self, key, seconds):
        self._terminal.send(key)
        self.hold(seconds)

    def type(self, text, seconds):
        for letter in text:
            self._terminal.send(letter)
            self._terminal.read(1)
            self._terminal.settle(0.06)
            self._take(_LETTER_SECONDS * (1 if letter.isascii() else 4))
        self.hold(seconds)

    def press_and_watch(self, key, seconds):
        """For a reply that streams in."""
        self._terminal.send(key)
        while self._terminal.read(0.5):
            self._terminal.settle(0.01)
            self._take(_STREAM_SECONDS)
        self.hold(seconds)

    def save(self, path):
        """One palette for all frames, so that each is stored as the part that changed."""
        some = self._frames[:: 1 + len(self._frames) // 16]
        sheet = Image.new("RGB", (some[0].width, some[0].height * len(some)))
        for at, frame in enumerate(some):
            sheet.paste(frame, (0, at * frame.height))
        first, *rest = self._painter.reduced(self._frames, sheet)
        durations = [round(seconds * 1000) for seconds in self._seconds]
        first.save(path, save_all=True, append_images=rest, duration=durations, loop=0, optimize=True)


def main_loop(film):
    film.caption = "Every conversation with your agents, in one place"
    film.hold(2)
    film.press(DOWN, 0.5)
    film.press(DOWN, 1.2)
    film.caption = "Search as you type, in any language"
    film.press("/", 0.3)
    film.type("发票", 2.2)
    film.caption = "Or describe it. It is still here after Hermes has deleted it"
    film.press("\x15", 0.2)
    film.type("router dropping at night", 3)
    film.caption = "Land on the line, also inside a diff or a command"
    film.press("\x15", 0.2)
    film.type("buffering", 0.6)
    film.press(ENTER, 2.5)
    film.press(ESCAPE, 0.1)
    film.press(ESCAPE, 0.3)
    film.caption = "Answer it, and approve each change"
    film.press("c", 0.5)
    film.type("Do the same on staging", 0.5)
    film.press_and_watch(ENTER, 2.5)
    film.press_and_watch("1", 1.5)
    for _step in range(2):
        film.press(ESCAPE, 0.1)
    film.caption = "Follow a file through every conversation that changed it"
    film.press("d", 1)
    film.press(DOWN, 0.4)
    film.press(DOWN, 0.8)
    film.press(ENTER, 2.5)
    film.press(ESCAPE, 0.1)
    film.press(ESCAPE, 0.1)
    film.caption = "Look back on the week"
    film.press("w", 2.5)
    film.press(ESCAPE, 0.1)
    film.caption = "And see where the money went"
    film.press("s", 4)


def main():
    parser = parser_for(__doc__, "120x32")
    parser.add_argument("--out", type=Path, default=FOLDER / "demo.gif")
    options = parser.parse_args()
    with running_app(options) as terminal:
        main_loop(film := Recording(terminal))
    film.save(options.out)
    print(f"{options.out}: {options.out.stat().st_size // 1000} kB")


if __name__ == "__main__":
    main()
