import sqlite3
import time
from contextlib import closing
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bus.admin import maintenance, status
from bus.compat import import_outbox
from bus.core import feed
from bus.errors import Invalid, NotFound
from bus.work import control, messages

NOW = time.time()
ROW = {
    "ts": NOW - 100,
    "from_bot": "Alpha",
    "to_bot": "bravo",
    "subject": "Logs",
    "body": "Read them",
    "kanban_task_id": "",
    "status": "pending",
    "response_text": None,
    "completed_at": None,
    "telegram_msg_id": 5,
}
ANSWERED = {"status": "done", "response_text": "All clear", "completed_at": NOW - 50}
STALE = {"status": "done", "response_text": "[stale - abandoned]"}


@pytest.fixture
def file(rig):
    rig.configure("[bots.alpha]\n[bots.bravo]\n")
    return rig.folder / "old #1?.db"


def save(file, *rows):
    with closing(sqlite3.connect(file)) as old, old:
        old.execute("DROP TABLE IF EXISTS outbox")
        old.execute(f"CREATE TABLE outbox (id INTEGER PRIMARY KEY, {', '.join(ROW)})")
        values = [[*(ROW | row).values()] for row in rows]
        old.executemany(f"INSERT INTO outbox VALUES (NULL{', ?' * len(ROW)})", values)


def take(rig, file, **options):
    return import_outbox.import_file(rig.person, file, **options)


def history(rig):
    return rig.person(messages.history)[::-1]


def test_the_command_imports_an_outbox_once_and_leaves_the_file_alone(rig, file):
    save(file, ANSWERED | {"kanban_task_id": "t_abc123"}, STALE, {})
    saved = file.read_bytes()
    said = rig.run("import", env={"MULTI_AGENT_TG_DB_PATH": str(file)}).stdout
    assert "Took 3 messages" in said
    assert "1 answered, 1 abandoned, 1 pending" in said
    assert "Not started: 3." in said
    assert take(rig, file) == import_outbox.Imported(already=3)
    assert file.read_bytes() == saved


def test_imported_messages_keep_their_outcomes_and_times(rig, file):
    save(file, ANSWERED | {"kanban_task_id": "t_abc123"}, STALE, {})
    take(rig, file)
    done, stale, held = history(rig)
    assert (done.from_bot, done.response) == ("alpha", "All clear")
    assert (done.created_at, done.finished_at) == (NOW - 100, NOW - 50)
    assert (stale.status, held.status) == ("abandoned", "cancelled")
    assert [rig.show(id).column for id in (1, 2, 3)] == ["Done", "Done", "Needs review"]
    assert rig.show(1).note == "For t_abc123"


def test_an_import_starts_no_work_and_raises_no_alarm(rig, file):
    save(file, ANSWERED, STALE, {})
    take(rig, file)
    assert rig.person(messages.inbox, "bravo") == rig.person(feed.page, None).events == []
    assert rig.person(status.status).healthy


def test_pending_work_starts_when_asked_and_only_once(rig, file):
    save(file, {"body": "One"}, {"body": "Two"})
    take(rig, file)
    rig.person(control.retry, 1)
    assert take(rig, file, start=True).started == [4]
    waiting = rig.person(messages.inbox, "bravo")
    assert [(one.from_bot, one.body) for one in waiting] == [("alpha", "One"), ("alpha", "Two")]
    for message in waiting:
        rig.agent("bravo")(messages.reply, message.id, "Done")
    rig.skip_ahead(30 * 86400)
    assert rig.person.block(maintenance.clean).deleted == 2
    assert take(rig, file, start=True) == import_outbox.Imported(already=2)


def test_what_the_old_plugin_answered_meanwhile_is_not_started(rig, file):
    save(file, {})
    take(rig, file)
    save(file, ANSWERED)
    assert take(rig, file, start=True) == import_outbox.Imported(answered=1)
    assert [(one.status, one.response, one.error) for one in history(rig)] == [
        ("done", "All clear", None)
    ]
    counts = rig.person(status.status).messages
    assert (counts["done"], counts["cancelled"]) == (1, 0)


def test_odd_rows_are_taken_or_named(rig, file):
    save(
        file,
        ANSWERED | {"status": " Done", "ts": "2020-01-02T03:04:05Z", "completed_at": None},
        {"to_bot": "@Old Friend", "subject": None, "body": b"caf\xc3\xa9"},
        {"ts": "yesterday"},
        {"status": "lost"},
    )
    report = take(rig, file, start=True)
    assert (report.answered, report.expiring, report.held) == (1, 1, [2])
    assert report.unknown_bots == ["old-friend"]
    assert [fault[:9] for fault in report.faults] == ["Message 2", "Row 3: 'y", "Row 4: it"]
    old, odd = history(rig)
    assert (old.created_at, odd.body) == (1577934245, "café")


def test_other_files_are_refused(rig, file):
    with pytest.raises(NotFound, match="There is no file"):
        take(rig, file)
    assert not file.exists()
    for content, why in (("", "no such table: outbox"), ("id,body\n" * 99, "not a database")):
        file.write_text(content)
        with pytest.raises(Invalid, match=why):
            take(rig, file)


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"))
_moments = count(int(NOW))


@settings(max_examples=25)
@given(TEXT, TEXT.filter(str.strip), TEXT)
def test_texts_arrive_unchanged(rig, file, subject, body, response):
    texts = {"subject": subject, "body": body, "response_text": response}
    save(file, ANSWERED | texts | {"ts": next(_moments)})
    assert take(rig, file).answered == 1
    newest = history(rig)[-1]
    assert (newest.subject, newest.body, newest.response) == (subject, body, response)
