import pytest


@pytest.mark.parametrize("command", ["status", "history", "doctor", "board", "config", "clean"])
def test_with_no_bus_a_report_says_so_and_makes_nothing(rig, command):
    assert "bus init" in rig.run(command, status=1).stderr
    assert not rig.home.path.exists()


def test_a_newcomer_sets_up_a_private_home_and_works_without_a_daemon(rig):
    assert rig.run("init").stdout.strip() == str(rig.home.config)
    assert rig.home.path.stat().st_mode & 0o777 == 0o700
    rig.run("config", "bots.alice.description", "Reads her own inbox")
    rig.run("init")
    assert rig.run("config", "bots.alice.description").stdout == "Reads her own inbox\n"
    waiter = rig.start("ask", "alice", "hello")
    rig.run(
        "reply",
        rig.json("claim", "--bot", "alice", "--timeout", "60")["id"],
        "hi",
        "--bot",
        "alice",
    )
    assert waiter.communicate(timeout=60)[0] == "hi\n"


def test_doctor_looks_for_commands_where_the_daemon_would(rig):
    rig.configure('[bots.tool]\ncommand = "my-tool"\n')
    failing = {
        one["name"]
        for one in rig.json("doctor", env={"BUS_BOT": "tol"}, status=1)["checks"]
        if not one["ok"]
    }
    assert failing == {"bot tool", "caller"}
    (tool := rig.folder / "my-tool").touch(0o700)
    rig.serve(env={"PATH": str(rig.folder)})
    assert str(tool) in rig.run("doctor").stdout


def test_a_backup_restores_into_a_new_home_and_overwrites_nothing(rig):
    rig.configure("[bots.alice]\n").run("send", "alice", "hello")
    (restored := rig.folder / "restored").mkdir()
    rig.run("backup", restored / "bus.db")
    assert "exists already" in rig.run("backup", restored / "bus.db", status=1).stderr
    assert rig.json("history", env={"BUS_HOME": str(restored)})[0]["body"] == "hello"


def test_the_demo_delegates_and_leaves_the_users_home_alone(rig):
    assert "NOTHING GETS LOST (9 words)" in rig.run("demo").stdout
    assert not rig.home.path.exists()
