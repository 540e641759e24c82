"""What a person wrote on a card is never silently overwritten, dropped or deleted."""

import pytest

from bus.admin import maintenance
from bus.board import cards, questions, stage_actions, threads, versions
from bus.core import card_texts
from bus.errors import Forbidden, Invalid, NotFound
from bus.work import leases, messages
from tests.staged_board import GATES, REFINEMENT, Board

WRITERS = {
    "title": lambda who, id, text, **base: who(cards.rename, text, id, **base),
    "note": lambda who, id, text, **base: who(cards.note, text, id, **base),
    **{
        name: lambda who, id, text, name=name, **base: who(
            stage_actions.edit, id, **{name: text}, **base
        )
        for name in card_texts.BRIEF_FIELDS
    },
}


def kept(rig, id, field, **options):
    return [one.text for one in rig.person(versions.versions, id, **options) if one.field == field]


@pytest.mark.parametrize("field", WRITERS)
def test_of_two_edits_from_one_text_the_first_stands_and_the_second_is_kept(rig, field):
    write, id = WRITERS[field], Board(rig).add()
    base = getattr(rig.show(id), field) or ""
    assert write(rig.person, id, "First", base=f"{base}\r\n").notice is None
    card = write(rig.person, id, "Second", base=base)
    assert (getattr(card, field), "kept as version" in card.notice) == ("First", True)
    (clash,) = rig.person(versions.versions, id, clashed=True)
    assert getattr(rig.person(versions.recover, id), field) == "First"  # no file took it

    assert getattr(rig.person(versions.recover, id, clash.id), field) == "Second"
    assert kept(rig, id, field) == [*filter(None, [base]), "First", "Second"]
    assert kept(rig, id, field, clashed=True) == []


@pytest.mark.parametrize("field", WRITERS)
def test_an_edit_without_a_base_replaces_the_text_which_can_be_restored(rig, field):
    write, id = WRITERS[field], Board(rig).add()
    write(rig.person, id, "Mine")
    assert getattr(write(rig.agent("coder"), id, "Theirs"), field) == "Theirs"
    mine = next(one for one in rig.person(versions.versions, id) if one.text == "Mine")
    assert (mine.author, mine.current) == ("operator", False)
    assert getattr(rig.person(versions.recover, id, mine.id), field) == "Mine"


def test_a_stale_edit_that_changes_nothing_is_no_clash(rig):
    id = Board(rig).add(body="Old")
    rig.person(stage_actions.edit, id, request="New")
    assert rig.person(stage_actions.edit, id, request="Old", base="Old").request == "New"
    assert rig.person(stage_actions.edit, id, request="New", base="Old").notice is None
    assert kept(rig, id, "request", clashed=True) == []


def test_an_edit_with_a_base_takes_only_one_text(rig):
    id = Board(rig).add(body="New")
    with pytest.raises(Invalid, match="one text"):
        rig.person(stage_actions.edit, id, request="A", scope="B", base="New")


def lose_a_rename(rig, id):
    rig.person(cards.rename, "Late", id, base="Something else")
    (clash,) = rig.person(versions.versions, id, clashed=True)
    return clash.id


def test_a_version_cannot_be_recovered_onto_another_card(rig):
    app = Board(rig)
    version = lose_a_rename(rig, app.add())
    with pytest.raises(NotFound):
        rig.person(versions.recover, app.add(), version)


def test_only_a_person_dismisses_an_edit_and_it_is_still_kept(rig):
    app = Board(rig)
    version = lose_a_rename(rig, id := app.add())
    with pytest.raises(Forbidden):
        app.coder(versions.dismiss, id, version)
    rig.person(versions.dismiss, id, version)
    assert (kept(rig, id, "title", clashed=True), kept(rig, id, "title")) == ([], ["Late"])


def test_a_restored_scope_is_approved_again(rig):
    app = Board(rig)
    id = app.card_in("Scoped")
    rig.person(stage_actions.edit, id, scope="- [ ] Less")
    app.advance(id)
    first = next(one for one in rig.person(versions.versions, id) if one.field == "scope")
    rig.person(versions.recover, id, first.id)
    assert (first.author, app.place(id)) == ("coder", ("Scoped", "Approve"))


def test_a_scope_saved_while_refine_runs_stands_and_waits_for_a_person(rig):
    app = Board(rig, auto=GATES)
    id, claim = app.add(), app.claim()
    rig.person(stage_actions.edit, id, scope="- [ ] Mine")
    app.coder(messages.reply, claim.id, REFINEMENT, claim.run)
    card = rig.show(id)
    assert (card.scope, card.refined, card.column) == ("- [ ] Mine", "It should greet.", "Scoped")
    assert "The scope was edited while coder was refining" in card.gate.text
    assert kept(rig, id, "scope", clashed=True) == ["- [ ] Write hello.txt"]


def test_a_scope_that_refine_was_shown_is_replaced_and_kept(rig):
    app = Board(rig)
    rig.person(stage_actions.edit, id := app.add(), scope="- [ ] Mine")
    app.advance(id)
    assert "- [ ] Mine" in app.answer(REFINEMENT)
    assert kept(rig, id, "scope") == ["- [ ] Mine", rig.show(id).scope]
    assert rig.show(id).gate.text == "Approve this scope?"


def test_only_what_agents_wrote_is_pruned(rig):
    id = Board(rig).add()
    mine = [f"Mine {number}" for number in range(30)]
    theirs = [f"Theirs {number}" for number in range(30)]
    for text in mine * 2:
        rig.person(cards.note, text, id)
    for text in [mine[-1], mine[0], *theirs]:
        rig.agent("coder")(cards.note, text, id)
    assert sorted(kept(rig, id, "note")) == sorted(mine + theirs[-card_texts.MOST_BY_AGENTS :])


def test_a_title_or_a_note_that_is_too_long_to_show_is_kept_whole(rig):
    long = "word " * 100 + "end"
    card = rig.configure().person(cards.add, long)
    for one in (card, rig.person(cards.note, long, card.id)):
        assert "has all of it" in one.notice
    assert long in kept(rig, card.id, "title")
    assert long in kept(rig, card.id, "note")


def test_a_threads_title_follows_its_reports_until_a_person_renames_the_card(rig):
    id = rig.configure().person(threads.thread, "started", "a", "One").id
    assert rig.person(threads.thread, "idle", "a", "Two").title == "Two"
    assert rig.person(threads.thread, "idle", "a", "Three").title == "Three"
    rig.person(cards.rename, "Mine", id)
    assert rig.agent("ci")(threads.thread, "started", "a", "Three").title == "Mine"


TOUCHES = {
    "rename": lambda who, id: who(cards.rename, "Mine", id),
    "note": lambda who, id: who(cards.note, "Mine", id),
    "move": lambda who, id: who(cards.move, "todo", id),
    "clash": lambda who, id: who(cards.note, "Mine", id, base="Other"),
}


def survives(rig):
    rig.skip_ahead(30 * 86400)
    return rig.person.block(maintenance.clean).deleted == 0


@pytest.mark.parametrize("who", ["person", "agent"])
@pytest.mark.parametrize("how", TOUCHES)
def test_a_request_that_a_person_has_touched_is_not_cleaned_away(rig, how, who):
    sent = rig.configure("[bots.ada]").person(messages.send, "ada", "Hello")
    TOUCHES[how](rig.person if who == "person" else rig.agent("ada"), sent.task)
    rig.agent("ada")(messages.reply, sent.id, "Hi")
    assert survives(rig) == (who == "person")


@pytest.mark.parametrize("answer", ["Yes", "Only on Fridays"])
def test_an_answer_in_a_persons_own_words_keeps_its_request(rig, answer):
    sent = rig.configure("[bots.ada]").person(messages.send, "ada", "Hello")
    (claim,), _ = rig.agent("ada")(leases.take, 1)
    ada = rig.agent("ada", run=claim.run)
    rig.person(questions.decide, ada(questions.question, "Deploy?", ["Yes", "No"]).id, answer)
    ada(messages.reply, sent.id, "Done")
    assert survives(rig) == (answer != "Yes")
