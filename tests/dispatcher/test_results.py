"""Turning an agent's output into a result, without running an agent."""

from types import SimpleNamespace

import pytest

from bus.base.permissions import PermissionRequest
from bus.board import cards, stage_actions
from bus.work import dispatch, messages
from dispatcher import results
from dispatcher.agents import claude
from dispatcher.agents.events import Ended, Used
from tests.asking import command, edit


def finish(rig, job, *denied):
    """End a run as if Claude Code had been denied these requests. Gives the answer."""
    text = "## Refined\nRed\n## Scope\n- [ ] Paint" if job.stage else "Sorry."
    talk = SimpleNamespace(denied=denied, used=Used(0, 0), session=None)
    result = results.of_agent(job, talk, Ended("answered", text))
    rig.system(dispatch.cycle, {job.token: result}, (), [])
    return rig.show(job.task).messages[-1].response


def started(rig):
    return rig.system(dispatch.cycle, {}, (), ["coder"]).new[0]


@pytest.fixture(autouse=True)
def _bots(rig):
    rig.configure("""
        [bots.coder]
        agent = "claude"
        denied_tools = ["Bash(rm *)"]
        [boards.app]
        workflow = "staged"
        bot = "coder"
        stages.refine.allowed_tools = ["Read"]
    """)


def test_a_denial_is_told_even_when_the_agent_used_reply(rig):
    message = rig.person(messages.send, "coder", "Tidy up")
    job = started(rig)
    rig.agent("coder", run=job.token)(messages.reply, message.id, "All tidy.")
    assert finish(rig, job, command("make\ntest")) == (
        "All tidy.\n\n[coder was denied Bash: make test. "
        "To allow it, see bots.coder.denied_tools and bots.coder.allowed_tools.]"
    )
    assert rig.show(job.task).column == "Needs review"


def test_a_stage_names_its_own_setting_and_keeps_the_notice_out_of_its_scope(rig):
    card = rig.person(stage_actions.advance, rig.person(cards.add, "Paint", board="app").id)
    answer = finish(rig, started(rig), PermissionRequest("1", "WebFetch", "fetch"), edit("/a"))
    assert "WebFetch. To allow it, see the board's stages.refine.allowed_tools." in answer
    assert "Edit: /a, as a refine run may only read." in answer
    assert rig.show(card.id).scope == "- [ ] Paint"


@pytest.mark.parametrize("nonsense", [None, "free", -1, float("nan"), 2**70])
def test_figures_that_make_no_sense_do_not_cost_the_answer(rig, nonsense):
    rig.person(messages.send, "coder", "Tidy up")
    job, usage = started(rig), {"input_tokens": 7, "output_tokens": nonsense}
    event = {"type": "result", "is_error": False, "total_cost_usd": nonsense, "usage": usage}
    used, ended = claude.drive(None, {}).receive(event)
    talk = SimpleNamespace(denied=[], used=used, session=None)
    rig.system(dispatch.cycle, {job.token: results.of_agent(job, talk, ended)}, (), [])
    (run,) = rig.show(job.task).runs
    assert (run.outcome, run.input_tokens, run.output_tokens, run.cost_usd) == ("answered", 7, 0, 0)
