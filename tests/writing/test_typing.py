"""Commands and completion, below the screen."""

import re
from pathlib import Path

import pytest

from hermes_tui.errors import never_cancelled
from hermes_tui.ui.keys import SCOPE_OF
from hermes_tui.ui.panes.writer.attachments import AttachmentList
from hermes_tui.ui.panes.writer.completion import BY_NAME, COMMANDS, Doubtful, complete_path, files_under, parse
from hermes_tui.ui.panes.writer.destination import DestinationView
from hermes_tui.ui.panes.writer.drafts import DraftBox
from hermes_tui.ui.panes.writer.pane import WriterPane
from hermes_tui.ui.panes.writer.runs import Runs
from tests.support.platforms import CAN_LINK, WINDOWS


@pytest.mark.parametrize(
    "text", ["/etc/hosts is wrong", "/tmp", "/data is full", "/model.py fails", "/new/x", " /model", "a /model", "/"]
)
def test_a_message_that_starts_with_a_path_is_a_message(text):
    assert parse(text) is None


def test_commands_and_slips_in_them():
    assert parse("/Model  a/b:free ") == (BY_NAME["model"], "a/b:free")
    assert parse("/retry") == (BY_NAME["regenerate"], "")
    assert parse("/queue one\ntwo") == (BY_NAME["queue"], "one\ntwo")
    assert parse("/modell x") == Doubtful("modell", "model")
    assert parse("/yolo") == Doubtful("yolo", "")
    assert parse("/compress is a folder") == Doubtful("compress", "compress")


def test_every_command_leads_to_an_action():
    parts = WriterPane, DestinationView, AttachmentList, Runs, DraftBox
    for command in COMMANDS:
        is_ours = any(hasattr(part, f"action_{command.action}") for part in parts)
        assert is_ours or SCOPE_OF.get(command.action) in ("browse", "page") or command.name == "queue", command


def test_paths_complete_by_their_start_and_from_deeper_down():
    for name in (
        "Readme.md",
        "src/deep/reader.py",
        "my docs/a b.txt",
        ".hidden",
        "node_modules/read.js",
        "bad\x9bread",
    ):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    if CAN_LINK:
        Path("src/loop").symlink_to(Path.cwd())
    files = files_under(Path.cwd(), never_cancelled)

    def offered(before):
        return [offer.text for offer in complete_path(before, Path.cwd(), lambda: files).offers]

    assert offered("see @read") == ["@Readme.md ", "@src/deep/reader.py "]
    assert offered("@") == ['@"my docs/', "@node_modules/", "@Readme.md ", "@src/"]
    assert offered('@"my docs/') == ['@"my docs/a b.txt" ']
    assert not WINDOWS or offered("@src\\deep\\r") == ["@src\\deep\\reader.py "]
    assert offered("@.h") == ["@.hidden "]
    assert offered("me@read") == offered("`@read") == offered("@read ") == offered("@gone/") == []


def test_the_manual_names_every_command_and_no_other():
    manual = (Path(__file__).parents[2] / "docs/continuing.md").read_text(encoding="utf-8")
    rows = [line for line in manual.split("\n") if line.startswith("| `/")]
    assert set(re.findall(r"`/(\w+)", "".join(rows))) == set(BY_NAME)
