"""An approval reaches no further than what the user was shown."""

import stat
import sys
from pathlib import Path

import pytest

from hermes_tui.agent.allowed_commands import prefix_of
from hermes_tui.agent.events import LONGEST_DETAIL
from hermes_tui.system.folders import data_folder

posix = pytest.mark.skipif(sys.platform == "win32", reason="uses a POSIX shell, links or modes")


async def test_a_standing_approval_for_one_file_does_not_cover_a_patch_of_several(agent):
    await agent.call("write_file", {"path": "allowed.txt", "content": "one\n"}, "always")
    patch = "*** Begin Patch\n*** Update File: allowed.txt\n@@\n-one\n+two\n*** Add File: other.txt\n+x\n*** End Patch"
    await agent.call("patch", {"mode": "patch", "patch": patch}, "deny")
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"allowed.txt": "one\n"}
    assert "=== Create other.txt? (+1 −0)" in agent.questions[0].detail


async def test_a_standing_approval_to_read_is_none_to_write(agent):
    Path(".env").write_text("mine")
    await agent.call("read_file", {"path": ".env"}, "always")
    await agent.call("write_file", {"path": ".env", "content": "theirs"}, "deny")
    assert (len(agent.questions), Path(".env").read_text()) == (1, "mine")


async def test_the_profile_and_our_own_files_are_private_inside_the_working_folder(agent, history, tmp_path):
    history.sql("UPDATE sessions SET cwd = ?", str(tmp_path))
    memory = history.home / "memories" / "MEMORY.md"
    for path in (memory, data_folder() / "left.txt", Path("plain.txt")):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("needle")
    for name in ("hermes/config.yaml", str(memory)):
        assert "content" not in await agent.call("read_file", {"path": name}, "deny")
        assert "credentials" in agent.questions[0].text
    found = await agent.call("search_files", {"pattern": "needle", "output_mode": "files_only"})
    assert [Path(path).name for path in found["files"]] == ["plain.txt"]


@posix
async def test_a_link_with_a_credentials_name_needs_approval(agent):
    Path("production").write_text("private")
    Path(".env").symlink_to("production")
    assert "content" not in await agent.call("read_file", {"path": ".env"}, "deny")
    assert "credentials" in agent.questions[0].text


@posix
async def test_a_folder_that_became_a_link_during_the_question_is_not_written_through(agent, tmp_path):
    (tmp_path / "elsewhere").mkdir()

    def link_then_approve():
        Path("out").symlink_to(tmp_path / "elsewhere")
        return "once"

    result = await agent.call("write_file", {"path": "out/notes.txt", "content": "x"}, link_then_approve)
    assert (list((tmp_path / "elsewhere").iterdir()), "has become a link" in result["error"]) == ([], True)


@posix
async def test_a_private_file_stays_private_when_it_is_rewritten(agent):
    (diary := Path("diary.txt")).touch()
    diary.chmod(0o700)
    await agent.call("write_file", {"path": "diary.txt", "content": "x"}, "once")
    assert (diary.read_text(), stat.S_IMODE(diary.stat().st_mode)) == ("x", 0o700)


async def test_a_change_that_is_too_long_to_show_is_not_asked_about(agent):
    Path("big.txt").write_text("line\n" * (LONGEST_DETAIL // 5))
    result = await agent.call("write_file", {"path": "big.txt", "content": ""}, "once")
    assert ("too long" in result["error"], agent.questions, Path("big.txt").stat().st_size > 0) == (True, [], True)


def test_a_prefix_says_what_a_command_does():
    prefixes = {
        "git status": ["git status", "git  status --short 'a b'"],
        "ls": ["ls -la *.py"],
        "npm run test": ["npm run test -- --watch=false"],
        "uv run pytest": ["uv run pytest -x"],
        "gh pr view": ["gh pr view 7"],
        "python3 -m pytest": ["python3 -m pytest tests"],
        "": ["git", "git -c a=b status", "npm run", "npm exec x", "uv run python x.py", "docker run --rm x", "A=b ls"],
    }
    prefixes[""] += [
        "sudo ls",
        "/bin/bash x",
        "python3.12 x.py",
        "RM -r x",
        "find .",
        "timeout 5 ls",
        ". x",
        "l? x",
        "",
    ]
    tails = ["; x", "&& x", "& x", "| x", "\nx", "\rx", "> x", "< x", "2>&1", "$(x)", "`x`", '"$(x)"', "<(x)", "$X"]
    prefixes[""] += [f"git status {tail}" for tail in (*tails, "'; x'", "\\\nx", "{a,b}", "'open", "\u2028x")]
    found = {command: " ".join(prefix_of(command)) for commands in prefixes.values() for command in commands}
    assert found == {command: prefix for prefix, commands in prefixes.items() for command in commands}


@posix
async def test_a_prefix_covers_plain_commands_in_that_folder_and_conversation(agent, history):
    async def asks(command, answer="deny", session="a", **arguments):
        await agent.call("terminal", {"command": command, **arguments}, answer, session=session)
        return [choice for question in agent.questions for choice, _label in question.choices]

    history.session("b", "other", "chat")
    assert await asks("touch one", "prefix") == ["once", "always", "prefix", "deny"]
    assert await asks("touch two") == []
    assert await asks("touch three; touch four", "prefix") == ["once", "always", "deny"]
    assert await asks("touchy five")
    assert await asks("touch six", workdir="..")
    assert await asks("touch seven", session="b")
    assert sorted(path.name for path in Path().iterdir()) == ["one", "two"]
