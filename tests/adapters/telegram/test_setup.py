import pytest

from adapters.telegram import service
from bus.errors import ConfigError
from bus.settings import parse
from tests.rig import eventually

TOKEN = "123456:" + "A" * 35


def diagnosed(chat):
    return {check.name: (check.ok, check.detail) for check in service.diagnose(chat.rig.store)}


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (f'bots.a.telegram.token_env = "{TOKEN}"', "not the token itself"),
        (f'bots.a.telegram.token = "{TOKEN}"', "unknown key 'token'"),
        ("bots.a.telegram = {}", "set token_env or token_file"),
        ('telegram.operator_chat = "@my_group"', "is not CHAT or CHAT:TOPIC"),
        ('telegram.topics = { "-1:x" = "a" }', "is not CHAT or CHAT:TOPIC"),
        ('telegram.allowed_users = ["@ann"]', "valid integer"),
    ],
)
def test_a_wrong_setting_is_explained_without_showing_a_token(settings, words):
    with pytest.raises(ConfigError, match=words) as raised:
        parse(settings)
    assert TOKEN not in str(raised.value)


def test_ids_may_be_written_as_people_write_them():
    rules = parse(
        '[telegram]\nallowed_users = "12"\noperator_chat = -100\ntopics = { " -1: 07" = "@Alpha" }'
    ).telegram
    assert (rules.allowed_users, rules.operator_chat) == ([12], "-100")
    assert rules.topics == {"-1:7": "alpha"}


@pytest.mark.parametrize(
    ("content", "variable"),
    [
        ("{}", ""),
        ("\ufeff {}\r\n\r\n", ""),
        ('\ufeffexport BOT="{}" # ours\r\nOTHER=1', 'telegram.token_env = "BOT"'),
    ],
)
def test_a_token_file_is_read_however_it_was_saved(chat, telegram, content, variable):
    chat.configure(alpha=f'telegram.token_file = "secret"\n{variable}')
    (chat.rig.home.path / "secret").write_text(content.format(telegram.account("alpha").token))
    assert diagnosed(chat) == {"telegram alpha": (True, "@alpha_bot")}


def test_doctor_names_what_is_wrong_with_each_token(chat, telegram, monkeypatch):
    bots = dict.fromkeys(["private", "hooked", "revoked", "unset", "garbled"], "")
    chat.configure(**bots)
    telegram.accounts["private"].privacy = True
    telegram.accounts["hooked"].webhook = "https://elsewhere.example"
    monkeypatch.setenv("REVOKED_TOKEN", TOKEN)
    monkeypatch.delenv("UNSET_TOKEN")
    monkeypatch.setenv("GARBLED_TOKEN", f"Your token is {TOKEN}")
    found = diagnosed(chat)
    for name, ok, words in [
        ("telegram private", True, "privacy mode is on"),
        ("telegram hooked", False, "has a webhook"),
        ("telegram revoked", False, "@BotFather"),
        ("telegram unset", False, "UNSET_TOKEN is not set"),
        ("telegram garbled", False, "a token alone"),
        ("telegram", False, "'alpha', which is no bot"),
    ]:
        assert found[name][0] is ok
        assert words in found[name][1]
    assert TOKEN not in str(found)
    assert not telegram.called("getUpdates")


def test_a_bad_token_stops_no_other_bot_and_a_mended_file_is_noticed(chat, telegram, monkeypatch):
    monkeypatch.setattr(service, "TOKEN_CHECK_INTERVAL", 0.05)
    chat.configure(alpha="", beta='telegram.token_file = "secret"')
    (file := chat.rig.home.path / "secret").write_text(TOKEN)
    assert not chat.start().host.health["telegram beta"][0]
    assert len(chat.hears("/help")) == 1
    file.write_text(telegram.account("beta").token)
    eventually(lambda: chat.host.health["telegram beta"] == (True, "@beta_bot"))


def test_doctor_warns_of_privacy_mode_wherever_the_bus_depends_on_mentions(chat, telegram):
    hermes = 'agent = "hermes"'
    chat.configure(alpha=hermes, beta=hermes, sender="telegram.receive = false")
    telegram.accounts["beta"].privacy = telegram.accounts["sender"].privacy = True
    found = diagnosed(chat)
    assert found["telegram alpha"] == (True, "@alpha_bot, through its Hermes gateway")
    assert "privacy mode is on" in found["telegram beta"][1]
    assert found["telegram sender"] == (True, "@sender_bot, only sends")
