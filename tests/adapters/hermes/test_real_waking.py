"""The real Hermes on a terminal is woken by its news."""

from bus.integrations.waking import is_wake
from bus.work import messages
from tests.adapters.hermes.test_real_hermes import env as env
from tests.adapters.hooks.terminal import Terminal
from tests.fakes.model import calls


def test_answers_wake_it_once_and_typing_survives(rig, model, env):
    def answer(id, text):
        rig.agent("alice")(messages.reply, id, text)
        return "Asked"

    def woken_by(text):
        request = model.wait_for(lambda request: text in request.prompt)
        rig.until(lambda: rig.show("t1").state == "idle")
        return is_wake(request.prompt)

    ask = calls("send", {"to": "alice", "body": "Which?"}, then=lambda _: answer(1, "Use slate"))
    model.script = lambda request: "Seen" if "Asked" in request.text else ask
    rig.serve()
    with Terminal(["hermes"], env, rig.folder) as terminal:
        terminal.expect("❯")  # noqa: RUF001 (its prompt)
        terminal.enter("Mend the roof")
        assert woken_by("Use slate")  # which came in mid-turn

        terminal.settle()
        assert "nterrupt" not in terminal.screen.replace("msg=interrupt", "")
        terminal.press("Half typ")
        terminal.settle()
        session = rig.agent("default", thread=rig.show("t1").thread)
        answer(session(messages.send, "alice", "And the colour?").id, "Red tiles")
        assert woken_by("Red tiles")
        terminal.choose("ed")
        told = model.wait_for(lambda request: "Half typed" in request.prompt)
    assert not any(text in told.prompt for text in ("Use slate", "Red tiles"))
    assert (len(model.requests), rig.show("t1").title) == (5, "Mend the roof")
