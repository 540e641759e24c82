import pytest
from anyio.from_thread import start_blocking_portal

from adapters.telegram import grouping, pacing, progress, receiving, service
from bus.core import deliveries
from bus.core.caller import Caller
from bus.work import messages
from tests.fakes.telegram import ANN, FORUM, Telegram
from tests.rig import eventually

GAP = 0.02  # in place of a second between messages, on both sides


class Host:
    """As much of a daemon as the service needs, so that most tests start none."""

    def __init__(self, store):
        self.store, self.caller, self.health = store, Caller(store), {}
        self.web_address = "https://bus.example/"

    async def started(self, name):
        await self.report(name, True, "running")

    async def report(self, name, ok, detail):
        self.health[name] = ok, detail


class Chat:
    """A bus whose bots, alpha and beta, are in Telegram. The test plays their part."""

    def __init__(self, rig, telegram, monkeypatch, portal):
        self.rig, self.telegram, self.running = rig, telegram, []
        self._monkeypatch, self._portal, self._live = monkeypatch, portal, set()

    def configure(self, rules="", **bots):
        """`rules` go in [telegram]. A bot has a token of its own unless its lines speak of one."""
        lines = [f'[telegram]\napi_url = "{self.telegram.url}"\nallowed_users = [{ANN}]', rules]
        if "topics =" not in rules:
            lines.insert(1, f'topics = {{ "{FORUM}:7" = "alpha" }}')
        for name, own in (bots or {"alpha": "", "beta": ""}).items():
            lines += [f"[bots.{name}]", own]
            if "token" not in own or f"{name.upper()}_TOKEN" in own:
                self._monkeypatch.setenv(f"{name.upper()}_TOKEN", self.telegram.account(name).token)
            if "token" not in own:
                lines.append(f'telegram.token_env = "{name.upper()}_TOKEN"')
        self.rig.configure("\n".join([*lines, "[deliveries]\nretry_delay = 0.01\n"]))
        return self

    def start(self, store=None):
        self.host = host = Host(store or self.rig.store)
        self.running.append(self._portal.start_task_soon(self._serve, host))
        bots = [name for name, bot in host.store.settings.bots.items() if bot.telegram]
        eventually(lambda: all(f"telegram {bot}" in host.health for bot in bots))
        for account in self.telegram.accounts.values():
            if (True, f"@{account.username}") in list(host.health.values()):
                eventually(lambda account=account: account.menu)  # set as its polling starts
        return self

    def stop(self):
        """Raises whatever ended a service before now."""
        failed = [future for future in self.running if not future.cancel()]
        eventually(lambda: not self._live)
        for future in failed:
            future.result()

    async def _serve(self, host):
        self._live.add(host)
        try:
            await service.run(host)
        finally:
            self._live.discard(host)

    def inbox(self, bot):
        return self.rig.person(messages.inbox, bot)

    def asked(self, bot):
        return eventually(lambda: self.inbox(bot))[0]

    def answer(self, bot, text):
        return self.rig.agent(bot)(messages.reply, self.asked(bot).id, text)

    def settle(self):
        """What the bots have posted, once every update is confirmed and nothing more is owed."""
        polled = [account for account in self.telegram.accounts.values() if account.menu]
        eventually(lambda: not any(account.updates for account in polled))
        eventually(lambda: all(one.status == "dead" for one in self.owed()))
        return self.telegram.sent

    def hears(self, *args, **options):
        """Say something, and give what the bots post because of it."""
        before = len(self.settle())
        self.telegram.say(*args, **options)
        return self.settle()[before:]

    def owed(self, **options):
        return self.rig.person(deliveries.deliveries, **options)


@pytest.fixture
def telegram():
    telegram = Telegram(chat_gap=GAP)
    yield telegram
    telegram.close()


@pytest.fixture
def chat(rig, telegram, monkeypatch):
    monkeypatch.setattr(pacing, "CHAT_GAP", GAP)
    monkeypatch.setattr(pacing, "TOKEN_GAP", 0)
    monkeypatch.setattr(pacing, "PROGRESS_GAP", GAP)
    monkeypatch.setattr(progress, "TICK", GAP)
    monkeypatch.setattr(receiving, "REPOLL", GAP)
    monkeypatch.setattr(grouping, "WAIT", 0.2)
    monkeypatch.setenv("PTB_TIMEDELTA", "1")  # or a 429 raises a deprecation warning
    with start_blocking_portal() as portal:
        chat = Chat(rig, telegram, monkeypatch, portal)
        yield chat
        chat.stop()
