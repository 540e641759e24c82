"""Find a folder's git project and branch. Reads .git directly, as running git is slower."""

from pathlib import Path


def project_root(folder: str | Path) -> str | None:
    """Return the main work tree of the repository around `folder`, even from a linked one."""
    try:
        work_tree, git = _repository(folder)
        if not (git / "commondir").exists():
            return str(work_tree)
        common = (git / (git / "commondir").read_text().strip()).resolve()
    except (OSError, ValueError):
        return None
    return str(common.parent if common.name == ".git" else common)


def current_branch(folder: str | Path) -> str | None:
    try:
        head = (_repository(folder)[1] / "HEAD").read_text().strip()
    except (OSError, ValueError):
        return None
    branch = head.removeprefix("ref: refs/heads/")
    return None if branch in (head, ".invalid") else branch  # detached, or kept in a reftable


def _repository(folder: str | Path) -> tuple[Path, Path]:
    start = Path(folder).resolve()
    for work_tree in (start, *start.parents):
        git = work_tree / ".git"
        if (git / "HEAD").exists():  # sandboxes put an empty .git in folders that have none
            return work_tree, git
        if git.is_file():
            return work_tree, work_tree / git.read_text().removeprefix("gitdir:").strip()
    raise FileNotFoundError(folder)
