"""Review, merge, keep and discard a task's work from Python."""

import re

import anyio
import pytest

from adapters.web.token import operator_token
from bus import AsyncBus, Bus, WaitTimeout
from bus.errors import Forbidden
from tests.merge_shop import MergeShop


@pytest.mark.parametrize("remote", [False, True])
def test_work_is_read_merged_kept_and_discarded(rig, remote):
    shop = MergeShop(rig).open()
    url = re.search(r"http://[\d.]+:\d+", rig.log)[0]
    one, two, three = (shop.ask(f"echo {name} > {name}") for name in "abc")
    place = {"url": url, "token": operator_token(rig.home)} if remote else {"home": rig.home.path}
    with Bus.open(**place) as bus:
        found = bus.diff(bus.wait(one.id))
        assert ([file.path for file in found.files], found.patch[-3:]) == (["a"], "+a\n")
        release = shop.hold_verify()
        with pytest.raises(WaitTimeout):
            bus.merge(one.task, timeout=0)
        release()
        assert bus.merge(one.task).state == "merged"
        assert bus.keep(two.task).state == "kept"
        assert bus.discard(three.task).changes.state == "discarded"
    with Bus.open(url=url, token=rig.token("coder")) as bot, pytest.raises(Forbidden):
        bot.merge(two.task)

    async def merge():
        async with AsyncBus.open(**place) as bus:
            return await bus.merge(two.task)

    assert anyio.run(merge).summary == "is merged into main"
    assert shop.files() == ["README.md", "a", "b"]
