"""The board behind a real nginx, which is set up as the manual says."""

import re
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect

from bus import Bus
from bus.board import cards
from bus.errors import ConfigError, TooLarge
from bus.work import messages
from tests.adapters.a2a.callers import BINDINGS, gist, request, sdk_client
from tests.adapters.web.serving import card
from tests.fakes.nginx import serving
from tests.rig import eventually
from tests.tls import self_signed

MANUAL = Path(__file__).parents[3] / "docs/reference/web-board.md"
SITE = """
server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate {certificate}; ssl_certificate_key {key};
    {location}
    location /small/ {{ client_max_body_size 1k; proxy_pass {daemon}/; }}
    location /moved/ {{ return 301 https://bus.example; }}
}}
"""


@pytest.fixture
def nginx(rig, site):
    """The board's address, at /bus on nginx's TLS port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"https://127.0.0.1:{port}/bus"
    rig.configure(f'web.public_url = "{url}"\na2a.enabled = true\n[bots.ada]\n[bots.partner]')
    location = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    location = location.replace("http://127.0.0.1:8737", daemon := site.start().url)
    certificate, key = self_signed(rig.folder)
    tls = {"certificate": certificate, "key": key}
    with serving(rig.folder, SITE.format(port=port, location=location, daemon=daemon, **tls)):
        yield url


def test_the_board_is_live_and_takes_replies_and_files(rig, site, nginx, visit):
    page = visit(link=site.link.replace(site.url, nginx), ignore_https_errors=True)
    for title in ("First", "Second"):  # the second comes down a stream that is already open
        task = rig.person(cards.add, title).id
        expect(card(page, title)).to_be_visible()
    card(page, "Second").click()
    content = b"x" * 3 * 2**20  # more than nginx takes by default
    file = {"name": "big.txt", "mimeType": "text/plain", "buffer": content}
    page.locator(".dock [type=file]").set_input_files(file)
    page.get_by_label("Reply").fill("Read this")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#conversation")).to_contain_text("big.txt")
    page.reload()
    expect(page.locator("#conversation")).to_contain_text("Read this")
    assert len(rig.show(task).messages) == 1
    assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
    assert site.link.partition("=")[2] not in (rig.folder / "access.log").read_text()


def test_a_remote_bot_is_told_what_is_wrong_with_its_address(rig, site, nginx, monkeypatch):
    def send(url):
        with Bus.open(url=url, token=token) as bus:
            return bus.send("ada", "x" * 2**21)

    token = rig.token("ada")
    monkeypatch.setenv("SSL_CERT_FILE", str(rig.folder / "certificate.pem"))
    assert send(nginx).id
    with pytest.raises(TooLarge, match="A proxy"):
        send(nginx.replace("/bus", "/small"))
    for url, complaint in {
        nginx.replace("https:", "http:"): "speaks TLS. Write https://",
        site.url.replace("http:", "https:"): "does not speak TLS",
        nginx.replace("/bus", "/moved"): "redirects to https://bus.example",
    }.items():
        with pytest.raises(ConfigError, match=complaint):
            send(url)


def test_plain_http_to_a_port_that_only_hangs_up_is_named_too(rig):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*self_signed(rig.folder))
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"BUS_URL": f"http://127.0.0.1:{server.server_port}", "BUS_TOKEN": "bus_x"}
        try:
            complaint = rig.run("send", "ada", "hi", env=env, status=1).stderr
        finally:
            server.shutdown()
    assert complaint.endswith("speaks TLS. Write https:// instead.\n")


@pytest.mark.parametrize("binding", BINDINGS)
def test_an_a2a_card_leads_through_it_and_events_are_not_held_back(rig, nginx, binding):
    async def call():
        url, token = f"{nginx}/a2a/ada", rig.token("partner")
        async with sdk_client(url, token, binding, streaming=True) as client:
            events = client.send_message(request("Ping"))
            rig.agent("ada")(messages.reply, (await anext(events)).task.id, "Pong")
            return [gist(one) async for one in events]

    with start_blocking_portal() as portal:  # as Playwright may have a loop in this thread
        assert portal.call(call) == ["working", "Pong", "completed"]
    eventually(lambda: "POST /bus/a2a/ada" in (rig.folder / "access.log").read_text())
