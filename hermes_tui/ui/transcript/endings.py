"""What follows the stored messages in the reader: the reply that is streaming in, or a recovery check."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from hermes_tui.model.labels import speaker
from hermes_tui.model.payload import gist
from hermes_tui.model.records import Message, ToolCall
from hermes_tui.model.transcript import Entry
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line
from hermes_tui.ui.colours import Colours
from hermes_tui.ui.spans import span
from hermes_tui.ui.transcript.composer import Composer
from hermes_tui.ui.transcript.pieces import GAP, Piece, one_row, paragraph, rule

if TYPE_CHECKING:
    from hermes_tui.agent.recovery import Recovery
    from hermes_tui.ui.run_state import RunState

_THOUGHT_SHOWN = 400
_CALLS_SHOWN = 8


class RecoveryOffer(NamedTuple):
    recovery: "Recovery"
    key: str
    """The one that resumes the run."""


Ending: TypeAlias = "RunState | RecoveryOffer | None"


def streaming(
    run: "RunState", groups: Sequence[Sequence[Entry]], composer: Composer, colours: Colours, *, ends_in_call: bool
) -> Iterator[Piece]:
    """`ends_in_call` says that the last stored message has a call with no result yet, which has a line of its own."""
    has_prompt = any(group[0].role == "user" and group[0].id > (run.highest_id or 0) for group in groups[-200:])
    if run.request.text and not has_prompt:
        prompt = Message(0, "user", "message", run.request.text, None)
        yield from (GAP, *composer.message(prompt))
    reply = Message(0, "assistant", "message", "\n\n".join(filter(None, (run.stored_text, run.text))), None)
    continues = has_prompt and groups[-1][0].role == "assistant"
    yield from [GAP] if continues else [GAP, composer.heading(reply)]
    if run.reasoning and not run.text:
        yield paragraph(one_line(run.reasoning[-_THOUGHT_SHOWN:]), colours.quiet)
    yield from composer.body(reply)
    if run.waiting:
        yield one_row([span(f"… {run.waiting.text}", colours.accent)])
        yield from (one_row([span(f"  {one_line(goal)}", colours.quiet)]) for goal in run.waiting.goals)
    is_shown_above = run.status_is_call and ends_in_call and groups[-1][0].id > (run.highest_id or 0)
    if (run.status or not run.waiting) and not is_shown_above:
        yield one_row([span(one_line(f"… {run.status}"), colours.accent)])


def call_name(call: ToolCall) -> str:
    return one_line(f"{call.name} {gist(call.arguments)}", 100)


def recovery_check(offer: RecoveryOffer, colours: Colours) -> Iterator[Piece]:
    recovery, key = offer
    last = recovery.last_confirmed
    yield from (GAP, rule(_("This run did not finish"), colours.warning))
    yield from [paragraph(recovery.reason, colours.warning)] if recovery.reason else []
    yield paragraph(_("It would continue in the session {id}.").format(id=recovery.session), colours.quiet)
    confirmed = _("Last confirmed: {who}, {when}").format(who=speaker(last), when=local_time(last.timestamp))
    yield paragraph(confirmed, colours.quiet)
    for title, calls, style in (
        (_("Done"), [use.call for use in recovery.done if use.call], colours.good),
        (_("Requested, with no result"), recovery.open_calls, colours.warning),
        (_("Cancelled or skipped"), recovery.given_up, colours.quiet),
        (_("To be fetched again"), recovery.to_fetch_again, colours.quiet),
    ):
        names = ["…"] * (len(calls) > _CALLS_SHOWN) + [call_name(call) for call in calls[-_CALLS_SHOWN:]]
        yield from (one_row([span(f"{title}: ", style), span(name)]) for name in names)
    yield paragraph(
        _("{key} resumes from here, and asks before it runs anything again.").format(key=key), colours.primary
    )
