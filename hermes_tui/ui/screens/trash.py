"""Undeleting, restoring and forgetting the conversations that the user has chosen."""

from collections.abc import Callable, Sequence

from hermes_tui.agent.events import Question
from hermes_tui.api import trash
from hermes_tui.api.archive import Archive
from hermes_tui.api.results import ConversationKey
from hermes_tui.errors import UserError
from hermes_tui.export.mirrors import notes_in_mirrors, remove_from_mirrors
from hermes_tui.text.i18n import _, ngettext, sentences
from hermes_tui.ui.dialogs.ask import QuestionDialog, yes_or_no

Job = Callable[[Sequence[ConversationKey]], str]
"""It blocks, and gives what to tell the user."""
_TITLES_NAMED = 6


def _by_profile(keys: Sequence[ConversationKey]) -> dict[Archive, list[str]]:
    return {archive: [key.id for key in keys if key.archive is archive] for archive in {key.archive for key in keys}}


def _counted(count: int) -> str:
    return ngettext("{n} conversation", "{n} conversations", count)


def undelete(keys: Sequence[ConversationKey]) -> str:
    count = 0
    for archive, ids in _by_profile(keys).items():
        if deleted := sorted(set(ids).intersection(trash.trash_ids(archive))):
            trash.undelete(archive, deleted)
            count += len(deleted)
    if not count:
        raise UserError(_("Nothing of that is in the trash."))
    return _("Out of the trash: {what}.").format(what=_counted(count))


def restore(keys: Sequence[ConversationKey]) -> str:
    """One that cannot be restored costs only itself."""
    count, problems = 0, list[str]()
    for archive, key in keys:
        try:
            is_restored = trash.restore(archive, key)
            if (conversation := archive.family(key).conversation).kept:
                message = _("“{title}” has messages that cannot be put back in their place in Hermes. They stay here.")
                raise UserError(message.format(title=archive.heading(conversation)))
            count += is_restored
        except UserError as error:
            problems.append(str(error))
    done = _("Back in Hermes' database: {what}.").format(what=_counted(count))
    if problems:
        raise UserError("\n".join([*[done] * bool(count), *[*dict.fromkeys(problems)][:_TITLES_NAMED]]))
    return done if count else _("Hermes has all of that already.")


def _with_branches(keys: Sequence[ConversationKey]) -> list[ConversationKey]:
    found = ((archive, trash.branches_of(archive, ids)) for archive, ids in _by_profile(keys).items())
    return [*keys, *(ConversationKey(archive, key) for archive, ids in found for key in ids)]


def forget(keys: Sequence[ConversationKey], *, branches: bool = False, mirrors: bool = False) -> str:
    keys = _with_branches(keys) if branches else keys
    in_agent = any(trash.is_in_agent(archive, key) for archive, key in keys)
    for archive, ids in _by_profile(keys).items():
        if mirrors:
            remove_from_mirrors(archive, ids)
        trash.forget(archive, ids)
    done = _("Forgotten: {what}. It will not be copied or imported again.").format(what=_counted(len(keys)))
    remark = _("Hermes still has it. Delete it there too; whatever is said in it from now on is shown.")
    return sentences(done, remark) if in_agent else done


def titles_of(keys: Sequence[ConversationKey]) -> list[str]:
    named = (
        (key.archive, each)
        for key in keys[:_TITLES_NAMED]
        for each in key.archive.conversations([key.id], with_trash=True)
    )
    return [f"• {archive.heading(each)[:70]}" for archive, each in named] + ["…"] * (len(keys) > _TITLES_NAMED)


def forget_question(keys: Sequence[ConversationKey]) -> Question:
    """An answer names what goes too: `branches`, `mirrors` or both. The call blocks."""
    text = _("Remove {what} from the archive, the notes and the index?").format(what=_counted(len(keys)))
    text = "\n".join([sentences(text, _("This cannot be undone.")), "", *titles_of(keys)])
    every = _with_branches(keys)
    has_branches = len(every) > len(keys)
    has_notes = any(notes_in_mirrors(archive, ids) for archive, ids in _by_profile(every).items())
    choices = [("branches mirrors", _("Forget, with its branches and its notes in mirrors"))] * (
        has_branches and has_notes
    )
    choices += [("branches", _("Forget, with its branches"))] * has_branches
    choices += [("mirrors", _("Forget, with its notes in mirrors"))] * has_notes
    return Question(text, (*choices, ("yes", _("Forget for good")), ("no", _("Cancel"))))


def restore_question(count: int, titles: Sequence[str]) -> QuestionDialog:
    text = _("Put {what} back into Hermes' database?").format(what=_counted(count))
    return yes_or_no(_("Restore"), "\n".join([text, "", *titles]), _("Restore it"), _("Cancel"))
