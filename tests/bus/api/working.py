import threading
from contextlib import contextmanager

from bus import Bus


@contextmanager
def working(handler, name="bob", concurrency=None, **where):
    """Answer a bot's messages on a thread, for the length of the block."""
    stop = threading.Event()
    with Bus.open(name, **where) as bus:
        options = {"concurrency": concurrency}
        thread = threading.Thread(target=bus.work, args=(handler, stop), kwargs=options)
        thread.start()
        try:
            yield bus
        finally:
            stop.set()
            thread.join()
