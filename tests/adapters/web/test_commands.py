import signal
import socket

import httpx

from tests.adapters.web.serving import sign_in
from tests.rig import PATIENCE, eventually


def fetch(link):
    with httpx.Client(base_url=link.partition("#")[0], trust_env=False, timeout=PATIENCE) as client:
        sign_in(client, link)
        return client.get("/").text


def test_open_gives_a_link_or_says_why_not(rig):
    assert "bus serve" in rig.configure().run("open", status=1).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        rig.serve(env={"BUS_WEB__PORT": str(port)})
        assert "Change web.host or web.port" in rig.run("open", status=1).stderr
    link = eventually(lambda: rig.run("open", "--print", status=None).stdout.strip())
    assert link.startswith(f"http://127.0.0.1:{port}/#token=")
    assert "Backlog" in fetch(link)
    assert link.partition("=")[2] not in rig.log
    assert rig.run("open", "--print", env={"BUS_BOT": "ada"}, status=1).stdout == ""


def test_open_follows_the_settings_in_force(rig):
    rig.configure('[web]\npublic_url = "https://box.example/bus"').serve()
    rig.configure("[web]\nenabled = false")
    assert rig.run("open", "--print").stdout.startswith("https://box.example/bus/#token=")
    rig.run("reload")
    assert "The web board is off" in rig.run("open", status=1).stderr


def test_the_demo_serves_a_board_with_work_on_it(rig):
    demo = rig.start("demo", "--serve")
    try:
        link = next(line for line in demo.stdout if "#token=" in line).split()[-1]
        live = "412 orders", "Review the plan", "Run the checkout tests", "Approve this scope?"
        eventually(lambda: (page := fetch(link)) and all(text in page for text in live))
        home = {
            "BUS_HOME": next(line for line in demo.stdout if "BUS_HOME" in line)
            .split("=")[1]
            .strip()
        }
        [work] = eventually(lambda: rig.json("status", env=home)["unmerged"])
        rig.run("wait", work["task"], env=home)
        assert "+FREE_FROM = 5000" in rig.run("diff", work["task"], env=home).stdout
        assert "is merged into main" in rig.run("merge", work["task"], env=home).stdout
    finally:
        demo.send_signal(signal.SIGINT)
        assert demo.wait(PATIENCE) == 0
