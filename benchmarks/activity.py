"""First pages of activity and of its filters, in a process that is already running."""

from datetime import date, timedelta

from benchmarks.bench import Bench
from benchmarks.measure import duration, median_of, print_table, timed
from benchmarks.searching import first_page
from hermes_tui.api.activity import ActivityRequest, files_touched, find_activity, load_activity
from hermes_tui.api.review import ReviewPeriod, review_of
from hermes_tui.query.language import Query, parse_query

_PAGE = 50


def main(bench: Bench) -> None:
    with bench.archive() as archive:
        archive.update_index()

        def calls(text: str = "", **narrowed: bool) -> object:
            request = ActivityRequest(parse_query(text), limit=_PAGE, **narrowed)
            return list(load_activity(find_activity([archive], request).calls))

        ((newest,),) = bench.query("SELECT max(started_at) FROM sessions")
        week = ReviewPeriod.week_of(date.fromtimestamp(newest) - timedelta(days=7))
        jobs = {
            "The latest calls": calls,
            "The latest failures": lambda: calls(failed=True),
            "Those of `source:cli`": lambda: calls("source:cli"),
            "Only `ran:docker`": lambda: calls("ran:docker", only_matching=True),
            "All files": lambda: files_touched([archive], ActivityRequest()),
            **{
                f"List `{text}`": lambda text=text: first_page(archive, text)
                for text in ("touched:.py", "ran:docker", "ran:grep", "is:failed", "is:unfinished")
            },
            "A week in review": lambda: review_of([archive], Query(), week),
        }
        costs = {name: median_of(5, lambda job=job: timed(job)) for name, job in jobs.items()}
    rows = [[name, duration(cost.wall), duration(cost.cpu)] for name, cost in costs.items()]
    print_table("Activity (target: a first page in 100 ms; large 300 ms)", ["", "Time", "CPU time"], rows)
