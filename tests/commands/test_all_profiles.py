"""Every command that reads takes all profiles, and shows a session that lies in two once."""

from contextlib import closing
from pathlib import Path

import pytest

from hermes_tui.api.archive import Archive
from hermes_tui.api.mcp_tools import ArchiveTools
from hermes_tui.api.storage import named_profile
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UserError
from tests.support.commands import cli
from tests.support.deeds import use, write
from tests.support.history import History


@pytest.fixture
def work(history):
    with closing(History(history.home / "profiles" / "work")) as other:
        for each, name in ((history, "home"), (other, "job")):
            each.session("both", "a shared walnut", "yes", estimated_cost_usd=1.0, input_tokens=5)
            write(each, "both", "/srv/nut.py", "x")
            each.clock += len(name)
            each.session(name, f"a walnut at {name}", "yes", estimated_cost_usd=2.0, input_tokens=5)
        use(other, "job", "read_file", {"path": "/srv/nut.py"}, {"content": "x"})
        use(history, "home", "write_file", {"path": "/srv/nut.py", "content": "y"}, {"error": "read-only"})
        yield other


def found(*arguments):
    return sorted((each["profile"], each["id"]) for each in cli(*arguments, "--all-profiles", "--json").json)


def test_filters_choose_profiles_agents_and_changed_files(work):
    everything = [("default", "both"), ("default", "home"), ("work", "job")]
    for command in (["list"], ["search", "walnut"], ["recall", "walnut"]):
        assert found(*command) == found(*command, "agent:hermes") == everything
        assert (
            found(*command, "profile:work")
            == found(*command, "-profile:default")
            == [("work", "both"), ("work", "job")]
        )
        assert not found(*command, "agent:codex")
    assert found("list", "touched:nut.py") == everything and found("list", "changed:nut.py") == everything[:1]
    assert [each["kind"] for each in cli("activity", "changed:nut", "--all-profiles", "--json").json] == ["write"]


def test_show_review_stats_and_export(work):
    assert cli("show", "job").status == 1 and "walnut at job" in cli("show", "job", "--all-profiles").out
    review = cli("review", "on:2026-05", "--all-profiles").out
    assert "3 conversations · " in review and "5.00" in review and "work › cli" in review and "1 change\n" in review
    (agent,) = cli("stats", "--by", "agent", "--all-profiles", "--json").json["groups"]
    assert (agent["key"], agent["usage"]["cost_usd"], agent["conversations"]) == ("hermes", 5, 3)
    cli("export", "--query", "", "--all-profiles", "-o", "out")
    assert sorted(path.parent.name for path in Path("out").glob("*/*.md")) == ["default", "default", "work"]


def test_the_tools_answer_for_all_and_mask_the_keys_of_each(history, work):
    (history.home / ".env").write_text("SOME_API_KEY=plainlookingvalue123\n")
    history.message("home", "user", "DB_PASSWORD=Zx9fjqw2kLm")
    work.message("job", "user", "try plainlookingvalue123 or Zx9fjqw2kLm")
    with history.archive() as home, closing(Archive(named_profile("work"))) as other:
        tools = ArchiveTools([home, other], Settings(), redact=True)
        for answer in (tools.listing(), tools.search("walnut"), tools.recall("walnut")):
            assert sorted(each["session"] for each in answer["results"]) == ["both", "home", "job"]
        assert [each["profile"] for each in tools.listing(offset=1, limit=1)["results"]] == ["work"]
        assert len(tools.activity(query="changed:nut.py")["results"]) == 1
        assert tools.stats()["totals"]["cost_usd"] == 5
        assert "try " in str(read := tools.read("job")) and "plainlooking" not in str(read) and "Zx9" not in str(read)
        assert not tools.search("plainlookingvalue123")["results"]
        with pytest.raises(UserError):
            tools.read("job", profile="default")
