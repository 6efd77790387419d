"""What the reader, the commands and the exports call things."""

from typing import TYPE_CHECKING

from hermes_tui.model.records import Conversation, Link, Message, Session
from hermes_tui.model.usage import SHARED_OUT, Usage
from hermes_tui.text.figures import compact, dollars
from hermes_tui.text.i18n import N_, _, ngettext
from hermes_tui.text.safe import one_line

if TYPE_CHECKING:
    from hermes_tui.model.calls import LargeResult, TurnCost

_REMARKS = {
    "steer": N_("typed in mid-turn"),
    "shell": N_("in the shell"),
    "observed": N_("overheard"),
    "queued": N_("queued"),
    "cut_off": N_("cut off"),
    "interrupted": N_("interrupted"),
    "failed": N_("failed"),
    "failed_turn": N_("failed"),
    "auto_continue": N_("continued automatically"),
    "async_delegation_complete": N_("sub-agent"),
    "process_complete": N_("background process"),
    "model_switch": N_("model"),
}
USAGE_DROPPED_FIRST = (4, 3, 5, 2, 1, 0)
"""The columns of `usage_cells` that go first when there is no room."""
_LINKS = {
    Link.COMPRESSION: N_("continuation"),
    Link.BRANCH: N_("fork"),
    Link.SUBAGENT: N_("sub-agent"),
    Link.RESET: N_("reset"),
}


def speaker(message: Message | None) -> str:
    if message is None or message.role == "tool":
        return _("Tool")
    if message.kind == "summary":
        return _("Summary")
    name = _("Notice") if message.kind == "notice" else _("You") if message.role == "user" else message.author
    if message.label in _REMARKS:
        return f"{name} ({_(_REMARKS[message.label])})"
    return f"{name} ({one_line(message.label, 40)})" if message.label else name


def link_name(link: Link | None) -> str:
    return _(_LINKS[link]) if link else _("start")


def usage_header() -> list[str]:
    return [_("Input"), _("Output"), _("Cache read"), _("Cache write"), _("Reasoning"), _("API calls"), _("Cost")]


def usage_cells(usage: Usage) -> list[str]:
    return [*map(compact, usage.counts), usage.cost_label]


def shared_out_note() -> str:
    return _("{mark} shared out by estimate, where no log has the calls").format(mark=SHARED_OUT)


def result_label(result: "LargeResult") -> str:
    return " ".join(filter(None, (f"{compact(result.size)}B", one_line(result.tool, 40), result.target)))


def turn_events(turn: "TurnCost") -> list[str]:
    events = [_("compressed")] if turn.compressions else []
    misses = ngettext("{n} cache miss", "{n} cache misses", turn.cache_misses)
    return events + [misses] * bool(turn.cache_misses)


def turn_remarks(turn: "TurnCost") -> str:
    return " · ".join([*turn_events(turn), *map(result_label, turn.results[:1])])


def cost_breakdown(usage: Usage, our_estimate: float | None = None) -> str:
    parts = [_("actual {amount}").format(amount=dollars(usage.actual))] if usage.actual else []
    parts += [_("estimated {amount}").format(amount=dollars(usage.estimated))] if usage.estimated else []
    parts += [_("{n} included in a subscription").format(n=usage.included)] if usage.included else []
    parts += [ngettext("{n} session unpriced", "{n} sessions unpriced", usage.unpriced)] if usage.unpriced else []
    if our_estimate is not None:
        parts.append(_("our estimate for those {amount}").format(amount=dollars(our_estimate)))
    if usage.cache_hit_rate is not None:
        parts.append(_("cache hits {rate}").format(rate=f"{usage.cache_hit_rate:.0%}"))
    return " · ".join(parts)


def whereabouts(conversation: Conversation | Session) -> str:
    """Say where it is, if the agent no longer has all of it."""
    return _("in the trash") if conversation.deleted else _("only here") if conversation.kept else ""
