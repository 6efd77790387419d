"""The full collection, which the app puts off until nobody would notice."""

import gc
import weakref

import pytest

from hermes_tui.ui import garbage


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
