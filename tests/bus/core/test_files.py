"""Storing files, who may read them, which runs get them, and when they go."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus.admin import maintenance
from bus.base import file_names
from bus.base.states import Outcome
from bus.core import file_store
from bus.errors import Invalid, NotFound
from bus.queue.outbox import Draft
from bus.store.models import CHUNK, FILE
from bus.work import assignments, files, leases, messages, run_files
from tests.bus.privacy import ANN, GROUP, World
from tests.team import Team

DAY = 86400
LARGE = bytes(range(251)) * (file_store.BATCH_BYTES // 100)


@pytest.fixture(autouse=True)
def _bots(rig):
    rig.configure("[bots.alice]\n[bots.bob]\n[bots.eve]\n[limits]\nmax_files = 2")


def store(caller, name="a.txt", content=b"Hi"):
    return file_store.store(caller, name, [content])


def read(caller, file):
    return b"".join(file_store.read(caller, file))


def stored(rig):
    return set(rig.system(lambda tx: tx.values(FILE.select())))


@given(st.lists(st.text("aA./\\- 2\0\n\u202e\ud800é") | st.just("é" * 300 + ".txt"), max_size=6))
def test_any_names_are_saved_apart_and_inside_their_folder(names):
    with TemporaryDirectory() as top:
        contents = [(name, [bytes([number])]) for number, name in enumerate(names)]
        paths = file_names.save(folder := Path(top, "a/b"), contents)
        assert {path for path in Path(top).rglob("*") if path.is_file()} == set(paths)
        assert [path.read_bytes()[0] for path in paths] == [*range(len(names))]
        assert all(path.parent == folder and path.name.isprintable() for path in paths)


def test_saving_never_writes_through_a_link(tmp_path):
    (tmp_path / "a").symlink_to(tmp_path / "target")
    file_names.save(tmp_path, [("a", [b"x"])], overwrite=True)
    assert [path.name for path in tmp_path.iterdir() if path.is_file()] == ["a"]


@pytest.mark.parametrize("size", [0, 1, file_store.BATCH_BYTES, len(LARGE)])
def test_a_file_comes_back_whole(rig, size):
    file = store(rig.person, "../a.png", LARGE[:size])
    assert (file.name, file.media_type, file.size) == ("a.png", "image/png", size)
    assert read(rig.person, file) == LARGE[:size]


def test_a_send_takes_all_of_its_files_or_nothing(rig):
    good = store(rig.person).id
    unfinished = file_store.Upload(rig.person, "b")
    unfinished.add(LARGE)
    for ids, error in (([good, unfinished.flush().id], NotFound), ([good] * 3, Invalid)):
        with pytest.raises(error):
            rig.person(messages.send_many, [Draft("bob", "Hi"), Draft("bob", "Hi", files=ids)])
    assert rig.person(messages.history) == []


def test_only_those_who_may_read_a_message_reach_its_files(rig):
    alice, bob, eve = (rig.agent(name, confined=True) for name in ("alice", "bob", "eve"))
    file = store(alice)

    def assert_hidden_from(outsider):
        own = rig.person(messages.send, outsider.actor.name, "Yours")
        for attempt in (
            lambda: read(outsider, file),
            lambda: outsider(files.file, file.id),
            lambda: outsider(messages.send, "alice", "Mine", files=[file.id]),
            lambda: outsider(messages.reply, own.id, "Mine", files=[file.id]),
        ):
            with pytest.raises(NotFound):
                attempt()

    assert_hidden_from(bob)
    alice(messages.send, "bob", "Look", files=[file.id])
    assert read(bob, file) == b"Hi"
    assert_hidden_from(eve)
    bob(messages.send, "eve", "Look too", files=[file.id])
    assert read(eve, file) == b"Hi"


def test_a_private_chats_file_reaches_no_other_worker_of_the_bot(rig):
    world = World(rig)
    inside = world.start(world.write(ANN, "lead", "Hi"))
    file = store(inside)
    inside(messages.send, "helper", "Look", files=[file.id])
    assert read(inside, file) == b"Hi"
    with pytest.raises(NotFound):
        read(world.start(world.write(GROUP, "lead", "Hi")), file)


def test_a_token_is_handed_the_files_of_what_its_message_comes_after(rig):
    alice, bob = rig.agent("alice"), rig.agent("bob", confined=True)
    first = rig.person(messages.send, "alice", "Make it")
    rig.person(messages.send, "bob", "Check it", after=[first.task])
    alice(messages.reply, first.id, "Made", files=[store(alice).id])
    (file,) = bob.block(leases.claim).files
    assert read(bob, file) == b"Hi"


def test_a_resumed_lead_has_its_childrens_files_and_its_own_but_none_of_a_failed_turn(rig):
    team = Team(rig)

    def leave(turn, name):
        rig.system(run_files.attach, turn.job.token, [store(rig.system, name)])

    def has(turn):
        found = rig.system(assignments.input_of, turn.job.token)
        return [file.name for file in found.given], [file.name for file in found.kept]

    request = team.ask("lead", files=[store(rig.person, "brief").id])
    lead = team.start("lead")
    lead.send("coder")
    leave(lead, "draft")
    lead.end()
    assert team.now(request).response_files == []
    leave(child := team.start("coder"), "part")
    child.end()
    leave(failing := team.start("lead"), "broken")
    failing.end("Oops", Outcome.INTERRUPTED)
    lead = team.start("lead")
    assert has(lead) == (["brief", "part"], ["draft"])
    leave(lead, "whole")
    lead.end()
    assert [file.name for file in team.now(request).response_files] == ["whole"]


def test_a_file_goes_with_its_last_message_and_an_unsent_one_after_a_day(rig):
    bob = rig.agent("bob")
    shared, unsent = store(rig.person, content=LARGE), store(rig.person)
    first, last = (rig.person(messages.send, "bob", "Hi", files=[shared.id]) for _ in range(2))
    bob(messages.reply, first.id, "Seen")
    rig.person.block(maintenance.clean)
    assert stored(rig) == {shared.id, unsent.id}
    rig.configure("[bots.bob]\n[maintenance]\nkeep_finished = 0")
    rig.skip_ahead(DAY + 1)
    assert rig.person.block(maintenance.clean).deleted == 1
    assert stored(rig) == {shared.id}
    bob(messages.reply, last.id, "Seen")
    rig.person.block(maintenance.clean)
    assert (stored(rig), rig.system(lambda tx: tx.all(CHUNK.select()))) == (set(), [])


def test_a_backup_has_the_files(rig):
    file = store(rig.person, content=LARGE)
    rig.person(messages.send, "bob", "Hi", files=[file.id])
    rig.run("backup", "saved.db")
    rig.run("restore", "saved.db")
    rig.run("files", 1, "--sent", "--save", "out")
    assert (rig.folder / "out/a.txt").read_bytes() == LARGE
