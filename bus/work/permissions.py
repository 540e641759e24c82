"""Answer an agent's request to use a tool: by its rules or, failing those, by asking a person.

A person's verdict is used once, by the first such request of its message to come for it. That is
usually the one that asked. If that one is gone, the message runs again and the agent repeats it.
"""

import hashlib
from pathlib import Path
from typing import NamedTuple

from bus.base import tool_rules
from bus.base.permissions import Answer, PermissionRequest, Verdict
from bus.base.states import Status
from bus.base.text import visible
from bus.core import access, current, decisions, hosts, tasks
from bus.core.decisions import Permission
from bus.errors import ConfigError, Invalid, Refused
from bus.queue import waiting
from bus.store import kv
from bus.store.models import BOARD, DECISION, TASK, DecisionRow, RunRow, TaskRow
from bus.store.rows import only
from bus.store.sql import arg
from bus.store.transaction import Tx
from bus.work import allowances, worktrees
from bus.work.allowances import Place
from bus.work.assignments import Assignment
from bus.work.run_files import Folders

# The texts may be too large to read under the write lock.
_SHORT_COLUMNS = [column.name for column in DECISION.c if column.name not in ("text", "document")]
_ALL = only(DECISION.select(), *_SHORT_COLUMNS).where(DECISION.c.kind == "permission")
_OF_TASK = _ALL.where(
    DECISION.c.task_id == arg("task_id"), DECISION.c.status != Status.CANCELLED
).order_by(DECISION.c.id)
_OPEN = _ALL.where(decisions.IS_OPEN)
_VERBS = {"command": "Run", "edit": "Edit", "read": "Read", "fetch": "Fetch"}


class Pending(NamedTuple):
    """A person has been asked. Ask again when the run is nudged, or after `seconds`."""

    seconds: float


def ask(tx: Tx, job: Assignment, request: PermissionRequest) -> Verdict | Pending:
    """Return the verdict on a request. Asking again about the same request opens nothing new."""
    run = current.run_by_token(tx, job.token)
    if not run or run.outcome or run.stop:
        return Verdict(False, "This work has been stopped.")
    if any("\0" in target for target in request.targets):
        return Verdict(False, "No command or path can hold a NUL character.")
    task, use = tx.require(TASK, run.task_id), f"{run.id}:{request.id}"
    earlier = [row for row in tx.all(_OF_TASK, task_id=task.id) if row.asker == run.bot]
    row = next((row for row in earlier if row.used_by == use), None)
    row = row or _unused(earlier, run, request)
    undecided = not row or row.status == Status.PENDING
    if undecided and (verdict := _by_rules(tx, job, task, request, earlier)):
        if row:  # a rule has been added since it asked
            _close(tx, row, None)
            waiting.release(tx, run, row.id)
        return verdict
    if not row:
        if refusal := _why_not_ask(tx, job, task, request):
            return Verdict(False, refusal)
        row = _open(tx, job, run, task, request)
    if row.status == Status.PENDING:
        if (left := _seconds_left(tx, row)) > 0:
            waiting.hold(tx, run, row.id)
            return Pending(left)
        row = _lapse(tx, row)
    tx.update(DECISION, row.id, used_by=use, seen=True)
    waiting.release(tx, run, row.id)
    return decisions.verdict_of(row)


def give_up(tx: Tx, job: Assignment, request: PermissionRequest) -> None:
    """Record that the program no longer waits for a request. Its decision stays open."""
    run = current.run_by_token(tx, job.token)
    if run and (row := _unused(tx.all(_OF_TASK, task_id=run.task_id), run, request)):
        waiting.release(tx, run, row.id)


def decide(tx: Tx, task: TaskRow, row: DecisionRow, answer: str, feedback: str) -> None:
    """Record a person's answer. The caller has checked that it is one of the choices."""
    if feedback and answer != Answer.DENY:
        raise Invalid("The agent gets feedback only with a denial. Leave it out, or deny.")
    if answer == Answer.ALWAYS:
        access.refuse_teammate(tx.actor, "add a rule to bus.toml")
        _allow_always(tx, task, row)
    _close(tx, row, answer, feedback or None)


def expire(tx: Tx) -> None:
    """Deny the requests that nobody has answered in time."""
    for row in tx.all(_OPEN):
        if _seconds_left(tx, row) <= 0:
            _lapse(tx, row)


def _by_rules(
    tx: Tx, job: Assignment, task: TaskRow, request: PermissionRequest, earlier: list[DecisionRow]
) -> Verdict | None:
    cwd, home = _folder(tx, job, task), tx.home.path.resolve()
    if tool_rules.denies(allowances.denied(job), request, cwd):
        return Verdict(False, "That is in denied_tools, so it is never allowed.")
    if _is_about_its_files(job.folders(tx.home), request, cwd):
        return Verdict(True)
    if job.read_only and request.kind == "edit":
        return Verdict(False, f"A {job.stage} run may only read.")
    if request.routine:
        return Verdict(True)
    rules = list(allowances.allowed(job))
    if task.worktree:
        root = worktrees.root(tx.home, job.task)
        rules += tool_rules.under(root.parent.resolve() / root.name)
    granted = [decisions.permission_of(row) for row in earlier if row.answer == Answer.TASK]
    for grant in () if job.read_only else granted:
        if grant.digest == _digest(request):
            return Verdict(True)
        rules += grant.rules
    if tool_rules.allows(rules, request, cwd, home):
        return Verdict(True)
    rules += allowances.in_file(tx, _place(tx, task, job.bot, job.stage))
    return Verdict(True) if tool_rules.allows(rules, request, cwd, home) else None


def _is_about_its_files(folders: Folders, request: PermissionRequest, cwd: Path) -> bool:
    """Whether a request only reads the run's files, or writes those of its answer."""
    files, out = (folder.parent.resolve() / folder.name for folder in folders)
    rules = [*tool_rules.under(out), tool_rules.under(files)[0]]
    is_file = request.kind in ("edit", "read") and request.targets
    absolute = request._replace(targets=tuple(str(cwd / one) for one in request.targets))
    return bool(is_file) and tool_rules.allows(rules, absolute, out, out.parent)


def _why_not_ask(tx: Tx, job: Assignment, task: TaskRow, request: PermissionRequest) -> str | None:
    if job.read_only:
        return f"A {job.stage} run may only read."
    if job.settings.permissions == "deny":
        return "That is not in allowed_tools, and nobody is asked. Go on without it."
    if task.questions >= decisions.MAX_OPEN:
        return f"{decisions.MAX_OPEN} requests are waiting for a person already."
    size = len("".join((*request.targets, request.detail)).encode(errors="replace"))
    if size > job.limits.max_message_bytes:
        return "That is too large to show to a person (limits.max_message_bytes)."
    return None


def _open(
    tx: Tx, job: Assignment, run: RunRow, task: TaskRow, request: PermissionRequest
) -> DecisionRow:
    cwd = _folder(tx, job, task)
    rules, targets = tool_rules.narrowest(request, cwd), list(request.targets)
    if request.kind in ("edit", "read"):
        real = map(str, tool_rules.paths(request, cwd))
        targets = [a if a == b else f"{a} → {b}" for a, b in zip(targets, real, strict=True)]
    verb = _VERBS.get(request.kind) if targets else None
    text = ": ".join(filter(None, (verb or f"Use {request.tool}", "\n".join(targets))))
    setting = _place(tx, task, run.bot, run.stage).name(tx.settings)
    wait, host = job.settings.permission_wait, tx.home.host
    id = decisions.open(
        tx,
        tasks.settle(tx, task, questions=task.questions + 1),
        "permission",
        visible(text),
        [answer for answer in Answer if rules or answer != Answer.ALWAYS],
        asker=run.bot,
        message_id=run.message_id,
        document=visible(request.detail) or None,
        permission=kv.to_json(Permission(rules, setting, wait, _digest(request), host, run.stage)),
    )
    return tx.require(DECISION, id)


def _allow_always(tx: Tx, task: TaskRow, row: DecisionRow) -> None:
    asked = decisions.permission_of(row)
    try:
        if not hosts.is_local(tx, asked.host):
            raise ConfigError(f"{row.asker} runs on {asked.host}, which has its own")
        allowances.add(tx, _place(tx, task, row.asker, asked.stage), asked.rules)
    except (ConfigError, OSError) as error:
        why = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        raise Refused(
            f"The rule was not added to bus.toml: {why}. "
            "The request still waits, and can be allowed once or for the task."
        ) from None


def _unused(rows: list[DecisionRow], run: RunRow, request: PermissionRequest) -> DecisionRow | None:
    """Return the message's decision on the same request, if it is open or not yet used."""
    rows = [row for row in rows if row.message_id == run.message_id and not row.used_by]
    digest = _digest(request)
    return next((row for row in rows if decisions.permission_of(row).digest == digest), None)


def _digest(request: PermissionRequest) -> str:
    what = (request.tool, request.kind, list(request.targets), request.detail)
    return hashlib.sha256(ascii(what).encode()).hexdigest()


def _close(tx: Tx, row: DecisionRow, answer: str | None, feedback: str | None = None) -> None:
    task = tx.require(TASK, row.task_id)
    decisions.close(tx, task, row.id, answer, feedback)
    tasks.settle(tx, task, questions=task.questions - 1)
    if task.run_id:
        current.nudge(tx, task.run_id)


def _lapse(tx: Tx, row: DecisionRow) -> DecisionRow:
    with tx.as_system():
        _close(tx, row, Answer.DENY)
    return tx.require(DECISION, row.id)


def _seconds_left(tx: Tx, row: DecisionRow) -> float:
    return row.created_at + decisions.permission_of(row).wait - tx.now


def _folder(tx: Tx, job: Assignment, task: TaskRow) -> Path:
    return Path(task.worktree or worktrees.base_folder(tx.home, job)).resolve()


def _place(tx: Tx, task: TaskRow, bot: str, stage: str | None) -> Place:
    return Place(bot, tx.require(BOARD, task.board_id).name, stage)
