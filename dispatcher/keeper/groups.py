"""Signal and end process groups."""

import os
import signal
import time
from collections.abc import Callable


def signal_group(group: int, number: int) -> bool:
    """Signal a process group. Return False if it is empty."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def end_group(
    group: int, grace: float, pause: Callable[[], object] = lambda: time.sleep(0.01)
) -> None:
    """Send SIGTERM, and SIGKILL after the grace. Returns when the group is empty."""
    for number, timeout in ((signal.SIGTERM, grace), (signal.SIGKILL, 1)):
        if not signal_group(group, number):
            return
        deadline = time.monotonic() + timeout
        while signal_group(group, 0) and time.monotonic() < deadline:
            pause()
