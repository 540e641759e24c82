"""The real programs as bots of the real daemon, against the stand-in model.

A launch costs seconds, so each is checked for several things.
"""

import signal

import pytest

from bus.admin import status
from bus.base.agents import PROGRAMS
from bus.board import cards, questions
from bus.queue import waiting
from bus.work import control, messages
from dispatcher.agents import AGENTS
from dispatcher.process import Process
from tests.fakes.model import HANG, LOGGED_OUT, RATE_LIMIT, calls
from tests.fakes.model_apis import INPUT_TOKENS, OUTPUT_TOKENS
from tests.rig import PATIENCE, eventually

AWKWARD = "/help --version\n  Read @secret.txt, $HOME, !{ls}, {{args}} and é\u2028🚌.\n\nEnd"
ANSWER = "HTTP 429 and /login are only words here.\n\n  é\u2028🚌"


def send(rig, body, **fields):
    return rig.person(messages.send, "coder", body, **fields)


def answer(rig, message):
    ended = rig.person.block(waiting.wait, message.id, 2 * PATIENCE)
    assert ended.status == "done", (ended.error, rig.show(ended.task).runs)
    return ended.response


def outcomes(rig, message):
    return [run.outcome for run in rig.show(message.task).runs if run.outcome]


def configure(rig, key, value):
    rig.run("config", f"bots.coder.{key}", value)
    rig.run("reload")


def coder(rig):
    return rig.person(status.status, "coder").bots[0]


@pytest.mark.parametrize("agent", AGENTS)
def test_a_bot_answers_uses_tools_cools_down_and_resumes(agent, hire, rig, model):
    chosen = "local/chosen" if agent == "acp" else "chosen"
    project = hire(agent, model=chosen, persona='Be a "pirate".\nAlways.', cooldown="20m")
    (project / "secret.txt").write_text("Not for the model")
    rig.person(cards.add, "Paint the shed")

    model.script = calls("note", {"text": "Aboard"}, lambda _: ANSWER)
    first = rig.agent("alice")(messages.send, "coder", AWKWARD)
    assert answer(rig, first) == ANSWER
    request, card = model.requests[0], rig.show(first.task)
    assert (card.column, card.note) == ("Done", "Aboard")
    assert request.model == "chosen"
    for part in (AWKWARD, "from alice", "[Recent Kanban Activity]", "Paint the shed"):
        assert part in request.prompt
    assert 'Be a "pirate".\nAlways.' in request.text
    assert "Not for the model" not in request.text

    model.script = RATE_LIMIT
    other = send(rig, "Something else")
    assert rig.until(lambda: outcomes(rig, other)) == ["rate_limited"]
    assert AWKWARD not in model.requests[-1].text
    assert "cools down" in coder(rig).reason
    assert rig.show(other.task).state == "queued"
    rig.person(control.cancel, other.id)

    model.script = "Second answer"
    configure(rig, "persona", "Be a poet.")
    follow_up = send(rig, "-x", task=first.task)
    rig.person(control.resume, "coder")
    assert answer(rig, follow_up) == "Second answer"
    assert ANSWER in model.requests[-1].text
    assert "Be a poet." in model.requests[-1].text
    earlier, later = rig.show(first.task).runs
    assert earlier.session == later.session != rig.show(other.task).runs[0].session

    # Whether the program reports each turn or running totals, a run is charged for its own.
    replies = 1 if agent == "acp" else 2  # opencode reports only its last call of the model
    assert (later.input_tokens, later.output_tokens) == (INPUT_TOKENS, OUTPUT_TOKENS)
    assert earlier.input_tokens == replies * INPUT_TOKENS
    assert earlier.cost_usd == pytest.approx(replies * later.cost_usd)
    assert (later.cost_usd > 0) == PROGRAMS[agent].reports_cost
    assert coder(rig).tokens_today == (replies + 1) * (INPUT_TOKENS + OUTPUT_TOKENS)


def test_a_failed_login_and_then_a_spent_budget_pause_the_bot(hire, rig, model):
    hire("claude", concurrency=2, attempts=1, daily_budget_usd=0.000001)
    model.script = LOGGED_OUT
    sent = rig.person(messages.send_many, [messages.Draft("coder", body) for body in "abc"])
    rig.until(lambda: all(outcomes(rig, message) == ["logged_out"] for message in sent[:2]))
    report = rig.person(status.status)
    assert (report.messages["pending"], report.messages["failed"]) == (3, 0)
    assert ["bus resume coder" in alert.text for alert in report.alerts] == [True]
    assert not rig.show(sent[2].task).runs

    model.script = "Back again"
    rig.person(control.cancel, sent[1].id)
    rig.person(control.cancel, sent[2].id)
    behind = send(rig, "More", task=sent[0].task)
    rig.person(control.resume, "coder")
    assert answer(rig, sent[0]) == "Back again"
    assert rig.show(behind.task).state == "queued"
    assert coder(rig).cost_today_usd == rig.show(behind.task).runs[-1].cost_usd > 0
    assert "daily budget" in rig.person(status.status).alerts[0].text
    assert "coder is paused until midnight" in rig.run("status", status=None).stdout


def test_a_denied_tool_is_named_with_its_setting(hire, rig, model):
    project = hire("claude", permissions="deny")
    model.script = calls("Bash", {"command": "touch made"}, lambda _: "I could not.")
    message = send(rig, "Make a file")
    assert answer(rig, message) == (
        "I could not.\n\n"
        "[coder was denied Bash: touch made. To allow it, see bots.coder.allowed_tools.]"
    )
    assert rig.show(message.task).column == "Needs review"
    assert not (project / "made").exists()

    # Another session in the same folder must not upset this one's running total.
    model.script = "Fine"
    answer(rig, between := send(rig, "Something else"))
    model.script = calls("Bash", {"command": "touch made"}, lambda _: "Made.")
    configure(rig, "allowed_tools", '["Bash(touch *)"]')
    assert answer(rig, send(rig, "Now you may", task=message.task)) == "Made."
    assert (project / "made").exists()
    one_reply = rig.show(between.task).runs[0].cost_usd
    assert [run.cost_usd for run in rig.show(message.task).runs] == pytest.approx(
        [2 * one_reply] * 2
    )


def test_a_session_goes_on_after_an_interruption_and_after_a_question(hire, rig, model):
    hire("claude", attempts=1)
    model.script = calls("note", {"text": "The walrus"}, lambda _: HANG)
    message = send(rig, "Choose a colour")
    model.wait_for(lambda request: request.results)
    # Claude Code saves its session a moment after each step, and a kill before that loses it.
    saved = "**/projects/*/*.jsonl"
    eventually(lambda: any(b"tool_result" in file.read_bytes() for file in rig.folder.glob(saved)))

    question = {"text": "Which?", "choices": ["Red", "Teal"], "timeout": 0.01}
    replies = iter([calls("question", question)(model.requests[0]), "I am waiting.", "Painted."])
    model.script = lambda _: next(replies)
    (process,) = (Process(file.parent) for file in rig.home.runs.glob("**/status"))
    assert process.has_started()
    process.signal(signal.SIGKILL)
    rig.until(lambda: outcomes(rig, message) == ["interrupted", "released"])
    assert "The walrus" in str(model.requests[-1].body["messages"])
    assert "you may end it" in model.requests[-1].results[-1]
    assert rig.show(message.task).waits_for == "person"

    rig.person(questions.decide, message.task, "teal")
    assert answer(rig, message) == "Painted."
    assert "operator answered: Teal" in model.requests[-1].prompt
    assert len({run.session for run in rig.show(message.task).runs}) == 1
