"""A staged card whose settings change under it, at each of its steps."""

import pytest

from bus.admin import status
from bus.board import columns, compose, listing, stage_actions
from bus.core import boards, workflows
from bus.errors import Refused
from bus.store.models import COLUMN
from bus.work import leases, messages
from tests.staged_board import GATES, REFINEMENT, Board

BOTS = "[bots.coder]\n[bots.other]\n"
STAGED = '[boards.app]\nworkflow = "staged"\n'
CHANGES = {
    "no settings": "",
    "no board": BOTS,
    "no workflow": f'{BOTS}[boards.app]\nbot = "coder"',
    "no bot for the board": BOTS + STAGED,
    "another bot": f'[bots.other]\n{STAGED}bot = "other"',
    "a bot for one stage": f'{BOTS}{STAGED}stages.develop.bot = "other"',
    "automatic gates": f'{BOTS}{STAGED}bot = "coder"\n'
    + "".join(f'gates.{gate} = "auto"\n' for gate in GATES),
}
STEPS = 10  # four gates, and for each of three stages a claim and an answer


class Journey:
    """One card, taken a step at a time by whichever bot it is given to."""

    def __init__(self, rig):
        self.rig, self.id, self.run = rig, Board(rig).add(), None

    def configure(self, settings):
        self.rig.configure(settings).system(boards.apply_settings)

    def step(self):
        card = self.rig.show(self.id)
        if self.run:
            self.finish(card)
        elif card.stage:
            bot = self.rig.agent(card.assignee)
            self.run = bot, bot(leases.take, 1)[0][0]
        else:
            self.rig.person(stage_actions.advance, self.id)

    def finish(self, card):
        (bot, claim), self.run = self.run, None
        if card.stage == "validate":
            bot(stage_actions.verdict, "pass")
        if card.stage:  # or else the change has stopped it
            bot(messages.reply, claim.id, REFINEMENT, claim.run)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("steps", range(STEPS))
def test_a_card_gets_to_done_whatever_changed_on_its_way(rig, steps, change):
    journey = Journey(rig)
    for _ in range(steps):
        journey.step()
    journey.configure(CHANGES[change])
    if journey.run:
        journey.step()

    view, card = rig.person(listing.board, "app"), rig.show(journey.id)
    staged = change != "no workflow"
    assert (view.workflow == "staged", card.staged) == (staged, staged)
    assert any(column.stage for column in view.columns) == staged
    rig.person(status.status)

    journey.configure(f'[bots.last]\n{STAGED}bot = "last"')
    for _ in range(STEPS):
        if rig.show(journey.id).column != "Done":
            journey.step()
    assert rig.show(journey.id).column == "Done"
    assert [one.name for one in rig.person(columns.columns, "app")] == [
        *boards.LAYOUTS["staged"].values()
    ]


def test_a_board_taken_out_of_the_settings_keeps_its_stages_and_says_how_to_go_on(rig):
    app = Board(rig)
    id = app.card_in("Approved")
    rig.configure(BOTS)
    with pytest.raises(Refused, match="has to stay"):
        rig.person(columns.delete_column, "Scoped", "app")
    with pytest.raises(Refused, match=r"no longer in bus\.toml"):
        app.advance(id)


def test_a_stage_column_that_was_deleted_is_put_back(rig):
    app = Board(rig)
    app.advance(id := app.add())
    scoped = rig.person(columns.columns, "app")[2]
    rig.system(lambda tx: tx.delete(COLUMN, scoped.id))
    app.answer(REFINEMENT)
    assert app.place(id) == ("Scoped", "Approve")


def test_a_live_run_keeps_its_message_and_what_follows_goes_to_the_new_bot(rig):
    app = Board(rig)
    app.advance(id := app.add())
    claim = app.claim()
    rig.configure(CHANGES["another bot"]).system(boards.apply_settings)
    rig.person(compose.respond, id, "And wave.")
    app.coder(messages.reply, claim.id, REFINEMENT, claim.run)
    assert [(one.to_bot, one.status) for one in rig.show(id).messages] == [
        ("coder", "done"),
        ("other", "pending"),
    ]


def test_a_run_that_is_lost_after_its_bot_was_replaced_goes_to_the_new_bot(rig):
    app = Board(rig)
    app.advance(id := app.add())
    app.claim()
    rig.configure(CHANGES["another bot"]).system(boards.apply_settings)
    rig.skip_ahead(86400)
    rig.system(leases.expire)
    rig.system(workflows.settings_changed)
    assert rig.show(id).assignee == "other"
