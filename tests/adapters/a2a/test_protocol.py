"""What goes over the wire. No daemon runs, so the test itself plays the bot."""

import json
import subprocess
import sys
from base64 import b64encode
from functools import partial

import pytest
from a2a.compat.v0_3 import types as v03

from adapters.a2a import service
from bus.admin import needs
from bus.board import questions
from bus.core import file_store, tokens
from bus.work import leases, messages
from tests.adapters.a2a.callers import BINDINGS, answer, message, state
from tests.adapters.web.serving import Site

SETTINGS = """
a2a.enabled = true
limits = { max_file_bytes = 1000, max_message_bytes = 1000 }
[bots.ada]
description = "Adds up."
[bots.partner]
[bots.rival]
"""
CARD = "/a2a/ada/.well-known/agent-card.json"
AT_ONCE = {"returnImmediately": True}
ROUTES = {
    "SendMessage": ("POST", "/message:send"),
    "SendStreamingMessage": ("POST", "/message:stream"),
    "GetTask": ("GET", "/tasks/{id}"),
    "ListTasks": ("GET", "/tasks"),
    "CancelTask": ("POST", "/tasks/{id}:cancel"),
    "SubscribeToTask": ("POST", "/tasks/{id}:subscribe"),
    "CreateTaskPushNotificationConfig": ("POST", "/tasks/1/pushNotificationConfigs"),
    "ListTaskPushNotificationConfigs": ("GET", "/tasks/1/pushNotificationConfigs"),
    "GetTaskPushNotificationConfig": ("GET", "/tasks/1/pushNotificationConfigs/1"),
    "DeleteTaskPushNotificationConfig": ("DELETE", "/tasks/1/pushNotificationConfigs/1"),
    "GetExtendedAgentCard": ("GET", "/extendedAgentCard"),
}
ERRORS = {  # each reason's JSON-RPC code and HTTP status, from the specification
    "TASK_NOT_FOUND": (-32001, 404),
    "TASK_NOT_CANCELABLE": (-32002, 400),
    "PUSH_NOTIFICATION_NOT_SUPPORTED": (-32003, 400),
    "UNSUPPORTED_OPERATION": (-32004, 400),
    "CONTENT_TYPE_NOT_SUPPORTED": (-32005, 400),
    "VERSION_NOT_SUPPORTED": (-32009, 400),
    "INVALID_PARAMS": (-32602, 400),
}


class Partner:
    def __init__(self, http, binding):
        self.http, self.is_rpc = http, binding == "JSONRPC"

    def request(self, method, headers=None, **params):
        build = partial(self.http.build_request, headers={"A2A-Version": "1.0"} | (headers or {}))
        if self.is_rpc:
            call = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
            return build("POST", "/a2a/ada", json=call)
        verb, path = ROUTES[method]
        where = "json" if verb == "POST" else "params"
        return build(verb, "/a2a/ada" + path.format(**params), **{where: params})

    def __call__(self, method, **params):
        return self._result(
            self.http.send(self.request(method, **params)).raise_for_status().json()
        )

    def send(self, *parts, **fields):
        return self("SendMessage", message=message(*parts, **fields), configuration=AT_ONCE)["task"]

    def stream(self, method, **params):
        response = self.http.send(self.request(method, **params), stream=True)
        try:
            assert response.headers["content-type"].startswith("text/event-stream")
            for line in response.iter_lines():
                if line.startswith("data:"):
                    yield self._result(json.loads(line.removeprefix("data:")))
        finally:
            response.close()

    def refusal(self, method, **params):
        """The reason for an error, which must have the shape and the code of its binding."""
        response = self.http.send(self.request(method, **params))
        error = response.json()["error"]
        info = error["data" if self.is_rpc else "details"][0]
        assert info["@type"] == "type.googleapis.com/google.rpc.ErrorInfo"
        assert info["domain"] == "a2a-protocol.org"
        code, status = ERRORS[info["reason"]]
        expected = (code, 200) if self.is_rpc else (status, status)
        assert (error["code"], response.status_code) == expected
        return info["reason"]

    def _result(self, body):
        return body["result"] if self.is_rpc else body


@pytest.fixture
def site(rig, monkeypatch):
    monkeypatch.setenv("BUS_WEB__PORT", "0")
    with Site(rig.configure(SETTINGS)) as site:
        yield site


@pytest.fixture(params=BINDINGS)
def partner(rig, site, request):
    return Partner(site.client(rig.token("partner")), request.param)


def take(rig):
    """Claim ada's next message, and return a caller that is handling it."""
    return rig.agent("ada", run=rig.agent("ada").block(leases.claim).run)


def test_a_card_is_public_and_can_be_cached(site):
    response = site.client().get(CARD)
    card = response.json()
    assert (card["name"], card["description"]) == ("ada", "Adds up.")
    assert {one["url"] for one in card["supportedInterfaces"]} == {f"{site.url}/a2a/ada"}
    assert card["capabilities"]["streaming"]
    assert not card["capabilities"]["pushNotifications"]
    assert card["securitySchemes"]["bearer"]["httpAuthSecurityScheme"]["scheme"] == "Bearer"
    assert card["securityRequirements"] == [{"schemes": {"bearer": {}}}]
    assert v03.AgentCard.model_validate(card).url == f"{site.url}/a2a/ada"
    assert "max-age" in response.headers["cache-control"]
    again = site.client().get(CARD, headers={"If-None-Match": response.headers["etag"]})
    assert again.status_code == 304
    assert site.client().get(CARD.replace("ada", "operator")).status_code == 404


@pytest.mark.parametrize("binding", BINDINGS)
def test_only_a_bots_token_gets_in(rig, site, binding):
    teammate = rig.person(tokens.issue_token, person="ann").token
    for token, status in {None: 401, "bus_wrong": 401, site.token: 403, teammate: 403}.items():
        stranger = Partner(site.client(token), binding)
        response = stranger.http.send(stranger.request("ListTasks"))
        assert response.status_code == status
        assert "bot's token" in response.json()["error"]["message"]
        assert response.headers.get("www-authenticate") == ("Bearer" if status == 401 else None)


def test_each_mistake_gets_its_error(rig, site, partner):
    ended, busy = partner.send("one"), partner.send("two")
    rig.agent("ada")(messages.reply, ended["id"], "1")
    foreign = Partner(site.client(rig.token("rival")), "JSONRPC").send("three")
    sends = [
        ("TASK_NOT_FOUND", message("hi", taskId=foreign["id"])),
        ("UNSUPPORTED_OPERATION", message("hi", taskId=ended["id"])),
        ("UNSUPPORTED_OPERATION", message("hi", taskId=busy["id"])),
        ("INVALID_PARAMS", message("hi", taskId=busy["id"], contextId=ended["contextId"])),
        ("INVALID_PARAMS", message()),
        ("INVALID_PARAMS", message({})),
        ("INVALID_PARAMS", message(" ")),
        ("INVALID_PARAMS", message("x" * 1001)),
        ("INVALID_PARAMS", message({"raw": "AAAA" * 334})),
        ("INVALID_PARAMS", message({"raw": "!!!"})),
        ("INVALID_PARAMS", message("hi", {"raw": "data:image/png;base64,AAAA"})),
        ("INVALID_PARAMS", message({"raw": "AA==AAAA"})),
        ("INVALID_PARAMS", message("hi", messageId="")),
        ("INVALID_PARAMS", message("hi", contextId="c" * 501)),
    ]
    for reason, sent in sends:
        for method in ("SendMessage", "SendStreamingMessage"):
            assert partner.refusal(method, message=sent) == reason, sent
    for id in ("nothing", "99", "9" * 30, "t1", foreign["id"]):
        for method in ("GetTask", "CancelTask", "SubscribeToTask"):
            assert partner.refusal(method, id=id) == "TASK_NOT_FOUND"
    assert partner.refusal("CancelTask", id=ended["id"]) == "TASK_NOT_CANCELABLE"
    assert partner.refusal("SubscribeToTask", id=ended["id"]) == "UNSUPPORTED_OPERATION"
    assert partner.refusal("GetExtendedAgentCard") == "UNSUPPORTED_OPERATION"
    assert partner.refusal("GetTask", id=ended["id"], historyLength=-1) == "INVALID_PARAMS"
    for wrong in ({"pageSize": 0}, {"pageSize": 101}, {"pageToken": "?"}, {"pageToken": "é"}):
        assert partner.refusal("ListTasks", **wrong) == "INVALID_PARAMS"
    for status in ("completed", 99):
        assert partner.refusal("ListTasks", status=status) == "INVALID_PARAMS"
    push = {"taskPushNotificationConfig": {"url": "https://example.com"}}
    pushes = [partner.refusal(method) for method in ROUTES if "Push" in method]
    pushes.append(partner.refusal("SendMessage", message=message("hi"), configuration=push))
    assert pushes == ["PUSH_NOTIFICATION_NOT_SUPPORTED"] * 5
    for version in ("", "0.2", "0.3", "1.1", "99.0"):
        headers = {"A2A-Version": version}
        assert partner.refusal("ListTasks", headers=headers) == "VERSION_NOT_SUPPORTED"
    plain = {"Content-Type": "text/plain"}
    expected = "CONTENT_TYPE_NOT_SUPPORTED" if partner.is_rpc else "INVALID_PARAMS"
    assert partner.refusal("SendMessage", headers=plain) == expected
    assert partner("ListTasks", headers={"A2A-Version": "1.0.1"})["totalSize"] == 2


def test_the_edges_of_http(rig, site):
    http = site.client(rig.token("partner"))
    assert "`A2A-Version: 1.0`" in http.get("/a2a/ada/tasks").json()["error"]["message"]
    listed = http.get("/a2a/Ada/tasks?A2A-Version=1.0")
    assert listed.json() == {"tasks": [], "nextPageToken": "", "pageSize": 50, "totalSize": 0}
    assert listed.headers["content-type"] == "application/json"
    http.headers.update({"A2A-Version": "1.0", "Accept": "application/a2a+json"})
    assert http.get("/a2a/ada/tasks").headers["content-type"] == "application/a2a+json"
    assert http.post("/a2a/ada/", content="{").json()["error"]["code"] == -32700
    assert http.post("/a2a/ada/message:send", content="{").status_code == 400
    body = json.dumps({"message": message("hi"), "configuration": AT_ONCE})
    as_curl_labels_it = {"Content-Type": "application/x-www-form-urlencoded"}
    assert http.post("/a2a/ada/message:send", content=body, headers=as_curl_labels_it).is_success
    assert http.get("/a2a/ada/message:send").status_code == 405
    assert http.get("/a2a/ada/nothing").json()["error"]["status"] == "NOT_FOUND"
    large = b" " * 2**21
    assert http.post("/a2a/ada/message:send", content=large).status_code == 413
    assert "at most" in http.post("/a2a/ada/", content=iter([large])).json()["error"]["message"]


def test_a_file_may_be_in_any_usual_base64(rig, partner):
    forms = ("+/+/AA==", "-_-_AA", "+/+/\r\nAA==", "")
    id = partner.send(*({"raw": form} for form in forms))["id"]
    files = rig.show(id).messages[0].files
    read = [b"".join(file_store.read(rig.person, file)) for file in files]
    assert read == [*[b"\xfb\xff\xbf\0"] * 3, b""]


def test_every_subscriber_gets_the_same_events(rig, partner):
    sending = partner.stream("SendStreamingMessage", message=message("Paint it"))
    id = next(sending)["task"]["id"]
    early, *streams = (partner.stream("SubscribeToTask", id=id) for _ in range(3))
    assert {state(next(one)["task"]) for one in (early, *streams)} == {"submitted"}
    early.close()

    ada = take(rig)
    private = ada(questions.question, "May I spend 9?")
    assert partner.refusal("SendMessage", message=message("Yes", taskId=id))
    rig.person(questions.decide, private.id, "Only 8")
    ada(questions.question, "Colour?", to="sender")
    assert rig.person(needs.needs_you).items == []
    assert state([*sending][-1]["statusUpdate"]) == "input_required"
    partner.send("Teal", taskId=id)
    ada(messages.reply, id, "Painted")

    first, second = map(list, streams)
    assert first == second
    states = [state(one["statusUpdate"]) if "statusUpdate" in one else "artifact" for one in first]
    assert states == [*["working"] * 3, "input_required", "working", "artifact", "completed"]
    told = json.dumps([first, partner("GetTask", id=id)])
    assert "Waiting for a person" in told
    assert "spend" not in told
    assert "Only 8" not in told
    for length, texts in {
        0: [],
        2: ["Colour?", "Teal"],
        9: ["Paint it", "Colour?", "Teal"],
    }.items():
        history = partner("GetTask", id=id, historyLength=length).get("history", [])
        assert [one["parts"][0]["text"] for one in history] == texts


def test_a_revoked_token_ends_its_stream(rig, partner):
    events = partner.stream("SendStreamingMessage", message=message("hi"))
    next(events)
    rig.person(tokens.revoke_token, "partner")
    partner.is_rpc = False  # so that an error is not taken for a result
    assert ["revoked" in one["error"]["message"] for one in events] == [True]


def test_a_listing_is_filtered_and_paged(rig, partner):
    one, two, three = (partner.send(text)["id"] for text in "123")
    rig.skip_ahead(10)
    rig.agent("ada")(messages.reply, one, "Done")

    def ids(**params):
        return [task["id"] for task in partner("ListTasks", **params)["tasks"]]

    page = partner("ListTasks", pageSize=2, historyLength=0)
    assert [sorted(task) for task in page["tasks"]] == [["contextId", "id", "status"]] * 2
    assert (page["totalSize"], ids(pageToken=page["nextPageToken"])) == (3, [two])
    assert ids() == [one, three, two]
    assert ids(status="TASK_STATE_SUBMITTED") == [three, two]
    assert ids(status="TASK_STATE_REJECTED") == ids(contextId="none") == []
    assert ids(statusTimestampAfter=page["tasks"][0]["status"]["timestamp"]) == [one]
    (done,) = partner("ListTasks", contextId="t1", includeArtifacts=True)["tasks"]
    assert answer(done) == [{"text": "Done"}]


def test_what_does_not_fit_in_a_response_is_a_url(rig, partner):
    link = {"url": "https://example.com/a.csv", "filename": "a.csv"}
    id = partner.send("Split", link, {"data": [1, 2.5]})["id"]
    body = "Split\n\na.csv: https://example.com/a.csv\n\n```json\n[1, 2.5]\n```"
    assert rig.show(id).messages[0].body == body
    ada = rig.agent("ada")
    files = [file_store.store(ada, name, [b"x" * 600]).id for name in ("a.txt", "b.txt")]
    ada(messages.reply, id, "", files=files)
    inline, linked = answer(partner("GetTask", id=id))
    assert (inline["raw"], inline["mediaType"]) == (b64encode(b"x" * 600).decode(), "text/plain")
    assert partner.http.get(linked["url"]).content == b"x" * 600


@pytest.mark.parametrize(
    ("text", "modes", "part"),
    [
        ("[1]", ["application/*"], {"data": [1], "mediaType": "application/json"}),
        ("[1]", ["text/plain"], {"text": "[1]"}),
        ("[12345678901234567891]", [], {"text": "[12345678901234567891]"}),
        ("[" * 30 + "]" * 30, [], {"text": "[" * 30 + "]" * 30}),
    ],
)
def test_json_is_data_only_if_it_is_wanted_and_exact(rig, site, text, modes, part):
    partner, sent = Partner(site.client(rig.token("partner")), "JSONRPC"), message("Count")
    rig.agent("ada")(messages.reply, partner.send("Count", **sent)["id"], text)
    again = partner("SendMessage", message=sent, configuration={"acceptedOutputModes": modes})
    assert answer(again["task"]) == [part]


def test_a_client_of_0_3_is_served(rig, site):
    http = site.client(rig.token("partner"))

    def call(method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return http.post("/a2a/ada", json=body).json()

    sent = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "hi"}]}
    id = call("message/send", message=sent, configuration={"blocking": False})["result"]["id"]
    for given, outcome in {"AAAA": "result", "!!!": "error"}.items():
        file = {"parts": [{"kind": "file", "file": {"bytes": given}}]}
        assert outcome in call(
            "message/send", message=sent | file, configuration={"blocking": False}
        )
    ada = take(rig)
    ada(leases.fail, ada.actor.run, "No ink", retry=False)
    status = call("tasks/get", id=id)["result"]["status"]
    assert (status["state"], status["message"]["parts"][0]["text"]) == ("failed", "No ink")
    assert call("tasks/cancel", id=id)["error"]["code"] == -32002
    assert http.get(f"/a2a/ada/v1/tasks/{id}").json()["status"]["state"] == "TASK_STATE_FAILED"


def test_without_the_sdk_it_says_what_to_install(rig, site, monkeypatch):
    monkeypatch.setattr("adapters.a2a.find_spec", lambda _: None)
    (check,) = service.diagnose(rig.store)
    assert not check.ok
    assert "pip install '.[a2a]'" in check.detail
    assert site.client().get(CARD).json()["message"] == check.detail


def test_when_it_is_off_nothing_is_served_or_loaded(rig):
    script = """
import pathlib, sys
from adapters import services
from tests.adapters.web.serving import Site
from tests.rig import Rig
with Site(Rig(pathlib.Path.cwd()).configure("[bots.ada]")) as site:
    print(site.client().get(sys.argv[1]).status_code)
print([name for name in sys.modules if "a2a" in name.split(".")])
"""
    env = rig.env | {"PYTHONPATH": ":".join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", script, CARD], env=env, text=True)
    assert printed == "404\n[]\n"
