import httpx
import pytest

from adapters.plannotator import release
from adapters.web.token import operator_token
from bus.board import questions, threads
from bus.core import feed
from tests.adapters.plannotator.reviewing import PLAN, SETTINGS, ask, is_gone, key_of, settled
from tests.fakes.plannotator import install
from tests.rig import PATIENCE, eventually


@pytest.fixture
def person(site):
    return site.client(site.token)


@pytest.fixture
def page(site):
    """As the sandboxed page calls: with no origin and no sign-in."""
    return site.client(Origin="null")


def state(rig, review):
    now = rig.person(questions.decision, review.id)
    return now.status, now.answer, now.feedback


def test_only_a_signed_in_person_gets_a_key_and_it_opens_nothing_else(rig, site, person, page):
    review = ask(rig)
    assert site.client().get(f"/plannotator/{review.id}").status_code == 401
    key = key_of(person, review)
    assert page.get("/relay/api/plan", headers=key).json() == {"plan": PLAN}
    secret = key["Authorization"].removeprefix("Bearer ")
    other = secret.replace(f"{review.id}-", f"{ask(rig, 'Another').id}-", 1)
    for wrong in None, f"{secret}x", other, site.token:
        assert site.client(wrong).post("/relay/api/approve").status_code == 404
    assert page.post(f"/relay/{secret}/api/approve").status_code == 404
    assert page.get(f"/plannotator/{review.id}").status_code == 403
    assert page.post("/relay/%2e%2e/api/v1/status", headers=key).status_code == 404
    assert site.client(secret).get("/").status_code == 401
    assert "sandbox;" in page.get("/relay/", headers=key).headers["Content-Security-Policy"]
    seen = person.get("/relay/test/self", headers=key | {"Cookie": "a=b"}).json()["headers"]
    assert not {"cookie", "authorization", "origin"} & set(seen)
    assert state(rig, review)[0] == "pending"


def test_it_keeps_to_loopback_and_the_home_and_knows_who_asks(rig, person, monkeypatch):
    for name in ("PLANNOTATOR_REMOTE", "PLANNOTATOR_PORT", "BUS_TOKEN"):
        monkeypatch.setenv(name, "1")
    env = person.get("/relay/test/self", headers=key_of(person, ask(rig))).json()["env"]
    assert env["PLANNOTATOR_REMOTE"] == "0"
    assert env["PLANNOTATOR_ORIGIN"] == "copilot-cli"
    assert env["PLANNOTATOR_DATA_DIR"].startswith(str(rig.home.path))
    assert not {"PLANNOTATOR_PORT", "BUS_TOKEN"} & set(env)

    env = person.get("/relay/test/self", headers=key_of(person, ask(rig, asker="gemini"))).json()[
        "env"
    ]
    assert env["PLANNOTATOR_ORIGIN"] == "gemini-cli"


@pytest.mark.parametrize(
    ("button", "feedback", "expected"),
    [
        ("approve", "", ("Approve", None)),
        ("approve", "Mind the index", ("Approve", "Mind the index")),
        ("deny", "Too risky é", ("Request changes", "Too risky é")),
        ("deny", " ", ("Request changes", "No reason was given.")),
    ],
)
def test_a_decision_reaches_the_agent_and_ends_it(button, feedback, expected, rig, person, page):
    review = ask(rig)
    key = key_of(person, review)
    assert page.post(f"/relay/api/{button}", headers=key, json={"feedback": 7}).status_code in (
        400,
        422,
    )
    assert page.post(f"/relay/api/{button}", headers=key, json={"feedback": feedback}).json() == {
        "ok": True
    }
    heard = rig.agent("coder").block(questions.await_decision, review.id, PATIENCE)
    assert (heard.answer, heard.feedback, heard.decided_by) == (*expected, "operator")
    assert not page.post("/relay/api/approve", headers=key).is_success
    assert "review is over" in person.get(f"/plannotator/{review.id}").text


@pytest.mark.parametrize("ending", ["cancelled", "thread deleted"])
def test_it_stops_when_the_review_ends_elsewhere(ending, rig, person, page):
    rig.person(threads.thread, "started", "a", "Deploy")
    review = rig.agent("ada", thread="a")(questions.review, PLAN)
    key = key_of(person, review)
    pid = page.get("/relay/test/self", headers=key).json()["pid"]
    if ending == "cancelled":
        rig.person(questions.decide, review.id, "cancel")
    else:
        rig.person(threads.thread, "deleted", "a")
    eventually(lambda: is_gone(pid))
    assert page.get("/relay/api/plan", headers=key).status_code == 404
    eventually(lambda: not any((release.folder(rig.home) / "reviews").iterdir()))


def test_an_exit_without_a_decision_leaves_the_review_open(rig, person, page):
    review = ask(rig)
    page.post("/relay/test/leave", headers=key_of(person, review))
    eventually(lambda: "exited (0) with no decision" in settled(person, review).text)
    assert state(rig, review) == ("pending", None, None)
    page.post("/relay/api/approve", headers=key_of(person, review, "again=1"))
    assert state(rig, review) == ("done", "Approve", None)


def test_an_approval_that_goes_round_the_relay_is_refused_and_logged(rig, person):
    review = ask(rig)
    port = person.get("/relay/test/self", headers=key_of(person, review)).json()["port"]
    httpx.post(f"http://127.0.0.1:{port}/api/approve", json={}, trust_env=False)
    rig.until(lambda: any(one.kind == "refused" for one in rig.person(feed.page, None).events))
    assert state(rig, review) == ("pending", None, None)


@pytest.mark.parametrize(
    ("script", "told"),
    [
        ("echo '<b>No luck' >&2; exit 3", "exited (3) with no decision. &lt;b&gt;No luck"),
        (
            """echo '{"port": 1, "isRemote": true}' >"$PLANNOTATOR_READY_FILE"; sleep 99""",
            "loopback",
        ),
    ],
)
def test_a_program_that_cannot_serve_says_why(script, told, rig, site):
    broken = install(rig.folder / "broken", f"#!/bin/sh\n{script}\n".encode())
    rig.configure(f'{SETTINGS}binary = "{broken}"')
    assert told in settled(site.client(site.token), ask(rig)).text


def test_a_killed_daemon_leaves_no_plannotator_and_the_next_carries_on(rig):
    rig.configure(f'{SETTINGS}binary = "{install(rig.folder / "own")}"')
    review, signed_in = ask(rig), {"Authorization": f"Bearer {operator_token(rig.home)}"}

    def serve():
        rig.serve()
        url = rig.run("open", "--print").stdout.partition("/#")[0]
        return httpx.Client(base_url=url, headers=signed_in, timeout=PATIENCE, trust_env=False)

    with serve() as client:
        key = key_of(client, review)
        pid = client.get("/relay/test/self", headers=key).json()["pid"]
    rig.kill_daemon()
    eventually(lambda: is_gone(pid))

    with serve() as client:
        pid = client.get("/relay/test/self", headers=key).json()[
            "pid"
        ]  # as a page that was left open
        rig.run("config", "plannotator.enabled", "false")
        rig.run("reload")
        eventually(lambda: is_gone(pid))
        assert "not turned on" in settled(client, review).text
    assert state(rig, review)[0] == "pending"
    assert "Traceback" not in rig.log
