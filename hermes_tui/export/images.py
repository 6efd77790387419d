"""Stored images, as files."""

import base64
import binascii
import re

from hermes_tui.system.log import handled

_INLINE = re.compile(r"data:image/(png|jpeg|jpg|gif|webp|avif|bmp);base64,([A-Za-z0-9+/=\s]+)")


def inline_image(url: str) -> tuple[str, bytes] | None:
    """The type and bytes of a raster image in a data URL. SVG is left out: it can hold scripts."""
    found = _INLINE.fullmatch(url)
    try:
        return found and (found[1], base64.b64decode(found[2] + "=="))
    except binascii.Error as error:
        handled(error)
        return None
