"""Alerts, with the daemon's looks made by hand and the clock moved on."""

from collections import namedtuple
from contextlib import ExitStack, closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus.admin import alerts
from bus.admin.health import Problem
from bus.admin.status import status
from bus.base.locks import locked
from bus.core import bots, deliveries, events, hosts, lookup
from bus.core.hosts import Check
from bus.errors import Forbidden, Refused, StoreError
from bus.integrations import alerting
from bus.work import control, messages
from dispatcher import watcher
from tests.rig import Rig

SETTINGS = """
alerts.command = "true"
dispatcher.silent_after = "1d"
[bots.alice]
[bots.bob]
"""
CHAT = 'telegram.operator_chat = "-100"\nbots.ops.telegram.token_env = "TOKEN"\n'
PRIVATE = {"chat": 1234}


@pytest.fixture
def rig(rig):
    return rig.configure(SETTINGS)


def look(*rigs, seconds=20):
    """Look from each host, now and after a while."""
    for wait in (0, seconds):
        for rig in rigs:
            rig.skip_ahead(wait)
        for rig in rigs:
            alerting.watch(rig.system)


def queued(rig, channel=alerting.COMMAND):
    found = rig.person(deliveries.deliveries, all=True, limit=1000)
    return [one for one in found if one.channel == channel]


def sent(rig, channel=alerting.COMMAND):
    return [one.payload["text"] for one in queued(rig, channel)]


def states(rig):
    return [one.payload["state"] for one in queued(rig)]


def test_stuck_work_is_announced_once_and_so_is_its_recovery(rig):
    waiting = [rig.person(messages.send, "alice", "hi") for _ in range(30)]
    look(rig)
    assert sent(rig) == []
    rig.skip_ahead(600)
    look(rig)
    with closing(Rig(rig.folder, rig.database_url)) as restarted:
        restarted.skip_ahead(rig.store.clock_offset)
        look(restarted)
    text = (
        "Work for alice is stuck (t1, t2, t3 and more): alice has not read its inbox. "
        "Try `bus inbox --bot alice`."
    )
    assert sent(rig) == [text]
    assert [(one.text, one.firing) for one in rig.person(status).alerts] == [(text, True)]

    for message in waiting:
        rig.agent("alice")(messages.reply, message.id, "done")
    look(rig)
    look(rig)
    assert sent(rig)[1:] == ["Recovered: Work for alice is no longer stuck."]
    assert [one.payload["problems"] for one in queued(rig)] == [["stuck alice"]] * 2
    assert [one.firing for one in rig.person(alerts.alerts)] == [False, False]
    assert rig.person(status).healthy


def test_a_daemon_that_has_only_just_begun_to_look_announces_nothing(rig):
    rig.person(messages.send, "alice", "hi")
    rig.skip_ahead(601)
    alerting.watch(rig.system)
    rig.skip_ahead(3600)
    alerting.watch(rig.system, watched_for=1)
    assert sent(rig) == []


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 400)), max_size=60))
def test_whatever_a_problem_does_the_news_is_sparse_and_ends_true(spells):
    rules = namedtuple("Rules", "after")(15)
    tx = type("Tx", (), {"now": 1e9, "settings": namedtuple("Settings", "alerts")(rules)})
    problem, watch, news = Problem("key", "bad", "good"), None, []
    for present, seconds in [*spells, (False, 1900)]:
        began = tx.now
        for _ in range(0, seconds, 5):
            before = watch or alerts.Watch(problem)
            watch = alerts._advance(tx, before, problem if present else None, float("inf"))
            if watch and watch.firing != before.firing:
                assert watch.firing == present
                news.append(tx.now)
            tx.now += 5
        assert not (present and tx.now - began > 15) or watch.firing
    assert not (watch and watch.firing)
    assert all(later - earlier > 3600 for earlier, later in zip(news, news[12:], strict=False))


def test_many_problems_share_a_message_and_notices_have_a_limit(rig):
    names = [f"bot{number}" for number in range(25)]
    rig.configure(SETTINGS + "".join(f"[bots.{name}]\n" for name in names))
    for name in names:
        rig.person(messages.send, name, "hi")
    rig.skip_ahead(601)
    look(rig)
    (text,) = sent(rig)
    assert text.splitlines()[10:] == ["And 15 more. See: bus alerts"]

    for number in range(40):
        rig.system(events.alert, str(number), f"notice {number}")
    assert sent(rig)[-2:] == ["notice 19", alerting.NOTICES.notice]
    assert len(rig.person(alerts.alerts, 100)) == 65


def test_no_private_text_leaves_in_an_alert(rig):
    rig.configure(CHAT + SETTINGS)
    message = rig.person(messages.send, "alice", "SECRET", origin=PRIVATE)
    id = rig.system(lookup.task, message.task).id
    rig.system(bots.pause_for, "alice", "it keeps failing", "cannot do SECRET", "Mend it", id)
    delivery = rig.system(deliveries.enqueue, channel="webhook", lane="a/1", kind="x", task_id=id)
    rig.system(deliveries.mark_failed, delivery, "cannot take SECRET")
    rig.skip_ahead(601)
    look(rig)
    assert sent(rig) == sent(rig, "telegram ops")
    assert sent(rig) == [
        "t1, which is private, raised an alert. See: bus status",
        "Work for alice is stuck (t1): alice is paused. Try `bus resume alice`.\n"
        "Deliveries by webhook are failing. See `bus deliveries`.",
    ]
    assert "SECRET" not in str(rig.agent("bob")(alerts.alerts))


@pytest.mark.parametrize("chat_works", [True, False])
def test_a_failing_channel_does_not_feed_on_itself(rig, chat_works):
    def attempt_all(final):
        for one in rig.person(deliveries.deliveries):
            if one.channel != alerting.COMMAND and chat_works:
                rig.system(deliveries.mark_delivered, one.id)
            elif one.status == "pending":
                rig.system(deliveries.mark_failed, one.id, "refused", final=final)

    rig.configure(CHAT + SETTINGS).person(alerting.send_test_alert)
    for final in (False, True, False, True):
        attempt_all(final)
        look(rig)
    assert len(rig.person(status).alerts) == (1 if chat_works else 2)
    rig.person(deliveries.replay, drop=True)
    look(rig)
    attempt_all(True)
    look(rig)
    assert states(rig) == ["test"]
    told = [
        "Alerts by alert-command are failing: refused. See `bus deliveries`.",
        "Recovered: Alerts by alert-command are no longer failing.",
    ]
    assert sent(rig, "telegram ops")[1:] == (told if chat_works else [])
    assert rig.person(status).healthy


def test_a_test_needs_a_channel_and_a_person(rig):
    with pytest.raises(Forbidden):
        rig.agent("alice")(alerting.send_test_alert)
    with pytest.raises(Refused, match="nowhere to go"):
        rig.configure().person(alerting.send_test_alert)


def test_an_outage_of_the_database_is_told_once_it_is_over(rig, monkeypatch):
    def down(*_, **__):
        raise StoreError("It is gone.")

    clock = [0]
    monkeypatch.setattr(watcher, "monotonic", lambda: clock[0])
    watchers = [watcher.Watcher(rig.system) for _ in "ab"]
    for seconds, told in ((5, 0), (120, 1)):
        with monkeypatch.context() as patch:
            patch.setattr(rig.store, "transact", down)
            for one in watchers:
                one.watch()
        clock[0] += seconds
        for one in watchers * 2:
            one.watch()
        assert sent(rig) == ["Recovered: The database could not be used for 2m. It is gone."] * told


@pytest.mark.postgres_only
def test_hosts_share_each_alert_and_one_that_leaves_does_not_end_its_own(rig, tmp_path):
    with ExitStack() as stack:
        other = stack.enter_context(closing(Rig(tmp_path / "other", rig.database_url)))
        for host in (rig, other.configure(SETTINGS)):
            stack.enter_context(locked(host.home.daemon_lock, 1))
            host.system(hosts.register)
        other.system(hosts.heartbeat, [], [Check("bot x", False, "x is missing")])
        message = rig.person(messages.send, "alice", "hi")
        look(rig, other)
        assert sent(rig) == [f'The check "{other.home.host}: bot x" fails: x is missing']
        look(rig, other, seconds=600)
        look(other, rig)
        rig.person(control.cancel, message.task)
        other.system(hosts.unregister)
        look(rig)
        assert states(rig) == ["firing", "firing", "resolved"]
        assert sent(rig)[-1] == "Recovered: Work for alice is no longer stuck."
