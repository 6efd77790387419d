"""Reading the picture that a message names. A message can name any file, so only what is a picture gets out."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from hermes_tui.api.archive import Archive, Family
from hermes_tui.errors import UserError
from hermes_tui.model.pictures import has_picture_suffix, inline_picture, picture_name, picture_type
from hermes_tui.text.figures import megabytes
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

LARGEST_PICTURE = 100_000_000


def viewable_picture(archive: Archive, family: Family, address: str) -> tuple[bytes, str]:
    """Return a stored picture, with the suffix that its bytes call for: the system chooses the viewer by that.

    Nothing is fetched, because an address in a message can be anyone's.
    """
    if re.match(r"https?://", address, re.IGNORECASE):
        raise UserError(_("Only this picture's address is stored: {address}").format(address=one_line(address)))
    if address.startswith("data:"):
        picture = inline[1] if (inline := inline_picture(address)) else b""
    else:
        picture = read_picture(archive, family, address.removeprefix("file://"))
    if (kind := picture_type(picture)) is None:
        raise UserError(_("That is not a picture, so it is not opened."))
    return picture, f".{kind.replace('jpeg', 'jpg')}"


def _kept_copies(archive: Archive, family: Family, path: str) -> Iterator[Path]:
    copies = archive.records.pictures(family.lineage.sessions)
    return (copy for relative, copy in copies.items() if path.replace("\\", "/").endswith(f"/{relative}"))


def _on_this_machine(path: str, folder: str | None) -> Iterator[Path]:
    path = path[1:] if os.name == "nt" and re.match("/[A-Za-z]:", path) else path  # From file:///C:/…
    whole = os.path.join(folder or "", os.path.expanduser(path) if path.startswith("~/") else path)
    # Merely looking at a network path makes Windows sign in to that host.
    if re.match(r"[A-Za-z]:[\\/]" if os.name == "nt" else r"/(?![\\/])", whole):
        yield Path(whole)


def read_picture(archive: Archive, family: Family, path: str) -> bytes:
    """Read the file if it is still there, or else the copy that was kept."""
    name = one_line(picture_name(path))
    for candidate in (*_on_this_machine(path, family.conversation.cwd), *_kept_copies(archive, family, path)):
        try:
            if os.path.exists(candidate):
                return _read(candidate.resolve(), name)
        except OSError as error:
            raise UserError(_("Cannot read {path}: {reason}.").format(path=name, reason=error.strerror)) from error
    raise UserError(_("The picture {name} is not on this machine, and no copy was kept.").format(name=name))


def _read(file: Path, name: str) -> bytes:
    # A link may lead to a pipe, or to a database, whose locks would go if it were opened.
    if not (has_picture_suffix(file.name) and file.is_file()):
        raise UserError(_("That is not a picture, so it is not opened."))
    if file.stat().st_size > LARGEST_PICTURE:
        raise UserError(_("{name} is larger than {size}.").format(name=name, size=megabytes(LARGEST_PICTURE)))
    return file.read_bytes()
