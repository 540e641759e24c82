"""Several hosts on one database, each driven turn by turn in this process."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from bus.admin import maintenance
from bus.admin.status import status
from bus.base.locks import locked
from bus.base.states import Outcome
from bus.core import hosts
from bus.core.agent_sessions import Usage
from bus.errors import Brake, Refused
from bus.queue.outbox import Draft
from bus.queue.runs import Result
from bus.work import control, dispatch, leases, logs, messages, schedules
from tests.rig import Rig

pytestmark = pytest.mark.postgres_only
SETTINGS = """
[limits]
max_conversation_messages = 5

[bots.alice]
[bots.echo]
command = ["cat"]
concurrency = 3
[bots.safe]
command = ["cat"]
reassign_after = "2m"
[bots.coder]
agent = "claude"
daily_budget_usd = 1

[schedules.tick]
cron = "* * * * *"
to = "alice"
body = "tick"
"""


class Host(Rig):
    served = ("echo", "safe", "coder")

    def beat(self):
        self.system(hosts.heartbeat, self.served, [])

    def claim(self):
        orders = self.system(dispatch.cycle, {}, self.known, self.served)
        self.known |= orders.live.keys()
        return orders.new

    def answer(self, job, text="done", usage=None):
        self.system(
            dispatch.cycle, {job.token: Result(Outcome.ANSWERED, text, usage)}, self.known, ()
        )


@pytest.fixture
def pair(database_url, tmp_path):
    with ExitStack() as stack:
        both = [stack.enter_context(closing(Host(tmp_path / name, database_url))) for name in "ab"]
        for host in both:
            host.configure(SETTINGS).known = set()
            stack.enter_context(locked(host.home.daemon_lock, 1))
            host.system(hosts.register)
            host.beat()
        yield both


def at_once(pair, work):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(work, pair * 4))


def pass_time(pair, seconds, *, heard):
    """Only the hosts in `heard` stay in touch meanwhile."""
    for _ in range(seconds // 5):
        for host in pair:
            host.skip_ahead(5)
        for host in heard:
            host.beat()


def with_session(host, cost=0.0):
    """A task that has left an agent's session on the host."""
    sent = host.person(messages.send, "coder", "first")
    figures = {"input_tokens": 1, "output_tokens": 1, "cost_usd": cost}
    host.answer(*host.claim(), usage=Usage("a-session", figures))
    return sent.task


def test_a_bots_concurrency_holds_across_hosts(pair):
    a, b = pair
    a.person(messages.send_many, [Draft("echo", "work")] * 10)
    claimed = at_once(pair, Host.claim)
    assert len({job.token for jobs in claimed for job in jobs}) == 3
    holder, job = next(
        (host, jobs[0]) for host, jobs in zip(pair * 4, claimed, strict=True) if jobs
    )
    holder.answer(job)
    assert len((b if holder is a else a).claim()) == 1


def test_a_key_gives_one_message_across_hosts(pair):
    sent = at_once(pair, lambda host: host.person(messages.send, "alice", "once", key="k"))
    assert {message.id for message in sent} == {1}


def test_a_brake_holds_across_hosts(pair):
    pair[0].person(messages.send, "echo", "work")
    (job,) = pair[0].claim()

    def send(host):
        try:
            return bool(host.agent("echo", run=job.token)(messages.send, "alice", "more"))
        except Brake:
            return False

    assert sum(at_once(pair, send)) == 5


def test_a_budget_spent_on_one_host_pauses_the_bot_on_all(pair):
    a, b = pair
    with_session(a, cost=1.5)
    b.person(messages.send, "coder", "more")
    assert b.claim() == []


def test_a_schedule_fires_once(pair):
    pair[0].system(schedules.fire, "tick")
    overdue = schedules.ScheduleState(schedules.Rule("* * * * *", None), next=0)
    pair[0].system(schedules.STATES.put, "tick", overdue)
    for host in pair:  # to the start of a minute, so that the next is not reached
        host.skip_ahead(61 - host.system(lambda tx: tx.now) % 60)
    at_once(pair, lambda host: host.system(schedules.fire, "tick"))
    assert len(pair[0].person(messages.history)) == 1


def test_maintenance_runs_once(pair):
    turns = at_once(pair, lambda host: host.system(maintenance._take_turn, True, 0.0))
    assert sum(due for due, _, _ in turns) == 1


def test_a_duty_passes_on_when_its_holder_falls_silent_or_leaves(pair):
    a, b = pair
    assert [host.system(hosts.acquire_duty, "poll") for host in (a, b, a)] == [True, False, True]
    pass_time(pair, 35, heard=[b])
    assert [host.system(hosts.acquire_duty, "poll") for host in (b, a)] == [True, False]
    b.system(hosts.unregister)
    assert a.system(hosts.acquire_duty, "poll")


def test_a_host_that_was_cut_off_reports_when_it_is_back(pair):
    a, b = pair
    sent = a.person(messages.send, "echo", "work")
    (job,) = a.claim()
    pass_time(pair, 180, heard=[b])
    b.system(dispatch.sweep)
    report = b.person(status)
    assert not report.healthy
    assert {one.host: one.condition for one in report.hosts} == {
        a.home.host: "silent",
        b.home.host: "live",
    }
    assert [(one.task, one.remedy) for one in report.stuck] == [("t1", "bus retry --force t1")]
    assert b.claim() == []
    a.answer(job, "late")
    assert b.show(sent.id).messages[0].response == "late"


def test_force_hands_a_run_on_and_its_late_result_is_refused(pair):
    a, b = pair
    sent = a.person(messages.send, "echo", "work")
    (first,) = a.claim()
    with pytest.raises(Refused, match="running, not stuck"):
        b.person(control.retry, sent.id, force=True)
    pass_time(pair, 35, heard=[b])
    b.person(control.retry, sent.id, force=True)
    (second,) = b.claim()
    a.answer(first, "late")
    b.answer(second, "in time")
    assert b.show(sent.id).messages[0].response == "in time"


def test_work_that_is_safe_to_repeat_is_handed_on_after_the_stated_silence(pair):
    a, b = pair
    a.person(messages.send, "safe", "work")
    a.claim()
    for seconds, heard, handed_on in [(600, [], 0), (100, [b], 0), (30, [b], 1)]:
        pass_time(pair, seconds, heard=heard)  # an outage of the database counts against nobody
        b.system(dispatch.sweep)
        assert len(b.claim()) == handed_on


def test_a_follow_up_goes_to_the_host_of_its_session(pair):
    a, b = pair
    b.person(messages.send, "coder", "second", task=with_session(a))
    assert b.claim() == []
    assert [job.session for job in a.claim()] == ["a-session"]


def test_a_follow_up_whose_host_is_gone_says_so_and_can_start_afresh(pair):
    a, b = pair
    b.person(messages.send, "coder", "second", task=(task := with_session(a)))
    a.system(hosts.unregister)
    (stuck,) = b.person(status).stuck
    assert stuck.reason.endswith(f"is on {a.home.host}, which is gone")
    b.person(control.retry, task, force=True)
    assert [job.session for job in b.claim()] == [None]


def test_a_follow_up_that_its_host_cannot_run_says_so_and_can_be_freed(pair):
    a, b = pair
    b.person(messages.send, "echo", "second", task=(task := with_session(a)))
    a.served = ["coder"]
    a.beat()
    (stuck,) = b.person(status).stuck
    assert stuck.reason.endswith("which cannot run echo")
    b.person(control.retry, task, force=True)
    assert len(b.claim()) == 1


def test_a_bot_that_pulls_takes_a_follow_up_wherever_the_session_is(pair):
    a, b = pair
    b.person(messages.send, "alice", "second", task=with_session(a))
    assert [claim.body for claim in b.agent("alice")(leases.take, 1)[0]] == ["second"]


def test_another_host_reads_the_end_of_a_log_and_is_told_of_the_rest(pair):
    a, b = pair
    a.person(messages.send, "echo", "work")
    (job,) = a.claim()
    (folder := a.home.run_folder(job.token)).mkdir(parents=True)
    (folder / "stdout").write_text("é\0")
    a.system(logs.share, job.token)
    first = b.person(logs.logs, "t1").stdout
    assert first.text == "é\0"
    (folder / "stdout").write_text("é\0" + "x" * 1000 + (tail := "y" * logs.SHARED_TAIL))
    a.system(logs.share, job.token)
    second = b.person(logs.logs, "t1", stdout_at=first.next).stdout
    assert second.text == f"[1,000 bytes here can be read only on {a.home.host}]\n{tail}"
    assert second.next == second.size


def test_a_host_that_was_given_up_for_lost_is_listed_again(pair):
    a, b = pair
    pass_time(pair, 35, heard=[b])
    b.person.block(maintenance.clean)
    assert len(b.person(status).hosts) == 1
    a.beat()
    assert len(b.person(status).dispatchers) == 2


def test_a_copy_of_a_home_cannot_pose_as_its_host(pair, database_url, tmp_path):
    with closing(Rig(tmp_path / "twin", database_url).configure()) as twin:
        twin.home.read_or_create("host", pair[0].home.host)
        with pytest.raises(Refused, match="a name of its own"):
            twin.system(hosts.register)
        pair[0].system(hosts.unregister)
        twin.system(hosts.register)  # a home that was moved
