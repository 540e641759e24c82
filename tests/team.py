"""Bots whose turns a test plays by hand, through the dispatcher's own transactions."""

from bus.base.states import Outcome
from bus.core.agent_sessions import Usage
from bus.queue.runs import Result
from bus.work import dispatch, messages

SETTINGS = """
[dispatcher]
max_workers = 2000
[bots.lead]
agent = "claude"
retry_delay = 0
[bots.coder]
agent = "claude"
attempts = 1
concurrency = 2000
[bots.script]
command = "cat"
attempts = 1
[bots.puller]
"""


def usage(session, tokens, cost=0):
    return Usage(session, {"input_tokens": tokens, "output_tokens": tokens, "cost_usd": cost})


class Turn:
    def __init__(self, rig, job):
        self.rig, self.job = rig, job
        self.prompt = rig.prompt(job)
        self.caller = rig.agent(job.bot, run=job.token)

    def send(self, to, body="Do a part", **fields):
        return self.caller(messages.send, to, body, **fields)

    def result(self, text="Done", outcome=Outcome.ANSWERED, *, tokens=1, cost=0, **fields):
        session = self.job.session or f"session {self.job.token}"
        used = usage(session, tokens, cost) if self.job.agent else None
        return Result(outcome, text, used, **fields)

    def end(self, *args, **options):
        self.rig.system(dispatch.cycle, {self.job.token: self.result(*args, **options)}, (), ())


class Team:
    def __init__(self, rig, settings=SETTINGS):
        self.rig = rig.configure(settings)
        self._started = set()

    def ask(self, to, body="The request", **fields):
        return self.rig.person(messages.send, to, body, **fields)

    def start_all(self, *bots):
        jobs = self.rig.system(dispatch.cycle, {}, self._started, bots).new
        self._started |= {job.token for job in jobs}
        return [Turn(self.rig, job) for job in jobs]

    def start(self, bot):
        """The bot's next turn, if it has one."""
        turns = self.start_all(bot)
        assert len(turns) <= 1
        return turns[0] if turns else None

    def outcomes(self, message):
        return [run.outcome for run in self.rig.show(message.task).runs]

    def now(self, message):
        """The message as it is now."""
        return next(one for one in self.rig.show(message.task).messages if one.id == message.id)
