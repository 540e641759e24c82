"""The TCP port of a rig, served from a thread: far quicker than a daemon, though no worker runs."""

from contextlib import ExitStack
from threading import Event

import httpx
from anyio.from_thread import start_blocking_portal

from adapters.web import service
from adapters.web.token import lasting_ticket, link, operator_token
from tests.rig import PATIENCE


class Site(ExitStack):
    """Stands in for the daemon, as far as the service needs one."""

    def __init__(self, rig):
        super().__init__()
        self.store = rig.store
        self.token = operator_token(rig.home)
        self.url = None
        self._up = Event()

    def start(self):
        if not self.url:
            portal = self.enter_context(start_blocking_portal())
            self.callback(portal.start_task_soon(service.run, self).cancel)
            assert self._up.wait(PATIENCE)
        return self

    async def started(self, name, detail):
        self.url = detail.split()[0]
        self._up.set()

    async def reload(self):
        self.store.reload()

    @property
    def link(self):
        return link(f"{self.url}/", lasting_ticket(self.token))

    def client(self, token=None, **headers):
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        client = httpx.Client(
            base_url=self.start().url,
            headers=headers,
            timeout=PATIENCE,
            trust_env=False,
            verify=False,
        )
        return self.enter_context(client)


def sign_in(client, link, prefix=""):
    """Do what the page's script does with a sign-in link."""
    answer = client.post(f"{prefix}/sign-in", content=link.partition("#token=")[2])
    client.headers["Bus-Session"] = answer.raise_for_status().json()["session"]
    return answer


def column(page, name):
    return page.locator(f'.column[aria-label="{name}"]')


def titles(page, name):
    return column(page, name).locator(".title")


def card(page, title):
    return page.locator(".card", has=page.locator(".title", has_text=title))


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def centre(locator, down=0.5):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] * down


def drag(page, source, target, down=0.5):
    page.mouse.move(*centre(source))
    page.mouse.down()
    page.mouse.move(*centre(target, down), steps=3)
    page.mouse.up()
