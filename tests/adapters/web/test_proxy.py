"""The board behind a real nginx, which is set up as the manual says."""

import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from bus.board import cards
from tests.adapters.web.serving import card
from tests.fakes.agents import give_up
from tests.rig import eventually
from tests.tls import self_signed

MANUAL = Path(__file__).parents[3] / "docs/web-board.md"
CONFIG = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log access.log;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {certificate}; ssl_certificate_key {key};
        {location}
    }}
}}
"""


@pytest.fixture
def nginx(rig, site):
    """The board's address, at /bus on nginx's TLS port."""
    if not (program := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        give_up("nginx is missing.")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"https://127.0.0.1:{port}/bus"
    rig.configure(f'web.public_url = "{url}"\n[bots.ada]')
    location = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    location = location.replace("http://127.0.0.1:8737", site.start().url)
    certificate, key = self_signed(rig.folder)
    config = rig.folder / "nginx.conf"
    config.write_text(CONFIG.format(port=port, certificate=certificate, key=key, location=location))
    with subprocess.Popen([program, "-p", rig.folder, "-c", config, "-e", "stderr"]) as server:
        try:
            eventually(lambda: server.poll() is not None or (rig.folder / "nginx.pid").exists())
            assert server.poll() is None
            yield url
        finally:
            server.terminate()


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
