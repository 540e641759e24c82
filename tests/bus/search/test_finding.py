"""Search gives the same results however far the index has got."""

from random import Random

import pytest

from adapters.client import Client
from adapters.mcp.tools import Tools
from bus.admin import maintenance, restoring
from bus.app import open_store
from bus.base.actor import Actor
from bus.board import cards, listing, questions, searching, threads
from bus.core import boards, tokens
from bus.core.caller import Caller
from bus.errors import Invalid
from bus.queue.outbox import Draft
from bus.search import documents, finding, index, terms
from bus.store import fulltext
from bus.store.fulltext import Term
from bus.store.models import SEARCH_ENTRY
from bus.work import leases, messages
from tests.bus.privacy import ANN, GROUP, World


@pytest.fixture
def rig(rig):
    return rig.configure("[bots.ada]\n[bots.bob]\n")


def catch_up(rig):
    list(index.catch_up(rig.store))


def found(caller, typed, **options):
    return [(hit.task, hit.message) for hit in caller.block(finding.search, typed, **options)]


def on_board(caller, typed, **options):
    columns = caller(listing.board, "*", typed, **options).columns
    return [card.id for column in columns for card in column.tasks]


def both_ways(rig, look):
    before = look()
    catch_up(rig)
    assert look() == before
    return before


def answer(rig, text):
    claim = rig.agent("ada").block(leases.claim)
    rig.agent("ada")(messages.reply, claim.id, text)


def indexed(rig, word):
    return rig.system(fulltext.entries, [[[Term(word)]]], fulltext.NEWEST, 10)


def test_messages_answers_titles_and_notes_are_found(rig):
    rig.person(messages.send, "ada", "Why is the café closed?", "Opening hours")
    answer(rig, "请检查数据库连接, then the rate limit.")
    rig.person(cards.add, "Paint the shed", "In ochre")
    rig.person(cards.note, "Waiting for brushes", "t2")
    message, card = [("t1", 1)], [("t2", None)]
    expected = {
        "CLOSED cafe": message,
        "hours limit": message,
        "数据库": message,
        '"rate limit"': message,
        '"limit rate"': [],
        "shed brushes ochre": card,
        "brush": card,
        '"brush"': [],
        "the": card + message,
        "ada": [],
        "?!": [],
    }
    assert both_ways(rig, lambda: {one: found(rig.person, one) for one in expected}) == expected
    (hit,) = rig.person.block(finding.search, "LIMIT")
    assert (hit.title, hit.to_bot) == ("Opening hours", "ada")
    assert [hit.excerpt[start:end] for start, end in hit.marks] == ["limit"]
    with pytest.raises(Invalid, match="which words"):
        found(rig.person, " ")


def test_a_change_after_indexing_is_found_at_once_and_the_old_text_is_not(rig):
    rig.person(messages.send, "ada", "Request")
    rig.person(cards.add, "Walrus")
    catch_up(rig)
    answer(rig, "Penguin")
    rig.person(cards.rename, "Otter", "t2")

    def look():
        typed = "penguin request", "otter", "walrus"
        return [(found(rig.person, one), on_board(rig.person, one)) for one in typed]

    assert both_ways(rig, look) == [([("t1", 1)], ["t1"]), ([("t2", None)], ["t2"]), ([], [])]
    assert not indexed(rig, "walrus")
    rig.person(cards.remove, "t2")
    assert found(rig.person, "otter") == on_board(rig.person, "otter") == []


def test_cleaning_erases_a_deleted_message_from_the_index(rig):
    rig.person(messages.send, "ada", "Xylophone")
    answer(rig, "Done")
    rig.person(cards.add, "Stays")
    catch_up(rig)
    assert indexed(rig, "xylophone")
    rig.skip_ahead(400 * 86400)
    assert rig.person.block(maintenance.clean).deleted == 1
    assert not indexed(rig, "xylophone")
    assert [row.task_id for row in rig.system(lambda tx: tx.all(SEARCH_ENTRY.select()))] == [2]
    if not rig.database_url:
        with rig.store.connection() as connection:
            assert "lophone" not in str([*connection.execute("SELECT * FROM search_fts_data")])


def test_a_change_is_indexed_before_its_event_expires(rig):
    rig.person(cards.add, "Walrus")
    catch_up(rig)
    rig.person(cards.rename, "Otter", "t1")
    rig.skip_ahead(400 * 86400)
    rig.person.block(maintenance.clean, if_due=True)
    assert found(rig.person, "otter") == [("t1", None)]


def test_a_large_message_is_found_by_words_far_apart_even_if_half_indexed(rig):
    body = " ".join(f"w{number}" for number in range(3 * terms.PIECE_SIZE))
    rig.person(messages.send, "ada", f"{body} zebra")
    next(index.catch_up(rig.store))
    typed = "zebra w10", '"w11998 w11999"', '"w5 w7"', "zebra absent"
    assert both_ways(rig, lambda: [len(found(rig.person, one)) for one in typed]) == [1, 1, 0, 0]


def test_two_indexers_that_take_turns_index_each_document_once(rig, monkeypatch):
    monkeypatch.setattr(terms, "PIECE_SIZE", 5)
    rig.person(messages.send, "ada", "a b c d e f g h")
    one, other = index.catch_up(rig.store), index.catch_up(rig.store)
    while [next(one, None), next(other, None)] != [None, None]:
        pass
    catch_up(rig)
    assert [len(indexed(rig, word)) for word in "ah"] == [2, 2]  # the message's, and its card's


def test_a_search_catches_up_an_index_that_is_far_behind(rig, monkeypatch):
    monkeypatch.setattr(finding, "CATCH_UP_SECONDS", None)
    rig.person(messages.send_many, [Draft("ada", f"Item {n}") for n in range(1, 451)])
    assert found(rig.person, "item", limit=2) == [("t450", 450), ("t449", 449)]
    assert rig.system(index.lag) == 0
    assert len(found(rig.person, "item", limit=1000)) == 450
    assert found(rig.person, "item 3") == [("t3", 3)]


@pytest.mark.parametrize("many", [3, searching.MANY])
def test_results_agree_with_a_plain_scan_whatever_is_typed(rig, monkeypatch, many):
    monkeypatch.setattr(searching, "MANY", many)
    random, vocabulary = Random(2), ["or", "not", "near", "nearly", "数", "据", "é", "x" * 40]
    texts = [" ".join(random.choices(vocabulary, k=4)) for _ in range(30)]
    rig.person(messages.send_many, [Draft("bob", text) for text in texts[:20]])
    catch_up(rig)
    rig.person(messages.send_many, [Draft("bob", text) for text in texts[20:]])
    for _ in range(25):
        phrases = [" ".join(random.choices(vocabulary, k=random.randint(1, 2))) for _ in range(2)]
        typed = f" {random.choice('*():&|!^-%_+#@~')} ".join(f'"{one}"' for one in phrases)
        has = [all(f" {one} " in f" {text} " for one in phrases) for text in texts]
        expected = {f"t{id}" for id, matches in enumerate(has, 1) if matches}
        assert {task for task, _ in found(rig.person, typed, limit=99)} == expected, typed
        assert set(on_board(rig.person, typed)) == expected, typed
        noise = "".join(random.choices("a\"'\\*():&|<->\0\1\ud800%", k=6))
        assert found(rig.person, f"absent {noise}") == on_board(rig.person, f"absent {noise}") == []


def test_the_start_of_many_words_is_found_however_old_or_rare(rig, monkeypatch):
    monkeypatch.setattr(fulltext, "_MOST_COMPLETIONS", 0)
    random, vocabulary = Random(3), [a + b for a in "acgh" for b in "xyz"]
    texts = ["old ax", "olden cy"] + [" ".join(random.sample(vocabulary, 2)) for _ in range(60)]
    rig.person(messages.send_many, [Draft("bob", text) for text in texts])
    catch_up(rig)
    for typed in ("a", "a c", "a cy", "cy g h", "ol", "ol cy", "ol a", "e", "e ax"):
        has = [all(f" {start}" in f" {text}" for start in typed.split()) for text in texts]
        expected = [f"t{id}" for id, matches in enumerate(has, 1) if matches][::-1]
        for limit in (1, 3, 99):
            assert [task for task, _ in found(rig.person, typed, limit=limit)] == expected[:limit]
        assert set(on_board(rig.person, typed)) == set(expected)


def test_a_phrase_does_not_run_from_a_message_into_its_answer(rig, monkeypatch):
    rig.person(messages.send, "ada", "Raise the rate")
    answer(rig, "Limit reached")
    assert both_ways(rig, lambda: found(rig.person, '"rate limit"')) == []
    monkeypatch.delattr(documents, "one")  # the index rules it out, so nothing is read
    assert found(rig.person, '"rate limit"') == []


def test_sending_and_answering_write_nothing_to_the_index(rig):
    rig.person(messages.send, "ada", "Request")
    answer(rig, "Done")
    assert rig.system(lambda tx: tx.all(SEARCH_ENTRY.select())) == []


def test_a_teammate_finds_what_is_shared_and_nothing_private(rig):
    world = World(rig)
    shared = world.write(GROUP, "lead", "The plan is shared")
    world.write(ANN, "lead", "The plan is secret")
    secret = rig.person(tokens.issue_token, person="carol", read_only=True).token
    carol = Caller(rig.store, rig.system(tokens.bearer, secret))

    def look():
        return [task for task, _ in found(carol, "plan")], on_board(carol, "plan")

    assert both_ways(rig, look) == ([shared], [shared])


@pytest.mark.parametrize("many", [1, searching.MANY])
def test_the_board_finds_labels_earlier_messages_and_subtasks(rig, monkeypatch, many):
    monkeypatch.setattr(searching, "MANY", many)
    rig.system(boards.create, "shop")
    rig.person(messages.send, "ada", "Request", board="shop")
    answer(rig, "Filler. " * 100 + "The walrus agrees.")
    rig.person(messages.send, "ada", "Thanks", task="t1")
    rig.person(threads.thread, "idle", "child", "Lexer", parent="top", source="codex")
    rig.agent("ada", thread="top")(questions.question, "Which unicorn?")
    top = [rig.show("top").id]
    expected = {"walr": ["t1"], "ada thanks shop": ["t1"], "shop": ["t1"], "T1": ["t1"]}
    expected |= {"codex lex": top, "unicorn": top, "shop lexer": []}
    assert both_ways(rig, lambda: {one: on_board(rig.person, one) for one in expected}) == expected
    assert [on_board(rig.person, "lexer", bot=bot) for bot in ("codex", "bob")] == [top, []]
    (card,) = (one for c in rig.person(listing.board, "*", "walr").columns for one in c.tasks)
    assert card.excerpt.endswith("Filler. The walrus agrees.")


def test_a_token_finds_only_its_own_messages(rig):
    rig.person(messages.send, "ada", "Secret plan")
    rig.person(messages.send, "bob", "Your plan", task="t1")
    rig.person(cards.note, "A plan in a note", "t1")
    bob = rig.agent("bob", confined=True)
    typed = "plan", "secret", "note"
    assert both_ways(rig, lambda: [found(bob, one) for one in typed]) == [[("t1", 2)], [], []]
    assert "Secret" not in str(bob.block(finding.search, "plan"))


def test_private_text_changes_nothing_in_an_outsiders_results(rig):
    world = World(rig)
    shared = world.write(GROUP, "lead", "The plans are shared")
    inside = world.start(private := world.write(ANN, "lead", "The plan is secret"))

    def look():
        callers = rig.agent("helper"), inside
        return [[task for task, _ in found(one, "plan", limit=1)] for one in callers]

    assert both_ways(rig, look) == [[shared], [private]]


def test_the_tool_keeps_to_its_project_and_its_own_messages(rig):
    rig.system(boards.create, "other")
    for to, board in ("ada", "default"), ("ada", "other"), ("bob", "other"):
        rig.person(messages.send, to, "Walrus", board=board)
    results = Tools(Client(Actor("bob"), rig.home, rig.store), 1).search("walrus")["results"]
    assert [(one["message"], one["excerpt"]) for one in results] == [(3, "Walrus"), (1, "Walrus")]


def test_an_upgraded_home_is_searched(old):
    assert both_ways(old, lambda: found(old.person, "WORLD hello")) == [("t1", 1)]


def test_a_restored_bus_finds_what_its_backup_had(rig, tmp_path):
    rig.person(cards.add, "Walrus")
    catch_up(rig)
    maintenance.backup(rig.store, backup := tmp_path / "backup.db")
    rig.person(cards.rename, "Otter", "t1")
    catch_up(rig)
    restoring.restore(rig.home, backup, open_store, lambda home: None)
    assert [len(indexed(rig, word)) for word in ("walrus", "otter")] == [1, 0]
    new = rig.person(cards.add, "Another walrus").id
    assert both_ways(rig, lambda: found(rig.person, "walrus")) == [(new, None), ("t1", None)]


def test_history_filters_by_time_and_status(rig):
    rig.person(messages.send, "ada", "Old")
    answer(rig, "Done")
    rig.skip_ahead(86400)
    rig.person(messages.send_many, [Draft("ada", "Doomed"), Draft("bob", "Waits")])
    rig.agent("ada")(leases.fail, rig.agent("ada").block(leases.claim).run, "No", retry=False)

    def ids(**filters):
        return [one.id for one in rig.person(messages.history, **filters)]

    assert (ids(since="2h"), ids(since="2d"), ids(since="2h", status="done")) == (
        [3, 2],
        [3, 2, 1],
        [],
    )
    assert [ids(status=one) for one in ("Pending", "failed", "done")] == [[3], [2], [1]]
    assert [ids(bot="ada", status=one) for one in ("pending", "failed")] == [[], [2]]
    with pytest.raises(Invalid, match="Choose from pending, done"):
        ids(status="lost")


def test_documents_are_read_in_the_order_asked_without_those_that_are_gone(rig, monkeypatch):
    monkeypatch.setattr(documents, "CHUNK", 3)
    sent = [rig.person(messages.send, "ada", f"text {number}") for number in range(5)]
    keys = [(int(one.task[1:]), id) for one in sent for id in (one.id, None)]
    asked = Random(1).sample([*keys, (98, None), (99, 99)], len(keys) + 2)
    read = rig.system(lambda tx: [one[:2] for one in documents.many(tx, asked)])
    assert read == [key for key in asked if key in keys]
