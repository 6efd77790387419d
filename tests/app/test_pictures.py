import base64
import os
import sys
from pathlib import Path

import pytest

from hermes_tui.api.reading import viewable_picture
from hermes_tui.errors import UserError
from hermes_tui.system.desktop import show_picture
from tests.app.driver import running
from tests.keeping.hermes import keep

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the viewer is a stand-in for xdg-open")
PNG = b"\x89PNG\r\n\x1a\n" + b"pixels" * 9


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """The files that the viewer was given."""
    log, program = tmp_path / "opened", tmp_path / "bin" / "xdg-open"
    program.parent.mkdir(exist_ok=True)
    program.write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" >> "{log}"\n')
    program.chmod(0o700)
    log.touch()
    monkeypatch.setenv("PATH", str(program.parent))
    monkeypatch.setenv("DISPLAY", "none")
    return lambda: [Path(line) for line in log.read_text().splitlines()]


def view(history, address):
    with history.archive() as archive:
        show_picture(*viewable_picture(archive, archive.family("a"), str(address)))


def test_the_viewer_gets_a_copy_named_for_what_it_holds(history, tmp_path, opened):
    history.session("a", "Look", cwd=str(tmp_path))
    (tmp_path / "-x; y.JPG").write_bytes(PNG)
    for address in (tmp_path / "-x; y.JPG", "-x; y.JPG", "data:image/gif;base64," + base64.b64encode(PNG).decode()):
        view(history, address)
    assert [(path.suffix, path.read_bytes(), path.stem.isalnum()) for path in opened()] == [(".png", PNG, True)] * 3


def test_only_a_picture_is_ever_opened(history, tmp_path, opened, monkeypatch):
    history.session("a", "Look")
    (tmp_path / "script.png").write_text("#!/bin/sh\n")
    (tmp_path / "picture.desktop").write_bytes(PNG)
    (tmp_path / "link.png").symlink_to(tmp_path / "picture.desktop")
    (tmp_path / "folder.png").mkdir()
    (tmp_path / "real.png").write_bytes(PNG)
    names = ("script.png", "picture.desktop", "link.png", "folder.png")
    refused = dict.fromkeys(
        [*(tmp_path / name for name in names), "data:image/svg+xml;base64,PHN2Zy8+"], "not a picture"
    )
    refused |= dict.fromkeys([tmp_path / "gone.png", f"/{tmp_path}/real.png", "/nul\0.png"], "not on this machine")
    refused |= {"https://example.invalid/a.png": "address is stored", tmp_path / "real.png": "larger than"}
    monkeypatch.setattr("hermes_tui.api.reading.LARGEST_PICTURE", len(PNG) - 1)
    for address, reason in refused.items():
        with pytest.raises(UserError, match=reason):
            view(history, address)
    assert opened() == []


def test_with_no_display_it_says_where_the_picture_is(history, tmp_path, opened, monkeypatch):
    history.session("a", "Look")
    (tmp_path / "a.png").write_bytes(PNG)
    monkeypatch.delenv("DISPLAY")
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    with pytest.raises(UserError, match="No viewer") as told:
        view(history, tmp_path / "a.png")
    assert Path(str(told.value).partition(" is at ")[2]).read_bytes() == PNG and opened() == []


async def test_one_key_opens_a_picture_that_only_the_kept_copy_has(history, opened):
    photo = history.home / "image_cache" / "img_1.png"
    photo.parent.mkdir()
    photo.write_bytes(PNG)
    history.session("a", f"[The user sent an image: a leaf. Use image_url: {photo} ~]\n\nIs it well?", "Yes.")
    keep()
    os.remove(photo)
    async with running(history.home, "a") as ui:
        await ui.see("[image] img_1.png  O opens it")
        await ui.press("O")
        await ui.until(opened)
    assert opened()[0].read_bytes() == PNG
