"""Attachments, as Hermes takes them: text inside the prompt, and pictures as files."""

import base64
import mimetypes
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hermes_tui.agent.hermes.session import OpenSession
from hermes_tui.agent.request import MAX_ATTACHMENTS
from hermes_tui.api.append import Appender
from hermes_tui.api.archive import Archive
from hermes_tui.model.attached import JOINER, Attachment, prompt_content, taken_apart
from hermes_tui.model.content import content_with_pictures
from hermes_tui.system.folders import cannot_write

_ROWS_READ = 1000
_HERMES_REFERENCE = re.compile(r"(?<![\w/])@(?=(?:diff|staged)\b|(?:file|folder|git|url):)")


def prompt_text(words: str, attachments: Sequence[Attachment]) -> str:
    """Hermes would follow a reference in quoted text too, and then squeezes the white space of the whole prompt."""
    blocks = [each for each in attachments if each.block]
    return _HERMES_REFERENCE.sub(f"@{JOINER}", prompt_content(words, blocks)) if blocks else words


def _file_for(session: OpenSession, picture: Attachment) -> str:
    """Its own file if Hermes can take that: it goes by the name's ending, and parses the path as a shell would."""
    kind, _marker, data = picture.image.removeprefix("data:").partition(";base64,")
    if re.fullmatch(r"[\w./:\\-]+", picture.path) and mimetypes.guess_type(picture.path)[0] == kind:
        return picture.path
    try:
        session.pictures = session.pictures or tempfile.TemporaryDirectory(prefix="hermes-tui-")
        ending = "." + re.sub(r"\W", "", kind.removeprefix("image/"))
        with tempfile.NamedTemporaryFile(suffix=ending, dir=session.pictures.name, delete=False) as file:
            file.write(base64.b64decode(data))
    except (OSError, ValueError) as error:
        raise cannot_write(Path(tempfile.gettempdir()), error) from error
    return file.name


def pictures_hermes_lacks(archive: Archive, session: OpenSession) -> list[Attachment]:
    """Those that we stored beside their rows, where Hermes does not look, since it last answered for us."""
    runs = archive.notes.runs_of(session.conversation)
    seen = max((run.after_id for run in runs if run.engine == "hermes" and run.outcome == "delivered"), default=0)
    rows = Appender(archive).live_rows(session.stored_id, last=_ROWS_READ)
    new = (row for row in rows if row.id > seen and row.role == "user")
    contents = (content for row in new if (content := content_with_pictures(row)) != row.content)
    return [each for content in contents for each in taken_apart(content)[1] if each.image][-MAX_ATTACHMENTS:]


async def attach_pictures(session: OpenSession, attachments: Sequence[Attachment]) -> None:
    """They go with the session's next turn."""
    for path in [_file_for(session, each) for each in attachments if each.image]:
        await session.gateway.call("image.attach", session_id=session.live_id, path=path)
