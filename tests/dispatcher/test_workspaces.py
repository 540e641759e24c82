from types import SimpleNamespace

import pytest

from bus.base import run_git
from bus.base.home import Home
from bus.base.states import Stage
from bus.settings.boards import BoardSettings
from bus.settings.bots import BotSettings
from dispatcher import workspaces
from tests.staged_board import git, repository


@pytest.fixture
def app(tmp_path):
    return repository(tmp_path / "app")


@pytest.fixture
def home(app):
    home = Home(app / ".bus")
    home.make()
    return home


def job(path, **board):
    return SimpleNamespace(
        task="t1",
        stage=Stage.DEVELOP,
        worktree=None,
        settings=BotSettings(),
        board=BoardSettings(path=str(path), workflow="staged", **board),
    )


@pytest.mark.parametrize("tasks_dir", ["tasks", "../tasks"])
def test_a_snapshot_sees_every_change_but_what_the_bus_writes(home, app, tasks_dir):
    def snapshot():
        return workspaces.snapshot(home, job(app, tasks_dir=tasks_dir), app, run_git.git)

    seen = [snapshot()]
    (app / tasks_dir).mkdir()
    (app / tasks_dir / "TASK-001.md").touch()
    (home.path / "bus.db").touch()
    assert snapshot() == seen[0]
    for change in (
        lambda: (app / "README.md").write_text("Edited"),
        lambda: (app / "README.md").write_text("Edited again"),
        lambda: (app / "a new\nfile").touch(),
        lambda: git(app, "commit", "--allow-empty", "-m", "Nothing"),
        lambda: (app / "README.md").unlink(),
    ):
        change()
        seen.append(snapshot())
    assert len(set(seen)) == len(seen)
