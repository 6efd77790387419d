"""Every action, declared once. Bindings, the footer, help, the palette and remapping all come from this table.

An action `x` is bound by `bindings()` on the node that has the method `action_x`. The browser, the reader and the
writer `dispatch` theirs to whichever of their parts has it.
"""

import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from textual.binding import Binding, BindingType
from textual.keys import format_key

from hermes_tui.config.settings import unknown_name, wrong_setting
from hermes_tui.errors import UserError
from hermes_tui.system.folders import settings_file
from hermes_tui.text.i18n import N_, _


class Action(NamedTuple):
    id: str
    keys: str
    label: str
    hint: str = ""
    """Its word in the footer, if it has a place there."""

    def names(self) -> str:
        """Give the other words by which the palette finds it, in English too."""
        return f"{self.id.replace('_', ' ')} {self.label} {self.hint and _(self.hint)}"


ACTIONS: dict[str, tuple[Action, ...]] = {
    "writer": (
        Action("send", "enter", N_("Send"), N_("send")),
        Action("newline", "ctrl+j,shift+enter,alt+enter", N_("New line"), N_("new line")),
        Action("complete_draft", "tab,shift+tab", N_("Complete a path or a command")),
        Action("earlier_input", "up", N_("Show an earlier input")),
        Action("later_input", "down", N_("Show a later input")),
        Action("editor", "ctrl+g", N_("Compose in $EDITOR")),
        Action("engine", "f2", N_("Switch engine"), N_("engine")),
        Action("model", "f3", N_("Choose a model"), N_("model")),
        Action("inspect", "f4", N_("Inspect the next request"), N_("inspect")),
        Action("context", "f5", N_("Compress, hand off, or choose how history is sent"), N_("context")),
        Action("provider", "f6", N_("Enter an endpoint")),
        Action("regenerate", "f7", N_("Answer the last prompt again, in a fork"), N_("regenerate")),
        Action("regenerate_with", "f8", N_("Answer it again with another model")),
    ),
    "search": (
        Action("accept", "enter", N_("Open at the hit"), N_("open")),
        Action("complete", "tab", N_("Complete, or go to the results"), N_("complete")),
        Action("result_down", "down", N_("Next result")),
        Action("result_up", "up", N_("Previous result")),
        Action("ask", "ctrl+g", N_("Ask your model this, and get an answer with sources"), N_("ask")),
        Action("search_meaning", "f9", N_("Turn on recall by meaning")),
        Action("history", "ctrl+r", N_("Earlier searches"), N_("earlier searches")),
    ),
    "list": (
        Action("read", "enter", N_("Read this conversation"), N_("read")),
        Action("next_tab", "right,]", N_("Next source"), N_("source")),
        Action("previous_tab", "left,[", N_("Previous source")),
        Action("cron", "C", N_("Open or close the cron runs")),
        Action("archived", "A", N_("Open or close the archived conversations")),
        Action("sort", "o", N_("Sort by…"), N_("sort")),
        Action("ranking", "b", N_("Put the best or the newest results first")),
        Action("all_profiles", "*", N_("Show all profiles, or only this one")),
        Action("mark", "space", N_("Mark this row"), N_("mark")),
        Action("mark_all", "ctrl+a", N_("Mark all rows, or none"), N_("mark all")),
    ),
    "reader": (
        Action("unfold", "enter,space", N_("Fold or unfold this message"), N_("unfold")),
        Action("raw", "x", N_("Toggle the raw form of this message's tool calls"), N_("raw")),
        Action("picture", "O", N_("Open the picture in the system's viewer")),
        Action("next_message", "J", N_("Next message"), N_("next message")),
        Action("previous_message", "K", N_("Previous message")),
        Action("next_prompt", "]", N_("Next prompt")),
        Action("previous_prompt", "[", N_("Previous prompt")),
        Action("outline", "o", N_("Outline of prompts"), N_("outline")),
        Action("copy", "y,ctrl+c", N_("Copy the selection or this message"), N_("copy")),
        Action("copy_code", "Y", N_("Copy a code block, or a part of a tool call"), N_("copy code")),
        Action("range", "v", N_("Start or cancel a range of messages")),
        Action("fork", "F", N_("Fork from this message"), N_("fork")),
        Action("edit", "E", N_("Edit this prompt and resend it in a fork"), N_("edit")),
    ),
    "browse": (
        Action("search", "/", N_("Search all conversations"), N_("search")),
        Action("next_hit", "n", N_("Next hit"), N_("next hit")),
        Action("previous_hit", "N", N_("Previous hit")),
        Action("find", "f,ctrl+f", N_("Find in this conversation"), N_("find")),
        Action("continue", "c", N_("Continue this conversation"), N_("continue")),
        Action("new_chat", "ctrl+n", N_("Start a new conversation"), N_("new chat")),
        Action("bring_along", "@", N_("Attach this conversation to the next message"), N_("attach")),
        Action("export", "e", N_("Export"), N_("export")),
        Action("lineage", "l", N_("Show the family tree"), N_("tree")),
        Action("related", "m", N_("Show related conversations"), N_("related")),
        Action("meaning", "f9", N_("Turn on recall by meaning")),
        Action("stats", "s", N_("Show tokens and cost"), N_("stats")),
        Action("activity", "d", N_("Show what the agent did: files, commands and failures"), N_("activity")),
        Action("review", "w", N_("Show the week in review"), N_("week")),
        Action("details", "i", N_("Show this conversation's tokens and cost")),
        Action("parent", "<", N_("Go to the parent session")),
        Action("child", ">", N_("Go to the sub-agent or child session")),
        Action("tools", "t", N_("Fold or unfold all tool calls"), N_("all calls")),
        Action("reasoning", "T", N_("Fold or unfold all reasoning")),
        Action("undone", "U", N_("Show or hide undone turns")),
        Action("copy_id", "I", N_("Copy the conversation's id")),
        Action("save_copy", "W", N_("Save the last copied text to a file")),
        Action("rename", "r", N_("Rename")),
        Action("archive", "a", N_("Archive (hide from the list), or unarchive"), N_("archive")),
        Action("pin", "p", N_("Pin or unpin"), N_("pin")),
        Action("tag", "#", N_("Add or remove tags"), N_("tag")),
        Action("undo", "u", N_("Undo the last change")),
        Action("keep", "ctrl+k", N_("Keep history when Hermes deletes it")),
        Action("setup", "S", N_("Copy history also while this app is closed")),
        Action("bring_back", "B", N_("Import history from Hermes' backups")),
        Action("pull", "M", N_("Pull new history from your other machines")),
        Action("trash", "X", N_("Open or close the trash")),
        Action("undelete", "Z", N_("Take out of the trash"), N_("undelete")),
        Action("restore", "ctrl+r", N_("Put back into Hermes' database"), N_("restore")),
        Action("forget", "D,delete", N_("Forget: erase it from hermes-tui for good"), N_("forget")),
        Action("secrets", "!", N_("Find keys and passwords, and scrub one")),
        Action("recover", "R", N_("Resume an interrupted run")),
        Action("open_in_hermes", "H", N_("Quit, and resume this conversation in its own agent")),
        Action("copy_resume", "ctrl+y", N_("Copy the command that resumes this conversation")),
        Action("profile", "P", N_("Switch profile"), N_("profile")),
        Action("layout", "z", N_("Show one pane or two")),
        Action("switch_pane", "tab,shift+tab", N_("Switch between the panes")),
    ),
    "choose": (Action("choose", "enter", N_("Choose, or open this row"), N_("choose")),),
    "stats": (
        Action("next_view", "right,],tab", N_("Next view"), N_("view")),
        Action("previous_view", "left,[,shift+tab", N_("Previous view")),
        Action("measure", "m", N_("Chart cost or tokens"), N_("cost/tokens")),
        Action("stack", "c", N_("Stack the bars by model or by source"), N_("model/source")),
        Action("scope", "s", N_("Cover the profile, the search or the conversation"), N_("scope")),
        Action("estimate", "e", N_("Estimate the cost of sessions that have no price"), N_("estimate")),
    ),
    "activity": (
        Action("next_activity", "right,],tab", N_("Next view"), N_("view")),
        Action("previous_activity", "left,[,shift+tab", N_("Previous view")),
        Action("activity_scope", "s", N_("Cover the profile, the search or the conversation"), N_("scope")),
        Action("copy_call", "y", N_("Copy the command, the diff or the written file"), N_("copy")),
        Action("preview_down", "J,space", N_("Scroll the details down"), N_("scroll details")),
        Action("preview_up", "K", N_("Scroll the details up")),
    ),
    "review": (
        Action("earlier_period", "left,[", N_("Previous period"), N_("earlier")),
        Action("later_period", "right,]", N_("Next period"), N_("later")),
        Action("next_section", "tab", N_("Next section"), N_("section")),
        Action("period_length", "m", N_("Review a week or a month"), N_("week/month")),
        Action("export_review", "e", N_("Export the review as Markdown"), N_("export")),
        Action("copy_review", "y", N_("Copy the review as Markdown"), N_("copy")),
    ),
    "lineage": (
        Action("to_parent", "left,h,<", N_("Go to the parent session"), N_("parent")),
        Action("to_child", "right,l,>", N_("Go to the sub-agent or child session"), N_("child")),
    ),
    "form": (
        Action("next_value", "space,right", N_("Next value"), N_("change")),
        Action("previous_value", "left", N_("Previous value")),
    ),
    "secrets": (
        Action("scrub", "D,delete", N_("Scrub: remove this secret from hermes-tui's files"), N_("scrub")),
        Action("false_alarm", "x", N_("Dismiss this as a false alarm, or list it again"), N_("dismiss")),
        Action("dismissed", "a", N_("Show or hide the dismissed ones"), N_("show dismissed")),
    ),
    "move": (
        Action("down", "j,down", N_("Down")),
        Action("up", "k,up", N_("Up")),
        Action("page_down", "pagedown,ctrl+d", N_("Page down")),
        Action("page_up", "pageup,ctrl+u", N_("Page up")),
        Action("top", "g,home", N_("To the start")),
        Action("bottom", "G,end", N_("To the end")),
    ),
    "run": (
        Action("leave_writer", "tab,shift+tab", N_("Go to the reader; a run goes on")),
        Action("to_reader", "ctrl+o", N_("Go to the reader, also from a draft")),
    ),
    "page": (Action("help", "?", N_("Help"), N_("help")), Action("quit", "q", N_("Close this screen, or quit"))),
    "global": (
        Action("back", "escape", N_("Go back, or cancel the run"), N_("back")),
        Action("palette", "ctrl+p", N_("Find any action by its name")),
        Action("help_anywhere", "f1", N_("Help")),
        Action("theme", "ctrl+t", N_("Choose a theme")),
        Action("quit_now", "ctrl+q,ctrl+c", N_("Quit")),
    ),
}
"""By scope, the innermost first. A widget or a screen binds a whole scope."""
Movement = Literal["down", "up", "page_down", "page_up", "top", "bottom"]
SCOPE_OF = {action.id: scope for scope, actions in ACTIONS.items() for action in actions}
ACTION_BY_ID = {action.id: action for actions in ACTIONS.values() for action in actions}
_DEFAULTS = {name: action.keys.split(",") for name, action in ACTION_BY_ID.items()}
_CALLS = {"move": "move({!r})", **dict.fromkeys(("browse", "reader", "writer"), "dispatch({!r})")}
"""The scopes whose actions all go through one method."""
_NEARLY_EVERYWHERE = {"move", "page", "global"}
_TOGETHER = [{"browse", "list"}, {"browse", "reader"}, {"run", "writer"}]
_TOGETHER += [{"choose", other} for other in ("stats", "activity", "review", "secrets", "lineage", "form", "run")]
_KEY = re.compile(
    r"((ctrl|shift|alt|super)\+)*(.|f[1-9]\d?|escape|enter|tab|space|backspace|insert|delete|home|end|pageup|pagedown"
    r"|left|right|up|down|slash|backslash|minus|plus|underscore|comma|[a-z]+(_[a-z]+)+)"
)
_SHOWN_AS = {"escape": "Esc", "enter": "Enter", "pagedown": "PgDn", "pageup": "PgUp", "space": "Space", "tab": "Tab"}


def bindings(scope: str, *only: str, priority: bool = True) -> list[BindingType]:
    """Bind a scope's actions. Without priority, a key bubbles up from the focus and is overtaken by those after it."""
    return [
        Binding(each.keys, _CALLS.get(scope, "{}").format(each.id), id=each.id, priority=priority)
        for each in ACTIONS[scope]
        if each.id in only or not only
    ]


async def dispatch(parts: Iterable[object], action: str, *arguments: object) -> bool:
    """Run an action on the first of these parts that has a method for it. Return whether one had."""
    method = next(filter(None, (getattr(part, f"action_{action}", None) for part in parts)), None)
    if method and inspect.isawaitable(result := method(*arguments)):
        await result
    return method is not None


def hints_of(*action_ids: str) -> dict[str, str]:
    return {name: _(ACTION_BY_ID[name].hint) for name in action_ids}


def lines_moved(movement: Movement, page: int, whole: int) -> int:
    return {"down": 1, "up": -1, "page_down": page, "page_up": -page, "top": -whole, "bottom": whole}[movement]


def key_name(key: str, *, short: bool) -> str:
    """Write a key as `Ctrl+N` and `Enter`, or where room is short as `^n` and `⏎`."""
    *modifiers, last = key.split("+") if len(key) > 1 else [key]
    shown = _SHOWN_AS.get(last) or (last if len(last) == 1 else format_key(last).capitalize())
    name = "".join(f"{each.capitalize()}+" for each in modifiers)
    if short:
        return name.replace("Ctrl+", "^") + shown.replace("Enter", "⏎")
    return name + (shown.upper() if modifiers and len(shown) == 1 else shown)


def _keys_in(action_id: str, written: str) -> list[str]:
    keys = [key.strip() for key in written.split(",") if key.strip()]
    keys = ["," if key == "comma" else key if len(key) == 1 else key.lower() for key in keys]
    for key in keys:
        if len(key) > 1 and not _KEY.fullmatch(key):
            raise wrong_setting(f"keys.{action_id}", _("keys such as x, ctrl+x, f5 or pagedown"))
    return keys


def _compete(one: str, other: str) -> bool:
    """Whether two actions can be on offer at the same time."""
    scopes = {SCOPE_OF[one], SCOPE_OF[other]}
    return len(scopes) == 1 or scopes in _TOGETHER or not scopes.isdisjoint(_NEARLY_EVERYWHERE)


class Keymap:
    """The keys of each action. One that the user gives to an action is taken from those that would compete for it."""

    def __init__(self, remapped: Mapping[str, str]) -> None:
        for name in remapped.keys() - SCOPE_OF.keys():
            raise unknown_name(name, SCOPE_OF, "keys.")
        chosen = {name: _keys_in(name, keys) for name, keys in remapped.items()}
        self._keys = _DEFAULTS | chosen
        for name, keys in chosen.items():
            for other in self._keys.keys() - {name}:
                # Two actions that have a key by default take turns with it, also when the user adds another key.
                contested = set(keys) - (set(_DEFAULTS[name]) & set(_DEFAULTS[other]))
                shared = [key for key in self._keys[other] if key in contested and _compete(name, other)]
                if shared and other in chosen:
                    message = _("{path}: “{key}” is given to both {one} and {other}.")
                    raise UserError(message.format(path=settings_file(), key=shared[0], one=name, other=other))
                if other not in chosen:
                    self._keys[other] = [key for key in self._keys[other] if key not in shared]

    def changes(self) -> dict[str, str]:
        """Give what `App.set_keymap` takes. An action with no key gets a made-up one, and so stays in the palette."""
        return {
            name: ",".join("comma" if key == "," else key for key in keys) or f"no_key_for_{name}"
            for name, keys in self._keys.items()
            if keys != _DEFAULTS[name]
        }

    def shown(self, action_id: str, *, short: bool = False) -> str:
        """Name an action's first key, or the palette's if it has none."""
        return " ".join(key_name(key, short=short) for key in (self._keys[action_id] or self._keys["palette"])[:1])

    def all_shown(self, action_id: str) -> str:
        return " ".join(key_name(key, short=False) for key in self._keys[action_id])
