from datetime import date, timedelta

from bus import Bus
from tests.bus.board.test_traces import delegate
from tests.team import Team


def words(done):
    return [" ".join(line.split()) for line in done.stdout.splitlines()]


def test_costs_and_traces_never_show_missing_dollars_as_zero(rig):
    assert "No agent's run ended from" in rig.configure().run("costs").stderr
    rig.skip_ahead(-12 * 3600)
    delegate(team := Team(rig))
    team.ask("coder", "\x1b[2JSilent")
    team.start("coder").end(tokens=0)

    assert words(rig.run("costs", "--since", "Yesterday", "--by", "Sender"))[2:] == [
        "lead 2 102 $0.50 + 100 tokens with no price",
        "operator 3 20 $0.50 + 1 run with no price",
        "Total 5 122 $1.00 + 100 tokens with no price",
    ]
    _, lead, coder, script, failed, total = words(rig.run("trace", 1))
    assert lead == "1 lead t1 done (2 runs) 5h 2h 20 $0.50 The request"
    assert coder == "├ 2 coder t2 done 2h 3h 100 not reported First part"
    assert script.startswith("│ └ 4 script t4 done 3h")
    assert failed.endswith("$0.50 Second part · No disk")
    assert total.endswith("12h queued · 8h running · 122 tokens, $1.00 (no price for 100 tokens)")
    assert "Cost 122 tokens, $1.00 (no price for 100 tokens)" in words(rig.run("show", "t1"))
    assert "Cost 100 tokens, dollars not reported" in words(rig.run("show", "t2"))
    assert r"not reported not reported \x1b[2JSilent" in words(rig.run("trace", "t5"))[1]
    assert (
        "'last tuesdy' is not a time" in rig.run("costs", "--since", "last tuesdy", status=1).stderr
    )

    tree, listed = rig.json("trace", 1), rig.json("costs")
    assert {"id", "to_bot", "status", "seconds", "tokens", "cost_usd"} < tree["children"][0].keys()
    with Bus.open() as bus:
        assert bus.trace(1).children[0].children[0].to_bot == "script"
        for since in (timedelta(days=1), date.today() - timedelta(days=1)):
            assert [one.cost_usd for one in bus.costs(since)] == [one["cost_usd"] for one in listed]
