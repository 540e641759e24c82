from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from adapters.web.metrics import _Bus
from bus.admin import maintenance, restoring, tally
from bus.app import open_store
from bus.base.states import Outcome
from bus.board import questions
from bus.core.agent_sessions import Usage
from bus.queue.runs import Result
from bus.work import control, dispatch, messages


@pytest.fixture
def rig(rig):
    return rig.configure("""
        maintenance.keep_finished = 0
        bots.alice = {}
        bots.coder = { agent = "claude", attempts = 2, retry_delay = 0 }
        bots.critic = { agent = "codex" }
    """)


def scrape(rig):
    """The samples, by keys such as "messages_total coder done"."""
    families = text_string_to_metric_families(generate_latest(_Bus(rig.store)).decode())
    return {
        " ".join([one.name.removeprefix("crossbus_"), *one.labels.values()]): one.value
        for family in families
        for one in family.samples
    }


def counters(rig):
    return {key: value for key, value in scrape(rig).items() if "_total" in key or "time_to" in key}


def run(rig, outcome=Outcome.ANSWERED, seconds=0, usd=0.25):
    (job,) = rig.system(dispatch.cycle, {}, (), ["coder", "critic"]).new
    rig.skip_ahead(seconds)
    usage = Usage(None, {"input_tokens": 70, "output_tokens": 30, "cost_usd": usd})
    rig.system(dispatch.cycle, {job.token: Result(outcome, "text", usage)}, (), ())


def answer(rig, bot="coder", **options):
    rig.person(messages.send, bot, "hi")
    run(rig, **options)


def test_outcomes_times_and_costs_are_counted(rig):
    fresh = scrape(rig)
    assert fresh["messages_total coder failed"] == fresh["cost_usd_total coder"] == 0
    rig.person(messages.send, "coder", "retried")
    rig.skip_ahead(400)
    run(rig, Outcome.FAILED)
    run(rig, seconds=1000)
    answer(rig, outcome=Outcome.UNUSABLE)
    answer(rig, "critic", usd=0)
    rig.person(control.cancel, rig.person(messages.send, "coder", "hi").task)
    now = scrape(rig)
    outcomes = [now[f"messages_total coder {how}"] for how in tally.OUTCOMES.values()]
    assert outcomes == [1, 1, 1, 0]
    starts = [now[f"time_to_start_seconds_bucket coder {le}"] for le in ("300.0", "900.0", "+Inf")]
    assert starts == [1, 2, 2]
    assert now["time_to_finish_seconds_count coder"] == 2
    assert 1400 < now["time_to_finish_seconds_sum coder"] < 1600
    assert (now["tokens_total coder"], now["cost_usd_total coder"]) == (300, 0.75)
    assert now["tokens_total critic"] == 100
    assert "cost_usd_total critic" not in now


def test_the_gauges_show_what_waits(rig):
    rig.person(messages.send, "alice", "later", at="1d")
    rig.person(messages.send, "coder", "running")
    (job,) = rig.system(dispatch.cycle, {}, (), ["coder"]).new
    rig.agent("coder", run=job.token)(questions.question, "Which?")
    rig.agent("coder", run=job.token)(messages.send, "operator", "hi")
    rig.skip_ahead(1000)
    rig.person(messages.send, "alice", "hi")
    rig.person(control.pause, "alice")
    rig.skip_ahead(700)
    now = scrape(rig)
    assert [now[f"queue_depth {bot}"] for bot in ("alice", "coder", "(other)")] == [2, 0, 1]
    assert 700 <= now["oldest_wait_seconds alice"] < 1000
    assert now["oldest_wait_seconds coder"] == now["healthy"] == 0
    assert now["running coder"] == now["bot_paused alice"] == now["decisions_open"] == 1


def test_no_clean_up_restore_or_removed_bot_lowers_a_counter(rig):
    answer(rig)
    maintenance.backup(rig.store, backup := rig.folder / "backup.db")
    answer(rig)
    assert rig.system.block(maintenance.clean).deleted == 2  # before any scrape
    answer(rig)
    assert counters(rig)["messages_total coder done"] == 3
    for done in (4, 5):
        answer(rig)
        restoring.restore(rig.home, backup, open_store, lambda home: None)
        before = counters(rig)
        assert before["messages_total coder done"] == done
        assert (before["tokens_total coder"], before["cost_usd_total coder"]) == (
            done * 100,
            done / 4,
        )
    after = counters(rig.configure())
    assert {key: after[key] for key in before if "coder" in key}.items() <= before.items()


def test_scrapes_at_once_count_each_event_once(rig, monkeypatch):
    monkeypatch.setattr(tally, "BATCH", 4)
    for _ in range(10):
        answer(rig)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(counters, [rig] * 4))
    assert {one["messages_total coder done"] for one in found} == {10}
    assert {one["time_to_start_seconds_count coder"] for one in found} == {10}
