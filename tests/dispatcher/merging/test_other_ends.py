"""Work that is merged elsewhere, published, discarded or cleaned away."""

import json
import os
import shlex
import subprocess

import pytest

from bus.base import run_git
from bus.core import checkouts, lookup
from dispatcher.git import elsewhere, removing
from tests.rig import eventually
from tests.staged_board import git
from tests.workshop import commit, hook

GH = """echo "$@" >> {0}/gh.log
case $2 in
list) if [ -e {0}/body ]; then echo '[{{"url": "{1}"}}]'; else echo []; fi;;
create) cat > {0}/body; echo {1};;
esac"""
URL = "https://github.example/o/r/pull/1"


def test_work_that_was_merged_squashed_or_rebased_elsewhere_is_noticed(shop, rig, monkeypatch):
    names = "merged", "squashed", "rebased", "half"
    shop.open()
    tasks = [shop.ask(f"echo 1 > {name}") for name in names]
    for name, one in zip(names, tasks, strict=True):
        shop.ask(f"echo 2 >> {name}", task=one.task)
    rig.kill_daemon()
    merged, squashed, rebased, half = map(shop.branch, tasks)
    git(shop.app, "merge", merged)
    git(shop.app, "merge", "--squash", squashed)
    git(shop.app, "commit", "-m", "Squashed")
    git(shop.app, "cherry-pick", f"{rebased}~1", rebased, f"{half}~1")
    for name in names[1:3]:
        commit(shop.app, name, "Rewritten since\n")

    lookout, calls = elsewhere.Lookout(rig.system), []
    lookout.look()
    assert [*map(shop.state, tasks)] == ["merged", "merged", "merged", "unmerged"]
    assert [rig.show(one.task).column == "Done" for one in tasks] == [True, True, True, False]
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", lambda *args, **_: calls.append(args))
        lookout.look()
    assert calls == []

    rig.serve(env={"BUS_DISPATCHER__SILENT_AFTER": "3"})
    git(shop.app, "cherry-pick", half)
    rig.until(lambda: shop.state(tasks[3]) == "merged")


def test_pr_pushes_the_branch_and_opens_one_pull_request(shop, rig):
    remote = rig.folder / "remote.git"
    git(rig.folder, "init", "--bare", remote)
    hook(rig.folder / "bin", "gh", GH.format(rig.folder, URL))
    env = {"PATH": f"{rig.folder / 'bin'}:{os.environ['PATH']}"}
    work = shop.open().ask("touch one; echo Made one.", subject="--Add one")
    assert "no remote 'origin'" in rig.run("pr", work.task, env=env, status=1).stderr
    git(shop.app, "remote", "add", "origin", remote)
    assert shop.merge(shop.ask("touch other")).state == "merged"
    as_agent = rig.run("pr", work.task, env=env | {"BUS_BOT": "coder"}, status=1)
    assert "Only a person" in as_agent.stderr
    assert git(remote, "for-each-ref") == ""

    assert rig.run("pr", work.task, env=env).stdout == f"{URL}\n"
    shop.ask("touch two", task=work.task)
    assert rig.json("pr", work.task, env=env) == {"task": work.task, "url": URL}
    branch = shop.branch(work)
    assert git(remote, "show-ref") == f"{shop.tip(branch)} refs/heads/{branch}"
    created = [line for line in shop.read("gh.log").splitlines() if "create" in line]
    assert created == [f"pr create --head={branch} --base=main --title=--Add one --body-file=-"]
    assert shop.read("body") == "Made one."


def test_discard_asks_stops_the_run_and_says_how_to_get_the_work_back(shop, rig):
    work = shop.open().ask("touch one")
    running_now = shop.send("touch two; sleep 600", task=work.task)
    eventually((shop.root(work) / "two").exists)
    refused = rig.run("discard", work.task, status=1).stderr
    assert all(words in refused for words in ("1 file", "any run is stopped", "--yes"))
    rig.run("discard", work.task, "--yes", env={"BUS_BOT": "coder"}, status=1)
    assert shop.state(work) == "unmerged"

    said = rig.run("discard", work.task, "--yes").stdout
    assert (shop.wait(running_now).status, shop.state(work)) == ("cancelled", "discarded")
    assert not shop.root(work).exists()
    assert git(shop.app, "branch", "--format=%(refname:short)") == "main"
    subprocess.run(shlex.split(said.partition("back: ")[2]), check=True)
    assert shop.files(work.task) == ["README.md", "one", "two"]
    assert "was discarded" in rig.run("merge", work.task, status=1).stderr
    assert shop.ask("ls", task=work.task).response == "README.md"


def test_a_discard_overtakes_a_merge_and_waits_for_a_daemon(shop, rig):
    work, before = shop.open().ask("touch one"), shop.tip()
    shop.hold_verify()
    shop.queue(work)
    eventually(lambda: shop.read("tried"))
    rig.kill_daemon()
    done = rig.run("discard", work.task, "--yes", "--json")
    assert "No daemon" in done.stderr
    rig.serve()
    assert shop.ended(work)[0].summary == "was discarded"
    assert "one" in shop.files(json.loads(done.stdout)["ref"])
    assert (shop.tip(), shop.root(work).exists()) == (before, False)


FURNISHED = 'copy = [".env"]\nsetup = "sh -c \'mkdir deps; touch deps/lib made\'"'
STRAYS = (
    "echo edit > README.md",
    "touch new",
    "touch notes.log",
    "touch cache/notes",
    "echo edit > run.log",
    "echo edit > .env",
    "git commit -q --allow-empty -m More",
    "git switch -q --detach",
)


def test_a_merged_worktree_is_cleaned_away_unless_a_person_left_something(shop, rig):
    commit(shop.app, ".gitignore", ".env\ndeps/\ncache/\n*.log\n")
    (shop.app / ".env").touch()
    shop.open(FURNISHED)
    litter = "mkdir -p cache; touch cache/a.pyc run.log"
    tasks = [shop.ask(f"{litter} work{n}") for n in range(len(STRAYS) + 2)]
    clean, earlier, *strayed = tasks
    (shop.root(earlier) / "cache/notes").touch()
    for one in (clean, earlier):
        shop.ask(litter, task=one.task)
    shop.queue(*tasks)
    shop.ended(*tasks)
    for one, script in zip(strayed, STRAYS, strict=True):
        subprocess.run(script, shell=True, cwd=shop.root(one), env=os.environ | rig.env, check=True)
        row = rig.system(lambda tx, id: checkouts.of(tx, lookup.task(tx, id)), one.task)
        assert not removing.remove_if_merged(run_git.git, shop.root(one), row), script

    shop.configure(FURNISHED, more="[maintenance]\nkeep_logs = 0.001")
    rig.run("reload")
    eventually(lambda: not rig.show(clean.task).worktree)
    assert not shop.root(clean).exists()
    assert git(shop.app, "branch", "--list", shop.branch(clean)) == ""
    assert "already in main" in shop.merge(clean).summary
    assert all(shop.root(one).exists() for one in (earlier, *strayed))


def test_work_that_an_earlier_release_left_uncommitted_is_counted_and_shown(shop, rig):
    work = shop.open().ask("true")
    rig.kill_daemon()
    (shop.root(work) / "old").write_text("1\n")
    unmeasured = {"state": "unmerged", "head": None, "start": None}
    rig.system(lambda tx: checkouts.update(tx, lookup.task(tx, work.task).id, **unmeasured))
    rig.serve()
    eventually(lambda: rig.show(work.task).changes.added == 1)
    assert "old" in rig.run("diff", work.task, "--stat").stdout


@pytest.mark.parametrize("runs_first", [False, True])
def test_an_earlier_releases_worktree_with_no_work_is_not_taken_for_merged(shop, rig, runs_first):
    work = shop.open().ask("true")
    rig.kill_daemon()
    rig.run("move", "todo", work.task)
    unmeasured = {"state": "unmerged", "head": None, "start": None}
    rig.system(lambda tx: checkouts.update(tx, lookup.task(tx, work.task).id, **unmeasured))
    if runs_first:
        queued = shop.send("true", task=work.task)
        rig.serve()
        shop.wait(queued)
    else:
        elsewhere.Lookout(rig.system).look()
        assert rig.show(work.task).column == "Backlog"
        rig.serve()
    assert shop.state(work) == "empty"
    commit(shop.app, "later")
    assert "later" in shop.ask("ls", task=work.task).response
