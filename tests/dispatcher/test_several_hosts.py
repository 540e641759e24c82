"""Real daemons on one PostgreSQL server."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from bus.admin.status import status
from bus.queue.outbox import Draft
from bus.work import control, messages
from dispatcher.process import Process
from tests.fakes.postgres import Proxy, sql
from tests.rig import Rig, eventually

pytestmark = pytest.mark.postgres_only
TASKS = 2000

# Each `echo` worker signs a ledger that all the hosts share.
SETTINGS = """
[web]
enabled = false

[dispatcher]
max_workers = 3
silent_after = 3

[bots.echo]
concurrency = 8
command = ["sh", "-c", '''
    echo "$BUS_MESSAGE $BUS_HOME" >> "$SHARED/ledger"
    read -r text; echo "$text"
''']

[bots.slow]
cwd = "only-here"
command = ["sh", "-c", "echo begun >&2; until [ -e go ]; do sleep 0.05; done; touch ended; cat"]
"""


@pytest.fixture
def three(rig, postgres_server, tmp_path):
    """Three hosts that are serving. The last is behind a proxy, and alone can run `slow`."""
    with ExitStack() as stack:
        proxy = stack.enter_context(Proxy(postgres_server))
        urls = {"a": rig.database_url, "b": rig.database_url, "c": proxy.url(rig.database_url)}
        hosts = [stack.enter_context(closing(Rig(tmp_path / name, urls[name]))) for name in urls]
        (shared := tmp_path / "shared").mkdir()
        for host in (rig, *hosts):
            host.configure(SETTINGS).env["SHARED"] = str(shared)
        (hosts[2].home.path / "only-here").mkdir()
        with ThreadPoolExecutor() as pool:
            list(pool.map(Rig.serve, hosts))
        yield *hosts, proxy
        print(*(host.log[-1500:] for host in hosts), sep="\n\n")


def lines(file):
    """The whole ones so far."""
    return file.read_text().split("\n")[:-1] if file.exists() else []


@pytest.mark.timeout(600)
def test_kills_a_cut_and_a_restart_lose_and_repeat_nothing(rig, three, postgres_server):
    a, b, c, proxy = three
    gate, ledger = c.home.path / "only-here", rig.folder / "shared/ledger"
    unsent = [Draft("echo", f"text {number}") for number in range(TASKS)]

    def under_way():
        """Send the next 250 tasks, and return while they are being worked on."""
        rig.person(messages.send_many, unsent[:250])
        del unsent[:250]
        eventually(lambda: len(lines(ledger)) >= TASKS - len(unsent) - 200)

    def column(query):
        return [value for (value,) in sql(rig.database_url, query)]

    slow = rig.person(messages.send, "slow", "kept")
    with (tail := rig.folder / "tail").open("w") as output:
        rig.start("tail", "--json", stdout=output)
    eventually(lambda: lines(tail))

    for host in (a, b, c):
        under_way()
        host.kill_daemon()
        host.serve()

    under_way()
    proxy.cut()
    (gate / "go").touch()
    eventually((gate / "ended").exists)
    stuck = rig.until(lambda: {one.task: one for one in rig.person(status).stuck}.get(slow.task))
    assert stuck.reason == f"its host {c.home.host} is not answering"
    under_way()
    proxy.mend()

    under_way()
    postgres_server.stop()
    postgres_server.start()

    under_way()
    postgres_server.stop(crash=True)
    a.kill_daemon()
    postgres_server.start()
    a.serve()

    under_way()
    rig.until(lambda: not column("SELECT id FROM outbox WHERE status = 'pending'"))

    ended = rig.person(messages.history, limit=2 * TASKS)
    assert len(ended) == TASKS + 1
    assert [message for message in ended if message.response != message.body] == []
    once_each = Counter(message.id for message in ended)

    signed = [line.split(" ", 1) for line in lines(ledger)]
    assert Counter([slow.id, *(int(id) for id, _ in signed)]) == once_each  # so none overlapped
    assert {home for _, home in signed} == {str(host.home.path) for host in (a, b, c)}

    happened = column("SELECT id FROM event ORDER BY id")
    eventually(lambda: len(lines(tail)) >= len(happened))
    feed = [*map(json.loads, lines(tail))]
    assert [event["id"] for event in feed] == happened
    for kind in ("started", "answered"):
        assert Counter(event["message"] for event in feed if event["kind"] == kind) == once_each

    report = rig.until(lambda: (report := rig.person(status)).healthy and report)
    assert {one.host: one.bots for one in report.dispatchers} == {
        a.home.host: ["echo"],
        b.home.host: ["echo"],
        c.home.host: ["echo", "slow"],
    }
    assert "begun" in (said := b.run("logs", slow.task)).stdout + said.stderr
    assert not any("Traceback" in host.log for host in (a, b, c))


def test_a_returning_daemon_stops_a_worker_whose_run_was_handed_on(rig):
    (rig.configure(SETTINGS).home.path / "only-here").mkdir()
    rig.serve()
    sent = rig.person(messages.send, "slow", "work")
    folder = eventually(
        lambda: [log.parent for log in rig.home.runs.glob("*/stderr") if lines(log)]
    )[0]
    rig.kill_daemon()
    rig.person(control.pause, "slow")
    rig.person(control.retry, sent.id, force=True)
    assert Process(folder).has_survivors()
    rig.serve()
    eventually(lambda: not Process(folder).has_survivors())
