"""`bus question`, `review`, `decisions` and `decide`, with real workers and real deaths."""

import signal
import time

from bus.board import questions
from bus.core import current
from bus.queue import waiting
from bus.work import messages
from dispatcher.process import Process
from tests.rig import PATIENCE, eventually


def test_a_worker_that_asks_outwaits_its_timeout_and_survives_deaths(rig):
    timeout = 5
    rig.configure(f"""
        [bots.painter]
        command = ["sh", "-c", "echo Painted $(bus question Colour? --choice Red --choice Teal)"]
        timeout = {timeout}
        attempts = 1
    """).serve()
    message = rig.person(messages.send, "painter", "Paint the shed")
    (run,) = eventually(
        lambda: [
            run for run in rig.system(lambda tx: tx.all(current.LIVE_RUNS)) if run.waiting_since
        ]
    )
    rig.kill_daemon()
    rig.serve()
    eventually(lambda: time.time() > run.started_at + timeout + 1)
    assert [run.outcome for run in rig.show(message.task).runs] == [None]

    process = Process(rig.home.run_folder(current.run_token(run)))
    assert process.has_started()
    process.signal(signal.SIGKILL)
    rig.until(lambda: rig.show(message.task).runs[0].outcome)
    card = rig.show(message.task)
    assert (card.waits_for, len(card.runs)) == ("person", 1)
    assert "Colour?\n    Red | Teal" in rig.run("decisions").stdout

    refusal = rig.run("decide", 1, "Red", env={"BUS_BOT": "painter"}, status=1)
    assert "Only a person" in refusal.stderr
    assert rig.run("decide", message.task, "teal").stdout == "Decision 1: Teal\n"
    assert rig.person.block(waiting.wait, message.id, PATIENCE).response == "Painted Teal"
    assert len(rig.show(message.task).decisions) == 1


def test_a_review_is_kept_when_its_caller_dies(rig):
    rig.configure("[bots.alice]")
    (rig.folder / "plan.md").write_bytes(b"\xef\xbb\xbf# Paint\r\n\r\nAll of it.\r\n")
    caller = rig.start("review", "plan.md", "--bot", "alice")
    assert "bus decide 1" in caller.stderr.readline()
    caller.kill()
    assert "# Paint\n\nAll of it.\n" in rig.run("decisions", 1).stdout
    assert "picks it up" in rig.run("decisions", 1, "--wait", "--timeout", 0, status=3).stderr

    rig.person(questions.decide, 1, "Only the door")
    assert rig.run("decisions", 1, "--wait").stdout == "Request changes\nOnly the door\n"
    assert rig.json("review", "plan.md", "--bot", "alice")["id"] == 1
