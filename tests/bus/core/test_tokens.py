"""What a bot's token is, and how far it reaches."""

import pytest

from bus import app
from bus.base.actor import Actor
from bus.base.operation import SPECS, Who
from bus.board import cards, questions, threads
from bus.core import file_store, tokens
from bus.core.caller import Caller
from bus.core.invoke import invoke
from bus.errors import BusError, Forbidden, NotFound, Refused, Stale
from bus.store.models import TOKEN, metadata
from bus.work import leases, messages

BOTS = "[bots.remote]\n[bots.alice]\n[bots.bob]\n[boards.private-board]\n"
OPEN_TO_TOKENS = {
    name for name, function in app.operations().items() if SPECS[function].who is Who.BOTS
}


@pytest.fixture
def remote(rig):
    secret = rig.configure(BOTS).person(tokens.issue_token, "remote").token
    return Caller(rig.store, rig.system(tokens.bearer, secret))


def rows(rig):
    return rig.system(lambda tx: [set(tx.all(table.select())) for table in metadata.sorted_tables])


def test_a_token_makes_its_bearer_that_bot(rig):
    issued = rig.configure(BOTS).person(tokens.issue_token, "@Alice")
    assert rig.system(tokens.bearer, issued.token) == Actor("alice", confined=True, token=issued.id)


def test_a_token_is_shown_once_and_stored_hashed(rig):
    secret = rig.configure(BOTS).person(tokens.issue_token, "alice").token
    assert [token.token for token in rig.person(tokens.tokens)] == [None]
    assert secret[4:] not in str(rows(rig))
    assert not rig.system(tokens.bearer, rig.system(lambda tx: tx.get(TOKEN, 1).digest))


def test_tokens_are_revoked_by_number_or_by_bot(rig):
    person = rig.configure(BOTS).person
    first, second, third = (person(tokens.issue_token, bot) for bot in ("alice", "bob", "bob"))
    person(tokens.revoke_token, first.id)
    assert [token.id for token in person(tokens.revoke_token, "Bob")] == [second.id, third.id]
    assert not any(rig.system(tokens.bearer, one.token) for one in (first, second, third))
    with pytest.raises(NotFound):
        person(tokens.revoke_token, first.id)


def test_a_token_is_only_for_a_bot_in_the_settings(rig):
    person = rig.configure(BOTS).person
    with pytest.raises(Refused, match="operator is a person"):
        person(tokens.issue_token, "operator")
    with pytest.raises(NotFound, match="Did you mean 'alice'"):
        person(tokens.issue_token, "alise")
    secret = person(tokens.issue_token, "alice").token
    assert rig.configure("[bots.bob]").system(tokens.bearer, secret) is None


def test_what_is_not_a_bots_to_do_is_refused_before_it_starts(remote):
    for name, function in app.operations().items():
        if name not in OPEN_TO_TOKENS:
            with pytest.raises(Forbidden):
                (remote.block if SPECS[function].procedure else remote)(function)


REFS = [1, "t1", "t2", "theirs"]
OWN_CALLS = {
    "peers": {},
    "costs": {"by": "board"},
    "search": {"query": "private"},
    "own_search": {"query": "private"},
    "own_status": {},
    "own_board": {},
    "claim": {},
    "claim_batch": {},
    "await_work": {"timeout": 0},
    "whoami": {},
    "own_folders": {},
    "check_files": {"sizes": [["a", 1]]},
    "news": {"session": "s", "board": "private-board"},
    "question": {"text": "private?"},
    "review": {"plan": "private?"},
}


def refused_calls(folder, run, file):
    """By operation: arguments that reach for another bot's work."""
    return {
        **{
            key: [{"id": id} for id in REFS]
            for key in ["show", "cancel", "retry", "decision", "own_card", "own_message", "files"]
        },
        "trace": [{"id": id} for id in REFS],
        **dict.fromkeys(["inbox", "history", "context"], ({"bot": "bob"},)),
        **{key: [{"id": id, "text": "x"} for id in REFS] for key in ["note", "reply", "tell"]},
        **dict.fromkeys(["wait", "await_decision"], ({"id": 1, "timeout": 0},)),
        **{
            key: [{"ids": [id]} for id in REFS]
            for key in ["wait_many", "still_awaited", "own_messages"]
        },
        "file": [{"id": file}],
        "rename": [{"id": id, "title": "x"} for id in REFS],
        "move": [{"id": "t1", "column": "todo"}, {"id": "mine", "column": "todo", "below": "t1"}],
        "send": [
            {"to": "bob", "body": "x"} | more
            for more in (
                {"task": "t1"},
                {"after": ["t1"]},
                {"board": str(folder)},
                {"board": "unknown"},
                {"files": [file]},
                {"origin": {"chat": 1}},
            )
        ],
        "send_many": [{"messages": [{"to": "bob", "body": "x", "task": "t1"}]}],
        "thread": [
            {"event": "deleted", "id": "theirs"},
            {"event": "created", "id": "new", "source": "bb"},
            *({"event": "idle", "id": "mine", "parent": ref} for ref in ("theirs", "t1", "t2")),
        ],
        "session_event": [
            {"event": event, "id": "theirs", "host": "claude", "at": 2e9}
            for event in ("prompted", "compacted", "killed")
        ],
        "next_wake": [{"id": "theirs"}],
        "renew": [{"run": run}],
        "time_out": [{"run": run}],
        "fail": [{"run": run, "error": "x"}],
        "verdict": [{"result": "pass"}],
        "propose": [{"title": "private"}],
    }


@pytest.fixture
def others_run(rig, remote):
    """Fill the bus with other bots' work, and return the token of a run of theirs."""
    files = [file_store.store(rig.agent("alice"), "private", [b"private"]).id]
    rig.agent("alice")(messages.send, "bob", "private", board="private-board", files=files)
    (claim,), _ = rig.agent("bob")(leases.take, 1)
    rig.agent("bob")(questions.question, "private?")
    for id in ("theirs", "t1"):
        rig.person(threads.thread, "started", id, title="private")
    rig.person(messages.send, "alice", "private")
    remote(threads.thread, "started", "mine")
    return claim.run


def test_every_operation_open_to_tokens_has_a_case():
    assert refused_calls("", "", "").keys() | OWN_CALLS.keys() == OPEN_TO_TOKENS


def test_no_operation_reads_or_changes_what_is_other_bots(rig, remote, others_run):
    before, got_through = rows(rig), []
    (file,) = rig.show("t1").messages[0].files
    for name, cases in refused_calls(rig.folder, others_run, file.id).items():
        for args in cases:
            try:
                got_through.append((name, args, invoke(remote, app.operation_named(name), args)))
            except (NotFound, Forbidden, Stale) as refusal:
                if "private" in str(refusal):
                    got_through.append((name, args, refusal))
    assert got_through == []
    assert rows(rig) == before


def test_operations_on_a_tokens_own_work_show_nothing_of_other_bots(remote, others_run):
    for name, args in OWN_CALLS.items():
        result = invoke(remote, app.operation_named(name), args)
        if "private?" in args.values():
            assert result["asker"] == "remote"
        else:
            assert "private" not in str(result)


def test_a_shared_card_shows_only_the_bots_own_part(rig, remote):
    task = remote(messages.send, "bob", "mine").task
    rig.person(messages.send, "bob", "private", task=task)
    rig.agent("bob")(leases.take, 1)
    rig.agent("bob")(questions.question, "private?")
    card = remote(cards.show, task)
    assert [message.body for message in card.messages] == ["mine"]
    assert "private" not in str(card)
    with pytest.raises(BusError):
        remote(messages.reply, 1, "answering itself")


def test_a_message_on_someones_thread_does_not_hand_the_thread_over(rig, remote):
    rig.person(threads.thread, "started", "theirs")
    rig.person(messages.send, "remote", "look", task="theirs")
    with pytest.raises(Forbidden):
        remote(threads.thread, "deleted", "theirs")


def test_a_token_cannot_mark_its_own_card_done(remote):
    remote(threads.thread, "started", "mine")
    assert remote(cards.move, "done", "mine").role == "review"
    assert remote(threads.thread, "archived", "mine").role == "review"
