"""A worktree is checked and mended before each run."""

import shutil

from bus.base.git import git_folder
from tests import released
from tests.staged_board import git
from tests.workshop import commit, hook

DAMAGE = {
    "deleted": shutil.rmtree,
    "deleted and locked": lambda root: (git(root, "worktree", "lock", root), shutil.rmtree(root)),
    "emptied": lambda root: (shutil.rmtree(root), root.mkdir()),
    "wiped": lambda root: [file.unlink() for file in root.glob("[!.]*")],
    "without its .git": lambda root: (root / ".git").unlink(),
    "pruned": lambda root: shutil.rmtree(git_folder(root)),
    "without an index": lambda root: (git_folder(root) / "index").unlink(),
    "half made": lambda root: [
        *((git_folder(root) / name).unlink() for name in ("index", "crossbus.json")),
        (root / "work").write_text("wo"),
    ],
    "with a stale lock": lambda root: (git_folder(root) / "index.lock").touch(),
    "detached": lambda root: git(root, "switch", "--detach"),
    "on an older branch": lambda root: git(root, "switch", "--create", root.name, "main"),
}


def test_a_damaged_worktree_comes_back_with_its_work(shop):
    shop.open()
    first = {how: shop.send("echo work > work") for how in DAMAGE}
    for message in first.values():
        shop.wait(message)
    for how, message in first.items():
        DAMAGE[how](shop.root(message))
    script = "git branch --show-current; git status --porcelain; cat work; touch more"
    second = {how: shop.send(script, task=message.task) for how, message in first.items()}
    for how, message in second.items():
        done = shop.wait(message)
        assert done.status == "done", (how, done.error)
        assert done.response.split()[:2] == [done.changes.branch, "work"], how
        assert shop.committed(done) == ["README.md", "more", "work"], how
    aside = f"{shop.root(second['pruned'])}-broken-1"
    assert aside in shop.wait(second["pruned"]).response


def test_a_worktree_of_the_first_release_goes_on_with_its_uncommitted_work(shop, rig, monkeypatch):
    root, fixture = rig.home.path / "worktrees/t2", rig.folder / "fixture"
    shutil.copytree(released.FIXTURE, fixture, ignore=shutil.ignore_patterns("runs"))
    with (fixture / "bus.sql").open("a") as sql:
        sql.write("DELETE FROM delivery;")
        sql.write(f"UPDATE task SET worktree = '{root}', branch = 'bus/t2-old' WHERE id = 2;")
    monkeypatch.setattr(released, "FIXTURE", fixture)
    released.lay_out(rig, webhook_port=0)
    git(shop.app, "worktree", "add", "-b", "bus/t2-old", root)
    (root / "earlier").touch()
    shop.open('setup = "touch installed"')
    before = rig.show("t2").changes
    assert (before.base, before.state) == ("main", "unmerged")
    done = shop.ask("touch later", task="t2")
    assert (shop.committed(done), done.changes.files) == (["README.md", "earlier", "later"], 2)


def test_a_failing_post_checkout_hook_does_not_fail_the_task(shop):
    hook(shop.app / ".git/hooks", "post-checkout", "touch hooked; exit 1")
    shop.open()
    assert shop.ask("ls").response.split() == ["README.md", "hooked"]


def test_work_that_a_bot_left_on_another_branch_is_not_lost(shop):
    commit(shop.app, "second")
    git(shop.app, "branch", "release", "main~")
    shop.open()
    own = shop.ask("git switch -qc mine; touch a; git add a; git commit -qm A; touch b")
    assert shop.committed(own) == ["README.md", "a", "b", "second"]

    strayed = shop.ask("git switch -q release; touch a")
    assert shop.committed(strayed) == ["README.md", "a", "second"]
    assert git(shop.app, "log", "--format=%s", "release") == "Begin"

    apart = shop.ask("git switch -qd HEAD~; git commit -qm Apart --allow-empty; git rev-parse HEAD")
    saved = f"{apart.changes.branch}-{apart.response[:7]}"
    assert saved in apart.response
    assert git(shop.app, "log", "-1", "--format=%s", saved) == "Apart"
