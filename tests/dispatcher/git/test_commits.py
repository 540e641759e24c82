"""The bus commits what each run leaves."""

import shlex
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bus.base import git_status
from bus.base.git import git_folder
from bus.base.home import bus_command
from bus.base.run_git import git as plain_git
from bus.work import messages
from dispatcher.git import commits
from tests.rig import eventually
from tests.staged_board import git, repository
from tests.workshop import commit, hook


def last(shop, message, form="%B"):
    return git(shop.root(message), "log", "-1", f"--format={form}")


def test_what_is_left_is_committed_with_the_cards_title_and_reported(shop, rig):
    shop.open()
    script = "printf 'a\\nb\\n' > new; rm README.md; echo Done"
    asked = rig.run("ask", "coder", script, "--subject", "# Add it", cwd=shop.app)
    done = rig.show("t1").messages[0]
    assert last(shop, done) == "# Add it\n\nTask: t1\nBot: coder"
    assert last(shop, done, "%an") == "Test"
    summary = f"{done.changes.branch}: 2 files, +2 -1, not merged into main"
    assert asked.stdout == "Done\n"
    assert summary in asked.stderr

    undone = shop.ask("git checkout main -- .; rm new", task="t1")
    assert (undone.changes.state, undone.changes.files) == ("empty", 0)
    assert shop.committed(shop.failure("touch half; false")) == ["README.md", "half"]

    in_private = rig.agent("hermes", in_chat=True, private_to="telegram/1/hermes/")
    secret = shop.wait(in_private(messages.send, "coder", "touch x; echo Commit: x", board="app"))
    assert last(shop, secret, "%s") == f"Work on {secret.task}"

    shop.git_config.write_text("[user]\nuseConfigOnly = true\n")
    assert last(shop, shop.ask("touch x"), "%an <%ae>") == "coder <coder@crossbus.invalid>"


def test_a_hooks_complaint_goes_back_to_the_bot(shop, rig):
    hook(shop.app / ".husky", "pre-commit", "! grep -H TODO work")
    hook(shop.app / ".husky", "commit-msg", "grep -q ^feat: $1 || { echo No type; exit 1; }")
    git(shop.app, "add", ".husky")
    git(shop.app, "commit", "-m", "Add hooks")
    git(shop.app, "config", "core.hooksPath", ".husky")
    shop.open(coder="attempts = 3")
    done = shop.ask(
        'case $BUS_ATTEMPT in 1) echo TODO > work;; 2) echo ok > work;; 3) echo "Commit: feat: work"; esac'
    )
    first, second, _ = rig.show(done.task).runs
    assert (first.outcome, second.outcome) == ("unverified", "unverified")
    assert "work:TODO" in first.error
    assert "No type" in second.error
    assert last(shop, done) == "feat: work"

    failed = shop.failure("echo TODO > work")
    assert (failed.changes.state, failed.changes.files) == ("unmerged", 1)
    assert (shop.root(failed) / "work").exists()
    assert shop.ask("git reset -q --hard", task=failed.task).changes.state == "empty"


def test_work_that_cannot_be_signed_keeps_its_answer_and_is_committed_later(shop, rig):
    git(shop.app, "config", "commit.gpgSign", "true")
    git(shop.app, "config", "gpg.program", rig.folder / "sign")
    shop.open(coder='timeout = "4s"\nverify = "touch report"')
    hook(rig.folder, "sign", "exit 1")
    done = shop.ask("touch work; echo Done")
    assert done.response.startswith("Done\n\n[The work is in")
    assert "failed to sign" in done.response
    assert done.changes.state == "unmerged"

    hook(rig.folder, "sign", "sleep 600")
    assert "Time ran out" in shop.ask("true", task=done.task).response

    git(shop.app, "config", "commit.gpgSign", "false")
    assert shop.committed(shop.ask("true", task=done.task)) == ["README.md", "work"]


def test_a_signing_prompt_is_given_up_on_long_before_the_timeout(shop, rig):
    hook(rig.folder, "sign", "sleep 600")
    git(shop.app, "config", "commit.gpgSign", "true")
    git(shop.app, "config", "gpg.program", rig.folder / "sign")
    (rig.folder / "sitecustomize.py").write_text(
        "import sys\nif 'serve' in sys.orig_argv:\n"
        "    from dispatcher.git import commits\n    commits.SIGNING_TIME = 0.5\n"
    )
    rig.env["PYTHONPATH"] = str(rig.folder)
    done = shop.open().ask("touch work")
    assert "over 0.5 s, perhaps at a signing prompt" in done.response
    assert done.changes.state == "unmerged"


def test_a_helper_starts_from_work_that_a_hook_refuses_and_the_hook_has_the_last_word(shop, rig):
    hook(shop.app / ".git/hooks", "pre-commit", "! git diff --cached | grep ^+TODO")
    shop.open()
    ask = f"{shlex.join(bus_command())} ask reviewer 'cat work; exit'"
    lead = shop.failure(f"echo TODO > work; {ask} > {rig.folder}/seen; touch more")
    assert (rig.folder / "seen").read_text() == "TODO\n"
    assert "A git hook refused to commit the work:\n+TODO" in lead.error
    assert "+TODO" in shop.failure("true", task=lead.task).error
    done = shop.ask("echo Done > work", task=lead.task)
    assert shop.committed(done) == ["README.md", "more", "work"]


@pytest.mark.parametrize("then", ["true", "git add inner 2>/dev/null"])
def test_a_nested_repository_is_reported_and_not_linked(shop, then):
    shop.open()
    done = shop.ask(f"git init -q inner; git -C inner commit -qm A --allow-empty; touch a; {then}")
    assert shop.committed(done) == ["README.md", "a"]
    assert "another repository: inner" in done.response


def test_a_merge_is_concluded_once_its_conflicts_are_edited_away(shop):
    about = "<<<<<<< An example\n"
    commit(shop.app, "README.md", f"{about}First\n")
    shop.open()
    done = shop.ask(f"echo '{about}Ours' > README.md")
    theirs = commit(shop.app, "README.md", f"{about}Theirs\n")
    for script in ("git merge main || true", "git add README.md"):
        assert "markers remain in README.md" in shop.failure(script, task=done.task).error
    shop.failure(f"echo '{about}Both' > README.md; false", task=done.task)
    assert (git_folder(shop.root(done)) / "MERGE_HEAD").exists()
    done = shop.ask("true", task=done.task)
    assert last(shop, done, "%P").split()[1] == theirs
    assert git(shop.root(done), "show", "HEAD:README.md") == f"{about}Both"


@pytest.mark.parametrize("step", ["post-checkout", "pre-commit", "post-commit", "verify"])
def test_a_daemon_killed_at_any_step_commits_once(shop, rig, step):
    here, go, hooks = rig.folder / "here", rig.folder / "go", shop.app / ".git/hooks"
    hook(hooks, "verify", "touch report")
    litter = "touch report" if step == "verify" else "true"
    hook(hooks, step, f"{litter}; touch {here}; until test -e {go}; do sleep .05; done")
    shop.open(coder=f'verify = "{hooks}/verify"')
    sent = shop.send("echo work >> work")
    eventually(here.exists)
    rig.kill_daemon()
    rig.serve()
    go.touch()
    done = shop.wait(sent)
    assert (done.status, done.changes.files, done.changes.added) == ("done", 1, 1)
    assert shop.committed(shop.ask("true", task=done.task)) == ["README.md", "work"]
    assert git(shop.root(done), "rev-list", "--count", "main..") == "1"


NAMES = st.sampled_from(["a", "a/b", "a/b/c", "-f", "*", ":(top)x", "é\n y", "README.md"])


@settings(max_examples=15)
@given(st.lists(st.tuples(NAMES, st.sampled_from(["write", "link", "delete", "stage", "commit"]))))
def test_a_commit_leaves_nothing_behind(tmp_path_factory, edits):
    root = repository(tmp_path_factory.mktemp("repository") / "app")
    for number, (name, action) in enumerate([*edits, ("", "commit")]):
        if action == "stage":
            git(root, "add", "--all")
        elif action == "commit":
            commits.commit(plain_git, root, git_status.read(plain_git, root), "coder", "Work")
            assert git(root, "status", "--porcelain") == ""
        else:
            put(root, name, action, str(number))


def put(root, name, action, text):
    file = root / name
    for path in reversed((file, *file.parents)):
        if path.is_relative_to(root) and (path.is_symlink() or path.is_file()):
            path.unlink()
    shutil.rmtree(file, ignore_errors=True)
    if action != "delete":
        file.parent.mkdir(parents=True, exist_ok=True)
        file.symlink_to(text) if action == "link" else file.write_text(text)
