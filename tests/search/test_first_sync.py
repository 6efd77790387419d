"""A backlog that one process copies while another indexes it, and a first screen from no index."""

import sys
from contextlib import closing

import pytest

from hermes_tui.api.archive import Archive
from hermes_tui.api.listing import latest_conversations
from hermes_tui.config.profiles import Profile
from hermes_tui.index.text.indexer import Arriving
from hermes_tui.model.wrappers import summary_content
from tests.search.asking import found, matched
from tests.support.commands import cli

_CHATS = 450  # More than one step of the sync takes.


def fill(history):
    """The two parts of `old` are copied in different steps, and the second opens with a copy from the first."""
    history.session("old", "a walnut", "noted", end_reason="compression", ended_at=history.clock + 400)
    for number in range(_CHATS):
        history.session(f"s{number}", f"quince n{number}")
    history.session("tip", "a walnut", summary_content("nuts"), "and a pecan", parent_session_id="old")


def opened(history):
    return closing(Archive(Profile("default", history.path, "hermes")))


@pytest.mark.parametrize("copier", ["works", "dies", "cannot start"])
def test_a_large_backlog_is_indexed_whole_and_once(history, monkeypatch, copier):
    commands = {"dies": [sys.executable, "-c", "1 / 0"], "cannot start": [str(history.home / "missing")]}
    if copier in commands:
        monkeypatch.setattr("hermes_tui.api.start_builder.helper_command", lambda module: commands[copier])
    else:
        monkeypatch.setattr(Archive, "copy_everything", lambda *arguments: None)
    monkeypatch.setattr("hermes_tui.api.archive.SMALL_BACKLOG", 10)
    fill(history)
    with opened(history) as archive:
        archive.update_index()
        assert not archive.is_indexing()
        assert len(matched(archive, "quince")) == _CHATS
        assert matched(archive, "walnut pecan") == {"old"}
        assert archive.catalogue.file.query("SELECT sum(size) FROM shards") == [(_CHATS + 4,)]


def test_a_first_screen_from_no_index_leaves_no_command_with_a_part_of_the_list(history):
    for number in range(12):
        history.session(f"s{number}", f"quince n{number}")
    cli("keep")
    cli("index", "--clear")
    with opened(history) as archive:
        assert [key.id for key in latest_conversations([archive], 4).keys] == ["s11", "s10", "s9", "s8"]
        assert archive.size() < 12
        assert len(found("quince")) == 12


def test_a_chain_is_not_indexed_while_one_of_its_parts_is_still_to_come(history):
    fill(history)
    with opened(history) as archive:

        def rounds():
            archive.syncer.copy(["tip"])
            yield {"old"}
            archive.copy_everything()

        archive.syncer.refresh(backlog=0)
        archive.index_text(arriving=Arriving(_CHATS, rounds()))
        assert not archive.is_indexing()
        assert archive.catalogue.file.query("SELECT sum(size) FROM shards") == [(_CHATS + 4,)]
