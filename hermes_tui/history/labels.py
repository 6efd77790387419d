"""What the reader, the commands and the exports call things."""

from hermes_tui.history.records import Link, Message
from hermes_tui.text.i18n import N_, _
from hermes_tui.text.safe import one_line

_REMARKS = {
    "steer": N_("typed in mid-turn"),
    "observed": N_("overheard"),
    "queued": N_("queued"),
    "cut_off": N_("cut off"),
    "failed": N_("failed"),
}
_LINKS = {
    Link.COMPRESSION: N_("continuation"),
    Link.BRANCH: N_("branch"),
    Link.SUBAGENT: N_("sub-agent"),
    Link.RESET: N_("reset"),
}


def speaker(message: Message | None) -> str:
    if message is None or message.role == "tool":
        return _("Tool")
    if message.kind == "summary":
        return _("Summary")
    name = _("Notice") if message.kind == "notice" else _("You") if message.role == "user" else "Hermes"
    if message.label in _REMARKS:
        return f"{name} ({_(_REMARKS[message.label])})"
    return f"{name} ({one_line(message.label, 40)})" if message.label else name


def link_name(link: Link | None) -> str:
    return _(_LINKS[link]) if link else _("start")
