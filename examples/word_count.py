"""Map and reduce over files: count each file's words at once, then merge the counts.

    python examples/word_count.py README.md docs/*.md

It needs no bus.toml and no daemon. On a real bus, each handler would go to `bus.work`.
"""

import re
import sys
from collections import Counter

from bus import Job
from bus.testing import temporary_bus

Counts = dict[str, int]


def count(job: Job) -> Counts:
    (file,) = job.files
    return Counter(re.findall(r"\w+", file.read().decode().lower()))


def merge(job: Job) -> None:
    total = sum(map(Counter, job.json(list[Counts])), Counter[str]())
    table = "".join(f"{word},{times}\n" for word, times in total.most_common())
    job.reply(f"{total.total()} words", files=[("counts.csv", table.encode())])


with temporary_bus("bots.counter.concurrency = 4", counter=count, merger=merge) as bus:
    sent = bus.send_many({"to": "counter", "body": path, "files": [path]} for path in sys.argv[1:])
    counts = [message.answer(Counts) for message in bus.gather(sent, timeout="1m")]
    report = bus.wait(bus.send("merger", counts), timeout="1m")
    print(report.answer(), "in", report.response_files[0].save(overwrite=True))
