"""Each program in examples/ runs as its docstring says."""

import gzip
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from bus import Bus
from tests.fakes import agents
from tests.fakes.model import model as model
from tests.rig import PATIENCE

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *args):
    command = [sys.executable, EXAMPLES / name, *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_map_and_reduce():
    Path("a.txt").write_text("The cat, the hat")
    Path("b.txt").write_text("the end")
    assert run("word_count.py", "a.txt", "b.txt") == "6 words in counts.csv\n"
    assert Path("counts.csv").read_text() == "the,3\ncat,1\nhat,1\nend,1\n"


def test_a_pipeline_of_two_real_agents(rig, model, monkeypatch):
    def script(request):
        if request.api != "anthropic":
            assert '"steps":["Copy","Switch"]' in request.text
            return json.dumps({"approved": True, "risks": ["Downtime"]})
        steps = ["Copy", "Switch"] if "does not fit" in request.text else []
        return f"Here it is:\n```json\n{json.dumps({'goal': 'Move', 'steps': steps})}\n```"

    model.script = script
    rig.env |= agents.environment("claude", "codex", home=rig.folder / "user", model=model)
    for name in os.environ.keys() - {"PATH", "TMPDIR", "BUS_HOME"}:  # they may steer an agent
        monkeypatch.delenv(name)
    settings = re.findall(r"bots\..*", (EXAMPLES / "pipeline.py").read_text())
    rig.configure("\n".join([*settings, "bots.planner.retry_delay = 0"])).serve()
    assert run("pipeline.py", "Move") == "1. Copy\n2. Switch\nRisk: Downtime\n"


def test_a_worker_on_another_host(rig):
    rig.configure("[bots.packer]").serve()
    there = {"BUS_URL": rig.url, "BUS_TOKEN": rig.token("packer"), "BUS_HOME": "nowhere"}
    command = [sys.executable, EXAMPLES / "remote_worker.py"]
    with subprocess.Popen(command, env=os.environ | there) as worker, Bus.open() as bus:
        try:
            done = bus.wait(bus.send("packer", "Pack it", files=[("a.log", b"a" * 999)]), PATIENCE)
            (file,) = done.response_files
            assert gzip.decompress(file.read()) == b"a" * 999
            assert done.answer(dict[str, int]) == {"a.log.gz": file.size}
            worker.send_signal(signal.SIGINT)
            assert worker.wait(PATIENCE) == 0
        finally:
            worker.kill()
    assert not Path("nowhere").exists()
