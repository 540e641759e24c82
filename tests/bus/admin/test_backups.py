"""Scheduled backups, and the drill: from one of them to a new home where the work goes on."""

import shutil
import stat
from contextlib import closing, nullcontext
from pathlib import Path

import pytest

from bus import Bus, settings
from bus.admin import backups
from bus.admin.status import status
from bus.base.locks import locked
from bus.errors import Busy, ConfigError, Forbidden, StoreError
from bus.work import messages
from tests.rig import Rig, eventually

DAY = 86400
NIGHTLY = '[bots.alice]\n[backups]\ncron = "0 3 * * *"\nkeep = 2\n'


def pretend(rig):
    """Make a backup, with no time spent on the copy."""
    return Path(backups.back_up(rig.person, lambda draft: draft.write_text("rows")).file)


def check(rig):
    return next((one for one in rig.person(status).checks if one.name == "backup"), None)


def test_the_first_is_due_at_once_and_missed_times_are_made_up_by_one(rig):
    assert not rig.configure().system(backups.is_due)
    assert not check(rig)
    assert "backups.cron is not set" in check(rig.configure("backups.keep = 3")).detail
    assert rig.configure(NIGHTLY).system(backups.is_due)
    assert check(rig).detail == "none yet · one is due"
    for jump in (DAY + 3600, 9 * DAY, -30 * DAY):  # the last puts a wrong clock right
        file = pretend(rig)
        assert not rig.system(backups.is_due)
        assert f"{file} · 0.0 MB · next in" in check(rig).detail
        rig.skip_ahead(jump)
        assert rig.system(backups.is_due)


def test_only_its_own_oldest_are_deleted(rig):
    first = pretend(rig.configure(NIGHTLY))
    names = "format-0001-x.db", "scheduled-20000101-030000-abcd.db", f"{first.name}.kept"
    others = {Path(shutil.copy(first, first.with_name(name))) for name in names}
    (left_by_a_kill := first.with_name(f".draft.{rig.home.host}.x")).mkdir()
    (left_by_a_kill / "backup.db").touch()
    made = [pretend(rig) for _ in range(3)]
    assert set(rig.home.backups.iterdir()) == {*others, *made[1:]}
    made[2].unlink()  # so it does not count
    newest = pretend(rig)
    assert set(rig.home.backups.iterdir()) == {*others, made[1], newest}


@pytest.mark.sqlite_only
def test_a_bus_that_lost_its_database_keeps_the_backups_of_the_old_one(rig):
    old = {pretend(rig.configure(NIGHTLY)), pretend(rig)}
    rig.store.close()
    for file in rig.home.path.glob("bus.db*"):
        file.unlink()
    with closing(Rig(rig.folder)) as empty:
        new = [pretend(empty) for _ in range(3)]
    assert set(rig.home.backups.iterdir()) == {*old, *new[1:]}


def test_a_failure_deletes_nothing_and_shows_until_a_backup_is_made(rig):
    def fail(draft):
        draft.write_text("half")
        raise StoreError("The disk is on fire.")

    good = {pretend(rig.configure(NIGHTLY)), pretend(rig)}
    with pytest.raises(backups.BackupFailed, match="on fire"):
        backups.back_up(rig.person, fail)
    assert set(rig.home.backups.iterdir()) == good
    assert not rig.person(status).healthy
    assert "The disk is on fire. The last good one was" in check(rig).detail
    assert rig.system(backups.is_due)
    pretend(rig)
    assert rig.person(status).healthy


def test_a_backup_does_not_fill_the_disk_or_stand_in_for_an_unmounted_one(rig, monkeypatch):
    with pytest.raises(backups.BackupFailed, match="disk/bus cannot be written: No such file"):
        pretend(rig.configure(f'{NIGHTLY}folder = "disk/bus"'))
    monkeypatch.setattr(backups, "SPARE_BYTES", 2**60)
    with pytest.raises(backups.BackupFailed, match=r"It needs .* MB free"):
        pretend(rig.configure(NIGHTLY))


def test_the_bus_takes_writes_meanwhile_and_the_file_is_private(rig):
    def write(draft):
        rig.person(messages.send, "alice", "meanwhile")
        backups.copy(rig.store.backend, draft)

    file = Path(backups.back_up(rig.configure(NIGHTLY).person, write).file)
    assert [stat.S_IMODE(one.stat().st_mode) for one in (file, file.parent)] == [0o600, 0o700]
    assert [*file.parent.iterdir()] == [file]


@pytest.mark.sqlite_only
def test_neither_an_agent_nor_a_second_process_may_turn_the_backups_over(rig):
    rig.configure(NIGHTLY)
    with pytest.raises(Forbidden, match="Only a person may make a backup"):
        backups.back_up(rig.agent("alice"), Path.touch)
    with locked(rig.home.path / "backup.lock", 1), pytest.raises(Busy):
        pretend(rig)
    assert check(rig).ok


@pytest.mark.parametrize(
    ("line", "complaint"),
    [('cron = "nightly"', "5 fields"), ('cron = ""', "5 fields"), ("keep = 0", "backups.keep")],
)
def test_settings_that_would_make_no_backup_are_refused(line, complaint):
    with pytest.raises(ConfigError, match=complaint):
        settings.parse(f"[backups]\n{line}")


@pytest.mark.postgres_only
def test_of_several_hosts_one_makes_it_and_each_deletes_only_its_own(rig):
    shared = f'{NIGHTLY}folder = "{rig.folder / "shared"}"\n[web]\nenabled = false'
    with closing(Rig(rig.folder / "b", rig.database_url)) as other:
        for host in (rig, other):
            host.configure(shared).serve()
        (first,) = eventually(lambda: [*rig.folder.glob("shared/*.db")])
        eventually(lambda: "Backed up" in rig.log + other.log)
        maker, idle = (rig, other) if "Backed up" in rig.log else (other, rig)
        assert f"on {maker.home.host} · {first}" in check(idle).detail
        assert not idle.system(backups.is_due)
        made = [pretend(idle) for _ in range(3)]
        assert {*rig.folder.glob("shared/*")} == {first, *made[1:]}


DRILL = """
[web]
enabled = false
[bots.reader]
command = ["sh", "-c", 'cat "$BUS_FILES"/* | tee "$BUS_OUT/copy.txt"']
[bots.slow]
command = ["sh", "-c", 'until [ -e go ]; do sleep 0.05; done; cat "$BUS_FILES"/*']
"""


def test_the_drill_from_a_scheduled_backup_to_a_new_home(rig, request):
    (report := rig.folder / "report.txt").write_text("figures")
    rig.configure(DRILL).serve()
    with Bus.open(home=rig.home.path) as bus:
        done = bus.wait(bus.send("reader", "Read", files=[report]).id)
        running, queued = (bus.send("slow", "Go", files=[report]) for _ in range(2))
    rig.until(lambda: rig.show(running.task).state == "running")
    rig.run("config", "backups.cron", "@daily")
    rig.run("reload")
    eventually(lambda: "Backed up" in rig.log)
    file, *_ = rig.home.backups.glob("scheduled-*.db")
    assert str(rig.home.backups / "scheduled-") in rig.run("status").stdout

    server = rig.database_url and request.getfixturevalue("postgres_server")
    empty = server.database() if server else nullcontext()
    with empty as url, closing(Rig(rig.folder / "new", url)) as new:
        new.configure(DRILL).run("restore", file)
        (new.home.path / "go").touch()
        new.serve()
        with Bus.open(home=new.home.path) as bus:
            (answer,) = bus.wait(done.id).response_files
            assert (answer.name, answer.read()) == ("copy.txt", b"figures")
            assert [bus.wait(one.id).response for one in (running, queued)] == ["figures"] * 2
            assert bus.wait(later := bus.send("reader", "Again", files=[report]).id).response
        assert later > queued.id
        assert new.person(status).healthy


@pytest.mark.sqlite_only
def test_the_daemon_reports_a_failure_and_the_command_makes_one_at_once(rig):
    rig.configure(f'{NIGHTLY}folder = "disk/bus"\n[web]\nenabled = false').serve()
    eventually(lambda: not check(rig).ok)
    assert "backup: Failed" in rig.run("status", status=1).stdout
    (rig.home.path / "disk").mkdir()
    eventually(lambda: rig.run("backup", status=None).returncode == 0)
    assert "disk/bus/scheduled-" in rig.run("status").stdout
