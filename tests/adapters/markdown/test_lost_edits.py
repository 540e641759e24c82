"""Files that git or an open editor takes back to an older state."""

import re

import pytest

from adapters.markdown import folder
from bus.admin import status
from bus.board import cards, stage_actions, versions
from tests.adapters.markdown.sample import SCOPE, sample
from tests.adapters.markdown.test_folder import Files
from tests.staged_board import git, repository


@pytest.fixture(autouse=True)
def _no_grace(monkeypatch):
    monkeypatch.setattr(folder, "MISSING_FILE_GRACE", 0)


def alerts(rig):
    return [alert.text for alert in rig.person(status.status).alerts]


def clashes(rig, id="t1"):
    return [one.text for one in rig.person(versions.versions, id, clashed=True)]


def test_what_git_throws_away_is_got_back_by_the_commands_that_status_gives(rig):
    repository(rig.folder / "app")
    files = Files(rig)
    old = files.card_in("Scoped")
    files.sync()
    git(files.path, "add", ".")
    git(files.path, "commit", "-m", "Cards")
    rig.person(stage_actions.edit, old, scope="- [ ] Mine\n")
    rig.person(cards.rename, "Wave", old)
    new = files.add("New", "Not committed.")
    files.sync()

    git(files.path, "reset", "--hard")
    git(files.path, "clean", "-fd")
    files.sync()
    assert (rig.show(old).title, rig.show(new).removed) == ("Greet", True)
    for command in re.findall(r"`bus (recover .*?)`", " ".join(alerts(rig))):
        rig.run(*command.split())
    files.sync()
    assert files.shown() == {"Backlog": [new], "Scoped": [old]}
    assert (files.read(1)["title"], files.read(1).sheet.scope) == ("Wave", "- [ ] Mine")
    assert (files.read(2).sheet.request, clashes(rig)) == ("Not committed.", [])


def test_a_folder_that_git_cleaned_away_is_filled_when_it_is_made_again(rig):
    repository(rig.folder / "app")
    files = Files(rig, sample())
    git(files.path, "clean", "-fd")
    files.sync()
    files.tasks.mkdir()
    files.sync()
    assert (files.shown(), files.file().read_text()) == ({"Backlog": ["t1"]}, sample())


def test_an_editor_that_saves_over_a_text_it_never_showed_leaves_a_clash(rig):
    files = Files(rig, sample())
    rig.person(stage_actions.edit, "t1", scope="From the board.")
    files.sync()
    files.file().write_text(sample().replace(SCOPE, "From the editor."))
    files.sync()
    assert (rig.show("t1").scope, clashes(rig)) == ("From the editor.", ["From the board."])
    assert "bus recover t1" in alerts(rig)[0]


def test_an_edit_to_an_up_to_date_file_is_no_clash(rig):
    files = Files(rig, sample())
    rig.person(stage_actions.edit, "t1", scope="From the board.")
    files.sync()
    files.edit("From the board.", "From the editor.")
    files.sync()
    assert (rig.show("t1").scope, clashes(rig), alerts(rig)) == ("From the editor.", [], [])


def test_the_files_side_of_a_conflict_is_kept_on_the_board_too(rig):
    files = Files(rig, sample())
    files.edit("It should greet.", "From the file.")
    rig.person(stage_actions.edit, "t1", refined="From the board.")
    files.sync()
    assert clashes(rig) == ["From the file."]


def test_saves_that_only_add_to_a_text_are_one_version(rig):
    files = Files(rig, sample())
    for old, new in [("should", "should a"), ("should a", "should always"), ("always", "never")]:
        files.edit(old, new)
        files.sync()
    assert [one.text for one in rig.person(versions.versions, "t1")] == [
        "It should greet.",
        "It should always greet.",
        "It should never greet.",
    ]
