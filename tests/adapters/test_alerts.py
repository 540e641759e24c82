"""Alerts from a real daemon, to a real command and webhook."""

import json

import pytest

from adapters import alerts, webhooks
from bus.core import deliveries
from bus.integrations import alerting
from bus.work import messages
from dispatcher import environment
from dispatcher.courier import DeliveryFailed
from tests.adapters.test_webhooks import receiving
from tests.rig import eventually


def test_trouble_and_recovery_reach_both_channels_once_through_a_crash(rig):
    with receiving() as receiver:
        rig.configure(f"""
            limits.stuck_after = 0.1
            [alerts]
            after = 0
            command = ["sh", "-c", 'echo "$BUS_ALERT $(cat)" >> heard']
            webhook = "http://127.0.0.1:{receiver.server_port}/hush"
            [bots.alice]
        """).serve()
        message = rig.person(messages.send, "alice", "hi")
        posts = [receiver.posts.get(timeout=60)]
        eventually(lambda: not rig.person(deliveries.deliveries))
        assert "firing  Work for alice is stuck (t1)" in rig.run("alerts").stdout
        rig.kill_daemon()
        rig.serve()
        rig.agent("alice")(messages.reply, message.id, "done")
        posts.append(receiver.posts.get(timeout=60))
        eventually(lambda: not rig.person(deliveries.deliveries))
        assert rig.run("alerts", "test").stdout.split()[1::2] == ["delivered"] * 2
        receiver.script = [404]
        assert "failed: 127.0.0.1 answered 404" in rig.run("alerts", "test", status=1).stdout

    assert [json.loads(body)["state"] for _, body in posts] == ["firing", "resolved"]
    headers, body = posts[0]
    signed = webhooks.default_secret(rig.home), headers["X-Crossbus-Timestamp"], body
    assert headers["X-Crossbus-Signature"] == webhooks.signature(*signed)
    assert (rig.home.path / "heard").read_text().splitlines()[:3] == [
        f"firing {json.loads(body)['text']}",
        "resolved Recovered: Work for alice is no longer stuck.",
        "test This is a test of Crossbus's alerts.",
    ]


def test_a_test_with_no_daemon_says_so(rig):
    rig.configure('alerts.command = "true"')
    assert "waits for a daemon" in rig.run("alerts", "test", status=1).stdout


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("command", "why"),
    [
        (["./missing", "hush"], "./missing could not be started: No such file or directory"),
        (["sh", "-c", "echo no route >&2; exit 3"], "sh exited with 3: no route"),
        (["sleep", "600"], "sleep ran for over 0.1 seconds"),
    ],
)
async def test_a_command_that_fails_says_why(rig, monkeypatch, command, why):
    monkeypatch.setattr(alerts, "TIMEOUT", 0.1 if "sleep" in command else 60)
    rig.configure(f"alerts.command = {json.dumps(command)}")
    (delivery,) = rig.person(alerting.send_test_alert).deliveries
    with pytest.raises(DeliveryFailed) as failure:
        await alerts._run_command(rig.store, delivery)
    assert str(failure.value) == why


def test_workers_get_no_secret_of_the_alerts(rig, monkeypatch):
    monkeypatch.setenv("BUS_ALERTS__WEBHOOK__URL", "https://hooks.example/hush")
    monkeypatch.setenv("BUS_ALERTS__WEBHOOK__SECRET_ENV", "KEY")
    monkeypatch.setenv("KEY", "hush")
    env = environment.inherited(rig.home, rig.store.settings)
    assert "hush" not in str(env)
    assert json.loads(env["BUS_ALERTS"])["webhook"]  # their own `Bus` must still queue alerts
