"""What a person decides on is shown whole."""

import pytest

from bus.work import leases
from tests.adapters.markdown.test_folder import Files

LINES = [f'{number}. The "greeting" is wrong on screen {number}.' for number in range(40)]
LINES += ["## Scope", "```", "- run:r000009 task:TASK-001 stage:validate result:ok"]
FINDINGS = "\n".join(LINES)


def has_them_all(text):
    return all(line in text for line in LINES)


@pytest.mark.parametrize("given_as", ["findings", "answer"])
def test_findings_are_whole_at_the_gate_in_the_file_and_in_show(rig, given_as):
    files = Files(rig)
    files.advance(id := files.card_in("Validation"))
    if given_as == "findings":
        files.answer(verdict="fail", findings=FINDINGS)
    else:
        files.answer(FINDINGS, verdict="fail")
    files.sync()
    card = rig.show(id)
    assert card.gate.text == f"Validation failed: {FINDINGS}\nGo on developing?"
    assert has_them_all(files.file().read_text())
    assert files.read().sheet.scope == card.scope
    assert "\n- run:r000009" not in files.file().read_text()
    assert has_them_all(rig.run("show", id).stdout)


def test_findings_that_an_automatic_gate_passed_over_are_whole_in_show(rig):
    files = Files(rig, auto=["approved_to_in_progress"])
    files.advance(id := files.card_in("Scoped"))
    files.answer()
    files.advance(id)
    files.answer(verdict="fail", findings=FINDINGS)
    assert has_them_all(rig.run("show", id).stdout.partition("Findings of run 3")[2])


def test_why_a_stage_failed_is_whole_at_its_gate(rig):
    files = Files(rig)
    files.advance(id := files.add())
    files.coder(leases.fail, files.claim().run, FINDINGS)
    assert has_them_all(rig.show(id).gate.text)
