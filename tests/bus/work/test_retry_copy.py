from bus.core import file_store
from bus.queue import outbox
from bus.store.models import OUTBOX
from bus.work import control, messages

OF_THE_ATTEMPT = {"id", "key", "status", "error", "created_at", "due_at", "finished_at"}


def test_a_retried_message_keeps_every_column_but_those_of_its_attempt(rig):
    rig.configure("[bots.bob]")
    earlier = rig.person(messages.send, "bob", "first")
    draft = outbox.Draft("bob", "body", "subject", key="once", priority=7, after=[earlier.task])
    draft.files = [file_store.store(rig.person, "notes", [b"\0"]).id]
    sent = rig.person(outbox.post, draft, origin={"chat": 5})
    rig.person(control.cancel, sent.id)
    again = rig.person(control.retry, sent.id)

    old, new = (rig.system(lambda tx, id=one.id: tx.get(OUTBOX, id)) for one in (sent, again))
    differing = {name for name in old._fields if getattr(old, name) != getattr(new, name)}
    assert differing == OF_THE_ATTEMPT
    assert [*file_store.read(rig.person, *again.files)] == [b"\0"]
