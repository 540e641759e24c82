"""What other servers and logs see of a signed-in browser gives no way in."""

import threading
from contextlib import contextmanager, suppress
from http.server import ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect

from adapters.web.token import derive, operator_token, ticket
from bus.board import cards
from tests.adapters.web.serving import card
from tests.fakes.plannotator import Quiet


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def neighbour():
    """A development server on another port, which notes the headers that it is sent."""

    class Handler(Quiet):
        def do_GET(self):
            self.server.seen.append(dict(self.headers))
            self.answer(b"Hello", "text/html")

    with serving(Handler) as server:
        yield server


@pytest.fixture
def proxy(rig, site):
    """Serves the board under /bus, and logs each address with all its headers but the cookie."""

    class Handler(Quiet):
        def do_GET(self):
            headers = {name: value for name, value in self.headers.items() if name != "Host"}
            address = self.path.removeprefix("/bus")
            self.server.seen.append((self.command, address, headers | {"Cookie": ""}))
            body = self.rfile.read(int(headers.get("Content-Length", 0)))
            with (
                suppress(OSError, httpx.HTTPError),
                upstream.stream(self.command, address, headers=headers, content=body) as answer,
            ):
                self.answer(
                    b"",
                    answer.headers.pop("content-type", ""),
                    answer.status_code,
                    **{
                        name: value
                        for name, value in answer.headers.items()
                        if name != "transfer-encoding"
                    },
                )
                for piece in answer.iter_raw():
                    self.wfile.write(piece)

        def do_POST(self):
            self.do_GET()

    with serving(Handler) as server:
        server.url = f"http://localhost:{server.server_port}/bus"
        rig.configure(f'web.public_url = "{server.url}"\n[bots.ada]')
        upstream = site.client()
        yield server


def is_shut_out(client, address="/"):
    page = client.get(address, headers={"Accept": "text/html"}).text
    api = client.post("/api/v1/issue_token", json={"bot": "ada"})
    return "Secret" not in page and client.get(address).status_code == api.status_code == 401


def test_a_server_on_another_port_is_sent_no_way_in(rig, site, visit, neighbour):
    rig.person(cards.add, "Secret plans")
    tab = visit().context.new_page()
    tab.goto(f"http://127.0.0.1:{neighbour.server_port}/")
    assert tab.evaluate("localStorage.length") == 0
    cookie = neighbour.seen[0]["Cookie"]
    assert is_shut_out(site.client(Cookie=cookie))
    assert is_shut_out(site.client(cookie.partition("=")[2]))
    assert is_shut_out(site.client(Cookie=cookie, **{"Bus-Session": cookie.partition("=")[2]}))


def test_it_works_behind_a_proxy_whose_log_holds_no_way_in(rig, site, visit, proxy):
    page = visit(link=site.link.replace(site.url, proxy.url))
    rig.person(cards.add, "Secret plans")
    card(page, "Secret plans").click()
    expect(page.locator(".panel")).to_be_visible()
    page.reload()
    expect(page.locator(".panel")).to_contain_text("Secret plans")

    log = list(proxy.seen)
    assert site.link.partition("=")[2] not in str(log)
    assert site.token not in str(log) + site.link
    assert any(headers.get("Bus-Session") for _, _, headers in log)
    for method, address, headers in log:
        if not address.startswith("/static/"):
            headers.pop("Content-Length", None)
            answer = site.client().request(method, address, headers=headers)
            assert answer.status_code == 401 or "Sign in to Crossbus" in answer.text, address


def test_reloads_new_tabs_and_links_stay_signed_in(rig, site, visit):
    rig.person(cards.add, "Secret plans")
    page = visit("card=t1")
    assert page.url == f"{site.url}/?card=t1"
    page.reload()
    expect(page.locator(".panel")).to_contain_text("Secret plans")
    page.locator("#health").click()
    expect(page.get_by_role("link", name="Board")).to_be_visible()
    page.go_back()
    expect(card(page, "Secret plans")).to_be_visible()
    (tab := page.context.new_page()).goto(site.url)
    expect(card(tab, "Secret plans")).to_be_visible()
    rig.person(cards.add, "Later")
    expect(card(tab, "Later")).to_be_visible()


def test_signed_out_tabs_say_what_to_do_and_fill_once_it_is_done(rig, site, browser):
    rig.person(cards.add, "Secret plans")
    with browser.new_context() as context:
        tabs = context.new_page(), context.new_page()
        for tab in tabs:
            tab.goto(f"{site.start().url}/#token=wrong")
            expect(tab.get_by_text("bus open --print")).to_be_visible()
        tabs[0].goto(site.link)
        for tab in tabs:
            expect(card(tab, "Secret plans")).to_be_visible()


def test_a_token_that_old_links_gave_away_is_replaced_once(rig, site):
    old = "Zq3" * 14 + "a"
    (rig.home.path / "web.token").write_text(old)
    cookie = f"crossbus-{derive(old, 'name')[:8]}={derive(old, 'session')}"
    assert is_shut_out(site.client(old))
    assert is_shut_out(site.client(Cookie=cookie), f"/?token={old}")
    for given in old, ticket(old):
        assert site.client().post("/sign-in", content=given).status_code == 401
    new = operator_token(rig.home)
    assert site.client(new).post("/api/v1/board").status_code == 200

    site.close()
    site.url = None
    site._up.clear()
    assert site.client(new).post("/api/v1/board").status_code == 200
