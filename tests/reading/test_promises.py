"""What the sample homes also show, on files made here, so that it is guarded where there are no samples."""

import json

import pytest

from hermes_tui.model.wrappers import summary_content
from tests.support.commands import cli
from tests.support.damage import listed, run_everything, texts


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_browsing_changes_no_byte(history, journal):
    """A connection that may write would fold the WAL into the file as it closes."""
    history.sql(f"PRAGMA journal_mode = {journal}")
    history.session("a", "the quince", "the medlar")
    history.crash()
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in history.home.iterdir()}
    assert "the medlar" in run_everything()
    assert cli("index", "--rebuild").status == 0
    assert {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in before if path.exists()} == before


def marked(marker):
    return {"model_config": json.dumps({marker: "a"})}


CONTINUATION, SUB_AGENT, APART = {"a": (["a", "b"], [])}, {"a": (["a"], ["b"])}, {"a": (["a"], []), "b": (["b"], [])}


@pytest.mark.parametrize(
    ("end_reason", "child", "conversations"),
    [
        ("compression", {}, CONTINUATION),
        ("compression", {"source": "tool", "started_at": 1_700_000_000}, SUB_AGENT),
        ("compression", {"source": "tool"}, APART),
        ("compression", marked("_delegate_from"), SUB_AGENT),
        ("compression", marked("_branched_from"), APART),
        ("compression", marked("_reset_from"), APART),
        ("branched", {}, APART),
        ("branched", {"started_at": 1_700_000_000}, SUB_AGENT),
        ("session_reset", {}, APART),
        ("cli_close", {}, APART),
        (None, {}, SUB_AGENT),
    ],
)
def test_why_a_session_has_a_parent(history, end_reason, child, conversations):
    history.session("a", "quince", end_reason=end_reason, ended_at=end_reason and history.clock + 250)
    history.session("b", "medlar", parent_session_id="a", **child)
    assert {key: (each["chain"], each["subagents"]) for key, each in listed().items()} == conversations
    assert ("medlar" in texts("a")) == (conversations is CONTINUATION)


def test_a_copy_that_compression_reworded_is_known_by_its_uid(history):
    history.sql("ALTER TABLE messages ADD COLUMN message_uid")
    history.session("a", end_reason="compression")
    history.message("a", "user", "quince", message_uid="1")
    history.message("a", "assistant", "a long answer", message_uid="2")
    history.session("b", summary_content("Fruit."), parent_session_id="a")
    history.message("b", "assistant", "a long…", message_uid="2")
    history.message("b", "user", "medlar", message_uid="3")
    assert texts("a") == ["quince", "a long answer", "Fruit.", "medlar"]


@pytest.mark.parametrize("form", ["md", "html"])
def test_an_export_keeps_what_hermes_put_before_a_prompt(history, form):
    history.session("a", "Bob spoke of quinces.\n\n[New message]\nand medlars?")
    exported = cli("export", "a", "--format", form, "-o", "-").out
    assert ("Bob spoke of quinces." in exported, "and medlars?" in exported) == (True, True)


def test_the_default_list_holds_only_what_people_said(history):
    history.sql("ALTER TABLE sessions ADD COLUMN hidden INTEGER DEFAULT 0")
    for source in ("cli", "telegram", "cron", "tool", "kanban", "oneshot"):
        history.session(source, "hello", source=source)
    for flag in ("hidden", "archived"):
        history.session(flag, "hello", **{flag: 1})
    assert [each["id"] for each in cli("list", "--json").json] == ["telegram", "cli"]
    assert len(listed()) == 8
