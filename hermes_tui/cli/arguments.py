"""Arguments that several commands take."""

from argparse import ArgumentParser, ArgumentTypeError

from hermes_tui.text.i18n import _


def session_help() -> str:
    return _("an id, the start of an id, or a title")


def whole_number(text: str) -> int:
    if not text.isdecimal() or len(text) > 15:
        raise ArgumentTypeError(_("a number, zero or more"))
    return int(text)


def add_listing_options(command: ArgumentParser, limit: int = 50, about: str = "") -> None:
    about = about or _("the most conversations; 0 for all")
    command.add_argument("--limit", type=whole_number, default=limit, metavar="N", help=about)
    command.add_argument("--json", action="store_true", help=_("print JSON"))


def add_all_profiles(command: ArgumentParser) -> None:
    command.add_argument("--all-profiles", action="store_true", help=_("cover every profile"))
