"""`make soak`: many messages through mixed bots, with failures, cancels, maintenance and kills.

Every message's ending is checked, and so is how often each worker ran. The daemon and the pulling
bot are killed during the first half. The second half shows whether anything grows.
"""

import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from bus.admin import status
from bus.errors import Refused
from bus.queue.outbox import Draft
from bus.work import control, messages
from soak import stores
from tests.dispatcher.scripts import bot
from tests.rig import Rig

WAVE = 1000
MIX = {"puller": 80, "echo": 17, "flaky": 2, "broken": 1}
RUNS = {"echo": 1, "flaky": 2, "broken": 2}
NOTE = "echo $BUS_MESSAGE >>ran"
QUICKLY = ("concurrency = 4", "attempts = 2", "retry_delay = 0.01")
SETTINGS = f"""
[maintenance]
interval = 2
keep_finished = 30
keep_logs = 5
[bots.puller]
lease = 2
{bot("echo", f"{NOTE}; cat", *QUICKLY)}
{bot("flaky", f"{NOTE}; test $BUS_ATTEMPT = 2 && cat", *QUICKLY)}
{bot("broken", f"{NOTE}; exit 1", *QUICKLY)}
"""
ALLOWED = {"WAL, MB": 16}  # the file keeps its largest size, up to journal_size_limit
PULLER = "import sys, bus; bus.Bus.open('puller', sys.argv[1]).work(lambda job: job.body)"


def main(store, total=100_000):
    chance, began = random.Random(1), time.monotonic()
    waves, endings, samples, kills = int(total) // WAVE, Counter(), [], 0
    with (
        TemporaryDirectory(prefix="soak-", dir="/var/tmp") as folder,
        stores.database(store) as url,
    ):
        rig = Rig(Path(folder), url).configure(SETTINGS)
        rig.serve()
        puller = subprocess.Popen([sys.executable, "-c", PULLER, rig.home.path])
        try:
            for wave in range(waves):
                sent = send_wave(rig, chance)
                if wave < waves // 2 and wave % 3 == 0:
                    puller.kill()
                    puller.wait()
                    rig.kill_daemon()
                    puller = subprocess.Popen(puller.args)
                    rig.serve()
                    kills += 1
                endings += check_wave(rig, sent)
                samples.append(footprint(rig, puller.pid))
            assert "Traceback" not in rig.log
        finally:
            puller.kill()
            puller.wait()
            rig.close()
    print(
        f"{endings.total():,} messages in {time.monotonic() - began:.0f} s, {kills} kills of each"
    )
    print(f"None lost or doubled: {dict(endings)}")
    return report_growth(samples[waves * 6 // 10 : waves * 8 // 10], samples[waves * 8 // 10 :])


def send_wave(rig, chance):
    names = chance.choices(list(MIX), list(MIX.values()), k=WAVE)
    drafts = [Draft(name, f"{chance.random()} " * chance.randint(1, 40)) for name in names]
    sent = rig.person(messages.send_many, drafts[:-50])
    sent += [rig.person(messages.post, draft) for draft in drafts[-50:]]
    for message in chance.sample(sent, 10):
        try:
            rig.person(control.cancel, message.id)
            message.status = "cancelled"
        except Refused:
            pass  # it had ended already
    return sent


def check_wave(rig, sent):
    def settled():
        found = rig.person(status.status)
        return not found.messages["pending"] and not found.dispatchers[0].workers

    while not settled():
        time.sleep(0.1)
    ended = {message.id: message for message in rig.person(messages.history, limit=WAVE)}
    ledger = rig.home.path / "ran"
    ran = Counter(map(int, ledger.read_text().split()))
    ledger.unlink()
    for message in sent:
        end, runs = ended[message.id], RUNS.get(message.to_bot, 0)
        if message.status == "cancelled":
            assert (end.status, ran.pop(message.id, 0) <= runs) == ("cancelled", True), end
        else:
            expected = ("failed", None) if message.to_bot == "broken" else ("done", message.body)
            assert (end.status, end.response, ran.pop(message.id, 0)) == (*expected, runs), end
    assert not ran, f"Messages of an earlier wave ran again: {ran}"
    return Counter(str(message.status) for message in ended.values())


def footprint(rig, puller):
    def megabytes(pid):
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024

    return {
        "daemon, MB": megabytes(rig.daemon.pid),
        "daemon, descriptors": len(list(Path(f"/proc/{rig.daemon.pid}/fd").glob("*"))),
        "pulling bot, MB": megabytes(puller),
        **stores.megabytes(rig),
        "run folders": len(list(rig.home.runs.iterdir())),
    }


def report_growth(earlier, later):
    print("| Median | Fourth fifth | Last fifth |\n|---|---|---|")
    grown = False
    for name in earlier[0]:
        before, after = (median(sample[name] for sample in part) for part in (earlier, later))
        print(f"| {name} | {before:,.0f} | {after:,.0f} |")
        grown = grown or after > max(before * 1.25 + 2, ALLOWED.get(name, 0))
    return "Something grew." if grown else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
