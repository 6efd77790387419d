"""Work in the background."""

import asyncio
import gc
import threading
import time
import weakref
from functools import partial

import pytest
from textual.app import App

from hermes_tui.ui.workers import in_thread, start_worker


class Findings:
    pass


async def test_a_cancelled_job_lets_go_of_what_it_had_found():
    started, references, threads = threading.Event(), [], []

    def job(check_cancelled):
        findings = Findings()
        references.append(weakref.ref(findings))
        threads.append(threading.current_thread())
        started.set()
        while True:
            check_cancelled()
            time.sleep(0.001)

    gc.disable()
    try:
        task = asyncio.create_task(in_thread(job))
        await asyncio.to_thread(started.wait)
        task.cancel()
        await asyncio.to_thread(threads[0].join)
        assert references[0]() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_an_ended_worker_lets_go_of_what_it_was_given(is_cancelled):
    started, may_end = asyncio.Event(), asyncio.Event()

    async def job(findings):
        started.set()
        await may_end.wait()

    app, findings = App(), Findings()
    reference = weakref.ref(findings)
    async with app.run_test():
        worker = start_worker(app, partial(job, findings), "test")
        del findings
        await started.wait()
        worker.cancel() if is_cancelled else may_end.set()
        while not worker.is_finished:
            await asyncio.sleep(0)
        assert reference() is None
