import json

import pytest
from click.testing import CliRunner

from adapters.cli.root import cli
from adapters.client import Client
from bus.errors import NotFound


@pytest.fixture
def bus(rig, monkeypatch):
    """Runs a command line in this process, on the rig's store."""
    monkeypatch.setattr(Client, "store", lambda _: rig.store)
    rig.configure("[bots.coder]")

    def run(line, **options):
        result = CliRunner().invoke(cli, line, catch_exceptions=False, **options)
        assert result.exit_code == 0, result.output
        return result

    return run


def test_a_card_from_add_to_done(bus):
    assert bus("add 'Fix the login' --body -", input="It loops.\r\n").stdout == "t1\n"
    assert bus("move 'in progress' t1 --note 'Halfway there'").stdout == "t1 is in In progress.\n"
    bus("rename 'Fix the logout' T1")
    shown = bus("board").stdout
    assert shown.index("In progress") < shown.index("Fix the logout") < shown.index("Halfway there")

    asked = bus("move done t1", env={"BUS_BOT": "coder"})
    assert asked.stdout == "t1 is in Needs review.\n"
    assert "Only a person" in asked.stderr
    card = json.loads(bus("move done t1 --json").stdout)
    assert (card["column"], card["state"], card["runs"]) == ("Done", "done", [])
    bus("remove t1")
    assert "Fix the" not in bus("board").stdout


def test_columns_are_added_renamed_moved_and_deleted(bus):
    bus("columns add Later")
    bus("columns rename todo Inbox")
    bus("columns move later 1")
    bus("columns delete review")
    found = json.loads(bus("columns --json add Check --role REVIEW").stdout)
    assert [one["name"] for one in found] == ["Later", "Inbox", "In progress", "Check", "Done"]
    assert bus("columns").stdout.splitlines()[1].split() == ["1", "Inbox", "todo"]


def test_a_board_named_before_the_subcommand_is_used(bus):
    bus("columns add Later")
    with pytest.raises(NotFound, match="no board 'nowhere'"):
        bus("columns --board nowhere delete later")


def test_thread_events_make_a_card_with_children(bus):
    assert bus("thread Started abc --title Parent").stdout == "t1\n"
    bus("thread started def --title Child --parent abc --message Hello")
    view = json.loads(bus("board --json").stdout)
    (card,) = next(column["tasks"] for column in view["columns"] if column["role"] == "doing")
    assert (card["title"], card["children"][0]["last_message"]) == ("Parent", "Hello")
    assert "└ t2" in bus("board").stdout


def test_an_agent_cannot_archive_a_thread(bus):
    bus("thread started abc")
    assert "Only a person" in bus("thread archived abc", env={"CLAUDECODE": "1"}).stderr


def test_a_long_column_says_what_it_leaves_out(bus):
    for title in ("One", "Two", "Three"):
        bus(f"add {title}")
    assert "and 2 more" in bus("board --limit 1").stdout


def test_control_characters_in_a_title_are_escaped(bus):
    bus("add '\x1b[2JThree'")
    assert "\\x1b[2JThree" in bus("board").stdout


def test_a_worker_that_notes_and_moves_its_own_card_causes_no_new_run(rig):
    script = "bus note Working && bus move todo && bus move doing && bus move done && echo Fixed"
    rig.configure(f'[bots.coder]\ncommand = ["sh", "-c", "{script} >&2"]\n').serve()
    id = rig.run("add", "Fix it", "--bot", "coder").stdout.strip()
    rig.run("wait", id)
    # The bot has one slot, so a run that the first had caused would come before this one.
    rig.run("ask", "coder", "Another")
    card = rig.show(id)
    assert (card.column, card.note) == ("Needs review", "Working")
    assert (len(card.messages), [run.outcome for run in card.runs]) == (1, ["answered"])
