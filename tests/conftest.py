import os

import pytest
from hypothesis import HealthCheck, settings

from bus.actor import HOST_VARIABLES
from tests.rig import Rig

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    """No test sees the developer's bus, or takes them for the agent that runs it."""
    for name in list(os.environ):
        if name.startswith(("BUS_", "KANBAN_CONTEXT_")) or name in HOST_VARIABLES:
            monkeypatch.delenv(name)
    monkeypatch.setenv("BUS_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    yield rig
    rig.close()
    print(rig.log)
