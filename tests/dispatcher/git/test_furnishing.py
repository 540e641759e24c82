"""`copy`, `.worktreeinclude` and `setup`."""

from bus.work import control
from tests.rig import eventually
from tests.staged_board import git
from tests.workshop import commit


def test_a_worktree_has_what_a_working_checkout_needs_and_none_of_it_is_committed(shop, rig):
    app = shop.app
    commit(app, ".gitignore", ".env*\ncerts/\ncache/\n")
    commit(app, ".worktreeinclude", "\ufeff*.pem\r!old.pem\r\nnotes\n")
    commit(app, "lock")
    copied = [".env", "certs/key.pem", "conf/a.local", "data/deep/one"]
    for name in (*copied, "certs/old.pem", "cache/big", "conf/b", "notes"):
        (app / name).parent.mkdir(parents=True, exist_ok=True)
        (app / name).write_text("Mine")
    (rig.folder / "secret").write_text("Shared")
    (app / ".env.link").symlink_to("../secret")
    shop.open(
        """
        copy = [".env*", "data", "missing"]
        setup = "sh -c 'cat .env >> log; mkdir deps; touch deps/one; echo newer > lock'"
        """,
        """
        copy = ["*/*.local"]
        verify = "sh -c 'date +%N >> report'"
        """,
    )
    done = shop.ask("git ls-files --others; cat .env.link; touch work deps/two; rm .gitignore")
    assert sorted(done.response.split()) == sorted(
        [*copied, ".env.link", "Shared", "deps/one", "log"]
    )
    assert shop.ask("cat log; echo Edited > .env; git add .env", task=done.task).response == "Mine"
    done = shop.ask("true", task=done.task)
    assert shop.committed(done) == [".worktreeinclude", "README.md", "lock", "work"]
    assert done.changes.files == 2
    assert shop.ask("echo meant > lock", task=done.task).changes.files == 3
    assert (app / ".env").read_text() == "Mine"


def test_a_failed_setup_shows_its_output_and_can_be_retried(shop, rig):
    shop.open("""copy = [".env"]\nsetup = "sh -c 'touch half; echo Installing; cat .env'" """)
    failed = shop.failure("echo ran")
    assert "setup exited with status 1:\nInstalling\ncat: .env" in failed.error
    (shop.app / ".env").touch()
    done = shop.wait(rig.person(control.retry, failed.id))
    assert (done.response, done.changes.state) == ("ran", "empty")


def test_setup_runs_once_through_a_daemons_death_and_again_if_it_was_cut_short(shop, rig):
    log, go = rig.folder / "log", rig.folder / "go"
    log.touch()
    shop.open(
        f"""setup = "sh -c 'touch half; echo >> {log}; until test -e {go}; do sleep .05; done'" """
    )
    sent = shop.send("echo ran")
    eventually(log.read_text)
    rig.person(control.cancel, sent.id)
    rig.until(lambda: rig.show(sent.task).runs[0].outcome)

    again = rig.person(control.retry, sent.id)
    eventually(lambda: log.read_text() == "\n\n")
    rig.kill_daemon()
    rig.serve()
    go.touch()
    done = shop.wait(again)
    assert (done.response, done.changes.state, log.read_text()) == ("ran", "empty", "\n\n")


def test_a_copied_file_that_the_bot_commits_is_taken_out_of_the_history(shop):
    (shop.app / "secret").write_text("s3cret\n")
    shop.open('copy = ["secret"]')
    done = shop.ask(
        "touch a; git add a; git commit -qm Good; touch b; git add -A; git commit -qm Careless\n"
        "touch c; git add c; git commit -qm Later"
    )
    assert "committed the copied secret" in done.response
    assert shop.committed(done) == ["README.md", "a", "b", "c"]
    history = git(shop.root(done), "log", "--patch", "--format=%s", "main..")
    assert ("\nGood\n" in history, "s3cret" in history) == (True, False)
    assert (shop.root(done) / "secret").exists()
