import json
import os

import pytest

from tests.fakes import agents
from tests.fakes.model import model as model


@pytest.fixture
def hire(rig, model, monkeypatch):
    """Start a daemon whose bot `coder` is a real program. It works in the test's `project`."""

    def hire(agent, **settings):
        env = agents.environment(agent, home=rig.folder / "user", model=model)
        for name in os.environ.keys() - {"PATH", "TMPDIR"}:  # the developer's own may steer it
            monkeypatch.delenv(name)
        (project := rig.folder / "project").mkdir()
        settings |= {"acp": agents.ACP} if agent == "acp" else {"agent": agent}
        settings |= {"cwd": str(project)}
        lines = (f"{key} = {json.dumps(value)}" for key, value in settings.items())
        rig.configure("\n".join(["[bots.alice]", "[bots.coder]", *lines]))
        rig.env |= env
        rig.serve()
        return project

    return hire
