import json

from tests.bus.work.test_schedules import SETTINGS


def test_a_schedule_is_listed_and_fired(rig):
    rig.configure(SETTINGS)
    assert "never" in rig.run("schedules").stdout
    assert json.loads(rig.run("schedules", "run", "standup", "--json").stdout)["id"] == 1
    rig.run("cancel", "1")
    assert "t1 cancelled: Cancelled by operator" in rig.run("schedules").stdout
    assert json.loads(rig.run("schedules", "--json").stdout)[0]["last_status"] == "cancelled"
