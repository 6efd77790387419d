"""Damage to the archive itself."""

import random
import shutil
import time
from contextlib import closing

import pytest

from hermes_tui.archive.file import ArchiveFile
from hermes_tui.archive.repair import verify
from tests.keeping.hermes import archive_path, keep, prune, snapshot, status, trashed
from tests.support.commands import cli
from tests.support.damage import found, leaf_pages, listed, texts, zero_page


@pytest.fixture
def turns(history):
    """What each visible conversation says. Hermes has those whose id is odd; one is in the trash, one forgotten."""
    chance = random.Random(0)
    turns = {f"s{n}": [f"walnut {n}", chance.randbytes(6000 if n < 2 else 500).hex()] for n in range(12)}
    for key, words in turns.items():
        history.session(key, *words, title=f"about {key}", system_prompt="Be brief.")
    history.clock = time.time() - 3600
    history.session("deleted", "a quince")
    history.session("forgotten", "a medlar")
    cli("edit", "s0", "--tag", "nuts")
    keep("forget", "forgotten", "--yes")
    prune(history, "deleted", *[*turns][::2])
    keep()
    return turns


def check_repair(history, turns):
    """Repair, and give the conversations that lost messages."""
    keep()
    now = listed()
    assert now.keys() == turns.keys() and trashed() == {"deleted"} and now["s0"]["tags"] == ["nuts"]
    lost = {key for key in turns if texts(key) != turns[key]}
    for key in [*turns][1::2]:
        assert key not in lost and now[key]["title"] == f"about {key}" and not now[key]["kept"]
    for key in lost:
        assert cli("keep", "restore", key).status == 1 and not history.rows(key)
    report = cli("doctor").out
    assert "archive.db is damaged" not in report and ("lack" in report) >= bool(lost)
    assert set(found("walnut")) >= turns.keys() - lost
    return lost


@pytest.mark.parametrize("place", ["first page", "blocks", "sessions", "profiles"])
@pytest.mark.quick_cases("blocks")
def test_doctor_finds_damage_and_keep_mends_it(history, turns, place):
    zero_page(archive_path(), 1 if place == "first page" else leaf_pages(archive_path(), place)[-1])
    for _again in range(2):
        assert "archive.db is damaged" in cli("doctor").out
    assert len(check_repair(history, turns)) <= 3 * (place == "blocks")


def test_verifying_finds_a_changed_byte_in_any_block(turns):
    with closing(ArchiveFile(archive_path().parent)) as file:
        assert verify(file)
        for number, sound in file.query("SELECT number, records FROM blocks"):
            for data in (sound[:-9] + bytes([sound[-9] ^ 1]) + sound[-8:], sound):
                with file.writing() as connection:
                    connection.execute("UPDATE blocks SET records = ? WHERE number = ?", (data, number))
                assert verify(file) == (data == sound)


@pytest.mark.thorough
def test_any_one_page_costs_at_most_the_blocks_on_it(history, turns, user_folders, tmp_path):
    saved = shutil.copytree(user_folders, tmp_path / "saved")
    for page in range(1, archive_path().stat().st_size // 4096 + 1):
        print("page", page)
        before = archive_path().read_bytes()
        zero_page(archive_path(), page)
        assert "archive.db is damaged" in cli("doctor").out or archive_path().read_bytes() == before
        assert len(check_repair(history, turns)) <= 3
        shutil.rmtree(user_folders)
        shutil.copytree(saved, user_folders)


def test_a_bad_block_is_noticed_by_whatever_reads_it_and_a_backup_mends_it(history, tmp_path):
    words = [random.Random(number).randbytes(40_000).hex() for number in range(3)]
    history.session("a", *words)
    backup = snapshot(history, tmp_path / "backup.db")
    keep()
    prune(history, "a")
    keep()
    zero_page(archive_path(), archive_path().stat().st_size // 4096 - 15)
    assert cli("keep", "restore", "a").status == 1 and not history.rows("a")
    assert len(texts("a")) == 2 and status()["incomplete"] == 1
    keep("import", backup)
    assert texts("a") == words and not status()["incomplete"]


@pytest.mark.thorough
def test_a_file_that_was_cut_short_keeps_what_is_left(history, turns):
    archive_path().write_bytes(archive_path().read_bytes()[:-5000])
    assert len(check_repair(history, turns)) < 6
