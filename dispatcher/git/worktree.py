"""A task's worktree during one run: made ready before its worker, and committed afterwards."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from bus.base import git_status
from bus.base.git import project_root, same_repository, subfolder, work_tree
from bus.base.run_git import GitFailed
from bus.base.states import Outcome, WorkState
from bus.core import lookup
from bus.core.caller import Caller
from bus.errors import Refused
from bus.store.models import CheckoutRow
from bus.work import leftovers, worktrees
from dispatcher import results
from dispatcher.git import catching_up, commits, copying, measuring, mending, sharing, starting
from dispatcher.git.commits import NotCommitted
from dispatcher.git.starting import Origin
from dispatcher.process import Process
from dispatcher.steps import RunAborted, Steps

_OWN_MESSAGE = re.compile(r"^Commit: *(\S.*)\s*\Z", re.MULTILINE)


class Worktree:
    def __init__(self, steps: Steps, caller: Caller) -> None:
        self.notices: list[str] = []  # what the sender should hear
        self._steps, self._git, self._caller = steps, steps.git, caller
        self._home = caller.store.home
        self._task = steps.job.task
        self.root = worktrees.root(self._home, self._task)

    @cached_property
    def _project(self) -> Path:
        """The person's folder that this worktree stands in for."""
        return worktrees.base_folder(self._home, self._steps.job)

    def prepare(self) -> Path | None:
        """Make or mend the worktree, if the run needs one. Return the folder to work in."""
        job = self._steps.job
        if not (plan := self._caller(worktrees.plan, job, self._project)):
            return None
        origin = None
        if not (row := plan.row):
            row, origin = self._begin(plan)
        with self._steps.lock(self.root):
            found = self._mend(row)
            if mending.refill(self._git, self.root, found):
                found = git_status.read(self._git, self.root)
            leftovers.collect(self._git, self.root)
            if catching_up.is_possible(self._git, self.root, row, found):
                self._catch_up(plan, row, origin)
        cwd = Path(job.worktree or self.root / subfolder(self._project))
        cwd.mkdir(parents=True, exist_ok=True)
        self._furnish(row, cwd)
        leftovers.note(self.root, strays=[*leftovers.ignored_strays(self._git, self.root)])
        return cwd

    def end_run(self) -> None:
        """Record that the ignored files which have appeared since `prepare` are the bot's."""
        with self._steps.lock(self.root):
            if mending.is_linked(self.root):
                leftovers.note(self.root, ran_until=time.time())

    def _begin(self, plan: worktrees.Plan) -> tuple[CheckoutRow, Origin]:
        """Choose the base, and record it first, so that an interrupted start can be mended."""
        if not (repository := project_root(self._project)):
            raise Refused(f"{self._project} is not a git repository, so it can have no worktree.")
        origin, known = self._origin(plan)
        # The suffix keeps apart the branches of two buses that share a repository.
        name = f"{self._task}-{self._home.host.rpartition('-')[2]}"
        branch = f"bus-{name}" if "bus" in known.tips else f"bus/{name}"
        cwd, start = str(self.root / subfolder(self._project)), next(iter(origin.sources.values()))
        row = self._caller(
            worktrees.record, self._task, cwd, repository, branch, origin.base, start
        )
        return row, origin

    def _origin(self, plan: worktrees.Plan) -> tuple[Origin, starting.Branches]:
        if plan.asker and plan.asker_may_have_more:
            self._checkpoint_other(plan.asker)
        known = starting.branches(self._git, self._project)
        origin = starting.choose(self._git, self._project, known, plan.start, plan.after)
        if asker := plan.asker:
            sharing.refuse_copies(self._git, self._root_of(asker), asker, origin.sources.values())
        return origin, known

    def clean_tip(self, lead: CheckoutRow, read_tip: Callable[[], str]) -> str:
        """Return the tip of a lead's branch, with no copied file in its history."""
        root = self._root_of(lead)
        if sharing.committed_copies(self._git, root, lead):
            self._checkpoint_other(lead)
        sharing.refuse_copies(self._git, root, lead, [tip := read_tip()])
        return tip

    def _checkpoint_other(self, other: CheckoutRow) -> None:
        row, author = self._caller(worktrees.to_commit, lookup.task_ref(other.id))
        try:
            self.notices += sharing.checkpoint(self._steps, self._root_of(row), row, author)
        except (NotCommitted, GitFailed) as error:
            why = f"It starts from the work of {author.task}, which could not be committed."
            raise Refused(f"{why} {error}") from None

    def _root_of(self, other: CheckoutRow) -> Path:
        return worktrees.root(self._home, lookup.task_ref(other.id))

    def _source(self, row: CheckoutRow) -> Path:
        """Return the person's checkout, unless a follow-up's bot belongs somewhere else."""
        same = same_repository(self._project, row.repository)
        return Path((same and work_tree(self._project)) or row.repository)

    def _mend(self, row: CheckoutRow) -> git_status.Status:
        self.notices += mending.mend(self._git, self.root, row, self._source(row))
        found = git_status.read(self._git, self.root)
        if found.branch == row.branch or mending.is_rebasing(self.root):
            return found
        with suppress(GitFailed):  # `commit` then asks the bot to do it
            self.notices += mending.return_to_branch(self._git, self.root, row.branch, found)
        return git_status.read(self._git, self.root)

    def _catch_up(self, plan: worktrees.Plan, row: CheckoutRow, origin: Origin | None) -> None:
        git, root, job = self._git, self.root, self._steps.job

        def record(base: str | None, start: str, clash: str) -> None:
            self._caller(worktrees.record_start, job.task, base, start, clash)
            copying.submodules(git, self._source(row), root)

        if row.state == WorkState.MERGED:
            catching_up.follow_base(git, root, row, record)
            return
        origin = origin or self._origin(plan)[0]
        clash = catching_up.restart(git, root, row, origin, job.bot, record)
        if clash and not job.agent:  # an agent is told in its prompt
            raise Refused(f"{clash} Merge that work first, and then retry.")

    def _furnish(self, row: CheckoutRow, cwd: Path) -> None:
        """Copy files in and run `setup`, unless that has been done."""
        job, root, notes = self._steps.job, self.root, leftovers.load(self.root)
        if not notes.set_up:  # a retry may follow the writing of a file that `setup` missed
            project, patterns = cwd.relative_to(root), [*job.board.copy_, *job.settings.copy_]
            for source in dict.fromkeys((self._source(row), Path(row.repository))):
                if work_tree(source):
                    paths = copying.wanted(self._git, source, project, patterns)
                    leftovers.note(root, left=leftovers.load(root).left | dict.fromkeys(paths))
                    copying.copy(source, root, paths, self._home.path.resolve())
                    copying.submodules(self._git, source, root)
            leftovers.note(root, copied=True)
            commands = dict.fromkeys(tuple(x) for x in (job.board.setup, job.settings.setup) if x)
            for number, command in enumerate(commands):
                process, code = self.run(f"setup-{number}", command, cwd)
                if code:
                    raise Refused(results.command_failure("setup", process, code))
            leftovers.note(root, set_up=True, set_up_at=time.time())

    def run(self, name: str, command: Sequence[str], cwd: Path) -> tuple[Process, int]:
        """Like `Steps.run`, and nothing that the command leaves is ever committed."""
        with self._steps.lock(self.root):
            leftovers.watch(self._git, self.root)
        ended = self._steps.run(name, command, cwd)
        with self._steps.lock(self.root):
            leftovers.collect(self._git, self.root)
        return ended

    def commit(self, answer: str | None = "") -> None:
        """Commit what is left, and record the changes. With no `answer`, a merge stays open."""
        row, author = self._caller(worktrees.to_commit, self._task)
        with self._steps.lock(self.root):
            if mending.is_linked(self.root) and leftovers.load(self.root).before is not None:
                return  # an earlier daemon committed it, and went on to `verify`
            found = self._mend(row)
            try:
                committed = self._commit(row, found, author, answer)
            except NotCommitted:
                self._measure_uncommitted(row)
                raise
        if committed or found.head != row.head:
            self.measure(row)
        if answer is not None:
            commits.check_again(self._git, self.root)

    def _commit(
        self,
        row: CheckoutRow,
        found: git_status.Status,
        author: worktrees.Author,
        answer: str | None,
    ) -> bool:
        if found.branch != row.branch:
            why = f"{row.branch} is not checked out. Finish or abort any rebase, and switch to it."
            raise NotCommitted(why, fixable=True)
        if answer is None and mending.is_merging(self.root):
            return False
        if notices := sharing.take_back_copies(self._git, self.root, row, author):
            self.notices += notices
            found = git_status.read(self._git, self.root)
        if apart := [x.path for x in commits.left_out(leftovers.work(self.root, found.entries))]:
            self.notices.append(
                f"Not committed, as it is another repository: {commits.names(apart)}."
            )
        own = None if author.private else _OWN_MESSAGE.search((answer or "")[-1000:])
        message = own[1] if own else author.message
        try:
            return commits.commit(self._git, self.root, found, self._steps.job.bot, message)
        except GitFailed as error:
            raise NotCommitted(error.output, fixable=False) from None
        except RunAborted as aborted:
            if aborted.result.outcome is not Outcome.TIMEOUT:
                raise
            self._steps.defer_stop()
            why = "Time ran out while git waited, perhaps for a hook."
            raise NotCommitted(why, fixable=False) from None

    def checkpoint(self) -> None:
        """Commit half-done work for the bots that this one has delegated to."""
        row, author = self._caller(worktrees.to_commit, self._task)
        self.notices += sharing.checkpoint(self._steps, self.root, row, author)
        self.measure(row)

    def _measure_uncommitted(self, row: CheckoutRow) -> None:
        counts = measuring.measure_staged(self._git, self.root, row)
        self._caller(worktrees.record_changes, self._task, counts | {"head": None})

    def measure(self, row: CheckoutRow) -> None:
        self._caller(worktrees.record_changes, self._task, measuring.measure(self._git, row))
