import pytest

from adapters.markdown import task_sets
from bus.board import compose, listing
from bus.core import file_store
from bus.work import messages
from tests.adapters.markdown.sample import sample
from tests.adapters.markdown.test_folder import Files
from tests.staged_board import REFINEMENT, Board, repository


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)


def contents(caller, files):
    return {file.name: b"".join(file_store.read(caller, file)) for file in files}


def test_a_cards_files_follow_its_attachments_folder(rig):
    board = Files(rig)
    given = file_store.store(rig.person, "given.txt", [b"on the board"]).id
    rig.person(compose.start_work, "Greet", board="app", files=[given])
    board.sync()
    folder = board.tasks / "TASK-001.attachments"
    for name in "a.png", "b.png", ".DS_Store":
        put(folder / name, "old")
    board.sync()
    before = rig.show("t1").files
    assert [file.name for file in before] == ["given.txt", "a.png", "b.png"]
    board.restart()
    assert rig.show("t1").files == before

    put(folder / "a.png", "new")
    (folder / "b.png").unlink()
    board.sync()
    assert contents(rig.person, rig.show("t1").files) == {
        "given.txt": b"on the board",
        "a.png": b"new",
    }


@pytest.mark.parametrize("linked", ["TASK-001.attachments", "TASK-001.attachments/a.png"])
def test_a_link_is_reported_and_not_followed(rig, linked):
    board = Files(rig, sample())
    put(rig.folder / "private" / "a.png", "secret")
    (link := board.tasks / linked).parent.mkdir(exist_ok=True)
    link.symlink_to(rig.folder / "private" / linked.partition("/")[2])
    board.sync()
    assert [*board.folder.problems] == [linked]
    assert not rig.show("t1").files


def test_a_bot_that_pulls_has_the_pictures_at_each_stage(rig):
    board = Files(rig, auto=["backlog_to_refine"])
    put(board.tasks / "TASK-001.attachments" / "bug.png", "picture")
    board.file().write_text(sample("backlog"))
    board.sync()
    for _ in "refine", "develop":
        while not (claim := board.claim()):
            board.advance("t1")
        assert contents(board.coder, claim.files) == {"bug.png": b"picture"}
        board.coder(messages.reply, claim.id, REFINEMENT, claim.run)


def test_a_worker_has_the_pictures_and_other_task_sets_are_named(rig):
    root = repository(rig.folder / "app") / ".kanban-pilot"
    put(root / "tasks" / "TASK-001.md", sample("backlog"))
    put(root / "tasks" / "TASK-001.attachments" / "bug.png", "picture")
    put(root / "task-sets" / "set-a" / "tasks" / "TASK-001.md", sample())
    board = Board(
        rig, bot="""command = ["sh", "-c", 'cat "$BUS_FILES/bug.png"; exit 1']\nattempts = 1"""
    )
    rig.serve()
    assert "Not shown: set-a (1 card in" in rig.run("status").stdout
    rig.until(lambda: rig.person(listing.board, "app").columns[0].tasks)
    board.advance("t1")
    rig.until(lambda: rig.show("t1").state == "failed")
    assert rig.show("t1").runs[0].error.endswith(": picture")


@pytest.mark.parametrize(
    ("index", "name"),
    [('\ufeff{"sets": [{"id": "set-a", "name": "0.2.0"}]}', "0.2.0"), ("{", "set-a")],
)
def test_every_other_set_with_cards_is_listed(tmp_path, index, name):
    root = tmp_path / ".kanban-pilot"
    put(root / "task-sets.json", index)
    for path in "tasks/1.md", "task-sets/set-a/tasks/1.md", "task-sets/set-a/tasks/2.md":
        put(root / path, "")
    put(root / "task-sets/shown/tasks/1.md", "")
    (root / "task-sets/empty/tasks").mkdir(parents=True)
    assert task_sets.others(tmp_path, root / "task-sets/shown/tasks") == [
        "default (1 card in .kanban-pilot/tasks)",
        f"{name} (2 cards in .kanban-pilot/task-sets/set-a/tasks)",
    ]
