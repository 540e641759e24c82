import pytest

from tests.merge_shop import MergeShop


@pytest.fixture
def shop(rig):
    return MergeShop(rig)
