import gc

import pytest


@pytest.fixture
def small_heap():
    """A full collection then passes over what earlier tests have loaded, which would take it a second."""
    gc.freeze()
    yield
    gc.unfreeze()
