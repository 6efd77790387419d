"""Work in the background."""

import asyncio
import gc
import threading
import time
import weakref

from hermes_tui.ui.workers import in_thread


async def test_a_cancelled_job_lets_go_of_what_it_had_found():
    class Findings:
        pass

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
