"""Take one merge or discard as far as it can go, on its own thread.

Every step looks at the repository before it acts, so after a crash the job just starts over.
"""

import logging
from contextlib import ExitStack
from pathlib import Path

from bus.base import git_status
from bus.base.git import current_branch, git_folder
from bus.base.run_git import GitFailed, is_ancestor
from bus.base.states import MergeState, Outcome, WorkState
from bus.core import lookup
from bus.core.caller import Caller
from bus.errors import BusError, Refused, StoreError
from bus.work import leftovers, merge_jobs, merging, worktrees
from bus.work.merge_jobs import Job, Report
from dispatcher import results
from dispatcher.git import (
    commits,
    elsewhere,
    fast_forward,
    measuring,
    mending,
    obstacles,
    removing,
    starting,
)
from dispatcher.git.commits import NotCommitted
from dispatcher.git.obstacles import Checkout, Obstacle
from dispatcher.git.watching import Watch, ref_files
from dispatcher.git.worktree import Worktree
from dispatcher.process import Process
from dispatcher.steps import RunAborted, Steps

log = logging.getLogger("bus")


class MergeWorker:
    def __init__(self, caller: Caller, job: Job, steps: Steps) -> None:
        self.job, self.steps = job, steps
        self.moving = False  # the base, so it is too late to cancel
        self.obstacle: Watch | None = None  # what to watch, if it has to wait
        self._caller, self._git = caller, steps.git
        self._worktree = Worktree(steps, caller)
        self._root, self._work, self._base = self._worktree.root, job.work, str(job.work.base)

    def run(self) -> Report:
        """Return how the job ended. Raises only `StoreError`, after which it can run again."""
        for _ in range(self.job.run.limits.max_interruptions + 1):
            try:
                return self._attempt()
            except RunAborted as aborted:
                why = aborted.result.text.replace("The worker", "it")
                if aborted.result.outcome is not Outcome.INTERRUPTED:
                    break
            except ConnectionError as error:
                why = f"its keeper was lost: {error}"
            except StoreError:
                raise
            except Exception as error:
                if not isinstance(error, BusError | OSError):
                    log.exception("%s could not be merged", self.job.run.task)
                why = str(error)
                break
        return Report(MergeState.NEEDS_PERSON, why)

    def stop_verifying(self) -> None:
        Process(self.steps.folder / "verify").kill()

    def _attempt(self) -> Report:
        self.stop_verifying()  # an earlier daemon's
        self.steps.finish_leftovers(has_worker=False)
        if self.job.row.state == MergeState.DISCARDING:
            with self.steps.lock(self._root):
                removing.discard(self._git, self._root, self._work, self.job.run.bot)
            return Report(MergeState.CANCELLED)
        report = self._if_nothing_is_left() or self._merge()
        if report.commit and report.state is MergeState.MERGED and (lead := self.job.lead):
            counts = measuring.measure(self._git, lead)
            self._caller(worktrees.record_changes, lookup.task_ref(lead.id), counts)
        return report

    def _if_nothing_is_left(self) -> Report | None:
        git, work = self._git, self._work
        if work.state in (WorkState.EMPTY, WorkState.MERGED):
            is_unchanged = elsewhere.tip(git, work.repository, work.branch) in (work.head, None)
            if is_unchanged and not elsewhere.has_uncommitted(git, self._root):
                return Report(MergeState.MERGED, merging.nothing_to_do(work))
        head = elsewhere.merged_head(git, self._root, work)
        return self._merged(head) if head else None

    def _merge(self) -> Report:
        lead = self.job.lead
        old = self._worktree.clean_tip(lead, self._base_tip) if lead else self._base_tip()
        cwd = self._worktree.prepare() or self._root
        if trouble := self._commit_what_is_left() or self._bring_in(old):
            return trouble
        self._worktree.measure(self._work)
        if (head := self._head()) == old:
            return Report(MergeState.MERGED, f"has nothing to merge into {self._base}")
        return self._verify(head, cwd) or self._move_base(old, head) or self._merged(head)

    def _commit_what_is_left(self) -> Report | None:
        row, head = self.job.row, self._head()
        if conflicts := self._conflicts():
            # Only markers can show that someone has resolved a conflict without telling git.
            is_known = row.sent_at == head and {*conflicts} <= {*self.job.conflicts}
            if not is_known or not all(_is_text(self._root, one) for one in conflicts.values()):
                return self._conflicted([*conflicts])
        try:
            self._worktree.commit()
        except NotCommitted as error:
            if not error.fixable:
                raise
            if conflicts:
                return self._conflicted([*conflicts])
            return Report(MergeState.SENT_BACK, f"its work could not be committed\n{error}", head)
        if row.sent_at:
            since = "--first-parent", "--reverse", f"{row.sent_at}..HEAD"
            fixes = row.fixes.split() + self._git(self._root, "rev-list", *since).split()
            self._note(fixes=" ".join(dict.fromkeys(fixes)), sent_at=None)
        return None

    def _bring_in(self, base: str) -> Report | None:
        """Merge the base into the branch. A conflict is left in the files, for the bot to edit."""
        if is_ancestor(self._git, self._root, base, "HEAD"):
            return None
        settings = "-c", "rerere.enabled=false", "-c", f"branch.{self._work.branch}.mergeOptions="
        options = ["--quiet", "--ff", "--no-autostash", "--no-verify-signatures"]
        if starting.began_empty(self._git, self._work):
            options.append("--allow-unrelated-histories")
        message = f"Merge {self._base} into {self._work.branch}"
        with self.steps.lock(self._root):
            leftovers.give_way(self._git, self._root, base)
            try:
                merge = *settings, "merge", *options, "-m", message, base
                commits.as_someone(self._git, self._root, self.job.run.bot, *merge)
            except GitFailed:
                if not (conflicts := self._conflicts()):
                    raise
                return self._conflicted([*conflicts])
        return None

    def _verify(self, head: str, cwd: Path) -> Report | None:
        if not self.job.verify or head == self.job.row.verified:
            return None
        self._note(f"is being verified with the latest {self._base}")
        try:
            process, code = self._worktree.run("verify", self.job.verify, cwd)
        except RunAborted as aborted:
            self.steps.defer_stop()
            leftovers.collect(self._git, self._root)  # or later edits would count as its own
            if aborted.result.outcome is not Outcome.TIMEOUT:
                raise
            why = aborted.result.text.replace("The worker", "verify")
            return Report(MergeState.SENT_BACK, why, head)
        if code:
            why = results.command_failure("verify", process, code).replace(":\n", "\n", 1)
            return Report(MergeState.SENT_BACK, why, head)
        self._note(verified=head)
        return None

    def _move_base(self, old: str, new: str) -> Report | None:
        """Move the base, unless someone else has, or something is in the way."""
        git, repository = self._git, Path(self._work.repository)
        again = Report(MergeState.QUEUED, f"is in line again, as {self._base} has changed")
        with ExitStack() as held:
            if lead := self.job.lead:  # the bus commits there too
                root = worktrees.root(self._caller.store.home, lookup.task_ref(lead.id))
                held.enter_context(self.steps.lock(root))
                if mending.is_linked(root):
                    leftovers.give_way(git, root, new)
            if self._base_tip() != old:
                return again
            places, obstacle = found = self._survey(old, new)
            roots = [place.root for place in places]
            if not (obstacle := obstacle or self._fast_forward(roots, old, new)):
                return None
        folders = [git_folder(root) for root in roots]
        self.obstacle = Watch([*obstacle.files, *folders, *ref_files(repository, self._base)])
        # Look again, as it may have gone just before the watch began.
        is_unlocked = obstacle.lock and not obstacle.lock.exists()
        if is_unlocked or self._base_tip() != old or self._survey(old, new) != found:
            return again
        return Report(MergeState.WAITING, f"waits to merge into {self._base}, as {obstacle.why}")

    def _fast_forward(self, roots: list[Path], old: str, new: str) -> Obstacle | None:
        git, repository = self._git, Path(self._work.repository)
        ref, hooks = f"refs/heads/{self._base}", self.steps.folder / "hooks"
        self.moving = True
        self._note()
        try:
            fast_forward.move(git, hooks, repository, roots, ref, old, new)
        except GitFailed as error:
            paths = obstacles.changed(git, repository, old, new)
            return obstacles.refusal(error, [root / path for root in roots for path in paths])
        return None

    def _survey(self, old: str, new: str) -> tuple[list[Checkout], Obstacle | None]:
        repository = Path(self._work.repository)
        places = obstacles.checkouts(self._git, repository, self._base)
        found = (obstacles.find(self._git, place, old, new) for place in places)
        return places, next(filter(None, found), None)

    def _base_tip(self) -> str:
        if not (commit := elsewhere.tip(self._git, self._work.repository, self._base)):
            is_unborn = current_branch(self._work.repository) == self._base
            if is_unborn and starting.began_empty(self._git, self._work):
                return str(self._work.start)
            raise Refused(
                f"{self._work.repository} has no branch {self._base}. Make it again, or name "
                "another with `--into`."
            )
        return commit

    def _head(self) -> str:
        return self._git(self._root, "rev-parse", "HEAD")

    def _conflicts(self) -> dict[str, git_status.Entry]:
        entries = git_status.read(self._git, self._root).entries
        return {entry.path: entry for entry in entries if entry.conflicted}

    def _conflicted(self, paths: list[str]) -> Report:
        why = f"it conflicts with {self._base} in {commits.names(paths)}"
        return Report(MergeState.SENT_BACK, why, self._head(), paths)

    def _merged(self, head: str) -> Report:
        return Report(MergeState.MERGED, f"is merged into {self._base}", head)

    def _note(self, doing: str | None = None, **values: object) -> None:
        if not self._caller(merge_jobs.note, self.job, doing, **values):
            raise RunAborted(Outcome.CANCELLED, "it was cancelled")


def _is_text(root: Path, conflict: git_status.Entry) -> bool:
    file, on_both_sides = root / conflict.path, conflict.staged == conflict.unstaged
    return on_both_sides and file.is_file() and b"\0" not in file.read_bytes()
