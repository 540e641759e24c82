"""kanban-context's functions, imported from `bus`."""

import pytest

from bus import (
    crossbot_get_history,
    crossbot_respond,
    crossbot_send,
    kanban_status,
    run_maintenance,
)
from bus.board import cards
from bus.errors import ConfigError, NotFound
from bus.store.models import OUTBOX
from bus.work import control


@pytest.fixture(autouse=True)
def become(rig, monkeypatch):
    rig.configure("[bots.alpha]\n[bots.bravo]\n")
    monkeypatch.setenv("CROSSBOT_BOT_NAME", "Alpha")
    return lambda name: monkeypatch.setenv("CROSSBOT_BOT_NAME", name)


def test_history_gives_a_message_in_the_old_plugins_shape():
    id = crossbot_send("Bravo", "Logs", "Read them")
    (row,) = crossbot_get_history()
    assert type(row.pop("ts")) is float
    assert row == {
        "id": id,
        "from_bot": "alpha",
        "to_bot": "bravo",
        "subject": "Logs",
        "body": "Read them",
        "status": "pending",
        "response_text": None,
        "completed_at": None,
    }


def test_a_message_is_answered_whole_and_its_task_completed(rig, become):
    id = crossbot_send("Bravo", "Logs", "Read them", kanban_task_id="t_abc123")
    become("bravo")
    answer = "All clear.\n" * 2000
    assert crossbot_respond(id, answer) is True
    (row,) = crossbot_get_history("alpha")
    assert (row["status"], row["response_text"]) == ("done", answer)
    assert row["completed_at"] >= row["ts"]
    card = rig.show(id)
    assert (card.column, card.note) == ("Done", "For t_abc123")
    assert card.last_message.startswith("All clear. All clear.")


def test_an_answer_that_is_not_taken_gives_false(become, caplog):
    id = crossbot_send("bravo", "Only a subject", "")
    assert crossbot_respond(id + 1, "Unknown") is False
    assert crossbot_respond(id, "Not mine") is False
    assert "is for bravo" in caplog.text
    become("bravo")
    assert [crossbot_respond(id, text) for text in ("One", "One", "Two")] == [True, True, False]
    assert crossbot_get_history()[0]["response_text"] == "One"


def test_only_a_task_of_ours_is_followed_up(rig):
    card = rig.person(cards.add, "Ship it")
    assert rig.show(crossbot_send("bravo", "", "Go", card.id)).id == card.id
    assert rig.show(crossbot_send("bravo", "", "Go", "1")).note == "For 1"


def test_history_has_both_directions_and_only_the_old_statuses(rig, become):
    rig.person(control.cancel, crossbot_send("bravo", "", "First"))
    become("bravo")
    crossbot_send("alpha", "", "Second")
    second, first = crossbot_get_history()
    assert (second["body"], first["status"]) == ("Second", "done")
    assert first["response_text"].startswith("[cancelled: ")
    assert crossbot_get_history("alpha", limit=1) == [second]
    assert crossbot_get_history("nobody") == []


def test_maintenance_runs_when_due_or_forced(rig):
    assert run_maintenance() is None
    id = crossbot_send("bravo", "", "Forgotten")
    rig.person(lambda tx: tx.update(OUTBOX, id, due_at=tx.now - 8 * 86400))
    run_maintenance()
    assert crossbot_get_history()[0]["status"] == "pending"
    run_maintenance(force=True)
    row = crossbot_get_history()[0]
    assert (row["status"], row["completed_at"]) == ("done", None)
    assert row["response_text"] == "[stale - abandoned]"


def test_the_status_is_text():
    crossbot_send("bravo", "", "Hello")
    for part in ("Crossbus", "Settings", "bravo", "Boards", "1 pending", "Checks"):
        assert part in kanban_status()


def test_a_misspelt_bot_gets_a_suggestion():
    with pytest.raises(NotFound, match="Did you mean 'bravo'"):
        crossbot_send("bravi", "", "Hello")


def test_a_variable_out_of_range_is_named(monkeypatch):
    monkeypatch.setenv("KANBAN_CONTEXT_EVENT_LIMIT", "9999")
    with pytest.raises(ConfigError, match="KANBAN_CONTEXT_EVENT_LIMIT is '9999', but"):
        kanban_status()
