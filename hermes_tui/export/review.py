"""A review in words, for the screen and as Markdown."""

from collections.abc import Iterator, Mapping
from datetime import date
from pathlib import Path

from hermes_tui.api.across import maskings_for
from hermes_tui.api.activity import FileActivity
from hermes_tui.api.archive import PREVIEW_LENGTH, Archive
from hermes_tui.api.masking import Masking
from hermes_tui.api.results import ConversationKey
from hermes_tui.api.review import MOST_FAILURES, Review, ReviewDay
from hermes_tui.export.files import digest_of, staged
from hermes_tui.export.markdown import code_span, plain
from hermes_tui.model.activity import LooseEnds, outcome_label
from hermes_tui.system.folders import cannot_write, make_private_folder
from hermes_tui.text.figures import local_time
from hermes_tui.text.i18n import N_, _, ngettext
from hermes_tui.text.safe import one_line

_WEEKDAYS = (N_("Monday"), N_("Tuesday"), N_("Wednesday"), N_("Thursday"), N_("Friday"), N_("Saturday"), N_("Sunday"))
_LONGEST_TARGET = 300


def day_name(day: date) -> str:
    return f"{_(_WEEKDAYS[day.weekday()])} {day}"


def changes_label(file: FileActivity) -> str:
    return ngettext("{n} change", "{n} changes", file.changes)


def runs_label(day: ReviewDay) -> str:
    return ngettext("{n} automated run", "{n} automated runs", day.automated_runs)


def loose_ends_label(ends: LooseEnds) -> str:
    todos = ngettext("{n} open to-do", "{n} open to-dos", ends.open_todos)
    return ", ".join([_("no final reply")] * ends.unanswered + [todos] * bool(ends.open_todos))


def more_failures_note() -> str:
    return _("Only the latest {n} are listed.").format(n=MOST_FAILURES)


def estimate_note() -> str:
    return _("≈ marks a cost that was shared out over time by estimate.")


def summary(review: Review) -> list[str]:
    failed = ngettext("{n} call failed", "{n} calls failed", len(review.failures))
    return [
        ngettext("{n} conversation", "{n} conversations", len(review.conversations)),
        review.spent.cost_label,
        ngettext("{n} file changed", "{n} files changed", len(review.changed)),
        f">{failed}" if review.has_more_failures else failed,
        ngettext("{n} unfinished", "{n} unfinished", len(review.unfinished)),
    ]


def review_markdown(review: Review, *, redact: bool = True) -> str:
    maskings = maskings_for(review.archives, on=redact)
    for key, conversation in review.conversations.items():
        maskings[key.archive].learn(conversation)
    return "".join(_markdown(review, maskings))


def _markdown(review: Review, maskings: Mapping[Archive, Masking]) -> Iterator[str]:
    def code(text: str) -> str:
        return code_span(one_line(maskings[review.archives[0]].target(text), _LONGEST_TARGET) or "?")

    def title(key: ConversationKey, job: str = "") -> str:
        # Not the review's own heading, which was cut before it could be masked.
        masking, is_known = maskings[key.archive], key in review.headings and not job
        whole = masking.heading(review.conversations[key]) if is_known else masking.text(job or key.id)
        # In bold, so that a title cannot start a list or a heading of its own.
        return f"**{plain(one_line(whole, PREVIEW_LENGTH) or _('(empty)'))}**"

    yield f"# {_('Review')}: {review.period.label}\n\n{plain(' · '.join(summary(review)))}\n"
    if review.spent.apportioned:
        yield f"\n{estimate_note()}\n"
    for day in review.days:
        yield f"\n## {day_name(day.day)}{f' · {plain(day.spent.cost_label)}' if day.spent else ''}\n\n"
        yield from (f"- {title(key)} · {plain(one_line(review.origin(key)))} · {code(key.id)}\n" for key in day.chats)
        yield f"- {runs_label(day)}\n" if day.automated_runs else ""
    if review.changed:
        yield f"\n## {_('Changed')}\n\n"
        yield from (f"- {code(file.path)} · {changes_label(file)}\n" for file in review.changed)
    if review.failures:
        yield f"\n## {_('Failed')}\n\n"
        for found, entry in review.failures:
            what = f"{plain(one_line(entry.tool))} {code(entry.target)} · {outcome_label(entry)}"
            yield f"- {local_time(found.place.time)} · {what} · {title(found.key)}\n"
        yield f"\n{more_failures_note()}\n" if review.has_more_failures else ""
    if review.unfinished:
        yield f"\n## {_('Unfinished')}\n\n"
        yield from (f"- {title(key)} · {loose_ends_label(ends)}\n" for key, ends in review.unfinished.items())
    if review.costliest:
        yield f"\n## {_('Costliest')}\n\n"
        for key, group in review.costliest:
            yield f"- {title(key, group.name and group.label)} · {plain(group.cost_label)}\n"


def write_review(review: Review, folder: Path) -> Path:
    """Write a review into the folder, but never over another file, which the user may have added to."""
    stem = f"review-{review.period.first}-{review.period.last}"
    try:
        with staged(make_private_folder(folder), [review_markdown(review).encode()]) as temporary:
            path, number = folder / f"{stem}.md", 1
            while path.exists() and digest_of(path) != digest_of(temporary):
                path = folder / f"{stem}-{(number := number + 1)}.md"
            return temporary.replace(path)
    except OSError as error:
        raise cannot_write(folder, error) from error
