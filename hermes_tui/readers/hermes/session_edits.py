"""Renaming, pinning and archiving, by Hermes' rules so that Hermes sees them."""

import re
from collections.abc import Mapping

from hermes_tui.errors import UserError
from hermes_tui.readers.hermes.store import Store
from hermes_tui.readers.hermes.transaction import Transaction, writing
from hermes_tui.text.i18n import _

Flags = Mapping[str, Mapping[str, object]]
MAX_TITLE = 100
_TIMEOUT_SECONDS = 15
_PROTECTED_TITLE = "Bot Chat"
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff\ufff9-\ufffc]"
)


def clean_title(title: str) -> str | None:
    cleaned = " ".join(_INVISIBLE.sub("", title).split())
    if len(cleaned) > MAX_TITLE:
        raise UserError(_("A title can have at most {limit} characters.").format(limit=MAX_TITLE))
    return cleaned or None


def free_title(transaction: Transaction, title: str) -> str:
    """Give `title` if no session has it, or else the next free `title #N`."""
    base, number = re.sub(r" #\d+$", "", title)[: MAX_TITLE - 8], 1
    title = title[:MAX_TITLE]
    while transaction.query("SELECT 1 FROM sessions WHERE title = ?", (title,)):
        number += 1
        title = f"{base} #{number}"
    return title


def set_titles(store: Store, titles: dict[str, str | None]) -> None:
    """Give sessions these titles, all or none."""
    with writing(store, _TIMEOUT_SECONDS) as transaction:
        hidden = transaction.schema.column("sessions", "hidden", "0")
        for session_id in titles:
            if not transaction.query("SELECT 1 FROM sessions WHERE id = ?", (session_id,)):
                raise UserError(_("This conversation's record is missing or damaged, so it cannot be renamed."))
            protected = f"SELECT 1 FROM sessions WHERE id = ? AND title = ? AND {hidden}"
            if transaction.query(protected, (session_id, _PROTECTED_TITLE)):
                raise UserError(_("Hermes finds this conversation by its title, so it cannot be renamed."))
            transaction.update_session(session_id, {"title": None})
        for session_id, title in titles.items():
            if transaction.query("SELECT 1 FROM sessions WHERE title = ?", (title,)):
                raise UserError(_("Another conversation is already called “{title}”.").format(title=title))
            transaction.update_session(session_id, {"title": title, "title_source": title and "user"})


def set_flags(store: Store, wanted: Flags) -> Flags:
    """Set columns such as `pinned`, by session, all or none. Returns what they were."""
    before = {}
    with writing(store, _TIMEOUT_SECONDS) as transaction:
        for session_id, flags in wanted.items():
            columns = transaction.schema.select("sessions", " ".join(("title", *flags)))
            for title, *old in transaction.query(f"SELECT {columns} FROM sessions WHERE id = ?", (session_id,)):
                before[session_id] = dict(zip(flags, old, strict=True))
                unchanged = {"hidden"} if title == _PROTECTED_TITLE else set()
                transaction.update_session(session_id, {name: flags[name] for name in flags.keys() - unchanged})
    return before
