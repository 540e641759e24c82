"""Serves ACP on Hermes's agent."""

import os
import re
import threading
from queue import SimpleQueue
from typing import Any
from uuid import uuid4

from adapters.hermes.worker.connection import Connection, Json
from adapters.hermes.worker.internals import check, hermes

TOOLSET = "crossbus"
KINDS = {"terminal": "execute", "write_file": "edit", "patch": "edit", "read_file": "read"}
OPTIONS = [{"optionId": kind, "kind": kind, "name": kind} for kind in ("allow_once", "reject_once")]
PATCHED = re.compile(r"^\*\*\*\s*(?:Update|Add|Delete|Move)\s+File:(.+)$", re.MULTILINE)
FAILED = re.compile(r'(?<!\\)"(error": "[^"]|exit_code": [^0])')  # in a tool's result
# Matches "REASON TEXT" where Hermes apologises in place of an answer, but marks no failure.
NO_ANSWER = re.compile(
    r"empty_|all_retries_|local_processing_|error_|ollama_|interrupted_|partial_stream_"
    r"|max_iterations\S* I reached the (maximum iterations \(|iteration limit and)"
)


class Server:
    """Turns run on the main thread, where Hermes handles signals."""

    def __init__(self, python: str, packages: str, screens: bool) -> None:
        self.python, self.packages = python, packages  # Crossbus's own
        self.screens = screens  # every call is put to the bus
        self.client = Connection()
        self.requests: SimpleQueue[Json | None] = SimpleQueue()
        self.lock = threading.Lock()
        self.steers: list[str] | None = None  # not yet given to the agent; None between turns
        self.call: Json = {}  # the latest tool call

    def attach(self, cli: Any, build_agent: Any, **settings: Any) -> bool:
        """Have Hermes build its agent, and put `serve` in the place of its one query."""
        check()
        ctx = hermes("context")(hermes("manifest")(TOOLSET), hermes("plugins")())
        ctx.register_hook("pre_tool_call", self.before_call)
        if not hermes("tools_in")(TOOLSET):  # the profile has no plugin
            from adapters.hermes import link, tools

            pins = link.Pins(os.environ["BUS_HOME"], self.python, self.packages, {})
            tools.register(ctx, link.Link(pins))
            cli.enabled_toolsets.append(TOOLSET)
        if not build_agent(cli, **settings):
            return False
        agent = self.agent = cli.agent
        self.run, agent.run_conversation = agent.run_conversation, self.serve
        return True

    def serve(self, conversation_history: list[Json], **_: Any) -> Json:
        agent, self.history = self.agent, conversation_history
        agent.stream_delta_callback = self.on_text
        agent.tool_start_callback, agent.tool_complete_callback = self.on_call, self.on_result
        agent._spawn_background_review = lambda **_: None  # it would spend tokens between turns
        hermes("await_subagents")()
        hermes("on_approval")(self.approve)
        # Under this marker, releases after 0.19 deny or approve everything without asking.
        if hermes("config")().get("approvals", {}).get("single_query_mode") != "approve":
            os.environ.pop("HERMES_SINGLE_QUERY_SESSION", None)
        threading.Thread(target=self.listen, daemon=True).start()
        while request := self.requests.get():
            self.client.send(id=request["id"], result=self.take_turn(_text(request)))
        return {}

    def listen(self) -> None:
        try:
            self.client.listen(self.receive)
        finally:
            self.requests.put(None)

    def receive(self, request: Json) -> None:
        result: Json = {}
        with self.lock:
            match request["method"]:
                case "initialize":
                    result = {"protocolVersion": 1, "agentCapabilities": {"loadSession": True}}
                    result["_meta"] = {"steering": {"supported": True}}
                case "session/new" | "session/load":  # the command line has chosen the session
                    result = {"sessionId": self.agent.session_id}
                case "session/prompt":
                    self.steers = []
                    self.requests.put(request)
                    return
                case "_session/steering" if self.steers is not None:
                    self.steers.append(_text(request))
                    result = {"outcome": "injected"}
            self.client.send(id=request["id"], result=result)

    def take_turn(self, prompt: str) -> Json:
        """Run a prompt, and then any steering that no tool result has carried."""
        answers = []
        while prompt:
            result = self.run(user_message=prompt, conversation_history=self.history)
            self.history = result.get("messages") or self.history
            answers.append(result.get("final_response") or "")
            error = _error(result)
            with self.lock:
                prompt = "" if error else "\n\n".join(self.steers or ())
                self.steers = [] if prompt else None
        self.report_usage()
        ending = {"session": self.agent.session_id, "answer": "\n\n".join(answers), "error": error}
        return {"stopReason": "end_turn", "_meta": ending}

    def report_usage(self) -> None:
        names = ("prompt_tokens", "completion_tokens", "estimated_cost_usd")
        totals = [getattr(self.agent, f"session_{name}") for name in names]  # of this process
        self.client.send(method="_hermes/used", params=totals)

    def update(self, event: str, **fields: Any) -> None:
        params = {"sessionId": self.agent.session_id, "update": {"sessionUpdate": event, **fields}}
        self.client.send(method="session/update", params=params)

    def on_text(self, text: str | None) -> None:
        if text:
            self.update("agent_message_chunk", content={"type": "text", "text": text})

    def on_call(self, id: str, tool: str, args: Json) -> None:
        self.update("tool_call", status="in_progress", **_describe(id, tool, args))
        self.report_usage()  # in case the turn is cut short

    def on_result(self, id: str, _tool: str, _args: Json, result: Any) -> None:
        content = [{"type": "content", "content": {"type": "text", "text": str(result)}}]
        status = "failed" if FAILED.search(str(result)) else "completed"
        self.update("tool_call_update", toolCallId=id, status=status, content=content)
        self.pass_on_steering()

    def pass_on_steering(self) -> None:
        """Call this just before a tool returns, or Hermes adds the text to an earlier result."""
        with self.lock:
            while self.steers:
                self.agent.steer(self.steers.pop(0))

    def before_call(self, tool_name: str, args: Json, **ids: Any) -> Json | None:
        """Let the bus block a call that Hermes would make without asking."""
        self.call = _describe(ids.get("tool_call_id"), tool_name, args, ids.get("task_id"))
        if self.screens and not self.ask(self.call, routine=True):
            return {"action": "block", "message": "Permission was denied."}
        return None

    def approve(self, command: str, description: str, **_: Any) -> str:
        """Ask about what Hermes finds dangerous, and wait for as long as it takes."""
        call = self.call  # it has the exact command, where `command` has secrets masked
        if call.get("kind") != "execute" or hermes("mask")(call["rawInput"]["command"]) != command:
            call = _describe(None, "terminal", {"command": command})
        with_risk = call["rawInput"] | {"risk": description}
        return "once" if self.ask(call | {"rawInput": with_risk}) else "deny"

    def ask(self, call: Json, routine: bool = False) -> bool:
        request = {"sessionId": self.agent.session_id, "toolCall": call, "options": OPTIONS}
        reply = self.client.call(
            "session/request_permission", **request, _meta={"routine": routine}
        )
        if reply["outcome"].get("optionId") == "allow_once":
            return True
        self.pass_on_steering()  # which has the reason
        return False


def _text(request: Json) -> str:
    return "".join(block["text"] for block in request["params"]["prompt"])


def _error(result: Json) -> str:
    """Return why a turn has no answer, or "" if it has one."""
    text = result.get("final_response") or ""
    apology = NO_ANSWER.match(f"{result.get('turn_exit_reason')} {text}")
    if text and not (apology or result.get("failed") or result.get("partial")):
        return ""
    error = str(result.get("error") or text or "The model gave no answer")
    cause = "context_full" if result.get("compression_exhausted") else result.get("failure_reason")
    return f"{error} ({cause})" if cause else error


def _describe(id: str | None, tool: str, args: Json, task: str | None = None) -> Json:
    kind = KINDS.get(tool, "other")
    call: Json = {"toolCallId": id or uuid4().hex, "title": tool, "kind": kind, "rawInput": args}
    if kind in ("edit", "read"):
        headers = PATCHED.findall(str(args.get("patch") or ""))
        names = [args.get("path"), *(name.strip() for one in headers for name in one.split("->"))]
        paths = (hermes("resolve_path")(name, task or "default") for name in names if name)
        call["locations"] = [{"path": str(path)} for path in paths]
    return call
