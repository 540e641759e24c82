from bus import Bus
from bus.search import index
from bus.work import messages


def test_search_and_history_through_each_door(rig):
    rig.configure("[bots.ada]\n")
    rig.person(messages.send, "ada", "Run it with --force,\n\x1b]0;x\x07 at the café", "Deploy")
    heading, excerpt = rig.run("search", "CAFE", "--force").stdout.splitlines()
    assert heading.startswith("t1  Deploy  message 1")
    assert excerpt == r"    Run it with --force, \x1b]0;x\x07 at the café"
    assert rig.run("search", '"force with"').stderr == "Nothing matches.\n"

    rig.serve()
    rig.until(lambda: not rig.system(index.lag))  # the daemon indexes it unasked
    (hit,) = rig.json("search", "deploy")
    assert (hit["task"], hit["message"], hit["excerpt"]) == ("t1", 1, "Deploy")
    assert len(rig.json("history", "--since", "1h", "--status", "PENDING")) == 1
    with Bus.open("ada", url=rig.url, token=rig.token("ada")) as bus:
        assert [(one.message, one.marks) for one in bus.search("run")] == [(1, [(0, 3)])]
        assert bus.history(status="done", since="1h") == []
