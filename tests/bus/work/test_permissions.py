"""What an agent's rules do not cover is put to a person."""

import pytest

from bus.base.permissions import Verdict
from bus.base.states import Outcome
from bus.board import questions, stage_actions
from bus.errors import Forbidden, Invalid, Refused
from bus.work import allowances, control, dispatch, messages, permissions, worktrees
from tests.asking import Run, command, edit
from tests.staged_board import GATES, REFINEMENT, Board

CODER = '[bots.coder]  # ours\nagent = "claude"\nconcurrency = 5\n'
ALLOWED = Verdict(True)
TEST = command("make test")


@pytest.fixture
def run(rig):
    return Run(rig.configure(CODER), "Build it")


def decide(rig, answer, feedback=""):
    (asked,) = rig.person(questions.decisions)
    return rig.person(questions.decide, asked.id, answer, feedback)


def test_a_verdict_is_for_one_request_however_often_that_asks(rig, run):
    assert run.waits(TEST)
    assert run.waits(TEST)
    (asked,) = rig.person(questions.decisions)
    assert (asked.asker, asked.text, asked.rules) == (
        "coder",
        "Run: make test",
        ["Bash(make test)"],
    )
    assert rig.show(asked.task).waits_for == "person"
    with pytest.raises(Forbidden):
        run.agent(questions.decide, asked.id, "allow")
    with pytest.raises(Invalid, match="only with a denial"):
        decide(rig, "allow", "But be quick")
    decide(rig, "ALLOW")
    assert run.ask(TEST) == run.ask(TEST) == ALLOWED

    assert run.waits(again := command("make test", "2"))
    decide(rig, "deny", "Use pytest")
    assert run.ask(again) == Verdict(False, "operator denied that, and said: Use pytest")
    assert run.end().state == "done"


def test_task_covers_the_rule_for_that_task_alone(rig, run):
    other = Run(rig, "Another")
    run.ask(TEST)
    decide(rig, "task")
    assert run.ask(TEST) == ALLOWED
    run.end()
    later = Run(rig, "More", task=run.job.task)
    assert later.ask(TEST) == ALLOWED
    assert later.waits(command("make test install", "2"))
    assert other.waits(TEST)


def test_always_writes_the_rule_and_settles_every_request_that_it_covers(rig):
    rig.configure(f'{CODER}allowed_tools = [\n  "Read",  # harmless\n]\n')
    run, other = Run(rig, "Build it"), Run(rig, "Another")
    run.ask(TEST), other.ask(TEST)
    rig.person(questions.decide, run.job.task, "always")
    assert run.ask(TEST) == run.ask(command("make test", "2")) == other.ask(TEST) == ALLOWED
    assert rig.person(questions.decisions) == []
    written = rig.home.config.read_text()
    assert "# ours" in written
    assert '"Read",  # harmless\n  "Bash(make test)",' in written


def test_always_is_refused_when_the_rule_would_not_count(rig, run, monkeypatch):
    run.ask(TEST)
    before = rig.home.config.read_text()
    for text, why in (("[", "bus.toml"), (before.replace("coder", "x"), r"no \[bots.coder\]")):
        rig.home.config.write_text(text)
        with pytest.raises(Refused, match=f"{why}.*still waits"):
            decide(rig, "always")
    rig.home.config.write_text(before)
    monkeypatch.setenv("BUS_BOTS__CODER__ALLOWED_TOOLS", "Read")
    with pytest.raises(Refused, match=r"variable overrides bots.coder.allowed_tools"):
        decide(rig, "always")
    assert rig.home.config.read_text() == before
    assert decide(rig, "task").answer == "task"


def test_waiting_pauses_the_timeout_and_frees_the_slot_with_or_without_a_daemon(rig):
    rig.configure(f'{CODER}permission_wait = "2h"\n[dispatcher]\nmax_workers = 1')
    run = Run(rig, "Build it")
    run.ask(TEST)
    assert Run(rig, "Another").job
    rig.skip_ahead(3600)
    rig.system(dispatch.sweep)
    decide(rig, "allow")
    rig.skip_ahead(3600)  # no daemon has passed the verdict on yet
    assert rig.system(dispatch.runs_to_stop, {run.job.token: 7000}) == []
    assert run.ask(TEST) == ALLOWED
    assert rig.system(dispatch.runs_to_stop, {run.job.token: 7000}) == []
    assert rig.system(dispatch.runs_to_stop, {run.job.token: 7400}) == [run.job.token]


def test_an_unanswered_request_is_denied(rig, run):
    assert 590 < run.ask(TEST).seconds <= 600
    rig.skip_ahead(601)
    assert run.ask(TEST) == Verdict(False, "Nobody allowed that within 10m. Go on without it.")
    assert rig.show(run.job.task).state == "running"


@pytest.mark.parametrize("ending", [Outcome.ANSWERED, Outcome.INTERRUPTED, Outcome.FAILED])
def test_a_later_allow_resumes_the_message_and_covers_the_request_once(rig, run, ending):
    run.ask(TEST)
    assert run.end(ending).waits_for == "person"
    decide(rig, "allow")
    resumed = Run(rig)
    assert "Run: make test]\noperator has now allowed it" in rig.prompt(resumed.job)
    assert resumed.ask(TEST) == ALLOWED
    assert resumed.waits(command("make test", "2"))


def test_an_allow_is_not_wasted_on_a_request_that_the_program_gave_up(rig, run):
    run.ask(TEST)
    rig.system(permissions.give_up, run.job, TEST)
    assert rig.system(dispatch.live_tokens) == [run.job.token]
    decide(rig, "allow")
    assert run.end().state == "queued"
    assert Run(rig).ask(TEST) == ALLOWED


def test_a_message_with_no_run_goes_on_as_denied(rig, run):
    run.ask(TEST)
    run.end()
    rig.skip_ahead(601)
    rig.system(dispatch.sweep)
    resumed = Run(rig)
    assert "Nobody allowed that" in rig.prompt(resumed.job)
    card = resumed.end()
    assert card.column == "Needs review"
    assert card.messages[0].response == "Done.\n\n[coder was denied: Run: make test]"


def test_cancelling_withdraws_the_request(rig, run):
    run.ask(TEST)
    rig.person(control.cancel, run.job.task)
    assert not run.ask(TEST).allowed
    assert [one.status for one in run.end().decisions] == ["cancelled"]


@pytest.mark.parametrize("agent", ["claude", "codex", "hermes"])
def test_rules_answer_without_a_person_for_any_program(rig, agent):
    rules = 'allowed_tools = ["Bash(git *)"]\ndenied_tools = ["Bash(git push *)"]'
    rig.configure(f'[bots.coder]\nagent = "{agent}"\npermissions = "deny"\n{rules}')
    run = Run(rig, "Build it")
    assert run.ask(command("git log")) == run.ask(command("ls", routine=True)) == ALLOWED
    assert "denied_tools" in run.ask(command("git push", routine=True)).reason
    assert "nobody is asked" in run.ask(TEST).reason
    assert rig.person(questions.decisions, all=True) == []


def test_a_tasks_own_worktree_is_edited_without_asking(rig, run):
    root = worktrees.root(rig.home, run.job.task)
    root.mkdir(parents=True)
    (root / "out").symlink_to(rig.folder)
    rig.system(worktrees.record, run.job.task, str(root), "app", "bus/t1", "main", "abc")
    assert run.ask(edit(root / "src/new.py")) == ALLOWED
    for path in ("out/a", "../t2/a", ".git", ".claude/settings.json", "../../bus.toml"):
        assert run.waits(edit(root / path, id=path))
    assert rig.person(questions.decisions)[0].text == f"Edit: {root}/out/a → {rig.folder}/a"


def test_what_cannot_be_seen_is_spelt_out_and_gets_no_lasting_rule(rig, run):
    run.ask(hidden := command("echo \x1b[2K\u202eok\r\ud800", detail="a\0b"))
    (asked,) = rig.person(questions.decisions)
    assert asked.text == "Run: echo <U+001B>[2K<U+202E>ok<U+000D><U+D800>"
    assert (asked.document, asked.choices) == ("a<U+0000>b", ["allow", "task", "deny"])
    decide(rig, "task")
    assert run.ask(hidden) == run.ask(hidden._replace(id="2")) == ALLOWED


def test_decisions_under_a_task_include_those_of_what_it_delegated(rig):
    rig.configure(f'{CODER}[bots.helper]\nagent = "claude"')
    lead, other = Run(rig, "Build it"), Run(rig, "Another")
    lead.agent(messages.send, "helper", "Test it")
    Run(rig, bot="helper").ask(TEST), other.ask(TEST)
    assert [one.asker for one in rig.person(questions.decisions, under=lead.job.task)] == ["helper"]


def stage(rig, name, settings=""):
    """Take a card through automatic gates to a stage, and give that stage's run."""
    Board(rig, settings, auto=GATES, bot='agent = "claude"').add()
    while (run := Run(rig)).job.stage != name:
        run.end(text=REFINEMENT)
    return run


def test_a_read_only_stage_is_never_asked_about(rig):
    run = stage(rig, "refine")
    for request in (TEST, edit("a"), edit("a", routine=True)):
        assert run.ask(request) == Verdict(False, "A refine run may only read.")


@pytest.mark.parametrize(
    ("settings", "setting"),
    [("", "bots.coder"), ('stages.develop.tools = ["Read"]', "boards.app.stages.develop")],
)
def test_always_goes_where_the_stage_reads_it_and_leaves_develop_its_editing(
    rig, settings, setting
):
    run = stage(rig, "develop", settings)
    run.ask(TEST)
    assert decide(rig, "always").setting == f"{setting}.allowed_tools"
    run.end(Outcome.INTERRUPTED)
    rig.store.reload()
    assert {"Bash(make test)", "Edit", "Write"} <= set(allowances.allowed(Run(rig).job))


@pytest.mark.parametrize("verdict", ["pass", "fail"])
def test_a_verdict_from_a_run_that_was_denied_something_waits_for_a_person(rig, verdict):
    run = stage(rig, "validate")
    run.agent(stage_actions.verdict, verdict)
    card = run.end(review=True, notice="[coder was denied Bash: make test.]")
    assert (card.role, card.stage) == ("review", None)
    assert f"verdict is {verdict}" in card.gate.text
    assert "make test" in card.gate.text
