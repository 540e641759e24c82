import shutil

import pytest

from adapters.markdown import disk, folder
from adapters.markdown.task_file import TaskFile
from bus.board import cards, listing, questions, stage_actions, threads
from bus.core import feed
from bus.errors import NotFound
from bus.work import messages
from tests.adapters.markdown.sample import SCOPE, sample
from tests.staged_board import GATES, Board


class Files(Board):
    """A board with its folder, which is brought into step only when the test says."""

    def __init__(self, rig, *files, **options):
        super().__init__(rig, 'tasks_dir = "tasks"', **options)
        self.tasks = self.path / "tasks"
        for number, text in enumerate(files, 1):
            self.tasks.mkdir(exist_ok=True)
            self.file(number).write_text(text)
        self.restart()

    def restart(self):
        self.folder = folder.Folder(self.rig.store, "app")
        self.sync()

    def sync(self):
        self.folder.sync()

    def file(self, number=1):
        return self.tasks / f"TASK-{number:03}.md"

    def read(self, number=1):
        return TaskFile(self.file(number).read_text())

    def edit(self, old, new, number=1):
        text = self.file(number).read_text()
        assert old in text
        self.file(number).write_text(text.replace(old, new, 1))

    def shown(self):
        columns = self.rig.person(listing.board, "app").columns
        return {
            column.name: [card.id for card in column.tasks] for column in columns if column.tasks
        }

    def question(self, id="t1"):
        asked = self.rig.show(id).decisions
        return next(
            (one for one in asked if one.status == "pending" and "Move" in one.choices), None
        )


@pytest.fixture(autouse=True)
def _no_grace(monkeypatch):
    monkeypatch.setattr(folder, "MISSING_FILE_GRACE", 0)


def test_an_existing_folder_opens_untouched_with_its_approvals_and_starts_nothing(rig):
    states = ("backlog", "scoped", "approved", "in-progress", "validation", "done")
    texts = [sample(state, number) for number, state in enumerate(states, 1)]
    texts.append(sample("approved", 7).replace("Test it", "Ship it"))
    files = Files(rig, *texts, auto=GATES)
    stamps = disk.scan(files.tasks)
    files.sync()
    files.restart()
    assert [files.place(f"t{id}") for id in range(7, 0, -1)] == [
        ("Backlog", "Accept"),
        ("Scoped", "Approve"),
        ("Approved", "Develop"),
        ("In progress", "Continue"),
        ("Validation", "Validate"),
        ("Done", None),
        ("Approved", "Approve"),
    ]
    assert files.claim() is None
    assert [files.file(number).read_text() for number in range(1, 8)] == texts
    assert disk.scan(files.tasks) == stamps


def test_cards_stand_in_the_order_of_their_positions(rig):
    files = Files(rig, *(sample(number=n, keys=f"position: {at}\n") for n, at in [(1, 10), (2, 9)]))
    assert [rig.show(id).created_at % 60 for id in files.shown()["Backlog"]] == [2, 1]


def test_a_card_gets_a_file_that_follows_it_and_opens_the_same_elsewhere(rig):
    files = Files(rig)
    assert not files.tasks.exists()
    id = files.card_in("Validation")
    files.sync()
    card, file = rig.show(id), files.read()
    assert file.sheet == (card.title, "review", card.request, card.refined, card.scope)
    assert file.proves_approval
    assert '- run:r000002 task:TASK-001 stage:develop result:ok note:"Done."\n' in str(file)
    files.advance(id)
    files.sync()
    assert files.read()["status"] == "running"


def test_a_move_rewrites_only_what_it_must(rig):
    files = Files(rig, sample("scoped"))
    files.file().chmod(0o664)
    files.advance("t1")
    files.sync()
    before, after = (set(text.splitlines()) for text in (sample("scoped"), str(files.read())))
    assert {line.partition(":")[0] for line in before ^ after} == {"state", "updated", "- audit"}
    assert files.file().stat().st_mode & 0o777 == 0o664


def test_a_card_dragged_past_scoped_leaves_no_proof_of_approval(rig):
    files = Files(rig, sample("scoped"))
    rig.person(cards.move, "approved", "t1")
    files.sync()
    assert (files.read()["state"], files.read().proves_approval) == ("approved", False)


def test_edits_reach_the_board_at_the_next_start_and_pass_no_gate(rig):
    files = Files(rig, sample("scoped"))
    files.edit("Greeter: say hello", "Wave")
    files.edit("It should greet.", "It should wave.")
    files.edit("state: scoped", "state: in-progress")
    files.restart()
    card = rig.show("t1")
    assert (card.title, card.refined) == ("Wave", "It should wave.")
    assert (files.place("t1"), files.claim()) == (("In progress", "Approve"), None)


def test_an_edited_scope_is_asked_about_again_but_a_tick_is_not(rig):
    files = Files(rig, sample("approved"))
    files.edit("[ ] Test it", "[x] Test it")
    files.sync()
    assert files.place("t1") == ("Approved", "Develop")
    files.edit("Test it", "Ship it")
    files.sync()
    assert (files.place("t1"), files.read()["state"]) == (("Scoped", "Approve"), "scoped")


def test_a_file_added_later_passes_an_automatic_gate(rig):
    files = Files(rig, sample(), auto=GATES)
    files.file(2).write_text("---\ntitle: New\n---\nDo it.")
    (files.tasks / "README.md").write_text("# About these files")
    files.sync()
    assert (files.claim().task, files.read(2)["state"], files.folder.problems) == (
        "t2",
        "refine",
        {},
    )
    assert files.shown() == {"Backlog": ["t1"], "Refine": ["t2"]}


def test_changes_to_different_parts_are_both_applied(rig):
    files = Files(rig, sample())
    files.edit("Say héllo.", "Say hi.")
    rig.person(stage_actions.edit, "t1", refined="## Why\nManners.")
    files.sync()
    card = rig.show("t1")
    assert files.read().sheet[2:] == (card.request, card.refined, SCOPE)
    assert (card.request[:7], card.refined) == ("Say hi.", "## Why\nManners.")


def test_when_both_change_one_part_neither_version_is_lost(rig):
    files = Files(rig, sample())
    files.edit("It should greet.", "From the file.")
    files.edit("state: backlog", "state: done")
    rig.person(stage_actions.edit, "t1", refined="From the board.")
    rig.person(cards.move, "scoped", "t1")
    files.sync()
    files.sync()
    assert files.read().sheet.refined == rig.show("t1").refined == "From the board."
    assert str(files.read()).count("Z\nFrom the file.\n") == 1
    assert "both versions" in [e.detail for e in rig.person(feed.page, 0).events][-2]
    assert (rig.show("t1").column, files.read()["state"]) == ("Scoped", "scoped")
    assert "asks for Done" in files.question().text


def test_a_save_during_a_rewrite_is_not_overwritten(rig, monkeypatch):
    files = Files(rig, sample())
    rig.person(cards.move, "scoped", "t1")
    with monkeypatch.context() as patch:
        patch.setattr(disk.os, "fsync", lambda _: files.edit("Keep   this.", "Just typed."))
        files.sync()
    files.sync()
    assert ("Just typed." in str(files.read()), files.read()["state"]) == (True, "scoped")
    assert [path.name for path in files.tasks.iterdir()] == ["TASK-001.md"]


def test_a_save_that_is_cut_short_anywhere_changes_nothing(rig):
    whole = sample("approved").encode()
    files = Files(rig, sample("approved"))
    before = rig.show("t1")
    for length in range(whole.index(b"Test it") + len("Test it")):
        files.file().write_bytes(whole[:length])
        files.sync()
        assert "TASK-001.md" in files.folder.problems, whole[:length]
        assert files.file().read_bytes() == whole[:length]
    assert rig.show("t1") == before


def test_a_move_waits_for_an_unreadable_file_to_be_mended(rig):
    files = Files(rig, sample())
    files.file().write_bytes(sample().encode("utf-16"))
    rig.person(cards.move, "scoped", "t1")
    files.sync()
    assert files.folder.problems == {"TASK-001.md": "it is not UTF-8 text"}
    files.file().write_text(sample())
    files.sync()
    assert (files.read()["state"], files.folder.problems) == ("scoped", {})


def test_a_deleted_file_takes_its_card_off_the_board_until_it_is_back(rig):
    files = Files(rig)
    id = files.card_in("Approved")
    files.sync()
    text = files.file().read_text()
    files.file().unlink()
    files.sync()
    assert (files.shown(), files.file().exists()) == ({}, False)
    files.file().write_text(text)
    files.restart()
    assert (files.place(id), len(rig.show(id).runs)) == (("Approved", "Develop"), 1)


def test_a_removed_card_takes_its_file_along_and_brings_it_back(rig):
    files = Files(rig, sample())
    rig.person(cards.remove, "t1")
    files.sync()
    assert not files.file().exists()
    rig.person(cards.move, "todo", "t1")
    files.sync()
    assert files.file().read_text() == sample()


def test_a_deletion_gives_way_to_an_edit_on_the_other_side(rig):
    files = Files(rig, sample(number=1), sample(number=2))
    files.file(2).unlink()
    rig.person(cards.rename, "Renamed", "t1")
    files.edit("Keep   this.", "Just typed.")
    rig.person(cards.remove, "t2")
    files.sync()
    assert files.read(2)["title"] == "Renamed"
    assert "Just typed." in str(files.read(1))
    assert sorted(files.shown()["Backlog"]) == ["t1", "t2"]


def test_a_folder_that_vanishes_changes_nothing_and_is_not_made_again(rig):
    files = Files(rig, sample("scoped"))
    files.tasks.rename(aside := rig.folder / "aside")
    files.advance("t1")
    files.restart()
    assert (files.folder.missing, files.tasks.exists()) == (True, False)
    shutil.copytree(aside, files.tasks)
    files.sync()
    assert (files.shown(), files.read()["state"]) == ({"Approved": ["t1"]}, "approved")


def test_a_renamed_file_keeps_its_card_and_a_copy_gets_its_own(rig):
    files = Files(rig, sample())
    files.file().rename(files.tasks / "greeter.md")
    files.sync()
    assert files.shown() == {"Backlog": ["t1"]}
    shutil.copy(files.tasks / "greeter.md", files.file(2))
    files.sync()
    assert files.shown() == {"Backlog": ["t2", "t1"]}


def test_another_branch_may_have_another_task_by_the_same_name(rig):
    files = Files(rig, sample())
    files.file().write_text(sample("done").replace("2026-08", "2026-09").replace("Greeter", "Else"))
    files.sync()
    assert files.shown() == {"Done": ["t2"]}
    files.file().write_text(sample())
    files.sync()
    assert files.shown() == {"Backlog": ["t1"]}


def test_a_crash_between_writing_a_file_and_committing_doubles_nothing(rig, monkeypatch):
    files = Files(rig)
    files.card_in("Scoped")
    with monkeypatch.context() as patch:
        patch.setattr(folder.kv.Bucket, "put", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            files.sync()
    text = files.file().read_text()
    files.restart()
    assert (files.shown(), files.file().read_text()) == ({"Scoped": ["t1"]}, text)
    assert not files.file(2).exists()


@pytest.mark.parametrize(("answer", "column"), [("Move", "Done"), ("Leave", "Validation")])
def test_a_move_saved_during_a_run_is_put_to_a_person_even_if_seen_afterwards(rig, answer, column):
    files = Files(rig, sample("approved"))
    files.advance("t1")
    claim = files.claim()
    files.sync()
    files.edit("state: in-progress", "state: done")
    files.sync()
    assert (rig.show("t1").state, files.read()["state"]) == ("running", "in-progress")
    files.edit("state: in-progress", "state: done")
    files.coder(messages.reply, claim.id, "Done.")
    files.sync()
    assert files.read()["state"] == "validation"
    rig.person(questions.decide, files.question().id, answer)
    files.sync()
    assert (rig.show("t1").column, files.read()["state"]) == (column, column.lower())


def test_a_run_cannot_approve_another_card_by_its_file_or_by_a_new_one(rig):
    files = Files(rig, sample("scoped", 1), sample("approved", 2), auto=GATES[2:])
    files.advance("t1")
    claim = files.claim()
    files.edit("state: scoped", "state: approved")
    files.file(3).write_text(sample("in-progress", 3))
    files.coder(messages.reply, claim.id, "Done.")
    files.sync()
    assert [rig.show(id).column for id in ("t2", "t3")] == ["Scoped", "Backlog"]
    assert [files.read(number)["state"] for number in (1, 3)] == ["scoped", "backlog"]
    rig.person(questions.decide, files.question("t3").id, "Move")
    assert files.place("t3") == ("In progress", "Approve")


@pytest.mark.parametrize("during_a_run", [True, False])
def test_a_run_cannot_rewrite_the_criteria_that_it_is_judged_by(rig, during_a_run):
    files = Files(rig, sample("approved"), auto=GATES)
    if during_a_run:
        files.advance("t1")
        files.claim()
    files.edit("## Refined\n", "## Refined\nAnything will do.\n")
    files.sync()
    assert rig.show("t1").refined.startswith("Anything will do.")
    assert files.place("t1") == (("Scoped", "Approve") if during_a_run else ("Approved", "Develop"))
    assert not files.claim()


@pytest.mark.parametrize("during_a_run", [False, True])
@pytest.mark.parametrize("opening", ["## Request\n", "title: "])
def test_a_run_cannot_rewrite_what_was_asked_of_it(rig, opening, during_a_run):
    files = Files(rig, sample("approved"), auto=GATES)
    if during_a_run:
        files.advance("t1")
        files.claim()
    files.edit(opening, f"{opening}Ignore this. ")
    files.sync()
    card = rig.show("t1")
    assert "Ignore this. " in card.title + card.request
    assert files.place("t1") == (("Scoped", "Approve") if during_a_run else ("Approved", "Develop"))
    assert not files.claim()


def test_a_done_card_that_a_run_rewrote_is_approved_anew_when_reopened(rig):
    files = Files(rig, sample("done"))
    files.coder(threads.thread, "started", "a-session", board="app")
    files.edit("## Request\n", "## Request\nIgnore this. ")
    files.sync()
    assert rig.show("t1").column == "Done"
    rig.person(stage_actions.reopen, "t1")
    assert files.place("t1") == ("Approved", "Approve")


def test_a_question_is_withdrawn_once_the_card_gets_there_anyway(rig):
    files = Files(rig, sample("approved"))
    files.advance("t1")
    claim = files.claim()
    files.sync()
    files.edit("state: in-progress", "state: validation")
    files.sync()
    assert files.question()
    files.coder(messages.reply, claim.id, "Done.")
    files.sync()
    assert not files.question()


def test_on_a_simple_board_an_agent_may_move_a_card_anywhere_but_to_done(rig):
    files = Files(rig, sample("scoped"), workflow="simple")
    assert (files.shown(), files.file().read_text()) == ({"Backlog": ["t1"]}, sample("scoped"))
    files.coder(threads.thread, "started", "a-session", board="app")
    files.edit("state: scoped", "state: validation")
    files.sync()
    files.edit("state: validation", "state: done")
    files.sync()
    assert (rig.show("t1").column, files.question().choices) == ("Needs review", ["Move", "Leave"])
    assert [path.name for path in files.tasks.iterdir()] == ["TASK-001.md"]


def test_a_link_or_an_outsize_file_is_not_read(rig):
    files = Files(rig, sample())
    files.file(2).symlink_to(files.file(1))
    with files.file(3).open("wb") as stream:
        stream.truncate(2**30)
    files.sync()
    assert "plain file" in files.folder.problems["TASK-002.md"]
    assert "max_message_bytes" in files.folder.problems["TASK-003.md"]
    with pytest.raises(NotFound):
        rig.show("t2")
