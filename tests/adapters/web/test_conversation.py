from adapters.web import conversation, templating, views
from bus.board import cards
from bus.work import messages


def test_a_long_conversation_shows_its_end_and_links_to_the_rest(rig):
    def page(**query):
        return templating.render("board.html", rig.person(views.board_page, query))

    rig.configure("[bots.bob]")
    id = rig.person(cards.add, "A long talk").id
    for number in range(conversation.SHOWN + 2):
        rig.person(messages.send, "bob", f"Word {number}.", task=id)
    end, whole = page(card=id), page(card=id, whole=id)
    assert "Word 1." not in end
    assert "Word 2." in end
    assert f'whole={id}" data-go>Show 2 earlier messages' in end
    assert "Word 0." in whole
    assert "earlier messages" not in whole
