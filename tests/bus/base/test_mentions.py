import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus.base.mentions import addressees, mentioned, owner

HANDLES = {"alpha": "@Alpha_bot", "beta": "beta_bot"}


@pytest.mark.parametrize(
    ("text", "bots"),
    [
        ("@BETA_BOT, then (@alpha_bot) and @beta_bot.", ["beta", "alpha"]),
        ("/review@alpha_bot this", ["alpha"]),
        ("你好@alpha_bot你好", ["alpha"]),
        ("@alpha_bot2 @alpha @alpha_bot_", []),
        ("me@alpha_bot.example https://example.com/@alpha_bot alpha_bot", []),
    ],
)
def test_only_whole_handles_are_mentions(text, bots):
    assert mentioned(text, HANDLES) == bots


@given(st.text("aZ9_", min_size=1, max_size=8))
def test_a_longer_handle_is_someone_elses(more):
    assert mentioned(f"@alpha_bot{more} @{more}beta_bot", HANDLES) == []


def test_mentions_come_before_the_bot_replied_to_and_that_before_the_owner():
    assert addressees("@alpha_bot", HANDLES, replied_to="beta", topic_owner="gamma") == ["alpha"]
    assert addressees("hi", HANDLES, replied_to="beta", topic_owner="gamma") == ["beta"]
    assert addressees("hi", HANDLES, topic_owner="gamma") == ["gamma"]
    assert addressees("hi", HANDLES) == []


def test_a_chats_owner_has_the_topics_that_have_none():
    topics = {"-1": "alpha", "-1:7": "beta", "-2:1": "gamma"}
    places = (-1, 7), (-1, 8), (-1, None), (-2, None), (-2, 7)
    assert [owner(topics, *place) for place in places] == ["beta", "alpha", "alpha", "gamma", None]
