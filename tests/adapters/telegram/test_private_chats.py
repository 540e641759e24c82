from bus.board import questions
from bus.work import leases, messages
from tests.fakes.telegram import ANN, FORUM
from tests.rig import eventually


def test_a_private_chat_stays_out_of_the_group(chat, telegram):
    chat.configure(f'operator_chat = "{FORUM}:5"').start().hears("Secret plan", to="alpha")
    alpha, beta = chat.rig.agent("alpha"), chat.rig.agent("beta")
    claim = alpha.block(leases.claim)
    errand = alpha(messages.send, "beta", "Secret errand")
    beta.block(leases.claim)
    asked = beta(questions.question, "Secret question?", ["Yes", "No"])
    [question] = chat.settle()
    for command in ("/board", "/status", "/decisions", "/decisions t2", "/cancel t1"):
        assert chat.hears(command)
    assert "Secret plan" in chat.hears("/board", to="alpha")[0].text

    telegram.tap(question, "Yes")
    eventually(lambda: beta(questions.decision, asked.id).answer == "Yes")
    beta(messages.reply, errand.id, "Secret finding")
    alpha(messages.reply, claim.id, "Secret answer")
    assert {post.chat for post in chat.settle() if "Secret" in post.text} == {ANN}
    [answer] = [post for post in telegram.sent if post.text == "Secret answer"]
    chat.hears("Thanks", to="alpha", replying=answer)
    assert chat.asked("alpha").task == claim.task
