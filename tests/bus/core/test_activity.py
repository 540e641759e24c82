"""A card's history names the teammate who acted."""

import pytest

from bus.board import finishing, questions
from bus.core import feed, tokens
from bus.core.caller import Caller
from bus.work import leases, messages
from tests.branches import commit, end_merge
from tests.staged_board import Board


@pytest.fixture
def ann(rig):
    def ann():
        token = rig.person(tokens.issue_token, person="ann").token
        return Caller(rig.store, rig.system(tokens.bearer, token))

    return ann


def by_ann(rig, task):
    return [(one.kind, one.detail) for one in rig.person(feed.activity, task) if one.actor == "ann"]


def test_a_merge_bears_the_name_of_whoever_asked_for_it(rig, ann):
    task = rig.configure("[bots.ada]").person(messages.send, "ada", "Mend it").task
    claim = rig.agent("ada").block(leases.claim)
    commit(rig, task)
    rig.agent("ada")(messages.reply, claim.id, "Done", claim.run)
    ann()(finishing.finish, task, "merge")
    end_merge(rig)
    assert rig.show(task).merge.asked_by == "ann"
    assert ("changed", "is in line to merge into main") in by_ann(rig, task)


def test_so_does_passing_a_gate(rig, ann):
    Board(rig).card_in("Scoped")
    (gate,) = rig.person(questions.decisions)
    assert ann()(questions.decide, gate.id, gate.choices[0]).decided_by == "ann"
    assert by_ann(rig, gate.task)[0] == ("decided", gate.choices[0])
