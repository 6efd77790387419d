"""Activity as an MCP tool."""

import json

from tests.commands.test_for_agents import KEY, connected
from tests.support.deeds import run, use


async def test_it_is_bounded_and_masked_before_it_is_cut(history):
    history.session("s", "deploy")
    for number in range(55):
        run(history, "s", f"step {number}", code=int(number == 3))
    run(history, "s", f"echo {'x' * 580} {KEY} and more")
    use(history, "s", "mcp_login", {"password": "Tr0ub4dor-horse"}, {"ok": True})
    async with connected(history) as ask:
        page, rest = await ask("activity", limit=999), await ask("activity", session="s", offset=50)
        failed = await ask("activity", query="ran:step", only=True, failed=True)
    assert (len(page["results"]), len(rest["results"]), "offset=50" in page["more"][0]) == (50, 7, True)
    assert page["results"][1]["clipped"]
    assert not [part for part in (KEY[:12], "Tr0ub") if part in json.dumps(page)]
    assert [(each["quoted_target"], each["failed"]) for each in failed["results"]] == [("step 3", True)]


async def test_a_common_word_is_counted_only_so_far_and_that_gives_no_secret_away(history, monkeypatch):
    monkeypatch.setattr("hermes_tui.api.mcp_tools._MOST_COUNTED", 2)
    monkeypatch.setattr("hermes_tui.api.mcp_tools._FEW", 0)
    for number in range(8):
        history.session(f"plain{number}", "walrus" + " seal" * (number > 1), "sk-proj-4fT is a start" * (number < 2))
        history.session(f"keyed{number}", f"otter {KEY}", f"again {KEY}", title=f"{number} {KEY}")
    async with connected(history) as ask:

        async def counted(query, **more):
            answer = await ask("search", query=query, limit=1, **more)
            return answer["total"], answer.get("total_is_lower_bound", False), len(answer["results"])

        assert await counted("walrus") == await counted("otter -sk-proj-4fT9*") == (3, True, 1)
        assert await counted("otter -title:sk-proj-4fT9") == (3, True, 1)
        assert await counted("walrus", offset=7) == (8, False, 1)
        assert await counted("walrus -seal") == await counted("sk-proj-4fT*") == (2, False, 1)
