"""Find a folder's git project and branch. Reads .git directly, as running git is slower."""

from pathlib import Path


def project_root(folder: str | Path) -> str | None:
    """Return the main work tree of the repository around `folder`, even from a linked one."""
    try:
        tree, git = _repository(folder)
        common = _common(git)
    except (OSError, ValueError):
        return None
    return str(tree if common is git else common.parent if common.name == ".git" else common)


def work_tree(folder: str | Path) -> str | None:
    """Return the top of the checkout around `folder`. A bare or new repository has none."""
    try:
        tree, git = _repository(folder)
    except (OSError, ValueError):
        return None
    return str(tree) if (git / "index").exists() else None


def subfolder(folder: Path) -> Path:
    """Return a folder's path within its checkout."""
    return folder.resolve().relative_to(work_tree(folder) or folder.resolve())


def same_repository(one: str | Path, other: str | Path) -> bool:
    try:
        return common_folder(one).samefile(common_folder(other))
    except (OSError, ValueError):
        return False


def current_branch(folder: str | Path) -> str | None:
    head = _head(folder)
    branch = head.removeprefix("ref: refs/heads/")
    return None if branch in (head, ".invalid") else branch  # detached, or kept in a reftable


def checked_out(folder: str | Path) -> str | None:
    """Return the current branch, or the commit if HEAD is detached."""
    return head if (head := _head(folder)).isalnum() else current_branch(folder)


def git_folder(folder: str | Path) -> Path:
    """Return the folder that has a checkout's HEAD and index."""
    return _repository(folder)[1]


def common_folder(folder: str | Path) -> Path:
    """Return the folder that has the branches, which all of a repository's checkouts share."""
    return _common(git_folder(folder))


def _common(git: Path) -> Path:
    link = git / "commondir"
    return (git / link.read_text().strip()).resolve() if link.exists() else git


def _head(folder: str | Path) -> str:
    try:
        return (git_folder(folder) / "HEAD").read_text().strip()
    except (OSError, ValueError):
        return ""


def _repository(folder: str | Path) -> tuple[Path, Path]:
    start = Path(folder).resolve()
    if start.name != ".git" and (start / "HEAD").is_file() and (start / "objects").is_dir():
        return start, start  # it is bare
    for tree in (start, *start.parents):
        git = tree / ".git"
        if (git / "HEAD").exists():  # sandboxes put an empty .git in folders that have none
            return tree, git
        if git.is_file():
            return tree, tree / git.read_text().removeprefix("gitdir:").strip()
    raise FileNotFoundError(folder)
