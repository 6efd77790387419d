"""What the browser's footer offers first, where the user is."""

from hermes_tui.text.i18n import _
from hermes_tui.ui.panes.list.pane import ListPane
from hermes_tui.ui.panes.reader.pane import ReaderPane


def _in_list(listing: ListPane) -> dict[str, str]:
    if listing.shows_trash:
        hints = {
            "read": "",
            "undelete": _("undelete"),
            "restore": _("restore"),
            "forget": _("forget"),
            "mark": _("mark"),
        }
        return hints | {"mark_all": _("mark all")}
    if listing.marked:
        tidying = {"archive": _("archive"), "pin": _("pin"), "tag": _("tag")}
        return {"mark": _("mark"), "export": "", **tidying, "back": _("unmark")}
    if listing.offer:
        return {"read": _("try this"), "search": "", "back": _("clear")}
    hints = {"read": _("runs") if listing.key in listing.results.jobs else "", "search": ""}
    if listing.request.query.has_text:
        hints |= {"next_hit": "", "ranking": _("best first") if listing.request.newest_first else _("newest first")}
    hints |= {"continue": "", "mark": _("mark"), "activity": "", "stats": "", "review": "", "export": "", "lineage": ""}
    hints |= {"sort": _("sort"), "next_tab": _("source"), "related": _("related"), "new_chat": _("new chat")}
    return hints | {"pin": _("pin"), "archive": _("archive"), "palette": _("commands"), "back": _("clear")}


def _in_reader() -> dict[str, str]:
    hints = {"unfold": "", "next_hit": "", "continue": "", "edit": _("edit"), "fork": _("fork"), "copy": ""}
    hints |= {"find": _("find"), "outline": "", "activity": "", "lineage": "", "export": ""}
    return hints | {"tools": _("all calls"), "stats": "", "search": "", "review": "", "palette": _("commands")}


def leading_hints(listing: ListPane, reader: ReaderPane) -> dict[str, str]:
    """Actions by rank. An empty word stands for the one in the table of actions."""
    return _in_list(listing) if listing.takes_keys else _in_reader() if reader.takes_keys else {}
