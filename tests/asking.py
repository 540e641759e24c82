"""An agent's run that asks for permissions, played by the test."""

from bus.base.permissions import PermissionRequest
from bus.base.states import Outcome
from bus.queue.runs import Result
from bus.work import dispatch, messages, permissions


def command(text, id="1", **fields):
    return PermissionRequest(id, "Bash", "command", (text,), **fields)


def edit(*paths, id="1", **fields):
    return PermissionRequest(id, "Edit", "edit", tuple(map(str, paths)), **fields)


class Run:
    """The bot's next run. With `body`, a person first sends it that."""

    def __init__(self, rig, body=None, bot="coder", **fields):
        if body:
            rig.person(messages.send, bot, body, **fields)
        known = rig.system(dispatch.live_tokens)
        (self.job,) = rig.system(dispatch.cycle, {}, known, [bot]).new
        self.rig = rig
        self.agent = rig.agent(bot, run=self.job.token)

    def ask(self, request):
        return self.rig.system(permissions.ask, self.job, request)

    def waits(self, request):
        return isinstance(self.ask(request), permissions.Pending)

    def end(self, outcome=Outcome.ANSWERED, text="Done.", **fields):
        self.rig.system(dispatch.cycle, {self.job.token: Result(outcome, text, **fields)}, (), [])
        return self.rig.show(self.job.task)
