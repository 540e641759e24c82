"""Setting up our side."""

import sysconfig
import time
from pathlib import Path

from benchmarks.harness import PATIENCE, background, check, isolated, output, timed

BUS = Path(sysconfig.get_path("scripts")) / "bus"
SETTINGS = """\
[bots.alice]
[bots.bob]

[bots.echo]
command = ["cat"]
concurrency = {slots}
"""


def make_home(folder, more="", *, slots=1):
    """A home with default settings, two bots that read their inboxes, `echo`, and `more`."""
    home = folder / "bus"
    home.mkdir(0o700)
    (home / "bus.toml").write_text(SETTINGS.format(slots=slots) + more)
    return home


def environment(home, **variables):
    return isolated(home.parent, BUS_HOME=str(home), BUS_WEB__PORT="0", **variables)


def serving(home, **variables):
    return background([BUS, "serve"], ready="ready", cwd=home, env=environment(home, **variables))


def command(home, *words, stdin="", **variables):
    """The milliseconds that a whole `bus` process took, and what it printed."""
    env = environment(home, **variables)
    seconds, said = timed(output, [BUS, *words], input=stdin, cwd=home.parent, env=env)
    return seconds * 1000, said


def connect(home, name):
    from bus import Bus

    return Bus.open(name=name, home=home)


def answer_rate(bus, to, texts, expected):
    """Messages a second, from the first send until the last answer is stored."""
    started = time.perf_counter()
    sent = bus.send_many([{"to": to, "body": text} for text in texts])
    for message in reversed(sent[-16:]):
        bus.wait(message.id, timeout=PATIENCE)
    seconds = time.perf_counter() - started
    answers = [bus.wait(message.id, timeout=0).response for message in sent]
    check(answers == expected, "Crossbus's answers are wrong or missing")
    return len(texts) / seconds
