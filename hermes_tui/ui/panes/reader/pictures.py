"""From a picture's stored address to the system's viewer."""

import re

from hermes_tui.api.archive import Archive, Family
from hermes_tui.api.pictures import read_picture, suffix_for
from hermes_tui.errors import UserError
from hermes_tui.export.images import inline_image
from hermes_tui.system.viewer import show_picture
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line


def open_picture(archive: Archive, family: Family, address: str) -> None:
    """Show a stored picture, which blocks. Nothing is fetched: an address in a message can be anyone's."""
    if re.match(r"https?://", address, re.IGNORECASE):
        raise UserError(_("Only this picture's address is stored: {address}").format(address=one_line(address)))
    if address.startswith("data:"):
        picture = inline[1] if (inline := inline_image(address)) else b""
    else:
        picture = read_picture(archive, family, address.removeprefix("file://"))
    show_picture(picture, suffix_for(picture))
