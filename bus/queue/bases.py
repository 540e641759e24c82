"""Record where a sender stood, so that its task's work starts from what it saw."""

import re
from pathlib import Path
from typing import NamedTuple

from bus.base import git
from bus.core import access, boards, lookup
from bus.errors import Forbidden, Invalid, Refused
from bus.settings.boards import BoardSettings
from bus.settings.bots import BotSettings
from bus.store import kv
from bus.store.models import TASK, TaskRow
from bus.store.transaction import Tx

_A_RUN = lookup.RUNS.limit(1)
_REF = re.compile(r"[^\x00-\x20\x7f-][^\x00-\x20\x7f]{0,254}")


class Start(NamedTuple):
    checkout: str | None = None  # the person's work tree that it was sent from
    ref: str | None = None  # the branch or commit to start from
    chosen: bool = False  # `ref` was named, with `--base`
    asker: int | None = None  # the task in whose worktree it was sent


STARTS = kv.Bucket("start", Start)  # by task id
CLASHES = kv.Bucket("clash", str)  # by task id: the work that could not be merged into its start


def follows_sender(bot: BotSettings, board: BoardSettings) -> bool:
    """Whether a bot works on its sender's code. One with a `cwd` and no worktree stays there."""
    in_project = not bot.cwd and (bot.agent or board.path)
    return bot.has_program and bool(bot.worktree or board.worktree or in_project)


def record(
    tx: Tx, task_id: int, board_id: int, to: str, base: str | None, task: TaskRow | None
) -> None:
    """Record where a task's first message comes from. `task` is given for one that exists."""
    bot = tx.settings.bot(to)
    if not (base or bot.agent or bot.worktree or (bot.has_program and tx.settings.boards)):
        return
    follows = follows_sender(bot, boards.layout(tx, board_id).settings)
    if base:
        _check(tx, base, to, task, follows=follows)
    elif not follows or (task and (task.worktree or tx.one(_A_RUN, task_id=task_id))):
        return
    start = _of_sender(tx)
    if base:
        start = start._replace(ref=base, chosen=True)
    if any(start) and (base or not task or not STARTS.get(tx, task_id)):
        STARTS.put(tx, task_id, start, task_id)


def _check(tx: Tx, base: str, to: str, task: TaskRow | None, *, follows: bool) -> None:
    if not access.is_unconfined(tx):
        raise Forbidden("A bot's token cannot name a branch to work on.")
    if not _REF.fullmatch(base):
        raise Invalid(f"{base[:80]!r} cannot be the name of a branch or a commit.")
    if not follows:
        raise Refused(f"{to} works in no worktree, so it has no base. Set its `worktree = true`.")
    if task and task.worktree:
        raise Refused(f"{lookup.task_ref(task.id)} has a worktree, and a follow-up keeps its base.")


def _of_sender(tx: Tx) -> Start:
    folder = tx.actor.project and (tx.actor.folder or tx.actor.project)
    tree = git.work_tree(folder) if folder else None
    asker = lookup.own_task(tx)
    if not (asker and asker.worktree) and tree:
        asker = _owner(tx, Path(tree))
    if asker and asker.worktree:
        return Start(STARTS.get(tx, asker.id, Start()).checkout, asker.branch, asker=asker.id)
    return Start(tree, git.checked_out(tree)) if tree else Start()


def _owner(tx: Tx, tree: Path) -> TaskRow | None:
    """Return the task whose worktree this is, if it is one of the bus's."""
    found = re.fullmatch(r"t([0-9]{1,15})", tree.name)
    ours = found and tree.parent == (tx.home.path / "worktrees").resolve()
    return tx.get(TASK, int(found[1])) if found and ours else None
