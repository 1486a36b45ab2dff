"""Wait for another process."""

import time


def until(condition, seconds):
    """Return once `condition()` holds, and fail if that takes longer than `seconds`."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
