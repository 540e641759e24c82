import pytest

from bus.board import cards, columns, listing, questions, threads
from bus.queue.outbox import Draft
from bus.work import messages


@pytest.fixture
def rig(rig):
    return rig.configure("[bots.ada]\n[boards.app]\n[boards.lib]")


def titles(rig, name="*", **options):
    view = rig.person(listing.board, name, **options)
    return [card.title for column in view.columns for card in column.tasks]


def test_projects_merge_by_role_and_keep_their_own_columns_in_place(rig):
    rig.person(columns.rename_column, "doing", "Cooking", "app")
    rig.person(columns.add_column, "Blocked", "lib", 3)
    for name in "app", "lib":
        rig.person(cards.add, name, board=name, column="doing")
    merged = rig.person(listing.board, "*").columns
    assert [one.name for one in merged] == [
        "Backlog",
        "In progress",
        "Blocked",
        "Needs review",
        "Done",
    ]
    assert [card.board for card in merged[1].tasks] == ["lib", "app"]


def test_pages_of_merged_columns_give_every_card_once(rig):
    drafts = [Draft("ada", str(n), board=("app", "lib", "lib")[n % 3]) for n in range(25)]
    rig.person(messages.send_many, drafts)
    paged = [title for at in range(0, 28, 7) for title in titles(rig, limit=7, offset=at)]
    assert paged == [str(n) for n in reversed(range(25))]
    assert rig.person(listing.board, "*", limit=7).columns[0].count == 25


def test_search_takes_its_text_literally_and_looks_in_children(rig):
    for title in "100% done", "1000 done", "a_b", "axb":
        rig.person(cards.add, title)
    rig.person(threads.thread, "created", "child", "Lexer", parent="t4")
    found = {text: titles(rig, search=text) for text in ("100%", "A_B", "lexer", "T2")}
    assert found == {"100%": ["100% done"], "A_B": ["a_b"], "lexer": ["axb"], "T2": ["1000 done"]}


def test_the_bot_filter_counts_a_thread_as_its_programs(rig):
    rig.person(messages.send, "ada", "Request")
    rig.person(threads.thread, "created", "a", "Session", source="codex", addressable=True)
    assert (titles(rig, bot="@Ada"), titles(rig, bot="codex")) == (["Request"], ["Session"])


def test_done_cards_leave_the_board_after_a_week(rig):
    rig.person(cards.add, "Old", column="done")
    rig.person(cards.add, "Open")
    assert titles(rig) == ["Open", "Old"]
    rig.skip_ahead(8 * 86400)
    assert titles(rig) == ["Open"]


def test_of_many_children_those_that_need_a_person_or_run_are_shown(rig):
    for number in range(25):
        event = "started" if number == 1 else "idle"
        rig.person(threads.thread, event, f"child {number}", parent="parent")
    rig.agent("ada", thread="child 0")(questions.question, "Which\none?")
    (card,) = rig.person(listing.board, "*", column="todo").columns[0].tasks
    assert (len(card.children), card.child_count) == (20, 25)
    assert [child.title for child in card.children[:3]] == ["child 0", "child 1", "child 24"]
    assert card.children[0].question == "Which one?"


def test_search_ignores_case_beyond_ascii(rig):
    rig.person(cards.add, "Über uns")
    assert titles(rig, search="über") == ["Über uns"]


def test_a_cards_last_message_starts_under_its_heading(rig):
    task = rig.person(messages.send, "ada", "## Summary\n\nAll well").task
    assert rig.show(task).last_message == "All well"


def test_a_cards_last_message_follows_its_conversation(rig):
    sent = rig.person(messages.send, "ada", "Ready?")
    assert rig.show(sent.task).last_message == "Ready?"
    rig.person(messages.reply, sent.id, "Yes")
    assert rig.show(sent.task).last_message == "Yes"
    rig.person(messages.send, "ada", "Go on", task=sent.task)
    assert rig.show(sent.task).last_message == "Go on"
