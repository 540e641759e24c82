from tests.fakes.bb import MANAGED, refusal
from tests.rig import eventually


def test_the_daemon_and_the_commands_against_bb(rig, bb):
    def check(command="status"):
        checks = rig.json(command, status=None)
        checks = checks["checks"] if isinstance(checks, dict) else checks
        return next(one for one in checks if one["name"] == "bb")

    bb.add("thr_a", status="active", **MANAGED)
    rig.configure(f'[bb]\nurl = "{bb.url}/"').serve()
    eventually(lambda: check()["detail"] == f"following bb at {bb.url}")
    assert check("doctor")["detail"] == f"bb at {bb.url} has 2 projects"

    inside = {"BB_THREAD_ID": "thr_a"}
    rig.run("note", "Tests pass", env=inside)
    assert "Only a person" in rig.run("move", "done", env=inside).stderr
    card = rig.show("thr_a")
    assert (card.column, card.note) == ("Needs review", "Tests pass")

    assert "add --yes" in rig.run("move", "done", "thr_a", status=1).stderr
    assert rig.run("move", "done", "thr_a", "--yes").stdout == f"{card.id} is in Done.\n"
    assert bb.is_archived("thr_a")
    bb.overrides["unarchive"] = refusal(500, "internal", "Oops")
    assert (
        "stays in Done. It was not unarchived" in rig.run("move", "todo", "thr_a", status=1).stderr
    )

    bb.stop()
    eventually(lambda: not check()["ok"])
    assert not rig.json("status", status=1)["healthy"]
    rig.kill_daemon()
    assert "once `bus serve` is running" in rig.run("move", "todo", "thr_a", status=3).stderr
