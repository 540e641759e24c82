"""Finds Kanban Pilot's other task sets, as a board shows only one folder of cards."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from adapters.markdown import disk
from bus.base.text import one_line, pluralize


class _Set(BaseModel):
    id: str
    name: str


class _Index(BaseModel):
    sets: list[_Set]


def others(project: Path, shown: Path) -> list[str]:
    """Describe each set that has cards, other than the folder `shown`."""
    root = project / ".kanban-pilot"
    names = {}
    with suppress(OSError, UnicodeError, ValidationError):  # the folders alone say which there are
        index = _Index.model_validate_json((root / "task-sets.json").read_text("utf-8-sig"))
        names = {one.id: one.name for one in index.sets}
    found = []
    for folder in (root / "tasks", *sorted(root.glob("task-sets/*/tasks"))):
        id = "default" if folder.parent == root else folder.parent.name
        with suppress(OSError):
            if folder.resolve() != shown.resolve() and (count := len(disk.scan(folder))):
                where = f"{pluralize(count, 'card')} in {folder.relative_to(project)}"
                found.append(one_line(f"{one_line(names.get(id, id), 60)} ({where})", 300))
    return found
