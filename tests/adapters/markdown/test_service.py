from bus.admin import status
from bus.board import cards, listing
from tests.adapters.markdown.sample import sample
from tests.rig import eventually
from tests.staged_board import Board, git, repository


def test_the_daemon_follows_files_cards_and_branches(rig):
    def titles():
        columns = rig.person(listing.board, "app").columns
        return sorted(card.title for column in columns for card in column.tasks)

    def complaint():
        checks = rig.person(status.status).checks
        return next((c.detail for c in checks if c.name == "task files of app" and not c.ok), "")

    app = repository(rig.folder / "app")
    git(app, "branch", "bare")
    Board(rig)
    rig.serve()
    first, second = (app / ".kanban-pilot" / "tasks" / f"TASK-00{n}.md" for n in (1, 2))

    rig.person(cards.add, "From the board", board="app")
    eventually(first.exists)
    second.write_text(sample(number=2)[:40])
    assert "TASK-002.md: it does not begin with front matter" in eventually(complaint)
    second.write_text(sample(number=2))
    rig.until(lambda: titles() == ["From the board", "Greeter: say hello"])
    rig.person(cards.move, "scoped", "t2")
    eventually(lambda: "state: scoped" in second.read_text())

    git(app, "add", ".")
    git(app, "commit", "-m", "Add tasks")
    git(app, "switch", "bare")
    eventually(lambda: "is gone" in complaint())
    assert len(titles()) == 2
    git(app, "switch", "main")
    eventually(lambda: not complaint())
    first.unlink()
    rig.until(lambda: titles() == ["Greeter: say hello"])
    assert "Traceback" not in rig.log
