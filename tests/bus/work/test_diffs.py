import shutil
import subprocess

import pytest

from adapters.client import Client
from adapters.mcp import tools
from bus.base import patches
from bus.base.actor import Actor
from bus.board import reviews
from bus.errors import Forbidden, Invalid, NotFound, Refused
from bus.store.models import MERGE, TASK
from bus.work import diffs, leases, leftovers, messages
from tests.changed_branch import POEM, Branch, commit
from tests.staged_board import git
from tests.workshop import Workshop


@pytest.fixture
def work(rig):
    rig.configure("[bots.coder]\n[bots.other]\n")
    return Branch(rig, rig.person(messages.send, "coder", "Rhyme").task)


def poem(**lines):
    text = POEM
    for name, new in lines.items():
        text = text.replace(f"line {name[1:]}\n", f"{new}\n")
    return {"poem.txt": text}


def test_the_bases_later_commits_never_show_even_after_the_merge(work):
    work.commit(poem(n2="ours"))
    commit(work.app, poem(n29="theirs") | {"other": "1"})
    ours = ["-line 2", "+ours"]
    assert work.changed_lines() == ours
    git(work.root, "merge", "main")
    work.commit({})
    assert work.changed_lines() == ours
    git(work.app, "merge", work.name)
    commit(work.app, {"later": "1"})
    assert work.changed_lines() == ours
    git(work.root, "merge", "main")
    assert work.changed_lines() == ours
    git(work.app, "worktree", "remove", work.root)
    git(work.app, "branch", "--delete", work.name)
    assert work.changed_lines() == ours


def test_uncommitted_work_shows_without_copied_files_and_disturbs_nothing(rig, work):
    assert (work.diff().files, work.diff().notice) == ([], None)
    leftovers.note(work.root, left={"secret": None})
    commit(work.root, {"a": "committed\n", ".gitattributes": "* filter=x\n"})
    for name in ("a", "b", "secret"):
        (work.root / name).write_text(f"half of {name}\n")
    (work.root / "README.md").unlink()
    before = git(work.root, "status", "--porcelain", "--branch")
    git(work.app, "config", "filter.x.clean", f"touch {rig.folder}/ran")
    git(work.app, "config", "filter.x.required", "true")
    assert work.diff().notice == diffs.UNCOMMITTED

    rig.agent("coder").block(leases.claim)
    found = work.diff()
    assert [file.path for file in found.files] == [".gitattributes", "README.md", "a", "b"]
    assert work.changed_lines()[-2:] == ["+half of a", "+half of b"]
    assert (found.notice, found.head) == (diffs.UNDER_WAY, work.diff().head)
    assert not (rig.folder / "ran").exists()
    git(work.app, "config", "--remove-section", "filter.x")
    assert git(work.root, "status", "--porcelain", "--branch") == before

    rig.person(reviews.mark_reviewed, work.task, found.head)
    (work.root / "b").write_text("all of b\n")
    assert work.changed_lines(since="review") == ["-half of b", "+all of b"]


def test_each_kind_of_change_is_listed(work):
    (work.root / "README.md").chmod(0o755)
    git(work.root, "clone", work.app, "library")
    work.commit({"poem.txt": None, "new/verse": POEM + "x\n", "logo": b"\0\1", b"caf\xe9": "1\n"})
    listed = [(f.path, f.status, f.mode, f.added, f.binary) for f in work.diff().files]
    assert listed == [
        ("README.md", "modified", "100755", 0, False),
        ("caf\\xe9", "added", "100644", 1, False),
        ("library", "added", "160000", 1, False),
        ("logo", "added", "100644", 0, True),
        ("new/verse", "renamed", "100644", 1, False),
    ]
    for path in ("new", "./new/", "new/verse", "poem.txt"):
        assert work.changed_lines(path=path) == ["+x"]
    assert [file.path for file in work.diff(path="caf\\xe9").files] == ["caf\\xe9"]
    for path in ("ne", "*", ":/", "../app"):
        with pytest.raises(NotFound, match="no such changes"):
            work.diff(path=path)


def test_since_a_review_leaves_out_what_the_base_brought(rig, work):
    work.commit(poem(n2="first") | {"seen": "1\n"})
    assert len(work.diff(since="review").files) == 2
    rig.person(reviews.mark_reviewed, work.task)
    assert work.diff(since="review").files == []
    work.commit(poem(n2="second"))
    for _ in range(2):
        assert work.changed_lines(since="review") == ["-first", "+second"]
        assert [file.path for file in work.diff().files if file.unreviewed] == ["poem.txt"]
        commit(work.app, poem(n29="theirs") | {"other": "1"})
        git(work.root, "rebase", "main")


def resolve_a_conflict(work):
    work.commit(poem(n2="ours") | {"seen": "1\n"})
    commit(work.app, poem(n2="theirs", n29="theirs too"))
    git(work.root, "merge", "--no-commit", "--strategy=ours", "main")
    fixes = [work.commit(poem(n2="both", n29="theirs too")), work.commit({"fix": "mended\n"})]
    row = {"state": "merged", "detail": "", "asked_by": "operator", "asked_at": 0}
    work.rig.system(lambda tx: tx.append(MERGE, id=1, fixes=" ".join(fixes), **row))


def test_since_a_merge_shows_only_what_the_bot_resolved_and_mended(work):
    with pytest.raises(NotFound, match="No bot has changed t1 for a merge"):
        work.diff(since="merge")
    resolve_a_conflict(work)
    shown = [line[:8] for line in work.changed_lines(since="merge")]
    assert shown == ["+mended", "-<<<<<<<", "-ours", "-=======", "-theirs", "->>>>>>>", "+both"]


def test_no_setting_changes_the_patch_or_runs_a_program(rig, work, monkeypatch):
    resolve_a_conflict(work)
    plain, ran = work.diff(), rig.folder / "ran"
    (work.app / ".git/info/attributes").write_text("* diff=x filter=x merge=a=b\n")
    programs = "diff.external diff.x.command diff.x.textconv filter.x.clean merge.a=b.driver"
    settings = dict.fromkeys((*programs.split(), "core.fsmonitor"), f"touch {ran} #")
    settings |= {"color.ui": "always", "diff.noprefix": "true", "diff.context": "0"}
    for key, value in (settings | {"merge.renormalize": "true"}).items():
        git(work.app, "config", key, value)
    monkeypatch.setenv("GIT_DIFF_OPTS", "-u9")
    assert work.diff() == plain
    assert work.diff(since="merge").files
    assert not ran.exists()


def test_no_transaction_is_open_while_git_runs(rig, work, monkeypatch):
    work.commit({"a": "1"})
    steps, transact, popen = [], rig.store.transact, subprocess.Popen

    def watched(*args, **options):
        steps.append("begin")
        return (transact(*args, **options), steps.append("end"))[0]

    monkeypatch.setattr(rig.store, "transact", watched)
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: steps.append("git") or popen(*a, **k))
    work.diff()
    assert steps[:2] == ["begin", "end"]
    assert set(steps[2:]) == {"git"}


def test_the_tool_gives_the_files_and_then_bounded_pieces(rig, work, monkeypatch):
    monkeypatch.setattr(tools, "DIFF_PIECE", 200)
    work.commit({"long": "é" * 90 + "\n" + POEM, "latin": b"caf\xe9\n"})
    tool = tools.Tools(Client(Actor("coder"), rig.home, rig.store), 1).diff
    pieces = [tool(work.task)]
    assert pieces[0]["files"] == ["added latin +1 -0", "added long +31 -0"]
    while "next_offset" in pieces[-1]:
        pieces.append(tool(work.task, offset=pieces[-1]["next_offset"]))
    assert all(len(piece["patch"]) <= 203 and "files" not in piece for piece in pieces[1:])
    whole = patches.patch(patches.Span(work.app, "main", work.name), (), -1)
    assert "".join(piece["patch"] for piece in pieces) == whole.decode(errors="backslashreplace")


def test_private_changes_reach_no_other_agent_and_no_token(rig, work):
    work.commit({"a": "1"})
    assert rig.agent("other").block(diffs.diff, work.task).files
    with pytest.raises(Forbidden):
        rig.agent("coder", confined=True).block(diffs.diff, work.task)
    rig.system(lambda tx: tx.update(TASK, 1, private_to="telegram/1/coder/"))
    with pytest.raises(NotFound):
        rig.agent("other").block(diffs.diff, work.task)
    with pytest.raises(Forbidden):
        rig.agent("coder").block(diffs.diff, work.task)


@pytest.mark.postgres_only
def test_work_on_another_host_says_where_and_how_much(rig, work):
    work.commit({"a": "1\n"})
    rig.system(lambda tx: tx.update(TASK, 1, host="attic"))
    with pytest.raises(Refused, match=r"\(1 file, \+1 -0\) are on attic, in the branch bus/t1"):
        work.diff()


def test_what_cannot_be_shown_says_why(rig, work):
    with pytest.raises(NotFound, match="t2 has had no worktree"):
        rig.person.block(diffs.diff, rig.person(messages.send, "coder", "Hi").task)
    with pytest.raises(Invalid):
        work.diff(offset=-1)
    shutil.rmtree(work.app)
    with pytest.raises(NotFound, match="is gone"):
        work.diff()


@pytest.mark.sqlite_only
def test_a_real_merge_that_was_sent_back_keeps_its_diff_and_shows_its_fix(rig):
    shop = Workshop(rig)
    (bot := rig.folder / "bot.sh").write_text(
        "cat >/dev/null; grep -q '<<<' README.md && echo both >README.md || echo ours >README.md\n"
        "echo Done\n"
    )
    shop.open(board=f'[bots.fixer]\ncommand = ["sh", "{bot}"]\nworktree = true')
    task = shop.ask("", to="fixer").task
    commit(shop.app, {"README.md": "theirs\n", "other": "1\n"})
    rig.run("merge", task)
    commit(shop.app, {"later": "1\n"})
    assert rig.run("diff", task).stdout.endswith("@@ -1 +1 @@\n-theirs\n+both\n")
    assert [file["path"] for file in rig.json("diff", task)["files"]] == ["README.md"]
    fix = rig.run("diff", task, "--since", "merge").stdout
    assert all(line in fix for line in ("\n-ours\n", "\n-theirs\n", "\n+both\n"))
