import shutil
import signal

import pytest

from bus.base import processes
from tests.rig import eventually

# The first worker hangs. A later one says whether it overlaps the first, and echoes its message.
BOT = """
[bots.echo]
command = ["sh", "-c", '''
if [ ! -e pid ]; then echo $$ > draft; mv draft pid; exec sleep 600; fi
ps -o stat= -p $(cat pid) | grep -v Z; cat''']
"""


@pytest.fixture
def left_running(rig):
    """The pid of a worker that started after the backup was made, and outlived the daemon."""
    rig.configure(BOT).run("send", "echo", "pending in the backup")
    rig.run("backup", "backup.db")
    rig.run("send", "echo", "lost")
    rig.serve()
    eventually((file := rig.home.path / "pid").exists)
    rig.kill_daemon(signal.SIGTERM)
    return int(file.read_text())


def assert_each_gets_its_own_answer(rig):
    new = int(rig.run("send", "echo", "new").stdout)
    assert new > 2
    rig.serve()
    assert rig.run("wait", new).stdout == "new\n"
    assert rig.run("wait", 1).stdout == "pending in the backup\n"


def test_the_command_ends_the_workers_from_before(rig, left_running):
    refusal = rig.run("restore", "backup.db", env={"BUS_BOT": "echo"}, status=1)
    assert "Only a person" in refusal.stderr
    assert processes.find(left_running)
    assert "Restored 1 message on 1 task" in rig.run("restore", "backup.db").stdout
    assert not processes.find(left_running)
    assert_each_gets_its_own_answer(rig)


@pytest.mark.sqlite_only
def test_after_a_swap_by_hand_no_worker_overlaps_its_rerun(rig, left_running):
    for file in rig.home.path.glob("bus.db*"):
        file.unlink()
    shutil.copy(rig.folder / "backup.db", rig.home.database)
    assert_each_gets_its_own_answer(rig)
