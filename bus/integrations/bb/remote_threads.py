"""The last known state of bb's threads and projects, including those without cards."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from bus.base.operation import reading
from bus.base.text import one_line, pluralize
from bus.core import boards
from bus.settings import Settings
from bus.store import kv
from bus.store.models import BOARD, BoardRow
from bus.store.transaction import Tx

SOURCE = "bb"  # the source of its cards, and the channel of its deliveries


class RemoteProject(NamedTuple):
    id: str
    name: str
    path: str | None  # on this machine


class RemoteThread(NamedTuple):
    id: str
    project: str
    title: str
    phase: str | None  # the lifecycle event that leads to its status, if we know that status
    parent: str | None
    forked_from: str | None  # set for a hidden fork, which is archived with its source
    hidden: bool
    branch: str | None
    worktree: bool  # its workspace is not known to outlast archiving
    url: str
    updated_at: float
    owner: str | None = None  # a thread, other than its parent, that it is archived with


THREADS = kv.Bucket("bb thread", RemoteThread)
_BOARD_IDS = kv.Bucket("bb project", int)  # by project


def is_configured(settings: Settings) -> bool:
    return bool(settings.bb.url)


@reading
def load_all(tx: Tx) -> list[RemoteThread]:
    return list(THREADS.all(tx).values())


def board_of(tx: Tx, project_id: str) -> str | None:
    """Return the name of a project's board."""
    board = tx.get(BOARD, _BOARD_IDS.get(tx, project_id))
    return board.name if board else None


def project_of(tx: Tx, board: BoardRow) -> str | None:
    """Return the id of the project that a board shows."""
    links = _BOARD_IDS.all(tx)
    return next((id for id in reversed(links) if links[id] == board.id), None)


def link(tx: Tx, projects: Iterable[RemoteProject]) -> None:
    """Link each project to its folder's board, creating one if there is none."""
    for project in projects:
        if not board_of(tx, project.id):
            known = project.path and boards.find(tx, project.path)
            board = known or boards.create(tx, project.name, project.path)
            _BOARD_IDS.put(tx, project.id, board.id)


def archiving_risks(tx: Tx, id: str) -> tuple[list[str], str]:
    """Return the ids of the threads that archiving this one would harm, and a warning."""
    harmed = at_risk(id, load_all(tx))
    return [thread.id for thread in harmed], warning(id, harmed)


def at_risk(id: str, threads: Iterable[RemoteThread]) -> list[RemoteThread]:
    """Return the threads that a person should be warned about before this one is archived."""
    by_id = {thread.id: thread for thread in threads}
    dependents = defaultdict(list)
    for thread in by_id.values():
        for owner in {thread.parent, thread.forked_from, thread.owner}:
            dependents[owner].append(thread.id)
    family = [id]
    for member in family:
        family += dependents.pop(member, [])
    found = (by_id[member] for member in dict.fromkeys(family) if member in by_id)
    return [thread for thread in found if _harm(thread, id)]


def warning(id: str, threads: list[RemoteThread]) -> str:
    by_harm = defaultdict(list)
    for thread in threads:
        by_harm[_harm(thread, id)].append(repr(one_line(thread.title, 40)))
    harms = (
        f"{harm} {pluralize(len(names), 'thread')}: {', '.join(names[:5])}"
        f"{', …' if len(names) > 5 else ''}"
        for harm, names in by_harm.items()
    )
    return f"If it is archived, {SOURCE} {'; and '.join(harms)}."


def _harm(thread: RemoteThread, archived: str) -> str | None:
    if thread.worktree:
        return "may destroy the workspace, and any uncommitted work, of"
    if thread.id == archived or thread.phase == "archived":
        return None
    if thread.phase in ("started", "waiting"):
        return "stops the work of"
    return "also archives" if thread.owner else None
