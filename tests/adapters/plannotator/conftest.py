import hashlib

import pytest

from adapters.plannotator import release
from tests.adapters.plannotator.reviewing import SETTINGS, PlannotatorSite
from tests.adapters.web.conftest import browser as browser
from tests.adapters.web.conftest import visit as visit
from tests.fakes.plannotator import LAUNCHER, Releases


@pytest.fixture(autouse=True)
def releases(monkeypatch):
    monkeypatch.delenv("PLANNOTATOR_BIN", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Releases() as releases:
        monkeypatch.setattr(release, "RELEASES", releases.url)
        monkeypatch.setitem(release.DIGESTS, release.target(), hashlib.sha256(LAUNCHER).hexdigest())
        yield releases


@pytest.fixture
def site(rig, monkeypatch):
    monkeypatch.setenv("BUS_WEB__PORT", "0")
    with PlannotatorSite(rig.configure(SETTINGS)) as site:
        yield site
