"""The plugin in the real Hermes, against the stand-in model."""

import json
import os
import subprocess
from contextlib import closing
from textwrap import dedent

import pytest

from adapters.hermes import installing
from bus.board import cards, listing
from bus.integrations import sessions
from bus.queue import waiting
from bus.work import messages
from tests.fakes import agents
from tests.fakes.model import BAD_REQUEST, HANG, calls
from tests.fakes.telegram import FORUM, Telegram
from tests.rig import eventually

SLOW = 150


@pytest.fixture
def env(rig, model, hermes_root, monkeypatch):
    """Hermes with the profiles `default` and `ops`, both on the bus."""
    env = agents.environment("hermes", home=hermes_root.parent, model=model)
    agents.hermes(hermes_root.parent, model.url, profile="ops")
    rig.configure("[bots.alice]\n")
    install(rig, hermes_root)
    for name in os.environ.keys() - {"HOME", "PATH", "TMPDIR", "CI"}:  # the rest may steer it
        monkeypatch.delenv(name)
    rig.env |= env
    return env


@pytest.fixture
def telegram():
    with closing(Telegram(chat_gap=0)) as server:
        yield server


def install(rig, hermes_root):
    installing.install(rig.home.path)
    # A busy test machine must not be taken for a hung bus.
    for loader in hermes_root.glob("**/crossbus/__init__.py"):
        patient = "    from adapters.hermes import call_queue\n"
        patient += f"    call_queue.TIMEOUT = call_queue.TIMEOUT_WITHOUT_DAEMON = {SLOW}\n    return plugin, "
        loader.write_text(loader.read_text().replace("    return plugin, ", patient))


def run(env, *command):
    return subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=SLOW
    )


def hermes_python():
    return (agents.TOOLS / "bin/hermes").resolve().with_name("python")


def test_a_session_gets_context_uses_a_tool_and_moves_its_card_with_no_daemon(rig, model, env):
    run(env, "hermes", "kanban", "create", "Sweep the yard")
    rig.person(cards.add, "Paint the shed")
    columns = []

    def script(request):
        columns.append(rig.show("t2").column)
        return calls("note", {"text": "Aboard"}, then=lambda _: "All done")

    model.script = script
    done = run(env, "hermes", "-p", "ops", "chat", "-Q", "-q", "Fix the login")
    assert "All done" in done.stdout, done.stderr
    assert '"Paint the shed": created' in model.requests[0].prompt
    assert '"Sweep the yard": created' in model.requests[0].prompt
    assert columns == ["In progress", "In progress"]
    card = rig.show("t2")
    assert (card.title, card.assignee, card.note) == ("Fix the login", "ops", "Aboard")
    assert (card.column, card.state, card.last_message) == ("Needs review", "idle", "All done")

    rig.person(cards.add, "Mend the gate")
    model.script = BAD_REQUEST
    run(env, "hermes", "-p", "ops", "chat", "-Q", "-q", "More", "--resume", card.thread)
    assert "Mend the gate" in (prompt := model.requests[-1].prompt)
    assert "Paint the shed" not in prompt
    assert "Sweep the yard" not in prompt
    assert (rig.show("t2").column, rig.show("t2").state) == ("Needs review", "failed")


def test_a_killed_session_leaves_in_progress(rig, model, env):
    model.script, quiet = HANG, subprocess.DEVNULL
    command = ["hermes", "chat", "-Q", "-q", "Think hard"]
    with subprocess.Popen(command, env=env, stdin=quiet, stdout=quiet, stderr=quiet) as hermes:
        try:
            model.wait_for()
            sessions.sweep(rig.store)
            assert rig.show("t1").column == "In progress"
        finally:
            hermes.kill()
    sessions.sweep(rig.store)
    assert (rig.show("t1").column, rig.show("t1").state) == ("Needs review", "failed")


def test_a_hermes_bot_delegates_to_a_claude_code_bot(rig, model, env, hermes_root):
    rig.env |= agents.environment("claude", home=hermes_root.parent, model=model)
    rig.home.config.write_text(rig.home.config.read_text() + "\n[bots.coder]\nagent = 'claude'\n")
    delegate = calls(
        "ask", {"to": "coder", "body": "Six times seven?"}, lambda got: json.loads(got)["response"]
    )
    model.script = lambda request: "Forty-two" if request.api == "anthropic" else delegate
    rig.serve()
    shed = rig.person(cards.add, "Paint the shed")
    sent = rig.agent("alice")(messages.send, "default", "Ask the coder")
    assert rig.person.block(waiting.wait, sent.id, SLOW).response == "Forty-two"
    first = model.requests[0]
    assert first.tools.count("bus_ask") == first.text.count("Paint the shed") == 1
    assert "from default" in model.wait_for(lambda request: request.api == "anthropic").prompt

    asked = rig.person(messages.history, "coder")[0]
    assert (asked.from_bot, asked.cause) == ("default", sent.id)
    shown = [card for column in rig.person(listing.board).columns for card in column.tasks]
    made = [(card.id, card.column, card.child_count) for card in shown if card.id != shed.id]
    assert made == [(sent.task, "Done", 1)]


def test_a_gateway_keeps_to_its_topics_and_answers_arrive_there(rig, env, hermes_root, telegram):
    rig.configure(f"[bots.echo]\ncommand = 'cat'\n[telegram]\napi_url = '{telegram.url}'\n")
    variables = f"TELEGRAM_BOT_TOKEN={telegram.account('ops').token}\n"
    variables += f"KANBAN_CONTEXT_TOPIC_MAP={FORUM}:8=default\n"
    agents.write(hermes_root / "profiles/ops/.env", variables)
    install(rig, hermes_root)
    rig.serve()
    script = dedent(f"""
        import asyncio
        from gateway.config import Platform
        from gateway.platforms.base import MessageEvent
        from gateway.run import GatewayRunner  # which loads the profile's .env
        from gateway.session import SessionSource
        from gateway.session_context import set_session_vars
        from hermes_cli import plugins as host
        from tools.registry import registry

        host.discover_plugins()
        for topic in "78":
            source = SessionSource(Platform.TELEGRAM, "{FORUM}", chat_type="group", thread_id=topic)
            answers = host.invoke_hook("pre_gateway_dispatch", event=MessageEvent("Hi", source=source))
            print([answer["action"] for answer in answers])
        set_session_vars(platform="telegram", chat_id="{FORUM}", thread_id="7")
        registry.dispatch("bus_send", dict(to="echo", body="By tool"))
        from plugins.kanban_context import crossbot_send
        print(crossbot_send("echo", "Hi", "By function"))
        print(asyncio.run(host.get_plugin_command_handler("kanban-status")("")))
    """)
    done = run(
        env | {"HERMES_HOME": str(hermes_root / "profiles/ops")}, hermes_python(), "-c", script
    )
    assert done.stdout.startswith("[]\n['skip']\n2\nCrossbus "), done.stderr
    eventually(lambda: len(telegram.sent) == 2)
    for posted, body in zip(telegram.sent, ("By tool", "By function"), strict=True):
        assert (posted.by, posted.chat, posted.topic) == ("ops", FORUM, 7)
        assert body in posted.text


def test_the_installer_finds_hermess_own_package(env, monkeypatch):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    found = run(env, hermes_python(), "-c", "import plugins; print(*plugins.__path__)")
    assert str(installing._hermes_package()) == found.stdout.strip()
