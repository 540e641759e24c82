"""docs/production.md, followed as far as it can be without root, behind deploy/nginx.conf."""

import json
import os
import re
import shlex
import socket
import ssl
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx

from bus import Bus
from bus.base.home import bus_command
from tests.adapters.test_webhooks import receiving
from tests.fakes import nginx
from tests.rig import PATIENCE, eventually
from tests.tls import self_signed

ROOT = Path(__file__).parents[2]
IMPATIENT = "proxy_read_timeout 1s;"  # stands for nginx's default of a minute


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]


def read(name, replacements):
    text = (ROOT / name).read_text()
    for example, ours in replacements.items():
        assert example in text
        text = text.replace(example, str(ours))
    return text


def shell(rig, block):
    script = f'bus() {{ {shlex.join(bus_command())} "$@"; }}\n{block}'
    done = subprocess.run(
        ["sh", "-ec", script], env=os.environ | rig.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_steps_give_a_team_a_bus_behind_tls(rig, monkeypatch):
    port, tls_port = free_ports(2)
    url, backups = f"https://127.0.0.1:{tls_port}", rig.folder / "backups"
    certificate, key = self_signed(rig.folder)
    rig.env |= {"BUS_WEB__PORT": str(port), "CURL_CA_BUNDLE": str(certificate), "no_proxy": "*"}
    site = {
        "listen 443": f"listen 127.0.0.1:{tls_port}",
        ":8737": f":{port}",
        "/etc/ssl/crossbus/fullchain.pem": certificate,
        "/etc/ssl/crossbus/privkey.pem": key,
    }
    with (
        receiving() as receiver,
        nginx.serving(rig.folder, IMPATIENT + read("deploy/nginx.conf", site)),
    ):
        places = {
            "https://bus.example": url,
            "/var/backups/crossbus": backups,
            "https://hooks.example": f"http://127.0.0.1:{receiver.server_port}",
        }
        page = read("docs/production.md", places)
        before, after = (
            "".join(re.findall(r"^# crossbus\n(.*?)^```", part, re.DOTALL | re.MULTILINE))
            for part in page.split("systemctl enable")
        )
        shell(rig, before)
        rig.serve()
        printed = shell(rig, after)
        assert json.loads(receiver.posts.get(timeout=PATIENCE)[1])["state"] == "test"
        eventually(lambda: [*backups.glob("scheduled-*.db")])

        scraper = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {Path('crossbus.token').read_text().strip()}"},
            verify=ssl.create_default_context(cafile=certificate),
            timeout=PATIENCE,
            trust_env=False,
        )
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        token = re.search(rf"ann signs in to the board at {url}/#token=(\S+)", printed)[1]
        with scraper, Bus.open(url=url, token=token) as ann:
            assert 'messages_total{bot="echo",outcome="done"} 1' in scraper.get("/metrics").text
            rig.run("pause", "echo")
            sent = ann.send("echo", "x" * 2**21)  # more than nginx takes by default
            waited = scraper.post("/api/v1/wait", json={"id": sent.id, "timeout": 2})
            assert waited.status_code == 200
            assert (waited.json()["status"], waited.json()["from_bot"]) == ("pending", "ann")
