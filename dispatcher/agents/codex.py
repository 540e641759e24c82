"""The driver for Codex, which talks JSON-RPC as `codex app-server`."""

import json
from collections.abc import Callable, Iterable, Iterator

import tomlkit

from bus.base.agents import CODEX
from bus.base.permissions import PermissionRequest, Verdict
from dispatcher.agents import codex_items, codex_options, common
from dispatcher.agents.codex_activity import Activity
from dispatcher.agents.common import option
from dispatcher.agents.contract import Driver, Launch, Turn
from dispatcher.agents.events import Denied, Ended, Event, Json, Opened, Send

PLAN = "codex.json"  # what `launch` leaves the driver. It may hold secrets, as argv may not
LONGEST_INPUT = 1 << 20  # characters that Codex takes at once
UNUSED_NOTIFICATIONS = (
    "item/commandExecution/outputDelta",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
    "turn/diff/updated",
)

Callback = Callable[[Json], Iterable[Event]]


def launch(turn: Turn) -> Launch:
    args = codex_options.parse(turn)
    thread = codex_options.thread_settings(turn, args)
    cwd = thread["runtimeWorkspaceRoots"][0]
    images = (turn.cwd / name for names in args.image for name in names.split(","))
    plan = {
        # Given a `cwd`, a new thread would mark that project as trusted in the user's config.
        "start": thread | {"ephemeral": args.ephemeral, "threadSource": args.thread_source},
        "resume": thread | {"cwd": cwd, "excludeTurns": True},
        "images": [{"type": "localImage", "path": str(path)} for path in images],
        "schema": codex_options.output_schema(turn, args),
        "api_key": turn.env.get("CODEX_API_KEY"),  # only `codex exec` reads it by itself
        "has_proxy": codex_options.has_proxy(turn, thread["config"]),
    }
    common.write(turn.folder / PLAN, json.dumps(plan, default=str))
    argv = ["codex", "app-server", *option("config", *args.config)]  # some are the process's own
    if args.strict_config:
        argv.append("--strict-config")
    if plan["api_key"]:
        argv.append("--config=cli_auth_credentials_store=ephemeral")  # keeps the user's own login
    return Launch(["/bin/sh", "-c", 'cd "$0" && exec "$@"', cwd, *argv] if args.cd else argv)


def chat(turn: Turn) -> Launch:
    codex_options.read_profile(turn, turn.profile)  # to refuse a missing one
    config = codex_options.bus_config(turn, turn.profile)
    overrides = (f"{key}={tomlkit.item(value).as_string()}" for key, value in config.items())
    resume = ["resume", turn.session] if turn.session else []
    chosen = [*option("model", turn.model), *option("profile", turn.profile)]
    return Launch(["codex", *resume, *option("config", *overrides), *chosen])


def drive(turn: Turn, memo: Json) -> Driver:
    return CodexDriver(turn, memo, common.read_json(turn.folder / PLAN))


class CodexDriver(Driver):
    """`turn/start` joins Codex's turn, or else starts another. A run ends with the last of them."""

    def __init__(self, turn: Turn, memo: Json, plan: Json) -> None:
        super().__init__(turn, memo)
        self._plan = plan
        self._early: list[str] = []  # steering that came during the handshake
        self._callbacks: dict[int, Callback] = {}  # for our requests that have no response yet
        self._asked: dict[str, tuple[Json, PermissionRequest]] = {}  # and for its requests
        self._started: set[str] = set()  # its turns
        self._completed: set[str] = set()
        self._error: Json | None = None
        self._needs_login = False
        self._activity = Activity(memo)

    def begin(self) -> Iterator[Event]:
        if "thread" in self.memo:
            yield self._say(self.turn.prompt, *self._plan["images"])
            return
        client = {"name": "crossbus", "version": "1"}
        wishes = {"experimentalApi": True, "optOutNotificationMethods": UNUSED_NOTIFICATIONS}
        yield self._call("initialize", {"clientInfo": client, "capabilities": wishes}, self._log_in)

    def steer(self, text: str) -> Iterator[Event]:
        if "thread" not in self.memo:
            self._early.append(text)
            return
        for start in range(0, len(text), LONGEST_INPUT):
            yield self._say(text[start : start + LONGEST_INPUT])

    def answer(self, request_id: str, verdict: Verdict) -> Iterator[Event]:
        asked, _ = self._asked.pop(request_id)
        response = codex_items.response(asked, verdict.allowed)
        if verdict.allowed or not verdict.reason:
            yield response
            return
        # A denial has no room for words, so they join the turn first, while it still waits.
        yield self._request(
            "turn/steer",
            {
                "threadId": asked["params"]["threadId"],
                "expectedTurnId": asked["params"]["turnId"],
                "input": [{"type": "text", "text": verdict.reason}],
            },
            lambda _: [response],
        )

    def receive(self, message: Json) -> Iterator[Event]:
        match message:
            case {"id": _, "method": _}:
                yield self._ask(message)
            case {"id": id} if id in self._callbacks:
                yield from self._callbacks.pop(id)(message)
            case {"method": "serverRequest/resolved", "params": {"requestId": id}}:
                if str(id) in self._asked:  # it has stopped waiting
                    yield Denied(self._asked.pop(str(id))[1])
            case {"method": "turn/completed", "params": {"threadId": thread, "turn": turn}}:
                self._completed.add(turn["id"])
                if thread == self.memo.get("thread") and turn["status"] != "completed":
                    self._error = turn.get("error") or {"message": "Codex's turn was interrupted"}
            case {"method": method, "params": dict(params)}:
                yield from self._activity.notice(method, params)
                if params.get("willRetry") and self._needs_login:
                    yield self._request("getAuthStatus", {}, self._require_login)
        if self._error:
            yield _failure(self._error)
        elif self._started and self._started <= self._completed and not self._callbacks:
            yield Ended("answered", self._activity.answer, not self._activity.may_go_on)

    def exited(self, status: int, stderr: str) -> Ended:
        fatal = stderr.rpartition("\nError: ")[2]  # without the warnings before it
        return _failure({"message": common.error_text(status, fatal)})

    def _request(self, method: str, params: Json, then: Callback) -> Send:
        self.memo["sent"] = id = self.memo.get("sent", 0) + 1
        self._callbacks[id] = then
        return Send({"id": id, "method": method, "params": params})

    def _call(self, method: str, params: Json, then: Callback) -> Send:
        """Make a request whose failure is the turn's. `then` gets its result."""

        def check(reply: Json) -> Iterable[Event]:
            self._error = reply.get("error")
            return () if self._error else then(reply["result"])

        return self._request(method, params, check)

    def _log_in(self, result: Json) -> Iterator[Event]:
        yield Send({"method": "initialized"})
        if key := self._plan["api_key"]:
            yield self._call("account/login/start", {"type": "apiKey", "apiKey": key}, self._open)
        else:
            yield from self._open(result)

    def _open(self, _: Json) -> Iterator[Event]:
        if self.turn.session:
            params = {"threadId": self.turn.session, **self._plan["resume"]}
            yield self._call("thread/resume", params, self._prompt)
        else:
            yield self._call("thread/start", self._plan["start"], self._prompt)

    def _prompt(self, result: Json) -> Iterator[Event]:
        self.memo["thread"] = result["thread"]["id"]
        self._needs_login = result["modelProvider"] == "openai" and not self._plan["has_proxy"]
        yield Opened(self.memo["thread"])
        prompt = self.turn.prompt
        if self.turn.session and self.turn.persona:  # it keeps the instructions that it began with
            prompt = f"Your instructions from now on:\n{self.turn.persona}\n\n{prompt}"
        yield self._say(prompt, *self._plan["images"])
        for text in self._early:
            yield from self.steer(text)

    def _require_login(self, reply: Json) -> Iterable[Event]:
        """Fail with no login, as `codex exec` does. The app server would keep trying."""
        if "result" in reply and not reply["result"]["authMethod"]:
            self._error = {"message": "Not logged in. Run `codex login` or set CODEX_API_KEY."}
        return ()

    def _say(self, text: str, *images: Json) -> Send:
        params = {"threadId": self.memo["thread"], "outputSchema": self._plan["schema"]}
        params["input"] = [*images, {"type": "text", "text": text}]
        return self._call("turn/start", params, self._joined)

    def _joined(self, result: Json) -> Iterable[Event]:
        self._started.add(result["turn"]["id"])
        return ()

    def _ask(self, asked: Json) -> Event:
        """Pass on a request for permission, and refuse any other, or Codex would wait for ever."""
        params = asked.get("params") or {}
        id, item = str(asked["id"]), params.get("itemId", "")
        given = {key: value for key, value in params.items() if value is not None}
        if request := codex_items.request(id, self._activity.calls.get(item, {}) | given):
            self._asked[id] = asked, request
            self._activity.asked.add(item)
            return request
        return codex_items.response(asked, allowed=False)


def _failure(error: Json) -> Ended:
    text = codex_items.error_text(error)
    return Ended(common.classify_error(f"{error.get('codexErrorInfo')} {text}", CODEX), text)
