import pytest

from bus.admin import maintenance
from bus.errors import BusError, NotFound
from bus.work import leases, messages, schedules

SETTINGS = """
    [bots.bob]
    [schedules.standup]
    cron = "0 9 * * *"
    timezone = "UTC"
    to = "bob"
    body = "What moved?"
"""


def sent(rig):
    return [(message.subject, message.body) for message in rig.person(messages.history)]


def test_it_fires_once_when_due_however_often_it_is_asked(rig):
    rig.configure(SETTINGS)
    rig.skip_ahead(rig.system(schedules.fire, "standup"))
    assert sent(rig) == []
    for _ in range(3):
        assert 86000 < rig.system(schedules.fire, "standup") <= 86400
    assert sent(rig) == [("standup", "What moved?")]


def test_times_missed_while_no_daemon_ran_come_to_one_message(rig):
    rig.configure(SETTINGS).system(schedules.fire, "standup")
    rig.skip_ahead(10 * 86400)
    for _ in range(2):
        rig.system(schedules.fire, "standup")
    assert len(sent(rig)) == 1


def test_a_changed_rule_starts_afresh(rig):
    rig.configure(SETTINGS).system(schedules.fire, "standup")
    rig.skip_ahead(2 * 86400)
    rig.configure(SETTINGS.replace("0 9", "0 10")).system(schedules.fire, "standup")
    assert sent(rig) == []


def fire_after(rig, days):
    rig.skip_ahead(days * 86400)
    rig.system(schedules.fire, "standup")
    return len(sent(rig))


def test_at_most_one_firing_waits(rig):
    bob = rig.configure(SETTINGS).agent("bob")
    assert [fire_after(rig, days) for days in (0, 1, 1, 1)] == [0, 1, 1, 1]
    bob(leases.take, 1, 10 * 86400)
    assert [fire_after(rig, 1) for _ in range(2)] == [2, 2]


@pytest.mark.parametrize("days", [365, -365])
def test_a_clock_that_jumps_and_returns_neither_fires_it_nor_silences_it(rig, days):
    rig.configure(SETTINGS).system.block(maintenance.clean)
    assert [fire_after(rig, step) for step in (0, days, 0, -days, 0, 1)] == [0, 0, 0, 0, 0, 1]


def test_it_recovers_from_a_clock_that_was_ahead_long_enough_to_be_believed(rig):
    bob = rig.configure(SETTINGS).agent("bob")
    assert [fire_after(rig, days) for days in (0, 365)] == [0, 1]
    bob(messages.reply, 1, "ok")
    assert [fire_after(rig, days) for days in (-365, 1)] == [1, 2]


def test_firing_one_now_keeps_its_next_time_and_shows_how_it_ended(rig):
    bob = rig.configure(SETTINGS).agent("bob")
    [before] = rig.person(schedules.schedules)
    message = rig.person(schedules.run_schedule, " StandUp ")
    bob(messages.reply, message.id, "Nothing")
    [after] = rig.person(schedules.schedules)
    assert (before.last_at, message.from_bot) == (None, "bus")
    assert (after.next_at, after.last_at) == (before.next_at, message.created_at)
    assert (after.last_task, after.last_status) == (message.task, "done")
    assert fire_after(rig, 1) == 2
    with pytest.raises(NotFound, match="standup"):
        rig.person(schedules.run_schedule, "standap")


@pytest.mark.parametrize(("chat", "why"), [("general", "not CHAT or"), ("-100", "no bot has")])
def test_a_chat_that_cannot_be_posted_to_is_refused(rig, chat, why):
    with pytest.raises(BusError, match=why):
        rig.configure(f'{SETTINGS}chat = "{chat}"').person(schedules.schedules)
