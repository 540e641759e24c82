import pytest

from bus.base.git import current_branch, project_root
from tests.staged_board import git


@pytest.fixture
def app(tmp_path):
    (folder := tmp_path / "my app").mkdir()
    git(folder, "init", "-b", "trunk")
    git(folder, "commit", "--allow-empty", "-m", "Begin")
    return folder


def test_a_subfolder_or_a_link_belongs_to_its_project(app, tmp_path):
    (app / "src/deep").mkdir(parents=True)
    (tmp_path / "link").symlink_to(app / "src")
    assert project_root(app / "src/deep") == project_root(tmp_path / "link") == str(app)
    assert current_branch(app / "src") == "trunk"


def test_a_worktree_belongs_to_the_main_project_on_its_own_branch(app, tmp_path):
    git(app, "worktree", "add", "-b", "fix/roof", str(tmp_path / "elsewhere"))
    assert project_root(tmp_path / "elsewhere") == str(app)
    assert current_branch(tmp_path / "elsewhere") == "fix/roof"


def test_a_detached_head_is_on_no_branch(app):
    git(app, "checkout", "--detach")
    assert current_branch(app) is None


def test_the_empty_git_folder_of_a_sandbox_makes_no_project(app):
    (app / "src/.git").mkdir(parents=True)
    assert project_root(app / "src") == str(app)


@pytest.mark.parametrize("folder", ["/", "/no/such/folder", "nul\0"])
def test_other_folders_belong_to_none(folder):
    assert (project_root(folder), current_branch(folder)) == (None, None)
