"""What the word at the cursor could become: a command, its argument, or a file."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from hermes_tui.agent.attachments import MENTION_START, as_mention
from hermes_tui.errors import Checkpoint
from hermes_tui.system.log import tolerating
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, sanitise
from hermes_tui.ui.panes.writer.commands import BY_NAME, COMMANDS, Argument

_MOST_OFFERED, _MOST_IN_A_FOLDER, _MOST_WALKED, _LONGEST_WORD = 100, 5_000, 20_000, 1_000
_NOT_WALKED = frozenset({"node_modules", "__pycache__", "site-packages", "venv"})
_OPEN_MENTION = re.compile(rf"""{MENTION_START}(?:"([^"]*)|'([^']*)|((?:[^\s"'`@]|(?<=\w)@)*))\Z""")


class Offer(NamedTuple):
    label: str
    text: str
    """What takes the place of the typed word."""
    remark: str = ""
    runs: bool = False
    """Whether it completes a command, which Enter then carries out."""


class Completion(NamedTuple):
    offers: Sequence[Offer] = ()
    length: int = 0
    """Of the typed word, which ends at the cursor."""
    is_whole: bool = False
    """The word is good as it stands, so Enter sends it unless an offer was chosen."""


def _entries(folder: Path, most: int) -> list[tuple[str, bool]]:
    """Each name that can be typed, and whether it is a folder's."""
    with tolerating(OSError, ValueError), os.scandir(folder) as listing:
        found = [
            (entry.name, os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())
            for entry in islice(listing, most)
        ]
        return sorted((each for each in found if each[0].isprintable()), key=lambda each: each[0].casefold())
    return []


def files_under(folder: Path, checkpoint: Checkpoint) -> list[Offer]:
    """Nearest first, as far as a bounded walk gets. Hidden folders and installed packages are left out."""
    files: list[Offer] = []
    waiting, left = deque([""]), _MOST_WALKED
    while waiting and left > 0:
        checkpoint()
        entries = _entries(folder / (prefix := waiting.popleft()), left)
        left -= len(entries) + 1
        for name, is_folder in (each for each in entries if not each[0].startswith(".")):
            if not is_folder:
                files.append(_path_offer(prefix + name))
            elif name not in _NOT_WALKED and not os.path.islink(folder / prefix / name):
                waiting.append(f"{prefix}{name}/")
    return files


def _paths(typed: str, folder: Path, files: Callable[[], Sequence[Offer]]) -> Iterable[Offer]:
    parent = typed[: max(typed.rfind("/"), typed.rfind(os.sep)) + 1]
    start = typed[len(parent) :].casefold()
    for name, is_folder in _entries(folder / os.path.expanduser(parent), _MOST_IN_A_FOLDER):
        if name.casefold().startswith(start) and (start or not name.startswith(".")):
            yield _path_offer(parent + name + "/" * is_folder)
    if start and not typed.startswith(("/", "~", ".")):
        wanted = typed.casefold()
        yield from (each for each in files() if wanted in each.label.casefold())


def _path_offer(path: str) -> Offer:
    mention = as_mention(path)
    # A folder stays open, its quote too, so that typing goes on inside it.
    return Offer(path, mention.rstrip("\"'") if path.endswith("/") else f"{mention} ")


def complete_path(before: str, folder: Path, files: Callable[[], Sequence[Offer]]) -> Completion:
    """`before` is the cursor's line, up to the cursor."""
    if before.count("`") % 2 or not (found := _OPEN_MENTION.search(before, max(0, len(before) - _LONGEST_WORD))):
        return Completion()
    typed = found[1] or found[2] or found[3] or ""
    offers = dict.fromkeys(islice(_paths(typed, folder, files), _MOST_OFFERED))
    return Completion([*offers], len(found[0]), bool(found[3]) and os.path.isfile(folder / os.path.expanduser(typed)))


def complete_command(text: str, values: Callable[[Argument], Sequence[Offer]]) -> Completion:
    name, space, typed = text.removeprefix("/").partition(" ")
    if not text.startswith("/") or "\n" in text:
        return Completion()
    if not space:
        offers = [
            Offer(f"/{each.name}", f"/{each.name}" + " " * bool(each.argument), _(each.label), not each.needs_argument)
            for each in COMMANDS
            if any(known.startswith(name.lower()) for known in (each.name, *each.aliases))
        ]
        whole = BY_NAME.get(name.lower())
        return Completion(
            offers, len(text), not whole.needs_argument if whole else bool(name) and os.path.lexists(text)
        )
    if not (command := BY_NAME.get(name.lower())) or command.argument == "text":
        return Completion()
    words = typed.casefold().split()
    offers = [
        each._replace(label=one_line(each.label), text=sanitise(each.text), runs=True)
        for each in values(command.argument)
        if all(word in f"{each.label} {each.text}".casefold() for word in words)
    ]
    # Any name may be a model's, so Enter never swaps it for a longer one.
    is_whole = command.argument == "model" or any(each.text == typed.strip() for each in offers)
    return Completion(offers[:_MOST_OFFERED], len(typed), is_whole or not (words or command.needs_argument))
