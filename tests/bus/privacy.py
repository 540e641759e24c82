"""A bus with chats, agents and a token, for tests of who reads what."""

from collections import defaultdict
from textwrap import dedent

from adapters.telegram import composing
from bus.base.actor import Actor, with_chat
from bus.base.states import Outcome
from bus.compat import hermes_plugin
from bus.core import current, deliveries, lookup
from bus.core.caller import Caller
from bus.integrations.chat import inbound
from bus.integrations.chat.addresses import Address, Origin
from bus.integrations.chat.outbound import Posted
from bus.integrations.chat.routing import Account, Person
from bus.queue import ready_queue, runs
from bus.work import messages, prompts

ANN, BEN, GROUP = 1234, 5678, -100
AGENTS = ("lead", "helper")
BOTS = (*AGENTS, "puller", "remote")
SETTINGS = f"""
    [telegram]
    allowed_users = [{ANN}, {BEN}]
    operator_chat = "{GROUP}"
    [bots.lead]
    agent = "claude"
    telegram.token_env = "LEAD_TOKEN"
    [bots.helper]
    agent = "hermes"
    telegram.token_env = "HELPER_TOKEN"
    [bots.puller]
    [bots.remote]
"""
ACCOUNT = Account(1, "lead_bot", ["lead"], receives=True)


class World:
    """Its agents remember their sessions, and answer with all that they have been told."""

    settings = dedent(SETTINGS)

    def __init__(self, rig):
        self.rig = rig.configure(SETTINGS)
        self._heard = defaultdict(str)

    def start(self, task_ref):
        """Start the task's next message. Gives a caller that is its worker."""

        def start(tx):
            task = lookup.task(tx, task_ref)
            message = ready_queue.next_message(tx, task)
            run = runs.start(tx, task, message, host=tx.home.host, agent="claude")
            return message, run, prompts.for_agent(tx, lookup.task(tx, task_ref), message)

        message, run, prompt = self.rig.system(start)
        worker = self.rig.agent(message.to_bot, run=run)
        self._heard[message.task_id, message.to_bot] += prompts.gather(self.rig.system, prompt)
        worker.message, worker.knows = message, self._heard[message.task_id, message.to_bot]
        return worker

    def finish(self, worker, text=None, outcome=Outcome.ANSWERED):
        result = runs.Result(outcome, text or worker.knows[-20_000:])
        self.rig.system(
            lambda tx: runs.finish(tx, current.run_by_token(tx, worker.actor.run), result)
        )

    def work_off(self):
        """Run all that is queued for the agents. Gives the workers."""
        workers = []
        for bot in AGENTS:
            while found := self.rig.system(ready_queue.take, bot, 1, self.rig.home.host):
                workers.append(self.start(lookup.task_ref(found[0].id)))
                self.finish(workers[-1])
        return workers

    def in_telegram(self, chat, act, *args):
        person = Person(chat if chat > 0 else BEN, "Someone")
        incoming = inbound.Incoming("", ACCOUNT, Origin(Address(chat), 1, "lead"), person, "")
        return Caller(self.rig.store, person.actor(chat))(act, incoming, *args)

    def write(self, chat, bot, text):
        def hand_over(tx, incoming):
            meant = inbound.Intent([bot], Posted())
            inbound.submit(tx, incoming._replace(text=text, body=text), meant, {})

        self.in_telegram(chat, hand_over)
        return self.rig.person(messages.history, limit=1)[0].task

    def posts(self):
        """The text that each chat is owed."""
        texts = defaultdict(str)
        for owed in self.rig.person(deliveries.deliveries, all=True, limit=10_000):
            texts[owed.payload["chat"]] += str(self.rig.system(composing.compose, owed, ACCOUNT))
        return texts

    def everything(self, table):
        return self.rig.system(lambda tx: tx.all(table.select()))


def hermes_session(rig, bot, chat, **variables):
    variables = {
        "HERMES_SESSION_PLATFORM": "telegram",
        "HERMES_SESSION_CHAT_ID": str(chat),
    } | variables
    actor = with_chat(Actor(bot, thread=f"{bot} in {chat}"), variables.get)
    session = Caller(rig.store, actor)
    session(hermes_plugin.plugin_turn, actor.thread, {}, {}, {"title": "On Telegram"})
    return session
