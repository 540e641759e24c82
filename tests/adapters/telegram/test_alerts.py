from bus.integrations import alerting
from bus.work import control, messages
from tests.fakes.telegram import FORUM


def test_the_operator_chat_hears_of_trouble_and_of_recovery(chat):
    rig = chat.configure(f'operator_chat = "{FORUM}:5"\n[alerts]\nafter = 0').start().rig
    task = rig.person(messages.send, "beta", "hi").task
    rig.skip_ahead(601)
    alerting.watch(rig.system)
    rig.person(control.cancel, task)
    alerting.watch(rig.system)
    assert [post.text for post in chat.settle()] == [
        "⚠️ Work for beta is stuck (t1): beta has not read its inbox. Try `bus inbox --bot beta`.",
        "✅ Recovered: Work for beta is no longer stuck.",
    ]
