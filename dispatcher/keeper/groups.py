"""Signalling a process group."""

import os
import signal
import time
from collections.abc import Callable


def signal_group(group: int, number: int) -> bool:
    """Signal a process group. False if it is empty."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def end_group(group: int, grace: float, pause: Callable[[], object] | None = None) -> None:
    """Send SIGTERM, and SIGKILL after the grace. Returns when the group is empty."""
    for number, patience in ((signal.SIGTERM, grace), (signal.SIGKILL, 1)):
        if not signal_group(group, number):
            return
        deadline = time.monotonic() + patience
        while signal_group(group, 0) and time.monotonic() < deadline:
            pause() if pause else time.sleep(0.01)
