"""Private chats that format 0001 stored are private after the upgrade."""

import json

from bus.store.models import OUTBOX, TASK
from tests.bus.store.test_migrations import backend_of, unmigrated

ANN, HERMES = "telegram/1234/echo/", "telegram/1234/ops/"
# For each task: its parent, its message's origin, and the conversation that it should end up in.
TASKS = {
    101: (None, {"chat": 1234, "heard_by": "echo"}, ANN),
    102: (101, None, ANN),
    103: (102, None, ANN),
    104: (None, None, ANN),  # comes after 103
    105: (None, {"chat": -100, "heard_by": "echo"}, None),
    106: (105, None, None),
    107: (None, None, HERMES),  # a gateway's session
    108: (107, {"chat": 1234, "topic": None}, HERMES),
    109: (107, None, HERMES),
}


def test_private_chats_and_all_that_they_caused_become_private(old):
    with unmigrated(backend_of(old)) as database, database.writing():
        tables = database.reflect().tables
        task, message = (
            dict(zip(table.c.keys(), next(iter(database.pages(table)))[0], strict=True))
            for table in (tables["task"], tables["outbox"])
        )

        def insert(table, row):
            statement = tables[table].insert().values(row)
            options = {"compile_kwargs": {"literal_binds": True}}
            sql = statement.compile(dialect=database.backend.dialect, **options)
            database.connection.execute(str(sql))

        for id, (parent, origin, _) in TASKS.items():
            own = {"kind": "thread", "source": "hermes"} if id == 107 else {"kind": "request"}
            insert("task", task | own | {"id": id, "parent_id": parent, "run_id": None})
            sent = {"from_bot": "ops", "key": None, "origin": origin and json.dumps(origin)}
            insert("outbox", message | sent | {"id": id, "task_id": id})
        insert("dependency", {"message_id": 104, "task_id": 103})

    for table in (TASK, OUTBOX):
        found = old.system(lambda tx, table=table: {id: tx.get(table, id) for id in TASKS})
        assert {id: row.private_to for id, row in found.items()} == {
            id: wanted for id, (_, _, wanted) in TASKS.items()
        }
