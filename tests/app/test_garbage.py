"""The full collection, which the app puts off until nobody would notice."""

import asyncio
import gc
import threading
import time
import weakref

import pytest

from hermes_tui.ui import garbage
from hermes_tui.ui.workers import in_thread


class Loop:
    def __init__(self):
        self.itself = self


@pytest.fixture
def old_garbage(small_heap):
    gc.disable()
    loop = Loop()
    for _pass in range(5):
        gc.collect(1)
    watcher = weakref.ref(loop)
    del loop
    yield watcher
    gc.enable()


@pytest.mark.parametrize(("idle_for", "busy", "freed"), [(0, False, True), (0, True, False), (3600, False, False)])
def test_old_garbage_goes_only_when_the_app_is_idle(old_garbage, monkeypatch, idle_for, busy, freed):
    monkeypatch.setattr(garbage, "IDLE_SECONDS", idle_for)
    garbage.IdleCollector(lambda: busy).collect_if_idle()
    assert (old_garbage() is None) == freed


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
