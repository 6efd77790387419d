"""What the reader draws, below the widget."""

import difflib
import json
import random
import time
from contextlib import closing, contextmanager
from itertools import islice

import pytest
from textual.theme import BUILTIN_THEMES

from hermes_tui.api.archive import Archive
from hermes_tui.config.profiles import Profile
from hermes_tui.model.activity import FileChange
from hermes_tui.model.content import FILE, Attachment, block_of, prompt_content
from hermes_tui.query.terms import Hit, Term
from hermes_tui.text.cells import width
from hermes_tui.ui.spans import Colours, text_of
from hermes_tui.ui.transcript.calls import copied_text, sections_of
from hermes_tui.ui.transcript.code import change_lines, change_pieces
from hermes_tui.ui.transcript.layout import TranscriptLayout, reveal_hit, reveal_message
from hermes_tui.ui.transcript.pieces import DrawOptions, Place
from tests.support.history import call

COLOURS = Colours(BUILTIN_THEMES["tokyo-night"].to_color_system().generate())
DIFF = "--- a//work/app.py\n+++ b//work/app.py\n@@ -9,2 +9,3 @@\n keep(this)\n-rate = 6\n+rate = 13\n+\tdone()\n"
PAGE = {"title": "Quince jam", "url": "https://example.org/jam", "description": "Boil slowly"}
TODOS = [{"content": "Pick", "status": "completed"}, {"content": "Boil", "status": "in_progress"}, {"content": "Jar"}]
WORK = [
    ("terminal", {"command": "cd /elsewhere && make jam"}, {"output": "\x1b[31mno\tsugar\x1b[0m\n", "exit_code": 3}),
    ("patch", {"path": "/work/app.py", "old_string": "6", "new_string": "13"}, {"diff": DIFF, "lint": "unlinted"}),
    ("read_file", {"path": "/work/a.py"}, {"content": "9|import os\n10|\t7|x\r"}),
    ("write_file", {"path": "b.txt", "content": "one\ntwo\n"}, {"bytes_written": 8}),
    ("todo", {"todos": TODOS}, {"todos": TODOS}),
    ("web_search", {"query": "preserves"}, {"data": {"web": [PAGE]}}),
    (
        "search_files",
        {"pattern": "pectin"},
        {"total_count": 1, "matches": [{"path": "c", "line": 4, "content": "gel"}]},
    ),
    ("read_file", {"path": "gone"}, {"content": "", "error": "File not found: /work/gone"}),
]


def use(history, name, arguments, result, text="", **columns):
    """The ids of the call and its result."""
    asked = history.message("a", "assistant", text, calls=[call(name, **arguments)], **columns)
    content = result if isinstance(result, str) else json.dumps(result)
    return asked, history.message("a", "tool", content, tool_call_id="c1")


@pytest.fixture
def work(history):
    history.session("a", "Make jam", cwd="/work")
    history.ids = [use(history, *each) for each in WORK]
    history.message("a", "assistant", "All done.")
    return history


@contextmanager
def laid_out(history, session="a", *terms, cells=70, **switches):
    with history.archive() as archive:
        view = DrawOptions(COLOURS, cells, terms=tuple(map(Term.of, terms)), picture_key="O", **switches)
        yield TranscriptLayout(archive, archive.family(session), view)


def squeezed(spans):
    return " ".join(text_of(spans).split())


def shown(layout):
    return [squeezed(line.drawn(layout.options.cells)) for _place, line in layout.walk(Place())]


def marked_at(layout, place):
    line = layout.lines(place.item, place.piece)[place.line]
    return "".join(each.text for each in line.spans if each.style.reverse)


def test_a_run_is_one_line_that_opens_to_each_call_and_how_it_ended(work):
    with laid_out(work) as layout:
        assert shown(layout)[4:-1] == ["▸ 8 tool calls 1 command, 2 edits, 2 reads, … +4 −1 2 failed", "", "All done."]
        assert [place for place, _line in layout.walk(layout.end(), -1)][::-1] == [p for p, _l in layout.walk(Place())]
        layout.open_series_at(3)
        assert shown(layout)[5:13] == [
            "▸ ✗ $ make jam exit 3",
            "▸ ✓ patch app.py +2 −1",
            "▸ ✓ read_file a.py 2 lines",
            "▸ ✓ write_file b.txt +2",
            "▸ ✓ todo Boil 1 of 3 done",
            "▸ ✓ web_search preserves 1 result",
            "▸ ✓ search_files pectin 1 match",
            "▸ ✗ read_file gone File not found",
        ]


def test_results_are_drawn_for_their_kind(work):
    with laid_out(work, tools=True) as layout:
        assert [line[2:] for line in shown(layout) if line.startswith("│")] == [
            *("$ cd /elsewhere && make jam", "no sugar"),
            *("@@ -9,2 +9,3 @@", "9 keep(this)", "-rate = 6", "10 +rate = 13", "11 + done()"),
            *("9 import os", "10 7|x", "1 one", "2 two"),
            *("[x] Pick", "[>] Boil", "[ ] Jar"),
            *("1. Quince jam", "https://example.org/jam", "Boil slowly"),
            *("c", "4: gel", "File not found: /work/gone"),
        ]
        lines = {squeezed(line.spans): line for _place, line in layout.walk(Place())}
        assert (lines["-rate = 6"].fill, lines["+rate = 13"].fill) == (COLOURS.removed, COLOURS.added)
        assert lines["import os"].spans[0].style == COLOURS.secondary


def test_copies_are_exact_in_both_forms(work):
    with laid_out(work) as layout:
        calls = [layout.item(index).calls[0] for index in (1, 2, 3, 4, 8)]
    copied = [copied_text(sections_of(each, 0)) for each in calls]
    assert copied == ["no\tsugar\n", DIFF, "import os\n\t7|x\r", "one\ntwo\n", "File not found: /work/gone"]
    assert [each.exact_text for each in sections_of(calls[1], 0, raw=True)] == [*map(json.dumps, WORK[1][1:])]


@pytest.mark.parametrize(
    ("word", "step", "in_result"),
    [
        *(("sugar", 0, True), ("elsewhere", 0, False), ("terminal", 0, False), ("done", 1, True)),
        *(("unlinted", 1, True), ("import", 2, True), ("9|import", 2, True), ("two", 3, False), ("jar", 4, True)),
        *(("in_progress", 4, False), ("slowly", 5, True), ("preserves", 5, False), ("gel", 6, True)),
        *(("search_files", 6, False), ("work/app.py", 1, False)),
    ],
)
def test_a_hit_in_a_folded_run_is_landed_on_and_marked_whether_or_not_its_field_is_drawn(work, word, step, in_result):
    with laid_out(work, "a", word) as layout:
        place = reveal_hit(layout, Hit("a", "a", work.ids[step][in_result], 0, 1))
        assert place.item == step + 1 and marked_at(layout, place).lower() == word
        assert place in [each for each, _line in layout.walk(Place())]


def test_a_message_id_opens_its_call_and_a_results_id_that_call_alone(work):
    calls = [call("terminal", f"c{n}", command=f"step {n}") for n in range(6)]
    work.message("a", "assistant", "Now all at once.", calls=calls)
    results = [work.message("a", "tool", json.dumps({"output": f"out {n}"}), tool_call_id=f"c{n}") for n in range(6)]
    work.message("a", "assistant", "Done again.")
    with laid_out(work, "a", "elsewhere") as layout:
        assert "▸ 6 tool calls 6 commands" in shown(layout)
        places = [reveal_message(layout, results[4]), reveal_hit(layout, Hit("a", "a", work.ids[1][0], 0, 0))]
        landed = [squeezed(next(layout.walk(place))[1].spans) for place in places]
        assert landed == ["▾ ✓ $ step 4 1 line", "▾ ✓ patch app.py +2 −1"]
        assert [line for line in shown(layout) if "out " in line] == ["│ out 4"]


def test_words_end_a_run_and_the_latest_calls_never_fold(history):
    history.session("a", "Go")
    for number in range(15):
        text = "A word." if number in (4, 10) else ""
        use(history, "terminal", {"command": f"c{number}"}, {"output": ""}, text, reasoning=f"thought {number}")
    with laid_out(history) as layout:
        lines = [line.split()[3] if "$" in line else line for line in shown(layout) if "$" in line or "calls" in line]
        assert lines == ["c0", "c1", "c2", "c3", "▸ 6 tool calls 6 commands", "c10", "c11", "c12", "c13", "c14"]
        assert "thought 7" not in "".join(shown(layout))
    with laid_out(history, reasoning=True) as layout:
        assert "│ thought 7" in shown(layout)


def test_one_line_of_an_endless_run_reads_a_bounded_part_of_it(history):
    history.session("a", "Go")
    for _step in range(650):
        use(history, "terminal", {"command": "true"}, {"output": ""}, timestamp=history.clock - history.clock % 86400)
    history.message("a", "assistant", "Over.")
    with laid_out(history) as layout:
        assert layout.span(250) == range(201, 301) and len(layout._items) < 120


def test_days_are_marked_and_only_prompts_lie_on_a_band(history):
    history.clock = time.mktime((2020, 8, 14, 9, 0, 0, 0, 0, -1))
    history.session("a", "One", "Two")
    with laid_out(history) as layout:
        assert "Fri" not in "".join(shown(layout))
    history.clock += 2 * 86400
    history.message("a", "user", "Three")
    with laid_out(history) as layout:
        assert [line.strip("─ ") for line in shown(layout) if "──" in line] == ["Fri 14 Aug 2020", "Sun 16 Aug 2020"]
        banded = [squeezed(line.spans) for _place, line in layout.walk(Place()) if line.fill == COLOURS.prompt]
        assert banded == ["❯ You · 14 Aug 2020 09:03", "One", "❯ You · 16 Aug 2020 09:06", "Three"]


def test_pictures_and_attached_files_get_a_line_each(history):
    attached = Attachment("notes.txt", block_of(FILE, "notes.txt", "1 line", "medlar"))
    ids = history.session("a", "Look\n@image:/p/my_leaf.png\n[screenshot]", "MEDIA:/p/a chart.PNG")
    ids.append(history.message("a", "user", prompt_content("Read this", [attached])))
    with laid_out(history, "a", "medlar") as layout:
        assert [line for line in shown(layout) if "[image]" in line or "▸" in line] == [
            *("[image] my_leaf.png O opens it", "[image] a chart.PNG O opens it", "▸ notes.txt 1 line")
        ]
        assert marked_at(layout, reveal_hit(layout, Hit("a", "a", ids[2], 0, 9))) == "medlar"


def test_a_long_diff_loses_no_character_and_keeps_its_numbers_across_slices():
    rng = random.Random(1)
    old = [f"line {n} = f({'字x' * rng.choice([0, 0, 5, 40, 0, 0, 1500 * (n % 50 == 0)])})\n" for n in range(1, 400)]
    new = [line.replace("f(", "f(a, ") if rng.random() < 0.2 else line for line in old if rng.random() < 0.95]
    diff = "".join(difflib.unified_diff(old, new, "a/x", "b/x"))
    lines = [line for piece in change_pieces(FileChange("x", diff), COLOURS) for line in piece.draw(60)]
    assert "".join(text_of(line.spans) + line.joiner for line in lines) == diff.split("\n", 2)[2]
    numbered = [(int(number), text_of(line.spans)) for line in lines if (number := squeezed(line.indent)).isdigit()]
    assert len(numbered) > 200
    assert all(new[number - 1].startswith(text[1:]) for number, text in numbered)


@pytest.mark.parametrize("cells", [4, 31, 70])
def test_any_stored_value_stays_text_and_within_the_pane(history, cells):
    nasty = "[/x] \x1b]0;t\x07\x9b\u202e\r字\n\n\ud800"

    def spoiled(value, other):
        if isinstance(value, dict):
            return {key: spoiled(item, other) for key, item in value.items()}
        return [spoiled(item, other) for item in value] if isinstance(value, list) else other

    history.session("a", "Go", cwd="\x1b[2J")
    for name, arguments, result in [*WORK, ("\x1b[2J", {"image": "\x1b.png"}, {"x": ""})]:
        for other in (nasty, "", None, [[1]]):
            use(history, name, spoiled(arguments, other), spoiled(result, other))
        use(history, name, arguments, dict.fromkeys(result, 7))
        use(history, name, arguments, "[stub] \x1b[2J")
    history.message("a", "assistant", "End")
    with laid_out(history, cells=cells, tools=True) as layout:
        for _form in ("drawn", "raw"):
            texts = [text_of(line.drawn(cells)) for _place, line in layout.walk(Place())]
            assert not set("".join(texts)) & set("\x1b\x07\x9b\u202e\r\n\ud800")
            assert cells < 30 or max(map(width, texts)) <= cells
            assert cells < 30 or sum("[stub]" in text for text in texts) == len(WORK) + 1
            for index in range(layout.tail_index):
                layout.set_open(index, [fold._replace(kind="raw") for fold in layout.call_folds(index)], True)


def test_a_change_is_drawn_only_as_far_as_it_is_taken(monkeypatch):
    drawn = []
    monkeypatch.setattr("hermes_tui.ui.transcript.code.language_of", lambda path: drawn.append(path) or "")
    lines = change_lines(FileChange("a.py", written="x = 1\n" * 100_000), 40, COLOURS)
    assert [*map(squeezed, islice(lines, 2))] == ["1 x = 1", "2 x = 1"] and len(drawn) == 1


def test_todays_hermes_results_are_understood(sample_home):
    with closing(Archive(Profile("default", sample_home("v31") / "state.db", "hermes"))) as archive:
        family = archive.family("20261225_145905_c65c52")
        lines = shown(TranscriptLayout(archive, family, DrawOptions(COLOURS, tools=True)))
    assert "▾ 11 tool calls 3 commands, 4 edits, 2 reads +4 −1 4 failed" in lines
    assert {"▾ ✓ $ grep -c cucumbers watering.txt exit 1", "│ 1 +tomatoes: daily", "│ [>] Write the plan"} <= {*lines}
