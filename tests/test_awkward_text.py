"""Text that is easy to trip over, in each parser that meets it."""

import pytest

from adapters.markdown.task_file import TaskFile, tidy
from adapters.web import markdown
from bus import settings
from bus.admin import status
from bus.board import compose, listing, questions
from bus.compat import hermes_plugin
from bus.core import current, lookup
from bus.errors import ConfigError, Invalid, Refused
from bus.settings import editing
from bus.staged import gates
from bus.work import messages


def test_any_white_space_around_an_id_is_ignored(rig):
    sent = rig.configure("[bots.ada]").person(messages.send, "ada", "Hello")
    padded = f"\x1f{sent.id}"
    assert rig.person(lookup.message, padded).id == sent.id
    assert rig.person(current.run_by_token, f"{padded}-secret") is None
    assert rig.person(listing.board, search=f"t{padded}") == rig.person(listing.board, search="t 1")


def test_a_very_long_run_of_backticks_opens_no_fence():
    line = "`" * 2_000_000 + " `"  # backtracking over it would take hours
    assert gates.sections(f"{line}\n## Scope\nAll") == [("Scope", "All")]
    assert tidy(line) == line


def test_tables_that_would_be_padded_vastly_are_shown_as_written():
    table = "|a" * 100 + "\n" + "|-" * 100 + "\n" + "a\n" * 100 + "\n"
    assert "<table" in markdown.render(table)
    assert "<table" not in markdown.render(table * 3)


def test_a_date_off_the_calendar_is_no_date_of_creation():
    assert TaskFile("---\ntitle: A\ncreated: 9999-12-31T23:59-23:59\n---\n").created_at is None


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("limits.max_hops", "9" * 5000),
        ("limits.max_hops", "[" * 5000),
        ("bots.ada.description", "\udcff"),
        ("boards.app.path", "~no-such-user/app"),
    ],
    ids=["digits", "brackets", "bytes", "home"],
)
def test_a_value_that_cannot_be_set_is_refused_and_changes_nothing(rig, key, text):
    before = settings.read(rig.configure("[bots.ada]\n").home)
    with pytest.raises(ConfigError):
        editing.set_from_text(rig.home, key, text)
    assert settings.read(rig.home) == before


def test_a_command_in_no_users_home_does_not_stop_the_report(rig):
    rig.configure('[bots.ada]\ncommand = ["~no-such-user/work"]')
    assert rig.person(status.status).checks


def test_a_mark_that_is_not_unicode_is_refused_and_not_kept(rig):
    with pytest.raises(Invalid, match="Unicode"):
        rig.person(hermes_plugin.plugin_turn, "talk", {}, {"\ud800": 1})
    assert rig.person(hermes_plugin.plugin_turn, "talk", {}, {}).marks == {}


def test_a_persons_own_card_with_no_message_has_nobody_to_write_to(rig):
    rig.person(hermes_plugin.plugin_turn, "talk", {}, {}, {"branch": "main"})
    with pytest.raises(Refused, match="Nobody is working"):
        rig.person(compose.respond, "talk", "Hello")


def test_what_is_stored_as_json_must_be_unicode_too(rig):
    ada = rig.configure("[bots.ada]").agent("ada")
    with pytest.raises(Invalid, match="Unicode"):
        ada(questions.question, "Which?", ["\ud800"])
    with pytest.raises(Invalid, match="Unicode"):
        ada(messages.send, "ada", "Hello", origin={"chat": 1, "heard_by": "\ud800"})
    assert rig.person(questions.decisions) == []
    assert (
        ada(questions.question, "Which?", ["é"]).id == ada(questions.question, "Which?", ["é"]).id
    )
