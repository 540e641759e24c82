import pytest
from sqlalchemy import inspect

from bus.errors import StoreError
from bus.store.models import metadata
from bus.work import messages
from tests.bus.store.test_migrations import change, contents


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE task SET state = 'asleep'",
        "UPDATE task SET column_id = 999",
        "UPDATE task SET board_id = 1 WHERE board_id = 2",
        "UPDATE task SET root_id = 999",
        'DELETE FROM "column"',
        "UPDATE outbox SET status = 'lost' WHERE status = 'failed'",
        "UPDATE outbox SET status = 'failed' WHERE status = 'pending'",
        "UPDATE outbox SET response = NULL",
        "UPDATE run SET ended_at = NULL",
        "UPDATE decision SET status = 'done'",
        "UPDATE wait SET message_id = 999",
    ],
)
def test_the_database_refuses_a_broken_invariant(old, statement):
    with pytest.raises(StoreError, match="constraint"):
        old.system(lambda tx: tx.connection.execute(statement))


def test_the_declared_constraints_are_made_on_either_store(rig):
    with rig.store.connection() as raw:
        inspector = inspect(rig.store.backend.engine(raw))
        for name, table in metadata.tables.items():
            checks = {one.name for one in table.constraints if hasattr(one, "sqltext")}
            assert {one["name"] for one in inspector.get_check_constraints(name)} == checks
            keys = {tuple(key.column_keys) for key in table.foreign_key_constraints}
            made = inspector.get_foreign_keys(name)
            assert {tuple(key["constrained_columns"]) for key in made} == keys


def test_deleting_a_task_or_what_goes_with_it_finds_dependent_rows_by_an_index():
    for table in metadata.tables.values():
        indexed = {index.columns[0].name for index in table.indexes}
        indexed.add(table.primary_key.columns[0].name)
        for key in table.foreign_key_constraints:
            if key.referred_table.name != "column":  # a person deletes those, one at a time
                assert key.column_keys[0] in indexed, key


def test_an_upgrade_repairs_dangling_ids_and_loses_no_row(old):
    change(
        old,
        "UPDATE task SET column_id = 999, root_id = 999 WHERE id = 2",
        "UPDATE task SET root_id = 8, parent_id = 8 WHERE id = 1",
        "UPDATE brief SET proposed_by = 999",
        "UPDATE decision SET message_id = 999",
        "UPDATE wait SET message_id = 999, decision_id = 999",
        "UPDATE outbox SET response = NULL",
        """UPDATE "column" SET role = '' WHERE id = 10""",
    )
    rows = contents(old.store.backend)["rows"]
    assert [(row["column_id"], row["root_id"]) for row in rows["task"][:2]] == [(11, 8), (8, None)]
    assert {row["proposed_by"] for row in rows["brief"]} == {None}
    assert {row["message_id"] for row in rows["decision"] + rows["wait"]} == {None}
    assert [one.response for one in old.person(messages.history) if one.id == 1] == [""]
