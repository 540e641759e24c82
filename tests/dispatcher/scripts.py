"""Shell workers that a test can hold, release and watch."""

import json
import subprocess

from tests.rig import eventually

HOLD = "until test -e $BUS_TASK.go; do sleep 0.05; done"


def bot(name, script, *settings):
    return "\n".join(
        [f"[bots.{name}]", f"command = {json.dumps(['sh', '-c', script])}", *settings, ""]
    )


def release(rig, task):
    (rig.home.path / f"{task}.go").touch()


def pids(rig, name, at_least=1):
    """What workers have written to NAME.pids, once that is enough."""
    file = rig.home.path / f"{name}.pids"
    eventually(lambda: file.exists() and file.read_text().count("\n") >= at_least)
    return [int(pid) for pid in file.read_text().split()]


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def keepers(rig):
    """The pids of the home's keepers."""
    listed = subprocess.check_output(["ps", "-axww", "-o", "pid=,command="], text=True)
    lines = (line for line in listed.splitlines() if line.endswith(f" {rig.home.path}"))
    return [int(line.split()[0]) for line in lines if "keeper.server" in line]
