"""The how-to "A team of coding agents", with the real Claude Code and Codex."""

import threading

from tests.dispatcher.agents.test_codex import patch
from tests.docs.test_docs import ROOT
from tests.fakes.model import in_turn
from tests.fakes.model import model as model
from tests.rig import PATIENCE, eventually
from tests.staged_board import git, repository
from tests.stories.following import Reader, tool, turn_for
from tests.workshop import commit

HOW_TO = ROOT / "docs/how-to/team-of-coding-agents.md"
# While the file `hold` exists, a test run says so and waits.
MAKEFILE = """test:
\t@while [ -e ~/hold ]; do touch ~/held; sleep 0.05; done
\tgrep -qi hello greeting && ! grep -q '<<<' greeting
"""


def write(text):
    return patch("*** Delete File: greeting"), patch("*** Add File: greeting", f"+{text}")


def team(coders_may_start):
    """The model's part: each turn's script, by a phrase of its prompt. The first match counts."""
    lead = {
        "Both are sound": in_turn(tool("merge", ids=["t2", "t3"]), "Both parts are in my branch."),
        "It is loud now": in_turn(tool("send", to="reviewer", body="Read t2 and t3"), "Asked."),
        "Read t2 and t3": in_turn(tool("diff", id="t2"), tool("diff", id="t3"), "Both are sound."),
        "friendly, and loud": in_turn(
            tool("send", to="coder", body="Be friendly"),
            tool("send", to="coder", body="Be loud"),
            "Sent both parts.",
        ),
    }
    coder = {
        "in conflict": in_turn(*write("HELLO, FRIEND"), "I kept both."),
        "\nBe friendly": in_turn(*write("Hello, friend"), "It is friendly now."),
        "\nBe loud": in_turn(*write("HELLO"), "It is loud now."),
    }

    def script(request):
        turns = lead if request.api == "anthropic" else coder
        assert turns is lead or coders_may_start.wait(PATIENCE)
        return turn_for(request, turns)

    return script


def test_one_merge_lands_a_team_s_conflicting_work(rig, model):
    reader = Reader(rig, HOW_TO, model, "claude", "codex")
    user = reader.home
    (user / "code").mkdir()
    app = repository(user / "code/app")
    commit(app, "Makefile", MAKEFILE)
    start = commit(app, "greeting", "Hello\n")
    model.script = team(coders_may_start := threading.Event())
    rig.run("init")
    reader.add_settings()
    rig.serve()

    asking = rig.start("ask", "lead", "Make the greeting friendly, and loud", cwd=app)
    for part in ("\nBe friendly", "\nBe loud"):  # both are in mid-turn
        model.wait_for(lambda one, part=part: one.api == "responses" and part in one.prompt)
    rig.kill_daemon()
    coders_may_start.set()
    rig.serve()
    answer, said = asking.communicate(timeout=3 * PATIENCE)
    assert answer == "Both parts are in my branch.\n", said

    read = model.wait_for(lambda one: "Read t2 and t3" in one.prompt and len(one.results) == 2)
    assert "+Hello, friend" in read.results[0]
    assert "+HELLO" in read.results[1]
    mending = model.wait_for(lambda one: "in conflict" in one.prompt)
    assert "It is loud now." in mending.text  # the session that wrote it
    lead = rig.json("show", "t1")
    assert (lead["column"], lead["changes"]["state"]) == ("Needs review", "unmerged")
    assert [child["column"] for child in lead["children"]] == ["Done"] * 3
    assert "t1 has 1 file (+1 -1) unmerged" in rig.run("status").stdout
    assert "+HELLO, FRIEND" in rig.run("diff", "t1").stdout
    assert git(app, "rev-parse", "main") == start

    (user / "hold").touch()
    merging = rig.start("merge", "t1", cwd=app)
    eventually((user / "held").exists)
    rig.kill_daemon()
    (user / "hold").unlink()
    rig.serve()
    assert merging.wait(PATIENCE) == 0, merging.communicate()
    assert (app / "greeting").read_text() == "HELLO, FRIEND\n"
    assert git(app, "status", "--porcelain") == ""
    assert rig.json("show", "t1")["column"] == "Done"
    status = rig.json("status")
    assert (status["unmerged"], status["decisions"], status["alerts"]) == ([], [], [])
