import shutil
import signal
from contextlib import closing

import pytest

from bus.board import stage_actions
from bus.errors import Refused
from bus.work import merge_jobs, merging
from tests.merge_shop import KEEP_BOTH
from tests.rig import Rig, eventually
from tests.staged_board import git
from tests.workshop import commit


@pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)
def test_the_base_moves_only_to_verified_commits_and_the_cards_are_done(shop, rig):
    one, two = shop.open().ask("echo 1 > one"), shop.ask("echo 2 > two")
    (shop.root(two) / "by hand").touch()
    commit(shop.app, "meanwhile")
    done = rig.run("merge", one.task, two.task.upper())
    assert done.stdout == f"{one.task} is merged into main\n{two.task} is merged into main\n"
    assert shop.files() == ["README.md", "by hand", "meanwhile", "one", "two"]
    assert git(shop.app, "status", "--porcelain") == ""
    moves = git(shop.app, "reflog", "--format=%H", "--grep-reflog=bus merge", "main").split()
    assert moves[::-1] == shop.read("verified").split()
    assert [rig.show(x.task).column for x in (one, two)] == ["Done", "Done"]

    assert "is already in main" in rig.run("merge", one.task).stdout
    shop.ask("echo more >> one", task=one.task)
    assert (shop.state(one), shop.shown(one)) == ("unmerged", None)
    assert rig.show(one.task).column != "Done"
    assert rig.json("merge", one.task)[0]["state"] == "merged"
    assert (shop.app / "one").read_text() == "1\nmore\n"


def test_a_conflict_goes_back_to_the_bot_which_only_edits(shop, rig):
    one, two = shop.open().ask("echo one > shared"), shop.ask("echo two > shared")
    shop.mend_with(KEEP_BOTH)
    done = rig.run("merge", one.task, two.task)
    assert f"`bus diff {two.task} --since merge`" in done.stdout
    assert "\nshared\n" in shop.read("told")
    assert (shop.app / "shared").read_text() == "two\none\n"
    assert shop.shown(two).fixes == [shop.tip()]
    assert shop.shown(one).fixes == []


def test_a_failed_verify_goes_back_a_bounded_number_of_times_and_then_to_a_person(shop, rig):
    work, before = shop.open("max_returns = 2").ask("touch good bad"), shop.tip()
    done = rig.run("merge", work.task, status=1)
    assert "verify exited with status 3" in done.stdout
    assert "    bad is here" in done.stdout
    assert shop.read("told").count("bad is here") == 2
    assert (shop.tip(), shop.state(work)) == (before, "unmerged")
    assert "was not merged" in rig.show(work.task).reason
    assert f"{work.task} was not merged" in rig.run("status", status=None).stdout

    shop.mend_with("rm bad")
    assert len(shop.merge(work).fixes) == 1
    assert shop.files() == ["README.md", "good"]


def test_a_conflict_that_the_bot_leaves_can_be_resolved_by_a_person(shop):
    work = shop.open().ask("echo mine > shared")
    before = commit(shop.app, "shared", "theirs\n")
    merge = shop.merge(work)
    assert (merge.state, shop.tip()) == ("needs_person", before)
    assert "markers remain in shared" in merge.output
    (shop.root(work) / "shared").write_text("both\n")
    assert shop.merge(work).state == "merged"
    assert (shop.app / "shared").read_text() == "both\n"


def test_a_conflict_without_markers_is_never_settled_by_default(shop):
    work = shop.open().ask("rm README.md")
    commit(shop.app, "README.md", "Better.\n")
    shop.mend_with("exit 1")
    assert [shop.merge(work).state for _ in range(2)] == ["needs_person"] * 2
    shop.mend_with("rm README.md; touch NOTES")
    assert shop.merge(work).state == "merged"
    assert shop.files() == ["NOTES"]


def test_it_goes_round_again_if_the_base_moves_and_holds_the_task_meanwhile(shop, rig):
    work, release = shop.open().ask("touch work"), shop.hold_verify()
    shop.queue(work)
    eventually(lambda: shop.read("tried"))
    commit(shop.app, "meanwhile")
    release()
    assert shop.ended(work)[0].state == "merged"
    assert len(shop.read("verified").split()) == 2
    assert shop.tip() == shop.read("verified").split()[1]

    work, release = shop.ask("touch more"), shop.hold_verify()
    shop.queue(work)
    shop.reaches(work, "merging", "verified")
    later = shop.send("touch later", task=work.task)
    assert rig.show(work.task).waits_for == "merge"
    release()
    assert shop.wait(later).status == "done"
    assert ("more" in shop.files(), "later" in shop.files()) == (True, False)
    assert shop.state(work) == "unmerged"


def test_work_that_is_added_to_a_waiting_merge_does_not_go_with_it(shop):
    work = shop.open().ask("echo new > README.md")
    (shop.app / "README.md").write_text("Mine")
    shop.queue(work)
    shop.reaches(work, "waiting")
    shop.ask("touch unseen", task=work.task)
    assert "given more work" in shop.ended(work)[0].summary


def test_cancel_and_timeout_reach_verify(shop, rig):
    work, before = shop.open("max_returns = 1").ask("touch work"), shop.tip()
    shop.hold_verify()
    shop.queue(work)
    eventually(lambda: shop.read("tried"))
    assert "Cancelled the merge" in rig.run("cancel", work.task).stderr
    shop.ask("true", task=work.task)  # it runs only once `verify` has stopped
    shop.configure("max_returns = 1", coder="timeout = 2")
    rig.run("reload")
    assert "verify timed out" in shop.merge(work).summary
    assert shop.tip() == before


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_the_command_outlasts_the_daemon(shop, rig, number):
    work, release = shop.open().ask("touch work"), shop.hold_verify()
    command = rig.start("merge", work.task)
    eventually(lambda: shop.read("tried"))
    rig.kill_daemon(number)
    assert "no daemon is running" in rig.run("merge", work.task, status=1).stdout
    rig.serve()
    eventually(lambda: len(shop.read("tried").split()) == 2)
    release()
    assert command.communicate()[0] == f"{work.task} is merged into main\n"
    assert shop.read("verified").split() == [shop.tip()]


def test_each_odd_case_has_a_clear_outcome(shop, rig):
    shop.open(more='[bots.plain]\ncommand = "cat"')
    assert "nothing to merge" in rig.run("merge", shop.ask("true").task).stdout
    assert "no worktree" in rig.run("merge", shop.ask("hi", to="plain").task, status=1).stderr

    release = shop.hold_verify()
    running = shop.send(f"touch one; while [ -e {rig.folder}/hold ]; do sleep 0.02; done")
    eventually((shop.root(running) / "one").exists)
    with pytest.raises(Refused, match="is running"):
        shop.queue(running)
    release()
    shutil.rmtree(shop.root(shop.wait(running)))
    assert shop.merge(running).state == "merged"

    git(shop.app, "switch", "--create", "gone")
    orphan = shop.ask("touch two")
    git(shop.app, "switch", "main")
    git(shop.app, "branch", "--delete", "gone")
    assert "has no branch gone" in shop.merge(orphan).summary
    git(shop.app, "switch", "--detach")
    commit(shop.app, "tagged")
    git(shop.app, "tag", "v1")
    detached = shop.ask("touch three")
    git(shop.app, "switch", "main")
    assert "--into BRANCH" in rig.run("merge", detached.task, status=1).stderr
    assert "has no branch v1" in shop.merge(detached, into="v1").summary
    rig.run("merge", orphan.task, detached.task, "--into", "main")
    assert shop.files() == ["README.md", "one", "tagged", "three", "two"]


def test_what_setup_and_verify_leave_is_neither_merged_nor_in_the_way(shop):
    commit(shop.app, "lockfile")
    work = shop.open("setup = \"sh -c 'echo local >> lockfile; touch made'\"").ask("touch work")
    commit(shop.app, "lockfile", "newer\n")
    assert shop.merge(work).state == "merged"
    assert shop.files() == ["README.md", "lockfile", "work"]
    assert (shop.app / "lockfile").read_text() == "newer\n"


def test_a_simple_board_with_auto_merges_what_is_answered(shop):
    shop.open('merge = "auto"')
    failed, work = shop.failure("touch broken; false"), shop.ask("touch work")
    assert shop.reaches(work, "merged").asked_by == "bus"
    assert (shop.files(), shop.shown(failed)) == (["README.md", "work"], None)


STAGES = """case $BUS_STAGE in
refine) printf '## Refined\\nIt.\\n## Scope\\n- [ ] Do it';;
develop) if grep -q 'in conflict'; then {0}; else echo mine > shared; fi;;
validate) echo $BUS_TASK >> {1}/validated; bus verdict pass;;
esac"""


def test_a_staged_card_is_merged_once_validated_and_a_conflict_passes_no_gate(shop, rig):
    shop.open('workflow = "staged"\nbot = "coder"\nmerge = "auto"')
    (rig.folder / "coder").write_text(STAGES.format(KEEP_BOTH, rig.folder))
    work = shop.send("Do it", board="app")
    while rig.until(lambda: rig.show(work.task).gate).choices[0] != "Validate":
        rig.person(stage_actions.advance, work.task)
    assert shop.shown(work) is None
    commit(shop.app, "shared", "theirs\n")
    rig.person(stage_actions.advance, work.task)
    shop.reaches(work, "merged")
    card = rig.show(work.task)
    assert (card.column, card.gate, shop.read("validated")) == ("Done", None, f"{work.task}\n")
    assert (shop.app / "shared").read_text() == "mine\ntheirs\n"


def test_kept_work_can_still_be_merged(shop, rig):
    work = shop.open().ask("touch work")
    assert "stays on" in rig.run("keep", work.task).stdout
    assert rig.person(merging.keep, work.task).state == "kept"
    assert (shop.merge(work).state, shop.state(work)) == ("merged", "merged")


@pytest.mark.postgres_only
def test_each_host_merges_its_own_worktrees_and_they_take_turns_at_a_base(shop, rig):
    theirs = shop.open().ask("touch theirs")
    rig.kill_daemon()
    with closing(Rig(rig.folder / "other", rig.database_url)) as other:
        other.home.make()
        shutil.copy(rig.home.config, other.home.config)
        other.env = rig.env | other.env
        other.serve()
        ours = shop.ask("touch ours")
        release = shop.hold_verify()
        shop.queue(ours)
        eventually(lambda: shop.read("tried"))
        assert "no daemon is running on" in rig.run("merge", theirs.task, status=1).stdout
        rig.serve()
        assert rig.system(merge_jobs.claim, (), ()).new == []
        release()
        assert [one.state for one in shop.ended(ours, theirs)] == ["merged"] * 2
    assert shop.files() == ["README.md", "ours", "theirs"]
    assert len(shop.read("tried").split()) == 2
