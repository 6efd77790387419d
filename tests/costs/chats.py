"""Chats with their log, as Hermes writes them."""

from datetime import UTC, datetime

import pytest

from tests.support.commands import cli

DAY = 86400
NOON = datetime(2026, 3, 2, 12, tzinfo=UTC).timestamp()
"""Of a Monday."""
COUNTERS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")


def line(session, at, prompt, output=10, read=0, *, number=1, model="m", rest=""):
    clock = datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S,%f")[:-3]
    cache = f" cache={read}/{prompt} ({read / prompt:.0%})" if read else ""
    return (
        f"{clock} INFO [{session}] agent.conversation_loop: API call #{number}: model={model} provider=custom"
        f" in={prompt} out={output} total={prompt + output} latency=1.0s{cache}{rest}\n"
    )


def log_of(history, name="agent.log"):
    (history.home / "logs").mkdir(exist_ok=True)
    return history.home / "logs" / name


def append(history, text):
    with log_of(history).open("a", encoding="utf-8", newline="") as log:
        log.write(text)


class Chat:
    def __init__(self, history, key, started=NOON, **columns):
        self.history, self.key, self.calls = history, key, 0
        history.session(key, **{"started_at": started, "model": "m", **columns})

    def say(self, at, role, text, **columns):
        return self.history.message(self.key, role, text, timestamp=at, **columns)

    def count(self, prompt, output=10, read=0, cost=0.0):
        self.calls += 1
        self.history.sql(
            "UPDATE sessions SET input_tokens = input_tokens + ?, output_tokens = output_tokens + ?,"
            " cache_read_tokens = cache_read_tokens + ?, api_call_count = api_call_count + 1,"
            " estimated_cost_usd = ifnull(estimated_cost_usd, 0) + ? WHERE id = ?",
            *(prompt - read, output, read, cost, self.key),
        )

    def call(self, at, prompt, output=10, read=0, cost=0.0, *, logged=True, **options):
        self.count(prompt, output, read, cost)
        if logged:
            append(self.history, line(self.key, at, prompt, output, read, number=self.calls, **options))

    def turn(self, at, prompt, *counters, text="go on", **options):
        asked = self.say(at, "user", text)
        self.call(at + 5, prompt, *counters, **options)
        self.say(at + 5.1, "assistant", "done")
        return asked


def stats(*arguments):
    """Checks that the groups add up to the totals, and that those are the totals of plain stats."""
    found = cli("stats", "--json", *arguments).json
    for name, whole in found["totals"].items():
        added = sum(group["usage"][name] or 0 for group in found["groups"])
        assert added == (pytest.approx(whole or 0, abs=1e-9) if name == "cost_usd" else whole), name
    plain = cli("stats", "--json", *(each for each in arguments if each != "--by-call"), "--by", "source").json
    assert found["totals"] == pytest.approx(plain["totals"], rel=0, abs=1e-9)
    return found["groups"]


def prompt_size(group):
    return sum(group["usage"][name] for name in ("input_tokens", "cache_read_tokens", "cache_write_tokens"))


def days(*arguments):
    """Each day of March with its prompt tokens, and a mark on those that were shared out."""
    groups = stats("--by-call", *arguments)
    return {
        int(each["key"][-2:]): f"~{prompt_size(each)}" if each["apportioned"] else prompt_size(each) for each in groups
    }
