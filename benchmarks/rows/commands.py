"""`bus send` and `bus status` as whole processes, with a daemon and without."""

import json

from benchmarks import on_crossbus
from benchmarks.harness import check, medians, scratch
from benchmarks.on_hermes import Kanban
from benchmarks.results import Result

CREATE, STATS = "`hermes kanban create`", "`hermes kanban stats`"


def measure():
    with scratch() as first, scratch() as second, scratch() as third:
        served, alone = on_crossbus.make_home(first), on_crossbus.make_home(second)
        with on_crossbus.serving(served):
            near, far, kanban = Client(served, daemons=1), Client(alone, daemons=0), Kanban(third)
            send, lone_send, create = medians(near.send, far.send, kanban.create, rounds=11)
            status, lone_status, stats = medians(near.status, far.status, kanban.stats, rounds=11)
    yield Result("`bus send`", "ms", send, CREATE, create, at_least=6)
    yield Result("`bus status`", "ms", status, STATS, stats, at_least=6)
    yield Result("`bus send`, no daemon", "ms", lone_send, CREATE, create, at_least=1 / 1.5)
    yield Result("`bus status`, no daemon", "ms", lone_status, STATS, stats, at_least=1 / 1.5)


class Client:
    def __init__(self, home, daemons):
        self.home, self.daemons, self.sent = home, daemons, 0
        self.send()  # makes the database
        self.status()

    def send(self):
        milliseconds, _ = on_crossbus.command(self.home, "send", "bob", "hello")
        self.sent += 1
        return milliseconds

    def status(self):
        """Times the page that people read, and checks the same figures as JSON."""
        milliseconds, page = on_crossbus.command(self.home, "status")
        status = json.loads(on_crossbus.command(self.home, "status", "--json")[1])
        check("bob" in page, f"status does not show the bots:\n{page}")
        check(status["messages"]["pending"] == self.sent, "Crossbus miscounts its messages")
        check(len(status["dispatchers"]) == self.daemons, "the daemon is not as it was set up")
        return milliseconds
