import pytest

from bus.board import thread_requests, threads
from bus.board.thread_requests import Action
from bus.core import deliveries, lookup
from bus.integrations.bb import outcomes
from bus.store.models import TASK


@pytest.mark.parametrize("outcome", [outcomes.succeeded, outcomes.failed])
def test_an_outcome_for_a_card_that_was_deleted_meanwhile_ends_its_delivery(rig, outcome):
    rig.person(threads.thread, "idle", "a", source="bb")
    task = rig.person(lookup.task, "a")
    rig.person(thread_requests.request, task, Action.RENAME, title="New")
    (delivery,) = rig.person(deliveries.deliveries)
    rig.person(lambda tx: tx.delete(TASK, task.id))
    rig.person(outcome, delivery, "text")
    assert rig.person(deliveries.deliveries) == []
