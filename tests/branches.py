"""Work on a task's branch, and its merge, recorded as a dispatcher would but with no repository."""

from bus.base.states import MergeState, WorkState
from bus.core import checkouts, lookup
from bus.store.models import CHECKOUT, RUN, TASK
from bus.work import merge_jobs


def commit(rig, task, head="a", *, files=2, onto=None):
    """Record a commit on a task's branch. `onto` is the task whose branch is its base."""

    def record(tx):
        id, branch = lookup.task(tx, task).id, f"bus/{task}"
        if not tx.get(CHECKOUT, id):
            tx.update(TASK, id, worktree=str(rig.folder / task), branch=branch)
            base = (
                {"base": f"bus/{onto}", "base_task_id": int(onto[1:])} if onto else {"base": "main"}
            )
            tx.append(CHECKOUT, id=id, repository=str(rig.folder), branch=branch, **base)
        state = WorkState.UNMERGED if files else WorkState.EMPTY
        checkouts.update(tx, id, head=head * 40, files=files, added=10, removed=3, state=state)

    rig.system(record)


def end_merge(rig, state=MergeState.MERGED, why="is merged"):
    """End the first job in the merge queue, and return its task."""
    as_spawned = RUN.update().where(RUN.c.outcome.is_not(None)).values(host=rig.home.host)
    rig.system(lambda tx: tx.run(as_spawned))  # the tests play some bots as ones that pull
    job = rig.system(merge_jobs.claim, (), ()).new[0]
    if state is MergeState.MERGED and job.work.base_task_id:
        commit(rig, f"t{job.work.base_task_id}", "f")
    rig.system(merge_jobs.finish, job, merge_jobs.Report(state, why, job.work.head))
    return f"t{job.row.id}"
