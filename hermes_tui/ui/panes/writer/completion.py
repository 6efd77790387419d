"""The writer's slash commands, and the menu that completes a command, its argument or a file."""

import os
import re
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from difflib import get_close_matches
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from rich.segment import Segment
from rich.style import Style
from textual.message import Message

from hermes_tui.agent.attachments import MENTION_START, as_mention
from hermes_tui.api.archive import Archive
from hermes_tui.errors import CancelCheck
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.cells import pad, width
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import N_, _, sentences
from hermes_tui.text.safe import one_line, sanitise
from hermes_tui.ui.panes.writer.attachments import AttachmentList
from hermes_tui.ui.panes.writer.destination import POLICIES, DestinationView
from hermes_tui.ui.panes.writer.header import HintsChanged
from hermes_tui.ui.spans import Spans, clipped, span
from hermes_tui.ui.widgets.canvas import Rows
from hermes_tui.ui.workers import background, in_thread

Argument = Literal["", "text", "model", "engine", "policy", "conversation", "attachment"]
COMPRESS = N_("Compress the older turns now")
HAND_OFF = N_("Go on in a new conversation, with notes on this one")


class SlashCommand(NamedTuple):
    name: str
    action: str
    """An action of the writer or one of its parts, which gets the argument; failing that, one of the screen."""
    label: str
    argument: Argument = ""
    needs_argument: bool = False
    aliases: tuple[str, ...] = ()
    """What Hermes and other chat programs call it."""


# Enter takes the first that matches, so a command that costs money comes after the harmless ones that start like it.
COMMANDS = (
    SlashCommand("model", "model", N_("Choose a model"), "model"),
    SlashCommand("new", "begin_anew", N_("Start a new conversation"), "text", aliases=("clear", "reset")),
    SlashCommand("with", "with", N_("Attach another conversation"), "conversation", needs_argument=True),
    SlashCommand("detach", "detach", N_("Remove the attached conversations"), "attachment"),
    SlashCommand(
        "regenerate", "regenerate", N_("Answer the last prompt again, in a fork"), "model", aliases=("retry",)
    ),
    SlashCommand("fork", "fork_here", N_("Send the next message in a fork"), aliases=("branch",)),
    SlashCommand("queue", "queue", N_("Send this only after the reply"), "text", needs_argument=True),
    SlashCommand("context", "context", N_("Choose how a long history is sent"), "policy"),
    SlashCommand("compress", "compress", COMPRESS, aliases=("compact",)),
    SlashCommand("help", "help", N_("Help")),
    SlashCommand("handoff", "hand_off", HAND_OFF),
    SlashCommand("engine", "engine", N_("Switch engine"), "engine"),
    SlashCommand("endpoint", "provider", N_("Enter an endpoint"), aliases=("provider",)),
    SlashCommand("inspect", "inspect", N_("Inspect the next request")),
    SlashCommand("title", "rename", N_("Rename"), "text", aliases=("rename",)),
    SlashCommand("usage", "details", N_("Show this conversation's tokens and cost"), aliases=("cost",)),
    SlashCommand("export", "export", N_("Export")),
    SlashCommand("quit", "quit", N_("Quit"), aliases=("exit",)),
)
BY_NAME = {name: command for command in COMMANDS for name in (command.name, *command.aliases)}
_SHAPE = re.compile(r"/([A-Za-z-]+)(?:\s+(.*))?", re.DOTALL)


class Doubtful(NamedTuple):
    """Input that may be a mistyped command or a message."""

    name: str
    meant: str

    def explanation(self) -> str:
        if self.name.lower() == self.meant:
            return _("/{name} does not take that much text.").format(name=self.meant)
        unknown = _("There is no command /{name}.").format(name=self.name[:30])
        return sentences(unknown, _("Did you mean “{name}”?").format(name=f"/{self.meant}")) if self.meant else unknown


def parse(text: str) -> tuple[SlashCommand, str] | Doubtful | None:
    """Return the command and its argument, or None for a message, such as `/etc/hosts is wrong` or `/tmp`."""
    if not (found := _SHAPE.fullmatch(text.rstrip())):
        return None
    name, argument = found[1].lower(), found[2] or ""
    if command := BY_NAME.get(name):
        takes_words = command.argument in ("text", "conversation", "attachment")
        fits = takes_words or len(argument.split()) <= bool(command.argument)
        return (command, argument) if fits else Doubtful(found[1], command.name)
    if os.path.lexists(f"/{found[1]}"):
        return None
    meant = get_close_matches(name[:30], BY_NAME, n=1, cutoff=0.8)
    return Doubtful(found[1], "".join(meant)) if meant or not argument else None


_MOST_OFFERED, _MOST_IN_A_FOLDER, _MOST_WALKED, _LONGEST_WORD = 100, 5_000, 20_000, 1_000
_NOT_WALKED = frozenset({"node_modules", "__pycache__", "site-packages", "venv"})
_OPEN_MENTION = re.compile(rf"""{MENTION_START}(?:"([^"]*)|'([^']*)|((?:[^\s"'`@]|(?<=\w)@)*))\Z""")
_CONVERSATIONS_OFFERED = 300
Typed = tuple[int, str]
"""The cursor's row in the draft, and that line up to the cursor."""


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
    """List each name that can be typed, and whether it is a folder's."""
    with suppress_and_log(OSError, ValueError), os.scandir(folder) as listing:
        found = [
            (entry.name, os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())
            for entry in islice(listing, most)
        ]
        return sorted((each for each in found if each[0].isprintable()), key=lambda each: each[0].casefold())
    return []


def files_under(folder: Path, check_cancelled: CancelCheck) -> list[Offer]:
    """List files, nearest first, as far as a bounded walk gets. Hidden folders and installed packages are skipped."""
    files: list[Offer] = []
    waiting, left = deque([""]), _MOST_WALKED
    while waiting and left > 0:
        check_cancelled()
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
    """Complete the `@path` that ends `before`, which is the cursor's line up to the cursor."""
    if before.count("`") % 2 or not (found := _OPEN_MENTION.search(before, max(0, len(before) - _LONGEST_WORD))):
        return Completion()
    typed = found[1] or found[2] or found[3] or ""
    offers = dict.fromkeys(islice(_paths(typed, folder, files), _MOST_OFFERED))
    return Completion([*offers], len(found[0]), bool(found[3]) and os.path.isfile(folder / os.path.expanduser(typed)))


def complete_command(text: str, values: Callable[[Argument], Sequence[Offer]]) -> Completion:
    """Complete a command's name, or its argument from the `values` of its kind."""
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


def _recent(archive: Archive, check_cancelled: CancelCheck) -> list[Offer]:
    offers = []
    for each in archive.recent(_CONVERSATIONS_OFFERED):
        check_cancelled()
        offers.append(Offer(archive.heading(each)[:48], each.id, local_time(each.last_active)))
    return offers


class CompletionMenu(Rows, can_focus=False, inherit_bindings=False):
    """Finds and lists the offers. It never has the focus: the draft passes the keys on."""

    class Picked(Message):
        pass

    def __init__(self, destination: DestinationView, attachments: AttachmentList) -> None:
        super().__init__(self._offer_line, one_click=True)
        self.display, self.always_active = False, True
        self.completion = Completion()
        self.is_armed = False
        """Whether Enter takes the offer under the cursor. Only then is the cursor drawn."""
        self._label_cells = 0
        self._destination, self._attachments = destination, attachments
        self._loaded: dict[str, Sequence[Offer]] = {}
        """What has been looked up since the writer opened."""
        self._typed: Typed | None = None
        self._may_be_command = self._is_dismissed = False

    @property
    def offer(self) -> Offer | None:
        return self.completion.offers[self.cursor] if self.completion.offers else None

    def complete(self, typed: Typed, *, may_be_command: bool) -> None:
        """List the offers for the word at the cursor, unless it is the same as before."""
        if typed != self._typed:
            self._typed, self._may_be_command, self._is_dismissed = typed, may_be_command, False
            self._find_offers(typed[1])

    def dismiss(self, typed: Typed) -> None:
        """Close the menu until something else is typed."""
        self._typed, self._is_dismissed = typed, True
        self._propose(Completion())

    def forget_loaded(self) -> None:
        self.workers.cancel_node(self)
        self._loaded = {}

    def _find_offers(self, text: str) -> None:
        found = complete_command(text, self._values) if self._may_be_command else Completion()
        files = partial(self._lazily, "files")
        self._propose(found if found.offers or found.length else complete_path(text, self._destination.folder, files))

    def _lazily(self, name: str) -> Sequence[Offer]:
        if name not in self._loaded:
            self._loaded[name] = ()
            self._load(name)
        return self._loaded[name]

    @background(exclusive=False)
    async def _load(self, name: str) -> None:
        async for offers in self._look_up(name):
            self._loaded[name] = [*self._loaded[name], *offers]
            if self._typed and not self._is_dismissed:
                self._find_offers(self._typed[1])

    async def _look_up(self, name: str) -> AsyncIterator[Sequence[Offer]]:
        if name == "files":
            yield await in_thread(partial(files_under, self._destination.folder))
        elif name == "conversation":
            yield await in_thread(partial(_recent, self._destination.archive))
        else:
            async for models in self._destination.model_names():
                yield [Offer(model, model) for model in models]

    def _values(self, argument: Argument) -> Sequence[Offer]:
        match argument:
            case "model":
                return self._lazily(argument)
            case "engine":
                return [Offer(name, name) for name in ("builtin", "hermes")]
            case "policy":
                return [Offer(name, name, _(label)) for name, label in POLICIES.items()]
            case "conversation":
                offers, key = self._lazily(argument), self._destination.key
                return [each for each in offers if not key or each.text != key.id]
            case "attachment":
                return [Offer(each.name, each.name) for each in self._attachments.conversations]
        return ()

    def _propose(self, completion: Completion) -> None:
        before = self.count, self.is_armed
        if completion != self.completion:
            # More offers for the same word must not move the cursor off what the user has chosen.
            chosen = self.offer if self.is_armed and completion[1:] == self.completion[1:] else None
            cursor = completion.offers.index(chosen) if chosen in completion.offers else None
            self.completion, self.is_armed = completion, cursor is not None or not completion.is_whole
            self._label_cells = max((width(offer.label) for offer in completion.offers), default=0)
            self.show(len(completion.offers), cursor or 0)
        if before != (self.count, self.is_armed):
            self.post_message(HintsChanged().set_sender(self))

    def on_rows_clicked(self, event: Rows.Clicked) -> None:
        event.stop()
        self.post_message(self.Picked())

    def step(self, rows: int) -> None:
        self.move_to((self.cursor + (rows if self.is_armed else min(0, rows))) % self.count)
        self.is_armed = True
        self.refresh()
        self.post_message(HintsChanged().set_sender(self))

    def line(self, y: int, cells: int) -> tuple[Sequence[Segment], Style]:
        spans, style = super().line(y, cells)
        if self.is_armed and y + self.top_line == self.cursor:
            return spans, style
        return [span(" "), *spans[1:]], self.app.colours.plain + self.app.colours.code

    def _offer_line(self, row: int, line: int, cells: int) -> Spans:
        offer, colours = self.completion.offers[row], self.app.colours
        label = pad(offer.label, self._label_cells) if offer.remark else offer.label
        return clipped([span(label, colours.primary), span(offer.remark and f"  {offer.remark}", colours.quiet)], cells)
