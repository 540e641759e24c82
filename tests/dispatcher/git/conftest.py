import pytest

from tests.workshop import Workshop


@pytest.fixture
def shop(rig):
    return Workshop(rig)
