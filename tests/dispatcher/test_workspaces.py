from types import SimpleNamespace

import pytest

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


def make_worktree(home, project):
    path = home.path / "worktrees/t1"
    git(project, "worktree", "add", "-b", "bus/t1", path)
    return path, "bus/t1"


def commit(folder, name):
    (folder / name).write_text(name)
    git(folder, "add", name)
    git(folder, "commit", "-m", name)


def test_a_worktree_goes_once_its_work_is_merged(home, app):
    path, branch = make_worktree(home, app)
    commit(path, "work")
    git(app, "merge", branch)
    assert workspaces.remove_if_merged(path, branch)
    assert not path.exists()
    assert git(app, "branch", "--list", branch) == ""


LEFT_BEHIND = {
    "an edit": lambda path: (path / "README.md").write_text("New"),
    "a new file": lambda path: (path / "new").touch(),
    "an ignored file": lambda path: (path / ".gitignore").write_text("*"),
    "a commit": lambda path: commit(path, "work"),
    "a detached commit": lambda path: (git(path, "switch", "--detach"), commit(path, "work")),
    "a commit, then another branch": lambda path: (
        commit(path, "work"),
        git(path, "switch", "--create", "other", "main"),
    ),
}


@pytest.mark.parametrize("work", LEFT_BEHIND)
def test_nothing_uncommitted_or_unmerged_is_deleted(home, app, work):
    path, branch = make_worktree(home, app)
    LEFT_BEHIND[work](path)
    before = sorted(path.iterdir())
    assert not workspaces.remove_if_merged(path, branch)
    assert sorted(path.iterdir()) == before
    assert git(app, "branch", "--list", branch)


@pytest.mark.parametrize("tasks_dir", ["tasks", "../tasks"])
def test_a_snapshot_sees_every_change_but_what_the_bus_writes(home, app, tasks_dir):
    def snapshot():
        return workspaces.snapshot(home, job(app, tasks_dir=tasks_dir), app, workspaces.git)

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
