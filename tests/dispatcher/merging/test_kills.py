"""The queue is killed between its steps, while a person works, and every merge happens once."""

from contextlib import closing, suppress
from random import Random

import pytest

from bus.base import run_git
from bus.core.caller import Caller
from bus.work import dispatch, merge_jobs
from dispatcher import environment
from dispatcher.keeper.client import OwnKeeper
from dispatcher.merge_worker import MergeWorker
from dispatcher.steps import Steps
from dispatcher.warm import WarmPool
from dispatcher.worker import Worker
from tests.merge_shop import KEEP_BOTH
from tests.staged_board import git
from tests.workshop import commit

WRITING = {"merge", "commit", "update-index", "update-ref"}


class Killed(BaseException):
    pass


class Host:
    """A daemon's work, done in the test's thread. It dies once after each distinct change to the
    repository or the database, and at random before and after any step.
    """

    def __init__(self, rig, random):
        self.rig, self.random = rig, random
        self.keeper = OwnKeeper(rig.home)
        self.env = environment.inherited(rig.home, rig.store.settings)
        self.died_after = set()
        self.between_steps = lambda: None

    def step(self, name, work):
        self.between_steps()
        if self.random.random() < 0.004:
            raise Killed
        try:
            return work()
        finally:
            if (name and name not in self.died_after) or self.random.random() < 0.004:
                self.died_after.add(name)
                raise Killed

    def run_bots(self):
        system, pool = self.rig.system, WarmPool(self.rig.store.settings)
        for job in system(dispatch.cycle, {}, (), ["coder"]).new:
            result = Worker(system, job, self.keeper, pool, self.env).run()
            system(dispatch.cycle, {job.token: result}, (), ())

    def run_merges(self):
        jobs = self.rig.system(merge_jobs.claim, (), ()).new
        assert len(jobs) <= 1  # they all have the same base
        for job in jobs:
            with suppress(Killed):
                self.run_merge(job)

    def run_merge(self, job):
        host, this_go = self, (job.row.id, job.row.returns)

        class MortalSteps(Steps):
            def git(self, cwd, *args, hooks=False):
                name = (*this_go, *changes) if (changes := WRITING & {*args}) else None
                return host.step(name, lambda: run_git.git(cwd, *args, hooks=hooks))

            def run(self, name, *args):
                return host.step((*this_go, name), lambda: Steps.run(self, name, *args))

        class MortalCaller(Caller):
            def __call__(self, work, *args, **values):
                name = (*this_go, work.__name__, *values)
                return host.step(name, lambda: Caller.__call__(self, work, *args, **values))

        steps, caller = (
            MortalSteps(self.rig.home, job.run, self.keeper, 1),
            MortalCaller(self.rig.store),
        )
        steps.env = environment.for_run(self.rig.home, job.run, self.env)
        caller(merge_jobs.finish, job, MergeWorker(caller, job, steps).run())


@pytest.mark.parametrize("seed", range(3))
def test_a_kill_between_any_two_steps_leaves_all_sound_and_each_merge_is_made_once(
    shop, rig, seed, monkeypatch
):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(shop.git_config))
    shop.configure("max_returns = 9").mend_with(
        f"rm -f bad; test ! -e shared || {{ {KEEP_BOTH}; }}"
    )
    random, app = Random(seed), shop.app
    own_commits = [commit(app, "draft")]
    scripts = ["echo one > shared", "echo two > shared", "touch good bad"]
    with closing((host := Host(rig, random)).keeper):
        tasks = [shop.send(script) for script in random.sample(scripts, 3)]
        host.run_bots()
        (shop.root(random.choice(tasks)) / "left").touch()
        (app / "draft").write_text("Unsaved")

        def the_person_works_and_looks():
            if len(own_commits) < 3 and random.random() < 0.01:
                own_commits.append(commit(app, f"mine{len(own_commits)}"))

        host.between_steps = the_person_works_and_looks
        shop.queue(*tasks)
        for _ in range(200):
            host.run_merges()
            assert git(app, "status", "--porcelain") == "M draft"
            assert shop.tip() in (*own_commits, *shop.read("verified").split())
            host.run_bots()
            if rig.system(merge_jobs.is_idle):
                break

    assert [shop.shown(one).state for one in tasks] == ["merged"] * 3
    assert [rig.show(one.task).column for one in tasks] == ["Done"] * 3
    assert git(app, "reflog", "main").count("bus merge") == 3
    assert shop.read("told").count("is being merged") == 2
    assert sorted((app / "shared").read_text().split()) == ["one", "two"]
    assert {"good", "left", "bad"} & {*shop.files()} == {"good", "left"}
    assert {*own_commits} <= {*git(app, "rev-list", "main").split()}
    assert (app / "draft").read_text() == "Unsaved"
    assert {name[2] for name in host.died_after if name} >= {*WRITING, "verify", "note", "finish"}
    git(app, "fsck", "--strict")
