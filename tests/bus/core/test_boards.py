import pytest

from bus.base.actor import identify
from bus.board import cards, listing
from bus.core.caller import Caller
from bus.errors import NotFound
from tests.staged_board import git


def repository(path):
    path.mkdir(parents=True)
    git(path, "init")
    git(path, "commit", "--allow-empty", "--no-gpg-sign", "-m", "Start")
    return path


@pytest.fixture
def board_at(rig, monkeypatch):
    def add_a_card_in(folder):
        monkeypatch.chdir(folder)
        return Caller(rig.store, identify())(cards.add, "A card").board

    return add_a_card_in


def test_a_project_has_one_board_from_its_folders_worktrees_and_links(rig, board_at):
    app = repository(rig.folder / "My App")
    (app / "src").mkdir()
    git(app, "worktree", "add", "../elsewhere")
    (rig.folder / "link").symlink_to(app)
    folders = (rig.folder / "elsewhere", app, app / "src", rig.folder / "link")
    assert {board_at(folder) for folder in folders} == {"my-app"}
    assert rig.person(cards.add, "By path", board=str(folders[0])).board == "my-app"
    assert [project.path for project in rig.person(listing.boards)] == [str(app.resolve())]


def test_projects_with_the_same_name_are_kept_apart(rig, board_at):
    folders = [repository(rig.folder / path) for path in ("a/app", "b/app", "default")]
    assert [*map(board_at, folders)] == ["app", "app-2", "default-2"]
    assert board_at(rig.folder) == "default"


def test_naming_a_known_project_in_the_settings_keeps_its_cards(rig, board_at):
    app = repository(rig.folder / "app")
    board_at(app)
    rig.configure(f'[boards.shop]\npath = "{app}"')
    assert board_at(app) == "shop"
    assert rig.person(listing.board, "Shop").columns[0].count == 2


def test_a_mistyped_board_is_not_made(rig):
    rig.configure("[boards.shop]")
    with pytest.raises(NotFound, match="Did you mean 'shop'"):
        rig.person(cards.add, "A card", board="shpo")


def test_a_board_for_a_plain_folder_is_found_from_inside_it(rig):
    rig.configure(f'[boards.notes]\npath = "{rig.folder}"\n')
    inside = rig.agent("someone", folder=str(rig.folder.resolve() / "drafts"))
    assert inside(cards.add, "Tidy up").board == "notes"
