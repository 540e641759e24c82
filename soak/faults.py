"""The second half of `make soak`: work goes on while the host misbehaves.

The home is on a small disk of its own, so this needs Linux, and root or `unshare -rm make soak`.
No bot has a second attempt, so any fault that is charged to a message shows as a failure.
"""

import json
import os
import random
import resource
import shutil
import signal
import socket
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import count, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from bus.admin import status
from bus.queue import waiting
from bus.queue.outbox import Draft
from bus.work import messages
from soak import stores
from tests.dispatcher.scripts import bot, keepers
from tests.fakes.disk import filled, small_disk
from tests.rig import Rig, eventually

WAVE = 200
DESCRIPTORS = 256
MIX = {"echo": 50, "long": 15, "checked": 15, "agent": 20}
# Two workers on one message would both want its lock.
ALONE = 'exec 9>"$SCRATCH/$BUS_MESSAGE"; flock -n 9 || touch "$SCRATCH/overlap"'
# Stands in for Claude Code. Its cost is null, and on request its answer is no text. It uses a
# token, as a run that fails without one may be the bot's fault, and is tried again.
AGENT = """#!/bin/sh
used='"usage": {"output_tokens": 1}, "total_cost_usd": null'
while read -r prompt; do
case $prompt in *POISON*) answer='{"not": "text"}' ;; *) answer='"'$BUS_TASK'"' ;; esac
echo '{"type": "system", "subtype": "init", "session_id": "s"}'
echo '{"type": "result", "is_error": false, "result": '"$answer, $used}"
done
"""
EDITIONS = count()


def settings():
    """Different each time. `checked` fails if it is verified under another edition than it ran."""
    edition = next(EDITIONS)
    rules = ("attempts = 1", f"concurrency = {2 + edition % 3}")
    verify = ["sh", "-c", f'test "$(cat "$SCRATCH/$BUS_MESSAGE")" = {edition}']
    checked = f"{ALONE}; echo {edition} >&9; sleep 0.05; cat"
    return "\n".join(
        [
            "[maintenance]\ninterval = 2\nkeep_logs = 5",
            "[dispatcher]\nkill_grace = 1",
            bot("echo", f"{ALONE}; cat", *rules),
            bot("long", f"{ALONE}; seq 20000; cat >/dev/stdout", *rules),
            bot("checked", checked, f"verify = {json.dumps(verify)}", *rules),
            '[bots.agent]\nagent = "claude"',
            *rules,
        ]
    )


def expected(message):
    if "POISON" in message.body:
        return "failed", None
    lines = "".join(f"{number + 1}\n" for number in range(20000))
    answers = {"agent": message.task, "long": lines + message.body}
    return "done", answers.get(message.to_bot, message.body)


class Host:
    def __init__(self, folder, database_url):
        (programs := folder / "bin").mkdir()
        (programs / "claude").write_text(AGENT)
        (programs / "claude").chmod(0o700)
        self.scratch = folder / "scratch"
        self.scratch.mkdir()
        self.rig = Rig(folder, database_url).configure(settings())
        self.rig.env |= {"SCRATCH": str(self.scratch), "PATH": f"{programs}:{os.environ['PATH']}"}
        self.serve()

    def serve(self):
        limit = DESCRIPTORS, DESCRIPTORS
        self.rig.serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limit))

    def fill_the_disk(self):
        with filled(self.rig.home.path) as fill:
            for _ in range(20):
                time.sleep(0.1)
                fill()

    def kill_the_keeper(self):
        for pid in keepers(self.rig):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def delete_the_folders(self):
        shutil.rmtree(self.rig.home.runs, ignore_errors=True)

    def crowd_the_socket(self):
        body = json.dumps({"id": self.rig.person(messages.history, limit=1)[0].id})
        wait = (
            "POST /api/v1/wait HTTP/1.1\r\nHost: bus\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}"
        )
        with ExitStack() as crowd:
            for number in range(2 * DESCRIPTORS):
                client = crowd.enter_context(socket.socket(socket.AF_UNIX))
                with suppress(OSError):  # it was turned away
                    client.connect(str(self.rig.home.socket))
                    client.sendall(wait.encode() if number % 2 else b"")
            time.sleep(1)

    def reload_other_settings(self):
        self.rig.configure(settings()).run("reload")

    def restart_with_other_settings(self):
        self.rig.kill_daemon()
        self.rig.configure(settings())
        self.serve()


FAULTS = [
    Host.fill_the_disk,
    Host.kill_the_keeper,
    Host.delete_the_folders,
    Host.crowd_the_socket,
    Host.reload_other_settings,
    Host.restart_with_other_settings,
]


def main(store, waves=36):
    chance, began, endings, reruns = random.Random(1), time.monotonic(), Counter(), 0
    with (
        TemporaryDirectory(prefix="soak-", dir="/var/tmp") as folder,
        small_disk(Path(folder, "home"), 512),
        stores.database(store) as url,
    ):
        host = Host(Path(folder), url)
        rig = host.rig
        try:
            for fault in islice(cycle(FAULTS), int(waves)):
                sent = rig.person(messages.send_many, [draft(chance) for _ in range(WAVE)])
                rig.person.block(waiting.wait, sent[chance.randrange(WAVE // 4)].id, timeout=60)
                fault(host)
                for message in sent:
                    end = rig.person.block(waiting.wait, message.id, timeout=60)
                    assert (end.status, end.response) == expected(message), (fault, end.error)
                    *earlier, _ = (run.outcome for run in rig.show(message.id).runs)
                    assert set(earlier) <= {"interrupted"}, (fault, earlier)
                    endings[str(end.status)] += 1
                    reruns += len(earlier)
                assert not (host.scratch / "overlap").exists(), fault
            eventually(lambda: rig.person(status.status).healthy)
        except AssertionError:
            print(rig.log[-3000:], rig.run("status", status=None).stdout, file=sys.stderr)
            raise
        finally:
            rig.close()
    print(
        f"{endings.total():,} messages in {time.monotonic() - began:.0f} s, through {waves} faults. "
        f"{endings['done']:,} were answered whole, the {endings['failed']} poisoned ones failed "
        f"alone, and {reruns} interrupted runs ran again with no overlap."
    )


def draft(chance):
    (to,) = chance.choices(list(MIX), list(MIX.values()))
    poisoned = to == "agent" and chance.random() < 0.1
    # Not in the first line, which is a title, and so is shown to the other agents.
    return Draft(to, f"{chance.random()}\n{'POISON' if poisoned else 'sound'}")


if __name__ == "__main__":
    main(*sys.argv[1:])
