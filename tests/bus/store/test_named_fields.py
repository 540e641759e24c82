"""Values that earlier formats stored by position open with named fields and the same meaning."""

import json
import re
from datetime import UTC, datetime

import pytest

from adapters.markdown.merging import Link
from bus.base.states import Role
from bus.board import questions
from bus.core import strangers, uptime
from bus.integrations.bb import remote_threads
from bus.integrations.chat import addresses, outbound, routing
from bus.queue import brakes, causes
from bus.store import kv
from bus.store.migrating import migrate
from bus.store.models import DECISION, MEMO, OUTBOX
from bus.work import context, schedules
from tests import released
from tests.bus.store.test_migrations import backend_of, change, contents, unmigrated


@pytest.fixture
def old(old):
    """With a row of each kind of bookkeeping."""
    script = (released.FIXTURE / "bookkeeping.sql").read_text()
    script = script.replace("'pending',0,", "'pending',FALSE,")  # which both stores take
    statements = re.findall(r"(?ms)^INSERT.*?\);$", script)
    change(old, *statements)
    return old


def stored(rig):
    rows = rig.system(lambda tx: tx.all(MEMO.select()))
    return {(row.topic, row.key): json.loads(row.value) for row in rows}


def test_each_value_gets_its_field_names(old):
    values = stored(old)
    account = {"id": 42, "username": "alice_bot", "bots": ["alice", "echo"], "receives": True}
    shown = {"event": 21, "messages": [5], "answers": [], "decisions": []}
    assert values["chat account", "echo"] == account
    assert values["chat posted", "42 -100 55"] == {"bot": "alice", "task": 5, "decision": 2}
    assert values["chat buttons", "2"] == [
        {"speaker": "alice", "chat": -100, "topic": 7, "message": 55},
        {"speaker": "echo", "chat": 9, "topic": None, "message": 56},
    ]
    assert values["chat ration", "news -100:7"] == {"since": 1798895428.4631255, "used": 1}
    assert values["context", "alice chat"] == values["context", "alice odd marks"] == shown
    assert values["session", "thread-1"] == {
        "at": 1798892530.5,
        "event": "prompted",
        "text": "Fix it",
    }
    assert values["schedule", "daily"]["rule"] == {"cron": "0 9 * * *", "timezone": "Europe/Paris"}
    assert values["task files 1 .kanban-pilot/tasks", "3"]["sheet"]["role"] == "todo"


def test_values_keep_their_age_and_their_task(old):
    def dates(backend):
        return sorted((row["at"], row["task_id"] or 0) for row in contents(backend)["rows"]["memo"])

    assert dates(backend_of(old)) == dates(old.store.backend)


def test_chats_read_what_they_had_stored(old):
    old.home.config.write_text(
        old.home.config.read_text() + '[bots.alice.telegram]\ntoken_env = "TOKEN"\n'
    )
    account = routing.Account(42, "alice_bot", ["alice", "echo"], receives=True)
    assert old.system(routing.accounts) == {"alice": account}
    assert old.system(outbound.posted, 42, -100, 55) == outbound.Posted("alice", 5, 2)
    assert old.system(routing.received_by, "update-1") == {"42": 55}
    assert old.system(addresses.current_id, -1) == -100
    assert old.system(strangers.NAMES.all) == {"13": "Unknown"}


def test_a_schedule_keeps_its_rule_and_its_next_time(old):
    due = datetime(2027, 1, 3, 8, tzinfo=UTC).timestamp()
    rule = schedules.Rule("0 9 * * *", "Europe/Paris")
    assert old.system(schedules.STATES.get, "daily") == schedules.ScheduleState(rule, due)


def test_context_that_was_shown_is_not_shown_again(old):
    assert old.system(context.MARKS.all) == {"alice chat": {"default": 12}}
    assert "After the greeting" not in old.agent("alice")(context.news, "chat")
    assert "After the greeting" in old.agent("alice")(context.news, "another")


def test_a_bb_thread_keeps_its_branch(old):
    assert old.system(remote_threads.THREADS.get, "thr_1").branch == "main"


def test_a_task_file_stays_linked_to_its_card(old):
    link = old.system(kv.Bucket("task files 1 .kanban-pilot/tasks", Link).get, 3)
    assert (link.name, link.sheet.title) == ("TASK-001.md", "Greet the user")
    assert link.sheet.role is Role.TODO


def test_a_move_that_a_file_asked_for_can_still_be_decided(old):
    rows = old.system(lambda tx: tx.all(DECISION.select().order_by(DECISION.c.id)))
    expected = [("backlog_to_refine", None), (None, None), (None, 7)]
    assert [(row.gate, row.column_id) for row in rows] == expected
    assert old.person(questions.decide, 3, "Move").kind == "gate"
    assert old.show("t3").column == "Done"


def test_what_the_second_format_added_is_converted_too(old):
    with unmigrated(backend_of(old)) as database:
        migrate(database.backend, database.connection, "0002")
    memos = {
        ("maintenance", "awake"): ["host", 3.5],
        ("maintenance", "gaps"): [[1, 2]],
        ("brakes", "trail 1"): {"since": 9, "turns": 2, "looped": 1, "cause of alice": 4},
    }
    change(
        old,
        """UPDATE outbox SET trail = '[4, 1, 2, {"alice": ["echo"]}, true]' WHERE id = 5""",
        *(
            f"INSERT INTO memo VALUES ('{topic}', '{key}', NULL, 0, '{json.dumps(value)}')"
            for (topic, key), value in memos.items()
        ),
    )
    trail = causes.Trail(cause=4, first=1, depth=2, routes={"alice": ["echo"]}, doubtful=True)
    assert json.loads(old.system(lambda tx: tx.get(OUTBOX, 5)).trail) == trail._asdict()
    loop = brakes.Loop(since=9, turns=2, looped=1, last_causes={"alice": 4})
    assert old.system(brakes._LOOPS.all) == {"trail 1": loop}
    assert old.system(uptime._AWAKE.get, "awake") == uptime.Awake("host", 3.5)
    assert stored(old)["uptime gaps", "gaps"] == [{"start": 1, "end": 2}]
