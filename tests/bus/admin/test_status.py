import pytest
from pydantic_core import to_jsonable_python

from bus.admin import status
from bus.base import status_text
from bus.board import cards
from bus.core import boards
from bus.work import control, leases, messages

SETTINGS = '[bots.bob]\n[bots.carol]\n[bots.echo]\ncommand = "cat"\n'


@pytest.fixture
def look(rig):
    rig.configure(SETTINGS)
    return lambda bot=None: rig.person(status.status, bot)


def reasons(found):
    return [(item.reason, item.remedy) for item in found.stuck]


def test_an_idle_bus_is_healthy_without_a_daemon(look):
    assert (look().healthy, look().dispatchers, look().stuck) == (True, [], [])


def test_work_with_no_dispatcher_is_unhealthy_at_once(rig, look):
    rig.person(messages.send, "echo", "hello")
    assert not look().healthy
    assert reasons(look()) == [("no dispatcher is running", "bus serve")]


def test_a_paused_bot_is_the_reason_and_in_time_unhealthy(rig, look):
    rig.person(control.pause, "bob")
    rig.person(messages.send, "bob", "hello")
    assert reasons(look()) == [("bob is paused: operator paused it", "bus resume bob")]
    assert look().healthy
    rig.skip_ahead(601)
    assert not look().healthy


def test_a_bot_that_was_removed_is_the_reason(rig, look):
    sent = rig.person(messages.send, "bob", "hello")
    rig.configure("[bots.carol]\n")
    assert reasons(look()) == [
        ("there is no bot bob in bus.toml any more", f"bus cancel {sent.task}")
    ]


def test_a_failed_dependency_is_the_reason(rig, look):
    first = rig.person(messages.send, "bob", "one")
    rig.person(messages.send, "carol", "two", after=[first.task])
    rig.person(control.cancel, first.id)
    assert reasons(look()) == [("it comes after t1, which was cancelled", "bus retry t1")]


def test_an_unread_inbox_is_stuck_only_after_a_while(rig, look):
    rig.person(messages.send, "bob", "hello")
    assert look().stuck == []
    assert look("bob").bots[0].reason == "bob has not read its inbox"
    rig.skip_ahead(601)
    assert (look().healthy, len(look().stuck), look("carol").stuck) == (False, 1, [])
    assert look().oldest_wait > 600


def test_waiting_in_line_behind_running_work_is_healthy_and_names_the_blocker(rig, look):
    for body in ("one", "two"):
        rig.person(messages.send, "bob", body)
    rig.agent("bob").block(leases.claim, lease=3600)
    rig.agent("bob")(messages.send, "carol", "help", awaited=True)
    assert look("bob").bots[0].reason == (
        "it is in line behind t1, which holds bob's slot: it waits for carol (message 3)"
    )
    rig.agent("carol").block(leases.claim, lease=3600)
    rig.skip_ahead(601)
    assert look().healthy


def test_the_text_of_a_long_queue_fits_a_screen(rig, look):
    for _ in range(50):
        rig.person(messages.send, "echo", "hello")
    rig.person(messages.send, "bob", "first line\nsecond line")
    rig.agent("bob").block(leases.claim)
    text = status_text.render(to_jsonable_python(look()))
    assert len(text.splitlines()) <= 24
    assert "t1, t2, t3 and more: no dispatcher is running  → bus serve" in text


def test_the_text_has_none_of_a_messages_terminal_controls(rig, look):
    rig.person(messages.send, "bob", "\x1b[2Jwiped")
    rig.agent("bob").block(leases.claim)
    text = status_text.render(to_jsonable_python(look()))
    assert "wiped" in text
    assert "\x1b" not in text


def test_a_dependency_that_was_taken_off_the_board_is_the_reason(rig, look):
    card = rig.person(cards.add, "First")
    rig.person(messages.send, "bob", "then", after=[card.id])
    rig.person(cards.remove, card.id)
    assert reasons(look()) == [
        ("it comes after t1, which was taken off the board", "bus move done t1")
    ]


def test_a_gate_is_listed_with_its_card_s_title(rig, look):
    rig.configure(SETTINGS + '[boards.app]\nworkflow = "staged"\nbot = "echo"\n')
    rig.person(boards.apply_settings)
    rig.person(cards.add, "Greet the user", board="app")
    assert [work.title for work in look().decisions] == [
        "Greet the user · Accept it, and refine it?"
    ]
