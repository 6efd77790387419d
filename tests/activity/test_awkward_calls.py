"""Calls that are large, oddly written or answered late, and names that could mean two things."""

from hermes_tui.api import activity
from hermes_tui.model.activity import FileChange, ResolvedPaths
from tests.support import deeds
from tests.support.commands import cli
from tests.support.history import History


def counting(monkeypatch, name):
    calls, function = [], getattr(activity, name)
    monkeypatch.setattr(activity, name, lambda *given: calls.append(given) or function(*given))
    return calls


def test_a_patch_of_many_files_is_taken_apart_once(history, monkeypatch):
    paths = [f"p{n}/__init__.py" for n in range(100)]
    patch = "".join(f"*** Update File: {path}\n-old\n+{path}\n" for path in paths)
    history.session("a", "hi")
    deeds.use(history, "a", "patch", {"patch": patch}, {"files_modified": [f"/w/{path}" for path in paths]})
    counts = [counting(monkeypatch, name) for name in ("steps_of", "changes_of")]
    with history.archive() as archive:
        found = activity.find_activity([archive], activity.ActivityRequest()).calls
        changes = [call.change for call in activity.load_activity(found)]
    assert changes == [FileChange(f"/w/{path}", f"-old\n+{path}\n") for path in reversed(paths)]
    assert [len(each) for each in counts] == [1, 1]


def test_a_path_is_resolved_to_the_shortest_that_ends_with_it():
    resolved = ResolvedPaths({"files_modified": ["/w/deep/a/x.py", "/w/a/x.py", "/w/ba/y.py", "C:\\w\\z.py"]})
    asked = ["a/x.py", "./deep/a/x.py", "a/y.py", "w/z.py", "/a/x.py"]
    assert [*map(resolved.of, asked)] == ["/w/a/x.py", "/w/deep/a/x.py", "a/y.py", "C:\\w\\z.py", "/a/x.py"]


def test_a_very_long_line_that_starts_like_a_header():
    assert FileChange("a.sql", f"--- {'x' * 500_000}\n+new\n").line_counts() == (1, 1)


def test_a_path_that_ends_in_dots_is_listed(history):
    history.session("a", "hi", cwd="/w")
    deeds.use(history, "a", "read_file", {"path": "sub/.."}, {"error": "It is a folder."})
    assert [each["target"] for each in cli("activity", "--json").json] == ["sub/.."]


def test_a_list_that_is_rejected_after_indexing_leaves_the_one_before(history):
    history.session("a", "hi")
    deeds.plan(history, "a", "pending")
    deeds.use(history, "a", "todo", {"todos": [{"content": "step 0", "status": "completed"}]}, None)
    assert cli("index").status == 0
    history.message("a", "tool", '{"error": "No id."}', tool_call_id="c1")
    history.message("a", "assistant", "done")
    assert [each["id"] for each in cli("list", "is:unfinished", "--json").json] == ["a"]


def test_an_exact_id_wins_over_the_start_of_ids_in_another_profile(history):
    history.session("abc", "hi")
    deeds.run(history, "abc", "ls")
    other = History(history.home / "profiles" / "work")
    other.session("abcd", "hi")
    other.session("abce", "hi")
    other.close()
    assert [each["profile"] for each in cli("activity", "abc", "--all-profiles", "--json").json] == ["default"]


def test_a_review_of_a_mistyped_period_is_no_empty_week(history):
    done = cli("review", "on:lst-week")
    assert (done.status, done.out) == (2, "")
    assert "“on:lst-week” is not understood" in done.err
