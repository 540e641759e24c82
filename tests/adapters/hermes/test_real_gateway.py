"""One real gateway that serves two profiles, on Telegram and on IRC."""

import json
import shlex
import sys
from contextlib import closing
from pathlib import Path

from bus.board import questions
from bus.integrations.waking import MARK
from bus.work import messages
from tests.fakes.gateway import Gateways
from tests.fakes.irc import CHANNEL, Irc
from tests.fakes.model import calls
from tests.fakes.telegram import ANN, EVE, FORUM, Telegram
from tests.rig import eventually

BUS = shlex.quote(str(Path(sys.executable).with_name("bus")))


def test_each_profile_keeps_its_name_and_people_and_any_platform_gets_its_answer(rig, model):
    def saw(result):
        output = json.loads(result)["output"]
        *history, bot, chat = output.split()
        return f"Saw {'Rome' if 'Rome' in history else 'no secret'} as {bot} in {chat}"

    def script(request):
        if "Use the terminal" in request.prompt:
            command = f"{BUS} history && printenv CROSSBOT_BOT_NAME HERMES_SESSION_CHAT_ID"
            return calls("terminal", {"command": command}, saw)
        if MARK in request.prompt:
            return "It is Paris" if "Paris" in request.prompt else "I was not told"
        ask = {"to": "clerk", "body": "The capital?"}
        return calls("send", ask, lambda got: f"Sent {json.loads(got)['id']}")

    model.script = script
    with (
        closing(Telegram()) as telegram,
        closing(Irc()) as irc,
        Gateways(rig, model, telegram) as gateways,
    ):
        rules = f"api_url = '{telegram.url}'\noperator_chat = '{FORUM}'\nmirror = false"
        rig.configure(f"[telegram]\n{rules}\n[bots.clerk]\n")
        variables = f"IRC_SERVER=127.0.0.1\nIRC_PORT={irc.port}\nIRC_CHANNEL='{CHANNEL}'\n"
        variables += "IRC_USE_TLS=false\nIRC_NICKNAME=front\nIRC_ALLOWED_USERS=ann\n"
        variables += f"CROSSBOT_BOT_NAME=front\nTELEGRAM_ALLOWED_USERS={ANN},{EVE}"
        gateways.add_profile("default", variables, multiplex_profiles=True)
        gateways.add_profile("ops", f"TELEGRAM_ALLOWED_USERS={EVE}")
        gateways.install()
        rig.serve()
        gateways.start("default")

        eventually(lambda: irc.member)
        irc.say("front: ask the clerk")
        eventually(lambda: "Sent 1" in irc.heard)
        rig.agent("clerk")(messages.reply, 1, "Paris")
        eventually(lambda: "It is Paris" in irc.heard)

        telegram.say("Ask the clerk", to="ops", user=EVE)
        eventually(lambda: any(post.text == "Sent 2" for post in telegram.sent))
        rig.agent("clerk")(messages.reply, 2, "Rome")
        answer = eventually(lambda: [post for post in telegram.sent if "Rome" in post.text])[0]
        telegram.say("Are you sure?", to="ops", user=EVE, replying=answer)
        eventually(lambda: rig.person(messages.inbox, "clerk"))

        # The sessions share one terminal, which a private chat is the first to use.
        telegram.say("Use the terminal", to="ops", user=EVE)
        seen = eventually(lambda: [post.text for post in telegram.sent if "Saw" in post.text])
        irc.say("front: Use the terminal")
        seen += eventually(lambda: [line for line in irc.heard if "Saw" in line])
        assert seen == [f"Saw Rome as ops in {EVE}", f"Saw no secret as front in {CHANNEL}"]

        irc.say("front: ask again")
        eventually(lambda: "Sent 4" in irc.heard)
        irc.say("front: /stop")
        telegram.say("Ask again", to="ops", user=EVE)
        eventually(lambda: any(post.text == "Sent 5" for post in telegram.sent))
        telegram.say("/stop", to="ops", user=EVE)
        rig.until(lambda: [one.id for one in rig.person(messages.inbox, "clerk")] == [3])

        rig.agent("ops")(questions.question, "Go on?", ["Yes"])
        question = eventually(lambda: [post for post in telegram.sent if post.buttons])[0]
        telegram.tap(question, "Yes", ANN)
        telegram.tap(question, "Yes", EVE)
        eventually(lambda: len(telegram.toasts) == 2)
        assert telegram.toasts == ["This bot does not serve you.", "Decided: Yes"]

    sent = sorted(rig.person(messages.history), key=lambda one: one.id)
    assert [one.from_bot for one in sent] == ["front", "ops", "tg-eve", "front", "ops"]
    assert sent[2].task == sent[1].task
    assert irc.heard.count("It is Paris") == 1
