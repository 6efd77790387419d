from tests.continuing.conftest import agent, driver_for

__all__ = ["agent", "driver_for"]
