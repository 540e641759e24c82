import pytest

from bus.app import open_store
from bus.base.home import Home
from bus.core.hosts import DUTIES
from tests.rig import eventually

pytestmark = pytest.mark.postgres_only


@pytest.fixture
def hosts(chat):
    """Two more homes of the same bus. Each is given the tokens of the bots that are named."""
    files = {bot: f'telegram.token_file = "{bot}"' for bot in ("alpha", "beta")}
    chat.configure("[dispatcher]\nsilent_after = 3", **files)
    stores = []

    def start(*bots):
        (home := Home(chat.rig.folder / f"host{len(stores)}")).make()
        home.config.write_text(chat.rig.home.config.read_text())
        for bot in bots:
            (home.path / bot).write_text(chat.telegram.account(bot).token)
        stores.append(open_store(home))
        chat.start(stores[-1])
        return home.host

    yield start
    chat.stop()
    for store in stores:
        store.close()


def duties(chat):
    return list(chat.rig.system(DUTIES.all).values())


def test_a_token_has_one_poller_and_sender_and_another_host_takes_over(chat, telegram, hosts):
    first = hosts("alpha")
    eventually(lambda: duties(chat) == [first])
    second = hosts("alpha")
    assert len(chat.hears("/help")) == 1
    chat.running[0].cancel()
    assert len(chat.hears("/help")) == 1
    assert (duties(chat), telegram.refusals) == ([second], [])


def test_a_host_takes_only_the_duties_whose_token_it_has(chat, telegram, hosts):
    first = hosts("alpha")
    telegram.account("beta")
    chat.hears("/help")
    assert duties(chat) == [first]
    second = hosts("beta")
    telegram.say("@alpha_bot @beta_bot hi")
    chat.answer("alpha", "a"), chat.answer("beta", "b")
    assert {(post.by, post.text) for post in chat.settle()[1:]} == {("alpha", "a"), ("beta", "b")}
    assert sorted(duties(chat)) == sorted([first, second])
