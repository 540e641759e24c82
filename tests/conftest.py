import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from bus.base.actor import HOST_VARIABLES
from tests.fakes import postgres
from tests.rig import Rig

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

CONTRACT = Path(__file__).with_name("bus")
STORES = ("sqlite", "postgres")


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would the programs that tests send it to.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for store in STORES:
        config.addinivalue_line("markers", f"{store}_only: the test's rig uses no other store")


def pytest_generate_tests(metafunc):
    """Each test under tests/bus that has a rig runs on both stores."""
    test = metafunc.definition
    if "database_url" in metafunc.fixturenames:
        marked = [store for store in STORES if test.get_closest_marker(f"{store}_only")]
        if stores := marked or (STORES if test.path.is_relative_to(CONTRACT) else ()):
            metafunc.parametrize("database_url", stores, indirect=True)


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


@pytest.fixture(scope="session")
def postgres_server():
    with postgres.Server() as server:
        yield server


@pytest.fixture
def database_url(request):
    if getattr(request, "param", None) == "postgres":
        with request.getfixturevalue("postgres_server").bus() as url:
            yield url
    else:
        yield None


@pytest.fixture
def rig(tmp_path, database_url):
    rig = Rig(tmp_path, database_url)
    if database_url:
        rig.configure()
    yield rig
    rig.close()
    print(rig.log)
