"""Real workers under a real daemon, which the tests here share. Each has bots of its own."""

import os
import signal
import sys

import pytest

from bus.admin import status
from bus.errors import Refused
from bus.queue import waiting
from bus.queue.outbox import Draft
from bus.work import control, logs, messages
from tests.dispatcher.scripts import HOLD, bot, is_alive, pids, release
from tests.rig import Rig

ESCAPE = """
import os, sys, time
if os.path.exists(os.environ["BUS_TASK"] + ".pids"):
    sys.exit()
ready, tell = os.pipe()
if not os.fork():
    os.setsid()
    print(os.getpid(), file=open(os.environ["BUS_TASK"] + ".pids", "a"), flush=True)
    os.write(tell, b"!")
    time.sleep(600)
os.read(ready, 1)
sys.exit(1)
"""
DEAF = """trap "" TERM
for earlier in $(cat deaf.pids); do kill -0 $earlier && touch overlap; done
echo $$ >>deaf.pids
while :; do sleep 1; done"""
DRAFTING = f"""echo $BUS_RUN >>$BUS_TASK.runs
bus reply $BUS_MESSAGE "draft $BUS_ATTEMPT"
echo $$ >>$BUS_TASK.pids
{HOLD}"""
VERIFY = "['sh', '-c', 'test $BUS_ATTEMPT = 2 || { echo 3 tests failed; exit 1; }']"
AT_ONCE = "retry_delay = 0"

SETTINGS = f"""
[dispatcher]
kill_grace = 0.3
max_workers = 3
[limits]
max_message_bytes = 1000000
max_hops = 3
[bots]
count.command = ["wc", "-w"]
cat.command = "cat"
missing.command = "no-such-program"
plain.command = "./bus.toml"
sender.webhook = {{ url = "http://127.0.0.1:9/", secret_env = "HOOK_SECRET" }}
{bot("env", "env; command -v bus", 'env = { GREETING = "hi" }')}
{bot("failing", 'echo "attempt $BUS_ATTEMPT went wrong" >&2; exit 1', "retry_delay = 0.1")}
{bot("limited", "test -e limited || { touch limited; exit 75; }; echo $BUS_ATTEMPT")}
{bot("deaf", DEAF, "timeout = 1", "attempts = 2", AT_ONCE)}
{bot("parent", f"sleep 600 & echo $! >>$BUS_TASK.pids; {HOLD}")}
{bot("hasty", "sleep 600 & echo $! >>$BUS_TASK.pids; echo bye")}
{bot("escaping", f"{sys.executable} -c '{ESCAPE}'", AT_ONCE)}
{bot("drafting", DRAFTING, AT_ONCE)}
{bot("flooding", "yes")}
{bot("garbled", "head -c 4 garbage")}
{bot("tidy", "cat precious", 'cwd = "mine"')}
{bot("busy", f"echo $$ >>$BUS_TASK.pids; {HOLD}", "concurrency = 3")}
{bot("ping", "bus send pong again 2>&1; true")}
{bot("pong", "bus send ping again 2>&1; true")}
{bot("chicken", "bus ask egg first")}
{bot("egg", "bus ask chicken first 2>&1; true")}
{bot("patient", "bus ask busy please", "timeout = 5", "concurrency = 3")}
{bot("checked", "cat", f"verify = {VERIFY}", AT_ONCE)}
"""


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("workers")).configure(SETTINGS)
    rig.serve(env={"HOOK_SECRET": "hush", "NOTIFY_SOCKET": "", "KEPT": "yes"})
    yield rig
    rig.close()


def send(rig, to, body="hello"):
    return rig.person(messages.send, to, body)


def outcome(rig, sent):
    return rig.person.block(waiting.wait, sent.id, timeout=60)


def test_what_a_worker_prints_is_its_answer(rig):
    assert outcome(rig, send(rig, "count", "one two three")).response.strip() == "3"


def test_a_long_and_awkward_message_reaches_a_worker_unchanged(rig):
    text = "$(touch gotcha) `id` \0 é\r\n" * 20_000 + "\n"
    assert outcome(rig, send(rig, "cat", text)).response == text[:-1]


def test_a_worker_is_told_who_it_is_and_none_of_the_buss_secrets(rig):
    sent = send(rig, "env")
    *lines, command = outcome(rig, sent).response.splitlines()
    env = dict(line.split("=", 1) for line in lines if "=" in line)
    told = [env[f"BUS_{name}"] for name in ("BOT", "TASK", "MESSAGE", "FROM", "ATTEMPT", "HOME")]
    assert told == ["env", sent.task, str(sent.id), "operator", "1", str(rig.home.path)]
    assert (env["GREETING"], env["KEPT"], command) == ("hi", "yes", str(rig.home.path / "bin/bus"))
    assert not {"HOOK_SECRET", "NOTIFY_SOCKET"} & env.keys()


@pytest.mark.parametrize("name", ["missing", "plain"])
def test_a_command_that_cannot_run_fails_at_once_with_that_reason(rig, name):
    sent = send(rig, name)
    assert "not found, or is not executable" in outcome(rig, sent).error
    assert len(rig.show(sent.id).runs) == 1


def test_a_worker_that_always_fails_gets_spaced_attempts_and_shows_its_stderr(rig):
    sent = send(rig, "failing")
    assert (
        outcome(rig, sent).error
        == "After 3 attempts: The worker exited with status 1: attempt 3 went wrong"
    )
    first, second, third = rig.show(sent.id).runs
    assert second.started_at - first.ended_at >= 0.1
    assert third.started_at - second.ended_at >= 0.2
    assert rig.person(logs.logs, sent.id, run=first.id).stderr.text == "attempt 1 went wrong\n"


def test_a_rate_limited_bot_cools_down_and_is_charged_no_attempt(rig):
    sent = send(rig, "limited")
    rig.until(lambda: "cools down" in (rig.show(sent.id).reason or ""))
    rig.person(control.resume, "limited")
    assert outcome(rig, sent).response == "1"


def test_a_worker_that_ignores_sigterm_is_dead_before_its_retry(rig):
    assert "timed out after 1s" in outcome(rig, send(rig, "deaf")).error
    assert not (rig.home.path / "overlap").exists()
    assert [*map(is_alive, pids(rig, "deaf", 2))] == [False, False]


def test_cancelling_ends_the_whole_process_group_and_leaves_no_stale_lock(rig):
    sent = send(rig, "parent")
    (child,) = pids(rig, sent.task)
    rig.person(control.cancel, sent.id)
    again = rig.person(control.retry, sent.id)
    pids(rig, sent.task, 2)
    assert not is_alive(child)
    release(rig, sent.task)
    assert outcome(rig, again).status == "done"
    assert [run.outcome for run in rig.show(sent.id).runs] == ["cancelled", "answered"]


def test_even_success_empties_the_process_group(rig):
    sent = send(rig, "hasty")
    assert outcome(rig, sent).response == "bye"
    assert not is_alive(pids(rig, sent.task)[0])


@pytest.mark.parametrize("remedy", ["force", "kill"])
def test_a_survivor_outside_the_group_holds_up_the_retry(rig, remedy):
    sent = send(rig, "escaping")
    (survivor,) = pids(rig, sent.task)
    try:
        (stuck,) = rig.until(lambda: rig.person(status.status, "escaping").stuck)
        assert stuck.remedy == f"bus retry --force {sent.task}"
        assert len(rig.show(sent.id).runs) == 1
        if remedy == "force":
            rig.person(control.retry, sent.task, force=True)
            rig.until(lambda: len(rig.show(sent.id).runs) == 2)
    finally:
        os.kill(survivor, signal.SIGKILL)
    assert outcome(rig, sent).status == "done"


def test_a_reply_is_a_draft_until_the_worker_exits_well_and_a_stale_one_is_refused(rig):
    sent = send(rig, "drafting")
    pids(rig, sent.task)
    assert rig.show(sent.id).messages[0].status == "pending"
    with pytest.raises(Refused, match="not stuck"):
        rig.person(control.retry, sent.id, force=True)
    os.kill(pids(rig, sent.task)[0], signal.SIGTERM)
    pids(rig, sent.task, 2)
    stale = (rig.home.path / f"{sent.task}.runs").read_text().split()[0]
    late = rig.run(
        "reply", sent.id, "late", env={"BUS_BOT": "drafting", "BUS_RUN": stale}, status=1
    )
    assert "is over" in late.stderr
    release(rig, sent.task)
    assert outcome(rig, sent).response == "draft 2"


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("flooding", "max_message_bytes"), ("garbled", "not valid UTF-8 (at byte 3)")],
)
def test_bad_output_fails_with_its_cause(rig, name, complaint):
    (rig.home.path / "garbage").write_bytes(b"ok \xff")
    sent = send(rig, name)
    assert complaint in outcome(rig, sent).error
    assert rig.person(logs.logs, sent.id).stdout.size <= 1_000_002


def test_nothing_is_deleted_from_a_folder_that_the_user_owns(rig):
    (mine := rig.home.path / "mine").mkdir()
    (mine / "precious").write_text("kept")
    assert outcome(rig, send(rig, "tidy")).response == "kept"
    rig.run("clean", env={"BUS_MAINTENANCE__KEEP_LOGS": "0", "BUS_MAINTENANCE__KEEP_FINISHED": "0"})
    assert [file.name for file in mine.iterdir()] == ["precious"]


def test_a_busy_bot_starves_no_other(rig):
    queue = rig.person(messages.send_many, [Draft("busy", "work")] * 6)
    for sent in queue[:3]:
        pids(rig, sent.task)
    other = send(rig, "cat")
    assert "free worker" in rig.show(other.id).reason
    release(rig, queue[0].task)
    assert outcome(rig, other).status == "done"
    pids(rig, queue[3].task)
    assert rig.show(other.id).runs[0].id < rig.show(queue[3].id).runs[0].id
    for sent in queue[1:]:
        release(rig, sent.task)
    assert {outcome(rig, sent).status for sent in queue} == {"done"}


def test_a_wait_frees_its_place_and_pauses_its_timeout(rig):
    asking = rig.person(messages.send_many, [Draft("patient", "work")] * 3)
    helpers = rig.until(lambda: len(found := rig.person(messages.inbox, "busy")) == 3 and found)
    for helper in helpers:
        pids(rig, helper.task)
    assert rig.person.block(waiting.wait, asking[0].id, timeout=5).status == "pending"
    for helper in helpers:
        release(rig, helper.task)
    assert [[run.outcome for run in rig.show(outcome(rig, sent).id).runs] for sent in asking] == [
        ["answered"]
    ] * 3


def test_workers_that_always_write_to_each_other_are_stopped_with_one_alert(rig):
    send(rig, "ping")
    rig.until(
        lambda: any(
            "max_hops" in (one.response or "") for one in rig.person(messages.history, "pong")
        )
    )
    assert len(rig.person(messages.history, "pong")) == 3
    assert sum("max_hops" in alert.text for alert in rig.person(status.status).alerts) == 1


def test_asking_back_the_worker_that_waits_for_you_names_the_cycle(rig):
    assert "needs a free slot of chicken" in outcome(rig, send(rig, "chicken")).response


def test_success_counts_only_once_verify_passes_and_its_output_goes_into_the_retry(rig):
    sent = send(rig, "checked")
    assert outcome(rig, sent).response.endswith("verify exited with status 1:\n3 tests failed")
    assert [run.outcome for run in rig.show(sent.id).runs] == ["unverified", "answered"]
