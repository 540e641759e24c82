"""A TCP port with the Plannotator service beside it, and a review as its page sees it."""

import os
import re

import anyio
from anyio.from_thread import start_blocking_portal

from adapters.plannotator import service
from adapters.web import service as web
from bus.board import questions
from tests.adapters.web.serving import Site
from tests.rig import PATIENCE, eventually

SETTINGS = '[bots.coder]\nagent = "copilot"\n[plannotator]\nenabled = true\n'
PLAN = "# Plan\n\n1. Back up é\n2. </script><b>Migrate</b>"


class PlannotatorSite(Site):
    health = None

    def start(self):
        if not self.url:
            portal = self.enter_context(start_blocking_portal())
            self.callback(portal.start_task_soon(self._run).cancel)
            assert self._up.wait(PATIENCE)
        return self

    async def _run(self):
        async with anyio.create_task_group() as self._group:
            await service.run(self)

    async def started(self, name, detail):
        if name == service.NAME:
            self._group.start_soon(web.run, self)
        else:
            await super().started(name, detail)

    async def report(self, name, ok, detail):
        self.health = ok, detail


def ask(rig, plan=PLAN, asker="coder"):
    return rig.agent(asker)(questions.review, plan)


def settled(client, review, query=""):
    """The frame's page, once it no longer says that Plannotator is starting."""

    def look():
        page = client.get(f"/plannotator/{review.id}")
        return page.status_code != 202 and page

    if query:
        client.get(f"/plannotator/{review.id}?{query}")
    return eventually(look)


def key_of(client, review, query=""):
    """The header that the review's page sends to the relay."""
    page = settled(client, review, query)
    assert page.status_code == 200, page.text
    return {"Authorization": "Bearer " + re.search(r'"key": "([^"]+)"', page.text)[1]}


def is_gone(pid):
    """An orphan stays a zombie until something collects it, and some containers never do."""
    with os.popen(f"ps -o stat= -p {pid}") as listing:
        return listing.read().strip()[:1] in ("", "Z")
