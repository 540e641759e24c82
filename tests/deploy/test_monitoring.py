"""`/healthz` and `/metrics` on a real daemon, and the files in deploy/ under a real Prometheus."""

import re
import shutil
import socket
import subprocess
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest

from bus.core import tokens
from tests.bus.store.test_stalls import holding, suspend
from tests.fakes import postgres
from tests.fakes.agents import PATH, give_up
from tests.rig import Rig, eventually

DEPLOY = Path(__file__).parents[2] / "deploy"


def program(name):
    return shutil.which(name, path=PATH) or give_up(f"{name} is missing: run .ci/prometheus")


def promtool(*args, input=None):
    done = subprocess.run([program("promtool"), *args], input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def get(url, token=None, **headers):
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.get(url, headers=headers, timeout=60, trust_env=False)


def read_only(rig):
    return rig.person(tokens.issue_token, person="prometheus", read_only=True).token


def test_the_rules_fire_when_they_should():
    promtool("test", "rules", Path(__file__).with_name("rules_test.yml"))


def test_prometheus_scrapes_the_bus_with_the_files_in_deploy(rig):
    server = program("prometheus")
    rig.configure('bots.echo.command = "cat"\nbots.coder.agent = "claude"').serve()
    rig.run("ask", "echo", "hi")
    token = rig.run("token", "issue", "--person", "prometheus", "--read-only").stdout
    (rig.folder / "crossbus.token").write_text(token)
    rules = Path(shutil.copy(DEPLOY / "prometheus-rules.yml", rig.folder))
    text = (DEPLOY / "prometheus.yml").read_text().replace("15s", "1s")
    config = rig.folder / "prometheus.yml"
    config.write_text(text.replace("127.0.0.1:8737", rig.url.removeprefix("http://")))
    promtool("check", "config", config)

    page = get(f"{rig.url}/metrics", token.strip()).text
    promtool("check", "metrics", input=page)
    served = set(re.findall(r"^# TYPE crossbus_(\w+)", page, re.MULTILINE))
    assert set(re.findall(r"crossbus_(\w+)", rules.read_text())) <= served
    assert served <= set(
        re.findall(r"`(\w+)`", (DEPLOY.parent / "docs/how-to/monitoring.md").read_text())
    )

    def answered():
        assert running.poll() is None, log.read_text()
        query = 'crossbus_messages_total{bot="echo",outcome="done"}'
        with suppress(httpx.TransportError):
            found = get(f"http://{address}/api/v1/query?query={query}")
            return found.is_success and found.json()["data"]["result"]

    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [server, f"--config.file={config}", f"--web.listen-address={address}"]
    command.append(f"--storage.tsdb.path={rig.folder / 'tsdb'}")
    log = rig.folder / "prometheus.log"
    with log.open("w") as output, subprocess.Popen(command, stderr=output) as running:
        try:
            assert eventually(answered)[0]["value"][1] == "1"
        finally:
            running.kill()


def test_only_healthz_is_open_and_a_stalled_writer_fails_it(rig):
    rig.configure('web.public_url = "https://bus.example/bus"\nbots.broken.command = "./none"')
    rig.serve()
    url, token = rig.url.split()[0], read_only(rig)
    rig.run("status", status=1)  # which no restart would mend
    for path in ("/healthz", "/bus/healthz"):
        answer = get(url + path, host="10.0.0.7")
        assert (answer.status_code, answer.text) == (200, "")
    assert httpx.head(f"{url}/healthz", trust_env=False).status_code == 200
    assert get(f"{url}/metrics").status_code == 401
    assert get(f"{url}/metrics", rig.token("broken")).status_code == 403
    assert get(f"{url}/bus/metrics", token, host="bus.example").status_code == 200

    rig.run("send", "broken", "hi")  # so that a scrape has events to count
    with holding() as holder:
        suspend(holder)
        assert get(f"{url}/healthz").status_code == 503
        assert "crossbus_healthy 0.0" in get(f"{url}/metrics", token).text
    eventually(lambda: get(f"{url}/healthz").status_code == 200)


@pytest.mark.postgres_only
def test_both_answer_503_while_the_database_is_down(tmp_path):
    def statuses():
        return [get(f"{url}/{path}", token).status_code for path in ("healthz", "metrics")]

    with (
        postgres.Server() as server,
        server.bus() as database,
        closing(Rig(tmp_path, database).configure()) as rig,
    ):
        rig.serve()
        url, token = re.search(r"board is at (\S+)\.", rig.log)[1], read_only(rig)
        eventually(lambda: statuses() == [200, 200])
        server.stop(crash=True)
        assert statuses() == [503, 503]
        server.start()
        eventually(lambda: statuses() == [200, 200])
