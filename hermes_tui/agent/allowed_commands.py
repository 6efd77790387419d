"""Lets the user allow every command that starts in one way, such as `git status`, for a conversation."""

import json
import os
import re
import shlex
from dataclasses import dataclass, replace

from hermes_tui.agent.events import Event, Host, Located, Notice, Question
from hermes_tui.api.archive import Archive
from hermes_tui.errors import UserError
from hermes_tui.system.log import suppress_and_log
from hermes_tui.text.i18n import _

# They count inside quotes too: bash, cmd.exe and Hermes' wrapper do not agree on what a quote protects.
_SHELL_SYNTAX = frozenset(";&|<>()`$\\{}!#" + ("%^" if os.name == "nt" else ""))
_PLAIN_WORD = re.compile(r"[\w./+:-]+", re.ASCII)
_SUBCOMMAND = re.compile(r"[a-z][a-z0-9:_-]*")
# With these, what follows the prefix would itself be a program, or would say what to destroy.
_NEVER_A_PREFIX = re.compile(
    r"(a|ba|c|da|fi|k|tc|z)?sh|cmd|pwsh|powershell|wsl|py|pythonw?|pypy|node|deno|perl|ruby|php|lua|osascript|[gmn]?awk|"
    r"sed|find|fd|xargs|parallel|env|sudo|doas|su|pkexec|runuser|eval|exec|source|command|builtin|trap|coproc|time|"
    r"timeout|watch|nice|ionice|nohup|setsid|stdbuf|flock|chroot|unshare|nsenter|strace|script|busybox|ssh|tmux|screen|"
    r"npx|bunx|uvx|dlx|start|open|rm|rmdir|del|shred|dd|mv|cp|ln|tee|truncate|rsync|chmod|chown|mkfs.*|p?kill|killall|"
    r"if|for|while|until|case|select|function|",
    re.IGNORECASE,
)
# These mean nothing until a further word says what to do.
_NEEDS_A_SUBCOMMAND = re.compile(
    r"git|hg|svn|jj|gh|glab|npm|pnpm|yarn|bun|uv|pipx?|poetry|pdm|conda|cargo|go|dotnet|bundle|gem|docker|podman|"
    r"kubectl|helm|terraform|aws|gcloud|az|apt|apt-get|dnf|brew|systemctl|hermes|hermes-tui"
)
_GROUPS = frozenset({"run", "x", "compose", "container", "image", "volume", "tool", "pip", "stash", "remote"})
_GROUPS |= {"submodule", "bisect", "worktree"}
_GROUPED_THROUGHOUT = ("gh", "glab", "aws", "gcloud", "az")


def _words(command: str) -> list[str]:
    """Split a command that is one program with literal arguments. Any other gives no words."""
    if command.isprintable() and _SHELL_SYNTAX.isdisjoint(command):
        with suppress_and_log(ValueError):
            return shlex.split(command)
    return []


def _name(word: str) -> str:
    return re.sub(r"[\d.]*(\.exe)?$", "", os.path.basename(word).lower())


def prefix_of(command: str) -> list[str]:
    """Give the words that say what a command does, or none if allowing them would allow anything."""
    words = _words(command)
    if not words:
        return []
    program = _name(words[0])
    if program in ("python", "py") and words[1:2] == ["-m"] and len(words) > 2:
        inner = prefix_of(shlex.join(words[2:]))
        return [*words[:2], *inner] if inner and _PLAIN_WORD.fullmatch(words[0]) else []
    length = 1
    if _NEEDS_A_SUBCOMMAND.fullmatch(program):
        length = 3 if program in _GROUPED_THROUGHOUT else 2
        while length <= len(words) and words[length - 1] in _GROUPS:
            length += 1
    prefix = words[:length]
    if len(prefix) < length or not (_PLAIN_WORD.fullmatch(words[0]) and all(map(_SUBCOMMAND.fullmatch, prefix[1:]))):
        return []
    is_too_wide = _NEVER_A_PREFIX.fullmatch(program) or (length > 2 and _NEVER_A_PREFIX.fullmatch(_name(prefix[-1])))
    return [] if is_too_wide or not {"exec", "dlx", "foreach"}.isdisjoint(prefix) else prefix


@dataclass(frozen=True)
class CommandQuestion(Question):
    """Asks to run a command. Its detail is the whole command, and the answer `once` runs it."""

    place: str = ""
    """Where the command runs. A prefix holds only there."""


class AllowingPrefixes:
    """Wraps a host: offers the prefix with each command, and says yes where an allowed prefix covers it."""

    def __init__(self, host: Host, archive: Archive) -> None:
        self._host = host
        self._notes = archive.notes
        self._conversation = ""

    def emit(self, event: Event) -> None:
        if isinstance(event, Located):
            self._conversation = event.conversation
        self._host.emit(event)

    async def ask(self, question: Question) -> str | None:
        if not (isinstance(question, CommandQuestion) and self._conversation and (words := prefix_of(question.detail))):
            return await self._host.ask(question)
        subject = json.dumps(["prefix", question.place, words])
        if subject in self._notes.approvals(self._conversation):
            return "once"
        offer = ("prefix", _("Allow “{prefix} …” for this conversation").format(prefix=" ".join(words)))
        answer = await self._host.ask(replace(question, choices=(*question.choices[:-1], offer, question.choices[-1])))
        if answer != "prefix":
            return answer
        try:
            self._notes.approve(self._conversation, [subject])
        except UserError as error:
            self._host.emit(Notice(str(error)))
        return "once"
