from bus import messages, schedules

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
