"""A Gemini bot never runs past a `BeforeTool` hook unawares."""

import json

import pytest

from dispatcher.agents import gemini_guards
from tests.fakes.agents import write

GUARD = {"hooks": {"BeforeTool": [{"hooks": [{"type": "command", "command": "guard"}]}]}}


@pytest.mark.parametrize(
    ("file", "config", "refused"),
    [
        (".gemini/settings.json", {}, True),
        ("project/.gemini/settings.json", {}, True),
        (".gemini/extensions/safe/hooks/hooks.json", {}, True),
        (".gemini/settings.json", {"enabled": False}, False),
        (".gemini/settings.json", {"disabled": ["guard"]}, False),
        ("other/.gemini/settings.json", {}, False),
    ],
)
def test_only_a_hook_that_would_have_fired_counts(tmp_path, file, config, refused):
    write(tmp_path / file, json.dumps(GUARD | {"hooksConfig": config}))
    assert bool(gemini_guards.objection({"HOME": str(tmp_path)}, tmp_path / "project")) == refused


def test_a_guarded_bot_runs_only_once_a_person_has_said_so(hire, rig, model):
    project = hire("gemini")
    write(project / ".gemini/settings.json", json.dumps(GUARD))
    assert "BeforeTool" in rig.run("doctor", status=1).stdout
    assert "GEMINI_SKIP_GUARDS" in rig.run("ask", "coder", "Hi", status=1).stderr
    assert not model.requests
    rig.run("config", "bots.coder.env.GEMINI_SKIP_GUARDS", '"1"')
    rig.run("reload")
    rig.run("doctor")
    assert "Hello" in rig.run("ask", "coder", "Hi").stdout
