"""Commands that start, reload and stop the daemon."""

import gc
import os
import signal

import click

from adapters.cli import console
from adapters.client import Client
from bus.base.actor import identify
from bus.base.home import Home
from bus.base.locks import is_held
from bus.base.wire import WRITE_TIMEOUT


@click.command()
def serve() -> None:
    """Run the dispatcher, the web board and the adapters.

    Ctrl-C stops the workers and puts their work back in the queue. SIGTERM leaves them running for
    the next daemon. SIGHUP reloads the settings.
    """
    import anyio

    from adapters.services import SERVICES
    from bus.app import open_store
    from dispatcher import systemd
    from dispatcher.daemon import Daemon, hold_daemon_lock, raise_descriptor_limit

    async def run() -> None:
        await Daemon(store, SERVICES).run()

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, every exit status reads as 0
    raise_descriptor_limit()
    home = Home()
    if not home.database.exists():
        _create_database(home)
    with hold_daemon_lock(home), open_store(home) as store:
        systemd.configure_logging()
        gc.freeze()  # imported objects are never freed, so the collector can skip them
        anyio.run(run)


def _create_database(home: Home) -> None:
    """Create the database in a child process, so that the daemon is spared Alembic's 15 MB."""
    from bus.store.engine import Store

    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        Store(home).close()
    finally:
        os._exit(0)  # on failure, the daemon hits the same error and reports it


@click.command()
def reload() -> None:
    """Have the daemon read bus.toml again."""
    Client(identify(), Home()).remote("reload", {}, WRITE_TIMEOUT)
    console.say("Reloaded.")


@click.command()
def stop() -> None:
    """Stop the daemon and its workers, whose work is requeued."""
    home = Home()
    Client(identify(), home).remote("stop", {}, WRITE_TIMEOUT)
    is_held(home.daemon_lock, wait=True)
    console.say("Stopped.")
