"""What a worktree starts from, in the layouts that real repositories have."""

import shutil

from bus.base.home import Home
from bus.work import control
from tests.staged_board import git, repository
from tests.workshop import commit


def test_work_starts_from_the_checkout_that_its_sender_stood_in(shop, rig):
    app, feature = shop.app, rig.folder / "my féature"
    old = git(app, "rev-parse", "HEAD")
    git(app, "worktree", "add", "-b", "feature", feature)
    ahead = commit(feature, "src/feature")
    commit(app, "later")
    shop.open()

    done = shop.ask("ls; touch new", cwd=feature / "src")
    assert (done.response.split(), done.changes.base) == (["README.md", "src"], "feature")
    assert (rig.show(done.task).board, done.changes.files) == ("app", 1)
    assert shop.ask("pwd", to="reviewer", cwd=feature).response == str(feature)
    follow_up = shop.ask("ls", task=done.task)
    assert (follow_up.response.split(), follow_up.changes) == (
        ["README.md", "new", "src"],
        done.changes,
    )

    for commit_, base in ((old, "main"), (ahead, None)):  # main would gain more than the work
        git(app, "checkout", "--detach", commit_)
        sent = shop.send("git rev-parse HEAD; echo a > new", at="1h")
        git(app, "checkout", "main")
        rig.person(control.retry, sent.id)
        done = shop.wait(sent)
        assert (done.response, done.changes.base, done.changes.files) == (commit_, base, 1)

    chosen = rig.json("ask", "reviewer", "ls", "--base", "feature", cwd=app)
    assert (chosen["response"], chosen["changes"]["base"]) == ("README.md\nsrc", "feature")
    wrong = shop.failure("ls", base="featur")
    assert "no branch or commit 'featur'" in wrong.error
    assert "src" in shop.ask("ls", task=wrong.task, base="feature").response


def test_a_reviewer_sees_what_its_asker_has_written_so_far_and_cannot_disturb_it(shop, rig):
    shop.open()
    lead = shop.ask(
        """
        echo one > draft; bus ask reviewer 'cat draft'
        echo two > draft; bus ask reviewer 'cat draft' --task t2
        bus ask reviewer 'echo mess > mess; echo fixed > draft'
        cat draft; ls
        """
    )
    assert lead.response.split() == ["one", "two", "two", "README.md", "draft"]
    assert (lead.changes.files, lead.changes.state) == (1, "unmerged")
    assert rig.show("t2").messages[0].changes.state == "empty"
    meddled = rig.show("t3").messages[0].changes
    assert (meddled.base, meddled.files, meddled.state) == (lead.changes.branch, 2, "unmerged")
    assert shop.ask("cat draft", to="reviewer", cwd=shop.root(lead)).response == "two"
    assert git(shop.app, "status", "--porcelain") == ""
    assert git(shop.app, "log", "--format=%s") == "Begin"


def test_work_starts_from_all_that_it_comes_after(shop, rig):
    shop.open()
    a, b, rival = (shop.send(f"echo {text}").task for text in ("1 > a", "2 > b", "3 > a"))
    both = shop.ask("cat a b; touch c", after=[a, b])
    assert (both.response, both.changes.base, both.changes.files) == ("1\n2", "main", 3)

    review = shop.ask("cat a", to="reviewer", after=[a])
    assert (review.response, review.changes.state) == ("1", "empty")
    shop.ask("echo 4 > a", task=a)
    assert shop.ask("cat a", to="reviewer", task=review.task).response == "4"

    clash = shop.failure("cat a", after=[a, rival])
    assert "It conflicts in a." in clash.error
    assert git(shop.root(clash), "status", "--porcelain") == ""
    shop.ask("echo 4 > a", task=rival)
    assert shop.wait(rig.person(control.retry, clash.id)).response == "4"


def test_real_layouts(shop, rig):
    app, here = shop.app, rig.folder
    commit(app, "web/page")
    commit(app, "api/route")
    shop.open(f'[boards.web]\npath = "{app}/web"')
    git(app, "worktree", "add", "-b", "feature", here / "linked")
    git(here, "clone", "--bare", app, "bare.git")
    git(here / "bare.git", "worktree", "add", here / "of bare", "main")
    git(here, "clone", "--depth=1", f"file://{app}", "shallow")
    git(here, "clone", "--sparse", app, "sparse")
    git(here / "sparse", "sparse-checkout", "set", "web")
    git(odd := repository(here / "ödd 名 'one'"), "branch", "--move", "trunk")
    git(odd, "branch", "bus")
    outer = repository(here / "outer")
    git(outer, "-c", "protocol.file.allow=always", "submodule", "add", odd, "lib")
    git(outer, "commit", "-m", "Add a submodule")

    everything = "README.md api web"
    layouts = {
        app / "web": ("page", "main"),
        here / "linked/web": ("page", "feature"),
        here / "of bare": (everything, "main"),
        here / "bare.git": (everything, "main"),
        here / "shallow": (everything, "main"),
        here / "sparse": ("README.md web", "main"),
        odd: ("README.md", "trunk"),
        outer: ("README.md lib README.md", "main"),
        outer / "lib": ("README.md", "trunk"),
    }
    script = "echo $(ls; ls lib 2>/dev/null); mkdir new; echo 1 > 'new/é *'"
    sent = {folder: shop.send(script, cwd=folder) for folder in layouts}
    for folder, message in sent.items():
        done = shop.wait(message)
        assert done.status == "done", (folder, done.error)
        assert (done.response, done.changes.base) == layouts[folder], folder
        assert (done.changes.files, done.changes.added, done.changes.removed) == (1, 1, 0), folder

    (plain := here / "plain").mkdir()
    assert "is not a git repository" in shop.failure("ls", cwd=plain).error


def test_work_in_a_repository_with_no_commit_becomes_its_first(shop, rig):
    shutil.rmtree(shop.app / ".git")
    git(shop.app, "init", "-b", "main")
    shop.open()
    one, two = shop.ask("echo 1 > one"), shop.ask("echo 2 > two")
    assert git(shop.app, "branch", "--list", "main") == ""
    assert "+1" in rig.run("diff", one.task).stdout
    rig.run("merge", one.task, two.task)
    assert git(shop.app, "ls-tree", "--name-only", "main") == "one\ntwo"
    assert git(shop.app, "status", "--porcelain") == "?? README.md"


def test_a_home_inside_the_repository_never_leads_to_the_persons_checkout(shop, rig):
    rig.home = Home(shop.app / ".bus")
    rig.env["BUS_HOME"] = str(rig.home.path)
    (shop.app / "mine.toml").touch()
    (shop.app / "README.md").write_text("Mine")
    shop.open('copy = ["**/*.toml"]')
    done = shop.ask("ls -A; touch work; rm .git")
    assert sorted(done.response.split()) == [".git", "README.md", "mine.toml"]
    assert shop.committed(done) == ["README.md", "work"]
    assert git(shop.app, "log", "--format=%s") == "Begin"
    assert git(shop.app, "diff", "--name-only") == "README.md"
