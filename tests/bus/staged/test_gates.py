"""Whatever is done to a card, in whatever order, no stage runs past a manual gate."""

import re
from contextlib import suppress
from itertools import product

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from adapters.markdown.folder import Folder
from adapters.markdown.task_file import STATES
from bus.board import cards, questions, stage_actions, threads
from bus.errors import BusError
from bus.staged import gates
from bus.work import control, leases, messages
from tests.staged_board import GATES, REFINEMENT

ROLES = list(STATES)
# The gate before each stage, and the one that is crossed on leaving each column.
BEFORE = {"refine": GATES[0], "split": GATES[0], "develop": GATES[2], "validate": GATES[3]}
LEAVING = [GATES[index] for index in (0, 0, 1, 2, 2, 3)]
MODES = list(product(("manual", "auto"), repeat=len(GATES)))

roles = st.sampled_from(ROLES)
scopes = st.sampled_from(["- [ ] Write hello.txt", "- [x] Write hello.txt", "- [ ] Do more"])


class Card(RuleBasedStateMachine):
    def __init__(self, rig):
        super().__init__()
        self.rig = rig
        self.coder = rig.agent("coder")
        self.id = self.claim = self.approved = None

    @initialize(board=st.integers(0, len(MODES) - 1), steps=st.integers(0, 7))
    def add(self, board, steps):
        self.manual = {
            gate for gate, mode in zip(GATES, MODES[board], strict=True) if mode != "auto"
        }
        self.id = self.rig.person(cards.add, "Greet", board=f"b{board}").id
        self.folder = Folder(self.rig.store, f"b{board}")
        for _ in range(steps):
            if self.card.stage:
                self.start()
                self.finish("pass")
            else:
                self.press(back=False)

    def teardown(self):
        if self.id:
            self.rig.person(cards.remove, self.id)
            self.folder.sync()

    @property
    def card(self):
        return self.rig.show(self.id)

    def attempt(self, action, *, may_start=None, may_finish=False):
        """`may_start` is the stage that a person has asked for by this."""
        before = self.card
        with suppress(BusError):
            action()
        after = self.card
        if after.stage and (after.stage, after.role) != (before.stage, before.role):
            assert after.stage == may_start or BEFORE[after.stage] not in self.manual
        if after.stage in ("develop", "validate") and GATES[1] in self.manual:
            assert self.approved is not None
            assert gates.same_scope(self.approved, after.scope)
        assert may_finish or after.role != "done" or before.role == "done"
        assert after.stage or after.gate or after.role == "done", "It has no way to go on."

    def attempt_move(self, action, role, **allowed):
        start = ROLES.index(self.card.role)
        self.attempt(action, **allowed)
        crossed = LEAVING[start : ROLES.index(role)]
        if self.card.role != ROLES[start] and self.manual & {*crossed}:
            assert not self.card.stage

    @rule(back=st.booleans())
    def press(self, back):
        card = self.card
        rows = [
            row for row in card.decisions if row.status == "pending" and "Move" not in row.choices
        ]
        button = rows[0].choices[0] if rows else None
        if button == "Approve" and not back:
            self.approved = card.scope
        stage = {"Accept": "refine", "Develop": "develop", "Validate": "validate"}.get(button)
        if button == "Continue":
            stage = "refine" if card.role == "refine" else "develop"
        if back:
            stage = "develop" if button == "Validate" else "refine"
        self.attempt(
            lambda: self.rig.person(stage_actions.advance, self.id, "Why" * back, back),
            may_start=stage,
        )

    @rule()
    def split(self):
        self.attempt(lambda: self.rig.person(stage_actions.split, self.id), may_start="split")

    @rule()
    def start(self):
        stage = self.card.stage
        if claims := self.coder(leases.take, 1)[0]:
            self.claim = claims[0]
            assert stage is not None
            assert (self.claim.task, self.card.runs[-1].stage) == (self.id, stage)

    @rule(how=st.sampled_from(["pass", "fail", "silent", "crash"]))
    def finish(self, how):
        def end():
            if how == "crash":
                return self.coder(leases.fail, self.claim.run, "Crashed.")
            if how != "silent" and self.card.stage == "validate":
                self.coder(stage_actions.verdict, how)
            text = "Nothing to split." if self.card.stage == "split" else REFINEMENT
            return self.coder(messages.reply, self.claim.id, text, self.claim.run)

        if self.claim:
            self.attempt(end, may_finish=how == "pass" and self.card.stage == "validate")

    @rule(role=roles)
    def drag(self, role):
        self.attempt_move(lambda: self.rig.person(cards.move, role, self.id), role, may_finish=True)

    @rule(force=st.booleans())
    def retry(self, force):
        card = self.card
        stopped = card.stage is None and card.gate and card.gate.text.count("\n")
        stages = {"refine": "refine", "doing": "develop", "review": "validate"}
        stage = stages.get(card.role) if stopped else None
        if stage == "refine" and card.runs and card.runs[-1].stage == "split":
            stage = "split"
        self.attempt(lambda: self.rig.person(control.retry, self.id, force), may_start=stage)

    @rule(person=st.booleans(), scope=scopes, route=st.integers(0, 4))
    def meddle(self, person, scope, route):
        caller = self.rig.person if person else self.coder
        routes = [
            lambda: caller(messages.send, "coder", "Go on", task=self.id),
            lambda: caller(stage_actions.edit, self.id, scope=scope),
            lambda: caller(control.cancel, self.id),
            lambda: caller(messages.reply, self.id, REFINEMENT),
            lambda: caller(stage_actions.reopen, self.id),
        ]
        self.attempt(routes[route])

    @rule(role=roles, route=st.integers(0, 5))
    def overreach(self, role, route):
        calls = [
            (stage_actions.advance, self.id),
            (stage_actions.split, self.id),
            (questions.decide, self.id, "yes"),
            (cards.move, role, self.id),
            (control.retry, self.id),
            (stage_actions.verdict, "fail"),
        ]
        before = self.card
        self.attempt(lambda: self.coder(*calls[route]))
        assert (self.card.role, self.card.stage) == (before.role, before.stage)

    @rule(event=st.sampled_from(["started", "idle", "archived"]))
    def report(self, event):
        self.attempt(lambda: self.coder(threads.thread, event, self.id, parent=self.id))

    @rule(role=roles, scope=st.none() | scopes, at_work=st.booleans())
    def edit_file(self, role, scope, at_work):
        if at_work:
            self.start()
        self.folder.sync()
        (path,) = self.folder.path.glob("*.md")
        text = re.sub(r"(?m)^state: .*", f"state: {STATES[role]}", path.read_text())
        if scope:
            text = re.sub(r"(?s)## Scope\n.*?## Log", f"## Scope\n{scope}\n\n## Log", text)
        path.write_text(text)
        before = self.card
        live = any(run.outcome is None for run in before.runs)
        self.attempt_move(self.folder.sync, role, may_finish=not live)
        assert not self.folder.problems
        assert not live or self.card.role in (before.role, scope and "scoped")


@pytest.mark.sqlite_only
def test_no_route_runs_a_stage_past_a_manual_gate(rig):
    tables = ["[bots.coder]\nattempts = 1"]
    for number, modes in enumerate(MODES):
        (path := rig.folder / f"b{number}").mkdir()
        tables.append(f'[boards.b{number}]\npath = "{path}"\nworkflow = "staged"\nbot = "coder"')
        tables += [f'gates.{gate} = "{mode}"' for gate, mode in zip(GATES, modes, strict=True)]
    rig.configure("\n".join(tables))
    run_state_machine_as_test(
        lambda: Card(rig), settings=settings(max_examples=80, stateful_step_count=25)
    )
