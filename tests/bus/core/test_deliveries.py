import pytest

from bus.core import deliveries
from bus.store.models import DELIVERY


def enqueue(rig, lanes, channel="chat"):
    def work(tx):
        return [deliveries.enqueue(tx, channel=channel, lane=lane, kind="answer") for lane in lanes]

    return rig.system(work)


def due(rig, busy=(), room=1000):
    return {one.id for one in rig.system(deliveries.due, "chat", busy, room)[0]}


@pytest.mark.parametrize("extra", [-197, -1, 0, 1])
def test_only_the_first_of_each_free_lane_is_due(rig, extra):
    lanes = [f"lane {number}" for number in range(deliveries.MANY_LANES + extra)]
    enqueue(rig, [*lanes, "its own"], channel="another")
    firsts, seconds = enqueue(rig, lanes), enqueue(rig, lanes)
    assert due(rig) == {*firsts}
    assert len(due(rig, room=2)) == 2

    rig.system(deliveries.mark_delivered, firsts[0])
    rig.system(deliveries.postpone, firsts[1], 600, "Later")
    assert due(rig, busy=[lanes[2]]) == {seconds[0], *firsts[3:]}


def test_reporting_on_a_delivery_that_has_been_deleted_does_nothing(rig):
    (id,) = enqueue(rig, ["one"])
    rig.system(lambda tx: tx.delete(DELIVERY, id))
    rig.system(deliveries.mark_sending, id)
    rig.system(deliveries.mark_delivered, id)
    rig.system(deliveries.mark_failed, id, "Refused")
    assert rig.person(deliveries.deliveries, all=True) == []


@pytest.mark.sqlite_only
def test_a_backlog_adds_no_work_to_finding_what_is_due(rig):
    def steps():
        taken = []
        with rig.store.connection() as connection:
            connection.set_progress_handler(lambda: taken.append(1), 1)
        assert len(due(rig)) == 2
        connection.set_progress_handler(None, 1)
        return len(taken)

    enqueue(rig, ["one", "two"])
    few = steps()
    enqueue(rig, ["one", "two"] * 1000)
    assert 0 < steps() < 2 * few
