"""The base is checked out somewhere, and what a person has there is theirs."""

import shutil
import subprocess

import pytest

from bus.base import run_git
from dispatcher.git import fast_forward, obstacles
from tests.merge_shop import snapshot
from tests.staged_board import git, repository
from tests.workshop import commit


def sh(folder, script):
    identity = 'git() { command git -c user.name=T -c user.email=t@example.com "$@"; }'
    subprocess.run(["sh", "-ec", f"{identity}\n{script}"], cwd=folder, check=True)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """`new` edits, adds and deletes files, and turns a folder into a file."""
    app = repository(tmp_path_factory.mktemp("template") / "app")
    sh(
        app,
        """mkdir was; touch was/file other gone; printf 'secret\\nbuild/\\n' > .gitignore
        git add .; git commit -qm Old; git switch -qc new; git rm -qr was gone
        mkdir -p build/out deep; for f in README.md added secret was build/out/kept deep/file
        do echo new > $f; done; git add -f .; git commit -qm New; git switch -q main""",
    )
    return app


@pytest.fixture
def app(template, tmp_path):
    return shutil.copytree(template, tmp_path / "app", symlinks=True)


def obstacle(app):
    (checkout,) = obstacles.checkouts(run_git.git, app, "main")
    return obstacles.find(run_git.git, checkout, "main", "new")


def move(app, old="main"):
    old, new = git(app, "rev-parse", old, "new").split()
    fast_forward.move(run_git.git, app.parent / "hooks", app, [app], "refs/heads/main", old, new)


IN_THE_WAY = {
    "echo mine > README.md": "README.md",
    "echo mine > README.md; git add README.md": "README.md",
    "rm README.md": "README.md",
    "echo mine > gone": "gone",
    "touch added": "added",
    "mkdir added; touch added/file": "added/file",
    "touch deep": "deep",
    "ln -s /nowhere deep": "deep",
    "touch secret": "secret",
    "touch was/secret": "was/secret",
    "mkdir -p build/out; touch build/out/kept": "build/out/kept",
    "mkdir build; touch build/out": "build/out",
    "git switch -qc side; git commit -q --allow-empty -m X; git switch -q main; "
    "git merge -q --no-ff --no-commit side": "a merge is in progress",
    "git -c sequence.editor='echo break >' rebase -qi HEAD~1": "a rebase is in progress",
    "touch .git/index.lock": "index.lock",
}


@pytest.mark.parametrize("script", IN_THE_WAY)
def test_what_is_in_the_way_is_named(app, script):
    sh(app, script)
    assert IN_THE_WAY[script] in obstacle(app).why


def test_everything_else_that_is_uncommitted_stays_as_it_is(app):
    sh(app, "echo 1 > other; git add other; echo 2 > other; mkdir build; touch mine build/mine")
    assert obstacle(app) is None
    move(app)
    assert git(app, "rev-parse", "main") == git(app, "rev-parse", "new")
    assert git(app, "status", "--porcelain") == "MM other\n?? mine"
    assert (git(app, "show", ":other"), (app / "other").read_text()) == ("1", "2\n")
    assert (app / "build/mine").exists()


@pytest.mark.parametrize(
    "script",
    [
        "git commit -q --allow-empty -m Meanwhile",
        "git switch -qc other",
        "git update-index --assume-unchanged README.md; echo mine > README.md",
    ],
)
def test_a_change_at_the_last_moment_stops_the_move_whole(app, script):
    old = git(app, "rev-parse", "main")
    sh(app, script)
    before = snapshot(app), git(app, "show-ref")
    with pytest.raises(run_git.GitFailed):
        move(app, old)
    assert (snapshot(app), git(app, "show-ref")) == before


def test_a_move_that_had_updated_only_the_files_is_finished(app):
    sh(app, "git update-index --refresh; git read-tree -m -u main new")
    assert obstacle(app) is None
    move(app)
    assert git(app, "status", "--porcelain") == ""


def test_a_merge_waits_says_why_and_goes_on_by_itself(shop, rig):
    work, other = shop.open().ask("echo new > README.md"), shop.ask("touch other")
    (shop.app / "README.md").write_text("Mine")
    waited = rig.run("merge", work.task, "--timeout", "0", status=3)
    assert "Not merged yet" in waited.stderr
    assert f"uncommitted in {shop.app}: README.md" in shop.reaches(work, "waiting").summary
    assert shop.merge(other).state == "merged"
    assert (shop.app / "README.md").read_text() == "Mine"

    (shop.app / ".git/refs/heads/main.lock").touch()
    (shop.app / "README.md").write_text("An app.\n")
    shop.reaches(work, "waiting", "main.lock")
    (shop.app / ".git/refs/heads/main.lock").unlink()
    assert shop.ended(work)[0].state == "merged"
    assert (shop.app / "README.md").read_text() == "new\n"


def test_the_base_may_be_in_a_linked_worktree_or_nowhere(shop, rig):
    linked = rig.folder / "it's linked"
    git(shop.app, "worktree", "add", "-b", "feature", linked)
    commit(linked, "begun")
    one, two = shop.open().ask("touch one", cwd=linked), shop.ask("touch two", cwd=linked)
    before = snapshot(shop.app)
    assert shop.merge(one).base == "feature"
    assert (linked / "one").exists()
    assert git(linked, "status", "--porcelain") == ""
    git(linked, "switch", "--detach")
    assert shop.merge(two).state == "merged"
    assert shop.files("feature") == ["README.md", "begun", "one", "two"]
    assert (snapshot(shop.app), (linked / "two").exists()) == (before, False)


def test_a_merge_waits_for_a_conflict_that_a_stash_left(shop):
    work = shop.open().ask("touch work")
    (shop.app / "README.md").write_text("Stashed")
    git(shop.app, "stash")
    commit(shop.app, "README.md", "Committed")
    assert subprocess.run(["git", "stash", "pop"], cwd=shop.app, capture_output=True).returncode
    shop.queue(work)
    shop.reaches(work, "waiting", "a conflict is unresolved")
    git(shop.app, "reset", "--hard")
    assert shop.ended(work)[0].state == "merged"
